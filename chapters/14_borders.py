# %% [markdown]
# # 14. Borders
#
# You converted a model to `channels_last`, as the last chapter advised, and it has trained all night.
# Now you save it.

# %%
import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

from stridewise import ask, measure, show
from stridewise.props import expect_error, plot_bars, sample_image, show_images

trained = nn.Conv2d(3, 8, 3).to(memory_format=torch.channels_last)

with expect_error(ValueError):
    safetensors.torch.save(trained.state_dict())

# %% [markdown] section="loaders"
# Inside torch, every operation understands strides. Files, other processes and other people's kernels
# each understand less, and at those borders a layout is refused, copied or silently misread. By the end
# of this chapter you will be able to say which, at each of them, and to cross with one copy at most. It
# takes about 50 minutes, and ends with the capstone of part two.
#
# ## From a loader
#
# A decoder gives a photo as (H, W, C) in uint8. A model wants a batch of (N, C, H, W) in float32, which
# is four times the bytes. Between them are a stack, a permute, a conversion and some arithmetic, and the
# order of those decides the cost.
#
# The batch below is 1 MB as bytes, and so 4 MB as floats. **Predict** the peak of the usual recipe,
# which prepares each photo and then stacks them.


# %%
def peak(function):
    """In whole megabytes."""
    with measure() as memory:
        function()
    return round(memory.peak / 1e6)


photo = (sample_image(200, 208) * 255).byte().permute(1, 2, 0).contiguous()
photos = [photo] * 8


def usual():
    return torch.stack([each.permute(2, 0, 1).float().div_(255) for each in photos])


with ask("14.usual") as question:
    question.typed("the peak, in MB", peak(usual))

# %% [markdown] tags=["why"]
# `stack` needs all its inputs at once, so the batch exists twice in floats: as eight photos, and as the
# result.

# %% [markdown]
# A copy can do several jobs. `copy_` reads any strides and any dtype, writes any others, and on one
# device needs no third tensor between the two. So allocate the result, and copy each photo straight to its place.


# %%
def into(batch):
    for place, each in zip(batch, photos, strict=True):
        place.copy_(each.permute(2, 0, 1))
    return batch.div_(255)


buffer = torch.empty(8, 3, 200, 208)

print("into a new batch:", peak(lambda: into(torch.empty(8, 3, 200, 208))), "MB")
print("into an old one: ", peak(lambda: into(buffer)), "MB")
print("the same result: ", torch.equal(buffer, usual()))

# %% [markdown]
# `to(dtype, memory_format=...)` is the same single copy, into a new tensor. Without a format,
# a conversion keeps the order of the strides, while `stack` lays such photos out row-major. If the dtype
# is right already, `to` may hand back its input in the layout that it has, unless `copy=True`. And if the batch has a way
# to go, to another process or to a GPU, send the bytes and convert them there.
#
# **Find the bug.** This loader uses one buffer for all its batches, and training goes well. An
# evaluation collects the batches first. **Predict** the list that it gets.


# %%
def batches(data):
    buffer = torch.empty(2, dtype=data.dtype)
    for pair in data.split(2):
        yield buffer.copy_(pair)


with ask("14.buffer") as question:
    collected = list(batches(torch.arange(6)))
    question.typed("the six numbers", torch.cat(collected))
    show(first=collected[0], last=collected[-1])

# %% [markdown] tags=["why"]
# The list holds one tensor three times, with whatever was written last. A batch from such a loader is
# on loan until the next is asked for. Whoever keeps one has to clone it.

# %% [markdown] section="sequences"
# ## Sequences of different lengths
#
# Strides describe boxes, and sentences do not come in one length. `stack` refuses them. The usual way
# out is to pad each to the longest.

# %%
lengths = torch.tensor([3, 12, 2, 4, 3])
sentences = [torch.full((length,), n + 1.0) for n, length in enumerate(lengths.tolist())]

with expect_error():
    torch.stack(sentences)

