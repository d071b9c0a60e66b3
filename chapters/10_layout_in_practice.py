# %% [markdown]
# # 10. Layout in practice
#
# The loss below uses the left half of `h`. Afterwards we clear the right half. The two have no
# element in common, so that cannot matter. Can it?

# %%
import ctypes

import torch
import torch.nn.functional as F
from torch import nn

from stridewise import measure, show, trace
from stridewise.props import (
    best_device,
    best_time,
    expect_error,
    plot_bars,
    plot_lines,
    sample_image,
    show_images,
)

w = torch.ones(4, requires_grad=True)
h = w * 3
left, right = h[:2], h[2:]

loss = (left * left).sum()
right.zero_()

show(left, right)
with expect_error():
    loss.backward()

# %% [markdown] section="gradients"
# Nine chapters gave you the rules. In real code they meet autograd, layers that you did not write,
# and hardware. By the end of this chapter you will be able to explain and mend an in-place error,
# find every copy in a model, say what a layout costs in time, and fit an attention layer into a
# memory budget. It takes about 45 minutes.
#
# ## Gradients go back to their slots
#
# Each element of a view *is* an element of its base, so its gradient belongs to that element. The
# backward pass of any view follows the address formula in reverse. A slot that was read once gets
# its gradient, a slot that was never read gets 0, and (as with `expand` and `unfold`) a slot that
# was read several times gets the sum.
#
# **Predict** where the weights 1 to 6 end up in `x.grad`.


# %%
def layout(t):
    print(f"shape {tuple(t.shape)}, strides {t.stride()}, offset {t.storage_offset()}")


x = torch.zeros(4, 6, requires_grad=True)
weights = torch.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])

(x[1:3, ::2].t() * weights).sum().backward()
show_images({"weights on x[1:3, ::2].t()": weights, "x.grad": x.grad})

# %% [markdown]
# A write through a view is recorded too, in the history of the base. An element that was
# overwritten no longer depends on what it held before.

# %%
w = torch.ones(4, requires_grad=True)
h = w * 3
h[2:] = 0
h.sum().backward()
w.grad

# %% [markdown] section="versions"
# So views, and even writes to them, are no trouble in themselves. The opening error has another
# cause.
#
# ## Saved tensors and the version counter
#
# The derivative of `left * left` is `2 * left`, so the backward pass needs those values. Autograd
# does not copy them. It **saves** the tensor, which is to say an alias of it, and hopes that nobody
# writes there in the meantime.
#
# To check that hope, a base and all its views share one **version counter**. Every in-place
# operation adds 1 to it. **Predict** the three lines.

# %%
h = w * 3
left, right = h[:2], h[2:]
print(h._version, left._version, right._version)

right.zero_()
print(h._version, left._version, right._version)

h.detach().add_(1)
print(h._version, left._version, right._version)

# %% [markdown]
# That is the opening error: `left` was saved at version 0, and found at version 1. The counter does
# not know *which* slots were written. In chapter 1's terms it tests for a shared storage, not for
# overlap, and so it errs on the safe side.
#
# **True or false?** An in-place operation between the forward and the backward pass is an error.

# %%
operations = {
    "h + 1": lambda h: h + 1,
    "h * h": lambda h: h * h,
    "h.exp()": lambda h: h.exp(),
    "h.softmax(0)": lambda h: h.softmax(0),
}


def after_writing_to(which, operation):
    h = w * 3
    result = operation(h)
    loss = result.sum()
    {"input": h, "result": result}[which].mul_(2)
    try:
        loss.backward()
    except RuntimeError:
        return "raises"
    return "fine"


for name, operation in operations.items():
    outcomes = (f"{which}: {after_writing_to(which, operation):8}" for which in ("input", "result"))
    print(f"{name:14}", *outcomes)

# %% [markdown]
# False. It is an error only if the tensor was saved, and the derivative tells you which one is. A sum
# needs nothing. A product needs its inputs. The derivatives of `exp` and `softmax` are made from
# their *results*. The cure is to write out of place, or to write to a `clone()`.
#
# **Find the bug.** Somebody met that error, and found a way to make it go away. The gradient of
# $(3w)^2$ at $w = 1$ is 18.

# %%
w = torch.ones(2, requires_grad=True)
h = w * 3
loss = (h * h).sum()

h.data.clamp_(max=1)
loss.backward()
w.grad

# %% [markdown]
# `.data` is an alias with a counter of its own. The write still landed in the saved slots, the check
# passed, and the gradient was computed from the wrong numbers. `detach()` shares the counter, as you
# saw, which is why it is the one to use. NumPy knows nothing of counters at all:

