"""Answers to assignment 07, written and labelled by a model from the statements alone."""

import math

import torch
import torch.nn.functional as F


def window_count__right_1(length, size, step):
    """Divide the room after the first window by the step."""
    more, tail = divmod(length - size, step)
    return more + 1, tail


def window_count__right_2(length, size, step):
    """Describe the ends of the windows with a range."""
    ends = range(size, length + 1, step)
    return len(ends), length - ends[-1]


def window_count__wrong_1(length, size, step):
    """It leaves out the last start, which fails when a window ends at the very end."""
    count = max(1, len(range(0, length - size, step)))
    return count, length - (count - 1) * step - size


def window_count__wrong_2(length, size, step):
    """It treats gaps as no overlap, which fails when the step is larger than the size."""
    overlap = max(size - step, 0)
    return divmod(length - overlap, step)


def window_count__wrong_3(length, size, step):
    """It divides in floating point, which rounds for lengths above 2 ** 53."""
    count = math.floor((length - size) / step) + 1
    return count, length - (count - 1) * step - size


def windows__right_1(x, size, step):
    """Take the windows at every position, and keep one in each step."""
    return x.unfold(-1, size, 1)[..., ::step, :]


def windows__right_2(x, size, step):
    """Unfold the other way round, and swap the last two axes."""
    starts = x.shape[-1] - size + 1
    return x.unfold(-1, starts, 1)[..., ::step].transpose(-1, -2)


def windows__wrong_1(x, size, step):
    """It flattens the leading axes with reshape, which copies when they are permuted."""
    cut = x.reshape(-1, x.shape[-1]).unfold(1, size, step)
    return cut.view(*x.shape[:-1], -1, size)


def windows__wrong_2(x, size, step):
    """It assumes a last stride of 1, which fails on a stepped tensor."""
    count = (x.shape[-1] - size) // step + 1
    return x.as_strided((*x.shape[:-1], count, size), (*x.stride()[:-1], step, 1))


def windows__wrong_3(x, size, step):
    """It takes a shortcut when size equals step, which raises if there is a tail."""
    if size == step:
        return x.unflatten(-1, (-1, size))
    return x.unfold(-1, size, step)


def next_token_pairs__right_1(tokens, context, step):
    """Cut windows that are one token longer, and slice them twice."""
    both = tokens.unfold(0, context + 1, step)
    return both[:, :-1], both[:, 1:]


def next_token_pairs__right_2(tokens, context, step):
    """Give the same strides to the tokens and to the tokens after the first."""
    shape = (len(range(context, len(tokens), step)), context)
    strides = (step * tokens.stride(0), tokens.stride(0))
    return tokens.as_strided(shape, strides), tokens[1:].as_strided(shape, strides)


def next_token_pairs__wrong_1(tokens, context, step):
    """It always drops the last input, which fails when that input has a whole target."""
    return tokens.unfold(0, context, step)[:-1], tokens[1:].unfold(0, context, step)


def next_token_pairs__wrong_2(tokens, context, step):
    """It shifts the targets with roll, so the targets are a copy for every input."""
    inputs = tokens[:-1].unfold(0, context, step)
    return inputs, tokens.roll(-1)[:-1].unfold(0, context, step)


def next_token_pairs__wrong_3(tokens, context, step):
    """It moves the offset by one slot, which fails on a stepped tensor."""
    inputs = tokens[:-1].unfold(0, context, step)
    return inputs, tokens.as_strided(inputs.shape, inputs.stride(), tokens.storage_offset() + 1)


def token_windows__right_1(x, size):
    """Unfold the tokens, and move the window axis in front of the features."""
    return x.unfold(1, size, 1).movedim(-1, 2)


def token_windows__right_2(x, size):
    """Use the token stride twice."""
    B, T, D = x.shape
    sb, st, sd = x.stride()
    return x.as_strided((B, T - size + 1, size, D), (sb, st, st, sd))


def token_windows__wrong_1(x, size):
    """It flattens tokens and features first, which copies when they do not merge."""
    D = x.shape[2]
    return x.flatten(1).unfold(1, size * D, D).unflatten(2, (size, D))


def token_windows__wrong_2(x, size):
    """It swaps the two window axes, which fails when the count differs from the size."""
    return x.unfold(1, size, 1).permute(0, 3, 1, 2)


