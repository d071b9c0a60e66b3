import itertools

import torch
import torch.nn.functional as F


def bias_by_unsqueezing(x, bias):
    while bias.ndim < x.ndim - 1:
        bias = bias.unsqueeze(-1)
    return x + bias


def bias_on_a_flat_copy(x, bias):
    flat = x.reshape(*x.shape[:2], -1)
    return (flat + bias[:, None]).reshape(x.shape)


def shape_from_the_right(a, b):
    result = []
    for m, n in itertools.zip_longest(reversed(a), reversed(b), fillvalue=1):
        if m != n and m != 1 and n != 1:
            raise ValueError(f"{m} against {n}")
        result.insert(0, m * n if 1 in (m, n) else m)
    return result


def shape_by_recursion(a, b):
    if not a or not b:
        return a or b
    if a[-1] == b[-1] or b[-1] == 1:
        return (*shape_by_recursion(a[:-1], b[:-1]), a[-1])
    if a[-1] == 1:
        return shape_by_recursion(b, a)
    raise ValueError


def center_by_moving_the_axis(x):
    columns = x.movedim(-1, 0)
    columns -= columns.mean(0)
    return x


def center_by_assignment(x):
    x[...] = x - x.sum(-1)[..., None] / x.shape[-1]
    return x


def padding_by_table(lengths, max_len):
    table = torch.ones(max_len + 1, max_len, dtype=torch.bool, device=lengths.device).tril(-1)
    return table[lengths]


def documents_by_positions(docs):
    at = torch.arange(docs.shape[1]).to(docs.device)
    return ((docs.unsqueeze(2) - docs.unsqueeze(1) == 0) & (at <= at.view(-1, 1))).unsqueeze(1)


def documents_by_one_hot(docs):
    hot = F.one_hot(docs).float()
    return torch.tril(hot @ hot.mT).bool()[:, None]


def bias_by_product(x, bias, mask):
    if mask.dtype is not torch.bool or x.dtype != bias.dtype:
        raise TypeError
    batch, tokens, features = x.shape
    if (bias.shape, mask.shape) != ((features,), (batch, tokens)):
        raise ValueError
    return x + torch.einsum("bt,d->btd", mask.to(x.dtype), bias)


def bias_by_indexing(x, bias, mask):
    if x.dim() != 3 or (*mask.shape, *bias.shape) != x.shape or bias.dim() != 1:
        raise ValueError("shapes")
    if (bias.dtype, mask.dtype) != (x.dtype, torch.bool):
        raise TypeError("dtypes")
    result = x.clone()
    result[mask] += bias
    return result


def mean_by_broadcast_tensors(x, mask):
    x, mask = torch.broadcast_tensors(x, mask)
    return x.masked_fill(~mask, 0).sum() / mask.float().sum()


def distances_by_einsum(x, centers, weights):
    squares = torch.einsum("nd,kd->nk", x**2, weights)
    cross = torch.einsum("nd,kd->nk", x, centers * weights)
    rest = torch.einsum("kd,kd,kd->k", centers, centers, weights)
    return (squares + rest[None, :] - 2 * cross).clamp(min=0)


def distances_by_one_product(x, centers, weights):
    left = torch.cat([x * x, x, torch.ones_like(x)], 1)
    right = torch.cat([weights, -2 * weights * centers, weights * centers**2], 1)
    return left @ right.T


def distances_by_roots(x, centers, weights):
    rest = (weights.sqrt() * centers).norm(dim=1) ** 2
    return F.linear(x.square(), weights, rest) - 2 * F.linear(x, weights * centers)


RIGHT = {
    "scale_rows": [
        lambda x, w: (x.T * w).T,
        lambda x, w: torch.einsum("nm,n->nm", x, w),
        lambda x, w: torch.diag(w) @ x,
        lambda x, w: x * w.view(-1, 1).expand_as(x),
    ],
    "add_channel_bias": [
        bias_by_unsqueezing,
        bias_on_a_flat_copy,
        lambda x, bias: (x.movedim(1, -1) + bias).movedim(-1, 1),
    ],
    "broadcast_shape": [shape_from_the_right, shape_by_recursion],
    "mean_squared_error": [
        lambda pred, target: F.mse_loss(pred, target.unsqueeze(1)),
        lambda pred, target: (pred.squeeze() - target).square().sum() / len(target),
        lambda pred, target: (pred.T - target).norm() ** 2 / len(target),
        lambda pred, target: (pred - target).diagonal().pow(2).mean(),
    ],
    "center_rows_": [center_by_moving_the_axis, center_by_assignment],
    "padding_mask": [
        padding_by_table,
        lambda lengths, max_len: F.one_hot(lengths, max_len + 1).cumsum(1)[:, :-1] == 0,
        lambda lengths, max_len: lengths.new_ones(max_len).cumsum(0) <= lengths.view(-1, 1),
        lambda lengths, max_len: lengths.unsqueeze(1) > torch.arange(max_len).to(lengths),
    ],
    "document_mask": [documents_by_positions, documents_by_one_hot],
    "masked_bias": [bias_by_product, bias_by_indexing],
    "masked_mean": [
        mean_by_broadcast_tensors,
        lambda x, mask: x.masked_select(mask).mean(),
        lambda x, mask: x[mask.expand_as(x)].mean(),
        lambda x, mask: x.where(mask, torch.nan).nanmean(),
    ],
    "weighted_distances": [distances_by_einsum, distances_by_one_product, distances_by_roots],
}
