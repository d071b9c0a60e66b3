import torch
import torch.nn.functional as F
from einops import einsum, rearrange

attention = F.scaled_dot_product_attention


def unweave_by_view(weight, heads):
    cut = weight.view(heads, -1, 2, weight.shape[1])
    return cut.permute(0, 2, 1, 3).reshape(weight.shape)


def mix_by_einsum(img, weight):
    return torch.einsum("boc,bchw->bohw", weight.expand(len(img), -1, -1), img)


def mix_pixels_as_rows(img, weight):
    return rearrange(img.flatten(2).mT @ weight.T, "b (h w) o -> b o h w", h=img.shape[2])


def loss_sliced_afterwards(logits, tokens):
    return -logits.log_softmax(2)[:, :-1].gather(2, tokens[:, 1:, None]).mean()


def loss_by_logsumexp(logits, tokens):
    logits = logits[:, :-1]
    return (logits.logsumexp(2) - logits.take_along_dim(tokens[:, 1:, None], 2)[..., 0]).mean()


def padded_by_addition(q, k, v, keep):
    mask = q.new_zeros(keep.shape).masked_fill(~keep, -torch.inf)[:, None, None]
    return attention(q, k, v, attn_mask=mask.expand(*q.shape[:3], -1))


def pixels_channels_last(q, k, v):
    batch, channels, height, width = q.shape
    tokens = (t.permute(0, 2, 3, 1).contiguous().view(batch, 1, -1, channels) for t in (q, k, v))
    return attention(*tokens).reshape(batch, height, width, channels).permute(0, 3, 1, 2)


def pixels_stacked(q, k, v):
    tokens = torch.stack([t.flatten(2).mT for t in (q, k, v)])[:, None].contiguous()
    return attention(*tokens)[0].mT.unflatten(2, q.shape[2:])


def ring_by_mask(q, keys, values, count, bias):
    mask = bias.flip(0).roll(count)
    mask[count:] = -torch.inf
    return attention(q[:, None, None], keys[:, None], values[:, None], mask[None])[:, 0, 0]


def ring_by_sorted_scores(q, keys, values, count, bias):
    length = len(bias)
    slots = torch.arange(count - 1, max(count - length, 0) - 1, -1, device=q.device) % length
    scores = (keys @ q[:, :, None])[:, slots, 0] * q.shape[1] ** -0.5 + bias[: len(slots)]
    weights = q.new_zeros(len(q), length).index_copy(1, slots, scores.softmax(1))
    return einsum(weights, values, "b slot, b slot d -> b d")


def latent_fused(q, latent, up_k, up_v):
    inner = (up_k @ q[..., None])[..., 0]
    shared = latent[:, None]
    mixed = attention(inner[:, None], shared, shared, scale=q.shape[-1] ** -0.5)[:, 0]
    return (mixed.transpose(0, 1) @ up_v).transpose(0, 1)


def latent_with_three_axes(q, latent, up_k, up_v):
    inner = torch.einsum("bhd,hcd->bhc", q, up_k)
    mixed = attention(inner, latent, latent, scale=q.shape[-1] ** -0.5)
    return torch.einsum("bhc,hcd->bhd", mixed, up_v)


def latent_in_two_chains(q, latent, up_k, up_v):
    scores = torch.einsum("bhd,hcd,btc->bht", q, up_k, latent) / q.shape[-1] ** 0.5
    return torch.einsum("bht,btc,hcd->bhd", scores.softmax(-1), latent, up_v)


def beams_by_gathering_scores(q, keys, values, origin):
    scores = torch.einsum("bd,rtd->brt", q, keys)
    weights = (scores.gather(1, origin[:, None]) / q.shape[1] ** 0.5).softmax(-1)
    spread = torch.zeros_like(scores).scatter(1, origin[:, None], weights)
    return torch.einsum("brt,rtd->bd", spread, values)


def beams_by_one_hot(q, keys, values, origin):
    chosen = (origin[..., None] == torch.arange(len(q), device=q.device)).permute(2, 0, 1)
    scores = ((q @ keys.mT) * chosen).sum(0) / q.shape[1] ** 0.5
    return ((scores.softmax(1) * chosen) @ values).sum(0)


def beams_row_by_row(q, keys, values, origin):
    scores = sum((q @ keys[row].T) * (origin == row) for row in range(len(q)))
    weights = (scores / q.shape[1] ** 0.5).softmax(1)
    return sum((weights * (origin == row)) @ values[row] for row in range(len(q)))


def beams_with_a_float32_mask(q, keys, values, origin):
    seen = origin[:, None] == torch.arange(len(q), device=q.device)[:, None]
    mask = torch.where(seen, 0.0, -torch.inf).flatten(1)
    arguments = q, keys.flatten(0, 1), values.flatten(0, 1), mask
    return attention(*(t[None, None] for t in arguments))[0, 0]


RIGHT = {
    "quadratic_forms": [
        lambda x, matrix: (x @ matrix * x).sum(1),
        lambda x, matrix: (x[:, None] @ matrix @ x[:, :, None]).flatten(),
    ],
    "low_rank": [
        lambda x, weight, down, up: torch.addmm(x @ weight, x @ down, up),
        lambda x, weight, down, up: torch.einsum("ni,ir,ro->no", x, down, up) + x.mm(weight),
    ],
    "unweave_rotary": [
        unweave_by_view,
        lambda weight, heads: weight.T.unflatten(1, (heads, -1, 2)).mT.flatten(1).T,
    ],
    "mix_channels": [
        mix_by_einsum,
        mix_pixels_as_rows,
        lambda img, weight: F.conv2d(img, weight[:, :, None, None]),
    ],
    "next_token_loss": [loss_sliced_afterwards, loss_by_logsumexp],
    "padded_attention": [
        padded_by_addition,
        lambda q, k, v, keep: attention(q, k, v, rearrange(keep, "b t -> b 1 1 t")),
    ],
    "pixel_attention": [pixels_channels_last, pixels_stacked],
    "ring_attention": [ring_by_mask, ring_by_sorted_scores],
    "latent_attention": [latent_fused, latent_in_two_chains, latent_with_three_axes],
    "beam_attention": [
        beams_by_gathering_scores,
        beams_by_one_hot,
        beams_row_by_row,
        beams_with_a_float32_mask,
    ],
}
