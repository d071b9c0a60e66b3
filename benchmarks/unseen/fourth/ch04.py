"""Answers to assignment 04, written and labelled by a model from the statements alone."""

import itertools
import math

import torch


def scale_rows__right_1(x, w):
    """Broadcasts the weights as a column."""
    return x * w[:, None]


def scale_rows__right_2(x, w):
    """Multiplies a batch of 1 by 1 matrices with a batch of rows."""
    return torch.bmm(w[:, None, None], x[:, None, :])[:, 0]


def scale_rows__wrong_1(x, w):
    """Chooses the axis by its size, so it scales the columns of a square matrix."""
    return x * w if x.shape[1] == len(w) else x * w[:, None]


def scale_rows__wrong_2(x, w):
    """Expects contiguous() to copy, and changes x when its transpose is contiguous."""
    return x.t().contiguous().mul_(w).t()


def scale_rows__wrong_3(x, w):
    """Builds the diagonal matrix in float32, which rounds float64 weights."""
    scale = torch.zeros(len(w), len(w), device=x.device)
    scale.diagonal().copy_(w)
    return scale.to(x.dtype) @ x


def mean_squared_error__right_1(pred, target):
    """Takes the only column of pred before subtracting."""
    return (pred[:, 0] - target).square().mean()


def mean_squared_error__right_2(pred, target):
    """Uses the identity that the mean square is the variance plus the squared mean."""
    variance, mean = torch.var_mean(pred.t() - target, correction=0)
    return variance + mean * mean


def mean_squared_error__wrong_1(pred, target):
    """Squeezes the errors to 0 axes when N is 1, and dot then raises."""
    errors = (pred - target[:, None]).squeeze()
    return errors.dot(errors) / len(target)


def mean_squared_error__wrong_2(pred, target):
    """Subtracts in place from a view of pred, which changes the argument."""
    errors = pred.flatten()
    errors -= target
    return errors.square().mean()


def mean_squared_error__wrong_3(pred, target):
    """Rebuilds the result from a Python float, so float64 inputs give float32."""
    total = (pred[:, 0] - target).square().sum().item()
    return torch.tensor(total / len(target), device=pred.device)


def add_channel_bias__right_1(x, bias):
    """Gives the bias one trailing size-1 axis for each axis after the channels."""
    return x + bias.view(-1, *[1] * (x.dim() - 2))


def add_channel_bias__right_2(x, bias):
    """Adds the bias to each channel with vmap over the channel axis."""
    return torch.vmap(torch.add, in_dims=(1, 0), out_dims=1)(x, bias)


def add_channel_bias__wrong_1(x, bias):
    """Finds the channel axis by its size, which picks the batch when N equals C."""
    shape = [1] * x.dim()
    shape[x.shape.index(len(bias))] = -1
    return x + bias.view(shape)


def add_channel_bias__wrong_2(x, bias):
    """Adds through a reshape of a clone, so the bias is lost when that reshape copies."""
    y = x.clone()
    y.reshape(len(x), len(bias), -1).add_(bias[:, None])
    return y


def add_channel_bias__wrong_3(x, bias):
    """Flattens from axis 2, which raises when x has only two axes."""
    return (x.flatten(2) + bias[:, None]).reshape(x.shape)


def _aligned(a, b):
    return list(itertools.zip_longest(a[::-1], b[::-1], fillvalue=1))[::-1]


def broadcast_shape__right_1(a, b):
    """Aligns the shapes on the right, and compares them axis by axis."""
    pairs = _aligned(a, b)
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ValueError(f"The shapes {a} and {b} do not broadcast.")
    return tuple(n if m == 1 else m for m, n in pairs)


def broadcast_shape__right_2(a, b):
    """Unpacks the set of sizes other than 1, so Python raises ValueError if there are two."""
    shape = []
    for pair in _aligned(a, b):
        (size,) = set(pair) - {1} or {1}
        shape.append(size)
    return tuple(shape)


def broadcast_shape__wrong_1(a, b):
    """Takes the larger size, so the sizes 0 and 1 give 1 and not 0."""
    pairs = _aligned(a, b)
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ValueError(f"The shapes {a} and {b} do not broadcast.")
    return tuple(map(max, pairs))


