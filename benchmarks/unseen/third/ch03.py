"""Answers to assignment 03, written and labelled by a model from the statements alone."""

import math

import torch


def _runs(shape, strides):
    """Return the merged (size, stride) pairs, as a student's own find_runs would."""
    runs = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            size *= runs.pop()[0]
        runs.append((size, stride))
    return runs


def pack__right_1(x):
    """Call contiguous."""
    return x.contiguous()


def pack__right_2(x):
    """Return an alias of a contiguous input, and otherwise fill a new tensor."""
    if x.is_contiguous():
        return x[...]
    return x.new_empty(x.shape).copy_(x)


def pack__wrong_1(x):
    """Flattens and restores the shape, which leaves the gaps in an evenly stepped input."""
    return x.reshape(-1).view(x.shape)


def pack__wrong_2(x):
    """Compares the strides of size-1 axes too, so it copies a transposed single row."""
    wanted = tuple(math.prod(x.shape[a + 1 :]) for a in range(x.dim()))
    return x if x.stride() == wanted else x.clone(memory_format=torch.contiguous_format)


def pack__wrong_3(x):
    """Clones before it calls contiguous, which copies a transposed input twice."""
    return x if x.is_contiguous() else x.clone().contiguous()


def flatten_features__right_1(x):
    """Flatten every axis after the first."""
    return x.flatten(1)


def flatten_features__right_2(x):
    """Try a view, and fill a new tensor if the view raises."""
    try:
        return x.view(len(x), -1)
    except RuntimeError:
        out = x.new_empty(len(x), math.prod(x.shape[1:]))
        out.view(x.shape).copy_(x)
        return out


def flatten_features__wrong_1(x):
    """Calls contiguous first, which copies a stepped batch that has a view."""
    return x.contiguous().view(x.shape[0], -1)


def flatten_features__wrong_2(x):
    """Flattens the batch axis too, which copies when only the samples have gaps between them."""
    return x.reshape(-1).view(x.shape[0], -1)


def flatten_features__wrong_3(x):
    """Uses view alone, which raises for a channels_last input."""
    return x.view(x.shape[0], -1)


def is_row_major__right_1(shape, strides):
    """Walk from the last axis, and skip the axes of size 1."""
    if 0 in shape:
        return True
    expected = 1
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def is_row_major__right_2(shape, strides):
    """Compare how far each axis reaches with how far it would reach in row-major order."""
    reach = [(n - 1) * s for n, s in zip(shape, strides, strict=True)]
    wanted = [(n - 1) * math.prod(shape[a + 1 :]) for a, n in enumerate(shape)]
    return math.prod(shape) == 0 or reach == wanted


def is_row_major__wrong_1(shape, strides):
    """Forgets that a tensor with no elements is contiguous whatever its strides are."""
    return all(n <= 1 or strides[a] == math.prod(shape[a + 1 :]) for a, n in enumerate(shape))


def is_row_major__wrong_2(shape, strides):
    """Takes the next stride from a size-1 axis, so an unusual stride there gives a wrong answer."""
    if 0 in shape:
        return True
    expected = 1
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if size != 1 and stride != expected:
            return False
        expected = size * stride
    return True


def is_row_major__wrong_3(shape, strides):
    """Checks only the order and the total span, so it accepts some overlapping windows."""
    if 0 in shape:
        return True
    axes = [(n, s) for n, s in zip(shape, strides, strict=True) if n > 1]
    steps = [s for _, s in axes]
    span = 1 + sum((n - 1) * s for n, s in axes)
    return steps == sorted(steps, reverse=True) and span == math.prod(shape)


def channels_last_strides__right_1(shape):
    """Write the four strides out."""
    _, c, h, w = shape
    return (h * w * c, 1, w * c, c)


def channels_last_strides__right_2(shape):
    """Visit the axes from the innermost, and leave 0 for those of size 1."""
    strides = [0, 0, 0, 0]
    step = 1
    for axis in (1, 3, 2, 0):
        if shape[axis] > 1:
            strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def channels_last_strides__wrong_1(shape):
    """Uses the height in the row stride, which is wrong unless the picture is square."""
    _, c, h, w = shape
    return (h * w * c, 1, h * c, c)


def channels_last_strides__wrong_2(shape):
    """Keys the strides by size, which fails when two axes have the same size."""
    n, c, h, w = shape
    stride_of = {n: h * w * c, h: w * c, w: c, c: 1}
    return tuple(stride_of[size] for size in shape)


