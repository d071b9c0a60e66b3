"""Model-written and model-labelled answers, made from the statements alone."""

import itertools
import math

import torch


def _slot(x, *index):
    return x.storage_offset() + sum(i * s for i, s in zip(index, x.stride()))


def _validate(x, shape, strides, offset):
    if not x.is_contiguous():
        raise ValueError("x is not contiguous")
    if len(shape) != len(strides):
        raise ValueError("shape and strides differ in length")
    if any(n < 0 for n in (*shape, *strides, offset)):
        raise ValueError("a size, a stride or the offset is negative")


def strided_transpose__right_1(x):
    """Right: swaps sizes and strides, and keeps the offset by default."""
    return x.as_strided(x.shape[::-1], x.stride()[::-1])


def strided_transpose__right_2(x):
    """Right: measures each step as a distance between slots, and names the offset."""
    first = _slot(x, 0, 0)
    steps = [_slot(x, 0, 1) - first, _slot(x, 1, 0) - first]
    return torch.as_strided(x, size=[x.size(1), x.size(0)], stride=steps, storage_offset=first)


def strided_transpose__wrong_1(x):
    """Wrong: assumes that the elements of a row are adjacent."""
    return x.as_strided((x.shape[1], x.shape[0]), (1, x.stride(0)))


def strided_windows__right_1(x, size, step):
    """Right: both strides are multiples of the stride of x."""
    s = x.stride(0)
    return x.as_strided(((len(x) - size) // step + 1, size), (step * s, s))


def strided_windows__right_2(x, size, step):
    """Right: makes every window, then thins them with a second as_strided."""
    every = torch.as_strided(x, (x.numel() - size + 1, size), x.stride() * 2)
    count = len(range(0, every.size(0), step))
    return torch.as_strided(every, (count, size), (every.stride(0) * step, every.stride(1)))


def strided_windows__wrong_1(x, size, step):
    """Wrong: the step between windows is not scaled by the stride of x."""
    return x.as_strided(((len(x) - size) // step + 1, size), (step, x.stride(0)))


def strided_crop__right_1(x, top, left, h, w):
    """Right: keeps the strides, and adds to the offset of x."""
    down, across = x.stride()
    return x.as_strided((h, w), (down, across), x.storage_offset() + top * down + left * across)


def strided_crop__right_2(x, top, left, h, w):
    """Right: narrows one axis at a time, with as_strided alone."""
    rows = torch.as_strided(x, (h, x.size(1)), x.stride(), _slot(x, top, 0))
    return torch.as_strided(rows, (h, w), rows.stride(), _slot(rows, 0, left))


def strided_crop__wrong_1(x, top, left, h, w):
    """Wrong: finds the corner by indexing, which is an operation other than as_strided."""
    return x.as_strided((h, w), x.stride(), x[top, left].storage_offset())


def strided_diagonal__right_1(x, k):
    """Right: starts at the first element of the diagonal, and steps by both strides."""
    top, left = max(-k, 0), max(k, 0)
    n = min(x.shape[0] - top, x.shape[1] - left)
    return x.as_strided((n,), (sum(x.stride()),), _slot(x, top, left))


def strided_diagonal__right_2(x, k):
    """Right: a lower diagonal is an upper diagonal of the transpose."""
    if k < 0:
        x, k = x.as_strided(x.shape[::-1], x.stride()[::-1]), -k
    n = min(x.size(0), x.size(1) - k)
    return x.as_strided([n], [x.stride(0) + x.stride(1)], _slot(x, 0, k))


def strided_diagonal__wrong_1(x, k):
    """Wrong: this length holds for square matrices only."""
    n = max(min(x.shape) - abs(k), 1)
    return x.as_strided((n,), (sum(x.stride()),), _slot(x, max(-k, 0), max(k, 0)))


def upper_band__right_1(x, width):
    """Right: each row starts one down and one across."""
    *lead, R, C = x.shape
    *outer, down, across = x.stride()
    return x.as_strided((*lead, min(R, C - width + 1), width), (*outer, down + across, across))


def upper_band__right_2(x, width):
    """Right: takes the windows of each row, then the diagonal of rows and windows."""
    shape = x.shape[:-1] + (x.size(-1) - width + 1, width)
    every = torch.as_strided(x, shape, x.stride() + x.stride()[-1:])
    sizes, steps = list(every.shape), list(every.stride())
    sizes[-3:-1] = [min(sizes[-3:-1])]
    steps[-3:-1] = [sum(steps[-3:-1])]
    return torch.as_strided(every, sizes, steps)


def upper_band__wrong_1(x, width):
    """Wrong: a wide matrix runs out of rows before it runs out of columns."""
    *lead, _, C = x.shape
    *outer, down, across = x.stride()
    return x.as_strided((*lead, C - width + 1, width), (*outer, down + across, across))


def overlaps_itself__right_1(shape, strides):
    """Right: compares the number of different slots with the number of elements."""
    indices = itertools.product(*map(range, shape))
    return len({sum(i * s for i, s in zip(at, strides)) for at in indices}) < math.prod(shape)


def overlaps_itself__right_2(shape, strides):
    """Right: keeps the used slots as the bits of an integer, and looks for a collision."""
    if 0 in shape:
        return False
    used = 1
    for size, stride in zip(shape, strides):
        block = used
        for i in range(1, size):
            if used & (block << i * stride):
                return True
            used |= block << i * stride
    return False


def overlaps_itself__wrong_1(shape, strides):
    """Wrong: the early exit for a stride of 0 forgets that another axis may be empty."""
    if any(n > 1 and s == 0 for n, s in zip(shape, strides)):
        return True
    indices = itertools.product(*map(range, shape))
    return len({sum(i * s for i, s in zip(at, strides)) for at in indices}) < math.prod(shape)


def dilated_patches__right_1(img, k, stride, dilation):
    """Right: scales the image's strides by the stride and by the dilation."""
    C, H, W = img.shape
    c, h, w = img.stride()
    span = (k - 1) * dilation + 1
    shape = ((H - span) // stride + 1, (W - span) // stride + 1, C, k, k)
    return img.as_strided(shape, (h * stride, w * stride, c, h * dilation, w * dilation))


def dilated_patches__right_2(img, k, stride, dilation):
    """Right: unfolds one axis at a time, then permutes, all with as_strided."""
    for axis in (1, 2):
        sizes, steps = [*img.shape, k], [*img.stride(), img.stride(axis) * dilation]
        sizes[axis] = len(range(0, sizes[axis] - (k - 1) * dilation, stride))
        steps[axis] *= stride
        img = torch.as_strided(img, sizes, steps)
    order = (1, 2, 0, 3, 4)
    return torch.as_strided(img, [img.size(a) for a in order], [img.stride(a) for a in order])


def dilated_patches__wrong_1(img, k, stride, dilation):
    """Wrong: takes the channel stride to be H rows, which fails on a crop or channels-last."""
    C, H, W = img.shape
    _, h, w = img.stride()
    span = (k - 1) * dilation + 1
    shape = ((H - span) // stride + 1, (W - span) // stride + 1, C, k, k)
    return img.as_strided(shape, (h * stride, w * stride, H * h, h * dilation, w * dilation))


def safe_as_strided__right_1(x, shape, strides, offset):
    """Right: checks the farthest element, unless the view is empty."""
    _validate(x, shape, strides, offset)
    if 0 in shape:
        return x.as_strided(shape, strides)
    last = offset + sum((n - 1) * s for n, s in zip(shape, strides))
    if last >= x.numel():
        raise ValueError(f"the view reaches element {last}, and x has {x.numel()}")
    return x.as_strided(shape, strides, x.storage_offset() + offset)


def safe_as_strided__right_2(x, shape, strides, offset):
    """Right: slices off the offset, and asks whether the rest is long enough."""
    _validate(x, shape, strides, offset)
    rest = x.view(-1)[offset:]
    needed = 1 + sum(s * (n - 1) for n, s in zip(shape, strides)) if all(shape) else 0
    if needed > rest.numel():
        raise ValueError("the view leaves x")
    return rest.as_strided(shape, strides) if needed else x.view(-1)[:0].view(shape)


def safe_as_strided__wrong_1(x, shape, strides, offset):
    """Wrong: an empty view returns before a negative stride or offset is refused."""
    if not x.is_contiguous() or len(shape) != len(strides) or any(n < 0 for n in shape):
        raise ValueError("bad layout")
    if 0 in shape:
        return x.as_strided(shape, (0,) * len(shape))
    if offset < 0 or any(s < 0 for s in strides):
        raise ValueError("negative stride or offset")
    if offset + sum((n - 1) * s for n, s in zip(shape, strides)) >= x.numel():
        raise ValueError("the view leaves x")
    return x.as_strided(shape, strides, x.storage_offset() + offset)


def relative_shift__right_1(scores):
    """Right: a view if the row stride is not negative, else one flip of the reversed view."""
    *lead, T, _ = scores.shape
    *outer, down, across = scores.stride()
    if T == 1:
        return scores
    shape, start = (*lead, T, T), scores.storage_offset()
    if down >= across:
        return scores.as_strided(shape, (*outer, down - across, across), start + (T - 1) * across)
    upside = scores.as_strided(shape, (*outer, across - down, across), start + (T - 1) * down)
    return upside.flip(-2)


def relative_shift__right_2(scores):
    """Right: walks the antidiagonal of the windows from its lower end, and flips if it must."""
    T = scores.size(-2)
    every = scores.unfold(-1, T, 1).movedim((-3, -2), (0, 1))
    slope = every.stride(0) - every.stride(1)
    forward = slope >= 0 or T == 1
    row = every[0, -1] if forward else every[-1, 0]
    rows = row.as_strided((T, *row.shape), (abs(slope), *row.stride()))
    return (rows if forward else torch.flipud(rows)).movedim(0, -2)


def relative_shift__wrong_1(scores):
    """Wrong: copies when the two strides are equal, though a view with stride 0 exists."""
    *lead, T, _ = scores.shape
    *outer, down, across = scores.stride()
    if T == 1:
        return scores
    shape, start = (*lead, T, T), scores.storage_offset()
    if down > across:
        return scores.as_strided(shape, (*outer, down - across, across), start + (T - 1) * across)
    upside = scores.as_strided(shape, (*outer, across - down, across), start + (T - 1) * down)
    return upside.flip(-2)
