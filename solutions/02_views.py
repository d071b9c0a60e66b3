# %% [markdown]
# # Exercises 2: views
#
# These go with [chapter 2](../../chapters/02_views.ipynb). Every function here can be written
# without copying one element, and the checker looks at addresses to see that it was.

# %%
import torch

from stridewise import check, hint, show, solution

# %% [markdown]
# ## Predict: a slice
#
# What are the shape, the strides and the storage offset of `y`? Answer in the form
# `(7, 7), (7, 7), 7`.


# %% exercise="predict_slice"
def predict_slice():
    ### BEGIN SOLUTION
    # x has strides (8, 1). Rows 1 and 3 are two rows apart, and the first element is x[1, 3],
    # in slot 1 * 8 + 3.
    return (2, 5), (16, 1), 11
    ### END SOLUTION


# %% [markdown]
# ## `column`
#
# Return column `j` of the matrix `x` as a 1-D tensor. `j` is a valid column, and not negative.
#
# ```python
# >>> x = torch.arange(6).view(2, 3)
# >>> column(x, 1)
# tensor([1, 4])
# ```


# %% exercise="column"
def column(x, j):
    ### BEGIN SOLUTION
    # The integer adds j * x.stride(1) to the offset and drops that axis. The row axis keeps its
    # stride, whatever that is, so this is right for every layout.
    return x[:, j]
    ### END SOLUTION


# %% [markdown]
# ## `center_crop`
#
# `img` has shape `(..., H, W)`, where `...` stands for any number of axes, or none. Return the
# `(..., h, w)` crop that starts at row `(H - h) // 2` and column `(W - w) // 2`. You may assume
# `1 <= h <= H` and `1 <= w <= W`.
#
# ```python
# >>> img = torch.arange(20).view(4, 5)
# >>> center_crop(img, 2, 2)
# tensor([[ 6,  7],
#         [11, 12]])
# ```


# %% exercise="center_crop"
def center_crop(img, h, w):
    ### BEGIN SOLUTION
    # A crop changes two sizes and the offset, and no stride. Counting the stop from the start
    # also works when the margin is odd or zero.
    top = (img.shape[-2] - h) // 2
    left = (img.shape[-1] - w) // 2
    return img[..., top : top + h, left : left + w]
    ### END SOLUTION


# %% [markdown]
# ## Predict: a permutation, then a slice
#
# What are the shape, the strides and the storage offset of `y`? Answer in the form
# `(7, 7, 7), (7, 7, 7), 7`.


# %% exercise="predict_permute"
def predict_permute():
    ### BEGIN SOLUTION
    # The (size, stride) pairs (2, 12), (3, 4), (4, 1) become (4, 1), (2, 12), (3, 4). The slice
    # then skips one step of the new first axis, which is a single slot.
    return (3, 2, 3), (1, 12, 4), 1
    ### END SOLUTION


# %% [markdown]
# ## `channels_first`
#
# Image files and plotting libraries put the colour last; torch's layers want it before the rows.
# Turn `img` of shape `(..., H, W, C)` into `(..., C, H, W)`, for any number of leading axes,
# or none.
#
# ```python
# >>> img = torch.tensor([[[1, 2, 3], [4, 5, 6]]])  # one row of two RGB pixels
# >>> channels_first(img).tolist()
# [[[1, 4]], [[2, 5]], [[3, 6]]]
# ```


# %% exercise="channels_first"
def channels_first(img):
    ### BEGIN SOLUTION
    # Each axis takes its stride along, so every pixel keeps its address. Counting from the end
    # leaves the leading axes alone.
    return img.movedim(-1, -3)
    ### END SOLUTION


# %% [markdown]
# ## Repair: `token_scores`
#
# A scoring layer gives `logits` of shape `(B, T, 1)`, and this function should return them as
# `(B, T)`. It passed its tests, ran for most of an epoch, and broke the loss on the last batch.
#
# ```python
# def token_scores(logits):
#     return logits.squeeze()
# ```
#
# Write a version that is right for every `B` and `T`.
#
# ```python
# >>> token_scores(torch.zeros(4, 7, 1)).shape
# torch.Size([4, 7])
# ```


# %% exercise="token_scores"
def token_scores(logits):
    ### BEGIN SOLUTION
    # Without an argument, squeeze also drops a batch or a sequence of one, so the rank of the
    # result would depend on the data.
    return logits.squeeze(-1)
    ### END SOLUTION


# %% [markdown]
# ## `zero_border_`
#
# Set the first and last row and the first and last column of the matrix `x` to 0, and return `x`.
# It may be a view into something larger, and may have a single row or column.
#
# ```python
# >>> zero_border_(torch.arange(12).view(3, 4))
# tensor([[0, 0, 0, 0],
#         [0, 5, 6, 0],
#         [0, 0, 0, 0]])
# ```


# %% exercise="zero_border_"
def zero_border_(x):
    ### BEGIN SOLUTION
    # Each index picks a view of x, and assigning to it fills those slots and no others.
    x[0] = 0
    x[-1] = 0
    x[:, 0] = 0
    x[:, -1] = 0
    return x
    ### END SOLUTION


# %% [markdown]
# ## Predict: a diagonal of a transpose
#
# What are the shape, the strides and the storage offset of `y`? Answer in the form
# `(7,), (7,), 7`.


