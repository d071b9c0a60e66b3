"""Model-written and model-labelled answers, made from the statements alone."""

import math
import statistics
from collections import Counter

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint, checkpoint_sequential


def bell_curve__right_1(x, center, width):
    """Right: methods in place."""
    return (x - center).div_(width).square_().neg_().exp_()


def bell_curve__right_2(x, center, width):
    """Right: augmented assignments."""
    y = x.clone()
    y -= center
    y *= y
    y *= -1 / width**2
    return y.exp_()


def bell_curve__right_3(x, center, width):
    """Right: every step writes to `out`."""
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    torch.sub(x, center, out=out)
    torch.div(out, width, out=out)
    torch.pow(out, 2, out=out)
    torch.neg(out, out=out)
    return torch.exp(out, out=out)


def bell_curve__right_4(x, center, width):
    """Right: scaled add and exp2."""
    return torch.add(-center / width, x, alpha=1 / width).pow_(2).mul_(-math.log2(math.e)).exp2_()


def bell_curve__right_5(x, center, width):
    """Right: squared error loss."""
    return F.mse_loss(x, center.expand_as(x), reduction="none").div_(-width * width).exp_()


def bell_curve__wrong_1(x, center, width):
    """Wrong: one name out of place."""
    h = x - center
    h = h / width
    h = -h * h
    return h.exp()


def bell_curve__wrong_2(x, center, width):
    """Wrong: writes into a contiguous x."""
    return x.contiguous().sub_(center).div_(width).square_().neg_().exp_()


def bell_curve__wrong_3(x, center, width):
    """Wrong: minus sign out of place."""
    return (-(x - center).div_(width).square_()).exp_()


def plan_peak__right_1(sizes, reads):
    """Right: last use of each root."""
    root, last = [], {}
    for i, size in enumerate(sizes):
        root.append(i if size else root[reads[i][0]])
        for j in (i, *reads[i]):
            last[root[j]] = i
    return max(sum(sizes[r] for r in last if r <= i <= last[r]) for i in range(len(sizes)))


def plan_peak__right_2(sizes, reads):
    """Right: reference counts."""
    waiting = Counter(j for read in reads for j in set(read))
    owner, holders, alive, peak = {}, Counter(), 0, 0
    for i, (size, read) in enumerate(zip(sizes, reads, strict=True)):
        owner[i] = i if size > 0 else owner[read[0]]
        holders[owner[i]] += 1
        alive += size
        peak = max(peak, alive)
        waiting.subtract(set(read))
        for j in {i, *read}:
            if waiting[j] == 0:
                holders[owner[j]] -= 1
                if holders[owner[j]] == 0:
                    alive -= sizes[owner[j]]
    return peak


def plan_peak__right_3(sizes, reads):
    """Right: sets of live storages."""

    def base(i):
        return i if sizes[i] else base(reads[i][0])

    def during(step):
        needed = {step} | {j for read in reads[step:] for j in read if j < step}
        return sum(sizes[s] for s in set(map(base, needed)))

    return max(map(during, range(len(sizes))))


def plan_peak__wrong_1(sizes, reads):
    """Wrong: follows one view only."""
    root = [i if size else reads[i][0] for i, size in enumerate(sizes)]
    last = {}
    for i in range(len(sizes)):
        for j in (i, *reads[i]):
            last[root[j]] = i
    return max(sum(sizes[r] for r in last if r <= i <= last[r]) for i in range(len(sizes)))


def plan_peak__wrong_2(sizes, reads):
    """Wrong: unread tensors live for ever."""
    root, n = [], len(sizes)
    for i, size in enumerate(sizes):
        root.append(i if size else root[reads[i][0]])
    end = [max((s for s in range(n) if i in reads[s]), default=n) for i in range(n)]
    return max(
        sum(sizes[r] for r in {root[i] for i in range(s + 1) if end[i] >= s}) for s in range(n)
    )


def nearest_distances__right_1(queries, points, k, chunk):
    """Right: differences and topk."""
    return torch.cat(
        [
            ((rows[:, None] - points) ** 2).sum(-1).topk(k, largest=False).values
            for rows in queries.split(chunk)
        ]
    )


