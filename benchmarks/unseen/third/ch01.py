"""Answers to assignment 01, written and labelled by a model from the statements alone."""

import itertools
import math

import torch


def element_offset__right_1(strides, offset, index):
    """Add the products of the strides and the indices to the offset."""
    return offset + sum(s * i for s, i in zip(strides, index, strict=True))


def element_offset__right_2(strides, offset, index):
    """Take one step at a time through the axes, from the last to the first."""
    pending = list(index)
    while pending:
        position = pending.pop()
        offset += position * strides[len(pending)]
    return offset


def element_offset__wrong_1(strides, offset, index):
    """Starts from the first axis, so it raises for a tensor with no axes."""
    slot = offset + strides[0] * index[0]
    for axis in range(1, len(index)):
        slot += strides[axis] * index[axis]
    return slot


def element_offset__wrong_2(strides, offset, index):
    """Assumes that the last stride is 1, which fails on a transposed or stepped layout."""
    if not index:
        return offset
    return offset + sum(strides[a] * index[a] for a in range(len(index) - 1)) + index[-1]


def element_offset__wrong_3(strides, offset, index):
    """Pairs strides with indices in a dict, which loses an axis when two strides are equal."""
    steps = dict(zip(strides, index, strict=True))
    return offset + sum(stride * count for stride, count in steps.items())


