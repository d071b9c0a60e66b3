"""Answers to assignment 07, written and labelled by a model from the statements alone."""

import math

import torch
import torch.nn.functional as F


def window_count__right_1(length, size, step):
    """It reads both numbers from the range of window ends."""
    ends = range(size, length + 1, step)
    return len(ends), length - ends[-1]


def window_count__right_2(length, size, step):
    """It finds the last window that fits by a binary search."""
    low, high = 0, length
    while high - low > 1:
        middle = (low + high) // 2
        if middle * step + size <= length:
            low = middle
        else:
            high = middle
    return low + 1, length - low * step - size


def window_count__wrong_1(length, size, step):
    """It reduces the tail modulo size, which fails when a gap is as long as a window."""
    skips, tail = divmod(length - size, step)
    return skips + 1, tail % size


def window_count__wrong_2(length, size, step):
    """It forgets the last start, so it loses a window that ends exactly at the end."""
    count = max(1, len(range(0, length - size, step)))
    return count, length - (count - 1) * step - size


def window_count__wrong_3(length, size, step):
    """It counts the tail from the start of the next window, not the end of the last one."""
    count = (length - size) // step + 1
    return count, length - count * step


def windows__right_1(x, size, step):
    """It unfolds by the number of possible starts, transposes, and keeps every step-th start."""
    return x.unfold(-1, x.shape[-1] - size + 1, 1).mT[..., ::step, :]


def windows__right_2(x, size, step):
    """It computes the shape and the strides for as_strided."""
    count = (x.shape[-1] - size) // step + 1
    *outer, last = x.stride()
    return x.as_strided((*x.shape[:-1], count, size), (*outer, step * last, last))


def windows__wrong_1(x, size, step):
    """It merges the leading axes with reshape, which copies for some layouts."""
    rows = x.reshape(-1, x.shape[-1]).unfold(1, size, step)
    return rows.view(*x.shape[:-1], -1, size)


def windows__wrong_2(x, size, step):
    """It assumes that the elements inside a window have stride 1."""
    count = (x.shape[-1] - size) // step + 1
    *outer, last = x.stride()
    return x.as_strided((*x.shape[:-1], count, size), (*outer, step * last, 1))


def windows__wrong_3(x, size, step):
    """Its shortcut for step == size raises when a tail is left over."""
    if step == size:
        return x.unflatten(-1, (-1, size))
    return x.unfold(-1, size, step)


def next_token_pairs__right_1(tokens, context, step):
    """It takes two neighbouring windows for each row, and unbinds them."""
    return tokens.unfold(0, context + 1, step).unfold(1, context, 1).unbind(1)


def next_token_pairs__right_2(tokens, context, step):
    """It makes all windows once, and slices the inputs and the targets from them."""
    every = tokens.unfold(0, context, 1)
    return every[:-1:step], every[1::step]


def next_token_pairs__wrong_1(tokens, context, step):
    """It keeps a last input row that has no target when that row ends at the last token."""
    return tokens.unfold(0, context, step), tokens[1:].unfold(0, context, step)


def next_token_pairs__wrong_2(tokens, context, step):
    """It moves the targets by one slot of storage, not by one token."""
    inputs = tokens[:-1].unfold(0, context, step)
    return inputs, inputs.as_strided(inputs.shape, inputs.stride(), inputs.storage_offset() + 1)


def next_token_pairs__wrong_3(tokens, context, step):
    """It calls contiguous, which copies stepped tokens."""
    rows = tokens.contiguous().unfold(0, context + 1, step)
    return rows[:, :-1], rows[:, 1:]


def token_windows__right_1(x, size):
    """It unfolds by the number of windows, and reorders the axes with einsum."""
    return torch.einsum("bjdn->bnjd", x.unfold(1, x.shape[1] - size + 1, 1))


def token_windows__right_2(x, size):
    """It takes patches that span all features, and drops the axis of size 1."""
    return x.unfold(1, size, 1).unfold(2, x.shape[2], 1).select(2, 0)


def token_windows__wrong_1(x, size):
    """It flattens tokens and features, which copies when those axes cannot merge."""
    d = x.shape[2]
    return x.flatten(1).unfold(1, size * d, d).unflatten(2, (size, d))


def token_windows__wrong_2(x, size):
    """It computes the batch stride from T, which fails for a slice of a longer series."""
    b, t, d = x.shape
    _, token, feature = x.stride()
    return x.as_strided((b, t - size + 1, size, d), (t * token, token, token, feature))


