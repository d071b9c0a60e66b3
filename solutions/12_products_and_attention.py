# %% [markdown]
# # Exercises 12: products and attention
#
# These go with [chapter 12](../../chapters/12_products_and_attention.ipynb). Use `@`, `einsum` or
# einops as you like, and `measure` to see what your answer holds. Within one exercise, all
# floating-point arguments have the same dtype. The checks use no gradients. Every score that goes
# into a softmax, which is also called a *logit*, may be anywhere from -1,000 to 1,000. This
# includes the scores of keys that a mask hides.
#
# Two habits make your answer use the same memory on every machine:
#
# - Give `F.scaled_dot_product_attention` tensors with four axes, and the same number of heads for
#   the keys as for the queries. Here you may `expand` shared keys to get that number. In training,
#   avoid that `expand`, because the gradient would have the full expanded size.
# - Put the operands of `einsum` in a good order, because the check multiplies them from left to
#   right.
#
# Remarks about CUDA in our solutions were read in torch's source, and were not measured on a GPU.

# %%
import torch
import torch.nn.functional as F
from einops import rearrange, reduce, repeat

from stridewise import check, hint, measure, show, solution, trace

# %% [markdown]
# ## Predict: three sums
#
# What are `a`, `b` and `c`? Answer with three lists, in the form `[7, 7], [7, 7], [7, 7]`.


# %% exercise="predict_einsum"
def predict_einsum():
    ### BEGIN SOLUTION
    # a multiplies the rows by 1 and 10, and adds them. b is the sum of squares of each row. In c
    # the two operands share no letter, so c is the sum of each row times the sum of v.
    return [31, 42], [5, 25], [33, 77]
    ### END SOLUTION


# %% [markdown]
# ## `quadratic_forms`
#
# An outlier detector scores each row of `x`, of shape `(N, D)`, with a `matrix` of shape `(D, D)`.
# Return the `(N,)` scores. The score of row `n` is the sum over `i` and `j` of
# `x[n, i] * matrix[i, j] * x[n, j]`.
#
# ```python
# >>> quadratic_forms(torch.tensor([[1.0, 2.0], [3.0, 0.0]]), torch.tensor([[1.0, 10.0], [0.0, 1.0]]))
# tensor([25.,  9.])
# ```


# %% exercise="quadratic_forms"
def quadratic_forms(x, matrix):
    ### BEGIN SOLUTION
    # Both uses of x have the letter n, so different rows are never multiplied together. The first
    # product sums over i, and its result is only as large as x.
    return torch.einsum("ni,ij,nj->n", x, matrix, x)
    ### END SOLUTION


# %% [markdown]
# ## Repair: `low_rank`
#
# A server shares one `weight` of shape `(I, O)` among many users. Each user has adapted it with a
# method called LoRA, which adds the product of two thin matrices: `down` of shape `(I, r)` and `up`
# of shape `(r, O)`. `x` has shape `(N, I)`, with few rows. The function below gives the right
# values, but every call makes two tensors as large as the weight.
#
# ```python
# def low_rank(x, weight, down, up):
#     return x @ (weight + down @ up)
# ```
#
# Return the same `(N, O)` result without making any tensor of shape `(I, O)`.
#
# ```python
# >>> x, down = torch.tensor([[1.0, 2.0]]), torch.ones(2, 1)
# >>> low_rank(x, torch.eye(2), down, torch.tensor([[10.0, 0.0]]))
# tensor([[31.,  2.]])
# ```


# %% exercise="low_rank"
def low_rank(x, weight, down, up):
    ### BEGIN SOLUTION
    # x @ (weight + down @ up) equals x @ weight + x @ down @ up. If x @ down is computed first, the
    # temporary has only r columns.
    return x @ weight + (x @ down) @ up
    ### END SOLUTION


# %% [markdown]
# ## Predict: brackets
#
# What are `a`, `b` and `c`? Answer with three lists, in the form `[7, 7, 7], [7], [7, 7]`.


