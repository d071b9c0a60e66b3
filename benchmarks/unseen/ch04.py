"""Model-written and model-labelled answers, made from the statements alone."""

import itertools

import einops
import torch
import torch.nn.functional as F


def scale_rows__right_1(x, w):
    """Right: w becomes a column."""
    return x * w[:, None]


def scale_rows__right_2(x, w):
    """Right: einsum names the shared axis."""
    return torch.einsum("nm,n->nm", x, w)


def scale_rows__wrong_1(x, w):
    """Wrong: guesses the axis from the sizes, and scales the columns of a square matrix."""
    return x * w if x.shape[-1] == len(w) else x * w.unsqueeze(1)


def mean_squared_error__right_1(pred, target):
    """Right: drops the size-1 axis before subtracting."""
    return ((pred.squeeze(1) - target) ** 2).mean()


def mean_squared_error__right_2(pred, target):
    """Right: the library loss, on two tensors of one shape."""
    return F.mse_loss(pred, target.reshape_as(pred))


def mean_squared_error__wrong_1(pred, target):
    """Wrong: the round trip through item() gives a float32 CPU tensor for any input."""
    return torch.tensor((pred[:, 0] - target).square().sum().item() / len(target))


def add_channel_bias__right_1(x, bias):
    """Right: gives bias one size-1 axis for each trailing axis."""
    return x + bias.view(-1, *[1] * (x.ndim - 2))


def add_channel_bias__right_2(x, bias):
    """Right: swaps the channels to the end, adds, and swaps back."""
    return (x.transpose(1, -1) + bias).transpose(1, -1)


def add_channel_bias__wrong_1(x, bias):
    """Wrong: adds in place to a reshape, which changes x whenever that is a view."""
    flat = x.reshape(x.shape[0], x.shape[1], -1).contiguous()
    flat += bias[:, None]
    return flat.view(x.shape)


def broadcast_shape__right_1(a, b):
    """Right: compares from the right, where a 1 gives way to any size."""
    out = []
    for m, n in itertools.zip_longest(a[::-1], b[::-1], fillvalue=1):
        if m != n and 1 not in (m, n):
            raise ValueError(f"{a} and {b} do not broadcast")
        out.append(n if m == 1 else m)
    return tuple(out[::-1])


def broadcast_shape__right_2(a, b):
    """Right: recursion, in which unpacking two different real sizes raises ValueError."""
    if not a or not b:
        return tuple(a or b)
    (last,) = {a[-1], b[-1]} - {1} or {1}
    return broadcast_shape__right_2(a[:-1], b[:-1]) + (last,)


def broadcast_shape__wrong_1(a, b):
    """Wrong: max turns sizes 0 and 1 into 1 instead of 0."""
    n = max(len(a), len(b))
    a, b = (1,) * (n - len(a)) + a, (1,) * (n - len(b)) + b
    if any(p != q and p != 1 and q != 1 for p, q in zip(a, b)):
        raise ValueError("no common shape")
    return tuple(map(max, a, b))


def center_rows___right_1(x):
    """Right: subtracts the kept-axis mean in place."""
    return x.sub_(x.mean(-1, keepdim=True))


def center_rows___right_2(x):
    """Right: with the row axis moved to the front, the means broadcast by themselves."""
    columns = x.movedim(-1, 0)
    columns -= columns.sum(0) / len(columns)
    return x


def center_rows___wrong_1(x):
    """Wrong: centres a copy when the leading axes cannot be merged."""
    rows = x.reshape(-1, x.shape[-1])
    rows -= rows.mean(1, keepdim=True)
    return x


def padding_mask__right_1(lengths, max_len):
    """Right: compares positions with lengths on the right device."""
    return torch.arange(max_len, device=lengths.device) < lengths[:, None]


def padding_mask__right_2(lengths, max_len):
    """Right: marks each sequence's end, and keeps what lies before the mark."""
    ends = lengths.new_zeros(len(lengths), max_len + 1).scatter_(1, lengths[:, None], 1)
    return (ends.cumsum(1) == 0)[:, :max_len]


