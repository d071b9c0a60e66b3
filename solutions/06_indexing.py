# %% [markdown]
# # Exercises 6: indexing
#
# These go with [chapter 6](../../chapters/06_indexing.ipynb). Wherever you would write a loop over
# samples or positions, an index tensor can do it. No index that you are given is negative or out of
# range.

# %%
import torch

from stridewise import check, hint, show, solution, trace

# %% [markdown]
# ## Predict: view or copy?
#
# Is each result a view of `x`, or a copy? Answer with a list of six words, each `"view"` or
# `"copy"`.


# %% exercise="predict_index_sharing"
def predict_index_sharing():
    ### BEGIN SOLUTION
    # Slices, integers, None and ... give views, and a 0-dim integer tensor counts as an integer.
    # A list, a mask or a tensor with an axis copies, even if it selects everything.
    return ["view", "copy", "view", "view", "copy", "copy"]
    ### END SOLUTION


# %% [markdown]
# ## `submatrix`
#
# `x` is a matrix, `rows` has shape `(P,)` and `columns` has shape `(Q,)`. Return the `(P, Q)` matrix
# whose element `[i, j]` is `x[rows[i], columns[j]]`. The indices may come in any order, and repeat.
#
# ```python
# >>> x = torch.arange(12).view(3, 4)
# >>> submatrix(x, torch.tensor([2, 0]), torch.tensor([1, 3]))
# tensor([[ 9, 11],
#         [ 1,  3]])
# ```


# %% exercise="submatrix"
def submatrix(x, rows, columns):
    ### BEGIN SOLUTION
    # A column of row numbers and a row of column numbers broadcast to every pair, in one copy.
    return x[rows[:, None], columns]
    ### END SOLUTION


# %% [markdown]
# ## `pick`
#
# `x` has shape `(N, C)`, such as a score for each class, and `index` has shape `(N,)`. Return the
# `(N,)` tensor that holds entry `index[i]` of row `i`.
#
# ```python
# >>> pick(torch.tensor([[10, 11, 12], [20, 21, 22]]), torch.tensor([2, 0]))
# tensor([12, 20])
# ```


# %% exercise="pick"
def pick(x, index):
    ### BEGIN SOLUTION
    # Two indices of one shape are read in pairs, so row i meets index[i] and no other.
    return x[torch.arange(x.shape[0], device=x.device), index]
    ### END SOLUTION


# %% [markdown]
# ## `last_token`
#
# A classifier on top of a language model reads the features of each sample's last real token. `x` has
# shape `(B, T, D)`, and the bool `mask` of shape `(B, T)` is true at real tokens. Every sample has at
# least one. The padding may be anywhere: on the right, on the left or in between.
#
# Return `(B, D)`: for each sample, the token at the last position where its mask is true.
#
# ```python
# >>> x = torch.tensor([[10, 11, 12], [20, 21, 22]]).view(2, 3, 1)
# >>> last_token(x, torch.tensor([[True, True, False], [False, False, True]])).tolist()
# [[11], [22]]
# ```


# %% exercise="last_token"
def last_token(x, mask):
    ### BEGIN SOLUTION
    # Padding counts as position 0, so it never beats a real token. The two indices pair up, and the
    # whole feature axis is kept.
    batch, tokens = mask.shape
    last = (mask * torch.arange(tokens, device=x.device)).amax(1)
    return x[torch.arange(batch, device=x.device), last]
    ### END SOLUTION


# %% [markdown]
# ## Predict: a small index
#
# What are `a` and `b`? Answer with two nested lists, in the form `[[7], [7]], [[7], [7]]` with as
# many rows and numbers as they have, or with `"raises"` if a line does.


# %% exercise="predict_gather"
def predict_gather():
    ### BEGIN SOLUTION
    # The result of gather has the shape of the index, so row 1 is never read. take_along_dim
    # first stretches the index over both rows.
    return [[12, 10]], [[12, 10], [22, 20]]
    ### END SOLUTION


# %% [markdown]
# ## `unsort`
#
# Each row of a matrix `x` was reordered, as `sort` does it: `y[i, j]` is `x[i, order[i, j]]`. `y` and
# `order` have shape `(N, M)`, and each row of `order` holds each of `0` to `M - 1` once. Return `x`.
#
# ```python
# >>> y, order = torch.tensor([[30, 10, 20]]).sort(1)
# >>> unsort(y, order)
# tensor([[30, 10, 20]])
# ```


