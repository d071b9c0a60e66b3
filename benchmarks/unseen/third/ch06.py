"""Answers to assignment 06, written and labelled by a model from the statements alone."""

import torch
import torch.nn.functional as F


def submatrix__right_1(x, rows, columns):
    """Select the rows, and then the columns."""
    return x.index_select(0, rows).index_select(1, columns)


def submatrix__right_2(x, rows, columns):
    """Take each element by its number in reading order."""
    return torch.take(x, rows.unsqueeze(1) * x.shape[1] + columns)


def submatrix__wrong_1(x, rows, columns):
    """It numbers the elements with the strides, which fails on a transposed matrix."""
    return torch.take(x, rows[:, None] * x.stride(0) + columns * x.stride(1))


def submatrix__wrong_2(x, rows, columns):
    """It squeezes the result, which loses an axis when there is one row or one column."""
    return x[rows[:, None, None], columns[None, :, None]].squeeze()


def submatrix__wrong_3(x, rows, columns):
    """It multiplies by float32 selection matrices, which rounds large integers and float64."""
    left = F.one_hot(rows, x.shape[0]).float()
    right = F.one_hot(columns, x.shape[1]).float()
    return (left @ x.float() @ right.t()).to(x.dtype)


def pick__right_1(x, index):
    """Gather one column of entries."""
    return x.gather(1, index[:, None])[:, 0]


def pick__right_2(x, index):
    """Select with a mask that is true once in each row."""
    return x.masked_select(torch.arange(x.shape[1], device=x.device) == index[:, None])


def pick__wrong_1(x, index):
    """It lets one_hot guess the class count, which fails when no index is the last class."""
    return x[F.one_hot(index).bool()]


def pick__wrong_2(x, index):
    """It flattens with view, which raises on a transposed matrix."""
    starts = torch.arange(len(x), device=x.device) * x.shape[1]
    return x.view(-1)[starts + index]


def pick__wrong_3(x, index):
    """It masks by multiplying and takes the maximum, which gives 0 for a negative entry."""
    return (x * F.one_hot(index, x.shape[1]).to(x.dtype)).amax(1)


def last_token__right_1(x, mask):
    """Find the first position where the running count of real tokens reaches its total."""
    last = mask.cumsum(1).argmax(1)
    return x[torch.arange(len(x), device=x.device), last]


def last_token__right_2(x, mask):
    """Select all real tokens, and take the one at the end of each sample's group."""
    return x[mask][mask.sum(1).cumsum(0) - 1]


def last_token__wrong_1(x, mask):
    """It adds the count to the first real position, which fails with padding in between."""
    last = mask.int().argmax(1) + mask.sum(1) - 1
    return x[torch.arange(len(x), device=x.device), last]


def last_token__wrong_2(x, mask):
    """It counts in uint8, which overflows when a sample has more than 255 real tokens."""
    last = mask.cumsum(1, dtype=torch.uint8).argmax(1)
    return x[torch.arange(len(x), device=x.device), last]


def last_token__wrong_3(x, mask):
    """It makes the positions on the CPU, which raises for a mask on another device."""
    last = (torch.arange(mask.shape[1]) * mask).amax(1)
    return x.take_along_dim(last[:, None, None], 1).squeeze(1)


def unsort__right_1(y, order):
    """Scatter each value to the place that it came from."""
    return y.new_empty(y.shape).scatter_(1, order, y)


def unsort__right_2(y, order):
    """Sort the element numbers of the whole matrix at once."""
    starts = torch.arange(len(y), device=y.device)[:, None] * y.shape[1]
    return y.flatten()[(order + starts).flatten().argsort()].view(y.shape)


def unsort__wrong_1(y, order):
    """It gathers twice, which only inverts an order whose cycles have length 1 or 3."""
    return y.gather(1, order).gather(1, order)


def unsort__wrong_2(y, order):
    """It scatters into the result of contiguous, which changes a contiguous argument."""
    values = y.clone()
    return y.contiguous().scatter_(1, order, values)


