"""Answers to assignment 15, written and labelled by a model from the statements alone."""

import bisect
import itertools
import math
import re
from fractions import Fraction

import torch
import torch.nn.functional as F

_STATES = {"sgd": 0, "momentum": 1, "adamw": 2}


def bytes_by_role__right_1(tensors, optimizer):
    """Sums the bytes of all weights and of the trained weights."""
    gradients = sum(count * size for count, size, trained in tensors if trained)
    return (
        sum(count * size for count, size, _ in tensors),
        gradients,
        gradients * _STATES[optimizer],
    )


def bytes_by_role__right_2(tensors, optimizer):
    """Lists every buffer with its role, and adds up each role."""
    extra = ["gradient"] + ["state"] * ["sgd", "momentum", "adamw"].index(optimizer)
    totals = dict.fromkeys(["weight", "gradient", "state"], 0)
    for count, size, trained in tensors:
        for role in ["weight", *(extra if trained else [])]:
            totals[role] += count * size
    return tuple(totals.values())


def bytes_by_role__wrong_1(tensors, optimizer):
    """Assumes that the optimizer's state is always float32."""
    weights = sum(count * size for count, size, _ in tensors)
    gradients = sum(count * size for count, size, trained in tensors if trained)
    elements = sum(count for count, _, trained in tensors if trained)
    return weights, gradients, 4 * elements * _STATES[optimizer]


def bytes_by_role__wrong_2(tensors, optimizer):
    """Finds the trained tensors with a set difference, so equal entries count only once."""
    trained = set(map(tuple, tensors)) - {tuple(entry) for entry in tensors if not entry[2]}
    gradients = sum(count * size for count, size, _ in trained)
    return (
        sum(count * size for count, size, _ in tensors),
        gradients,
        gradients * _STATES[optimizer],
    )


def bytes_by_role__wrong_3(tensors, optimizer):
    """Gives plain SGD a momentum buffer."""
    gradients = sum(count * size for count, size, trained in tensors if trained)
    state = 2 * gradients if optimizer == "adamw" else gradients
    return sum(count * size for count, size, _ in tensors), gradients, state