def padding_mask__wrong_1(lengths, max_len):
    """Wrong: a length of 0 looks up row -1, which is all true."""
    table = torch.ones(max_len, max_len, dtype=torch.bool, device=lengths.device).tril()
    return table[lengths - 1]


def document_mask__right_1(docs):
    """Right: same document, and not in the future."""
    pos = torch.arange(docs.shape[1], device=docs.device)
    return ((docs[:, :, None] == docs[:, None, :]) & (pos[None, :] <= pos[:, None]))[:, None]


def document_mask__right_2(docs):
    """Right: the lower triangle of a repeated table compared with its transpose."""
    table = einops.repeat(docs, "b q -> b 1 q k", k=docs.size(1))
    return torch.tril(table.eq(table.mT))


def document_mask__wrong_1(docs):
    """Wrong: numbers the runs, so a document that resumes later cannot see its start."""
    runs = (docs.diff(dim=1, prepend=docs[:, :1]) != 0).cumsum(1)
    return (runs[:, None, :, None] == runs[:, None, None, :]).tril()


def _validate(x, bias, mask):
    if x.ndim != 3 or bias.shape != x.shape[2:] or mask.shape != x.shape[:2]:
        raise ValueError("expected (B, T, D), (D,) and (B, T)")
    if mask.dtype != torch.bool or bias.dtype != x.dtype:
        raise TypeError("expected a bool mask, and a bias of the dtype of x")


def masked_bias__right_1(x, bias, mask):
    """Right: validates, then chooses between x + bias and x."""
    _validate(x, bias, mask)
    return torch.where(mask[..., None], x + bias, x)


def masked_bias__right_2(x, bias, mask):
    """Right: validates, then adds to the selected tokens of a packed copy."""
    _validate(x, bias, mask)
    out = x.clone(memory_format=torch.contiguous_format)
    out[mask] += bias
    return out


def masked_bias__wrong_1(x, bias, mask):
    """Wrong: checks only the last size of bias, so (1, D) is accepted."""
    if x.ndim != 3 or bias.shape[-1:] != x.shape[-1:] or mask.shape != x.shape[:2]:
        raise ValueError("bad shape")
    if mask.dtype != torch.bool or bias.dtype != x.dtype:
        raise TypeError("bad dtype")
    return x + mask.unsqueeze(-1) * bias


def masked_mean__right_1(x, mask):
    """Right: zeroes the unwanted elements, and counts the broadcast mask."""
    return torch.where(mask, x, 0).sum() / mask.expand_as(x).sum()


def masked_mean__right_2(x, mask):
    """Right: turns the unwanted elements into nan, which nanmean skips."""
    return x.masked_fill(~mask, torch.nan).nanmean()


def masked_mean__wrong_1(x, mask):
    """Wrong: removes nan but not inf before multiplying, and inf * 0 is nan."""
    mask = mask.expand_as(x)
    return (x.masked_fill(x.isnan(), 0) * mask).sum() / mask.sum()


def weighted_distances__right_1(x, centers, weights):
    """Right: expands the square into matrix products."""
    scaled = weights * centers
    return x.square() @ weights.T - 2 * (x @ scaled.T) + (scaled * centers).sum(1)


def weighted_distances__right_2(x, centers, weights):
    """Right: one linear layer over the features (x * x, x), after shifting the origin."""
    origin = centers.mean(0)
    x, centers = x - origin, centers - origin
    matrix = torch.cat([weights, -2 * weights * centers], dim=1)
    constant = torch.linalg.vecdot(weights, centers**2)
    return F.linear(torch.cat([x * x, x], dim=1), matrix, constant).clamp_min_(0)


def weighted_distances__wrong_1(x, centers, weights):
    """Wrong: the scaled points for cdist are a tensor of K * N * D elements."""
    root = weights.sqrt()[:, None]
    mode = "donot_use_mm_for_euclid_dist"
    distances = torch.cdist(x * root, centers[:, None] * root, compute_mode=mode)
    return distances[..., 0].square().T
