"""Answers to assignment 08, written and labelled by a model from the statements alone."""

import itertools
import math

import torch
import torch.nn.functional as F


def columns_shape__right_1(shape, k, stride, padding, dilation):
    """It counts the positions of the last kernel element with ranges."""
    b, c, *sides = shape
    first = dilation * (k - 1) - padding
    return b, c * k**2, math.prod(len(range(first, n + padding, stride)) for n in sides)


def columns_shape__right_2(shape, k, stride, padding, dilation):
    """It counts the starts for stride 1, and divides by the stride, rounding up."""
    b, c, h, w = shape
    change = 2 * padding - dilation * (k - 1)
    return b, c * k * k, (-(h + change) // stride) * (-(w + change) // stride)


def columns_shape__wrong_1(shape, k, stride, padding, dilation):
    """It takes k * dilation as the span of a patch, which is too long for a dilation above 1."""
    b, c, *sides = shape
    return b, c * k * k, math.prod((n + 2 * padding - k * dilation) // stride + 1 for n in sides)


def columns_shape__wrong_2(shape, k, stride, padding, dilation):
    """It rounds down after multiplying the two counts, not before."""
    b, c, *sides = shape
    span = dilation * (k - 1) + 1
    return b, c * k * k, int(math.prod((n + 2 * padding - span) / stride + 1 for n in sides))


def columns_shape__wrong_3(shape, k, stride, padding, dilation):
    """It clamps the span to the unpadded side, although the padding can make a patch fit."""
    b, c, *sides = shape
    span = dilation * (k - 1) + 1
    return b, c * k * k, math.prod((max(n - span, 0) + 2 * padding) // stride + 1 for n in sides)


def _patches(img, kernel, stride):
    return img.unfold(2, kernel[0], stride).unfold(3, kernel[1], stride)


def _columns(img, kernel, stride):
    return _patches(img, kernel, stride).permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)


def im2col__right_1(img, kernel, stride, padding):
    """It stacks one stepped slice of the image for each place in the kernel."""
    padded = F.pad(img, (padding,) * 4)
    h, w = padded.shape[2] - kernel[0] + 1, padded.shape[3] - kernel[1] + 1
    places = itertools.product(range(kernel[0]), range(kernel[1]))
    slices = [padded[:, :, i : i + h : stride, j : j + w : stride] for i, j in places]
    return torch.stack(slices, 2).flatten(3).flatten(1, 2)


def im2col__right_2(img, kernel, stride, padding):
    """It unfolds a table of pixel numbers, in which number 0 stands for the padding."""
    h, w = img.shape[2:]
    numbers = torch.arange(1, h * w + 1, device=img.device).view(1, 1, h, w)
    table = _columns(F.pad(numbers, (padding,) * 4), kernel, stride)[0]
    return F.pad(img.flatten(2), (1, 0))[:, :, table].flatten(1, 2)


def im2col__wrong_1(img, kernel, stride, padding):
    """It pads in a float32 buffer, which rounds float64 pixels."""
    b, c, h, w = img.shape
    padded = torch.zeros(b, c, h + 2 * padding, w + 2 * padding, device=img.device)
    padded[:, :, padding : padding + h, padding : padding + w] = img
    return _columns(padded, kernel, stride).to(img.dtype)


def im2col__wrong_2(img, kernel, stride, padding):
    """It assumes that F.pad returns a row-major tensor, which fails for channels-last images."""
    padded = F.pad(img, (padding,) * 4)
    b, c, h, w = padded.shape
    kh, kw = kernel
    shape = (b, c, kh, kw, (h - kh) // stride + 1, (w - kw) // stride + 1)
    view = padded.as_strided(shape, (c * h * w, h * w, w, 1, stride * w, stride))
    return view.reshape(b, c * kh * kw, -1)


def im2col__wrong_3(img, kernel, stride, padding):
    """Its shortcut for a 1 by 1 kernel applies the stride before the padding."""
    if kernel == (1, 1):
        return F.pad(img[:, :, ::stride, ::stride], (padding,) * 4).flatten(2)
    return _columns(F.pad(img, (padding,) * 4), kernel, stride)


def conv2d_by_matmul__right_1(img, weight, bias, stride, padding):
    """It adds one linear layer over the channels for each place in the kernel."""
    patches = _patches(F.pad(img, (padding,) * 4), weight.shape[2:], stride)
    out = bias
    for i, j in itertools.product(range(weight.shape[2]), range(weight.shape[3])):
        out = out + F.linear(patches[..., i, j].movedim(1, -1), weight[:, :, i, j])
    return out.movedim(-1, 1)


def conv2d_by_matmul__right_2(img, weight, bias, stride, padding):
    """It appends a row of ones to the columns, so that one product also adds the bias."""
    kernel = weight.shape[2:]
    columns = F.pad(F.unfold(img, kernel, padding=padding, stride=stride), (0, 0, 0, 1), value=1)
    matrix = torch.cat([weight.flatten(1), bias[:, None]], 1)
    rows = (img.shape[2] + 2 * padding - kernel[0]) // stride + 1
    return (matrix @ columns).unflatten(2, (rows, -1))


def conv2d_by_matmul__wrong_1(img, weight, bias, stride, padding):
    """It flattens the weight with view, which raises for a channels-last weight."""
    columns = F.unfold(img, weight.shape[2:], padding=padding, stride=stride)
    rows = (img.shape[2] + 2 * padding - weight.shape[2]) // stride + 1
    return (weight.view(len(weight), -1) @ columns + bias[:, None]).unflatten(2, (rows, -1))


def conv2d_by_matmul__wrong_2(img, weight, bias, stride, padding):
    """It accumulates into the caller's bias when the output is a single pixel of one sample."""
    columns = F.unfold(img, weight.shape[2:], padding=padding, stride=stride)
    rows = (img.shape[2] + 2 * padding - weight.shape[2]) // stride + 1
    out = bias[:, None].expand(len(img), -1, columns.shape[2]).contiguous()
    out += weight.flatten(1) @ columns
    return out.unflatten(2, (rows, -1))


def conv2d_by_matmul__wrong_3(img, weight, bias, stride, padding):
    """It converts the bias to float32, which rounds a step of a float64 result."""
    patches = _patches(F.pad(img, (padding,) * 4), weight.shape[2:], stride)
    return torch.einsum("bcyxij,ocij->boyx", patches, weight) + bias.float()[:, None, None]


def median_pool__right_1(img, k, stride):
    """It takes the largest of the smaller half of each patch, with topk."""
    values = _patches(img, (k, k), stride).flatten(4)
    return values.topk(k * k // 2 + 1, largest=False, sorted=False).values.amax(-1)


def median_pool__right_2(img, k, stride):
    """It takes the 0.5 quantile of the columns of F.unfold, without interpolation."""
    columns = F.unfold(img, k, stride=stride).unflatten(1, (img.shape[1], k * k))
    middle = columns.nanquantile(0.5, dim=2, interpolation="lower")
    return middle.unflatten(2, ((img.shape[2] - k) // stride + 1, -1))


def median_pool__wrong_1(img, k, stride):
    """It takes the median of the row medians, which is not the median of the patch."""
    return _patches(img, (k, k), stride).median(-1).values.median(-1).values


def median_pool__wrong_2(img, k, stride):
    """Its shortcut for k = 1 ignores the stride."""
    if k == 1:
        return img.clone()
    return _patches(img, (k, k), stride).flatten(4).median(-1).values


def median_pool__wrong_3(img, k, stride):
    """It sorts in float32, which rounds float64 pixels."""
    values = _patches(img.float(), (k, k), stride).flatten(4)
    return values.sort(-1).values[..., k * k // 2].to(img.dtype)


def _image_size(patches, stride):
    rows, columns, k = patches.shape[2:5]
    return (rows - 1) * stride + k, (columns - 1) * stride + k


def fold_patches__right_1(patches, stride):
    """It calls the backward operator of Tensor.unfold once for each axis."""
    b, c, rows, _, k, _ = patches.shape
    h, w = _image_size(patches, stride)
    strips = torch.ops.aten.unfold_backward(patches, (b, c, rows, w, k), 3, k, stride)
    return torch.ops.aten.unfold_backward(strips, (b, c, h, w), 2, k, stride)


def fold_patches__right_2(patches, stride):
    """It runs a transposed convolution whose kernels each have a single 1."""
    b, c, rows, columns, k, _ = patches.shape
    basis = torch.eye(k * k, dtype=patches.dtype, device=patches.device).view(k * k, 1, k, k)
    planes = patches.permute(0, 1, 4, 5, 2, 3).reshape(b * c, k * k, rows, columns)
    return F.conv_transpose2d(planes, basis, stride=stride)[:, 0].unflatten(0, (b, c))


def fold_patches__wrong_1(patches, stride):
    """It puts the channels after the kernel places, which is right only for one channel."""
    columns = patches.permute(0, 4, 5, 1, 2, 3).flatten(4).flatten(1, 3)
    return F.fold(columns, _image_size(patches, stride), patches.shape[4], stride=stride)


def fold_patches__wrong_2(patches, stride):
    """Its shortcut for patches that do not overlap loses the gaps when stride exceeds k."""
    k = patches.shape[4]
    if stride >= k:
        return patches.permute(0, 1, 2, 4, 3, 5).flatten(4).flatten(2, 3)
    columns = patches.permute(0, 1, 4, 5, 2, 3).flatten(4).flatten(1, 3)
    return F.fold(columns, _image_size(patches, stride), k, stride=stride)


def fold_patches__wrong_3(patches, stride):
    """It accumulates in a float32 image, which rounds a float64 result."""
    k = patches.shape[4]
    out = torch.zeros(*patches.shape[:2], *_image_size(patches, stride), device=patches.device)
    for i, j in itertools.product(range(k), repeat=2):
        _patches(out, (k, k), stride)[..., i, j].add_(patches[..., i, j])
    return out.to(patches.dtype)


def _coverage(length, k, stride, last, device):
    at = torch.arange(length, device=device)
    return (at // stride).clamp(max=last) - ((at - k) // stride).clamp(min=-1)


def patch_coverage__right_1(img, k, stride):
    """It counts the patches on each axis with integer arithmetic, and multiplies the counts."""
    counts = [
        _coverage(n, k, stride, (n - k) // stride, img.device).clamp(min=0) for n in img.shape[2:]
    ]
    return torch.outer(*counts).to(img.dtype)


def patch_coverage__right_2(img, k, stride):
    """It counts how often each pixel number occurs in the patches of a table of numbers."""
    h, w = img.shape[2:]
    numbers = torch.arange(h * w, device=img.device).view(1, 1, h, w)
    return _patches(numbers, (k, k), stride).flatten().bincount(minlength=h * w).view(h, w).to(img)


def patch_coverage__wrong_1(img, k, stride):
    """Its squeeze also removes a height or a width of 1."""
    ones = torch.ones_like(img[:1, :1])
    return F.fold(F.unfold(ones, k, stride=stride), img.shape[2:], k, stride=stride).squeeze()


def patch_coverage__wrong_2(img, k, stride):
    """Its transposed convolution omits the rows and columns after the last patch."""
    h, w = img.shape[2:]
    ones = img.new_ones(1, 1, (h - k) // stride + 1, (w - k) // stride + 1)
    return F.conv_transpose2d(ones, img.new_ones(1, 1, k, k), stride=stride)[0, 0]


def patch_coverage__wrong_3(img, k, stride):
    """It counts in uint8, which wraps around when a pixel lies in 256 patches or more."""
    count = img.new_zeros(1, 1, *img.shape[2:], dtype=torch.uint8)
    for i, j in itertools.product(range(k), repeat=2):
        _patches(count, (k, k), stride)[..., i, j].add_(1)
    return count[0, 0].to(img.dtype)


def _sum_and_count(cols, height, width, k, stride):
    total = F.fold(cols, (height, width), k, stride=stride)
    return total, F.fold(torch.ones_like(cols), (height, width), k, stride=stride)


def rebuild_image__right_1(cols, height, width, k, stride):
    """It averages the values that land on each pixel with scatter_reduce."""
    numbers = torch.arange(height * width, device=cols.device).view(1, 1, height, width)
    values = cols.reshape(len(cols), cols.shape[1] // (k * k), -1)
    index = _columns(numbers, (k, k), stride).flatten().expand_as(values)
    out = cols.new_zeros(*values.shape[:2], height * width)
    out.scatter_reduce_(2, index, values, "mean", include_self=False)
    return out.unflatten(2, (height, width))


def rebuild_image__right_2(cols, height, width, k, stride):
    """It divides each patch by the counts of its pixels first, and folds afterwards."""
    count = F.fold(torch.ones_like(cols), (height, width), k, stride=stride)
    return F.fold(cols / F.unfold(count, k, stride=stride), (height, width), k, stride=stride)


def rebuild_image__wrong_1(cols, height, width, k, stride):
    """It counts only nonzero values, so a 0 in a patch is left out of the mean."""
    total = F.fold(cols, (height, width), k, stride=stride)
    count = F.fold((cols != 0).to(cols.dtype), (height, width), k, stride=stride)
    return total / count.clamp(min=1)


def rebuild_image__wrong_2(cols, height, width, k, stride):
    """It guards against 0 / 0 only when stride exceeds k, so an uncovered border is NaN."""
    total, count = _sum_and_count(cols, height, width, k, stride)
    return total / (count.clamp(min=1) if stride > k else count)


def rebuild_image__wrong_3(cols, height, width, k, stride):
    """It takes the reciprocal of the counts in float32, which rounds a float64 result."""
    total = F.fold(cols, (height, width), k, stride=stride)
    ones = torch.ones(1, k * k, cols.shape[2], device=cols.device)
    return total * F.fold(ones, (height, width), k, stride=stride).clamp(min=1).reciprocal()


def overlap_add__right_1(frames, hop):
    """It passes the frames to bincount as the weights of their positions."""
    n, size = frames.shape
    places = torch.arange((n - 1) * hop + size, device=frames.device).unfold(0, size, hop)
    return places.flatten().bincount(frames.flatten()).to(frames.dtype)


def overlap_add__right_2(frames, hop):
    """It adds the frames in blocks of hop samples, so that no write overlaps itself."""
    n, size = frames.shape
    out = frames.new_zeros((n - 1) * hop + size)
    for start in range(0, size, hop):
        block = frames[:, start : start + hop]
        out[start:].unfold(0, block.shape[1], hop)[:n].add_(block)
    return out


def overlap_add__wrong_1(frames, hop):
    """It adds even and odd frames separately, which fails when three frames overlap."""
    n, size = frames.shape
    out = frames.new_zeros((n - 1) * hop + size)
    places = torch.arange(len(out), device=frames.device).unfold(0, size, hop)
    out[places[0::2]] += frames[0::2]
    out[places[1::2]] += frames[1::2]
    return out


def overlap_add__wrong_2(frames, hop):
    """Its squeeze returns a scalar when the signal has one sample."""
    n, size = frames.shape
    return F.fold(frames.t(), (1, (n - 1) * hop + size), (1, size), stride=(1, hop)).squeeze()


def overlap_add__wrong_3(frames, hop):
    """It flattens the frames with view, which raises for transposed frames."""
    n, size = frames.shape
    out = frames.new_zeros((n - 1) * hop + size)
    places = torch.arange(len(out), device=frames.device).unfold(0, size, hop)
    return out.index_add_(0, places.flatten(), frames.view(-1))


def conv2d_backward__right_1(grad, weight, height, width, stride):
    """It lets torch.func.vjp differentiate a forward pass made of unfold and einsum."""

    def forward(img):
        return torch.einsum("bcyxij,ocij->boyx", _patches(img, weight.shape[2:], stride), weight)

    _, pull_back = torch.func.vjp(
        forward, grad.new_zeros(len(grad), weight.shape[1], height, width)
    )
    return pull_back(grad)[0]


def _spread(grad, kernel, height, width, stride):
    b, o, rows, columns = grad.shape
    kh, kw = kernel
    spread = grad.new_zeros(b, o, height + kh - 1, width + kw - 1)
    spread[:, :, kh - 1 :: stride, kw - 1 :: stride][:, :, :rows, :columns] = grad
    return _patches(spread, kernel, 1)


def conv2d_backward__right_2(grad, weight, height, width, stride):
    """It spreads the gradient over zeros, and multiplies its patches by the flipped kernel."""
    patches = _spread(grad, weight.shape[2:], height, width, stride)
    return torch.einsum("boyxij,ocij->bcyx", patches, weight.flip(2, 3))


def conv2d_backward__wrong_1(grad, weight, height, width, stride):
    """It flips only the columns of the kernel, which is right for a kernel with one row."""
    patches = _spread(grad, weight.shape[2:], height, width, stride)
    return torch.einsum("boyxij,ocij->bcyx", patches, weight.flip(3))


def conv2d_backward__wrong_2(grad, weight, height, width, stride):
    """It flattens the gradient with view, which raises for a cropped gradient."""
    columns = weight.flatten(1).t() @ grad.view(*grad.shape[:2], -1)
    return F.fold(columns, (height, width), weight.shape[2:], stride=stride)


def conv2d_backward__wrong_3(grad, weight, height, width, stride):
    """Its dummy image is float32, so autograd rounds a float64 gradient."""
    shape = len(grad), weight.shape[1], height, width
    with torch.enable_grad():
        img = torch.zeros(shape, device=grad.device, requires_grad=True)
        out = weight.flatten(1) @ F.unfold(img.to(grad.dtype), weight.shape[2:], stride=stride)
        return torch.autograd.grad(out, img, grad.flatten(2))[0].to(grad.dtype)
