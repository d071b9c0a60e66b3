"""Model-written and model-labelled answers, made from the statements alone."""

import math

import torch
import torch.nn.functional as F
from einops import einsum, rearrange, repeat


def quadratic_forms__right_1(x, matrix):
    """Right: product then sum."""
    return (x @ matrix * x).sum(1)


def quadratic_forms__right_2(x, matrix):
    """Right: one einsum."""
    return torch.einsum("ni,ij,nj->n", x, matrix, x)


def quadratic_forms__right_3(x, matrix):
    """Right: batches of rows."""
    return (x[:, None] @ matrix @ x[:, :, None]).flatten()


def quadratic_forms__right_4(x, matrix):
    """Right: one call of `F.bilinear`."""
    return F.bilinear(x, x, matrix[None])[:, 0]


def quadratic_forms__right_5(x, matrix):
    """Right: mapped over rows."""
    return torch.vmap(lambda row: row @ matrix @ row)(x)


def quadratic_forms__wrong_1(x, matrix):
    """Wrong: diagonal of all pairs."""
    return (x @ matrix @ x.T).diag()


def quadratic_forms__wrong_2(x, matrix):
    """Wrong: broadcasts three ways."""
    return (x[:, :, None] * matrix * x[:, None]).sum((1, 2))


def low_rank__right_1(x, weight, down, up):
    """Right: from the left."""
    return x @ weight + x @ down @ up


def low_rank__right_2(x, weight, down, up):
    """Right: adds the second product in place."""
    return torch.mm(x, weight).addmm_(x.mm(down), up)


def low_rank__right_3(x, weight, down, up):
    """Right: an einsum for each term."""
    return torch.einsum("ni,io->no", x, weight) + torch.einsum("ni,ir,ro->no", x, down, up)


def low_rank__right_4(x, weight, down, up):
    """Right: lets `multi_dot` order the chain."""
    return F.linear(x, weight.T) + torch.linalg.multi_dot([x, down, up])


def low_rank__wrong_1(x, weight, down, up):
    """Wrong: one temporary weight."""
    return x @ torch.addmm(weight, down, up)


def low_rank__wrong_2(x, weight, down, up):
    """Wrong: merges and unmerges."""
    result = x @ weight.addmm_(down, up)
    weight.addmm_(down, up, alpha=-1)
    return result


def unweave_rotary__right_1(weight, heads):
    """Right: one rearrange."""
    return rearrange(weight, "(h pair member) c -> (h member pair) c", h=heads, member=2)


def unweave_rotary__right_2(weight, heads):
    """Right: unflatten and flatten."""
    return weight.unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)


def unweave_rotary__right_3(weight, heads):
    """Right: view and reshape."""
    rows, columns = weight.shape
    return (
        weight.view(heads, rows // heads // 2, 2, columns)
        .permute(0, 2, 1, 3)
        .reshape(rows, columns)
    )


def unweave_rotary__right_4(weight, heads):
    """Right: through the transpose."""
    return weight.T.reshape(weight.shape[1], heads, -1, 2).mT.flatten(1).T


def unweave_rotary__wrong_1(weight, heads):
    """Wrong: weaves instead."""
    return rearrange(weight, "(h member pair) c -> (h pair member) c", h=heads, member=2)


def unweave_rotary__wrong_2(weight, heads):
    """Wrong: always concatenates."""
    w = weight.unflatten(0, (heads, -1))
    return torch.cat([w[:, 0::2], w[:, 1::2]], 1).flatten(0, 1)


def mix_channels__right_1(img, weight):
    """Right: weight on the left."""
    return (weight @ img.flatten(2)).unflatten(2, img.shape[2:])


def mix_channels__right_2(img, weight):
    """Right: bmm with an expanded weight."""
    b, c, h, w = img.shape
    return torch.bmm(weight.expand(b, -1, -1), img.reshape(b, c, h * w)).view(b, -1, h, w)


def mix_channels__right_3(img, weight):
    """Right: pixels as rows."""
    mixed = F.linear(rearrange(img, "b c h w -> b (h w) c"), weight)
    return rearrange(mixed, "b (h w) o -> b o h w", h=img.shape[2])


def mix_channels__right_4(img, weight):
    """Right: einsum with a batch letter."""
    return torch.einsum("boc,bchw->bohw", weight.expand(len(img), -1, -1), img)


def mix_channels__right_5(img, weight):
    """Right: pointwise convolution."""
    return F.conv2d(img, weight[:, :, None, None])


def mix_channels__wrong_1(img, weight):
    """Wrong: plain einsum."""
    return torch.einsum("oc,bchw->bohw", weight, img)


def mix_channels__wrong_2(img, weight):
    """Wrong: channels moved last."""
    return (img.permute(0, 2, 3, 1) @ weight.T).permute(0, 3, 1, 2)


def next_token_loss__right_1(logits, tokens):
    """Right: pads the labels."""
    return F.cross_entropy(logits.flatten(0, 1), F.pad(tokens[:, 1:], (0, 1), value=-100).flatten())


def next_token_loss__right_2(logits, tokens):
    """Right: rolls and slices the losses."""
    losses = F.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten(), reduction="none")
    return losses.view(tokens.shape)[:, :-1].mean()


