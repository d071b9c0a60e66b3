"""Answers to assignment 11, written and labelled by a model from the statements alone."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


def bell_curve__right_1(x, center, width):
    """The subtraction makes the result, and every later step works in place."""
    return (x - center).div_(width).square_().neg_().exp_()


def bell_curve__right_2(x, center, width):
    """It fills a column-major buffer, and uses a power of two in place of exp."""
    out = x.new_empty(x.shape[::-1]).t()
    torch.sub(center, x, out=out)
    out.mul_(out).mul_(-math.log2(math.e) / width**2)
    return torch.exp2(out, out=out)


def bell_curve__wrong_1(x, center, width):
    """A guard against division by zero changes the result for a narrow width."""
    return (x - center).square_().div_(-(width**2 + 1e-8)).exp_()


def bell_curve__wrong_2(x, center, width):
    """The reciprocal of the width is a float32 tensor, even for float64 data."""
    return (x - center).mul_(torch.tensor(1 / width)).square_().neg_().exp_()


def bell_curve__wrong_3(x, center, width):
    """The last step is not in place, so two tensors of the size of x are alive."""
    return torch.exp((x - center).div_(width).square_().neg_())


def _owners(sizes, reads):
    owners = []
    for step, size in enumerate(sizes):
        owners.append(step if size else owners[reads[step][0]])
    return owners


def _peak_of_intervals(sizes, ends):
    changes = [0] * (len(sizes) + 1)
    for step, size in enumerate(sizes):
        changes[step] += size
        changes[ends[step] + 1] -= size
    return max(itertools.accumulate(changes))


def plan_peak__right_1(sizes, reads):
    """It finds the last use of each storage, and adds up the intervals."""
    owners = _owners(sizes, reads)
    ends = list(range(len(sizes)))
    for step, tensors in enumerate(reads):
        for tensor in tensors:
            ends[owners[tensor]] = step
    return _peak_of_intervals(sizes, ends)


def plan_peak__right_2(sizes, reads):
    """It walks backwards with a set of live storages, as liveness analysis does."""
    owners = _owners(sizes, reads)
    live, held, peak = set(), 0, 0
    for step in reversed(range(len(sizes))):
        needed = {owners[tensor] for tensor in (step, *reads[step])} - live
        live |= needed
        held += sum(sizes[owner] for owner in needed)
        peak = max(peak, held)
        live.discard(step)
        held -= sizes[step]
    return peak


def plan_peak__wrong_1(sizes, reads):
    """It follows only one level of views, so a view of a view keeps nothing alive."""
    ends = list(range(len(sizes)))
    for step, tensors in enumerate(reads):
        for tensor in tensors:
            ends[tensor if sizes[tensor] else reads[tensor][0]] = step
    return _peak_of_intervals(sizes, ends)


def plan_peak__wrong_2(sizes, reads):
    """A storage is freed twice if its last step reads two different tensors on it."""
    owners = _owners(sizes, reads)
    ends = list(range(len(sizes)))
    for step, tensors in enumerate(reads):
        for tensor in tensors:
            ends[owners[tensor]] = step
    held = peak = 0
    for step, size in enumerate(sizes):
        held += size
        peak = max(peak, held)
        touched = set(reads[step]) | ({step} if size else set())
        for tensor in touched:
            if ends[owners[tensor]] == step:
                held -= sizes[owners[tensor]]
    return peak


def plan_peak__wrong_3(sizes, reads):
    """A storage that no step reads stays alive until the end of the program."""
    owners = _owners(sizes, reads)
    ends = [len(sizes) - 1] * len(sizes)
    for step, tensors in enumerate(reads):
        for tensor in tensors:
            ends[owners[tensor]] = step
    return _peak_of_intervals(sizes, ends)


def _squared_distances(queries, points):
    return (queries[:, None] - points).square_().sum(-1)


def nearest_distances__right_1(queries, points, k, chunk):
    """It takes topk of the distances of one chunk of queries at a time."""
    parts = [_squared_distances(q, points).topk(k, largest=False)[0] for q in queries.split(chunk)]
    return torch.cat(parts)


def nearest_distances__right_2(queries, points, k, chunk):
    """It splits the points, not the queries, and merges each block into a running best k."""
    best = queries.new_full((len(queries), k), math.inf)
    for block in points.split(max(1, chunk * len(points) // len(queries))):
        merged = torch.cat([best, _squared_distances(queries, block)], 1)
        best = merged.sort(1).values[:, :k].clone()
    return best


def nearest_distances__wrong_1(queries, points, k, chunk):
    """Each slice in the list keeps all the sorted distances of its chunk alive."""
    parts = [_squared_distances(q, points).sort(1).values[:, :k] for q in queries.split(chunk)]
    return torch.cat(parts)


def nearest_distances__wrong_2(queries, points, k, chunk):
    """It passes sorted=False to topk, which can return a larger k in another order."""
    parts = [
        _squared_distances(q, points).topk(k, largest=False, sorted=False).values
        for q in queries.split(chunk)
    ]
    return torch.cat(parts)


def nearest_distances__wrong_3(queries, points, k, chunk):
    """It asks for N // chunk pieces, which is zero when chunk is larger than N."""
    pieces = queries.chunk(len(queries) // chunk)
    return torch.cat([_squared_distances(q, points).topk(k, largest=False)[0] for q in pieces])


def recent_totals__right_1(x, gain, n):
    """It sums the early rows, and takes running totals of only the last n."""
    return (x[:-n].sum(0) + x[-n:].cumsum(0)) * gain


def recent_totals__right_2(x, gain, n):
    """It multiplies first, so the graph saves only arguments, and copies the last rows."""
    return torch.narrow_copy((x * gain).cumsum(0), 0, len(x) - n, n)


def recent_totals__wrong_1(x, gain, n):
    """It takes the last total of the early rows, and there is none when n equals T."""
    return (x[:-n].cumsum(0)[-1] + x[-n:].cumsum(0)) * gain


def recent_totals__wrong_2(x, gain, n):
    """It detaches the sum of the early rows, so those rows get no gradient."""
    return (x[:-n].detach().sum(0) + x[-n:].cumsum(0)) * gain


def recent_totals__wrong_3(x, gain, n):
    """It clones after the product, which has already saved a view of all the totals."""
    return (x.cumsum(0)[-n:] * gain).clone()


def _pooled(x, weight, bias):
    return (x @ weight + bias).relu().mean(0)


def pooled_relu__right_1(x, weight, bias):
    """A checkpoint computes the activations again in the backward pass."""
    return checkpoint(_pooled, x, weight, bias, use_reentrant=False)


def pooled_relu__right_2(x, weight, bias):
    """Saved-tensor hooks keep only the sign of the output of relu, as a bool mask."""
    hidden, dtype = x @ weight + bias, x.dtype
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t > 0, lambda m: m.to(dtype)):
        active = hidden.relu()
    return active.mean(0)


