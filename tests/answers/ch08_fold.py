import itertools
import math

import torch
import torch.nn.functional as F


def shape_by_ceiling(shape, k, stride, padding, dilation):
    counts = [math.ceil((n + 2 * padding - dilation * (k - 1)) / stride) for n in shape[2:]]
    return [shape[0], shape[1] * k**2, math.prod(counts)]


def shape_by_ranges(shape, k, stride, padding, dilation):
    batch, channels, height, width = shape
    last = (k - 1) * dilation
    down, across = (range(last, n + 2 * padding, stride) for n in (height, width))
    return batch, channels * k * k, len(down) * len(across)


def taps(img, kernel, stride):
    """For each place in the kernel, the view of the pixels that it meets."""
    (height, width), (kh, kw) = img.shape[2:], kernel
    for i, j in itertools.product(range(kh), range(kw)):
        yield i, j, img[..., i : height - kh + i + 1 : stride, j : width - kw + j + 1 : stride]


def im2col_tap_by_tap(img, kernel, stride, padding):
    views = [view for _, _, view in taps(F.pad(img, (padding,) * 4), kernel, stride)]
    return torch.stack(views, 2).flatten(3).flatten(1, 2)


def im2col_by_indices(img, kernel, stride, padding):
    batch, channels, height, width = img.shape
    padded = img.new_zeros(batch, channels, height + 2 * padding, width + 2 * padding)
    padded[..., padding : padding + height, padding : padding + width] = img
    rows, columns = (
        torch.arange(k)[:, None] + torch.arange(0, n - k + 1, stride)
        for k, n in zip(kernel, padded.shape[2:], strict=True)
    )
    picked = padded[:, :, rows[:, None, :, None], columns[None, :, None, :]]
    return picked.reshape(batch, channels * math.prod(kernel), -1)


def conv_by_einsum(img, weight, bias, stride, padding):
    kh, kw = weight.shape[2:]
    patches = F.pad(img, [padding] * 4).unfold(2, kh, stride).unfold(3, kw, stride)
    return torch.einsum("bcyxij,ocij->boyx", patches, weight) + bias.view(-1, 1, 1)


def conv_tap_by_tap(img, weight, bias, stride, padding):
    out = bias
    for i, j, view in taps(F.pad(img, [padding] * 4), weight.shape[2:], stride):
        out = out + view.movedim(1, -1) @ weight[:, :, i, j].t()
    return out.movedim(-1, 1)


