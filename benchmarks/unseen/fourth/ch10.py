"""Answers to assignment 10, written and labelled by a model from the statements alone."""

import itertools
import math

import torch
import torch.nn.functional as F


def last_logits__right_1(hidden, weight):
    """It multiplies the weight by the transposed last tokens, and transposes the product."""
    return weight.to(hidden.dtype).mm(hidden.select(1, -1).t()).t()


def last_logits__right_2(hidden, weight):
    """It runs a convolution with a kernel of size 1 over the last tokens."""
    return F.conv1d(hidden[:, -1, :, None], weight[:, :, None].to(hidden.dtype))[:, :, 0]


def last_logits__wrong_1(hidden, weight):
    """It flattens all tokens first, which copies hidden when samples and tokens cannot merge."""
    t = hidden.shape[1]
    return hidden.flatten(0, 1)[t - 1 :: t] @ weight.t()


def last_logits__wrong_2(hidden, weight):
    """Its squeeze also removes a batch or a vocabulary of size 1."""
    return F.linear(hidden[:, -1:], weight).squeeze()


def last_logits__wrong_3(hidden, weight):
    """It uses vecdot, which broadcasts to a (B, V, D) product before it sums."""
    return torch.linalg.vecdot(hidden[:, -1:], weight)


def _slots(shape, strides, offset):
    slots = {offset}
    for size, stride in zip(shape, strides, strict=True):
        slots = {slot + i * stride for slot in slots for i in range(size)}
    return slots


