"""Model-written and model-labelled answers, made from the statements alone."""

# ruff: noqa: E731

import math
import runpy
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

# The drafts that the assignment gives.
_GIVEN = runpy.run_path(str(Path(__file__).parents[2] / "solutions" / "14_borders.py"))
norm, draft_attention, draft_hidden, draft_step = (
    _GIVEN[name] for name in ("norm", "draft_attention", "draft_hidden", "draft_step")
)


def collate_into___right_1(batch, samples, pad):
    """Right: fill, then copy."""
    batch.fill_(pad)
    for row, sample in zip(batch, samples):
        sample = sample[: len(row)]
        row[: len(sample)] = sample
    return batch


def collate_into___right_2(batch, samples, pad):
    """Right: pad each row."""
    for b, sample in enumerate(samples):
        batch[b] = F.pad(sample, (0, batch.shape[1] - len(sample)), value=pad)
    return batch


def collate_into___right_3(batch, samples, pad):
    """Right: narrow."""
    width = batch.size(1)
    for b in range(len(samples)):
        n = min(width, samples[b].numel())
        batch.select(0, b).narrow(0, 0, n).copy_(samples[b].narrow(0, 0, n))
        batch[b, n:] = pad
    return batch


def collate_into___right_4(batch, samples, pad):
    """Right: cat with a row of padding."""
    filler = batch.new_full(batch.shape[1:], pad)
    for row, sample in zip(batch.unbind(), samples):
        row.copy_(torch.cat([sample[: len(row)], filler])[: len(row)])
    return batch


def collate_into___wrong_1(batch, samples, pad):
    """Wrong: leaves the last batch."""
    for row, sample in zip(batch, samples):
        row[: len(sample)] = sample[: len(row)]
    return batch


def collate_into___wrong_2(batch, samples, pad):
    """Wrong: a second batch."""
    rows = [F.pad(s, (0, batch.shape[1] - len(s)), value=pad) for s in samples]
    return batch.copy_(torch.stack(rows))


def collate_into___wrong_3(batch, samples, pad):
    """Wrong: cuts the samples in the list."""
    batch.fill_(pad)
    for b in range(len(samples)):
        samples[b] = samples[b][: batch.shape[1]]
        batch[b, : len(samples[b])] = samples[b]
    return batch


def model_input__right_1(photos, mean, std):
    """Right: one conversion."""
    x = photos.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    return x.div_(255).sub_(mean[:, None, None]).div_(std[:, None, None])


def model_input__right_2(photos, mean, std):
    """Right: pack the bytes first."""
    x = photos.movedim(3, 1).contiguous().float()
    x -= 255 * mean.view(-1, 1, 1)
    x /= 255 * std.view(-1, 1, 1)
    return x


def model_input__right_3(photos, mean, std):
    """Right: work through a view of the result."""
    n, h, w, c = photos.shape
    out = mean.new_empty(n, c, h, w)
    out.permute(0, 2, 3, 1).copy_(photos).mul_(1 / (255 * std)).add_(-mean / std)
    return out


def model_input__right_4(photos, mean, std):
    """Right: channel by channel."""
    n, h, w, c = photos.shape
    out = torch.empty(n, c, h, w, device=photos.device)
    for k in range(c):
        out[:, k] = photos[..., k]
        out[:, k].div_(255).sub_(mean[k]).div_(std[k])
    return out


def model_input__wrong_1(photos, mean, std):
    """Wrong: packs the floats."""
    return photos.float().div_(255).sub_(mean).div_(std).permute(0, 3, 1, 2).contiguous()


def model_input__wrong_2(photos, mean, std):
    """Wrong: stays channels_last."""
    return photos.float().div_(255).sub_(mean).div_(std).permute(0, 3, 1, 2)


def model_input__wrong_3(photos, mean, std):
    """Wrong: the division converts first."""
    x = photos.permute(0, 3, 1, 2).contiguous() / 255
    return x.sub_(mean[:, None, None]).div_(std[:, None, None])


def sequence_means__right_1(packed, offsets):
    """Right: index_add_."""
    lengths = offsets.diff()
    sums = packed.new_zeros(len(lengths), packed.shape[1])
    sums.index_add_(0, torch.repeat_interleave(lengths), packed)
    return sums / lengths.clamp(min=1)[:, None]


