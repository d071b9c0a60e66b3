"""Model-written and model-labelled answers, made from the statements alone."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange


def window_count__right_1(length, size, step):
    """Right: the quotient counts the later windows, and the remainder is the tail."""
    later, tail = divmod(length - size, step)
    return later + 1, tail


def window_count__right_2(length, size, step):
    """Right: lists where the windows end."""
    ends = range(size, length + 1, step)
    return len(ends), length - ends[-1]


def window_count__wrong_1(length, size, step):
    """Wrong: measures the tail from the next start, not from the end of the last window."""
    count = (length - size) // step + 1
    return count, max(length - count * step, 0)


def windows__right_1(x, size, step):
    """Right: unfold on the last axis is this view."""
    return x.unfold(-1, size, step)


def windows__right_2(x, size, step):
    """Right: makes every window from the input's own strides, then keeps each step-th."""
    shape = (*x.shape[:-1], x.shape[-1] - size + 1, size)
    return x.as_strided(shape, (*x.stride(), x.stride(-1)))[..., ::step, :]


def windows__wrong_1(x, size, step):
    """Wrong: flattening the leading axes copies when they do not merge."""
    rows = x.reshape(-1, x.shape[-1]).unfold(1, size, step)
    return rows.view(*x.shape[:-1], -1, size)


def next_token_pairs__right_1(tokens, context, step):
    """Right: both are slices of windows that are one token longer."""
    runs = tokens.unfold(0, context + 1, step)
    return runs[:, :-1], runs[:, 1:]


def next_token_pairs__right_2(tokens, context, step):
    """Right: pairs each token with its successor, then takes windows of the pairs."""
    return tokens.unfold(0, 2, 1).unfold(0, context, step).unbind(1)


def next_token_pairs__wrong_1(tokens, context, step):
    """Wrong: inputs keeps a last row that has no whole target."""
    return tokens.unfold(0, context, step), tokens[1:].unfold(0, context, step)


def token_windows__right_1(x, size):
    """Right: swaps the window axis with the features."""
    return x.unfold(1, size, 1).transpose(2, 3)


def token_windows__right_2(x, size):
    """Right: n and j are symmetric, so windows of the other length give the same view."""
    return rearrange(x.unfold(1, x.shape[1] - size + 1, 1), "b j d n -> b n j d")


def token_windows__wrong_1(x, size):
    """Wrong: flatten copies unless tokens and features merge."""
    D = x.shape[2]
    return x.flatten(1).unfold(1, size * D, D).unflatten(2, (size, D))


def moving_average__right_1(x, size, step):
    """Right: reduces the view of the windows."""
    return x.unfold(0, size, step).mean(-1)


def moving_average__right_2(x, size, step):
    """Right: average pooling reads the windows where they are."""
    return F.avg_pool1d(x[None, None], size, step)[0, 0]


def moving_average__wrong_1(x, size, step):
    """Wrong: the matrix product packs all the overlapping windows inside its kernel."""
    return x.unfold(0, size, step) @ x.new_full((size,), 1 / size)


