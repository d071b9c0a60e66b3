# %% [markdown]
# # 13. Dtypes and formats
#
# This mask has a million elements and takes 1 MB. We only want to know how many are true, so the
# result is a single number. What does it cost?

# %%
import struct

import torch
import torch.nn.functional as F
from torch import nn

from stridewise import ask, measure, show, trace
from stridewise.props import expect_error, plot_bars, sample_image, show_images

mask = torch.ones(1000, 1000, dtype=torch.bool)

with measure() as memory:
    mask.sum()
print(f"{memory.peak / 1e6:.0f} MB at the peak")

# %% [markdown] section="promotion"
# Eight times the mask, for a copy that no line of ours asked for. So far a slot was just a slot.
# This chapter is about what is in it. By the end you will be able to predict the dtype of a result
# and the copies made on the way to it, say what autocast saves and what it adds, read the same bytes
# in several ways, and keep a whole model in `channels_last`. It takes about 45 minutes.
#
# ## The dtype of a result
#
# Dtypes come in **kinds**: bool, then integer, then float (complex numbers aside). When two meet in
# an elementwise operation, torch **promotes** them to a common one. Here are some pairs of tensors.


# %%
def ones(dtype, *shape):
    return torch.ones(shape, dtype=dtype)


def name(dtype):
    return str(dtype).removeprefix("torch.")


dtypes = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.half, torch.bfloat16, torch.float]

print(" " * 8, *(f"{name(b):>8}" for b in dtypes))
for a in dtypes:
    print(f"{name(a):8}", *(f"{name((ones(a, 3) + ones(b, 3)).dtype):>8}" for b in dtypes))

# %% [markdown]
# The higher kind wins, however narrow: int64 and float16 give float16. Within a kind, the result is
# the smallest dtype that holds both. That is usually the wider of the two, but neither of uint8 and
# int8 holds the other, and nor does either of float16 and bfloat16.
#
# If that were all, `x * 2` would widen every small integer to int64. So within a kind there is a
# second order, of **forms**: a tensor with axes, then a 0-dim tensor, then a Python number. The lower
# form has no say. A Python number counts as bool, int64 or float32, and its value has no say
# either: added to a uint8 tensor, 300 is 44.
#
# > Compare the kinds. If they are the same, compare the forms. If those are too, hold both.
#
# **Predict** how many bytes an element of each product takes.

# %%
half, scales = ones(torch.float16, 4, 3), ones(torch.float32, 3)

with ask("13.forms") as question:
    products = {
        "half * scales[0]": half * scales[0],
        "half * scales[:1]": half * scales[:1],
        "half.byte() * 0.5": half.byte() * 0.5,
    }
    for code, product in products.items():
        print(f"{code:18} {name(product.dtype)}")
        question.typed(f"`{code}`", product.element_size())

# %% [markdown] tags=["why"]
# The first two are of one kind. `scales[0]` has no axes, so it has no say, while `scales[:1]` is the
# same number with an axis, and doubles the result. In the third the kinds differ. The float wins
# although it is a mere number, and brings float32 with it.

# %% [markdown]
# A few operations have rules of their own. `/` and `sqrt` make floats of integers, and `sum` adds bools
# and integers in int64.
#
# **Find the bug.** A blend of two photos is their average, so a photo blended with itself should
# come out unchanged. **Predict** what becomes of a pixel of 200.

# %%
photo = (sample_image() * 255).byte()


def blend(a, b):
    return (a + b) / 2


with ask("13.blend") as question:
    pixel = torch.tensor([200], dtype=torch.uint8)
    question.typed("the blended pixel", blend(pixel, pixel).item())
    show_images(
        {
            "photo": photo / 255,
            "blend(photo, photo)": blend(photo, photo) / 255,
            "blend(photo.short(), photo)": blend(photo.short(), photo) / 255,
        }
    )

# %% [markdown] tags=["why"]
# The sum of two uint8 tensors is uint8, so 400 wraps round to 144. The division does give a float,
# but too late. Widen one operand *before* the step that needs the room.

