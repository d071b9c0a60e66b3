"""Answers to assignment 05, written and labelled by a model from the statements alone."""

import math

import torch
from torch.nn import functional


def batch_of__right_1(x, n):
    """Expands a new leading axis."""
    return x.expand(n, *x.shape)


def batch_of__right_2(x, n):
    """Puts a stride of 0 in front of the strides of x."""
    return x.as_strided((n, *x.shape), (0, *x.stride()))


def batch_of__wrong_1(x, n):
    """Expands the flattened tensor, which is a copy when x cannot be viewed as flat."""
    return x.flatten().expand(n, -1).view(n, *x.shape)


def batch_of__wrong_2(x, n):
    """Mistakes a leading size-1 axis of x for the batch axis."""
    if x.shape[0] != 1:
        x = x[None]
    return x.expand(n, *x.shape[1:])


def batch_of__wrong_3(x, n):
    """Builds the view on the storage of x, but starts at slot 0."""
    return x.new_empty(0).set_(x.untyped_storage(), 0, (n, *x.shape), (0, *x.stride()))


def gray_to_rgb__right_1(img):
    """Expands the channel axis."""
    return img.expand(*img.shape[:-3], 3, -1, -1)


def gray_to_rgb__right_2(img):
    """Removes the channel axis, broadcasts a new first axis, and moves that axis into place."""
    gray = img.select(-3, 0)
    return gray.broadcast_to((3, *gray.shape)).movedim(0, -3)


def gray_to_rgb__wrong_1(img):
    """Expands the first size-1 axis, which is the batch axis for a batch of one."""
    shape = list(img.shape)
    shape[shape.index(1)] = 3
    return img.expand(shape)


def gray_to_rgb__wrong_2(img):
    """Merges the leading axes first, which copies when they cannot merge."""
    *lead, _, h, w = img.shape
    return img.reshape(-1, 1, h, w).expand(-1, 3, h, w).view(*lead, 3, h, w)


def gray_to_rgb__wrong_3(img):
    """Assumes that each picture is row-major, which is false for a crop."""
    *lead, _, h, w = img.shape
    return img.as_strided((*lead, 3, h, w), (*img.stride()[:-3], 0, w, 1))


def safe_expand__right_1(x, shape):
    """Checks every entry, and then calls expand."""
    if len(shape) != x.dim():
        raise ValueError("The shape must have one entry for each axis.")
    for old, new in zip(x.shape, shape, strict=True):
        if new not in (-1, old) and (old != 1 or new < 1):
            raise ValueError(f"An axis of size {old} cannot expand to {new}.")
    return x.expand(shape)


def safe_expand__right_2(x, shape):
    """Lets a strict zip raise ValueError for the length, and sets the strides directly."""
    sizes, strides = [], []
    for old, stride, new in zip(x.shape, x.stride(), shape, strict=True):
        size = old if new == -1 else new
        if size < 1 or old not in (1, size):
            raise ValueError(f"An axis of size {old} cannot expand to {new}.")
        sizes.append(size)
        strides.append(0 if old == 1 else stride)
    return x.as_strided(sizes, strides)


def safe_expand__wrong_1(x, shape):
    """Treats every negative entry as -1."""
    sizes = [old if new < 0 else new for old, new in zip(x.shape, shape, strict=True)]
    if any(new == 0 or old not in (1, new) for old, new in zip(x.shape, sizes, strict=True)):
        raise ValueError("The tensor cannot expand to this shape.")
    return x.expand(sizes)


def safe_expand__wrong_2(x, shape):
    """Relies on expand to reject bad sizes, but expand turns a size of 1 into 0."""
    if len(shape) != x.dim() or min(shape) < -1:
        raise ValueError("The tensor cannot expand to this shape.")
    try:
        return x.expand(shape)
    except RuntimeError as error:
        raise ValueError("The tensor cannot expand to this shape.") from error


def safe_expand__wrong_3(x, shape):
    """Tests the stride and not the size, so an already expanded axis can change its size."""
    sizes, strides = [], []
    for old, stride, new in zip(x.shape, x.stride(), shape, strict=True):
        size = old if new == -1 else new
        step = 0 if old == 1 else stride
        if size < 1 or (size != old and step != 0):
            raise ValueError(f"An axis of size {old} cannot expand to {new}.")
        sizes.append(size)
        strides.append(step)
    return x.as_strided(sizes, strides)


def independent_rows__right_1(v, n):
    """Uses repeat, which always copies."""
    return v.repeat(n, 1)


def independent_rows__right_2(v, n):
    """Repeats each element n times, and returns that new storage in column-major order."""
    return v.repeat_interleave(n).view(-1, n).t()