def largest_batch__right_1(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Tests the optimizer's step, and then divides the room that the backward pass has."""
    if weights + gradients + state + temporaries > capacity:
        return 0
    return (capacity - weights - state - (gradients if accumulates else 0)) // per_sample


def largest_batch__right_2(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Does a binary search over the footprint of each batch size."""

    def footprint(samples):
        backward = samples * per_sample + (gradients if accumulates else 0)
        return weights + state + max(backward, gradients + temporaries)

    return bisect.bisect_right(range(1, capacity + 1), capacity, key=footprint)


def largest_batch__wrong_1(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Rejects an optimizer's step whose footprint equals the capacity."""
    if weights + gradients + state + temporaries >= capacity:
        return 0
    return (capacity - weights - state - (gradients if accumulates else 0)) // per_sample


def largest_batch__wrong_2(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Does not test the optimizer's step when the run accumulates gradients."""
    room = capacity - weights - state
    if accumulates:
        return max(0, (room - gradients) // per_sample)
    return room // per_sample if gradients + temporaries <= room else 0


def largest_batch__wrong_3(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Counts the gradients and temporaries in every backward pass."""
    return max(0, (capacity - weights - gradients - state - temporaries) // per_sample)


def accumulated_gradient__right_1(weight, hidden, targets, size):
    """Calls backward on each summed loss, and divides by the number of real tokens."""
    weight = weight.detach().requires_grad_()
    for rows, wanted in zip(hidden.detach().split(size), targets.split(size), strict=True):
        logits = rows.flatten(0, 1) @ weight.t()
        F.cross_entropy(logits, wanted.flatten(), reduction="sum").backward()
    return weight.grad / (targets != -100).sum()


@torch.no_grad()
def accumulated_gradient__right_2(weight, hidden, targets, size):
    """Uses no autograd: it adds (softmax - one hot) times the real rows of each text."""
    gradient = weight.new_zeros(weight.shape)
    for rows, wanted in zip(hidden, targets, strict=True):
        real = rows[wanted >= 0]
        gradient.addmm_((weight @ real.t()).softmax(0), real)
        gradient.index_add_(0, wanted[wanted >= 0], real, alpha=-1)
    return gradient.div_(int((targets >= 0).sum()))


def accumulated_gradient__wrong_1(weight, hidden, targets, size):
    """Skips a micro-batch whose texts all start with padding, although real tokens may follow."""
    weight = weight.detach().requires_grad_()
    weight.grad = torch.zeros_like(weight)
    for rows, wanted in zip(hidden.split(size), targets.split(size), strict=True):
        if (wanted[:, 0] == -100).all():
            continue
        logits = rows.flatten(0, 1) @ weight.t()
        F.cross_entropy(logits, wanted.flatten(), reduction="sum").backward()
    return weight.grad / (targets != -100).sum()


def accumulated_gradient__wrong_2(weight, hidden, targets, size):
    """Divides two integer tensors, so each share is rounded to float32 for a float64 weight."""
    weight = weight.detach().requires_grad_()
    total = (targets != -100).sum()
    for rows, wanted in zip(hidden.split(size), targets.split(size), strict=True):
        share = (wanted != -100).sum() / total
        if share > 0:
            (F.cross_entropy(rows.flatten(0, 1) @ weight.t(), wanted.flatten()) * share).backward()
    return weight.grad


def accumulated_gradient__wrong_3(weight, hidden, targets, size):
    """Uses chunk(B // size), which raises an error when size is larger than B."""
    weight = weight.detach().requires_grad_()
    pieces = len(hidden) // size
    for rows, wanted in zip(hidden.chunk(pieces), targets.chunk(pieces), strict=True):
        logits = rows.flatten(0, 1) @ weight.t()
        F.cross_entropy(logits, wanted.flatten(), reduction="sum").backward()
    return weight.grad / (targets != -100).sum()


def _pieces(chunk, *tensors):
    return zip(*(tensor.split(chunk) for tensor in tensors), strict=True)


def adam_update___right_1(weight, mean, square, lr, eps, chunk):
    """Applies addcdiv_ to each piece, with one scratch buffer for the denominator."""
    scratch = weight.new_empty(min(chunk, len(weight)))
    for w, m, s in _pieces(chunk, weight, mean, square):
        w.addcdiv_(m, torch.sqrt(s, out=scratch[: len(s)]).add_(eps), value=-lr)
    return weight


def adam_update___right_2(weight, mean, square, lr, eps, chunk):
    """Updates interleaved pieces, which have a step and at most chunk elements each."""
    step = math.ceil(len(weight) / chunk)
    for start in range(step):
        weight[start::step] -= lr * mean[start::step] / (square[start::step] ** 0.5 + eps)
    return weight


def adam_update___wrong_1(weight, mean, square, lr, eps, chunk):
    """Allocates a float32 scratch buffer, which rounds the denominator of a float64 update."""
    scratch = torch.empty(min(chunk, len(weight)), device=weight.device)
    for w, m, s in _pieces(chunk, weight, mean, square):
        w.sub_(lr * m / scratch[: len(s)].copy_(s).sqrt_().add_(eps))
    return weight


def adam_update___wrong_2(weight, mean, square, lr, eps, chunk):
    """Clamps square to 1e-12 before the root, which is wrong for a tiny square and eps."""
    for w, m, s in _pieces(chunk, weight, mean, square):
        w.sub_(lr * m / (s.clamp(min=1e-12).sqrt() + eps))
    return weight


def adam_update___wrong_3(weight, mean, square, lr, eps, chunk):
    """Takes the root in place, and so changes square."""
    for w, m, s in _pieces(chunk, weight, mean, square):
        w.addcdiv_(m, s.sqrt_() + eps, value=-lr)
    return weight


def saved_activations__right_1(widths, trained, tokens):
    """Follows requires_grad through the layers, and adds what each operation saves."""
    features, tracked = 0, False
    for number, is_trained in enumerate(trained):
        tracked = tracked or is_trained
        features += widths[number] if is_trained else 0
        features += widths[number + 1] if tracked else 0
    return 4 * tokens * features


def saved_activations__right_2(widths, trained, tokens):
    """Adds the inputs of the trained layers to all outputs from the first trained layer on."""
    first = [*trained, True].index(True)
    return 4 * tokens * (sum(itertools.compress(widths, trained)) + sum(widths[first + 1 :]))


def saved_activations__wrong_1(widths, trained, tokens):
    """Counts nothing for a frozen layer, although its GELU saves after a trained layer."""
    return 4 * tokens * sum(widths[n] + widths[n + 1] for n, on in enumerate(trained) if on)


def saved_activations__wrong_2(widths, trained, tokens):
    """Counts the input of a frozen layer that follows a trained layer."""
    first = [*trained, True].index(True)
    return 4 * tokens * sum(widths[n] + widths[n + 1] for n in range(first, len(trained)))


def saved_activations__wrong_3(widths, trained, tokens):
    """Takes layer 0 as the first trained layer when every layer is frozen."""
    first = max(range(len(trained)), key=lambda n: trained[n])
    return 4 * tokens * (sum(itertools.compress(widths, trained)) + sum(widths[first + 1 :]))


def merge_adapter___right_1(weight, b, a, scale):
    """Lets addmm_ add the product directly to the weight."""
    return weight.addmm_(b, a, alpha=scale)


def merge_adapter___right_2(weight, b, a, scale):
    """Adds one broadcast outer product for each unit of the rank."""
    for column, row in zip(b.unbind(1), a, strict=True):
        weight.addcmul_(column[:, None], row, value=scale)
    return weight


def merge_adapter___wrong_1(weight, b, a, scale):
    """Divides the weight by scale and multiplies it back, which gives NaN for a scale of 0."""
    return weight.div_(scale).addmm_(b, a).mul_(scale)


def merge_adapter___wrong_2(weight, b, a, scale):
    """Works in blocks of M // 8 rows, but only in whole blocks, so the last rows may be missed."""
    height = max(1, len(weight) // 8)
    for block in range(len(weight) // height):
        rows = slice(block * height, (block + 1) * height)
        weight[rows] += scale * (b[rows] @ a)
    return weight


def merge_adapter___wrong_3(weight, b, a, scale):
    """Scales b in place, and so changes the adapter."""
    b *= scale
    return weight.addmm_(b, a)


def _page_bytes(page_size, layers, kv_heads, head_size):
    return 2 * 2 * page_size * layers * kv_heads * head_size


def paged_users__right_1(room, lengths, page_size, layers, kv_heads, head_size):
    """Subtracts the pages of each text until one does not fit."""
    free = room // _page_bytes(page_size, layers, kv_heads, head_size)
    for admitted, length in enumerate(lengths):
        free -= (length + page_size - 1) // page_size
        if free < 0:
            return admitted
    return len(lengths)


def paged_users__right_2(room, lengths, page_size, layers, kv_heads, head_size):
    """Searches the running total of the padded tokens for an exact fraction."""
    padded = itertools.accumulate(length + -length % page_size for length in lengths)
    return bisect.bisect_right(list(padded), Fraction(room, 4 * layers * kv_heads * head_size))


def paged_users__wrong_1(room, lengths, page_size, layers, kv_heads, head_size):
    """Skips a text that does not fit, and admits shorter texts behind it."""
    free, admitted = room // _page_bytes(page_size, layers, kv_heads, head_size), 0
    for length in lengths:
        pages = math.ceil(length / page_size)
        if pages <= free:
            free -= pages
            admitted += 1
    return admitted


def paged_users__wrong_2(room, lengths, page_size, layers, kv_heads, head_size):
    """Rounds the number of pages to the nearest integer, so part of a page can count as one."""
    free = round(room / _page_bytes(page_size, layers, kv_heads, head_size))
    totals = itertools.accumulate(math.ceil(length / page_size) for length in lengths)
    return sum(total <= free for total in totals)


def paged_users__wrong_3(room, lengths, page_size, layers, kv_heads, head_size):
    """Gives an extra page to a text that exactly fills its pages."""
    free = room // _page_bytes(page_size, layers, kv_heads, head_size)
    totals = itertools.accumulate(length // page_size + 1 for length in lengths)
    return sum(total <= free for total in totals)


def paged_tokens__right_1(pool, table, positions):
    """Looks up the page of each position, and indexes the pool with two tensors."""
    size = pool.shape[1]
    return pool[table.gather(1, positions // size), positions % size]


def paged_tokens__right_2(pool, table, positions):
    """Computes each element's position in reading order, and reads it with take."""
    _, size, features = pool.shape
    pages = torch.take_along_dim(table, positions // size, 1)
    starts = (pages * size + positions % size) * features
    return pool.take(starts[..., None] + torch.arange(features, device=pool.device))


def paged_tokens__wrong_1(pool, table, positions):
    """Finds the place in a page with a bit mask, which needs S to be a power of two."""
    size = pool.shape[1]
    return pool[table.gather(1, positions // size), positions & (size - 1)]


def paged_tokens__wrong_2(pool, table, positions):
    """Flattens the pages, which copies a pool that has gaps between them."""
    size = pool.shape[1]
    return pool.flatten(0, 1)[table.gather(1, positions // size) * size + positions % size]


def paged_tokens__wrong_3(pool, table, positions):
    """Passes the table's real stride to take, which counts in reading order."""
    size = pool.shape[1]
    starts = torch.arange(len(table), device=table.device)[:, None] * table.stride(0)
    return pool[table.take(starts + positions // size), positions % size]


_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_SIZE = r"(\d+(?:\.\d+)?) (bytes|KiB|MiB|GiB)"
_PHRASES = ("allocate {}", "capacity of {}", "{} is free", "{} is allocated", "{} is reserved")


def _named_sizes(message, units=_UNITS):
    found = [re.search(phrase.format(_SIZE), message) for phrase in _PHRASES]
    return [Fraction(match[1]) * units[match[2]] for match in found]


def _cause(request, capacity, free, allocated, unused):
    if allocated + request > capacity:
        return "tensors"
    return "fragmentation" if request <= free + unused else "outside"


def oom_cause__right_1(message):
    """Finds each size by the words next to it, and compares exact fractions."""
    return _cause(*_named_sizes(message))


def oom_cause__right_2(message):
    """Uses no regular expression: it takes the first three and the last two sizes."""
    words = [word.rstrip(".,") for word in message.split()]
    sizes = [
        Fraction(number) * _UNITS[unit]
        for number, unit in itertools.pairwise(words)
        if unit in _UNITS and number[:1].isdigit()
    ]
    return _cause(*sizes[:3], *sizes[-2:])


def oom_cause__wrong_1(message):
    """Takes the first five sizes, which is wrong when the message lists a process."""
    sizes = [Fraction(number) * _UNITS[unit] for number, unit in re.findall(_SIZE, message)]
    return _cause(*sizes[:5])


def oom_cause__wrong_2(message):
    """Uses powers of 1000 for the units, which changes a close comparison between two units."""
    return _cause(*_named_sizes(message, {"bytes": 1, "KiB": 10**3, "MiB": 10**6, "GiB": 10**9}))


def oom_cause__wrong_3(message):
    """Requires a decimal point, so it misses a size in bytes."""
    found = re.findall(r"(\d+\.\d+) (bytes|KiB|MiB|GiB)", message)
    sizes = [Fraction(number) * _UNITS[unit] for number, unit in found]
    return _cause(*sizes[:3], *sizes[-2:])


def _join_free(blocks):
    joined = []
    for size, owner in blocks:
        if owner is None and joined and joined[-1][1] is None:
            joined[-1] = (joined[-1][0] + size, None)
        else:
            joined.append((size, owner))
    return joined


def _reserved(segments):
    return sum(size for blocks in segments for size, _ in blocks)


def _in_use(blocks):
    return any(owner is not None for _, owner in blocks)


def _remove_all(segments, room):
    return [blocks for blocks in segments if _in_use(blocks)]


def _free_and_join(blocks, name):
    return _join_free([(size, None if owner == name else owner) for size, owner in blocks])


def _simulate(events, capacity, choose=min, free=_free_and_join, remove=_remove_all):
    segments, history = [], []
    for name, size in events:
        fits = [
            (length, age, place)
            for age, blocks in enumerate(segments)
            for place, (length, owner) in enumerate(blocks)
            if owner is None and length >= size
        ]
        if size == 0:
            segments = [free(blocks, name) for blocks in segments]
        elif fits:
            length, age, place = choose(fits)
            rest = [(length - size, None)] if length > size else []
            segments[age][place : place + 1] = [(size, name), *rest]
        else:
            if _reserved(segments) + size > capacity:
                segments = remove(segments, capacity - size)
            if _reserved(segments) + size > capacity:
                break
            segments.append([(size, name)])
        history.append(_reserved(segments))
    return history + [-1] * (len(events) - len(history))


def reserved_memory__right_1(events, capacity):
    """Keeps a list of blocks for each segment, and splits and joins them."""
    return _simulate(events, capacity)


def reserved_memory__right_2(events, capacity):
    """Stores only the blocks in use, and finds the free blocks as the gaps between them."""
    segments, live, history = {}, {}, [-1] * len(events)
    for time, (name, size) in enumerate(events):
        if size == 0:
            del live[name]
        else:
            gaps = []
            for age, length in segments.items():
                used = sorted(x for block in live.values() if block[0] == age for x in block[1:])
                edges = [0, *used, length]
                pairs = zip(edges[::2], edges[1::2], strict=True)
                gaps += [(end - start, age, start) for start, end in pairs if end - start >= size]
            if not gaps:
                if sum(segments.values()) + size > capacity:
                    segments = {age: segments[age] for age, _, _ in live.values()}
                if sum(segments.values()) + size > capacity:
                    break
                segments[time] = size
            _, age, start = min(gaps, default=(size, time, 0))
            live[name] = (age, start, start + size)
        history[time] = sum(segments.values())
    return history


def reserved_memory__wrong_1(events, capacity):
    """Breaks a tie by the place in the segment before the age of the segment."""
    return _simulate(events, capacity, choose=lambda fits: min(fits, key=lambda f: (f[0], f[2])))


def reserved_memory__wrong_2(events, capacity):
    """Joins a freed block with only one neighbour, even when both neighbours are free."""

    def free(blocks, name):
        for n, (size, owner) in enumerate(blocks):
            if owner == name:
                if n + 1 < len(blocks) and blocks[n + 1][1] is None:
                    return [*blocks[:n], (size + blocks[n + 1][0], None), *blocks[n + 2 :]]
                if n > 0 and blocks[n - 1][1] is None:
                    return [*blocks[: n - 1], (size + blocks[n - 1][0], None), *blocks[n + 1 :]]
                return [*blocks[:n], (size, None), *blocks[n + 1 :]]
        return blocks

    return _simulate(events, capacity, free=free)


def reserved_memory__wrong_3(events, capacity):
    """Stops removing free segments as soon as the new segment fits."""

    def remove(segments, room):
        kept = list(segments)
        for blocks in segments:
            if not _in_use(blocks) and _reserved(kept) > room:
                kept.remove(blocks)
        return kept

    return _simulate(events, capacity, remove=remove)