# %% exercise="predict_brackets"
def predict_brackets():
    ### BEGIN SOLUTION
    # a reads a 2 by 3 grid down its columns. b adds up the rows of a 3 by 2 grid. In c the new axis
    # comes last in the parentheses, so it changes fastest.
    return [0, 3, 1, 4, 2, 5], [6, 9], [0, 0, 1, 1]
    ### END SOLUTION


# %% [markdown]
# ## Predict: which patterns copy?
#
# Is each of the five results a view of `x` or a copy? Answer with a list of five words, each `"view"`
# or `"copy"`.


# %% exercise="predict_rearrange_copies"
def predict_rearrange_copies():
    ### BEGIN SOLUTION
    # h and w are neighbours in the storage, so they merge, and so do b and c. But c lies between b
    # and h. A new axis has stride 0, which needs no copy until it has to merge with b.
    return ["view", "copy", "view", "view", "copy"]
    ### END SOLUTION


# %% [markdown]
# ## `unweave_rotary`
#
# Rotary position embeddings rotate the features of a head in pairs. Libraries disagree on which two
# features form a pair. To move a model from one library to another, you reorder the rows of its
# weights.
#
# `weight` has shape `(heads * d, C)`, where `d` is even. Each block of `d` consecutive rows belongs
# to one head. Its pairs are stored side by side: `a0, b0, a1, b1, ...`. Return a tensor of the same
# shape, in which each head has the first members of all its pairs and then the second members:
# `a0, a1, ..., b0, b1, ...`. One call of `rearrange` is enough. You may allocate no tensor besides
# the result, so an index tensor is not allowed.
#
# ```python
# >>> unweave_rotary(torch.arange(12).view(12, 1), heads=2).flatten().tolist()
# [0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11]
# ```


# %% exercise="unweave_rotary"
def unweave_rotary(weight, heads):
    ### BEGIN SOLUTION
    # The row axis is split into three axes, and the last two are swapped. rearrange ends with a
    # reshape, so it copies at most once, and returns a view where the merge rule allows that.
    pattern = "(head pair member) column -> (head member pair) column"
    return rearrange(weight, pattern, head=heads, member=2)
    ### END SOLUTION


# %% [markdown]
# ## Predict: one batch axis
#
# `as_one_batch` does what `@` does to an operand when the batch axes broadcast to `(2, 4)`.
# `sharing(a, b)` stands for a function that returns `"view"` if two tensors share a storage, and
# `"copy"` if they do not. What is `outcomes`? Answer with a list of five words, each `"view"` or
# `"copy"`.


# %% exercise="predict_batch_copies"
def predict_batch_copies():
    ### BEGIN SOLUTION
    # The batch strides are (3168, 792), (192, 8), (192, 48), (48, 0) and (0, 0). They merge where
    # the first is 4 times the second.
    return ["view", "copy", "view", "copy", "view"]
    ### END SOLUTION


# %% [markdown]
# ## `mix_channels`
#
# `img` has shape `(B, C, H, W)` and `weight` has shape `(O, C)`. Apply the weight to the channels
# of every pixel. Element `[b, o, y, x]` of the `(B, O, H, W)` result is the sum over `c` of
# `weight[o, c] * img[b, c, y, x]`. A contiguous `img` must not be copied, not even inside a
# product. The result may have any strides.
#
# The check uses a frozen weight. Once you have passed, measure your answer with a `weight` that
# requires a gradient too, because `@` may then copy the image.
#
# ```python
# >>> img = torch.tensor([[[[1.0, 2.0]], [[3.0, 4.0]]]])  # two channels of 1 by 2 pixels
# >>> mix_channels(img, torch.tensor([[10.0, 1.0]])).tolist()
# [[[[13.0, 24.0]]]]
# ```