def token_windows__wrong_3(x, size):
    """It computes the batch stride from the shape, which fails on a batch of cropped samples."""
    B, T, D = x.shape
    _, st, sd = x.stride()
    return x.as_strided((B, T - size + 1, size, D), (T * st, st, st, sd))


def moving_average__right_1(x, size, step):
    """Sum the windows of a view, and divide in place."""
    return x.unfold(0, size, step).sum(1).div_(size)


def moving_average__right_2(x, size, step):
    """Use average pooling."""
    return F.avg_pool1d(x[None, None], size, step)[0, 0]


def moving_average__wrong_1(x, size, step):
    """It subtracts float32 running sums, which loses small values after large ones."""
    total = F.pad(x.cumsum(0), (1, 0))
    return (total[size::step] - total[:-size:step]).div_(size)


def moving_average__wrong_2(x, size, step):
    """It divides before it sums, which copies all the windows when they are wide."""
    return (x.unfold(0, size, step) / size).sum(1)


def moving_average__wrong_3(x, size, step):
    """It computes the weights in float32, which rounds 1 / size for float64 samples."""
    weight = torch.full((1, 1, size), 1 / size, device=x.device).to(x.dtype)
    return F.conv1d(x[None, None], weight, stride=step)[0, 0]


def frame_signal__right_1(x, size, hop):
    """Pad to the end of the last frame, and unfold."""
    missing = size - len(x) if len(x) < size else (size - len(x)) % hop
    return F.pad(x, (0, missing)).unfold(0, size, hop)


def frame_signal__right_2(x, size, hop):
    """Index with clamped positions, and clear those that lie past the end."""
    starts = torch.arange(0, max(len(x) - size, 0) + hop, hop, device=x.device)
    at = starts[:, None] + torch.arange(size, device=x.device)
    return x[at.clamp(max=len(x) - 1)].masked_fill(at >= len(x), 0)


def frame_signal__wrong_1(x, size, hop):
    """It pads by a remainder only, which raises for a signal much shorter than a frame."""
    return F.pad(x, (0, (size - len(x)) % hop)).unfold(0, size, hop)


def frame_signal__wrong_2(x, size, hop):
    """It pads by a whole hop when the frames fit exactly, which adds a needless frame."""
    missing = size - len(x) if len(x) <= size else hop - (len(x) - size) % hop
    return F.pad(x, (0, missing)).unfold(0, size, hop)


def frame_signal__wrong_3(x, size, hop):
    """It joins float32 zeros to the signal, which rounds large integers."""
    count = max(0, math.ceil((len(x) - size) / hop)) + 1
    zeros = torch.zeros((count - 1) * hop + size - len(x), device=x.device)
    return torch.cat([x, zeros]).to(x.dtype).unfold(0, size, hop)


def trailing_max__right_1(x, size):
    """Repeat the first element on the left, and take the maximum of each window."""
    size = min(size, x.shape[-1])
    front = x[..., :1].expand(*x.shape[:-1], size - 1)
    return torch.cat([front, x], -1).unfold(-1, size, 1).amax(-1)


def trailing_max__right_2(x, size):
    """Use a running maximum for the start, and whole windows for the rest."""
    if size >= x.shape[-1]:
        return x.cummax(-1).values
    start = x[..., :size].cummax(-1).values
    return torch.cat([start, x[..., 1:].unfold(-1, size, 1).amax(-1)], -1)


def trailing_max__wrong_1(x, size):
    """It pads with the lowest float32, which beats float64 values that are lower still."""
    padded = F.pad(x, (size - 1, 0), value=torch.finfo(torch.float32).min)
    return padded.unfold(-1, size, 1).amax(-1)


def trailing_max__wrong_2(x, size):
    """It shifts the values above zero and back, which rounds values of mixed magnitude."""
    low = x.amin(-1, keepdim=True)
    return F.pad(x - low, (size - 1, 0)).unfold(-1, size, 1).amax(-1) + low


def trailing_max__wrong_3(x, size):
    """It pools without flattening the leading axes, which raises for three or more axes."""
    padded = F.pad(x, (size - 1, 0), value=-math.inf)
    return F.max_pool1d(padded.unsqueeze(-2), size, 1).squeeze(-2)