# %% exercise="unsort"
def unsort(y, order):
    ### BEGIN SOLUTION
    # scatter writes to the same places that gather read from. A permutation names every place once,
    # so nothing is written twice and nothing stays empty.
    return torch.empty_like(y).scatter_(1, order, y)
    ### END SOLUTION


# %% [markdown]
# ## Predict: four writes
#
# What is `x` afterwards? Answer with a list of four integers, or with `"raises"` if a line does.


# %% exercise="predict_indexed_writes"
def predict_indexed_writes():
    ### BEGIN SOLUTION
    # The first line adds 1 to slots 0 and 2, once each. The second and the fourth write to copies.
    # The third goes through a view that starts one slot in, and adds 10 to slots 1 and 3.
    return [1, 10, 1, 10]
    ### END SOLUTION


# %% [markdown]
# ## Repair: `fill_column_where_`
#
# `x` is an `(N, M)` matrix, and `rows` is a bool mask of shape `(N,)`, which may be all false. This
# should set column `j` to `value` in the rows where the mask is true, and return `x`. It runs, and
# changes nothing.
#
# ```python
# def fill_column_where_(x, rows, j, value):
#     x[rows][:, j] = value
#     return x
# ```
#
# `value` is any Python number that the dtype of `x` can hold, however large.
#
# ```python
# >>> fill_column_where_(torch.zeros(2, 3), torch.tensor([False, True]), 2, 7)
# tensor([[0., 0., 0.],
#         [0., 0., 7.]])
# ```


# %% exercise="fill_column_where_"
def fill_column_where_(x, rows, j, value):
    ### BEGIN SOLUTION
    # With one pair of brackets, the whole line is a single write into x and nothing is read first.
    x[rows, j] = value
    return x
    ### END SOLUTION


# %% [markdown]
# ## Repair: `count_ids`
#
# `ids` is a 1-D int64 tensor with values from `0` to `n - 1`. Return an int64 tensor of shape `(n,)`
# that says how often each of those values occurs. According to this version, no word in a whole book
# occurs twice.
#
# ```python
# def count_ids(ids, n):
#     counts = ids.new_zeros(n)
#     counts[ids] += 1
#     return counts
# ```
#
# ```python
# >>> count_ids(torch.tensor([2, 0, 2, 2]), 4)
# tensor([1, 0, 3, 0])
# ```


# %% exercise="count_ids"
def count_ids(ids, n):
    ### BEGIN SOLUTION
    # index_add_ adds each 1 to what is in the slot by then, where += would assign old + 1 again
    # and again. new_zeros takes the dtype and the device from ids.
    return ids.new_zeros(n).index_add_(0, ids, torch.ones_like(ids))
    ### END SOLUTION


# %% [markdown]
# ## `shift_right_`
#
# A decoder's input is its target, one step late. Move every element of `x` one step on along the last
# axis, put 0 in the first position, and return `x`. The last element of each row is lost. `x` has one
# or more axes.
#
# ```python
# >>> shift_right_(torch.tensor([[1, 2, 3], [4, 5, 6]]))
# tensor([[0, 1, 2],
#         [0, 4, 5]])
# ```


# %% exercise="shift_right_"
def shift_right_(x):
    ### BEGIN SOLUTION
    # The clone finishes all the reading before any writing starts. The 0 goes in last, because the
    # first position is part of the source.
    x[..., 1:] = x[..., :-1].clone()
    x[..., 0] = 0
    return x
    ### END SOLUTION


# %% [markdown]
# ## `heads_at`
#
# `x` has shape `(B, T, D)`, and `positions` has shape `(S,)`. Take the tokens at those positions
# from every sample, in that order, and split them into heads: return `(B, heads, S, D // heads)`,
# where a head is a block of adjacent features. Positions may repeat, and `heads >= 1`.
#
# Raise `ValueError` if `heads` does not divide `D`.
#
# ```python
# >>> x = torch.arange(12).view(1, 3, 4)  # three tokens of four features
# >>> heads_at(x, torch.tensor([2, 0]), 2)[0, 1]  # head 1
# tensor([[10, 11],
#         [ 2,  3]])
# ```


