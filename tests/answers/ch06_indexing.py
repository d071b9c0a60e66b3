import torch
import torch.nn.functional as F


def counts_by_accumulating(ids, n):
    counts = torch.zeros(n, dtype=torch.long, device=ids.device)
    return counts.index_put_((ids,), ids.new_ones(()), accumulate=True)


def counts_by_unique(ids, n):
    present, times = ids.unique(return_counts=True)
    counts = ids.new_zeros(n)
    counts[present] = times
    return counts


def fill_through_the_column(x, rows, j, value):
    x[:, j].masked_fill_(rows, value)
    return x


def fill_by_where(x, rows, j, value):
    x[:, j] = torch.where(rows, value, x[:, j])
    return x


def fill_by_row_numbers(x, rows, j, value):
    x[rows.nonzero().squeeze(1), j] = value
    return x


def fill_by_writing_back(x, rows, j, value):
    chosen = x[rows]
    chosen[:, j] = value
    x[rows] = chosen
    return x


def shift_by_rolling(x):
    x.copy_(x.roll(1, -1))
    x.select(-1, 0).zero_()
    return x


def shift_by_indices(x):
    x[..., 1:] = x[..., torch.arange(x.shape[-1] - 1)]
    x[..., :1] = 0
    return x


def last_by_flipping(x, mask):
    last = mask.shape[1] - 1 - mask.flip(1).int().argmax(1)
    return x.take_along_dim(last[:, None, None], 1).squeeze(1)


def last_by_mask(x, mask):
    return x[mask & (mask.cumsum(1) == mask.sum(1, keepdim=True))]


def unsort_by_assignment(y, order):
    x = y.clone(memory_format=torch.contiguous_format)
    x[torch.arange(len(y))[:, None], order] = y
    return x


def heads_by_brackets(x, positions, heads):
    batch, _, features = x.shape
    if features % heads != 0:
        raise ValueError(features)
    chosen = x[:, positions].reshape(batch, len(positions), heads, features // heads)
    return chosen.permute(0, 2, 1, 3).contiguous()


def heads_by_stacking(x, positions, heads):
    d, rest = divmod(x.size(2), heads)
    if rest:
        raise ValueError
    return torch.stack([x[:, positions, h * d : (h + 1) * d] for h in range(heads)], 1).contiguous()


def cache_by_scatter(cache, new, starts):
    at = starts.view(-1, 1, 1, 1) + torch.arange(new.shape[2]).to(starts).view(-1, 1)
    return cache.scatter_(2, at.expand_as(new), new)


def cache_by_mask(cache, new, starts):
    past_start = torch.arange(cache.shape[2], device=cache.device) - starts[:, None]
    written = (past_start >= 0) & (past_start < new.shape[2])
    cache.transpose(1, 2)[written] = new.transpose(1, 2).flatten(0, 1)
    return cache


def cache_head_by_head(cache, new, starts):
    at = starts[:, None] + torch.arange(new.shape[2], device=cache.device)
    for h in range(cache.shape[1]):
        cache[torch.arange(len(cache))[:, None], h, at] = new[:, h]
    return cache


def drop_by_sorting(ids, keep, pad):
    kept, order = keep.sort(dim=1, descending=True, stable=True)
    return torch.where(kept, ids.gather(1, order), pad)


def drop_by_spare_column(ids, keep, pad):
    batch, tokens = ids.shape
    targets = torch.where(keep, keep.cumsum(1) - 1, tokens)
    return ids.new_full((batch, tokens + 1), pad).scatter(1, targets, ids)[:, :-1]


def drop_by_coordinates(ids, keep, pad):
    rows, columns = keep.nonzero(as_tuple=True)
    result = torch.full_like(ids, pad)
    result[rows, keep.cumsum(1)[rows, columns] - 1] = ids[rows, columns]
    return result


RIGHT = {
    "submatrix": [
        lambda x, rows, columns: x[rows][:, columns],
        lambda x, rows, columns: x.index_select(1, columns).index_select(0, rows),
        lambda x, rows, columns: x[torch.meshgrid(rows, columns, indexing="ij")],
    ],
    "pick": [
        lambda x, index: x.gather(1, index.unsqueeze(1)).squeeze(1),
        lambda x, index: x[range(len(x)), index],
        lambda x, index: x[torch.arange(len(x)), index],
        lambda x, index: (x * F.one_hot(index, x.shape[1])).sum(1),
        lambda x, index: x[:, index].diagonal(),
        lambda x, index: x.take(torch.arange(len(x), device=x.device) * x.shape[1] + index),
    ],
    "last_token": [last_by_flipping, last_by_mask],
    "unsort": [
        unsort_by_assignment,
        lambda y, order: y.gather(1, order.argsort(1)),
        lambda y, order: y.scatter(1, order, y),
    ],
    "fill_column_where_": [
        fill_through_the_column,
        fill_by_where,
        fill_by_row_numbers,
        fill_by_writing_back,
    ],
    "count_ids": [
        counts_by_accumulating,
        counts_by_unique,
        lambda ids, n: ids.bincount(minlength=n),
        lambda ids, n: F.one_hot(ids, n).sum(0),
        lambda ids, n: (ids[:, None] == torch.arange(n, device=ids.device)).sum(0),
        lambda ids, n: ids.new_zeros(n).scatter_add(0, ids, torch.ones_like(ids)),
    ],
    "shift_right_": [
        shift_by_rolling,
        shift_by_indices,
        lambda x: x.copy_(F.pad(x, (1, 0))[..., :-1]),
        lambda x: x.copy_(torch.cat([torch.zeros_like(x[..., :1]), x[..., :-1]], -1)),
    ],
    "heads_at": [heads_by_brackets, heads_by_stacking],
    "write_cache_": [cache_by_scatter, cache_by_mask, cache_head_by_head],
    "drop_tokens": [drop_by_sorting, drop_by_spare_column, drop_by_coordinates],
}
