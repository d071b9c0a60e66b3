"""Model-written and model-labelled answers, made from the statements alone."""

# ruff: noqa: E712, E731, SIM905

import math
import re

import torch
import torch.nn.functional as F
from einops import rearrange


def brighten__right_1(img, amount):
    """Right: widen to int16."""
    return (img.short() + amount).clamp(0, 255).byte()


def brighten__right_2(img, amount):
    """Right: clamp first, stay in uint8."""
    if amount >= 0:
        return img.clamp(max=255 - amount) + amount
    return img.clamp(min=-amount) - (-amount)


def brighten__right_3(img, amount):
    """Right: lookup table."""
    table = torch.arange(amount, amount + 256, device=img.device).clip(0, 255).to(torch.uint8)
    return table[img.long()]


def brighten__right_4(img, amount):
    """Right: through floats."""
    return torch.clamp(img + float(amount), 0, 255).type_as(img)


def brighten__right_5(img, amount):
    """Right: detect the wrap."""
    moved = img + amount
    return moved.masked_fill(moved < img, 255) if amount > 0 else moved.masked_fill(moved > img, 0)


def brighten__wrong_1(img, amount):
    """Wrong: widens too late."""
    return (img + amount).int().clamp(0, 255).byte()


def brighten__wrong_2(img, amount):
    """Wrong: a 0-dim tensor has no say."""
    return (img + torch.tensor(amount)).clamp(0, 255).byte()


def brighten__wrong_3(img, amount):
    """Wrong: only the top is clamped."""
    return (img.int() + amount).clamp(max=255).byte()


def brighten__wrong_4(img, amount):
    """Wrong: stays wide."""
    return (img.int() + amount).clamp(0, 255)


def sum_dtype__right_1(a, b):
    """Right: kinds, forms, then both."""

    def kind(d):
        return 0 if d == "bool" else 2 if "float" in d else 1

    forms = ["number", "0-dim", "tensor"]
    ka, kb = (kind(a[0]), forms.index(a[1])), (kind(b[0]), forms.index(b[1]))
    if ka != kb:
        return a[0] if ka > kb else b[0]
    both = {a[0], b[0]}
    if both == {"uint8", "int8"}:
        return "int16"
    if both == {"float16", "bfloat16"}:
        return "float32"
    return max(
        both, key="bool uint8 int8 int32 int64 float16 bfloat16 float32 float64".split().index
    )


def sum_dtype__right_2(a, b):
    """Right: a lattice."""
    holds = {
        "bool": ["bool"],
        "uint8": ["uint8", "int16", "int32", "int64"],
        "int8": ["int8", "int16", "int32", "int64"],
        "int32": ["int32", "int64"],
        "int64": ["int64"],
        "float16": ["float16", "float32", "float64"],
        "bfloat16": ["bfloat16", "float32", "float64"],
        "float32": ["float32", "float64"],
        "float64": ["float64"],
    }
    rank = lambda o: (("bool", "int64", "float64").index(holds[o[0]][-1]), "n0t".index(o[1][0]))
    top = max(rank(a), rank(b))
    voters = [o[0] for o in (a, b) if rank(o) == top]
    return next(d for d in holds[voters[0]] if d in holds[voters[-1]])


def sum_dtype__right_3(a, b):
    """Right: bits by regular expression."""

    def parse(operand):
        family, bits = re.fullmatch(r"([a-z]+)(\d*)", operand[0]).groups()
        return (
            {"bool": 0, "uint": 1, "int": 1}.get(family, 2),
            {"tensor": 2, "0-dim": 1}.get(operand[1], 0),
            int(bits or 1),
        )

    pa, pb = parse(a), parse(b)
    if pa == pb and a[0] != b[0]:
        return f"{'int' if pa[0] == 1 else 'float'}{2 * pa[2]}"
    return (a if pa > pb else b)[0]


def sum_dtype__wrong_1(a, b):
    """Wrong: forms before kinds."""
    order = "bool uint8 int8 int32 int64 float16 bfloat16 float32 float64".split()
    forms = ["number", "0-dim", "tensor"]
    if a[1] != b[1]:
        return max(a, b, key=lambda o: forms.index(o[1]))[0]
    special = {("int8", "uint8"): "int16", ("bfloat16", "float16"): "float32"}
    return special.get(tuple(sorted((a[0], b[0]))), max(a[0], b[0], key=order.index))


