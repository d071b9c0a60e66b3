"""Answers to assignment 13, written and labelled by a model from the statements alone."""

import math

import torch
import torch.nn.functional as F


def brighten__right_1(img, amount):
    """It adds in int16, clamps, and converts back."""
    return (img.short() + amount).clamp(0, 255).byte()


def brighten__right_2(img, amount):
    """It stays in uint8, and darkens an image by brightening its negative."""
    if amount < 0:
        return ~((~img).clamp(max=255 + amount) + -amount)
    return img.clamp(max=255 - amount) + amount


def brighten__wrong_1(img, amount):
    """It limits only the bright end, so dark pixels wrap around for a negative amount."""
    return (img.short() + amount).clamp(max=255).byte()


def brighten__wrong_2(img, amount):
    """It promotes through an int8 amount, which wraps around outside -128 to 127."""
    step = torch.tensor([amount], device=img.device).to(torch.int8)
    return (img + step).clamp(0, 255).byte()


def brighten__wrong_3(img, amount):
    """The branch that darkens clamps the image in place, which changes the argument."""
    if amount < 0:
        return img.clamp_(min=-amount) - abs(amount)
    return img.clamp(max=255 - amount) + amount


_ORDER = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
_FORMS = {"number": 0, "0-dim": 1, "tensor": 2}


def _category(dtype):
    return 2 if "float" in dtype else int("int" in dtype)


def _promote(first, second):
    if {first, second} == {"uint8", "int8"}:
        return "int16"
    if {first, second} == {"float16", "bfloat16"}:
        return "float32"
    return max(first, second, key=_ORDER.index)


def _winners(a, b, forms):
    ranks = [(_category(dtype), forms[form]) for dtype, form in (a, b)]
    if ranks[0] == ranks[1]:
        return a[0], b[0]
    winner = a[0] if ranks[0] > ranks[1] else b[0]
    return winner, winner


def sum_dtype__right_1(a, b):
    """It compares the categories, then the forms, and promotes if both are equal."""
    return _promote(*_winners(a, b, _FORMS))


def sum_dtype__right_2(a, b):
    """Each dtype is a set of bits, so that promotion is a bitwise or."""
    masks = [0, 0b1, 0b10, 0b11, 0b111, 0b1111, 0b11111, 0b101111, 0b111111, 0b1111111]
    bits = dict(zip(_ORDER, masks, strict=True))
    low, high = sorted([a, b], key=lambda operand: _FORMS[operand[1]])
    if low[1] != high[1] and _category(low[0]) <= _category(high[0]):
        return high[0]
    return _ORDER[masks.index(bits[a[0]] | bits[b[0]])]


def sum_dtype__wrong_1(a, b):
    """It ranks a Python number as high as a 0-dim tensor."""
    return _promote(*_winners(a, b, {"number": 0, "0-dim": 0, "tensor": 1}))


def sum_dtype__wrong_2(a, b):
    """It forgets that float16 and bfloat16 promote to float32."""
    pair = _winners(a, b, _FORMS)
    return "int16" if set(pair) == {"uint8", "int8"} else max(pair, key=_ORDER.index)


def sum_dtype__wrong_3(a, b):
    """A 0-dim operand of a higher category gives the default dtype, as a number does."""
    low, high = sorted([a, b], key=lambda operand: _FORMS[operand[1]])
    if low[1] == high[1]:
        return _promote(a[0], b[0])
    if _category(low[0]) > _category(high[0]):
        return "float32" if "float" in low[0] else "int64"
    return high[0]


def mask_overlap__right_1(a, b):
    """It counts with count_nonzero, which does not convert the masks on the CPU."""
    return torch.count_nonzero(a & b), torch.count_nonzero(a | b)


def mask_overlap__right_2(a, b):
    """It sums small pieces, and gets the union by inclusion and exclusion."""
    both = total = 0
    for left, right in zip(a.flatten().split(4096), b.flatten().split(4096), strict=True):
        both += int((left * right).sum())
        total += int(left.sum()) + int(right.sum())
    return both, total - both


