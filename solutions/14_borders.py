# %% [markdown]
# # Exercises 14: borders
#
# These go with [chapter 14](../../chapters/14_borders.ipynb). The last two exercises are the
# capstone. They apply chapters 11 to 14 to a small transformer. In a contract, **Packed** means
# row-major contiguous, and has nothing to do with sequence packing. Remarks about a GPU in our
# solutions were read in torch's source and documentation, and were not measured on one.

# %%
import math

import safetensors.torch
import torch
import torch.nn.functional as F

from stridewise import check, hint, measure, show, solution, trace

# %% [markdown]
# ## `collate_into_`
#
# A data loader reuses one buffer for every batch. `batch` has shape `(B, T)`, and still holds the
# previous batch. `samples` is a list of `B` 1-D tensors with the dtype of `batch`. Each has at
# least one element. Write sample `b` into the front of row `b`, cut off after `T` elements, and
# fill the rest of the row with the integer `pad`. There is no room for a second batch.
#
# ```python
# >>> batch = torch.full((2, 3), 9)
# >>> _ = collate_into_(batch, [torch.tensor([1]), torch.tensor([2, 3, 4, 5])], 0)
# >>> batch.tolist()
# [[1, 0, 0], [2, 3, 4]]
# ```


# %% exercise="collate_into_"
def collate_into_(batch, samples, pad):
    ### BEGIN SOLUTION
    # Both parts of a row are views, so each element is written once and nothing is allocated. A
    # slice stops at the end of its tensor, which handles a sample that is too long. If you send a
    # pinned buffer to a GPU with non_blocking=True, wait for that copy before you fill it again.
    for row, sample in zip(batch, samples, strict=True):
        row[: len(sample)] = sample[: len(row)]
        row[len(sample) :] = pad
    return batch
    ### END SOLUTION


# %% [markdown]
# ## Predict: two batches of photos
#
# Give the strides of `a` and of `b`, in the form `(7, 7, 7, 7), (7, 7, 7, 7)`.


# %% exercise="predict_collated"
def predict_collated():
    ### BEGIN SOLUTION
    # stack stores these samples row-major, with the axes in the order in which it receives them. So
    # a is row-major, and b is stored as (N, H, W, C). The conversion keeps each order.
    return (60, 20, 5, 1), (60, 1, 15, 3)
    ### END SOLUTION


# %% [markdown]
# ## Repair: `model_input`
#
# `photos` is uint8, of shape `(N, H, W, C)`. `mean` and `std` are float32, of shape `(C,)`. Each
# mean lies between 0 and 1, and each `std` between 0.01 and 1. The function below makes the
# standardised **float32** batch of shape `(N, C, H, W)` that a row-major model needs. Its values are
# right, but it holds several such batches at once.
#
# ```python
# def model_input(photos, mean, std):
#     pixels = photos.float() / 255
#     return ((pixels - mean) / std).permute(0, 3, 1, 2).contiguous()
# ```
#
# Write a version in which the result is the only float tensor of that size.
#
# ```python
# >>> photos = torch.tensor([[[[255, 0], [0, 255]]]], dtype=torch.uint8)
# >>> model_input(photos, torch.tensor([0.5, 0.0]), torch.tensor([0.5, 0.25])).tolist()
# [[[[1.0, -1.0]], [[0.0, 4.0]]]]
# ```


# %% exercise="model_input"
def model_input(photos, mean, std):
    ### BEGIN SOLUTION
    # A single copy changes the dtype and the order together. The copy is ours, so the arithmetic
    # can be in place. For a GPU, move the three arguments there first and then call this function.
    # The photos then travel as uint8, which has a quarter of the bytes.
    pixels = photos.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    return pixels.div_(255).sub_(mean[:, None, None]).div_(std[:, None, None])
    ### END SOLUTION


# %% [markdown]
# ## `sequence_means`
#
# `packed` has shape `(N, D)`, and holds the tokens of `B` sequences, one sequence after another.
# `offsets` has `B + 1` entries. It starts at 0, ends at `N`, and never decreases. Sequence `b` is
# `packed[offsets[b] : offsets[b + 1]]`. Return the mean of each sequence's tokens, as `(B, D)`,
# with zeros for an empty sequence. The values lie between -20 and 20, so you do not need a wider
# dtype for the sums.
#
# Do not pad, and do not loop over the sequences.
#
# ```python
# >>> packed = torch.tensor([[1.0], [3.0], [10.0]])
# >>> sequence_means(packed, torch.tensor([0, 2, 2, 3])).tolist()
# [[2.0], [0.0], [10.0]]
# ```


