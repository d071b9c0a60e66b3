"""Answers to assignment 04, written and labelled by a model from the statements alone."""

import itertools

import torch


def scale_rows__right_1(x, w):
    """Turn the weights into a column, and multiply."""
    return x * w[:, None]


def scale_rows__right_2(x, w):
    """Multiply each row by its weight as a batch of tiny matrix products."""
    return torch.bmm(w.reshape(-1, 1, 1), x.unsqueeze(1)).squeeze(1)


def scale_rows__wrong_1(x, w):
    """Guesses the axis from the sizes, so it scales the columns of a square matrix."""
    return x * w if x.shape[1] == len(w) else x * w[:, None]


def scale_rows__wrong_2(x, w):
    """Scales the result of contiguous in place, which changes a contiguous argument."""
    return x.contiguous().mul_(w.unsqueeze(1))


def scale_rows__wrong_3(x, w):
    """Builds the diagonal matrix on the CPU, which raises for inputs on another device."""
    return (torch.eye(len(w), dtype=x.dtype) * w) @ x


def mean_squared_error__right_1(pred, target):
    """Drop the last axis of the predictions before the subtraction."""
    return (pred[:, 0] - target).square().mean()


def mean_squared_error__right_2(pred, target):
    """Take the dot product of the errors with themselves, and divide by their number."""
    error = (target.unsqueeze(1) - pred).flatten()
    return torch.dot(error, error) / len(error)


def mean_squared_error__wrong_1(pred, target):
    """Expands the square, which cancels badly when the values are large and the errors small."""
    p = pred[:, 0]
    return (p * p).mean() - 2 * (p * target).mean() + (target * target).mean()


def mean_squared_error__wrong_2(pred, target):
    """Squeezes pred in place, which changes the shape of the argument."""
    return ((pred.squeeze_(1) - target) ** 2).mean()


def mean_squared_error__wrong_3(pred, target):
    """Averages over the first axis only, so the result has shape (1,)."""
    return ((pred - target[:, None]) ** 2).mean(0)


def add_channel_bias__right_1(x, bias):
    """Give the bias one size-1 axis for each axis after the channels."""
    return x + bias.reshape(-1, *[1] * (x.dim() - 2))


def add_channel_bias__right_2(x, bias):
    """Swap the channels to the end, add, and swap them back."""
    return (x.transpose(1, -1) + bias).transpose(1, -1)


def add_channel_bias__wrong_1(x, bias):
    """Flattens the axes after the channels, which raises when there are none."""
    return (x.flatten(2) + bias[:, None]).reshape(x.shape)


def add_channel_bias__wrong_2(x, bias):
    """Finds the channel axis by its size, which picks the batch when N equals C."""
    shape = [1] * x.dim()
    shape[list(x.shape).index(len(bias))] = -1
    return x + bias.view(shape)


def add_channel_bias__wrong_3(x, bias):
    """Adds in place to the result of reshape, which changes a contiguous argument."""
    out = x.reshape(x.shape[0], x.shape[1], -1)
    out += bias[:, None]
    return out.reshape(x.shape)


def broadcast_shape__right_1(a, b):
    """Compare the sizes from the right, and fill missing axes with 1."""
    result = []
    for m, n in itertools.zip_longest(a[::-1], b[::-1], fillvalue=1):
        if m != n and 1 not in (m, n):
            raise ValueError("The shapes do not broadcast.")
        result.append(n if m == 1 else m)
    return tuple(result[::-1])


def broadcast_shape__right_2(a, b):
    """Collect the sizes other than 1 in a set for each axis."""
    result = ()
    while a or b:
        sizes = set(a[-1:] + b[-1:]) - {1}
        if len(sizes) > 1:
            raise ValueError("The shapes do not broadcast.")
        result = (max(sizes, default=1), *result)
        a, b = a[:-1], b[:-1]
    return result


def broadcast_shape__wrong_1(a, b):
    """Takes the larger size, so 0 with 1 gives 1."""
    result = []
    for m, n in itertools.zip_longest(a[::-1], b[::-1], fillvalue=1):
        if m != n and 1 not in (m, n):
            raise ValueError("The shapes do not broadcast.")
        result.append(max(m, n))
    return tuple(result[::-1])


def broadcast_shape__wrong_2(a, b):
    """Refuses only sizes that both exceed 1, so it accepts 0 with 3."""
    result = []
    for m, n in itertools.zip_longest(a[::-1], b[::-1], fillvalue=1):
        if m > 1 and n > 1 and m != n:
            raise ValueError("The shapes do not broadcast.")
        result.append(n if m == 1 else m)
    return tuple(result[::-1])