def sequence_means__right_2(packed, offsets):
    """Right: running sums in float64."""
    sums = F.pad(packed.double().cumsum(0), (0, 0, 1, 0))[offsets].diff(dim=0)
    return (sums / offsets.diff().clamp_min(1).unsqueeze(1)).to(packed.dtype)


def sequence_means__right_3(packed, offsets):
    """Right: running sums in the dtype given."""
    sums = torch.cat([torch.zeros_like(packed[:1]), packed.cumsum(0)])
    lengths = (offsets[1:] - offsets[:-1]).clamp(min=1)
    return (sums[offsets[1:]] - sums[offsets[:-1]]) / lengths[:, None]


def sequence_means__right_4(packed, offsets):
    """Right: embedding_bag."""
    tokens = torch.arange(len(packed), device=packed.device)
    return F.embedding_bag(
        tokens, packed, offsets.contiguous(), mode="mean", include_last_offset=True
    )


def sequence_means__right_5(packed, offsets):
    """Right: bucketize and scatter_reduce."""
    owners = torch.bucketize(
        torch.arange(len(packed), device=packed.device), offsets[1:].contiguous(), right=True
    )
    out = packed.new_zeros(len(offsets) - 1, packed.shape[1])
    return out.scatter_reduce(
        0, owners[:, None].expand_as(packed), packed, "mean", include_self=False
    )


def sequence_means__right_6(packed, offsets):
    """Right: segment_reduce."""
    return torch.segment_reduce(packed, "mean", lengths=offsets.diff()).nan_to_num(0.0)


def sequence_means__wrong_1(packed, offsets):
    """Wrong: an empty sequence gives nan."""
    lengths = offsets.diff()
    sums = packed.new_zeros(len(lengths), packed.shape[1])
    return sums.index_add_(0, torch.repeat_interleave(lengths), packed) / lengths[:, None]


def sequence_means__wrong_2(packed, offsets):
    """Wrong: a matrix of owners."""
    n = torch.arange(len(packed))
    owns = ((n >= offsets[:-1, None]) & (n < offsets[1:, None])).to(packed.dtype)
    return owns @ packed / owns.sum(1, keepdim=True).clamp(min=1)


def sequence_means__wrong_3(packed, offsets):
    """Wrong: a loop over the sequences."""
    return torch.stack([s.sum(0) / max(len(s), 1) for s in packed.split(offsets.diff().tolist())])


def store_once__right_1(tensors):
    """Right: a dictionary of layouts."""
    seen, stored, which = {}, [], []
    for t in tensors:
        key = t.untyped_storage().data_ptr(), t.storage_offset(), t.shape, t.stride()
        if key not in seen:
            seen[key] = len(stored)
            stored.append(t.clone(memory_format=torch.contiguous_format))
        which.append(seen[key])
    return stored, which


def store_once__right_2(tensors):
    """Right: is_set_to."""
    firsts = [next(i for i, u in enumerate(tensors) if t.is_set_to(u)) for t in tensors]
    kept = sorted(set(firsts))
    return [tensors[i].new_empty(tensors[i].shape).copy_(tensors[i]) for i in kept], [
        kept.index(i) for i in firsts
    ]


def store_once__right_3(tensors):
    """Right: addresses, and a copy of contiguous."""
    keys = [(t.data_ptr(), tuple(t.shape), t.stride()) for t in tensors]
    unique = dict(zip(keys, tensors))
    return [t.detach().contiguous().clone() for t in unique.values()], [
        list(unique).index(k) for k in keys
    ]


def store_once__right_4(tensors):
    """Right: through safetensors itself."""
    keys = [(t.data_ptr(), tuple(t.shape), t.stride()) for t in tensors]
    unique = dict(zip(keys, tensors))
    stored = [
        safetensors.torch.load(safetensors.torch.save({"t": t.contiguous()}))["t"].to(t.device)
        for t in unique.values()
    ]
    return stored, [list(unique).index(k) for k in keys]


