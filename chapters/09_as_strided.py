# %% [markdown]
# # 9. as_strided
#
# A series of ten days is split in two: seven to train on, and three that are kept back for the test.
# We mark the test days with 900s. Then we make a window for each training day, with a snippet that
# mentions only `train`.

# %%
import torch
import torch.nn.functional as F

from stridewise import explore, show, trace
from stridewise.props import expect_error, sample_image, show_images

days = torch.tensor([1, 2, 3, 4, 5, 6, 7, 901, 902, 903])
train, test = days[:7], days[7:]

train.as_strided((7, 3), (1, 1))

# %% [markdown] section="by-hand"
# The test set is in the training data, and nothing raised.
#
# `as_strided` lets you write down a shape, strides and an offset yourself. By the end of this chapter
# you will be able to rebuild every view of this course with it, make a few that have no name, and
# avoid its three traps. You will also know why you should seldom use it. It takes about 40 minutes.
#
# ## Every view by hand
#
# `x.as_strided(shape, strides, offset)` returns the tensor whose element $(i_0, i_1, \dots)$ is slot
#
# $$\text{offset} + i_0 \cdot \text{stride}_0 + i_1 \cdot \text{stride}_1 + \dots$$
#
# of the storage of `x`. It is the address formula, and nothing else.
#
# **Predict** the values of this view. Each value is the number of its slot.


# %%
def layout(t):
    print(f"shape {tuple(t.shape)}, strides {t.stride()}, offset {t.storage_offset()}")


x = torch.arange(24).view(4, 6)
y = x.as_strided((3, 2), (7, 2), 1)
show(y)

# %% [markdown]
# To get a view that you *want*, work in the other direction, in three steps.
#
# 1. Say which element of `x` each element of the result is, such as `out[i, j] = x[j, i]`.
# 2. Put those indices into the address formula of `x`, and collect the terms. The factor of each
#    index is its stride, and what is left over is the offset.
# 3. Choose sizes that keep every index inside `x`.
#
# With `down` and `across` for the strides of `x`, and `start` for its offset, that gives every view
# we have met. Cover the right-hand side, and **predict** each row.


# %%
def compare_by_hand(x):
    (down, across), start = x.stride(), x.storage_offset()
    rows = {
        "x[2]": (x[2], (6,), (across,), start + 2 * down),
        "x[1:3, ::2]": (x[1:3, ::2], (2, 3), (down, 2 * across), start + down),
        "x.t()": (x.t(), (6, 4), (across, down), start),
        "unflatten": (x.unflatten(1, (2, 3)), (4, 2, 3), (down, 3 * across, across), start),
        "diagonal(1)": (x.diagonal(1), (4,), (down + across,), start + across),
        "expand": (x.expand(5, 4, 6), (5, 4, 6), (0, down, across), start),
        "unfold": (x.unfold(0, 2, 2), (2, 6, 2), (2 * down, across, down), start),
    }
    for name, (named, shape, strides, offset) in rows.items():
        same = torch.equal(x.as_strided(shape, strides, offset), named)
        print(f"{name:<12} as_strided({shape}, {strides}, {offset})".ljust(55), same)


compare_by_hand(x)

# %% [markdown]
# We took `down`, `across` and `start` from the tensor, so the same formulas hold for any other 4 by 6
# matrix. Here is one that is cut from a transpose.

# %%
compare_by_hand(torch.arange(80).view(8, 10).t()[1:9:2, 2:])

# %% [markdown]
# Those formulas are all that the named views do for you. Most snippets skip them, and work the
# strides out from the shape.
#
# **Find the bug.** This transposes an image. It works on the whole picture, but not on a crop.


# %%
def transposed(img):
    channels, height, width = img.shape
    return img.as_strided((channels, width, height), (height * width, 1, width))


image = sample_image()
house = image[:, 16:86, 34:98]
show_images(
    {"transposed(image)": transposed(image), "house": house, "transposed(house)": transposed(house)}
)

# %% [markdown]
# The crop is 64 pixels wide, but its rows are still 128 slots apart. This is the first trap:
# **`as_strided` takes no notice of the shape and the strides of its input.** It goes straight to the
# storage. So always build your strides from `x.stride()`.
#
# That is also why strides cannot be carried over from NumPy, which counts them in bytes.

# %%
print("torch:", x.stride(), " NumPy:", x.numpy().strides)

# %% [markdown] section="offset"
# ## The offset is absolute
#
# **True or false?** Leaving the offset out is the same as passing 0.

# %%
tail = torch.arange(9)[5:]
show(left_out=tail.as_strided((2,), (1,)), zero=tail.as_strided((2,), (1,), 0))

