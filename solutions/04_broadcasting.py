# %% [markdown]
# # Exercises 4: broadcasting
#
# These go with [chapter 4](../../chapters/04_broadcasting.ipynb). Broadcasting bugs hide where two
# sizes coincide or one of them is 1, so the checker tries both. It also notices a tensor that would
# be left on the CPU if the arguments were on a GPU.

# %%
import torch

from stridewise import check, explain_broadcast, hint, show, solution

# %% [markdown]
# ## Predict: four sums
#
# What is `shapes`? Answer with a list of four entries, each a shape such as `(7, 7)` or the word
# `"raises"`.


# %% exercise="predict_broadcast_shapes"
def predict_broadcast_shapes():
    ### BEGIN SOLUTION
    # From the right: 4 with 1, 1 with 3, 5 alone. Then 2 with 6, which clash. Then 1 with 6, and 6
    # alone. In the last sum, a size of 1 broadcasts to 0, as it does to any other size.
    return [(5, 3, 4), "raises", (6, 6), (2, 0)]
    ### END SOLUTION


# %% [markdown]
# ## `scale_rows`
#
# `x` has shape `(N, M)` and `w` has shape `(N,)`, with the same dtype. Return the `(N, M)` matrix
# whose row `i` is row `i` of `x` times `w[i]`.
#
# ```python
# >>> scale_rows(torch.ones(2, 3), torch.tensor([2.0, 5.0]))
# tensor([[2., 2., 2.],
#         [5., 5., 5.]])
# ```


# %% exercise="scale_rows"
def scale_rows(x, w):
    ### BEGIN SOLUTION
    # As an (N, 1) column, w is read with stride 0 along each row, whatever M is.
    return x * w[:, None]
    ### END SOLUTION


# %% [markdown]
# ## Repair: `mean_squared_error`
#
# A model gives `pred` of shape `(N, 1)`, and `target` has shape `(N,)` and the same dtype. With this
# loss, training runs smoothly and the model ends up predicting the same number for every input.
#
# ```python
# def mean_squared_error(pred, target):
#     return ((pred - target) ** 2).mean()
# ```
#
# Return the mean of the `N` squared errors, as a 0-dim tensor.
#
# ```python
# >>> mean_squared_error(torch.tensor([[1.0], [5.0]]), torch.tensor([1.0, 3.0]))
# tensor(2.)
# ```


# %% exercise="mean_squared_error"
def mean_squared_error(pred, target):
    ### BEGIN SOLUTION
    # With both sides (N,), nothing is stretched, and each prediction meets its own target only.
    return ((pred.squeeze(1) - target) ** 2).mean()
    ### END SOLUTION


# %% [markdown]
# ## Predict: two slices, broadcast
#
# What are the shape of `a`, the strides of `a` and the strides of `b`? Answer with three tuples, in
# the form `(7, 7, 7), (7, 7, 7), (7, 7, 7)`.


# %% exercise="predict_broadcast_strides"
def predict_broadcast_strides():
    ### BEGIN SOLUTION
    # The slices are (4, 1, 3) and (2, 1). The first keeps 6 and 2 on its long axes. The second
    # keeps its row stride of 6 in the middle, and is stretched on both sides of it.
    return (4, 2, 3), (6, 0, 2), (0, 6, 0)
    ### END SOLUTION


# %% [markdown]
# ## `add_channel_bias`
#
# `x` has shape `(N, C, ...)`, where `...` stands for any number of axes, or none: features, sounds,
# images or videos. `bias` has shape `(C,)` and the same dtype. Return `x` with `bias[c]` added to
# every element of channel `c`.
#
# ```python
# >>> add_channel_bias(torch.zeros(1, 2, 3), torch.tensor([1.0, 2.0]))
# tensor([[[1., 1., 1.],
#          [2., 2., 2.]]])
# ```


# %% exercise="add_channel_bias"
def add_channel_bias(x, bias):
    ### BEGIN SOLUTION
    # Shapes line up on the right, so the bias needs a 1 for each axis after the channels. Adding
    # size-1 axes is a view for any stride.
    return x + bias.view(-1, *[1] * (x.ndim - 2))
    ### END SOLUTION


# %% [markdown]
# ## `broadcast_shape`
#
# `a` and `b` are shapes: tuples of integers, of any length from 0. Sizes may be 0. Return the shape
# that they broadcast to, as a tuple, or raise `ValueError` if there is none.
#
# ```python
# >>> broadcast_shape((2, 1, 4), (3, 1))
# (2, 3, 4)
# ```


