# %% [markdown]
# # Exercises 15: training memory
#
# These go with [chapter 15](../../chapters/15_training_memory.ipynb). Some exercises are arithmetic on
# Python integers, which you would do before you start a run. The others work on tensors, and have a
# limit on their peak. That limit does not count the arguments.

# %%
import re

import torch
import torch.nn.functional as F

from stridewise import check, hint, measure, show, solution

# %% [markdown]
# ## `bytes_by_role`
#
# `tensors` describes the weights of a model. It is a tuple, which may be empty, with one entry
# `(count, itemsize, is_trained)` for each weight tensor. The tensor has `count` elements of `itemsize`
# bytes each, and it is frozen if `is_trained` is `False`. `count` can be several billion.
#
# `optimizer` is `"sgd"` (plain SGD), `"momentum"` (SGD with momentum) or `"adamw"`, as torch implements
# them. Return three integers: the bytes of the weights, of the gradients and of the optimizer's state,
# directly after `optimizer.step()`. Leave out the optimizer's counters of steps.
#
# ```python
# >>> bytes_by_role(((100, 2, False), (10, 4, True)), "adamw")
# (240, 40, 80)
# ```


# %% exercise="bytes_by_role"
def bytes_by_role(tensors, optimizer):
    ### BEGIN SOLUTION
    # A gradient and each tensor of the state have the shape and dtype of their weight. Only a
    # trained weight has them.
    weights = sum(count * itemsize for count, itemsize, _ in tensors)
    trained = sum(count * itemsize for count, itemsize, is_trained in tensors if is_trained)
    return weights, trained, trained * {"sgd": 0, "momentum": 1, "adamw": 2}[optimizer]
    ### END SOLUTION


# %% [markdown]
# ## Predict: dtypes in training
#
# `itemsize` is the number of bytes in one element. What do `sizes(torch.float32)` and
# `sizes(torch.bfloat16)` return? Answer with two tuples of three numbers, in the form
# `(7, 7, 7), (7, 7, 7)`.


# %% exercise="predict_training_dtypes"
def predict_training_dtypes():
    ### BEGIN SOLUTION
    # Autocast makes the product bfloat16 in both cases. The gradient and the state have the dtype
    # of the weight, which autocast does not change.
    return (2, 4, 4), (2, 2, 2)
    ### END SOLUTION


# %% [markdown]
# ## Predict: the optimizer's state
#
# All three tensors are float32. What are `created`, `stepped` and `cleared`? Answer with three
# numbers of bytes.


# %% exercise="predict_optimizer_state"
def predict_optimizer_state():
    ### BEGIN SOLUTION
    # The first step allocates two tensors for each weight that has a gradient. Only `used` has
    # one, so that is 2 * 100 * 4 bytes. zero_grad does not touch the state.
    return 0, 800, 800
    ### END SOLUTION


# %% [markdown]
# ## Predict: the life of a gradient
#
# The layer is float32. What are `created`, `accumulated`, `zeroed` and `cleared`? Answer with four
# numbers of bytes.


# %% exercise="predict_gradient_bytes"
def predict_gradient_bytes():
    ### BEGIN SOLUTION
    # The first backward pass allocates 5 * 10 * 4 bytes, and the later ones add to that tensor.
    # Zeros take memory too. Only setting the gradient to None frees it.
    return 0, 200, 200, 0
    ### END SOLUTION


