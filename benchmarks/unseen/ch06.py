"""Model-written and model-labelled answers, made from the statements alone."""

import torch
import torch.nn.functional as F
from einops import rearrange


def submatrix__right_1(x, rows, columns):
    """Right: a column of row indices broadcasts against the column indices."""
    return x[rows[:, None], columns]


def submatrix__right_2(x, rows, columns):
    """Right: take reads in logical reading order, whatever the layout."""
    return torch.take(x, rows.unsqueeze(1) * x.size(1) + columns.unsqueeze(0))


def submatrix__wrong_1(x, rows, columns):
    """Wrong: unsqueeze_ changes the shape of the caller's rows."""
    return x[rows.unsqueeze_(1), columns]


def pick__right_1(x, index):
    """Right: gathers one entry per row and drops only that axis."""
    return x.gather(1, index[:, None]).squeeze(1)


def pick__right_2(x, index):
    """Right: a mask with one true per row selects the entries in row order."""
    return x.masked_select(torch.arange(x.shape[1], device=x.device) == index[:, None])


def pick__wrong_1(x, index):
    """Wrong: a bare squeeze returns shape () when N is 1."""
    return x.gather(1, index[:, None]).squeeze()


def last_token__right_1(x, mask):
    """Right: the largest real position of each sample indexes its token."""
    B, T, _ = x.shape
    last = (torch.arange(T, device=x.device) * mask).amax(1)
    return x[torch.arange(B, device=x.device), last]


def last_token__right_2(x, mask):
    """Right: the last real token is the one real token where the running count is complete."""
    seen = mask.cumsum(1)
    return x[mask & (seen == seen[:, -1:])]


def last_token__wrong_1(x, mask):
    """Wrong: first position plus length assumes that no padding lies between real tokens."""
    last = mask.long().argmax(1) + mask.sum(1) - 1
    return x[torch.arange(len(x), device=x.device), last]


def unsort__right_1(y, order):
    """Right: scatters each value back to where it came from."""
    return y.new_empty(y.shape).scatter_(1, order, y)


def unsort__right_2(y, order):
    """Right: the argsort of a permutation is its inverse."""
    return torch.take_along_dim(y, order.argsort(dim=1), dim=1)


def unsort__wrong_1(y, order):
    """Wrong: the buffer is made on the default device, not on that of y."""
    out = torch.zeros(y.shape, dtype=y.dtype)
    return out.scatter_(1, order.to(out.device), y.to(out.device))


def fill_column_where___right_1(x, rows, j, value):
    """Right: one indexed assignment writes into x itself."""
    x[rows, j] = value
    return x


def fill_column_where___right_2(x, rows, j, value):
    """Right: fills the chosen positions of a view of the column."""
    x.select(1, j).index_fill_(0, rows.nonzero().flatten(), value)
    return x


def fill_column_where___wrong_1(x, rows, j, value):
    """Wrong: torch.tensor rounds a Python float to float32 before it reaches a float64 x."""
    x[rows, j] = torch.tensor(value).to(x)
    return x


def count_ids__right_1(ids, n):
    """Right: bincount counts repeats, and minlength keeps the unseen ids."""
    return torch.bincount(ids, minlength=n)


def count_ids__right_2(ids, n):
    """Right: in the sorted ids, a count is the distance between two boundaries."""
    edges = torch.arange(n + 1, device=ids.device)
    return torch.searchsorted(ids.sort().values.contiguous(), edges).diff()


def count_ids__wrong_1(ids, n):
    """Wrong: the result is too short when the largest ids never occur."""
    return F.one_hot(ids).sum(0)[:n]


def shift_right___right_1(x):
    """Right: the source is cloned before the overlapping write."""
    x[..., 1:] = x[..., :-1].clone()
    x[..., 0] = 0
    return x


def shift_right___right_2(x):
    """Right: builds the shifted rows apart, then copies them into x."""
    return x.copy_(torch.cat([torch.zeros_like(x[..., :1]), x[..., :-1]], dim=-1))


def shift_right___wrong_1(x):
    """Wrong: contiguous makes no copy of a 1-D packed slice, so source and target overlap."""
    x[..., 1:] = x[..., :-1].contiguous()
    x[..., 0] = 0
    return x


def heads_at__right_1(x, positions, heads):
    """Right: selects, splits the features, moves the heads forward and packs."""
    if x.shape[2] % heads:
        raise ValueError("heads must divide D")
    return x[:, positions].unflatten(2, (heads, -1)).transpose(1, 2).contiguous()


def heads_at__right_2(x, positions, heads):
    """Right: splits the heads first, then selects the positions, and packs."""
    if x.size(-1) % heads != 0:
        raise ValueError("heads must divide D")
    split = rearrange(x, "b t (h d) -> b h t d", h=heads)
    return split.index_select(2, positions).contiguous()


def heads_at__wrong_1(x, positions, heads):
    """Wrong: clone keeps the transposed strides, so the result is not packed."""
    if x.shape[2] % heads:
        raise ValueError("heads must divide D")
    return x[:, positions].unflatten(2, (heads, -1)).transpose(1, 2).clone()


def write_cache___right_1(cache, new, starts):
    """Right: the separated index axes land in front, so new is transposed to match."""
    B, _, S, _ = new.shape
    samples = torch.arange(B, device=cache.device)[:, None]
    places = starts[:, None] + torch.arange(S, device=cache.device)
    cache[samples, :, places] = new.transpose(1, 2)
    return cache


def write_cache___right_2(cache, new, starts):
    """Right: the masked places, in reading order, match the elements of new in reading order."""
    ahead = torch.arange(cache.shape[2], device=cache.device) - starts[:, None]
    inside = (ahead >= 0) & (ahead < new.shape[2])
    cache[inside[:, None, :, None].expand_as(cache)] = new.flatten()
    return cache


def write_cache___wrong_1(cache, new, starts):
    """Wrong: reshape copies a cache whose first two axes do not merge, and the write is lost."""
    B, H, S, d = new.shape
    places = starts[:, None] + torch.arange(S, device=cache.device)
    index = places.repeat_interleave(H, 0)[:, :, None].expand(-1, -1, d)
    cache.reshape(B * H, -1, d).scatter_(1, index, new.reshape(B * H, S, d))
    return cache


def drop_tokens__right_1(ids, keep, pad):
    """Right: a stable sort brings the kept tokens forward in their order."""
    order = torch.argsort((~keep).long(), dim=1, stable=True)
    return ids.masked_fill(~keep, pad).gather(1, order)


def drop_tokens__right_2(ids, keep, pad):
    """Right: pours the kept tokens into a prefix mask with the same count per row."""
    front = torch.arange(ids.shape[1], device=ids.device) < keep.sum(1, keepdim=True)
    return ids.new_full(ids.shape, pad).masked_scatter(front, ids[keep])


def drop_tokens__wrong_1(ids, keep, pad):
    """Wrong: the sort is not stable, so long rows lose their order."""
    order = torch.argsort((~keep).long(), dim=1)
    return ids.masked_fill(~keep, pad).gather(1, order)
