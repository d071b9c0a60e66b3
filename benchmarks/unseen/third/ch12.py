"""Answers to assignment 12, written and labelled by a model from the statements alone."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange


def quadratic_forms__right_1(x, matrix):
    """Multiply by the matrix, and then take the dot product of each pair of rows."""
    return ((x @ matrix) * x).sum(1)


def quadratic_forms__right_2(x, matrix):
    """Treat each row as a batch of its own in two batched products."""
    columns = x[:, :, None]
    return torch.bmm(columns.mT, torch.bmm(matrix.expand(len(x), -1, -1), columns))[:, 0, 0]


def quadratic_forms__wrong_1(x, matrix):
    """It makes the outer product of every row first, which exceeds the limit on the large x."""
    return (x[:, :, None] * x[:, None, :]).flatten(1) @ matrix.flatten()


def quadratic_forms__wrong_2(x, matrix):
    """It doubles the upper triangle, which is wrong for a matrix that is not symmetric."""
    folded = matrix.triu() + matrix.triu(1)
    return ((x @ folded) * x).sum(1)


def quadratic_forms__wrong_3(x, matrix):
    """It squeezes every size-1 axis, so the result has no axes when x has one row."""
    return ((x @ matrix)[:, None] @ x[:, :, None]).squeeze()


def low_rank__right_1(x, weight, down, up):
    """Apply the weight and the two thin matrices separately."""
    return x @ weight + (x @ down) @ up


def low_rank__right_2(x, weight, down, up):
    """Compute the transposed result, and add the adapter in place."""
    out = weight.t() @ x.t()
    return out.addmm_(up.t(), down.t() @ x.t()).t()


def low_rank__wrong_1(x, weight, down, up):
    """It still makes down @ up, which exceeds the limit for a large weight."""
    return torch.addmm(x @ weight, x, down @ up)


def low_rank__wrong_2(x, weight, down, up):
    """It merges the adapter into the weight in place, so every call changes that argument."""
    return x @ weight.addmm_(down, up)


def low_rank__wrong_3(x, weight, down, up):
    """It divides the adapter by its rank, as some libraries do, which is wrong for r above 1."""
    return torch.addmm(x @ weight, x @ down, up, alpha=1 / len(up))


def unweave_rotary__right_1(weight, heads):
    """Swap the pair axis and the member axis with one rearrange."""
    return rearrange(weight, "(h pair member) c -> (h member pair) c", h=heads, member=2)


def unweave_rotary__right_2(weight, heads):
    """Return the weight if no row changes, and otherwise join the even and the odd rows."""
    if len(weight) == 2 * heads or weight.stride(0) == 0:
        return weight
    blocks = weight.unflatten(0, (heads, -1))
    return torch.cat([blocks[:, 0::2], blocks[:, 1::2]], 1).flatten(0, 1)


def unweave_rotary__wrong_1(weight, heads):
    """It always copies, although a view exists when d is 2 or the rows are expanded."""
    blocks = weight.unflatten(0, (heads, -1))
    return torch.cat([blocks[:, 0::2], blocks[:, 1::2]], 1).flatten(0, 1)


def unweave_rotary__wrong_2(weight, heads):
    """It applies the inverse permutation, which differs when d is 6 or more."""
    return rearrange(weight, "(h member pair) c -> (h pair member) c", h=heads, member=2)


def unweave_rotary__wrong_3(weight, heads):
    """It calls contiguous first, so it copies a transposed weight twice."""
    blocks = weight.contiguous().view(heads, -1, 2, weight.shape[1])
    return blocks.transpose(1, 2).reshape(weight.shape)


def mix_channels__right_1(img, weight):
    """Use one batched product with an expanded weight."""
    out = torch.bmm(weight.expand(len(img), -1, -1), img.flatten(2))
    return out.unflatten(2, img.shape[2:])


def mix_channels__right_2(img, weight):
    """Apply a convolution whose kernel has one pixel."""
    return F.conv2d(img, weight[:, :, None, None])


def mix_channels__wrong_1(img, weight):
    """The einsum copies a contiguous image that has several samples, which exceeds the limit."""
    return torch.einsum("oc,bchw->bohw", weight, img)


def mix_channels__wrong_2(img, weight):
    """It merges the pixel axes with view, which raises an error for a cropped image."""
    b, c, h, w = img.shape
    return (weight @ img.view(b, c, h * w)).view(b, -1, h, w)


def mix_channels__wrong_3(img, weight):
    """It views a pixel-major product as channel-major, which mixes values when O is above 1."""
    b, _, h, w = img.shape
    return torch.bmm(img.flatten(2).mT, weight.t().expand(b, -1, -1)).view(b, -1, h, w)


def next_token_loss__right_1(logits, tokens):
    """Shift the labels and not the logits, and ignore the last position."""
    labels = F.pad(tokens[:, 1:], (0, 1), value=-100)
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def next_token_loss__right_2(logits, tokens):
    """Compute the log of the softmax by hand in a single buffer."""
    scores = logits[:, :-1]
    shifted = scores - scores.amax(-1, keepdim=True)
    picked = shifted.gather(2, tokens[:, 1:, None])[..., 0]
    return (shifted.exp_().sum(-1).log() - picked).mean()


def next_token_loss__wrong_1(logits, tokens):
    """It does not subtract the maximum, so exp overflows for logits in the hundreds."""
    scores = logits[:, :-1]
    picked = scores.gather(2, tokens[:, 1:, None])[..., 0]
    return (scores.exp().sum(-1).log() - picked).mean()


def next_token_loss__wrong_2(logits, tokens):
    """It shifts after flattening, so one sample predicts the next sample when B is above 1."""
    return F.cross_entropy(logits.flatten(0, 1)[:-1], tokens.flatten()[1:])


def next_token_loss__wrong_3(logits, tokens):
    """The kernel copies the transposed slice, so large logits still need two full tensors."""
    return F.cross_entropy(logits[:, :-1].transpose(1, 2), tokens[:, 1:])


def padded_attention__right_1(q, k, v, keep):
    """Let the mask broadcast inside the kernel."""
    return F.scaled_dot_product_attention(q, k, v, attn_mask=keep[:, None, None])


def padded_attention__right_2(q, k, v, keep):
    """Take the log of the mask, which gives an additive mask of 0 and minus infinity."""
    mask = keep.to(q.dtype).log().reshape(len(keep), 1, 1, -1)
    return F.scaled_dot_product_attention(q, k, v, mask)


def padded_attention__wrong_1(q, k, v, keep):
    """It adds only -1000 to hidden keys, which still win if their scores are far higher."""
    mask = q.new_zeros(keep.shape).masked_fill_(~keep, -1000.0)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask[:, None, None])


def padded_attention__wrong_2(q, k, v, keep):
    """It assumes that padding comes last, which is wrong for a mask with holes or left padding."""
    mask = torch.arange(keep.shape[1], device=keep.device) < keep.sum(1, keepdim=True)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask[:, None, None])


def padded_attention__wrong_3(q, k, v, keep):
    """It builds the mask on the CPU, which raises an error for inputs on another device."""
    mask = torch.zeros(keep.shape, dtype=q.dtype).masked_fill(~keep, -math.inf)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask[:, None, None])


def pixel_attention__right_1(q, k, v):
    """Copy the pixels into contiguous tokens, and call the fused kernel with four axes."""
    tokens = [t.flatten(2).mT[:, None].contiguous() for t in (q, k, v)]
    return F.scaled_dot_product_attention(*tokens)[:, 0].mT.unflatten(2, q.shape[2:])


def pixel_attention__right_2(q, k, v):
    """Copy all three arguments into one buffer, and pass slices of it to the fused kernel."""
    b, c, h, w = q.shape
    joined = q.new_empty(b, h, w, 3 * c)
    joined.copy_(torch.cat([q, k, v], 1).movedim(1, -1))
    out = F.scaled_dot_product_attention(*joined.view(b, 1, h * w, 3 * c).chunk(3, -1))
    return out.reshape(b, h, w, c).movedim(-1, 1)


def pixel_attention__wrong_1(q, k, v):
    """Its tokens have a last stride above 1, so attention stores all scores of a large image."""
    tokens = [rearrange(t, "b c h w -> b 1 (h w) c") for t in (q, k, v)]
    out = F.scaled_dot_product_attention(*tokens)
    return rearrange(out, "b 1 (h w) c -> b c h w", h=q.shape[2])


def pixel_attention__wrong_2(q, k, v):
    """It treats image rows as heads, so pixels see only their own row when H is above 1."""
    tokens = [t.permute(0, 2, 3, 1).contiguous() for t in (q, k, v)]
    return F.scaled_dot_product_attention(*tokens).permute(0, 3, 1, 2)


def pixel_attention__wrong_3(q, k, v):
    """It scales q although the kernel scales too, which shows for unequal scores and C above 1."""
    tokens = [t.flatten(2).mT[:, None].contiguous() for t in (q / q.shape[1] ** 0.5, k, v)]
    return F.scaled_dot_product_attention(*tokens)[:, 0].mT.unflatten(2, q.shape[2:])


def ring_attention__right_1(q, keys, values, count, bias):
    """Slice the written positions, and look up the bias by the age of each position."""
    n = min(count, len(bias))
    age = (count - 1 - torch.arange(n, device=q.device)) % len(bias)
    scores = (keys[:, :n] @ q[:, :, None])[..., 0] / q.shape[1] ** 0.5 + bias[age]
    return (scores.softmax(1)[:, None] @ values[:, :n])[:, 0]


def ring_attention__right_2(q, keys, values, count, bias):
    """Flip and roll the bias, and give it to the fused kernel as an additive mask."""
    n = min(count, len(bias))
    mask = bias[:n].flip(0).roll(count % n).view(1, 1, 1, n)
    out = F.scaled_dot_product_attention(
        q[:, None, None], keys[:, None, :n], values[:, None, :n], attn_mask=mask
    )
    return out[:, 0, 0]


def ring_attention__wrong_1(q, keys, values, count, bias):
    """It adds -1e9 to unwritten positions, which does not hide keys that are as large as 1e20."""
    age = (count - 1 - torch.arange(len(bias), device=q.device)) % len(bias)
    scores = (keys @ q[:, :, None])[..., 0] / q.shape[1] ** 0.5 + bias[age]
    scores = scores - 1e9 * (age >= count)
    return (scores.softmax(1)[:, None] @ values)[:, 0]


def ring_attention__wrong_2(q, keys, values, count, bias):
    """It rolls the bias without flipping it, so older tokens get the bias of the wrong age."""
    n = min(count, len(bias))
    scores = (keys[:, :n] @ q[:, :, None])[..., 0] / q.shape[1] ** 0.5
    scores = scores + bias.roll(count - 1)[:n]
    return (scores.softmax(1)[:, None] @ values[:, :n])[:, 0]


def ring_attention__wrong_3(q, keys, values, count, bias):
    """It scales the bias together with the dot product, which is wrong when d is above 1."""
    n = min(count, len(bias))
    age = (count - 1 - torch.arange(n, device=q.device)) % len(bias)
    scores = torch.baddbmm(bias[age], q[:, None], keys[:, :n].mT) / q.shape[1] ** 0.5
    return (scores.softmax(-1) @ values[:, :n])[:, 0]


def latent_attention__right_1(q, latent, up_k, up_v):
    """Move the query into the latent space, attend there, and project the result."""
    absorbed = torch.einsum("bhd,hcd->bhc", q, up_k) / q.shape[-1] ** 0.5
    mixed = (absorbed @ latent.mT).softmax(-1) @ latent
    return torch.einsum("bhc,hcd->bhd", mixed, up_v)


def latent_attention__right_2(q, latent, up_k, up_v):
    """Treat the heads as the queries of one fused attention over the latent vectors."""
    absorbed = torch.bmm(q.transpose(0, 1), up_k.mT).transpose(0, 1)
    shared = latent[:, None]
    mixed = F.scaled_dot_product_attention(
        absorbed[:, None], shared, shared, scale=q.shape[-1] ** -0.5
    )
    return torch.bmm(mixed[:, 0].transpose(0, 1), up_v).transpose(0, 1)


def latent_attention__wrong_1(q, latent, up_k, up_v):
    """It uses the kernel's default scale, which is wrong when c differs from d."""
    absorbed = torch.einsum("bhd,hcd->bhc", q, up_k)
    mixed = F.scaled_dot_product_attention(absorbed[:, None], latent[:, None], latent[:, None])
    return torch.einsum("bhc,hcd->bhd", mixed[:, 0], up_v)