def channels_last_strides__wrong_3(shape):
    """Returns row-major strides when either H or W is 1, although that needs both to be 1."""
    _, c, h, w = shape
    if c == 1 or h == 1 or w == 1:
        return (c * h * w, h * w, w, 1)
    return (h * w * c, 1, w * c, c)


def merge_heads__right_1(x):
    """Swap the heads with the tokens, and flatten the last two axes."""
    return x.transpose(1, 2).flatten(2)


def merge_heads__right_2(x):
    """Merge the heads and features in front of the tokens, and transpose the result."""
    b, h, t, d = x.shape
    return x.permute(0, 1, 3, 2).reshape(b, h * d, t).mT


def merge_heads__wrong_1(x):
    """Calls contiguous first, which copies heads that came from a slice of a fused projection."""
    b, h, t, d = x.shape
    return x.transpose(1, 2).contiguous().view(b, t, h * d)


def merge_heads__wrong_2(x):
    """Concatenates the heads, which copies even the output of split_heads."""
    return torch.cat(x.unbind(1), dim=-1)


def merge_heads__wrong_3(x):
    """Merges the batch with the tokens on the way, which copies an input that is sliced in time."""
    b, h, t, d = x.shape
    return x.transpose(1, 2).reshape(b * t, h * d).view(b, t, h * d)


def pixel_rows__right_1(x):
    """Move the channels last, and reshape."""
    return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])


def pixel_rows__right_2(x):
    """Make one row for each channel, and transpose the result."""
    return x.transpose(0, 1).flatten(1).t()


def pixel_rows__wrong_1(x):
    """Flattens the pixels first, which copies a batch of cropped images twice."""
    return x.flatten(2).transpose(1, 2).reshape(-1, x.shape[1])


def pixel_rows__wrong_2(x):
    """Swaps the channels with the width, which is wrong when both H and W exceed 1."""
    return x.transpose(1, 3).reshape(-1, x.shape[1])


def pixel_rows__wrong_3(x):
    """Converts to channels_last first, which copies a single image that has a view."""
    y = x.contiguous(memory_format=torch.channels_last)
    return y.permute(0, 2, 3, 1).reshape(-1, x.shape[1])


def zero_every___right_1(x, k):
    """Edit a flat copy, and copy it back."""
    flat = x.flatten().clone()
    flat[::k] = 0
    return x.copy_(flat.view(x.shape))


def zero_every___right_2(x, k):
    """Write zeros with put_, which counts the elements in reading order."""
    index = torch.arange(0, x.numel(), k, device=x.device)
    return x.put_(index, x.new_zeros(index.shape))


def zero_every___wrong_1(x, k):
    """Builds the mask with zeros_like and reshape, so it stays empty for a transposed input."""
    mask = torch.zeros_like(x, dtype=torch.bool)
    mask.reshape(-1)[::k] = True
    return x.masked_fill_(mask, 0)


