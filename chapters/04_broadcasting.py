# %% [markdown]
# # 4. Broadcasting
#
# Here is the smallest model there is: it multiplies its input by one number, the slope. The data
# lie exactly on a line of slope 3. We try eleven slopes and plot the mean squared error of each.

# %%
import torch
import torch.nn.functional as F

from stridewise import explain_broadcast, show, trace
from stridewise.props import (
    best_time,
    expect_error,
    expect_warning,
    plot_bars,
    plot_lines,
    sample_image,
    show_images,
)

inputs = torch.linspace(-1, 1, 5)[:, None]  # five samples with one feature each
targets = torch.tensor([-3.0, -1.5, 0.0, 1.5, 3.0])


def loss(slope):
    predictions = slope * inputs
    return ((predictions - targets) ** 2).mean().item()


slopes = range(-5, 6)
plot_lines(slopes, {"loss": [loss(slope) for slope in slopes]}, "slope", "mean squared error")
print("best slope:", min(slopes, key=loss))
print("loss of the perfect model:", loss(3))

# %% [markdown] section="rule"
# The loss prefers a slope of 0, a model that ignores its input, and likes -3 as much as 3. Training
# would find that minimum smoothly. Nothing raises and nothing warns.
#
# By the end of this chapter you will be able to give the shape of any elementwise expression and
# the strides with which it reads its operands, build attention masks without a loop, and recognise
# the places where broadcasting goes wrong in silence. It takes about 40 minutes.
#
# ## Shapes line up on the right
#
# An elementwise operation, such as `+`, `*`, `<` or `torch.where`, needs one element of each
# operand for each element of its result. When the shapes differ, torch **broadcasts** them:
#
# 1. Write the shapes one above the other, with their *last* sizes in one column.
# 2. A missing size, on the left, counts as 1.
# 3. In each column, a 1 is stretched to the other size. Any other two sizes have to be equal.
#
# **Predict** the shape of a (2, 1, 4) tensor plus a (3, 1) tensor. `explain_broadcast` takes
# tensors or plain shapes. We come to its rows of strides in a moment.

# %%
explain_broadcast((2, 1, 4), (3, 1))

# %% [markdown]
# Both sides were stretched, each on its own axes.
#
# **True or false?** A matrix of 2 rows and a vector of 2 numbers can be added, a number to a row.

# %%
with expect_error():
    torch.ones(2, 3) + torch.ones(2)
explain_broadcast((2, 3), (2,))

# %% [markdown]
# False. Torch never looks for a size that matches. It goes by position alone, so a vector always
# meets the last axis.
#
# The rule has two corners. A size of 2 is not stretched to 4, although it divides it. And the result
# does not always have the larger size: a 1 gives way to any size, including 0.

# %%
with expect_error():
    torch.ones(4) + torch.ones(2)
print((torch.ones(3, 1) + torch.ones(0)).shape)

# %% [markdown] section="stride-zero"
# ## Broadcasting is a stride of 0
#
# Why can a size of 1 be stretched, and no other? Look at the address formula.
#
# $$\text{offset} + i_0 \cdot \text{stride}_0 + i_1 \cdot \text{stride}_1 + \dots$$
#
# To add one row to every row of a matrix, we want the same slots whatever $i_0$ is. So set
# $\text{stride}_0 = 0$, and that term vanishes. The axis can now have any size, and stepping along
# it goes nowhere. Stretching 2 to 4 would need the slots 0, 1, 0, 1, and no stride gives those.
#
# `torch.broadcast_tensors` returns the operands as an elementwise operation reads them.
# **Predict** the strides of both results.

# %%
column = torch.tensor([[10], [20], [30]])
row = torch.tensor([1, 2, 3, 4])

wide, tall = torch.broadcast_tensors(column, row)
show(wide, tall)

# %% [markdown]
# Each has twelve elements, on three slots and on four. They are views, like those of chapter 2, with
# one new feature: several indices lead to the same slot.
#
# **True or false?** To add a bias to a batch, torch first copies the bias once for each sample.

# %%
batch = torch.zeros(1000, 256)
bias = torch.ones(256)

with trace() as steps:
    shifted = batch + bias
steps

# %% [markdown]
# False. Those 1000 · 256 · 4 bytes are the result, and there is nothing else. The axes that are not
# stretched keep whatever stride they had, so this works on any layout. Here the operand is a column
# of a matrix, with stride 6.

# %%
x = torch.arange(24).view(4, 6)
_, stretched = torch.broadcast_tensors(torch.zeros(2, 4), x[:, 1])
show(stretched)

