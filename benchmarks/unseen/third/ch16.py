"""Answers to assignment 16, written and labelled by a model from the statements alone."""

import collections
import functools
import itertools
import math


def strided_matvec__right_1(matrix, vector):
    """Computes the slot of every element from its strides."""
    m, (rows, columns), (down, across), m_offset = matrix
    v, _, (step,), v_offset = vector
    return [
        sum(m[m_offset + i * down + j * across] * v[v_offset + j * step] for j in range(columns))
        for i in range(rows)
    ]


def strided_matvec__right_2(matrix, vector):
    """Adds up the scaled columns, and moves two pointers along the storages."""
    m, (rows, columns), m_strides, top = matrix
    v, _, v_strides, place = vector
    result = [0] * rows
    for _ in range(columns):
        slots = itertools.count(top, m_strides[0])
        result = [total + m[next(slots)] * v[place] for total in result]
        top += m_strides[1]
        place += v_strides[0]
    return result


def strided_matvec__wrong_1(matrix, vector):
    """Fixes only the matrix, so a stepped or expanded vector is still read wrongly."""
    m, (rows, columns), (down, across), m_offset = matrix
    v, _, _, v_offset = vector
    return [
        sum(m[m_offset + i * down + j * across] * v[v_offset + j] for j in range(columns))
        for i in range(rows)
    ]


def strided_matvec__wrong_2(matrix, vector):
    """Reads with list slices, which raise an error for a stride of 0."""
    m, (rows, columns), (down, across), m_offset = matrix
    v, _, (step,), v_offset = vector
    values = v[v_offset::step][:columns]
    lines = [m[m_offset + i * down :: across][:columns] for i in range(rows)]
    return [sum(x * y for x, y in zip(line, values, strict=True)) for line in lines]


def strided_matvec__wrong_3(matrix, vector):
    """Multiplies the vector's offset by its stride, which shows if it has an offset and a step."""
    m, (rows, columns), (down, across), m_offset = matrix
    v, _, (step,), v_offset = vector
    return [
        sum(m[m_offset + i * down + j * across] * v[(v_offset + j) * step] for j in range(columns))
        for i in range(rows)
    ]


def index_layout__right_1(layout, key):
    """Indexes a range for each axis, which handles negative positions and raises IndexError."""
    shape, strides, offset = layout
    sizes, steps, axis = [], [], 0
    for item in key:
        if item is None:
            sizes.append(1)
            steps.append(0)
            continue
        chosen = range(shape[axis])[item]
        if isinstance(item, slice):
            sizes.append(len(chosen))
            steps.append(chosen.step * strides[axis])
            chosen = chosen.start
        offset += chosen * strides[axis]
        axis += 1
    return (*sizes, *shape[axis:]), (*steps, *strides[axis:]), offset