def nearest_distances__right_2(queries, points, k, chunk):
    """Right: sorted into a result."""
    out = queries.new_empty(len(queries), k)
    for start in range(0, len(queries), chunk):
        diff = queries[start : start + chunk, None, :] - points[None, :, :]
        squares = diff * diff
        distances = squares.sum(dim=2)
        values, _indices = torch.sort(distances, dim=1)
        out[start : start + chunk] = values[:, :k]
    return out


def nearest_distances__right_3(queries, points, k, chunk):
    """Right: cdist squared."""
    return torch.vstack(
        [
            torch.cdist(rows, points).square().sort().values[:, :k].clone()
            for rows in queries.split(chunk)
        ]
    )


def nearest_distances__right_4(queries, points, k, chunk):
    """Right: expanded square."""
    norms, parts = points.square().sum(1), []
    for rows in queries.split(chunk):
        distances = rows.square().sum(1, keepdim=True) - 2 * rows @ points.T + norms
        parts.append(-(-distances).topk(k).values)
    return torch.cat(parts).clamp_min(0)


def nearest_distances__right_5(queries, points, k, chunk):
    """Right: vmap in chunks."""

    def nearest(query):
        return (points - query).square().sum(1).topk(k, largest=False).values

    return torch.vmap(nearest, chunk_size=chunk)(queries)


