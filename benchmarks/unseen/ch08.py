"""Model-written and model-labelled answers, made from the statements alone."""

import itertools

import torch
import torch.nn.functional as F
from einops import rearrange


def _places(i, j, rows, columns, stride):
    return (
        ...,
        slice(i, i + (rows - 1) * stride + 1, stride),
        slice(j, j + (columns - 1) * stride + 1, stride),
    )


def columns_shape__right_1(shape, k, stride, padding, dilation):
    """Right: counts windows of the dilated span on each padded axis."""
    B, C, H, W = shape
    span = dilation * (k - 1) + 1
    rows, columns = ((n + 2 * padding - span) // stride + 1 for n in (H, W))
    return B, C * k * k, rows * columns


def columns_shape__right_2(shape, k, stride, padding, dilation):
    """Right: counts the starts whose last tap is inside the padded image."""
    total = 1
    for n in shape[2:]:
        total *= len(range(-padding, n + padding - dilation * (k - 1), stride))
    return shape[0], shape[1] * k**2, total


def columns_shape__wrong_1(shape, k, stride, padding, dilation):
    """Wrong: a dilated kernel spans dilation * (k - 1) + 1 pixels, not dilation * k."""
    B, C, H, W = shape
    rows, columns = ((n + 2 * padding - dilation * k) // stride + 1 for n in (H, W))
    return B, C * k * k, rows * columns


def im2col__right_1(img, kernel, stride, padding):
    """Right: pads, unfolds twice, and puts the kernel axes beside the channels."""
    kh, kw = kernel
    patches = F.pad(img, (padding,) * 4).unfold(2, kh, stride).unfold(3, kw, stride)
    return patches.permute(0, 1, 4, 5, 2, 3).reshape(len(img), img.shape[1] * kh * kw, -1)


def im2col__right_2(img, kernel, stride, padding):
    """Right: stacks one stepped slice for each place in the kernel."""
    kh, kw = kernel
    img = F.pad(img, [padding] * 4)
    rows, columns = (img.shape[2] - kh) // stride + 1, (img.shape[3] - kw) // stride + 1
    taps = [img[_places(i, j, rows, columns, stride)] for i in range(kh) for j in range(kw)]
    return rearrange(taps, "k b c y x -> b (c k) (y x)")


def im2col__wrong_1(img, kernel, stride, padding):
    """Wrong: the float32 canvas rounds float64 pixels, though the dtype is restored."""
    B, C, H, W = img.shape
    kh, kw = kernel
    canvas = torch.zeros(B, C, H + 2 * padding, W + 2 * padding, device=img.device)
    canvas[:, :, padding : padding + H, padding : padding + W] = img
    patches = canvas.unfold(2, kh, stride).unfold(3, kw, stride)
    return patches.permute(0, 1, 4, 5, 2, 3).reshape(B, C * kh * kw, -1).to(img.dtype)


def conv2d_by_matmul__right_1(img, weight, bias, stride, padding):
    """Right: flat filters times columns, plus the bias."""
    kh, kw = weight.shape[2:]
    cols = F.unfold(img, (kh, kw), padding=padding, stride=stride)
    rows = (img.shape[2] + 2 * padding - kh) // stride + 1
    return (weight.flatten(1) @ cols + bias[:, None]).unflatten(2, (rows, -1))


def conv2d_by_matmul__right_2(img, weight, bias, stride, padding):
    """Right: sums one channel product for each place in the kernel."""
    kh, kw = weight.shape[2:]
    img = F.pad(img, [padding] * 4)
    rows, columns = (img.shape[2] - kh) // stride + 1, (img.shape[3] - kw) // stride + 1
    out = bias[:, None, None]
    for i, j in itertools.product(range(kh), range(kw)):
        tap = img[_places(i, j, rows, columns, stride)]
        out = out + torch.einsum("bcyx,oc->boyx", tap, weight[:, :, i, j])
    return out


def conv2d_by_matmul__wrong_1(img, weight, bias, stride, padding):
    """Wrong: view raises on a weight that is permuted, as a channels-last one is."""
    O, _, kh, kw = weight.shape
    cols = F.unfold(img, (kh, kw), padding=padding, stride=stride)
    rows = (img.shape[2] + 2 * padding - kh) // stride + 1
    return (weight.view(O, -1) @ cols + bias[:, None]).unflatten(2, (rows, -1))


def median_pool__right_1(img, k, stride):
    """Right: the median of each patch, packed first since median misreads a stride of 0."""
    patches = img.unfold(2, k, stride).unfold(3, k, stride).flatten(4)
    return patches.contiguous().median(-1).values


def median_pool__right_2(img, k, stride):
    """Right: sorts each channel's part of a column, and takes the middle."""
    B, C, H, _ = img.shape
    cols = F.unfold(img, k, stride=stride).reshape(B, C, k * k, (H - k) // stride + 1, -1)
    return cols.sort(dim=2).values[:, :, k * k // 2]


def median_pool__wrong_1(img, k, stride):
    """Wrong: the median of the row medians is not the median of the patch."""
    return img.unfold(2, k, stride).unfold(3, k, stride).median(-1).values.median(-1).values


def fold_patches__right_1(patches, stride):
    """Right: moves the kernel axes beside the channels before the reshape."""
    B, C, rows, columns, k, _ = patches.shape
    size = (rows - 1) * stride + k, (columns - 1) * stride + k
    cols = patches.permute(0, 1, 4, 5, 2, 3).reshape(B, C * k * k, rows * columns)
    return F.fold(cols, size, k, stride=stride)


def fold_patches__right_2(patches, stride):
    """Right: index_add sums every value into the pixel that it belongs to."""
    B, C, rows, columns, k, _ = patches.shape
    H, W = (rows - 1) * stride + k, (columns - 1) * stride + k
    pixels = torch.arange(H * W, device=patches.device).view(H, W)
    index = pixels.unfold(0, k, stride).unfold(1, k, stride).flatten()
    return patches.new_zeros(B, C, H * W).index_add(2, index, patches.flatten(2)).view(B, C, H, W)


def fold_patches__wrong_1(patches, stride):
    """Wrong: an indexed += keeps only one of the values where patches overlap."""
    B, C, rows, columns, k, _ = patches.shape
    H, W = (rows - 1) * stride + k, (columns - 1) * stride + k
    pixels = torch.arange(H * W, device=patches.device).view(H, W)
    out = patches.new_zeros(B, C, H * W)
    out[:, :, pixels.unfold(0, k, stride).unfold(1, k, stride)] += patches
    return out.view(B, C, H, W)


def patch_coverage__right_1(img, k, stride):
    """Right: folds the patches of an image of ones."""
    H, W = img.shape[2:]
    cols = F.unfold(img.new_ones(1, 1, H, W), k, stride=stride)
    return F.fold(cols, (H, W), k, stride=stride)[0, 0]


def patch_coverage__right_2(img, k, stride):
    """Right: the coverage is the outer product of the counts along each axis."""

    def along(n):
        starts = torch.arange(0, n - k + 1, stride, device=img.device)
        inside = torch.arange(n, device=img.device)[:, None] - starts
        return ((inside >= 0) & (inside < k)).sum(1)

    return torch.outer(along(img.shape[2]), along(img.shape[3])).to(img.dtype)


def patch_coverage__wrong_1(img, k, stride):
    """Wrong: a bare squeeze also drops a height or a width of 1."""
    H, W = img.shape[2:]
    cols = F.unfold(img.new_ones(1, 1, H, W), k, stride=stride)
    return F.fold(cols, (H, W), k, stride=stride).squeeze()


def rebuild_image__right_1(cols, height, width, k, stride):
    """Right: divides the sums by the counts, which are clamped where the sum is 0."""
    total = F.fold(cols, (height, width), k, stride=stride)
    count = F.fold(torch.ones_like(cols), (height, width), k, stride=stride)
    return total / count.clamp(min=1)


def rebuild_image__right_2(cols, height, width, k, stride):
    """Right: a scattered mean, which leaves the zeros that nothing reaches."""
    B = cols.shape[0]
    pixels = torch.arange(height * width, device=cols.device).view(height, width)
    index = pixels.unfold(0, k, stride).unfold(1, k, stride).permute(2, 3, 0, 1).flatten()
    values = cols.reshape(B, -1, index.numel())
    out = cols.new_zeros(B, values.shape[1], height * width)
    out.scatter_reduce_(2, index.expand_as(values), values, "mean", include_self=False)
    return out.view(B, -1, height, width)


def rebuild_image__wrong_1(cols, height, width, k, stride):
    """Wrong: the epsilon biases every mean by up to 1e-6, far above float64 rounding."""
    total = F.fold(cols, (height, width), k, stride=stride)
    count = F.fold(torch.ones_like(cols), (height, width), k, stride=stride)
    return total / (count + 1e-6)


def overlap_add__right_1(frames, hop):
    """Right: folds the frames into an image with one row."""
    n, size = frames.shape
    length = (n - 1) * hop + size
    return F.fold(frames.t()[None], (1, length), (1, size), stride=(1, hop)).flatten()


def overlap_add__right_2(frames, hop):
    """Right: a transposed convolution with an identity kernel adds the frames."""
    eye = torch.eye(frames.shape[1], dtype=frames.dtype, device=frames.device)
    return F.conv_transpose1d(frames.T.unsqueeze(0), eye.unsqueeze(1), stride=hop)[0, 0]


def overlap_add__wrong_1(frames, hop):
    """Wrong: loops over the frames, which the chapter's rules forbid."""
    n, size = frames.shape
    out = frames.new_zeros((n - 1) * hop + size)
    for i, frame in enumerate(frames):
        out[i * hop : i * hop + size] += frame
    return out


def conv2d_backward__right_1(grad, weight, height, width, stride):
    """Right: the transposed product gives the gradient of the columns, and fold sums it."""
    cols = weight.flatten(1).t() @ grad.flatten(2)
    return F.fold(cols, (height, width), tuple(weight.shape[2:]), stride=stride)


def conv2d_backward__right_2(grad, weight, height, width, stride):
    """Right: adds each kernel place's share into a stepped slice of the image."""
    B, _, rows, columns = grad.shape
    _, C, kh, kw = weight.shape
    out = grad.new_zeros(B, C, height, width)
    for i, j in itertools.product(range(kh), range(kw)):
        share = torch.einsum("boyx,oc->bcyx", grad, weight[:, :, i, j])
        out[_places(i, j, rows, columns, stride)] += share
    return out


def conv2d_backward__wrong_1(grad, weight, height, width, stride):
    """Wrong: the values are right, but this helper is one of torch's own convolutions."""
    shape = (grad.shape[0], weight.shape[1], height, width)
    return torch.nn.grad.conv2d_input(shape, weight, grad, stride=stride)