# %% [markdown] section="placing"
# ## Say which axis you mean
#
# Torch adds size-1 axes on the left for you. Those on the right you add yourself, with `None` or
# `unsqueeze`. There is a simple way to get them right: write the formula for one element, and give
# each operand a `None` for every index that it does not use.
#
# The outer product is $\text{out}[i, j] = u[i] \cdot v[j]$. So $u$ has no $j$, and $v$ has no $i$.

# %%
u = torch.tensor([1, 2, 3])
v = torch.tensor([1, 10, 100, 1000])

table = u[:, None] * v[None, :]
print(table)
print(torch.equal(table, torch.outer(u, v)))

# %% [markdown]
# The same method puts a vector on any axis of an image. With indices $[c, h, w]$, a gain for each
# colour uses only $c$, and a fade from top to bottom only $h$.
#
# **Predict** what each of the three products looks like.

# %%
image = sample_image()  # (3, 96, 128)
gains = torch.tensor([1.0, 0.7, 0.4])
down = torch.linspace(1, 0, 96)
across = torch.linspace(1, 0, 128)

show_images(
    {
        "gains[:, None, None]": image * gains[:, None, None],
        "down[:, None]": image * down[:, None],
        "across": image * across,
    }
)

# %% [markdown]
# **True or false?** A bias of shape (10, 1), added by mistake to a batch of shape (32, 10), is the
# kind of bug to fear.

# %%
misshapen = torch.arange(10.0)[:, None]

with expect_error():
    torch.zeros(32, 10) + misshapen
print((torch.zeros(10, 10) + misshapen)[0])

# %% [markdown] section="column"
# False. That one raises, and you mend it in a minute. Fear the batch that happens to have 10
# samples. There the sum succeeds, and sample 0 gets the bias of feature 0 on all its features.
#
# > Broadcasting goes wrong in silence when two sizes coincide, or when one of them is 1.
#
# ## A column against a vector
#
# Now for the opening puzzle. A model with one output gives (N, 1). Labels come as (N,).

# %%
predictions = 3 * inputs
explain_broadcast(predictions, targets)

# %% [markdown]
# The vector meets the last axis, which has size 1, so the shapes fit for every N. Here are the
# squared errors of the perfect model, as computed and as intended.

# %%
show_images(
    {
        "predictions - targets": (predictions - targets) ** 2,
        "predictions - targets[:, None]": (predictions - targets[:, None]) ** 2,
    }
)

# %% [markdown]
# The errors that we wanted are the zeros on the diagonal. The rest compare one sample's prediction
# with another sample's target. Each prediction is pulled towards *all* the targets, so the best
# that it can do is their mean. Then `mean()` turns the matrix into one number, and the evidence is
# gone.
#
# The built-in loss computes the same wrong number, but it does warn. Take that warning as an error.

# %%
with expect_warning():
    print(F.mse_loss(predictions, targets))
print(F.mse_loss(predictions.squeeze(1), targets))

# %% [markdown]
# Comparisons broadcast too. `(predicted == labels).float().mean()` has the same trap, and a perfect
# classifier then scores no better than chance.

# %%
labels = torch.tensor([0, 1, 1, 0])
predicted = labels[:, None]
print("accuracy:", (predicted == labels).float().mean().item())

# %% [markdown] section="keepdim"
# ## Reductions drop the axis that you need
#
# **Find the bug.** This should turn each row of counts into probabilities that add up to 1.

# %%
counts = torch.tensor([[1.0, 1.0, 2.0], [0.0, 5.0, 5.0], [10.0, 0.0, 10.0]])

probabilities = counts / counts.sum(1)
print(probabilities.sum(1))

# %% [markdown]
# `sum(1)` removes axis 1. The three row totals come back as a vector, and a vector meets the last
# axis. So *column* $j$ was divided by the total of *row* $j$. Only the square shape let it through.
#
# `keepdim=True` leaves a size-1 axis where the reduced one was. Each total is then stretched back
# over exactly the elements that it came from.

# %%
_, dropped = torch.broadcast_tensors(counts, counts.sum(1))
_, kept = torch.broadcast_tensors(counts, counts.sum(1, keepdim=True))
show(dropped, kept)
print((counts / counts.sum(1, keepdim=True)).sum(1))

# %% [markdown]
# Reducing the *first* axis works without `keepdim`, because broadcasting puts a 1 back on the left.
# That is how people come to believe that they do not need it. With it, any set of axes works. Here
# is each channel's mean over a batch of images.

# %%
images = torch.stack([image, image.flip(2)])
means = images.mean((0, 2, 3), keepdim=True)
print(means.shape, (images - means).shape)

# %% [markdown] section="in-place"
# ## In place, only one side may stretch
#
# `a += b` writes into the slots that `a` already has. So `b` may be stretched, but the broadcast
# shape has to be exactly `a`'s own.
#
# **Predict** which of these three work.

