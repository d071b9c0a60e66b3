import torch
import torch.nn.functional as F


def rgb_by_editing_the_shape(img):
    shape = list(img.shape)
    shape[-3] = 3
    return img.broadcast_to(shape)


def rows_by_assignment(v, n):
    rows = v.new_empty(n, len(v))
    rows[:] = v
    return rows


def expand_by_catching(x, shape):
    if len(shape) != x.dim() or any(size == 0 or size < -1 for size in shape):
        raise ValueError(shape)
    try:
        return x.expand(*shape)
    except RuntimeError as error:
        raise ValueError(str(error)) from None


def expand_by_strides(x, shape):
    sizes, strides = [], []
    for have, want, stride in zip(x.shape, shape, x.stride(), strict=True):
        kept = want in (-1, have)
        if not kept and (have > 1 or want < 1):
            raise ValueError(shape)
        sizes.append(have if kept else want)
        strides.append(stride if kept else 0)
    return x.as_strided(sizes, strides)


def token_by_assignment(x, token):
    result = x.new_empty(x.shape[0], x.shape[1] + 1, x.shape[2])
    result[:, 0] = token
    result[:, 1:] = x
    return result


def token_by_padding(x, token):
    return F.pad(x, (0, 0, 1, 0)) + F.pad(token[None], (0, 0, 0, x.shape[1]))


def kv_by_expanding(kv, groups):
    if groups == 1:
        return kv
    batch, heads, tokens, d = kv.shape
    return kv[:, :, None].expand(batch, heads, groups, tokens, d).reshape(batch, -1, tokens, d)


def upsample_by_interpolation(img, k):
    large = F.interpolate(img.reshape(-1, 1, *img.shape[-2:]), scale_factor=k)
    return large.reshape(*img.shape[:-2], *large.shape[-2:])


def upsample_by_offsets(img, k):
    large = img.new_empty(*img.shape[:-2], img.shape[-2] * k, img.shape[-1] * k)
    for i in range(k):
        for j in range(k):
            large[..., i::k, j::k] = img
    return large


def upsample_by_indices(img, k):
    rows, columns = (torch.arange(size * k) // k for size in img.shape[-2:])
    return img[..., rows[:, None], columns]


def sum_by_list_of_axes(grad, shape):
    padded = [1] * (grad.ndim - len(shape)) + list(shape)
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    return (grad.sum(axes) if axes else grad).reshape(shape)


def sum_by_autograd(grad, shape):
    with torch.enable_grad():
        x = grad.new_zeros(shape).requires_grad_()
        x.expand_as(grad).backward(grad)
    return x.grad


def additive_by_strides(mask):
    sizes = [size if stride else 1 for size, stride in zip(mask.shape, mask.stride(), strict=True)]
    return mask.as_strided(sizes, mask.stride()).float().log().expand_as(mask)


def additive_by_slices(mask):
    small = mask[tuple(slice(None) if stride else slice(1) for stride in mask.stride())]
    zeros = torch.zeros(small.shape, device=mask.device)
    return zeros.masked_fill(~small, float("-inf")).broadcast_to(mask.shape)


def additive_by_lookup(mask):
    small = mask
    for axis in range(mask.ndim):
        if mask.stride(axis) == 0:
            small = small.select(axis, 0).unsqueeze(axis)
    return torch.tensor([-torch.inf, 0.0], device=mask.device)[small.long()].expand(mask.shape)


def scores_by_einsum(q, k):
    return torch.einsum("bhgsd,bhtd->bhgst", q.unflatten(1, (k.shape[1], -1)), k).flatten(1, 2)


def scores_member_by_member(q, k):
    groups = q.shape[1] // k.shape[1]
    return torch.stack([q[:, g::groups] @ k.mT for g in range(groups)], 2).flatten(1, 2)


def scores_by_bmm(q, k):
    keys = k.contiguous().flatten(0, 1)
    queries = q.contiguous().view(len(keys), -1, q.shape[-1])
    return torch.bmm(keys, queries.mT).mT.reshape(*q.shape[:3], -1)


RIGHT = {
    "batch_of": [
        lambda x, n: x.unsqueeze(0).expand(n, *[-1] * x.ndim),
        lambda x, n: torch.broadcast_to(x, (n, *x.shape)),
        lambda x, n: x.as_strided((n, *x.shape), (0, *x.stride())),
    ],
    "gray_to_rgb": [
        rgb_by_editing_the_shape,
        lambda img: img.squeeze(-3).expand(3, *img.squeeze(-3).shape).movedim(0, -3),
    ],
    "independent_rows": [
        rows_by_assignment,
        lambda v, n: v.expand(n, -1).clone(),
        lambda v, n: torch.stack([v] * n),
        lambda v, n: v.repeat_interleave(n).view(-1, n).t(),
        lambda v, n: torch.outer(v.new_ones(n), v),
    ],
    "safe_expand": [expand_by_catching, expand_by_strides],
    "prepend_token": [
        token_by_assignment,
        token_by_padding,
        lambda x, token: torch.hstack([token.repeat(len(x), 1, 1), x]),
    ],
    "repeat_kv": [
        kv_by_expanding,
        lambda kv, groups: kv[:, torch.arange(kv.shape[1] * groups) // groups],
        lambda kv, groups: torch.stack([kv] * groups, 2).flatten(1, 2),
        lambda kv, groups: torch.cat([h.expand(-1, groups, -1, -1) for h in kv.split(1, 1)], 1),
    ],
    "upsample": [
        upsample_by_interpolation,
        upsample_by_offsets,
        upsample_by_indices,
        lambda img, k: img.repeat_interleave(k, -1).repeat_interleave(k, -2),
        lambda img, k: torch.kron(img.flatten().view(img.shape), img.new_ones(k, k)),
    ],
    "sum_to_shape": [
        sum_by_list_of_axes,
        sum_by_autograd,
        lambda grad, shape: grad.sum_to_size(shape),
    ],
    "additive_mask": [additive_by_strides, additive_by_slices, additive_by_lookup],
    "grouped_scores": [scores_by_einsum, scores_member_by_member, scores_by_bmm],
}