class _MeanReluWithoutChainRule(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden):
        ctx.save_for_backward(hidden > 0)
        return hidden.relu().mean(0)

    @staticmethod
    def backward(ctx, grad):
        (mask,) = ctx.saved_tensors
        return mask.to(grad.dtype) / len(mask)


class _MeanReluWithFloat32Slope(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden):
        ctx.save_for_backward(hidden > 0)
        return hidden.relu().mean(0)

    @staticmethod
    def backward(ctx, grad):
        (mask,) = ctx.saved_tensors
        return mask / len(mask) * grad


def pooled_relu__wrong_1(x, weight, bias):
    """Its backward ignores the incoming gradient, which is right only under a plain sum."""
    return _MeanReluWithoutChainRule.apply(x @ weight + bias)


def pooled_relu__wrong_2(x, weight, bias):
    """Its backward divides a bool mask by N, which rounds a float64 gradient to float32."""
    return _MeanReluWithFloat32Slope.apply(x @ weight + bias)


def pooled_relu__wrong_3(x, weight, bias):
    """It converts the mask to floats, so the product saves four bytes for each activation."""
    hidden = x @ weight + bias
    return (hidden * (hidden > 0).to(x.dtype)).mean(0)


def _text_loss(ids, table):
    return F.cross_entropy(table[ids[:-1]] @ table.t(), ids[1:])


def validation_loss__right_1(texts, table):
    """It converts each loss to a Python float, with a detached table."""
    return sum(_text_loss(ids, table.detach()).item() for ids in texts) / len(texts)


@torch.inference_mode()
def validation_loss__right_2(texts, table):
    """It uses logsumexp and a running mean, and returns a 0-dim inference tensor."""
    mean = table.new_zeros(())
    for seen, ids in enumerate(texts, 1):
        scores = table[ids[:-1]] @ table.t()
        losses = (scores - scores.gather(1, ids[1:, None])).logsumexp(1)
        mean += (losses.mean() - mean) / seen
    return mean


