# %% [markdown]
# # 8. Fold
#
# Large images are often processed in overlapping patches: take them apart with `F.unfold`, work on
# each patch, and put them together with `F.fold`. Let us leave out the work, and go straight there
# and back. We show the result at a quarter of its brightness, or much of it would be white.

# %%
import torch
import torch.nn.functional as F

from stridewise import explain_view, show, trace
from stridewise.props import (
    best_device,
    best_time,
    expect_error,
    plot_bars,
    plot_lines,
    sample_image,
    show_images,
)

photo = sample_image()[None]  # (1, 3, 96, 128)

cols = F.unfold(photo, 32, stride=20)
back = F.fold(cols, (96, 128), 32, stride=20)
show_images({"photo": photo[0], "fold(unfold(photo)) / 4": back[0] / 4})

# %% [markdown] section="columns"
# A tartan, with black strips down the right and along the bottom. `F.fold` is not the inverse of
# `F.unfold`, and it is right not to be.
#
# By the end of this chapter you will be able to read the columns that `F.unfold` returns, write a
# convolution as one matrix product, rebuild an image or a sound from overlapping pieces without
# seams, and say why fold sums. It takes about 40 minutes.
#
# ## Patches as columns
#
# Torch has two things called unfold. Chapter 7 was about the *method*, `Tensor.unfold`. The
# *function* `F.unfold`, and its layer `nn.Unfold`, take a batch of images (N, C, H, W), and write
# each patch out as one column of a matrix. Elsewhere this is known as **im2col**, image to columns.
#
# **Predict** how many 2 by 2 patches fit in a 3 by 4 image, and what the first column holds.


# %%
def layout(t):
    print(f"shape {tuple(t.shape)}, strides {t.stride()}, offset {t.storage_offset()}")


tiny = torch.arange(12.0).view(1, 1, 3, 4)
show_images({"the image": tiny[0, 0], "F.unfold(image, 2)": F.unfold(tiny, 2)[0]})

# %% [markdown]
# Read down a column, and you read one patch row by row. Read along a row, and you see the same
# corner of every patch. With more channels, each column goes on with the same patch of the next
# channel. So the result has three axes, two of which are several in disguise:
#
# $$(N,\quad \underbrace{C \cdot k \cdot k}_{\text{channel},\ i,\ j},\quad
# \underbrace{L}_{\text{patch row},\ \text{patch column}})$$
#
# **True or false?** `F.unfold` is a view, like `Tensor.unfold`.

# %%
x = torch.arange(24.0).view(1, 2, 3, 4)

with trace() as steps:
    by_function = F.unfold(x, 2)
    patches = x.unfold(2, 2, 1).unfold(3, 2, 1)
    moved = patches.permute(0, 1, 4, 5, 2, 3)
    by_method = moved.reshape(1, 8, 6)

print("equal:", torch.equal(by_function, by_method))
steps

# %% [markdown]
# False. `F.unfold` amounts to two unfolds, a `permute` and a `reshape`, and the `reshape` has to copy.
# Merging even the rows of a single patch fails, because the rest of the image lies between them.

# %%
explain_view(patches[0, 0, 0, 0], (4,))

# %% [markdown]
# In return for the copy, the function can do what a view cannot: add `padding`, which is zeros on
# all four sides. It also offers `dilation`, the distance between the pixels of one patch. The count
# formula of chapter 7 still holds on each axis, with a length of $H + 2 \cdot \text{padding}$ and a
# size of $\text{dilation} \cdot (k - 1) + 1$.
#
# **Predict** the first column, and the number of columns, for each call.

# %%
for options in ({"stride": 2}, {"padding": 1}, {"dilation": 2}):
    cols = F.unfold(tiny + 1, 2, **options)  # + 1, to tell the pixels from the padding
    print(f"{options}: {cols.shape[2]} columns, the first is {cols[0, :, 0].int().tolist()}")

# %% [markdown]
# Here `stride` is the step between patches, in pixels. It has nothing to do with a tensor's strides.
#
# **Find the bug.** Each line is meant to cut the photo into 24 · 32 = 768 patches of 4 by 4 pixels.

# %%
layout(F.unfold(photo, 4, 4))
layout(F.unfold(photo, 4))
layout(F.unfold(photo, 4, stride=4))

# %% [markdown] section="convolution"
# Only the last line does. The third argument of `F.unfold` is the dilation, not the step as it is in
# the method, and the step is 1 unless you say otherwise. Always pass `stride=` by name.
#
# ## A convolution is one matrix product
#
# One output of a convolution is the dot product of a filter with a patch. A weight has the shape
# (O, C, k, k), so a flattened filter runs through (channel, $i$, $j$), exactly as a column does. All
# filters against all patches is then a single product:
#
# $$(O,\ C k k)\ @\ (N,\ C k k,\ L) \;\to\; (N,\ O,\ L)$$
#
# Here are two filters that find edges, applied to all three colours alike.