# %% exercise="mix_channels"
def mix_channels(img, weight):
    ### BEGIN SOLUTION
    # H and W merge without a copy, so each image is a (C, pixels) matrix. For a frozen weight,
    # weight @ img.flatten(2) is enough. For a trained weight, @ would flatten the batch and copy
    # img, on the CPU and on CUDA. The expand prevents that. Use it only for a small weight, because
    # the backward pass then makes one gradient of the weight for each image.
    mixed = weight.expand(len(img), -1, -1) @ img.flatten(2)
    return mixed.unflatten(2, img.shape[2:])
    ### END SOLUTION


# %% [markdown]
# ## Repair: `next_token_loss`
#
# `logits` has shape `(B, T, V)` with `T >= 2`, and `tokens` has shape `(B, T)`, with values from 0
# to `V - 1`. The logits at each position predict the token at the *next* position, so the last
# position has no loss. The function below returns the mean loss as a 0-dim tensor. It holds two
# tensors of about the size of `logits` at once.
#
# ```python
# def next_token_loss(logits, tokens):
#     scores = logits[:, :-1].reshape(-1, logits.shape[-1])
#     return F.cross_entropy(scores, tokens[:, 1:].reshape(-1))
# ```
#
# Write a version that holds only one such tensor. The loss of a row is minus its `log_softmax`,
# taken at its label. `F.cross_entropy` averages these losses over the rows whose label is not -100.
#
# ```python
# >>> logits = torch.tensor([[[0.0, 0.0], [9.0, -9.0]]])
# >>> next_token_loss(logits, torch.tensor([[0, 1]]))
# tensor(0.6931)
# ```


# %% exercise="next_token_loss"
def next_token_loss(logits, tokens):
    ### BEGIN SOLUTION
    # The slice left a gap after each sample, so the reshape had to copy. Without the slice, B and T
    # merge without a copy. So we shift the labels, which have V times fewer elements.
    labels = F.pad(tokens[:, 1:], (0, 1), value=-100)
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())
    ### END SOLUTION


# %% [markdown]
# ## Repair: `padded_attention`
#
# `q` has shape `(B, H, S, d)`, and `k` and `v` have shape `(B, H, T, d)`. `keep` is a bool tensor
# of shape `(B, T)` that is true for the keys that a query may see. Each sample has at least one
# such key. The function below uses the fused kernel and makes no copy itself, but its memory still
# grows with `S * T`.
#
# ```python
# def padded_attention(q, k, v, keep):
#     mask = keep[:, None, None].expand(-1, q.shape[1], q.shape[2], -1)
#     return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
# ```
#
# Fix it, so that its memory does not grow with `S * T`.
#
# ```python
# >>> q, k = torch.zeros(1, 1, 1, 1), torch.zeros(1, 1, 3, 1)  # equal scores
# >>> v = torch.tensor([1.0, 2.0, 50.0]).view(1, 1, 3, 1)
# >>> padded_attention(q, k, v, torch.tensor([[True, True, False]])).tolist()
# [[[[1.5]]]]
# ```


# %% exercise="padded_attention"
def padded_attention(q, k, v, keep):
    ### BEGIN SOLUTION
    # Attention converts a bool mask to floats, and the conversion gives every element of an
    # expanded mask its own slot. A mask with axes of size 1 stays small, and the kernel broadcasts
    # it. The conversion happens on CUDA too.
    return F.scaled_dot_product_attention(q, k, v, attn_mask=keep[:, None, None])
    ### END SOLUTION


# %% [markdown]
# ## `pixel_attention`
#
# Image generators let every pixel attend to every pixel of the same image. `q`, `k` and `v` have shape
# `(B, C, H, W)`. A pixel is a token whose features are its `C` channels, and there is one head. A score
# is the dot product of a query and a key, divided by `C ** 0.5`, and a pixel's output is the sum of the
# values, weighted by the softmax of its scores.
#
# Return the outputs as `(B, C, H, W)`, with any strides. There is room for copies of the arguments, but
# not for all the scores.
#
# ```python
# >>> v = torch.tensor([[[[1.0, 3.0]], [[10.0, 30.0]]]])  # two channels of 1 by 2 pixels
# >>> pixel_attention(torch.zeros_like(v), torch.zeros_like(v), v).tolist()
# [[[[2.0, 2.0]], [[20.0, 20.0]]]]
# ```