def independent_rows__wrong_1(v, n):
    """Goes through Python lists without a dtype, so float64 becomes float32."""
    return torch.tensor([v.tolist()] * n, device=v.device)


def independent_rows__wrong_2(v, n):
    """Relies on reshape to separate the rows, which it does not do when v has one element."""
    return v.clone().expand(n, -1).reshape(-1).view(n, -1)


def independent_rows__wrong_3(v, n):
    """Multiplies by float32 ones, which rounds large int64 values."""
    return (torch.ones(n, 1, device=v.device) * v).to(v.dtype)


def repeat_kv__right_1(kv, groups):
    """Repeats each head next to itself with repeat_interleave."""
    return kv.repeat_interleave(groups, dim=1)


def repeat_kv__right_2(kv, groups):
    """Repeats the token axis, and then reads each repetition as a separate head."""
    b, h, t, d = kv.shape
    return kv.repeat(1, 1, groups, 1).reshape(b, h * groups, t, d)


def repeat_kv__wrong_1(kv, groups):
    """Rounds evenly spaced positions, which gives unequal groups for three or more heads."""
    h = kv.shape[1]
    return kv[:, torch.linspace(0, h - 1, h * groups, device=kv.device).round().long()]


def repeat_kv__wrong_2(kv, groups):
    """Merges the batch and head axes with view, which raises for the output of split_heads."""
    b, h, t, d = kv.shape
    return kv.view(b * h, 1, t, d).repeat(1, groups, 1, 1).view(b, h * groups, t, d)


def repeat_kv__wrong_3(kv, groups):
    """Converts to float32 for interpolate, which rounds float64 and large int64 values."""
    _, h, t, d = kv.shape
    return functional.interpolate(kv[:, None].float(), (h * groups, t, d))[:, 0].to(kv.dtype)


def upsample__right_1(img, k):
    """Repeats each row, and then each column."""
    return img.repeat_interleave(k, -2).repeat_interleave(k, -1)


def upsample__right_2(img, k):
    """Expands each picture to k * k channels, and spreads them out with pixel_shuffle."""
    channels = img.unsqueeze(-3).expand(*img.shape[:-2], k * k, -1, -1)
    return functional.pixel_shuffle(channels, k).squeeze(-3)


def upsample__wrong_1(img, k):
    """Tiles the rows in place of repeating each row, which is right only for one row."""
    return img.repeat_interleave(k, -1).tile(k, 1)


def upsample__wrong_2(img, k):
    """Pads the shape to four axes for interpolate, which also scales a fifth axis."""
    batch = img[(None,) * max(4 - img.dim(), 0)]
    result = functional.interpolate(batch, scale_factor=k)
    return result.reshape(result.shape[-img.dim() :])


def upsample__wrong_3(img, k):
    """Fills a float32 buffer, which rounds float64 pixels."""
    *lead, h, w = img.shape
    blocks = torch.empty(*lead, h, k, w, k, device=img.device)
    blocks.copy_(img[..., :, None, :, None])
    return blocks.view(*lead, h * k, w * k).to(img.dtype)


class _AveragingExpand(torch.autograd.Function):
    """Expands a token over a batch, and averages the gradient where it should sum."""

    @staticmethod
    def forward(ctx, token, batch):
        return token.repeat(batch, 1, 1)

    @staticmethod
    def backward(ctx, grad):
        return grad.mean((0, 1)), None


def prepend_token__right_1(x, token):
    """Concatenates the expanded token and the sequence."""
    return torch.cat([token.expand(len(x), 1, -1), x], 1)


def prepend_token__right_2(x, token):
    """Pads both arguments with zeros to T + 1 tokens, and adds them."""
    return functional.pad(x, (0, 0, 1, 0)) + functional.pad(token[None], (0, 0, 0, x.shape[1]))


def prepend_token__wrong_1(x, token):
    """Writes token.data, so no gradient reaches the token."""
    result = functional.pad(x, (0, 0, 1, 0))
    result[:, 0] = token.data
    return result


def prepend_token__wrong_2(x, token):
    """Fills a float32 buffer, which rounds float64 values."""
    b, t, d = x.shape
    result = torch.empty(b, t + 1, d, device=x.device)
    result[:, 0] = token
    result[:, 1:] = x
    return result.to(x.dtype)


def prepend_token__wrong_3(x, token):
    """Averages the gradient of the token over the batch, where it should sum."""
    return torch.cat([_AveragingExpand.apply(token, len(x)), x], 1)


def sum_to_shape__right_1(grad, shape):
    """Sums each expanded axis separately, and then drops the added axes."""
    for axis, size in enumerate((1,) * (grad.dim() - len(shape)) + shape):
        if size == 1:
            grad = grad.sum(axis, keepdim=True)
    return grad.reshape(shape)