# %% [markdown]
# Where a dtype cannot do what is asked, torch sometimes says so: a bound has to fit, `mean` wants
# floats, and a bool has no minus. The opposite of a mask is `~mask`.

# %%
with expect_error():
    photo.clamp(max=300)
with expect_error():
    photo.mean()
with expect_error():
    1 - mask

# %% [markdown]
# In place there is no new dtype to be had. The operation is worked out in the promoted one and then
# converted back, which torch refuses if that would mean going down a kind. Matrix products and
# convolutions do not promote at all.

# %%
with expect_error():
    photo *= 0.5
with expect_error():
    half @ torch.ones(3, 3)
with expect_error():
    nn.Conv2d(3, 5, 1)(photo)

# %% [markdown] section="hidden-copies"
# ## What a promotion costs
#
# A kernel is compiled for one dtype. On the CPU, torch gets there by converting each operand that
# has another, in full, before the kernel starts. `trace` cannot see that copy, because no operation
# returns it. That was the opening: `sum` adds in int64, so it made an int64 mask first.
#
# `x` below takes 4 MB, and `mask` 1 MB. **Predict** the peak of each line, with its result.


# %%
def peak(function):
    """In whole megabytes."""
    with measure() as memory:
        function()
    return round(memory.peak / 1e6)


x = torch.ones(1000, 1000)
row = ones(torch.float64, 1000)  # as NumPy would give it

with ask("13.peaks") as question:
    question.typed("`x * mask`, in MB", peak(lambda: x * mask))
    question.typed("`x * row`, in MB", peak(lambda: x * row))

# %% [markdown] tags=["why"]
# The first converts the mask to float32, which is 4 MB, and the result is 4 more. In the second it is
# the *large* operand that has the narrower dtype: `x` becomes 8 MB of float64, and so does the result.
# One small tensor has made the line cost four times what it should.

# %% [markdown]
# **True or false?** `x.mul_(row)` works in place, so it needs no memory to speak of.

# %%
with ask("13.in-place") as question:
    megabytes = peak(lambda: x.mul_(row))
    question.true_or_false(megabytes < 1)
    print(f"peak {megabytes} MB, and x is {name(x.dtype)}")

# %% [markdown] tags=["why"]
# It converts `x` to float64, multiplies into a second float64 buffer, and converts that back into
# `x`. The dtype of `x` never changes, so nothing but `measure` gives this one away.

# %% [markdown]
# There are two cures. Convert the *small* operand yourself, or pick an operation that takes the dtype
# as it is. `where` and `masked_fill` read a mask as a mask, and `count_nonzero` counts without adding.
#
# **Predict** the peaks of two of the cures.

# %%
with ask("13.cures") as question:
    costs = {
        "x * row": peak(lambda: x * row),
        "x * row.float()": peak(lambda: x * row.float()),
        "x * mask": peak(lambda: x * mask),
        "x.where(mask, 0)": peak(lambda: x.where(mask, 0)),
        "mask.sum()": peak(lambda: mask.sum()),
        "mask.count_nonzero()": peak(lambda: mask.count_nonzero()),
        "mask.count_nonzero(1)": peak(lambda: mask.count_nonzero(1)),
    }
    plot_bars(costs, "MB", "The peak on a million elements")
    question.typed("`x.where(mask, 0)`, in MB", costs["x.where(mask, 0)"])
    question.typed("`mask.count_nonzero()`, in MB", costs["mask.count_nonzero()"])

# %% [markdown] tags=["why"]
# Each needs its result and nothing more. But mind the last bar: given a `dim`, `count_nonzero` is a
# `sum` again.

# %% [markdown]
# A mask of zeros and ones in another dtype is no mask to them. Convert it once, with `bool()`.

# %%
with expect_error():
    x.masked_fill(mask.float(), 0)

# %% [markdown] section="half-precision"
# These are facts about kernels, and the kernels of another device may convert each element as they
# read it. The dtype of the result is the same everywhere. For the copies on the way, measure where you
# will run.
#
# ## Half precision
#
# A float is a sign, an exponent that gives it range, and a fraction that gives it digits. There are two
# ways to cut float32 down to 16 bits. float16 keeps more digits, and bfloat16 keeps the range.