# %% exercise="pixel_attention"
def pixel_attention(q, k, v):
    ### BEGIN SOLUTION
    # The fused kernel needs an axis of heads and a last stride of 1. The rearranged tensor is a
    # view whose channels are H * W slots apart, so three small copies avoid one huge tensor. On
    # CUDA the fused kernels also restrict C. On an A100 or a newer GPU, a float32 call is fused
    # only if C is a multiple of 4.
    tokens = [rearrange(t, "b c h w -> b 1 (h w) c").contiguous() for t in (q, k, v)]
    mixed = F.scaled_dot_product_attention(*tokens)
    return rearrange(mixed, "b 1 (h w) c -> b c h w", h=q.shape[2])
    ### END SOLUTION


# %% [markdown]
# ## `ring_attention`
#
# A model with sliding-window attention sees only the last `L` tokens, and keeps its KV cache in a
# ring buffer. `keys` and `values` have shape `(B, L, d)`. So far, `count >= 1` tokens have been
# written. Token `t`, counted from 0, went to position `t % L` and replaced what was there.
# Positions that were never written hold arbitrary numbers from -1e20 to 1e20, so their scores may
# be far outside the usual range.
#
# `q` has shape `(B, d)`: one query for each sample. It attends to the last `min(count, L)` tokens. A
# token's score is the dot product of the query and its key, divided by `d ** 0.5`, plus `bias[age]`.
# `bias` has shape `(L,)`, and the newest token has age 0. Return the sum of the values, weighted by the
# softmax of the scores, as `(B, d)`. There is no room to copy the cache.
#
# ```python
# >>> values = torch.tensor([[[30.0], [40.0], [20.0]]])  # tokens 3, 4 and 2
# >>> bias = torch.tensor([0.0, -200.0, -200.0])  # all the weight goes to the newest
# >>> ring_attention(torch.zeros(1, 1), torch.zeros(1, 3, 1), values, 5, bias)
# tensor([[40.]])
# ```


# %% exercise="ring_attention"
def ring_attention(q, keys, values, count, bias):
    ### BEGIN SOLUTION
    # A weighted sum does not depend on the order of its terms. So we leave the cache as it is, and
    # reorder the bias, which is tiny. The positions in use are a slice of the cache.
    used = min(count, len(bias))
    ages = (count - 1 - torch.arange(used, device=q.device)) % len(bias)
    scores = q[:, None] @ keys[:, :used].mT / q.shape[1] ** 0.5 + bias[ages]
    return (scores.softmax(-1) @ values[:, :used])[:, 0]
    ### END SOLUTION


# %% [markdown]
# ## `latent_attention`
#
# Some models do not cache keys and values. They cache one short *latent* vector for each token, and
# every head computes its keys and values from that vector. `latent` has shape `(B, T, c)`, and
# `up_k` and `up_v` have shape `(H, c, d)`. In head `h`, the keys of sample `b` are
# `latent[b] @ up_k[h]`, and the values are `latent[b] @ up_v[h]`.
#
# `q` has shape `(B, H, d)`: one query for each sample and head. Its scores are its dot products
# with the `T` keys, divided by `d ** 0.5`. Return the sum of the values, weighted by the softmax of
# the scores, as `(B, H, d)`. The memory limit is too small for all the keys, for all the values, or
# for one copy of `latent` for each head.
#
# ```python
# >>> latent, up = torch.tensor([[[1.0], [3.0]]]), torch.tensor([[[1.0]], [[10.0]]])
# >>> latent_attention(torch.zeros(1, 2, 1), latent, up, up).tolist()  # equal scores
# [[[2.0], [20.0]]]
# ```


