"""Model-written and model-labelled answers, made from the statements alone."""

import itertools
import math

import torch


def _slots(shape, strides, offset):
    slots = [offset]
    for size, stride in zip(shape, strides):
        slots = [slot + i * stride for slot in slots for i in range(size)]
    return slots


def element_offset__right_1(strides, offset, index):
    """Right: the offset plus the dot product of index and strides."""
    return offset + sum(i * s for i, s in zip(index, strides))


def element_offset__right_2(strides, offset, index):
    """Right: recursion moves the offset along one axis at a time."""
    if not index:
        return offset
    return element_offset__right_2(strides[1:], offset + strides[0] * index[0], index[1:])


def element_offset__wrong_1(strides, offset, index):
    """Wrong: with no axes it returns 0 instead of the offset."""
    slot = 0
    for axis in range(len(index)):
        if axis == 0:
            slot = offset
        slot += index[axis] * strides[axis]
    return slot


def row_major_strides__right_1(shape):
    """Right: each stride is the product of the later sizes."""
    return tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))


def row_major_strides__right_2(shape):
    """Right: divides the element count down, with the allowed stride 0 on size-1 axes."""
    left, strides = math.prod(shape), ()
    for size in shape:
        left //= size
        strides += (left if size > 1 else 0,)
    return strides


def row_major_strides__wrong_1(shape):
    """Wrong: gives (1,) for the shape ()."""
    strides = [1]
    for size in reversed(shape[1:]):
        strides.insert(0, strides[0] * size)
    return tuple(strides)


def index_of_slot__right_1(shape, slot):
    """Right: peels digits off from the last axis."""
    index = []
    for size in reversed(shape):
        slot, i = divmod(slot, size)
        index.append(i)
    return tuple(reversed(index))