def sum_dtype__wrong_2(a, b):
    """Wrong: a number ranks as a 0-dim tensor."""
    order = "bool uint8 int8 int32 int64 float16 bfloat16 float32 float64".split()
    rank = lambda o: (0 if o[0] == "bool" else 2 if "float" in o[0] else 1, o[1] == "tensor")
    if rank(a) != rank(b):
        return max(a, b, key=rank)[0]
    special = {("int8", "uint8"): "int16", ("bfloat16", "float16"): "float32"}
    return special.get(tuple(sorted((a[0], b[0]))), max(a[0], b[0], key=order.index))


def sum_dtype__wrong_3(a, b):
    """Wrong: asks torch."""

    def make(dtype, form):
        t = torch.ones((1,) if form == "tensor" else (), dtype=getattr(torch, dtype))
        return t.item() if form == "number" else t

    return str(torch.result_type(make(*a), make(*b)))[6:]


def mask_overlap__right_1(a, b):
    """Right: count_nonzero."""
    return (a & b).count_nonzero(), (a | b).count_nonzero()


def mask_overlap__right_2(a, b):
    """Right: inclusion and exclusion."""
    both = int(torch.count_nonzero(torch.logical_and(a, b)))
    return both, int(torch.count_nonzero(a)) + int(torch.count_nonzero(b)) - both


def mask_overlap__right_3(a, b):
    """Right: a histogram of bytes."""
    counts = torch.bincount((a.view(torch.uint8) + b.view(torch.uint8)).flatten(), minlength=3)
    return counts[2], counts[1] + counts[2]


def mask_overlap__right_4(a, b):
    """Right: bool arithmetic."""
    both, either = a * b, a + b
    return both.count_nonzero().item(), either.count_nonzero().item()


def mask_overlap__right_5(a, b):
    """Right: a sum of bytes, compared."""
    total = a.byte() + b.byte()
    return (total == 2).count_nonzero(), total.count_nonzero()


def mask_overlap__wrong_1(a, b):
    """Wrong: sum."""
    return (a & b).sum(), (a | b).sum()


def mask_overlap__wrong_2(a, b):
    """Wrong: a sum in uint8 wraps."""
    return (a & b).sum(dtype=torch.uint8), (a | b).sum(dtype=torch.uint8)


def mask_overlap__wrong_3(a, b):
    """Wrong: a sum in int16 wraps."""
    return (a & b).sum(dtype=torch.int16), (a | b).sum(dtype=torch.int16)


def mask_overlap__wrong_4(a, b):
    """Wrong: writes into a."""
    either = (a | b).count_nonzero()
    a &= b
    return a.count_nonzero(), either


def prune___right_1(weight, keep):
    """Right: masked_fill_."""
    return weight.masked_fill_(~keep, 0)


def prune___right_2(weight, keep):
    """Right: assignment through a mask."""
    weight[keep.logical_not()] = 0.0
    return weight


def prune___right_3(weight, keep):
    """Right: where with out."""
    return torch.where(keep, weight, weight.new_zeros(()), out=weight)


def prune___right_4(weight, keep):
    """Right: under no_grad, with a comparison."""
    with torch.no_grad():
        weight.masked_fill_(keep == False, 0.0)
    return weight


def prune___right_5(weight, keep):
    """Right: index_put_."""
    return weight.index_put_((~keep,), weight.new_tensor(0))


def prune___wrong_1(weight, keep):
    """Wrong: where, then copy_."""
    return weight.copy_(weight.where(keep, 0))


def prune___wrong_2(weight, keep):
    """Wrong: a mask of bytes is converted too."""
    return weight.mul_(keep.view(torch.uint8))


def prune___wrong_3(weight, keep):
    """Wrong: the mask the wrong way round."""
    return weight.masked_fill_(keep, 0)


def prune___wrong_4(weight, keep):
    """Wrong: inverts the mask in place."""
    return weight.masked_fill_(keep.logical_not_(), 0)


def frame_energy__right_1(x, size, hop):
    """Right: square, then unfold."""
    return x.float().square().unfold(0, size, hop).mean(1)


def frame_energy__right_2(x, size, hop):
    """Right: pooling."""
    return F.avg_pool1d(x.to(torch.float32)[None, None] ** 2, size, hop)[0, 0]


def frame_energy__right_3(x, size, hop):
    """Right: running sums in float64."""
    sums = F.pad(x.double().pow(2).cumsum(0), (1, 0))
    return ((sums[size:] - sums[:-size])[::hop] / size).float()


def frame_energy__right_4(x, size, hop):
    """Right: convolution."""
    y = x.float()
    return F.conv1d((y * y).view(1, 1, -1), y.new_ones(1, 1, size), stride=hop).flatten() / size