# %%
sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
weight = torch.stack([sobel, sobel.t()])[:, None].expand(2, 3, 3, 3)

cols = F.unfold(photo, 3)
edges = (weight.flatten(1) @ cols).unflatten(2, (94, 126))

show_images({"filter 0: upright edges": edges[0, 0], "filter 1: level edges": edges[0, 1]})
print("the same as F.conv2d:", torch.allclose(edges, F.conv2d(photo, weight), atol=1e-4))

# %% [markdown]
# The positions come last in the product, in reading order. So they only have to be cut into rows,
# and no axis moves.
#
# **Find the bug.** This version treats the patches as tokens for a linear layer. The shape is right.

# %%
out = F.linear(cols.transpose(1, 2), weight.flatten(1))
layout(out)
show_images({"its 'filter 0'": out.view(1, 2, 94, 126)[0, 0]})

# %% [markdown]
# Now the product is (N, L, O), with the filters last. `view` interleaves the two filters' answers,
# and what it calls filter 0 is the top half of both. It needs a transpose first.
#
# What do the columns cost? At a step of 1, nearly every pixel lies in $k^2$ patches, and is copied
# that many times.

# %%
sizes = {"the image": photo.nbytes / 1000}
for k in (3, 5, 7):
    sizes[f"its columns, k = {k}"] = F.unfold(photo, k, padding=k // 2).nbytes / 1000
plot_bars(sizes, "kB")

# %% tags=["nbval-ignore-output"]
device = best_device()
batch = torch.ones(8, 16, 64, 64, device=device)
filters = torch.ones(16, 16, 3, 3, device=device)
times = {
    "F.conv2d": best_time(lambda: F.conv2d(batch, filters)),
    "F.unfold, then @": best_time(lambda: filters.flatten(1) @ F.unfold(batch, 3)),
    "F.unfold alone": best_time(lambda: F.unfold(batch, 3)),
}
plot_bars(times, "ms", f"8 images of 16 channels, 3 by 3 filters, on {device.type}")

# %% [markdown] section="pooling"
# See how much of the time goes into the copy, before anything is multiplied. `F.conv2d` need not make
# it: torch picks an algorithm for the device and the sizes. So use `F.conv2d` for a convolution, and
# columns to understand one, or for something that has no layer of its own.
#
# ## Pooling is a reduction over a column
#
# Pooling treats each channel by itself, so first cut the column back into (channel, pixel).
#
# **Predict** which of these two cuts gives max pooling.

# %%
cols = F.unfold(photo, 4, stride=4)  # (1, 3 * 16, 24 * 32)
first = cols.unflatten(1, (3, 16)).amax(2).unflatten(2, (24, 32))
second = cols.unflatten(1, (16, 3)).amax(1).unflatten(2, (24, 32))

show_images({"cut into (3, 16)": first[0], "cut into (16, 3)": second[0]})
print([torch.equal(pooled, F.max_pool2d(photo, 4)) for pooled in (first, second)])

# %% [markdown]
# The channel changes slowest down a column, so it is the outer axis of the cut. The other cut takes
# each maximum over all three colours, and washes them out.
#
# A mean is linear, so average pooling is a matrix product too, with a row of equal weights.

# %%
means = torch.full((16,), 1 / 16) @ cols.unflatten(1, (3, 16))
print(torch.allclose(means.unflatten(2, (24, 32)), F.avg_pool2d(photo, 4)))

# %% [markdown] section="sums"
# For a plain reduction you need no columns at all: `amax((-2, -1))` reads the view of chapter 7 as it
# is. Columns pay off when a patch has to be one axis, as it does for a product, a sort or a median.
#
# ## Fold sums the overlaps
#
# Going back, there is a decision to make. Here are three windows on a signal, and the slots that
# they came from.

# %%
show(windows=torch.arange(8).unfold(0, 3, 2))

# %% [markdown]
# Slots 2 and 4 each get two values back, and slot 7 gets none. `F.fold` has one rule for both cases:
# **start from zeros, and add each value to the place that it came from.**
#
# You have to tell it the size of the image, because the columns do not say what was dropped.
# **Predict** the result for a 5 by 5 image of ones, with 3 by 3 patches at strides of 1 and 2, and
# with 2 by 2 patches that only touch.


# %%
def round_trip(img, k, stride):
    return F.fold(F.unfold(img, k, stride=stride), img.shape[2:], k, stride=stride)


ones = torch.ones(1, 1, 5, 5)
settings = [(3, 1), (3, 2), (2, 2)]
show_images({f"k = {k}, stride = {s}": round_trip(ones, k, s)[0, 0] for k, s in settings})

# %% [markdown]
# Each pixel comes back multiplied by its **count**, the number of patches that it lies in. That
# disposes of two popular beliefs. It is the interior that gets too bright, not the edges. And a
# stride equal to `k` does not always restore the image: the remainder comes back as 0.
#
# **True or false?** `fold` undoes `Tensor.unfold`.

# %%
patches = tiny.unfold(2, 2, 1).unfold(3, 2, 1)  # (N, C, patch row, patch column, i, j)

print("Tensor.fold exists:", hasattr(patches, "fold"))
with expect_error():
    F.fold(patches, (3, 4), 2)

# %% [markdown]
# False. There is no such method, and `F.fold` takes columns only. A `reshape` silences that error,
# and puts the values in the wrong places, because (i, j) has to come before the patch positions.

# %%
regrouped = F.fold(patches.reshape(1, 4, 6), (3, 4), 2)
moved = F.fold(patches.permute(0, 1, 4, 5, 2, 3).reshape(1, 4, 6), (3, 4), 2)
print("reshape only: ", torch.equal(regrouped, round_trip(tiny, 2, 1)))
print("permute first:", torch.equal(moved, round_trip(tiny, 2, 1)))

# %% [markdown] section="count"
# ## Dividing by the count
#
# The tartan of the opening is the count. Fold ones to get it, and divide.
#
# **True or false?** That always restores the image.

# %%
count = round_trip(torch.ones(1, 1, 96, 128), 32, 20)
mean = round_trip(photo, 32, 20) / count

show_images({"the count": count[0, 0], "sum / count, with NaN as black": mean[0].nan_to_num()})
print(f"{int(mean[0, 0].isnan().sum()):,} of {96 * 128:,} pixels are NaN")

# %% [markdown]
# False. The last 4 rows and 16 columns are the tails of chapter 7. They are in no patch, so they come
# out as 0 / 0. Dividing by `count.clamp(min=1)` makes them 0, which will not poison a loss, but they
# are still lost. To keep them, pad to an exact fit first, and crop afterwards.


# %%
def padded_to_fit(img, k, stride):
    height, width = img.shape[2:]
    return F.pad(img, (0, (k - width) % stride, 0, (k - height) % stride), mode="replicate")


padded = padded_to_fit(photo, 32, 20)
restored = round_trip(padded, 32, 20) / round_trip(torch.ones_like(padded), 32, 20)

layout(padded)
print("restored:", torch.allclose(restored[..., :96, :128], photo))

# %% [markdown]
# ## An image without seams
#
# So far the patches agreed wherever they overlapped. A model's patches do not. We imitate one by
# making each patch a little lighter or darker, at random.
#
# A plain mean then jumps wherever a patch begins or ends. The cure is a *weighted* mean, in which a
# patch's weight fades towards its edges. Fold the weighted patches, fold the weights, and divide. The
# count was the special case in which every weight is 1.


# %%
def blended(stride, weights):
    cols = F.unfold(photo, 32, stride=stride)
    torch.manual_seed(0)
    cols = cols + 0.3 * (torch.rand(cols.shape[2]) - 0.5)

    weights = weights.flatten().repeat(3)[None, :, None].expand_as(cols)
    total = F.fold(cols * weights, (96, 128), 32, stride=stride)
    return (total / F.fold(weights, (96, 128), 32, stride=stride))[0]


flat = torch.ones(32, 32)
fade = torch.sin(torch.pi * (torch.arange(32) + 0.5) / 32) ** 2
results = {
    "no overlap": blended(32, flat),
    "overlap, plain mean": blended(16, flat),
    "overlap, faded weights": blended(16, fade[:, None] * fade),
}
show_images(results)

# %% [markdown]
# The faint contours on the right come from saving the picture in 256 colours. A real seam is a jump
# in the error, so follow the error along one row of pixels.

# %%
errors = {name: (result - photo[0])[0, 40] for name, result in results.items()}
plot_lines(range(128), errors, "column", "error in row 40")
for name, error in errors.items():
    print(f"{name}: the largest jump is {error.diff().abs().max():.2f}")

# %% [markdown] section="overlap-add"
# The errors are still there, but they now change smoothly. Note the `+ 0.5`, which keeps every weight
# above 0. The outermost pixels lie in one patch only, and a weight of 0 there would be 0 / 0 again.
#
# ## Overlap-add
#
# In audio the same idea is called **overlap-add**. To `F.fold`, a signal is an image with one row,
# and a frame is a patch of 1 by `size`. Frames are usually rows, (count, size), so they need a
# transpose to become columns.
#
# Here are five Hann windows, each half a window after the last. **Predict** their sum.

# %%
size, hop, length = 64, 32, 192
frames = torch.hann_window(size).expand(5, size)

total = F.fold(frames.t(), (1, length), (1, size), stride=hop).flatten()

lines = {"the sum": total}
for n in (0, 1, 2):
    lines[f"frame {n}"] = F.pad(frames[n], (n * hop, length - size - n * hop))
plot_lines(range(length), lines, "sample", "weight")
print("1 between the ends:", torch.allclose(total[hop:-hop], torch.ones(1)))

# %% [markdown]
# As one frame fades out the next fades in, and they add up to 1. With this window and this hop there
# is nothing to divide by, except at the two ends.
#
# **Find the bug.** Chapter 6 offers what looks like a shorter way. `index` holds the position of every
# sample of every frame.

# %%
index = torch.arange(7).unfold(0, 3, 2)
frames = torch.ones(3, 3)

assigned = torch.zeros(7)
assigned[index] += frames
summed = torch.zeros(7).index_add_(0, index.flatten(), frames.flatten())

print("+=:        ", assigned.tolist())
print("index_add_:", summed.tolist())

# %% [markdown] section="gradient"
# With `+=`, an index that repeats counts once. `index_add_` sums, and is a fold for any pattern of
# indices.
#
# There is a more tempting shortcut still: `out.unfold(0, size, hop).add_(frames)`. That is arithmetic
# in place on overlapping windows, which chapter 7 called undefined. It may well pass your test. Do
# not use it.
#
# ## Fold is the gradient of unfold
#
# Why does fold sum? `F.unfold` only copies numbers, so it is a linear map, and has a matrix $U$ with
# a single 1 in each row. We can read that matrix off by feeding in one unit pixel at a time, and do
# the same for `F.fold`. Take a signal of 6, with windows of 3 at a step of 2.

# %%
unit_pixels = torch.eye(6).view(6, 1, 1, 6)
U = F.unfold(unit_pixels, (1, 3), stride=2).flatten(1).t()

unit_entries = torch.eye(6).view(6, 3, 2)
folding = F.fold(unit_entries, (1, 6), (1, 3), stride=2).flatten(1).t()

show_images({"unfold: U": U, "fold": folding, "fold after unfold": folding @ U})
print("fold is the transpose of U:", torch.equal(folding, U.t()))

# %% [markdown]
# Fold is not $U^{-1}$ but $U^\top$, which is also called the **adjoint**. Pixel 2 is copied twice, so
# its column of $U$ has two 1s, and its row of $U^\top$ sums two values. The round trip $U^\top U$ is a
# diagonal matrix, with the counts on its diagonal.
#
# Backpropagation through a linear map multiplies by its transpose. A pixel that went into four
# patches affects the loss four times, and its gradient is the sum of the four. So the gradient of
# unfold has to be fold.

# %%
torch.manual_seed(0)
img = torch.randn(2, 3, 9, 12, requires_grad=True)
cols = F.unfold(img, 3, stride=2)
upstream = torch.randn(cols.shape)

(cols * upstream).sum().backward()
print(torch.allclose(img.grad, F.fold(upstream, (9, 12), 3, stride=2), atol=1e-5))

# %% [markdown]
# The same goes for the method. **Predict** the gradient of the sum of all windows of 3, at a step
# of 1.

# %%
signal = torch.zeros(6, requires_grad=True)
signal.unfold(0, 3, 1).sum().backward()
signal.grad

# %% [markdown]
# It is the count once more. You met this rule in chapter 5, where the gradient of `expand` was a sum:
#
# > Whatever is read several times on the way forward is summed on the way back.
#
# It has a practical side. If you sum a loss over overlapping windows, the samples near the ends weigh
# less than those in the middle, and a dropped tail is never trained on at all.
#
# ## Recap
#
# | | `Tensor.unfold` | `F.unfold` | `F.fold` |
# |---|---|---|---|
# | Takes | any tensor, one axis at a time | images, (N, C, H, W) | columns, and the image's size |
# | Gives | one more axis, last | columns, (N, C·k·k, L) | images, (N, C, H, W) |
# | Memory | a view | a copy, about $(k / \text{stride})^2$ times the image | a new tensor |
# | The step | third argument, required | `stride=`, 1 by default | `stride=`, 1 by default |
# | Overlaps | share a slot | are copied | are summed |
# | Tails and gaps | are dropped | are dropped | come back as 0 |
#
# - A column runs through (channel, $i$, $j$), and the columns are in reading order.
# - A convolution is `weight.flatten(1) @ cols`.
# - `fold(unfold(x))` is `x` times the count. Divide by folded ones, and mind a count of 0.
# - Fold is the transpose of unfold, and so its gradient.
#
# Now do [the exercises](../exercises/08_fold/08_fold.ipynb). Then
# [chapter 9, as_strided](09_as_strided.ipynb) lets you choose the strides yourself.
