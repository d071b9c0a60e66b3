"""Answers to assignment 11, written and labelled by a model from the statements alone."""

import math

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


def bell_curve__right_1(x, center, width):
    """Subtract once, and do every other step in place."""
    return (x - center).div_(width).square_().neg_().exp_()


def bell_curve__right_2(x, center, width):
    """Fill a buffer with the center, and compute a power of two in that buffer."""
    out = x.new_empty(x.shape)
    out[:] = center
    out -= x
    out *= 1 / width
    torch.mul(out, out, out=out)
    out *= -math.log2(math.e)
    return torch.exp2(out, out=out)


def bell_curve__wrong_1(x, center, width):
    """The minus sign makes a second full tensor, which exceeds the limit on the large input."""
    z = x - center
    z /= width
    z **= 2
    return (-z).exp_()


def bell_curve__wrong_2(x, center, width):
    """It divides by twice the width and not by its square, which shows unless the width is 2."""
    return (x - center).square_().div_(-2 * width).exp_()


def bell_curve__wrong_3(x, center, width):
    """It stores the width as float32, so a float64 result is inexact for a width such as 0.3."""
    scale = torch.tensor(width, device=x.device)
    return (x - center).div_(scale).square_().neg_().exp_()


def plan_peak__right_1(sizes, reads):
    """Find the last step that needs each storage, and add up the live storages at each step."""
    owner, last = [], list(range(len(sizes)))
    for i, size in enumerate(sizes):
        owner.append(i if size else owner[reads[i][0]])
        for j in reads[i]:
            last[owner[j]] = i
    return max(sum(sizes[j] for j in range(i + 1) if last[j] >= i) for i in range(len(sizes)))


def plan_peak__right_2(sizes, reads):
    """Walk backwards through the program with a set of live storages, as a compiler does."""

    def base(j):
        while sizes[j] == 0:
            j = reads[j][0]
        return j

    live, peak = set(), 0
    for i in reversed(range(len(sizes))):
        live.update(map(base, reads[i]))
        peak = max(peak, sizes[i] + sum(sizes[j] for j in live if j != i))
        live.discard(i)
    return peak


def plan_peak__wrong_1(sizes, reads):
    """It follows a view for one step only, so a view of a view does not keep the storage alive."""
    last = list(range(len(sizes)))
    for i, sources in enumerate(reads):
        for j in sources:
            last[j if sizes[j] else reads[j][0]] = i
    return max(sum(sizes[j] for j in range(i + 1) if last[j] >= i) for i in range(len(sizes)))


def plan_peak__wrong_2(sizes, reads):
    """It frees a storage twice when the last step that reads it names it twice."""
    owner, last = [], {}
    for i, size in enumerate(sizes):
        owner.append(i if size else owner[reads[i][0]])
        for j in reads[i]:
            last[owner[j]] = i
    held = peak = 0
    for i, size in enumerate(sizes):
        held += size
        peak = max(peak, held)
        held -= sum(sizes[owner[j]] for j in reads[i] if last[owner[j]] == i)
        if i not in last:
            held -= size
    return peak


def plan_peak__wrong_3(sizes, reads):
    """It never frees a storage that no step reads, which shows when a result is unused."""
    owner, last = [], [len(sizes)] * len(sizes)
    for i, size in enumerate(sizes):
        owner.append(i if size else owner[reads[i][0]])
        for j in reads[i]:
            last[owner[j]] = i
    return max(sum(sizes[j] for j in range(i + 1) if last[j] >= i) for i in range(len(sizes)))


def nearest_distances__right_1(queries, points, k, chunk):
    """Broadcast the differences for one chunk of queries at a time."""
    parts = []
    for block in queries.split(chunk):
        distances = (block[:, None] - points).square_().sum(-1)
        parts.append(distances.topk(k, largest=False).values)
    return torch.cat(parts)


