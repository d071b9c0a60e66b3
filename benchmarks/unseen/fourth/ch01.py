"""Answers to assignment 01, written and labelled by a model from the statements alone."""

import itertools
import math
import operator
from fractions import Fraction

import torch


def element_offset__right_1(strides, offset, index):
    """Adds the dot product of the strides and the index to the offset."""
    return sum(map(operator.mul, strides, index), offset)


def element_offset__right_2(strides, offset, index):
    """Moves the offset along the first axis, and recurses on the other axes."""

    def descend(axis, slot):
        if axis == len(index):
            return slot
        return descend(axis + 1, slot + strides[axis] * index[axis])

    return descend(0, offset)


def element_offset__wrong_1(strides, offset, index):
    """Assumes that a tensor with no axes is in slot 0, whatever its offset is."""
    if not index:
        return 0
    return offset + sum(s * i for s, i in zip(strides, index, strict=True))


def element_offset__wrong_2(strides, offset, index):
    """Treats a stride of 0 as a missing stride, and uses 1 in its place."""
    return offset + sum((s or 1) * i for s, i in zip(strides, index, strict=True))


def element_offset__wrong_3(strides, offset, index):
    """Pairs strides with indices in a dict, which loses an axis if two strides are equal."""
    steps = dict(zip(strides, index, strict=True))
    return offset + sum(s * i for s, i in steps.items())


def row_major_strides__right_1(shape):
    """Takes running products of the sizes from the right."""
    products = list(itertools.accumulate(reversed(shape), operator.mul, initial=1))
    return tuple(reversed(products[:-1]))


def row_major_strides__right_2(shape):
    """Divides the element count by each size, and gives a size-1 axis the stride -1."""
    left = math.prod(shape)
    strides = []
    for size in shape:
        left //= size
        strides.append(left if size > 1 else -1)
    return tuple(strides)


def row_major_strides__wrong_1(shape):
    """Uses true division, which rounds when the strides are above 2 ** 53."""
    left = math.prod(shape)
    strides = []
    for size in shape:
        left = round(left / size)
        strides.append(left)
    return tuple(strides)


def row_major_strides__wrong_2(shape):
    """Always starts with a last stride of 1, even when there are no axes."""
    strides = [1]
    for size in shape[:0:-1]:
        strides.insert(0, strides[0] * size)
    return tuple(strides)


def row_major_strides__wrong_3(shape):
    """Finds each axis by its size, which picks the wrong axis when a size repeats."""
    return tuple(math.prod(shape[shape.index(size) + 1 :]) for size in shape)


def index_of_slot__right_1(shape, slot):
    """Takes one digit at a time with divmod, from the last axis."""
    index = []
    for size in reversed(shape):
        slot, digit = divmod(slot, size)
        index.append(digit)
    return tuple(reversed(index))


def index_of_slot__right_2(shape, slot):
    """Finds each coordinate by binary search for the last block that starts before the slot."""
    index = ()
    for axis, size in enumerate(shape):
        block = math.prod(shape[axis + 1 :])
        low, high = 0, size
        while high - low > 1:
            middle = (low + high) // 2
            if middle * block <= slot:
                low = middle
            else:
                high = middle
        index += (low,)
        slot -= low * block
    return index


def index_of_slot__wrong_1(shape, slot):
    """Stops when the slot reaches 0, and then pads the index on the wrong side."""
    index = []
    for size in reversed(shape):
        if slot == 0:
            break
        slot, digit = divmod(slot, size)
        index.insert(0, digit)
    return tuple(index + [0] * (len(shape) - len(index)))


def index_of_slot__wrong_2(shape, slot):
    """Skips an axis when the remainder equals its stride, because it tests > and not >=."""
    index = []
    for axis in range(1, len(shape)):
        stride = math.prod(shape[axis:])
        digit = 0
        if slot > stride:
            digit, slot = divmod(slot, stride)
        index.append(digit)
    return (*index, slot)


def index_of_slot__wrong_3(shape, slot):
    """Drops the size-1 axes, so the index is too short when the shape has one."""
    return tuple(
        slot // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape) if size > 1
    )


class _BadStrideError(ValueError):
    """A byte stride has no equivalent in torch."""


