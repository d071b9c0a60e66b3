# %% [markdown]
# # Exercises 8: fold
#
# These go with [chapter 8](../../chapters/08_fold.ipynb). All the data here is float32 or float64,
# and images need not be square. A loop over the places in one kernel or one frame is fine. A loop
# over samples, channels, patches or frames is not.

# %%
import torch
import torch.nn.functional as F

from stridewise import check, hint, show, solution

# %% [markdown]
# ## `columns_shape`
#
# An image batch has the shape `shape = (B, C, H, W)`. Return, as a tuple of three integers, the
# shape of `F.unfold(img, k, dilation=dilation, padding=padding, stride=stride)`. All four options are
# integers that apply to both axes, and at least one patch fits in the padded image.
#
# ```python
# >>> columns_shape((8, 3, 5, 6), 3, 1, 0, 1)  # k = 3, stride 1, no padding, dilation 1
# (8, 27, 12)
# ```


# %% exercise="columns_shape"
def columns_shape(shape, k, stride, padding, dilation):
    ### BEGIN SOLUTION
    # It is the window count on each axis. Padding lengthens the axis at both ends, and dilation
    # stretches the k - 1 gaps of a patch without adding pixels to it.
    batch, channels, height, width = shape
    reach = dilation * (k - 1) + 1
    rows = (height + 2 * padding - reach) // stride + 1
    columns = (width + 2 * padding - reach) // stride + 1
    return batch, channels * k * k, rows * columns
    ### END SOLUTION


# %% [markdown]
# ## Predict: one column
#
# What is the shape of `cols`? Is it a `"view"` of `img` or a `"copy"`? And what is `cols[0, :, 1]`?
# Answer in the form `(7, 7, 7), "word", [7, 7, ...]`.


# %% exercise="predict_columns"
def predict_columns():
    ### BEGIN SOLUTION
    # A patch has 2 * 2 * 2 numbers and fits in 2 * 3 places. The second starts at pixel (0, 1),
    # and channel 1 lies 12 slots after channel 0. F.unfold always copies.
    return (1, 8, 6), "copy", [1, 2, 5, 6, 13, 14, 17, 18]
    ### END SOLUTION


# %% [markdown]
# ## `im2col`
#
# Write `F.unfold(img, kernel, padding=padding, stride=stride)` yourself. `img` has shape
# `(B, C, H, W)` and `kernel` is the tuple `(kh, kw)`. The integers `stride >= 1` and `padding >= 0`
# apply to both axes; the padding is zeros on all four sides, and at least one patch fits.
#
# The result has shape `(B, C * kh * kw, L)`, with a column for each of the `L` patches, in reading
# order. A column holds channel 0's patch row by row, then channel 1's, and so on.
#
# ```python
# >>> img = torch.arange(6.0).view(1, 1, 2, 3)
# >>> im2col(img, (2, 2), 1, 0)[0]
# tensor([[0., 1.],
#         [1., 2.],
#         [3., 4.],
#         [4., 5.]])
# ```


# %% exercise="im2col"
def im2col(img, kernel, stride, padding):
    ### BEGIN SOLUTION
    # The unfolds give (B, C, patch row, patch column, i, j). Once the axes are in the order in
    # which they are to be merged, one reshape makes the copy.
    kh, kw = kernel
    patches = F.pad(img, [padding] * 4).unfold(2, kh, stride).unfold(3, kw, stride)
    return patches.permute(0, 1, 4, 5, 2, 3).reshape(len(img), img.shape[1] * kh * kw, -1)
    ### END SOLUTION