def index_layout__right_2(layout, key):
    """Applies the first item by arithmetic, and calls itself for the rest of the key."""

    def apply(shape, strides, offset, items):
        if not items:
            return shape, strides, offset
        item, rest = items[0], items[1:]
        if item is None:
            return apply((1, *shape), (7, *strides), offset, (slice(None), *rest))
        if not shape:
            raise IndexError("The key has too many items.")
        if isinstance(item, int):
            if not -shape[0] <= item < shape[0]:
                raise IndexError("An integer is out of range.")
            return apply(shape[1:], strides[1:], offset + item % shape[0] * strides[0], rest)
        start, stop, step = item.indices(shape[0])
        sizes, steps, offset = apply(shape[1:], strides[1:], offset + start * strides[0], rest)
        return ((stop - start - 1) // step + 1, *sizes), (step * strides[0], *steps), offset

    return apply(tuple(layout[0]), tuple(layout[1]), layout[2], tuple(key))


def index_layout__wrong_1(layout, key):
    """Counts None against the axes, and so rejects a full key that also inserts an axis."""
    shape, strides, offset = layout
    if len(key) > len(shape):
        raise IndexError("The key has too many items.")
    sizes, steps, axis = [], [], 0
    for item in key:
        if item is None:
            sizes.append(1)
            steps.append(0)
            continue
        chosen = range(shape[axis])[item]
        if isinstance(item, slice):
            sizes.append(len(chosen))
            steps.append(chosen.step * strides[axis])
            chosen = chosen.start
        offset += chosen * strides[axis]
        axis += 1
    return (*sizes, *shape[axis:]), (*steps, *strides[axis:]), offset


def index_layout__wrong_2(layout, key):
    """Tests the absolute value of an integer, and so rejects -n on an axis of size n."""
    shape, strides, offset = list(layout[0]), list(layout[1]), layout[2]
    axis = 0
    for item in key:
        if item is None:
            shape.insert(axis, 1)
            strides.insert(axis, 0)
            axis += 1
        elif isinstance(item, slice):
            start, stop, step = item.indices(shape[axis])
            offset += start * strides[axis]
            shape[axis] = len(range(start, stop, step))
            strides[axis] *= step
            axis += 1
        elif abs(item) >= shape[axis]:
            raise IndexError("An integer is out of range.")
        else:
            offset += item % shape.pop(axis) * strides.pop(axis)
    return tuple(shape), tuple(strides), offset


def index_layout__wrong_3(layout, key):
    """Does not clamp a slice's start at 0, which is wrong for a start below minus the size."""
    shape, strides, offset = list(layout[0]), list(layout[1]), layout[2]
    axis = 0
    for item in key:
        if item is None:
            shape.insert(axis, 1)
            strides.insert(axis, 0)
            axis += 1
        elif isinstance(item, slice):
            size, start = shape[axis], item.start or 0
            offset += (start + size if start < 0 else start) * strides[axis]
            shape[axis] = len(range(size)[item])
            strides[axis] *= item.step or 1
            axis += 1
        else:
            offset += range(shape.pop(axis))[item] * strides.pop(axis)
    return tuple(shape), tuple(strides), offset


def strided_copy__right_1(array, order):
    """Lists the source slots with the axes in the given order, and reads them."""
    storage, shape, strides, offset = array
    slots, new = [offset], [0] * len(shape)
    for n, axis in enumerate(order):
        slots = [slot + i * strides[axis] for slot in slots for i in range(shape[axis])]
        new[axis] = math.prod(shape[inner] for inner in order[n + 1 :])
    return [storage[slot] for slot in slots], tuple(new)


def strided_copy__right_2(array, order):
    """Decodes each slot of the copy into an index by division, as a GPU thread does."""
    storage, shape, strides, offset = array
    new = [math.prod(shape[a] for a in order[order.index(n) + 1 :]) for n in range(len(shape))]
    axes = list(zip(new, shape, strides, strict=True))
    values = [
        storage[offset + sum(slot // unit % size * stride for unit, size, stride in axes)]
        for slot in range(math.prod(shape))
    ]
    return values, new


def strided_copy__wrong_1(array, order):
    """Permutes the new strides by order and not by its inverse, as channels_last shows."""
    storage, shape, strides, offset = array
    slots, new = [offset], []
    for n, axis in enumerate(order):
        slots = [slot + i * strides[axis] for slot in slots for i in range(shape[axis])]
        new.append(math.prod(shape[inner] for inner in order[n + 1 :]))
    return [storage[slot] for slot in slots], tuple(new[axis] for axis in order)


def strided_copy__wrong_2(array, order):
    """Returns the argument's own storage if the array has the requested layout already."""
    storage, shape, strides, offset = array
    slots, new = [offset], [0] * len(shape)
    for n, axis in enumerate(order):
        slots = [slot + i * strides[axis] for slot in slots for i in range(shape[axis])]
        new[axis] = math.prod(shape[inner] for inner in order[n + 1 :])
    if slots == list(range(len(storage))):
        return storage, tuple(new)
    return [storage[slot] for slot in slots], tuple(new)


def strided_copy__wrong_3(array, order):
    """Sizes the copy like the source storage, which is wrong for a sliced or expanded array."""
    storage, shape, strides, offset = array
    new = [math.prod(shape[a] for a in order[order.index(n) + 1 :]) for n in range(len(shape))]
    values = [0] * len(storage)
    for index in itertools.product(*map(range, shape)):
        source = offset + sum(i * stride for i, stride in zip(index, strides, strict=True))
        values[sum(i * stride for i, stride in zip(index, new, strict=True))] = storage[source]
    return values, tuple(new)


def strided_multiply__right_1(a, b):
    """Aligns the axes from the right, and gives each broadcast axis a stride of 0."""
    axes = [list(zip(each[1], each[2], strict=True))[::-1] for each in (a, b)]
    shape, slots = (), [(a[3], b[3])]
    for (m, s), (n, t) in itertools.zip_longest(*axes, fillvalue=(1, 0)):
        if m != n and 1 not in (m, n):
            raise ValueError("The shapes do not broadcast.")
        s, t = (s if m > 1 else 0), (t if n > 1 else 0)
        shape = (max(m, n), *shape)
        slots = [(x + i * s, y + i * t) for i in range(shape[0]) for x, y in slots]
    return [a[0][x] * b[0][y] for x, y in slots], shape


def strided_multiply__right_2(a, b):
    """Collects the sizes of each axis in a set, and reads each index modulo the operand's size."""

    def read(array, index):
        storage, sizes, strides, offset = array
        back = range(-len(sizes), 0)
        return storage[offset + sum(index[axis] % sizes[axis] * strides[axis] for axis in back)]

    shape = []
    for axis in range(-max(len(a[1]), len(b[1])), 0):
        sizes = {each[1][axis] for each in (a, b) if -axis <= len(each[1])} - {1}
        if len(sizes) > 1:
            raise ValueError("The shapes do not broadcast.")
        shape.append(max(sizes, default=1))
    return [read(a, i) * read(b, i) for i in itertools.product(*map(range, shape))], shape


def strided_multiply__wrong_1(a, b):
    """Accepts any size that divides the other, so the sizes 2 and 4 raise no error."""

    def read(array, index):
        storage, sizes, strides, offset = array
        back = range(-len(sizes), 0)
        return storage[offset + sum(index[axis] % sizes[axis] * strides[axis] for axis in back)]

    shape = ()
    for m, n in itertools.zip_longest(a[1][::-1], b[1][::-1], fillvalue=1):
        if max(m, n) % min(m, n):
            raise ValueError("The shapes do not broadcast.")
        shape = (max(m, n), *shape)
    return [read(a, i) * read(b, i) for i in itertools.product(*map(range, shape))], shape


def strided_multiply__wrong_2(a, b):
    """Takes index[-0:] for an operand with no axes, which fails if the other operand has axes."""

    def read(array, index):
        storage, sizes, strides, offset = array
        axes = zip(index[-len(sizes) :], sizes, strides, strict=True)
        return storage[offset + sum(i * stride for i, size, stride in axes if size > 1)]

    shape = ()
    for m, n in itertools.zip_longest(a[1][::-1], b[1][::-1], fillvalue=1):
        if m != n and 1 not in (m, n):
            raise ValueError("The shapes do not broadcast.")
        shape = (max(m, n), *shape)
    return [read(a, i) * read(b, i) for i in itertools.product(*map(range, shape))], shape


def strided_multiply__wrong_3(a, b):
    """Lets any axis of stride 0 broadcast, so an expanded size 2 against size 3 raises no error."""
    axes = [list(zip(each[1], each[2], strict=True))[::-1] for each in (a, b)]
    shape, slots = (), [(a[3], b[3])]
    for (m, s), (n, t) in itertools.zip_longest(*axes, fillvalue=(1, 0)):
        s, t = (s if m > 1 else 0), (t if n > 1 else 0)
        if m != n and (s if m < n else t) != 0:
            raise ValueError("The shapes do not broadcast.")
        shape = (max(m, n), *shape)
        slots = [(x + i * s, y + i * t) for i in range(shape[0]) for x, y in slots]
    return [a[0][x] * b[0][y] for x, y in slots], shape


def strided_sum__right_1(array, axes):
    """Adds each element to a dictionary under the index of its kept axes."""
    storage, shape, strides, offset = array
    kept = [a for a in range(len(shape)) if a not in axes and a - len(shape) not in axes]
    totals = collections.defaultdict(int)
    for index in itertools.product(*map(range, shape)):
        slot = offset + sum(i * stride for i, stride in zip(index, strides, strict=True))
        totals[tuple(index[a] for a in kept)] += storage[slot]
    return [totals[key] for key in sorted(totals)], tuple(shape[a] for a in kept)


def strided_sum__right_2(array, axes):
    """Builds one list of starts and one list of distances, and sums over the distances."""
    storage, shape, strides, offset = array
    summed = {axis % len(shape) for axis in axes}
    starts, distances, sizes = [offset], [0], []
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        slots = distances if axis in summed else starts
        slots[:] = [slot + i * stride for slot in slots for i in range(size)]
        if axis not in summed:
            sizes.append(size)
    return [sum(storage[start + d] for d in distances) for start in starts], sizes


def strided_sum__wrong_1(array, axes):
    """Groups by the slot of the kept axes, which merges results if a kept axis has stride 0."""
    storage, shape, strides, offset = array
    kept = [a for a in range(len(shape)) if a not in axes and a - len(shape) not in axes]
    totals = collections.defaultdict(int)
    for index in itertools.product(*map(range, shape)):
        slot = offset + sum(i * stride for i, stride in zip(index, strides, strict=True))
        totals[sum(index[a] * strides[a] for a in kept)] += storage[slot]
    return list(totals.values()), tuple(shape[a] for a in kept)


def strided_sum__wrong_2(array, axes):
    """Removes the axes one by one unnormalised, which is wrong for two negative axes."""
    storage, shape, strides, offset = array
    shape, strides, distances, starts = list(shape), list(strides), [0], [offset]
    for axis in sorted(axes, reverse=True):
        size, stride = shape.pop(axis), strides.pop(axis)
        distances = [d + i * stride for d in distances for i in range(size)]
    for size, stride in zip(shape, strides, strict=True):
        starts = [start + i * stride for start in starts for i in range(size)]
    return [sum(storage[start + d] for d in distances) for start in starts], tuple(shape)


def strided_sum__wrong_3(array, axes):
    """Squeezes every size-1 axis at the end, so a kept axis of size 1 is lost from the shape."""
    storage, shape, strides, offset = array
    summed = {axis % len(shape) for axis in axes}
    sizes = [1 if axis in summed else size for axis, size in enumerate(shape)]
    values = [0] * math.prod(sizes)
    for index in itertools.product(*map(range, shape)):
        target, source = 0, offset
        for i, size, stride in zip(index, sizes, strides, strict=True):
            target = target * size + i % size
            source += i * stride
        values[target] += storage[source]
    return values, tuple(size for size in sizes if size != 1)


def cache_misses__right_1(reads, line_bytes, capacity):
    """Keeps the time of each line's last use, and drops the line with the oldest time."""
    last, clock, misses = {}, itertools.count(), 0
    for address, nbytes in reads:
        for line in range(address // line_bytes, (address + nbytes - 1) // line_bytes + 1):
            if line not in last:
                misses += 1
                if len(last) == capacity:
                    del last[min(last, key=last.get)]
            last[line] = next(clock)
    return misses


def cache_misses__right_2(reads, line_bytes, capacity):
    """Lets the standard library's LRU cache do the counting."""
    load = functools.lru_cache(maxsize=capacity)(lambda start: None)
    for address, nbytes in reads:
        for start in range(address - address % line_bytes, address + nbytes, line_bytes):
            load(start)
    return load.cache_info().misses


def cache_misses__wrong_1(reads, line_bytes, capacity):
    """Does not refresh a line on a hit, which shows with a capacity of 2 or more."""
    cache, misses = collections.deque(maxlen=capacity), 0
    for address, nbytes in reads:
        for line in range(address // line_bytes, (address + nbytes - 1) // line_bytes + 1):
            if line not in cache:
                misses += 1
                cache.append(line)
    return misses


def cache_misses__wrong_2(reads, line_bytes, capacity):
    """Uses only the first and the last line of a read, so a read of three lines loses one."""
    load = functools.lru_cache(maxsize=capacity)(lambda line: None)
    for address, nbytes in reads:
        load(address // line_bytes)
        load((address + nbytes - 1) // line_bytes)
    return load.cache_info().misses


def cache_misses__wrong_3(reads, line_bytes, capacity):
    """Drops lines only after a whole read, so a read can hit a line that it should evict first."""
    cache, misses = [], 0
    for address, nbytes in reads:
        for line in range(address // line_bytes, (address + nbytes - 1) // line_bytes + 1):
            if line in cache:
                cache.remove(line)
            else:
                misses += 1
            cache.append(line)
        cache = cache[-capacity:]
    return misses


def loop_order__right_1(shape, strides):
    """Sorts the axes by stride, with the largest stride outermost."""
    return tuple(sorted(range(len(shape)), key=lambda axis: -strides[axis]))


def loop_order__right_2(shape, strides):
    """Puts the size-1 axes first, and sorts the others by the distance that they cover."""
    single = [axis for axis, size in enumerate(shape) if size == 1]
    spans = [((n - 1) * strides[axis], axis) for axis, n in enumerate(shape) if n > 1]
    return single + [axis for _, axis in sorted(spans, reverse=True)]


def loop_order__wrong_1(shape, strides):
    """Puts the axes of stride 0 outermost, so an expanded array loads its lines again."""
    return tuple(sorted(range(len(shape)), key=lambda axis: -(strides[axis] or math.inf)))


def loop_order__wrong_2(shape, strides):
    """Returns the rank of each axis, which is the inverse order and shows with three axes."""
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    return tuple(order.index(axis) for axis in range(len(shape)))


def loop_order__wrong_3(shape, strides):
    """Looks up each sorted stride with index, which repeats an axis if two strides are equal."""
    return tuple(strides.index(stride) for stride in sorted(strides, reverse=True))


def tiled_order__right_1(rows, columns, line, capacity):
    """Sorts the indices by their square tile, whose side is one line."""
    indices = itertools.product(range(rows), range(columns))
    return sorted(indices, key=lambda index: (index[0] // line, index[1] // line))


def tiled_order__right_2(rows, columns, line, capacity):
    """Goes through strips that are one line high, column by column and from the right."""
    return [
        (i, j)
        for top in range(0, rows, line)
        for j in reversed(range(columns))
        for i in range(top, min(top + line, rows))
    ]


def tiled_order__wrong_1(rows, columns, line, capacity):
    """Takes half the capacity as the tile's side, which cuts lines unless line divides it."""
    side = capacity // 2
    indices = itertools.product(range(rows), range(columns))
    return sorted(indices, key=lambda index: (index[0] // side, index[1] // side))


def tiled_order__wrong_2(rows, columns, line, capacity):
    """Clamps the indices at the edge, which repeats some unless line divides both sizes."""
    return [
        (min(top + i, rows - 1), min(left + j, columns - 1))
        for top in range(0, rows, line)
        for left in range(0, columns, line)
        for i in range(line)
        for j in range(line)
    ]


def tiled_order__wrong_3(rows, columns, line, capacity):
    """Uses plain rows if the lines of b just fit, but then the lines of a evict them."""
    indices = list(itertools.product(range(rows), range(columns)))
    if columns < capacity:
        return indices
    return sorted(indices, key=lambda index: (index[0] // line, index[1] // line))


def warp_sectors__right_1(shape, strides, offset, itemsize):
    """Lists the slots in reading order, and counts the different sectors in each group of 32."""
    slots = [offset]
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + i * stride for slot in slots for i in range(size)]
    sectors = [slot * itemsize // 32 for slot in slots]
    return sum(len(set(sectors[start : start + 32])) for start in range(0, len(sectors), 32))


def warp_sectors__right_2(shape, strides, offset, itemsize):
    """Decodes each thread's number, and counts the different pairs of a warp and a sector."""
    requests = set()
    for thread in range(math.prod(shape)):
        rest, slot = thread, offset
        for axis in reversed(range(len(shape))):
            rest, i = divmod(rest, shape[axis])
            slot += i * strides[axis]
        requests.add((thread >> 5, slot // (32 // itemsize)))
    return len(requests)


def warp_sectors__wrong_1(shape, strides, offset, itemsize):
    """Counts changes of sector, so a warp that returns to a sector requests it again."""
    slots = [offset]
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + i * stride for slot in slots for i in range(size)]
    pairs = [(thread // 32, slot * itemsize // 32) for thread, slot in enumerate(slots)]
    return sum(1 for _ in itertools.groupby(pairs))


def warp_sectors__wrong_2(shape, strides, offset, itemsize):
    """Adds the offset as bytes, which is wrong for an offset with elements of several bytes."""
    addresses = [offset]
    for size, stride in zip(shape, strides, strict=True):
        addresses = [start + i * stride * itemsize for start in addresses for i in range(size)]
    return len({(thread // 32, address // 32) for thread, address in enumerate(addresses)})


def warp_sectors__wrong_3(shape, strides, offset, itemsize):
    """Does not mask the last warp, whose spare threads read past an array that ends early."""
    requests = set()
    for thread in range(-(-math.prod(shape) // 32) * 32):
        rest, slot = thread, offset
        for axis in range(len(shape) - 1, 0, -1):
            rest, i = divmod(rest, shape[axis])
            slot += i * strides[axis]
        requests.add((thread // 32, (slot + rest * strides[0]) * itemsize // 32))
    return len(requests)


def bytes_moved__right_1(kernels, sizes, outputs):
    """Goes through the kernels backwards, and keeps the set of tensors that are needed later."""
    needed, total = set(outputs), 0
    for kernel in reversed(kernels):
        made = {name for name, _ in kernel}
        reads = {name for _, operands in kernel for name in operands} - made
        total += sum(sizes[name] for name in reads | (made & needed))
        needed |= reads
    return total


def bytes_moved__right_2(kernels, sizes, outputs):
    """Counts for each tensor the other kernels that read it, and whether it must be written."""
    home = {name: n for n, kernel in enumerate(kernels) for name, _ in kernel}
    total = 0
    for name, size in sizes.items():
        users = {n for n, kernel in enumerate(kernels) for _, used in kernel if name in used}
        readers = len(users - {home.get(name)})
        total += size * readers
        if name in home and (readers or name in outputs):
            total += size
    return total


def bytes_moved__wrong_1(kernels, sizes, outputs):
    """Looks only at the next kernel, and misses the write of a tensor that is used after it."""
    total = 0
    for n, kernel in enumerate(kernels):
        made = {name for name, _ in kernel}
        reads = {name for _, operands in kernel for name in operands} - made
        later = {name for other in kernels[n + 1 : n + 2] for _, used in other for name in used}
        total += sum(sizes[name] for name in reads | (made & (later | set(outputs))))
    return total


def bytes_moved__wrong_2(kernels, sizes, outputs):
    """Counts a write for every output, even for an output that is an input of the program."""
    computed = {name for kernel in kernels for name, _ in kernel}
    written, total = set(outputs), 0
    for kernel in kernels:
        reads = {name for _, used in kernel for name in used} - {name for name, _ in kernel}
        total += sum(sizes[name] for name in reads)
        written |= reads & computed
    return total + sum(sizes[name] for name in written)


def bytes_moved__wrong_3(kernels, sizes, outputs):
    """Puts sizes and not names in a set, so a kernel's two inputs of equal size count once."""
    needed, total = set(outputs), 0
    for kernel in reversed(kernels):
        made = {name for name, _ in kernel}
        used = [name for _, operands in kernel for name in operands]
        total += sum({sizes[name] for name in used if name not in made})
        total += sum(sizes[name] for name in made & needed)
        needed.update(used)
    return total


def softmax_step__right_1(largest, total, block, mask):
    """Selects the scores that count, and rescales the old total once."""
    scores = list(itertools.compress(block, mask))
    if not scores:
        return largest, total
    new = max(largest, *scores)
    return new, total * math.exp(largest - new) + sum(math.exp(score - new) for score in scores)


def softmax_step__right_2(largest, total, block, mask):
    """Takes one score at a time, and rescales whenever the maximum rises."""
    for score, counts in zip(block, mask, strict=True):
        if counts and score > largest:
            largest, total = score, 1 + total * math.e ** (largest - score)
        elif counts:
            total += math.e ** (score - largest)
    return largest, total


def softmax_step__wrong_1(largest, total, block, mask):
    """Masks with minus infinity, which gives NaN if the first block is masked everywhere."""
    scores = [score if counts else -math.inf for score, counts in zip(block, mask, strict=True)]
    new = max(largest, *scores)
    return new, total * math.exp(largest - new) + sum(math.exp(score - new) for score in scores)


def softmax_step__wrong_2(largest, total, block, mask):
    """Masks after the exponential, which overflows for a masked score far above the maximum."""
    if not any(mask):
        return largest, total
    new = max(largest, *itertools.compress(block, mask))
    added = sum(math.exp(score - new) * counts for score, counts in zip(block, mask, strict=True))
    return new, total * math.exp(largest - new) + added


def softmax_step__wrong_3(largest, total, block, mask):
    """Filters by truth value, and so drops a score of exactly 0 that should count."""
    scores = list(filter(None, (counts and x for x, counts in zip(block, mask, strict=True))))
    if not scores:
        return largest, total
    new = max(largest, *scores)
    return new, total * math.exp(largest - new) + sum(math.exp(score - new) for score in scores)
