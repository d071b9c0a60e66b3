# %% [markdown]
# # Exercises 13: dtypes and formats
#
# These go with [chapter 13](../../chapters/13_dtypes_and_formats.ipynb). Most of the copies here
# are made inside a kernel, so look for them with `measure`. The memory limits are set for the CPU.
# CUDA avoids some of these copies, and the chapter's recap lists them. Remarks about CUDA, here and
# in our solutions, were read in torch's source and documentation, and were not measured on a GPU.

# %%
import math

import torch
import torch.nn.functional as F

from stridewise import check, hint, measure, show, solution, trace

# %% [markdown]
# ## Repair: `brighten`
#
# `img` is a uint8 image of shape `(H, W)`, and `amount` is an integer from -255 to 255. The
# function below should add `amount` to every pixel, and limit the result to the range from 0 to
# 255. But it makes the brightest parts of the sky dark.
#
# ```python
# def brighten(img, amount):
#     return (img + amount).clamp(0, 255)
# ```
#
# Fix it. The result is uint8 too.
#
# ```python
# >>> brighten(torch.tensor([[10, 200]], dtype=torch.uint8), 100)
# tensor([[110, 255]], dtype=torch.uint8)
# ```


# %% exercise="brighten"
def brighten(img, amount):
    ### BEGIN SOLUTION
    # Adding a Python integer never changes the dtype of an integer tensor, so we convert the image
    # ourselves. The sums range from -255 to 510. They fit in int16, which takes half the bytes of
    # float32.
    return img.short().add_(amount).clamp_(0, 255).byte()
    ### END SOLUTION


# %% [markdown]
# ## Predict: five products
#
# How many bytes does an element of each result take? Answer in the form `[7, 7, 7, 7, 7]`.


# %% exercise="predict_element_sizes"
def predict_element_sizes():
    ### BEGIN SOLUTION
    # d[0] has no axes, so the result stays float16. d[:1] has an axis, so the result is float64. A
    # float beats an integer, and a Python float gives float32. The smallest dtype that can
    # represent both float16 and bfloat16 is float32.
    return [2, 8, 2, 4, 4]
    ### END SOLUTION


# %% [markdown]
# ## `sum_dtype`
#
# Implement the rules of type promotion. Return the name of the dtype of `a + b`. Each operand is
# described by a pair `(dtype, form)`.
#
# - `dtype` is `"bool"`, `"uint8"`, `"int8"`, `"int32"`, `"int64"`, `"float16"`, `"bfloat16"`,
#   `"float32"` or `"float64"`. The result may also be `"int16"`.
# - `form` is `"tensor"` for a tensor with axes, `"0-dim"` for one without, or `"number"` for a Python
#   number. A number's `dtype` is `"bool"`, `"int64"` or `"float32"`, and at most one operand is a
#   number.
#
# ```python
# >>> sum_dtype(("float16", "tensor"), ("float64", "0-dim"))
# 'float16'
# >>> sum_dtype(("uint8", "tensor"), ("int8", "tensor"))
# 'int16'
# ```


# %% exercise="sum_dtype"
def sum_dtype(a, b):
    ### BEGIN SOLUTION
    # We compare the category, then the form, and then the number of bits. Python compares tuples in
    # that order. If two different dtypes are equal in all three, neither can represent the other,
    # so the result is the next larger dtype.
    def rank(operand):
        name, form = operand
        category = 2 if "float" in name else 1 if "int" in name else 0
        bits = int("".join(filter(str.isdigit, name)) or 8)
        return category, ["number", "0-dim", "tensor"].index(form), bits

    if rank(a) == rank(b) and a != b:
        return "float32" if "float" in a[0] else "int16"
    return max(a, b, key=rank)[0]
    ### END SOLUTION


# %% [markdown]
# ## `mask_overlap`
#
# The quality of an image segmentation is often measured by *intersection over union*. `a` and `b`
# are bool masks of the same shape, with at least one axis. An axis may be empty, and the counts may
# be large. Return a tuple of two counts. The first is the number of elements that are true in both
# masks. The second is the number that are true in at least one. Each count may be a Python integer
# or a 0-dim integer tensor.
#
# Some answers meet the limit only on the CPU. The check accepts them, but try to find one that also
# saves memory on CUDA.
#
# ```python
# >>> a = torch.tensor([[True, True], [False, False]])
# >>> [int(count) for count in mask_overlap(a, a.t())]
# [1, 3]
# ```