def next_token_loss__right_3(logits, tokens):
    """Right: gathers from log softmax."""
    return -logits.log_softmax(-1)[:, :-1].gather(2, tokens[:, 1:, None]).mean()


def next_token_loss__right_4(logits, tokens):
    """Right: logsumexp minus the label."""
    scores = logits[:, :-1]
    return (scores.logsumexp(2) - scores.take_along_dim(tokens[:, 1:, None], 2)[..., 0]).mean()


def next_token_loss__right_5(logits, tokens):
    """Right: in place on one copy."""
    scores = logits[:, :-1] - logits[:, :-1].amax(2, keepdim=True)
    picked = scores.gather(2, tokens[:, 1:, None]).squeeze(2)
    return (scores.exp_().sum(2).log() - picked).mean()


def next_token_loss__wrong_1(logits, tokens):
    """Wrong: classes on the second axis."""
    return F.cross_entropy(logits[:, :-1].transpose(1, 2), tokens[:, 1:])


def next_token_loss__wrong_2(logits, tokens):
    """Wrong: shifts across samples."""
    return F.cross_entropy(logits.flatten(0, 1)[:-1], tokens.flatten()[1:])


def padded_attention__right_1(q, k, v, keep):
    """Right: unexpanded mask."""
    return F.scaled_dot_product_attention(q, k, v, keep[:, None, None])


def padded_attention__right_2(q, k, v, keep):
    """Right: expanded float mask."""
    added = q.new_zeros(keep.shape).masked_fill(~keep, -math.inf)
    return F.scaled_dot_product_attention(q, k, v, added[:, None, None].expand(*q.shape[:3], -1))


def padded_attention__right_3(q, k, v, keep):
    """Right: logarithm of the mask."""
    return F.scaled_dot_product_attention(
        q, k, v, rearrange(keep, "b t -> b 1 1 t").to(q.dtype).log()
    )


def padded_attention__right_4(q, k, v, keep):
    """Right: heads merged into the batch."""
    mask = repeat(keep, "b t -> (b h) 1 1 t", h=q.shape[1])
    merged = (rearrange(t, "b h s d -> (b h) 1 s d") for t in (q, k, v))
    return F.scaled_dot_product_attention(*merged, mask).reshape(q.shape)


def padded_attention__right_5(q, k, v, keep):
    """Right: mask as a feature."""
    penalty = (
        q.new_zeros(keep.shape).masked_fill(~keep, -1e30)[:, None, :, None].expand(*k.shape[:3], 1)
    )
    wider = F.pad(q, (0, 1), value=1), torch.cat([k, penalty], 3), F.pad(v, (0, 1))
    return F.scaled_dot_product_attention(*wider, scale=q.shape[3] ** -0.5)[..., :-1]


def padded_attention__wrong_1(q, k, v, keep):
    """Wrong: ones and zeros added."""
    return F.scaled_dot_product_attention(q, k, v, keep[:, None, None].to(q.dtype))


def padded_attention__wrong_2(q, k, v, keep):
    """Wrong: still expanded over queries."""
    return F.scaled_dot_product_attention(
        q, k, v, keep[:, None, None].expand(-1, 1, q.shape[2], -1)
    )


def padded_attention__wrong_3(q, k, v, keep):
    """Wrong: mask of three axes."""
    return F.scaled_dot_product_attention(q, k, v, keep[:, None])


def pixel_attention__right_1(q, k, v):
    """Right: packed tokens."""
    tokens = [t.flatten(2).mT.contiguous()[:, None] for t in (q, k, v)]
    return F.scaled_dot_product_attention(*tokens)[:, 0].mT.reshape(q.shape)


def pixel_attention__right_2(q, k, v):
    """Right: einops patterns."""
    height = q.shape[2]
    q, k, v = (rearrange(t, "b c h w -> b 1 (h w) c").contiguous() for t in (q, k, v))
    return rearrange(F.scaled_dot_product_attention(q, k, v), "b 1 (h w) c -> b c h w", h=height)


def pixel_attention__right_3(q, k, v):
    """Right: channels last."""
    b, c, h, w = q.shape
    tokens = [
        t.to(memory_format=torch.channels_last).permute(0, 2, 3, 1).reshape(b, 1, h * w, c)
        for t in (q, k, v)
    ]
    return F.scaled_dot_product_attention(*tokens).reshape(b, h, w, c).permute(0, 3, 1, 2)