def mask_overlap__wrong_1(a, b):
    """It sums in int16 to save memory, which overflows above 32,767."""
    return (a & b).sum(dtype=torch.int16), (a | b).sum(dtype=torch.int16)


def mask_overlap__wrong_2(a, b):
    """It reshapes to (len(a), -1), which raises when the first axis is empty."""
    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
    return int((a & b).count_nonzero()), int((a | b).count_nonzero())


def mask_overlap__wrong_3(a, b):
    """It sums each row in uint8, which wraps around for rows with over 255 true elements."""
    return tuple(mask.sum(-1, dtype=torch.uint8).sum() for mask in (a & b, a | b))


def prune___right_1(weight, keep):
    """It fills the weights that are not kept, through an inverted bool mask."""
    return weight.masked_fill_(~keep, 0)


def prune___right_2(weight, keep):
    """It views the floats as integers, and selects their bits into the same memory."""
    bits = weight.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[weight.element_size()])
    torch.where(keep, bits, bits.new_zeros(()), out=bits)
    return weight


def prune___wrong_1(weight, keep):
    """Flatten copies a transposed weight, so the zeros are written to the copy."""
    weight.flatten().masked_fill_(~keep.flatten(), 0)
    return weight


def prune___wrong_2(weight, keep):
    """It inverts keep in place and back again, which raises for an expanded mask."""
    weight.masked_fill_(keep.logical_not_(), 0)
    keep.logical_not_()
    return weight


def prune___wrong_3(weight, keep):
    """It views the mask as uint8, but the kernel still converts the mask to floats."""
    return weight.mul_(keep.view(torch.uint8))


def frame_energy__right_1(x, size, hop):
    """It converts and squares the signal once, and averages a view of the frames."""
    return x.float().square().unfold(0, size, hop).mean(1)


def frame_energy__right_2(x, size, hop):
    """It takes exact int64 prefix sums of the high and low bits of fixed-point squares."""
    squares = (x.double() * 2**14).long().square()
    prefix = F.pad(torch.stack([squares >> 24, squares & (2**24 - 1)]).cumsum(1), (1, 0))
    high, low = (prefix[:, size:] - prefix[:, :-size])[:, ::hop].double()
    return ((high * 2**24 + low) / 2**28 / size).float()


def frame_energy__wrong_1(x, size, hop):
    """It subtracts float32 prefix sums, which loses a quiet frame after a loud one."""
    prefix = F.pad(x.float().square().cumsum(0), (1, 0))
    return (prefix[size:] - prefix[:-size])[::hop] / size


def frame_energy__wrong_2(x, size, hop):
    """It converts only bfloat16 before it squares, so float16 squares round or overflow."""
    if x.dtype == torch.bfloat16:
        x = x.float()
    return x.square().float().unfold(0, size, hop).mean(1)


def frame_energy__wrong_3(x, size, hop):
    """It starts frames only below len(x) - size, and so can lose the last complete frame."""
    count = max(1, math.ceil((len(x) - size) / hop))
    return x.float().square().unfold(0, size, hop)[:count].mean(1)


def _field(raw, start, dtype, shape):
    return raw[start : start + math.prod(shape) * dtype.itemsize]


def read_field__right_1(raw, start, dtype, shape):
    """It clones the bytes of the field only if their step or their offset forbids a view."""
    field = _field(raw, start, dtype, shape)
    if field.stride(0) != 1 or field.storage_offset() % dtype.itemsize:
        field = field.clone(memory_format=torch.contiguous_format)
    return field.view(dtype).view(shape)


def read_field__right_2(raw, start, dtype, shape):
    """It tries a view, and if torch refuses, copies the bytes into a typed result."""
    field = _field(raw, start, dtype, shape)
    try:
        return field.view(*shape, dtype.itemsize).view(dtype)[..., 0]
    except RuntimeError:
        out = raw.new_empty(shape, dtype=dtype)
        out.view(-1).view(torch.uint8).copy_(field)
        return out