# %% [markdown]
# ## `conv2d_by_matmul`
#
# Compute `F.conv2d(img, weight, bias, stride, padding)` from patches and products. `img` has shape
# `(B, C, H, W)`, `weight` has `(O, C, kh, kw)` and `bias` has `(O,)`, all of one dtype. `stride` and
# `padding` are integers, as in `im2col`, and you may use `F.unfold`.
#
# The result has shape `(B, O, rows, columns)`. Its element `[b, o, y, x]` is `bias[o]` plus the sum
# of `weight[o]` times the patch of padded sample `b` that starts at `(y * stride, x * stride)`.
#
# ```python
# >>> img = torch.tensor([[[[1.0, 2.0, 4.0], [0.0, 5.0, 5.0]]]])
# >>> weight = torch.tensor([[[[-1.0, 1.0]]]])  # right neighbour minus left
# >>> conv2d_by_matmul(img, weight, torch.tensor([10.0]), 1, 0)[0, 0]
# tensor([[11., 12.],
#         [15., 10.]])
# ```


# %% exercise="conv2d_by_matmul"
def conv2d_by_matmul(img, weight, bias, stride, padding):
    ### BEGIN SOLUTION
    # A flattened filter and a column both run through (C, i, j), so their dot product is one
    # output. The positions come last in the product, so they only have to be cut into rows.
    kh, kw = weight.shape[2:]
    cols = F.unfold(img, (kh, kw), padding=padding, stride=stride)
    out = weight.flatten(1) @ cols + bias[:, None]
    rows = (img.shape[2] + 2 * padding - kh) // stride + 1
    return out.unflatten(2, (rows, -1))
    ### END SOLUTION


# %% [markdown]
# ## `median_pool`
#
# A median removes specks of noise that a mean would smear, and torch has no layer for it. For `img`
# of shape `(B, C, H, W)`, return the median of each whole `k` by `k` patch of each channel, as
# `(B, C, rows, columns)`. Patches start every `stride` pixels, with no padding. `k` is odd, and at
# most `min(H, W)`. The stride may be smaller or larger than `k`.
#
# ```python
# >>> img = torch.tensor([[[[1.0, 2.0, 3.0, 9.0], [4.0, 99.0, 5.0, 9.0], [6.0, 7.0, 8.0, 9.0]]]])
# >>> median_pool(img, 3, 1)
# tensor([[[[5., 8.]]]])
# ```


# %% exercise="median_pool"
def median_pool(img, k, stride):
    ### BEGIN SOLUTION
    # A column is C blocks of k * k pixels. Cutting it that way keeps the channels apart, and puts a
    # whole patch on one axis, which a median needs: it cannot be taken one axis at a time.
    patches = F.unfold(img, k, stride=stride).unflatten(1, (-1, k * k))
    rows = (img.shape[2] - k) // stride + 1
    return patches.median(2).values.unflatten(2, (rows, -1))
    ### END SOLUTION


# %% [markdown]
# ## Predict: there and back
#
# List the six values of `y`, in the form `[7, 7, 7, 7, 7, 7]`.


# %% exercise="predict_round_trip"
def predict_round_trip():
    ### BEGIN SOLUTION
    # The windows are 1 2 3 and 3 4 5. The 3 comes back twice, and the 6 is in neither.
    return [1, 2, 6, 4, 5, 0]
    ### END SOLUTION


# %% [markdown]
# ## Repair: `fold_patches`
#
# `patches` has shape `(B, C, rows, columns, k, k)`, as two calls of `Tensor.unfold` leave it. This
# should add patch `(y, x)` into an image of zeros, with its corner at `(y * stride, x * stride)`.
# The image ends where the last patch does. `F.fold` raised at first, so somebody added a `reshape`.
# Now it runs, and returns noise.
#
# ```python
# def fold_patches(patches, stride):
#     B, C, rows, columns, k, _ = patches.shape
#     size = (rows - 1) * stride + k, (columns - 1) * stride + k
#     return F.fold(patches.reshape(B, C * k * k, rows * columns), size, k, stride=stride)
# ```
#
# Write a version that is right, for any `stride >= 1`.
#
# ```python
# >>> patches = torch.tensor([[[1.0, 2.0], [3.0, 4.0]], [[10.0, 20.0], [30.0, 40.0]]])
# >>> fold_patches(patches.view(1, 1, 1, 2, 2, 2), 1)[0, 0]  # two patches, side by side
# tensor([[ 1., 12., 20.],
#         [ 3., 34., 40.]])
# ```