# %% [markdown]
# ## `largest_batch`
#
# Return the largest number of samples that a training run can process at once, in every one of its
# steps. Return 0 if not even one sample fits. A footprint that equals the capacity fits.
#
# | Argument | Meaning |
# |---|---|
# | `capacity` | The bytes of the device |
# | `weights`, `gradients`, `state` | The bytes of the weights, of their gradients and of the optimizer's state |
# | `temporaries` | The extra bytes that `optimizer.step()` needs while it runs |
# | `per_sample` | The bytes of the activations of one sample, at least 1 |
# | `accumulates` | `True` if each step accumulates the gradients of several micro-batches. Then return the size of one micro-batch. |
#
# All sizes are integers, from 0 to about 100 billion. The run calls `zero_grad()` directly after each
# `step()`. As in the chapter, consider two moments: the start of a backward pass, and the optimizer's
# step.
#
# ```python
# >>> largest_batch(100, 16, 16, 32, 5, 11, False)  # 16 + 32 + 4 * 11 = 92
# 4
# >>> largest_batch(100, 16, 16, 32, 5, 11, True)
# 3
# >>> largest_batch(68, 16, 16, 32, 5, 11, False)
# 0
# ```


# %% exercise="largest_batch"
def largest_batch(capacity, weights, gradients, state, temporaries, per_sample, accumulates):
    ### BEGIN SOLUTION
    # The optimizer's step needs the same memory for every batch, so it either fits or it does not.
    # The activations share the device with the weights and the state. With accumulation they also
    # share it with the gradients of the earlier micro-batches.
    if weights + state + gradients + temporaries > capacity:
        return 0
    room = capacity - weights - state - (gradients if accumulates else 0)
    return room // per_sample
    ### END SOLUTION


# %% [markdown]
# ## Repair: `accumulated_gradient`
#
# `hidden` has shape `(B, T, D)`, for `B` texts of `T` tokens. `weight` has shape `(V, D)` and the
# same dtype, for a vocabulary of `V` words. `targets` has shape `(B, T)`. For each token, it holds
# the word that the model should predict, from 0 to `V - 1`, or -100 for padding. `F.cross_entropy`
# ignores the padding. Padding may be anywhere in a text, or fill all of it, but the batch has at
# least one real token.
#
# This function should return the gradient for `weight` of the mean loss over all the real tokens. It
# works on micro-batches of `size` texts, to save memory. But it saves almost none, and its result
# changes with `size`.
#
# ```python
# def accumulated_gradient(weight, hidden, targets, size):
#     weight = weight.detach().requires_grad_()
#     losses = []
#     for rows, wanted in zip(hidden.split(size), targets.split(size)):
#         losses.append(F.cross_entropy(rows.flatten(0, 1) @ weight.t(), wanted.flatten()))
#     torch.stack(losses).mean().backward()
#     return weight.grad
# ```
#
# Fix both faults. `size` is at least 1. It need not divide `B`, and it may be larger than `B`.
#
# ```python
# >>> targets = torch.tensor([[0, 0, 0], [1, -100, -100]])
# >>> accumulated_gradient(torch.zeros(2, 1), torch.ones(2, 3, 1), targets, size=1).tolist()
# [[-0.25], [0.25]]
# ```


# %% exercise="accumulated_gradient"
def accumulated_gradient(weight, hidden, targets, size):
    ### BEGIN SOLUTION
    # A backward pass inside the loop frees the activations of each micro-batch before the next
    # one runs. Dividing each sum by the same total makes every real token count equally.
    weight = weight.detach().requires_grad_()
    real_tokens = (targets != -100).sum()
    for rows, wanted in zip(hidden.split(size), targets.split(size), strict=True):
        loss = F.cross_entropy(rows.flatten(0, 1) @ weight.t(), wanted.flatten(), reduction="sum")
        (loss / real_tokens).backward()
    return weight.grad
    ### END SOLUTION


# %% [markdown]
# ## `adam_update_`
#
# `weight`, `mean` and `square` have shape `(N,)` and the same dtype, and none requires a gradient. No
# element of `square` is negative. `lr` and `eps` are positive Python floats. As in real training,
# `eps` can be as small as 1e-8, and `square` can be smaller still. Do this update in place, and return
# `weight`:
#
# ```python
# weight -= lr * mean / (square.sqrt() + eps)
# ```
#
# There is no room for a temporary of the size of `weight`. There is room for several temporaries of
# `chunk` elements. `chunk` is at least 1. It need not divide `N`, and it may be larger than `N`.
#
# ```python
# >>> mean, square = torch.tensor([4.0, 6.0, 1.0]), torch.tensor([9.0, 4.0, 0.0])
# >>> adam_update_(torch.zeros(3), mean, square, lr=0.5, eps=1.0, chunk=2).tolist()
# [-0.5, -1.0, -0.5]
# ```


