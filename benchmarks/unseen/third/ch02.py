"""Answers to assignment 02, written and labelled by a model from the statements alone."""

import torch


def column__right_1(x, j):
    """Select index j on the second axis."""
    return x.select(1, j)


def column__right_2(x, j):
    """Unbind the columns, and keep one of them."""
    return x.t().unbind()[j]


def column__wrong_1(x, j):
    """Squeezes every size-1 axis, so a matrix with one row gives a 0-dim tensor."""
    return x[:, j : j + 1].squeeze()


def column__wrong_2(x, j):
    """Steps through the flattened matrix, which copies a transposed input."""
    return x.flatten()[j :: x.shape[1]]


def column__wrong_3(x, j):
    """Ignores the storage offset of x, which fails on a slice of a larger matrix."""
    return x.as_strided((x.shape[0],), (x.stride(0),), j * x.stride(1))


def center_crop__right_1(img, h, w):
    """Narrow the last two axes."""
    height, width = img.shape[-2:]
    return img.narrow(-2, (height - h) // 2, h).narrow(-1, (width - w) // 2, w)


def center_crop__right_2(img, h, w):
    """View all the windows of that size, and select the middle one."""
    windows = img.unfold(-2, h, 1).unfold(-2, w, 1)
    return windows[..., (windows.shape[-4] - 1) // 2, (windows.shape[-3] - 1) // 2, :, :]


def center_crop__wrong_1(img, h, w):
    """Halves the two sizes separately, which is off by one for an even image and an odd crop."""
    top = img.shape[-2] // 2 - h // 2
    left = img.shape[-1] // 2 - w // 2
    return img[..., top : top + h, left : left + w]


def center_crop__wrong_2(img, h, w):
    """Ends the slices at negative indices, which gives nothing when the crop has the full size."""
    rows, cols = img.shape[-2] - h, img.shape[-1] - w
    return img[..., rows // 2 : -(rows - rows // 2), cols // 2 : -(cols - cols // 2)]


def center_crop__wrong_3(img, h, w):
    """Rounds the margin to the nearest even integer, which is off by one for a margin of 3."""
    top = round((img.shape[-2] - h) / 2)
    left = round((img.shape[-1] - w) / 2)
    return img[..., top : top + h, left : left + w]


def channels_first__right_1(img):
    """Move the last axis in front of the rows."""
    return img.movedim(-1, -3)


def channels_first__right_2(img):
    """Reorder the axes with einsum."""
    return torch.einsum("...hwc->...chw", img)


def channels_first__wrong_1(img):
    """Swaps the channels with the rows, which also transposes every picture."""
    return img.transpose(-1, -3)


def channels_first__wrong_2(img):
    """Handles only one leading axis or none, so it raises for a batch of videos."""
    return img.permute(2, 0, 1) if img.dim() == 3 else img.permute(0, 3, 1, 2)


def channels_first__wrong_3(img):
    """Merges the leading axes first, which copies when two of them are permuted."""
    height, width, channels = img.shape[-3:]
    batch = img.reshape(-1, height, width, channels).permute(0, 3, 1, 2)
    return batch.reshape(*img.shape[:-3], channels, height, width)


def token_scores__right_1(logits):
    """Squeeze only the last axis."""
    return logits.squeeze(-1)


def token_scores__right_2(logits):
    """Keep the first two sizes and strides."""
    return logits.as_strided(logits.shape[:2], logits.stride()[:2])


def token_scores__wrong_1(logits):
    """Restores a lost axis in front, so B tokens of length 1 come back as (1, B)."""
    return torch.atleast_2d(logits.squeeze())


def token_scores__wrong_2(logits):
    """Sums over the size-1 axis, which makes a copy of every input."""
    return logits.sum(-1)


def token_scores__wrong_3(logits):
    """Calls contiguous before view, which copies a transposed or stepped input."""
    return logits.contiguous().view(logits.shape[:2])


def zero_border___right_1(x):
    """Assign 0 to the four edges."""
    x[0] = 0
    x[-1] = 0
    x[:, 0] = 0
    x[:, -1] = 0
    return x


def zero_border___right_2(x):
    """Save the interior, clear the matrix, and put the interior back."""
    inner = x[1:-1, 1:-1].clone()
    x.zero_()
    x[1:-1, 1:-1] = inner
    return x


def zero_border___wrong_1(x):
    """Steps from the first edge to the last, which raises for a single row or column."""
    x[:: x.shape[0] - 1] = 0
    x[:, :: x.shape[1] - 1] = 0
    return x


def zero_border___wrong_2(x):
    """Saves the interior in a float32 buffer, which rounds float64 values and large integers."""
    kept = torch.zeros(x.shape, device=x.device)
    kept[1:-1, 1:-1] = x[1:-1, 1:-1]
    return x.copy_(kept)


def zero_border___wrong_3(x):
    """Clears the side columns through reshape, which writes to a copy of a transposed input."""
    x[0] = 0
    x[-1] = 0
    cols = x.shape[1]
    flat = x.reshape(-1)
    flat[::cols] = 0
    flat[cols - 1 :: cols] = 0
    return x


def add_to_diagonal___right_1(x, value):
    """Add to the diagonal view of the last two axes."""
    x.diagonal(dim1=-2, dim2=-1).add_(value)
    return x


def add_to_diagonal___right_2(x, value):
    """Add through a pair of index tensors."""
    index = torch.arange(min(x.shape[-2:]), device=x.device)
    x[..., index, index] += value
    return x


def add_to_diagonal___wrong_1(x, value):
    """Uses the first two axes, which is wrong for a batch of matrices."""
    x.diagonal().add_(value)
    return x


def add_to_diagonal___wrong_2(x, value):
    """Adds a float32 identity, which rounds a value above 2 ** 24."""
    x += (value * torch.eye(*x.shape[-2:], device=x.device)).to(x.dtype)
    return x


def add_to_diagonal___wrong_3(x, value):
    """Builds the identity on the CPU, which raises for an input on another device."""
    x += value * torch.eye(*x.shape[-2:], dtype=x.dtype)
    return x


def split_heads__right_1(x, heads):
    """Split the feature axis, and swap the heads with the tokens."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def split_heads__right_2(x, heads):
    """Cut the features into windows that do not overlap."""
    size = x.shape[2] // heads
    return x.unfold(2, size, size).permute(0, 2, 1, 3)


def split_heads__wrong_1(x, heads):
    """Takes every heads-th feature for a head, which is wrong when both factors exceed 1."""
    return x.unflatten(-1, (-1, heads)).permute(0, 3, 1, 2)


def split_heads__wrong_2(x, heads):
    """Assumes that the feature stride is 1, which fails on a stepped or permuted input."""
    batch, tokens, features = x.shape
    size = features // heads
    return x.as_strided((batch, heads, tokens, size), (x.stride(0), size, x.stride(1), 1))


def split_heads__wrong_3(x, heads):
    """Merges the batch with the tokens first, which copies an input that is sliced in time."""
    batch, tokens, _ = x.shape
    rows = x.reshape(batch * tokens, heads, -1)
    return rows.unflatten(0, (batch, tokens)).transpose(1, 2)


def split_qkv__right_1(qkv, heads):
    """Split the last axis in three, and unbind the axis of size 3."""
    return qkv.unflatten(-1, (heads, 3, -1)).permute(3, 0, 2, 1, 4).unbind(0)


def split_qkv__right_2(qkv, heads):
    """Slice at the start of each part, and take one window for each head."""
    d = qkv.shape[-1] // (3 * heads)
    return tuple(qkv[..., p * d :].unfold(2, d, 3 * d).transpose(1, 2) for p in range(3))


def split_qkv__wrong_1(qkv, heads):
    """Assumes that all the queries come first, which is wrong for more than one head."""
    return tuple(p.unflatten(-1, (heads, -1)).transpose(1, 2) for p in qkv.chunk(3, -1))


def split_qkv__wrong_2(qkv, heads):
    """Splits into pieces of size heads, which is wrong unless d equals heads."""
    return qkv.unflatten(-1, (heads, -1)).transpose(1, 2).split(heads, dim=-1)


def split_qkv__wrong_3(qkv, heads):
    """Calls contiguous before view, which copies an input that is not contiguous."""
    batch, tokens, _ = qkv.shape
    return qkv.contiguous().view(batch, tokens, heads, -1).transpose(1, 2).chunk(3, -1)


def diagonal_blocks__right_1(x, k):
    """Step k rows and k columns from one block to the next."""
    row, col = x.stride()
    return x.as_strided((min(x.shape) // k, k, k), (k * (row + col), row, col))


def diagonal_blocks__right_2(x, k):
    """Cut the matrix into tiles, and take the diagonal of the grid of tiles."""
    return x.unfold(0, k, k).unfold(1, k, k).diagonal().movedim(-1, 0)


def diagonal_blocks__wrong_1(x, k):
    """Computes the strides from the shape, which fails on a transposed or sliced matrix."""
    cols = x.shape[1]
    return x.as_strided((min(x.shape) // k, k, k), (k * (cols + 1), cols, 1))


def diagonal_blocks__wrong_2(x, k):
    """Counts the blocks from the rows alone, which gives too many for a tall matrix."""
    row, col = x.stride()
    return x.as_strided((x.shape[0] // k, k, k), (k * (row + col), row, col))


def diagonal_blocks__wrong_3(x, k):
    """Selects the tiles with index tensors, which always makes a copy."""
    index = torch.arange(min(x.shape) // k, device=x.device)
    return x.unfold(0, k, k).unfold(1, k, k)[index, index]
