# %% [markdown]
# # Exercises 10: layout in practice
#
# These go with [chapter 10](../../chapters/10_layout_in_practice.ipynb), and draw on all of
# part one. Where there is a budget, `trace` shows you what your answer spends, and `measure` its peak
# (`from stridewise import measure`). The last two exercises are the capstone.

# %%
import torch
import torch.nn.functional as F

from stridewise import check, hint, show, solution, trace

# %% [markdown]
# ## Predict: a gradient through views
#
# What is `x.grad`? Answer with nested lists, in the form `[[7, 7, 7], [7, 7, 7]]`.


# %% exercise="predict_view_gradient"
def predict_view_gradient():
    ### BEGIN SOLUTION
    # y[i, j] is x[j, i + 1], so the weights go back transposed, into the last two columns. The
    # first row of x is also read by the second sum, and a slot that is read twice gets both.
    return [[10, 11, 13], [0, 2, 4]]
    ### END SOLUTION


# %% [markdown]
# ## Repair: `last_logits`
#
# To choose the next word, a language model needs the scores of its last token only. `hidden` has
# shape `(B, T, D)` and `weight` has shape `(V, D)`. This gives the right `(B, V)` scores, and runs
# out of memory on long prompts.
#
# ```python
# def last_logits(hidden, weight):
#     return (hidden @ weight.t())[:, -1]
# ```
#
# Write a version whose memory does not grow with `T`, and that makes no `(B, V, D)` tensor either.
#
# ```python
# >>> hidden = torch.tensor([[[9.0, 9.0], [1.0, 2.0]]])
# >>> last_logits(hidden, torch.tensor([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]))
# tensor([[1., 2., 3.]])
# ```


# %% exercise="last_logits"
def last_logits(hidden, weight):
    ### BEGIN SOLUTION
    # A slice is free before the product as well as after it. Taken first, it saves the work, and
    # the result no longer keeps the scores of every token alive.
    return hidden[:, -1] @ weight.t()
    ### END SOLUTION


# %% [markdown]
# ## `lines_touched`
#
# How many different 64-byte cache lines hold the elements of a tensor with this layout? The storage
# begins at the start of a line, and an element takes `itemsize` bytes: 1, 2, 4 or 8.
#
# `shape` and `strides` are tuples of the same length, at least 1. No size is 0, and no stride is
# negative. The strides and `offset` count elements, as in torch. The tensors are small enough for
# you to visit every element.
#
# ```python
# >>> lines_touched((32,), (1,), 0, 4), lines_touched((32,), (16,), 0, 4)
# (2, 32)
# ```