# %% exercise="mask_overlap"
def mask_overlap(a, b):
    ### BEGIN SOLUTION
    # sum first converts its input to int64, on the CPU and on CUDA. The int64 copy of an eighth of
    # a mask is only as large as the mask. count_nonzero() also meets the limit on the CPU, but on
    # CUDA it just calls sum.
    def count(mask):
        return sum(piece.sum() for piece in torch.chunk(mask.flatten(), 8))

    return count(a & b), count(a | b)
    ### END SOLUTION


# %% [markdown]
# ## Repair: `prune_`
#
# `weight` is a matrix in float16, bfloat16, float32 or float64, and `keep` is a bool mask of the
# same shape. After each training step, the function below sets the weights that are not kept to 0.
# It works in place, but on the CPU it still runs out of memory on the largest layer.
#
# ```python
# def prune_(weight, keep):
#     return weight.mul_(keep)
# ```
#
# Write a version that never holds a second matrix of floats.
#
# Only the CPU has this problem. On CUDA the kernel of `mul_` converts each element as it reads it,
# so the function above allocates nothing there. The check measures the CPU.
#
# ```python
# >>> weight = torch.tensor([[1.0, 2.0, 3.0]])
# >>> _ = prune_(weight, torch.tensor([[True, False, True]]))
# >>> weight
# tensor([[1., 0., 3.]])
# ```


# %% exercise="prune_"
def prune_(weight, keep):
    ### BEGIN SOLUTION
    # masked_fill_ takes a bool mask, so nothing is converted. ~keep is the only new tensor, at one
    # byte for each weight. On CUDA, mul_(keep) needs even less. There masked_fill_ is better only
    # if a weight may be infinite or NaN, because 0 times such a weight is NaN.
    return weight.masked_fill_(~keep, 0)
    ### END SOLUTION


# %% [markdown]
# ## `frame_energy`
#
# `x` is a 1-D signal in bfloat16 or float16. Frame `f` consists of the `size` samples that start at
# `f * hop`. Only complete frames count, and there is at least one. Return the mean of the squares
# of each frame's samples, as a 1-D **float32** tensor. A sample is 0, or its absolute value is from
# 1/16 to 1,024. Each mean may be wrong by at most 1e-4, or by 1e-4 of its own size, even for a
# quiet frame that follows a loud one. `size` and `hop` are at least 1.
#
# ```python
# >>> x = torch.tensor([1.0, 3.0, 17.0, 1.0], dtype=torch.bfloat16)
# >>> frame_energy(x, 2, 1)
# tensor([  5., 149., 145.])
# ```


# %% exercise="frame_energy"
def frame_energy(x, size, hop):
    ### BEGIN SOLUTION
    # Converting and squaring are elementwise, so we do them before the unfold, while each sample
    # exists only once. The mean then reads the float32 windows through their strides, with no copy.
    # This order saves memory on CUDA too.
    return x.float().square().unfold(0, size, hop).mean(1)
    ### END SOLUTION


# %% [markdown]
# ## Predict: under autocast
#
# How many bytes does an element take in `h`, `y`, `z`, `w` and `w.grad`? Answer in the form
# `[7, 7, 7, 7, 7]`.


# %% exercise="predict_autocast"
def predict_autocast():
    ### BEGIN SOLUTION
    # Both products run in bfloat16, and relu keeps the dtype of its input. The sum with x is
    # promoted to float32. Autocast made a copy of w, so w and its gradient are still float32.
    return [2, 4, 2, 4, 4]
    ### END SOLUTION


# %% [markdown]
# ## Predict: pairs as complex numbers
#
# Give the strides and the offset of `z`, and then those of `y`, in the form `(7, 7), 7, (7, 7), 7`.


# %% exercise="predict_complex_view"
def predict_complex_view():
    ### BEGIN SOLUTION
    # Counted in floats, the pairs have strides (6, 2) and start at slot 8. A complex element is two
    # floats, so the strides and the offset are halved. The imaginary parts are floats again, one
    # slot further on.
    return (3, 1), 4, (6, 2), 9
    ### END SOLUTION


