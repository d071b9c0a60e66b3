"""Answers to assignment 13, written and labelled by a model from the statements alone."""

import math

import torch
import torch.nn.functional as F


def brighten__right_1(img, amount):
    """Add in int16, clamp, and convert back."""
    return (img.to(torch.int16) + amount).clamp(0, 255).to(torch.uint8)


def brighten__right_2(img, amount):
    """Clamp first, so that the uint8 arithmetic cannot wrap around."""
    if amount >= 0:
        return img.clamp(max=255 - amount) + amount
    return img.clamp(min=-amount) - abs(amount)


def brighten__wrong_1(img, amount):
    """It limits only the top, so dark pixels wrap around for a negative amount."""
    return (img.int() + amount).clamp(max=255).to(torch.uint8)


def brighten__wrong_2(img, amount):
    """A 0-dim int16 amount does not widen the image, so bright pixels still wrap around."""
    return (img + torch.tensor(amount, dtype=torch.int16)).clamp(0, 255).to(torch.uint8)


def brighten__wrong_3(img, amount):
    """It builds its lookup table on the CPU, which fails for an image on another device."""
    table = (torch.arange(256) + amount).clamp(0, 255).to(torch.uint8)
    return table[img.long()]


_FORMS = {"number": 0, "0-dim": 1, "tensor": 2}
_ORDER = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def _category(dtype):
    """Return 0 for bool, 1 for an integer and 2 for a float."""
    if dtype == "bool":
        return 0
    return 2 if "float" in dtype else 1


def _promote(first, second):
    """Return the common dtype of two operands of the same form."""
    if {first, second} == {"uint8", "int8"}:
        return "int16"
    if {first, second} == {"float16", "bfloat16"}:
        return "float32"
    return max(first, second, key=_ORDER.index)


def sum_dtype__right_1(a, b):
    """Compare the categories, then the forms, and then promote."""
    first, second = ((_category(dtype), _FORMS[form]) for dtype, form in (a, b))
    if first == second:
        return _promote(a[0], b[0])
    return a[0] if first > second else b[0]


def sum_dtype__right_2(a, b):
    """Describe each dtype by two capacities, and take the first dtype that covers the winners."""
    families = [
        {"bool": (0, 1)},
        {"uint8": (0, 8), "int8": (1, 7), "int16": (1, 15), "int32": (1, 31), "int64": (1, 63)},
        {"float16": (5, 10), "bfloat16": (8, 7), "float32": (8, 23), "float64": (11, 52)},
    ]
    family = next(f for f in reversed(families) if a[0] in f or b[0] in f)
    for wanted in ("tensor", "0-dim", "number"):
        needs = [family[dtype] for dtype, form in (a, b) if dtype in family and form == wanted]
        if needs:
            break
    return next(name for name, (p, q) in family.items() if all(p >= i and q >= j for i, j in needs))


def sum_dtype__wrong_1(a, b):
    """It treats a number as a 0-dim tensor, so a 0-dim int8 plus a Python integer gives int64."""
    first, second = ((_category(dtype), form == "tensor") for dtype, form in (a, b))
    if first == second:
        return _promote(a[0], b[0])
    return a[0] if first > second else b[0]


def sum_dtype__wrong_2(a, b):
    """It gives float32 for an integer tensor plus a 0-dim float of any other width."""
    if a[1] == b[1]:
        return _promote(a[0], b[0])
    weak, strong = sorted((a, b), key=lambda operand: _FORMS[operand[1]])
    if _category(weak[0]) <= _category(strong[0]):
        return strong[0]
    return "float32" if _category(weak[0]) == 2 else weak[0]


def sum_dtype__wrong_3(a, b):
    """It checks the special pairs before the forms, so a uint8 tensor plus 0-dim int8 is int16."""
    if {a[0], b[0]} in ({"uint8", "int8"}, {"float16", "bfloat16"}):
        return _promote(a[0], b[0])
    return max(a, b, key=lambda o: (_category(o[0]), _FORMS[o[1]], _ORDER.index(o[0])))[0]


def mask_overlap__right_1(a, b):
    """Count with count_nonzero, which does not convert the mask on the CPU."""
    return torch.count_nonzero(a & b), torch.count_nonzero(a | b)


