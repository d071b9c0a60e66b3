"""Answers to assignment 09, written and labelled by a model from the statements alone."""

import itertools
import math

import torch


def strided_transpose__right_1(x):
    """It reverses the shape and the strides, and calls the ATen operator directly."""
    return torch.ops.aten.as_strided.default(x, list(x.shape)[::-1], list(x.stride())[::-1])


def strided_transpose__right_2(x):
    """It starts from a view of the first element, and gives size-1 axes a stride of 0."""
    strides = [x.stride(axis) if x.size(axis) > 1 else 0 for axis in (1, 0)]
    return x.as_strided((), ()).as_strided((x.size(1), x.size(0)), strides)


def strided_transpose__wrong_1(x):
    """It assumes that the column stride is 1."""
    return x.as_strided(x.shape[::-1], (1, x.stride(0)))


def strided_transpose__wrong_2(x):
    """It changes the shape and the strides of the caller's tensor in place."""
    return x.as_strided_(x.shape[::-1], x.stride()[::-1], x.storage_offset())


def strided_transpose__wrong_3(x):
    """It runs a transpose to read the layout, although only as_strided may run."""
    layout = x.mT
    return x.as_strided(layout.shape, layout.stride())


def strided_windows__right_1(x, size, step):
    """It takes the number of windows and their stride from a range of slots."""
    unit = x.stride(0)
    starts = range(0, len(x) - size + 1, step)
    return torch.as_strided(input=x, size=(len(starts), size), stride=(starts.step * unit, unit))


