"""Answers to assignment 15, written and labelled by a model from the statements alone."""

import itertools
import re
from fractions import Fraction

import torch
import torch.nn.functional as F


def bytes_by_role__right_1(tensors, optimizer):
    """Sums all the weights and the trained weights, and looks up the number of state tensors."""
    weights = sum(count * itemsize for count, itemsize, _ in tensors)
    trained = sum(count * itemsize for count, itemsize, is_trained in tensors if is_trained)
    return weights, trained, trained * {"sgd": 0, "momentum": 1, "adamw": 2}[optimizer]


def bytes_by_role__right_2(tensors, optimizer):
    """Lists every tensor that training allocates with its role, and adds up each role."""
    totals = [0, 0, 0]
    for count, itemsize, is_trained in tensors:
        roles = [0, 1, 2, 2][: 2 + ["sgd", "momentum", "adamw"].index(optimizer)]
        for role in roles if is_trained else [0]:
            totals[role] += count * itemsize
    return tuple(totals)


def bytes_by_role__wrong_1(tensors, optimizer):
    """Assumes a float32 state, which is wrong for trained weights with another itemsize."""
    weights = sum(count * itemsize for count, itemsize, _ in tensors)
    gradients = sum(count * itemsize for count, itemsize, is_trained in tensors if is_trained)
    trained = sum(count for count, _, is_trained in tensors if is_trained)
    return weights, gradients, trained * {"sgd": 0, "momentum": 4, "adamw": 8}[optimizer]


def bytes_by_role__wrong_2(tensors, optimizer):
    """Sums the columns of a table, and returns an empty tuple for a model without weights."""
    copies = {"sgd": 0, "momentum": 1, "adamw": 2}[optimizer]
    rows = [(n * size, n * size * on, n * size * on * copies) for n, size, on in tensors]
    return tuple(sum(column) for column in zip(*rows, strict=True))


def bytes_by_role__wrong_3(tensors, optimizer):
    """Puts the entries in a set, so two trained tensors of the same size count once."""
    trained = {entry for entry in tensors if entry[2]}
    gradients = sum(count * itemsize for count, itemsize, _ in trained)
    state = gradients * {"sgd": 0, "momentum": 1, "adamw": 2}[optimizer]
    return sum(count * itemsize for count, itemsize, _ in tensors), gradients, state


