import math

import torch
import torch.nn.functional as F

CL = torch.channels_last


def brighten_within_a_byte(img, amount):
    return img.clamp(max=255 - amount) + amount if amount > 0 else img.clamp(min=-amount) - -amount


def dtype_by_cases(a, b):
    kinds = [
        ["bool"],
        ["uint8", "int8", "int32", "int64"],
        ["float16", "bfloat16", "float32", "float64"],
    ]
    first, second = (next(n for n, kind in enumerate(kinds) if x[0] in kind) for x in (a, b))
    if first != second:
        return a[0] if first > second else b[0]
    if a[1] != b[1]:
        return a[0] if a[1] == "tensor" or b[1] == "number" else b[0]
    if {a[0], b[0]} == {"uint8", "int8"}:
        return "int16"
    if {a[0], b[0]} == {"float16", "bfloat16"}:
        return "float32"
    return max(a[0], b[0], key=kinds[first].index)


def dtype_by_recursion(a, b):
    (first, form), (second, other_form) = a, b
    if form != other_form:
        if form == "number" or other_form == "tensor":
            return dtype_by_recursion(b, a)
        if ("float" in first, "int" in first) >= ("float" in second, "int" in second):
            return first
    order = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    pair = tuple(sorted([first, second], key=order.index))
    return {("uint8", "int8"): "int16", ("float16", "bfloat16"): "float32"}.get(pair, pair[1])


def overlap_by_inclusion(a, b):
    both = int(torch.count_nonzero(a * b))
    return both, int(a.count_nonzero()) + int(b.count_nonzero()) - both


def overlap_holding_both(a, b):
    both, either = torch.logical_and(a, b), a + b
    return [both.count_nonzero().item(), either.count_nonzero().item()]


def prune_by_assignment(weight, keep):
    weight[~keep] = 0
    return weight


def energy_by_running_sum(x, size, hop):
    sums = F.pad(x.double().square().cumsum(0), (1, 0))
    return ((sums[size:] - sums[:-size])[::hop] / size).float()


def energy_by_convolution(x, size, hop):
    squares = x.float().square().view(1, 1, -1)
    return F.conv1d(squares, squares.new_ones(1, 1, size), stride=hop).flatten() / size


def field_by_trying(raw, start, dtype, shape):
    field = raw.narrow(0, start, torch.Size(shape).numel() * dtype.itemsize)
    try:
        return field.view(dtype).reshape(shape)
    except RuntimeError:
        return field.clone().view(dtype).reshape(shape)


def field_by_address(raw, start, dtype, shape):
    field = raw[start:][: math.prod(shape) * dtype.itemsize].contiguous()
    if field.data_ptr() % dtype.itemsize == 0:
        return field.view(dtype).view(shape)
    out = raw.new_empty(shape, dtype=dtype)
    out.view(-1).view(torch.uint8).copy_(field)
    return out


def pack_in_int16(q):
    low, high = q[:, ::2].short() % 16, q[:, 1::2].short() % 16
    return (low + 16 * high).to(torch.uint8)


def pack_by_unbinding(q):
    low, high = (q.to(torch.uint8) & 0xF).reshape(len(q), -1, 2).unbind(-1)
    return low + high * 16


def shuffle_into_the_result(x, groups):
    out = torch.empty_like(x, memory_format=CL)
    out.unflatten(1, (-1, groups)).copy_(x.unflatten(1, (groups, -1)).transpose(1, 2))
    return out


def shuffle_by_index(x, groups):
    order = torch.arange(x.shape[1], device=x.device).view(groups, -1).t().flatten()
    return x.movedim(1, -1)[..., order].contiguous().movedim(-1, 1)


def shuffle_by_reshape(x, groups):
    n, c, h, w = x.shape
    mixed = x.permute(0, 2, 3, 1).reshape(n, h, w, groups, -1).mT.reshape(n, h, w, c)
    return mixed.permute(0, 3, 1, 2).contiguous(memory_format=CL)


def norm_in_place(x, weight, bias, eps):
    variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
    out = x.contiguous(memory_format=CL) - mean
    out *= (variance + eps).rsqrt()
    return out.mul_(weight.view(-1, 1, 1)).add_(bias.view(-1, 1, 1))


def norm_of_rows(x, weight, bias, eps):
    n, c, h, w = x.shape
    rows = F.layer_norm(x.movedim(1, -1).reshape(-1, c), [c], eps=eps)
    return rows.mul_(weight).add_(bias).view(n, h, w, c).movedim(-1, 1)


def linear_group_by_group(x, packed, scales):
    out, count = x.new_zeros(len(x), len(packed)), scales.shape[1]
    for g, (inputs, bits) in enumerate(zip(x.chunk(count, 1), packed.chunk(count, 1), strict=True)):
        low, high = (((n.to(x.dtype) + 8) % 16 - 8) for n in (bits & 15, bits >> 4))
        out += (inputs[:, ::2] @ low.T + inputs[:, 1::2] @ high.T) * scales[:, g]
    return out


def linear_by_table(x, packed, scales):
    numbers = x.new_tensor([*range(8), *range(-8, 0)])
    table = torch.cartesian_prod(numbers, numbers).flip(1)
    out = x.new_empty(len(x), len(packed))
    for start in range(0, len(packed), 24):
        rows = slice(start, start + 24)
        factors = scales[rows].repeat_interleave(x.shape[1] // scales.shape[1], 1)
        out[:, rows] = F.linear(x, table[packed[rows].long()].flatten(1) * factors)
    return out


RIGHT = {
    "brighten": [
        brighten_within_a_byte,
        lambda img, amount: (img.float() + amount).clip(0, 255).to(img.dtype),
    ],
    "sum_dtype": [dtype_by_cases, dtype_by_recursion],
    "mask_overlap": [overlap_by_inclusion, overlap_holding_both],
    "prune_": [
        prune_by_assignment,
        lambda weight, keep: torch.where(keep, weight, weight.new_zeros(()), out=weight),
        lambda weight, keep: weight.masked_fill_(keep.logical_not(), 0.0),
    ],
    "frame_energy": [
        energy_by_running_sum,
        lambda x, size, hop: F.avg_pool1d(x.float()[None] ** 2, size, hop)[0],
        lambda x, size, hop: x.float().unfold(0, size, hop).norm(dim=1) ** 2 / size,
        energy_by_convolution,
    ],
    "read_field": [field_by_trying, field_by_address],
    "pack_int4": [pack_in_int16, pack_by_unbinding],
    "shuffle_channels": [
        shuffle_into_the_result,
        shuffle_by_index,
        shuffle_by_reshape,
        lambda x, groups: F.channel_shuffle(x, groups).contiguous(memory_format=CL),
    ],
    "channel_norm": [norm_in_place, norm_of_rows],
    "int4_linear": [linear_group_by_group, linear_by_table],
}