padded = nn.utils.rnn.pad_sequence(sentences, batch_first=True)
show_images({"padded": padded})
print(f"{lengths.sum()} tokens in {padded.numel()} slots")

# %% [markdown]
# Every layer pays for the zeros. The alternative is to **pack** them: the tokens end to end, and the
# **offsets** at which the sentences begin, with the total as the last. Offsets do the job of a stride
# that differs from row to row. A layer that treats each token alone runs on the packed tokens as they
# are, and each sentence is still a view.
#
# **Predict** the offsets.

# %%
packed = torch.cat(sentences)

with ask("14.offsets") as question:
    offsets = F.pad(lengths.cumsum(0), (1, 0))
    question.typed("`offsets`", offsets)
    show(packed, third=packed[offsets[2] : offsets[3]])

# %% [markdown] tags=["why"]
# Each sentence begins where the ones before it end, so the offsets are the running sums of the lengths,
# after a 0. Five sentences have six, and `offsets.diff()` gives the lengths back.

# %% [markdown]
# For work on each sentence, turn the lengths into the *owner* of every token. That is an index, so
# chapter 6 has the tools. It sends a value from each sentence to its tokens here, and `index_add_` goes
# the other way.

# %%
owners = torch.arange(5).repeat_interleave(lengths)
starts = lengths.cumsum(0) - lengths

print("owner:   ", owners.tolist())
print("position:", (torch.arange(len(packed)) - starts[owners]).tolist())

# %% [markdown] section="checkpoints"
# ## Into a file
#
# Chapter 1 showed that `torch.save` writes whole storages, with each tensor's strides and offset beside
# them. It keeps every view and every alias, and every unused slot too. So does `copy.deepcopy`. Each
# knows only of the tensors that it gets in one call. A **safetensors** file is much
# simpler. Here is all of one.

# %%
w = torch.arange(12, dtype=torch.uint8).view(3, 4)
file = safetensors.torch.save({"w": w[1:]})

size = int.from_bytes(file[:8], "little")
print("header:", file[8 : 8 + size].decode().strip())
print("data:  ", list(file[8 + size :]))

# %% [markdown]
# Eight bytes give the length of a header. The header gives each name a dtype, a shape and a run of bytes of its
# own. The first row of `w` was left out, and there are no strides: the reader takes the bytes as
# row-major. The library does not copy behind your back, so it refuses what the format cannot say.
#
# **Predict** which of these it saves.


# %%
def is_saved(tensors):
    try:
        safetensors.torch.save({str(number): each for number, each in enumerate(tensors)})
    except (ValueError, RuntimeError):
        return False
    return True


with ask("14.refused") as question:
    question.yes_or_no("`w[:, 1:]`", is_saved([w[:, 1:]]))
    question.yes_or_no("`w[:1]` with `w[1:]`", is_saved([w[:1], w[1:]]))
    question.yes_or_no("`w[:2]` with `w[1:]`", is_saved([w[:2], w[1:]]))
    question.yes_or_no("`w[:1].t()`", is_saved([w[:1].t()]))

# %% [markdown] tags=["why"]
# `w[:, 1:]` has gaps, so it is not one run of bytes. The next two share a storage, which is fine until
# they overlap: the file could not say that a write to one must reach the other. A single row is
# contiguous even on end.

# %% [markdown]
# That explains the opening. A channels_last weight is one run of bytes, in an order that the file has no
# way to record.

# %%
with expect_error(ValueError):
    safetensors.torch.save({"weight": trained.weight})

file = safetensors.torch.save({"weight": trained.weight.contiguous()})
print(trained.weight.stride(), "comes back as", safetensors.torch.load(file)["weight"].stride())

# %% [markdown]
# Sharing is harder to mend, because it is often meant. A language model commonly has one matrix both to
# look its tokens up and to score them. The two weights are **tied**.


