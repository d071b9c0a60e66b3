import itertools
import math

import torch
import torch.nn.functional as F


def lines_by_product(shape, strides, offset, itemsize):
    lines = set()
    for index in itertools.product(*map(range, shape)):
        slot = offset + sum(i * stride for i, stride in zip(index, strides, strict=True))
        lines.add(slot // (64 // itemsize))
    return len(lines)


def lines_by_recursion(shape, strides, offset, itemsize):
    def lines(axis, slot):
        if axis == len(shape):
            return {slot * itemsize >> 6}
        return set().union(*(lines(axis + 1, slot + i * strides[axis]) for i in range(shape[axis])))

    return len(lines(0, offset))


def ban_in_a_clone(scores):
    probs = scores.softmax(-1).clone()
    probs[:, 0] = 0
    return probs / probs.sum(-1, keepdim=True)


def ban_by_minus_infinity(scores):
    scores = scores.clone()
    scores[:, 0] = -math.inf
    return scores.softmax(1)


def ban_by_mask(scores):
    scores = scores - scores.amax(1, keepdim=True)
    powers = scores.exp() * (torch.arange(scores.shape[1], device=scores.device) > 0)
    return F.normalize(powers, p=1, dim=1)


def ban_by_filling_zeros(scores):
    probs = torch.zeros_like(scores)
    probs[:, 1:] = scores[:, 1:].log_softmax(1).exp()
    return probs


def carve_by_split(flat, shapes):
    counts = [math.prod(shape) for shape in shapes]
    pieces = flat.split([*counts, len(flat) - sum(counts)])
    return tuple(piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=False))


def carve_by_recursion(flat, shapes):
    if not shapes:
        return []
    count = math.prod(shapes[0])
    return [flat.narrow(0, 0, count).view(shapes[0]), *carve_by_recursion(flat[count:], shapes[1:])]


def rotate_into_a_clone(x, cos, sin):
    out = x.clone()
    a, b = x[:, 0::2], x[:, 1::2]
    out[:, 0::2] = a * cos - b * sin
    out[:, 1::2] = a * sin + b * cos
    return out


def rotate_by_complex_numbers(x, cos, sin):
    turned = torch.complex(x[:, 0::2], x[:, 1::2]) * torch.complex(cos, sin)
    return torch.view_as_real(turned).reshape(x.shape)


def rotate_by_swapping(x, cos, sin):
    a, b = x.unflatten(1, (-1, 2)).unbind(-1)
    swapped = torch.stack([-b, a], -1).flatten(1)
    return x * cos.repeat_interleave(2, 1) + swapped * sin.repeat_interleave(2, 1)


def bytes_through_numpy(x):
    return torch.tensor(list(x.cpu().numpy().tobytes()), dtype=torch.uint8, device=x.device)