# %%
for dtype in (torch.float32, torch.float16, torch.bfloat16):
    info = torch.finfo(dtype)
    print(f"{name(dtype):9} largest {info.max:<9.3g} whole numbers exact up to {2 / info.eps:,.0f}")

# %% [markdown]
# Here are two ways to add up a thousand ones in bfloat16. **Predict** the first.

# %%
units = ones(torch.bfloat16, 1000)

with ask("13.running-total") as question:
    total = torch.zeros((), dtype=torch.bfloat16)
    for unit in units:
        total += unit
    question.typed("`total`", total.item())
    print("the loop:", total.item(), "  units.sum():", units.sum().item())

# %% [markdown] tags=["why"]
# 257 does not exist in bfloat16, so 256 + 1 is rounded back to 256, again and again. `sum` keeps its
# running total in float32, and rounds once at the end, where float16 may still overflow. Keep every
# total of your own in float32.

# %% [markdown]
# Reductions know that they need more digits, but they get them in different ways. On the CPU, a
# half-precision `sum` widens each element as it reads it, if the axes that it sums merge into one.
# Otherwise it converts its whole input first. A half-precision `mean` always does, and so does any
# reduction that is given another `dtype=`. For a packed input that is a nuisance. Now give it a view.
#
# The signal below takes 4 kB, and has 1,000 windows of 1,000 samples. **Predict** the two peaks, to
# the nearest megabyte.

# %%
signal = ones(torch.bfloat16, 1999)

with ask("13.windows") as question:
    first = peak(lambda: signal.unfold(0, 1000, 1).mean(1))
    second = peak(lambda: signal.float().unfold(0, 1000, 1).mean(1))
    question.typed("`first`, in MB", first)
    question.typed("`second`, in MB", second)

# %% [markdown] tags=["why"]
# A conversion is a copy, and a copy gives every element a slot of its own. The windows have a million
# elements, at 4 bytes each in float32. Converted before the `unfold`, the signal has 1,999, and a
# float32 `mean` follows the strides. So half precision took hundreds of times *more* memory here. The
# same goes for `expand`: settle the dtype first, and make the overlapping view last.

# %% [markdown] section="autocast"
# ## Autocast
#
# Training wants the speed of half precision for its products, and the digits of float32 for its
# weights, whose updates are tiny. **Autocast** gives both. Inside its block, each operation that is on
# a list has its operands converted: matrix products and convolutions down, and losses up to float32.
# Every other operation promotes as usual. The lists differ between devices. Autocast leaves float64
# alone, and any call that works in place or has an `out=`.

# %%
torch.manual_seed(0)
layer, tokens = nn.Linear(1000, 1000, bias=False), torch.randn(4, 1000)


def autocast():
    return torch.autocast("cpu", dtype=torch.bfloat16)


with autocast():
    hidden = layer(tokens)
    print("linear: ", name(hidden.dtype))
    print("relu:   ", name(hidden.relu().dtype))
    print("loss:   ", name(F.mse_loss(hidden, hidden).dtype))

# %% [markdown]
# **True or false?** Under autocast, the residual connection `tokens + layer(tokens)` is float32.

# %%
with ask("13.residual") as question, autocast():
    stream = tokens + layer(tokens)
    question.true_or_false(stream.dtype == torch.float32)

# %% [markdown] tags=["why"]
# Addition is on no list, and float32 with bfloat16 is float32. So the stream that runs through a
# transformer stays in full precision, and each layer makes a bfloat16 copy of it on the way in.

# %% [markdown]
# The weight of `layer` takes 4 MB. Below is what a forward pass leaves alive for the backward pass,
# on a batch of 500, first without autocast.


# %%
def kept(batch, enabled):
    inputs = torch.ones(batch, 1000, requires_grad=True)
    with measure() as memory, torch.autocast("cpu", dtype=torch.bfloat16, enabled=enabled):
        loss = F.gelu(layer(inputs)).exp().sum()
    del loss
    return memory.retained / 1e6


print(f"float32:  {kept(500, enabled=False):.1f} MB")