def strides_from_bytes__right_1(byte_strides, itemsize):
    """Checks every stride, and then divides."""
    if any(s < 0 or s % itemsize for s in byte_strides):
        raise ValueError("Each stride must be a whole, non-negative number of elements.")
    return tuple(s // itemsize for s in byte_strides)


def strides_from_bytes__right_2(byte_strides, itemsize):
    """Uses exact fractions of integers, and raises a subclass of ValueError."""
    ratios = [Fraction(s, itemsize) for s in byte_strides]
    for ratio in ratios:
        if ratio.denominator != 1 or ratio.numerator < 0:
            raise _BadStrideError(f"Torch cannot step by {ratio} elements.")
    return tuple(ratio.numerator for ratio in ratios)


def strides_from_bytes__wrong_1(byte_strides, itemsize):
    """Tests divisibility with a bit mask, which needs an itemsize that is a power of two."""
    if any(s < 0 or s & (itemsize - 1) for s in byte_strides):
        raise ValueError("A stride is negative or misaligned.")
    return tuple(s // itemsize for s in byte_strides)


def strides_from_bytes__wrong_2(byte_strides, itemsize):
    """Rejects every stride below one element, including the valid stride 0."""
    if any(s < itemsize or s % itemsize for s in byte_strides):
        raise ValueError("A stride is negative or misaligned.")
    return tuple(s // itemsize for s in byte_strides)


def strides_from_bytes__wrong_3(byte_strides, itemsize):
    """Checks only the smallest stride, and assumes that the others are multiples of it."""
    smallest = min(byte_strides, default=0)
    if smallest < 0 or smallest % itemsize:
        raise ValueError("A stride is negative or misaligned.")
    return tuple(s // itemsize for s in byte_strides)


def update_average___right_1(average, weights, decay):
    """Interpolates towards the weights in place."""
    return average.lerp_(weights, 1 - decay)


def update_average___right_2(average, weights, decay):
    """Uses the foreach operations that optimisers use, on lists of one tensor."""
    torch._foreach_mul_([average], decay)
    torch._foreach_add_([average], [weights], alpha=1 - decay)
    return average


def update_average___wrong_1(average, weights, decay):
    """Replaces .data, so other views of the old storage never see the new values."""
    average.data = decay * average + (1 - decay) * weights
    return average


def update_average___wrong_2(average, weights, decay):
    """Scales the weights in place when they are contiguous, which changes the argument."""
    return average.mul_(decay).add_(weights.contiguous().mul_(1 - decay))


def update_average___wrong_3(average, weights, decay):
    """Stores decay in a float32 tensor, which rounds it on the way to a float64 result."""
    rate = torch.tensor(decay, device=average.device)
    return average.mul_(rate).add_(weights * (1 - rate))


def compact_copy__right_1(x):
    """Copies into a new row-major tensor."""
    return x.new_empty(x.shape).copy_(x)


def compact_copy__right_2(x):
    """Concatenates a single flat piece, and returns a view of that new storage."""
    return torch.cat([x.reshape(-1)]).view(x.shape)


def compact_copy__wrong_1(x):
    """Clones with the default memory format, which keeps the strides of a transpose."""
    return x.detach().clone()


def compact_copy__wrong_2(x):
    """Skips the copy when x is already compact, so the result is then not fresh."""
    y = x.contiguous()
    if y.untyped_storage().nbytes() > y.nbytes:
        y = y.clone()
    return y


def compact_copy__wrong_3(x):
    """Multiplies by 1 to force a copy, which promotes bool to int64."""
    return x.contiguous() * 1


def bytes_kept_alive__right_1(tensors):
    """Collects the distinct storages by device, address and size."""
    storages = [t.untyped_storage() for t in tensors]
    return sum(size for _, _, size in {(s.device, s.data_ptr(), s.nbytes()) for s in storages})


def bytes_kept_alive__right_2(tensors):
    """Compares the storage objects by identity, and never reads an address."""
    seen = []
    for t in tensors:
        storage = t.untyped_storage()
        if not any(storage is other for other in seen):
            seen.append(storage)
    return sum(len(storage) for storage in seen)


def bytes_kept_alive__wrong_1(tensors):
    """Includes the dtype in the key, so one storage under two dtypes counts twice."""
    sizes = {
        (t.untyped_storage().data_ptr(), t.dtype): t.untyped_storage().nbytes() for t in tensors
    }
    return sum(sizes.values())


def bytes_kept_alive__wrong_2(tensors):
    """Skips empty tensors, although an empty slice keeps its whole storage alive."""
    storages = [t.untyped_storage() for t in tensors if t.numel()]
    return sum({s.data_ptr(): s.nbytes() for s in storages}.values())


def bytes_kept_alive__wrong_3(tensors):
    """Finds the owner through _base, which detach() does not set."""
    owners = [t if t._base is None else t._base for t in tensors]
    return sum({id(t): t.untyped_storage().nbytes() for t in owners}.values())


def _slots(shape, strides, offset):
    slots = [offset]
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + i * stride for slot in slots for i in range(size)]
    return slots


def element_slots__right_1(shape, strides, offset):
    """Extends the list of slots by one axis at a time."""
    return _slots(shape, strides, offset)


def element_slots__right_2(shape, strides, offset):
    """Counts through the indices with carries, and updates a single running slot."""
    index = [0] * len(shape)
    slots = []
    while True:
        slots.append(offset)
        for axis in reversed(range(len(shape))):
            if index[axis] + 1 < shape[axis]:
                index[axis] += 1
                offset += strides[axis]
                break
            offset -= index[axis] * strides[axis]
            index[axis] = 0
        else:
            return slots


def element_slots__wrong_1(shape, strides, offset):
    """Uses each stride as the step of a range, which raises for a stride of 0."""
    steps = [range(0, n * s, s) for n, s in zip(shape, strides, strict=True)]
    return [offset + sum(parts) for parts in itertools.product(*steps)]


def element_slots__wrong_2(shape, strides, offset):
    """Collects the slots as dict keys, so a shared slot is listed only once."""
    owners = {}
    for index in itertools.product(*map(range, shape)):
        owners[offset + sum(map(operator.mul, index, strides))] = index
    return list(owners)


def element_slots__wrong_3(shape, strides, offset):
    """Handles a stride-0 axis by repeating the whole list, which is right only at the front."""
    slots = [offset]
    for size, stride in zip(shape, strides, strict=True):
        if stride == 0:
            slots = slots * size
        else:
            slots = [slot + i * stride for slot in slots for i in range(size)]
    return slots


def _addresses(t):
    return set(_slots(t.shape, [s * t.element_size() for s in t.stride()], t.data_ptr()))


def shares_elements__right_1(a, b):
    """Intersects the two sets of byte addresses."""
    return a.device == b.device and not _addresses(a).isdisjoint(_addresses(b))


def shares_elements__right_2(a, b):
    """Builds the addresses as int64 tensors on the CPU, and compares them with isin."""

    def addresses(t):
        grid = torch.tensor(t.data_ptr(), dtype=torch.int64, device="cpu")
        for size, stride in zip(t.shape, t.stride(), strict=True):
            grid = grid[..., None] + torch.arange(size, device="cpu") * (stride * t.element_size())
        return grid.flatten()

    return a.device == b.device and bool(torch.isin(addresses(a), addresses(b)).any())


def shares_elements__wrong_1(a, b):
    """Assumes that storages which start at different addresses cannot overlap."""
    if a.untyped_storage().data_ptr() != b.untyped_storage().data_ptr():
        return False
    first = set(_slots(a.shape, a.stride(), a.storage_offset()))
    return not first.isdisjoint(_slots(b.shape, b.stride(), b.storage_offset()))


def shares_elements__wrong_2(a, b):
    """Tests the address ranges and the gcd of the strides, which is necessary but not enough."""
    if a.numel() == 0 or b.numel() == 0:
        return False
    first, second = _addresses(a), _addresses(b)
    if max(first) < min(second) or max(second) < min(first):
        return False
    step = math.gcd(*a.stride(), *b.stride()) * a.element_size()
    return step == 0 or (a.data_ptr() - b.data_ptr()) % step == 0


def shares_elements__wrong_3(a, b):
    """Returns True early for equal data pointers, even when the tensors have no elements."""
    return a.data_ptr() == b.data_ptr() or bool(_addresses(a) & _addresses(b))


def _guess_strides(shape, slots):
    return tuple(
        slots[math.prod(shape[axis + 1 :])] - slots[0] if size > 1 else 0
        for axis, size in enumerate(shape)
    )


def recover_layout__right_1(shape, slots):
    """Reads each stride from one step, and checks the guess against every slot."""
    strides = _guess_strides(shape, slots)
    if min(slots[0], *strides) < 0 or _slots(shape, strides, slots[0]) != slots:
        return None
    return strides, slots[0]


def recover_layout__right_2(shape, slots):
    """Removes the last axis while its steps are equal, and gives size-1 axes the stride -7."""
    strides = ()
    for size in reversed(shape):
        steps = {slots[i] - slots[i - 1] for i in range(len(slots)) if i % size}
        if len(steps) > 1 or any(step < 0 for step in steps):
            return None
        strides = (steps.pop() if steps else -7, *strides)
        slots = slots[::size]
    return (strides, slots[0]) if slots[0] >= 0 else None


def recover_layout__wrong_1(shape, slots):
    """Accepts negative strides, which torch cannot have."""
    strides = _guess_strides(shape, slots)
    return (strides, slots[0]) if _slots(shape, strides, slots[0]) == slots else None


def recover_layout__wrong_2(shape, slots):
    """Checks the guess against the last slot only, and misses a wrong slot in the middle."""
    strides = _guess_strides(shape, slots)
    last = slots[0] + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))
    return (strides, slots[0]) if min(strides) >= 0 and last == slots[-1] else None


def recover_layout__wrong_3(shape, slots):
    """Compares the slots after sorting, so it accepts the right slots in the wrong order."""
    strides = _guess_strides(shape, slots)
    if min(strides) < 0 or sorted(_slots(shape, strides, slots[0])) != sorted(slots):
        return None
    return strides, slots[0]