def sum_to_shape__right_2(grad, shape):
    """Expands the element numbers, and accumulates by number in float64 with index_add."""
    count = math.prod(shape)
    owners = torch.arange(count, device=grad.device).view(shape).expand_as(grad)
    totals = grad.new_zeros(count, dtype=torch.float64)
    return totals.index_add(0, owners.flatten(), grad.flatten().double()).view(shape).to(grad.dtype)


def sum_to_shape__wrong_1(grad, shape):
    """Passes an empty list of axes when nothing was expanded, and sum then reduces them all."""
    padded = (1,) * (grad.dim() - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size != grad.shape[axis]]
    return grad.sum(axes, keepdim=True).reshape(shape)


def sum_to_shape__wrong_2(grad, shape):
    """Sums the added axes or the size-1 axes, but never both kinds."""
    extra = grad.dim() - len(shape)
    if extra:
        return grad.sum(tuple(range(extra)))
    for axis, size in enumerate(shape):
        if size == 1:
            grad = grad.sum(axis, keepdim=True)
    return grad


def sum_to_shape__wrong_3(grad, shape):
    """Sums the axes whose size is not in shape, which misses an axis when sizes coincide."""
    for axis, size in enumerate(grad.shape):
        if size not in shape:
            grad = grad.sum(axis, keepdim=True)
    return grad.reshape(shape)


def _unexpanded(mask):
    return mask[tuple(slice(None) if stride else slice(1) for stride in mask.stride())]


def _additive(flags):
    return flags.new_full(flags.shape, -torch.inf, dtype=torch.float32).masked_fill_(flags, 0)


def additive_mask__right_1(mask):
    """Converts one entry of each stride-0 axis, and expands the result."""
    return _additive(_unexpanded(mask)).expand(mask.shape)


def additive_mask__right_2(mask):
    """Computes 1 - 1 / flag on the distinct flags, which is 0 for true and -inf for false."""
    sizes = [n if s else 1 for n, s in zip(mask.shape, mask.stride(), strict=True)]
    flags = mask.as_strided(sizes, mask.stride()).to(torch.float32)
    return flags.reciprocal_().neg_().add_(1).broadcast_to(mask.shape)


def additive_mask__wrong_1(mask):
    """Converts the whole storage, which exceeds the budget when mask uses a small part."""
    storage = mask.as_strided((mask.untyped_storage().nbytes(),), (1,), 0)
    return _additive(storage).as_strided(mask.shape, mask.stride(), mask.storage_offset())


def additive_mask__wrong_2(mask):
    """Removes only the leading expanded axes, so an inner expanded axis exceeds the budget."""
    core = mask
    while core.dim() and (core.stride(0) == 0 or core.shape[0] == 1):
        core = core[0]
    return _additive(core).expand(mask.shape)


def additive_mask__wrong_3(mask):
    """Applies the strides of mask to a row-major result, which fails for gaps or a transpose."""
    return _additive(_unexpanded(mask)).as_strided(mask.shape, mask.stride())


def grouped_scores__right_1(q, k):
    """Treats the query heads of a group as extra rows of one matrix product."""
    b, h, t, d = k.shape
    return (q.reshape(b, h, -1, d) @ k.mT).reshape(*q.shape[:3], t)


def grouped_scores__right_2(q, k):
    """Loops over the key heads, with one batched product for each, and concatenates them."""
    b, h, t, _ = k.shape
    groups = q.shape[1] // h
    parts = [
        torch.bmm(queries.flatten(1, 2), keys.mT).view(b, groups, -1, t)
        for queries, keys in zip(q.split(groups, 1), k.unbind(1), strict=True)
    ]
    return torch.cat(parts, 1)


def grouped_scores__wrong_1(q, k):
    """Broadcasts k over the groups, and matmul then makes one copy of k for each group."""
    return (q.unflatten(1, (k.shape[1], -1)) @ k[:, :, None].mT).flatten(1, 2)


def grouped_scores__wrong_2(q, k):
    """Merges the group and query axes with view, which raises for the output of split_heads."""
    b, h, t, d = k.shape
    return (q.view(b, h, -1, d) @ k.mT).view(*q.shape[:3], t)


def grouped_scores__wrong_3(q, k):
    """Splits the rows as (S, groups) and not (groups, S), which mixes them when S is above 1."""
    b, h, t, d = k.shape
    scores = q.reshape(b, h, -1, d) @ k.mT
    return scores.view(b, h, q.shape[2], -1, t).transpose(2, 3).flatten(1, 2)
