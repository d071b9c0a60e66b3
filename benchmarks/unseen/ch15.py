"""Answers to chapter 15's exercises, written and labelled from the statements alone."""

import re
from fractions import Fraction
from itertools import accumulate

import torch
import torch.nn.functional as F


def bytes_by_role__right_1(tensors, optimizer):
    """Two sums and a table."""
    trained = sum(n * size for n, size, on in tensors if on)
    copies = {"sgd": 0, "momentum": 1, "adamw": 2}[optimizer]
    return sum(n * size for n, size, _ in tensors), trained, copies * trained


def bytes_by_role__right_2(tensors, optimizer):
    """A loop that fills a list of three integers."""
    totals = [0, 0, 0]
    for n, size, on in tensors:
        totals[0] += n * size
        if on:
            totals[1] += n * size
            totals[2] += n * size * ["sgd", "momentum", "adamw"].index(optimizer)
    return totals


def bytes_by_role__wrong_1(tensors, optimizer):
    """Takes the state to be float32 always."""
    copies = {"sgd": 0, "momentum": 1, "adamw": 2}[optimizer]
    return (
        sum(n * s for n, s, _ in tensors),
        sum(n * s for n, s, on in tensors if on),
        sum(4 * n * copies for n, _, on in tensors if on),
    )


def bytes_by_role__wrong_2(tensors, optimizer):
    """Gives momentum no state."""
    trained = sum(n * s for n, s, on in tensors if on)
    return sum(n * s for n, s, _ in tensors), trained, 2 * trained if optimizer == "adamw" else 0


def bytes_by_role__wrong_3(tensors, optimizer):
    """Unzips, which fails for an empty tuple."""
    counts, sizes, flags = zip(*tensors)
    trained = sum(n * s * f for n, s, f in zip(counts, sizes, flags))
    return (
        sum(n * s for n, s in zip(counts, sizes)),
        trained,
        trained * ["sgd", "momentum", "adamw"].index(optimizer),
    )


def bytes_by_role__wrong_4(tensors, optimizer):
    """A dictionary by entry, so equal tensors count once."""
    sizes = {entry: entry[0] * entry[1] for entry in tensors}
    trained = sum(size for entry, size in sizes.items() if entry[2])
    return sum(sizes.values()), trained, trained * ["sgd", "momentum", "adamw"].index(optimizer)


def predict_training_dtypes__right_1():
    """Only the activation follows autocast."""
    return (2, 4, 4), (2, 2, 2)


def predict_optimizer_state__right_1():
    """Only a weight with a gradient gets state, and keeps it."""
    return 0, 800, 800


def predict_gradient_bytes__right_1():
    """One gradient of 50 floats."""
    return 0, 200, 200, 0