# %% exercise="latent_attention"
def latent_attention(q, latent, up_k, up_v):
    ### BEGIN SOLUTION
    # We apply up_k to the query and up_v to the weighted sum, so the long axis T appears only in
    # products with latent. The heads are the rows of one matrix for each sample, so latent does not
    # have to broadcast.
    inner = torch.einsum("bhd,hcd->bhc", q, up_k)
    weights = (inner @ latent.mT / q.shape[-1] ** 0.5).softmax(-1)
    return torch.einsum("bhc,hcd->bhd", weights @ latent, up_v)
    ### END SOLUTION


# %% [markdown]
# ## `beam_attention`
#
# Beam search generates `K` sentences at once, which are called *beams*. At each step, some beams
# are replaced by continuations of other beams. Most libraries then copy the whole KV cache into the
# new order. Your task is to avoid that copy.
#
# `keys` and `values` have shape `(K, T, d)`, and stay where they were written. `origin` has shape
# `(K, T)` and says where the history of each beam is stored. At time `t`, beam `b` has the key
# `keys[origin[b, t], t]` and the value `values[origin[b, t], t]`. Any entry from 0 to `K - 1` may
# occur anywhere.
#
# `q` has shape `(K, d)`: one query for each beam. Its scores are its dot products with that beam's
# `T` keys, divided by `d ** 0.5`. Return the sum of the beam's values, weighted by the softmax of
# the scores, as `(K, d)`. There is no room to copy even one beam's history. `K` is small, so a
# Python loop over the beams is fine. A loop over the `T` tokens is not allowed.
#
# ```python
# >>> values = torch.tensor([[[1.0], [3.0]], [[100.0], [7.0]]])
# >>> origin = torch.tensor([[0, 0], [0, 1]])  # both beams descend from the first
# >>> beam_attention(torch.zeros(2, 1), torch.zeros(2, 2, 1), values, origin).tolist()
# [[2.0], [4.0]]
# ```


# %% exercise="beam_attention"
def beam_attention(q, keys, values, origin):
    ### BEGIN SOLUTION
    # Every query scores all K * T stored keys, and a mask hides those outside its history. That
    # is K times the arithmetic, but K * K * T numbers are far fewer than the cache's K * T * d.
    rows = torch.arange(len(q), device=q.device)
    foreign = (origin[:, None, :] != rows[:, None]).flatten(1)
    scores = q @ keys.flatten(0, 1).t() / q.shape[1] ** 0.5
    return scores.masked_fill(foreign, -torch.inf).softmax(-1) @ values.flatten(0, 1)
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# A pull request is titled "Remove needless copies". It deletes the `contiguous()` from
# `rearrange(t, "b (heads d) h w -> b heads (h w) d", heads=8).contiguous()`, which prepares `q`,
# `k` and `v` for `F.scaled_dot_product_attention`. The tests pass, and the first large image runs
# out of memory. Review the pull request in four or five sentences. What does `rearrange` return
# here? What does attention do with that tensor? How do the copies and the scores grow with the
# image? How would you prevent this mistake in future?

# %% [markdown] written="explain_needless_copies" points=2
# For a row-major `t`, `h` and `w` merge without a copy, so `rearrange` returns a view whose last
# axis has a stride of `h * w`. The fused kernel needs a last stride of 1, so torch silently falls
# back to the version that writes out every score, and gives the same values, which is why the tests
# pass. The three copies grew in proportion to the number of pixels, but the scores grow with its
# square, for every head. I would put the `contiguous()` back, with a comment that says why. To
# guard it I would test the peak under `measure`, or run the layer inside `sdpa_kernel` with only
# the fused backends, so that a fallback raises an error.

# %% [markdown]
# Next: [chapter 13, dtypes and formats](../../chapters/13_dtypes_and_formats.ipynb).