# %%
h.detach().numpy()[0] = 5
print(h.tolist(), "at version", h._version)

# %% [markdown]
# Two more in-place errors come at once, without waiting for `backward`. A parameter is a **leaf**: it
# has no history in which a write could be recorded, and nor can its views have one. To initialise or
# update it, switch recording off.

# %%
with expect_error():
    w[:1].zero_()

with torch.no_grad():
    w[:1].zero_()
w

# %% [markdown]
# And `chunk`, `split` and `unbind` record one step for all their pieces, which autograd will not
# rewrite for just one of them. A slice of the same elements has a step of its own.

# %%
qkv = torch.ones(6, requires_grad=True) * 2

q, k, v = qkv.chunk(3)
with expect_error():
    q *= 0.5

q = qkv[:2]
q *= 0.5
qkv.tolist()

# %% [markdown] section="finding"
# ## Finding copies
#
# Here is an attention layer that packs its heads with `contiguous()`, as many do. The packing and the
# middle step are arguments, so that we can change them.


# %%
def by_matmul(q, k, v):
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(64, 3 * 64)

    def forward(self, x, attend, pack):
        qkv = self.qkv(x).unflatten(-1, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        if pack:
            qkv = qkv.contiguous()
        heads = attend(*qkv)
        return heads.transpose(1, 2).flatten(2)


torch.manual_seed(0)
layer, tokens = Attention().requires_grad_(False), torch.randn(2, 100, 64)

# %% [markdown]
# `trace` works on a whole model. Its `copies` are the steps that duplicated existing values.


# %%
def list_copies(attend, pack):
    with trace() as steps:
        result = layer(tokens, attend, pack)
    for step in steps.copies:
        print(f"{step.name:11}{step.copied:>8,} bytes   {step.source}")
    print(f"{'in all':11}{steps.copied:>8,} bytes")
    return result


first = list_copies(by_matmul, pack=True)

# %% [markdown]
# The first copy looks needless, since `@` accepts any layout. **Predict** the total without it.

# %%
second = list_copies(by_matmul, pack=False)

# %% [markdown]
# The same. `matmul` merges the batch axes B and H into one, with a `reshape`. Here the merge rule
# fails, so it copies. Deleting a `contiguous()` often only moves the copy, which is why you measure.
# To be rid of it you need an operation that reads the strides as they are.

# %%
third = list_copies(F.scaled_dot_product_attention, pack=False)
print("the same result:", torch.allclose(first, third, atol=1e-5))

# %% [markdown]
# No copy is left. This one even stores its result token by token, so that the heads merge for free.
#
# `trace` has a blind spot. It sees what each operation returns, and not the scratch memory that a
# kernel uses inside. `measure` asks torch's allocator, and so sees every block of memory.


# %%
def compare_tools(name, function):
    with trace() as steps:
        function()
    with measure() as memory:
        function()
    hidden = sum(block.size for block in memory.allocations if block.is_copy)
    print(f"{name:20} bytes copied: {steps.copied} in the trace, {hidden:,} measured")


m = torch.ones(200, 200)
windows = torch.ones(399).unfold(0, 200, 1)

compare_tools("m.softmax(-1)", lambda: m.softmax(-1))
compare_tools("m.t().softmax(-1)", lambda: m.t().softmax(-1))
compare_tools("m.t() @ m", lambda: m.t() @ m)
compare_tools("windows @ m", lambda: windows @ m)

# %% [markdown] section="locality"
# `softmax` packs its input first. A matrix product takes a transpose as it is, but packs chapter 7's
# overlapping windows. So a view is free to *make*, and whether it is free to *use* is up to the next
# operation. Put a whole training step in `measure`, and it shows the peak and what holds it.
#
# ## Locality
#
# Even without a copy, a layout has a price. A processor never fetches one number from memory. It
# fetches a **cache line**, typically 64 bytes, which is 16 floats. Neighbours come for free, and
# whatever you skip is fetched all the same.
#
# The address formula says how many lines a tensor touches. **Predict** the count for 4,096 floats at
# a stride of 1, of 4, of 16 and of 64.

# %%
strides = [1, 2, 4, 8, 16, 32, 64]

for stride in strides:
    lines = {i * stride * 4 // 64 for i in range(4096)}
    print(f"stride {stride:2}: {len(lines):5} lines")

# %% [markdown]
# From a stride of 16 on, each element costs a whole line. Now add up the same number of elements at
# each of those strides, against the clock.

# %% tags=["nbval-ignore-output"]
count = 2**17
memory = torch.ones(count * max(strides))
views = [memory[: count * stride : stride] for stride in strides]

plot_lines(
    strides,
    {
        "strided": [best_time(view.sum, 20) for view in views],
        "a packed clone": [best_time(view.clone().sum, 20) for view in views],
    },
    "stride",
    "ms to add 131,072 floats",
    log=True,
)

# %% [markdown]
# The additions are the same at every point, and only the addresses differ. The exact curve depends on
# your processor. Memory is not the only cause: packed floats can also be added several to an
# instruction.
#
# **True or false?** Operations on a non-contiguous tensor are slow.


# %% tags=["nbval-ignore-output"]
def time_layouts(device):
    a, b = torch.ones(2, 1024, 1024, device=device)
    cases = {
        "a.sum()": lambda: a.sum(),
        "a.t().sum()": lambda: a.t().sum(),
        "a + b": lambda: a + b,
        "a.t() + b.t()": lambda: a.t() + b.t(),
        "a + b.t()": lambda: a + b.t(),
        "b.t().contiguous()": lambda: b.t().contiguous(),
    }
    times = {name: best_time(case, 20) for name, case in cases.items()}
    plot_bars(times, "ms", f"1024 by 1024 floats, on {device}")


time_layouts("cpu")

# %% [markdown] section="gpu"
# Not as such. Torch is free to visit the elements in any order, and it picks the order of the
# storage. So a transpose alone costs about nothing. What costs is *disagreement*: in `a + b.t()`, any
# order that suits one input jumps through the other.
#
# `contiguous()` has to settle the same disagreement, between what it reads and what it writes, so it
# is never free. Whether it pays for itself is in the last two bars, and depends on your machine.
#
# > Pack a tensor when a measurement tells you to, not by habit.
#
# ## The same rules on a GPU
#
# Shape, strides and offset are a few integers, and the storage is a row of slots wherever it lives.
# This cell uses a GPU if you have one. The rules that predict its output do not mention the device.

# %%
device = best_device()
there = torch.arange(24.0, device=device).view(4, 6)

layout(there[1:, ::2].t())
layout(there[0].expand(3, 6))
with expect_error():
    there.t().view(24)

# %% [markdown]
# What is new is the journey. Moving a tensor to another device has to copy it, and the copy is laid
# out as a `clone()` would be. (`copy=True` makes it copy even if you have only a CPU.)
#
# **Predict** the strides and the bytes on arrival.

# %%
here = torch.arange(24.0).view(4, 6)
sent = {"transposed": here.t(), "stepped": here[:, ::2], "expanded": here[0].expand(1000, 6)}

for name, view in sent.items():
    arrived = view.to(device, copy=True)
    print(f"{name:11} strides {arrived.stride()}, {arrived.untyped_storage().nbytes():,} bytes")

# %% [markdown]
# The order survives, the gaps do not, and stride 0 is written out in full. So move the small tensor
# first, and `expand` or `unfold` it there. Views that shared a storage also arrive as strangers.
#
# That makes for a bug which only a GPU shows. Where there is nothing to move, `to` returns the tensor
# itself. A write to the result then reaches the original on your laptop, and not on the server.

# %%
print(here.to("cpu") is here, here.to(device, copy=True) is here)

# %% [markdown]
# The rules carry over, but timings do not, so measure on the device that you will use. A GPU works
# while Python goes on, and `best_time` waits for it before it stops the clock. Without one, this
# repeats the plot above.

# %% tags=["nbval-ignore-output"]
time_layouts(device)

# %% [markdown] section="clinic"
# ## A clinic
#
# Four cases, each of a kind that people have really hit. Make your diagnosis before you read on. The
# method is always the same: print the layout, and apply the rule.
#
# ### The export that scrambles
#
# **Find the bug.** This hands a tensor to a C library, or writes it to a file, as a pointer and a
# length. It worked until somebody switched the model to channels_last.


# %%
def export(t):
    return bytearray(ctypes.string_at(t.data_ptr(), t.nbytes))


def load(data, shape):
    return torch.frombuffer(data, dtype=torch.float32).view(shape)


before = sample_image()[None]
after = before.contiguous(memory_format=torch.channels_last)

show_images(
    {
        "row-major": load(export(before), before.shape)[0],
        "channels_last": load(export(after), after.shape)[0],
        "packed again first": load(export(after.contiguous()), after.shape)[0],
    }
)

# %% [markdown]
# A pointer carries no strides, so the reader assumed row-major ones. This is where `contiguous()`
# belongs: at the border with code that does not know the address formula. It is also why some
# checkpoint formats refuse a non-contiguous weight.
#
# ### Contiguous, and refused anyway
#
# **Find the bug.** A checksum reads a tensor as bytes, and it does call `contiguous()`. It fails only
# when the batch holds one sample.


# %%
def checksum(columns):
    return columns.contiguous().view(torch.uint8).sum().item()


print(checksum(torch.ones(2, 5).t()))
with expect_error():
    checksum(torch.ones(1, 5).t())

# %% [markdown]
# Look at what `contiguous()` returned.

# %%
one = torch.ones(1, 5).t()
layout(one.contiguous())
layout(one.clone(memory_format=torch.contiguous_format))

# %% [markdown]
# The last axis has size 1, so the tensor counts as contiguous and is handed back with its stride of 5.
# But `view(dtype)`, like many hand-written kernels, tests `stride(-1) == 1` to the letter. A clone in
# the contiguous format has textbook strides on every axis.
#
# ### The batch of one that changes format
#
# **Find the bug.** A server takes one image out of a channels_last batch, and gives it its batch axis
# back. Same values, same addresses, and yet the layers after it switch to row-major.

# %%
batch = torch.ones(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
kernel = torch.ones(5, 3, 3, 3)

for name, image in {"batch[:1]": batch[:1], "batch[0][None]": batch[0][None]}.items():
    print(f"{name:15} strides {image.stride()!s:15} output {F.conv2d(image, kernel).stride()}")

# %% [markdown]
# A tensor has no field that says "channels_last". Each operation guesses the format from the order of
# the strides, and the guess looks at size-1 axes too. `[None]` had to invent a batch stride, and its
# choice no longer looks outermost. No value is wrong, but the format that you chose is gone. Slice
# with `[:1]`, so that the axis never goes away.
#
# ### The backward pass that depends on the next line
#
# **Find the bug.** This custom function passes its input on, and clips the norm of each sample's
# gradient. Its author made sure that the input is contiguous.


# %%
class ClipGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.contiguous().clone()

    @staticmethod
    def backward(ctx, grad):
        print("the gradient has strides", grad.stride())
        rows = grad.view(len(grad), -1)
        return (rows / rows.norm(dim=1, keepdim=True).clamp(min=1)).view(grad.shape)


x = torch.ones(2, 3, 4, requires_grad=True)

ClipGradient.apply(x).sum().backward()
with expect_error():
    (ClipGradient.apply(x).mT * torch.ones(2, 4, 3)).sum().backward()

# %% [markdown] section="capstone"
# The layout of a gradient is chosen by whatever comes *after* you. The backward pass of `sum` is an
# `expand`, whose strides of 0 happen to merge, so the usual test passes. That of a transpose is a
# transpose. In `backward`, use `reshape`, and never write into the gradient that you were given.
#
# ## Capstone: a vision transformer on a budget
#
# A vision transformer cuts an image into patches, projects each to a token of `D` features, and lets
# the tokens attend to each other. In *windowed* attention the grid of tokens is tiled with squares, and
# a token sees only its own square. Our budget for one image is 2 MB, temporaries included.
#
# First the input. Chapter 7's two unfolds make the patches, a move puts each patch's own axes last,
# and merging those copies the image once.

# %%
P, D, SIDE = 4, 32, 8  # a patch's side in pixels, a token's features, a window's side in tokens
projection = torch.randn(D, 3 * P * P) / 4


def embed(image):
    patches = image.unfold(1, P, P).unfold(2, P, P).permute(1, 2, 0, 3, 4)
    return patches.flatten(2) @ projection.t()


image = sample_image()
with trace() as steps:
    grid = embed(image)
print(tuple(grid.shape), f"{steps.allocated / 1e6:.2f} MB")

# %% [markdown]
# Now a first draft of the attention, with one head, and with each token as its own query, key and
# value. It follows the definition: score every pair, then mask the pairs from different windows. A
# draft that is plainly right is worth keeping, as the test for the clever version.


# %%
def masked_attention(grid):
    rows, columns, _ = grid.shape
    window = torch.arange(rows)[:, None] // SIDE * columns + torch.arange(columns) // SIDE
    apart = window.view(-1, 1) != window.view(1, -1)
    tokens = grid.flatten(0, 1)
    scores = (tokens @ tokens.t() / D**0.5).masked_fill(apart, -torch.inf)
    return (scores.softmax(-1) @ tokens).view(grid.shape)


with trace() as steps:
    draft = masked_attention(embed(image))

print(f"{steps.allocated / 1e6:.1f} MB, most of it here:")
for step in steps.steps:
    if step.allocated > 500_000:
        print(f"  {step.allocated / 1e6:.1f} MB  shape {step.layout.shape}")

# %% [markdown]
# Five times over budget. There are 768 tokens, so one (768, 768) matrix of floats breaks it, and
# 11 of every 12 scores are computed only to be masked.
#
# The way out is a layout. If the windows are a *batch* axis, tokens of different windows never meet,
# and no mask is needed. We want (windows, tokens in a window, D).
#
# **Find the bug.** Try it on pixels, where we can see it. Both lines claim to give the second window of
# 32 by 32 pixels in the second row.

# %%
pixels = image.permute(1, 2, 0).contiguous()  # (H, W, 3), like the grid of tokens

regrouped = pixels.view(12, 32, 32, 3)
moved = pixels.view(3, 32, 4, 32, 3).transpose(1, 2).flatten(0, 1)

show_images(
    {
        "the image": image,
        "view": regrouped[5].permute(2, 0, 1),
        "cut, move, merge": moved[5].permute(2, 0, 1),
    }
)

# %% [markdown]
# It is chapter 2's bug for the last time. The axis that counts windows across has to pass the axis of
# rows within a window, and `view` moves nothing. *Cut* both axes, *move* the middle two past each
# other, and *merge*. The way back is the same three steps in reverse.


# %%
def windowed_attention(grid):
    rows, columns, _ = grid.shape
    squares = grid.view(rows // SIDE, SIDE, columns // SIDE, SIDE, D).transpose(1, 2)
    tokens = squares.reshape(-1, SIDE * SIDE, D)
    mixed = by_matmul(tokens, tokens, tokens)
    return mixed.view(squares.shape).transpose(1, 2).reshape(grid.shape)


with trace() as steps:
    lean = windowed_attention(embed(image))

print(f"{steps.allocated / 1e6:.1f} MB, and {len(steps.copies)} copies")
print("the same result:", torch.allclose(lean, draft, atol=1e-4))

# %% [markdown]
# Within budget. You could have named the three copies without running anything: the patches, the
# windows, and the way back. Each merges two axes that a move has just brought together.
#
# The gap widens with the image. The draft grows with the square of the number of tokens, and the
# windows only in proportion to it.


# %%
def megabytes(attention, side):
    image = sample_image(side, side)
    with trace() as steps:
        attention(embed(image))
    return steps.allocated / 1e6


sides = [32, 64, 96, 128, 160]
costs = {
    attention.__name__: [megabytes(attention, side) for side in sides]
    for attention in (masked_attention, windowed_attention)
}
plot_lines([(side // P) ** 2 for side in sides], costs, "tokens", "MB allocated")
print({name: f"{cost[-1]:.0f} MB at the largest" for name, cost in costs.items()})

# %% [markdown]
# The last two exercises finish the job, with a batch, a class token, several heads, and inputs in any
# layout.
#
# ## Recap
#
# | Symptom | Cause | Cure |
# |---|---|---|
# | "modified by an inplace operation" | a write to a saved tensor, or to any view of its base | write out of place, or to a clone; never through `.data` |
# | an in-place error on a leaf or its view | a parameter has no history to record it in | `torch.no_grad()` |
# | an in-place error on a piece of `chunk` | one recorded step for several views | a slice, or out of place |
# | more memory than the shapes explain | a lazy copy, perhaps inside `matmul` or a kernel | `trace`, then `measure` |
# | slow, though nothing is copied | long strides, or inputs stored in different orders | pack once, if it measures faster |
# | garbage outside torch | a pointer without its strides | `contiguous()` at the border |
# | fails only for a batch of one | code that reads the stride of a size-1 axis | keep the axis, or clone in the format that you need |
# | `view` fails only in `backward` | a gradient may have any layout | `reshape` |
#
# The whole course comes down to three questions, to ask of any line of tensor code:
#
# 1. Which slot does each element of the result stand for? The right shape proves nothing.
# 2. Can an offset and strides reach those slots? If so it can be a view, and if not it is a copy.
# 3. Who else is looking at those slots, autograd included?
#
# Now do [the exercises](../exercises/10_layout_in_practice/10_layout_in_practice.ipynb). After that,
# keep [the cheat sheet](cheat-sheet.md) at hand, and run `trace` on a model of your own.