# %% exercise="heads_at"
def heads_at(x, positions, heads):
    ### BEGIN SOLUTION
    # The cut and the move are views, so they go first. The selection has to copy anyway, and
    # index_select returns a contiguous tensor.
    if x.shape[2] % heads:
        raise ValueError(f"{heads} heads do not divide {x.shape[2]} features")
    return x.unflatten(2, (heads, -1)).transpose(1, 2).index_select(2, positions)
    ### END SOLUTION


# %% [markdown]
# ## Predict: where the axes land
#
# What is the shape of each result? Answer with a list of three tuples.


# %% exercise="predict_landing_axes"
def predict_landing_axes():
    ### BEGIN SOLUTION
    # i and j broadcast to (2, 3). Side by side they replace 5 and 6; with a slice between them
    # they go to the front. The integer is applied first, which leaves j alone, in place of 6.
    return [(4, 2, 3, 7), (2, 3, 4, 6), (5, 3, 7)]
    ### END SOLUTION


# %% [markdown]
# ## `write_cache_`
#
# A server keeps the keys of several conversations in one `cache` of shape `(B, H, L, d)`, and each has
# got to a different position. `new` has shape `(B, H, S, d)` and the same dtype, and shares no memory
# with `cache`. `starts` has shape `(B,)`.
#
# Write `new[b, :, s]` to `cache[b, :, starts[b] + s]` for every `b` and `s`, and return `cache`. The
# new keys always fit. Loop over neither the samples nor the positions.
#
# ```python
# >>> cache = torch.zeros(2, 1, 4, 1, dtype=torch.int64)
# >>> new = torch.tensor([[1, 2], [3, 4]]).view(2, 1, 2, 1)
# >>> write_cache_(cache, new, torch.tensor([0, 2]))[:, 0, :, 0]
# tensor([[1, 2, 0, 0],
#         [0, 0, 3, 4]])
# ```


# %% exercise="write_cache_"
def write_cache_(cache, new, starts):
    ### BEGIN SOLUTION
    # The indices broadcast to (B, S). A slice separates them, so those axes go to the front, and
    # the target is (B, S, H, d).
    samples = torch.arange(new.shape[0], device=cache.device)[:, None]
    positions = starts[:, None] + torch.arange(new.shape[2], device=cache.device)
    cache[samples, :, positions] = new.transpose(1, 2)
    return cache
    ### END SOLUTION


# %% [markdown]
# ## `drop_tokens`
#
# `ids` is an int64 tensor of shape `(B, T)`, and `keep` is a bool mask of the same shape. Return
# `(B, T)` in which each row has its kept tokens at the front, in their original order, and the integer
# `pad` after them. A row may keep all its tokens or none, and a kept token may equal `pad`.
#
# ```python
# >>> ids = torch.tensor([[5, 6, 7], [9, 8, 4]])
# >>> drop_tokens(ids, torch.tensor([[False, True, False], [True, False, True]]), 0)
# tensor([[6, 0, 0],
#         [9, 4, 0]])
# ```


# %% exercise="drop_tokens"
def drop_tokens(ids, keep, pad):
    ### BEGIN SOLUTION
    # One mask reads in reading order and the other writes in reading order. They have equally many
    # true places in each row, so no token changes its row, and the tokens keep their order.
    front = torch.arange(ids.shape[1], device=ids.device) < keep.sum(1, keepdim=True)
    result = torch.full_like(ids, pad)
    result[front] = ids[keep]
    return result
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# `mask` is a bool tensor. A colleague is puzzled: "`x[mask]` is a copy, so `x[mask].zero_()` does
# nothing to `x`. Fine. But then why does `x[mask] = 0` work? And why does `x[1:][mask[1:]] = 0`, with
# two pairs of brackets?" Answer in four or five sentences, and say why `x[mask]` cannot be a view.

# %% [markdown] written="explain_indexed_assignment" points=2
# A view can only reach slots that are evenly spaced along each axis, and a mask may select any
# slots at all, so reading through one has to copy them. `x[mask].zero_()` does that read, and then
# zeroes the copy. `x[mask] = 0` never reads: Python turns it into the single call
# `x.__setitem__(mask, 0)`, which writes straight into the storage of `x`. In a chain only the last
# brackets write and the earlier ones read, so the write arrives if all the earlier ones give views,
# as the slice `x[1:]` does.

# %% [markdown]
# Next: [chapter 7, unfold](../../chapters/07_unfold.ipynb).