def frame_energy__right_5(x, size, hop):
    """Right: norm of each window."""
    return torch.linalg.vector_norm(x.float().unfold(0, size, hop), dim=1) ** 2 / size


def frame_energy__right_6(x, size, hop):
    """Right: variance plus squared mean."""
    var, mean = torch.var_mean(x.float().unfold(0, size, hop), 1, correction=0)
    return var + mean * mean


def frame_energy__wrong_1(x, size, hop):
    """Wrong: squares in half precision."""
    return (x * x).float().unfold(0, size, hop).mean(1)


def frame_energy__wrong_2(x, size, hop):
    """Wrong: squares the windows."""
    return x.float().unfold(0, size, hop).square().mean(1)


def frame_energy__wrong_3(x, size, hop):
    """Wrong: running sums in float32 cancel."""
    sums = F.pad(x.float().pow(2).cumsum(0), (1, 0))
    return (sums[size:] - sums[:-size])[::hop] / size


def read_field__right_1(raw, start, dtype, shape):
    """Right: try the view."""
    field = raw[start : start + math.prod(shape) * dtype.itemsize]
    try:
        return field.view(dtype).view(shape)
    except RuntimeError:
        return field.clone().view(dtype).view(shape)


def read_field__right_2(raw, start, dtype, shape):
    """Right: test the layout."""
    size = torch.empty(0, dtype=dtype).element_size()
    field = raw.narrow(0, start, torch.Size(shape).numel() * size)
    if field.stride(0) != 1 or field.storage_offset() % size:
        field = field.clone(memory_format=torch.contiguous_format)
    return field.view(dtype).reshape(shape)


def read_field__right_3(raw, start, dtype, shape):
    """Right: fill a new result."""
    count = math.prod(shape)
    field = raw[start:][: count * dtype.itemsize]
    if field.is_contiguous() and field.data_ptr() % dtype.itemsize == 0:
        return field.view(*shape, dtype.itemsize).view(dtype).squeeze(-1)
    out = torch.empty(count, dtype=dtype, device=raw.device)
    out.view(torch.uint8).copy_(field)
    return out.view(shape)


def read_field__right_4(raw, start, dtype, shape):
    """Right: item size from a scalar."""
    size = torch.tensor([], dtype=dtype).element_size()
    field = raw[start : start + size * math.prod(shape)].contiguous()
    if field.storage_offset() % size:
        field = field.clone()
    return field.view(dtype).view(shape)


def read_field__right_5(raw, start, dtype, shape):
    """Right: item size from a 0-dim tensor."""
    size = torch.zeros((), dtype=dtype).element_size()
    field = raw[start : start + size * math.prod(shape)]
    if field.storage_offset() % size or not field.is_contiguous():
        field = field.clone()
    return field.view(dtype).view(shape)


def read_field__wrong_1(raw, start, dtype, shape):
    """Wrong: tests start alone."""
    field = raw[start : start + math.prod(shape) * dtype.itemsize]
    if start % dtype.itemsize or not field.is_contiguous():
        field = field.clone()
    return field.view(dtype).view(shape)


def read_field__wrong_2(raw, start, dtype, shape):
    """Wrong: always copies."""
    return raw[start : start + math.prod(shape) * dtype.itemsize].clone().view(dtype).view(shape)


def read_field__wrong_3(raw, start, dtype, shape):
    """Wrong: copies the rest of the file."""
    rest = raw[start:]
    if rest.stride(0) != 1 or rest.storage_offset() % dtype.itemsize:
        rest = rest.clone()
    return rest[: math.prod(shape) * dtype.itemsize].view(dtype).view(shape)


def pack_int4__right_1(q):
    """Right: bits."""
    u = q.view(torch.uint8)
    return (u[:, ::2] & 15) | (u[:, 1::2] << 4)


def pack_int4__right_2(q):
    """Right: arithmetic in int16."""
    low, high = (q.short() % 16).unflatten(1, (-1, 2)).unbind(2)
    return (low + 16 * high).to(torch.uint8)


def pack_int4__right_3(q):
    """Right: weighted sum in bytes."""
    digits = torch.where(q < 0, q + 16, q).byte().reshape(len(q), -1, 2)
    return (digits * digits.new_tensor([1, 16])).sum(-1, dtype=torch.uint8)


def pack_int4__wrong_1(q):
    """Wrong: int32 halves are over the peak. It was first labelled right."""
    low = q[:, 0::2].int() & 0xF
    high = q[:, 1::2].int() & 0xF
    return (low | (high << 4)).to(torch.uint8)