def largest_batch__right_1(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Checks the optimizer's step, and divides the room that is left for the activations."""
    if weights + gradients + state + temporaries > capacity:
        return 0
    return (capacity - weights - state - (gradients if accumulates else 0)) // per_sample


def largest_batch__right_2(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Finds the largest batch whose footprint fits by a binary search."""
    low, high = 0, capacity
    while low < high:
        middle = (low + high + 1) // 2
        backward = middle * per_sample + (gradients if accumulates else 0)
        if weights + state + max(backward, gradients + temporaries) <= capacity:
            low = middle
        else:
            high = middle - 1
    return low


def largest_batch__wrong_1(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Returns 0 when the optimizer's step needs exactly the capacity, although that fits."""
    room = capacity - weights - state
    if room - gradients - temporaries <= 0:
        return 0
    return (room - (gradients if accumulates else 0)) // per_sample


def largest_batch__wrong_2(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Subtracts the gradients twice in the step's check, so a tight run that accumulates gets 0."""
    room = capacity - weights - state
    if accumulates:
        room -= gradients
    if gradients + temporaries > room:
        return 0
    return room // per_sample


def largest_batch__wrong_3(
    capacity, weights, gradients, state, temporaries, per_sample, accumulates
):
    """Keeps the temporaries during the backward pass, which is wrong when they are large."""
    room = capacity - weights - state - temporaries
    if gradients > room:
        return 0
    return (room - (gradients if accumulates else 0)) // per_sample


def accumulated_gradient__right_1(weight, hidden, targets, size):
    """Differentiates the summed loss of each micro-batch, and divides by the count at the end."""
    leaf, total = weight.detach().requires_grad_(), torch.zeros_like(weight)
    for rows, wanted in zip(hidden.split(size), targets.split(size), strict=True):
        loss = F.cross_entropy(rows.flatten(0, 1) @ leaf.t(), wanted.flatten(), reduction="sum")
        total += torch.autograd.grad(loss, leaf)[0]
    return total / (targets != -100).sum()


def accumulated_gradient__right_2(weight, hidden, targets, size):
    """Computes the gradient by its formula without autograd, with the padding set to zero."""
    total = weight.new_zeros(weight.shape)
    with torch.no_grad():
        for start in range(0, len(hidden), size):
            wanted = targets[start : start + size].flatten()
            rows = hidden[start : start + size].flatten(0, 1) * (wanted >= 0)[:, None]
            total.addmm_((rows @ weight.t()).softmax(1).t(), rows)
            total.index_add_(0, wanted.clamp(min=0), -rows)
    return total / (targets >= 0).sum()


def accumulated_gradient__wrong_1(weight, hidden, targets, size):
    """Accumulates in a float32 buffer and converts back, which rounds a float64 gradient."""
    leaf, total = weight.detach().requires_grad_(), torch.zeros(weight.shape, device=weight.device)
    for rows, wanted in zip(hidden.split(size), targets.split(size), strict=True):
        loss = F.cross_entropy(rows.flatten(0, 1) @ leaf.t(), wanted.flatten(), reduction="sum")
        total += torch.autograd.grad(loss, leaf)[0]
    return total.to(weight.dtype) / (targets != -100).sum()


def accumulated_gradient__wrong_2(weight, hidden, targets, size):
    """Stops at a micro-batch that is all padding, and so loses the real tokens after it."""
    leaf = weight.detach().requires_grad_()
    leaf.grad = torch.zeros_like(leaf)
    for rows, wanted in zip(hidden.split(size), targets.split(size), strict=True):
        if (wanted == -100).all():
            break
        F.cross_entropy(rows.flatten(0, 1) @ leaf.t(), wanted.flatten(), reduction="sum").backward()
    return leaf.grad / (targets != -100).sum()


def accumulated_gradient__wrong_3(weight, hidden, targets, size):
    """Does not detach, so the caller's weight gets a gradient and a second call adds to it."""
    weight.requires_grad_()
    count = (targets != -100).sum()
    for rows, wanted in zip(hidden.split(size), targets.split(size), strict=True):
        loss = F.cross_entropy(rows.flatten(0, 1) @ weight.t(), wanted.flatten(), reduction="sum")
        (loss / count).backward()
    return weight.grad


def adam_update___right_1(weight, mean, square, lr, eps, chunk):
    """Applies the formula to one slice at a time."""
    for start in range(0, len(weight), chunk):
        part = slice(start, start + chunk)
        weight[part] -= lr * mean[part] / (square[part].sqrt() + eps)
    return weight


def adam_update___right_2(weight, mean, square, lr, eps, chunk):
    """Takes every n-th element as one piece, and reuses one buffer for the denominators."""
    pieces = -(-len(weight) // chunk)
    buffer = weight.new_empty(min(chunk, len(weight)))
    for start in range(pieces):
        part = weight[start::pieces]
        denominator = buffer[: len(part)].copy_(square[start::pieces]).sqrt_().add_(eps)
        part.addcdiv_(mean[start::pieces], denominator, value=-lr)
    return weight


def adam_update___wrong_1(weight, mean, square, lr, eps, chunk):
    """Calls chunk() in place of split(), so a small chunk gives large temporaries."""
    for w, m, s in zip(weight.chunk(chunk), mean.chunk(chunk), square.chunk(chunk), strict=True):
        w.addcdiv_(m, s.sqrt().add_(eps), value=-lr)
    return weight


def adam_update___wrong_2(weight, mean, square, lr, eps, chunk):
    """Takes the root in place and undoes it, so square is changed by rounding on most inputs."""
    for w, m, s in zip(weight.split(chunk), mean.split(chunk), square.split(chunk), strict=True):
        w.addcdiv_(m, s.sqrt_() + eps, value=-lr)
        s.square_()
    return weight


def adam_update___wrong_3(weight, mean, square, lr, eps, chunk):
    """Uses a float32 buffer, which rounds the denominators of a float64 update."""
    buffer = torch.empty(min(chunk, len(weight)), device=weight.device)
    for w, m, s in zip(weight.split(chunk), mean.split(chunk), square.split(chunk), strict=True):
        w.addcdiv_(m, buffer[: len(s)].copy_(s).sqrt_().add_(eps), value=-lr)
    return weight


def saved_activations__right_1(widths, trained, tokens):
    """Follows the forward pass, and tracks whether x requires a gradient."""
    total, needs_gradient = 0, False
    for i, is_trained in enumerate(trained):
        needs_gradient = needs_gradient or is_trained
        if is_trained:
            total += widths[i]
        if needs_gradient:
            total += widths[i + 1]
    return 4 * tokens * total


def saved_activations__right_2(widths, trained, tokens):
    """Adds the inputs of the trained layers to all the widths after the first trained layer."""
    first = [*trained, True].index(True)
    return (sum(itertools.compress(widths, trained)) + sum(widths[first + 1 :])) * tokens * 4


def saved_activations__wrong_1(widths, trained, tokens):
    """Counts the input of a frozen layer too, if a trained layer comes before it."""
    total, needs_gradient = 0, False
    for i, is_trained in enumerate(trained):
        needs_gradient = needs_gradient or is_trained
        if needs_gradient:
            total += widths[i] + widths[i + 1]
    return 4 * tokens * total


def saved_activations__wrong_2(widths, trained, tokens):
    """Looks back only one layer, and misses the GELU of a second frozen layer in a row."""
    total = 0
    for i, is_trained in enumerate(trained):
        if is_trained:
            total += widths[i]
        if is_trained or (i > 0 and trained[i - 1]):
            total += widths[i + 1]
    return 4 * tokens * total


def saved_activations__wrong_3(widths, trained, tokens):
    """Takes layer 0 as the first trained layer if all are frozen, where nothing is saved."""
    first = max(range(len(trained)), key=lambda i: trained[i])
    return 4 * tokens * (sum(itertools.compress(widths, trained)) + sum(widths[first + 1 :]))


def merge_adapter___right_1(weight, b, a, scale):
    """Adds the product to 32 rows at a time."""
    for rows, factors in zip(weight.split(32), b.split(32), strict=True):
        rows.add_(factors @ a, alpha=scale)
    return weight


def merge_adapter___right_2(weight, b, a, scale):
    """Adds one outer product for each rank, by broadcasting inside addcmul_."""
    for r in range(len(a)):
        weight.addcmul_(b[:, r, None], a[r], value=scale)
    return weight


def merge_adapter___wrong_1(weight, b, a, scale):
    """Splits the scale as a square root over both factors, which fails for a negative scale."""
    root = torch.tensor(scale, dtype=weight.dtype).sqrt()
    return weight.addmm_(b * root, a * root)


def merge_adapter___wrong_2(weight, b, a, scale):
    """Scales b in place to save memory, so the argument changes for any scale other than 1."""
    b *= scale
    return weight.addmm_(b, a)


def merge_adapter___wrong_3(weight, b, a, scale):
    """Loops over the rank, but each outer product has the size of weight and exceeds the limit."""
    for column, row in zip(b.t(), a, strict=True):
        weight.add_(torch.outer(column, row), alpha=scale)
    return weight


def paged_users__right_1(room, lengths, page_size, layers, kv_heads, head_size):
    """Counts the free pages down, and stops at the first text that needs too many."""
    pages = room // (2 * 2 * layers * kv_heads * head_size * page_size)
    for admitted, length in enumerate(lengths):
        pages -= (length + page_size - 1) // page_size
        if pages < 0:
            return admitted
    return len(lengths)


def paged_users__right_2(room, lengths, page_size, layers, kv_heads, head_size):
    """Rounds each text up to whole pages, and counts the running totals that fit."""
    totals = itertools.accumulate(length + -length % page_size for length in lengths)
    return sum(1 for total in totals if 4 * total * layers * kv_heads * head_size <= room)


def paged_users__wrong_1(room, lengths, page_size, layers, kv_heads, head_size):
    """Skips a text that does not fit, and so admits a shorter text from behind it."""
    pages, admitted = room // (4 * layers * kv_heads * head_size * page_size), 0
    for length in lengths:
        needed = -(-length // page_size)
        if needed <= pages:
            pages -= needed
            admitted += 1
    return admitted


def paged_users__wrong_2(room, lengths, page_size, layers, kv_heads, head_size):
    """Tests the fit before it rounds up, so a text may take a last page that is only part there."""
    per_token = 4 * layers * kv_heads * head_size
    for admitted, length in enumerate(lengths):
        if length * per_token > room:
            return admitted
        room -= -(-length // page_size) * page_size * per_token
    return len(lengths)


def paged_users__wrong_3(room, lengths, page_size, layers, kv_heads, head_size):
    """Always adds one page, which is too many for a text that exactly fills its pages."""
    pages = room // (4 * layers * kv_heads * head_size * page_size)
    for admitted, length in enumerate(lengths):
        pages -= length // page_size + 1
        if pages < 0:
            return admitted
    return len(lengths)


def paged_tokens__right_1(pool, table, positions):
    """Looks up the page of each position, and indexes the pool by page and place."""
    size = pool.shape[1]
    return pool[table.gather(1, positions // size), positions % size]


def paged_tokens__right_2(pool, table, positions):
    """Views the storage as one row for each possible start, and indexes it by address."""
    pages, size, features = pool.shape
    page_step, token_step, feature_step = pool.stride()
    starts = (pages - 1) * page_step + (size - 1) * token_step + 1
    rows = pool.as_strided((starts, features), (1, feature_step))
    texts = torch.arange(len(table), device=table.device)[:, None]
    return rows[table[texts, positions // size] * page_step + positions % size * token_step]


def paged_tokens__wrong_1(pool, table, positions):
    """Flattens the pages and the tokens, which copies a pool that has gaps between its pages."""
    size = pool.shape[1]
    return pool.flatten(0, 1)[table.gather(1, positions // size) * size + positions % size]


def paged_tokens__wrong_2(pool, table, positions):
    """Takes the place in a page with a bit mask, which is wrong unless S is a power of two."""
    size = pool.shape[1]
    return pool[table.gather(1, positions // size), positions & (size - 1)]


def paged_tokens__wrong_3(pool, table, positions):
    """Reads the table with take and its row stride, which is wrong for a sliced table."""
    size = pool.shape[1]
    starts = torch.arange(len(table), device=table.device)[:, None] * table.stride(0)
    return pool[table.take(starts + positions // size), positions % size]


def oom_cause__right_1(message):
    """Finds each size by the words around it."""
    units = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}

    def size(pattern):
        number, unit = re.search(pattern.format(r"([\d.]+) (\w+)"), message).groups()
        return Fraction(number) * units[unit]

    request = size("Tried to allocate {}")
    if size("{} is allocated by") + request > size("capacity of {}"):
        return "tensors"
    if request <= size("{} is free") + size("{} is reserved by"):
        return "fragmentation"
    return "outside"


def oom_cause__right_2(message):
    """Reads all the sizes word by word, and takes the first three and the last two."""
    units, sizes = ["bytes", "KiB", "MiB", "GiB"], []
    for number, word in itertools.pairwise(message.split()):
        if word.rstrip(".,") in units and number[0].isdigit():
            sizes.append(Fraction(number) * 1024 ** units.index(word.rstrip(".,")))
    request, capacity, free, *_, allocated, unused = sizes
    if allocated + request > capacity:
        return "tensors"
    return "outside" if request > free + unused else "fragmentation"


def oom_cause__wrong_1(message):
    """Takes the first five sizes, which is wrong if a sentence about a process comes between."""
    units = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
    found = re.findall(r"([\d.]+) (bytes|KiB|MiB|GiB)", message)
    request, capacity, free, allocated, unused = [float(n) * units[u] for n, u in found[:5]]
    if allocated + request > capacity:
        return "tensors"
    return "fragmentation" if request <= free + unused else "outside"


def oom_cause__wrong_2(message):
    """Uses powers of 1000 for the units, which is wrong near a limit if the units are mixed."""
    units = {"bytes": 1, "KiB": 10**3, "MiB": 10**6, "GiB": 10**9}
    found = re.findall(r"([\d.]+) (bytes|KiB|MiB|GiB)", message)
    request, capacity, free, *_, allocated, unused = [float(n) * units[u] for n, u in found]
    if allocated + request > capacity:
        return "tensors"
    return "fragmentation" if request <= free + unused else "outside"


def oom_cause__wrong_3(message):
    """Requires a decimal point in each size, and so fails on a size such as 0 bytes."""
    units = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
    found = re.findall(r"(\d+\.\d+) (bytes|KiB|MiB|GiB)", message)
    request, capacity, free, *_, allocated, unused = [float(n) * units[u] for n, u in found]
    if allocated + request > capacity:
        return "tensors"
    return "fragmentation" if request <= free + unused else "outside"


def reserved_memory__right_1(events, capacity):
    """Keeps each segment as a list of blocks, and splits and joins those blocks."""
    segments, result = [], []

    def reserved():
        return sum(length for blocks in segments for length, _ in blocks)

    for name, size in events:
        fits = [
            (length, s, n)
            for s, blocks in enumerate(segments)
            for n, (length, owner) in enumerate(blocks)
            if owner is None and length >= size
        ]
        if size == 0:
            for blocks in segments:
                blocks[:] = [(length, None if who == name else who) for length, who in blocks]
                for n in reversed(range(1, len(blocks))):
                    if blocks[n][1] is None and blocks[n - 1][1] is None:
                        blocks[n - 1 : n + 1] = [(blocks[n - 1][0] + blocks[n][0], None)]
        elif fits:
            length, s, n = min(fits)
            rest = [(length - size, None)] if length > size else []
            segments[s][n : n + 1] = [(size, name), *rest]
        else:
            if reserved() + size > capacity:
                segments[:] = [b for b in segments if any(who is not None for _, who in b)]
            if reserved() + size > capacity:
                break
            segments.append([(size, name)])
        result.append(reserved())
    return result + [-1] * (len(events) - len(result))


def reserved_memory__right_2(events, capacity):
    """Stores only the blocks in use, and finds the free blocks as the gaps between them."""
    segments, used, result = {}, {}, [-1] * len(events)
    for time, (name, size) in enumerate(events):
        if size == 0:
            del used[name]
        else:
            gaps = []
            for born, length in segments.items():
                edges = sorted(e for s, *ends in used.values() if s == born for e in ends)
                edges = [0, *edges, length]
                gaps += [(b - a, born, a) for a, b in zip(edges[::2], edges[1::2], strict=True)]
            _, born, start = min((gap for gap in gaps if gap[0] >= size), default=(0, time, 0))
            if born == time:
                if sum(segments.values()) + size > capacity:
                    busy = {block[0] for block in used.values()}
                    segments = {s: length for s, length in segments.items() if s in busy}
                if sum(segments.values()) + size > capacity:
                    break
                segments[time] = size
            used[name] = born, start, start + size
        result[time] = sum(segments.values())
    return result


def reserved_memory__wrong_1(events, capacity):
    """Joins a freed block only with the next block, so a free block before it stays apart."""
    segments, free, used, result = {}, {}, {}, [-1] * len(events)
    for time, (name, size) in enumerate(events):
        if size == 0:
            born, start, length = used.pop(name)
            free[born, start] = length + free.pop((born, start + length), 0)
        else:
            fits = [(length, *place) for place, length in free.items() if length >= size]
            length, born, start = min(fits, default=(size, time, 0))
            if not fits:
                if sum(segments.values()) + size > capacity:
                    busy = {block[0] for block in used.values()}
                    segments = {s: n for s, n in segments.items() if s in busy}
                    free = {place: n for place, n in free.items() if place[0] in busy}
                if sum(segments.values()) + size > capacity:
                    break
                segments[time] = size
            free.pop((born, start), None)
            if length > size:
                free[born, start + size] = length - size
            used[name] = born, start, size
        result[time] = sum(segments.values())
    return result


def reserved_memory__wrong_2(events, capacity):
    """Breaks a tie by the start before the age, which is wrong for equal gaps in two segments."""
    segments, used, result = {}, {}, [-1] * len(events)
    for time, (name, size) in enumerate(events):
        if size == 0:
            del used[name]
        else:
            gaps = []
            for born, length in segments.items():
                edges = sorted(e for s, *ends in used.values() if s == born for e in ends)
                edges = [0, *edges, length]
                gaps += [(b - a, a, born) for a, b in zip(edges[::2], edges[1::2], strict=True)]
            _, start, born = min((gap for gap in gaps if gap[0] >= size), default=(0, 0, time))
            if born == time:
                if sum(segments.values()) + size > capacity:
                    busy = {block[0] for block in used.values()}
                    segments = {s: length for s, length in segments.items() if s in busy}
                if sum(segments.values()) + size > capacity:
                    break
                segments[time] = size
            used[name] = born, start, start + size
        result[time] = sum(segments.values())
    return result


def reserved_memory__wrong_3(events, capacity):
    """Removes free segments only until the new one fits, which shows if several are free."""
    segments, used, result = {}, {}, [-1] * len(events)
    for time, (name, size) in enumerate(events):
        if size == 0:
            del used[name]
        else:
            gaps = []
            for born, length in segments.items():
                edges = sorted(e for s, *ends in used.values() if s == born for e in ends)
                edges = [0, *edges, length]
                gaps += [(b - a, born, a) for a, b in zip(edges[::2], edges[1::2], strict=True)]
            _, born, start = min((gap for gap in gaps if gap[0] >= size), default=(0, time, 0))
            if born == time:
                idle = sorted(set(segments) - {block[0] for block in used.values()})
                while idle and sum(segments.values()) + size > capacity:
                    del segments[idle.pop(0)]
                if sum(segments.values()) + size > capacity:
                    break
                segments[time] = size
            used[name] = born, start, start + size
        result[time] = sum(segments.values())
    return result