def nearest_distances__right_6(queries, points, k, chunk):
    """Right: running best over points."""
    best = queries.new_empty(len(queries), 0)
    for some in points.split(max(1, chunk * len(points) // len(queries))):
        best = torch.cat([best, (queries[:, None] - some).square().sum(2)], 1)
        best = best.topk(min(k, best.shape[1]), largest=False).values
    return best


def nearest_distances__wrong_1(queries, points, k, chunk):
    """Wrong: keeps slices of sorted chunks."""
    return torch.cat(
        [
            (rows[:, None] - points).square().sum(2).sort().values[:, :k]
            for rows in queries.split(chunk)
        ]
    )


def nearest_distances__wrong_2(queries, points, k, chunk):
    """Wrong: drops the last chunk."""
    out = queries.new_zeros(len(queries), k)
    for i in range(len(queries) // chunk):
        rows = slice(i * chunk, (i + 1) * chunk)
        out[rows] = (queries[rows, None] - points).square().sum(2).topk(k, largest=False).values
    return out


def nearest_distances__wrong_3(queries, points, k, chunk):
    """Wrong: unsorted topk."""
    return torch.cat(
        [
            (rows[:, None] - points).square().sum(2).topk(k, largest=False, sorted=False).values
            for rows in queries.split(chunk)
        ]
    )


def recent_totals__right_1(x, gain, n):
    """Right: clones the slice."""
    return x.cumsum(0)[-n:].clone() * gain


def recent_totals__right_2(x, gain, n):
    """Right: sums the head once."""
    return (x[:-n].sum(0) + x[-n:].cumsum(0)) * gain


def recent_totals__right_3(x, gain, n):
    """Right: scales first."""
    return (x * gain).cumsum(0)[-n:].clone()


def recent_totals__right_4(x, gain, n):
    """Right: triangular product."""
    return x.new_ones(n, len(x)).tril(len(x) - n) @ x * gain


def recent_totals__right_5(x, gain, n):
    """Right: a checkpoint round all of it."""
    return checkpoint(lambda x, gain: x.cumsum(0)[-n:] * gain, x, gain, use_reentrant=False)


def recent_totals__right_6(x, gain, n):
    """Right: picks rows by index."""
    return x.cumsum(0)[torch.arange(len(x) - n, len(x), device=x.device)] * gain


def recent_totals__wrong_1(x, gain, n):
    """Wrong: clones the product."""
    return (x.cumsum(0)[-n:] * gain).clone()


def recent_totals__wrong_2(x, gain, n):
    """Wrong: detaches the totals."""
    return x.cumsum(0)[-n:].detach().clone() * gain


def recent_totals__wrong_3(x, gain, n):
    """Wrong: returns a slice."""
    return (x * gain).cumsum(0)[-n:]


def pooled_relu__right_1(x, weight, bias):
    """Right: where positive."""
    h = x @ weight + bias
    return torch.where(h > 0, h, 0).mean(0)


def pooled_relu__right_2(x, weight, bias):
    """Right: times a bool mask."""
    h = torch.addmm(bias, x, weight)
    return (h * (h > 0)).sum(0) / len(x)


def pooled_relu__right_3(x, weight, bias):
    """Right: assigns zeros."""
    h = F.linear(x, weight.T, bias)
    h[h < 0] = 0
    return h.mean(0)


def pooled_relu__right_4(x, weight, bias):
    """Right: a checkpoint round all of it."""
    return checkpoint(lambda: (x @ weight + bias).relu().mean(0), use_reentrant=False)


def pooled_relu__right_5(x, weight, bias):
    """Right: an autograd function that saves the signs."""

    class Relu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, h):
            ctx.save_for_backward(h > 0)
            return h.clamp(min=0)

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    return Relu.apply(x @ weight + bias).mean(0)


def pooled_relu__right_6(x, weight, bias):
    """Right: saves signs through hooks."""
    h = x @ weight + bias
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t > 0, lambda t: t.to(x.dtype)):
        h = h.relu()
    return h.mean(0)


def pooled_relu__right_7(x, weight, bias):
    """Right: reentrant checkpoint."""
    return checkpoint(
        lambda x, w, b: (x @ w + b).relu().mean(0), x, weight, bias, use_reentrant=True
    )


def pooled_relu__wrong_1(x, weight, bias):
    """Wrong: relu in place."""
    return (x @ weight).add_(bias).relu_().mean(0)


def pooled_relu__wrong_2(x, weight, bias):
    """Wrong: float mask."""
    h = x @ weight + bias
    return (h * (h > 0).to(h.dtype)).mean(0)


def pooled_relu__wrong_3(x, weight, bias):
    """Wrong: checkpoints the relu alone."""
    return checkpoint(torch.relu, x @ weight + bias, use_reentrant=False).mean(0)


def validation_loss__right_1(texts, table):
    """Right: without a graph."""
    with torch.no_grad():
        total = 0
        for ids in texts:
            total += F.cross_entropy(table[ids[:-1]] @ table.t(), ids[1:])
    return (total / len(texts)).item()


def validation_loss__right_2(texts, table):
    """Right: item of each."""
    total = 0.0
    for ids in texts:
        logits = table[ids[:-1]] @ table.t()
        loss = F.cross_entropy(logits, ids[1:])
        total += loss.item()
    return total / len(texts)


@torch.inference_mode()
def validation_loss__right_3(texts, table):
    """Right: inference decorator."""
    return statistics.fmean(
        F.cross_entropy(F.linear(F.embedding(t[:-1], table), table), t[1:]).item() for t in texts
    )


def validation_loss__right_4(texts, table):
    """Right: detached and by hand."""
    table, total = table.detach(), 0.0
    for ids in texts:
        scores = table[ids[:-1]] @ table.T
        total += float((scores.logsumexp(1) - scores.gather(1, ids[1:, None])[:, 0]).mean())
    return total / len(texts)


def validation_loss__right_5(texts, table):
    """Right: NumPy averages the numbers."""
    return np.mean([F.cross_entropy(table[t[:-1]] @ table.T, t[1:]).item() for t in texts])


def validation_loss__wrong_1(texts, table):
    """Wrong: detaches too late."""
    losses = [F.cross_entropy(table[t[:-1]] @ table.T, t[1:]) for t in texts]
    return torch.stack(losses).detach().mean().item()


def validation_loss__wrong_2(texts, table):
    """Wrong: freezes the table."""
    table.requires_grad_(False)
    return sum(F.cross_entropy(table[t[:-1]] @ table.T, t[1:]).item() for t in texts) / len(texts)


def validation_loss__wrong_3(texts, table):
    """Wrong: backward to free the graph."""
    total = 0.0
    for ids in texts:
        loss = F.cross_entropy(table[ids[:-1]] @ table.T, ids[1:])
        if loss.requires_grad:
            loss.backward()
        total += loss.item()
    return total / len(texts)


def validation_loss__wrong_4(texts, table):
    """Wrong: mean over words."""
    total = sum(
        F.cross_entropy(table[t[:-1]] @ table.T, t[1:], reduction="sum").item() for t in texts
    )
    return total / sum(len(t) - 1 for t in texts)


def validation_loss__wrong_5(texts, table):
    """Wrong: switches gradients off for good."""
    torch.set_grad_enabled(False)
    return sum(F.cross_entropy(table[t[:-1]] @ table.T, t[1:]).item() for t in texts) / len(texts)


def pair_scores__right_1(table, left, right):
    """Right: two sparse lookups."""
    return (F.embedding(left, table, sparse=True) * F.embedding(right, table, sparse=True)).sum(1)


def pair_scores__right_2(table, left, right):
    """Right: one sparse lookup."""
    a, b = F.embedding(torch.stack([left, right]), table, sparse=True)
    return torch.einsum("nd,nd->n", a, b)


def pair_scores__right_3(table, left, right):
    """Right: sparse gather."""

    def rows(ids):
        return table.gather(0, ids[:, None].expand(-1, table.shape[1]), sparse_grad=True)

    return torch.linalg.vecdot(rows(left), rows(right))


def pair_scores__right_4(table, left, right):
    """Right: own sparse gradient."""

    class Scores(torch.autograd.Function):
        @staticmethod
        def forward(ctx, table):
            ctx.save_for_backward(table)
            return (table[left] * table[right]).sum(1)

        @staticmethod
        def backward(ctx, grad):
            (table,) = ctx.saved_tensors
            rows = torch.cat([table[right] * grad[:, None], table[left] * grad[:, None]])
            return torch.sparse_coo_tensor(torch.cat([left, right])[None], rows, table.shape)

    return Scores.apply(table)


def pair_scores__right_5(table, left, right):
    """Right: sparse bags of one."""
    a, b = (F.embedding_bag(ids[:, None], table, mode="sum", sparse=True) for ids in (left, right))
    return (a * b).sum(1)


def pair_scores__wrong_1(table, left, right):
    """Wrong: one dense lookup."""
    return table[torch.stack([left, right])].prod(0).sum(1)


def pair_scores__wrong_2(table, left, right):
    """Wrong: sparse on one side."""
    return (F.embedding(left, table, sparse=True) * table[right]).sum(1)


def pair_scores__wrong_3(table, left, right):
    """Wrong: new embedding module."""
    lookup = torch.nn.Embedding.from_pretrained(table, freeze=False, sparse=True)
    return (lookup(left) * lookup(right)).sum(1)


def deep_stack__right_1(x, weights):
    """Right: runs of the square root."""

    def run(x, some):
        for weight in some:
            x = x + (x @ weight).tanh()
        return x

    for some in weights.split(math.isqrt(len(weights))):
        x = checkpoint(run, x, some, use_reentrant=False)
    return x


def deep_stack__right_2(x, weights):
    """Right: sequential segments."""
    layers = [lambda h, w=w: h + torch.tanh(h @ w) for w in weights]
    return checkpoint_sequential(layers, min(10, len(layers)), x, use_reentrant=False)


def deep_stack__right_3(x, weights):
    """Right: nested halves."""

    def run(x, start, stop):
        if stop - start == 1:
            return x + (x @ weights[start]).tanh()
        middle = (start + stop) // 2
        return run(checkpoint(run, x, start, middle, use_reentrant=False), middle, stop)

    return run(x, 0, len(weights))


def deep_stack__right_4(x, weights):
    """Right: reentrant runs."""

    def run(x, some):
        for weight in some:
            x = x + (x @ weight).tanh()
        return x

    for start in range(0, len(weights), 7):
        x = checkpoint(run, x, weights[start : start + 7], use_reentrant=True)
    return x


def deep_stack__right_5(x, weights):
    """Right: chunks of rows."""

    def run(x):
        for weight in weights:
            x = x + (x @ weight).tanh()
        return x

    return torch.cat([checkpoint(run, rows, use_reentrant=False) for rows in x.split(250)])


def deep_stack__right_6(x, weights):
    """Right: runs of four."""

    def run(x, *some):
        for weight in some:
            x = x + (x @ weight).tanh()
        return x

    layers = weights.unbind()
    for start in range(0, len(layers), 4):
        x = checkpoint(run, x, *layers[start : start + 4], use_reentrant=False)
    return x


def deep_stack__wrong_1(x, weights):
    """Wrong: checkpoints every layer."""
    for weight in weights:
        x = checkpoint(lambda x, w: x + (x @ w).tanh(), x, weight, use_reentrant=False)
    return x


def deep_stack__wrong_2(x, weights):
    """Wrong: late binding runs."""
    for some in weights.split(10):

        def run(x):
            for weight in some:
                x = x + (x @ weight).tanh()
            return x

        x = checkpoint(run, x, use_reentrant=False)
    return x


def deep_stack__wrong_3(x, weights):
    """Wrong: late binding runs of twenty."""

    def run(x):
        for weight in weights[start : start + 20]:
            x = x + (x @ weight).tanh()
        return x

    for start in range(0, len(weights), 20):
        x = checkpoint(run, x, use_reentrant=False)
    return x


def chunked_cross_entropy__right_1(hidden, weight, targets, chunk):
    """Right: checkpointed sums."""

    def loss(h, t):
        return F.cross_entropy(h @ weight.T, t, reduction="sum")

    pairs = zip(hidden.split(chunk), targets.split(chunk), strict=True)
    return (
        sum(checkpoint(loss, h, t, use_reentrant=False) for h, t in pairs) / (targets != -100).sum()
    )


def chunked_cross_entropy__right_2(hidden, weight, targets, chunk):
    """Right: drops padding first."""
    real = targets >= 0
    hidden, targets = hidden[real], targets[real]
    norms = [
        checkpoint(lambda h: (h @ weight.T).logsumexp(1), h, use_reentrant=False)
        for h in hidden.split(chunk)
    ]
    return (torch.cat(norms) - (hidden * weight[targets]).sum(1)).mean()


def chunked_cross_entropy__right_3(hidden, weight, targets, chunk):
    """Right: gradients in the forward pass."""

    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, hidden, weight):
            count, total = int((targets != -100).sum()), hidden.new_zeros(())
            ctx.grads = torch.zeros_like(hidden), torch.zeros_like(weight)
            for start in range(0, len(hidden), chunk):
                rows = slice(start, start + chunk)
                with torch.enable_grad():
                    h, w = hidden[rows].detach().requires_grad_(), weight.detach().requires_grad_()
                    loss = F.cross_entropy(h @ w.T, targets[rows], reduction="sum") / count
                    dh, dw = torch.autograd.grad(loss, (h, w))
                ctx.grads[0][rows] = dh
                ctx.grads[1].add_(dw)
                total += loss.detach()
            return total

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.grads[0], grad * ctx.grads[1]

    return Loss.apply(hidden, weight)


