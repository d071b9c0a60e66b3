import math

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


def bell_by_operators(x, center, width):
    out = x.clone()
    out -= center
    out /= width
    out **= 2
    out *= -1
    return torch.exp(out, out=out)


def bell_into_a_buffer(x, center, width):
    out = torch.sub(x, center, out=x.new_empty(x.shape))
    return out.mul_(out).mul_(-1 / width**2).exp_()


def peak_by_counting_references(sizes, reads):
    last = {made: step for step, read in enumerate(reads) for made in read}
    alive, peak = {}, 0
    for step, size in enumerate(sizes):
        alive[step] = step if size else alive[reads[step][0]]
        peak = max(peak, sum(sizes[owner] for owner in set(alive.values())))
        alive = {made: owner for made, owner in alive.items() if last.get(made, 0) > step}
    return peak


def peak_backwards(sizes, reads):
    def owner(made):
        while not sizes[made]:
            made = reads[made][0]
        return made

    needed, peak = set(), 0
    for step in reversed(range(len(sizes))):
        needed |= {owner(made) for made in (step, *reads[step])}
        peak = max(peak, sum(sizes[made] for made in needed))
        needed.discard(step)
    return peak


def nearest_into_a_buffer(queries, points, k, chunk):
    out = queries.new_empty(len(queries), k)
    for start in range(0, len(queries), chunk):
        distances = torch.cdist(queries[start : start + chunk], points) ** 2
        out[start : start + chunk] = distances.sort(dim=1)[0][:, :k]
    return out


def nearest_by_product(queries, points, k, chunk):
    pieces = []
    for rows in queries.split(chunk):
        squares = (rows * rows).sum(1, keepdim=True) + (points * points).sum(1)
        pieces.append(-(2 * rows @ points.T - squares).topk(k).values)
    return torch.vstack(pieces)


def loss(ids, table):
    return F.nll_loss(F.linear(F.embedding(ids[:-1], table), table).log_softmax(1), ids[1:])


def totals_without_the_long_sum(x, gain, n):
    return (x[: len(x) - n].sum(0) + x[-n:].cumsum(0)) * gain


def totals_by_index(x, gain, n):
    return gain * x.cumsum(0)[torch.arange(len(x) - n, len(x), device=x.device)]


def pool_by_product(x, weight, bias):
    h = torch.addmm(bias, x, weight)
    return (h * (h > 0)).sum(0) / len(x)


def pool_by_assignment(x, weight, bias):
    h = F.linear(x, weight.T, bias)
    h[h < 0] = 0
    return h.mean(0)


def pool_by_checkpoint(x, weight, bias):
    return checkpoint(lambda: F.linear(x, weight.T, bias).relu().mean(0), use_reentrant=False)


def scores_in_one_lookup(table, left, right):
    return F.embedding(torch.stack([left, right]), table, sparse=True).prod(0).sum(-1)


def scores_by_gather(table, left, right):
    a, b = (
        table.gather(0, ids[:, None].expand(-1, table.shape[1]), sparse_grad=True)
        for ids in (left, right)
    )
    return torch.einsum("nd,nd->n", a, b)


def stack_by_indices(x, weights):
    def run(h, start, stop):
        for layer in range(start, min(stop, len(weights))):
            h = h + torch.tanh(h @ weights[layer])
        return h

    length = math.isqrt(len(weights))
    for start in range(0, len(weights), length):
        x = checkpoint(run, x, start, start + length, use_reentrant=False)
    return x


def stack_by_chunks(x, weights):
    def run(h, weights):
        for weight in weights.unbind():
            h = F.linear(h, weight.T).tanh() + h
        return h

    for piece in weights.chunk(5):
        x = checkpoint(run, x, piece, use_reentrant=x.requires_grad)
    return x


def entropy_by_logsumexp(hidden, weight, targets, chunk):
    def normaliser(rows):
        return F.linear(rows, weight).logsumexp(1)

    counts = targets != -100
    hidden, targets = hidden[counts], targets[counts]
    sums = [checkpoint(normaliser, rows, use_reentrant=False) for rows in hidden.split(chunk)]
    return (torch.cat(sums) - (hidden * weight[targets]).sum(1)).mean()


class GradientsAsItGoes(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden, weight, targets, chunk):
        loss, count = hidden.new_zeros(()), (targets >= 0).sum()
        by_hidden, by_weight = hidden.new_empty(hidden.shape), weight.new_zeros(weight.shape)
        for start in range(0, len(hidden), chunk):
            rows, wanted = hidden[start : start + chunk], targets[start : start + chunk, None]
            logs = (rows @ weight.T).log_softmax(1)
            loss -= (logs.gather(1, wanted.clamp(min=0)) * (wanted >= 0)).sum()
            hit = torch.arange(len(weight), device=wanted.device) == wanted
            slopes = (logs.exp() - hit.to(logs.dtype)) * (wanted >= 0)
            by_hidden[start : start + chunk] = slopes @ weight
            by_weight += slopes.T @ rows
        ctx.save_for_backward(by_hidden / count, by_weight / count)
        return loss / count

    @staticmethod
    def backward(ctx, grad):
        return *(grad * saved for saved in ctx.saved_tensors), None, None


RIGHT = {
    "bell_curve": [bell_by_operators, bell_into_a_buffer],
    "plan_peak": [peak_by_counting_references, peak_backwards],
    "nearest_distances": [nearest_into_a_buffer, nearest_by_product],
    "validation_loss": [
        lambda texts, table: sum(loss(ids, table).item() for ids in texts) / len(texts),
        lambda texts, table: torch.stack([loss(ids, table.detach()) for ids in texts]).mean(),
    ],
    "recent_totals": [totals_without_the_long_sum, totals_by_index],
    "pooled_relu": [pool_by_product, pool_by_assignment, pool_by_checkpoint],
    "pair_scores": [scores_in_one_lookup, scores_by_gather],
    "deep_stack": [stack_by_indices, stack_by_chunks],
    "chunked_cross_entropy": [entropy_by_logsumexp, GradientsAsItGoes.apply],
}