# %% exercise="broadcast_shape"
def broadcast_shape(a, b):
    ### BEGIN SOLUTION
    # A missing axis acts as a 1, and a 1 broadcasts to the other size. Taking the larger size would
    # be wrong for 1 against 0.
    rank = max(len(a), len(b))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in (a, b)]
    result = []
    for m, n in zip(*padded, strict=True):
        if m != n and 1 not in (m, n):
            raise ValueError(f"{a} and {b} do not broadcast: {m} meets {n}")
        result.append(n if m == 1 else m)
    return tuple(result)
    ### END SOLUTION


# %% [markdown]
# ## Predict: each row minus its minimum?
#
# What is `y`? Answer with a nested list such as `[[7, 7], [7, 7]]`, or with `"raises"`.


# %% exercise="predict_dropped_axis"
def predict_dropped_axis():
    ### BEGIN SOLUTION
    # The minima are 1 and 30, of shape (2,). They line up with the last axis, so 1 is taken from
    # the first column and 30 from the second.
    return [[0, -28], [29, 10]]
    ### END SOLUTION


# %% [markdown]
# ## Predict: four sums in place
#
# What is `totals`? Answer with a list of four entries, each an integer or the word `"raises"`.


# %% exercise="predict_in_place_broadcast"
def predict_in_place_broadcast():
    ### BEGIN SOLUTION
    # The sums would have shapes (4, 3), (4, 4), (1, 3) and (2, 1, 3). Only the first and the last
    # are the shape of their x, and there every element becomes 1.
    return [12, "raises", "raises", 6]
    ### END SOLUTION


# %% [markdown]
# ## Repair: `center_rows_`
#
# `x` has shape `(..., M)`, with any number of leading axes, or none. A row is a run along the last
# axis. This should subtract each row's mean from that row, in place, and return `x`. It has two
# bugs, and on a square matrix neither of them raises.
#
# ```python
# def center_rows_(x):
#     x = x - x.mean(-1)
#     return x
# ```
#
# ```python
# >>> center_rows_(torch.tensor([[1.0, 3.0], [10.0, 20.0]]))
# tensor([[-1.,  1.],
#         [-5.,  5.]])
# ```


# %% exercise="center_rows_"
def center_rows_(x):
    ### BEGIN SOLUTION
    # keepdim leaves a 1 where the row was, so each mean is stretched back over its own row. The
    # means are a new tensor, complete before the first write to x.
    return x.sub_(x.mean(-1, keepdim=True))
    ### END SOLUTION


# %% [markdown]
# ## `padding_mask`
#
# `lengths` is an int64 tensor of shape `(B,)`. Sequence `b` has `lengths[b]` real tokens, from 0 to
# `max_len`, and padding after them. Return a bool tensor of shape `(B, max_len)` that is true at the
# real tokens. `max_len` is at least 1, and may be more than the longest length.
#
# ```python
# >>> padding_mask(torch.tensor([1, 2]), 3)
# tensor([[ True, False, False],
#         [ True,  True, False]])
# ```


# %% exercise="padding_mask"
def padding_mask(lengths, max_len):
    ### BEGIN SOLUTION
    # A row of positions against a column of lengths makes every comparison at once.
    return torch.arange(max_len, device=lengths.device) < lengths[:, None]
    ### END SOLUTION


# %% [markdown]
# ## `document_mask`
#
# To waste no room on padding, language models are trained on several documents packed into one
# sequence. `docs` is an int64 tensor of shape `(B, T)` that gives each token's document number, from
# 0 to 100,000 and in any order. A query at position `q` may attend to the key at position `k` of the
# same sample if `k <= q` and both have the same number.
#
# Return a bool mask of shape `(B, 1, T, T)`, ready to broadcast over the heads, in which
# `[b, 0, q, k]` is true if that is allowed.
#
# ```python
# >>> document_mask(torch.tensor([[0, 0, 1, 1]]))[0, 0].int().tolist()
# [[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 1]]
# ```


# %% exercise="document_mask"
def document_mask(docs):
    ### BEGIN SOLUTION
    # The same numbers are read twice: down the query axis and along the key axis. The causal part
    # is the same for every sample, so (T, T) is enough for it.
    positions = torch.arange(docs.shape[1], device=docs.device)
    together = docs[:, None, :, None] == docs[:, None, None, :]
    return together & (positions <= positions[:, None])
    ### END SOLUTION


# %% [markdown]
# ## `masked_bias`
#
# `x` has shape `(B, T, D)`, `bias` has shape `(D,)` and `mask` has shape `(B, T)`. Return `x` with
# `bias` added to every token at which `mask` is true. The other tokens keep their values
# exactly, however large the bias is. All values are finite.
#
# Refuse anything else, even where it would broadcast:
#
# - Raise `ValueError` if `x` does not have three axes, or if the shape of `bias` or of `mask` is not
#   exactly the one above.
# - Raise `TypeError` if `mask` is not bool, or if `bias` does not have the dtype of `x`.
#
# No input has both kinds of fault. The messages are up to you.
#
# ```python
# >>> masked_bias(torch.ones(1, 2, 2), torch.tensor([10.0, 20.0]), torch.tensor([[True, False]]))
# tensor([[[11., 21.],
#          [ 1.,  1.]]])
# ```