def join_by_permute(squares, height, width):
    _, side, _, features = squares.shape
    tiles = squares.view(-1, height // side, width // side, side, side, features)
    return tiles.permute(0, 1, 3, 2, 4, 5).reshape(-1, height, width, features)


def join_by_einsum(squares, height, width):
    side = squares.shape[1]
    tiles = squares.reshape(-1, height // side, width // side, *squares.shape[1:])
    return torch.einsum("brcijd->bricjd", tiles).reshape(len(tiles), height, width, -1)


def vit_by_convolution(img, weight, cls, pos):
    tokens = F.conv2d(img, weight, stride=weight.shape[-1]).flatten(2).transpose(1, 2)
    return torch.cat([cls.repeat(len(img), 1, 1), tokens], 1) + pos


def vit_by_columns(img, weight, cls, pos):
    p = weight.shape[-1]
    out = pos.repeat(len(img), 1, 1)
    out[:, 0] += cls
    out[:, 1:] += (weight.flatten(1) @ F.unfold(img, p, stride=p)).mT
    return out


def vit_by_einsum(img, weight, cls, pos):
    p = weight.shape[-1]
    cut = img.contiguous().unflatten(3, (-1, p)).unflatten(2, (-1, p))
    tokens = torch.einsum("bcyixj,dcij->byxd", cut, weight).flatten(1, 2)
    return torch.cat([(cls + pos[0]).expand(len(img), 1, -1), tokens + pos[1:]], 1)


def vit_tap_by_tap(img, weight, cls, pos):
    p, tokens = weight.shape[-1], 0
    for i, j in itertools.product(range(p), repeat=2):
        tokens = tokens + img[:, :, i::p, j::p].flatten(2).mT @ weight[:, :, i, j].t()
    return F.pad(tokens, (0, 0, 1, 0)) + torch.cat([pos[:1] + cls, pos[1:]])


def cut_into_squares(t, heads, side):
    batch, height, width, _ = t.shape
    return t.reshape(batch, height // side, side, width // side, side, heads, -1)


def attention_by_einsum(q, k, v, heads, side):
    shape = q.shape
    q, k, v = (cut_into_squares(t, heads, side) for t in (q, k, v))
    scores = torch.einsum("byixjhd,bymxnhd->byxhijmn", q * q.shape[-1] ** -0.5, k)
    weights = scores.flatten(-2).softmax(-1).unflatten(-1, (side, side))
    return torch.einsum("byxhijmn,bymxnhd->byixjhd", weights, v).reshape(shape)


def attention_by_fused_kernel(q, k, v, heads, side):
    shape = q.shape
    q, k, v = (cut_into_squares(t, heads, side).permute(0, 1, 3, 5, 2, 4, 6) for t in (q, k, v))
    mixed = F.scaled_dot_product_attention(q.flatten(4, 5), k.flatten(4, 5), v.flatten(4, 5))
    return mixed.view(q.shape).permute(0, 1, 4, 2, 5, 3, 6).reshape(shape)


def attention_head_by_head(q, k, v, heads, side):
    height, width = q.shape[1:3]

    def squares(t):
        tiles = cut_into_squares(t.contiguous(), 1, side).transpose(2, 3).contiguous()
        return tiles.view(-1, side * side, t.shape[-1]).chunk(heads, -1)

    outputs = []
    for query, key, value in zip(squares(q), squares(k), squares(v), strict=True):
        scores = query @ key.mT / math.sqrt(query.shape[-1])
        powers = (scores - scores.max(-1, keepdim=True).values).exp()
        outputs.append(powers / powers.sum(-1, keepdim=True) @ value)
    return join_by_permute(torch.cat(outputs, -1).unflatten(1, (side, side)), height, width)


def attention_through_columns(q, k, v, heads, side):
    batch, height, width, features = q.shape
    q, k, v = (
        F.unfold(t.permute(0, 3, 1, 2), side, stride=side)
        .view(batch, heads, features // heads, side * side, -1)
        .permute(0, 1, 4, 3, 2)
        for t in (q, k, v)
    )
    mixed = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v
    columns = mixed.permute(0, 1, 4, 3, 2).flatten(1, 3)
    return F.fold(columns, (height, width), side, stride=side).permute(0, 2, 3, 1)


RIGHT = {
    "last_logits": [
        lambda hidden, weight: F.linear(hidden.select(1, -1), weight),
        lambda hidden, weight: torch.einsum("bd,vd->bv", hidden[:, -1].contiguous(), weight),
        lambda hidden, weight: (hidden[:, -1:] @ weight.t()).squeeze(1),
        lambda hidden, weight: (weight @ hidden[:, [-1]].flatten(1).t()).t(),
    ],
    "lines_touched": [lines_by_product, lines_by_recursion],
    "ban_padding": [ban_in_a_clone, ban_by_minus_infinity, ban_by_mask, ban_by_filling_zeros],
    "carve_buffer": [carve_by_split, carve_by_recursion],
    "rotate_pairs": [rotate_into_a_clone, rotate_by_complex_numbers, rotate_by_swapping],
    "raw_bytes": [
        lambda x: x.new_empty(x.shape).copy_(x).flatten().view(torch.uint8),
        lambda x: x.unsqueeze(-1).view(torch.uint8).reshape(-1),
        bytes_through_numpy,
    ],
    "join_windows": [join_by_permute, join_by_einsum],
    "vit_input": [vit_by_convolution, vit_by_columns, vit_by_einsum, vit_tap_by_tap],
    "window_attention": [
        attention_by_einsum,
        attention_by_fused_kernel,
        attention_head_by_head,
        attention_through_columns,
    ],
}
