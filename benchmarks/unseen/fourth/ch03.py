"""Answers to assignment 03, written and labelled by a model from the statements alone."""

import itertools
import math

import torch


def _row_major(shape):
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _long_axes(shape, strides):
    return [(n, s) for n, s in zip(shape, strides, strict=True) if n != 1]


def pack__right_1(x):
    """Lets contiguous() decide whether to copy."""
    return x.contiguous()


def pack__right_2(x):
    """Returns a new view with standard strides if it can, and otherwise fills a new tensor."""
    if x.is_contiguous():
        return x.as_strided(x.shape, _row_major(x.shape))
    return x.new_empty(x.shape).copy_(x)


def pack__wrong_1(x):
    """Relies on reshape to copy, but an evenly stepped tensor flattens without a copy."""
    return x.reshape(-1).view(x.shape)


def pack__wrong_2(x):
    """Compares all the strides, so it copies when only a size-1 axis has an unusual stride."""
    if x.stride() == _row_major(x.shape):
        return x
    return x.clone(memory_format=torch.contiguous_format)


def pack__wrong_3(x):
    """Treats a last stride of 1 as row-major, and misses gaps between the rows."""
    return x if x.dim() == 0 or x.stride(-1) == 1 else x.contiguous()


def flatten_features__right_1(x):
    """Flattens the three last axes."""
    return x.flatten(1)


def flatten_features__right_2(x):
    """Tries view, and otherwise copies once into a column-major result."""
    try:
        return x.view(len(x), -1)
    except RuntimeError:
        return x.permute(1, 2, 3, 0).contiguous().view(-1, len(x)).t()


def flatten_features__wrong_1(x):
    """Makes x contiguous first, which copies a slice of the channels that has a view."""
    return x.contiguous().view(len(x), -1)


def flatten_features__wrong_2(x):
    """Squeezes away pooled axes, which also removes a batch axis of size 1."""
    return x.squeeze().flatten(1)


def flatten_features__wrong_3(x):
    """Flattens the batch axis too, which copies when there are gaps between the samples."""
    return x.reshape(-1).view(len(x), -1)


def is_row_major__right_1(shape, strides):
    """Compares the stride of each long axis with the product of the later sizes."""
    axes = zip(shape, strides, _row_major(shape), strict=True)
    return 0 in shape or all(n == 1 or s == expected for n, s, expected in axes)


def is_row_major__right_2(shape, strides):
    """Checks that a step on each axis lands just after the last slot of the inner axes."""
    if math.prod(shape) == 0:
        return True
    reach = 0
    for size, stride in reversed(_long_axes(shape, strides)):
        if stride != reach + 1:
            return False
        reach += (size - 1) * stride
    return True


def is_row_major__wrong_1(shape, strides):
    """Forgets that torch calls every empty tensor contiguous."""
    axes = zip(shape, strides, _row_major(shape), strict=True)
    return all(n <= 1 or s == expected for n, s, expected in axes)


def is_row_major__wrong_2(shape, strides):
    """Computes the next expected stride from a size-1 axis, whose stride can be anything."""
    if 0 in shape:
        return True
    expected = 1
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if size != 1 and stride != expected:
            return False
        expected = size * stride
    return True


def is_row_major__wrong_3(shape, strides):
    """Checks that the axes merge, but not that the innermost stride is 1."""
    pairs = itertools.pairwise(_long_axes(shape, strides))
    return 0 in shape or all(outer == n * s for (_, outer), (n, s) in pairs)


def channels_last_strides__right_1(shape):
    """Writes down the four products."""
    _, c, h, w = shape
    return h * w * c, 1, w * c, c


def channels_last_strides__right_2(shape):
    """Visits the axes from the innermost, and leaves the stride of size-1 axes at 0."""
    strides, step = [0] * 4, 1
    for axis in (1, 3, 2, 0):
        if shape[axis] > 1:
            strides[axis] = step
            step *= shape[axis]
    return tuple(strides)


def channels_last_strides__wrong_1(shape):
    """Uses the height in the row stride, which is right only for square images."""
    _, c, h, w = shape
    return h * w * c, 1, h * c, c


def channels_last_strides__wrong_2(shape):
    """Assumes that the formats agree when H or W is 1, but both must be 1."""
    _, c, h, w = shape
    if 1 in (c, h, w):
        return _row_major(shape)
    return h * w * c, 1, w * c, c