# %% [markdown]
# False. An offset that you leave out is inherited from the input. One that you pass *replaces* it,
# and counts from the start of the storage. That is the second trap.
#
# **Find the bug.** This should return the last row of a matrix. It even uses the real strides.


# %%
def last_row(m):
    return m.as_strided((m.shape[1],), (m.stride(1),), (m.shape[0] - 1) * m.stride(0))


batch = torch.arange(18).view(3, 2, 3)
print([last_row(m).tolist() for m in batch])

# %% [markdown]
# Every sample gets the last row of sample 0. A test on one fresh tensor cannot notice, because its
# offset is 0. There are two remedies. Add `m.storage_offset()`. Or let a slice find the first element,
# and leave the offset out.

# %%
print([m.as_strided((3,), (1,), m.storage_offset() + m.stride(0)).tolist() for m in batch])
print([m[-1].as_strided((3,), (1,)).tolist() for m in batch])

# %% [markdown] section="bounds"
# ## The bounds are the storage's
#
# **True or false?** `as_strided` checks nothing, so it can read any memory at all.

# %%
with expect_error():
    days.as_strided((11,), (1,))
with expect_error():
    days.as_strided((3,), (-1,), 5)

# %% [markdown]
# False. Torch refuses negative strides. So the last element of a view is the one furthest on, in slot
#
# $$\text{offset} + (\text{size}_0 - 1) \cdot \text{stride}_0 +
# (\text{size}_1 - 1) \cdot \text{stride}_1 + \dots$$
#
# and torch checks that the **storage** has that slot. It does not check that the slot belongs to your
# tensor. That is the third trap, and the opening puzzle. The last window ended in slot 6 + 2 = 8.

# %%
show(train, windows=train.as_strided((7, 3), (1, 1)))

# %% [markdown]
# So the same call, on the same values, can leak or raise. It depends on where the tensor came from.

# %%
with expect_error():
    train.clone().as_strided((7, 3), (1, 1))

# %% [markdown]
# A write goes just as far as a read. **Predict** what happens to `test`.

# %%
train.as_strided((9,), (1,)).zero_()
test

# %% [markdown] section="overlap"
# ## When a view overlaps itself
#
# Nothing stops two indices from reaching one slot. `expand` and `unfold` both rely on that, and it is
# harmless as long as you only read. Arithmetic in place on such a view is undefined, as in chapter 7,
# so with strides of your own you need to know whether it overlaps.
#
# **Predict** which of these do. The test is exact: lay the view over slot numbers, and count the
# different ones.

# %%
for shape, strides in [((3, 3), (1, 1)), ((2, 2), (5, 5)), ((3, 3), (2, 3)), ((4, 3), (2, 3))]:
    slots = torch.arange(20).as_strided(shape, strides)
    print(f"{shape}, {strides}: {slots.numel():>2} elements in {len(slots.unique()):>2} slots")

# %% [markdown]
# No quick look at the strides settles it. None of them is 0. The second view has room to spare, and
# still overlaps. The last two have the *same* strides, and only the longer one overlaps, because three
# steps of 2 meet two steps of 3.

# %%
show(view=torch.arange(13).as_strided((4, 3), (2, 3)))

# %% [markdown]
# Torch does not attempt the exact test before a write, and lets this one through.

# %%
torch.zeros(13).as_strided((4, 3), (2, 3)).add_(1)
print("no error, and no promise about slot 6")

# %% [markdown] section="bands"
# > Treat a view with hand-made strides as read-only, unless you have shown that it does not overlap.
#
# ## Diagonals and bands
#
# Now for what the freedom buys. A diagonal has the stride `down + across`. Add a second axis that
# walks along the row, and you have a **band**: `out[i, j] = m[i, i + j]`, at
#
# $$i \cdot \text{down} + (i + j) \cdot \text{across} =
# i \cdot (\text{down} + \text{across}) + j \cdot \text{across}$$
#
# The band below does not overlap itself, because each of its rows stays within one row of the matrix.
# So we may write through it. This builds the matrix that takes second differences.

# %%
m = torch.zeros(4, 6, dtype=torch.int64)
down, across = m.stride()

band = m.as_strided((4, 3), (down + across, across))
band[:] = torch.tensor([1, -2, 1])
show(m, band)

# %% [markdown]
# Step 3 of the recipe matters here. **Predict** where the marks land if the matrix has only four
# columns, and we ask for three rows of the band.

# %%
m = torch.zeros(4, 4, dtype=torch.int64)
m.as_strided((3, 3), (5, 1)).fill_(1)
m