def largest_batch__right_1(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """The formula."""
    if weights + gradients + state + temporaries > capacity:
        return 0
    return (capacity - weights - state - gradients * accumulates) // per_sample


def largest_batch__right_2(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Bisects on the footprint."""
    low, high = 0, capacity + 1
    while high - low > 1:
        n = (low + high) // 2
        backward = n * per_sample + (gradients if accumulates else 0)
        if weights + state + max(backward, gradients + temporaries) <= capacity:
            low = n
        else:
            high = n
    return low


def largest_batch__right_3(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Counts upwards."""
    n = 0
    while (
        weights
        + state
        + max((n + 1) * per_sample + gradients * accumulates, gradients + temporaries)
        <= capacity
    ):
        n += 1
    return n


def largest_batch__wrong_1(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Rejects an optimizer's step that fits exactly."""
    if weights + gradients + state + temporaries >= capacity:
        return 0
    return (capacity - weights - state - gradients * accumulates) // per_sample


def largest_batch__wrong_2(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Rejects a batch that fits exactly."""
    if weights + gradients + state + temporaries > capacity:
        return 0
    return max(0, (capacity - 1 - weights - state - gradients * accumulates) // per_sample)


def largest_batch__wrong_3(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Forgets the optimizer's step when it accumulates."""
    if accumulates:
        return max(0, (capacity - weights - state - gradients) // per_sample)
    if weights + gradients + state + temporaries > capacity:
        return 0
    return (capacity - weights - state) // per_sample


def largest_batch__wrong_4(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Says that at least one sample fits if the optimizer's step does."""
    if weights + gradients + state + temporaries > capacity:
        return 0
    return max(1, (capacity - weights - state - gradients * accumulates) // per_sample)


def accumulated_gradient__right_1(weight, hidden, targets, size):
    """A backward pass for each summed loss."""
    weight = weight.detach().requires_grad_()
    count = (targets != -100).sum()
    for rows, wanted in zip(hidden.split(size), targets.split(size)):
        (
            F.cross_entropy(rows.flatten(0, 1) @ weight.t(), wanted.flatten(), reduction="sum")
            / count
        ).backward()
    return weight.grad


@torch.no_grad()
def accumulated_gradient__right_2(weight, hidden, targets, size):
    """The gradient by hand, without autograd."""
    total = torch.zeros_like(weight)
    for start in range(0, len(hidden), size):
        real = targets[start : start + size] >= 0
        rows, wanted = hidden[start : start + size][real], targets[start : start + size][real]
        error = (rows @ weight.T).softmax(1)
        error[torch.arange(len(wanted)), wanted] -= 1
        total += error.T @ rows
    return total / (targets >= 0).sum()


def accumulated_gradient__right_3(weight, hidden, targets, size):
    """Weighted means with autograd.grad and classes on axis 1; skips what is only padding."""
    leaf = weight.detach().clone().requires_grad_()
    count, total = int((targets != -100).sum()), 0
    for rows, wanted in zip(hidden.split(size), targets.split(size)):
        if real := int((wanted != -100).sum()):
            loss = F.cross_entropy(torch.einsum("btd,vd->bvt", rows, leaf), wanted)
            total = total + torch.autograd.grad(loss, leaf)[0] * (real / count)
    return total


def accumulated_gradient__wrong_1(weight, hidden, targets, size):
    """Divides by all the tokens, with the padding."""
    weight = weight.detach().requires_grad_()
    for rows, wanted in zip(hidden.split(size), targets.split(size)):
        F.cross_entropy(
            rows.flatten(0, 1) @ weight.t(), wanted.flatten(), reduction="sum"
        ).backward()
    return weight.grad / targets.numel()


def accumulated_gradient__wrong_2(weight, hidden, targets, size):
    """Right values, but keeps every graph."""
    weight = weight.detach().requires_grad_()
    loss = 0
    for rows, wanted in zip(hidden.split(size), targets.split(size)):
        loss = loss + F.cross_entropy(
            rows.flatten(0, 1) @ weight.t(), wanted.flatten(), reduction="sum"
        )
    (loss / (targets != -100).sum()).backward()
    return weight.grad


def accumulated_gradient__wrong_3(weight, hidden, targets, size):
    """Takes word 0 for padding in the count."""
    weight = weight.detach().requires_grad_()
    for rows, wanted in zip(hidden.split(size), targets.split(size)):
        F.cross_entropy(
            rows.flatten(0, 1) @ weight.t(), wanted.flatten(), reduction="sum"
        ).backward()
    return weight.grad / (targets > 0).sum()


def accumulated_gradient__wrong_4(weight, hidden, targets, size):
    """Does not detach, so it changes the caller's weight and adds to its old gradient."""
    weight.requires_grad_()
    count = (targets != -100).sum()
    for rows, wanted in zip(hidden.split(size), targets.split(size)):
        (
            F.cross_entropy(rows.flatten(0, 1) @ weight.t(), wanted.flatten(), reduction="sum")
            / count
        ).backward()
    return weight.grad


def accumulated_gradient__wrong_5(weight, hidden, targets, size):
    """Stops at the first micro-batch that is only padding."""
    weight = weight.detach().requires_grad_()
    count = (targets != -100).sum()
    for rows, wanted in zip(hidden.split(size), targets.split(size)):
        if (wanted == -100).all():
            break
        (
            F.cross_entropy(rows.flatten(0, 1) @ weight.t(), wanted.flatten(), reduction="sum")
            / count
        ).backward()
    return weight.grad


def adam_update___right_1(weight, mean, square, lr, eps, chunk):
    """The formula on slices."""
    for i in range(0, len(weight), chunk):
        weight[i : i + chunk] -= lr * mean[i : i + chunk] / (square[i : i + chunk].sqrt() + eps)
    return weight


def adam_update___right_2(weight, mean, square, lr, eps, chunk):
    """One buffer, out= and addcdiv_."""
    buffer = weight.new_empty(min(chunk, len(weight)))
    for w, m, s in zip(weight.split(chunk), mean.split(chunk), square.split(chunk)):
        w.addcdiv_(m, torch.sqrt(s, out=buffer[: len(s)]).add_(eps), value=-lr)
    return weight


def adam_update___right_3(weight, mean, square, lr, eps, chunk):
    """Index tensors and index_add_."""
    for start in range(0, len(weight), chunk):
        at = torch.arange(start, min(start + chunk, len(weight)), device=weight.device)
        weight.index_add_(0, at, mean[at] / (square[at] ** 0.5 + eps), alpha=-lr)
    return weight


def adam_update___wrong_1(weight, mean, square, lr, eps, chunk):
    """Takes `chunk` for the number of pieces, so a small chunk gives large temporaries."""
    for w, m, s in zip(weight.chunk(chunk), mean.chunk(chunk), square.chunk(chunk)):
        w -= lr * m / (s.sqrt() + eps)
    return weight


def adam_update___wrong_2(weight, mean, square, lr, eps, chunk):
    """Works in `square` and undoes it, which rounds the argument."""
    weight.addcdiv_(mean, square.sqrt_().add_(eps), value=-lr)
    square.sub_(eps).square_()
    return weight


def adam_update___wrong_3(weight, mean, square, lr, eps, chunk):
    """Clamps at eps instead of adding it."""
    for w, m, s in zip(weight.split(chunk), mean.split(chunk), square.split(chunk)):
        w -= lr * m / s.sqrt().clamp(min=eps)
    return weight


def adam_update___wrong_4(weight, mean, square, lr, eps, chunk):
    """A float32 buffer, which rounds a float64 update."""
    buffer = torch.empty(chunk, device=weight.device)
    for w, m, s in zip(weight.split(chunk), mean.split(chunk), square.split(chunk)):
        w -= lr * m / buffer[: len(s)].copy_(s).sqrt_().add_(eps)
    return weight


def saved_activations__right_1(widths, trained, tokens):
    """Carries a flag for whether x requires a gradient."""
    total, live = 0, False
    for i, on in enumerate(trained):
        live = live or on
        total += widths[i] * on + widths[i + 1] * live
    return 4 * tokens * total


def saved_activations__right_2(widths, trained, tokens):
    """Finds the first trained layer."""
    if True not in trained:
        return 0
    inputs = sum(width for width, on in zip(widths, trained) if on)
    return (inputs + sum(widths[trained.index(True) + 1 :])) * tokens * 4


def saved_activations__wrong_1(widths, trained, tokens):
    """A frozen layer saves nothing."""
    return 4 * tokens * sum(widths[i] + widths[i + 1] for i, on in enumerate(trained) if on)


def saved_activations__wrong_2(widths, trained, tokens):
    """Every layer after the first trained one saves its input."""
    return (
        4
        * tokens
        * sum(widths[i] + widths[i + 1] for i in range(len(trained)) if any(trained[: i + 1]))
    )


def saved_activations__wrong_3(widths, trained, tokens):
    """With nothing trained, it takes layer 0 for the first trained one."""
    first = max(range(len(trained)), key=lambda i: trained[i])
    return 4 * tokens * (sum(w for w, on in zip(widths, trained) if on) + sum(widths[first + 1 :]))


def saved_activations__wrong_4(widths, trained, tokens):
    """Remembers only the layer directly before."""
    return (
        4
        * tokens
        * sum(
            widths[i] * on + widths[i + 1] * (on or (i > 0 and trained[i - 1]))
            for i, on in enumerate(trained)
        )
    )


def merge_adapter___right_1(weight, b, a, scale):
    """One addmm_."""
    return weight.addmm_(b, a, alpha=scale)


def merge_adapter___right_2(weight, b, a, scale):
    """One outer product for each rank."""
    for column, row in zip(b.unbind(1), a):
        weight.addcmul_(column[:, None], row, value=scale)
    return weight


def merge_adapter___right_3(weight, b, a, scale):
    """Four bands of rows."""
    for rows, part in zip(weight.chunk(4), b.chunk(4)):
        rows += scale * (part @ a)
    return weight


def merge_adapter___wrong_1(weight, b, a, scale):
    """Makes the whole product."""
    return weight.add_(b @ a, alpha=scale)


def merge_adapter___wrong_2(weight, b, a, scale):
    """Scales the caller's b in place."""
    return weight.addmm_(b.mul_(scale), a)


def merge_adapter___wrong_3(weight, b, a, scale):
    """Divides by the scale first, which fails for 0."""
    return weight.div_(scale).addmm_(b, a).mul_(scale)


def merge_adapter___wrong_4(weight, b, a, scale):
    """A float32 product, which rounds a float64 weight."""
    for rows, part in zip(weight.split(16), b.split(16)):
        rows += scale * (part.float() @ a.float()).to(weight.dtype)
    return weight


def paged_users__right_1(room, lengths, page_size, layers, kv_heads, head_size):
    """Takes pages from a pool."""
    pages = room // (4 * page_size * layers * kv_heads * head_size)
    for n, length in enumerate(lengths):
        pages -= -(-length // page_size)
        if pages < 0:
            return n
    return len(lengths)


def paged_users__right_2(room, lengths, page_size, layers, kv_heads, head_size):
    """Counts the running totals that fit."""
    padded = (length + -length % page_size for length in lengths)
    return sum(total * 4 * layers * kv_heads * head_size <= room for total in accumulate(padded))


def paged_users__wrong_1(room, lengths, page_size, layers, kv_heads, head_size):
    """Skips a text that does not fit."""
    pages, users = room // (4 * page_size * layers * kv_heads * head_size), 0
    for length in lengths:
        if (need := -(-length // page_size)) <= pages:
            pages, users = pages - need, users + 1
    return users


def paged_users__wrong_2(room, lengths, page_size, layers, kv_heads, head_size):
    """An exact fit is refused."""
    padded = (length + -length % page_size for length in lengths)
    return sum(total * 4 * layers * kv_heads * head_size < room for total in accumulate(padded))


def paged_users__wrong_3(room, lengths, page_size, layers, kv_heads, head_size):
    """Rounds the pool up to whole pages."""
    pages = -(-room // (4 * page_size * layers * kv_heads * head_size))
    return sum(total <= pages for total in accumulate(-(-n // page_size) for n in lengths))


def paged_users__wrong_4(room, lengths, page_size, layers, kv_heads, head_size):
    """A full last page gets one more."""
    pages = room // (4 * page_size * layers * kv_heads * head_size)
    return sum(total <= pages for total in accumulate(n // page_size + 1 for n in lengths))


def paged_tokens__right_1(pool, table, positions):
    """Two index tensors."""
    size = pool.shape[1]
    return pool[table.gather(1, positions // size), positions % size]


def paged_tokens__right_2(pool, table, positions):
    """Maps one text's lookup over the batch."""
    size = pool.shape[1]
    return torch.vmap(lambda pages, at: pool[pages[at // size], at % size])(table, positions)


def paged_tokens__right_3(pool, table, positions):
    """The address formula on a flat view of the storage."""
    _, size, features = pool.shape
    span = 1 + sum((n - 1) * stride for n, stride in zip(pool.shape, pool.stride()))
    pages = torch.take_along_dim(table, positions.div(size, rounding_mode="floor"), 1)
    starts = pages * pool.stride(0) + positions % size * pool.stride(1)
    steps = torch.arange(features, device=pool.device) * pool.stride(2)
    return pool.as_strided((span,), (1,))[starts[..., None] + steps]


def paged_tokens__wrong_1(pool, table, positions):
    """Copies the whole texts."""
    return torch.take_along_dim(pool[table].flatten(1, 2), positions[..., None], 1)


def paged_tokens__wrong_2(pool, table, positions):
    """A view that fails for some layouts."""
    size = pool.shape[1]
    return pool.view(-1, pool.shape[2])[
        table.gather(1, positions // size) * size + positions % size
    ]


def paged_tokens__wrong_3(pool, table, positions):
    """Copies a permuted pool."""
    size = pool.shape[1]
    return pool.flatten(0, 1)[table.gather(1, positions // size) * size + positions % size]


def paged_tokens__wrong_4(pool, table, positions):
    """Shifts and masks, which needs a page size that is a power of two."""
    size = pool.shape[1]
    return pool[table.gather(1, positions >> (size.bit_length() - 1)), positions & (size - 1)]


def _sizes(message, base=1024, number=r"[\d.]+", units=("bytes", "KiB", "MiB", "GiB")):
    found = re.findall(rf"({number}) ({'|'.join(units)})", message)
    return [float(n) * base ** ("bytes", "KiB", "MiB", "GiB").index(unit) for n, unit in found]


def _cause(request, total, free, allocated, unused):
    if allocated + request > total:
        return "tensors"
    return "fragmentation" if request <= free + unused else "outside"


def oom_cause__right_1(message):
    """The first three sizes and the last two, as floats."""
    sizes = _sizes(message)
    return _cause(*sizes[:3], *sizes[-2:])


def oom_cause__right_2(message):
    """Splits at phrases, and uses exact fractions."""

    def after(phrase):
        number, unit = message.split(phrase, 1)[1].split()[:2]
        return Fraction(number) * 1024 ** "bKMG".index(unit[0])

    phrases = "to allocate ", "capacity of ", "of which ", "allocated memory ", "by PyTorch, and "
    return _cause(*map(after, phrases))


def oom_cause__wrong_1(message):
    """Units of 1000."""
    sizes = _sizes(message, base=1000)
    return _cause(*sizes[:3], *sizes[-2:])


def oom_cause__wrong_2(message):
    """Needs a decimal point, so it misses sizes in bytes."""
    sizes = _sizes(message, number=r"\d+\.\d+")
    return _cause(*sizes[:3], *sizes[-2:])


def oom_cause__wrong_3(message):
    """Takes the first five sizes, whatever the processes."""
    return _cause(*_sizes(message)[:5])


def oom_cause__wrong_4(message):
    """An exact fit in the free memory counts as outside."""
    request, total, free, *_, allocated, unused = _sizes(message)
    if allocated + request > total:
        return "tensors"
    return "fragmentation" if request < free + unused else "outside"


def reserved_memory__right_1(events, capacity):
    """Keeps only the used intervals, and finds the gaps between them."""
    segments, result = [], []
    for name, size in events:
        if size == 0:
            for _, used in segments:
                used.pop(name, None)
        else:
            gaps = []
            for age, (length, used) in enumerate(segments):
                at = 0
                for start, stop in [*sorted(used.values()), (length, length)]:
                    if start - at >= size:
                        gaps.append((start - at, age, at))
                    at = stop
            if gaps:
                _, age, at = min(gaps)
                segments[age][1][name] = at, at + size
            else:
                if sum(n for n, _ in segments) + size > capacity:
                    segments = [s for s in segments if s[1]]
                if sum(n for n, _ in segments) + size > capacity:
                    break
                segments.append((size, {name: (0, size)}))
        result.append(sum(n for n, _ in segments))
    return result + [-1] * (len(events) - len(result))


def _allocator(events, capacity, fault=None):
    blocks, result = [], []  # (segment, name, size)
    for time, (name, size) in enumerate(events):
        if size == 0:
            i = next(i for i, block in enumerate(blocks) if block[1] == name)
            segment, _, size = blocks[i]
            blocks[i] = segment, None, size
            for left in (i, i - 1):
                pair = blocks[left : left + 2] if left >= 0 else []
                if len(pair) == 2 and all(block[:2] == (segment, None) for block in pair):
                    blocks[left : left + 2] = [(segment, None, pair[0][2] + pair[1][2])]
                    if fault == "one join":
                        break
        elif fits := [i for i, b in enumerate(blocks) if b[1] is None and b[2] >= size]:
            if fault == "last in segment":
                i = min(fits, key=lambda i: (blocks[i][2], blocks[i][0], -i))
            else:
                i = min(fits[::-1] if fault == "newest" else fits, key=lambda i: blocks[i][2])
            segment, _, room = blocks[i]
            blocks[i : i + 1] = [(segment, name, size)] + [(segment, None, room - size)] * (
                room > size
            )
        else:
            if sum(b[2] for b in blocks) + size > capacity:
                busy = {b[0] for b in blocks if b[1] is not None}
                for segment in sorted({b[0] for b in blocks} - busy):
                    blocks = [b for b in blocks if b[0] != segment]
                    if fault == "just enough" and sum(b[2] for b in blocks) + size <= capacity:
                        break
            if sum(b[2] for b in blocks) + size > capacity:
                break
            blocks.append((time, name, size))
        result.append(sum(b[2] for b in blocks))
    return result + [-1] * (len(events) - len(result))


def reserved_memory__right_2(events, capacity):
    """One flat list of blocks, split and joined."""
    return _allocator(events, capacity)


def reserved_memory__wrong_1(events, capacity):
    """Joins with only one of two free neighbours."""
    return _allocator(events, capacity, "one join")


def reserved_memory__wrong_2(events, capacity):
    """A tie goes to the newest block."""
    return _allocator(events, capacity, "newest")


def reserved_memory__wrong_3(events, capacity):
    """A tie within a segment goes to the last block."""
    return _allocator(events, capacity, "last in segment")


def reserved_memory__wrong_4(events, capacity):
    """Removes only as many free segments as it needs."""
    return _allocator(events, capacity, "just enough")
