"""Answers to assignment 05, written and labelled by a model from the statements alone."""

import torch
import torch.nn.functional as F


def batch_of__right_1(x, n):
    """Expand a new leading axis."""
    return x.expand(n, *x.shape)


def batch_of__right_2(x, n):
    """Put a stride of 0 in front of the strides of x."""
    return x.as_strided((n, *x.shape), (0, *x.stride()))


def batch_of__wrong_1(x, n):
    """Flattens x on the way, which copies a transposed input."""
    return x.reshape(1, -1).expand(n, -1).view(n, *x.shape)


def batch_of__wrong_2(x, n):
    """Returns x itself when n is 1, so the leading axis is then missing."""
    return x if n == 1 else x.unsqueeze(0).expand(n, *x.shape)


def batch_of__wrong_3(x, n):
    """Passes a storage offset of 0, which reads the wrong elements of a slice."""
    return x.as_strided((n, *x.shape), (0, *x.stride()), 0)


def gray_to_rgb__right_1(img):
    """Expand the channel axis."""
    return img.expand(*img.shape[:-3], 3, -1, -1)


def gray_to_rgb__right_2(img):
    """Drop the channel axis, broadcast a new one in front, and move it into place."""
    gray = img.select(-3, 0)
    return torch.broadcast_to(gray, (3, *gray.shape)).movedim(0, -3)


def gray_to_rgb__wrong_1(img):
    """Expands the first size-1 axis, which is the batch axis when the batch has one picture."""
    shape = list(img.shape)
    shape[shape.index(1)] = 3
    return img.expand(shape)


def gray_to_rgb__wrong_2(img):
    """Broadcasts against a new tensor, which allocates tensor memory on every call."""
    return torch.broadcast_tensors(img, img.new_zeros(3, *img.shape[-2:]))[0]


def gray_to_rgb__wrong_3(img):
    """Merges the leading axes first, which copies when two of them are permuted."""
    height, width = img.shape[-2:]
    batch = img.reshape(-1, 1, height, width).expand(-1, 3, -1, -1)
    return batch.view(*img.shape[:-3], 3, height, width)


def safe_expand__right_1(x, shape):
    """Check each entry, and then expand."""
    if len(shape) != x.dim():
        raise ValueError("The shape needs one entry for each axis.")
    for old, new in zip(x.shape, shape, strict=True):
        if new != -1 and (new < 1 or old not in (1, new)):
            raise ValueError(f"A size of {old} cannot become {new}.")
    return x.expand(shape)


def safe_expand__right_2(x, shape):
    """Refuse what expand would allow, and translate the errors of expand itself."""
    if len(shape) != x.dim() or 0 in shape or min(shape) < -1:
        raise ValueError("The shape is not allowed.")
    try:
        return x.expand(*shape)
    except RuntimeError as error:
        raise ValueError("The shape does not fit.") from error


def safe_expand__wrong_1(x, shape):
    """Forgets to refuse 0, so a size-1 axis can become empty."""
    if len(shape) != x.dim():
        raise ValueError("The shape needs one entry for each axis.")
    for old, new in zip(x.shape, shape, strict=True):
        if new < -1 or (old != 1 and new not in (-1, old)):
            raise ValueError(f"A size of {old} cannot become {new}.")
    return x.expand(shape)


def safe_expand__wrong_2(x, shape):
    """Lets an entry of 1 pass on any axis, so shrinking an axis to 1 raises RuntimeError."""
    if len(shape) != x.dim():
        raise ValueError("The shape needs one entry for each axis.")
    for old, new in zip(x.shape, shape, strict=True):
        if new == 0 or new < -1 or (old > 1 and new > 1 and old != new):
            raise ValueError(f"A size of {old} cannot become {new}.")
    return x.expand(shape)


def safe_expand__wrong_3(x, shape):
    """Treats a stride of 0 as a size of 1, so it resizes an axis that is already expanded."""
    if len(shape) != x.dim():
        raise ValueError("The shape needs one entry for each axis.")
    sizes, strides = [], []
    for old, stride, new in zip(x.shape, x.stride(), shape, strict=True):
        stride = 0 if old == 1 else stride
        new = old if new == -1 else new
        if new < 1 or (new != old and stride != 0):
            raise ValueError(f"A size of {old} cannot become {new}.")
        sizes.append(new)
        strides.append(stride)
    return x.as_strided(sizes, strides)


def independent_rows__right_1(v, n):
    """Repeat the vector."""
    return v.repeat(n, 1)


def independent_rows__right_2(v, n):
    """Select row 0 of a one-row matrix n times."""
    return v[None].index_select(0, torch.zeros(n, dtype=torch.int64, device=v.device))