# %% [markdown]
# Those are two activations of 2 MB, saved by `gelu` and by `exp`. The linear layer saves its input and
# its weight, which were there already. **Predict** what autocast makes of it.

# %%
with ask("13.autocast-memory") as question:
    megabytes = kept(500, enabled=True)
    question.choice(
        "Under autocast, this forward pass keeps",
        {
            "about 2 MB": round(megabytes) == 2,
            "about 4 MB": round(megabytes) == 4,
            "about 5 MB": round(megabytes) == 5,
        },
    )
    print(f"autocast: {megabytes:.1f} MB")

# %% [markdown] tags=["why"]
# The two activations did halve, to 1 MB each. But the linear layer now works on *copies*, and saves
# those: 1 MB for its input and 2 MB for its weight. The saving grows with the batch, and the copies of
# the weights do not, so autocast pays once the activations outweigh the weights.

# %% [markdown] section="bytes"
# For inference no update needs the digits, and you can convert the model itself with
# `model.bfloat16()`.
#
# ## One storage, several dtypes
#
# A storage is bytes, and the dtype belongs to the tensor. Chapter 2 used `view(dtype)` to split
# elements into bytes. The other direction is how a file or a message is read without a copy. This
# message has two int16 numbers, and then three floats.

# %%
message = bytearray(struct.pack("=2h3f", 7, 3, 1.0, 2.0, 3.0))
raw = torch.frombuffer(message, dtype=torch.uint8)

header, body = raw[:4].view(torch.int16), raw[4:].view(torch.float32)
show(header, body)

# %% [markdown]
# The slice `raw[4:]` had an offset of 4, and `body` has an offset of 1. An offset counts elements, so
# `view` had to divide it by 4, as it did the length. That 4 is `torch.float32.itemsize`. Bytes that
# begin a whole number of elements from the start of their storage are **aligned**. To be viewed as a wider dtype they must be aligned, their last stride must be 1, and
# the last size and the other strides must divide evenly too. That is why file formats pad their fields.
#
# **Predict** what each of these gives.

# %%
with ask("13.aligned") as question:
    question.view_or_copy(
        "`raw[2:10].view(torch.float32)`", lambda: raw[2:10].view(torch.float32), of=raw
    )
    question.view_or_copy(
        "`raw[2:10].view(torch.int16)`", lambda: raw[2:10].view(torch.int16), of=raw
    )
    question.view_or_copy(
        "`raw[2:10].contiguous().view(torch.float32)`",
        lambda: raw[2:10].contiguous().view(torch.float32),
        of=raw,
    )

# %% [markdown] tags=["why"]
# Byte 2 is one int16 into the storage, but half a float, and there is no offset of ½. The slice is
# contiguous already, so `contiguous()` hands it back with the same offset. It takes a `clone()` to
# move the bytes to the start of a storage.

# %% [markdown]
# Here the start is aligned, but six bytes are a float and a half.

# %%
with expect_error():
    raw[4:10].view(torch.float32)

# %% [markdown]
# A complex number is two floats side by side, so the same conditions hold for `view_as_complex`, which
# takes a last axis of size 2. **Predict** the layout of `z`.

# %%
pairs = torch.arange(12.0).view(3, 2, 2)[1:]

with ask("13.complex") as question:
    z = torch.view_as_complex(pairs)
    question.layout(z)
    show(z.real, z.imag)

# %% [markdown] tags=["why"]
# `pairs` has strides (4, 2, 1) and offset 4. The last axis goes into the element, which is now twice as
# large, so the other numbers halve. `real` and `imag` count in floats again. They are two stepped
# views, one slot apart.

# %% [markdown]
# Multiplying by a complex number of length 1 turns a pair, so one operation in place can rotate every
# pair of a tensor. A layout that is not aligned is refused, as before. So is bfloat16, which has no
# complex dtype to go with it.

# %%
z.mul_(1j)
print(pairs[0].tolist())

with expect_error():
    torch.view_as_complex(torch.zeros(5)[1:].view(2, 2))
with expect_error():
    torch.view_as_complex(pairs.bfloat16())

