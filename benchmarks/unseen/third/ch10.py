"""Answers to assignment 10, written and labelled by a model from the statements alone."""

import itertools
import math

import torch
import torch.nn.functional as F


def last_logits__right_1(hidden, weight):
    """Select the last tokens before the product."""
    return F.linear(hidden.select(1, -1), weight)


def last_logits__right_2(hidden, weight):
    """Multiply with the weight on the left, and transpose the result."""
    return torch.mm(weight, hidden.permute(1, 2, 0)[-1]).t()


def last_logits__wrong_1(hidden, weight):
    """It makes the hidden states contiguous first, which copies all of a permuted prompt."""
    return hidden.contiguous()[:, -1] @ weight.t()


def last_logits__wrong_2(hidden, weight):
    """It squeezes every size-1 axis, which gives the wrong shape for a batch of one."""
    return (hidden[:, -1:] @ weight.t()).squeeze()


def last_logits__wrong_3(hidden, weight):
    """It uses vecdot, which makes a (B, V, D) product that is too big for large batches."""
    return torch.linalg.vecdot(hidden[:, -1:], weight[None])


def lines_touched__right_1(shape, strides, offset, itemsize):
    """Collect the slots axis by axis, and count their lines."""
    slots = {offset}
    for size, stride in zip(shape, strides, strict=True):
        slots = {slot + i * stride for slot in slots for i in range(size)}
    return len({slot * itemsize // 64 for slot in slots})


def lines_touched__right_2(shape, strides, offset, itemsize):
    """Sort the line of every element, and count the groups."""
    moves = [[i * s for i in range(n)] for n, s in zip(shape, strides, strict=True)]
    lines = sorted(sum(move, offset) // (64 // itemsize) for move in itertools.product(*moves))
    return sum(1 for _ in itertools.groupby(lines))


def lines_touched__wrong_1(shape, strides, offset, itemsize):
    """It counts changes of line in reading order, which counts lines twice in a transpose."""
    moves = [[i * s for i in range(n)] for n, s in zip(shape, strides, strict=True)]
    lines = (sum(move, offset) * itemsize // 64 for move in itertools.product(*moves))
    return sum(1 for _ in itertools.groupby(lines))


def lines_touched__wrong_2(shape, strides, offset, itemsize):
    """It treats the offset as bytes, which fails for some offsets of wider elements."""
    moves = [[i * s for i in range(n)] for n, s in zip(shape, strides, strict=True)]
    return len({(offset + sum(move) * itemsize) // 64 for move in itertools.product(*moves)})


def lines_touched__wrong_3(shape, strides, offset, itemsize):
    """It lists each axis with a stepped range, which raises for a stride of 0."""
    moves = [range(0, n * s, s) for n, s in zip(shape, strides, strict=True)]
    return len({sum(move, offset) * itemsize // 64 for move in itertools.product(*moves)})


def ban_padding__right_1(scores):
    """Take the softmax of the other classes, and pad with a column of zeros."""
    return F.pad(scores[:, 1:].softmax(-1), (1, 0))


def ban_padding__right_2(scores):
    """Exponentiate shifted scores, multiply by a mask, and normalise."""
    allowed = torch.arange(scores.shape[1], device=scores.device) > 0
    weights = (scores - scores[:, 1:2].detach()).exp() * allowed
    return weights / weights.sum(-1, keepdim=True)


def ban_padding__wrong_1(scores):
    """It divides by one minus the padding probability, which fails when class 0 dominates."""
    probs = scores.softmax(-1)
    return F.pad(probs[:, 1:] / (1 - probs[:, :1]), (1, 0))


def ban_padding__wrong_2(scores):
    """It masks with -1000, which leaves class 0 a share when all scores are near -1000."""
    masked = scores.clone()
    masked[:, 0] = -1000
    return masked.softmax(-1)


def ban_padding__wrong_3(scores):
    """It detaches the normalising sum, which gives a wrong gradient for any scores."""
    rest = scores[:, 1:]
    weights = (rest - rest.amax(-1, keepdim=True).detach()).exp()
    return F.pad(weights / weights.sum(-1, keepdim=True).detach(), (1, 0))


def carve_buffer__right_1(flat, shapes):
    """Split the part that is used, and view each piece."""
    sizes = [math.prod(shape) for shape in shapes]
    pieces = flat[: sum(sizes)].split(sizes)
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def carve_buffer__right_2(flat, shapes):
    """Take the first piece, and recurse on the rest of the buffer."""
    if not shapes:
        return []
    size = torch.Size(shapes[0]).numel()
    first = flat.narrow(0, 0, size).unflatten(0, shapes[0]) if shapes[0] else flat[0]
    return [first, *carve_buffer__right_2(flat[size:], shapes[1:])]


def carve_buffer__wrong_1(flat, shapes):
    """It pops from the list of shapes, which empties the caller's list for any input."""
    out = []
    while shapes:
        shape = shapes.pop(0)
        out.append(flat[: math.prod(shape)].view(shape))
        flat = flat[math.prod(shape) :]
    return out


def carve_buffer__wrong_2(flat, shapes):
    """It unpacks each shape into view, which raises for the shape ()."""
    sizes = [math.prod(shape) for shape in shapes]
    pieces = flat[: sum(sizes)].split(sizes)
    return [piece.view(*shape) for piece, shape in zip(pieces, shapes, strict=True)]


def carve_buffer__wrong_3(flat, shapes):
    """It makes each piece a new leaf, so no gradient reaches a buffer that requires one."""
    sizes = [math.prod(shape) for shape in shapes]
    pieces = flat.detach()[: sum(sizes)].split(sizes)
    return [
        piece.view(shape).requires_grad_(flat.requires_grad)
        for piece, shape in zip(pieces, shapes, strict=True)
    ]


def rotate_pairs__right_1(x, cos, sin):
    """Stack the two rotated halves, and interleave them."""
    a, b = x[:, 0::2], x[:, 1::2]
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(1)


def rotate_pairs__right_2(x, cos, sin):
    """Multiply the pairs as complex numbers."""
    turned = torch.complex(x[:, 0::2], x[:, 1::2]) * torch.complex(cos, sin)
    return torch.view_as_real(turned).reshape(x.shape)


def rotate_pairs__wrong_1(x, cos, sin):
    """It overwrites views that autograd saved, so backward raises when the angles are learned."""
    out = x.clone()
    a, b = out[:, 0::2], out[:, 1::2]
    out[:, 0::2], out[:, 1::2] = a * cos - b * sin, a * sin + b * cos
    return out


def rotate_pairs__wrong_2(x, cos, sin):
    """It views x as complex after contiguous, which raises when the storage offset is odd."""
    pairs = torch.view_as_complex(x.contiguous().view(len(x), -1, 2))
    return torch.view_as_real(pairs * torch.complex(cos, sin)).reshape(x.shape)


def rotate_pairs__wrong_3(x, cos, sin):
    """It tiles the angles instead of interleaving them, which shows with several pairs."""
    turned = torch.stack([-x[:, 1::2], x[:, 0::2]], -1).flatten(1)
    return x * cos.repeat(1, 2) + turned * sin.repeat(1, 2)


def raw_bytes__right_1(x):
    """Copy into a new flat tensor, and view that tensor as bytes."""
    flat = x.new_empty(x.numel())
    flat.view(x.shape).copy_(x)
    return flat.view(torch.uint8)


def raw_bytes__right_2(x):
    """Give each element its own axis of bytes, and flatten afterwards."""
    x = x.detach()
    return x.as_strided((*x.shape, 1), (*x.stride(), 1)).view(torch.uint8).flatten()


def raw_bytes__wrong_1(x):
    """It trusts contiguous to give a last stride of 1, which fails on one stepped element."""
    return x.contiguous().flatten().view(torch.uint8)


def raw_bytes__wrong_2(x):
    """It exports the whole storage, which is too long for a contiguous slice."""
    out = torch.empty(0, dtype=torch.uint8, device=x.device)
    return out.set_(x.contiguous().untyped_storage())


def raw_bytes__wrong_3(x):
    """It exports through NumPy, which raises for bfloat16."""
    data = bytearray(x.detach().cpu().numpy().tobytes())
    return torch.frombuffer(data, dtype=torch.uint8).to(x.device)


def join_windows__right_1(squares, height, width):
    """Split the first axis, swap the middle axes, and reshape once."""
    _, s, _, D = squares.shape
    grid = squares.unflatten(0, (-1, height // s, width // s))
    return grid.transpose(2, 3).reshape(-1, height, width, D)


def join_windows__right_2(squares, height, width):
    """Try a view, and otherwise copy into the windows of a new tensor."""
    n, s, _, D = squares.shape
    shape = (n * s * s // (height * width), height, width, D)
    grid = squares.view(shape[0], height // s, width // s, s, s, D)
    try:
        return grid.permute(0, 1, 3, 2, 4, 5).view(shape)
    except RuntimeError:
        out = squares.new_empty(shape)
        out.unfold(1, s, s).unfold(2, s, s).copy_(grid.movedim(5, 3))
        return out


def join_windows__wrong_1(squares, height, width):
    """It always calls contiguous, which copies stepped squares that have a view."""
    _, s, _, D = squares.shape
    grid = squares.view(-1, height // s, width // s, s, s, D)
    return grid.transpose(2, 3).contiguous().view(-1, height, width, D)


def join_windows__wrong_2(squares, height, width):
    """It merges the columns and the features first, which copies permuted squares twice."""
    _, s, _, D = squares.shape
    strips = squares.reshape(-1, width // s, s, s * D)
    return strips.transpose(1, 2).reshape(-1, height, width, D)


def join_windows__wrong_3(squares, height, width):
    """It reads the squares column by column, which shows on a grid of at least 2 by 2."""
    _, s, _, D = squares.shape
    grid = squares.unflatten(0, (-1, width // s, height // s))
    return grid.permute(0, 2, 3, 1, 4, 5).reshape(-1, height, width, D)


def vit_input__right_1(img, weight, cls, pos):
    """Make the tokens with a strided convolution."""
    tokens = F.conv2d(img, weight, stride=weight.shape[2]).flatten(2).mT
    return torch.cat([cls.expand(len(img), 1, -1), tokens], 1) + pos


def vit_input__right_2(img, weight, cls, pos):
    """Start from copies of the positions, and add the tokens in place."""
    p = weight.shape[2]
    cut = img.unfold(2, p, p).unfold(3, p, p)
    out = pos.repeat(len(img), 1, 1)
    out[:, 0] += cls
    out[:, 1:] += torch.tensordot(cut, weight, ([1, 4, 5], [1, 2, 3])).flatten(1, 2)
    return out


def vit_input__wrong_1(img, weight, cls, pos):
    """It adds into expanded positions after contiguous, which changes pos for a batch of one."""
    out = pos.expand(len(img), -1, -1).contiguous()
    out[:, 0] += cls
    out[:, 1:] += F.conv2d(img, weight, stride=weight.shape[2]).flatten(2).mT
    return out


def vit_input__wrong_2(img, weight, cls, pos):
    """It broadcasts patches against the weight, which takes too much memory for many features."""
    p = weight.shape[2]
    patches = F.unfold(img, p, stride=p).mT
    tokens = (patches[:, :, None] * weight.flatten(1)).sum(-1)
    return torch.cat([cls.expand(len(img), 1, -1), tokens], 1) + pos


def vit_input__wrong_3(img, weight, cls, pos):
    """It flattens patches with the channels last, which fails with several channels."""
    p = weight.shape[2]
    patches = img.unfold(2, p, p).unfold(3, p, p).movedim(1, -1).flatten(3).flatten(1, 2)
    tokens = F.linear(patches, weight.flatten(1))
    return torch.cat([cls.expand(len(img), 1, -1), tokens], 1) + pos


def _to_squares(x, heads, side):
    """Return the tokens as (squares, heads, side * side, d)."""
    B, H, W, D = x.shape
    x = x.view(B, H // side, side, W // side, side, heads, D // heads)
    return x.permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, heads, side * side, D // heads)


def _to_grid(x, shape, heads, side):
    """Undo _to_squares."""
    B, H, W, D = shape
    x = x.reshape(B, H // side, W // side, heads, side, side, D // heads)
    return x.permute(0, 1, 4, 2, 5, 3, 6).reshape(shape)


def window_attention__right_1(q, k, v, heads, side):
    """Treat each square as a sample of fused attention."""
    out = F.scaled_dot_product_attention(*(_to_squares(x, heads, side) for x in (q, k, v)))
    return _to_grid(out, q.shape, heads, side)


def window_attention__right_2(q, k, v, heads, side):
    """Name all seven axes in two einsums, and never rearrange the grid."""
    B, H, W, D = q.shape
    split = (B, H // side, side, W // side, side, heads, D // heads)
    scores = torch.einsum("byixjhd,bymxnhd->byxhijmn", q.view(split), k.view(split))
    weights = (scores.flatten(-2) / math.sqrt(D // heads)).softmax(-1).view(scores.shape)
    return torch.einsum("byxhijmn,bymxnhd->byixjhd", weights, v.view(split)).reshape(q.shape)


def window_attention__wrong_1(q, k, v, heads, side):
    """It subtracts one maximum for the whole batch, which gives NaN when scores vary widely."""
    a, b, c = (_to_squares(x, heads, side) for x in (q, k, v))
    scores = a @ b.mT / math.sqrt(a.shape[-1])
    weights = (scores - scores.max()).exp()
    return _to_grid(weights @ c / weights.sum(-1, keepdim=True), q.shape, heads, side)


def window_attention__wrong_2(q, k, v, heads, side):
    """It scales the queries in place, which changes q when a square spans the whole width."""
    a, b, c = (_to_squares(x, heads, side) for x in (q, k, v))
    a /= math.sqrt(a.shape[-1])
    return _to_grid((a @ b.mT).softmax(-1) @ c, q.shape, heads, side)


def window_attention__wrong_3(q, k, v, heads, side):
    """It scales by the root of D, which is wrong when there are several heads."""
    a, b, c = (_to_squares(x, heads, side) for x in (q, k, v))
    out = F.scaled_dot_product_attention(a, b, c, scale=q.shape[-1] ** -0.5)
    return _to_grid(out, q.shape, heads, side)