# %%
grid = torch.zeros(2, 3)
vector = torch.zeros(3)

grid += torch.tensor([1.0, 2.0, 3.0])
print(grid)
with expect_error():
    vector += grid
with expect_error():
    vector += grid[:1]

# %% [markdown]
# Even a leading 1 is refused, although the three numbers would fit. This strictness is useful:
# `predictions -= targets` would have caught the opening bug.

# %%
with expect_error():
    predictions -= targets

# %% [markdown]
# Assignment stretches its right-hand side in the same way. It is more lenient in one respect: it
# drops leading size-1 axes that it does not need.

# %%
grid[:, 1:] = torch.tensor([[7.0], [8.0]])
vector[:] = grid[:1]
print(grid)
print(vector)

# %% [markdown]
# The dtype follows the same logic as the shape. A new result takes a dtype that suits both
# operands, without a word. A result in place keeps the dtype of its target, and raises if that would
# mean storing floats as integers.

# %%
whole = torch.tensor([1, 2, 3])
doubles = torch.ones(3, dtype=torch.float64)

print((vector + doubles).dtype, vector.add_(doubles).dtype)
with expect_error():
    whole += vector

# %% [markdown] section="masks"
# ## Masks come from comparisons
#
# Sentences of different lengths are padded to one length T. Position $t$ of sample $b$ is real if
# $t < \text{lengths}[b]$. One side has no $b$ and the other no $t$: it is an outer product, with
# `<` for `*`.
#
# A language model also needs a **causal** mask, so that a query at position $q$ sees only the keys
# at $k \le q$. That compares the positions with themselves.

# %%
lengths = torch.tensor([5, 3, 2])
positions = torch.arange(5, device=lengths.device)

real = positions < lengths[:, None]  # [b, t]
causal = positions <= positions[:, None]  # [q, k]
show_images({"real": real, "causal": causal})

# %% [markdown]
# Note the `device=`. A tensor that you make from nothing is on the CPU unless you say otherwise, and
# your function should work wherever its arguments are.
#
# Attention scores have the indices $[b, h, q, k]$: sample, head, query and key. Padding hides
# *keys*, so `real` uses $b$ and $k$. `causal` uses the last two, and needs no `None`.
#
# **Predict** the shape of `allowed`.

# %%
allowed = real[:, None, None, :] & causal
print(allowed.shape)
show_images({f"sample {b}": allowed[b, 0] for b in range(3)})

# %% [markdown]
# The head axis stays at size 1, so one mask serves any number of heads. To apply it, set the hidden
# scores to minus infinity, which softmax turns into a weight of 0.
#
# **Find the bug.** We have three samples and three heads. Sample 2 has two real tokens, so each of
# its heads should give them half of its weight each.

# %%
scores = torch.zeros(3, 3, 5, 5)

weights = scores.masked_fill(~real[:, None], -torch.inf).softmax(-1)
print(weights[2, :, 0])

# %% [markdown]
# One `None` is missing. The mask is (B, 1, T), so its samples line up with the *heads*: head 0 of
# every sample got the padding of sample 0. A test with a batch of one passes, and most other batch
# sizes raise. This one does neither.

# %%
weights = scores.masked_fill(~real[:, None, None, :], -torch.inf).softmax(-1)
print(weights[2, :, 0])

# %% [markdown]
# **True or false?** -1e9 is a safe stand-in for minus infinity.

# %%
halves = torch.zeros(2, dtype=torch.float16)
hidden = torch.tensor([False, True])

with expect_error():
    halves.masked_fill(hidden, -1e9)
print(halves.masked_fill(hidden, torch.finfo(halves.dtype).min))

# %% [markdown]
# False: float16 ends at -65504. `torch.finfo(dtype).min` always fits. It also differs from minus
# infinity when a whole row is hidden, as for a sequence of length 0. Neither result means anything,
# but `nan` spreads to everything that it touches.

# %%
for fill in (-torch.inf, torch.finfo(torch.float32).min):
    print(torch.full((2,), fill).softmax(0))

# %% [markdown]
# That is also why multiplying by a mask is not the same as applying it. `torch.where` *chooses*,
# and broadcasts all three of its arguments.

# %%
losses = torch.tensor([2.0, torch.nan])
print("multiplied:", losses * ~hidden)
print("chosen:    ", torch.where(hidden, 0, losses))

# %% [markdown] section="door"
# ## Check shapes at the door
#
# Torch cannot know which axis you meant, but your function does. This one adds a bias of shape (D,)
# to the real tokens of a (B, T, D) batch, given a (B, T) mask. We call it with three wrong
# arguments. **Predict** how many of the calls raise.