# %% exercise="adam_update_"
def adam_update_(weight, mean, square, lr, eps, chunk):
    ### BEGIN SOLUTION
    # Each element is updated on its own, so any piece can be updated on its own. The pieces are
    # views, and the temporaries have the size of one piece. A fused kernel does the same with
    # pieces of a few elements.
    for w, m, s in zip(weight.split(chunk), mean.split(chunk), square.split(chunk), strict=True):
        w -= lr * m / (s.sqrt() + eps)
    return weight
    ### END SOLUTION


# %% [markdown]
# ## `saved_activations`
#
# A float32 model has one or more layers, and this forward pass:
#
# ```python
# for weight in weights:
#     x = F.gelu(x @ weight)
# ```
#
# Weight `i` has shape `(widths[i], widths[i + 1])`, and it requires a gradient if `trained[i]` is `True`.
# The first `x` has shape `(tokens, widths[0])`, and requires no gradient. All sizes are at least 1.
#
# Return the bytes of the tensors that autograd saves. Count the first `x` if it is saved. Do not count
# the weights.
#
# ```python
# >>> saved_activations((2, 3, 5), (True, True), 1)  # 4 * (2 + 3 + 3 + 5)
# 52
# >>> saved_activations((2, 3, 5), (False, True), 1)  # 4 * (3 + 5)
# 32
# ```


# %% exercise="saved_activations"
def saved_activations(widths, trained, tokens):
    ### BEGIN SOLUTION
    # The product saves its input only for the gradient of its own weight. GELU saves its input
    # whenever a gradient has to pass through it, which is true from the first trained layer on.
    products = sum(widths[i] for i, is_trained in enumerate(trained) if is_trained)
    gelus = sum(widths[i + 1] for i in range(len(trained)) if any(trained[: i + 1]))
    return 4 * tokens * (products + gelus)
    ### END SOLUTION


# %% [markdown]
# ## `merge_adapter_`
#
# `weight` has shape `(M, N)`. The two matrices of its LoRA adapter are `b`, of shape `(M, R)`, and `a`,
# of shape `(R, N)`. All three have the same dtype, and none requires a gradient. `scale` is a Python
# float, which may be 0 or negative. Add `scale * (b @ a)` to `weight` in place, and return `weight`.
#
# The model nearly fills the device, so there is no room for a second tensor of the size of `weight`.
# The values must be right for every layout, but the memory limit applies only to contiguous matrices.
#
# ```python
# >>> b, a = torch.tensor([[1.0], [2.0]]), torch.tensor([[10.0, 20.0]])
# >>> merge_adapter_(torch.ones(2, 2), b, a, 0.5).tolist()
# [[6.0, 11.0], [11.0, 21.0]]
# ```


# %% exercise="merge_adapter_"
def merge_adapter_(weight, b, a, scale):
    ### BEGIN SOLUTION
    # A matrix product can add its result to a matrix that exists, so the product is never stored.
    # A loop over a few rows at a time works too.
    return weight.addmm_(b, a, alpha=scale)
    ### END SOLUTION


# %% [markdown]
# ## `paged_users`
#
# A server has `room` bytes for a paged KV cache in bfloat16. Its model has `layers` layers. Each layer
# has `kv_heads` KV heads, with `head_size` features each. One page holds the keys and values of
# `page_size` tokens, for all layers. Two texts never share a page.
#
# Users wait in a queue, which may be empty, and `lengths` has the number of tokens in the text of each.
# The server admits them in order, and stops at the first text that does not fit. Return how many users
# it admits. All numbers are integers. `room` is between 0 and about 100 billion, and the others are at
# least 1.
#
# ```python
# >>> paged_users(400, (5, 4, 1), page_size=4, layers=2, kv_heads=1, head_size=4)
# 2
# ```
#
# Here a page takes 128 bytes, so there is room for 3 pages. The texts need 2, 1 and 1.