def broadcast_shape__wrong_2(a, b):
    """Looks for a conflict only between sizes above 1, so it accepts 0 against 3."""
    pairs = _aligned(a, b)
    if any(m > 1 and n > 1 and m != n for m, n in pairs):
        raise ValueError(f"The shapes {a} and {b} do not broadcast.")
    return tuple(n if m == 1 else m for m, n in pairs)


def broadcast_shape__wrong_3(a, b):
    """Slices the leading sizes with [:-n], which loses them when the other shape is ()."""
    short, long = sorted((a, b), key=len)
    pairs = list(zip(long[-len(short) :], short, strict=False))
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ValueError(f"The shapes {a} and {b} do not broadcast.")
    return long[: -len(short)] + tuple(n if m == 1 else m for m, n in pairs)


def center_rows___right_1(x):
    """Subtracts the means in place, with their axis kept."""
    return x.sub_(x.mean(-1, keepdim=True))


def center_rows___right_2(x):
    """Moves the last axis to the front of a view, where the sums broadcast as they are."""
    x.movedim(-1, 0).add_(x.sum(-1), alpha=-1 / x.shape[-1])
    return x


def center_rows___wrong_1(x):
    """Restores the axis with [:, None], which suits only a matrix."""
    return x.sub_(x.mean(-1)[:, None])


def center_rows___wrong_2(x):
    """Writes through reshape, so the write is lost when the leading axes cannot merge."""
    rows = x.reshape(-1, x.shape[-1])
    rows -= rows.mean(1, keepdim=True)
    return x


def center_rows___wrong_3(x):
    """Accumulates in float32, as for half precision, which rounds the means of float64 rows."""
    return x.sub_(x.mean(-1, keepdim=True, dtype=torch.float32))


def padding_mask__right_1(lengths, max_len):
    """Compares each position with the length."""
    return torch.arange(max_len, device=lengths.device) < lengths[:, None]


def padding_mask__right_2(lengths, max_len):
    """Looks each row up among the sliding windows of one pattern of true and false."""
    pattern = lengths.new_zeros(2 * max_len, dtype=torch.bool)
    pattern[:max_len] = True
    return pattern.unfold(0, max_len, 1)[max_len - lengths]


def padding_mask__wrong_1(lengths, max_len):
    """Creates the positions on the CPU, whatever the device of lengths is."""
    return torch.arange(max_len) < lengths[:, None]


def padding_mask__wrong_2(lengths, max_len):
    """Takes row length - 1 of a triangle, which is the full last row for a length of 0."""
    return lengths.new_ones(max_len, max_len, dtype=torch.bool).tril()[lengths - 1]


def padding_mask__wrong_3(lengths, max_len):
    """Clamps the first padding position, so a full sequence loses its last token."""
    first = lengths.clamp(max=max_len - 1)[:, None]
    return lengths.new_zeros(len(lengths), max_len).scatter_(1, first, 1).cumsum(1) == 0


def document_mask__right_1(docs):
    """Compares all pairs of numbers, and keeps the lower triangle."""
    return (docs[:, None, :, None] == docs[:, None, None, :]).tril()


def document_mask__right_2(docs):
    """Encodes number and position in one integer, and tests the range of each difference."""
    t = docs.shape[1]
    code = docs * (2 * t) + torch.arange(t, device=docs.device)
    gap = code[:, :, None] - code[:, None, :]
    return ((gap >= 0) & (gap < t)).unsqueeze(1)


def document_mask__wrong_1(docs):
    """Numbers the segments, so a document that continues later cannot see its start."""
    segment = (docs.diff(dim=1, prepend=docs[:, :1]) != 0).cumsum(1)
    return (segment[:, None, :, None] == segment[:, None, None, :]).tril()


def document_mask__wrong_2(docs):
    """Converts the numbers to int16 to save memory, so numbers 65,536 apart collide."""
    small = docs.to(torch.int16)
    return (small[:, None, :, None] == small[:, None, None, :]).tril()


def document_mask__wrong_3(docs):
    """Tests <= in place of ==, which assumes that the numbers never decrease."""
    return (docs[:, None, :, None] <= docs[:, None, None, :]).tril()


def _check_shapes(x, bias, mask):
    if x.dim() != 3 or bias.shape != x.shape[2:] or mask.shape != x.shape[:2]:
        raise ValueError("The shapes must be (B, T, D), (D,) and (B, T).")


def _check_dtypes(x, bias, mask):
    if mask.dtype != torch.bool or bias.dtype != x.dtype:
        raise TypeError("The mask must be bool, and the bias must have the dtype of x.")