# %% [markdown] section="bits"
# ## Less than a byte
#
# No stride is smaller than a byte, which is why a bool takes a whole one. To store less, you pack
# several numbers into one element yourself. Quantised models do so with their weights. They cut each
# row into groups, keep one float **scale** for a group, and round each weight to a multiple of it
# from -7 to 7. Four bits hold those, and -8 as well.

# %%
grey = sample_image().mean(0) - 0.5
groups = grey.unflatten(1, (-1, 32))

scale = groups.abs().amax(-1, keepdim=True) / 7
q = (groups / scale).round().to(torch.int8)

show_images({"32 bits": grey, "q, from -7 to 7": q.flatten(1), "q * scale": (q * scale).flatten(1)})

# %% [markdown]
# `q` still spends a byte on each number. To get two into one, we need the bit operations. `& 15` keeps
# the low four bits, `<< 4` moves them up, `>> 4` moves the high four down, and `|` joins two halves.
# A negative number is stored in *two's complement*, in which all its upper bits are ones.


# %%
def bits(t):
    return [f"{byte:08b}" for byte in t.view(torch.uint8).tolist()]


numbers = torch.tensor([3, -3], dtype=torch.int8)
print("numbers     ", bits(numbers))
print("numbers & 15", bits(numbers & 15))
print("numbers << 4", bits(numbers << 4))

# %% [markdown]
# The byte `11010000` holds our -3 in its high half. **Predict** what comes down, when the same byte is
# read under each of two dtypes.

# %%
byte = numbers[1:] << 4

with ask("13.shift") as question:
    for dtype in (torch.uint8, torch.int8):
        shifted = byte.view(dtype) >> 4
        question.typed(f"`byte.view(torch.{name(dtype)}) >> 4`", shifted.item())
        print(f"{name(dtype):6}", bits(shifted))

# %% [markdown] tags=["why"]
# A uint8 is filled from the left with zeros, which leaves `1101`, or 13. An int8 is filled with copies
# of its sign bit, which restores the -3. So a free `view` decides whether you unpack signed numbers.

# %% [markdown] section="channels-last"
# Packed, the weights take an eighth of their float32 bytes, and these scales add a thirty-second. But `@`
# cannot read them. If you unpack a whole matrix in order to multiply, the floats are back at the
# peak, so unpack a few rows at a time. The last exercise does.
#
# ## `channels_last` through a whole model
#
# Chapter 3 introduced the format that stores images pixel by pixel. Many convolution kernels prefer
# it. Like a dtype, it is chosen once, at the door, and every operation has to hand it on. Unlike a
# dtype, it is recorded nowhere but in the strides.

# %%
CL = torch.channels_last


def format_of(t):
    if t.is_contiguous(memory_format=CL):
        return "channels_last"
    return "row-major" if t.is_contiguous() else "neither"


maps = torch.ones(2, 8, 6, 6).contiguous(memory_format=CL)
results = {
    "Conv2d": nn.Conv2d(8, 8, 3)(maps),
    "BatchNorm2d": nn.BatchNorm2d(8)(maps),
    "max_pool2d": F.max_pool2d(maps, 2),
    "interpolate": F.interpolate(maps, scale_factor=2),
    "cat": torch.cat([maps, maps], 1),
    "InstanceNorm2d": nn.InstanceNorm2d(8)(maps),
    "softmax": maps.softmax(1),
    "repeat": maps.repeat(1, 2, 1, 1),
    "maps[:, :4]": maps[:, :4],
}
for operation, result in results.items():
    print(f"{operation:15} {format_of(result)}")

# %% [markdown]
# Most layers for images keep it, and some do not. The slice is still stored pixel by pixel, with gaps.
# When two operands disagree, `cat` falls back to row-major, and arithmetic follows its first operand.
#
# **Predict** which of these come out channels_last.

# %%
with ask("13.formats") as question:
    noise = torch.randn(maps.shape)
    results = {
        "noise + maps": noise + maps,
        "torch.randn_like(maps) + maps": torch.randn_like(maps) + maps,
        "maps.flatten(2).view(maps.shape)": maps.flatten(2).view(maps.shape),
        "maps.flatten(1).view(maps.shape)": maps.flatten(1).view(maps.shape),
    }
    for code, result in results.items():
        question.yes_or_no(f"`{code}`", result.is_contiguous(memory_format=CL))