def channels_last_strides__wrong_3(shape):
    """Uses break in place of continue at a size-1 axis, so the outer strides stay at 1."""
    strides, step = [1] * 4, 1
    for axis in (1, 3, 2, 0):
        if shape[axis] == 1:
            break
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def merge_heads__right_1(x):
    """Moves the heads next to the features, and flattens those two axes."""
    return x.transpose(1, 2).flatten(2)


def merge_heads__right_2(x):
    """Merges the heads in front of the tokens, and transposes the view or the copy."""
    b, h, t, d = x.shape
    return x.mT.reshape(b, h * d, t).mT


def merge_heads__wrong_1(x):
    """Calls contiguous(), which copies the heads of a sliced tensor although a view exists."""
    return x.transpose(1, 2).contiguous().flatten(2)


def merge_heads__wrong_2(x):
    """Skips the transpose if any axis has size 1, which is wrong when that axis is d."""
    b, h, t, d = x.shape
    if 1 not in (h, t, d):
        x = x.transpose(1, 2)
    return x.reshape(b, t, h * d)


def merge_heads__wrong_3(x):
    """Also merges the batch and token axes, which can force a copy that is not needed."""
    b, h, t, d = x.shape
    return x.transpose(1, 2).reshape(b * t, h * d).view(b, t, h * d)


def pixel_rows__right_1(x):
    """Moves the channels last, and flattens the other axes."""
    return x.movedim(1, -1).flatten(0, 2)


def pixel_rows__right_2(x):
    """Builds one row for each channel, and transposes the view or the copy."""
    return x.transpose(0, 1).flatten(1).t()


def pixel_rows__wrong_1(x):
    """Merges the pixels and then the batch, which copies a cropped batch twice."""
    return x.flatten(2).transpose(1, 2).reshape(-1, x.shape[1])


def pixel_rows__wrong_2(x):
    """Converts to channels_last, which copies a single image although a view exists."""
    y = x.contiguous(memory_format=torch.channels_last)
    return y.permute(0, 2, 3, 1).view(-1, x.shape[1])


def pixel_rows__wrong_3(x):
    """Swaps the channels with the columns, so the pixels go column by column."""
    return x.transpose(1, 3).reshape(-1, x.shape[1])


def _every(x, k):
    return (torch.arange(x.numel(), device=x.device) % k == 0).view(x.shape)


def zero_every___right_1(x, k):
    """Fills through a mask that is built in reading order."""
    return x.masked_fill_(_every(x, k), 0)


def zero_every___right_2(x, k):
    """Uses put_, which counts the elements in reading order for any layout."""
    index = torch.arange(0, x.numel(), k, device=x.device)
    return x.put_(index, x.new_zeros(index.shape))


def zero_every___wrong_1(x, k):
    """Points x at the edited copy, so the original storage does not change."""
    flat = x.reshape(-1)
    flat[::k] = 0
    x.data = flat.view(x.shape)
    return x


def zero_every___wrong_2(x, k):
    """Computes the slots from the strides, but leaves out the storage offset."""
    index = torch.unravel_index(torch.arange(0, x.numel(), k, device=x.device), x.shape)
    slots = sum(i * stride for i, stride in zip(index, x.stride(), strict=True))
    storage = x.as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
    storage[slots] = 0
    return x


def zero_every___wrong_3(x, k):
    """Passes 0.0 to where, which promotes int64 data to float32 and rounds it."""
    return x.copy_(torch.where(_every(x, k), 0.0, x))


def _merge(axes, can_merge):
    runs = []
    for size, stride in axes:
        if runs and can_merge(runs[-1][1], size, stride):
            size *= runs.pop()[0]
        runs.append((size, stride))
    return runs


def _merge_rule(outer, size, stride):
    return outer == size * stride


def _runs(shape, strides):
    return _merge(_long_axes(shape, strides), _merge_rule)


def find_runs__right_1(shape, strides):
    """Merges each long axis into the previous run where the rule allows it."""
    return _runs(shape, strides)


def find_runs__right_2(shape, strides):
    """Groups the axes by stride times the product of the sizes so far, which a run keeps."""
    keyed, count = [], 1
    for size, stride in _long_axes(shape, strides):
        count *= size
        keyed.append((stride * count, size, stride))
    groups = [list(group) for _, group in itertools.groupby(keyed, key=lambda axis: axis[0])]
    return [(math.prod(axis[1] for axis in group), group[-1][2]) for group in groups]