def broadcast_shape__wrong_3(a, b):
    """Slices the extra axes with a negative end, which loses them when one shape is empty."""
    if len(a) < len(b):
        a, b = b, a
    result = list(a[: -len(b)])
    for m, n in zip(a[len(a) - len(b) :], b, strict=True):
        if m != n and 1 not in (m, n):
            raise ValueError("The shapes do not broadcast.")
        result.append(n if m == 1 else m)
    return tuple(result)


def center_rows___right_1(x):
    """Subtract the mean with its axis kept."""
    return x.sub_(x.mean(-1, keepdim=True))


def center_rows___right_2(x):
    """Move the last axis to the front, where the means broadcast without a new axis."""
    columns = x.movedim(-1, 0)
    columns -= columns.sum(0) / len(columns)
    return x


def center_rows___wrong_1(x):
    """Inserts the new axis second, which is wrong for anything but a matrix."""
    x -= x.mean(-1)[:, None]
    return x


def center_rows___wrong_2(x):
    """Writes through reshape, so nothing changes when the leading axes are permuted."""
    rows = x.reshape(-1, x.shape[-1])
    rows -= rows.mean(1, keepdim=True)
    return x


def center_rows___wrong_3(x):
    """Computes the mean in float32, which rounds a float64 input."""
    return x.sub_(x.mean(-1, keepdim=True, dtype=torch.float32))


def padding_mask__right_1(lengths, max_len):
    """Compare the positions with the lengths."""
    return torch.arange(max_len, device=lengths.device) < lengths[:, None]


def padding_mask__right_2(lengths, max_len):
    """Mark the first padding position, and find the places before that mark."""
    marks = lengths.new_zeros(len(lengths), max_len + 1)
    marks.scatter_(1, lengths[:, None], 1)
    return marks.cumsum(1)[:, :max_len] == 0


def padding_mask__wrong_1(lengths, max_len):
    """Creates the positions on the CPU, which raises for lengths on another device."""
    return torch.arange(max_len) < lengths[:, None]


def padding_mask__wrong_2(lengths, max_len):
    """Looks up row length - 1 of a triangle, so a length of 0 gives a row that is all true."""
    triangle = torch.ones(max_len, max_len, dtype=torch.bool, device=lengths.device).tril()
    return triangle[lengths - 1]


def padding_mask__wrong_3(lengths, max_len):
    """Keeps the positions in uint8, which wraps around when max_len exceeds 256."""
    positions = torch.arange(max_len, device=lengths.device).to(torch.uint8)
    return positions[None] < lengths[:, None]


def document_mask__right_1(docs):
    """Compare all pairs of document numbers, and keep the lower triangle."""
    return (docs[:, None, :, None] == docs[:, None, None, :]).tril()


def document_mask__right_2(docs):
    """Give the future keys the document number -1, and then compare."""
    positions = torch.arange(docs.shape[1], device=docs.device)
    keys = torch.where(positions[:, None] >= positions, docs.unsqueeze(1), -1)
    return keys.eq(docs.unsqueeze(2)).unsqueeze(1)


def document_mask__wrong_1(docs):
    """Numbers the stretches of equal values, which fails when a document resumes later."""
    stretch = (docs.diff(dim=1, prepend=docs[:, :1]) != 0).cumsum(1)
    return (stretch[:, None, :, None] == stretch[:, None, None, :]).tril()


def document_mask__wrong_2(docs):
    """Adds the head axis too late, so a batch of several samples has shape (1, B, T, T)."""
    length = docs.shape[1]
    causal = torch.ones(1, 1, length, length, dtype=torch.bool, device=docs.device).tril()
    return causal & (docs[:, :, None] == docs[:, None, :])


def document_mask__wrong_3(docs):
    """Compares the numbers in float32, which confuses neighbouring numbers above 2 ** 24."""
    ids = docs.float()
    return ((ids[:, :, None] - ids[:, None, :]).abs() < 0.5).tril().unsqueeze(1)


def masked_bias__right_1(x, bias, mask):
    """Check the arguments, and choose between the sum and x."""
    if x.dim() != 3 or bias.shape != x.shape[2:] or mask.shape != x.shape[:2]:
        raise ValueError("The shapes do not match.")
    if mask.dtype != torch.bool or bias.dtype != x.dtype:
        raise TypeError("The dtypes do not match.")
    return torch.where(mask[..., None], x + bias, x)


def masked_bias__right_2(x, bias, mask):
    """Check the arguments, and add a row from a table that holds zeros and the bias."""
    if (mask.dtype, bias.dtype) != (torch.bool, x.dtype):
        raise TypeError("The dtypes do not match.")
    if (mask.dim(), bias.dim()) != (2, 1) or (*mask.shape, *bias.shape) != tuple(x.shape):
        raise ValueError("The shapes do not match.")
    table = torch.stack([torch.zeros_like(bias), bias])
    return x + table[mask.long()]