# %%
def add_where_real(x, bias, mask):
    return x + mask[..., None] * bias


tokens = torch.zeros(3, 5, 4)
bias = torch.ones(4)

for fault, result in {
    "one sample's mask": add_where_real(tokens, bias, real[0]),
    "a bias of one number": add_where_real(tokens, bias[:1], real),
    "a float64 bias": add_where_real(tokens, bias.double(), real),
}.items():
    print(f"{fault}: {tuple(result.shape)}, {result.dtype}")

# %% [markdown]
# None. All three results even have the right shape, so checking the output would not help. Check
# the *inputs*, and compare whole shapes: "does it broadcast?" is the very test that lets these in.


# %%
def require_shape(name, tensor, shape):
    if tensor.shape != shape:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but has to be {tuple(shape)}")


with expect_error(ValueError):
    require_shape("mask", real[0], tokens.shape[:2])

# %% [markdown] section="memory"
# Such a check compares a few integers and reads no element. Put it where tensors arrive from other
# people's code, and broadcast freely behind it. Raise an exception rather than `assert`, which
# `python -O` removes.
#
# ## The result is real memory
#
# The operands are stretched for free. The result is not: it has a slot for every element.
#
# The squared distance between point $n$ and point $m$ is $\sum_d (a[n, d] - b[m, d])^2$, and our
# method turns that straight into code. The inputs below take 128,000 bytes each, and the result
# 1,000,000. **Predict** how much the line allocates.

# %%
torch.manual_seed(0)
a, b = torch.randn(500, 64), torch.randn(500, 64)


def by_differences(a, b):
    return ((a[:, None, :] - b[None, :, :]) ** 2).sum(-1)


with trace() as steps:
    by_differences(a, b)
steps

# %% [markdown]
# Two tensors of N · M · D elements, made only to be summed away. With 10,000 points a side and 512
# features, each of them would take 205 GB.
#
# When a broadcast is followed by a sum, look for a matrix product: it sums as it goes. Multiply the
# square out, and only the middle term involves both points.
#
# $$\sum_d (a_{nd} - b_{md})^2 = \sum_d a_{nd}^2 \;-\; 2 \sum_d a_{nd}\, b_{md} \;+\; \sum_d b_{md}^2$$


# %%
def by_product(a, b):
    return (a * a).sum(1)[:, None] - 2 * (a @ b.T) + (b * b).sum(1)


def megabytes(function, *arguments):
    with trace() as steps:
        function(*arguments)
    return steps.allocated / 1e6


print(torch.allclose(by_differences(a, b), by_product(a, b), rtol=1e-4))
methods = {"differences": by_differences, "matrix product": by_product}
plot_bars({name: megabytes(method, a, b) for name, method in methods.items()}, "MB", "Allocated")

# %% tags=["nbval-ignore-output"]
times = {name: best_time(lambda f=method: f(a, b), repeats=3) for name, method in methods.items()}
plot_bars(times, "ms", "Time for 500 by 500 distances")

# %% [markdown]
# Your times will differ, but writing and reading all that memory is slow on any machine.
#
# The short cut has a price. It subtracts large numbers that are nearly equal, so it loses precision
# for points that are close together and far from the origin. These two are 1 apart.

# %%
here, there = torch.tensor([[10_000.0]]), torch.tensor([[10_001.0]])
print("differences:   ", by_differences(here, there).item())
print("matrix product:", by_product(here, there).item())
print("centred first: ", by_product(here - 10_000, there - 10_000).item())

# %% [markdown]
# So subtract the data's mean first. When no algebra helps, loop over a few large slices of `a`. The
# total work is the same, but only one slice's differences exist at a time.
#
# ## Recap
#
# | You have | You want it on | Write |
# |---|---|---|
# | (M,) | the columns of (N, M) | `v` |
# | (N,) | the rows of (N, M) | `v[:, None]` |
# | (C,) | the channels of (N, C, H, W) | `v[:, None, None]` |
# | (B, T) | the tokens of (B, T, D) | `mask[:, :, None]` |
# | (B, T) | the keys of (B, heads, T, T) | `mask[:, None, None, :]` |
# | a reduction | the elements that it came from | `keepdim=True` |
#
# - Shapes line up on the right. A 1, or a missing axis, is stretched by giving it stride 0.
# - The operands are not copied, but the result is allocated in full.
# - In place, the target's shape and dtype do not change.
# - (N, 1) against (N,) is (N, N). Check shapes at the door, and test with sizes that all differ.
#
# Now do [the exercises](../exercises/04_broadcasting/04_broadcasting.ipynb). Then
# [chapter 5, expand against repeat](05_expand_vs_repeat.ipynb) puts stride 0 into your own hands,
# and shows what happens when you write to it.
