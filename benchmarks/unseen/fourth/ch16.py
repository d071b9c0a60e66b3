"""Answers to assignment 16, written and labelled by a model from the statements alone."""

import itertools
import math
import operator
from collections import OrderedDict
from decimal import Decimal
from functools import lru_cache


def _slots(shape, strides, offset):
    slots = [offset]
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + n * stride for slot in slots for n in range(size)]
    return slots


def _indices(shape):
    return itertools.product(*map(range, shape))


def _dot(index, strides):
    return sum(map(operator.mul, index, strides))


def _packed_strides(shape):
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def strided_matvec__right_1(matrix, vector):
    """Applies the offset and the strides of both arrays to every index."""
    m, (rows, columns), (down, across), start = matrix
    v, _, (step,), first = vector
    return [
        sum(m[start + i * down + j * across] * v[first + j * step] for j in range(columns))
        for i in range(rows)
    ]


def strided_matvec__right_2(matrix, vector):
    """Adds one scaled column at a time to the result."""
    m, (rows, _), (down, across), start = matrix
    result = [0] * rows
    for slot, top in zip(_slots(*vector[1:]), itertools.count(start, across), strict=False):
        column = zip(result, itertools.count(top, down), strict=False)
        result = [total + m[place] * vector[0][slot] for total, place in column]
    return result


def strided_matvec__wrong_1(matrix, vector):
    """Fixes the stride of the matrix, but still ignores the stride of the vector."""
    m, (rows, columns), (down, across), start = matrix
    v, _, _, first = vector
    return [
        sum(m[start + i * down + j * across] * v[first + j] for j in range(columns))
        for i in range(rows)
    ]


def strided_matvec__wrong_2(matrix, vector):
    """Reads each row with a list slice, which raises an error for a stride of 0."""
    m, (rows, _), (down, across), start = matrix
    values = [vector[0][slot] for slot in _slots(*vector[1:])]
    return [_dot(m[start + i * down :: across], values) for i in range(rows)]


def strided_matvec__wrong_3(matrix, vector):
    """Multiplies the offset of the vector by its stride."""
    m, (rows, columns), (down, across), start = matrix
    v, _, (step,), first = vector
    return [
        sum(m[start + i * down + j * across] * v[(first + j) * step] for j in range(columns))
        for i in range(rows)
    ]


def _select(size, item):
    return range(size)[item]


def _index(layout, key, select=_select):
    shape, strides, offset = layout
    if sum(item is not None for item in key) > len(shape):
        raise IndexError("The key has too many indices.")
    axes, kept = iter(zip(shape, strides, strict=True)), []
    for item in key:
        if item is None:
            kept.append((1, 0))
            continue
        size, stride = next(axes)
        chosen = select(size, item)
        if isinstance(chosen, range):
            kept.append((len(chosen), stride * chosen.step))
            offset += stride * chosen.start
        else:
            offset += stride * chosen
    kept += axes
    return tuple(size for size, _ in kept), tuple(stride for _, stride in kept), offset


def index_layout__right_1(layout, key):
    """Lets a range object interpret each integer and slice."""
    return _index(layout, key)


def index_layout__right_2(layout, key):
    """Recurses on the key, returns lists, and gives each new size-1 axis a stride of -1."""
    shape, strides, offset = layout
    if not key:
        return [list(shape), list(strides), offset]
    item, rest = key[0], key[1:]
    if item is None:
        sizes, steps, offset = index_layout__right_2(layout, rest)
        return [[1, *sizes], [-1, *steps], offset]
    if not shape:
        raise IndexError("The key has too many indices.")
    sizes, steps, offset = index_layout__right_2((shape[1:], strides[1:], offset), rest)
    if isinstance(item, slice):
        start, stop, step = item.indices(shape[0])
        count = (stop - start - 1) // step + 1
        return [[count, *sizes], [step * strides[0], *steps], offset + start * strides[0]]
    if not -shape[0] <= item < shape[0]:
        raise IndexError("An index is out of range.")
    return [sizes, steps, offset + item % shape[0] * strides[0]]


def index_layout__wrong_1(layout, key):
    """Tests abs(index) against the size, so it rejects the valid index -size."""

    def select(size, item):
        if isinstance(item, int) and abs(item) >= size:
            raise IndexError("An index is out of range.")
        return range(size)[item]

    return _index(layout, key, select)