# %% exercise="sequence_means"
def sequence_means(packed, offsets):
    ### BEGIN SOLUTION
    # One index for each token names its sequence, so the memory depends on the number of real
    # tokens and not on the longest sequence. An empty sequence keeps its sum of 0, and is divided
    # by 1. On CUDA, index_add_ adds in no fixed order, so the last digits may vary between runs.
    lengths = offsets.diff()
    owners = torch.arange(len(lengths), device=packed.device).repeat_interleave(lengths)
    sums = packed.new_zeros(len(lengths), packed.shape[1]).index_add_(0, owners, packed)
    return sums / lengths.clamp(min=1)[:, None]
    ### END SOLUTION


# %% [markdown]
# ## Predict: which ties survive?
#
# Each of the five results is a pair of tensors. Are the two still on one storage? Answer with a list
# of five words: `"view"` if they are, and `"copy"` if each has its own.


# %% exercise="predict_ties"
def predict_ties():
    ### BEGIN SOLUTION
    # One deepcopy copies a shared storage once, but two separate calls make two copies. float()
    # changes nothing, half() copies each tensor, and contiguous() copies only the transpose. The
    # first result holds for plain tensors only, because deepcopy clones each nn.Parameter.
    return ["view", "copy", "view", "copy", "copy"]
    ### END SOLUTION


# %% [markdown]
# ## `store_once`
#
# Prepare a checkpoint for safetensors, without writing a tied weight twice. `tensors` is a non-empty
# list of tensors of one dtype, as the values of a `state_dict` are. Each has at least one element.
# Two of them are *tied* if they have the same storage, offset, shape and strides. Any other two count
# as different, even if they overlap or are equal.
#
# Return two lists. `stored` has a copy of each different tensor, in the order of first appearance.
# `which` has a Python integer for each of `tensors`: the position of its copy in `stored`. Training
# continues while the file is written, so every copy needs a storage of its own.
#
# ```python
# >>> w = torch.arange(4.0).view(2, 2)
# >>> stored, which = store_once([w, w.t(), w.detach()])
# >>> which
# [0, 1, 0]
# >>> file = safetensors.torch.save({str(n): each for n, each in enumerate(stored)})
# >>> safetensors.torch.load(file)["1"].tolist()
# [[0.0, 2.0], [1.0, 3.0]]
# ```


# %% exercise="store_once"
def store_once(tensors):
    ### BEGIN SOLUTION
    # The address of the first element identifies both the storage and the offset. Together with the
    # shape and the strides, it determines every slot. The clone is row-major, has no gaps, and
    # shares no memory.
    stored, which, positions = [], [], {}
    for tensor in tensors:
        key = tensor.data_ptr(), tensor.shape, tensor.stride()
        if key not in positions:
            positions[key] = len(stored)
            stored.append(tensor.clone(memory_format=torch.contiguous_format))
        which.append(positions[key])
    return stored, which
    ### END SOLUTION


# %% [markdown]
# ## Predict: two ways to load
#
# Give the strides of `a.weight`, the bytes in its storage, and then the same for `b.weight`, in the
# form `(7, 7), 7, (7, 7), 7`.


# %% exercise="predict_assigned"
def predict_assigned():
    ### BEGIN SOLUTION
    # a copies six values into its own contiguous weight. b uses the view itself, so it keeps the
    # view's strides and its whole storage of 24 floats.
    return (3, 1), 24, (2, 8), 96
    ### END SOLUTION


# %% [markdown]
# ## Predict: four shards
#
# How many bytes does the storage of each shard have? Answer in the form `[7, 7, 7, 7]`.


# %% exercise="predict_shards"
def predict_shards():
    ### BEGIN SOLUTION
    # A slice of whole rows is already contiguous. So is the transpose of a single row, because the
    # stride of a size-1 axis does not matter. Those two shards stay on the storage of w. The other
    # two have gaps, and are copied.
    return [96, 48, 48, 96]
    ### END SOLUTION


# %% [markdown]
# ## `shard_rows`
#
# A layer is split over `world` processes, numbered from 0. Its `weight` consists of `parts`
# matrices of equal height, concatenated along the rows. The weights for the queries, keys and
# values are often stored like this. The rows of each part are split into `world` equal blocks, and
# process `rank` gets block number `rank` of every part.
#
# Return those blocks as one matrix, concatenated along the rows. This shard will be sent as a
# pointer and a length, and it must not keep `weight` alive. There is no room for a copy of all of
# `weight`.
#
# ```python
# >>> shard_rows(torch.arange(8).view(8, 1), 2, 1, 2).tolist()  # 2 parts, process 1 of 2
# [[2], [3], [6], [7]]
# ```