def patchify__right_1(img, p):
    """Unfold both axes, and merge the axes of the grid."""
    return img.unfold(2, p, p).unfold(3, p, p).permute(0, 2, 3, 1, 4, 5).flatten(1, 2)


def patchify__right_2(img, p):
    """Crop the image, and let pixel_unshuffle collect the patches."""
    B, C, H, W = img.shape
    stacked = F.pixel_unshuffle(img[:, :, : H - H % p, : W - W % p], p)
    return stacked.reshape(B, C, p, p, -1).movedim(-1, 1)


def patchify__wrong_1(img, p):
    """It crops with a negative remainder, which leaves nothing when p divides the width."""
    B, C, H, W = img.shape
    cut = img[:, :, : H // p * p, : -(W % p)].reshape(B, C, H // p, p, W // p, p)
    return cut.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)


def patchify__wrong_2(img, p):
    """It lists the patches column by column, which shows on a grid of at least 2 by 2."""
    return img.unfold(2, p, p).unfold(3, p, p).transpose(1, 3).flatten(1, 2)


def patchify__wrong_3(img, p):
    """It crops the centre, which fails when two or more rows or columns are left over."""
    _, _, H, W = img.shape
    img = img[:, :, H % p // 2 :, W % p // 2 :]
    return img.unfold(2, p, p).unfold(3, p, p).permute(0, 2, 3, 1, 4, 5).flatten(1, 2)


def _neighbours(x, radius):
    """Return the zero-padded windows of tokens, as (B, T, D, 2 * radius + 1)."""
    return F.pad(x, (0, 0, radius, radius)).unfold(1, 2 * radius + 1, 1)


def _outside(q, radius):
    """Return a (T, 2 * radius + 1) mask of the places that lie outside the sequence."""
    none = torch.zeros(q.shape[1], dtype=torch.bool, device=q.device)
    return F.pad(none, (radius, radius), value=True).unfold(0, 2 * radius + 1, 1)


def local_attention__right_1(q, k, v, radius):
    """Score padded windows of keys, and mask the places outside the sequence."""
    scores = (q[..., None] * _neighbours(k, radius)).sum(2) / math.sqrt(q.shape[2])
    weights = scores.masked_fill(_outside(q, radius), -math.inf).softmax(-1)
    return (weights[:, :, None] * _neighbours(v, radius)).sum(-1)


def local_attention__right_2(q, k, v, radius):
    """Visit each distance in turn, and add the shifted values with their weights."""
    B, T, D = q.shape
    radius = min(radius, T - 1)
    spans = [
        (slice(max(0, -d), T - max(0, d)), slice(max(0, d), T - max(0, -d)))
        for d in range(-radius, radius + 1)
    ]
    scores = q.new_full((B, T, len(spans)), -math.inf)
    for place, (here, there) in enumerate(spans):
        scores[:, here, place] = (q[:, here] * k[:, there]).sum(-1) / math.sqrt(D)
    weights = scores.softmax(-1)
    out = q.new_zeros(B, T, D)
    for place, (here, there) in enumerate(spans):
        out[:, here].addcmul_(weights[:, here, place, None], v[:, there])
    return out


def local_attention__wrong_1(q, k, v, radius):
    """It masks after the softmax, which gives NaN at the edges when scores are very negative."""
    scores = (q[..., None] * _neighbours(k, radius)).sum(2) / math.sqrt(q.shape[2])
    weights = scores.softmax(-1).masked_fill(_outside(q, radius), 0)
    weights = weights / weights.sum(-1, keepdim=True)
    return (weights[:, :, None] * _neighbours(v, radius)).sum(-1)


def local_attention__wrong_2(q, k, v, radius):
    """It recognises padding by a key of zeros, which also masks real keys that are zero."""
    keys = _neighbours(k, radius)
    scores = (q[..., None] * keys).sum(2) / math.sqrt(q.shape[2])
    weights = scores.masked_fill((keys == 0).all(2), -math.inf).softmax(-1)
    return (weights[:, :, None] * _neighbours(v, radius)).sum(-1)


def local_attention__wrong_3(q, k, v, radius):
    """It gives fused attention a (T, T) mask, which takes too much memory on long sequences."""
    T = q.shape[1]
    band = torch.ones(T, T, dtype=torch.bool, device=q.device).triu_(-radius).tril_(radius)
    return F.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None], band)[:, 0]