def index_layout__wrong_2(layout, key):
    """Does not clamp a negative start that lies before the first element."""

    def select(size, item):
        if isinstance(item, int):
            return range(size)[item]
        start = item.start or 0
        _, stop, step = item.indices(size)
        return range(start + size if start < 0 else start, stop, step)

    return _index(layout, key, select)


def index_layout__wrong_3(layout, key):
    """Counts None as an index when it tests whether the key is too long."""
    if len(key) > len(layout[0]):
        raise IndexError("The key has too many indices.")
    return _index(layout, key)


def _ordered_strides(shape, order):
    packed = _packed_strides([shape[axis] for axis in order])
    return tuple(packed[order.index(axis)] for axis in range(len(shape)))


def _read_in_order(array, order):
    storage, shape, strides, offset = array
    slots = _slots([shape[axis] for axis in order], [strides[axis] for axis in order], offset)
    return [storage[slot] for slot in slots]


def strided_copy__right_1(array, order):
    """Reads the array with its axes in the given order."""
    return _read_in_order(array, order), _ordered_strides(array[1], order)


def strided_copy__right_2(array, order):
    """Sorts the indices by their new slots, and gives each size-1 axis a stride of 0."""
    storage, shape, strides, offset = array
    new, step = [0] * len(shape), 1
    for axis in reversed(order):
        if shape[axis] > 1:
            new[axis] = step
            step *= shape[axis]
    indices = sorted(_indices(shape), key=lambda index: _dot(index, new))
    return [storage[offset + _dot(index, strides)] for index in indices], new


def strided_copy__wrong_1(array, order):
    """Permutes the new strides by order in place of its inverse."""
    packed = _packed_strides([array[1][axis] for axis in order])
    return _read_in_order(array, order), tuple(packed[axis] for axis in order)


def strided_copy__wrong_2(array, order):
    """Returns the caller's own list when that list already has the wanted layout."""
    storage, shape, strides, _ = array
    new = _ordered_strides(shape, order)
    if tuple(strides) == new and len(storage) == math.prod(shape):
        return storage, new
    return _read_in_order(array, order), new


def strided_copy__wrong_3(array, order):
    """Copies from slot 0 when the strides already match, and so ignores the offset."""
    storage, shape, strides, _ = array
    new = _ordered_strides(shape, order)
    if tuple(strides) == new:
        return storage[: math.prod(shape)], new
    return _read_in_order(array, order), new


def _broadcast_shape(first, second):
    pairs = list(itertools.zip_longest(first[::-1], second[::-1], fillvalue=1))[::-1]
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ValueError("The shapes do not broadcast.")
    return tuple(max(pair) for pair in pairs)


def _expanded_values(array, target):
    storage, shape, strides, offset = array
    steps = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
    return [storage[n] for n in _slots(target, [0] * (len(target) - len(shape)) + steps, offset)]


def _multiply(a, b, shape, expand=_expanded_values):
    return list(map(operator.mul, expand(a, shape), expand(b, shape))), shape


def strided_multiply__right_1(a, b):
    """Expands both arrays with strides of 0, and multiplies their values."""
    return _multiply(a, b, _broadcast_shape(a[1], b[1]))


def strided_multiply__right_2(a, b):
    """Reads each operand from its last axis backwards, with every index modulo the size."""

    def read(array, index):
        storage, shape, strides, offset = array
        return storage[offset + _dot(map(operator.mod, index[::-1], shape[::-1]), strides[::-1])]

    shape = _broadcast_shape(a[1], b[1])
    return tuple(read(a, index) * read(b, index) for index in _indices(shape)), list(shape)


