"""Answers to assignment 12, written and labelled by a model from the statements alone."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange


def quadratic_forms__right_1(x, matrix):
    """It multiplies by the matrix, and then takes one dot product for each row."""
    return ((x @ matrix) * x).sum(1)


def quadratic_forms__right_2(x, matrix):
    """It folds the matrix into a triangle, and returns a view of a batched product."""
    triangle = matrix.triu() + matrix.tril(-1).t()
    return torch.bmm(x[:, None], (triangle @ x.t()).t()[:, :, None])[:, 0, 0]


def quadratic_forms__wrong_1(x, matrix):
    """A bare squeeze also removes the row axis when N is 1."""
    return ((x @ matrix)[:, None] @ x[:, :, None]).squeeze()


def quadratic_forms__wrong_2(x, matrix):
    """It clamps the scores at zero, as if every matrix were positive semidefinite."""
    return ((x @ matrix) * x).sum(1).clamp_(min=0)


def quadratic_forms__wrong_3(x, matrix):
    """It computes all N by N products, and keeps only the diagonal."""
    return (x @ matrix @ x.t()).diagonal().clone()


def low_rank__right_1(x, weight, down, up):
    """It sends x through the weight and through the two thin matrices separately."""
    return x @ weight + (x @ down) @ up


def low_rank__right_2(x, weight, down, up):
    """It accumulates the transposed result in place, and returns a column-major view."""
    return (up.t() @ (down.t() @ x.t())).addmm_(weight.t(), x.t()).t()


def low_rank__wrong_1(x, weight, down, up):
    """It merges the adapter into the shared weight and subtracts it again, which rounds it."""
    weight.addmm_(down, up)
    out = x @ weight
    weight.addmm_(down, up, alpha=-1)
    return out


def low_rank__wrong_2(x, weight, down, up):
    """It runs the adapter in float32, even for float64 data."""
    return x @ weight + (x.float() @ down.float() @ up.float()).to(x.dtype)


def low_rank__wrong_3(x, weight, down, up):
    """It makes a contiguous transpose of the weight for F.linear, which is a full copy."""
    return F.linear(x, weight.t().contiguous()) + x @ down @ up


def unweave_rotary__right_1(weight, heads):
    """One rearrange swaps the pair axis and the member axis in each head."""
    return rearrange(weight, "(h pair member) c -> (h member pair) c", h=heads, member=2)


def unweave_rotary__right_2(weight, heads):
    """It returns a view if the order cannot change, and else fills a column-major result."""
    if len(weight) == 2 * heads or weight.stride(0) == 0:
        return weight[:]
    out = weight.new_empty(weight.shape[::-1]).t()
    halves = out.unflatten(0, (heads, 2, -1))
    halves[:, 0] = weight[0::2].unflatten(0, (heads, -1))
    halves[:, 1] = weight[1::2].unflatten(0, (heads, -1))
    return out


def unweave_rotary__wrong_1(weight, heads):
    """It returns a view when d is 2, but copies expanded rows although a view exists."""
    if len(weight) == 2 * heads:
        return weight[:]
    blocks = weight.unflatten(0, (heads, -1))
    return torch.cat([blocks[:, 0::2], blocks[:, 1::2]], 1).flatten(0, 1)


def unweave_rotary__wrong_2(weight, heads):
    """It calls contiguous first, so a transposed weight is copied twice."""
    blocks = weight.contiguous().view(heads, -1, 2, weight.shape[1])
    return blocks.transpose(1, 2).reshape(weight.shape)


def unweave_rotary__wrong_3(weight, heads):
    """It applies the inverse permutation, which is the same only when d is 2 or 4."""
    return rearrange(weight, "(h member pair) c -> (h pair member) c", h=heads, member=2)


def mix_channels__right_1(img, weight):
    """It multiplies an expanded weight by each image, with the pixels as columns."""
    out = torch.bmm(weight.expand(len(img), -1, -1), img.flatten(2))
    return out.unflatten(2, img.shape[2:])


def mix_channels__right_2(img, weight):
    """It gives bmm a transposed view of the pixels, so the result is channels_last."""
    out = torch.bmm(img.flatten(2).mT, weight.t().expand(len(img), -1, -1))
    return out.mT.unflatten(2, img.shape[2:])


def mix_channels__wrong_1(img, weight):
    """It merges the pixel axes with view, which raises for a cropped image."""
    batch, channels, height, width = img.shape
    return (weight @ img.view(batch, channels, -1)).view(batch, -1, height, width)


def mix_channels__wrong_2(img, weight):
    """Its channels_last path forgets to move the channel axis of the result back."""
    batch, _, height, width = img.shape
    if not img.is_contiguous() and img.is_contiguous(memory_format=torch.channels_last):
        out = img.permute(0, 2, 3, 1) @ weight.t()
    else:
        out = weight @ img.flatten(2)
    return out.reshape(batch, -1, height, width)


def mix_channels__wrong_3(img, weight):
    """Tensordot copies the image in order to merge the batch axis with the pixel axes."""
    return torch.tensordot(weight, img, dims=([1], [1])).transpose(0, 1)


def next_token_loss__right_1(logits, tokens):
    """It shifts the labels and not the logits, and labels the last position with -100."""
    labels = F.pad(tokens[:, 1:], (0, 1), value=-100)
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def next_token_loss__right_2(logits, tokens):
    """It computes a shifted logsumexp in one buffer, without calling any loss function."""
    shifted = logits[:, :-1] - logits[:, :-1].amax(2, keepdim=True)
    picked = shifted.gather(2, tokens[:, 1:, None])[..., 0]
    return (shifted.exp_().sum(2).log() - picked).mean()


def next_token_loss__wrong_1(logits, tokens):
    """It pads the labels with 0 and ignores that label, so real tokens 0 are skipped too."""
    labels = F.pad(tokens[:, 1:], (0, 1))
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=0)


def next_token_loss__wrong_2(logits, tokens):
    """It subtracts one maximum for all rows, so rows with much lower logits underflow."""
    shifted = logits[:, :-1] - logits.max()
    picked = shifted.gather(2, tokens[:, 1:, None])[..., 0]
    return (shifted.exp_().sum(2).log() - picked).mean()


def next_token_loss__wrong_3(logits, tokens):
    """It shifts after flattening, so a sample predicts the first token of the next sample."""
    return F.cross_entropy(logits.flatten(0, 1)[:-1], tokens.flatten()[1:])


def padded_attention__right_1(q, k, v, keep):
    """It lets the kernel broadcast the mask, and gives the kernel contiguous inputs."""
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    return F.scaled_dot_product_attention(q, k, v, attn_mask=keep[:, None, None])


def padded_attention__right_2(q, k, v, keep):
    """It uses no mask: one more feature gives every hidden key a very low score."""
    penalty = k.new_zeros(keep.shape).masked_fill_(~keep, -1e30)
    k = torch.cat([k, penalty[:, None, :, None].expand(*k.shape[:3], 1)], 3).contiguous()
    queries, v = F.pad(q, (0, 1), value=1.0).contiguous(), F.pad(v, (0, 1)).contiguous()
    return F.scaled_dot_product_attention(queries, k, v, scale=q.shape[3] ** -0.5)[..., :-1]


def padded_attention__wrong_1(q, k, v, keep):
    """It adds only -1,000 to hidden keys, so a hidden key with a high score still wins."""
    mask = q.new_zeros(keep.shape).masked_fill_(~keep, -1000.0)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask[:, None, None])


def padded_attention__wrong_2(q, k, v, keep):
    """It cuts the keys at the largest count of kept keys, as if padding were always last."""
    longest = int(keep.sum(1).max())
    k, v, mask = k[:, :, :longest], v[:, :, :longest], keep[:, None, None, :longest]
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


def padded_attention__wrong_3(q, k, v, keep):
    """The mask has only three axes, so its batch axis lines up with the heads."""
    return F.scaled_dot_product_attention(q, k, v, attn_mask=keep[:, None])


def _tokens(img):
    return img.flatten(2).mT[:, None].contiguous()


def pixel_attention__right_1(q, k, v):
    """It copies the pixels to contiguous tokens, so that the fused kernel accepts them."""
    out = F.scaled_dot_product_attention(_tokens(q), _tokens(k), _tokens(v))
    return out[:, 0].mT.unflatten(2, q.shape[2:])


def pixel_attention__right_2(q, k, v):
    """Each image row of queries is a head, and all heads share the expanded keys."""
    keys, values = (_tokens(t).expand(-1, q.shape[2], -1, -1) for t in (k, v))
    out = F.scaled_dot_product_attention(q.permute(0, 2, 3, 1).contiguous(), keys, values)
    return out.permute(0, 3, 1, 2)


def pixel_attention__wrong_1(q, k, v):
    """It leaves the values strided, so attention is not fused and makes all the scores."""
    out = F.scaled_dot_product_attention(_tokens(q), _tokens(k), v.flatten(2).mT[:, None])
    return out[:, 0].mT.unflatten(2, q.shape[2:])


def pixel_attention__wrong_2(q, k, v):
    """It takes the root of C in a float32 tensor, even for float64 data."""
    root = torch.tensor(q.shape[1]).sqrt()
    out = F.scaled_dot_product_attention(_tokens(q / root), _tokens(k), _tokens(v), scale=1.0)
    return out[:, 0].mT.unflatten(2, q.shape[2:])


def pixel_attention__wrong_3(q, k, v):
    """It merges the batch into the tokens, so pixels also attend to other images."""
    batch, channels, height, width = q.shape
    q, k, v = (t.permute(0, 2, 3, 1).contiguous().view(1, 1, -1, channels) for t in (q, k, v))
    out = F.scaled_dot_product_attention(q, k, v)
    return out.view(batch, height, width, channels).permute(0, 3, 1, 2)


def _attend(q, keys, values, bias):
    scores = (q[:, None] @ keys.mT) / math.sqrt(q.shape[1]) + bias
    return (scores.softmax(2) @ values)[:, 0]


def ring_attention__right_1(q, keys, values, count, bias):
    """It slices the written positions, and looks up the bias by the age of each."""
    filled = min(count, len(bias))
    ages = (count - 1 - torch.arange(filled, device=q.device)) % len(bias)
    return _attend(q, keys[:, :filled], values[:, :filled], bias[ages])


def ring_attention__right_2(q, keys, values, count, bias):
    """It flips and rolls the bias, and passes it to fused attention as a float mask."""
    mask = bias[:count].flip(0).roll(count).view(1, 1, 1, -1)
    keys, values = keys[:, None, :count], values[:, None, :count]
    out = F.scaled_dot_product_attention(q.contiguous()[:, None, None], keys, values, mask)
    return out[:, 0, 0]


def ring_attention__wrong_1(q, keys, values, count, bias):
    """It adds -1e9 to unwritten positions, which does not hide scores near 1e20."""
    ages = (count - 1 - torch.arange(len(bias), device=q.device)) % len(bias)
    return _attend(q, keys, values, bias[ages].masked_fill(ages >= count, -1e9))


def ring_attention__wrong_2(q, keys, values, count, bias):
    """It unwraps the age only once, so it fails after the ring has been filled twice."""
    filled = min(count, len(bias))
    ages = count - 1 - torch.arange(filled, device=q.device)
    ages = torch.where(ages >= len(bias), ages - len(bias), ages)
    return _attend(q, keys[:, :filled], values[:, :filled], bias[ages])


def ring_attention__wrong_3(q, keys, values, count, bias):
    """It slices after it flips the bias, which picks the oldest ages until the ring is full."""
    return _attend(q, keys[:, :count], values[:, :count], bias.flip(0)[:count].roll(count))


def _absorb(q, up_k):
    return torch.einsum("bhd,hcd->bhc", q, up_k)


def _project(mixed, up_v):
    return torch.einsum("bhc,hcd->bhd", mixed, up_v)


def latent_attention__right_1(q, latent, up_k, up_v):
    """It moves up_k into the query, attends to the latents, and applies up_v last."""
    scores = _absorb(q, up_k) @ latent.mT / math.sqrt(q.shape[2])
    return _project(scores.softmax(2) @ latent, up_v)


def latent_attention__right_2(q, latent, up_k, up_v):
    """The heads become the queries of one fused head, whose keys and values are the latents."""
    queries = (up_k @ q.permute(1, 2, 0)).permute(2, 0, 1).contiguous()[:, None]
    shared = latent[:, None]
    mixed = F.scaled_dot_product_attention(queries, shared, shared, scale=q.shape[2] ** -0.5)
    return (mixed[:, 0].transpose(0, 1) @ up_v).transpose(0, 1)


def latent_attention__wrong_1(q, latent, up_k, up_v):
    """It keeps the default scale of fused attention, which uses c in place of d."""
    shared = latent[:, None]
    mixed = F.scaled_dot_product_attention(_absorb(q, up_k)[:, None], shared, shared)
    return _project(mixed[:, 0], up_v)


def latent_attention__wrong_2(q, latent, up_k, up_v):
    """It clamps the scores before exp, so all the large scores get the same weight."""
    scores = _absorb(q, up_k) @ latent.mT / math.sqrt(q.shape[2])
    weights = scores.clamp(-50, 50).exp()
    return _project(weights / weights.sum(2, keepdim=True) @ latent, up_v)


def latent_attention__wrong_3(q, latent, up_k, up_v):
    """It broadcasts latent over the heads, so the product copies it once for each head."""
    scores = _absorb(q, up_k)[:, :, None] @ latent[:, None].mT / math.sqrt(q.shape[2])
    return _project((scores.softmax(3) @ latent[:, None])[:, :, 0], up_v)


def _beam_mask(origin):
    sources = torch.arange(len(origin), device=origin.device)
    return (origin[:, None] == sources[:, None]).flatten(1)


def beam_attention__right_1(q, keys, values, origin):
    """It scores every stored key, gathers the scores, and scatters the weights back."""
    scores = torch.bmm(q.expand(len(q), -1, -1), keys.mT)
    weights = (scores.gather(0, origin[None]) / math.sqrt(q.shape[1])).softmax(2)
    spread = torch.zeros_like(scores).scatter_(0, origin[None], weights)
    return torch.bmm(spread, values).sum(0)


def beam_attention__right_2(q, keys, values, origin):
    """It gathers the scores, and lets embedding_bag sum the values without a copy."""
    length = origin.shape[1]
    rows = origin * length + torch.arange(length, device=q.device)
    scores = (q @ keys.flatten(0, 1).t()).gather(1, rows) / math.sqrt(q.shape[1])
    table = values.flatten(0, 1).contiguous()
    return F.embedding_bag(rows, table, mode="sum", per_sample_weights=scores.softmax(1))


def beam_attention__wrong_1(q, keys, values, origin):
    """It masks after the softmax, so a high score in another beam underflows the weights."""
    scores = q @ keys.flatten(0, 1).t() / math.sqrt(q.shape[1])
    weights = scores.softmax(1) * _beam_mask(origin)
    return weights / weights.sum(1, keepdim=True) @ values.flatten(0, 1)


def beam_attention__wrong_2(q, keys, values, origin):
    """It merges beams and time with view, which raises for a slice of a longer cache."""
    width = q.shape[1]
    scores = q @ keys.view(-1, width).t() / math.sqrt(width)
    return scores.masked_fill(~_beam_mask(origin), -math.inf).softmax(1) @ values.view(-1, width)


def beam_attention__wrong_3(q, keys, values, origin):
    """It weights the values of each beam itself, and ignores where its history is stored."""
    scores = torch.bmm(q.expand(len(q), -1, -1), keys.mT).gather(0, origin[None])[0]
    return ((scores / math.sqrt(q.shape[1])).softmax(1)[:, None] @ values)[:, 0]
