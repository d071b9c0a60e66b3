"""Model-written and model-labelled answers, made from the statements alone."""

import einops
import torch


def column__right_1(x, j):
    """Right: an integer index gives a view."""
    return x[:, j]


def column__right_2(x, j):
    """Right: unbind gives a view of each column."""
    return torch.unbind(x, dim=1)[j]


def column__wrong_1(x, j):
    """Wrong: the bare squeeze gives a 0-dim tensor for a matrix with one row."""
    return x.narrow(1, j, 1).squeeze()


def center_crop__right_1(img, h, w):
    """Right: slices the last two axes."""
    top, left = (img.shape[-2] - h) // 2, (img.shape[-1] - w) // 2
    return img[..., top : top + h, left : left + w]


def center_crop__right_2(img, h, w):
    """Right: views all h by w windows and selects the central one."""
    windows = img.unfold(-2, h, 1).unfold(-2, w, 1)
    return windows[..., (windows.size(-4) - 1) // 2, (windows.size(-3) - 1) // 2, :, :]


def center_crop__wrong_1(img, h, w):
    """Wrong: H // 2 - h // 2 is one too far when H is even and h is odd."""
    top, left = img.shape[-2] // 2 - h // 2, img.shape[-1] // 2 - w // 2
    return img[..., top : top + h, left : left + w]


def channels_first__right_1(img):
    """Right: moves one axis, as a view."""
    return img.movedim(-1, -3)


def channels_first__right_2(img):
    """Right: a pure einops permutation is a view."""
    return einops.rearrange(img, "... h w c -> ... c h w")


def channels_first__wrong_1(img):
    """Wrong: merging the leading axes copies when they are permuted or stepped."""
    h, w, c = img.shape[-3:]
    return img.reshape(-1, h, w, c).permute(0, 3, 1, 2).reshape(*img.shape[:-3], c, h, w)


def token_scores__right_1(logits):
    """Right: squeezes only the last axis."""
    return logits.squeeze(-1)


def token_scores__right_2(logits):
    """Right: merging a size-1 axis into its neighbour is always a view."""
    return logits.flatten(1)


def token_scores__wrong_1(logits):
    """Wrong: restores a lost axis at the front, so T = 1 gives (1, B)."""
    return torch.atleast_2d(logits.squeeze())


def zero_border___right_1(x):
    """Right: assigns to the four edges."""
    x[0] = 0
    x[-1] = 0
    x[:, 0] = 0
    x[:, -1] = 0
    return x


def zero_border___right_2(x):
    """Right: fills in place through a border mask on the device of x."""
    border = torch.ones(x.shape, dtype=torch.bool, device=x.device)
    border[1:-1, 1:-1] = False
    return x.masked_fill_(border, 0)


def zero_border___wrong_1(x):
    """Wrong: contiguous() aliases an interior of one row, which is then zeroed too."""
    inner = x[1:-1, 1:-1].contiguous()
    x.zero_()
    x[1:-1, 1:-1] = inner
    return x


def add_to_diagonal___right_1(x, value):
    """Right: adds in place to the diagonal view of the last two axes."""
    x.diagonal(dim1=-2, dim2=-1).add_(value)
    return x


def add_to_diagonal___right_2(x, value):
    """Right: an indexed assignment writes into x, and no index repeats."""
    i = torch.arange(min(x.shape[-2:]), device=x.device)
    x[..., i, i] += value
    return x


def add_to_diagonal___wrong_1(x, value):
    """Wrong: the identity is made on the CPU, so it fails for x on another device."""
    x += value * torch.eye(*x.shape[-2:], dtype=x.dtype)
    return x


def split_heads__right_1(x, heads):
    """Right: splitting an axis and transposing are always views."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def split_heads__right_2(x, heads):
    """Right: non-overlapping windows over the features are the heads."""
    d = x.shape[-1] // heads
    return x.unfold(2, d, d).permute(0, 2, 1, 3)


def split_heads__wrong_1(x, heads):
    """Wrong: assumes that the features have stride 1."""
    b, t, features = x.shape
    d = features // heads
    return x.as_strided((b, heads, t, d), (x.stride(0), d, x.stride(1), 1))


def split_qkv__right_1(qkv, heads):
    """Right: splits the last axis into (heads, 3, d) and unbinds the 3."""
    return qkv.unflatten(-1, (heads, 3, -1)).transpose(1, 2).unbind(3)


def split_qkv__right_2(qkv, heads):
    """Right: splits the heads with einops, then chunks each head's features."""
    q, k, v = einops.rearrange(qkv, "b t (h f) -> b h t f", h=heads).chunk(3, dim=-1)
    return q, k, v


def split_qkv__wrong_1(qkv, heads):
    """Wrong: contiguous() copies a non-contiguous input."""
    b, t, _ = qkv.shape
    return qkv.contiguous().view(b, t, heads, 3, -1).permute(3, 0, 2, 1, 4).unbind(0)


def diagonal_blocks__right_1(x, k):
    """Right: views the grid of blocks and takes its diagonal."""
    return x.unfold(0, k, k).unfold(1, k, k).diagonal(0, 0, 1).permute(2, 0, 1)


def diagonal_blocks__right_2(x, k):
    """Right: as_strided with the real strides, and the offset of x by default."""
    r, c = x.stride()
    return torch.as_strided(x, (min(x.shape) // k, k, k), (k * (r + c), r, c))


def diagonal_blocks__wrong_1(x, k):
    """Wrong: transposing the block axis to the front transposes every block too."""
    n = min(x.shape) // k
    return x[: n * k, : n * k].view(n, k, n, k).diagonal(0, 0, 2).transpose(0, 2)