def frame_signal__right_1(x, size, hop):
    """Right: pads to the end of the last frame that is needed, then unfolds."""
    later = max(0, -((size - len(x)) // hop))
    return F.pad(x, (0, later * hop + size - len(x))).unfold(0, size, hop)


def frame_signal__right_2(x, size, hop):
    """Right: indexes the samples, and zeroes the places past the end."""
    n = x.numel()
    count = 1 + math.ceil(max(n - size, 0) / hop)
    at = hop * torch.arange(count, device=x.device)[:, None] + torch.arange(size, device=x.device)
    return x[at.clamp(max=n - 1)].masked_fill(at >= n, 0)


def frame_signal__wrong_1(x, size, hop):
    """Wrong: float32 zeros promote an integer signal to float32."""
    later = max(0, -((size - len(x)) // hop))
    zeros = torch.zeros(later * hop + size - len(x), device=x.device)
    return torch.cat([x, zeros]).unfold(0, size, hop)


def trailing_max__right_1(x, size):
    """Right: minus infinity on the left never wins."""
    return F.pad(x, (size - 1, 0), value=-math.inf).unfold(-1, size, 1).amax(-1)


def trailing_max__right_2(x, size):
    """Right: a running maximum for the short windows, and unfold for the whole ones."""
    size = min(size, x.shape[-1])
    head = x.cummax(-1).values[..., : size - 1]
    return torch.cat([head, x.unfold(-1, size, 1).max(-1).values], -1)


def trailing_max__wrong_1(x, size):
    """Wrong: the float32 minimum beats float64 values that lie below it."""
    lowest = torch.finfo(torch.float32).min
    return F.pad(x, (size - 1, 0), value=lowest).unfold(-1, size, 1).amax(-1)


def patchify__right_1(img, p):
    """Right: two unfolds, with the grid moved before the channels."""
    return img.unfold(2, p, p).unfold(3, p, p).permute(0, 2, 3, 1, 4, 5).flatten(1, 2)


def patchify__right_2(img, p):
    """Right: crops, moves each patch into the channels, and rearranges."""
    H, W = img.shape[2:]
    deep = F.pixel_unshuffle(img[..., : H - H % p, : W - W % p], p)
    return rearrange(deep, "b (c i j) y x -> b (y x) c i j", i=p, j=p)


def patchify__wrong_1(img, p):
    """Wrong: the crop :-0 is empty when p divides only one of the two sides."""
    B, C, H, W = img.shape
    if H % p or W % p:
        img = img[:, :, : -(H % p), : -(W % p)]
    grid = img.reshape(B, C, H // p, p, W // p, p)
    return grid.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)


def local_attention__right_1(q, k, v, radius):
    """Right: attends over padded windows, with minus infinity at the padding."""
    _, T, D = q.shape
    r = min(radius, T - 1)
    keys = F.pad(k, (0, 0, r, r)).unfold(1, 2 * r + 1, 1)
    values = F.pad(v, (0, 0, r, r)).unfold(1, 2 * r + 1, 1)
    real = F.pad(q.new_ones(T, dtype=torch.bool), (r, r)).unfold(0, 2 * r + 1, 1)
    scores = torch.einsum("btd,btdw->btw", q, keys) / math.sqrt(D)
    weights = scores.masked_fill(~real, -math.inf).softmax(-1)
    return torch.einsum("btw,btdw->btd", weights, values)


def local_attention__right_2(q, k, v, radius):
    """Right: loops only over the places in a window, on shifted slices."""
    B, T, D = q.shape
    r = min(radius, T - 1)
    spans = [
        (slice(max(0, -d), min(T, T - d)), slice(max(0, d), min(T, T + d)))
        for d in range(-r, r + 1)
    ]
    scores = q.new_full((len(spans), B, T), -math.inf)
    for place, (t, s) in enumerate(spans):
        scores[place, :, t] = (q[:, t] * k[:, s]).sum(-1) / D**0.5
    weights = scores.softmax(0)
    out = q.new_zeros(B, T, D)
    for place, (t, s) in enumerate(spans):
        out[:, t] += weights[place, :, t, None] * v[:, s]
    return out


def local_attention__wrong_1(q, k, v, radius):
    """Wrong: masks after the softmax, so padding wins and gives 0 / 0 for very low scores."""
    _, T, D = q.shape
    r = min(radius, T - 1)
    keys = F.pad(k, (0, 0, r, r)).unfold(1, 2 * r + 1, 1)
    values = F.pad(v, (0, 0, r, r)).unfold(1, 2 * r + 1, 1)
    real = F.pad(q.new_ones(T), (r, r)).unfold(0, 2 * r + 1, 1)
    weights = ((q[..., None] * keys).sum(2) / math.sqrt(D)).softmax(-1) * real
    weights = weights / weights.sum(-1, keepdim=True)
    return (weights[:, :, None] * values).sum(-1)