# %% exercise="shard_rows"
def shard_rows(weight, parts, rank, world):
    ### BEGIN SOLUTION
    # Splitting the axis and selecting a rank give views for any layout. With only one part,
    # contiguous() could return a view too, so we use clone. After the clone, the merge needs no
    # copy.
    mine = weight.unflatten(0, (parts, world, -1))[:, rank]
    return mine.clone(memory_format=torch.contiguous_format).flatten(0, 1)
    ### END SOLUTION


# %% [markdown]
# ## `bucket_views`
#
# Distributed training keeps many gradients in one flat tensor, the `bucket`. Give each parameter a
# view of the bucket for its gradient, with the same memory order as the parameter. `params` is a
# non-empty list of tensors, and some of them may be 0-dim. Each is *dense*: it would be contiguous
# if its axes were put in some order. `bucket` is 1-D, with as many elements as all of them
# together, and may have any offset and stride.
#
# Return a list of views of `bucket`, one in the shape of each parameter. Each takes the next
# `numel()` elements of `bucket`. The `n`-th element in the parameter's memory corresponds to the
# `n`-th of those elements. If you need to sort strides, do that in plain Python, because even a
# small tensor counts as an allocation.
#
# ```python
# >>> params = [torch.zeros(2), torch.zeros(2, 3).t()]
# >>> [view.tolist() for view in bucket_views(torch.arange(8), params)]
# [[0, 1], [[2, 5], [3, 6], [4, 7]]]
# ```


# %% exercise="bucket_views"
def bucket_views(bucket, params):
    ### BEGIN SOLUTION
    # The strides of a dense tensor number its elements in memory order. In the bucket, one such
    # step is bucket.stride(0) slots long. as_strided keeps the offset of each piece.
    pieces = bucket.split([param.numel() for param in params])
    return [
        piece.as_strided(param.shape, [stride * bucket.stride(0) for stride in param.stride()])
        for piece, param in zip(pieces, params, strict=True)
    ]
    ### END SOLUTION


# %% [markdown]
# ## `import_array`
#
# Another library gives you an array, and describes it [as NumPy
# does](../../chapters/14_borders.ipynb#NumPy-and-DLPack). `memory` is a contiguous 1-D tensor,
# which may be a slice of a larger one. Its dtype may also be int16 or uint8. The array's element
# `[0, 0, ...]` is `memory[first]`. `shape` and `strides` are tuples with at least one axis. The
# strides are in **bytes**, each a multiple of the element size, and they may be 0 or **negative**.
# Every element lies inside `memory`.
#
# Return the array as a tensor. If it has to be copied, you may allocate only the result, so there
# is no room for a tensor of indices.
#
# ```python
# >>> import_array(torch.arange(6.0), (2, 3), (12, -4), 2)  # as a[:, ::-1]
# tensor([[2., 1., 0.],
#         [5., 4., 3.]])
# ```