# %% exercise="fold_patches"
def fold_patches(patches, stride):
    ### BEGIN SOLUTION
    # F.fold reads axis 1 as (C, i, j) and axis 2 as (row, column). The two pairs of axes have to
    # change places before they are merged.
    batch, _, rows, columns, k, _ = patches.shape
    size = (rows - 1) * stride + k, (columns - 1) * stride + k
    cols = patches.permute(0, 1, 4, 5, 2, 3).reshape(batch, -1, rows * columns)
    return F.fold(cols, size, k, stride=stride)
    ### END SOLUTION


# %% [markdown]
# ## `patch_coverage`
#
# Whole `k` by `k` patches are taken from `img`, of shape `(B, C, H, W)`, every `stride` pixels and
# with no padding. Return an `(H, W)` tensor, in the dtype of `img`, that says how many patches each
# pixel lies in. You may assume `1 <= k <= min(H, W)` and `stride >= 1`.
#
# ```python
# >>> patch_coverage(torch.zeros(8, 3, 3, 4), 2, 1)
# tensor([[1., 2., 2., 1.],
#         [2., 4., 4., 2.],
#         [1., 2., 2., 1.]])
# ```


# %% exercise="patch_coverage"
def patch_coverage(img, k, stride):
    ### BEGIN SOLUTION
    # The round trip multiplies each pixel by its count, so ones come back as the counts. They are
    # the same for every sample and channel, so one of each is enough.
    size = img.shape[2:]
    cols = F.unfold(img.new_ones(1, 1, *size), k, stride=stride)
    return F.fold(cols, size, k, stride=stride)[0, 0]
    ### END SOLUTION


# %% [markdown]
# ## Predict: the counts
#
# What is the largest entry of `count`, what is the sum of its entries, and how many entries of
# `mean` are NaN? Answer in the form `7, 7, 7`.


# %% exercise="predict_uncovered"
def predict_uncovered():
    ### BEGIN SOLUTION
    # Three windows fit on each axis, and neighbours share one position: at most 2 * 2 patches on a
    # pixel. Nine patches hold 81 ones. They end at row 6, so the 7 pixels of row 7 are in none.
    return 4, 81, 7
    ### END SOLUTION


# %% [markdown]
# ## `rebuild_image`
#
# `cols` has the shape `(B, C * k * k, L)` and the order of `F.unfold(img, k, stride=stride)`, for
# images of `height` by `width` pixels. A model has since changed the patches, so they may disagree
# where they overlap. Return `(B, C, height, width)` images in which each pixel is the mean of the
# patches on it, or 0 if there is none. The stride may be smaller or larger than `k`.
#
# ```python
# >>> cols = torch.tensor([[[1.0, 4.0], [2.0, 5.0], [1.0, 8.0], [6.0, 9.0]]])  # two patches
# >>> rebuild_image(cols, 2, 3, 2, 1)[0, 0]
# tensor([[1., 3., 5.],
#         [1., 7., 9.]])
# ```


# %% exercise="rebuild_image"
def rebuild_image(cols, height, width, k, stride):
    ### BEGIN SOLUTION
    # Folding ones counts the patches on each pixel, and one channel's count broadcasts to all.
    # Where it is 0 the sum is 0 as well, so dividing by 1 there gives 0 and not NaN.
    total = F.fold(cols, (height, width), k, stride=stride)
    count = F.fold(cols.new_ones(1, k * k, cols.shape[2]), (height, width), k, stride=stride)
    return total / count.clamp(min=1)
    ### END SOLUTION


