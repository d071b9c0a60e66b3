import math

import torch
import torch.nn.functional as F


def count_by_walking(length, size, step):
    count, end = 1, size
    while end + step <= length:
        count, end = count + 1, end + step
    return [count, length - end]


def windows_by_strides(x, size, step):
    *outer, last = x.stride()
    count = (x.shape[-1] - size) // step + 1
    return x.as_strided((*x.shape[:-1], count, size), (*outer, step * last, last))


def pairs_by_strides(tokens, context, step):
    count, (s,) = (len(tokens) - context - 1) // step + 1, tokens.stride()
    return [tokens[shift:].as_strided((count, context), (step * s, s)) for shift in (0, 1)]


def token_windows_by_strides(x, size):
    (batch, tokens, features), (sb, st, sd) = x.shape, x.stride()
    return x.as_strided((batch, tokens - size + 1, size, features), (sb, st, st, sd))


def average_by_cumsum(x, size, step):
    total = torch.cat([x.new_zeros(1), x.cumsum(0)])
    return ((total[size:] - total[:-size]) / size)[::step]


def average_by_padded_cumsum(x, size, step):
    total = F.pad(x, (1, 0)).cumsum(0)
    return (total[size::step] - total[:-size:step]) / size


def average_by_convolution(x, size, step):
    kernel = torch.ones(1, 1, size, dtype=x.dtype, device=x.device) / size
    return F.conv1d(x.reshape(1, 1, -1), kernel, stride=step).flatten()


def average_tap_by_tap(x, size, step):
    count = (len(x) - size) // step + 1
    total = x.new_zeros(count)
    for tap in range(size):
        total += x[tap::step][:count]
    return total / size


def frames_by_indices(x, size, hop):
    count = max(math.ceil((len(x) - size) / hop), 0) + 1
    index = torch.arange(count, device=x.device)[:, None] * hop + torch.arange(size).to(x.device)
    return torch.where(index < len(x), x[index.clamp(max=len(x) - 1)], 0)


def frames_by_buffer(x, size, hop):
    buffer = x.new_zeros(max(size, len(x) + (size - len(x)) % hop))
    buffer[: len(x)] = x
    return buffer.unfold(0, size, hop).clone()


def frames_by_overpadding(x, size, hop):
    count = len(range(0, max(len(x) - size, 0), hop)) + 1
    return torch.cat([x, x.new_zeros(size)]).unfold(0, size, hop)[:count]


def max_by_pooling(x, size):
    rows = F.pad(x.reshape(-1, 1, x.shape[-1]), (size - 1, 0), mode="replicate")
    return F.max_pool1d(rows, size, 1).reshape(x.shape)


def max_by_shifts(x, size):
    out = x.clone()
    for shift in range(1, min(size, x.shape[-1])):
        out[..., shift:] = torch.maximum(out[..., shift:], x[..., :-shift])
    return out


def max_by_indices(x, size):
    index = (torch.arange(x.shape[-1])[:, None] - torch.arange(size)).clamp(min=0)
    return x[..., index].max(-1).values


def patches_by_cutting(img, p):
    batch, channels, height, width = img.shape
    rows, columns = height // p, width // p
    tiles = img[..., : rows * p, : columns * p].reshape(batch, channels, rows, p, columns, p)
    return torch.einsum("bcyixj->byxcij", tiles).reshape(batch, -1, channels, p, p)


def attention_by_gathering(q, k, v, radius):
    tokens = q.shape[1]
    index = torch.arange(tokens)[:, None] + torch.arange(-radius, radius + 1)
    real = ((index >= 0) & (index < tokens)).to(q.device)
    keys, values = k[:, index.clamp(0, tokens - 1)], v[:, index.clamp(0, tokens - 1)]
    scores = (q[:, :, None] * keys).sum(-1) / math.sqrt(q.shape[-1])
    scores = torch.where(real, scores, -1e9)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    weights = weights / weights.sum(-1, keepdim=True)
    return (weights[..., None] * values).sum(2)


def attention_shift_by_shift(q, k, v, radius):
    tokens, position = q.shape[1], torch.arange(q.shape[1], device=q.device)
    top, bottom, largest = 0, 0, q.new_full(q.shape[:2], -1e9)
    for shift in range(-radius, radius + 1):
        real = (position + shift >= 0) & (position + shift < tokens)
        score = ((q * k.roll(-shift, 1)).sum(-1) * q.shape[-1] ** -0.5).where(real, -math.inf)
        before, largest = largest, largest.maximum(score)
        shrink, weight = ((each - largest).exp()[..., None] for each in (before, score))
        top = top * shrink + weight * v.roll(-shift, 1)
        bottom = bottom * shrink + weight
    return top / bottom


def attention_by_the_fused_kernel(q, k, v, radius):
    width = 2 * radius + 1
    keys, values = (F.pad(x, (0, 0, radius, radius)).unfold(1, width, 1).mT for x in (k, v))
    real = F.pad(q.new_ones(q.shape[1]), (radius, radius)).unfold(0, width, 1) > 0
    return F.scaled_dot_product_attention(q[:, :, None], keys, values, real[:, None])[:, :, 0]


RIGHT = {
    "window_count": [
        count_by_walking,
        lambda length, size, step: ((length - size + step) // step, (length - size) % step),
    ],
    "windows": [
        windows_by_strides,
        lambda x, size, step: x.unfold(x.ndim - 1, size, 1)[..., ::step, :],
    ],
    "next_token_pairs": [
        lambda tokens, context, step: (
            tokens[:-1].unfold(0, context, step),
            tokens[1:].unfold(0, context, step),
        ),
        lambda tokens, context, step: tokens.unfold(0, 2, 1).unfold(0, context, step).unbind(1),
        pairs_by_strides,
    ],
    "token_windows": [
        token_windows_by_strides,
        lambda x, size: x.mT.unfold(2, size, 1).movedim(1, -1),
        lambda x, size: x.unfold(1, x.shape[1] - size + 1, 1).permute(0, 3, 1, 2),
    ],
    "moving_average": [
        lambda x, size, step: F.avg_pool1d(x[None], size, step)[0],
        lambda x, size, step: (x / size).contiguous().unfold(0, size, step).sum(1),
        average_by_cumsum,
        average_by_padded_cumsum,
        average_by_convolution,
        average_tap_by_tap,
    ],
    "frame_signal": [frames_by_indices, frames_by_buffer, frames_by_overpadding],
    "trailing_max": [max_by_pooling, max_by_shifts, max_by_indices],
    "patchify": [
        patches_by_cutting,
        lambda img, p: F.unfold(img, p, stride=p).mT.unflatten(2, (-1, p, p)),
        lambda img, p: img.unfold(2, p, p).unfold(3, p, p).flatten(2, 3).transpose(1, 2),
    ],
    "local_attention": [
        attention_by_gathering,
        attention_shift_by_shift,
        attention_by_the_fused_kernel,
    ],
}
