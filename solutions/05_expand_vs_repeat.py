# %% [markdown]
# # Exercises 5: expand against repeat
#
# These go with [chapter 5](../../chapters/05_expand_vs_repeat.ipynb). An expansion and a repetition
# print the same, so here the checker looks at addresses, at the bytes that you allocate and, once, at
# gradients. A loop over a tensor's axes, or over a few heads, is fine throughout.

# %%
import torch

from stridewise import check, hint, show, solution, trace

# %% [markdown]
# ## Predict: an expanded slice
#
# What are the shape, the strides and the storage offset of `y`? Answer in the form
# `(7, 7, 7), (7, 7, 7), 7`.


# %% exercise="predict_expand_layout"
def predict_expand_layout():
    ### BEGIN SOLUTION
    # The slice is a (3, 1) column with row stride 5 that starts in slot 1 * 5 + 2. The new first
    # axis and the stretched last one get stride 0.
    return (2, 3, 6), (0, 5, 0), 7
    ### END SOLUTION


# %% [markdown]
# ## `batch_of`
#
# `x` has one or more axes, and `n >= 1`. Return a tensor of shape `(n, *x.shape)` in which each of
# the `n` entries is `x`.
#
# ```python
# >>> batch_of(torch.tensor([1, 2, 3]), 2)
# tensor([[1, 2, 3],
#         [1, 2, 3]])
# ```


# %% exercise="batch_of"
def batch_of(x, n):
    ### BEGIN SOLUTION
    # The new leading axis gets stride 0, and the others keep whatever strides they had.
    return x.expand(n, *x.shape)
    ### END SOLUTION


# %% [markdown]
# ## `gray_to_rgb`
#
# A pretrained network wants three colour channels, and your pictures have one. Turn `img` of shape
# `(..., 1, H, W)` into `(..., 3, H, W)`, with the same picture in every channel. `...` stands for any
# number of axes, or none.
#
# ```python
# >>> gray_to_rgb(torch.tensor([[[4, 5]]])).tolist()
# [[[4, 5]], [[4, 5]], [[4, 5]]]
# ```


# %% exercise="gray_to_rgb"
def gray_to_rgb(img):
    ### BEGIN SOLUTION
    # Only the channel stride changes, to 0. expand wants every axis listed, so the leading sizes
    # come from the picture itself.
    return img.expand(*img.shape[:-3], 3, -1, -1)
    ### END SOLUTION


# %% [markdown]
# ## `safe_expand`
#
# `expand` accepts two things that are often bugs. It lines a short shape up on the right, whichever
# axis you meant, and it turns a size of 1 into 0. Write a stricter one.
#
# `x` has one or more axes, none of size 0, and `shape` is a tuple of integers. Return `x` expanded to
# `shape`, where -1 keeps the size that an axis has. Raise `ValueError`, with a message of your choice, if
#
# - `shape` does not have exactly one entry for each axis of `x`, or
# - an entry is 0, or less than -1, or
# - an entry would change the size of an axis whose size is not 1.
#
# ```python
# >>> safe_expand(torch.tensor([[1], [2]]), (-1, 3))
# tensor([[1, 1, 1],
#         [2, 2, 2]])
# ```
#
# `safe_expand(torch.tensor([1, 2]), (2, 2))` raises: the caller has to say, with `None`, whether
# the vector is a row or a column.


# %% exercise="safe_expand"
def safe_expand(x, shape):
    ### BEGIN SOLUTION
    # With equal ranks there is nothing to line up. Each axis is then either kept, or stretched
    # from 1 to a positive size.
    if len(shape) != x.ndim:
        raise ValueError(f"{shape} needs one size for each axis of {tuple(x.shape)}")
    for axis, (have, want) in enumerate(zip(x.shape, shape, strict=True)):
        if want not in (-1, have) and (have != 1 or want < 1):
            raise ValueError(f"axis {axis} has size {have}, which cannot be expanded to {want}")
    return x.expand(shape)
    ### END SOLUTION


# %% [markdown]
# ## Predict: two writes
#
# Afterwards, what are `v`, the sum of `grid` and the sum of `kept`? Answer in the form
# `[7, 7, 7], 7, 7`, or with `"raises"` if a line does.


# %% exercise="predict_expanded_write"
def predict_expanded_write():
    ### BEGIN SOLUTION
    # Every row of grid is v. One element, or one row, uses no slot twice, so both writes go
    # through to v, and grid reads 11 + 3 + 4 four times. kept was copied before that.
    return [11, 3, 4], 72, 24
    ### END SOLUTION