def pack_int4__wrong_2(q):
    """Wrong: the low half is not masked."""
    return (q[:, ::2] | (q[:, 1::2] << 4)).view(torch.uint8)


def pack_int4__wrong_3(q):
    """Wrong: offset binary."""
    u = (q + 8).byte()
    return u[:, ::2] | (u[:, 1::2] << 4)


def pack_int4__wrong_4(q):
    """Wrong: sums in int64."""
    return ((q & 15).reshape(len(q), -1, 2) * torch.tensor([1, 16])).sum(-1).byte()


def shuffle_channels__right_1(x, groups):
    """Right: channels moved last."""
    pixels = x.permute(0, 2, 3, 1).unflatten(3, (groups, -1)).transpose(3, 4)
    return pixels.contiguous().flatten(3).permute(0, 3, 1, 2)


def shuffle_channels__right_2(x, groups):
    """Right: copy into the result."""
    out = torch.empty_like(x, memory_format=torch.channels_last)
    out.unflatten(1, (-1, groups)).copy_(x.unflatten(1, (groups, -1)).transpose(1, 2))
    return out


def shuffle_channels__right_3(x, groups):
    """Right: the built-in."""
    return F.channel_shuffle(x, groups).contiguous(memory_format=torch.channels_last)


def shuffle_channels__right_4(x, groups):
    """Right: an index."""
    order = torch.arange(x.shape[1], device=x.device).view(groups, -1).t().flatten()
    return x.movedim(1, -1)[..., order].movedim(-1, 1).contiguous(memory_format=torch.channels_last)


def shuffle_channels__right_5(x, groups):
    """Right: stack the runs."""
    runs = x.permute(0, 2, 3, 1).chunk(groups, 3)
    return (
        torch.stack(runs, 4)
        .flatten(3)
        .permute(0, 3, 1, 2)
        .contiguous(memory_format=torch.channels_last)
    )


def shuffle_channels__right_6(x, groups):
    """Right: einops."""
    return rearrange(x, "n (g k) h w -> n h w (k g)", g=groups).contiguous().permute(0, 3, 1, 2)


def shuffle_channels__right_7(x, groups):
    """Right: a loop over the groups."""
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
    for g, run in enumerate(x.chunk(groups, 1)):
        out[:, g::groups] = run
    return out


def shuffle_channels__wrong_1(x, groups):
    """Wrong: converts afterwards."""
    y = x.unflatten(1, (groups, -1)).transpose(1, 2).reshape(x.shape)
    return y.contiguous(memory_format=torch.channels_last)


def shuffle_channels__wrong_2(x, groups):
    """Wrong: reshape may be a view."""
    n, c, h, w = x.shape
    return (
        x.permute(0, 2, 3, 1)
        .reshape(n, h, w, groups, -1)
        .transpose(3, 4)
        .reshape(n, h, w, c)
        .permute(0, 3, 1, 2)
    )


def shuffle_channels__wrong_3(x, groups):
    """Wrong: the inverse shuffle."""
    pixels = x.permute(0, 2, 3, 1).unflatten(3, (-1, groups)).transpose(3, 4)
    return pixels.contiguous().flatten(3).permute(0, 3, 1, 2)


def channel_norm__right_1(x, weight, bias, eps):
    """Right: layer_norm."""
    return F.layer_norm(x.permute(0, 2, 3, 1), weight.shape, weight, bias, eps).permute(0, 3, 1, 2)


def channel_norm__right_2(x, weight, bias, eps):
    """Right: in place on one copy."""
    var, mean = torch.var_mean(x, 1, unbiased=False, keepdim=True)
    y = x.clone(memory_format=torch.channels_last)
    y -= mean
    y /= (var + eps).sqrt()
    y *= weight[:, None, None]
    y += bias[:, None, None]
    return y


def channel_norm__right_3(x, weight, bias, eps):
    """Right: a norm of the deviations."""
    y = (x - x.mean(1, keepdim=True)).contiguous(memory_format=torch.channels_last)
    var = y.norm(dim=1, keepdim=True).square() / x.shape[1]
    return y.mul_(torch.rsqrt(var + eps)).mul_(weight.view(-1, 1, 1)).add_(bias.view(-1, 1, 1))


def channel_norm__right_4(x, weight, bias, eps):
    """Right: group_norm on rows of pixels."""
    n, c, h, w = x.shape
    rows = x.permute(0, 2, 3, 1).reshape(-1, c).contiguous()
    return torch.group_norm(rows, 1, weight, bias, eps).view(n, h, w, c).permute(0, 3, 1, 2)