# %% [markdown]
# The third row of the band ran off the side, and came back in at `m[3, 0]`. A storage has no rows, so
# there was nothing to check.
#
# With the strides $(s, s)$ on a vector you get `out[i, j] = v[i + j]`, a **Hankel matrix**. It is
# constant along each anti-diagonal, and is our old friend, the windows at a step of 1.
#
# A **Toeplitz matrix** is constant along each diagonal instead: `out[i, j] = v[3 - i + j]`. The factor
# of $i$ is negative, so no such view exists. But read from the last row up it is the Hankel matrix,
# and `flip` makes the one copy.

# %%
v = torch.arange(7)
hankel = v.as_strided((4, 4), (v.stride(0), v.stride(0)))

show_images({"Hankel: a view": hankel, "Toeplitz: its flip": hankel.flip(0)})
print("the same as unfold:", torch.equal(hankel, v.unfold(0, 4, 1)))

# %% [markdown] section="dilated"
# ## Blocks, dilation and convolution
#
# Chapter 7 made patches with two unfolds and a `permute`. By hand it is one step, because you can list
# the axes in any order. For blocks of 48 by 64 pixels we want
# `out[y, x, c, i, j] = image[c, 48 * y + i, 64 * x + j]`.

# %%
channel, down, across = image.stride()
blocks = image.as_strided((2, 2, 3, 48, 64), (48 * down, 64 * across, channel, down, across))
show_images({f"blocks[{r}, {c}]": blocks[r, c] for r in range(2) for c in range(2)})

# %% [markdown]
# Each axis of the image has become two: one between patches, and one within a patch. Multiply the
# stride *within* a patch, and the window skips pixels. That is **dilation**.
#
# **Predict** the strides for windows of 3 elements that are 3 apart, with a new window every 2.

# %%
signal = torch.arange(11)
dilated = signal.as_strided((3, 3), (2, 3))

print(dilated.tolist())
print("by name:", torch.equal(dilated, signal.unfold(0, 7, 2)[:, ::3]))

# %% [markdown]
# Such a window spans $3 \cdot (3 - 1) + 1 = 7$ elements, and that is the size to use in the count
# formula.
#
# Do the same on both axes of an image, and a convolution with any stride and dilation is one view and
# one sum of products.

# %%
torch.manual_seed(0)
weight = torch.randn(4, 3, 3, 3)
stride, dilation = 2, 3

