"""Answers to assignment 08, written and labelled by a model from the statements alone."""

import torch
import torch.nn.functional as F


def columns_shape__right_1(shape, k, stride, padding, dilation):
    """Count the starts on each axis with a range."""
    B, C, H, W = shape
    spare = 2 * padding - dilation * (k - 1)
    return B, C * k * k, len(range(0, H + spare, stride)) * len(range(0, W + spare, stride))


def columns_shape__right_2(shape, k, stride, padding, dilation):
    """Slide a patch along each axis until it no longer fits."""
    patches = 1
    for length in shape[2:]:
        count = 0
        while count * stride + (k - 1) * dilation < length + 2 * padding:
            count += 1
        patches *= count
    return shape[0], shape[1] * k**2, patches


def columns_shape__wrong_1(shape, k, stride, padding, dilation):
    """It takes k * dilation as the span, which is too long when the dilation is above 1."""
    B, C, H, W = shape
    rows, columns = ((n + 2 * padding - k * dilation) // stride + 1 for n in (H, W))
    return B, C * k * k, rows * columns


def columns_shape__wrong_2(shape, k, stride, padding, dilation):
    """It rounds down after multiplying, which fails when the stride leaves a tail."""
    B, C, H, W = shape
    rows, columns = ((n + 2 * padding - dilation * (k - 1) - 1) / stride + 1 for n in (H, W))
    return B, C * k * k, int(rows * columns)


def columns_shape__wrong_3(shape, k, stride, padding, dilation):
    """It divides the padding separately, which fails with both padding and a stride."""
    B, C, H, W = shape
    span = dilation * (k - 1) + 1
    rows, columns = ((n - span) // stride + 2 * padding // stride + 1 for n in (H, W))
    return B, C * k * k, rows * columns


def im2col__right_1(img, kernel, stride, padding):
    """Unfold both axes of the padded image, and reorder the axes."""
    cut = F.pad(img, (padding,) * 4).unfold(2, kernel[0], stride).unfold(3, kernel[1], stride)
    return cut.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)


def im2col__right_2(img, kernel, stride, padding):
    """Stack one stepped slice for each place in the kernel."""
    kh, kw = kernel
    img = F.pad(img, (padding,) * 4)
    h, w = img.shape[2] - kh + 1, img.shape[3] - kw + 1
    slices = [
        img[..., i : i + h : stride, j : j + w : stride] for i in range(kh) for j in range(kw)
    ]
    return torch.stack(slices, 2).flatten(3).flatten(1, 2)


def im2col__wrong_1(img, kernel, stride, padding):
    """It puts the channels last in each column, which shows with more than one channel."""
    cut = F.pad(img, (padding,) * 4).unfold(2, kernel[0], stride).unfold(3, kernel[1], stride)
    return cut.permute(0, 4, 5, 1, 2, 3).flatten(4).flatten(1, 3)


def im2col__wrong_2(img, kernel, stride, padding):
    """It assumes that F.pad returns row-major order, which fails on a channels-last image."""
    img = F.pad(img, (padding,) * 4)
    B, C, H, W = img.shape
    kh, kw = kernel
    shape = (B, C, kh, kw, (H - kh) // stride + 1, (W - kw) // stride + 1)
    cut = img.as_strided(shape, (C * H * W, H * W, W, 1, stride * W, stride))
    return cut.reshape(B, C * kh * kw, -1)


def im2col__wrong_3(img, kernel, stride, padding):
    """It pads into a float32 canvas, which rounds a float64 image when there is padding."""
    B, C, H, W = img.shape
    if padding:
        canvas = torch.zeros(B, C, H + 2 * padding, W + 2 * padding, device=img.device)
        canvas[:, :, padding:-padding, padding:-padding] = img
        img = canvas.to(img.dtype)
    cut = img.unfold(2, kernel[0], stride).unfold(3, kernel[1], stride)
    return cut.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)


def conv2d_by_matmul__right_1(img, weight, bias, stride, padding):
    """Contract a view of the patches with the weight."""
    kh, kw = weight.shape[2:]
    cut = F.pad(img, (padding,) * 4).unfold(2, kh, stride).unfold(3, kw, stride)
    return torch.einsum("bcyxij,ocij->boyx", cut, weight) + bias[:, None, None]


def conv2d_by_matmul__right_2(img, weight, bias, stride, padding):
    """Add one product over the channels for each place in the kernel."""
    kh, kw = weight.shape[2:]
    img = F.pad(img, (padding,) * 4).movedim(1, -1)
    h, w = img.shape[1] - kh + 1, img.shape[2] - kw + 1
    out = bias
    for i in range(kh):
        for j in range(kw):
            out = out + img[:, i : i + h : stride, j : j + w : stride] @ weight[:, :, i, j].t()
    return out.movedim(-1, 1)


def conv2d_by_matmul__wrong_1(img, weight, bias, stride, padding):
    """It flattens the weight with view, which raises on a channels-last weight."""
    cols = F.unfold(img, weight.shape[2:], padding=padding, stride=stride)
    rows = (img.shape[2] + 2 * padding - weight.shape[2]) // stride + 1
    return (weight.view(len(weight), -1) @ cols + bias[:, None]).unflatten(2, (rows, -1))


def conv2d_by_matmul__wrong_2(img, weight, bias, stride, padding):
    """It reshapes without moving the output channels, which shows when there are several."""
    cols = F.unfold(img, weight.shape[2:], padding=padding, stride=stride)
    rows = (img.shape[2] + 2 * padding - weight.shape[2]) // stride + 1
    return F.linear(cols.mT, weight.flatten(1), bias).reshape(len(img), len(weight), rows, -1)


def conv2d_by_matmul__wrong_3(img, weight, bias, stride, padding):
    """It accumulates into the bias itself when there is one sample with one patch."""
    cols = F.unfold(img, weight.shape[2:], padding=padding, stride=stride)
    rows = (img.shape[2] + 2 * padding - weight.shape[2]) // stride + 1
    out = bias[:, None].expand(len(img), -1, cols.shape[2]).contiguous()
    out += weight.flatten(1) @ cols
    return out.unflatten(2, (rows, -1))


def median_pool__right_1(img, k, stride):
    """Take the middle value of each patch with kthvalue."""
    return img.unfold(2, k, stride).unfold(3, k, stride).flatten(4).kthvalue(k * k // 2 + 1).values


def median_pool__right_2(img, k, stride):
    """Sort the columns of F.unfold, one channel at a time along an axis."""
    B, C, H, _ = img.shape
    cols = F.unfold(img, k, stride=stride).view(B, C, k * k, (H - k) // stride + 1, -1)
    return cols.sort(2).values[:, :, k * k // 2]


def median_pool__wrong_1(img, k, stride):
    """It takes the median of the row medians, which differs on most random patches."""
    return img.unfold(3, k, stride).median(-1).values.unfold(2, k, stride).median(-1).values


def median_pool__wrong_2(img, k, stride):
    """It splits the columns with the channels last, which mixes several channels."""
    B, C, H, _ = img.shape
    cols = F.unfold(img, k, stride=stride).view(B, k * k, C, (H - k) // stride + 1, -1)
    return cols.median(1).values


def median_pool__wrong_3(img, k, stride):
    """It takes the quantile in float32, which rounds a float64 image."""
    cut = img.unfold(2, k, stride).unfold(3, k, stride).flatten(4)
    return cut.float().quantile(0.5, dim=-1).to(img.dtype)


def fold_patches__right_1(patches, stride):
    """Move the kernel axes next to the channels, and fold."""
    B, C, rows, columns, k, _ = patches.shape
    size = (rows - 1) * stride + k, (columns - 1) * stride + k
    cols = patches.permute(0, 1, 4, 5, 2, 3).reshape(B, C * k * k, -1)
    return F.fold(cols, size, k, stride=stride)


def fold_patches__right_2(patches, stride):
    """Unfold the numbers of the pixels, and add the patches at those numbers."""
    B, C, rows, columns, k, _ = patches.shape
    H, W = (rows - 1) * stride + k, (columns - 1) * stride + k
    numbers = torch.arange(H * W, device=patches.device).view(H, W)
    at = numbers.unfold(0, k, stride).unfold(1, k, stride).flatten()
    return patches.new_zeros(B, C, H * W).index_add_(2, at, patches.flatten(2)).view(B, C, H, W)


def fold_patches__wrong_1(patches, stride):
    """It lists the patches column by column, which shows on a grid of at least 2 by 2."""
    B, C, rows, columns, k, _ = patches.shape
    size = (rows - 1) * stride + k, (columns - 1) * stride + k
    cols = patches.permute(0, 1, 4, 5, 3, 2).reshape(B, C * k * k, -1)
    return F.fold(cols, size, k, stride=stride)


def fold_patches__wrong_2(patches, stride):
    """It tiles the patches whenever they do not overlap, which drops the gaps if stride > k."""
    B, C, rows, columns, k, _ = patches.shape
    if stride >= k:
        return patches.transpose(3, 4).reshape(B, C, rows * k, columns * k)
    size = (rows - 1) * stride + k, (columns - 1) * stride + k
    cols = patches.permute(0, 1, 4, 5, 2, 3).reshape(B, C * k * k, -1)
    return F.fold(cols, size, k, stride=stride)


def fold_patches__wrong_3(patches, stride):
    """It makes the image on the CPU, which fails for patches on another device."""
    B, C, rows, columns, k, _ = patches.shape
    h, w = (rows - 1) * stride + 1, (columns - 1) * stride + 1
    out = torch.zeros(B, C, h + k - 1, w + k - 1, dtype=patches.dtype)
    for i in range(k):
        for j in range(k):
            out[..., i : i + h : stride, j : j + w : stride] += patches[..., i, j]
    return out


def patch_coverage__right_1(img, k, stride):
    """Count the windows on each axis, and take the outer product."""

    def counts(n):
        starts = torch.arange(0, n - k + 1, stride, device=img.device)
        distance = torch.arange(n, device=img.device)[:, None] - starts
        return ((distance >= 0) & (distance < k)).sum(1).to(img.dtype)

    return torch.outer(counts(img.shape[2]), counts(img.shape[3]))


def patch_coverage__right_2(img, k, stride):
    """Add a one through each place of an unfolded view of zeros."""
    out = img.new_zeros(img.shape[2:])
    cut = out.unfold(0, k, stride).unfold(1, k, stride)
    for i in range(k):
        for j in range(k):
            cut[:, :, i, j] += 1
    return out


def patch_coverage__wrong_1(img, k, stride):
    """It squeezes the result, which loses an axis when the image has one row or one column."""
    ones = torch.ones_like(img[:1, :1])
    return F.fold(F.unfold(ones, k, stride=stride), img.shape[2:], k, stride=stride).squeeze()


def patch_coverage__wrong_2(img, k, stride):
    """It spreads ones by a transposed convolution, which omits an uncovered bottom or right."""
    grid = img.new_ones(1, 1, *((n - k) // stride + 1 for n in img.shape[2:]))
    return F.conv_transpose2d(grid, img.new_ones(1, 1, k, k), stride=stride)[0, 0]


def patch_coverage__wrong_3(img, k, stride):
    """It divides the round trip by the image, which gives 0 at covered pixels that are zero."""
    one = img[:1, :1]
    total = F.fold(F.unfold(one, k, stride=stride), img.shape[2:], k, stride=stride)
    return (total / one).nan_to_num()[0, 0]


def rebuild_image__right_1(cols, height, width, k, stride):
    """Divide the folded sum by the folded count, which is at least 1."""
    total = F.fold(cols, (height, width), k, stride=stride)
    count = F.fold(torch.ones_like(cols[:1, : k * k]), (height, width), k, stride=stride)
    return total / count.clamp(min=1)


def rebuild_image__right_2(cols, height, width, k, stride):
    """Scatter the values to their pixels with a mean reduction."""
    numbers = torch.arange(height * width, device=cols.device).view(height, width)
    at = numbers.unfold(0, k, stride).unfold(1, k, stride).permute(2, 3, 0, 1).flatten()
    values = cols.reshape(len(cols), -1, len(at))
    out = cols.new_zeros(*values.shape[:2], height * width)
    out.scatter_reduce_(2, at.expand(values.shape), values, "mean", include_self=False)
    return out.unflatten(2, (height, width))


def rebuild_image__wrong_1(cols, height, width, k, stride):
    """It counts only nonzero values, which fails when overlapping patches hold zeros."""
    total = F.fold(cols, (height, width), k, stride=stride)
    count = F.fold((cols != 0).to(cols.dtype), (height, width), k, stride=stride)
    return total / count.clamp(min=1)


def rebuild_image__wrong_2(cols, height, width, k, stride):
    """It guards only against gaps between patches, so an uncovered border becomes NaN."""
    total = F.fold(cols, (height, width), k, stride=stride)
    if stride >= k:
        return total
    return total / F.fold(torch.ones_like(cols), (height, width), k, stride=stride)


def rebuild_image__wrong_3(cols, height, width, k, stride):
    """It multiplies by a float32 reciprocal, which rounds float64 means of three patches."""
    ones = torch.ones(1, k * k, cols.shape[2], device=cols.device)
    share = 1 / F.fold(ones, (height, width), k, stride=stride).clamp(min=1)
    return F.fold(cols, (height, width), k, stride=stride) * share


def overlap_add__right_1(frames, hop):
    """Fold the frames as patches of an image with one row."""
    n, size = frames.shape
    return F.fold(frames.t()[None], (1, (n - 1) * hop + size), (1, size), stride=(1, hop)).flatten()


def overlap_add__right_2(frames, hop):
    """Treat each place in a frame as a channel of a transposed convolution."""
    size = frames.shape[1]
    identity = torch.eye(size, dtype=frames.dtype, device=frames.device)
    return F.conv_transpose1d(frames.t()[None], identity[:, None], stride=hop)[0, 0]


def overlap_add__wrong_1(frames, hop):
    """It adds through an index that repeats, which loses values where frames overlap."""
    n, size = frames.shape
    at = torch.arange((n - 1) * hop + size, device=frames.device)
    out = frames.new_zeros(len(at))
    out[at.unfold(0, size, hop)] += frames
    return out


def overlap_add__wrong_2(frames, hop):
    """It gives every frame a whole hop, so the signal is too long when hop is above size."""
    n, size = frames.shape
    out = frames.new_zeros(n * hop + max(size - hop, 0))
    for j in range(size):
        out[j : j + n * hop : hop] += frames[:, j]
    return out


def overlap_add__wrong_3(frames, hop):
    """It adds only each frame's neighbour, which fails when three or more frames overlap."""
    n, size = frames.shape
    halves = F.pad(frames, (0, 2 * hop - size)).unflatten(1, (2, hop))
    out = frames.new_zeros(n + 1, hop)
    out[:-1] += halves[:, 0]
    out[1:] += halves[:, 1]
    return F.pad(out.flatten(), (0, size - 2 * hop))


def conv2d_backward__right_1(grad, weight, height, width, stride):
    """Multiply by the transposed weight, and fold."""
    cols = weight.flatten(1).t() @ grad.flatten(2)
    return F.fold(cols, (height, width), weight.shape[2:], stride=stride)


def conv2d_backward__right_2(grad, weight, height, width, stride):
    """Let autograd go back through an einsum over windows."""
    _, C, kh, kw = weight.shape
    with torch.enable_grad():
        img = grad.new_zeros(len(grad), C, height, width).requires_grad_()
        cut = img.unfold(2, kh, stride).unfold(3, kw, stride)
        out = torch.einsum("bcyxij,ocij->boyx", cut, weight)
        return torch.autograd.grad(out, img, grad)[0]


def conv2d_backward__wrong_1(grad, weight, height, width, stride):
    """It flips the rows of the kernel, which shows when the kernel has more than one row."""
    cols = weight.flip(2).flatten(1).t() @ grad.flatten(2)
    return F.fold(cols, (height, width), weight.shape[2:], stride=stride)


def conv2d_backward__wrong_2(grad, weight, height, width, stride):
    """It swaps the missing rows and columns, which fails when their numbers differ."""
    kh, kw = weight.shape[2:]
    h, w = (grad.shape[2] - 1) * stride + kh, (grad.shape[3] - 1) * stride + kw
    out = F.fold(weight.flatten(1).t() @ grad.flatten(2), (h, w), (kh, kw), stride=stride)
    return F.pad(out, (0, height - h, 0, width - w))


def conv2d_backward__wrong_3(grad, weight, height, width, stride):
    """It calls torch.nn.grad, which the statement rules out for any input."""
    shape = (len(grad), weight.shape[1], height, width)
    return torch.nn.grad.conv2d_input(shape, weight, grad, stride=stride)
