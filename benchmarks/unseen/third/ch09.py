"""Answers to assignment 09, written and labelled by a model from the statements alone."""

import itertools
import math

import torch


def strided_transpose__right_1(x):
    """Reverse the shape and the strides."""
    return x.as_strided(x.shape[::-1], x.stride()[::-1])


def strided_transpose__right_2(x):
    """Make an alias of the matrix, and restride the alias with an explicit offset."""
    alias = torch.as_strided(x, x.size(), x.stride())
    shape = [alias.size(1), alias.size(0)]
    return torch.as_strided(alias, shape, [alias.stride(1), alias.stride(0)], x.storage_offset())


def strided_transpose__wrong_1(x):
    """It knows only row-major and column-major order, which fails on a cropped matrix."""
    R, C = x.shape
    return x.as_strided((C, R), (1, C) if x.is_contiguous() else (R, 1))


def strided_transpose__wrong_2(x):
    """It restrides in place, which changes the shape and strides of the argument."""
    return x.as_strided_(x.shape[::-1], x.stride()[::-1])


def strided_transpose__wrong_3(x):
    """It reads the strides from x.T, which the rules forbid for any input."""
    return x.as_strided(x.T.shape, x.T.stride())


def strided_windows__right_1(x, size, step):
    """Scale both strides by the stride of x."""
    (s,) = x.stride()
    return x.as_strided(((len(x) - size) // step + 1, size), (step * s, s))


def strided_windows__right_2(x, size, step):
    """Make the windows at every position first, and then step through them."""
    every = x.as_strided((x.numel() - size + 1, size), x.stride() * 2)
    count = len(range(0, len(every), step))
    return every.as_strided((count, size), (every.stride(0) * step, every.stride(1)))


def strided_windows__wrong_1(x, size, step):
    """It replaces a stride of 0 with 1, which fails on an expanded tensor."""
    s = x.stride(0) or 1
    return x.as_strided(((len(x) - size) // step + 1, size), (step * s, s))


def strided_windows__wrong_2(x, size, step):
    """It rounds the count down, which drops a window that ends at the last element."""
    s = x.stride(0)
    return x.as_strided((math.ceil((len(x) - size) / step), size), (step * s, s))


def strided_windows__wrong_3(x, size, step):
    """It scales the offset by the stride, which fails on a stepped tensor with an offset."""
    s = x.stride(0)
    return x.as_strided(((len(x) - size) // step + 1, size), (step * s, s), x.storage_offset() * s)


def strided_crop__right_1(x, top, left, h, w):
    """Keep the strides, and move the offset to the corner."""
    return x.as_strided(
        (h, w), x.stride(), x.storage_offset() + top * x.stride(0) + left * x.stride(1)
    )


def strided_crop__right_2(x, top, left, h, w):
    """Crop one axis at a time."""
    for axis, (start, length) in enumerate([(top, h), (left, w)]):
        shape = list(x.shape)
        shape[axis] = length
        x = x.as_strided(shape, x.stride(), x.storage_offset() + start * x.stride(axis))
    return x


def strided_crop__wrong_1(x, top, left, h, w):
    """It does not scale left by the column stride, which fails on a transposed matrix."""
    return x.as_strided((h, w), x.stride(), x.storage_offset() + top * x.stride(0) + left)


def strided_crop__wrong_2(x, top, left, h, w):
    """It makes the matrix contiguous first, which copies any other layout."""
    x = x.contiguous()
    columns = x.shape[1]
    return x.as_strided((h, w), (columns, 1), x.storage_offset() + top * columns + left)


def strided_crop__wrong_3(x, top, left, h, w):
    """It finds the offset by indexing, which the rules forbid for any input."""
    return x.as_strided((h, w), x.stride(), x[top, left].storage_offset())


def strided_diagonal__right_1(x, k):
    """Start at the first element of the diagonal, and step by the sum of the strides."""
    i, j = max(-k, 0), max(k, 0)
    start = x.storage_offset() + i * x.stride(0) + j * x.stride(1)
    return x.as_strided((min(x.shape[0] - i, x.shape[1] - j),), (sum(x.stride()),), start)


def strided_diagonal__right_2(x, k):
    """Turn a lower diagonal into an upper diagonal of the transpose."""
    if k < 0:
        return strided_diagonal__right_2(x.as_strided(x.shape[::-1], x.stride()[::-1]), -k)
    down, right = x.stride()
    length = min(len(x), x.size(1) - k)
    return x.as_strided([length], [down + right], x.storage_offset() + k * right)


def strided_diagonal__wrong_1(x, k):
    """It shortens only one axis by k, which is too long below the diagonal of a wide matrix."""
    R, C = x.shape
    start = x.storage_offset() + max(-k, 0) * x.stride(0) + max(k, 0) * x.stride(1)
    return x.as_strided((min(R, C - abs(k)),), (sum(x.stride()),), start)


def strided_diagonal__wrong_2(x, k):
    """It forgets the shorter axis below the diagonal, which is too long for a tall matrix."""
    R, C = x.shape
    length = min(R, C - k) if k >= 0 else R + k
    start = x.storage_offset() + max(-k, 0) * x.stride(0) + max(k, 0) * x.stride(1)
    return x.as_strided((length,), (sum(x.stride()),), start)


def strided_diagonal__wrong_3(x, k):
    """It adds the storage offset on one branch only, which fails for k < 0 on an offset view."""
    R, C = x.shape
    down, right = x.stride()
    start = x.storage_offset() + k * right if k >= 0 else -k * down
    return x.as_strided((min(R + min(k, 0), C - max(k, 0)),), (down + right,), start)


def upper_band__right_1(x, width):
    """Step one row down and one column right for each row of the band."""
    *lead, R, C = x.shape
    *outer, down, right = x.stride()
    return x.as_strided((*lead, min(R, C - width + 1), width), (*outer, down + right, right))


def upper_band__right_2(x, width):
    """Make all the windows of each row, and take the diagonal of the rows and the starts."""
    every = x.as_strided(
        (*x.shape[:-1], x.size(-1) - width + 1, width), (*x.stride(), x.stride(-1))
    )
    shape, strides = list(every.shape), list(every.stride())
    shape[-3:-1] = [min(shape[-3:-1])]
    strides[-3:-1] = [sum(strides[-3:-1])]
    return every.as_strided(shape, strides)


def upper_band__wrong_1(x, width):
    """It counts the rows as for a square, which drops rows of a wide matrix."""
    *lead, R, C = x.shape
    *outer, down, right = x.stride()
    return x.as_strided((*lead, min(R, C) - width + 1, width), (*outer, down + right, right))


def upper_band__wrong_2(x, width):
    """It computes the leading strides from the shape, which fails on a stepped batch."""
    *lead, R, C = x.shape
    outer = [math.prod(x.shape[axis + 1 :]) for axis in range(len(lead))]
    down, right = x.stride()[-2:]
    return x.as_strided((*lead, min(R, C - width + 1), width), (*outer, down + right, right))


def upper_band__wrong_3(x, width):
    """It moves right by one slot per row, which fails when the column stride is not 1."""
    *lead, R, C = x.shape
    *outer, down, right = x.stride()
    return x.as_strided((*lead, min(R, C - width + 1), width), (*outer, down + 1, right))


def overlaps_itself__right_1(shape, strides):
    """Compare the number of different slots with the number of elements."""
    if 0 in shape:
        return False
    slots = {0}
    for size, stride in zip(shape, strides, strict=True):
        slots = {slot + i * stride for slot in slots for i in range(size)}
    return len(slots) < math.prod(shape)


def overlaps_itself__right_2(shape, strides):
    """Look for a nonzero difference between two indices that moves by no slots."""
    if 0 in shape:
        return False
    return any(
        any(move) and sum(m * s for m, s in zip(move, strides, strict=True)) == 0
        for move in itertools.product(*(range(1 - n, n) for n in shape))
    )


def overlaps_itself__wrong_1(shape, strides):
    """It needs each stride to clear the smaller ones, so it rejects interleaved layouts."""
    if 0 in shape:
        return False
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def overlaps_itself__wrong_2(shape, strides):
    """It compares axes only in pairs, which misses an overlap that needs three axes."""
    if 0 in shape:
        return False
    axes = [(n, s) for n, s in zip(shape, strides, strict=True) if n > 1]
    if any(s == 0 for _, s in axes):
        return True
    return any(
        t // math.gcd(s, t) < n and s // math.gcd(s, t) < m
        for (n, s), (m, t) in itertools.combinations(axes, 2)
    )


def overlaps_itself__wrong_3(shape, strides):
    """It stops at the first repeat, which is wrong when a later axis has size 0."""
    slots = [0]
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + i * stride for slot in slots for i in range(size)]
        if len(set(slots)) < len(slots):
            return True
    return False


def dilated_patches__right_1(img, k, stride, dilation):
    """Use each spatial stride twice, once for the grid and once inside a patch."""
    C, H, W = img.shape
    sc, sh, sw = img.stride()
    rows, columns = (len(range(0, n - (k - 1) * dilation, stride)) for n in (H, W))
    strides = (stride * sh, stride * sw, sc, dilation * sh, dilation * sw)
    return img.as_strided((rows, columns, C, k, k), strides)


def dilated_patches__right_2(img, k, stride, dilation):
    """Unfold one axis at a time with as_strided, and then reorder the axes."""
    for axis in (1, 2):
        shape, strides = [*img.shape, k], [*img.stride(), img.stride(axis) * dilation]
        shape[axis] = (shape[axis] - (k - 1) * dilation - 1) // stride + 1
        strides[axis] *= stride
        img = img.as_strided(shape, strides)
    order = (1, 2, 0, 3, 4)
    return img.as_strided([img.size(a) for a in order], [img.stride(a) for a in order])


def dilated_patches__wrong_1(img, k, stride, dilation):
    """It rounds the count of starts down, which drops the last patch for some strides."""
    C, H, W = img.shape
    sc, sh, sw = img.stride()
    rows, columns = ((n - (k - 1) * dilation) // stride for n in (H, W))
    strides = (stride * sh, stride * sw, sc, dilation * sh, dilation * sw)
    return img.as_strided((rows, columns, C, k, k), strides)


def dilated_patches__wrong_2(img, k, stride, dilation):
    """It derives the channel stride from the rows, which fails on a cropped colour image."""
    C, H, W = img.shape
    _, sh, sw = img.stride()
    rows, columns = ((n - (k - 1) * dilation - 1) // stride + 1 for n in (H, W))
    strides = (stride * sh, stride * sw, H * sh, dilation * sh, dilation * sw)
    return img.as_strided((rows, columns, C, k, k), strides)


def dilated_patches__wrong_3(img, k, stride, dilation):
    """It takes k + dilation - 1 as the span, which fails for a dilated k other than 2."""
    C, H, W = img.shape
    sc, sh, sw = img.stride()
    rows, columns = ((n - (k + dilation - 1)) // stride + 1 for n in (H, W))
    strides = (stride * sh, stride * sw, sc, dilation * sh, dilation * sw)
    return img.as_strided((rows, columns, C, k, k), strides)


def _check_request(x, shape, strides, offset):
    """Raise ValueError for the first three conditions of safe_as_strided."""
    if not x.is_contiguous():
        raise ValueError("x is not contiguous")
    if len(shape) != len(strides):
        raise ValueError("shape and strides differ in length")
    if min((*shape, *strides, offset)) < 0:
        raise ValueError("a size, a stride or the offset is negative")


def _last_element(shape, strides, offset):
    """Return the number of the last element of a view that is not empty."""
    return offset + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))


def safe_as_strided__right_1(x, shape, strides, offset):
    """Compare the last element of the view with the size of x."""
    _check_request(x, shape, strides, offset)
    if 0 in shape:
        return x.new_empty(shape)
    if _last_element(shape, strides, offset) >= x.numel():
        raise ValueError("the view reaches outside x")
    return x.as_strided(shape, strides, x.storage_offset() + offset)


def safe_as_strided__right_2(x, shape, strides, offset):
    """Slice the flattened tensor at the offset, and use up its length axis by axis."""
    _check_request(x, shape, strides, offset)
    if math.prod(shape) == 0:
        return x.view(-1)[:0].view(shape)
    room = x.numel() - offset
    for axis, size in enumerate(shape):
        room -= (size - 1) * strides[axis]
    if room < 1:
        raise ValueError("the view reaches outside x")
    return x.view(-1)[offset:].as_strided(shape, strides)


def safe_as_strided__wrong_1(x, shape, strides, offset):
    """It checks against the storage, so it reads past the end of a slice of a longer tensor."""
    _check_request(x, shape, strides, offset)
    if 0 in shape:
        return x.new_empty(shape)
    start = x.storage_offset() + offset
    if _last_element(shape, strides, start) * x.element_size() >= x.untyped_storage().nbytes():
        raise ValueError("the view reaches outside x")
    return x.as_strided(shape, strides, start)


def safe_as_strided__wrong_2(x, shape, strides, offset):
    """It returns early for an empty shape, so a negative stride is then not refused."""
    if 0 in shape and len(shape) == len(strides) and min(shape) >= 0 and x.is_contiguous():
        return x.new_empty(shape)
    _check_request(x, shape, strides, offset)
    if _last_element(shape, strides, offset) >= x.numel():
        raise ValueError("the view reaches outside x")
    return x.as_strided(shape, strides, x.storage_offset() + offset)


def safe_as_strided__wrong_3(x, shape, strides, offset):
    """It checks the bound inside a loop over the axes, so the shape () is never checked."""
    _check_request(x, shape, strides, offset)
    if 0 in shape:
        return x.new_empty(shape)
    last = offset
    for size, stride in zip(shape, strides, strict=True):
        last += (size - 1) * stride
        if last >= x.numel():
            raise ValueError("the view reaches outside x")
    return x.as_strided(shape, strides, x.storage_offset() + offset)


def relative_shift__right_1(scores):
    """Restride if the row stride allows it, and otherwise copy from a view with reversed rows."""
    *lead, T, _ = scores.shape
    *outer, down, right = scores.stride()
    if T == 1:
        return scores
    start = scores.storage_offset()
    if down >= right:
        return scores.as_strided(
            (*lead, T, T), (*outer, down - right, right), start + (T - 1) * right
        )
    upside_down = scores.as_strided(
        (*lead, T, T), (*outer, right - down, right), start + (T - 1) * down
    )
    return upside_down.flip(-2)


def relative_shift__right_2(scores):
    """Anchor the view at a corner slice, and flip it only if its rows would run backwards."""
    T = scores.shape[-2]
    shape = (*scores.shape[:-1], T)
    strides = list(scores.stride())
    skew = strides[-2] - strides[-1] if T > 1 else 0
    strides[-2] = abs(skew)
    corner = scores[..., -1:, :] if skew < 0 else scores[..., T - 1 :]
    out = corner.as_strided(shape, strides)
    return torch.flip(out, [-2]) if skew < 0 else out


def relative_shift__wrong_1(scores):
    """It copies all of the scores when the row stride is smaller than the column stride."""
    *lead, T, _ = scores.shape
    if T == 1:
        return scores
    if scores.stride(-2) < scores.stride(-1):
        scores = scores.contiguous()
    *outer, down, right = scores.stride()
    start = scores.storage_offset() + (T - 1) * right
    return scores.as_strided((*lead, T, T), (*outer, down - right, right), start)


def relative_shift__wrong_2(scores):
    """It copies when the two strides are equal, although a view with stride 0 exists."""
    *lead, T, _ = scores.shape
    *outer, down, right = scores.stride()
    if T == 1:
        return scores
    if down > right:
        return scores[..., T - 1 :].as_strided((*lead, T, T), (*outer, down - right, right))
    return scores[..., -1:, :].as_strided((*lead, T, T), (*outer, right - down, right)).flip(-2)


def relative_shift__wrong_3(scores):
    """It has no case for T = 1, so it copies such scores if the column stride is the larger."""
    *lead, T, _ = scores.shape
    *outer, down, right = scores.stride()
    if down >= right:
        return scores[..., T - 1 :].as_strided((*lead, T, T), (*outer, down - right, right))
    return scores[..., -1:, :].as_strided((*lead, T, T), (*outer, right - down, right)).flip(-2)