def store_once__wrong_1(tensors):
    """Wrong: the address alone."""
    keys = [(t.data_ptr(), t.shape) for t in tensors]
    unique = dict(zip(keys, tensors))
    return [t.contiguous().clone() for t in unique.values()], [list(unique).index(k) for k in keys]


def store_once__wrong_2(tensors):
    """Wrong: clone keeps the order."""
    keys = [(t.data_ptr(), t.shape, t.stride()) for t in tensors]
    unique = dict(zip(keys, tensors))
    return [t.clone() for t in unique.values()], [list(unique).index(k) for k in keys]


def store_once__wrong_3(tensors):
    """Wrong: contiguous may not copy."""
    keys = [(t.data_ptr(), t.shape, t.stride()) for t in tensors]
    unique = dict(zip(keys, tensors))
    return [t.contiguous() for t in unique.values()], [list(unique).index(k) for k in keys]


def store_once__wrong_4(tensors):
    """Wrong: no shape in the key."""
    keys = [(t.data_ptr(), t.stride()) for t in tensors]
    unique = dict(zip(keys, tensors))
    return [t.contiguous().clone() for t in unique.values()], [list(unique).index(k) for k in keys]


def shard_rows__right_1(weight, parts, rank, world):
    """Right: unflatten and clone."""
    runs = weight.unflatten(0, (parts, world, -1))[:, rank]
    return runs.clone(memory_format=torch.contiguous_format).flatten(0, 1)


def shard_rows__right_2(weight, parts, rank, world):
    """Right: cat of chunks."""
    return torch.cat([part.chunk(world)[rank] for part in weight.chunk(parts)]).contiguous()


def shard_rows__right_3(weight, parts, rank, world):
    """Right: an index of rows."""
    rows = torch.arange(len(weight), device=weight.device).view(parts, world, -1)[:, rank].flatten()
    return weight[rows].contiguous()


def shard_rows__right_4(weight, parts, rank, world):
    """Right: index_select."""
    rows = torch.arange(len(weight), device=weight.device).view(parts, world, -1)[:, rank].flatten()
    return weight.index_select(0, rows)


def shard_rows__right_5(weight, parts, rank, world):
    """Right: a mask of rows."""
    run = len(weight) // parts // world
    return weight[
        torch.arange(len(weight), device=weight.device) // run % world == rank
    ].contiguous()


def shard_rows__right_6(weight, parts, rank, world):
    """Right: vstack of every world-th run."""
    return torch.vstack(weight.tensor_split(parts * world)[rank::world])


def shard_rows__wrong_1(weight, parts, rank, world):
    """Wrong: reshape may be a view."""
    return (
        weight.unflatten(0, (parts, world, -1))[:, rank].reshape(-1, weight.shape[1]).contiguous()
    )


def shard_rows__wrong_2(weight, parts, rank, world):
    """Wrong: ignores the parts."""
    return weight.chunk(world)[rank].clone(memory_format=torch.contiguous_format)


def shard_rows__wrong_3(weight, parts, rank, world):
    """Wrong: packs all of weight."""
    return weight.contiguous().view(parts, world, -1)[:, rank].clone().view(-1, weight.shape[1])


def bucket_views__right_1(bucket, params):
    """Right: as_strided."""
    views, at, step = [], bucket.storage_offset(), bucket.stride(0)
    for p in params:
        views.append(bucket.as_strided(p.shape, [s * step for s in p.stride()], at))
        at += p.numel() * step
    return views


def bucket_views__right_2(bucket, params):
    """Right: view and permute."""
    views = []
    for run, p in zip(bucket.split([p.numel() for p in params]), params):
        order = sorted(range(p.dim()), key=lambda a: -p.stride(a))
        views.append(
            run.view([p.shape[a] for a in order]).permute([order.index(a) for a in range(p.dim())])
        )
    return views


def bucket_views__right_3(bucket, params):
    """Right: dim_order and movedim."""

    def place(run, p):
        order = p.dim_order()
        return run.reshape(p.permute(order).shape).movedim(tuple(range(p.ndim)), order)

    return list(map(place, bucket.split_with_sizes([p.numel() for p in params]), params))