def channel_norm__right_5(x, weight, bias, eps):
    """Right: einsum for the variance."""
    p = x.movedim(1, -1)
    d = (p - p.mean(-1, keepdim=True)).contiguous()
    var = torch.einsum("nhwc,nhwc->nhw", d, d) / x.shape[1]
    d /= torch.sqrt(var + eps)[..., None]
    return torch.addcmul(bias, d, weight, out=d).movedim(-1, 1)


def channel_norm__wrong_1(x, weight, bias, eps):
    """Wrong: the formula as written."""
    var, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
    y = (x - mean) / (var + eps).sqrt() * weight[:, None, None] + bias[:, None, None]
    return y.contiguous(memory_format=torch.channels_last)


def channel_norm__wrong_2(x, weight, bias, eps):
    """Wrong: forgets eps."""
    return F.layer_norm(x.permute(0, 2, 3, 1), weight.shape, weight, bias).permute(0, 3, 1, 2)


def channel_norm__wrong_3(x, weight, bias, eps):
    """Wrong: follows the layout of x."""
    var, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
    return (x - mean).div_((var + eps).sqrt()).mul_(weight[:, None, None]).add_(bias[:, None, None])


def int4_linear__right_1(x, packed, scales):
    """Right: blocks of 32 rows."""
    out = []
    for p, s in zip(packed.split(32), scales.split(32)):
        p = p.view(torch.int8)
        q = torch.stack([(p << 4) >> 4, p >> 4], -1).reshape(len(p), s.shape[1], -1)
        out.append(x @ (q * s[..., None]).flatten(1).t())
    return torch.cat(out, 1)


def int4_linear__right_2(x, packed, scales):
    """Right: group by group."""
    groups = scales.shape[1]
    y = x.new_zeros(len(x), len(packed))
    for xs, p, s in zip(x.chunk(groups, 1), packed.chunk(groups, 1), scales.t()):
        low = ((p & 15) ^ 8).to(x.dtype) - 8
        high = ((p >> 4) ^ 8).to(x.dtype) - 8
        y += (xs[:, ::2] @ low.t() + xs[:, 1::2] @ high.t()) * s
    return y


def int4_linear__right_3(x, packed, scales):
    """Right: a table, row by row."""
    signed = [n if n < 8 else n - 16 for n in range(16)]
    table = x.new_tensor([[signed[b % 16], signed[b // 16]] for b in range(256)])
    y = x.new_empty(len(x), len(packed))
    for r in range(len(packed)):
        row = table[packed[r].long()].flatten()
        y[:, r] = x @ (row * scales[r].repeat_interleave(len(row) // scales.shape[1]))
    return y


def int4_linear__right_4(x, packed, scales):
    """Right: blocks of 64 rows, plainly."""
    outs = []
    for i in range(0, len(packed), 64):
        p = packed[i : i + 64].to(torch.int8)
        q = torch.stack([p << 4 >> 4, p >> 4], 2).flatten(1).to(x.dtype)
        q.view(len(p), scales.shape[1], -1).mul_(scales[i : i + 64, :, None])
        outs.append(F.linear(x, q))
    return torch.cat(outs, 1)


def int4_linear__wrong_1(x, packed, scales):
    """Wrong: unpacks it all."""
    p = packed.view(torch.int8)
    q = torch.stack([(p << 4) >> 4, p >> 4], -1).reshape(*scales.shape, -1)
    return x @ (q * scales[..., None]).flatten(1).t()


def int4_linear__wrong_2(x, packed, scales):
    """Wrong: unsigned halves."""
    out = []
    for p, s in zip(packed.split(32), scales.split(32)):
        q = torch.stack([p & 15, p >> 4], -1).reshape(len(p), s.shape[1], -1)
        out.append(x @ (q * s[..., None]).flatten(1).t())
    return torch.cat(out, 1)


def int4_linear__wrong_3(x, packed, scales):
    """Wrong: drops a last short block."""
    rows = min(32, len(packed))
    y = x.new_zeros(len(x), len(packed))
    for i in range(len(packed) // rows):
        part = slice(i * rows, (i + 1) * rows)
        p = packed[part].view(torch.int8)
        q = torch.stack([(p << 4) >> 4, p >> 4], -1).reshape(rows, scales.shape[1], -1)
        y[:, part] = x @ (q * scales[part, :, None]).flatten(1).t()
    return y
