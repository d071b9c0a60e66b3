"""Model-written and model-labelled answers, made from the statements alone."""

import einops
import torch
import torch.nn.functional as F


def batch_of__right_1(x, n):
    """Right: expand adds a leading stride-0 axis."""
    return x.expand(n, *x.shape)


def batch_of__right_2(x, n):
    """Right: an einops repeat along a new axis is an expansion."""
    return einops.repeat(x, "... -> n ...", n=n)


def batch_of__wrong_1(x, n):
    """Wrong: flattening first copies a permuted input."""
    return x.reshape(1, -1).expand(n, -1).view(n, *x.shape)


def gray_to_rgb__right_1(img):
    """Right: expands the channel axis."""
    return img.expand(*img.shape[:-3], 3, -1, -1)


def gray_to_rgb__right_2(img):
    """Right: sets the channel size to 3 and its stride to 0 by hand."""
    shape, strides = list(img.shape), list(img.stride())
    shape[-3], strides[-3] = 3, 0
    return img.as_strided(shape, strides)


def gray_to_rgb__wrong_1(img):
    """Wrong: the result is a view, but the template allocates tensor memory."""
    return torch.broadcast_tensors(img, img.new_empty(3, *img.shape[-2:]))[0]


def safe_expand__right_1(x, shape):
    """Right: checks the three rules, then expands."""
    if len(shape) != x.ndim:
        raise ValueError("one entry for each axis")
    for old, new in zip(x.shape, shape):
        if new == 0 or new < -1 or (new not in (-1, old) and old != 1):
            raise ValueError(f"cannot expand {old} to {new}")
    return x.expand(shape)


def safe_expand__right_2(x, shape):
    """Right: a strict zip checks the length, and torch's refusal becomes ValueError."""
    target = [old if new == -1 else new for old, new in zip(x.shape, shape, strict=True)]
    if min(target) < 1:
        raise ValueError("sizes must be positive or -1")
    try:
        return torch.broadcast_to(x, target)
    except RuntimeError as error:
        raise ValueError(str(error)) from error


def safe_expand__wrong_1(x, shape):
    """Wrong: lets an entry of 1 through on a longer axis, where expand raises RuntimeError."""
    if len(shape) != x.ndim:
        raise ValueError("one entry for each axis")
    for old, new in zip(x.shape, shape):
        if new == 0 or new < -1 or (old > 1 and new > 1 and old != new):
            raise ValueError(f"cannot expand {old} to {new}")
    return x.expand(shape)


def independent_rows__right_1(v, n):
    """Right: repeat always copies."""
    return v.repeat(n, 1)


def independent_rows__right_2(v, n):
    """Right: advanced indexing copies the one row n times."""
    return v[None][v.new_zeros(n, dtype=torch.int64)]


def independent_rows__wrong_1(v, n):
    """Wrong: clones before expanding, so all rows share their addresses."""
    return v.clone().expand(n, -1)


def repeat_kv__right_1(kv, groups):
    """Right: repeats each head next to itself."""
    return kv.repeat_interleave(groups, dim=1)


def repeat_kv__right_2(kv, groups):
    """Right: looks up head h // groups for each output head."""
    return kv[:, torch.arange(kv.size(1) * groups, device=kv.device) // groups]


def repeat_kv__wrong_1(kv, groups):
    """Wrong: the buffer has the default dtype, so other dtypes are lost."""
    b, h, t, d = kv.shape
    out = torch.empty(b, h, groups, t, d, device=kv.device)
    out[:] = kv[:, :, None]
    return out.flatten(1, 2)


def upsample__right_1(img, k):
    """Right: repeats each row and each column k times."""
    return img.repeat_interleave(k, dim=-2).repeat_interleave(k, dim=-1)


def upsample__right_2(img, k):
    """Right: multiplying each pixel by a block of ones is exact."""
    blocks = img[..., :, None, :, None] * img.new_ones(k, 1, k)
    return blocks.flatten(-2).flatten(-3, -2)


def upsample__wrong_1(img, k):
    """Wrong: the pass through float32 rounds float64 pixels."""
    h, w = img.shape[-2:]
    big = F.interpolate(img.reshape(-1, 1, h, w).float(), size=(h * k, w * k))
    return big.reshape(*img.shape[:-2], h * k, w * k).to(img.dtype)


def prepend_token__right_1(x, token):
    """Right: expands the token and concatenates."""
    return torch.cat([token.expand(len(x), 1, -1), x], dim=1)


def prepend_token__right_2(x, token):
    """Right: pads a new first position and assigns to it, which autograd follows."""
    out = F.pad(x, (0, 0, 1, 0))
    out[:, 0] = token
    return out


def prepend_token__wrong_1(x, token):
    """Wrong: wrapping the token in a new Parameter cuts its gradient."""
    token = torch.nn.Parameter(token.view(1, 1, -1), requires_grad=token.requires_grad)
    return torch.cat([token.repeat(len(x), 1, 1), x], dim=1)


def sum_to_shape__right_1(grad, shape):
    """Right: sums the added axes away, and the stretched ones down to size 1."""
    while grad.ndim > len(shape):
        grad = grad.sum(0)
    for axis, size in enumerate(shape):
        if size == 1:
            grad = grad.sum(axis, keepdim=True)
    return grad


def sum_to_shape__right_2(grad, shape):
    """Right: asks autograd for the backward pass of expand."""
    with torch.enable_grad():
        source = grad.new_zeros(shape, requires_grad=True)
        return torch.autograd.grad(source.expand(grad.shape), source, grad)[0]


def sum_to_shape__wrong_1(grad, shape):
    """Wrong: when no axis was expanded, an empty list of axes sums everything."""
    padded = (1,) * (grad.ndim - len(shape)) + shape
    axes = [a for a in range(grad.ndim) if padded[a] != grad.shape[a]]
    return grad.sum(axes, keepdim=True).expand(padded).reshape(shape)


def additive_mask__right_1(mask):
    """Right: converts one entry of each stride-0 axis, and expands again."""
    core = mask[tuple(slice(0, 1) if s == 0 else slice(None) for s in mask.stride())]
    out = torch.zeros(core.shape, dtype=torch.float32, device=mask.device)
    return out.masked_fill_(~core, -torch.inf).expand(mask.shape)


def additive_mask__right_2(mask):
    """Right: the log of the un-expanded flags is 0 and minus infinity."""
    sizes = [n if s else 1 for n, s in zip(mask.shape, mask.stride())]
    return mask.as_strided(sizes, mask.stride()).float().log().broadcast_to(mask.shape)


def additive_mask__wrong_1(mask):
    """Wrong: undoes only leading expansions, and so blows the budget on inner ones."""
    core = mask
    while core.ndim and (core.stride(0) == 0 or core.size(0) == 1):
        core = core[0]
    return torch.where(core, 0.0, -torch.inf).float().expand(mask.shape)


def grouped_scores__right_1(q, k):
    """Right: folds the groups into the query axis, so k is never repeated."""
    b, heads, s, d = q.shape
    return (q.reshape(b, k.shape[1], -1, d) @ k.mT).view(b, heads, s, -1)


def grouped_scores__right_2(q, k):
    """Right: einsum keeps the group axis on the query side only."""
    q = einops.rearrange(q, "b (h g) s d -> b h g s d", h=k.shape[1])
    return torch.einsum("bhgsd,bhtd->bhgst", q, k).flatten(1, 2)


def grouped_scores__wrong_1(q, k):
    """Wrong: a broadcasting matmul makes groups copies of k inside."""
    return (q.unflatten(1, (k.shape[1], -1)) @ k.unsqueeze(2).mT).flatten(1, 2)