def token_windows__wrong_3(x, size):
    """It transposes only when the shape looks wrong, so it fails when size equals D."""
    out = x.unfold(1, size, 1)
    return out if out.shape[2] == size else out.transpose(2, 3)


def moving_average__right_1(x, size, step):
    """It subtracts running totals that it keeps in one float64 buffer."""
    totals = x.new_zeros(len(x) + 1, dtype=torch.float64)
    totals[1:].copy_(x).cumsum_(0)
    sums = totals[size::step] - totals[: len(x) - size + 1 : step]
    return sums.div_(size).to(x.dtype)


def moving_average__right_2(x, size, step):
    """It sums the transposed view of the windows with sum_to_size, and divides."""
    columns = x.unfold(0, size, step).t()
    return columns.sum_to_size(columns.shape[1]) / size


def moving_average__wrong_1(x, size, step):
    """Its matrix product copies the overlapping windows inside the kernel."""
    return x.unfold(0, size, step) @ x.new_full((size,), 1 / size)


def moving_average__wrong_2(x, size, step):
    """It builds the kernel in float32, so 1 / size is rounded for a float64 result."""
    kernel = torch.full((1, 1, size), 1 / size).to(x)
    return F.conv1d(x[None, None], kernel, stride=step)[0, 0]


def moving_average__wrong_3(x, size, step):
    """Its squeeze returns a scalar when only one window fits."""
    return F.avg_pool1d(x[None, None], size, step).squeeze()