def bucket_views__wrong_1(bucket, params):
    """Wrong: it sorts the strides in a tensor, which allocates. It was first labelled right."""
    views, start = [], 0
    for p in params:
        order = torch.tensor(p.stride()).argsort(descending=True)
        run = bucket[start : start + p.numel()].view(p.permute(order.tolist()).shape)
        views.append(run.permute(order.argsort().tolist()))
        start += p.numel()
    return views


def bucket_views__wrong_2(bucket, params):
    """Wrong: row-major views."""
    return [run.view(p.shape) for run, p in zip(bucket.split([p.numel() for p in params]), params)]


def bucket_views__wrong_3(bucket, params):
    """Wrong: forgets the stride of the bucket."""
    runs = bucket.split([p.numel() for p in params])
    return [run.as_strided(p.shape, p.stride()) for run, p in zip(runs, params)]


def bucket_views__wrong_4(bucket, params):
    """Wrong: the order is not inverted."""
    views = []
    for run, p in zip(bucket.split([p.numel() for p in params]), params):
        order = sorted(range(p.dim()), key=lambda a: -p.stride(a))
        views.append(run.view([p.shape[a] for a in order]).permute(order))
    return views


def import_array__right_1(memory, shape, strides, first):
    """Right: forwards, then flip."""
    steps = [s // memory.element_size() for s in strides]
    back = [a for a, s in enumerate(steps) if s < 0 and shape[a] > 1]
    low = first + sum(steps[a] * (shape[a] - 1) for a in back)
    view = memory.as_strided(shape, [abs(s) for s in steps], memory.storage_offset() + low)
    return view.flip(back) if back else view


def import_array__right_2(memory, shape, strides, first):
    """Right: slice first."""
    steps = [0 if n == 1 else s // memory.itemsize for n, s in zip(shape, strides)]
    low = first + sum(min(0, (n - 1) * s) for n, s in zip(shape, steps))
    view = torch.as_strided(memory[low:], shape, tuple(map(abs, steps)))
    if min(steps) >= 0:
        return view
    return torch.flip(view, [a for a in range(len(shape)) if steps[a] < 0])


def import_array__right_3(memory, shape, strides, first):
    """Right: set_ on an empty tensor."""
    size, at, steps, back = memory.element_size(), memory.storage_offset() + first, [], []
    for axis, (n, s) in enumerate(zip(shape, strides)):
        steps.append(abs(s) // size)
        if s < 0 and n != 1:
            at -= (n - 1) * steps[-1]
            back.append(axis)
    view = memory.new_empty(0).set_(memory.untyped_storage(), at, shape, steps)
    return view.flip(back) if back else view


def import_array__right_4(memory, shape, strides, first):
    """Right: flips before it expands."""
    steps = [s // memory.element_size() for s in strides]
    sizes = [n if s else 1 for n, s in zip(shape, steps)]
    back = [a for a, s in enumerate(steps) if s < 0 and shape[a] > 1]
    low = first + sum(steps[a] * (shape[a] - 1) for a in back)
    view = memory[low:].as_strided(sizes, [abs(s) for s in steps])
    return (view.flip(back) if back else view).expand(shape)


def import_array__right_5(memory, shape, strides, first):
    """Right: flips the span of memory when all run backwards."""
    steps = [0 if n == 1 else s // memory.itemsize for n, s in zip(shape, strides)]
    low = first + sum(min(0, (n - 1) * s) for n, s in zip(shape, steps))
    back = [a for a in range(len(shape)) if steps[a] < 0]
    if back and max(steps) <= 0 and first + 1 - low <= math.prod(shape):
        return memory[low : first + 1].flip(0).as_strided(shape, [-s for s in steps])
    view = memory[low:].as_strided(shape, [abs(s) for s in steps])
    return view.flip(back) if back else view


def import_array__wrong_1(memory, shape, strides, first):
    """Wrong: flips an axis of size 1."""
    steps = [s // memory.element_size() for s in strides]
    back = [a for a, s in enumerate(steps) if s < 0]
    low = first + sum(steps[a] * (shape[a] - 1) for a in back)
    view = memory[low:].as_strided(shape, [abs(s) for s in steps])
    return view.flip(back) if back else view


def import_array__wrong_2(memory, shape, strides, first):
    """Wrong: forgets the offset of memory."""
    steps = [s // memory.element_size() for s in strides]
    back = [a for a, s in enumerate(steps) if s < 0 and shape[a] > 1]
    low = first + sum(steps[a] * (shape[a] - 1) for a in back)
    view = memory.as_strided(shape, [abs(s) for s in steps], low)
    return view.flip(back) if back else view


def import_array__wrong_3(memory, shape, strides, first):
    """Wrong: a flip for each axis."""
    steps = [s // memory.element_size() for s in strides]
    back = [a for a, s in enumerate(steps) if s < 0 and shape[a] > 1]
    low = first + sum(steps[a] * (shape[a] - 1) for a in back)
    view = memory[low:].as_strided(shape, [abs(s) for s in steps])
    for axis in back:
        view = view.flip(axis)
    return view


def plan_loops__right_1(shape, strides):
    """Right: outermost first."""
    loops = []
    for a in sorted((a for a, n in enumerate(shape) if n != 1), key=lambda a: -strides[0][a]):
        steps = [s[a] for s in strides]
        if loops and loops[-1][1] == [s * shape[a] for s in steps]:
            loops[-1] = (loops[-1][0] * shape[a], steps)
        else:
            loops.append((shape[a], steps))
    return tuple(n for n, _ in loops), tuple(
        tuple(s[k] for _, s in loops) for k in range(len(strides))
    )


def plan_loops__right_2(shape, strides):
    """Right: recursion."""

    def merge(axes):
        if len(axes) < 2:
            return axes
        (outer, n), (inner, m), *rest = axes
        if all(o == i * m for o, i in zip(outer, inner)):
            return merge([(inner, n * m), *rest])
        return [axes[0], *merge(axes[1:])]

    axes = merge(sorted(((s, n) for s, n in zip(zip(*strides), shape) if n > 1), reverse=True))
    if not axes:
        return (), ((),) * len(strides)
    steps, sizes = zip(*axes)
    return sizes, tuple(zip(*steps))


def plan_loops__right_3(shape, strides):
    """Right: innermost first, in lists."""
    sizes, steps = [], [[] for _ in strides]
    for a in sorted(range(len(shape)), key=strides[0].__getitem__):
        if shape[a] == 1:
            continue
        if sizes and all(s[a] == t[0] * sizes[0] for s, t in zip(strides, steps)):
            sizes[0] *= shape[a]
            continue
        sizes.insert(0, shape[a])
        for s, t in zip(strides, steps):
            t.insert(0, s[a])
    return tuple(sizes), tuple(map(tuple, steps))


def plan_loops__wrong_1(shape, strides):
    """Wrong: looks at the output alone."""
    loops = []
    for a in sorted((a for a, n in enumerate(shape) if n != 1), key=lambda a: -strides[0][a]):
        steps = [s[a] for s in strides]
        if loops and loops[-1][1][0] == steps[0] * shape[a]:
            loops[-1] = (loops[-1][0] * shape[a], steps)
        else:
            loops.append((shape[a], steps))
    return tuple(n for n, _ in loops), tuple(
        tuple(s[k] for _, s in loops) for k in range(len(strides))
    )


def plan_loops__wrong_2(shape, strides):
    """Wrong: no strides when no loop is left."""
    loops = []
    for a in sorted((a for a, n in enumerate(shape) if n != 1), key=lambda a: -strides[0][a]):
        steps = [s[a] for s in strides]
        if loops and loops[-1][1] == [s * shape[a] for s in steps]:
            loops[-1] = (loops[-1][0] * shape[a], steps)
        else:
            loops.append((shape[a], steps))
    return tuple(n for n, _ in loops), tuple(zip(*(s for _, s in loops)))


def training_step__right_1(weights, tokens):
    """Right: fused attention, the loss in pieces."""
    weights = [w.detach().requires_grad_() for w in weights]
    fused = lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True)
    hidden = draft_hidden(weights, tokens[:, :-1], fused).flatten(0, 1)
    cut, targets = hidden.detach().requires_grad_(), tokens[:, 1:].flatten()
    total = 0
    for i in range(0, len(cut), 32):
        loss = F.cross_entropy(
            cut[i : i + 32] @ weights[0].t(), targets[i : i + 32], reduction="sum"
        ) / len(cut)
        loss.backward()
        total = total + loss.detach()
    hidden.backward(cut.grad)
    return total, [w.grad for w in weights]


def training_step__right_2(weights, tokens):
    """Right: checkpoints, with the draft's attention."""
    weights = [w.detach().requires_grad_() for w in weights]
    attend = lambda q, k, v: checkpoint(draft_attention, q, k, v, use_reentrant=False)
    hidden = draft_hidden(weights, tokens[:, :-1], attend).flatten(0, 1)
    piece = lambda h, t: F.cross_entropy(h @ weights[0].t(), t, reduction="sum")
    pieces = zip(hidden.split(48), tokens[:, 1:].flatten().split(48))
    loss = sum(checkpoint(piece, h, t, use_reentrant=False) for h, t in pieces) / len(hidden)
    return loss.detach(), list(torch.autograd.grad(loss, weights))


def training_step__right_3(weights, tokens):
    """Right: one sequence at a time, the loss by hand."""
    weights = [w.detach().requires_grad_() for w in weights]
    fused = lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True)
    words, count, loss = weights[0].detach(), tokens[:, 1:].numel(), 0
    extra = torch.zeros_like(words)
    for row in tokens:
        hidden = draft_hidden(weights, row[None, :-1], fused)[0]
        with torch.no_grad():
            p = hidden @ words.t()
            p -= p.amax(1, keepdim=True)
            right = p.gather(1, row[1:, None])
            z = p.exp_().sum(1, keepdim=True)
            loss = loss + (z.log() - right).sum() / count
            p /= z
            p[torch.arange(len(p), device=p.device), row[1:]] -= 1
            p /= count
            extra.addmm_(p.t(), hidden)
            back = p @ words
            del p
        hidden.backward(back)
    return loss, [weights[0].grad + extra, *(w.grad for w in weights[1:])]


def training_step__right_4(weights, tokens):
    """Right: an autograd Function for the loss."""

    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, h, words, targets):
            ctx.save_for_backward(h, words, targets)
            return sum(
                F.cross_entropy(a @ words.t(), t, reduction="sum")
                for a, t in zip(h.split(64), targets.split(64))
            ) / len(h)

        @staticmethod
        def backward(ctx, g):
            h, words, targets = ctx.saved_tensors
            gh, gw = [], torch.zeros_like(words)
            for a, t in zip(h.split(64), targets.split(64)):
                p = (a @ words.t()).softmax(1)
                p.scatter_add_(1, t[:, None], p.new_full((len(t), 1), -1)).mul_(g / len(h))
                gh.append(p @ words)
                gw += p.t() @ a
            return torch.cat(gh), gw, None

    weights = [w.clone().requires_grad_() for w in weights]
    hidden = draft_hidden(
        weights, tokens[:, :-1], lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)
    )
    loss = Loss.apply(hidden.flatten(0, 1), weights[0], tokens[:, 1:].flatten())
    loss.backward()
    return loss.detach(), [w.grad for w in weights]


def training_step__right_5(weights, tokens):
    """Right: the vocabulary in pieces, with reentrant checkpoints."""
    weights = [w.detach().requires_grad_() for w in weights]
    h = draft_hidden(
        weights, tokens[:, :-1], lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)
    )
    part = lambda h, words: (h @ words.t()).logsumexp(-1)
    totals = torch.stack(
        [checkpoint(part, h, words, use_reentrant=True) for words in weights[0].split(256)]
    )
    loss = (totals.logsumexp(0) - (h * weights[0][tokens[:, 1:]]).sum(-1)).mean()
    loss.backward()
    return loss.detach(), [w.grad for w in weights]


def training_step__right_6(weights, tokens):
    """Right: torch.func on pieces."""
    fused = lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True)
    hidden, pull = torch.func.vjp(
        lambda *w: draft_hidden(w, tokens[:, :-1], fused).flatten(0, 1), *weights
    )
    piece = lambda h, words, t: F.cross_entropy(h @ words.t(), t, reduction="sum") / len(hidden)
    loss, extra, back = 0, 0, []
    for h, t in zip(hidden.split(32), tokens[:, 1:].flatten().split(32)):
        (gh, gw), value = torch.func.grad_and_value(piece, (0, 1))(h, weights[0], t)
        loss, extra = loss + value, extra + gw
        back.append(gh)
    with torch.no_grad():
        first, *rest = pull(torch.cat(back))
    return loss, [first + extra, *rest]


def training_step__wrong_1(weights, tokens):
    """Wrong: fused attention alone."""
    return draft_step(
        weights, tokens, lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)
    )


def training_step__wrong_2(weights, tokens):
    """Wrong: a mean of the means of unequal pieces."""
    weights = [w.detach().requires_grad_() for w in weights]
    hidden = draft_hidden(
        weights, tokens[:, :-1], lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)
    ).flatten(0, 1)
    piece = lambda h, t: F.cross_entropy(h @ weights[0].t(), t)
    pieces = zip(hidden.split(64), tokens[:, 1:].flatten().split(64))
    loss = torch.stack([checkpoint(piece, h, t, use_reentrant=False) for h, t in pieces]).mean()
    loss.backward()
    return loss.detach(), [w.grad for w in weights]