def unsort__wrong_3(y, order):
    """It scatters into a float32 buffer, which rounds large integers and float64."""
    out = torch.zeros(y.shape, device=y.device)
    return out.scatter_(1, order, y.float()).to(y.dtype)


def fill_column_where___right_1(x, rows, j, value):
    """Index the rows and the column in one assignment."""
    x[rows, j] = value
    return x


def fill_column_where___right_2(x, rows, j, value):
    """Compute the new column, and copy it over the old column."""
    column = x.select(1, j)
    column.copy_(torch.where(rows, torch.full_like(column, value), column))
    return x


def fill_column_where___wrong_1(x, rows, j, value):
    """It passes the value through a default tensor, which rounds 0.1 for a float64 matrix."""
    x[rows, j] = torch.tensor(value, device=x.device).to(x.dtype)
    return x


def fill_column_where___wrong_2(x, rows, j, value):
    """It adds the difference to the old value, which rounds when the old float is large."""
    x[rows, j] += value - x[rows, j]
    return x


def fill_column_where___wrong_3(x, rows, j, value):
    """It writes through reshape, which makes a copy of a transposed matrix."""
    x.reshape(-1)[rows.nonzero()[:, 0] * x.shape[1] + j] = value
    return x


def count_ids__right_1(ids, n):
    """Add a one for each id with index_add."""
    return ids.new_zeros(n).index_add_(0, ids, torch.ones_like(ids))


def count_ids__right_2(ids, n):
    """Sort the ids, and measure the distances between the boundaries."""
    edges = torch.arange(n + 1, device=ids.device)
    return torch.searchsorted(ids.sort().values.contiguous(), edges).diff()


def count_ids__wrong_1(ids, n):
    """It lets histc choose the range, which fails when the lowest or highest ids are absent."""
    return torch.histc(ids.double(), bins=n).long()


def count_ids__wrong_2(ids, n):
    """It counts in float32, which stops growing once an id has occurred 2 ** 24 times."""
    ones = torch.ones(len(ids), device=ids.device)
    return ones.new_zeros(n).index_add_(0, ids, ones).long()


def count_ids__wrong_3(ids, n):
    """It makes the counts on the CPU, which fails for ids on another device."""
    return torch.zeros(n, dtype=torch.int64).scatter_add_(0, ids, torch.ones_like(ids))


def shift_right___right_1(x):
    """Copy a rolled tensor back, and clear the first position."""
    x.copy_(x.roll(1, -1))
    x[..., 0] = 0
    return x


def shift_right___right_2(x):
    """Pad on the left, drop the last element, and copy the result back."""
    return x.copy_(F.pad(x, (1, 0))[..., :-1])


def shift_right___wrong_1(x):
    """It uses contiguous as a copy, so the source overlaps the target for a single row."""
    x[..., 1:] = x[..., :-1].contiguous()
    x[..., 0] = 0
    return x


def shift_right___wrong_2(x):
    """It takes the zeros from the shortened rows, which fails when a row has one element."""
    kept = x[..., :-1]
    return x.copy_(torch.cat([torch.zeros_like(kept[..., :1]), kept], -1))


def shift_right___wrong_3(x):
    """It replaces x.data, so the storage of a tensor that x is a view of never changes."""
    x.data = torch.cat([torch.zeros_like(x[..., :1]), x[..., :-1]], -1)
    return x


def heads_at__right_1(x, positions, heads):
    """Take the tokens, split the features, and make the result contiguous."""
    if x.shape[2] % heads:
        raise ValueError("heads must divide D")
    return x[:, positions].unflatten(2, (heads, -1)).transpose(1, 2).contiguous()


def heads_at__right_2(x, positions, heads):
    """Gather from a view of the heads into a new row-major tensor."""
    B, T, D = x.shape
    d, rest = divmod(D, heads)
    if rest:
        raise ValueError("heads must divide D")
    out = x.new_empty(B, heads, len(positions), d)
    split = x.view(B, T, heads, d).permute(0, 2, 1, 3)
    return out.copy_(split.gather(2, positions[:, None].expand(out.shape)))