def read_field__wrong_1(raw, start, dtype, shape):
    """It tests start and the offset separately, so it copies when only their sum is aligned."""
    field = _field(raw, start, dtype, shape)
    if raw.stride(0) != 1 or start % dtype.itemsize or raw.storage_offset() % dtype.itemsize:
        field = field.clone()
    return field.view(dtype).view(shape)


def read_field__wrong_2(raw, start, dtype, shape):
    """It copies the whole rest of the file when a view is not possible."""
    rest = raw[start:]
    if rest.stride(0) != 1 or rest.storage_offset() % dtype.itemsize:
        rest = rest.clone()
    return _field(rest, 0, dtype, shape).view(dtype).view(shape)


def read_field__wrong_3(raw, start, dtype, shape):
    """It tests the step with > 1, so an expanded raw with a stride of 0 raises."""
    field = _field(raw, start, dtype, shape)
    if field.stride(0) > 1 or field.storage_offset() % dtype.itemsize:
        field = field.clone()
    return field.view(dtype).view(shape)


def pack_int4__right_1(q):
    """It masks the even columns and shifts the odd columns, all in uint8."""
    bits = q.view(torch.uint8)
    return (bits[:, 0::2] & 15) | (bits[:, 1::2] << 4)


def pack_int4__right_2(q):
    """It uses remainders and a weighted sum in int16, with no bit operations."""
    digits = q.remainder(16).short().unflatten(1, (-1, 2))
    return torch.add(digits[..., 0], digits[..., 1], alpha=16).byte()


def pack_int4__wrong_1(q):
    """It views pairs as int16 after contiguous, which raises for an odd storage offset."""
    pairs = q.contiguous().view(torch.int16)
    return ((pairs & 0x0F) | ((pairs >> 4) & 0xF0)).byte()


def pack_int4__wrong_2(q):
    """It clamps to the symmetric range from -7 to 7, so -8 is stored as -7."""
    bits = q.clamp(-7, 7).view(torch.uint8)
    return (bits[:, 0::2] & 15) | (bits[:, 1::2] << 4)


def pack_int4__wrong_3(q):
    """It masks a view in place, which changes the negative values in the even columns of q."""
    bits = q.contiguous().view(torch.uint8)
    low = bits[:, 0::2]
    low &= 15
    return low | (bits[:, 1::2] << 4)


def shuffle_channels__right_1(x, groups):
    """It shuffles the last axis of the NHWC view, and copies once."""
    pixels = x.permute(0, 2, 3, 1).unflatten(3, (groups, -1)).transpose(3, 4)
    return pixels.contiguous().flatten(3).permute(0, 3, 1, 2)


def shuffle_channels__right_2(x, groups):
    """It scatters each channel to its new place in an empty channels_last tensor."""
    out = torch.empty_like(x, memory_format=torch.channels_last)
    places = torch.arange(x.shape[1], device=x.device).view(-1, groups).t().flatten()
    out[:, places] = x
    return out


def shuffle_channels__wrong_1(x, groups):
    """It relies on reshape to copy, so one group of a row-major input stays row-major."""
    pixels = x.permute(0, 2, 3, 1).unflatten(3, (groups, -1)).transpose(3, 4)
    return pixels.flatten(3).permute(0, 3, 1, 2)


def shuffle_channels__wrong_2(x, groups):
    """Its buffer has the default dtype, so float64 and large int64 values are rounded."""
    out = torch.empty(x.shape, device=x.device, memory_format=torch.channels_last)
    out.unflatten(1, (-1, groups)).copy_(x.unflatten(1, (groups, -1)).transpose(1, 2))
    return out.to(x.dtype)


def shuffle_channels__wrong_3(x, groups):
    """It makes the row-major result first and then converts it, which is two copies."""
    out = x.unflatten(1, (groups, -1)).transpose(1, 2).reshape(x.shape)
    return out.contiguous(memory_format=torch.channels_last)


def channel_norm__right_1(x, weight, bias, eps):
    """It applies layer_norm to the NHWC view, and permutes the result back."""
    out = F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2], weight, bias, eps)
    return out.permute(0, 3, 1, 2)


def _centered(x):
    out = x.clone(memory_format=torch.channels_last)
    out -= x[:, :1]
    return out.sub_(out.mean(1, keepdim=True))