def chunked_cross_entropy__right_4(hidden, weight, targets, chunk):
    """Right: chunks of the vocabulary."""
    words = weight.split(max(1, chunk * len(weight) // len(hidden)))
    norms = [
        checkpoint(lambda w: (hidden @ w.T).logsumexp(1), w, use_reentrant=False) for w in words
    ]
    losses = torch.stack(norms).logsumexp(0) - (hidden * weight[targets.clamp(min=0)]).sum(1)
    return losses[targets != -100].mean()


def chunked_cross_entropy__right_5(hidden, weight, targets, chunk):
    """Right: reentrant unreduced."""

    def losses(h, w, t):
        return F.nll_loss(F.linear(h, w).log_softmax(1), t, reduction="none")

    parts = [
        checkpoint(
            losses, hidden[i : i + chunk], weight, targets[i : i + chunk], use_reentrant=True
        )
        for i in range(0, len(hidden), chunk)
    ]
    return torch.cat(parts).sum() / targets.ne(-100).sum().item()


def chunked_cross_entropy__wrong_1(hidden, weight, targets, chunk):
    """Wrong: chunks without checkpoints."""
    pairs = zip(hidden.split(chunk), targets.split(chunk), strict=True)
    return (
        sum(F.cross_entropy(h @ weight.T, t, reduction="sum") for h, t in pairs)
        / (targets != -100).sum()
    )


def chunked_cross_entropy__wrong_2(hidden, weight, targets, chunk):
    """Wrong: mean of means."""
    pairs = zip(hidden.split(chunk), targets.split(chunk), strict=True)
    return torch.stack(
        [
            checkpoint(lambda h, t: F.cross_entropy(h @ weight.T, t), h, t, use_reentrant=False)
            for h, t in pairs
        ]
    ).nanmean()


def chunked_cross_entropy__wrong_3(hidden, weight, targets, chunk):
    """Wrong: late binding targets."""
    total = 0
    for h, t in zip(hidden.split(chunk), targets.split(chunk), strict=True):
        total = total + checkpoint(
            lambda h: F.cross_entropy(h @ weight.T, t, reduction="sum"), h, use_reentrant=False
        )
    return total / (targets != -100).sum()