def training_step__wrong_3(weights, tokens):
    """Wrong: the scoring gives the words no gradient."""
    weights = [w.detach().requires_grad_() for w in weights]
    hidden = draft_hidden(
        weights, tokens[:, :-1], lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)
    ).flatten(0, 1)
    piece = lambda h, t: F.cross_entropy(h @ weights[0].detach().t(), t, reduction="sum")
    pieces = zip(hidden.split(64), tokens[:, 1:].flatten().split(64))
    loss = sum(checkpoint(piece, h, t, use_reentrant=False) for h, t in pieces) / len(hidden)
    loss.backward()
    return loss.detach(), [w.grad for w in weights]


def training_step__wrong_4(weights, tokens):
    """Wrong: turns on the gradients of the caller's weights."""
    for w in weights:
        w.requires_grad_()
    hidden = draft_hidden(
        weights, tokens[:, :-1], lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)
    ).flatten(0, 1)
    piece = lambda h, t: F.cross_entropy(h @ weights[0].t(), t, reduction="sum")
    pieces = zip(hidden.split(32), tokens[:, 1:].flatten().split(32))
    loss = sum(checkpoint(piece, h, t, use_reentrant=False) for h, t in pieces) / len(hidden)
    loss.backward()
    return loss.detach(), [w.grad for w in weights]