# %% [markdown] tags=["why"]
# A tensor made from a shape is row-major, and `noise` comes first. `randn_like` takes over the strides
# as well. H and W merge, so `flatten(2)` is a view. C does not merge with them, so `flatten(1)` copies,
# and the copy of a `reshape` is always row-major.

# %% [markdown]
# **Find the bug.** This model was converted as the manual says, and its output is channels_last. Yet it
# gained less than was promised. The middle layer normalises the channels of each pixel.


# %%
class PixelNorm(nn.Module):
    def forward(self, x):
        pixels = F.normalize(x.permute(0, 2, 3, 1), dim=-1)
        return pixels.permute(0, 3, 1, 2).contiguous()


model = nn.Sequential(nn.Conv2d(3, 16, 3), PixelNorm(), nn.ReLU(), nn.Conv2d(16, 16, 3))
model = model.to(memory_format=CL).requires_grad_(False)
images = sample_image()[None].contiguous(memory_format=CL)

with ask("13.model") as question:
    question.yes_or_no(
        "Is the input of the last layer channels_last?",
        model[:3](images).is_contiguous(memory_format=CL),
    )
    for count in range(1, 5):
        print(f"after {type(model[count - 1]).__name__:10} {format_of(model[:count](images))}")
    with trace(model) as steps:
        model(images)
    for step in steps.format_changes:
        print(f"lost in layer {step.module}, by copying {step.copied:,} bytes: {step.source}")

# %% [markdown] tags=["why"]
# The two permutes would have left the format as it was. But a plain `contiguous()` means row-major, so
# it copies. The last convolution has channels_last weights, and copies its input back. That hides the
# fault: the model pays for two copies, and ends in the right format.

# %% [markdown]
# To check a model of your own, do as that cell does. A trace's `format_changes` are the steps that
# were given channels_last and returned row-major.
#
# The permutes in `PixelNorm` show the way to write any operation for this format. **Seen as
# (N, H, W, C), a channels_last tensor is row-major.** Move the channels last, do the work with kernels
# that like row-major input, and move them back. Both moves are free. Here they turn a linear layer into
# a 1 by 1 convolution.

# %%
linear = nn.Linear(8, 5).requires_grad_(False)

for given in (maps, maps.contiguous()):
    with measure() as memory:
        mixed = linear(given.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    copies = [block for block in memory.allocations if block.is_copy and block.size == given.nbytes]
    print(f"{format_of(given):13} in, {format_of(mixed)} out, copies of the input: {len(copies)}")

# %% [markdown]
# Without the move, a layer that works on the last axis meets the columns and not the channels. And the
# format is one of batches: a single image needs its axis of size 1.

# %%
with expect_error():
    F.layer_norm(maps, (8,))
with expect_error():
    maps[0].contiguous(memory_format=CL)

# %% [markdown]
# ## Recap
#
# | You write | What happens | Instead |
# |---|---|---|
# | `a + b` in two dtypes | the higher kind wins, then the higher form, then what holds both | check the dtype of every small tensor with an axis |
# | uint8 arithmetic | it wraps round | widen first |
# | `x * mask`, `x.mul_(doubles)` | the CPU converts an operand in full | `where`, `masked_fill_`; convert the small one |
# | `mask.sum()` | an int64 copy of the mask | `count_nonzero()` |
# | a running total in half precision | it stops growing | float32 |
# | a conversion of windows, or their half-precision `mean` | every window is written out | convert, then `unfold` |
# | autocast | smaller activations, and a copy of each weight | `model.bfloat16()` for inference |
# | `raw[start:].view(dtype)` | a view if aligned, or else an error | `clone()`, not `contiguous()` |
# | `contiguous()` or a copying `reshape` of channels_last | row-major | work on `permute(0, 2, 3, 1)` |
#
# Now do [the exercises](../exercises/13_dtypes_and_formats/13_dtypes_and_formats.ipynb). Then
# [chapter 14](14_borders.ipynb) follows tensors out of torch, and ends with the capstone.