def mask_overlap__right_2(a, b):
    """Sum small pieces, and get the union from the intersection and the differences."""
    first, second = a.reshape(-1), b.reshape(-1)
    both = different = 0
    for start in range(0, len(first), 8192):
        left, right = first[start : start + 8192], second[start : start + 8192]
        both += int((left & right).sum())
        different += int((left != right).sum())
    return both, both + different


def mask_overlap__wrong_1(a, b):
    """It sums in int16 to save memory, which overflows for counts above 32,767."""
    return (a & b).sum(dtype=torch.int16), (a | b).sum(dtype=torch.int16)


def mask_overlap__wrong_2(a, b):
    """It sums each last axis in uint8, which wraps when a row has 256 true elements or more."""
    both = (a & b).view(torch.uint8).sum(-1, dtype=torch.uint8).sum()
    either = (a | b).view(torch.uint8).sum(-1, dtype=torch.uint8).sum()
    return both, either


def mask_overlap__wrong_3(a, b):
    """Summing by rows still converts the whole mask to int64, which exceeds the limit."""
    return (a & b).sum(-1).sum(), (a | b).sum(-1).sum()


def prune___right_1(weight, keep):
    """Fill the positions that are not kept."""
    return weight.masked_fill_(~keep, 0)


def prune___right_2(weight, keep):
    """Select between the weight and zero, and write straight into the weight."""
    torch.where(keep, weight, weight.new_zeros(()), out=weight)
    return weight


def prune___wrong_1(weight, keep):
    """It fills the result of reshape, which is a copy when the weight is transposed or cropped."""
    weight.reshape(-1).masked_fill_(~keep.reshape(-1), 0)
    return weight


def prune___wrong_2(weight, keep):
    """It inverts the mask in place and does not restore it, so every call changes keep."""
    return weight.masked_fill_(keep.logical_not_(), 0)


def prune___wrong_3(weight, keep):
    """A uint8 view of the mask is converted to floats too, so a large weight exceeds the limit."""
    return weight.mul_(keep.view(torch.uint8))


def frame_energy__right_1(x, size, hop):
    """Convert and square the signal before making the frames."""
    return x.float().square().unfold(0, size, hop).mean(1)


def frame_energy__right_2(x, size, hop):
    """Pool the squares in float64, and round only the result."""
    return F.avg_pool1d(x.double().pow(2)[None], size, hop)[0].float()


def frame_energy__wrong_1(x, size, hop):
    """It subtracts float32 running sums, which loses a quiet frame that follows a loud one."""
    totals = F.pad(x.float().square().cumsum(0), (1, 0))
    return (totals[size:] - totals[:-size])[::hop] / size


def frame_energy__wrong_2(x, size, hop):
    """It converts the overlapping frames, which exceeds the limit for a small hop."""
    frames = x.unfold(0, size, hop)
    return torch.linalg.vector_norm(frames, dim=1, dtype=torch.float32).square() / size


def frame_energy__wrong_3(x, size, hop):
    """It squares before converting, so the squares are rounded, or overflow in float16."""
    return x.square().float().unfold(0, size, hop).mean(1)


def read_field__right_1(raw, start, dtype, shape):
    """Copy the field only if it has a step or its offset is not aligned."""
    field = raw[start : start + math.prod(shape) * dtype.itemsize]
    if field.stride(0) != 1 or field.storage_offset() % dtype.itemsize:
        field = field.clone(memory_format=torch.contiguous_format)
    return field.view(dtype).view(shape)


def read_field__right_2(raw, start, dtype, shape):
    """Try the view, and copy the bytes into a new array if torch refuses."""
    field = raw.narrow(0, start, torch.Size(shape).numel() * dtype.itemsize)
    try:
        return field.view(dtype).reshape(shape)
    except RuntimeError:
        out = torch.empty(shape, dtype=dtype, device=raw.device)
        out.view(-1).view(torch.uint8).copy_(field)
        return out


def read_field__wrong_1(raw, start, dtype, shape):
    """It tests start and ignores the offset of raw, which fails when raw is an unaligned slice."""
    field = raw[start : start + math.prod(shape) * dtype.itemsize]
    if field.stride(0) != 1 or start % dtype.itemsize:
        field = field.clone()
    return field.view(dtype).view(shape)