# %% [markdown]
# ## Repair: `independent_rows`
#
# A beam search starts `n >= 1` hypotheses from the 1-D tensor `v`, and then edits each row on its
# own. This version passed its tests. When somebody set the beam width to 1, `v` began to change.
#
# ```python
# def independent_rows(v, n):
#     return v.expand(n, -1).contiguous()
# ```
#
# Return a tensor of shape `(n, len(v))` with the values of `v` in each row.
#
# ```python
# >>> rows = independent_rows(torch.tensor([1, 2]), 2)
# >>> rows[0, 0] = 9
# >>> rows
# tensor([[9, 2],
#         [1, 2]])
# ```


# %% exercise="independent_rows"
def independent_rows(v, n):
    ### BEGIN SOLUTION
    # repeat allocates for every count. contiguous copies only if its input is not contiguous, and a
    # single row is contiguous already.
    return v.repeat(n, 1)
    ### END SOLUTION


# %% [markdown]
# ## Predict: four repetitions
#
# What is the shape of each result? Answer with a list of four tuples, such as `(7,)` or `(7, 7)`.


# %% exercise="predict_repeat_shapes"
def predict_repeat_shapes():
    ### BEGIN SOLUTION
    # Counts multiply the sizes, lined up on the right, with 1s filled in on the left of whichever
    # is shorter. Without an axis, repeat_interleave flattens first.
    return [(4, 9), (4, 2, 6), (2, 6), (12,)]
    ### END SOLUTION


# %% [markdown]
# ## Repair: `repeat_kv`
#
# In grouped-query attention, `groups >= 1` neighbouring query heads share one key head. `kv` has
# shape `(B, H, T, d)`. Return `(B, H * groups, T, d)`, in which output head `h` is input head
# `h // groups`.
#
# This version has the right shape, and works for a model with one key head. With more, a pretrained
# model writes nonsense.
#
# ```python
# def repeat_kv(kv, groups):
#     return kv.repeat(1, groups, 1, 1)
# ```
#
# ```python
# >>> repeat_kv(torch.tensor([7, 8]).view(1, 2, 1, 1), 3).flatten()
# tensor([7, 7, 7, 8, 8, 8])
# ```


# %% exercise="repeat_kv"
def repeat_kv(kv, groups):
    ### BEGIN SOLUTION
    # The copies have to be the inner, faster axis of the merge (AABB). repeat makes them the
    # outer one (ABAB).
    return kv.repeat_interleave(groups, dim=1)
    ### END SOLUTION


# %% [markdown]
# ## `upsample`
#
# `img` is a float32 or float64 tensor of shape `(..., H, W)`, with any number of leading axes, or none.
# Return `(..., H * k, W * k)`, in which each pixel has become a `k` by `k` block. `1 <= k <= 8`.
#
# ```python
# >>> upsample(torch.tensor([[1.0, 2.0]]), 2)
# tensor([[1., 1., 2., 2.],
#         [1., 1., 2., 2.]])
# ```


# %% exercise="upsample"
def upsample(img, k):
    ### BEGIN SOLUTION
    # Row i * k + a of the result is row i for every a: an inner axis of stride 0. The same holds
    # for the columns. Both expansions are free, so the reshape is the only copy.
    *batch, height, width = img.shape
    blocks = img[..., :, None, :, None].expand(*batch, height, k, width, k)
    return blocks.reshape(*batch, height * k, width * k)
    ### END SOLUTION


# %% [markdown]
# ## `prepend_token`
#
# `x` has shape `(B, T, D)`, and the learned `token` has shape `(D,)` and the same floating-point
# dtype. Return `(B, T + 1, D)`: in every sample, the token and then that sample's `T` tokens.
#
# ```python
# >>> prepend_token(torch.zeros(2, 1, 2), torch.tensor([7.0, 8.0])).tolist()
# [[[7.0, 8.0], [0.0, 0.0]], [[7.0, 8.0], [0.0, 0.0]]]
# ```


# %% exercise="prepend_token"
def prepend_token(x, token):
    ### BEGIN SOLUTION
    # cat does not broadcast, but it accepts an expanded tensor and makes the only copy. Going
    # backwards, expand adds up the B gradients that reach the token.
    return torch.cat([token.expand(x.shape[0], 1, -1), x], dim=1)
    ### END SOLUTION


# %% [markdown]
# ## `sum_to_shape`
#
# Write the backward pass of `expand`. A tensor of shape `shape` was expanded to the shape of `grad`,
# which has one or more axes. Return a tensor of shape `shape`, each of whose elements is the sum of
# `grad` over all the places where that element appeared.
#
# `shape` is a tuple. It may have fewer axes than `grad`, or none, and it may equal `grad.shape`.
#
# ```python
# >>> grad = torch.tensor([[1.0, 2.0, 3.0], [10.0, 20.0, 30.0]])
# >>> sum_to_shape(grad, (3,))
# tensor([11., 22., 33.])
# >>> sum_to_shape(grad, (2, 1)).tolist()
# [[6.0], [60.0]]
# ```