def pixel_attention__right_4(q, k, v):
    """Right: chunks of queries."""
    keys, values = k.flatten(2), v.flatten(2).mT
    parts = [
        (rows @ keys / q.shape[1] ** 0.5).softmax(2) @ values
        for rows in q.flatten(2).mT.split(32, 1)
    ]
    return torch.cat(parts, 1).mT.reshape(q.shape)


def pixel_attention__right_5(q, k, v):
    """Right: one stacked copy."""
    packed = torch.stack([t.flatten(2).mT for t in (q, k, v)]).contiguous().unsqueeze(2)
    return F.scaled_dot_product_attention(*packed).mT.reshape(q.shape)


def pixel_attention__wrong_1(q, k, v):
    """Wrong: features left strided."""
    tokens = [t.flatten(2).mT[:, None] for t in (q, k, v)]
    return F.scaled_dot_product_attention(*tokens)[:, 0].mT.reshape(q.shape)


def pixel_attention__wrong_2(q, k, v):
    """Wrong: reshapes without moving."""
    tokens = [t.reshape(len(t), 1, -1, t.shape[1]) for t in (q, k, v)]
    return F.scaled_dot_product_attention(*tokens).reshape(q.shape)


def ring_attention__right_1(q, keys, values, count, bias):
    """Right: bias by age."""
    size = keys.shape[1]
    n = min(count, size)
    ages = (count - 1 - torch.arange(n, device=q.device)) % size
    scores = (keys[:, :n] @ q[:, :, None])[..., 0] / q.shape[1] ** 0.5 + bias[ages]
    return (scores.softmax(1)[:, None] @ values[:, :n])[:, 0]


def ring_attention__right_2(q, keys, values, count, bias):
    """Right: rolled bias as a mask."""
    mask = bias.flip(0).roll(count)
    mask[count:] = -math.inf
    return F.scaled_dot_product_attention(
        q[:, None, None], keys[:, None], values[:, None], mask.view(1, 1, 1, -1)
    )[:, 0, 0]


def ring_attention__right_3(q, keys, values, count, bias):
    """Right: scores put in order."""
    by_age = (
        torch.einsum("bd,bld->bl", q, keys).roll(-count, 1).flip(1) / math.sqrt(q.shape[1]) + bias
    )
    weights = F.pad(by_age[:, :count].softmax(1), (0, max(0, len(bias) - count)))
    return torch.einsum("bl,bld->bd", weights.flip(1).roll(count, 1), values)


def ring_attention__right_4(q, keys, values, count, bias):
    """Right: two slices."""
    n, cut = min(count, len(bias)), count % len(bias)
    old, new = slice(cut, n), slice(0, cut)
    scores = torch.cat([q[:, None] @ keys[:, part].mT for part in (old, new)], 2)
    weights = (scores * q.shape[1] ** -0.5 + bias[:n].flip(0)).softmax(2)
    return (
        weights[..., : n - cut] @ values[:, old] + weights[..., n - cut :] @ values[:, new]
    ).squeeze(1)


def ring_attention__wrong_1(q, keys, values, count, bias):
    """Wrong: rolls the cache."""
    n = min(count, len(bias))
    k, v = (t.roll(-count, 1)[:, -n:] for t in (keys, values))
    return (((q[:, None] @ k.mT) / q.shape[1] ** 0.5 + bias[:n].flip(0)).softmax(2) @ v)[:, 0]


def ring_attention__wrong_2(q, keys, values, count, bias):
    """Wrong: attends to unwritten slots."""
    return (
        ((q[:, None] @ keys.mT) / q.shape[1] ** 0.5 + bias.flip(0).roll(count)).softmax(2) @ values
    )[:, 0]


def ring_attention__wrong_3(q, keys, values, count, bias):
    """Wrong: before torch 2.14, attention with three axes falls back and copies the keys."""
    mask = bias.flip(0).roll(count)
    mask[count:] = -math.inf
    return F.scaled_dot_product_attention(q[:, None], keys, values, mask.view(1, 1, -1))[:, 0]


def latent_attention__right_1(q, latent, up_k, up_v):
    """Right: four einsums."""
    absorbed = torch.einsum("bhd,hcd->bhc", q, up_k)
    weights = (torch.einsum("bhc,btc->bht", absorbed, latent) / q.shape[2] ** 0.5).softmax(2)
    return torch.einsum("bhc,hcd->bhd", torch.einsum("bht,btc->bhc", weights, latent), up_v)


def latent_attention__right_2(q, latent, up_k, up_v):
    """Right: matmuls that broadcast the weights."""
    absorbed = (up_k @ q[..., None]).squeeze(3)
    scores = absorbed @ latent.mT
    scaled = scores / math.sqrt(q.shape[2])
    weights = scaled.softmax(2)
    return ((weights @ latent)[:, :, None] @ up_v).squeeze(2)


