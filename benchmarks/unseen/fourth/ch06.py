"""Answers to assignment 06, written and labelled by a model from the statements alone."""

import torch
import torch.nn.functional as F


def submatrix__right_1(x, rows, columns):
    """It lists every pair of a row and a column, and reads the pairs as one flat index."""
    pairs = torch.cartesian_prod(rows, columns)
    return x[pairs[:, 0], pairs[:, 1]].unflatten(0, (len(rows), len(columns)))


def submatrix__right_2(x, rows, columns):
    """It looks up the rows, and then the columns, as if they were embeddings."""
    return F.embedding(columns, F.embedding(rows, x).t()).t()


def submatrix__wrong_1(x, rows, columns):
    """It passes storage positions to take, which counts in reading order."""
    return x.take(rows[:, None] * x.stride(0) + columns * x.stride(1))


def submatrix__wrong_2(x, rows, columns):
    """It skips the column selection when Q equals the width, so a reordering is lost."""
    out = x[rows]
    return out if len(columns) == x.shape[1] else out[:, columns]


def submatrix__wrong_3(x, rows, columns):
    """It adds an axis to the caller's rows in place."""
    return x[rows.unsqueeze_(1), columns]


def pick__right_1(x, index):
    """It selects with a bool mask that is true once in each row."""
    return x.masked_select(torch.arange(x.shape[1], device=x.device) == index[:, None])


def pick__right_2(x, index):
    """It selects every wanted column for every row, and returns a view of the diagonal."""
    return x.index_select(1, index).diagonal()


def pick__wrong_1(x, index):
    """Its squeeze also removes the batch axis when N is 1."""
    return x.gather(1, index[:, None]).squeeze()


def pick__wrong_2(x, index):
    """Its one-hot mask is too narrow when no row picks the last class."""
    return x[F.one_hot(index).bool()]


def pick__wrong_3(x, index):
    """It adds the row offsets to the caller's index in place."""
    index += torch.arange(len(x), device=x.device) * x.shape[1]
    return x.take(index)


def last_token__right_1(x, mask):
    """It selects the real token at which the running count reaches the total."""
    seen = mask.cumsum(1)
    return x[mask & (seen == seen[:, -1:])]


def last_token__right_2(x, mask):
    """It lists all real tokens, and takes the one that ends each sample's part of the list."""
    return x[mask][mask.sum(1).cumsum(0) - 1]


def last_token__wrong_1(x, mask):
    """It adds the count to the first real position, which fails for padding in between."""
    last = mask.long().argmax(1) + mask.sum(1) - 1
    return x[torch.arange(len(x), device=x.device), last]


def last_token__wrong_2(x, mask):
    """It counts real tokens in uint8, which wraps around after 255 tokens."""
    last = mask.cumsum(1, dtype=torch.uint8).argmax(1)
    return x[torch.arange(len(x), device=x.device), last]


def last_token__wrong_3(x, mask):
    """Position 0 ties with padding, so it picks the padding when only token 0 is real."""
    positions = torch.arange(mask.shape[1], device=x.device) * mask
    last = positions.argsort(dim=1, stable=True)[:, -1]
    return x[torch.arange(len(x), device=x.device), last]


def unsort__right_1(y, order):
    """It gives every element a flat destination, and writes them all with put_."""
    n, m = y.shape
    places = order + m * torch.arange(n, device=y.device)[:, None]
    return y.new_empty(n, m).put_(places, y)


def unsort__right_2(y, order):
    """It inverts each permutation with topk, and gathers."""
    return y.take_along_dim(order.topk(order.shape[1], dim=1, largest=False).indices, 1)


def unsort__wrong_1(y, order):
    """It scatters into a float32 buffer, which rounds float64 and large integers."""
    out = torch.zeros(y.shape, device=y.device)
    return out.scatter_(1, order, y.to(out)).to(y.dtype)


def unsort__wrong_2(y, order):
    """It applies the order twice, which is the inverse only for cycles of length 1 or 3."""
    return y.gather(1, order).gather(1, order)


def unsort__wrong_3(y, order):
    """It uses contiguous as a copy, so it overwrites a y that is already contiguous."""
    return y.contiguous().scatter_(1, order, y.clone())


def _as_number_of(x, value):
    return float(value) if x.is_floating_point() else int(value)