# %% exercise="paged_users"
def paged_users(room, lengths, page_size, layers, kv_heads, head_size):
    ### BEGIN SOLUTION
    # One factor of 2 is for the key and the value, and the other is for the bytes of bfloat16.
    # A text takes whole pages, so its number of pages is rounded up.
    token_bytes = 2 * layers * kv_heads * head_size * 2
    free_pages = room // (page_size * token_bytes)
    for admitted, length in enumerate(lengths):
        free_pages -= (length + page_size - 1) // page_size
        if free_pages < 0:
            return admitted
    return len(lengths)
    ### END SOLUTION


# %% [markdown]
# ## `paged_tokens`
#
# `pool` has shape `(P, S, D)`: it has `P` pages of `S` tokens, and each token has `D` features. `table`
# has shape `(B, M)`. Its row `b` is the block table of text `b`, which lists the `M` pages of that text
# in order. A page may be listed more than once.
#
# `positions` has shape `(B, N)`. Its row `b` holds positions in text `b`, from 0 to `M * S - 1`, in
# any order. Both `table` and `positions` are int64. Return the features of those tokens, with shape
# `(B, N, D)`. There is no room to copy the whole texts, or the pool. The pool may be a view with
# any strides, such as the keys in a tensor that holds both keys and values.
#
# ```python
# >>> pool = torch.tensor([[[10], [11]], [[20], [21]], [[30], [31]]])  # 3 pages of 2 tokens
# >>> paged_tokens(pool, torch.tensor([[2, 0]]), torch.tensor([[1, 2, 3]])).tolist()
# [[[31], [10], [11]]]
# ```