def masked_bias__right_1(x, bias, mask):
    """Chooses between the biased token and the original token with where."""
    _check_shapes(x, bias, mask)
    _check_dtypes(x, bias, mask)
    return torch.where(mask[..., None], x + bias, x)


def masked_bias__right_2(x, bias, mask):
    """Looks each token's addend up in a table of two rows, which are zeros and the bias."""
    _check_dtypes(x, bias, mask)
    _check_shapes(x, bias, mask)
    table = torch.stack([torch.zeros_like(bias), bias])
    return x + torch.nn.functional.embedding(mask.long(), table)


def masked_bias__wrong_1(x, bias, mask):
    """Adds the bias everywhere and subtracts it again, which rounds the other tokens."""
    _check_shapes(x, bias, mask)
    _check_dtypes(x, bias, mask)
    return x + bias - bias * ~mask[..., None]


def masked_bias__wrong_2(x, bias, mask):
    """Checks only the length of the bias, so it accepts a bias of shape (D, 1)."""
    if x.dim() != 3 or bias.shape[:1] != x.shape[2:] or mask.shape != x.shape[:2]:
        raise ValueError("The shapes must be (B, T, D), (D,) and (B, T).")
    _check_dtypes(x, bias, mask)
    return torch.where(mask[..., None], x + bias, x)


def masked_bias__wrong_3(x, bias, mask):
    """Checks the promoted dtype, so it accepts a float32 bias with a float64 x."""
    _check_shapes(x, bias, mask)
    if mask.dtype != torch.bool or torch.result_type(x, bias) != x.dtype:
        raise TypeError("The mask must be bool, and the bias must have the dtype of x.")
    return torch.where(mask[..., None], x + bias, x)


def masked_mean__right_1(x, mask):
    """Zeroes the other elements, and divides by the count of the broadcast mask."""
    return torch.where(mask, x, 0).sum() / mask.expand_as(x).sum()


def masked_mean__right_2(x, mask):
    """Turns the other elements into nan on purpose, and takes nanmean."""
    return x.masked_fill(~mask, torch.nan).nanmean()


def masked_mean__wrong_1(x, mask):
    """Scales the count for missing leading axes, but not for size-1 axes of the mask."""
    count = mask.sum() * math.prod(x.shape[: x.dim() - mask.dim()])
    return torch.where(mask, x, 0).sum() / count


def masked_mean__wrong_2(x, mask):
    """Removes nan but not inf before multiplying by the mask, and inf * 0 is nan."""
    return (x.masked_fill(x.isnan(), 0) * mask).sum() / mask.expand_as(x).sum()


def masked_mean__wrong_3(x, mask):
    """Averages the row means, which is wrong when the rows have different counts."""
    return x.masked_fill(~mask, torch.nan).nanmean(-1).nanmean()


def weighted_distances__right_1(x, centers, weights):
    """Expands the square into two matrix products and one constant for each cluster."""
    scaled = weights * centers
    result = torch.addmm((scaled * centers).sum(1), x * x, weights.t())
    return result.addmm_(x, scaled.t(), alpha=-2)


def weighted_distances__right_2(x, centers, weights):
    """Multiplies the features (x * x, x) by coefficients once, and returns a transposed result."""
    scaled = weights * centers
    constant = (scaled * centers).sum(1, keepdim=True)
    coefficients = torch.cat([weights, scaled.mul_(-2)], 1)
    return (coefficients @ torch.cat([x * x, x], 1).t()).add_(constant).t()


def weighted_distances__wrong_1(x, centers, weights):
    """Reuses one buffer in place, but that buffer still has N * K * D elements."""
    return (x[:, None] - centers).square_().mul_(weights).sum(2)


def weighted_distances__wrong_2(x, centers, weights):
    """Adds the three terms in a float32 buffer, which rounds a float64 result."""
    scaled = weights * centers
    result = torch.zeros(len(x), len(centers), device=x.device)
    result += (x * x) @ weights.t()
    result.sub_(x @ scaled.t(), alpha=2)
    result += (scaled * centers).sum(1)
    return result.to(x.dtype)


def weighted_distances__wrong_3(x, centers, weights):
    """Squares x in place to save memory, which changes a contiguous argument."""
    scaled = weights * centers
    result = torch.addmm((scaled * centers).sum(1), x, scaled.t(), alpha=-2)
    return result.addmm_(x.contiguous().square_(), weights.t())
