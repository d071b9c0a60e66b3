import math

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


def collate_after_filling(batch, samples, pad):
    batch.fill_(pad)
    for b, sample in enumerate(samples):
        n = min(len(sample), batch.size(1))
        batch[b, :n].copy_(sample[:n])
    return batch


def collate_padded_rows(batch, samples, pad):
    for b, sample in enumerate(samples):
        batch[b] = F.pad(sample, (0, batch.shape[1] - len(sample)), value=pad)
    return batch


def input_through_a_view(photos, mean, std):
    n, h, w, c = photos.shape
    out = mean.new_empty(n, c, h, w)
    out.permute(0, 2, 3, 1).copy_(photos).sub_(255 * mean).mul_(1 / (255 * std))
    return out


def input_packed_as_bytes(photos, mean, std):
    pixels = photos.movedim(-1, 1).contiguous().float()
    pixels /= 255
    pixels -= mean.view(-1, 1, 1)
    pixels /= std.view(-1, 1, 1)
    return pixels


def means_by_running_sum(packed, offsets):
    sums = F.pad(packed.double().cumsum(0), (0, 0, 1, 0))[offsets].diff(dim=0)
    return (sums / offsets.diff()[:, None]).nan_to_num().to(packed.dtype)


def means_by_scatter(packed, offsets):
    tokens = torch.arange(len(packed), device=packed.device)
    owners = torch.searchsorted(offsets.contiguous(), tokens, right=True) - 1
    out = packed.new_zeros(len(offsets) - 1, packed.shape[1])
    index = owners[:, None].expand_as(packed)
    return out.scatter_reduce(0, index, packed, "mean", include_self=False)


def store_by_search(tensors):
    firsts = [next(n for n, other in enumerate(tensors) if t.is_set_to(other)) for t in tensors]
    kept = sorted(set(firsts))
    stored = [tensors[n].new_empty(tensors[n].shape).copy_(tensors[n]) for n in kept]
    return stored, [kept.index(n) for n in firsts]


def store_by_storage(tensors):
    keys = [
        (t.untyped_storage().data_ptr(), t.storage_offset(), tuple(t.shape), t.stride())
        for t in tensors
    ]
    by_key = dict(zip(keys, tensors, strict=True))
    stored = tuple(t.contiguous().clone() for t in by_key.values())
    return stored, tuple(map(list(by_key).index, keys))


def shard_by_chunks(weight, parts, rank, world):
    return torch.cat([part.chunk(world)[rank] for part in weight.chunk(parts)])


def shard_by_index(weight, parts, rank, world):
    rows = torch.arange(len(weight), device=weight.device).view(parts, world, -1)[:, rank]
    return weight.index_select(0, rows.flatten())


def bucket_by_permuting(bucket, params):
    views = []
    for param in params:
        order = sorted(range(param.ndim), key=lambda axis: -param.stride(axis))
        stored = bucket[: param.numel()].view([param.shape[axis] for axis in order])
        views.append(stored.permute([order.index(axis) for axis in range(param.ndim)]))
        bucket = bucket[param.numel() :]
    return views


def bucket_by_offsets(bucket, params):
    (step,), offset, views = bucket.stride(), bucket.storage_offset(), []
    for param in params:
        views.append(bucket.as_strided(param.shape, [step * s for s in param.stride()], offset))
        offset += step * param.numel()
    return tuple(views)


def import_axis_by_axis(memory, shape, strides, first):
    offset, steps, flips = memory.storage_offset() + first, [], []
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        step = 0 if size == 1 else stride // memory.itemsize
        if step < 0:
            offset += step * (size - 1)
            flips.append(axis)
        steps.append(abs(step))
    array = torch.as_strided(memory, shape, steps, offset)
    return torch.flip(array, flips) if flips else array