# %% exercise="predict_diagonal"
def predict_diagonal():
    ### BEGIN SOLUTION
    # The transpose has shape (5, 4) and strides (1, 5). Its element (0, 1) is in slot 5, a step
    # along the diagonal is 1 + 5 slots, and the columns run out after three elements.
    return (3,), (6,), 5
    ### END SOLUTION


# %% [markdown]
# ## `add_to_diagonal_`
#
# Adding a constant to the diagonal is the usual way to keep a covariance matrix invertible. `x` has
# shape `(..., R, C)`: one matrix or a batch of them, not necessarily square. Add the integer
# `value` to the main diagonal of every matrix, and return `x`. The dtype of `x` may be int64.
#
# ```python
# >>> add_to_diagonal_(torch.ones(2, 3), 5)
# tensor([[6., 1., 1.],
#         [1., 6., 1.]])
# ```


# %% exercise="add_to_diagonal_"
def add_to_diagonal_(x, value):
    ### BEGIN SOLUTION
    # The diagonal is a view, so add_ writes into x. It touches min(R, C) elements a matrix,
    # where adding an identity matrix would build and touch R * C.
    x.diagonal(dim1=-2, dim2=-1).add_(value)
    return x
    ### END SOLUTION


# %% [markdown]
# ## Predict: chunks
#
# List the storage offset of each piece, in the form `[7, 7]` with one number a piece.


# %% exercise="predict_chunk"
def predict_chunk():
    ### BEGIN SOLUTION
    # chunk rounds 9 / 4 up to a size of 3, and three such pieces use x up: there is no fourth.
    return [0, 3, 6]
    ### END SOLUTION


# %% [markdown]
# ## `split_heads`
#
# `x` has shape `(B, T, D)`: a batch of `T` tokens with `D` features each. Return it as
# `(B, heads, T, D // heads)`, where each head is a block of adjacent features. `heads` divides `D`.
#
# ```python
# >>> x = torch.arange(8).view(1, 2, 4)  # two tokens: 0 1 2 3 and 4 5 6 7
# >>> split_heads(x, 2)[0, 1]  # head 1
# tensor([[2, 3],
#         [6, 7]])
# ```


# %% exercise="split_heads"
def split_heads(x, heads):
    ### BEGIN SOLUTION
    # Cutting an axis of stride s gives strides (d * s, s), which exist for any s. The transpose
    # then moves the heads, stride and all.
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)
    ### END SOLUTION


# %% [markdown]
# ## `split_qkv`
#
# The chapter split a fused projection that was laid out as all queries, all keys, all values. Some
# checkpoints group it by head instead. Here `qkv` has shape `(B, T, heads * 3 * d)`, and its last
# axis holds head 0's `d` query features, then its `d` key features, then its `d` value features,
# then the same for head 1, and so on.
#
# Return the tuple `(q, k, v)`, each of shape `(B, heads, T, d)`.
#
# ```python
# >>> qkv = torch.arange(12).view(1, 1, 12)  # one token, two heads, d = 2
# >>> q, k, v = split_qkv(qkv, 2)
# >>> k[0, :, 0]  # that token's key in each head
# tensor([[2, 3],
#         [8, 9]])
# ```


# %% exercise="split_qkv"
def split_qkv(qkv, heads):
    ### BEGIN SOLUTION
    # Name the hidden axes from slowest to fastest: (heads, 3, d). The three results then have
    # the same shape and strides, and differ only in their offset.
    return qkv.unflatten(-1, (heads, 3, -1)).transpose(1, 2).unbind(3)
    ### END SOLUTION


# %% [markdown]
# ## `diagonal_blocks`
#
# When several short sequences are packed into one, only the blocks on the diagonal of the attention
# matrix matter. Return the `k` by `k` blocks down the main diagonal of the `(R, C)` matrix `x`, as
# one tensor of shape `(n, k, k)`. Block `b` starts at `x[b * k, b * k]`, and `n = min(R, C) // k`
# is the number of whole blocks, which is at least 1. `k` need not divide `R` or `C`.
#
# ```python
# >>> x = torch.arange(20).view(4, 5)
# >>> diagonal_blocks(x, 2).tolist()
# [[[0, 1], [5, 6]], [[12, 13], [17, 18]]]
# ```


# %% exercise="diagonal_blocks"
def diagonal_blocks(x, k):
    ### BEGIN SOLUTION
    # Cut both axes, so that a block has a row and a column number. The blocks where the two are
    # equal form a diagonal, whose stride is k rows plus k columns. It arrives as the last axis.
    n = min(x.shape) // k
    blocks = x[: n * k, : n * k].unflatten(1, (n, k)).unflatten(0, (n, k))
    return blocks.diagonal(dim1=0, dim2=2).movedim(-1, 0)
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# For `x` of shape `(B, T, D)`, a colleague writes `x.view(B, heads, T, D // heads)` to split the
# heads. "The shape is right, nothing raises, and my test with one head passes." In three or four
# sentences, say what each head really receives, why the test could not notice, and what test would.

# %% [markdown] written="explain_view_against_permute" points=2
# `view` keeps the reading order, so head 0 receives the first `T * D / heads` numbers of a sample:
# all the features of the earliest tokens, not its own share of every token. With one head (or one
# token) the axis that should have moved has size 1, and moving such an axis does not change the
# reading order, so both versions agree. A test needs at least two heads and two tokens, and has to
# compare values: fill `x` with `arange` and assert that `out[b, h, t]` equals
# `x[b, t, h * d : (h + 1) * d]`.

# %% [markdown]
# Next: [chapter 3, contiguity](../../chapters/03_contiguity.ipynb).