# %% [markdown]
# ## `read_field`
#
# `raw` is a 1-D uint8 tensor with the bytes of a file. Starting at `raw[start]`, the bytes hold an
# array of this `dtype` and `shape`, in row-major order. The bytes of each element are in the order
# that `view(dtype)` expects. Return that array. `dtype` is a float or a signed integer dtype whose
# `itemsize` is 2, 4 or 8 bytes, and `shape` is a tuple, which may be `()`.
#
# The file may be huge, so return a view of `raw` whenever torch allows one. Otherwise, copy only
# the bytes of this array, which we call the *field*. Remember that `raw` may itself be a slice,
# with an offset or a step.
#
# ```python
# >>> raw = torch.tensor([9, 1, 0, 2, 1, 9], dtype=torch.uint8)
# >>> read_field(raw, 1, torch.int16, (2,))
# tensor([  1, 258], dtype=torch.int16)
# ```


# %% exercise="read_field"
def read_field(raw, start, dtype, shape):
    ### BEGIN SOLUTION
    # view(dtype) needs a stride of 1, and an offset that is a multiple of the element size. That
    # offset counts from the start of the storage. A clone has offset 0 and stride 1, and copies
    # only the field.
    field = raw[start : start + math.prod(shape) * dtype.itemsize]
    if field.stride(0) != 1 or field.storage_offset() % dtype.itemsize:
        field = field.clone()
    return field.view(dtype).view(shape)
    ### END SOLUTION


# %% [markdown]
# ## `pack_int4`
#
# `q` is an int8 matrix of shape `(R, 2 * n)` whose values range from -8 to 7, so four bits are
# enough for each value. Return a **uint8** matrix of shape `(R, n)`. Byte `[r, i]` holds
# `q[r, 2 * i]` in its low four bits, and `q[r, 2 * i + 1]` in its high four. The numbers are in
# two's complement: the bit patterns 0 to 7 stand for themselves, and 8 to 15 for -8 to -1.
#
# Every step can be done in 8 bits. Temporaries in int32 may exceed the memory limit.
#
# ```python
# >>> q = torch.tensor([[1, 2, -1, 3]], dtype=torch.int8)
# >>> [hex(byte) for byte in pack_int4(q)[0].tolist()]
# ['0x21', '0x3f']
# ```


# %% exercise="pack_int4"
def pack_int4(q):
    ### BEGIN SOLUTION
    # The low four bits of an int8 already hold its four-bit pattern, and the high four bits repeat
    # the sign. & 15 clears those sign bits in the first number. << 4 shifts them out of the second.
    bits = q.view(torch.uint8)
    return (bits[:, 0::2] & 15) | (bits[:, 1::2] << 4)
    ### END SOLUTION


# %% [markdown]
# ## Predict: which keep the format?
#
# What is the stride of the channel axis in each result? Answer in the form `[7, 7, 7, 7, 7]`.


# %% exercise="predict_formats"
def predict_formats():
    ### BEGIN SOLUTION
    # A conversion keeps the order of the strides, and a sum takes the order of its first operand. C
    # does not merge with H and W, so flatten(1) makes a row-major copy. flatten(2) is a view.
    return [1, 1, 9, 9, 1]
    ### END SOLUTION


# %% [markdown]
# ## Repair: `shuffle_channels`
#
# `x` has shape `(N, C, H, W)`, and its channels form `groups` groups of equal size, each made of
# consecutive channels. A *channel shuffle* lists the first channel of every group, then the second
# channel of every group, and so on. The function below does that correctly, but it turns a
# channels_last input into a row-major result.
#
# ```python
# def shuffle_channels(x, groups):
#     return x.unflatten(1, (groups, -1)).transpose(1, 2).reshape(x.shape)
# ```
#
# Write a version whose result is channels_last, whatever the layout of `x`. For a channels_last `x`
# there is room for one copy, and not for two.
#
# ```python
# >>> y = shuffle_channels(torch.arange(12).view(1, 6, 1, 2), 2)
# >>> y[0, :, 0, 0].tolist(), y.is_contiguous(memory_format=torch.channels_last)
# ([0, 6, 2, 8, 4, 10], True)
# ```


# %% exercise="shuffle_channels"
def shuffle_channels(x, groups):
    ### BEGIN SOLUTION
    # contiguous() stores the axes in their current order, so we first permute them to N, H, W, C.
    # That one copy then does the shuffle and sets the format. All the other steps are views.
    grouped = x.permute(0, 2, 3, 1).unflatten(3, (groups, -1))
    return grouped.transpose(3, 4).contiguous().flatten(3).permute(0, 3, 1, 2)
    ### END SOLUTION