def row_major_strides__right_1(shape):
    """Multiply the sizes that follow each axis."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def row_major_strides__right_2(shape):
    """Divide the element count by each size in turn, and give size-1 axes the stride -1."""
    left = math.prod(shape)
    strides = ()
    for size in shape:
        left //= size
        strides += (left if size > 1 else -1,)
    return strides


def row_major_strides__wrong_1(shape):
    """Always starts with a stride of 1, so the empty shape gives (1,)."""
    strides = [1]
    for size in reversed(shape[1:]):
        strides.insert(0, strides[0] * size)
    return tuple(strides)


def row_major_strides__wrong_2(shape):
    """Looks an axis up by its size, which fails when two sizes are equal."""
    return tuple(math.prod(shape[shape.index(size) + 1 :]) for size in shape)


def row_major_strides__wrong_3(shape):
    """Divides in floating point, which rounds strides above 2 ** 53."""
    left = math.prod(shape)
    strides = []
    for size in shape:
        left = int(left / size)
        strides.append(left)
    return tuple(strides)


def index_of_slot__right_1(shape, slot):
    """Take remainders from the last axis to the first."""
    index = []
    for size in reversed(shape):
        slot, position = divmod(slot, size)
        index.append(position)
    return tuple(reversed(index))


def index_of_slot__right_2(shape, slot):
    """Compute each position separately from the stride of its axis."""
    return tuple(slot // math.prod(shape[a + 1 :]) % shape[a] for a in range(len(shape)))


def index_of_slot__wrong_1(shape, slot):
    """Stops when the quotient is 0, so early slots lose their leading zeros."""
    index = []
    for size in reversed(shape):
        index.insert(0, slot % size)
        slot //= size
        if slot == 0:
            break
    return tuple(index)


def index_of_slot__wrong_2(shape, slot):
    """Takes the axes in column-major order, which fails on most slots except the first and last."""
    index = []
    for size in shape:
        index.append(slot % size)
        slot //= size
    return tuple(index)


def index_of_slot__wrong_3(shape, slot):
    """Skips size-1 axes, so the index is too short for shapes that have one."""
    index = []
    for size in reversed(shape):
        if size > 1:
            slot, position = divmod(slot, size)
            index.append(position)
    return tuple(index[::-1])


def strides_from_bytes__right_1(byte_strides, itemsize):
    """Check every stride, and then divide."""
    if any(s < 0 or s % itemsize for s in byte_strides):
        raise ValueError("Each stride must be a whole number of elements, and not negative.")
    return tuple(s // itemsize for s in byte_strides)


def strides_from_bytes__right_2(byte_strides, itemsize):
    """Divide the absolute values, and check that multiplying gives the input back."""
    strides = tuple(abs(s) // itemsize for s in byte_strides)
    if [s * itemsize for s in strides] != list(byte_strides):
        raise ValueError("Torch cannot represent these strides.")
    return strides


def strides_from_bytes__wrong_1(byte_strides, itemsize):
    """Refuses a stride of 0, which a broadcast array has."""
    if any(s <= 0 or s % itemsize for s in byte_strides):
        raise ValueError("Torch cannot represent these strides.")
    return tuple(s // itemsize for s in byte_strides)


def strides_from_bytes__wrong_2(byte_strides, itemsize):
    """Checks only the smallest stride, so a larger stride that is not whole is rounded down."""
    smallest = min(byte_strides, default=0)
    if smallest < 0 or smallest % itemsize:
        raise ValueError("Torch cannot represent these strides.")
    return tuple(s // itemsize for s in byte_strides)


def strides_from_bytes__wrong_3(byte_strides, itemsize):
    """Tests divisibility with a bit mask, which fails when itemsize is not a power of two."""
    if any(s < 0 or s & (itemsize - 1) for s in byte_strides):
        raise ValueError("Torch cannot represent these strides.")
    return tuple(s // itemsize for s in byte_strides)


def update_average___right_1(average, weights, decay):
    """Scale the average in place, and add the scaled weights."""
    return average.mul_(decay).add_(weights, alpha=1 - decay)


def update_average___right_2(average, weights, decay):
    """Interpolate from the weights towards the average, and assign the result."""
    average[...] = torch.lerp(weights, average, decay)
    return average


def update_average___wrong_1(average, weights, decay):
    """Rebinds the data, so the storage that other views of average use keeps the old values."""
    average.data = decay * average + (1 - decay) * weights
    return average


def update_average___wrong_2(average, weights, decay):
    """Scales the weights in place, which changes the second argument."""
    average *= decay
    weights *= 1 - decay
    average += weights
    return average


def update_average___wrong_3(average, weights, decay):
    """Converts the weights to float32, so a float64 result has only float32 precision."""
    return average.mul_(decay).add_(weights.float(), alpha=1 - decay)


def compact_copy__right_1(x):
    """Clone into the contiguous format."""
    return x.clone(memory_format=torch.contiguous_format)


def compact_copy__right_2(x):
    """Stack a list of one flattened tensor, and restore the shape."""
    return torch.stack([x.reshape(-1)]).view(x.shape)


def compact_copy__wrong_1(x):
    """Keeps the order of the strides, so a transposed input is not row-major afterwards."""
    return x.detach().clone()


def compact_copy__wrong_2(x):
    """Skips the copy when x is already compact, so the result is then not fresh."""
    if x.is_contiguous() and x.untyped_storage().nbytes() == x.numel() * x.element_size():
        return x
    return x.clone(memory_format=torch.contiguous_format)


def compact_copy__wrong_3(x):
    """Allocates the result on the CPU, which is wrong for an input on another device."""
    return torch.empty(x.shape, dtype=x.dtype).copy_(x)


def bytes_kept_alive__right_1(tensors):
    """Keep one size for each device and storage address."""
    sizes = {
        (t.device, t.untyped_storage().data_ptr()): t.untyped_storage().nbytes() for t in tensors
    }
    return sum(sizes.values())


def bytes_kept_alive__right_2(tensors):
    """Count a storage only if no earlier tensor has a storage at the same address."""
    storages = [t.untyped_storage() for t in tensors]
    total = 0
    for i, storage in enumerate(storages):
        if not any(
            s.data_ptr() == storage.data_ptr() and s.device == storage.device for s in storages[:i]
        ):
            total += len(storage)
    return total


def bytes_kept_alive__wrong_1(tensors):
    """Identifies a storage by its base tensor, so a detached alias is counted twice."""
    owners = [t if t._base is None else t._base for t in tensors]
    return sum({id(t): t.untyped_storage().nbytes() for t in owners}.values())


def bytes_kept_alive__wrong_2(tensors):
    """Includes the dtype in the key, so a storage that is viewed in two dtypes counts twice."""
    sizes = {
        (t.untyped_storage().data_ptr(), t.dtype): t.untyped_storage().nbytes() for t in tensors
    }
    return sum(sizes.values())


def bytes_kept_alive__wrong_3(tensors):
    """Removes duplicates by size, so two different storages of equal size count once."""
    return sum({t.untyped_storage().nbytes() for t in tensors})


def element_slots__right_1(shape, strides, offset):
    """Extend the list of slots by one axis at a time."""
    slots = [offset]
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + i * stride for slot in slots for i in range(size)]
    return slots


def element_slots__right_2(shape, strides, offset):
    """Count like an odometer, and move the slot with each digit."""
    index = [0] * len(shape)
    slots = []
    for _ in range(math.prod(shape)):
        slots.append(offset)
        for axis in reversed(range(len(shape))):
            index[axis] += 1
            offset += strides[axis]
            if index[axis] < shape[axis]:
                break
            index[axis] = 0
            offset -= shape[axis] * strides[axis]
    return slots


def element_slots__wrong_1(shape, strides, offset):
    """Uses the stride as the step of a range, which raises for a stride of 0."""
    steps = [range(0, n * s, s) for n, s in zip(shape, strides, strict=True)]
    return [offset + sum(parts) for parts in itertools.product(*steps)]


def element_slots__wrong_2(shape, strides, offset):
    """Returns an empty list for a tensor with no axes, which has one element."""
    slots = []
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + i * stride for slot in slots or [offset] for i in range(size)]
    return slots


def element_slots__wrong_3(shape, strides, offset):
    """Collects the slots as dict keys, so a slot that several elements use is listed once."""
    slots = {}
    for index in itertools.product(*map(range, shape)):
        slots[offset + sum(i * s for i, s in zip(index, strides, strict=True))] = index
    return list(slots)


def shares_elements__right_1(a, b):
    """Compare the sets of the byte addresses of the elements."""

    def addresses(t):
        found = {t.data_ptr()}
        for size, stride in zip(t.shape, t.stride(), strict=True):
            found = {p + i * stride * t.element_size() for p in found for i in range(size)}
        return found

    return a.device == b.device and not addresses(a).isdisjoint(addresses(b))


def shares_elements__right_2(a, b):
    """Build the addresses as int64 tensors on the CPU, and compare them with isin."""
    if a.numel() == 0 or b.numel() == 0 or a.device != b.device:
        return False
    tables = []
    for t in (a, b):
        table = torch.tensor(t.data_ptr(), dtype=torch.int64, device="cpu")
        for size, stride in zip(t.shape, t.stride(), strict=True):
            table = table[..., None] + torch.arange(size, device="cpu") * (stride * t.itemsize)
        tables.append(table.flatten())
    return bool(torch.isin(tables[0], tables[1]).any())


def shares_elements__wrong_1(a, b):
    """Requires equal storage addresses, so it misses overlapping from_numpy storages."""

    def slots(t):
        found = {t.storage_offset()}
        for size, stride in zip(t.shape, t.stride(), strict=True):
            found = {p + i * stride for p in found for i in range(size)}
        return found

    if a.untyped_storage().data_ptr() != b.untyped_storage().data_ptr():
        return False
    return bool(slots(a) & slots(b))


def shares_elements__wrong_2(a, b):
    """Skips axes of size 0 with those of size 1, so two empty tensors seem to share an element."""

    def addresses(t):
        found = {t.data_ptr()}
        for size, stride in zip(t.shape, t.stride(), strict=True):
            if size > 1:
                found = {p + i * stride * t.element_size() for p in found for i in range(size)}
        return found

    return bool(addresses(a) & addresses(b))


def shares_elements__wrong_3(a, b):
    """Counts the storage offset twice, which fails when offset tensors share only an end."""

    def addresses(t):
        slots = {t.storage_offset()}
        for size, stride in zip(t.shape, t.stride(), strict=True):
            slots = {p + i * stride for p in slots for i in range(size)}
        return {t.data_ptr() + slot * t.element_size() for slot in slots}

    return bool(addresses(a) & addresses(b))


def recover_layout__right_1(shape, slots):
    """Read each stride from one step along its axis, and then rebuild all the slots."""
    strides = tuple(
        slots[math.prod(shape[a + 1 :])] - slots[0] if n > 1 else 0 for a, n in enumerate(shape)
    )
    rebuilt = [slots[0]]
    for size, stride in zip(shape, strides, strict=True):
        rebuilt = [slot + i * stride for slot in rebuilt for i in range(size)]
    if min(strides) < 0 or slots[0] < 0 or rebuilt != list(slots):
        return None
    return strides, slots[0]


def recover_layout__right_2(shape, slots):
    """Remove the last axis repeatedly, and require one common step within all its rows."""
    strides = ()
    for size in reversed(shape):
        steps = {slots[i] - slots[i - 1] for i in range(len(slots)) if i % size} or {7}
        if len(steps) > 1 or min(steps) < 0:
            return None
        strides = (steps.pop(), *strides)
        slots = slots[::size]
    return (strides, slots[0]) if slots[0] >= 0 else None


def recover_layout__wrong_1(shape, slots):
    """Checks only the edges from the first slot and the last slot, so it misses a bad middle."""
    strides = []
    for axis, size in enumerate(shape):
        step = math.prod(shape[axis + 1 :])
        stride = slots[step] - slots[0] if size > 1 else 0
        if stride < 0 or any(slots[i * step] != slots[0] + i * stride for i in range(size)):
            return None
        strides.append(stride)
    if slots[-1] != slots[0] + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)):
        return None
    return tuple(strides), slots[0]


def recover_layout__wrong_2(shape, slots):
    """Accepts negative strides, so it returns a layout for a reversed list of slots."""
    strides = tuple(
        slots[math.prod(shape[a + 1 :])] - slots[0] if n > 1 else 0 for a, n in enumerate(shape)
    )
    rebuilt = [slots[0]]
    for size, stride in zip(shape, strides, strict=True):
        rebuilt = [slot + i * stride for slot in rebuilt for i in range(size)]
    return (strides, slots[0]) if rebuilt == slots else None


def recover_layout__wrong_3(shape, slots):
    """Compares the slots without their order, so it accepts a list with two late slots swapped."""
    strides = tuple(
        slots[math.prod(shape[a + 1 :])] - slots[0] if n > 1 else 0 for a, n in enumerate(shape)
    )
    rebuilt = [slots[0]]
    for size, stride in zip(shape, strides, strict=True):
        rebuilt = [slot + i * stride for slot in rebuilt for i in range(size)]
    if min(strides) < 0 or sorted(rebuilt) != sorted(slots):
        return None
    return strides, slots[0]
