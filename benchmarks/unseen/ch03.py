"""Model-written and model-labelled answers, made from the statements alone."""

import itertools
import math

import einops
import torch


def _runs(shape, strides):
    runs = []
    for size, stride in zip(shape, strides):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        else:
            runs.append((size, stride))
    return runs


def _slots(shape, strides):
    indices = itertools.product(*map(range, shape))
    return [sum(i * s for i, s in zip(index, strides)) for index in indices]


def pack__right_1(x):
    """Right: contiguous() copies only when it must."""
    return x.contiguous()


def pack__right_2(x):
    """Right: ravel gives a packed vector, copying only if x is not packed."""
    return x.ravel().view(x.shape)


def pack__wrong_1(x):
    """Wrong: an evenly stepped tensor flattens as a view, and so stays unpacked."""
    return x.reshape(-1).view(x.shape)


def flatten_features__right_1(x):
    """Right: flatten is a view where possible, and otherwise one copy."""
    return x.flatten(1)


def flatten_features__right_2(x):
    """Right: tries the view, and falls back on one packed copy."""
    try:
        return x.view(len(x), -1)
    except RuntimeError:
        return x.new_empty(x.shape).copy_(x).view(len(x), -1)


def flatten_features__wrong_1(x):
    """Wrong: flattening the batch too copies a batch-stepped input that has a view."""
    return x.flatten().view(x.shape[0], -1)


def is_row_major__right_1(shape, strides):
    """Right: empty tensors are contiguous, and size-1 axes do not count."""
    if 0 in shape:
        return True
    return all(n == 1 or strides[a] == math.prod(shape[a + 1 :]) for a, n in enumerate(shape))


def is_row_major__right_2(shape, strides):
    """Right: contiguous means empty, or at most one run, of stride 1."""
    return math.prod(shape) == 0 or [s for _, s in _runs(shape, strides)] in ([], [1])


def is_row_major__wrong_1(shape, strides):
    """Wrong: skips size-0 axes, but still checks the others of an empty tensor."""
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size > 1:
            if stride != expected:
                return False
            expected *= size
    return True


def channels_last_strides__right_1(shape):
    """Right: the strides of NHWC, listed in NCHW order."""
    _, c, h, w = shape
    return (h * w * c, 1, w * c, c)


def channels_last_strides__right_2(shape):
    """Right: walks the axes from fastest to slowest, leaving 0 on size-1 axes."""
    strides, step = [0] * 4, 1
    for axis in (1, 3, 2, 0):
        if shape[axis] > 1:
            strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def channels_last_strides__wrong_1(shape):
    """Wrong: steps down a row by H * C, which is right only for square images."""
    _, c, h, w = shape
    return (h * w * c, 1, h * c, c)


def merge_heads__right_1(x):
    """Right: transposes, then reshapes lazily."""
    return x.transpose(1, 2).flatten(2)


def merge_heads__right_2(x):
    """Right: einops does one permute and one lazy reshape."""
    return einops.rearrange(x, "b h t d -> b t (h d)")


def merge_heads__wrong_1(x):
    """Wrong: cat always copies, even where a view exists."""
    return torch.cat(x.unbind(1), dim=-1)


def pixel_rows__right_1(x):
    """Right: one permutation and one lazy reshape."""
    return x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])


def pixel_rows__right_2(x):
    """Right: flattens lazily behind the channel axis, then transposes."""
    return x.transpose(0, 1).flatten(1).t()


def pixel_rows__wrong_1(x):
    """Wrong: copies twice for a batch of cropped or transposed images."""
    return x.flatten(2).transpose(1, 2).reshape(-1, x.shape[1])


def zero_every___right_1(x, k):
    """Right: fills in place through a mask built in reading order."""
    mask = torch.arange(x.numel(), device=x.device).view(x.shape) % k == 0
    return x.masked_fill_(mask, 0)


def zero_every___right_2(x, k):
    """Right: unravels the flat positions and assigns through them."""
    x[torch.unravel_index(torch.arange(0, x.numel(), k, device=x.device), x.shape)] = 0
    return x


def zero_every___wrong_1(x, k):
    """Wrong: set_ moves x to a new storage, and leaves the memory it viewed unchanged."""
    packed = x.contiguous()
    packed.view(-1)[::k] = 0
    return x if packed is x else x.set_(packed)


def find_runs__right_1(shape, strides):
    """Right: merges from the outside in, skipping size-1 axes."""
    return _runs(shape, strides)


def find_runs__right_2(shape, strides):
    """Right: finds where the merge rule fails, and multiplies between those cuts."""
    axes = [(n, s) for n, s in zip(shape, strides) if n != 1]
    cuts = [i for i, (n, s) in enumerate(axes) if i == 0 or axes[i - 1][1] != n * s]
    groups = [axes[a:b] for a, b in zip(cuts, cuts[1:] + [len(axes)])]
    return [(math.prod(n for n, _ in group), group[-1][1]) for group in groups]


def find_runs__wrong_1(shape, strides):
    """Wrong: never merges two stride-0 axes, though the merge rule allows it."""
    runs = []
    for size, stride in zip(shape, strides):
        if size == 1:
            continue
        if runs and stride > 0 and runs[-1][1] / stride == size:
            runs[-1] = (runs[-1][0] * size, stride)
        else:
            runs.append((size, stride))
    return runs


def view_strides__right_1(shape, strides, new_shape):
    """Right: cuts each run into new axes, from the inside out."""
    runs, out = _runs(shape, strides), []
    left, step = 1, 1
    for size in reversed(new_shape):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        out.append(step)
        left, step = left // size, step * size
    return tuple(reversed(out))


def view_strides__right_2(shape, strides, new_shape):
    """Right: reads candidate strides off the list of slots, and verifies them."""
    slots = _slots(shape, strides)
    new = tuple(
        slots[math.prod(new_shape[a + 1 :])] if n > 1 else 1 for a, n in enumerate(new_shape)
    )
    return new if _slots(new_shape, new) == slots else None


def view_strides__wrong_1(shape, strides, new_shape):
    """Wrong: keeps size-1 axes, whose arbitrary strides then break a legal merge."""
    runs = []
    for size, stride in zip(shape, strides):
        if runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        else:
            runs.append((size, stride))
    out, left, step = [], 1, 1
    for size in reversed(new_shape):
        while left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        out.append(step)
        left, step = left // size, step * size
    return tuple(reversed(out))


def flat_alias__right_1(x):
    """Right: sorted by stride, each real axis must step over all those before it."""
    expected = 1
    for stride, size in sorted(zip(x.stride(), x.shape)):
        if size > 1 and stride != expected:
            raise ValueError("the elements do not fill a block")
        expected *= size
    return x.as_strided((x.numel(),), (1,), x.storage_offset())


def flat_alias__right_2(x):
    """Right: x is dense exactly if sorting its axes by stride makes it contiguous."""
    y = x.permute(sorted(range(x.ndim), key=x.stride, reverse=True))
    if not y.is_contiguous():
        raise ValueError("gap or overlap")
    return y.view(-1)


def flat_alias__wrong_1(x):
    """Wrong: checks only the span, in which a gap and an overlap can cancel."""
    span = 1 + sum((n - 1) * s for n, s in zip(x.shape, x.stride()))
    if span != x.numel() or any(n > 1 and s == 0 for n, s in zip(x.shape, x.stride())):
        raise ValueError("gap or overlap")
    return x.as_strided((span,), (1,))