# %%
def language_model():
    model = nn.Sequential(nn.Embedding(1000, 250), nn.Linear(250, 1000, bias=False))
    model[1].weight = model[0].weight
    return model


def is_tied(model):
    return model[0].weight.data_ptr() == model[1].weight.data_ptr()


state = language_model().state_dict()
print(list(state), "one object:", state["0.weight"] is state["1.weight"])

try:
    safetensors.torch.save(state)
except RuntimeError as error:
    print("RuntimeError:", str(error).partition(":")[0].strip())

file = safetensors.torch.save({name: tensor.clone() for name, tensor in state.items()})
print(f"the matrix has {state['0.weight'].nbytes / 1e6:.0f} MB, the file {len(file) / 1e6:.0f} MB")

# %% [markdown] section="loading"
# The clones got past the check, at twice the size. Note that `is` would not have found the tie, since a
# `state_dict` detaches each entry. Compare addresses and layouts.
#
# ## Out of a file
#
# `load_state_dict` has two ways to work. By default it calls `copy_` into each parameter that the model
# has. With `assign=True` it copies nothing, and makes the loaded tensors the parameters. That saves
# holding the weights twice, which is why large models are loaded so.
#
# **Predict** whether each of these models is tied after loading that file.

# %%
with ask("14.tied") as question:
    for assign in (False, True):
        model = language_model()
        model.load_state_dict(safetensors.torch.load(file), assign=assign)
        question.yes_or_no(f"With `assign={assign}`", is_tied(model))

# %% [markdown] tags=["why"]
# `copy_` writes the same values twice into the one parameter, and the tie stands. Assignment gives each
# layer its own tensor from the file. The outputs are the same today, and in further training the two
# drift apart. Store the matrix once and tie it again after loading, or use the library's `save_model`
# and `load_model`.

# %% [markdown]
# A file with the matrix stored once lacks a name, which `load_state_dict` refuses unless `strict=False`.
# After an assignment, tie the *parameters* again. Two parameters on one storage are not enough, since
# each would gather a gradient of its own.

# %%
once = {"0.weight": state["0.weight"]}

with expect_error():
    model.load_state_dict(once, assign=True)

model.load_state_dict(once, assign=True, strict=False)
model[1].weight = model[0].weight
print("tied:", is_tied(model), "  parameters:", len(list(model.parameters())))

# %% [markdown]
# Now a checkpoint from another framework, which stores a linear layer's weight the other way round. We
# convert it with a free `t()`. **Predict** the strides of the weight after each way of loading.

# %%
theirs = torch.zeros(3, 5)

with ask("14.assign") as question:
    for assign in (False, True):
        layer = nn.Linear(3, 5, bias=False)
        layer.load_state_dict({"weight": theirs.t()}, assign=assign)
        question.typed(f"With `assign={assign}`", layer.weight.stride())

# %% [markdown] tags=["why"]
# With `copy_`, the model's layout, dtype and device win. With `assign=True` those of the checkpoint do.
# This model computes the right values, and fails much later, at a `view(-1)` of its weight or at the
# next save. In the same way, assignment turns a channels_last model back to row-major.

# %% [markdown] section="processes"
# ## To another process
#
# Processes that train together send each other a pointer and a length. A layer that is too large for one
# of them is cut into **shards**, and each shard has to be one run of bytes.
#
# **Predict** what `contiguous()` gives for the second half of `weight`, cut in each direction.

# %%
weight = torch.arange(24).view(4, 6)

with ask("14.shards") as question:
    rows = question.view_or_copy(
        "`weight.chunk(2, 0)[1].contiguous()`",
        lambda: weight.chunk(2, 0)[1].contiguous(),
        of=weight,
    )
    columns = question.view_or_copy(
        "`weight.chunk(2, 1)[1].contiguous()`",
        lambda: weight.chunk(2, 1)[1].contiguous(),
        of=weight,
    )
    show(rows, columns)