# %% exercise="lines_touched"
def lines_touched(shape, strides, offset, itemsize):
    ### BEGIN SOLUTION
    # The address formula gives each element's slot, and its byte address says which line that is
    # in. A set counts a line once, however many elements it holds.
    slots = {offset}
    for size, stride in zip(shape, strides, strict=True):
        slots = {slot + i * stride for slot in slots for i in range(size)}
    return len({slot * itemsize // 64 for slot in slots})
    ### END SOLUTION


# %% [markdown]
# ## Predict: version counters
#
# What are the versions of `a`, `b`, `c` and `d` at the end? Each new counter starts at 0. Answer in
# the form `7, 7, 7, 7`.


# %% exercise="predict_versions"
def predict_versions():
    ### BEGIN SOLUTION
    # b is a view and c an alias by detach, so they count with a: three writes in all. Flattening
    # a transpose copies, so d counts its one write alone.
    return 3, 3, 3, 1
    ### END SOLUTION


# %% [markdown]
# ## Repair: `ban_padding`
#
# `scores` has shape `(N, C)` with `C >= 2`, and class 0 is padding, which must never be chosen. This
# should return the softmax of each row over the other classes, with a probability of 0 for class 0.
# Its values are right, but `backward` raises.
#
# ```python
# def ban_padding(scores):
#     probs = scores.softmax(-1)
#     probs[:, 0] = 0
#     return probs / probs.sum(-1, keepdim=True)
# ```
#
# Write a version that can be trained through. Scores lie anywhere from -1,000 to 1,000, and those
# of one row are within 25 of each other.
#
# ```python
# >>> ban_padding(torch.tensor([[3.0, 1.0, 1.0]]))
# tensor([[0.0000, 0.5000, 0.5000]])
# ```


# %% exercise="ban_padding"
def ban_padding(scores):
    ### BEGIN SOLUTION
    # softmax saves its result, so that must stay as it is. Leaving class 0 out beforehand needs
    # no write at all, and no second normalisation.
    return F.pad(scores[:, 1:].softmax(-1), (1, 0))
    ### END SOLUTION


# %% [markdown]
# ## `carve_buffer`
#
# Distributed trainers keep all of a model's parameters in one flat tensor, so that a single message
# can carry them. The layers work on views of it.
#
# `flat` is 1-D, and `shapes` is a non-empty list of tuples. Return a list with one tensor of each
# shape. The first takes the first elements of `flat`, in reading order, and each of the others begins
# where the one before it ended. A shape may be `()`, and no size is 0. `flat` may have spare elements
# at its end.
#
# ```python
# >>> weight, bias = carve_buffer(torch.arange(8), [(2, 2), (2,)])
# >>> weight.tolist(), bias.tolist()
# ([[0, 1], [2, 3]], [4, 5])
# ```


# %% exercise="carve_buffer"
def carve_buffer(flat, shapes):
    ### BEGIN SOLUTION
    # A slice of one axis has evenly spaced elements whatever its stride, so it can be viewed in any
    # shape. Autograd sends each piece's gradient back to those same slots.
    pieces, start = [], 0
    for shape in shapes:
        count = torch.Size(shape).numel()
        pieces.append(flat[start : start + count].view(shape))
        start += count
    return pieces
    ### END SOLUTION


# %% [markdown]
# ## Predict: which backward passes survive?
#
# For each of the five losses, does its backward pass work? Answer with a list of five words, each
# `"fine"` or `"raises"`.


# %% exercise="predict_backward"
def predict_backward():
    ### BEGIN SOLUTION
    # A sum saves no values. The slice shares a counter with h although it lies elsewhere, a list
    # index makes a copy, and exp saves its result and not its input. In the last line the product
    # saves h.detach() for the gradient of its other factor, and that shares the counter too.
    return ["fine", "raises", "fine", "fine", "raises"]
    ### END SOLUTION


# %% [markdown]
# ## Repair: `rotate_pairs`
#
# Rotary position embeddings turn each pair of neighbouring features by an angle. `x` has shape
# `(T, 2 * n)`, and `cos` and `sin` have shape `(T, n)`. Pair `i` of token `t` is
# `a, b = x[t, 2 * i], x[t, 2 * i + 1]`. With `c = cos[t, i]` and `s = sin[t, i]` it becomes
# `a * c - b * s, a * s + b * c`, in the same two places.
#
# This version takes care to clone `x`, and half of its values are still wrong.
#
# ```python
# def rotate_pairs(x, cos, sin):
#     out = x.clone()
#     a, b = out[:, 0::2], out[:, 1::2]
#     out[:, 0::2] = a * cos - b * sin
#     out[:, 1::2] = a * sin + b * cos
#     return out
# ```
#
# Fix it. `cos` and `sin` may hold any numbers, and they are learned too.
#
# ```python
# >>> rotate_pairs(torch.tensor([[1.0, 2.0]]), torch.zeros(1, 1), torch.ones(1, 1))
# tensor([[-2.,  1.]])
# ```


# %% exercise="rotate_pairs"
def rotate_pairs(x, cos, sin):
    ### BEGIN SOLUTION
    # a and b are views, so they must be views of something that nobody writes to. Stacking on a new
    # last axis and merging it makes the elements of the two halves alternate again.
    a, b = x[:, 0::2], x[:, 1::2]
    return torch.stack([a * cos - b * sin, a * sin + b * cos], dim=-1).flatten(1)
    ### END SOLUTION


# %% [markdown]
# ## Predict: a conversion
#
# A change of dtype copies, and lays its result out as a move to another device does. Give the
# strides of `a`, the bytes in its storage, and then the same for `b`, in the form
# `(7, 7), 7, (7, 7), 7`.


# %% exercise="predict_conversion"
def predict_conversion():
    ### BEGIN SOLUTION
    # Converting last writes out all 50 * 3 elements, at 8 bytes each. Converting first copies
    # only the three, without their gaps, and the stride of 0 comes afterwards.
    return (3, 1), 1200, (0, 1), 24
    ### END SOLUTION


# %% [markdown]
# ## `raw_bytes`
#
# Write the export that the clinic needed. Return the bytes of the elements of `x`, in reading order,
# as a 1-D tensor of dtype `torch.uint8`. Each element's bytes keep the order that they have in
# memory. `x` has at least one axis. Its dtype is float16, float32, float64, uint8 or any signed
# integer dtype, and an integer may have any value. The result may be a view or a copy.
#
# ```python
# >>> x = torch.tensor([[1, 2], [3, 260]], dtype=torch.int16)
# >>> raw_bytes(x.t()).tolist()
# [1, 0, 3, 0, 2, 0, 4, 1]
# ```


# %% exercise="raw_bytes"
def raw_bytes(x):
    ### BEGIN SOLUTION
    # view(dtype) needs a last stride of exactly 1. reshape may leave even gaps, and contiguous may
    # leave an odd stride on a size-1 axis. A clone in this format leaves neither.
    return x.clone(memory_format=torch.contiguous_format).view(torch.uint8).view(-1)
    ### END SOLUTION


# %% [markdown]
# ## `join_windows`
#
# A batch of `(height, width)` grids of tokens was cut into squares of side `s`, which divides both.
# `squares` has shape `(B * (height // s) * (width // s), s, s, D)`. It lists them grid by grid, and
# within a grid from left to right and then from top to bottom. Put them back together, as
# `(B, height, width, D)`.
#
# ```python
# >>> squares = torch.arange(8).view(2, 2, 2, 1)  # two squares, side by side
# >>> join_windows(squares, 2, 4)[0, :, :, 0]
# tensor([[0, 1, 4, 5],
#         [2, 3, 6, 7]])
# ```


# %% exercise="join_windows"
def join_windows(squares, height, width):
    ### BEGIN SOLUTION
    # The cut and the move are free on any layout. That leaves one reshape for both merges, so
    # there is at most one copy, and none for a single column of row-major squares.
    side, features = squares.shape[2:]
    tiles = squares.unflatten(0, (-1, height // side, width // side))
    return tiles.transpose(2, 3).reshape(-1, height, width, features)
    ### END SOLUTION


# %% [markdown]
# ## Capstone 1: `vit_input`
#
# Build the input of a vision transformer. `img` has shape `(B, C, H, W)` and `weight` has shape
# `(D, C, p, p)`, where `p` divides `H` and `W`.
#
# 1. Cut each image into `n = (H // p) * (W // p)` patches of `p` by `p` pixels, in reading order.
# 2. Make each patch a token: its feature `f` is the sum of `weight[f]` times the patch.
# 3. Put the class token `cls`, of shape `(D,)`, in front of each image's tokens.
# 4. Add the position embeddings `pos`, of shape `(1 + n, D)`, to each image's `1 + n` tokens.
#
# Return the result, of shape `(B, 1 + n, D)`.
#
# ```python
# >>> img = torch.arange(8.0).view(1, 1, 2, 4)
# >>> weight = torch.ones(1, 1, 2, 2)  # one feature: the sum of the patch
# >>> pos = torch.tensor([[100.0], [200.0], [300.0]])
# >>> vit_input(img, weight, torch.tensor([7.0]), pos).tolist()
# [[[107.0], [210.0], [318.0]]]
# ```


# %% exercise="vit_input"
def vit_input(img, weight, cls, pos):
    ### BEGIN SOLUTION
    # The patches are a view until their axes merge, in the order (C, p, p) that the weight has. A
    # matrix product sums as it multiplies, and expand shares one class token among all images.
    p = weight.shape[-1]
    patches = img.unfold(2, p, p).unfold(3, p, p).permute(0, 2, 3, 1, 4, 5)
    tokens = patches.reshape(len(img), len(pos) - 1, -1) @ weight.flatten(1).t()
    return torch.cat([cls.expand(len(img), 1, -1), tokens], dim=1) + pos
    ### END SOLUTION


# %% [markdown]
# ## Capstone 2: `window_attention`
#
# `q`, `k` and `v` are grids of tokens, each of shape `(B, H, W, D)`. A grid is tiled with squares
# of `side` by `side` tokens, and `side` divides `H` and `W`. The features are split into `heads`
# blocks of `d = D // heads`, and `heads` divides `D`.
#
# In each head, a token attends to the tokens of its own square, itself included. Its scores are the
# dot products of its query with their keys, divided by `d ** 0.5`. Its output is the sum of their
# values, weighted by the softmax of those scores. Return the outputs as `(B, H, W, D)`, with each
# token in its place and its heads side by side. Scores lie anywhere from -1,000 to 1,000.
#
# ```python
# >>> v = torch.arange(8.0).view(1, 2, 4, 1)
# >>> q = k = torch.zeros(1, 2, 4, 1)  # equal scores, so each square is averaged
# >>> window_attention(q, k, v, heads=1, side=2)[0, :, :, 0]
# tensor([[2.5000, 2.5000, 4.5000, 4.5000],
#         [2.5000, 2.5000, 4.5000, 4.5000]])
# ```


# %% exercise="window_attention"
def window_attention(q, k, v, heads, side):
    ### BEGIN SOLUTION
    # Three cuts give (B, rows, i, columns, j, heads, d). Whatever must not mix (sample, square
    # and head) moves to the front as one batch axis, so no mask is needed. Each input is copied
    # once on the way in, and the result once on the way out.
    batch, height, width, features = q.shape
    rows, columns, d = height // side, width // side, features // heads

    def by_square(t):
        cut = t.view(batch, rows, side, columns, side, heads, d)
        return cut.permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, side * side, d)

    scores = by_square(q) @ by_square(k).mT / d**0.5
    mixed = scores.softmax(-1) @ by_square(v)
    cut = mixed.view(batch, rows, columns, heads, side, side, d)
    return cut.permute(0, 1, 4, 2, 5, 3, 6).reshape(q.shape)
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# Training stops with "one of the variables needed for gradient computation has been modified by an
# inplace operation", and the culprit is `probs[:, 0] = 0` after a softmax. A pull request changes it
# to `probs.data[:, 0] = 0`, and the error is gone. Review it in four or five sentences: what did the
# error protect, why is it gone, what does the backward pass now compute with, and what would you do?

# %% [markdown] written="explain_data_bypass" points=2
# Softmax saves its result for the backward pass as an alias, not a copy, and the version counter that
# `probs` shares with its views showed that the saved values had been overwritten. `.data` is on the
# same storage but has a counter of its own, so the write still happens and only the check is gone.
# The backward pass now applies softmax's derivative to numbers that softmax never produced, and
# autograd does not know of the write, so nothing guarantees that the gradient is that of the function
# computed. It happens to be right if the rows are normalised again, as in `ban_padding`, but without
# that step the score of class 0 wrongly gets none. I would leave the saved tensor alone: write to
# `probs.clone()`, use an out-of-place `masked_fill`, or set the score to minus infinity before the
# softmax.

# %% [markdown]
# That ends part one, and [the cheat sheet](../../chapters/cheat-sheet.md) has its rules on a page.
# Next: [chapter 11, lifetimes and peak](../../chapters/11_lifetimes_and_peak.ipynb).