def validation_loss__wrong_1(texts, table):
    """It turns requires_grad back on afterwards, even for a table that was frozen."""
    table.requires_grad_(False)
    total = sum(_text_loss(ids, table) for ids in texts)
    table.requires_grad_(True)
    return (total / len(texts)).item()


@torch.no_grad()
def validation_loss__wrong_2(texts, table):
    """It averages over tokens and not over texts, so longer texts weigh more."""
    total = sum(_text_loss(ids, table).item() * (len(ids) - 1) for ids in texts)
    return total / sum(len(ids) - 1 for ids in texts)


def validation_loss__wrong_3(texts, table):
    """It switches gradients off and never back on, so training cannot continue."""
    torch.set_grad_enabled(False)
    return (sum(_text_loss(ids, table) for ids in texts) / len(texts)).item()


def pair_scores__right_1(table, left, right):
    """One sparse embedding lookup reads both sides of every pair."""
    return F.embedding(torch.stack([left, right]), table, sparse=True).prod(0).sum(1)


def pair_scores__right_2(table, left, right):
    """It gathers with sparse_grad=True, so the gradient has two sparse axes."""
    index = torch.cat([left, right])[:, None].expand(-1, table.shape[1])
    first, second = torch.gather(table, 0, index, sparse_grad=True).chunk(2)
    return torch.linalg.vecdot(first, second)


class _PairsWithoutAccumulation(torch.autograd.Function):
    @staticmethod
    def forward(ctx, table, left, right):
        ctx.save_for_backward(table, left, right)
        return (table[left] * table[right]).sum(1)

    @staticmethod
    def backward(ctx, grad):
        table, left, right = ctx.saved_tensors
        rows, where = torch.stack([left, right]).unique(return_inverse=True)
        values = table.new_zeros(len(rows), table.shape[1])
        values[where[0]] += grad[:, None] * table[right]
        values[where[1]] += grad[:, None] * table[left]
        sparse = torch.sparse_coo_tensor(rows[None], values, table.shape, check_invariants=False)
        return sparse, None, None


def pair_scores__wrong_1(table, left, right):
    """Its backward uses an indexed +=, which loses rows that repeat on one side."""
    return _PairsWithoutAccumulation.apply(table, left, right)


def pair_scores__wrong_2(table, left, right):
    """It passes padding_idx=0, so row 0 of the table never gets a gradient."""
    rows = F.embedding(torch.stack([left, right]), table, padding_idx=0, sparse=True)
    return (rows[0] * rows[1]).sum(1)


def pair_scores__wrong_3(table, left, right):
    """A bare squeeze also removes the batch axis when there is just one pair."""
    rows = F.embedding(torch.stack([left, right]), table, sparse=True)
    return (rows[0, :, None] @ rows[1, :, :, None]).squeeze()


def _layers(x, weights):
    for weight in weights:
        x = x + (x @ weight).tanh()
    return x


def deep_stack__right_1(x, weights):
    """It checkpoints segments of about the square root of L layers."""
    for segment in weights.split(math.isqrt(len(weights))):
        x = checkpoint(_layers, x, segment, use_reentrant=False)
    return x


def _bisected_backward(x, weights, grad, weight_grads):
    if len(weights) == 1:
        inner = grad * (1 - (x @ weights[0]).tanh().square())
        weight_grads[0] = x.t() @ inner
        return grad + inner @ weights[0].t()
    half = len(weights) // 2
    grad = _bisected_backward(_layers(x, weights[:half]), weights[half:], grad, weight_grads[half:])
    return _bisected_backward(x, weights[:half], grad, weight_grads[:half])


class _BisectedStack(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weights):
        ctx.save_for_backward(x, weights)
        return _layers(x, weights)

    @staticmethod
    def backward(ctx, grad):
        x, weights = ctx.saved_tensors
        weight_grads = weights.new_empty(weights.shape)
        return _bisected_backward(x, weights, grad, weight_grads), weight_grads


def deep_stack__right_2(x, weights):
    """Its own backward halves the stack recursively, and holds about log L activations."""
    return _BisectedStack.apply(x, weights)