# %% [markdown]
# ## `overlap_add`
#
# `frames` has shape `(n, size)`. Return the 1-D signal of length `(n - 1) * hop + size` that you get
# by adding frame `i` into zeros, from position `i * hop` on. `hop` is at least 1. If it is more than
# `size`, the gaps stay 0.
#
# ```python
# >>> overlap_add(torch.tensor([[1.0, 2.0, 3.0], [10.0, 20.0, 30.0]]), 2)
# tensor([ 1., 2., 13., 20., 30.])
# ```


# %% exercise="overlap_add"
def overlap_add(frames, hop):
    ### BEGIN SOLUTION
    # A signal is an image with one row, and a frame is a patch of 1 by size. F.fold wants each
    # patch as a column, and sums whatever lands on one position.
    count, size = frames.shape
    length = (count - 1) * hop + size
    return F.fold(frames.t()[None], (1, length), (1, size), stride=(1, hop)).flatten()
    ### END SOLUTION


# %% [markdown]
# ## Predict: a gradient through windows
#
# List the eight values of `x.grad`, in the form `[7, 7, 7, 7, 7, 7, 7, 7]`.


# %% exercise="predict_window_gradient"
def predict_window_gradient():
    ### BEGIN SOLUTION
    # Each of the three windows sends 1, 10, 100 back to where it came from. Elements 2 and 4 end
    # one window and start the next, and element 7 is in none.
    return [1, 10, 101, 10, 101, 10, 100, 0]
    ### END SOLUTION


# %% [markdown]
# ## `conv2d_backward`
#
# A layer computed `out = F.conv2d(img, weight, stride=stride)`, with no padding, on images of shape
# `(B, C, height, width)`. `weight` has shape `(O, C, kh, kw)`. You are given `grad`, the gradient of
# the loss with respect to `out`, of shape `(B, O, rows, columns)` and in the dtype of `weight`.
#
# Return the gradient with respect to `img`: what `(out * grad).sum().backward()` would leave in
# `img.grad`. Pixels that no patch reached get 0.
#
# The idea is to write the backward pass yourself. Autograd is allowed, but not through torch's own
# convolutions: running `F.conv2d` and calling `backward` is ruled out, and so is `torch.nn.grad`.
#
# ```python
# >>> grad = torch.tensor([[[[1.0, 100.0]]]])
# >>> weight = torch.tensor([[[[1.0, 2.0, 3.0]]]])
# >>> conv2d_backward(grad, weight, 1, 6, 2).flatten().tolist()
# [1.0, 2.0, 103.0, 200.0, 300.0, 0.0]
# ```


# %% exercise="conv2d_backward"
def conv2d_backward(grad, weight, height, width, stride):
    ### BEGIN SOLUTION
    # In the forward pass, out = matrix @ unfold(img). Both steps are linear, so the backward pass
    # applies their transposes in the opposite order, and the transpose of unfold is fold.
    cols = weight.flatten(1).t() @ grad.flatten(2)
    return F.fold(cols, (height, width), weight.shape[2:], stride=stride)
    ### END SOLUTION


# %% [markdown]
# ## In your own words
#
# A colleague sends an image through `F.unfold` and `F.fold`, with `k = 8` and `stride = 4`, and gets
# back one that is too bright. They divide it by 4, and say that `F.fold` ought to average by itself.
# In four or five sentences, say where their result is still wrong, how to get it right for any image
# size, and why summing is the right behaviour for `F.fold`.

# %% [markdown] written="explain_fold_sums" points=2
# The round trip multiplies each pixel by the number of patches that it lies in. That is 4 in the
# interior, but only 2 along the edges and 1 in the corners, so after dividing by 4 the border is too
# dark. The remedy is to fold ones with the same settings and divide by that count, pixel by pixel.
# If the patches do not reach the last rows or columns, the count there is 0 and the pixels are lost,
# so pad the image to an exact fit first. `F.fold` sums because it is the transpose of `F.unfold`: a
# pixel that was copied into several patches affects the loss through each, and its gradient is the
# sum of theirs.

# %% [markdown]
# Next: [chapter 9, as_strided](../../chapters/09_as_strided.ipynb).