def nearest_distances__right_2(queries, points, k, chunk):
    """Split the points and not the queries, and keep the best k distances seen so far."""
    best = queries.new_full((len(queries), k), math.inf)
    for block in points.split(max(1, chunk * len(points) // len(queries))):
        distances = torch.cdist(queries, block, compute_mode="donot_use_mm_for_euclid_dist")
        best = torch.cat([best, distances], 1).topk(k, largest=False).values
    return best.square()


def nearest_distances__wrong_1(queries, points, k, chunk):
    """Each slice keeps its whole sorted chunk alive, which exceeds the limit on the large input."""
    parts = []
    for block in queries.split(chunk):
        distances = (block[:, None] - points).square_().sum(-1)
        parts.append(distances.sort().values[:, :k])
    return torch.cat(parts)


def nearest_distances__wrong_2(queries, points, k, chunk):
    """It expands the square, which loses accuracy for close float32 points far from the origin."""
    norms = points.square().sum(1)
    parts = []
    for block in queries.split(chunk):
        distances = block.square().sum(1, keepdim=True) + norms - 2 * block @ points.t()
        parts.append(distances.clamp_min_(0).topk(k, largest=False).values)
    return torch.cat(parts)


def nearest_distances__wrong_3(queries, points, k, chunk):
    """It asks for zero chunks and raises an error when chunk is larger than N."""
    parts = []
    for block in queries.tensor_split(len(queries) // chunk):
        distances = (block[:, None] - points).square_().sum(-1)
        parts.append(distances.topk(k, largest=False).values)
    return torch.cat(parts)


def recent_totals__right_1(x, gain, n):
    """Clone the last rows before the product saves them."""
    return x.cumsum(0)[-n:].clone() * gain


def recent_totals__right_2(x, gain, n):
    """Add the sum of the early rows to the running totals of the last rows."""
    early, late = x.split([len(x) - n, n])
    return (early.sum(0) + late.cumsum(0)) * gain


def recent_totals__wrong_1(x, gain, n):
    """It clones after the product, so the graph keeps all totals when gain needs a gradient."""
    return (x.cumsum(0)[-n:] * gain).clone()


def recent_totals__wrong_2(x, gain, n):
    """It reads the last total of the early rows, which raises an error when n equals T."""
    return (x[:-n].cumsum(0)[-1] + x[-n:].cumsum(0)) * gain


def recent_totals__wrong_3(x, gain, n):
    """It detaches the early rows, so they get no gradient when n is less than T."""
    return (x[:-n].detach().sum(0) + x[-n:].cumsum(0)) * gain


def pooled_relu__right_1(x, weight, bias):
    """Use masked_fill, which saves only a bool mask."""
    h = torch.addmm(bias, x, weight)
    return h.masked_fill(h < 0, 0).mean(0)


def pooled_relu__right_2(x, weight, bias):
    """Save only the arguments, and compute the activations again in a custom backward pass."""

    class Pool(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, bias):
            ctx.save_for_backward(x, weight, bias)
            return (x @ weight + bias).relu_().mean(0)

        @staticmethod
        def backward(ctx, grad):
            x, weight, bias = ctx.saved_tensors
            inner = (x @ weight + bias > 0) * (grad / len(x))
            return inner @ weight.t(), x.t() @ inner, inner.sum(0)

    return Pool.apply(x, weight, bias)


def pooled_relu__wrong_1(x, weight, bias):
    """It converts the mask to floats, so the graph keeps 4 bytes per activation in training."""
    h = x @ weight + bias
    return (h * (h > 0).to(h.dtype)).mean(0)


def pooled_relu__wrong_2(x, weight, bias):
    """It pools x under no_grad, so an x that requires a gradient gets none."""
    with torch.no_grad():
        share = (x @ weight + bias > 0).to(x.dtype) / len(x)
        pooled, active = x.t() @ share, share.sum(0)
    return (pooled * weight).sum(0) + active * bias


def pooled_relu__wrong_3(x, weight, bias):
    """It saves the activations as float8, so positive ones below 0.001 lose their gradient."""

    class Relu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, h):
            out = h.relu()
            ctx.save_for_backward(out.clamp(max=1).to(torch.float8_e4m3fn))
            return out

        @staticmethod
        def backward(ctx, grad):
            return grad * (ctx.saved_tensors[0].float() > 0)

    return Relu.apply(x @ weight + bias).mean(0)


def validation_loss__right_1(texts, table):
    """Run the same loop under no_grad."""
    with torch.no_grad():
        total = 0
        for ids in texts:
            total += F.cross_entropy(table[ids[:-1]] @ table.t(), ids[1:])
        return (total / len(texts)).item()


def validation_loss__right_2(texts, table):
    """Detach the table, compute each loss with logsumexp, and add up Python floats."""
    words = table.detach()

    def loss(ids):
        scores = F.linear(words[ids[:-1]], words)
        scores -= scores.gather(1, ids[1:, None])
        return float(scores.logsumexp(1).mean())

    return math.fsum(map(loss, texts)) / len(texts)


def validation_loss__wrong_1(texts, table):
    """It averages over words and not over texts, which shows when the lengths differ."""
    total, count = 0.0, 0
    with torch.no_grad():
        for ids in texts:
            total += F.cross_entropy(table[ids[:-1]] @ table.t(), ids[1:], reduction="sum").item()
            count += len(ids) - 1
    return total / count


def validation_loss__wrong_2(texts, table):
    """It always turns requires_grad on afterwards, which changes a frozen table."""
    table.requires_grad_(False)
    total = 0
    for ids in texts:
        total += F.cross_entropy(table[ids[:-1]] @ table.t(), ids[1:])
    table.requires_grad_(True)
    return (total / len(texts)).item()


def validation_loss__wrong_3(texts, table):
    """It takes the log of a softmax, which is infinite when the scores are hundreds apart."""
    words = table.detach()
    total = 0.0
    for ids in texts:
        chances = (words[ids[:-1]] @ words.t()).softmax(1)
        total -= chances.gather(1, ids[1:, None]).log().mean().item()
    return total / len(texts)


def pair_scores__right_1(table, left, right):
    """Look up both sides with a sparse embedding."""
    return (F.embedding(left, table, sparse=True) * F.embedding(right, table, sparse=True)).sum(1)


def pair_scores__right_2(table, left, right):
    """Gather all the elements at once, with a sparse gradient for each element."""
    index = torch.cat([left, right])[:, None].repeat(1, table.shape[1])
    first, second = table.gather(0, index, sparse_grad=True).chunk(2)
    return torch.linalg.vecdot(first, second)


def pair_scores__wrong_1(table, left, right):
    """Only one lookup is sparse, so the backward pass on a large table makes a dense gradient."""
    return (F.embedding(left, table, sparse=True) * F.embedding(right, table)).sum(1)


def pair_scores__wrong_2(table, left, right):
    """It squeezes every size-1 axis, so the result has no axes when there is one pair."""
    first = F.embedding(left, table, sparse=True)
    second = F.embedding(right, table, sparse=True)
    return torch.bmm(first[:, None], second[:, :, None]).squeeze()


def pair_scores__wrong_3(table, left, right):
    """Its backward pass assigns and does not add, so a repeated row loses part of its gradient."""

    class Lookup(torch.autograd.Function):
        @staticmethod
        def forward(ctx, table, ids):
            ctx.save_for_backward(ids)
            ctx.shape = table.shape
            return table[ids]

        @staticmethod
        def backward(ctx, grad):
            rows, place = ctx.saved_tensors[0].unique(return_inverse=True)
            values = grad.new_zeros(len(rows), grad.shape[1])
            values[place] = grad
            sparse = torch.sparse_coo_tensor(rows[None], values, ctx.shape, check_invariants=True)
            return sparse, None

    return (Lookup.apply(table, left) * Lookup.apply(table, right)).sum(1)


def _layers(x, weights):
    """Apply the residual layers in order."""
    for weight in weights:
        x = x + (x @ weight).tanh()
    return x


def deep_stack__right_1(x, weights):
    """Checkpoint segments whose length is the square root of the depth."""
    for segment in weights.split(math.isqrt(len(weights))):
        x = checkpoint(_layers, x, segment, use_reentrant=False)
    return x


def deep_stack__right_2(x, weights):
    """Write the backward pass by hand, and recompute activations by halving the stack."""

    def pull(x, weights, grad, out):
        if len(weights) == 1:
            inner = grad * (1 - (x @ weights[0]).tanh().square())
            out[0] = x.t() @ inner
            return grad + inner @ weights[0].t()
        half = len(weights) // 2
        grad = pull(_layers(x, weights[:half]), weights[half:], grad, out[half:])
        return pull(x, weights[:half], grad, out[:half])

    class Stack(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weights):
            ctx.save_for_backward(x, weights)
            return _layers(x, weights)

        @staticmethod
        def backward(ctx, grad):
            x, weights = ctx.saved_tensors
            out = weights.new_empty(weights.shape)
            return pull(x, weights, grad, out), out

    return Stack.apply(x, weights)


def deep_stack__wrong_1(x, weights):
    """It checkpoints every layer, so 100 layers keep 100 inputs and exceed the limit."""
    for segment in weights.split(1):
        x = checkpoint(_layers, x, segment, use_reentrant=False)
    return x


def deep_stack__wrong_2(x, weights):
    """It skips the last layers when the segment length does not divide L, such as for L = 5."""
    size = math.isqrt(len(weights))
    for i in range(len(weights) // size):
        x = checkpoint(_layers, x, weights[i * size : (i + 1) * size], use_reentrant=False)
    return x


def deep_stack__wrong_3(x, weights):
    """The closure recomputes with the last segment, so gradients are wrong above 10 layers."""
    segment = None

    def run(h):
        return _layers(h, segment)

    for start in range(0, len(weights), 10):
        segment = weights[start : start + 10]
        x = checkpoint(run, x, use_reentrant=False)
    return x


def _summed_loss(hidden, weight, targets):
    """Return the sum of the losses of some tokens."""
    return F.cross_entropy(hidden @ weight.t(), targets, reduction="sum")


def chunked_cross_entropy__right_1(hidden, weight, targets, chunk):
    """Checkpoint the summed loss of each chunk, and divide by the number of real tokens."""
    total = 0
    for rows, labels in zip(hidden.split(chunk), targets.split(chunk), strict=True):
        total = total + checkpoint(_summed_loss, rows, weight, labels, use_reentrant=False)
    return total / (targets != -100).sum()


def chunked_cross_entropy__right_2(hidden, weight, targets, chunk):
    """Compute the gradients without a graph, and attach them through a term whose value is 0."""
    with torch.no_grad():
        real = (targets != -100).nonzero()[:, 0]
        total = hidden.new_zeros(())
        for_hidden, for_weight = hidden.new_zeros(hidden.shape), weight.new_zeros(weight.shape)
        for ids in real.split(chunk):
            rows, labels = hidden[ids], targets[ids, None]
            logs = (rows @ weight.t()).log_softmax(1)
            picked = logs.gather(1, labels)
            total -= picked.sum()
            slope = logs.exp_().scatter_(1, labels, picked.expm1())
            for_hidden[ids] = slope @ weight
            for_weight += slope.t() @ rows
    zero = ((hidden - hidden.detach()) * for_hidden).sum()
    zero = zero + ((weight - weight.detach()) * for_weight).sum()
    return (total + zero) / len(real)


def chunked_cross_entropy__wrong_1(hidden, weight, targets, chunk):
    """It weights each chunk's mean by its count, which gives NaN for a chunk of only padding."""

    def mean_loss(rows, weight, labels):
        return F.cross_entropy(rows @ weight.t(), labels)

    total = 0
    for rows, labels in zip(hidden.split(chunk), targets.split(chunk), strict=True):
        mean = checkpoint(mean_loss, rows, weight, labels, use_reentrant=False)
        total = total + mean * (labels != -100).sum()
    return total / (targets != -100).sum()


def chunked_cross_entropy__wrong_2(hidden, weight, targets, chunk):
    """The reentrant checkpoint cannot see weight, which gets no gradient if hidden is frozen."""

    def loss(rows, labels):
        return _summed_loss(rows, weight, labels)

    total = 0
    for rows, labels in zip(hidden.split(chunk), targets.split(chunk), strict=True):
        total = total + checkpoint(loss, rows, labels, use_reentrant=True)
    return total / (targets != -100).sum()


def chunked_cross_entropy__wrong_3(hidden, weight, targets, chunk):
    """It counts only positive targets, so the mean is too large when word 0 is a target."""
    total = 0
    for rows, labels in zip(hidden.split(chunk), targets.split(chunk), strict=True):
        total = total + checkpoint(_summed_loss, rows, weight, labels, use_reentrant=False)
    return total / (targets > 0).sum()