def index_of_slot__right_2(shape, slot):
    """Right: each coordinate is the slot over its stride, modulo its size."""
    return tuple(slot // math.prod(shape[a + 1 :]) % n for a, n in enumerate(shape))


def index_of_slot__wrong_1(shape, slot):
    """Wrong: stops once nothing is left, so leading zeros are missing from the index."""
    index = []
    for size in reversed(shape):
        slot, i = divmod(slot, size)
        index.append(i)
        if slot == 0:
            break
    return tuple(reversed(index))


def strides_from_bytes__right_1(byte_strides, itemsize):
    """Right: validates every stride, then divides."""
    if any(s < 0 or s % itemsize for s in byte_strides):
        raise ValueError("strides must be non-negative multiples of the item size")
    return tuple(s // itemsize for s in byte_strides)


def strides_from_bytes__right_2(byte_strides, itemsize):
    """Right: converts the magnitudes, and demands that the round trip gives the input."""
    strides = [abs(s) // itemsize for s in byte_strides]
    if [s * itemsize for s in strides] != list(byte_strides):
        raise ValueError(byte_strides)
    return tuple(strides)


def strides_from_bytes__wrong_1(byte_strides, itemsize):
    """Wrong: also refuses the legal stride 0."""
    if any(s < itemsize or s % itemsize for s in byte_strides):
        raise ValueError("bad stride")
    return tuple(s // itemsize for s in byte_strides)


def update_average___right_1(average, weights, decay):
    """Right: scales and adds in place."""
    return average.mul_(decay).add_(weights, alpha=1 - decay)


def update_average___right_2(average, weights, decay):
    """Right: interpolates from weights to average, writing into average."""
    torch.lerp(weights, average, decay, out=average)
    return average


def update_average___wrong_1(average, weights, decay):
    """Wrong: rebinding .data leaves the old storage, and every view of it, unchanged."""
    average.data = decay * average + (1 - decay) * weights
    return average


def compact_copy__right_1(x):
    """Right: a row-major clone has a storage of its own of exactly that size."""
    return x.clone(memory_format=torch.contiguous_format)


def compact_copy__right_2(x):
    """Right: stacking one tensor's flat values makes a new, exact buffer, viewed in shape."""
    return torch.stack([x.flatten()]).view(x.shape)


def compact_copy__wrong_1(x):
    """Wrong: returns an alias when x is already packed and fills its storage."""
    if x.is_contiguous() and x.untyped_storage().nbytes() == x.nbytes:
        return x.detach()
    return x.clone(memory_format=torch.contiguous_format)


def bytes_kept_alive__right_1(tensors):
    """Right: counts each storage once, keyed by its address."""
    storages = [t.untyped_storage() for t in tensors]
    return sum({(s.device, s.data_ptr()): s.nbytes() for s in storages}.values())


def bytes_kept_alive__right_2(tensors):
    """Right: works out each storage's start from the tensor's pointer and offset."""
    seen, total = set(), 0
    for t in tensors:
        start = t.data_ptr() - t.storage_offset() * t.element_size()
        if (t.device, start) not in seen:
            seen.add((t.device, start))
            total += len(t.untyped_storage())
    return total


def bytes_kept_alive__wrong_1(tensors):
    """Wrong: identifies storages by ._base, so a detached alias is counted again."""
    owners = [t if t._base is None else t._base for t in tensors]
    return sum({id(t): t.untyped_storage().nbytes() for t in owners}.values())


def element_slots__right_1(shape, strides, offset):
    """Right: applies the slot formula to every index in reading order."""
    indices = itertools.product(*map(range, shape))
    return [offset + sum(i * s for i, s in zip(index, strides)) for index in indices]


def element_slots__right_2(shape, strides, offset):
    """Right: grows the list of slots by one axis at a time."""
    return _slots(shape, strides, offset)


def element_slots__wrong_1(shape, strides, offset):
    """Wrong: lists a stride-0 axis once, though shared slots must be listed each time."""
    slots = [offset]
    for size, stride in zip(shape, strides):
        steps = range(0, size * stride, stride) if stride else [0]
        slots = [slot + step for slot in slots for step in steps]
    return slots


def _addresses(t):
    return _slots(t.shape, [s * t.element_size() for s in t.stride()], t.data_ptr())


def shares_elements__right_1(a, b):
    """Right: intersects the sets of byte addresses."""
    return a.device == b.device and not set(_addresses(a)).isdisjoint(_addresses(b))


def shares_elements__right_2(a, b):
    """Right: builds CPU tensors of absolute addresses and uses isin."""

    def addresses(t):
        out = torch.tensor([t.data_ptr()], device="cpu")
        for size, stride in zip(t.shape, t.stride()):
            steps = torch.arange(size, device="cpu") * stride * t.element_size()
            out = (out[:, None] + steps).flatten()
        return out

    return a.device == b.device and bool(torch.isin(addresses(a), addresses(b)).any())


def shares_elements__wrong_1(a, b):
    """Wrong: misses one address reached through two storages, as from NumPy slices."""
    if a.untyped_storage().data_ptr() != b.untyped_storage().data_ptr():
        return False
    first = set(_slots(a.shape, a.stride(), a.storage_offset()))
    return not first.isdisjoint(_slots(b.shape, b.stride(), b.storage_offset()))


def recover_layout__right_1(shape, slots):
    """Right: reads off the only candidate layout, and verifies all of it."""
    offset = slots[0]
    strides = tuple(
        slots[math.prod(shape[a + 1 :])] - offset if n > 1 else 0 for a, n in enumerate(shape)
    )
    if offset < 0 or min(strides) < 0 or _slots(shape, strides, offset) != list(slots):
        return None
    return strides, offset


def recover_layout__right_2(shape, slots):
    """Right: from the last axis, demands one non-negative step within all rows."""
    strides = ()
    for n in reversed(shape):
        steps = {slots[i] - slots[i - 1] for i in range(len(slots)) if i % n} or {1}
        if len(steps) > 1 or min(steps) < 0:
            return None
        strides = (steps.pop(),) + strides
        slots = slots[::n]
    return (strides, slots[0]) if slots[0] >= 0 else None


def recover_layout__wrong_1(shape, slots):
    """Wrong: verifies only the last slot, so a misplaced one in the middle passes."""
    offset = slots[0]
    strides = tuple(
        slots[math.prod(shape[a + 1 :])] - offset if n > 1 else 0 for a, n in enumerate(shape)
    )
    last = offset + sum((n - 1) * s for n, s in zip(shape, strides))
    if min(strides) < 0 or last != slots[-1]:
        return None
    return strides, offset