def conv_by_linear_and_fold(img, weight, bias, stride, padding):
    kernel = weight.shape[2:]
    size = [(n + 2 * padding - k) // stride + 1 for n, k in zip(img.shape[2:], kernel, strict=True)]
    cols = torch.nn.Unfold(kernel, padding=padding, stride=stride)(img)
    return F.fold(F.linear(cols.mT, weight.reshape(len(weight), -1), bias).mT, size, 1)


def median_by_sorting(img, k, stride):
    views = [view for _, _, view in taps(img, (k, k), stride)]
    return torch.stack(views).sort(0).values[k * k // 2]


def empty_image(patches, stride):
    batch, channels, rows, columns, k, _ = patches.shape
    return patches.new_zeros(batch, channels, (rows - 1) * stride + k, (columns - 1) * stride + k)


def fold_tap_by_tap(patches, stride):
    out = empty_image(patches, stride)
    for i, j, view in taps(out, patches.shape[4:], stride):
        view += patches[..., i, j]
    return out


def fold_by_index_add(patches, stride):
    out, k = empty_image(patches, stride), patches.shape[-1]
    pixels = torch.arange(out[0, 0].numel(), device=out.device).view(out.shape[2:])
    index = pixels.unfold(0, k, stride).unfold(1, k, stride).flatten()
    return out.flatten(2).index_add(2, index, patches.flatten(2)).view_as(out)


def coverage_by_outer_product(img, k, stride):
    down, across = (
        torch.arange(n, device=img.device).unfold(0, k, stride).flatten().bincount(minlength=n)
        for n in img.shape[2:]
    )
    return torch.outer(down, across).to(img.dtype)


def coverage_by_gradient(img, k, stride):
    with torch.enable_grad():
        plane = torch.zeros_like(img[0, 0], requires_grad=True)
        plane.unfold(0, k, stride).unfold(1, k, stride).sum().backward()
    return plane.grad


def coverage_of_every_channel(img, k, stride):
    ones = torch.ones_like(F.unfold(img, k, stride=stride))
    return torch.nn.Fold(img.shape[2:], k, stride=stride)(ones)[0, 0]


def rebuild_by_nan_to_num(cols, height, width, k, stride):
    fold = torch.nn.Fold((height, width), k, stride=stride)
    return (fold(cols) / fold(torch.ones_like(cols))).nan_to_num()


def rebuild_with_an_epsilon(cols, height, width, k, stride):
    total = F.fold(cols, (height, width), k, stride=stride)
    ones = F.unfold(torch.ones_like(total), k, stride=stride)
    return total / (F.fold(ones, (height, width), k, stride=stride) + 1e-8)


def rebuild_by_scatter(cols, height, width, k, stride):
    pixels = torch.arange(height * width, device=cols.device).view(height, width)
    index = pixels.unfold(0, k, stride).unfold(1, k, stride).permute(2, 3, 0, 1).flatten()
    values = cols.reshape(len(cols), -1, len(index))
    out = values.new_zeros(*values.shape[:2], height * width)
    out.scatter_reduce_(2, index.expand_as(values), values, "mean", include_self=False)
    return out.unflatten(2, (height, width))


def add_by_index_put(frames, hop):
    count, size = frames.shape
    index = torch.arange(count)[:, None] * hop + torch.arange(size)
    return frames.new_zeros((count - 1) * hop + size).index_put_((index,), frames, accumulate=True)


def add_by_transposed_convolution(frames, hop):
    identity = torch.eye(frames.shape[1]).to(frames)
    return F.conv_transpose1d(frames.t()[None], identity[:, None], stride=hop)[0, 0]


def add_tap_by_tap(frames, hop):
    count, size = frames.shape
    out = frames.new_zeros((count - 1) * hop + size)
    for tap in range(size):
        out.unfold(0, size, hop)[:, tap] += frames[:, tap]
    return out


def backward_tap_by_tap(grad, weight, height, width, stride):
    out = grad.new_zeros(len(grad), weight.shape[1], height, width)
    for i, j, view in taps(out, weight.shape[2:], stride):
        view += torch.einsum("boyx,oc->bcyx", grad, weight[:, :, i, j])
    return out


def backward_by_autograd(grad, weight, height, width, stride):
    with torch.enable_grad():
        img = grad.new_zeros(len(grad), weight.shape[1], height, width).requires_grad_()
        out = weight.flatten(1) @ F.unfold(img, weight.shape[2:], stride=stride)
        return torch.autograd.grad(out, img, grad.flatten(2))[0]


RIGHT = {
    "columns_shape": [shape_by_ceiling, shape_by_ranges],
    "im2col": [im2col_tap_by_tap, im2col_by_indices],
    "conv2d_by_matmul": [conv_by_einsum, conv_tap_by_tap, conv_by_linear_and_fold],
    "median_pool": [
        lambda img, k, stride: (
            img.unfold(2, k, stride).unfold(3, k, stride).flatten(4).median(4)[0]
        ),
        lambda img, k, stride: (
            img.unfold(2, k, stride).unfold(3, k, stride).flatten(4).quantile(0.5, 4)
        ),
        median_by_sorting,
    ],
    "fold_patches": [fold_tap_by_tap, fold_by_index_add],
    "patch_coverage": [coverage_by_outer_product, coverage_by_gradient, coverage_of_every_channel],
    "rebuild_image": [rebuild_by_nan_to_num, rebuild_with_an_epsilon, rebuild_by_scatter],
    "overlap_add": [add_by_index_put, add_by_transposed_convolution, add_tap_by_tap],
    "conv2d_backward": [backward_tap_by_tap, backward_by_autograd],
}