def generate__right_1(weights, prompt, steps):
    """Right: no cache, the MLP in pieces."""
    words, places, *layers = weights
    tokens = prompt
    for _ in range(steps):
        x = words[tokens] + places[: tokens.shape[1]]
        for qkv, merge, up, down in zip(*layers):
            q, k, v = (norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
            x = (
                x
                + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
                @ merge
            )
            x = torch.cat([p + F.gelu(norm(p) @ up) @ down for p in x.split(64, 1)], 1)
        tokens = torch.cat([tokens, (norm(x[:, -1:]) @ words.t()).argmax(-1)], 1)
    return tokens[:, -steps:]


@torch.inference_mode()
def generate__right_2(weights, prompt, steps):
    """Right: a cache, the prompt in pieces, inference mode."""
    words, places, *layers = weights
    batch, length = prompt.shape
    cache = words.new_zeros(len(layers[0]), 2, batch, 2, length + steps, words.shape[1] // 2)

    def read(tokens, start):
        end = start + tokens.shape[1]
        x = words[tokens] + places[start:end]
        seen = torch.ones(end - start, end, dtype=torch.bool, device=x.device).tril(start)
        for (keys, values), qkv, merge, up, down in zip(cache, *layers):
            q, k, v = (norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
            keys[:, :, start:end], values[:, :, start:end] = k, v
            a = F.scaled_dot_product_attention(
                q, keys[:, :, :end], values[:, :, :end], attn_mask=seen
            )
            x = x + a.transpose(1, 2).flatten(2) @ merge
            x = x + F.gelu(norm(x) @ up) @ down
        return (norm(x[:, -1]) @ words.t()).argmax(-1, keepdim=True)

    for start in range(0, length, 64):
        token = read(prompt[:, start : start + 64], start)
    out = [token]
    for step in range(steps - 1):
        out.append(read(out[-1], length + step))
    return torch.cat(out, 1)


def generate__right_3(weights, prompt, steps):
    """Right: one sequence at a time, by einsum, the inner axis in pieces."""
    words, places, *layers = weights
    rows = []
    for row in prompt.tolist():
        for _ in range(steps):
            x = words[row] + places[: len(row)]
            for qkv, merge, up, down in zip(*layers):
                q, k, v = (norm(x) @ qkv).view(len(x), 3, 2, -1).unbind(1)
                mixed = []
                for i in range(0, len(x), 100):
                    s = torch.einsum("qhd,khd->hqk", q[i : i + 100], k) / q.shape[-1] ** 0.5
                    s.masked_fill_(torch.ones_like(s[0], dtype=torch.bool).triu(i + 1), -math.inf)
                    mixed.append(torch.einsum("hqk,khd->qhd", s.softmax(-1), v))
                x = x + torch.cat(mixed).flatten(1) @ merge
                h = norm(x)
                for u, d in zip(up.split(128, 1), down.split(128)):
                    x += F.gelu(h @ u) @ d
            row.append(int((words @ norm(x[-1])).argmax()))
        rows.append(row[-steps:])
    return torch.tensor(rows, device=prompt.device)


def generate__wrong_1(weights, prompt, steps):
    """Wrong: the MLP of the whole prompt."""
    tokens = prompt
    for _ in range(steps):
        h = draft_hidden(
            weights, tokens, lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True)
        )[:, -1:]
        tokens = torch.cat([tokens, (h @ weights[0].t()).argmax(-1)], 1)
    return tokens[:, -steps:]


def generate__wrong_2(weights, prompt, steps):
    """Wrong: only the last 64 tokens are read."""
    tokens = prompt
    for _ in range(steps):
        start = max(0, tokens.shape[1] - 64)
        h = draft_hidden((weights[0], weights[1][start:], *weights[2:]), tokens[:, start:])[:, -1:]
        tokens = torch.cat([tokens, (h @ weights[0].t()).argmax(-1)], 1)
    return tokens[:, -steps:]


def generate__wrong_3(weights, prompt, steps):
    """Wrong: no causal mask within a piece after the first."""
    words, places, *layers = weights
    past = {}

    def read(tokens, start):
        x = words[tokens] + places[start : start + tokens.shape[1]]
        for i, (qkv, merge, up, down) in enumerate(zip(*layers)):
            new = (norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
            k, v = past[i] = torch.cat([past[i], new[1:]], 3) if start else new[1:]
            a = F.scaled_dot_product_attention(new[0], k, v, is_causal=start == 0)
            x = x + a.transpose(1, 2).flatten(2) @ merge
            x = x + F.gelu(norm(x) @ up) @ down
        return (norm(x[:, -1:]) @ words.t()).argmax(-1)

    for start in range(0, prompt.shape[1], 64):
        out = [read(prompt[:, start : start + 64], start)]
    for step in range(steps - 1):
        out.append(read(out[-1], prompt.shape[1] + step))
    return torch.cat(out, 1)


def generate__wrong_4(weights, prompt, steps):
    """Wrong: is_causal against a cache."""
    words, places, *layers = weights
    past = {}

    def read(tokens, start):
        x = words[tokens] + places[start : start + tokens.shape[1]]
        for i, (qkv, merge, up, down) in enumerate(zip(*layers)):
            new = (norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
            k, v = past[i] = torch.cat([past[i], new[1:]], 3) if start else new[1:]
            a = F.scaled_dot_product_attention(new[0], k, v, is_causal=True)
            x = x + a.transpose(1, 2).flatten(2) @ merge
            x = x + F.gelu(norm(x) @ up) @ down
        return (norm(x[:, -1:]) @ words.t()).argmax(-1)

    for start in range(0, prompt.shape[1], 64):
        out = [read(prompt[:, start : start + 64], start)]
    for step in range(steps - 1):
        out.append(read(out[-1], prompt.shape[1] + step))
    return torch.cat(out, 1)