rows, columns = ((length - 7) // stride + 1 for length in image.shape[1:])
with trace() as steps:
    strides = stride * down, stride * across, channel, dilation * down, dilation * across
    patches = image.as_strided((rows, columns, 3, 3, 3), strides)
    out = torch.einsum("yxcij,ocij->oyx", patches, weight)

built_in = F.conv2d(image, weight, stride=stride, dilation=dilation)
print("the same as F.conv2d:", torch.allclose(out, built_in, atol=1e-4))
print(f"the patches, if each element had a slot: {patches.nbytes:,} bytes")
print(f"copied by einsum on the way:             {steps.copied:,} bytes")

# %% [markdown] section="shift"
# The view was free, and then `einsum` copied every patch, to get a matrix that it could multiply. It
# made the columns of chapter 8 for itself. A clever view saves memory only if the next operation can
# read it as it is.
#
# ## The relative-position shift
#
# Some transformers give each query a score for every *distance* that a key might be at. With `T`
# tokens the distances run from $-(T - 1)$ to $T - 1$, so the scores have the shape (T, 2T − 1). But
# attention needs them by *key*: `out[i, j] = scores[i, T - 1 + j - i]`.
#
# Collect the terms:
#
# $$i \cdot \text{down} + (T - 1 + j - i) \cdot \text{across} =
# \underbrace{(T - 1) \cdot \text{across}}_{\text{joins the offset}} +
# i \cdot (\text{down} - \text{across}) + j \cdot \text{across}$$
#
# It is a band that leans the other way. To see it, we fill each column with its distance.
# **Predict** the main diagonal of the result.

# %%
T = 4
scores = torch.arange(1 - T, T).repeat(T, 1)
down, across = scores.stride()

shifted = scores[:, T - 1 :].as_strided((T, T), (down - across, across))
show(scores, shifted)

# %% [markdown]
# Each token is at distance 0 from itself. The obvious alternative is `gather`, which needs a tensor of
# indices and then copies. For 512 tokens:

# %%
T = 512
scores = torch.randn(T, 2 * T - 1)

with trace() as gathering:
    position = torch.arange(T)
    gathered = scores.gather(1, T - 1 + position - position[:, None])
with trace() as striding:
    shifted = scores[:, T - 1 :].as_strided((T, T), (2 * T - 2, 1))

print("equal:", torch.equal(gathered, shifted))
print(f"gather: {gathering.allocated:,} bytes, as_strided: {striding.allocated} bytes")

# %% [markdown] section="wrapper"
# This is the first stride in the course that is a *difference*, and a difference can be negative.
# If `scores` is stored column by column, `down` is smaller than `across`, and the view does not exist.
# The last exercise asks you to cope with that.
#
# ## A checked wrapper
#
# The three traps often end in the same way: the view includes a slot that is not the tensor's. We can
# test for that exactly. Number the slots of the storage, lay both the tensor and the view over those
# numbers, and compare.


# %%
def checked_as_strided(x, shape, strides, offset=0):
    """Like as_strided, but the offset counts from x, and the view has to stay inside x."""
    start = x.storage_offset() + offset
    slots = torch.arange(x.untyped_storage().nbytes() // x.element_size())
    own = slots.as_strided(x.shape, x.stride(), x.storage_offset())
    wanted = slots.as_strided(shape, strides, start)

    foreign = wanted[~torch.isin(wanted, own)].unique()
    if len(foreign):
        raise ValueError(f"{len(foreign)} slots are not part of x, from slot {int(foreign[0])} on")
    return x.as_strided(shape, strides, start)


train = torch.arange(1, 11)[:7]
print(checked_as_strided(train, (5, 3), (1, 1)).tolist())
with expect_error(ValueError):
    checked_as_strided(train, (7, 3), (1, 1))
with expect_error(ValueError):
    checked_as_strided(house, (3, 64, 70), (70 * 64, 1, 64))

# %% [markdown]
# It stops the leak, and the scrambled house too. It cannot know what you *meant*: the band that ran off
# the side stayed inside its matrix, and would pass. It also lists every slot, so it is a tool for tests.
# In the exercises you will write one that needs only arithmetic.
#
# ## When not to use it
#
# Nearly always. A named view reads the strides and the offset for you, checks its arguments against
# the tensor, and tells the next reader what you meant. Look how much of this chapter has a name after
# all.

# %%
m = torch.arange(24).view(4, 6)
band = m.unfold(1, 3, 1).diagonal().t()
print("band:   ", torch.equal(band, m.as_strided((4, 3), (7, 1))))

named = image.unfold(1, 7, 2).unfold(2, 7, 2)[..., ::3, ::3].permute(1, 2, 0, 3, 4)
print("dilated:", torch.equal(named, patches))

named = scores.flatten()[T - 1 : -1].view(T, -1)[:, :T]
print("shift:  ", torch.equal(named, shifted))

# %% [markdown]
# The last one is a view only because `scores` is contiguous. On another layout, `flatten` copies and
# the answer is still right. That is the real difference. When a named view meets a layout that you did
# not expect, you lose some speed, or get an error. When `as_strided` does, you get other numbers.
#
# If you do need it, test it as this course's checker would: on a slice, a transpose and a step, against
# a plain loop.
#
# ## Try it yourself
#
# In JupyterLab, type a shape, strides and an offset into the picture below. Can you get the
# anti-diagonal 5, 10, 15, 20? The four corners, as a 2 by 2 matrix?

# %%
explore(x)

# %% [markdown]
# ## Recap
#
# Here $d$ and $a$ are the strides down and across a matrix, and $s$ is the stride of a vector.
#
# | View | Element | Strides | Added to the offset |
# |---|---|---|---|
# | transpose | `x[j, i]` | $(a,\ d)$ | |
# | crop | `x[top + i, left + j]` | $(d,\ a)$ | $\text{top} \cdot d + \text{left} \cdot a$ |
# | band | `x[i, i + j]` | $(d + a,\ a)$ | |
# | relative shift | `x[i, T - 1 + j - i]` | $(d - a,\ a)$, if $d \ge a$ | $(T - 1) \cdot a$ |
# | Hankel matrix | `v[i + j]` | $(s,\ s)$ | |
# | dilated windows | `v[i * step + j * dilation]` | $(\text{step} \cdot s,\ \text{dilation} \cdot s)$ | |
#
# - The input's strides are ignored: build yours from `x.stride()`.
# - The offset is absolute: add `x.storage_offset()`, or leave it out.
# - The bounds are the storage's: keeping inside the tensor is your job.
# - No stride may be negative, and arithmetic in place on a view that overlaps is undefined.
#
# Now do [the exercises](../exercises/09_as_strided/09_as_strided.ipynb). Then
# [chapter 10, layout in practice](10_layout_in_practice.ipynb) takes all of this to real model code.