def _variance(centered):
    return torch.linalg.vector_norm(centered, dim=1, keepdim=True).square() / centered.shape[1]


def _affine_(out, weight, bias):
    return out.mul_(weight[:, None, None]).add_(bias[:, None, None])


def channel_norm__right_2(x, weight, bias, eps):
    """It centres a channels_last clone in place, and gets the variance from its norm."""
    out = _centered(x)
    return _affine_(out.div_((_variance(out) + eps).sqrt()), weight, bias)


def channel_norm__wrong_1(x, weight, bias, eps):
    """It subtracts the squared mean from the mean square, which cancels near 1e8."""
    variance = (_variance(x) - x.mean(1, keepdim=True).square()).clamp(min=0)
    return _affine_(_centered(x).div_((variance + eps).sqrt()), weight, bias)


def channel_norm__wrong_2(x, weight, bias, eps):
    """The subtraction keeps the layout of x, so a row-major input gives a row-major result."""
    out = x - x.mean(1, keepdim=True)
    return _affine_(out.div_((_variance(out) + eps).sqrt()), weight, bias)


def channel_norm__wrong_3(x, weight, bias, eps):
    """It rescales the unbiased variance, which is NaN when there is just one channel."""
    out, channels = _centered(x), x.shape[1]
    variance = out.var(1, keepdim=True) * (channels - 1) / channels
    return _affine_(out.div_((variance + eps).sqrt()), weight, bias)


def _unpack(packed):
    signed = packed.view(torch.int8)
    return torch.stack([(signed << 4) >> 4, signed >> 4], 2).flatten(1)


def _apply(x, q, scales):
    weight = q.unflatten(1, (scales.shape[1], -1)) * scales[:, :, None]
    return x @ weight.flatten(1).t()


def int4_linear__right_1(x, packed, scales):
    """It unpacks and applies 32 rows of the weight at a time."""
    pieces = zip(packed.split(32), scales.split(32), strict=True)
    return torch.cat([_apply(x, _unpack(rows), factors) for rows, factors in pieces], 1)


def int4_linear__right_2(x, packed, scales):
    """It decodes a few columns at a time with a lookup table, and scales each product."""
    digits = x.new_tensor([*range(8), *range(-8, 0)])
    table = torch.cartesian_prod(digits, digits).flip(1)
    width = packed.shape[1] // scales.shape[1]
    out = x.new_zeros(len(x), len(packed))
    for group in range(scales.shape[1]):
        end = (group + 1) * width
        for start in range(group * width, end, 16):
            stop = min(start + 16, end)
            q = table[packed[:, start:stop].long()].flatten(1)
            out.addcmul_(x[:, 2 * start : 2 * stop] @ q.t(), scales[:, group])
    return out


def int4_linear__wrong_1(x, packed, scales):
    """It treats only patterns above 8 as negative, so -8 is read as 8."""
    parts = []
    for rows, factors in zip(packed.split(32), scales.split(32), strict=True):
        q = torch.stack([rows & 15, rows >> 4], 2).flatten(1).to(torch.int8)
        parts.append(_apply(x, torch.where(q > 8, q - 16, q), factors))
    return torch.cat(parts, 1)


def int4_linear__wrong_2(x, packed, scales):
    """It rounds the number of pieces down, so the rows of a last partial piece stay zero."""
    out = x.new_zeros(len(x), len(packed))
    for piece in range(max(1, len(packed) // 32)):
        rows = slice(32 * piece, 32 * (piece + 1))
        out[:, rows] = _apply(x, _unpack(packed[rows]), scales[rows])
    return out


def int4_linear__wrong_3(x, packed, scales):
    """It scales a float32 buffer in place, which rounds the weights for float64 data."""
    parts = []
    for rows, factors in zip(packed.split(32), scales.split(32), strict=True):
        weight = _unpack(rows).float().unflatten(1, (scales.shape[1], -1))
        weight *= factors[:, :, None]
        parts.append(x @ weight.flatten(1).to(x.dtype).t())
    return torch.cat(parts, 1)