def independent_rows__wrong_1(v, n):
    """Clones before it expands, so the rows share their memory when n exceeds 1."""
    return v.clone().expand(n, -1)


def independent_rows__wrong_2(v, n):
    """Adds v to float32 zeros, so an integer input gives a float32 result."""
    return torch.zeros(n, len(v), device=v.device) + v


def independent_rows__wrong_3(v, n):
    """Copies only when the expansion has a stride of 0, so the result for n = 1 is a view of v."""
    rows = v.unsqueeze(0).expand(n, -1)
    return rows.clone() if 0 in rows.stride() else rows


def repeat_kv__right_1(kv, groups):
    """Repeat each head next to itself."""
    return kv.repeat_interleave(groups, dim=1)


def repeat_kv__right_2(kv, groups):
    """Repeat along the token axis, and regroup the copies as heads."""
    b, h, t, d = kv.shape
    return kv.repeat(1, 1, groups, 1).reshape(b, h * groups, t, d)


def repeat_kv__wrong_1(kv, groups):
    """Repeats along the feature axis before it reshapes, which is wrong for several tokens."""
    b, h, t, d = kv.shape
    return kv.repeat(1, 1, 1, groups).reshape(b, h * groups, t, d)


def repeat_kv__wrong_2(kv, groups):
    """Views the expansion without a copy, which raises for several heads and several groups."""
    b, h, t, d = kv.shape
    return kv[:, :, None].expand(b, h, groups, t, d).view(b, h * groups, t, d)


def repeat_kv__wrong_3(kv, groups):
    """Resizes in float32, which rounds float64 values and large integers."""
    _, h, t, d = kv.shape
    out = F.interpolate(kv[:, None].float(), size=(h * groups, t, d), mode="nearest-exact")
    return out[:, 0].to(kv.dtype)


def upsample__right_1(img, k):
    """Repeat the rows, and then the columns."""
    return img.repeat_interleave(k, dim=-2).repeat_interleave(k, dim=-1)


def upsample__right_2(img, k):
    """Fill a new tensor through a view of its blocks."""
    height, width = img.shape[-2:]
    out = img.new_empty(*img.shape[:-2], height * k, width * k)
    out.unfold(-2, k, k).unfold(-2, k, k).copy_(img[..., None, None])
    return out


def upsample__wrong_1(img, k):
    """Puts both new axes at the end, which mixes the pixels of a row that has several of them."""
    height, width = img.shape[-2:]
    blocks = img[..., None, None].expand(*img.shape, k, k)
    return blocks.reshape(*img.shape[:-2], height * k, width * k)


def upsample__wrong_2(img, k):
    """Multiplies by a float32 block of ones, so a float16 picture gives a float32 result."""
    height, width = img.shape[-2:]
    blocks = img[..., :, None, :, None] * torch.ones(k, 1, k, device=img.device)
    return blocks.reshape(*img.shape[:-2], height * k, width * k)


def upsample__wrong_3(img, k):
    """Squeezes the axes that it added, which also removes a leading axis of size 1."""
    out = F.interpolate(img.reshape(-1, 1, *img.shape[-2:]), scale_factor=k)
    return out.reshape(*img.shape[:-2], *out.shape[-2:]).squeeze()


def prepend_token__right_1(x, token):
    """Expand the token over the batch, and concatenate."""
    return torch.cat([token.expand(len(x), 1, -1), x], dim=1)


def prepend_token__right_2(x, token):
    """Pad one position in front, and assign the token to it."""
    out = F.pad(x, (0, 0, 1, 0))
    out[:, 0] = token
    return out


def prepend_token__wrong_1(x, token):
    """Reads the token through its data attribute, so no gradient reaches the token."""
    return torch.cat([token.data.repeat(len(x), 1, 1), x], dim=1)


def prepend_token__wrong_2(x, token):
    """Fills a float32 buffer and converts it back, which rounds float64 inputs."""
    b, t, d = x.shape
    out = torch.empty(b, t + 1, d, device=x.device)
    out[:, 0] = token
    out[:, 1:] = x
    return out.to(x.dtype)


def prepend_token__wrong_3(x, token):
    """Fills a buffer on the CPU, which is wrong for inputs on another device."""
    b, t, d = x.shape
    out = torch.empty(b, t + 1, d, dtype=x.dtype)
    out[:, 0] = token
    out[:, 1:] = x
    return out


def sum_to_shape__right_1(grad, shape):
    """Sum over the extra axes, and then over those of size 1."""
    while grad.dim() > len(shape):
        grad = grad.sum(0)
    for axis, size in enumerate(shape):
        if size == 1:
            grad = grad.sum(axis, keepdim=True)
    return grad