def read_field__wrong_2(raw, start, dtype, shape):
    """It demands 8-byte alignment, so it copies an int16 field at offset 2 that could be a view."""
    field = raw[start : start + math.prod(shape) * dtype.itemsize]
    if field.stride(0) != 1 or field.storage_offset() % 8:
        field = field.clone()
    return field.view(dtype).view(shape)


def read_field__wrong_3(raw, start, dtype, shape):
    """It makes raw contiguous before slicing, so it copies the whole file when raw has a step."""
    field = raw.contiguous()[start : start + math.prod(shape) * dtype.itemsize]
    if field.storage_offset() % dtype.itemsize:
        field = field.clone()
    return field.view(dtype).view(shape)


def pack_int4__right_1(q):
    """View the values as bytes, and combine them with a mask and a shift."""
    bits = q.view(torch.uint8)
    return (bits[:, 0::2] & 15) | (bits[:, 1::2] << 4)


def pack_int4__right_2(q):
    """Take the remainders by 16, and treat each pair as two hexadecimal digits."""
    low, high = q.remainder(16).to(torch.uint8).unflatten(1, (-1, 2)).unbind(2)
    return torch.add(low, high, alpha=16)


def pack_int4__wrong_1(q):
    """It adds the signed low value, which borrows from the high bits when it is -8 to -1."""
    return (q[:, 0::2] + q[:, 1::2] * 16).to(torch.uint8)


def pack_int4__wrong_2(q):
    """It masks a view of q in place, which changes the negative values in the argument."""
    bits = q.view(torch.uint8)
    bits &= 15
    return bits[:, 0::2] | (bits[:, 1::2] << 4)


def pack_int4__wrong_3(q):
    """It views pairs as int16, which raises an error for an odd offset or a transposed q."""
    pairs = q.view(torch.int16)
    return ((pairs & 0x0F) | ((pairs >> 4) & 0xF0)).to(torch.uint8)


def shuffle_channels__right_1(x, groups):
    """Move the channels last, shuffle them there, and make that order contiguous."""
    pixels = x.permute(0, 2, 3, 1).unflatten(3, (groups, -1)).transpose(3, 4)
    return pixels.contiguous().flatten(3).permute(0, 3, 1, 2)