# %% [markdown] tags=["why"]
# Whole rows are one run already. That is ideal for sending, and a trap for keeping: the process holds on
# to the whole matrix, and sharding has saved nothing. A shard to keep is a
# `clone(memory_format=torch.contiguous_format)`.

# %% [markdown]
# Gradients travel too, and a message for each would be slow. So trainers lay them end to end in a
# **bucket**. To save copying them there, make each `grad` a view of the bucket beforehand. The backward
# pass adds into a gradient that exists, in place.

# %%
a, b = torch.ones(2, requires_grad=True), torch.ones(2, 3).t().requires_grad_()
bucket = torch.zeros(8)
a.grad, b.grad = bucket[:2], bucket[2:].view(2, 3).t()

(7 * a.sum() + (b * torch.arange(1, 7).view(3, 2)).sum()).backward()
show(a.grad, b.grad)

# %% [markdown] section="kernels"
# One message now carries both. `b` is stored transposed, and we gave its gradient the same order, as
# autograd itself does. An optimiser then walks the two in step, which chapter 10 showed to be the fast
# case. Mind that `zero_grad()` sets each `grad` to `None`, and the views are gone. Clear the bucket
# instead.
#
# ## Into someone else's kernel
#
# A kernel in C, CUDA or Triton gets a pointer, and whatever integers you pass with it. Here is one in
# Python, with a list for the memory and an offset for the pointer. It sums each row, and it is even told
# the row stride.


# %%
def row_sums_kernel(memory, pointer, rows, columns, row_stride):
    starts = [pointer + row * row_stride for row in range(rows)]
    return [sum(memory[start : start + columns]) for start in starts]


m = torch.tensor([[1, 2, 3], [10, 20, 30]])
storage = m.flatten().tolist()


def row_sums(view):
    return row_sums_kernel(storage, view.storage_offset(), *view.shape, view.stride(0))


print("m:       ", row_sums(m))
print("m[:, 1:]:", row_sums(m[:, 1:]))

# %% [markdown]
# **Find the bug**, and **predict** its result for `m.t()`.

# %%
with ask("14.kernel") as question:
    question.typed("`row_sums(m.t())`", row_sums(m.t()))
    show(m.t())

# %% [markdown] tags=["why"]
# The sums should be 11, 22 and 33. The kernel finds the start of each row, and then takes the next slot
# for the next column. It assumes a last stride of 1, as a great many kernels do, and nothing checks.

# %% [markdown]
# Whoever calls a kernel has two honest choices: test the strides that it assumes and pack the tensor if
# they are wrong, or pass every stride. Torch's elementwise kernels do the second. To lose as little
# speed as they can, they first make a **plan** of their loops.
#
# 1. Drop the axes of size 1.
# 2. Order the others by stride, so that the innermost loop takes the shortest step.
# 3. Merge neighbours wherever chapter 3's rule holds for *every* operand.
#
# Here is the second step for adding a bias to channels_last images.