def latent_attention__wrong_2(q, latent, up_k, up_v):
    """The broadcast product copies latent for each head, which exceeds the limit when B is 2."""
    absorbed = q[:, :, None] @ up_k.mT / q.shape[-1] ** 0.5
    shared = latent[:, None]
    return ((absorbed @ shared.mT).softmax(-1) @ shared @ up_v)[:, :, 0]


def latent_attention__wrong_3(q, latent, up_k, up_v):
    """It subtracts one maximum for all heads, so a head with far lower scores gives NaN."""
    scores = torch.einsum("bhd,hcd->bhc", q, up_k) @ latent.mT / q.shape[-1] ** 0.5
    weights = (scores - scores.max()).exp()
    mixed = weights @ latent / weights.sum(-1, keepdim=True)
    return torch.einsum("bhc,hcd->bhd", mixed, up_v)


def beam_attention__right_1(q, keys, values, origin):
    """Score every stored key, gather the scores, and scatter the weights back."""
    every = torch.bmm(q.expand(len(q), -1, -1), keys.mT)
    weights = (every.gather(0, origin[None]) / q.shape[1] ** 0.5).softmax(-1)
    return torch.bmm(torch.zeros_like(every).scatter_(0, origin[None], weights), values).sum(0)


def beam_attention__right_2(q, keys, values, origin):
    """Loop over the stored beams, and select the tokens that each one supplies."""
    scores = q.new_zeros(origin.shape)
    for source in range(len(q)):
        scores = torch.where(origin == source, F.linear(q, keys[source]), scores)
    weights = (scores / math.sqrt(q.shape[1])).softmax(1)
    return sum((weights * (origin == source)) @ values[source] for source in range(len(q)))


def beam_attention__wrong_1(q, keys, values, origin):
    """It copies the history of one beam at a time, which exceeds the limit on the large cache."""
    time = torch.arange(origin.shape[1], device=q.device)
    rows = []
    for query, path in zip(q, origin, strict=True):
        weights = (keys[path, time] @ query / q.shape[1] ** 0.5).softmax(0)
        rows.append(weights @ values[path, time])
    return torch.stack(rows)


def beam_attention__wrong_2(q, keys, values, origin):
    """It masks after the softmax, which gives NaN when an unused key has a far higher score."""
    scores = q @ keys.flatten(0, 1).t() / q.shape[1] ** 0.5
    weights = scores.softmax(1) * F.one_hot(origin, len(q)).mT.flatten(1)
    return (weights / weights.sum(1, keepdim=True)) @ values.flatten(0, 1)


def beam_attention__wrong_3(q, keys, values, origin):
    """It reuses the source beam's own scores, which is wrong when the queries differ."""
    own = torch.bmm(keys, q[:, :, None])[..., 0] / q.shape[1] ** 0.5
    weights = own.gather(0, origin).softmax(1)
    return sum((weights * (origin == source)) @ values[source] for source in range(len(q)))