def _frame_count(length, size, hop):
    return 1 + max(0, -((size - length) // hop))


def frame_signal__right_1(x, size, hop):
    """It reads a table of positions, and zeroes the positions that lie past the end."""
    starts = hop * torch.arange(_frame_count(len(x), size, hop), device=x.device)
    places = starts[:, None] + torch.arange(size, device=x.device)
    return x[places % len(x)].masked_fill(places >= len(x), 0)


def frame_signal__right_2(x, size, hop):
    """It appends a whole frame of zeros, and returns a view of the frames that are needed."""
    frames = torch.cat([x, x.new_zeros(size)]).unfold(0, size, hop)
    return frames[: _frame_count(len(x), size, hop)]


def frame_signal__wrong_1(x, size, hop):
    """It pads too little when x is shorter than a frame by one hop or more."""
    return F.pad(x, (0, (size - len(x)) % hop)).unfold(0, size, hop)


def frame_signal__wrong_2(x, size, hop):
    """It pads a whole hop when the frames fit exactly, which adds a frame."""
    extra = size - len(x) if len(x) <= size else hop - (len(x) - size) % hop
    return F.pad(x, (0, extra)).unfold(0, size, hop)


def frame_signal__wrong_3(x, size, hop):
    """It appends float32 zeros, so large integers are rounded before it converts back."""
    extra = (_frame_count(len(x), size, hop) - 1) * hop + size - len(x)
    return torch.cat([x, torch.zeros(extra, device=x.device)]).to(x.dtype).unfold(0, size, hop)


def trailing_max__right_1(x, size):
    """It doubles the width of the window in each pass, so it needs few passes."""
    size = min(size, x.shape[-1])
    out, width = x.clone(), 1
    while width < size:
        shift = min(width, size - width)
        later = torch.maximum(out[..., shift:], out[..., :-shift])
        out = torch.cat([out[..., :shift], later], -1)
        width += shift
    return out


def trailing_max__right_2(x, size):
    """It uses a running maximum near the start, and whole windows after that."""
    size = min(size, x.shape[-1])
    start = x.cummax(-1).values[..., : size - 1]
    return torch.cat([start, x.unfold(-1, size, 1).amax(-1)], -1)


def trailing_max__wrong_1(x, size):
    """It pads with the lowest float32, which beats float64 values that are lower still."""
    padded = F.pad(x, (size - 1, 0), value=torch.finfo(torch.float32).min)
    return padded.unfold(-1, size, 1).amax(-1)


def trailing_max__wrong_2(x, size):
    """It shifts the data above zero and back again, which rounds the values."""
    low = x.min()
    return F.pad(x - low, (size - 1, 0)).unfold(-1, size, 1).amax(-1) + low


def trailing_max__wrong_3(x, size):
    """It pads with a slice of the row minimum that is too short when size exceeds L + 1."""
    filler = x.amin(-1, keepdim=True).expand_as(x)[..., : size - 1]
    return torch.cat([filler, x], -1).unfold(-1, size, 1).amax(-1)


def patchify__right_1(img, p):
    """It moves each patch into the channels with pixel_unshuffle."""
    _, c, h, w = img.shape
    deep = F.pixel_unshuffle(img[..., : h - h % p, : w - w % p], p)
    return deep.flatten(2).mT.unflatten(2, (c, p, p))


def patchify__right_2(img, p):
    """It builds a table of pixel numbers, and indexes the flattened images with it."""
    h, w = img.shape[2:]
    numbers = torch.arange(h * w, device=img.device).view(h, w)
    table = numbers.unfold(0, p, p).unfold(1, p, p).flatten(0, 1)
    return img.flatten(2)[:, :, table].transpose(1, 2)


def patchify__wrong_1(img, p):
    """It lists the patches column by column, which is right for a single row of patches."""
    return img.unfold(2, p, p).unfold(3, p, p).permute(0, 3, 2, 1, 4, 5).flatten(1, 2)


def patchify__wrong_2(img, p):
    """It crops evenly on both sides, which fails when two or more rows or columns are spare."""
    top, left = img.shape[2] % p // 2, img.shape[3] % p // 2
    patches = img[..., top:, left:].unfold(2, p, p).unfold(3, p, p)
    return patches.flatten(2, 3).transpose(1, 2)


def patchify__wrong_3(img, p):
    """It converts to float32 for F.unfold, which rounds float64 pixels."""
    columns = F.unfold(img.float(), p, stride=p)
    return columns.mT.unflatten(2, (img.shape[1], p, p)).to(img.dtype)


def _around(x, radius):
    return F.pad(x, (0, 0, radius, radius)).unfold(1, 2 * radius + 1, 1)


def _outside(q, radius):
    inside = torch.ones(q.shape[1], dtype=torch.bool, device=q.device)
    return ~F.pad(inside, (radius, radius)).unfold(0, 2 * radius + 1, 1)


def _local_scores(q, k, radius):
    return (q[..., None] * _around(k, radius)).sum(2) / math.sqrt(q.shape[2])


def local_attention__right_1(q, k, v, radius):
    """It updates a running softmax in place, once for each place in the window."""
    _, length, d = q.shape
    top = (q * k).sum(-1, keepdim=True) / math.sqrt(d)
    total, out = torch.ones_like(top), v.clone()
    reach = min(radius, length - 1)
    for shift in range(-reach, reach + 1):
        if shift == 0:
            continue
        here = slice(max(0, -shift), length - max(0, shift))
        there = slice(max(0, shift), length - max(0, -shift))
        score = (q[:, here] * k[:, there]).sum(-1, keepdim=True) / math.sqrt(d)
        higher = torch.maximum(top[:, here], score)
        old, new = (top[:, here] - higher).exp_(), (score - higher).exp_()
        total[:, here].mul_(old).add_(new)
        out[:, here].mul_(old).addcmul_(new, v[:, there])
        top[:, here] = higher
    return out.div_(total)


def local_attention__right_2(q, k, v, radius):
    """It treats each token as a head with one query in scaled_dot_product_attention."""
    radius = min(radius, q.shape[1] - 1)
    keys, values = _around(k, radius).mT, _around(v, radius).mT
    allowed = ~_outside(q, radius)[None, :, None]
    return F.scaled_dot_product_attention(q[:, :, None], keys, values, allowed)[:, :, 0]


def local_attention__wrong_1(q, k, v, radius):
    """It masks with -1000, so the padding gets weight when real scores are near -1000."""
    scores = _local_scores(q, k, radius).masked_fill(_outside(q, radius), -1000.0)
    return (scores.softmax(-1)[:, :, None] * _around(v, radius)).sum(-1)


def local_attention__wrong_2(q, k, v, radius):
    """It masks after the softmax, so very negative scores underflow and give 0 / 0."""
    weights = _local_scores(q, k, radius).softmax(-1).masked_fill(_outside(q, radius), 0)
    weights = weights / weights.sum(-1, keepdim=True)
    return (weights[:, :, None] * _around(v, radius)).sum(-1)


def local_attention__wrong_3(q, k, v, radius):
    """It builds a (T, T) bool mask, which exceeds the budget when T is large."""
    length = q.shape[1]
    band = torch.ones(length, length, dtype=torch.bool, device=q.device)
    return F.scaled_dot_product_attention(q, k, v, band.triu_(-radius).tril_(radius))