# %%
images = torch.zeros(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
bias = torch.zeros(3, 1, 1).expand(images.shape)

order = sorted(range(4), key=images.stride, reverse=True)
operands = images.permute(order), bias.permute(order)
print("sizes:", tuple(operands[0].shape), " strides:", *(each.stride() for each in operands))

# %% [markdown]
# **Predict** how many loops are left after the third step.

# %%
with ask("14.loops") as question:
    merges = [
        all(t.stride(axis) == t.size(axis + 1) * t.stride(axis + 1) for t in operands)
        for axis in range(3)
    ]
    question.typed("loops", 4 - sum(merges))
    print("does each axis merge with the next?", merges)

# %% [markdown] tags=["why"]
# In the images all four merge. In the bias the first three do, since 0 is any size times 0, but the
# channels do not join them. That leaves 40 pixels by 3 channels. With no bias it would be one loop,
# whatever the format, which is why a permutation alone costs such a kernel nothing.

# %% [markdown]
# Other libraries may also know *more* layouts than torch. NumPy turns an axis round with a negative
# stride, as in the common recipe from BGR to RGB. Torch has no such thing, not even in `as_strided`. Take the view that runs
# forwards over the same bytes, and let `flip` make the copy.

# %%
bgr = np.arange(6, dtype=np.uint8).reshape(2, 3)
rgb = bgr[:, ::-1]
print("strides in bytes:", rgb.strides)

with expect_error(ValueError):
    torch.from_numpy(rgb)
with expect_error():
    torch.from_numpy(bgr).as_strided((2, 3), (3, -1), 2)
torch.from_numpy(bgr).flip(1).tolist() == rgb.tolist()

# %% [markdown]
# It goes the other way too. NumPy has no bfloat16, so convert, or send the bits with `view(torch.int16)`.

# %%
with expect_error(TypeError):
    torch.ones(3, dtype=torch.bfloat16).numpy()

# %% [markdown] section="compile"
# ## Into a compiler
#
# `torch.compile` records a function as a graph, and hands that to a *backend*, which writes kernels for
# it. Those may have the address formula built in, with its numbers. So each graph comes with **guards**
# on the dtype, the shape and the strides of its inputs, and a call that fails them is compiled anew.
#
# Our backend only counts the graphs and runs them as they are, so it needs no compiler. All these inputs
# have the shape (3, 4). **Predict** how many graphs there are after each call.

# %%
graphs = []


def counting(graph, example_inputs):
    graphs.append(graph)
    return graph.forward


@torch.compile(backend=counting, dynamic=False)
def doubled(x):
    return x.flatten() * 2


with ask("14.guards") as question:
    inputs = {
        "torch.ones(3, 4)": torch.ones(3, 4),
        "torch.ones(4, 3).t()": torch.ones(4, 3).t(),
        "torch.ones(5, 4)[2:]": torch.ones(5, 4)[2:],
        "torch.ones(3, 9)[:, :4]": torch.ones(3, 9)[:, :4],
    }
    for code, x in inputs.items():
        doubled(x)
        question.typed(f"after `{code}`", len(graphs))

# %% [markdown] tags=["why"]
# The transpose and the last slice each bring new strides. The slice of rows differs from the first input
# only in its offset, and that is part of the pointer.

# %% [markdown] section="capstone"
# A real compilation takes seconds or minutes, and after a few of one function torch gives up and runs it
# uncompiled. Without `dynamic=False`, it tries to make a size that has changed into a variable. Either
# way, give a compiled function its inputs in one layout.
#
# ## Capstone: a transformer under a peak
#
# Here is a whole language model, written in the plainest way. It looks up each token and its place. Each
# layer adds causal attention with two heads, and then an MLP. The matrix of words also scores the next
# token. `draft_step` returns the loss and the gradients, and `draft_generate` appends the best token,
# again and again.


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
# Both are right, and both are too large. The last two exercises ask for the same results from a step that
# holds 9 MB and a generation that holds 2. The method is the same for any model:
#
# 1. Keep the draft, as the test.
# 2. Work out from the shapes what should be large, and then measure.
# 3. Mend what holds the peak, and nothing else.
# 4. Compare with the draft, and measure again. The peak has moved.
#
# The weights of this model take a third of a megabyte. It trains on 2 sequences of 256 tokens, with 4,096
# words, 6 layers and a width of 16, all in float32. **Predict** two sizes, to the nearest MiB (2²⁰ bytes).

# %%
torch.manual_seed(0)
weights = example(words=4096, places=256, layers=6, inner=64)
tokens = torch.randint(4096, (2, 257))

with ask("14.sizes") as question:
    with measure() as memory:
        loss, gradients = draft_step(weights, tokens)
    question.show(memory)
    logits = max(block.size for block in memory.at_peak if block.operation == "matmul")
    attention = sum(block.size for block in memory.at_peak if block.operation == "softmax")
    question.typed("the logits", round(logits / 2**20))
    question.typed("the attention weights of all layers together", round(attention / 2**20))

# %% [markdown] tags=["why"]
# The logits are 2 × 256 × 4,096 floats, or 8 MiB. The attention weights are 2 × 2 heads × 256 × 256 floats,
# or 1 MiB, in each of 6 layers. They are the slow climb. The tower is the loss: the logits, their
# `log_softmax`, and a gradient for each.

# %% [markdown]
# Attention is the famous cost, and chapter 12 has a cure of one line. **Predict** what it does for the peak.


# %%
def fused(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


with ask("14.fused") as question:
    with measure() as after:
        result = draft_step(weights, tokens, fused)
    left = after.peak / memory.peak
    question.choice(
        "The new peak is",
        {
            "under a third of the old": left < 1 / 3,
            "between a third and two thirds": 1 / 3 <= left < 2 / 3,
            "over two thirds": left >= 2 / 3,
        },
    )
    torch.testing.assert_close(result, (loss, gradients), atol=1e-3, rtol=1e-3)
    peaks = {"the draft": memory.peak, "fused attention": after.peak, "the goal": 9e6}
    plot_bars({name: round(size / 1e6) for name, size in peaks.items()}, "MB", "A training step")

# %% [markdown] tags=["why"]
# It removes the climb, and the tower stands. You will need this cure or one like it, but on its own it
# cannot get below the four tensors of the size of the logits. Chapter 11 has the tools for those.

# %% [markdown]
# Generation has no backward pass, so nothing is saved and the peak is that of the worst single step. This
# model has a wide MLP, and a prompt of 512 tokens.

# %%
weights = example(words=1024, places=514, layers=2, inner=1024)
prompt = torch.randint(1024, (2, 512))

with measure() as memory:
    draft_generate(weights, prompt, 2)
memory

# %% [markdown]
# The spikes are attention and the MLP in turn, in each layer. The second step stands on the logits of the
# first, whose name still holds them. Lower any one of these, and the next is the peak. Chapter 12's KV
# cache is the famous cure here, since with it the second step reads one token and not 513.
#
# **True or false?** With a KV cache and fused attention, no step of the model exceeds the 2 MB.

# %%
with ask("14.cache") as question:
    with measure() as memory:
        draft_hidden(weights, prompt, fused)
    question.true_or_false(memory.peak < 2e6)

# %% [markdown] tags=["why"]
# The cache is empty at first, so the first step still reads the whole prompt, and the inside of the MLP
# alone is 2 × 512 × 1,024 floats, or 4 MB. A cache saves time. What it offers for memory is that the
# prompt no longer has to be read *at once*.

# %% [markdown]
# The rest is yours, in the last two exercises.
#
# ## Recap
#
# | Border | It understands | So |
# |---|---|---|
# | a loader | any layout, through `copy_` | allocate the batch once, and copy each sample to its place |
# | a batch of sequences | boxes only | pack them, and keep offsets |
# | `torch.save` | storages, strides and aliases | clone a small view of a large storage |
# | safetensors | a row-major run of bytes for each name | pack each tensor, and store a tied one once |
# | `load_state_dict` | `copy_`, or with `assign=True` the tensor as it is | after assignment, check ties and strides |
# | another process | a pointer and a length | clone a shard that you keep; make gradients views of a bucket |
# | a foreign kernel | the strides that you pass it | test the ones that it assumes |
# | `torch.compile` | any strides, a graph for each | keep to one layout |
#
# Part one asked which slot each element stands for. Part two has added three questions, to ask of any model:
#
# 1. What is alive at the peak, and who keeps it alive?
# 2. What does a kernel copy, to get the dtype or the strides that it wants?
# 3. Does all of it have to exist at once?
#
# Now do [the exercises](../exercises/14_borders/14_borders.ipynb), which end with the capstone. After
# that, keep [the cheat sheet](cheat-sheet.md) at hand, and put a step of your own model in `measure`.