def fill_column_where___right_1(x, rows, j, value):
    """It fills the listed rows of a view of the column."""
    x.select(1, j).index_fill_(0, rows.nonzero()[:, 0], _as_number_of(x, value))
    return x


def fill_column_where___right_2(x, rows, j, value):
    """It rewrites all of x with where and out=, keeping the other elements as they are."""
    chosen = rows[:, None] & (torch.arange(x.shape[1], device=x.device) == j)
    return torch.where(chosen, x.new_tensor(_as_number_of(x, value)), x, out=x)


def fill_column_where___wrong_1(x, rows, j, value):
    """It wraps the value in a tensor of the default dtype, which rounds a float to float32."""
    x[rows, j] = torch.tensor(value).to(x)
    return x


def fill_column_where___wrong_2(x, rows, j, value):
    """It adds the difference to the old value, which rounds when their sizes differ."""
    x[rows, j] += _as_number_of(x, value) - x[rows, j]
    return x


def fill_column_where___wrong_3(x, rows, j, value):
    """It writes through reshape, which copies when the axes of x cannot merge."""
    x.reshape(-1)[rows.nonzero()[:, 0] * x.shape[1] + j] = _as_number_of(x, value)
    return x


def count_ids__right_1(ids, n):
    """It sorts the ids, and subtracts the positions at which neighbouring values start."""
    edges = torch.arange(n + 1, device=ids.device)
    return torch.searchsorted(ids.sort().values.contiguous(), edges).diff()


def count_ids__right_2(ids, n):
    """It builds a sparse vector of ones, whose duplicates add up when it becomes dense."""
    ones = ids.new_ones(len(ids))
    return torch.sparse_coo_tensor(ids[None], ones, (n,), check_invariants=True).to_dense()


def count_ids__wrong_1(ids, n):
    """It sorts through NumPy, which shares the memory and so reorders the caller's ids."""
    ids.numpy().sort()
    values, repeats = ids.unique_consecutive(return_counts=True)
    counts = ids.new_zeros(n)
    counts[values] = repeats
    return counts


def count_ids__wrong_2(ids, n):
    """Its source of ones has length n, which is too short when there are more than n ids."""
    counts = ids.new_zeros(n)
    return counts.scatter_add_(0, ids, torch.ones_like(counts))


def count_ids__wrong_3(ids, n):
    """It counts in int16, which overflows when an id occurs more than 32,767 times."""
    counts = ids.new_zeros(n, dtype=torch.int16)
    return counts.index_add_(0, ids, counts.new_ones(len(ids))).long()


def shift_right___right_1(x):
    """It pads one zero on the left, crops with a negative pad, and copies the result back."""
    return x.copy_(F.pad(x, (1, -1)))


def shift_right___right_2(x):
    """It zeroes the last element, and then scatters a clone to the rotated positions."""
    length = x.shape[-1]
    x[..., -1] = 0
    places = torch.arange(1, length + 1, device=x.device) % length
    return x.index_copy_(-1, places, x.clone())


def shift_right___wrong_1(x):
    """It uses contiguous as a copy, so the source overlaps the target for a single row."""
    x[..., 1:] = x[..., :-1].contiguous()
    x[..., 0] = 0
    return x


def shift_right___wrong_2(x):
    """It rebinds x.data, so the storage that the caller's view shares does not change."""
    x.data = torch.cat([torch.zeros_like(x[..., :1]), x[..., :-1]], -1)
    return x


def shift_right___wrong_3(x):
    """It joins float32 zeros to the data, so large integers are rounded to float32."""
    zeros = torch.zeros(*x.shape[:-1], 1, device=x.device)
    return x.copy_(torch.cat([zeros, x[..., :-1]], -1))


def _head_size(x, heads):
    if x.shape[-1] % heads:
        raise ValueError("heads must divide D")
    return x.shape[-1] // heads


def heads_at__right_1(x, positions, heads):
    """It gathers into a buffer that already has the final layout."""
    d = _head_size(x, heads)
    out = x.new_empty(len(x), heads, len(positions), d)
    index = positions[:, None].expand(out.shape)
    return torch.gather(x.unfold(2, d, d).transpose(1, 2), 2, index, out=out)


def heads_at__right_2(x, positions, heads):
    """It splits the chosen tokens into heads, and stacks the heads."""
    return torch.stack(x[:, positions].split(_head_size(x, heads), -1), 1).contiguous()