def zero_every___wrong_2(x, k):
    """Rounds the number of zeros down, so it misses the last one unless k divides the size."""
    index = torch.arange(x.numel() // k, device=x.device) * k
    x[torch.unravel_index(index, x.shape)] = 0
    return x


def zero_every___wrong_3(x, k):
    """Points x at an edited copy, so the storage of a transposed input keeps its old values."""
    flat = x.reshape(-1)
    flat[::k] = 0
    x.data = flat.view(x.shape)
    return x


def find_runs__right_1(shape, strides):
    """Merge each axis into the run before it where the rule allows."""
    runs = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            size *= runs.pop()[0]
        runs.append((size, stride))
    return runs


def find_runs__right_2(shape, strides):
    """Find the boundaries at which neighbours cannot merge, and cut the axes there."""
    axes = [(n, s) for n, s in zip(shape, strides, strict=True) if n != 1]
    runs = []
    start = 0
    for end in range(1, len(axes) + 1):
        if end == len(axes) or axes[end - 1][1] != math.prod(axes[end]):
            runs.append((math.prod(n for n, _ in axes[start:end]), axes[end - 1][1]))
            start = end
    return runs


def find_runs__wrong_1(shape, strides):
    """Never merges a stride of 0, so two expanded neighbours stay separate."""
    runs = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if runs and stride and runs[-1][1] == size * stride:
            size *= runs.pop()[0]
        runs.append((size, stride))
    return runs


def find_runs__wrong_2(shape, strides):
    """Moves on after each merge, so three axes that all merge give two runs."""
    runs = [(n, s) for n, s in zip(shape, strides, strict=True) if n != 1]
    i = 0
    while i < len(runs) - 1:
        (outer, outer_stride), (inner, stride) = runs[i : i + 2]
        if outer_stride == inner * stride:
            runs[i : i + 2] = [(outer * inner, stride)]
        i += 1
    return runs


def find_runs__wrong_3(shape, strides):
    """Tests the rule with floor division, so it merges rows that have a small gap between them."""
    runs = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if runs and runs[-1][1] // size == stride:
            size *= runs.pop()[0]
        runs.append((size, stride))
    return runs


def view_strides__right_1(shape, strides, new_shape):
    """Find the runs, and divide them among the new axes from the outermost."""
    runs = _runs(shape, strides)
    result = []
    left, stride = 1, 1
    for size in new_shape:
        if left == 1 and size > 1:
            left, stride = runs.pop(0)
        if left % size:
            return None
        left //= size
        result.append(left * stride)
    return tuple(result)


def view_strides__right_2(shape, strides, new_shape):
    """Require a new boundary at every gap, and read each stride from the slot of one element."""
    boundaries = [math.prod(new_shape[a + 1 :]) for a in range(len(new_shape))]
    runs = _runs(shape, strides)
    if any(math.prod(n for n, _ in runs[a:]) not in boundaries for a in range(1, len(runs))):
        return None
    result = []
    for position in boundaries:
        slot = 0
        for size, stride in reversed(runs):
            position, i = divmod(position, size)
            slot += i * stride
        result.append(slot)
    return tuple(result)


def view_strides__wrong_1(shape, strides, new_shape):
    """Takes the next run even for a size-1 axis, which raises when the new shape ends in 1."""
    runs = _runs(shape, strides)
    result = []
    left, stride = 1, 1
    for size in new_shape:
        if left == 1:
            left, stride = runs.pop(0)
        if left % size:
            return None
        left //= size
        result.append(left * stride)
    return tuple(result)


def view_strides__wrong_2(shape, strides, new_shape):
    """Assumes that the last run has stride 1, which fails on a stepped or permuted layout."""
    runs = _runs(shape, strides)
    result = []
    left, stride = 1, 1
    for size in new_shape:
        if left == 1 and size > 1:
            left, stride = runs.pop(0)
        if left % size:
            return None
        left //= size
        result.append(left * stride if runs else left)
    return tuple(result)


def view_strides__wrong_3(shape, strides, new_shape):
    """Checks only the last element, so it accepts some reshapes of overlapping or permuted axes."""

    def slot_at(position):
        slot = 0
        for size, stride in zip(shape[::-1], strides[::-1], strict=True):
            position, i = divmod(position, size)
            slot += i * stride
        return slot

    result = tuple(slot_at(math.prod(new_shape[a + 1 :])) for a in range(len(new_shape)))
    last = sum((n - 1) * s for n, s in zip(new_shape, result, strict=True))
    return result if last == slot_at(math.prod(shape) - 1) else None


def flat_alias__right_1(x):
    """Check the axes in order of stride, and view the block."""
    expected = 1
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride != expected:
            raise ValueError("The elements do not fill one block.")
        expected *= size
    return x.as_strided((x.numel(),), (1,))


def flat_alias__right_2(x):
    """Permute the axes into storage order, and ask whether the result is contiguous."""
    ordered = x.permute(sorted(range(x.dim()), key=x.stride, reverse=True))
    if not ordered.is_contiguous():
        raise ValueError("The elements do not fill one block.")
    return ordered.view(-1)


def flat_alias__wrong_1(x):
    """Compares only the span with the count, so it accepts a layout with both gaps and overlaps."""
    span = 1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True))
    if span != x.numel():
        raise ValueError("The elements do not fill one block.")
    return x.as_strided((span,), (1,))


def flat_alias__wrong_2(x):
    """Checks size-1 axes too, so it refuses a single row that was cut from a wider matrix."""
    expected = 1
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if stride != expected:
            raise ValueError("The elements do not fill one block.")
        expected *= size
    return x.as_strided((x.numel(),), (1,))


def flat_alias__wrong_3(x):
    """Trusts view to find gaps, so it accepts an evenly stepped input."""
    ordered = x.permute(sorted(range(x.dim()), key=x.stride, reverse=True))
    try:
        return ordered.view(-1)
    except RuntimeError as error:
        raise ValueError("The elements do not fill one block.") from error