def deep_stack__wrong_1(x, weights):
    """It drops the last layers when the segment length does not divide L."""
    size = math.isqrt(len(weights))
    for i in range(len(weights) // size):
        x = checkpoint(_layers, x, weights[i * size : (i + 1) * size], use_reentrant=False)
    return x


def deep_stack__wrong_2(x, weights):
    """The closure reads start late, so with over ten layers the backward uses wrong weights."""
    start = 0

    def segment(hidden):
        return _layers(hidden, weights[start : start + 10])

    for number in range(math.ceil(len(weights) / 10)):
        start = 10 * number
        x = checkpoint(segment, x, use_reentrant=False)
    return x


def deep_stack__wrong_3(x, weights):
    """It checkpoints every layer alone, so the inputs of all the layers stay alive."""
    for weight in weights.split(1):
        x = checkpoint(_layers, x, weight, use_reentrant=False)
    return x


def _chunk_loss(hidden, weight, targets, reduction="sum"):
    return F.cross_entropy(hidden @ weight.t(), targets, reduction=reduction)


def chunked_cross_entropy__right_1(hidden, weight, targets, chunk):
    """It checkpoints the summed loss of each chunk, and divides by the real tokens."""
    total = 0
    for rows, labels in zip(hidden.split(chunk), targets.split(chunk), strict=True):
        total = total + checkpoint(_chunk_loss, rows, weight, labels, use_reentrant=False)
    return total / (targets != -100).sum()


def chunked_cross_entropy__right_2(hidden, weight, targets, chunk):
    """It finds the gradients during the call, and attaches them through terms that are zero."""
    total, slopes = hidden.new_zeros(()), []
    words, word_slope = weight.detach().requires_grad_(), torch.zeros_like(weight)
    for piece, labels in zip(hidden.detach().split(chunk), targets.split(chunk), strict=True):
        with torch.enable_grad():
            rows = piece.detach().requires_grad_()
            loss = _chunk_loss(rows, words, labels)
            of_rows, of_words = torch.autograd.grad(loss, (rows, words))
        total += loss.detach()
        slopes.append(of_rows)
        word_slope += of_words
    total = total + ((hidden - hidden.detach()) * torch.cat(slopes)).sum()
    total = total + ((weight - weight.detach()) * word_slope).sum()
    return total / (targets != -100).sum()


def chunked_cross_entropy__wrong_1(hidden, weight, targets, chunk):
    """It weights the mean of each chunk, which is NaN for a chunk of only padding."""
    total = 0
    for rows, labels in zip(hidden.split(chunk), targets.split(chunk), strict=True):
        mean = checkpoint(_chunk_loss, rows, weight, labels, "mean", use_reentrant=False)
        total = total + mean * (labels != -100).sum()
    return total / (targets != -100).sum()


class _FusedLossWithOneUnscaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden, weight, targets, chunk):
        count = (targets != -100).sum()
        total = hidden.new_zeros(())
        hidden_grad, weight_grad = hidden.new_zeros(hidden.shape), weight.new_zeros(weight.shape)
        for start in range(0, len(hidden), chunk):
            rows, labels = hidden[start : start + chunk], targets[start : start + chunk]
            logs = (rows @ weight.t()).log_softmax(1)
            total += F.nll_loss(logs, labels, reduction="sum")
            slope = logs.exp_()
            slope[torch.arange(len(rows)), labels.clamp(min=0)] -= 1
            slope[labels == -100] = 0
            hidden_grad[start : start + chunk] = slope @ weight
            weight_grad += slope.t() @ rows
        ctx.save_for_backward(hidden_grad / count, weight_grad / count)
        return total / count

    @staticmethod
    def backward(ctx, grad):
        hidden_grad, weight_grad = ctx.saved_tensors
        return hidden_grad * grad, weight_grad, None, None


def chunked_cross_entropy__wrong_2(hidden, weight, targets, chunk):
    """It forgets to scale the gradient of weight by the incoming gradient."""
    return _FusedLossWithOneUnscaledGradient.apply(hidden, weight, targets, chunk)


def chunked_cross_entropy__wrong_3(hidden, weight, targets, chunk):
    """It multiplies by 1 / count, and that quotient is float32 even for float64 data."""
    total = 0
    for rows, labels in zip(hidden.split(chunk), targets.split(chunk), strict=True):
        total = total + checkpoint(_chunk_loss, rows, weight, labels, use_reentrant=False)
    return total * (1 / (targets != -100).sum())