def strided_multiply__wrong_1(a, b):
    """Repeats the flat values of an operand with fewer axes, even if it has a size-1 axis."""

    def expand(array, target):
        if len(array[1]) == len(target):
            return _expanded_values(array, target)
        values = _expanded_values(array, array[1])
        return values * (math.prod(target) // len(values))

    return _multiply(a, b, _broadcast_shape(a[1], b[1]), expand)


def strided_multiply__wrong_2(a, b):
    """Takes a stride of 0 as permission to broadcast, so it accepts some bad shapes."""
    sizes = [[n if s else 1 for n, s in zip(x[1], x[2], strict=True)] for x in (a, b)]
    _broadcast_shape(*sizes)
    pairs = itertools.zip_longest(a[1][::-1], b[1][::-1], fillvalue=1)
    return _multiply(a, b, tuple(max(pair) for pair in pairs)[::-1])


def strided_multiply__wrong_3(a, b):
    """Reads an operand with no axes from slot 0, and so ignores its offset."""

    def expand(array, target):
        return _expanded_values(array, target) if array[1] else [array[0][0]] * math.prod(target)

    return _multiply(a, b, _broadcast_shape(a[1], b[1]), expand)


def _sum_axes(array, kept, summed, collect=list):
    storage, shape, strides, offset = array
    sizes = tuple(shape[axis] for axis in kept)
    inner = collect(_slots([shape[a] for a in summed], [strides[a] for a in summed], 0))
    starts = _slots(sizes, [strides[axis] for axis in kept], offset)
    return [sum(storage[start + slot] for slot in inner) for start in starts], sizes


def _kept_axes(array, axes):
    count = len(array[1])
    return [axis for axis in range(count) if axis not in axes and axis - count not in axes]


def strided_sum__right_1(array, axes):
    """Loops over the kept axes outside, and over the summed axes inside."""
    return _sum_axes(array, _kept_axes(array, axes), axes)


def strided_sum__right_2(array, axes):
    """Adds each element to a dictionary whose keys are the kept parts of the indices."""
    storage, shape, strides, offset = array
    keep = [True] * len(shape)
    for axis in axes:
        keep[axis] = False
    totals = {}
    for index in _indices(shape):
        key = tuple(itertools.compress(index, keep))
        totals[key] = totals.get(key, 0) + storage[offset + _dot(index, strides)]
    return tuple(totals.values()), list(itertools.compress(shape, keep))


def strided_sum__wrong_1(array, axes):
    """Collects the summed slots in a set, so elements that share a slot count once."""
    return _sum_axes(array, _kept_axes(array, axes), axes, set)


def strided_sum__wrong_2(array, axes):
    """Sorts the axes before it makes them non-negative, so mixed signs remove the wrong axis."""
    kept = list(range(len(array[1])))
    summed = [kept.pop(axis % len(array[1])) for axis in sorted(axes, reverse=True)]
    return _sum_axes(array, kept, summed)


def strided_sum__wrong_3(array, axes):
    """Drops every size-1 axis from the shape, and not only the summed axes."""
    kept = [axis for axis in _kept_axes(array, axes) if array[1][axis] > 1]
    return _sum_axes(array, kept, axes)


def _lines(reads, size):
    return [n for at, count in reads for n in range(at // size, (at + count - 1) // size + 1)]


def _lru_misses(lines, capacity):
    cache, misses = OrderedDict(), 0
    for line in lines:
        misses += line not in cache
        cache[line] = None
        cache.move_to_end(line)
        if len(cache) > capacity:
            cache.popitem(last=False)
    return misses


def cache_misses__right_1(reads, line_bytes, capacity):
    """Keeps the lines in an OrderedDict, in the order of their last use."""
    return _lru_misses(_lines(reads, line_bytes), capacity)


def cache_misses__right_2(reads, line_bytes, capacity):
    """Lets functools.lru_cache be the cache, and reads its count of misses."""
    load = lru_cache(maxsize=capacity)(lambda line: line)
    for line in _lines(reads, line_bytes):
        load(line)
    return load.cache_info().misses


def cache_misses__wrong_1(reads, line_bytes, capacity):
    """Does not refresh a line on a hit, so the cache is first in, first out."""
    cache, misses = [], 0
    for line in _lines(reads, line_bytes):
        if line not in cache:
            misses += 1
            cache = [*cache, line][-capacity:]
    return misses


def cache_misses__wrong_2(reads, line_bytes, capacity):
    """Uses only the first and the last line of a read, and misses the lines between them."""
    ends = [byte // line_bytes for at, count in reads for byte in (at, at + count - 1)]
    return _lru_misses(ends, capacity)


def cache_misses__wrong_3(reads, line_bytes, capacity):
    """Gives all lines of one read the same time, so a tie can drop the wrong line."""
    last_use, misses = {}, 0
    for time, read in enumerate(reads):
        for line in _lines([read], line_bytes):
            if line not in last_use:
                misses += 1
                if len(last_use) == capacity:
                    del last_use[min(last_use, key=last_use.get)]
            last_use[line] = time
    return misses


def loop_order__right_1(shape, strides):
    """Sorts the axes by stride, the largest first."""
    return tuple(sorted(range(len(shape)), key=lambda axis: -strides[axis]))


def loop_order__right_2(shape, strides):
    """Puts the size-1 axes outermost, and sorts the others by the distance that they span."""
    spans = [(n - 1) * s if n > 1 else math.inf for n, s in zip(shape, strides, strict=True)]
    return sorted(range(len(shape)), key=spans.__getitem__)[::-1]


def loop_order__wrong_1(shape, strides):
    """Finds each axis with index(), so two equal strides name the same axis twice."""
    return tuple(strides.index(stride) for stride in sorted(strides, reverse=True))


def loop_order__wrong_2(shape, strides):
    """Puts the expanded axes outermost, so the kernel reads the whole array again."""
    return tuple(sorted(range(len(shape)), key=lambda axis: -(strides[axis] or math.inf)))


def loop_order__wrong_3(shape, strides):
    """Returns the rank of each axis, which is the inverse of the wanted order."""
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    return tuple(order.index(axis) for axis in range(len(shape)))


def _tiles(rows, columns, side):
    return [
        (i, j)
        for top in range(0, rows, side)
        for left in range(0, columns, side)
        for i in range(top, min(top + side, rows))
        for j in range(left, min(left + side, columns))
    ]


def tiled_order__right_1(rows, columns, line, capacity):
    """Visits square tiles whose side is one cache line."""
    return _tiles(rows, columns, line)


def tiled_order__right_2(rows, columns, line, capacity):
    """Sorts the indices backwards along a Z-order curve, which finishes each tile in turn."""

    def code(index):
        return int(f"{index[0]:b}", 4) + 2 * int(f"{index[1]:b}", 4)

    return sorted(_indices((rows, columns)), key=code, reverse=True)


def tiled_order__wrong_1(rows, columns, line, capacity):
    """Uses half of the capacity as the side, so a tile may end in the middle of a line."""
    return _tiles(rows, columns, capacity // 2)


def tiled_order__wrong_2(rows, columns, line, capacity):
    """Shrinks the square tile to the shorter side of a thin matrix, which splits the lines."""
    return _tiles(rows, columns, min(line, rows, columns))


def tiled_order__wrong_3(rows, columns, line, capacity):
    """Visits only the whole tiles, and so leaves out the edges."""
    return _tiles(rows // line * line, columns // line * line, line)


def _requests(sectors):
    return sum(len(set(sectors[start : start + 32])) for start in range(0, len(sectors), 32))


def warp_sectors__right_1(shape, strides, offset, itemsize):
    """Lists the sector of each thread, and counts the different sectors in each warp."""
    return _requests([slot * itemsize // 32 for slot in _slots(shape, strides, offset)])


def warp_sectors__right_2(shape, strides, offset, itemsize):
    """Unravels each thread's number, and counts the different pairs of warp and sector."""
    pairs = set()
    for thread in range(math.prod(shape)):
        rest, slot = thread, offset
        for size, stride in zip(shape[::-1], strides[::-1], strict=True):
            rest, position = divmod(rest, size)
            slot += position * stride
        pairs.add((thread >> 5, slot // (32 // itemsize)))
    return len(pairs)


def warp_sectors__wrong_1(shape, strides, offset, itemsize):
    """Adds the offset as bytes, although it counts elements."""
    return _requests([(offset + slot * itemsize) // 32 for slot in _slots(shape, strides, 0)])


def warp_sectors__wrong_2(shape, strides, offset, itemsize):
    """Counts each change of sector, so a warp that returns to a sector requests it again."""
    slots = enumerate(_slots(shape, strides, offset))
    return len(list(itertools.groupby((n // 32, slot * itemsize // 32) for n, slot in slots)))


def warp_sectors__wrong_3(shape, strides, offset, itemsize):
    """Starts a new warp at every row, which is wrong unless a row is a multiple of 32."""
    sectors = [slot * itemsize // 32 for slot in _slots(shape, strides, offset)]
    return sum(_requests(sectors[n : n + shape[-1]]) for n in range(0, len(sectors), shape[-1]))


def _made_and_read(kernel):
    made = {name for name, _ in kernel}
    return made, {operand for _, operands in kernel for operand in operands} - made


def bytes_moved__right_1(kernels, sizes, outputs):
    """Goes backwards through the kernels, and keeps the set of tensors that are needed later."""
    needed, total = set(outputs), 0
    for made, read in map(_made_and_read, reversed(kernels)):
        total += sum(sizes[name] for name in read | (made & needed))
        needed |= read
    return total


def bytes_moved__right_2(kernels, sizes, outputs):
    """Counts for each tensor the other kernels that read it, and whether it is written."""
    home = {name: n for n, kernel in enumerate(kernels) for name, _ in kernel}
    total = 0
    for name, size in sizes.items():
        users = {n for n, kernel in enumerate(kernels) for _, used in kernel if name in used}
        reads = len(users - {home.get(name)})
        writes = 1 if name in home and (reads or name in outputs) else 0
        total += size * (reads + writes)
    return total


def bytes_moved__wrong_1(kernels, sizes, outputs):
    """Looks only at the next kernel to decide whether a tensor is written."""
    parts = [*map(_made_and_read, kernels), (set(), set())]
    return sum(
        sizes[name]
        for (made, read), (_, following) in itertools.pairwise(parts)
        for name in read | (made & (following | set(outputs)))
    )


def bytes_moved__wrong_2(kernels, sizes, outputs):
    """Counts a write for every output, even for an output that is an input of the program."""
    parts = [_made_and_read(kernel) for kernel in kernels]
    reads = [name for _, read in parts for name in read]
    written = {name for made, _ in parts for name in made if name in reads} | set(outputs)
    return sum(sizes[name] for name in [*reads, *written])


def bytes_moved__wrong_3(kernels, sizes, outputs):
    """Skips a kernel whose results are not needed, although every step runs."""
    needed, total = set(outputs), 0
    for made, read in map(_made_and_read, reversed(kernels)):
        if made & needed:
            total += sum(sizes[name] for name in read | (made & needed))
            needed |= read
    return total


def softmax_step__right_1(largest, total, block, mask):
    """Takes in one counted score at a time, and rescales when the maximum grows."""
    for score in itertools.compress(block, mask):
        if score > largest:
            largest, total = score, total * math.exp(largest - score)
        total += math.exp(score - largest)
    return largest, total


def softmax_step__right_2(largest, total, block, mask):
    """Sums the unshifted exponentials as Decimals, which do not overflow at exp(1000)."""
    scores = list(itertools.compress(block, mask))
    if not scores:
        return largest, total
    whole = Decimal(total) * Decimal(largest).exp() + sum(Decimal(s).exp() for s in scores)
    largest = max(largest, *scores)
    return largest, float(whole / Decimal(largest).exp())


def softmax_step__wrong_1(largest, total, block, mask):
    """Computes -inf minus -inf when no score has counted yet, which gives NaN."""
    scores = list(itertools.compress(block, mask))
    new = max([largest, *scores])
    return new, total * math.exp(largest - new) + sum(math.exp(s - new) for s in scores)


def softmax_step__wrong_2(largest, total, block, mask):
    """Multiplies by the mask after exp, so a large masked score overflows."""
    if not any(mask):
        return largest, total
    new = max(largest, *itertools.compress(block, mask))
    added = sum(math.exp(score - new) * counts for score, counts in zip(block, mask, strict=True))
    return new, total * math.exp(largest - new) + added


def softmax_step__wrong_3(largest, total, block, mask):
    """Rescales the block's sum by exp(a) / exp(b), which fails for very large or small scores."""
    scores = list(itertools.compress(block, mask))
    if not scores:
        return largest, total
    local = max(scores)
    new = max(largest, local)
    added = sum(math.exp(score - local) for score in scores) * math.exp(local) / math.exp(new)
    return new, total * math.exp(largest - new) + added