def latent_attention__right_3(q, latent, up_k, up_v):
    """Right: heads as queries."""
    absorbed = (q[:, :, None] * up_k).sum(3)[:, None]
    mixed = F.scaled_dot_product_attention(
        absorbed, latent[:, None], latent[:, None], scale=q.shape[2] ** -0.5
    )
    return (mixed[:, 0, :, :, None] * up_v).sum(2)


def latent_attention__right_4(q, latent, up_k, up_v):
    """Right: latent expanded for the kernel."""
    shared = repeat(latent, "b t c -> b h t c", h=q.shape[1])
    mixed = F.scaled_dot_product_attention(
        q[:, :, None] @ up_k.mT, shared, shared, scale=q.shape[2] ** -0.5
    )
    return (mixed @ up_v)[:, :, 0]


def latent_attention__right_5(q, latent, up_k, up_v):
    """Right: grouped queries."""
    shared = latent[:, None]
    mixed = F.scaled_dot_product_attention(
        q[:, :, None] @ up_k.mT, shared, shared, scale=q.shape[2] ** -0.5, enable_gqa=True
    )
    return (mixed @ up_v)[:, :, 0]


def latent_attention__right_6(q, latent, up_k, up_v):
    """Right: three operand einsums."""
    scores = einsum(q, up_k, latent, "b h d, h c d, b t c -> b h t") / q.shape[2] ** 0.5
    return einsum(scores.softmax(2), latent, up_v, "b h t, b t c, h c d -> b h d")


def latent_attention__wrong_1(q, latent, up_k, up_v):
    """Wrong: latent broadcast over heads."""
    scores = q[:, :, None] @ up_k.mT @ latent[:, None].mT / q.shape[2] ** 0.5
    return (scores.softmax(3) @ latent[:, None] @ up_v)[:, :, 0]


def latent_attention__wrong_2(q, latent, up_k, up_v):
    """Wrong: scaled by the latent size."""
    absorbed = torch.einsum("bhd,hcd->bhc", q, up_k)[:, None].contiguous()
    mixed = F.scaled_dot_product_attention(absorbed, latent[:, None], latent[:, None])
    return torch.einsum("bhc,hcd->bhd", mixed[:, 0], up_v)


def beam_attention__right_1(q, keys, values, origin):
    """Right: gather then scatter."""
    every = q @ keys.mT
    weights = (every.gather(0, origin[None])[0] / q.shape[1] ** 0.5).softmax(1)
    spread = torch.zeros_like(every).scatter_(0, origin[None], weights[None])
    return (spread @ values).sum(0)


def beam_attention__wrong_1(q, keys, values, origin):
    """Wrong: the first einsum copies the keys, to merge `t` before `k`."""
    chosen = F.one_hot(origin, len(q)).to(q.dtype)
    scores = (torch.einsum("bd,ktd->btk", q, keys) * chosen).sum(2) / q.shape[1] ** 0.5
    return torch.einsum("btk,ktd->bd", scores.softmax(1)[..., None] * chosen, values)


def beam_attention__right_2(q, keys, values, origin):
    """Right: one long masked sequence."""
    seen = origin[:, None] == torch.arange(len(q), device=q.device)[:, None]
    k, v = (t.flatten(0, 1)[None, None] for t in (keys, values))
    return F.scaled_dot_product_attention(q[None, None], k, v, seen.flatten(1)[None, None])[0, 0]


def beam_attention__right_3(q, keys, values, origin):
    """Right: `F.embedding_bag` sums the values where they lie."""
    slots = origin * origin.shape[1] + torch.arange(origin.shape[1], device=q.device)
    scores = (q @ keys.flatten(0, 1).T).gather(1, slots) / q.shape[1] ** 0.5
    return F.embedding_bag(
        slots, values.flatten(0, 1), mode="sum", per_sample_weights=scores.softmax(1)
    )


def beam_attention__right_4(q, keys, values, origin):
    """Right: loops over the few beams."""
    scores = sum((q @ keys[j].T) * (origin == j) for j in range(len(q)))
    weights = (scores / q.shape[1] ** 0.5).softmax(1)
    return sum((weights * (origin == j)) @ values[j] for j in range(len(q)))


def beam_attention__wrong_2(q, keys, values, origin):
    """Wrong: reorders the cache."""
    times = torch.arange(origin.shape[1], device=q.device)
    return F.scaled_dot_product_attention(q[:, None], keys[origin, times], values[origin, times])[
        :, 0
    ]


def beam_attention__wrong_3(q, keys, values, origin):
    """Wrong: scores with the ancestor's query."""
    weights = ((keys @ q[:, :, None])[..., 0].gather(0, origin) / q.shape[1] ** 0.5).softmax(1)
    return torch.einsum("btk,ktd->bd", weights[..., None] * F.one_hot(origin, len(q)), values)