# %% exercise="masked_bias"
def masked_bias(x, bias, mask):
    ### BEGIN SOLUTION
    # Whole shapes are compared, because a missing axis or a 1 would broadcast without an error. The
    # bias already lines up with the last axis, but the mask needs a size-1 axis there.
    if x.ndim != 3 or bias.shape != x.shape[2:] or mask.shape != x.shape[:2]:
        shapes = [tuple(t.shape) for t in (x, bias, mask)]
        raise ValueError(f"expected (B, T, D), (D,) and (B, T), got {shapes}")
    if bias.dtype != x.dtype or mask.dtype != torch.bool:
        raise TypeError(f"expected {x.dtype} and torch.bool, got {bias.dtype} and {mask.dtype}")
    return torch.where(mask[:, :, None], x + bias, x)
    ### END SOLUTION


# %% [markdown]
# ## `masked_mean`
#
# `x` has one or more axes. `mask` is bool, has one or more axes, and broadcasts to the shape of `x`:
# it may lack leading axes, and may have size 1 on any axis. Return the mean of all the elements of
# `x` at which the broadcast mask is true, as a 0-dim tensor.
#
# There is at least one such element, and they are all finite. The others may hold anything,
# including `nan` and `inf`.
#
# ```python
# >>> x = torch.tensor([[1.0, 2.0, 100.0], [3.0, 6.0, torch.nan]])
# >>> masked_mean(x, torch.tensor([True, True, False]))
# tensor(3.)
# ```


# %% exercise="masked_mean"
def masked_mean(x, mask):
    ### BEGIN SOLUTION
    # where does no arithmetic on a hidden element, so its nan cannot reach the sum. Broadcasting
    # reads every flag equally often, which gives the count without stretching the mask.
    count = mask.sum() * (x.numel() // mask.numel())
    return torch.where(mask, x, 0).sum() / count
    ### END SOLUTION


# %% [markdown]
# ## `weighted_distances`
#
# In a Gaussian mixture, each cluster has a centre and its own weight for every feature. `x` holds
# `N` points as `(N, D)`. `centers` and the positive `weights` are both `(K, D)`, and all three have
# one dtype. Return the `(N, K)` matrix whose element `[n, k]` is the sum over `d` of
#
# ```python
# weights[k, d] * (x[n, d] - centers[k, d]) ** 2
# ```
#
# The budget leaves no room for a tensor of `N * K * D` elements, whole or in pieces.
#
# ```python
# >>> centers = torch.tensor([[0.0, 0.0], [1.0, 5.0]])
# >>> weights = torch.tensor([[1.0, 1.0], [3.0, 2.0]])
# >>> weighted_distances(torch.tensor([[1.0, 2.0]]), centers, weights)
# tensor([[ 5., 18.]])
# ```


# %% exercise="weighted_distances"
def weighted_distances(x, centers, weights):
    ### BEGIN SOLUTION
    # w(x - c)² = w·x² - 2(w·c)·x + w·c². In the first two terms one factor depends on n alone and
    # the other on k alone, so their sums over d are matrix products. The third has no n in it.
    # As in the chapter, this loses precision for points that lie far from the origin.
    pulled = weights * centers
    return (x * x) @ weights.T - 2 * (x @ pulled.T) + (pulled * centers).sum(1)
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# A colleague hides padding with `scores.masked_fill(~real[:, None], -torch.inf)`, where `scores` is
# `(B, heads, T, T)` and `real` is `(B, T)`. The unit tests, with a batch of one, pass. Training with
# a batch of 8 and 8 heads runs, but gives a poor model, and the last, smaller batch raises. In three
# or four sentences, explain all three observations and give the fix.

# %% [markdown] written="explain_mask_on_heads" points=2
# `real[:, None]` is `(B, 1, T)`, and lined up on the right its batch axis meets the *head* axis. With
# a batch of one that axis has size 1 and is stretched, so the result is right. With 8 samples and 8
# heads the sizes agree by accident, and head `h` of every sample gets the padding of sample `h`; a
# batch of, say, 5 clashes with 8 heads and raises. The mask needs all four axes:
# `real[:, None, None, :]`.

# %% [markdown]
# Next: [chapter 5, expand against repeat](../../chapters/05_expand_vs_repeat.ipynb).
