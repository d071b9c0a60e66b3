"""Model-written and model-labelled answers, made from the statements alone."""

import itertools
import math

import torch
import torch.nn.functional as F
from einops import rearrange


def _squares(x, heads, side):
    B, H, W, D = x.shape
    x = x.reshape(B, H // side, side, W // side, side, heads, D // heads)
    return x.permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, side * side, D // heads)


def _grid(x, shape, heads, side):
    B, H, W, D = shape
    x = x.reshape(B, H // side, W // side, heads, side, side, D // heads)
    return x.permute(0, 1, 4, 2, 5, 3, 6).reshape(shape)


def last_logits__right_1(hidden, weight):
    """Right: takes the last token before the product."""
    return hidden[:, -1] @ weight.t()


def last_logits__right_2(hidden, weight):
    """Right: contracts the features of the last token only."""
    return torch.einsum("vd,bd->bv", weight, hidden.select(1, hidden.size(1) - 1))


def last_logits__wrong_1(hidden, weight):
    """Wrong: the reshape copies all of hidden when its batch and time axes do not merge."""
    _, T, D = hidden.shape
    return F.linear(hidden.reshape(-1, D)[T - 1 :: T], weight)


def lines_touched__right_1(shape, strides, offset, itemsize):
    """Right: collects the line of every element."""
    indices = itertools.product(*map(range, shape))
    slots = (offset + sum(i * s for i, s in zip(at, strides)) for at in indices)
    return len({slot * itemsize // 64 for slot in slots})


def lines_touched__right_2(shape, strides, offset, itemsize):
    """Right: grows the byte addresses axis by axis, and counts their runs in sorted order."""
    addresses = [offset * itemsize]
    for size, stride in zip(shape, strides):
        addresses = [a + i * stride * itemsize for a in addresses for i in range(size)]
    return sum(1 for _ in itertools.groupby(sorted(addresses), key=lambda a: a >> 6))


def lines_touched__wrong_1(shape, strides, offset, itemsize):
    """Wrong: treats the offset as bytes, though it counts elements."""
    indices = itertools.product(*map(range, shape))
    slots = (sum(i * s for i, s in zip(at, strides)) for at in indices)
    return len({(offset + slot * itemsize) // 64 for slot in slots})


def ban_padding__right_1(scores):
    """Right: the softmax of the other classes, with a zero in front."""
    return F.pad(scores[:, 1:].softmax(-1), (1, 0))


def ban_padding__right_2(scores):
    """Right: minus infinity goes into a copy of the scores, before the softmax."""
    first = torch.zeros(1, dtype=torch.int64, device=scores.device)
    return scores.index_fill(1, first, -math.inf).log_softmax(1).exp()


def ban_padding__wrong_1(scores):
    """Wrong: the epsilon swamps the sum when the padding leads the others by about 20."""
    probs = scores.softmax(-1).clone()
    probs[:, 0] = 0
    return probs / (probs.sum(-1, keepdim=True) + 1e-9)


def carve_buffer__right_1(flat, shapes):
    """Right: a slice of a 1-D tensor can be viewed in any shape."""
    parts, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        parts.append(flat[start:stop].view(shape))
        start = stop
    return parts


def carve_buffer__right_2(flat, shapes):
    """Right: splits at the running totals, and leaves the spare part out."""
    ends = list(itertools.accumulate(torch.Size(shape).numel() for shape in shapes))
    return [part.reshape(shape) for part, shape in zip(flat.tensor_split(ends), shapes)]


def carve_buffer__wrong_1(flat, shapes):
    """Wrong: the views are of flat.data, so no gradient flows back to flat."""
    sizes = [math.prod(shape) for shape in shapes]
    parts = flat.data[: sum(sizes)].split(sizes)
    return [part.view(shape) for part, shape in zip(parts, shapes)]


def rotate_pairs__right_1(x, cos, sin):
    """Right: computes both halves from x, and interleaves them."""
    a, b = x[:, 0::2], x[:, 1::2]
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(1)


def rotate_pairs__right_2(x, cos, sin):
    """Right: the rotation is a product of complex numbers."""
    turned = torch.complex(x[:, ::2], x[:, 1::2]) * torch.complex(cos, sin)
    return torch.view_as_real(turned).reshape(x.shape)


def rotate_pairs__wrong_1(x, cos, sin):
    """Wrong: the writes change a and b, which the gradients of cos and sin need."""
    out = x.clone()
    a, b = out[:, 0::2], out[:, 1::2]
    out[:, 0::2], out[:, 1::2] = a * cos - b * sin, a * sin + b * cos
    return out


def raw_bytes__right_1(x):
    """Right: a fresh row-major copy has a last stride of 1, and can be viewed as bytes."""
    return x.clone(memory_format=torch.contiguous_format).view(torch.uint8).flatten()


def raw_bytes__right_2(x):
    """Right: a new last axis has stride 1, so each element splits into bytes where it is."""
    return x.unsqueeze(-1).view(torch.uint8).reshape(-1)


def raw_bytes__wrong_1(x):
    """Wrong: a single element with a stride above 1 counts as contiguous, and view raises."""
    return x.contiguous().flatten().view(torch.uint8)


def join_windows__right_1(squares, height, width):
    """Right: the split is a view, and the last reshape copies only if it must."""
    _, s, _, D = squares.shape
    grid = squares.view(-1, height // s, width // s, s, s, D)
    return grid.transpose(2, 3).reshape(-1, height, width, D)


def join_windows__right_2(squares, height, width):
    """Right: einops splits, permutes and reshapes once."""
    s = squares.shape[1]
    return rearrange(squares, "(b y x) i j d -> b (y i) (x j) d", y=height // s, x=width // s)


def join_windows__wrong_1(squares, height, width):
    """Wrong: packs the squares first, so a strided input is copied twice."""
    _, s, _, D = squares.shape
    grid = squares.contiguous().view(-1, height // s, width // s, s, s, D)
    return grid.transpose(2, 3).reshape(-1, height, width, D)


def vit_input__right_1(img, weight, cls, pos):
    """Right: one copy of the patches, one product, then the class token and the positions."""
    B, p = len(img), weight.shape[-1]
    patches = img.unfold(2, p, p).unfold(3, p, p).permute(0, 2, 3, 1, 4, 5)
    tokens = patches.reshape(-1, weight[0].numel()) @ weight.flatten(1).t()
    return torch.cat([cls.expand(B, 1, -1), tokens.view(B, -1, len(cls))], 1) + pos


def vit_input__right_2(img, weight, cls, pos):
    """Right: adds a strided convolution and the class token into copies of the positions."""
    out = pos.repeat(img.size(0), 1, 1)
    out[:, 0] += cls
    out[:, 1:] += rearrange(F.conv2d(img, weight, stride=weight.size(2)), "b d y x -> b (y x) d")
    return out


def vit_input__wrong_1(img, weight, cls, pos):
    """Wrong: for one image, contiguous makes no copy, so the sums are written into pos."""
    out = pos.expand(img.size(0), -1, -1).contiguous()
    out[:, 0] += cls
    out[:, 1:] += F.conv2d(img, weight, stride=weight.size(2)).flatten(2).transpose(1, 2)
    return out


def window_attention__right_1(q, k, v, heads, side):
    """Right: each head of each square is one entry in a batch of plain attention."""
    qs, ks, vs = (_squares(x, heads, side) for x in (q, k, v))
    weights = (qs @ ks.mT / qs.shape[-1] ** 0.5).softmax(-1)
    return _grid(weights @ vs, q.shape, heads, side)


def window_attention__right_2(q, k, v, heads, side):
    """Right: einops cuts the squares, and torch's own attention does the rest."""
    grid, tiles = "b (y i) (x j) (h d)", "(b y x) h (i j) d"
    sizes = dict(y=q.shape[1] // side, x=q.shape[2] // side, i=side, j=side, h=heads)
    parts = [rearrange(t, f"{grid} -> {tiles}", **sizes) for t in (q, k, v)]
    return rearrange(F.scaled_dot_product_attention(*parts), f"{tiles} -> {grid}", **sizes)


def window_attention__wrong_1(q, k, v, heads, side):
    """Wrong: subtracts one maximum for all rows, so low rows underflow to 0 / 0."""
    qs, ks, vs = (_squares(x, heads, side) for x in (q, k, v))
    scores = qs @ ks.mT / qs.shape[-1] ** 0.5
    weights = (scores - scores.max()).exp()
    return _grid(weights / weights.sum(-1, keepdim=True) @ vs, q.shape, heads, side)
