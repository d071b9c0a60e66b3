import itertools
import math

import torch


def slots_of(shape, strides):
    slots = [0]
    for size, stride in zip(shape, strides, strict=True):
        slots = [slot + i * stride for slot in slots for i in range(size)]
    return slots


def features_by_trying(x):
    try:
        return x.view(len(x), -1)
    except RuntimeError:
        return x.contiguous().view(len(x), -1)


def row_major_by_products(shape, strides):
    return math.prod(shape) == 0 or all(
        size == 1 or strides[axis] == math.prod(shape[axis + 1 :])
        for axis, size in enumerate(shape)
    )


def strides_by_stored_order(shape):
    strides, step = [0] * 4, 1
    for axis in (1, 3, 2, 0):
        strides[axis], step = step, step * shape[axis]
    return strides


def zero_by_mask(x, k):
    position = torch.arange(x.numel(), device=x.device).view(x.shape)
    return x.masked_fill_(position % k == 0, 0)


def zero_by_indices(x, k):
    x[torch.unravel_index(torch.arange(0, x.numel(), k), x.shape)] = 0
    return x


def zero_and_copy_back_if_copied(x, k):
    packed = x.contiguous()
    packed.view(-1)[::k] = 0
    x[...] = packed
    return x


def zero_by_put(x, k):
    chosen = torch.arange(0, x.numel(), k, device=x.device)
    return x.put_(chosen, x.new_zeros(len(chosen)))


def runs_from_the_inside(shape, strides):
    runs = []
    for size, stride in reversed(list(zip(shape, strides, strict=True))):
        if runs and stride == runs[0][0] * runs[0][1]:
            runs[0][0] *= size
        elif size > 1:
            runs.insert(0, [size, stride])
    return runs


def runs_by_repeated_merging(shape, strides):
    axes = [axis for axis in zip(shape, strides, strict=True) if axis[0] != 1]
    for n, ((outer, step), (inner, stride)) in enumerate(itertools.pairwise(axes)):
        if step == inner * stride:
            axes[n : n + 2] = [(outer * inner, stride)]
            return runs_by_repeated_merging(*zip(*axes, strict=True))
    return tuple(axes)


def view_by_runs(shape, strides, new_shape):
    runs, result, left, step = runs_from_the_inside(shape, strides), [], 1, 0
    for size in reversed(new_shape):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        result.insert(0, step)
        left, step = left // size, step * size
    return result


def view_by_slots(shape, strides, new_shape):
    slots = slots_of(shape, strides)
    guess = tuple(
        slots[math.prod(new_shape[axis + 1 :])] if size > 1 else 0
        for axis, size in enumerate(new_shape)
    )
    return guess if slots_of(new_shape, guess) == slots else None


def alias_by_strides(x):
    block = 1
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride != block:
            raise ValueError("not dense")
        block *= size
    return x.as_strided((block,), (1,))


def alias_by_trying_every_order(x):
    for order in itertools.permutations(range(x.ndim)):
        if x.permute(order).is_contiguous():
            return x.permute(order).flatten()
    raise ValueError("not dense")


RIGHT = {
    "pack": [
        lambda x: x if x.is_contiguous() else x.new_empty(x.shape).copy_(x),
        lambda x: x if x.is_contiguous() else x.clone(memory_format=torch.contiguous_format),
        lambda x: x.ravel().view(x.shape),
    ],
    "flatten_features": [
        lambda x: x.reshape(x.shape[0], -1),
        features_by_trying,
        torch.nn.Flatten(),
    ],
    "is_row_major": [
        row_major_by_products,
        lambda shape, strides: slots_of(shape, strides) == list(range(math.prod(shape))),
    ],
    "channels_last_strides": [
        strides_by_stored_order,
        lambda shape: (math.prod(shape[1:]), 1, shape[1] * shape[3], shape[1]),
    ],
    "merge_heads": [
        lambda x: x.permute(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1),
        lambda x: torch.einsum("bhtd->bthd", x).flatten(-2),
        lambda x: x.mT.flatten(1, 2).mT,
    ],
    "pixel_rows": [
        lambda x: x.movedim(1, -1).reshape(-1, x.shape[1]),
        lambda x: x.transpose(0, 1).flatten(1).t(),
    ],
    "zero_every_": [zero_by_mask, zero_by_indices, zero_and_copy_back_if_copied, zero_by_put],
    "find_runs": [runs_from_the_inside, runs_by_repeated_merging],
    "view_strides": [view_by_runs, view_by_slots],
    "flat_alias": [alias_by_strides, alias_by_trying_every_order],
}