def heads_at__wrong_1(x, positions, heads):
    """It assumes that indexing returns a row-major tensor, but the order of x can survive."""
    return x.unflatten(2, (heads, _head_size(x, heads))).transpose(1, 2)[:, :, positions]


def heads_at__wrong_2(x, positions, heads):
    """It checks that heads divides S * D, so some bad inputs raise RuntimeError instead."""
    tokens = x[:, positions]
    if tokens[0].numel() % heads:
        raise ValueError("heads must divide D")
    return tokens.unflatten(2, (heads, -1)).transpose(1, 2).contiguous()


def heads_at__wrong_3(x, positions, heads):
    """It skips the selection when S equals T, although the positions may differ."""
    d = _head_size(x, heads)
    if len(positions) != x.shape[1]:
        x = x[:, positions]
    return x.unflatten(2, (heads, d)).transpose(1, 2).contiguous()


def write_cache___right_1(cache, new, starts):
    """It writes one window for each sample, through a view of overlapping windows."""
    samples = torch.arange(len(cache), device=cache.device)
    cache.unfold(2, new.shape[2], 1)[samples, :, starts] = new.transpose(2, 3)
    return cache


def write_cache___right_2(cache, new, starts):
    """It marks the positions to write, and fills them in reading order with masked_scatter_."""
    distance = torch.arange(cache.shape[2], device=cache.device) - starts[:, None]
    mask = (distance >= 0) & (distance < new.shape[2])
    return cache.masked_scatter_(mask[:, None, :, None], new)


def write_cache___wrong_1(cache, new, starts):
    """It adds the new keys to the cache, which is right only where the cache holds zeros."""
    places = starts[:, None] + torch.arange(new.shape[2], device=cache.device)
    return cache.scatter_add_(2, places[:, None, :, None].expand_as(new), new)


def write_cache___wrong_2(cache, new, starts):
    """It flattens the samples and heads, which copies the cache when they cannot merge."""
    places = starts[:, None] + torch.arange(new.shape[2], device=cache.device)
    index = places[:, None, :, None].expand_as(new)
    cache.flatten(0, 1).scatter_(1, index.flatten(0, 1), new.flatten(0, 1))
    return cache


def write_cache___wrong_3(cache, new, starts):
    """It guesses the axis order from the shapes, and swaps heads and positions if H equals S."""
    places = starts[:, None] + torch.arange(new.shape[2], device=cache.device)
    samples = torch.arange(len(cache), device=cache.device)[:, None]
    if cache[samples, :, places].shape != new.shape:
        new = new.transpose(1, 2)
    cache[samples, :, places] = new
    return cache


def drop_tokens__right_1(ids, keep, pad):
    """It sends the dropped tokens to a spare column, and returns a view without that column."""
    batch, length = ids.shape
    places = torch.where(keep, keep.cumsum(1) - 1, length)
    return ids.new_full((batch, length + 1), pad).scatter_(1, places, ids)[:, :length]


def drop_tokens__right_2(ids, keep, pad):
    """It finds the n-th kept token by a binary search in the running count."""
    batch, length = ids.shape
    wanted = torch.arange(1, length + 1, device=ids.device).repeat(batch, 1)
    source = torch.searchsorted(keep.cumsum(1).contiguous(), wanted)
    return torch.cat([ids, ids.new_full((batch, 1), pad)], 1).gather(1, source)


def drop_tokens__wrong_1(ids, keep, pad):
    """Its sort is not stable, so the kept tokens of a long row change order."""
    order = (~keep).long().argsort(1)
    return ids.masked_fill(~keep, pad).gather(1, order)


def drop_tokens__wrong_2(ids, keep, pad):
    """It sorts by equality with pad, so a kept token that equals pad moves to the back."""
    filled = ids.masked_fill(~keep, pad)
    return filled.gather(1, (filled == pad).long().argsort(dim=1, stable=True))


def drop_tokens__wrong_3(ids, keep, pad):
    """It sends dropped tokens to the last column and pads it even when a row keeps all."""
    places = torch.where(keep, keep.cumsum(1) - 1, ids.shape[1] - 1)
    out = ids.new_full(ids.shape, pad).scatter_(1, places, ids)
    out[:, -1] = pad
    return out