# %% exercise="import_array"
def import_array(memory, shape, strides, first):
    ### BEGIN SOLUTION
    # If we start at the other end of an axis with a negative stride, the stride becomes positive,
    # and torch can make that view. One flip then reverses all such axes. The stride of a size-1
    # axis is never used, so that axis needs no flip.
    steps = [stride // memory.element_size() for stride in strides]
    backward = [axis for axis, step in enumerate(steps) if step < 0 and shape[axis] > 1]
    lowest = first + sum((shape[axis] - 1) * steps[axis] for axis in backward)
    view = memory[lowest:].as_strided(shape, [abs(step) for step in steps])
    return view.flip(backward) if backward else view
    ### END SOLUTION


# %% [markdown]
# ## `plan_loops`
#
# Write the planning step of an elementwise kernel. It has one or more operands, and all have the
# same `shape`, which may be `()`. `strides` is a tuple with a tuple of strides for each operand. The
# first operand is the output, which does not overlap itself. The others may have strides of 0.
#
# 1. Drop the axes of size 1.
# 2. Order the others by the output's stride, the largest first.
# 3. Merge neighbours wherever the merge rule holds in every operand. A merged loop has the product
#    of the two sizes, and the strides of the inner axis.
#
# Return the sizes of the loops that are left, outermost first, and a tuple with each operand's strides
# in those loops. If no loop is left, the sizes and each operand's strides are `()`.
#
# ```python
# >>> plan_loops((2, 3, 4), ((12, 1, 3), (0, 1, 0)))  # one input, with a value for each of the 3
# ((8, 3), ((3, 1), (0, 1)))
# ```


# %% exercise="plan_loops"
def plan_loops(shape, strides):
    ### BEGIN SOLUTION
    # All operands are reordered alike, so their elements still correspond. An axis merges with the
    # loop outside it if, in every operand, the stride of that loop equals the axis's size times its
    # stride.
    axes = [(size, steps) for size, *steps in zip(shape, *strides, strict=True) if size > 1]
    sizes, loops = [], []
    for size, steps in sorted(axes, key=lambda axis: -axis[1][0]):
        if loops and loops[-1] == [size * step for step in steps]:
            size *= sizes.pop()
            loops.pop()
        sizes.append(size)
        loops.append(steps)
    return tuple(sizes), tuple(tuple(steps[n] for steps in loops) for n in range(len(strides)))
    ### END SOLUTION


# %% [markdown]
# ## The capstone's model
#
# Here are the chapter's first drafts. They define what is right, and your answers may call any part
# of them. `weights` is a tuple of six contiguous tensors, all float32 or all float64, that require no
# gradient. The sizes vary, but there are always two heads.
#
# You may use any technique. Work as the chapter does: measure, change one thing, and compare the
# result with the draft. `measure` counts the scratch memory of the fused attention kernel, and the
# check does not. So `measure` may show a higher peak than the check finds.


# %%
def example(words, places, layers, inner, width=16):
    """Random weights: a row for each word and each place, and four matrices for each layer."""
    matrices = [(width, 3 * width), (width, width), (width, inner), (inner, width)]
    shapes = [(words, width), (places, width), *((layers, *each) for each in matrices)]
    return tuple(torch.randn(shape) / 2 for shape in shapes)


def norm(x):
    return F.layer_norm(x, x.shape[-1:])


def draft_attention(q, k, v):
    tokens = torch.arange(q.shape[2], device=q.device)
    scores = q @ k.mT / q.shape[3] ** 0.5
    return scores.masked_fill(tokens > tokens[:, None], -torch.inf).softmax(-1) @ v


def draft_hidden(weights, tokens, attend=draft_attention):
    words, places, *layers = weights
    x = words[tokens] + places[: tokens.shape[1]]
    for qkv, merge, up, down in zip(*layers, strict=True):
        q, k, v = (norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)  # two heads
        x = x + attend(q, k, v).transpose(1, 2).flatten(2) @ merge
        x = x + F.gelu(norm(x) @ up) @ down
    return norm(x)


def draft_step(weights, tokens, attend=draft_attention):
    weights = [weight.detach().requires_grad_() for weight in weights]
    logits = draft_hidden(weights, tokens[:, :-1], attend) @ weights[0].t()
    loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()
    return loss.detach(), [weight.grad for weight in weights]


def draft_generate(weights, prompt, steps):
    tokens = prompt
    for _ in range(steps):
        logits = draft_hidden(weights, tokens) @ weights[0].t()
        tokens = torch.cat([tokens, logits[:, -1:].argmax(-1)], dim=1)
    return tokens[:, prompt.shape[1] :]


# %% [markdown]
# ## Capstone 1: `training_step`
#
# `tokens` is int64, of shape `(B, T + 1)`, and `places` has `T` rows or more. Return the same as
# `draft_step(weights, tokens)`: the loss as a 0-dim tensor, and a list of its six gradients, each in
# the shape of its weight. They must be equal up to rounding, for any `B >= 1` and `T >= 1`. Like the
# draft, leave no `grad` on the weights that you are given.
#
# The draft holds 41 MiB on the input below, and your limit is about a fifth of that.
#
# ```python
# >>> weights = example(words=4096, places=256, layers=6, inner=64)
# >>> tokens = torch.randint(4096, (2, 257))
# >>> torch.testing.assert_close(
# ...     training_step(weights, tokens), draft_step(weights, tokens), atol=1e-3, rtol=1e-3
# ... )
# ```


# %% exercise="training_step"
def training_step(weights, tokens):
    ### BEGIN SOLUTION
    # Fused attention does not save the attention weights. We detach the hidden states, so each
    # chunk of the loss can run its backward pass immediately, which frees its logits. The gradients
    # accumulate in cut and in words. One last backward pass takes cut.grad through the layers. On a
    # GPU, use the largest chunks that fit, because each chunk starts its own kernels.
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    weights = [weight.detach().requires_grad_() for weight in weights]
    hidden = draft_hidden(weights, tokens[:, :-1], attend).flatten(0, 1)
    cut, targets = hidden.detach().requires_grad_(), tokens[:, 1:].flatten()
    loss = hidden.new_zeros(())
    for start in range(0, len(targets), 32):
        rows = slice(start, start + 32)
        piece = F.cross_entropy(cut[rows] @ weights[0].t(), targets[rows], reduction="sum")
        (piece / len(targets)).backward()
        loss += piece.detach() / len(targets)
    hidden.backward(cut.grad)
    return loss, [weight.grad for weight in weights]
    ### END SOLUTION


# %% [markdown]
# ## Capstone 2: `generate`
#
# `prompt` is int64, of shape `(B, T)`, and `steps` is at least 1. `places` has `T + steps` rows or
# more. Return the same as `draft_generate(weights, prompt, steps)`: the new tokens, as **int64** of
# shape `(B, steps)`. They must be the same tokens, for any `B >= 1` and `T >= 1`. In the check, the
# best score is always so far ahead that rounding cannot change a token.
#
# The draft holds 16 MiB on the large input, and your limit is about an eighth of that. Build your
# answer in the steps of
# [Generation, step by step](../../chapters/14_borders.ipynb#Generation,-step-by-step).
# After each step, compare your tokens with those of the draft.
#
# 1. **Prefill.** Copy the code of `draft_hidden` into a function that reads the tokens from
#    position `start` to position `end`. Let it store the keys and values of every layer in a KV
#    cache, which you allocate once. Call it on the whole prompt, and compute the logits of the last
#    token only. Test this with `steps=1`.
# 2. **Decode.** Call the same function on each new token. The token needs its own row of `places`,
#    and it attends to the part of the cache that is filled. Now all the tokens are right, but the
#    peak is still too high.
# 3. **Chunked prefill.** Read the prompt in pieces of a few tokens. Each piece needs its own mask,
#    in which a query sees the keys up to its own position in the whole text. Measure the peak, and
#    choose a length for the pieces that meets the limit.
#
# ```python
# >>> weights = [each.double() for each in example(words=50, places=44, layers=2, inner=32)]
# >>> prompt = torch.randint(50, (3, 40))
# >>> torch.equal(generate(weights, prompt, 4), draft_generate(weights, prompt, 4))
# True
# ```


# %% exercise="generate"
def generate(weights, prompt, steps):
    ### BEGIN SOLUTION
    # Later tokens need only the keys and values of earlier tokens. So we read the prompt 32 tokens
    # at a time, which keeps both the scores and the MLP small. A new token is just a piece of
    # length 1. is_causal assumes that the first query is token 0, so we build the mask from the
    # positions. On a GPU, use the longest pieces that fit, because each piece starts its own
    # kernels.
    words, places, *layers = weights
    batch, length = prompt.shape
    cache = words.new_empty(len(layers[0]), 2, batch, 2, length + steps, words.shape[1] // 2)

    def read(tokens, start):
        end = start + tokens.shape[1]
        seen = torch.arange(end, device=words.device)
        x = words[tokens] + places[start:end]
        for kv, qkv, merge, up, down in zip(cache, *layers, strict=True):
            heads = (norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
            kv[..., start:end, :] = heads[1:]
            k, v = kv[..., :end, :]
            mixed = F.scaled_dot_product_attention(heads[0], k, v, seen <= seen[start:, None])
            x = x + mixed.transpose(1, 2).flatten(2) @ merge
            x = x + F.gelu(norm(x) @ up) @ down
        return (norm(x[:, -1:]) @ words.t()).argmax(-1)

    for start in range(0, length, 32):
        new = [read(prompt[:, start : start + 32], start)]
    for place in range(length, length + steps - 1):
        new.append(read(new[-1], place))
    return torch.cat(new, dim=1)
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# A model's embedding and its output layer share one weight, and safetensors refuses to save it. A
# pull request saves `{name: t.clone() for name, t in model.state_dict().items()}` instead, and
# loads that with `load_state_dict(state, assign=True)`. The loaded model gives the same outputs, so
# the tests pass. Review the pull request in four or five sentences. Why did safetensors refuse to
# save the model? What has changed in the file and in the loaded model? When will anyone notice?
# What would you do?

# %% [markdown] written="explain_lost_tie" points=2
# A safetensors file gives each name its own range of bytes, so it cannot say that two names are one
# tensor, and the library refuses rather than lose that silently. The clones are two tensors, so the
# file holds the matrix twice, and `assign=True` makes each copy a parameter of its own. The outputs
# are the same at first because the values are, but the model takes the memory of both, and in
# further training each copy gets only its own part of the gradient and they drift apart. I would
# store the matrix once and tie the two again after loading, or use `save_model` and `load_model`,
# which copy into a model that is tied already.

# %% [markdown]
# Next is [chapter 15](../../chapters/15_training_memory.ipynb), on the memory of a training run.