def find_runs__wrong_1(shape, strides):
    """Tests the rule with floor division, which also accepts a small gap between the rows."""
    return _merge(_long_axes(shape, strides), lambda outer, n, s: outer // n == s)


def find_runs__wrong_2(shape, strides):
    """Never merges axes of stride 0."""
    return _merge(_long_axes(shape, strides), lambda outer, n, s: s > 0 and outer == n * s)


def find_runs__wrong_3(shape, strides):
    """Merges pairs in one pass, so it leaves three mergeable axes as two runs."""
    axes, runs = _long_axes(shape, strides), []
    while axes:
        size, stride = axes.pop(0)
        if axes and stride == axes[0][0] * axes[0][1]:
            inner, stride = axes.pop(0)
            size *= inner
        runs.append((size, stride))
    return runs


def _split_runs(runs, new_shape):
    runs, result = list(runs), []
    left = stride = 1
    for size in new_shape:
        if left == 1 and size > 1:
            left, stride = runs.pop(0)
        if left % size:
            return None
        left //= size
        result.append(left * stride)
    return tuple(result)


def view_strides__right_1(shape, strides, new_shape):
    """Splits each run into new axes, from the outside in."""
    return _split_runs(_runs(shape, strides), new_shape)


def view_strides__right_2(shape, strides, new_shape):
    """Requires a new axis to end at each break, and reads each stride from one slot."""
    axes = _long_axes(shape, strides)
    blocks = _row_major([size for size, _ in axes])
    new_blocks = _row_major(new_shape)
    for i in range(len(axes) - 1):
        if axes[i][1] != math.prod(axes[i + 1]) and blocks[i] not in new_blocks:
            return None
    return tuple(
        sum(position // block % n * s for (n, s), block in zip(axes, blocks, strict=True))
        for position in new_blocks
    )


def view_strides__wrong_1(shape, strides, new_shape):
    """Drops size-1 axes after merging, so such an axis can break a run in two."""
    runs = _merge(zip(shape, strides, strict=True), _merge_rule)
    return _split_runs([run for run in runs if run[0] > 1], new_shape)


def view_strides__wrong_2(shape, strides, new_shape):
    """Never merges axes of stride 0, so it refuses to flatten an expanded scalar."""
    runs = _merge(_long_axes(shape, strides), lambda outer, n, s: s > 0 and outer == n * s)
    return _split_runs(runs, new_shape)


def view_strides__wrong_3(shape, strides, new_shape):
    """Returns row-major strides for a single run, although that run may be stepped."""
    runs = _runs(shape, strides)
    return _row_major(new_shape) if len(runs) <= 1 else _split_runs(runs, new_shape)


def _require_dense(axes):
    expected = 1
    for size, stride in sorted(axes, key=lambda axis: axis[1]):
        if stride != expected:
            raise ValueError("The elements leave a gap or share a slot.")
        expected *= size


def flat_alias__right_1(x):
    """Checks the long axes in order of stride, and then takes the block with as_strided."""
    _require_dense(_long_axes(x.shape, x.stride()))
    return x.as_strided((x.numel(),), (1,))


def flat_alias__right_2(x):
    """Permutes the axes into storage order, where a dense tensor must be contiguous."""
    y = x.permute(sorted(range(x.dim()), key=x.stride, reverse=True))
    if not y.is_contiguous():
        raise ValueError("The elements leave a gap or share a slot.")
    return y.view(-1)


def flat_alias__wrong_1(x):
    """Compares the span with the element count, so a gap and an overlap can cancel."""
    span = 1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride(), strict=True))
    if span != x.numel():
        raise ValueError("The elements leave a gap or share a slot.")
    return x.as_strided((span,), (1,))


def flat_alias__wrong_2(x):
    """Also checks the strides of size-1 axes, and so rejects some dense tensors."""
    _require_dense(zip(x.shape, x.stride(), strict=True))
    return x.as_strided((x.numel(),), (1,))


def flat_alias__wrong_3(x):
    """Accepts whatever view can flatten, including an evenly stepped tensor."""
    y = x.permute(sorted(range(x.dim()), key=x.stride, reverse=True))
    try:
        return y.view(-1)
    except RuntimeError as error:
        raise ValueError("The elements leave a gap or share a slot.") from error