def heads_at__wrong_1(x, positions, heads):
    """It trusts clone to give row-major order, which fails with several heads and positions."""
    if x.shape[2] % heads:
        raise ValueError("heads must divide D")
    return x[:, positions].unflatten(2, (heads, -1)).transpose(1, 2).clone()


def heads_at__wrong_2(x, positions, heads):
    """It counts the chunks to test the division, so 2 heads of 5 features give no ValueError."""
    chunks = x[:, positions].chunk(heads, 2)
    if len(chunks) != heads:
        raise ValueError("heads must divide D")
    return torch.stack(chunks, 1).contiguous()


def heads_at__wrong_3(x, positions, heads):
    """It tests the size of the whole selection, so some bad head counts raise RuntimeError."""
    taken = x[:, positions]
    if taken.numel() % heads:
        raise ValueError("heads must divide D")
    return taken.reshape(len(x), len(positions), heads, -1).transpose(1, 2).contiguous()


def write_cache___right_1(cache, new, starts):
    """Scatter along the position axis."""
    at = starts[:, None] + torch.arange(new.shape[2], device=cache.device)
    return cache.scatter_(2, at[:, None, :, None].expand(new.shape), new)


def write_cache___right_2(cache, new, starts):
    """Assign to one window of each sample in an unfolded view of the cache."""
    samples = torch.arange(len(cache), device=cache.device)
    cache.unfold(2, new.shape[2], 1)[samples, :, starts] = new.transpose(2, 3)
    return cache


def write_cache___wrong_1(cache, new, starts):
    """It adds the keys, which fails when the cache does not hold zeros there."""
    at = starts[:, None] + torch.arange(new.shape[2], device=cache.device)
    return cache.scatter_add_(2, at[:, None, :, None].expand(new.shape), new)


def write_cache___wrong_2(cache, new, starts):
    """It reshapes where it should transpose, which fails with several heads and positions."""
    B, H, S, d = new.shape
    at = starts[:, None] + torch.arange(S, device=cache.device)
    cache[torch.arange(B, device=cache.device)[:, None], :, at] = new.reshape(B, S, H, d)
    return cache


def write_cache___wrong_3(cache, new, starts):
    """It loops over the new positions, which the statement forbids for any input."""
    samples = torch.arange(len(cache), device=cache.device)
    for s, keys in enumerate(new.unbind(2)):
        cache[samples, :, starts + s] = keys
    return cache


def drop_tokens__right_1(ids, keep, pad):
    """Assign the kept tokens to a mask of the leading positions."""
    front = torch.arange(ids.shape[1], device=ids.device) < keep.sum(1, keepdim=True)
    out = ids.new_full(ids.shape, pad)
    out[front] = ids[keep]
    return out


def drop_tokens__right_2(ids, keep, pad):
    """Scatter the dropped tokens into a spare first column, and cut that column off."""
    out = ids.new_full((len(ids), ids.shape[1] + 1), pad)
    return out.scatter_(1, keep.cumsum(1) * keep, ids)[:, 1:]


def drop_tokens__wrong_1(ids, keep, pad):
    """It uses an unstable sort, which reorders the kept tokens of long rows."""
    order = (~keep).long().argsort(dim=1)
    return ids.masked_fill(~keep, pad).gather(1, order)


def drop_tokens__wrong_2(ids, keep, pad):
    """It recognises padding by its value, which moves a kept token that equals pad."""
    filled = ids.masked_fill(~keep, pad)
    return filled.gather(1, (filled == pad).long().argsort(dim=1, stable=True))


def drop_tokens__wrong_3(ids, keep, pad):
    """It scatters with a maximum, which loses kept tokens that are smaller than pad."""
    target = (keep.cumsum(1) - 1).clamp(min=0)
    out = ids.new_full(ids.shape, pad)
    return out.scatter_reduce(1, target, ids.masked_fill(~keep, pad), "amax")