def strided_windows__right_2(x, size, step):
    """It makes every window first, and then keeps each step-th window with a second call."""
    every = x.as_strided((x.numel() - size + 1, size), x.stride() * 2)
    count = -(-len(every) // step)
    down = every.stride(0) * step if count > 1 else 0
    return every.as_strided((count, size), (down, every.stride(1)))


def strided_windows__wrong_1(x, size, step):
    """It does not multiply the step by the stride of x."""
    return x.as_strided(((len(x) - size) // step + 1, size), (step, x.stride(0)))


def strided_windows__wrong_2(x, size, step):
    """It replaces a stride of 0 by 1, which fails for an expanded x."""
    unit = x.stride(0) or 1
    return x.as_strided(((len(x) - size) // step + 1, size), (step * unit, unit))


def strided_windows__wrong_3(x, size, step):
    """It loses the last window when the step does not divide the number of starts."""
    unit = x.stride(0)
    return x.as_strided(((len(x) - size + 1) // step, size), (step * unit, unit))


def strided_crop__right_1(x, top, left, h, w):
    """It crops the rows with one call, and the columns with a second call."""
    rows = x.as_strided((h, x.shape[1]), x.stride(), x.storage_offset() + top * x.stride(0))
    return rows.as_strided((h, w), x.stride(), rows.storage_offset() + left * x.stride(1))


def strided_crop__right_2(x, top, left, h, w):
    """It makes a scalar view of the corner, and the crop inherits the offset of that view."""
    shift = sum(i * stride for i, stride in zip((top, left), x.stride(), strict=True))
    corner = torch.as_strided(x, (), (), storage_offset=x.storage_offset() + shift)
    return corner.as_strided([h, w], [x.stride(0) if h > 1 else 0, x.stride(1) if w > 1 else 0])


def strided_crop__wrong_1(x, top, left, h, w):
    """It does not multiply left by the column stride."""
    return x.as_strided((h, w), x.stride(), x.storage_offset() + top * x.stride(0) + left)


def strided_crop__wrong_2(x, top, left, h, w):
    """It computes the row stride from the width, which fails when the rows have gaps."""
    across = x.stride(1)
    down = x.shape[1] * across
    return x.as_strided((h, w), (down, across), x.storage_offset() + top * down + left * across)


def strided_crop__wrong_3(x, top, left, h, w):
    """It indexes x to find the offset, although only as_strided may run."""
    return x.as_strided((h, w), x.stride(), x[top, left].storage_offset())


def strided_diagonal__right_1(x, k):
    """It transposes with as_strided for a negative k, and then calls itself."""
    if k < 0:
        return strided_diagonal__right_1(x.as_strided(x.shape[::-1], x.stride()[::-1]), -k)
    length = min(x.shape[0], x.shape[1] - k)
    return x.as_strided((length,), (sum(x.stride()),), x.storage_offset() + k * x.stride(1))


def strided_diagonal__right_2(x, k):
    """It finds the range of rows that the diagonal crosses, and starts in the first of them."""
    rows = range(max(0, -k), min(len(x), x.size(1) - k))
    down, across = x.stride()
    start = x.storage_offset() + rows[0] * down + (rows[0] + k) * across
    return torch.as_strided(x, [len(rows)], [down + across if len(rows) > 1 else 1], start)


def _diagonal_start(x, k):
    return x.storage_offset() + (k * x.stride(1) if k >= 0 else -k * x.stride(0))


def _diagonal_length(x, k):
    return min(x.shape[0] + min(k, 0), x.shape[1] - max(k, 0))


def strided_diagonal__wrong_1(x, k):
    """It ignores the width below the main diagonal, which fails for a tall matrix."""
    length = min(x.shape[0], x.shape[1] - k) if k >= 0 else x.shape[0] + k
    return x.as_strided((length,), (sum(x.stride()),), _diagonal_start(x, k))


def strided_diagonal__wrong_2(x, k):
    """It takes the larger stride as the row stride, which fails for a transposed matrix."""
    across, down = sorted(x.stride())
    start = x.storage_offset() + (k * across if k >= 0 else -k * down)
    return x.as_strided((_diagonal_length(x, k),), (down + across,), start)


def strided_diagonal__wrong_3(x, k):
    """Its conditional expression drops the storage offset when k is negative."""
    start = x.storage_offset() + k * x.stride(1) if k >= 0 else -k * x.stride(0)
    return x.as_strided((_diagonal_length(x, k),), (sum(x.stride()),), start)


def upper_band__right_1(x, width):
    """It makes all windows of all rows, and then takes a diagonal with a second call."""
    *lead, rows, columns = x.shape
    every = x.as_strided((*lead, rows, columns - width + 1, width), (*x.stride(), x.stride(-1)))
    *outer, row, start, inside = every.stride()
    return every.as_strided((*lead, min(every.shape[-3:-1]), width), (*outer, row + start, inside))


def upper_band__right_2(x, width):
    """It edits lists of the sizes and the strides, and gives size-1 axes a stride of 0."""
    shape, strides = list(x.shape), list(x.stride())
    shape[-2:] = min(shape[-2], shape[-1] - width + 1), width
    strides[-2] += strides[-1]
    return torch.as_strided(x, shape, [s if shape[i] > 1 else 0 for i, s in enumerate(strides)])


def upper_band__wrong_1(x, width):
    """It drops rows as if the matrix were square, which fails for a wide matrix."""
    *lead, rows, columns = x.shape
    *outer, down, across = x.stride()
    n = min(rows, columns) - width + 1
    return x.as_strided((*lead, n, width), (*outer, down + across, across))


def upper_band__wrong_2(x, width):
    """It computes the leading strides from the shape, as if x were contiguous."""
    *lead, rows, columns = x.shape
    outer = [math.prod(x.shape[i + 1 :]) for i in range(len(lead))]
    down, across = x.stride()[-2:]
    n = min(rows, columns - width + 1)
    return x.as_strided((*lead, n, width), (*outer, down + across, across))


def upper_band__wrong_3(x, width):
    """It moves one slot to the right in each row, not one column."""
    *lead, rows, columns = x.shape
    *outer, down, across = x.stride()
    n = min(rows, columns - width + 1)
    return x.as_strided((*lead, n, width), (*outer, down + 1, across))


def overlaps_itself__right_1(shape, strides):
    """It looks for a nonzero difference of two indices that moves by zero slots."""
    if 0 in shape:
        return False
    moves = set()
    for size, stride in zip(shape, strides, strict=True):
        new = {m + i * stride for m in moves | {0} for i in range(1 - size, size) if i}
        moves |= new
    return 0 in moves


def overlaps_itself__right_2(shape, strides):
    """It lists the slots axis by axis, sorts them, and compares neighbours."""
    if 0 in shape:
        return False
    slots = [0]
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + i * stride for slot in slots for i in range(size)]
    return any(a == b for a, b in itertools.pairwise(sorted(slots)))


def overlaps_itself__wrong_1(shape, strides):
    """It tests only pairs of axes, so it misses an overlap that needs three axes."""
    if 0 in shape:
        return False
    axes = [(n, s) for n, s in zip(shape, strides, strict=True) if n > 1]
    if any(s == 0 for _, s in axes):
        return True
    pairs = itertools.combinations(axes, 2)
    return any(t // math.gcd(s, t) < n and s // math.gcd(s, t) < m for (n, s), (m, t) in pairs)


def overlaps_itself__wrong_2(shape, strides):
    """It reports an overlap for axes that interleave without sharing a slot."""
    if 0 in shape:
        return False
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def overlaps_itself__wrong_3(shape, strides):
    """It returns at the first repeated slot, although a later size of 0 leaves no elements."""
    slots = [0]
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + i * stride for slot in slots for i in range(size)]
        if len(set(slots)) < len(slots):
            return True
    return False


def _fits(length, k, stride, dilation):
    return len(range(0, length - (k - 1) * dilation, stride))


def dilated_patches__right_1(img, k, stride, dilation):
    """It makes the patches with the channel first, and reorders the axes with a second call."""
    counts = [_fits(n, k, stride, dilation) for n in img.shape[1:]]
    steps = [factor * s for factor in (stride, dilation) for s in img.stride()[1:]]
    first = img.as_strided((len(img), *counts, k, k), (img.stride(0), *steps))
    order = (1, 2, 0, 3, 4)
    return first.as_strided([first.size(i) for i in order], [first.stride(i) for i in order])


def dilated_patches__right_2(img, k, stride, dilation):
    """It gets each stride by putting a unit index into the formula of the statement."""

    def slot(y=0, x=0, c=0, i=0, j=0):
        row, column = y * stride + i * dilation, x * stride + j * dilation
        return c * img.stride(0) + row * img.stride(1) + column * img.stride(2)

    shape = [_fits(n, k, stride, dilation) for n in img.shape[1:]] + [len(img), k, k]
    return torch.as_strided(img, shape, [slot(**{name: 1}) for name in "yxcij"])


def dilated_patches__wrong_1(img, k, stride, dilation):
    """It assumes that a channel holds H rows, which fails for a cropped image."""
    c, h, w = img.shape
    _, down, across = img.stride()
    shape = _fits(h, k, stride, dilation), _fits(w, k, stride, dilation), c, k, k
    strides = stride * down, stride * across, h * down, dilation * down, dilation * across
    return img.as_strided(shape, strides)


def dilated_patches__wrong_2(img, k, stride, dilation):
    """It rounds the number of patches down, which loses a patch for some strides above 1."""
    rows, columns = ((n - (k - 1) * dilation) // stride for n in img.shape[1:])
    channel, down, across = img.stride()
    strides = stride * down, stride * across, channel, dilation * down, dilation * across
    return img.as_strided((rows, columns, len(img), k, k), strides)


def dilated_patches__wrong_3(img, k, stride, dilation):
    """It passes an offset of 0, so it reads the first image of a batch."""
    rows, columns = (_fits(n, k, stride, dilation) for n in img.shape[1:])
    channel, down, across = img.stride()
    strides = stride * down, stride * across, channel, dilation * down, dilation * across
    return img.as_strided((rows, columns, len(img), k, k), strides, 0)


def _check_arguments(x, shape, strides, offset):
    if not x.is_contiguous():
        raise ValueError("x is not contiguous")
    if len(shape) != len(strides):
        raise ValueError("shape and strides differ in length")
    if min((*shape, *strides, offset)) < 0:
        raise ValueError("a size, a stride or the offset is negative")


def _last(shape, strides, offset):
    return offset + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))


def safe_as_strided__right_1(x, shape, strides, offset):
    """It slices the flat x at the offset, and returns a new tensor for an empty shape."""
    _check_arguments(x, shape, strides, offset)
    if 0 in shape:
        return x.new_empty(shape)
    if _last(shape, strides, offset) >= x.numel():
        raise ValueError("the view leaves x")
    return x.view(-1)[offset:].as_strided(shape, strides)


class _OutsideError(ValueError):
    """The view would reach an element outside x."""


def safe_as_strided__right_2(x, shape, strides, offset):
    """It subtracts each axis from the room that is left, and raises a subclass of ValueError."""
    _check_arguments(x, shape, strides, offset)
    if not all(shape):
        return x.as_strided(shape, [0] * len(shape))
    room = x.numel() - offset
    for size, stride in zip(shape, strides, strict=True):
        room -= (size - 1) * stride
    if room < 1:
        raise _OutsideError
    return torch.as_strided(x, shape, strides, x.storage_offset() + offset)


def safe_as_strided__wrong_1(x, shape, strides, offset):
    """It treats the shape () as empty in the bounds check, so a scalar can lie outside x."""
    _check_arguments(x, shape, strides, offset)
    if 0 in shape:
        return x.new_empty(shape)
    if shape and _last(shape, strides, offset) >= x.numel():
        raise ValueError("the view leaves x")
    return x.as_strided(shape, strides, x.storage_offset() + offset)


def safe_as_strided__wrong_2(x, shape, strides, offset):
    """It returns an empty tensor before it checks the other three conditions."""
    if 0 in shape and min(shape) >= 0:
        return x.new_empty(shape)
    _check_arguments(x, shape, strides, offset)
    if _last(shape, strides, offset) >= x.numel():
        raise ValueError("the view leaves x")
    return x.as_strided(shape, strides, x.storage_offset() + offset)


def safe_as_strided__wrong_3(x, shape, strides, offset):
    """It compares with len(x), so it rejects valid views of an x with several axes."""
    _check_arguments(x, shape, strides, offset)
    if 0 in shape:
        return x.new_empty(shape)
    if _last(shape, strides, offset) >= len(x):
        raise ValueError("the view leaves x")
    return x.as_strided(shape, strides, x.storage_offset() + offset)


def _shifted(scores):
    t = scores.shape[-2]
    *outer, down, across = scores.stride()
    start = scores.storage_offset() + (t - 1) * across
    return scores.as_strided((*scores.shape[:-1], t), (*outer, down - across, across), start)


def _shifted_from_last_row(scores):
    t = scores.shape[-2]
    *outer, down, across = scores.stride()
    start = scores.storage_offset() + (t - 1) * down
    return scores.as_strided((*scores.shape[:-1], t), (*outer, across - down, across), start)


def relative_shift__right_1(scores):
    """It returns a view if the row stride allows it, or else flips a view of reversed rows."""
    if scores.shape[-2] == 1:
        return scores
    if scores.stride(-2) >= scores.stride(-1):
        return _shifted(scores)
    return _shifted_from_last_row(scores).flip(-2)


def relative_shift__right_2(scores):
    """It points an empty tensor at the storage with set_, rows first, and flips if it must."""
    *lead, t, _ = scores.shape
    *outer, down, across = scores.stride()
    start = scores.storage_offset() + (t - 1) * min(down, across)
    rows = scores.new_empty(0).set_(
        scores.untyped_storage(), start, (t, *lead, t), (abs(down - across), *outer, across)
    )
    if t > 1 and down < across:
        rows = rows.flipud()
    return rows.movedim(0, -2)


def relative_shift__wrong_1(scores):
    """It copies when the two strides are equal, although a view with stride 0 exists."""
    if scores.shape[-2] == 1:
        return scores
    if scores.stride(-2) > scores.stride(-1):
        return _shifted(scores)
    return _shifted_from_last_row(scores).flip(-2)


def relative_shift__wrong_2(scores):
    """It copies for T = 1 when the row stride is the smaller one, although a view exists."""
    if scores.stride(-2) >= scores.stride(-1):
        return _shifted(scores)
    return _shifted_from_last_row(scores).flip(-2)


def relative_shift__wrong_3(scores):
    """It calls contiguous after the flip, which makes a second copy for some layouts."""
    if scores.shape[-2] == 1:
        return scores
    if scores.stride(-2) >= scores.stride(-1):
        return _shifted(scores)
    return _shifted_from_last_row(scores).flip(-2).contiguous()
