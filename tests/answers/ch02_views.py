import torch


def crop_by_narrow(img, h, w):
    height, width = img.shape[-2:]
    return img.narrow(-2, (height - h) // 2, h).narrow(-1, (width - w) // 2, w)


def crop_axis_by_axis(img, h, w):
    for axis, size in ((-1, w), (-2, h)):
        spare = img.shape[axis] - size
        img = img.split([spare // 2, size, spare - spare // 2], axis)[1]
    return img


def border_by_lists(x):
    x[[0, -1], :] = 0
    x[:, [0, -1]] = 0
    return x


def border_by_mask(x):
    border = torch.ones(x.shape, dtype=torch.bool, device=x.device)
    border[1:-1, 1:-1] = False
    return x.masked_fill_(border, 0)


def border_by_saving_the_inside(x):
    inside = x[1:-1, 1:-1].clone()
    x.zero_()[1:-1, 1:-1] = inside
    return x


def diagonal_by_indices(x, value):
    along = torch.arange(min(x.shape[-2:]))
    x[..., along, along] += value
    return x


def diagonal_by_identity(x, value):
    x += value * torch.eye(*x.shape[-2:]).to(x)
    return x


def qkv_by_chunk(qkv, heads):
    batch, tokens, _ = qkv.shape
    return qkv.view(batch, tokens, heads, -1).permute(0, 2, 1, 3).chunk(3, dim=-1)


def qkv_as_list(qkv, heads):
    parts = qkv.reshape(*qkv.shape[:2], heads, 3, -1)
    return [parts[:, :, :, which].transpose(1, 2) for which in range(3)]


def blocks_by_strides(x, k):
    down, across = x.stride()
    return x.as_strided((min(x.shape) // k, k, k), (k * (down + across), down, across))


RIGHT = {
    "column": [
        lambda x, j: x.select(1, j),
        lambda x, j: x.t()[j],
        lambda x, j: x.narrow(1, j, 1).squeeze(1),
        lambda x, j: x.unbind(1)[j],
    ],
    "center_crop": [crop_by_narrow, crop_axis_by_axis],
    "channels_first": [
        lambda img: torch.einsum("...hwc->...chw", img),
        lambda img: img.transpose(-1, -2).transpose(-2, -3),
        lambda img: img.permute(*range(img.ndim - 3), -1, -3, -2),
    ],
    "token_scores": [
        lambda logits: logits[..., 0],
        lambda logits: logits.view(logits.shape[:2]),
        lambda logits: logits.flatten(1),
    ],
    "zero_border_": [border_by_lists, border_by_mask, border_by_saving_the_inside],
    "add_to_diagonal_": [diagonal_by_indices, diagonal_by_identity],
    "split_heads": [
        lambda x, heads: x.view(*x.shape[:2], heads, -1).permute(0, 2, 1, 3),
        lambda x, heads: torch.einsum("bthd->bhtd", x.reshape(*x.shape[:2], heads, -1)),
        lambda x, heads: x.unfold(2, x.shape[2] // heads, x.shape[2] // heads).movedim(2, 1),
    ],
    "split_qkv": [qkv_by_chunk, qkv_as_list],
    "diagonal_blocks": [
        blocks_by_strides,
        lambda x, k: x.unfold(0, k, k).unfold(1, k, k).diagonal().permute(2, 0, 1),
    ],
}