# %% [markdown]
# ## `channel_norm`
#
# ConvNeXt normalises each pixel over its channels. `x` has shape `(N, C, H, W)`, `weight` and `bias`
# have shape `(C,)`, and `eps` is a positive float. With the `mean` and the `variance` of a pixel's
# `C` values, channel `c` becomes
#
# `(x[n, c, h, w] - mean) / sqrt(variance + eps) * weight[c] + bias[c]`.
#
# The variance is the mean of the squared deviations, so it divides by `C`. In float64, it has to be
# accurate even if a pixel's values are large and close together, such as 1e8 and 1e8 + 1. In
# float32, the values of `x` are from -16 to 16.
#
# The result is channels_last, whatever the layout of `x`. For a channels_last `x` there is room for
# the result, and not for a second tensor of that size.
#
# ```python
# >>> x = torch.tensor([1.0, 7.0]).view(1, 2, 1, 1)  # mean 4, variance 9
# >>> channel_norm(x, torch.ones(2), torch.tensor([0.0, 10.0]), 7.0).flatten()
# tensor([-0.7500, 10.7500])
# ```


# %% exercise="channel_norm"
def channel_norm(x, weight, bias, eps):
    ### BEGIN SOLUTION
    # Permuted to (N, H, W, C), a channels_last tensor is row-major, so layer_norm reads it without
    # a copy. The result is row-major too, so it is channels_last after we permute it back.
    pixels = F.layer_norm(x.permute(0, 2, 3, 1), weight.shape, weight, bias, eps)
    return pixels.permute(0, 3, 1, 2)
    ### END SOLUTION


# %% [markdown]
# ## `int4_linear`
#
# Apply a quantized linear layer, whose `(R, D)` weight is stored with four bits for each element.
# `packed` is uint8, of shape `(R, D // 2)`, and holds the integers `q` in the format of
# `pack_int4`. Each row is split into `G` groups of `D // G` consecutive columns, and `D // G` is
# even. `scales` has shape `(R, G)`, and
#
# `weight[r, d] = q[r, d] * scales[r, d // (D // G)]`.
#
# `x` has shape `(B, D)` and the dtype of `scales`. Return `x @ weight.t()`, of shape `(B, R)`. A
# scale may be negative or 0. A large weight does not fit in the memory limit as floats, so unpack it
# in pieces. A small weight may be a single piece.
#
# ```python
# >>> packed = torch.tensor([[0x21, 0x3F]], dtype=torch.uint8)  # 1, 2, -1, 3
# >>> int4_linear(torch.ones(1, 4), packed, torch.tensor([[1.0, 10.0]]))
# tensor([[23.]])
# ```


# %% exercise="int4_linear"
def int4_linear(x, packed, scales):
    ### BEGIN SOLUTION
    # A right shift of an int8 keeps the sign, so >> 4 gives the high number. The low number needs a
    # left shift first. The rows are independent, so we convert only 16 at a time. On a GPU each
    # piece starts several kernels, which takes time, so libraries unpack the weight inside the
    # kernel of the product.
    pieces = []
    for rows, factors in zip(packed.view(torch.int8).split(16), scales.split(16), strict=True):
        q = torch.stack([rows << 4 >> 4, rows >> 4], dim=-1)
        weight = q.reshape(*factors.shape, -1) * factors[..., None]
        pieces.append(x @ weight.flatten(1).t())
    return torch.cat(pieces, dim=1)
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# A colleague converts a model and its input to bfloat16, and a linear layer then raises an error
# about the dtype of its input. Just before that layer you find `x = x * self.scale`, where
# `self.scale = torch.ones(1)` is a plain attribute that `model.bfloat16()` did not convert. Answer
# in four or five sentences. What is the dtype of the product, and why? What does that line allocate
# on the CPU? Why would `torch.tensor(1.0)` behave differently? What would you change?

# %% [markdown] written="explain_promotion" points=2
# Both operands are floats and both have axes, so the wider dtype wins and the product is float32,
# although `scale` has only one element. On the CPU the line first converts all of `x` to float32
# and then allocates the result, so it briefly holds four times the bytes of `x` (on CUDA it
# allocates only the result). The linear layer does not promote, so it rejects the float32 input.
# `torch.tensor(1.0)` has no axes, and a 0-dim tensor, like a Python number, does not widen a tensor
# of the same category. I would register `scale` as a buffer, so that it is converted with the
# model, or make it a Python number.

# %% [markdown]
# Next is [chapter 14](../../chapters/14_borders.ipynb), on where tensors leave torch.