def sum_to_shape__right_2(grad, shape):
    """Number the elements, expand the numbers, and add the gradients by number in float64."""
    count = torch.Size(shape).numel()
    owner = torch.arange(count, device=grad.device).view(shape).expand(grad.shape)
    total = grad.new_zeros(count, dtype=torch.float64)
    total.index_add_(0, owner.flatten(), grad.flatten().double())
    return total.view(shape).to(grad.dtype)


def sum_to_shape__wrong_1(grad, shape):
    """Sums over an empty list of axes, which sums everything when no axis was expanded."""
    padded = (1,) * (grad.dim() - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    return grad.sum(axes, keepdim=True).reshape(shape)


def sum_to_shape__wrong_2(grad, shape):
    """Drops each size-1 axis as it goes, which shifts the next one when there are two."""
    while grad.dim() > len(shape):
        grad = grad.sum(0)
    for axis, size in enumerate(shape):
        if size == 1:
            grad = grad.sum(axis)
    return grad.reshape(shape)


def sum_to_shape__wrong_3(grad, shape):
    """Sums only where the sizes differ and never reshapes, so a leading axis of size 1 stays."""
    extra = grad.dim() - len(shape)
    padded = (1,) * extra + shape
    for axis in reversed(range(grad.dim())):
        if grad.shape[axis] != padded[axis]:
            grad = grad.sum(axis, keepdim=axis >= extra)
    return grad


def additive_mask__right_1(mask):
    """Keep one entry of each expanded axis, convert, and expand again."""
    small = mask[tuple(slice(0, 1) if s == 0 else slice(None) for s in mask.stride())]
    out = torch.full(small.shape, -torch.inf, dtype=torch.float32, device=mask.device)
    return out.masked_fill_(small, 0).expand(mask.shape)


def additive_mask__right_2(mask):
    """Take the logarithm of the distinct flags, which turns 1 into 0 and 0 into -inf."""
    sizes = [n if s else 1 for n, s in zip(mask.shape, mask.stride(), strict=True)]
    return mask.as_strided(sizes, mask.stride()).float().log_().expand_as(mask)


def additive_mask__wrong_1(mask):
    """Removes only the leading expanded axes, so an inner expanded axis exceeds the budget."""
    small = mask
    while small.dim() and small.stride(0) == 0:
        small = small[0]
    return small.float().log_().expand(mask.shape)


def additive_mask__wrong_2(mask):
    """Converts the whole span of slots, which exceeds the budget when the mask has wide gaps."""
    span = 1 + sum((n - 1) * s for n, s in zip(mask.shape, mask.stride(), strict=True))
    values = mask.as_strided((span,), (1,)).float().log_()
    return values.as_strided(mask.shape, mask.stride())


def additive_mask__wrong_3(mask):
    """Multiplies the inverted flags by minus infinity, which gives nan at every true flag."""
    small = mask[tuple(slice(0, 1) if s == 0 else slice(None) for s in mask.stride())]
    return ((~small).float() * -torch.inf).expand(mask.shape)


def grouped_scores__right_1(q, k):
    """Merge the groups with the query positions, and multiply once."""
    b, heads, s, d = q.shape
    scores = q.reshape(b, k.shape[1], -1, d) @ k.mT
    return scores.view(b, heads, s, k.shape[2])


def grouped_scores__right_2(q, k):
    """Use einsum with the keys first, and merge the heads with the groups afterwards."""
    grouped = q.unflatten(1, (k.shape[1], -1))
    return torch.einsum("bhtd,bhgsd->bhgst", k, grouped).flatten(1, 2)


def grouped_scores__wrong_1(q, k):
    """Broadcasts k over the groups, so matmul copies it for each group and exceeds the budget."""
    grouped = q.unflatten(1, (k.shape[1], -1))
    return (grouped @ k[:, :, None].mT).flatten(1, 2)


def grouped_scores__wrong_2(q, k):
    """Merges the groups with view, which raises for queries that come from split_heads."""
    b, heads, s, d = q.shape
    return (q.view(b, k.shape[1], -1, d) @ k.mT).view(b, heads, s, -1)


def grouped_scores__wrong_3(q, k):
    """Orders the result by position and then group, which is wrong when S and groups exceed 1."""
    b, heads, s, _ = q.shape
    grouped = q.unflatten(1, (k.shape[1], -1))
    return torch.einsum("bhgsd,bhtd->bhsgt", grouped, k).reshape(b, heads, s, -1)