# %% exercise="paged_tokens"
def paged_tokens(pool, table, positions):
    ### BEGIN SOLUTION
    # The table turns a text's own page number into a page of the pool. That look-up works on small
    # tensors of integers, so the only features that are copied are those of the result.
    page_size = pool.shape[1]
    pages = table.gather(1, positions // page_size)
    return pool[pages, positions % page_size]
    ### END SOLUTION


# %% [markdown]
# ## `oom_cause`
#
# `message` is CUDA's out-of-memory message, on one line. Return its cause, by the first rule that
# applies:
#
# 1. `"tensors"`, if the allocated memory plus the request is more than the total capacity.
# 2. `"fragmentation"`, if the request is at most the free memory plus the memory that is reserved but
#    unallocated.
# 3. `"outside"` otherwise, because memory outside torch's allocator is in the way.
#
# The message has the wording of the example, with other numbers. Each size is in `bytes`, `KiB`, `MiB`
# or `GiB`, and a size in bytes has no decimal point. After "is free." there may be sentences about
# processes, such as "Process 4711 has 2.50 GiB memory in use." At the end there may be advice, which
# contains no sizes. You may use the module `re`.
#
# ```python
# >>> start = "CUDA out of memory. Tried to allocate 512.00 MiB. "
# >>> device = "GPU 0 has a total capacity of 16.00 GiB of which 100.00 MiB is free. "
# >>> used = "Of the allocated memory 13.40 GiB is allocated by PyTorch, "
# >>> unused = "and 2.00 GiB is reserved by PyTorch but unallocated."
# >>> oom_cause(start + device + used + unused)
# 'fragmentation'
# ```


# %% exercise="oom_cause"
def oom_cause(message):
    ### BEGIN SOLUTION
    # The sizes of processes stand in the middle, so we need the first three and the last two.
    # What the three amounts leave of the capacity is outside the allocator.
    units = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
    found = re.findall(r"([\d.]+) (bytes|KiB|MiB|GiB)", message)
    request, capacity, free, *_, allocated, unallocated = (float(n) * units[u] for n, u in found)
    if allocated + request > capacity:
        return "tensors"
    return "fragmentation" if request <= free + unallocated else "outside"
    ### END SOLUTION


# %% [markdown]
# ## `reserved_memory`
#
# Simulate a small caching allocator, which starts with no segments. `events` is a tuple of pairs
# `(name, size)`, and may be empty. A name is a string. A positive `size` allocates a block for `name`,
# which has no block at that moment. A `size` of 0 frees the block that `name` has. `capacity` is at
# least 0.
#
# To allocate a block:
#
# 1. Take the smallest free block that is large enough. If several have that size, take the one in the
#    oldest segment, and within that segment the first. Use the start of that block. The rest of it stays
#    free.
# 2. If there is no such block, add a new segment of exactly `size`, and use all of it.
# 3. The sizes of all segments may add up to `capacity` at most. If the new segment would exceed that,
#    first remove *all* the segments that are completely free. If it would still exceed that, the
#    allocation fails.
#
# A freed block is joined with its free neighbours in the same segment. The segment stays.
#
# Return a list with the reserved memory after each event, which is the sum of the sizes of all
# segments. If an allocation fails, the program stops. Put -1 in the list for that event, and for each
# event after it.
#
# ```python
# >>> reserved_memory((("a", 8), ("a", 0), ("b", 9)), 15)  # the free segment is removed
# [8, 8, 9]
# >>> reserved_memory((("a", 8), ("a", 0), ("b", 1), ("c", 8)), 15)  # b keeps the segment in use
# [8, 8, 8, -1]
# ```


# %% exercise="reserved_memory"
def reserved_memory(events, capacity):
    ### BEGIN SOLUTION
    # A segment is its size and its used blocks, as {name: (start, end)}. The free blocks are the
    # gaps between those, so free neighbours never have to be joined.
    def gaps(length, used):
        position = 0
        for start, end in [*sorted(used.values()), (length, length)]:
            yield start - position, position
            position = end

    def reserved():
        return sum(length for length, _ in segments)

    segments, history = [], []
    for name, size in events:
        fitting = [
            (gap, number, start)
            for number, segment in enumerate(segments)
            for gap, start in gaps(*segment)
            if gap >= size
        ]
        if size == 0:
            for _, used in segments:
                used.pop(name, None)
        elif fitting:
            _, number, start = min(fitting)
            segments[number][1][name] = (start, start + size)
        else:
            if reserved() + size > capacity:
                segments = [(length, used) for length, used in segments if used]
            if reserved() + size > capacity:
                return history + [-1] * (len(events) - len(history))
            segments.append((size, {name: (0, size)}))
        history.append(reserved())
    return history
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# A colleague fine-tunes all the weights of a model with 3 billion parameters, on a GPU with 40 GiB. The
# weights are float32, and the optimizer is AdamW with its default options. The first forward and
# backward pass work, and then `optimizer.step()` runs out of memory. Your colleague plans to halve the
# batch, switch on autocast and call `torch.cuda.empty_cache()`.
#
# Answer in five or six sentences. How much memory does the optimizer's step need? Will each of the
# three changes help? What would you do instead?

# %% [markdown] written="explain_failed_optimizer_step" points=2
# The weights, the gradients and AdamW's two running averages take 16 bytes for each parameter, which is
# about 45 GiB, and the default `foreach` update on CUDA raises that to 20 bytes, or about 56 GiB. The
# passes worked because the state is allocated only in the first `step()`. A smaller batch and autocast
# reduce only the activations, and those have already been freed when the optimizer runs.
# `empty_cache()` frees no tensor, so it does not help either. `fused=True` removes the temporaries, but
# 45 GiB still does not fit, so the bytes for each parameter have to fall. I would freeze the model and
# train LoRA adapters, or use an optimizer with less state, and check the plan with `estimate` and two
# real steps.

# %% [markdown]
# Next is [chapter 16](../../chapters/16_kernels.ipynb), on kernels.
