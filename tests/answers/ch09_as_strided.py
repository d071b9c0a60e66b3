import itertools
import math

import torch


def transpose_by_names(x):
    rows, columns = x.size()
    return torch.as_strided(x, [columns, rows], [x.stride(1), x.stride(0)], x.storage_offset())


def windows_in_two_steps(x, size, step):
    every = x.as_strided((len(x) - size + 1, size), x.stride() * 2)
    return every.as_strided((math.ceil(len(every) / step), size), (step * x.stride(0), x.stride(0)))


def windows_by_range(x, size, step):
    starts, (s,) = range(0, x.numel() - size + 1, step), x.stride()
    return torch.as_strided(x, size=(len(starts), size), stride=(s * step, s))


def crop_by_formula(x, top, left, h, w):
    start = sum(i * s for i, s in zip((top, left), x.stride(), strict=True))
    return torch.as_strided(x, (h, w), x.stride(), storage_offset=x.storage_offset() + start)


def crop_axis_by_axis(x, top, left, h, w):
    x = x.as_strided((h, x.size(1)), x.stride(), x.storage_offset() + top * x.stride(0))
    return x.as_strided((h, w), x.stride(), x.storage_offset() + left * x.stride(1))


def diagonal_by_cases(x, k):
    rows, columns = x.shape
    if k >= 0:
        length, start = min(rows, columns - k), k * x.stride(1)
    else:
        length, start = min(rows + k, columns), -k * x.stride(0)
    return torch.as_strided(x, [length], [sum(x.stride())], x.storage_offset() + start)


def diagonal_by_symmetry(x, k):
    if k < 0:
        return diagonal_by_symmetry(transpose_by_names(x), -k)
    length = min(len(x), x.shape[1] - k)
    step = sum(x.stride()) if length > 1 else 1
    return x.as_strided((length,), (step,), x.storage_offset() + k * x.stride(1))


def band_by_editing_lists(x, width):
    shape, strides = list(x.shape), list(x.stride())
    shape[-2:] = min(shape[-2], shape[-1] - width + 1), width
    strides[-2] += strides[-1]
    return torch.as_strided(x, shape, strides, x.storage_offset())


def band_from_windows(x, width):
    windows = x.as_strided(
        (*x.shape[:-1], x.size(-1) - width + 1, width), (*x.stride(), x.stride(-1))
    )
    *outer, down, along, inner = windows.stride()
    shape = (*x.shape[:-2], min(windows.shape[-3:-1]), width)
    return windows.as_strided(shape, (*outer, down + along, inner))


def overlap_by_product(shape, strides):
    slots = {
        sum(i * s for i, s in zip(index, strides, strict=True))
        for index in itertools.product(*map(range, shape))
    }
    return len(slots) != math.prod(shape)


def overlap_by_differences(shape, strides):
    moves = itertools.product(*(range(1 - size, size) for size in shape))
    return any(
        any(move) and sum(i * s for i, s in zip(move, strides, strict=True)) == 0 for move in moves
    )


def patches_axis_by_axis(img, k, stride, dilation):
    counts = [len(range((k - 1) * dilation, length, stride)) for length in img.shape[1:]]
    steps = img.stride()[1:]
    strides = [stride * s for s in steps] + [img.stride(0)] + [dilation * s for s in steps]
    return torch.as_strided(img, [*counts, img.size(0), k, k], strides, img.storage_offset())


def patches_from_dense_ones(img, k, stride, dilation):
    (channels, height, width), (sc, sh, sw) = img.shape, img.stride()
    last = dilation * (k - 1)
    dense = img.as_strided(
        (height - last, width - last, channels, k, k), (sh, sw, sc, dilation * sh, dilation * sw)
    )
    shape = [math.ceil(count / stride) for count in dense.shape[:2]] + list(dense.shape[2:])
    return dense.as_strided(shape, (stride * sh, stride * sw, *dense.stride()[2:]))


def check_arguments(x, shape, strides, offset):
    if not x.is_contiguous() or len(shape) != len(strides):
        raise ValueError("bad layout")
    if offset < 0 or any(n < 0 for n in shape + strides):
        raise ValueError("negative")


def safe_by_flattening(x, shape, strides, offset):
    check_arguments(x, shape, strides, offset)
    if math.prod(shape) == 0:
        return x.new_empty(shape)
    reach = 0
    for axis in range(len(shape)):
        reach += (shape[axis] - 1) * strides[axis]
    rest = x.view(-1)[offset:]
    if reach >= len(rest):
        raise ValueError("outside")
    return rest.as_strided(shape, strides)


def safe_by_addresses(x, shape, strides, offset):
    check_arguments(x, shape, strides, offset)
    try:
        view = torch.as_strided(x, shape, strides, x.storage_offset() + offset)
    except RuntimeError as error:
        raise ValueError("outside the storage") from error
    if view.numel() and view[(-1,) * view.ndim].data_ptr() > x.view(-1)[-1].data_ptr():
        raise ValueError("outside x")
    return view


def shift_by_offsets(scores):
    last = scores.size(-2) - 1
    *outer, down, across = scores.stride()
    shape, start = (*scores.shape[:-1], last + 1), scores.storage_offset()
    if last == 0:
        return scores
    if down < across:
        return scores.as_strided(shape, (*outer, across - down, across), start + last * down).flip(
            -2
        )
    return scores.as_strided(shape, (*outer, down - across, across), start + last * across)


def shift_by_trying(scores):
    tokens = scores.shape[-2]
    *outer, down, across = scores.stride()
    shape = (*scores.shape[:-1], tokens)
    try:
        strides = *outer, (down - across) * (tokens > 1), across
        return scores[..., tokens - 1 :].as_strided(shape, strides)
    except RuntimeError:
        upside_down = scores[..., -1:, :].as_strided(shape, (*outer, across - down, across))
        return torch.flip(upside_down, [-2])


RIGHT = {
    "strided_transpose": [
        transpose_by_names,
        lambda x: x.as_strided(tuple(reversed(x.shape)), tuple(reversed(x.stride()))),
    ],
    "strided_windows": [windows_in_two_steps, windows_by_range],
    "strided_crop": [crop_by_formula, crop_axis_by_axis],
    "strided_diagonal": [diagonal_by_cases, diagonal_by_symmetry],
    "upper_band": [band_by_editing_lists, band_from_windows],
    "overlaps_itself": [overlap_by_product, overlap_by_differences],
    "dilated_patches": [patches_axis_by_axis, patches_from_dense_ones],
    "safe_as_strided": [safe_by_flattening, safe_by_addresses],
    "relative_shift": [shift_by_offsets, shift_by_trying],
}