def lines_touched__right_1(shape, strides, offset, itemsize):
    """It sorts the slots, and counts the groups of slots that share a line."""
    slots = sorted(_slots(shape, strides, offset))
    return sum(1 for _ in itertools.groupby(slots, lambda slot: slot // (64 // itemsize)))


def lines_touched__right_2(shape, strides, offset, itemsize):
    """It visits the elements by recursion, and collects the line of each last byte."""

    def lines(axis, byte):
        if axis == len(shape):
            return {(byte + itemsize - 1) >> 6}
        step = strides[axis] * itemsize
        return set().union(*(lines(axis + 1, byte + i * step) for i in range(shape[axis])))

    return len(lines(0, offset * itemsize))


def lines_touched__wrong_1(shape, strides, offset, itemsize):
    """It counts the offset in bytes, not in elements."""
    return len({(offset + slot * itemsize) // 64 for slot in _slots(shape, strides, 0)})


def lines_touched__wrong_2(shape, strides, offset, itemsize):
    """It counts changes of line in reading order, so it counts a revisited line again."""
    moves = [[i * s for i in range(n)] for n, s in zip(shape, strides, strict=True)]
    lines = [(offset + sum(parts)) * itemsize // 64 for parts in itertools.product(*moves)]
    return len(list(itertools.groupby(lines)))


def lines_touched__wrong_3(shape, strides, offset, itemsize):
    """It assumes that a row touches every line between its ends, so it counts skipped lines."""
    lines = set()
    for start in _slots(shape[:-1], strides[:-1], offset):
        end = start + (shape[-1] - 1) * strides[-1]
        lines.update(range(start * itemsize // 64, end * itemsize // 64 + 1))
    return len(lines)


class _BannedSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, scores):
        probs = scores.new_zeros(scores.shape)
        probs[:, 1:] = scores[:, 1:].softmax(-1)
        ctx.save_for_backward(probs)
        return probs

    @staticmethod
    def backward(ctx, grad):
        (probs,) = ctx.saved_tensors
        return probs * (grad - (grad * probs).sum(-1, keepdim=True))


def ban_padding__right_1(scores):
    """It uses a custom autograd function with the softmax gradient written out."""
    return _BannedSoftmax.apply(scores)


def ban_padding__right_2(scores):
    """It multiplies the shifted exponentials by a bool mask, and normalizes them."""
    allowed = torch.arange(scores.shape[1], device=scores.device) > 0
    weights = (scores - scores[:, 1:].amax(1, keepdim=True).detach()).exp() * allowed
    return weights / weights.sum(1, keepdim=True)


def ban_padding__wrong_1(scores):
    """It adds 1e-8 to the sum, which dominates when class 0 scores far above the others."""
    probs = scores.softmax(-1).clone()
    probs[:, 0] = 0
    return probs / (probs.sum(-1, keepdim=True) + 1e-8)


def ban_padding__wrong_2(scores):
    """It subtracts the maximum of the whole batch, so a row of much lower scores is NaN."""
    weights = (scores[:, 1:] - scores.max().detach()).exp()
    return F.pad(weights / weights.sum(1, keepdim=True), (1, 0))


def ban_padding__wrong_3(scores):
    """It detaches the sum, so the values are right and the gradient is wrong."""
    weights = (scores[:, 1:] - scores[:, 1:].amax(1, keepdim=True).detach()).exp()
    return F.pad(weights / weights.sum(1, keepdim=True).detach(), (1, 0))


def carve_buffer__right_1(flat, shapes):
    """It cuts at the running totals with tensor_split, and drops the spare piece."""
    ends = list(itertools.accumulate(math.prod(shape) for shape in shapes))
    pieces = flat.tensor_split(ends)[:-1]
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def carve_buffer__right_2(flat, shapes):
    """It splits one axis at a time with unfold, and then selects the first block."""
    out = []
    for shape in shapes:
        piece, flat = flat[: math.prod(shape)], flat[math.prod(shape) :]
        for size in reversed(shape):
            piece = piece.unfold(0, size, size).movedim(-1, 1)
        out.append(piece[0])
    return out


def carve_buffer__wrong_1(flat, shapes):
    """It detaches each piece and makes it a new leaf, so no gradient reaches flat."""
    out, start = [], 0
    for shape in shapes:
        piece = flat[start : start + math.prod(shape)].view(shape)
        out.append(piece.detach().requires_grad_(flat.requires_grad))
        start += piece.numel()
    return out


def carve_buffer__wrong_2(flat, shapes):
    """It skips the view for shapes with fewer than two axes, so the shape () becomes (1,)."""
    out, start = [], 0
    for shape in shapes:
        piece = flat[start : start + math.prod(shape)]
        out.append(piece.view(shape) if len(shape) > 1 else piece)
        start += piece.numel()
    return out


def carve_buffer__wrong_3(flat, shapes):
    """It pops from the caller's list of shapes, and leaves that list empty."""
    out = []
    while shapes:
        shape = shapes.pop(0)
        out.append(flat[: math.prod(shape)].view(shape))
        flat = flat[math.prod(shape) :]
    return out


def rotate_pairs__right_1(x, cos, sin):
    """It multiplies complex numbers, and reads the products as pairs of real numbers."""
    pairs = torch.complex(x[:, 0::2], x[:, 1::2])
    turned = pairs * torch.complex(cos.to(x.dtype), sin.to(x.dtype))
    return torch.stack([turned.real, turned.imag], -1).flatten(1)


def rotate_pairs__right_2(x, cos, sin):
    """It builds a 2 by 2 matrix for each pair, and applies the matrices with einsum."""
    matrices = torch.stack([cos, -sin, sin, cos], -1).unflatten(-1, (2, 2)).to(x.dtype)
    return torch.einsum("tnij,tnj->tni", matrices, x.unflatten(1, (-1, 2))).flatten(1)


def rotate_pairs__wrong_1(x, cos, sin):
    """It overwrites values that the gradients of cos and sin need, so backward raises."""
    out = x.clone()
    a, b = out[:, 0::2], out[:, 1::2]
    out[:, 0::2], out[:, 1::2] = a * cos - b * sin, a * sin + b * cos
    return out


def rotate_pairs__wrong_2(x, cos, sin):
    """It uses view_as_complex, which raises for a contiguous x with an odd storage offset."""
    pairs = torch.view_as_complex(x.contiguous().view(len(x), -1, 2))
    return torch.view_as_real(pairs * torch.complex(cos, sin)).flatten(1)


def rotate_pairs__wrong_3(x, cos, sin):
    """It tiles cos and sin instead of interleaving them, which is right only for one pair."""
    turned = torch.stack([-x[:, 1::2], x[:, 0::2]], -1).flatten(1)
    return x * cos.repeat(1, 2) + turned * sin.repeat(1, 2)


def raw_bytes__right_1(x):
    """It adds a last axis with stride 1, views that axis as bytes, and flattens."""
    return x.as_strided((*x.shape, 1), (*x.stride(), 1)).view(torch.uint8).flatten()


def raw_bytes__right_2(x):
    """It allocates the bytes first, and copies x into a typed view of them."""
    out = x.new_empty(x.numel() * x.element_size(), dtype=torch.uint8)
    out.view(x.dtype).view(x.shape).copy_(x.detach())
    return out


def raw_bytes__wrong_1(x):
    """It trusts contiguous, which keeps a stride other than 1 on a single element."""
    return x.contiguous().view(-1).view(torch.uint8)


def raw_bytes__wrong_2(x):
    """It exports the whole storage of a contiguous x, including the elements around it."""
    return x.new_empty(0, dtype=torch.uint8).set_(x.contiguous().untyped_storage())


def raw_bytes__wrong_3(x):
    """It adds x into a buffer of zeros, which turns a negative zero into a positive zero."""
    flat = x.new_zeros(x.numel())
    flat += x.flatten()
    return flat.view(torch.uint8)


def _grid_of_squares(squares, height, width):
    s = squares.shape[1]
    return squares.unflatten(0, (-1, height // s, width // s)).transpose(2, 3)


def join_windows__right_1(squares, height, width):
    """It tries a view, and otherwise copies the squares into windows of a new grid."""
    _, s, _, d = squares.shape
    tiles = _grid_of_squares(squares, height, width)
    try:
        return tiles.view(len(tiles), height, width, d)
    except RuntimeError:
        out = squares.new_empty(len(tiles), height, width, d)
        out.unfold(1, s, s).unfold(2, s, s).copy_(tiles.permute(0, 1, 3, 5, 2, 4))
        return out


def join_windows__right_2(squares, height, width):
    """It reshapes with the features first, so a copy has the layout of an NCHW image."""
    tiles = _grid_of_squares(squares, height, width).movedim(-1, 1)
    return tiles.reshape(*tiles.shape[:2], height, width).movedim(1, -1)


def join_windows__wrong_1(squares, height, width):
    """It flattens each square to a list of tokens first, which can make an extra copy."""
    _, s, _, d = squares.shape
    tiles = squares.flatten(1, 2).view(-1, height // s, width // s, s, s, d)
    return tiles.transpose(2, 3).reshape(-1, height, width, d)


def join_windows__wrong_2(squares, height, width):
    """It calls contiguous, which copies some layouts for which a view exists."""
    tiles = _grid_of_squares(squares, height, width).contiguous()
    return tiles.view(len(tiles), height, width, -1)


def join_windows__wrong_3(squares, height, width):
    """It reads the squares column by column, which is right for a single row of squares."""
    _, s, _, d = squares.shape
    tiles = squares.unflatten(0, (-1, width // s, height // s)).permute(0, 2, 3, 1, 4, 5)
    return tiles.reshape(-1, height, width, d)


def _patch_rows(img, p):
    return img.unfold(2, p, p).unfold(3, p, p).permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)


def vit_input__right_1(img, weight, cls, pos):
    """It starts from copies of pos, and adds the class token and a convolution in place."""
    out = pos.to(img.dtype).repeat(len(img), 1, 1)
    out[:, 0] += cls
    out[:, 1:] += F.conv2d(img, weight.to(img.dtype), stride=weight.shape[-1]).flatten(2).mT
    return out


def vit_input__right_2(img, weight, cls, pos):
    """It puts a zero patch in front, and passes cls and pos as the bias of one product."""
    patches = F.pad(_patch_rows(img, weight.shape[-1]), (0, 0, 1, 0))
    weight, cls, pos = (t.to(img.dtype) for t in (weight, cls, pos))
    bias = torch.cat([pos[:1] + cls, pos[1:]])
    return torch.einsum("bnk,dk->bnd", patches, weight.flatten(1)).add_(bias)


def vit_input__wrong_1(img, weight, cls, pos):
    """It uses contiguous as a copy, so it overwrites pos when the batch has one image."""
    out = pos.expand(len(img), -1, -1).contiguous()
    out[:, 0] += cls
    out[:, 1:] += F.linear(_patch_rows(img, weight.shape[-1]), weight.flatten(1))
    return out


def vit_input__wrong_2(img, weight, cls, pos):
    """It repeats the weight for each image, which exceeds the budget for a large batch."""
    matrices = weight.flatten(1).t().repeat(len(img), 1, 1)
    tokens = torch.bmm(_patch_rows(img, weight.shape[-1]), matrices)
    return torch.cat([cls.expand(len(img), 1, -1), tokens], 1) + pos


def vit_input__wrong_3(img, weight, cls, pos):
    """It collects the tokens in a float32 buffer, and adding pos hides the rounding."""
    out = torch.empty(len(img), *pos.shape, device=img.device)
    out[:, 0] = cls
    out[:, 1:] = F.linear(_patch_rows(img, weight.shape[-1]), weight.flatten(1))
    return out + pos


def _to_squares(x, heads, side):
    b, h, w, _ = x.shape
    x = x.reshape(b, h // side, side, w // side, side, heads, -1).permute(0, 1, 3, 5, 2, 4, 6)
    return x.reshape(-1, heads, side * side, x.shape[-1])


def _to_grid(x, shape, side):
    b, h, w, _ = shape
    x = x.reshape(b, h // side, w // side, x.shape[1], side, side, -1)
    return x.permute(0, 1, 4, 2, 5, 3, 6).reshape(shape)


def window_attention__right_1(q, k, v, heads, side):
    """It splits the axes with views, and runs both products as einsum over seven axes."""
    b, h, w, features = q.shape
    k, v = k.to(q.dtype), v.to(q.dtype)
    shape = b, h // side, side, w // side, side, heads, features // heads
    scores = torch.einsum("byixjhd,bykxlhd->byixjhkl", q.view(shape), k.view(shape))
    scores = scores / math.sqrt(shape[-1])
    weights = (scores - scores.amax((-2, -1), keepdim=True)).exp_()
    weights /= weights.sum((-2, -1), keepdim=True)
    return torch.einsum("byixjhkl,bykxlhd->byixjhd", weights, v.view(shape)).reshape(q.shape)


def window_attention__right_2(q, k, v, heads, side):
    """It gathers the squares with a table of token numbers, and scatters the outputs back."""
    b, h, w, features = q.shape
    numbers = torch.arange(h * w, device=q.device).view(h, w)
    table = numbers.unfold(0, side, side).unfold(1, side, side).reshape(-1, side * side)

    def split(x):
        x = x.to(q.dtype)
        return x.flatten(1, 2)[:, table].flatten(0, 1).unflatten(2, (heads, -1)).transpose(1, 2)

    mixed = F.scaled_dot_product_attention(split(q), split(k), split(v))
    out = q.new_empty(b, h * w, features)
    out[:, table] = mixed.transpose(1, 2).reshape(b, *table.shape, features)
    return out.view(q.shape)


def window_attention__wrong_1(q, k, v, heads, side):
    """It scales the queries in place, which changes q when the reshape is a view."""
    queries, keys, values = (_to_squares(x, heads, side) for x in (q, k, v))
    queries /= math.sqrt(queries.shape[-1])
    return _to_grid((queries @ keys.mT).softmax(-1) @ values, q.shape, side)


def window_attention__wrong_2(q, k, v, heads, side):
    """It subtracts the maximum of a whole square, so a query with much lower scores is NaN."""
    queries, keys, values = (_to_squares(x, heads, side) for x in (q, k, v))
    scores = queries @ keys.mT / math.sqrt(queries.shape[-1])
    weights = (scores - scores.amax((-2, -1), keepdim=True)).exp()
    return _to_grid(weights @ values / weights.sum(-1, keepdim=True), q.shape, side)


def window_attention__wrong_3(q, k, v, heads, side):
    """It computes the scale in a float32 tensor, which rounds a constant of a float64 result."""
    queries, keys, values = (_to_squares(x, heads, side) for x in (q, k, v))
    scores = queries @ keys.mT / torch.tensor(queries.shape[-1]).sqrt()
    return _to_grid(scores.softmax(-1) @ values, q.shape, side)