# %% exercise="sum_to_shape"
def sum_to_shape(grad, shape):
    ### BEGIN SOLUTION
    # Sum over every axis that had stride 0: first the new ones, then the stretched ones. Taking
    # one at a time avoids sum([]), which adds up everything. Torch has this as sum_to_size.
    while grad.ndim > len(shape):
        grad = grad.sum(0)
    for axis, size in enumerate(shape):
        if size == 1:
            grad = grad.sum(axis, keepdim=True)
    return grad
    ### END SOLUTION


# %% [markdown]
# ## Predict: five storages
#
# How many bytes does the storage of each result have, as `untyped_storage().nbytes()` reports it?
# Answer with a list of five integers.


# %% exercise="predict_expanded_bytes"
def predict_expanded_bytes():
    ### BEGIN SOLUTION
    # Three are views of the five floats: a transpose, a cut and a row that is contiguous already.
    # Strides (0, 1) cannot merge, so reshape(40) copies 40 floats. The comparison makes 40 bools.
    return [20, 20, 160, 20, 40]
    ### END SOLUTION


# %% [markdown]
# ## `additive_mask`
#
# Some attention kernels want their mask as numbers to add to the scores. `mask` is a bool tensor with
# one or more axes. Return a float32 tensor of the same shape that is 0 where `mask` is true and minus
# infinity where it is false.
#
# The catch is that `mask` often arrives expanded, on any of its axes, so that its shape is far larger
# than its storage. Your result may be expanded too.
#
# Elements of `mask` share a slot only along axes of stride 0: it is never a set of overlapping
# windows. Its other axes may have any order and gaps, and it may use just a part of its storage.
#
# ```python
# >>> additive_mask(torch.tensor([True, False]).expand(2, 2))
# tensor([[0., -inf],
#         [0., -inf]])
# ```


# %% exercise="additive_mask"
def additive_mask(mask):
    ### BEGIN SOLUTION
    # Along an axis of stride 0 every element is the same, so one of them is enough. The work is
    # done on what is left, and the expansion is put back without a copy.
    stored = mask
    for axis, stride in enumerate(mask.stride()):
        if stride == 0:
            stored = stored.narrow(axis, 0, 1)
    return torch.where(stored, 0.0, -torch.inf).expand(mask.shape)
    ### END SOLUTION


# %% [markdown]
# ## `grouped_scores`
#
# Grouped-query attention exists to keep the keys small, and `repeat_kv` makes them large again. Do
# without it. `q` has shape `(B, H * groups, S, d)`, and `k` has shape `(B, H, T, d)` and the same
# dtype, for some `groups >= 1`. Return the scores, of shape `(B, H * groups, S, T)`: element
# `[b, h, s, t]` is the dot product of `q[b, h, s]` and `k[b, h // groups, t]`, with no scaling.
#
# When one token is decoded against a long cache, the budget has no room for `groups` copies of `k`.
#
# ```python
# >>> q = torch.tensor([1.0, 2.0, 3.0, 4.0]).view(1, 4, 1, 1)
# >>> k = torch.tensor([10.0, 100.0]).view(1, 2, 1, 1)
# >>> grouped_scores(q, k).flatten().tolist()
# [10.0, 20.0, 300.0, 400.0]
# ```


# %% exercise="grouped_scores"
def grouped_scores(q, k):
    ### BEGIN SOLUTION
    # The heads of a group are neighbours, so their queries can be listed as groups * S rows of one
    # matrix. Both operands then have the same batch axes, and nothing has to be stretched.
    batch, heads, keys, d = k.shape
    scores = q.reshape(batch, heads, -1, d) @ k.mT
    return scores.view(*q.shape[:3], keys)
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# A code review says: "`expand` is a free `repeat`, so replace every `repeat` with it." In four or five
# sentences, give one situation in which that changes a program's results without an error, one in
# which it cannot be done at all, and one in which it is right but saves less than it seems to.

# %% [markdown] written="explain_expand_against_repeat" points=2
# An expansion has stride 0, so all its rows are the same slots, and those belong to the original.
# If the result is later written to one row or element at a time, as in `state[0] = 1`, every row and
# the source change without an error. `expand` also stretches only size-1 or new axes: the order
# ABAB along one axis follows no stride, so `x.repeat(2)` on a longer vector has no expanded form.
# And the saving lasts only until something needs a slot for each element: after a `reshape` that
# merges the axis, a `contiguous()` or a change of dtype, the full-size tensor exists after all.

# %% [markdown]
# Next: [chapter 6, indexing](../../chapters/06_indexing.ipynb).