def import_by_reaches(memory, shape, strides, first):
    reaches = [(n - 1) * s // memory.itemsize for n, s in zip(shape, strides, strict=True)]
    start = first + sum(min(reach, 0) for reach in reaches)
    array = memory[start:].as_strided(shape, [abs(s) // memory.itemsize for s in strides])
    if min(reaches) >= 0:
        return array
    return array.flip([axis for axis, s in enumerate(strides) if s < 0])


def loops_from_the_inside(shape, strides):
    order = sorted((a for a in range(len(shape)) if shape[a] != 1), key=strides[0].__getitem__)
    sizes, inner = [], []
    for axis in order:
        if sizes and all(s[axis] == sizes[0] * s[inner[0]] for s in strides):
            sizes[0] *= shape[axis]
        else:
            sizes.insert(0, shape[axis])
            inner.insert(0, axis)
    return sizes, [[s[axis] for axis in inner] for s in strides]


def loops_by_deleting(shape, strides):
    rows = sorted((r for r in zip(*strides, shape, strict=True) if r[-1] > 1), reverse=True)
    for n in reversed(range(len(rows) - 1)):
        (*outer, count), (*inner, size) = rows[n : n + 2]
        if outer == [size * stride for stride in inner]:
            rows[n : n + 2] = [(*inner, count * size)]
    *steps, sizes = zip(*rows, strict=True) if rows else [()] * (len(strides) + 1)
    return sizes, steps


def norm(x):
    return F.layer_norm(x, [x.size(-1)])


def heads_of(x, qkv):
    return [t.view(*x.shape[:2], 2, -1).transpose(1, 2) for t in (norm(x) @ qkv).chunk(3, -1)]


def attend(q, k, v):
    """The last query goes with the last key."""
    allowed = q.new_ones(q.size(2), k.size(2), dtype=torch.bool).tril(k.size(2) - q.size(2))
    scores = torch.einsum("bhqd,bhkd->bhqk", q, k) / math.sqrt(q.size(3))
    return scores.where(allowed, -math.inf).softmax(-1) @ v


def fused(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def finish(x, mixed, merge, up, down, rows=10**6):
    x = x + mixed.transpose(1, 2).reshape(x.shape) @ merge
    return x + torch.cat([F.gelu(piece @ up) @ down for piece in norm(x).split(rows, 1)], 1)


def step_by_checkpoints(weights, tokens):
    def layer(x, qkv, *rest):
        return finish(x, attend(*heads_of(x, qkv)), *rest)

    def summed_loss(hidden, targets):
        return F.cross_entropy(F.linear(hidden, leaves[0]), targets, reduction="sum")

    leaves = [w.clone().requires_grad_() for w in weights]
    x = F.embedding(tokens[:, :-1], leaves[0]) + leaves[1][: tokens.size(1) - 1]
    for each in zip(*leaves[2:], strict=True):
        x = checkpoint(layer, x, *each, use_reentrant=False)
    pieces = zip(norm(x).flatten(0, 1).split(64), tokens[:, 1:].flatten().split(64), strict=True)
    total = sum(checkpoint(summed_loss, *piece, use_reentrant=False) for piece in pieces)
    loss = total / tokens[:, 1:].numel()
    return loss, torch.autograd.grad(loss, leaves)


def step_by_sample_and_formula(weights, tokens):
    words, places, *layers = leaves = [w.detach().requires_grad_() for w in weights]
    count, loss, of_words = tokens[:, 1:].numel(), 0, torch.zeros_like(words)
    for sample in tokens:
        x = words[sample[None, :-1]] + places[: len(sample) - 1]
        for qkv, *rest in zip(*layers, strict=True):
            x = finish(x, fused(*heads_of(x, qkv)), *rest)
        hidden, back = norm(x)[0], []
        with torch.no_grad():
            for h, wanted in zip(hidden.split(100), sample[1:, None].split(100), strict=True):
                slopes = (h @ words.T).log_softmax(1)
                loss -= slopes.gather(1, wanted).sum() / count
                slopes.exp_().scatter_add_(1, wanted, h.new_full(wanted.shape, -1)).div_(count)
                of_words.addmm_(slopes.T, h)
                back.append(slopes @ words)
        hidden.backward(torch.cat(back))
    words.grad += of_words
    return loss, [leaf.grad for leaf in leaves]


def generate_without_a_cache(weights, prompt, steps):
    words, places, *layers = weights
    for _ in range(steps):
        x = words[prompt] + places[: prompt.size(1)]
        for qkv, *rest in zip(*layers, strict=True):
            x = finish(x, fused(*heads_of(x, qkv)), *rest, rows=48)
        prompt = torch.column_stack([prompt, (norm(x[:, -1]) @ words.T).argmax(1)])
    return prompt[:, -steps:]


@torch.inference_mode()
def generate_with_a_growing_cache(weights, prompt, steps):
    words, places, *layers = weights
    waiting, cache, place, out = list(prompt.split(24, 1)), {}, 0, []
    while len(out) < steps:
        tokens = waiting.pop(0)
        x = words[tokens] + places[place : place + tokens.size(1)]
        place += tokens.size(1)
        for n, (qkv, *rest) in enumerate(zip(*layers, strict=True)):
            q, *new = heads_of(x, qkv)
            cache[n] = (
                torch.cat([cache[n], torch.stack(new)], 3) if n in cache else torch.stack(new)
            )
            x = finish(x, attend(q, *cache[n]), *rest)
        if not waiting:
            out.append(F.linear(norm(x[:, -1]), words).max(1).indices)
            waiting.append(out[-1][:, None])
    return torch.stack(out, 1)


RIGHT = {
    "collate_into_": [collate_after_filling, collate_padded_rows],
    "model_input": [input_through_a_view, input_packed_as_bytes],
    "sequence_means": [
        means_by_running_sum,
        means_by_scatter,
        lambda packed, offsets: torch.segment_reduce(
            packed, "mean", lengths=offsets.diff()
        ).nan_to_num(0.0),
        lambda packed, offsets: F.embedding_bag(
            torch.arange(len(packed), device=packed.device), packed, offsets[:-1], mode="mean"
        ),
    ],
    "store_once": [store_by_search, store_by_storage],
    "shard_rows": [shard_by_chunks, shard_by_index],
    "bucket_views": [bucket_by_permuting, bucket_by_offsets],
    "import_array": [import_axis_by_axis, import_by_reaches],
    "plan_loops": [loops_from_the_inside, loops_by_deleting],
    "training_step": [step_by_sample_and_formula, step_by_checkpoints],
    "generate": [generate_without_a_cache, generate_with_a_growing_cache],
}