def masked_bias__wrong_1(x, bias, mask):
    """Checks only the joined shapes, so it accepts a mask of (B,) with a bias of (T, D)."""
    if x.dim() != 3 or mask.shape + bias.shape != x.shape:
        raise ValueError("The shapes do not match.")
    if mask.dtype != torch.bool or bias.dtype != x.dtype:
        raise TypeError("The dtypes do not match.")
    return x + mask[..., None] * bias


def masked_bias__wrong_2(x, bias, mask):
    """Adds the bias everywhere and subtracts it again, which rounds the other tokens."""
    if x.dim() != 3 or bias.shape != x.shape[2:] or mask.shape != x.shape[:2]:
        raise ValueError("The shapes do not match.")
    if mask.dtype != torch.bool or bias.dtype != x.dtype:
        raise TypeError("The dtypes do not match.")
    return x + bias - (~mask)[..., None] * bias


def masked_bias__wrong_3(x, bias, mask):
    """Checks only the promoted dtype, so it accepts a float32 bias with a float64 x."""
    if x.dim() != 3 or bias.shape != x.shape[2:] or mask.shape != x.shape[:2]:
        raise ValueError("The shapes do not match.")
    if mask.dtype != torch.bool or torch.result_type(x, bias) != x.dtype:
        raise TypeError("The dtypes do not match.")
    return torch.where(mask[..., None], x + bias, x)


def masked_mean__right_1(x, mask):
    """Sum the selected values, and divide by the count in the expanded mask."""
    return torch.where(mask, x, 0).sum() / mask.expand_as(x).sum()


def masked_mean__right_2(x, mask):
    """Replace the other values with nan, and take nanmean."""
    return x.masked_fill(~mask, torch.nan).nanmean()


def masked_mean__wrong_1(x, mask):
    """Counts the mask before it is broadcast, which is wrong for a mask smaller than x."""
    return torch.where(mask, x, 0).sum() / mask.sum()


def masked_mean__wrong_2(x, mask):
    """Multiplies by the mask and skips nan, but counts the zeros at finite hidden values."""
    return (x * mask).nanmean()


def masked_mean__wrong_3(x, mask):
    """Scales the count only for missing axes, so it is wrong for a mask with a size-1 axis."""
    copies = x.shape[: x.dim() - mask.dim()].numel()
    return x.masked_fill(~mask, 0).sum() / (mask.sum() * copies)


def weighted_distances__right_1(x, centers, weights):
    """Expand the square in float64, after moving the origin to the first centre."""
    points = x.to(torch.float64, copy=True)
    means = centers.to(torch.float64, copy=True)
    origin = means[0].clone()
    points -= origin
    means -= origin
    w = weights.double()
    scaled = w * means
    out = points @ scaled.t()
    out.addmm_(points.square_(), w.t(), beta=-2)
    out += means.mul_(scaled).sum(1)
    return out.clamp_(min=0).to(x.dtype)


def weighted_distances__right_2(x, centers, weights):
    """Put the squares beside the values in float64, so that one matrix product is enough."""
    d = x.shape[1]
    left = x.new_empty(len(x), 2 * d, dtype=torch.float64)
    right = x.new_empty(len(centers), 2 * d, dtype=torch.float64)
    means = centers.to(torch.float64, copy=True)
    origin = means[-1].clone()
    means -= origin
    left[:, d:].copy_(x).sub_(origin)
    left[:, :d].copy_(left[:, d:]).square_()
    right[:, :d].copy_(weights)
    right[:, d:].copy_(weights).mul_(means)
    constant = means.mul_(right[:, d:]).sum(1)
    right[:, d:].mul_(-2)
    return torch.addmm(constant, left, right.t()).to(x.dtype)


def weighted_distances__wrong_1(x, centers, weights):
    """Builds all the differences before einsum, which exceeds the budget on large inputs."""
    diff = x[:, None] - centers
    return torch.einsum("nkd,kd->nk", diff.square_(), weights)


def weighted_distances__wrong_2(x, centers, weights):
    """Expands the square in float32, which cancels badly for points far from the origin."""
    scaled = weights * centers
    return (x * x) @ weights.t() - 2 * (x @ scaled.t()) + (scaled * centers).sum(1)


def weighted_distances__wrong_3(x, centers, weights):
    """Expands the square in float64 and never converts back, so float32 inputs give float64."""
    points, means, w = x.double(), centers.double(), weights.double()
    scaled = w * means
    out = points.square() @ w.t()
    out.addmm_(points, scaled.t(), alpha=-2)
    return out.add_(scaled.mul_(means).sum(1))
