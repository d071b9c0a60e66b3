"""Answers to assignment 02, written and labelled by a model from the statements alone."""

import torch


def column__right_1(x, j):
    """Selects one position on the second axis."""
    return x.select(1, j)


def column__right_2(x, j):
    """Expands the column to a square, and takes the diagonal of that square."""
    return x.narrow(1, j, 1).expand(-1, x.shape[0]).diagonal()


def column__wrong_1(x, j):
    """Adds j to the offset, which assumes that the column stride is 1."""
    return x.as_strided((x.shape[0],), (x.stride(0),), x.storage_offset() + j)


def column__wrong_2(x, j):
    """Squeezes every size-1 axis, so a matrix with one row gives a 0-dim tensor."""
    return x[:, j : j + 1].squeeze()


def column__wrong_3(x, j):
    """Steps through the flattened matrix, which is a copy for some layouts."""
    return x.flatten()[j :: x.shape[1]]


def center_crop__right_1(img, h, w):
    """Narrows the two last axes."""
    return img.narrow(-2, (img.shape[-2] - h) // 2, h).narrow(-1, (img.shape[-1] - w) // 2, w)


def center_crop__right_2(img, h, w):
    """Makes a view of every possible crop with unfold, and selects the middle crop."""
    crops = img.unfold(-2, h, 1).unfold(-2, w, 1)
    return crops[..., (crops.shape[-4] - 1) // 2, (crops.shape[-3] - 1) // 2, :, :]


def center_crop__wrong_1(img, h, w):
    """Halves the sizes separately, which is off by one for an odd crop of an even size."""
    top, left = img.shape[-2] // 2 - h // 2, img.shape[-1] // 2 - w // 2
    return img[..., top : top + h, left : left + w]


def center_crop__wrong_2(img, h, w):
    """Uses negative stops, so the crop is empty when a margin is 0."""
    rows, cols = img.shape[-2] - h, img.shape[-1] - w
    return img[..., rows // 2 : -(rows - rows // 2), cols // 2 : -(cols - cols // 2)]


def center_crop__wrong_3(img, h, w):
    """Leaves the storage offset of img out of the new offset."""
    start = (img.shape[-2] - h) // 2 * img.stride(-2) + (img.shape[-1] - w) // 2 * img.stride(-1)
    return img.as_strided((*img.shape[:-2], h, w), img.stride(), start)


def channels_first__right_1(img):
    """Moves the last axis in front of the rows."""
    return img.movedim(-1, -3)


def channels_first__right_2(img):
    """Uses an einsum that only permutes, and therefore returns a view."""
    return torch.einsum("...hwc->...chw", img)


def channels_first__wrong_1(img):
    """Swaps the channels with the rows, which also transposes the picture."""
    return img.transpose(-1, -3)


def channels_first__wrong_2(img):
    """Puts the channels on axis 1 of every batch, which is wrong with two leading axes."""
    return img.movedim(-1, 0 if img.dim() == 3 else 1)


def channels_first__wrong_3(img):
    """Merges the leading axes first, which copies when they cannot merge."""
    *lead, h, w, c = img.shape
    return img.reshape(-1, h, w, c).permute(0, 3, 1, 2).reshape(*lead, c, h, w)


def token_scores__right_1(logits):
    """Selects the only entry of the last axis."""
    return logits[:, :, 0]


def token_scores__right_2(logits):
    """Keeps the two first sizes and strides, and lets as_strided keep the offset."""
    return logits.as_strided(logits.shape[:2], logits.stride()[:2])


def token_scores__wrong_1(logits):
    """Restores a lost axis at the front, which gives (1, B) when T is 1."""
    return torch.atleast_2d(logits.squeeze())


def token_scores__wrong_2(logits):
    """Flattens first, which copies when the batch and token axes cannot merge."""
    return logits.flatten().view(logits.shape[:2])


def token_scores__wrong_3(logits):
    """Assumes that the tokens of a sample are next to each other in the storage."""
    return logits.as_strided(logits.shape[:2], (logits.stride(0), 1))


def zero_border___right_1(x):
    """Zeroes the first and last line of each axis through stepped slices."""
    x[:: max(x.shape[0] - 1, 1)] = 0
    x[:, :: max(x.shape[1] - 1, 1)] = 0
    return x


def zero_border___right_2(x):
    """Saves the interior, zeroes the whole matrix, and writes the interior back."""
    interior = x[1:-1, 1:-1].clone()
    x.zero_()
    x[1:-1, 1:-1] = interior
    return x


def zero_border___wrong_1(x):
    """Steps by the size minus one, which raises for a single row or column."""
    x[:: x.shape[0] - 1] = 0
    x[:, :: x.shape[1] - 1] = 0
    return x


def zero_border___wrong_2(x):
    """Writes the columns through reshape, so that write is lost when reshape copies."""
    cols = x.shape[1]
    x[0] = x[-1] = 0
    flat = x.reshape(-1)
    flat[::cols] = 0
    flat[cols - 1 :: cols] = 0
    return x


def zero_border___wrong_3(x):
    """Multiplies by a float32 mask, which rounds large int64 values in the interior."""
    keep = torch.zeros(x.shape, device=x.device)
    keep[1:-1, 1:-1] = 1
    return x.copy_(x * keep)


def add_to_diagonal___right_1(x, value):
    """Adds to the diagonal view of the two last axes."""
    x.diagonal(0, -2, -1).add_(value)
    return x


def add_to_diagonal___right_2(x, value):
    """Adds a scaled identity matrix of the same dtype to every matrix."""
    return x.add_(torch.eye(*x.shape[-2:], dtype=x.dtype, device=x.device), alpha=value)


def add_to_diagonal___wrong_1(x, value):
    """Takes the diagonal of the two first axes, which is wrong for a batch."""
    x.diagonal().add_(value)
    return x


def add_to_diagonal___wrong_2(x, value):
    """Marks every (C + 1)-th element, which wraps around in a tall matrix."""
    rows, cols = x.shape[-2:]
    bump = x.new_zeros(rows * cols)
    bump[:: cols + 1] = value
    return x.add_(bump.view(rows, cols))


def add_to_diagonal___wrong_3(x, value):
    """Adds a float32 identity matrix, which rounds large int64 values."""
    return x.copy_(x + value * torch.eye(*x.shape[-2:], device=x.device))


def split_heads__right_1(x, heads):
    """Splits the feature axis, and moves the heads in front of the tokens."""
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def split_heads__right_2(x, heads):
    """Takes each head as a window that does not overlap the next window."""
    d = x.shape[2] // heads
    return x.unfold(2, d, d).movedim(2, 1)


def split_heads__wrong_1(x, heads):
    """Splits the axis as (d, heads), so the features of a head are not adjacent."""
    return x.unflatten(2, (-1, heads)).permute(0, 3, 1, 2)


def split_heads__wrong_2(x, heads):
    """Merges the batch and token axes on the way, which copies for a slice of the tokens."""
    b, t, _ = x.shape
    return x.reshape(b * t, heads, -1).unflatten(0, (b, t)).transpose(1, 2)


def split_heads__wrong_3(x, heads):
    """Uses d as the head stride, without multiplying it by the feature stride."""
    b, t, features = x.shape
    d = features // heads
    return x.as_strided((b, heads, t, d), (x.stride(0), d, x.stride(1), x.stride(2)))


def split_qkv__right_1(qkv, heads):
    """Splits the last axis into (heads, 3, d), and unbinds the axis of size 3."""
    return qkv.unflatten(2, (heads, 3, -1)).transpose(1, 2).unbind(3)


def split_qkv__right_2(qkv, heads):
    """Takes windows of d features, 3 * d apart, from three different starts."""
    d = qkv.shape[2] // (3 * heads)
    return tuple(qkv[..., i * d :].unfold(2, d, 3 * d).transpose(1, 2) for i in range(3))


def split_qkv__wrong_1(qkv, heads):
    """Assumes the layout of all queries, then all keys, then all values."""
    return tuple(part.unflatten(2, (heads, -1)).transpose(1, 2) for part in qkv.chunk(3, 2))


def split_qkv__wrong_2(qkv, heads):
    """Starts the keys d slots after the queries, which assumes a feature stride of 1."""
    b, t, width = qkv.shape
    d = width // (3 * heads)
    sb, st, sf = qkv.stride()
    return tuple(
        qkv.as_strided((b, heads, t, d), (sb, 3 * d * sf, st, sf), qkv.storage_offset() + i * d)
        for i in range(3)
    )


def split_qkv__wrong_3(qkv, heads):
    """Squeezes the last axis as well as the split axis, so an axis is lost when d is 1."""
    parts = qkv.unflatten(2, (heads, 3, -1)).transpose(1, 2).split(1, 3)
    return tuple(part.squeeze((3, 4)) for part in parts)


def diagonal_blocks__right_1(x, k):
    """Steps k rows and k columns from one block to the next with as_strided."""
    row, col = x.stride()
    return x.as_strided((min(x.shape) // k, k, k), (k * (row + col), row, col))


def diagonal_blocks__right_2(x, k):
    """Unfolds every k by k window, and takes every k-th window on the diagonal."""
    return x.unfold(0, k, 1).unfold(1, k, 1).diagonal().movedim(-1, 0)[::k]


def diagonal_blocks__wrong_1(x, k):
    """Counts the blocks from the rows alone, which gives too many for a tall matrix."""
    row, col = x.stride()
    return x.as_strided((x.shape[0] // k, k, k), (k * (row + col), row, col))


def diagonal_blocks__wrong_2(x, k):
    """Computes the step between blocks as if the column stride were 1."""
    row, col = x.stride()
    return x.as_strided((min(x.shape) // k, k, k), (k * row + k, row, col))


def diagonal_blocks__wrong_3(x, k):
    """Trims only the columns, so it raises when k does not divide the number of rows."""
    n = min(x.shape) // k
    return x[:, : n * k].view(-1, k, n, k).diagonal(0, 0, 2).permute(2, 0, 1)