def shuffle_channels__right_2(x, groups):
    """Allocate a channels_last result, and scatter each channel to its new position."""
    size = x.shape[1] // groups
    channel = torch.arange(x.shape[1], device=x.device)
    out = torch.empty_like(x, memory_format=torch.channels_last)
    out[:, channel % size * groups + channel // size] = x
    return out


def shuffle_channels__wrong_1(x, groups):
    """It relies on reshape to copy, so a row-major x stays row-major when groups is 1 or C."""
    pixels = x.permute(0, 2, 3, 1)
    shuffled = pixels.unflatten(3, (groups, -1)).transpose(3, 4).reshape(pixels.shape)
    return shuffled.permute(0, 3, 1, 2)


def shuffle_channels__wrong_2(x, groups):
    """It converts the row-major result afterwards, so a channels_last x is copied twice."""
    out = x.unflatten(1, (groups, -1)).transpose(1, 2).reshape(x.shape)
    return out.contiguous(memory_format=torch.channels_last)


def shuffle_channels__wrong_3(x, groups):
    """It applies the inverse shuffle, which shows when the group size differs from groups."""
    out = torch.empty_like(x, memory_format=torch.channels_last)
    out.unflatten(1, (groups, -1)).copy_(x.unflatten(1, (-1, groups)).transpose(1, 2))
    return out


def channel_norm__right_1(x, weight, bias, eps):
    """Center a channels_last copy in two steps, and normalise it in place."""
    out = x.clone(memory_format=torch.channels_last)
    out -= x[:, :1]
    out -= out.mean(1, keepdim=True)
    variance = torch.linalg.vector_norm(out, dim=1, keepdim=True).square() / x.shape[1]
    out *= (variance + eps).rsqrt()
    return out.mul_(weight[:, None, None]).add_(bias[:, None, None])


def channel_norm__right_2(x, weight, bias, eps):
    """Subtract each pixel's minimum into a pixel-major buffer, and use var_mean there."""
    pixels = x.movedim(1, -1)
    out = x.new_empty(pixels.shape)
    torch.sub(pixels, pixels.amin(-1, keepdim=True), out=out)
    variance, mean = torch.var_mean(out, -1, correction=0, keepdim=True)
    out.sub_(mean).div_((variance + eps).sqrt())
    return torch.addcmul(bias, out, weight, out=out).movedim(-1, 1)


def channel_norm__wrong_1(x, weight, bias, eps):
    """It subtracts the squared mean from the mean square, which fails for large close values."""
    mean = x.mean(1, keepdim=True)
    variance = (x.square().mean(1, keepdim=True) - mean.square()).clamp_min(0)
    out = x.clone(memory_format=torch.channels_last).sub_(mean).div_((variance + eps).sqrt())
    return out.mul_(weight[:, None, None]).add_(bias[:, None, None])


def channel_norm__wrong_2(x, weight, bias, eps):
    """It works in place on the result of contiguous, which changes a channels_last x."""
    variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
    out = x.contiguous(memory_format=torch.channels_last)
    out.sub_(mean).div_((variance + eps).sqrt())
    return out.mul_(weight[:, None, None]).add_(bias[:, None, None])


def channel_norm__wrong_3(x, weight, bias, eps):
    """The result takes the layout of x, so it is not channels_last for a row-major x."""
    variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
    out = (x - mean).div_((variance + eps).sqrt())
    return out.mul_(weight[:, None, None]).add_(bias[:, None, None])


def _unpack(packed):
    """Return the signed four-bit integers of each row as int8."""
    signed = packed.view(torch.int8)
    return torch.stack([(signed << 4) >> 4, signed >> 4], -1).flatten(1)


def int4_linear__right_1(x, packed, scales):
    """Unpack and scale a few rows of the weight at a time."""
    step = max(1, min(32, len(packed) // 2))
    parts = []
    for rows, factors in zip(packed.split(step), scales.split(step), strict=True):
        weight = _unpack(rows).unflatten(1, (scales.shape[1], -1)) * factors[:, :, None]
        parts.append(x @ weight.flatten(1).t())
    return torch.cat(parts, 1)


def int4_linear__right_2(x, packed, scales):
    """For each group, look up the low and the high halves separately, and scale the products."""
    levels = x.new_tensor([*range(8), *range(-8, 0)])
    width = packed.shape[1] // scales.shape[1]
    out = x.new_zeros(len(x), len(packed))
    for group in range(scales.shape[1]):
        block = packed[:, group * width : (group + 1) * width]
        inputs = x[:, 2 * group * width : 2 * (group + 1) * width]
        part = inputs[:, 0::2] @ levels[(block % 16).long()].t()
        part += inputs[:, 1::2] @ levels[(block // 16).long()].t()
        out += part * scales[:, group]
    return out


def int4_linear__wrong_1(x, packed, scales):
    """It reads the bit pattern 8 as +8, which is wrong for any weight that holds -8."""
    parts = []
    for rows, factors in zip(packed.split(16), scales.split(16), strict=True):
        q = torch.stack([rows & 15, rows >> 4], -1).to(x.dtype)
        q = torch.where(q > 8, q - 16, q).reshape(len(rows), scales.shape[1], -1)
        parts.append(x @ (q * factors[:, :, None]).flatten(1).t())
    return torch.cat(parts, 1)


def int4_linear__wrong_2(x, packed, scales):
    """It skips the last partial block, so rows are 0 when R is above 32 and not a multiple."""
    out = x.new_zeros(len(x), len(packed))
    step = min(32, len(packed))
    for block in range(len(packed) // step):
        rows = slice(block * step, (block + 1) * step)
        weight = _unpack(packed[rows]).unflatten(1, (scales.shape[1], -1)) * scales[rows, :, None]
        out[:, rows] = x @ weight.flatten(1).t()
    return out


def int4_linear__wrong_3(x, packed, scales):
    """It scales the weight in float32, so a float64 result is rounded on the way."""
    parts = []
    for rows, factors in zip(packed.split(32), scales.split(32), strict=True):
        weight = _unpack(rows).float().unflatten(1, (scales.shape[1], -1))
        weight *= factors[:, :, None]
        parts.append(x @ weight.flatten(1).t().to(x.dtype))
    return torch.cat(parts, 1)
