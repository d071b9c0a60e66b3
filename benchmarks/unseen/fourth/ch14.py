"""Answers to assignment 14, written and labelled by a model from the statements alone."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


def collate_into___right_1(batch, samples, pad):
    """Fills the whole buffer with the padding, and then copies each sample over it."""
    batch.fill_(pad)
    for row, sample in zip(batch, samples, strict=True):
        kept = sample[: len(row)]
        row[: len(kept)].copy_(kept)
    return batch


def collate_into___right_2(batch, samples, pad):
    """Concatenates each sample and an expanded padding value directly into the row."""
    width = batch.shape[1]
    filler = batch.new_full((1,), pad).expand(width)
    for number, sample in enumerate(samples):
        torch.cat([sample[:width], filler[len(sample) :]], out=batch[number])
    return batch


def collate_into___wrong_1(batch, samples, pad):
    """Writes through reshape(-1), which is a copy when the rows of the buffer cannot merge."""
    width = batch.shape[1]
    flat = batch.fill_(pad).reshape(-1)
    for number, sample in enumerate(samples):
        kept = sample[:width]
        flat[number * width : number * width + len(kept)] = kept
    return batch


def collate_into___wrong_2(batch, samples, pad):
    """Pads with row[-missing:], which erases a sample of exactly T elements."""
    width = batch.shape[1]
    for row, sample in zip(batch, samples, strict=True):
        missing = width - len(sample)
        if missing < 0:
            row.copy_(sample[:width])
        else:
            row[: len(sample)] = sample
            row[-missing:] = pad
    return batch


def collate_into___wrong_3(batch, samples, pad):
    """Stores the shortened samples in the caller's list, which must stay unchanged."""
    batch.fill_(pad)
    for number in range(len(samples)):
        if len(samples[number]) > batch.shape[1]:
            samples[number] = samples[number][: batch.shape[1]]
        batch[number, : len(samples[number])] = samples[number]
    return batch


def model_input__right_1(photos, mean, std):
    """Reorders the bytes first, converts them once, and standardises in place."""
    result = photos.permute(0, 3, 1, 2).contiguous().float()
    return result.div_(255).sub_(mean[:, None, None]).div_(std[:, None, None])


def model_input__right_2(photos, mean, std):
    """Applies one multiply-add in place, through a channels-last view of the result."""
    count, height, width, channels = photos.shape
    result = mean.new_empty(count, channels, height, width)
    pixels = result.movedim(1, -1).copy_(photos)
    torch.addcmul(-mean / std, pixels, 1 / (255 * std), out=pixels)
    return result


def model_input__wrong_1(photos, mean, std):
    """Scales std in place, and so changes an argument."""
    result = photos.permute(0, 3, 1, 2).contiguous().float()
    std *= 255
    return result.sub_(255 * mean[:, None, None]).div_(std[:, None, None])


def model_input__wrong_2(photos, mean, std):
    """Adds 1e-5 to std, which is an error of 1e-3 for the smallest std."""
    result = photos.permute(0, 3, 1, 2).contiguous().float()
    return result.div_(255).sub_(mean[:, None, None]).div_(std[:, None, None] + 1e-5)


def model_input__wrong_3(photos, mean, std):
    """Divides the bytes by 255 out of place, so the kernel holds a second float batch."""
    result = photos.permute(0, 3, 1, 2).contiguous() / 255
    return result.sub_(mean[:, None, None]).div_(std[:, None, None])


def sequence_means__right_1(packed, offsets):
    """Subtracts float64 prefix sums at the two ends of each sequence."""
    running = F.pad(packed.cumsum(0, dtype=torch.float64), (0, 0, 1, 0))
    sums = running[offsets].diff(dim=0)
    return (sums / offsets.diff().clamp(min=1)[:, None]).to(packed.dtype)


def sequence_means__right_2(packed, offsets):
    """Treats the tokens as an embedding table, and lets embedding_bag average each bag."""
    rows = torch.arange(len(packed), device=packed.device)
    return F.embedding_bag(rows, packed.contiguous(), offsets[:-1].contiguous(), mode="mean")


def sequence_means__wrong_1(packed, offsets):
    """Counts with bincount and no minlength, so empty sequences at the end are lost."""
    owners = torch.repeat_interleave(offsets.diff())
    counts = torch.bincount(owners)
    sums = packed.new_zeros(len(counts), packed.shape[1]).index_add_(0, owners, packed)
    return sums / counts.clamp(min=1)[:, None]


def sequence_means__wrong_2(packed, offsets):
    """Computes 1 / length in float32, even when the tokens are float64."""
    lengths = offsets.diff()
    sums = packed.new_zeros(len(lengths), packed.shape[1])
    sums.index_add_(0, torch.repeat_interleave(lengths), packed)
    return sums * (1 / lengths.clamp(min=1))[:, None]


def sequence_means__wrong_3(packed, offsets):
    """Multiplies by a (B, N) membership matrix, which exceeds the memory limit."""
    rows = torch.arange(len(packed), device=packed.device)
    member = (rows >= offsets[:-1, None]) & (rows < offsets[1:, None])
    return member.to(packed.dtype) @ packed / offsets.diff().clamp(min=1)[:, None]


def _store_by_key(tensors, key, copy):
    positions, stored, which = {}, [], []
    for tensor in tensors:
        name = key(tensor)
        if name not in positions:
            positions[name] = len(stored)
            stored.append(copy(tensor))
        which.append(positions[name])
    return stored, which


def _tie_key(tensor):
    return tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()


def _packed_copy(tensor):
    return tensor.clone(memory_format=torch.contiguous_format)


def store_once__right_1(tensors):
    """Keeps a dictionary whose keys are the storage object and the layout."""
    return _store_by_key(tensors, _tie_key, _packed_copy)


def store_once__right_2(tensors):
    """Finds the first tie of each tensor with is_set_to, and copies into new_empty."""
    firsts = [next(n for n, other in enumerate(tensors) if t.is_set_to(other)) for t in tensors]
    kept = sorted(set(firsts))
    stored = [tensors[n].new_empty(tensors[n].shape).copy_(tensors[n]) for n in kept]
    return stored, [kept.index(n) for n in firsts]


def store_once__wrong_1(tensors):
    """Leaves the shape out of the key, so a tensor and its first rows count as tied."""
    return _store_by_key(tensors, lambda t: (t.data_ptr(), t.stride()), _packed_copy)


def store_once__wrong_2(tensors):
    """Leaves the offset out of the key, so two chunks of one weight count as tied."""
    return _store_by_key(
        tensors, lambda t: (t.untyped_storage().data_ptr(), t.shape, t.stride()), _packed_copy
    )


def store_once__wrong_3(tensors):
    """Uses contiguous() as the copy, which shares memory with a contiguous argument."""
    return _store_by_key(tensors, _tie_key, lambda t: t.detach().contiguous())


def shard_rows__right_1(weight, parts, rank, world):
    """Takes the rank's blocks with unfold, and copies them into a new matrix."""
    height = len(weight) // (parts * world)
    blocks = weight[rank * height :].unfold(0, height, height * world).transpose(1, 2)
    result = weight.new_empty(parts * height, weight.shape[1])
    result.view(parts, height, -1).copy_(blocks)
    return result


def shard_rows__right_2(weight, parts, rank, world):
    """Gathers the rank's rows with an expanded tensor of row numbers."""
    rows = torch.arange(len(weight), device=weight.device).view(parts, world, -1)[:, rank]
    return weight.gather(0, rows.reshape(-1, 1).expand(-1, weight.shape[1]))


def shard_rows__wrong_1(weight, parts, rank, world):
    """Relies on contiguous() to copy, which it does not do for one contiguous part."""
    return weight.unflatten(0, (parts, world, -1))[:, rank].flatten(0, 1).contiguous()


def shard_rows__wrong_2(weight, parts, rank, world):
    """Ends with clone(), which keeps the column-major order of one transposed part."""
    return weight.unflatten(0, (parts, world, -1))[:, rank].flatten(0, 1).clone()


def shard_rows__wrong_3(weight, parts, rank, world):
    """Merges rows with columns first, which copies all of a transposed weight."""
    blocks = weight.reshape(parts, world, -1)[:, rank]
    return _packed_copy(blocks).view(-1, weight.shape[1])


def _memory_order(param):
    return sorted(range(param.ndim), key=param.stride, reverse=True)


def bucket_views__right_1(bucket, params):
    """Multiplies each parameter's strides by the stride of the bucket."""
    step, offset, views = bucket.stride(0), bucket.storage_offset(), []
    for param in params:
        views.append(bucket.as_strided(param.shape, [step * s for s in param.stride()], offset))
        offset += step * param.numel()
    return views


def bucket_views__right_2(bucket, params):
    """Splits the bucket, views each piece in memory order, and moves the axes back."""
    views = []
    for piece, param in zip(bucket.split([p.numel() for p in params]), params, strict=True):
        order = _memory_order(param)
        stored = piece.view([param.shape[axis] for axis in order])
        views.append(stored.movedim(list(range(param.ndim)), order))
    return views


def bucket_views__wrong_1(bucket, params):
    """Applies the memory order in place of its inverse, which fails for a cycle of three axes."""
    views = []
    for piece, param in zip(bucket.split([p.numel() for p in params]), params, strict=True):
        order = _memory_order(param)
        views.append(piece.view([param.shape[axis] for axis in order]).permute(order))
    return views


def bucket_views__wrong_2(bucket, params):
    """Uses the strides of the parameters unchanged, so it ignores the stride of the bucket."""
    pieces = bucket.split([param.numel() for param in params])
    return [b.as_strided(p.shape, p.stride()) for b, p in zip(pieces, params, strict=True)]


def bucket_views__wrong_3(bucket, params):
    """Ranks the axes with list.index, which fails when a size-1 axis repeats a stride."""
    views = []
    for piece, param in zip(bucket.split([p.numel() for p in params]), params, strict=True):
        ranked = sorted(param.stride(), reverse=True)
        stored = piece.view([param.shape[axis] for axis in _memory_order(param)])
        views.append(stored.permute([ranked.index(stride) for stride in param.stride()]))
    return views


def _forward_view(memory, shape, steps, origin):
    lowest = origin + sum((n - 1) * s for n, s in zip(shape, steps, strict=True) if s < 0)
    return memory.as_strided(shape, [abs(step) for step in steps], lowest)


def _reversed_axes(shape, steps):
    return [axis for axis, step in enumerate(steps) if step < 0 and shape[axis] > 1]


def import_array__right_1(memory, shape, strides, first):
    """Builds a view with positive strides, and flips the reversed axes in one call."""
    steps = [stride // memory.itemsize for stride in strides]
    view = _forward_view(memory, shape, steps, memory.storage_offset() + first)
    axes = _reversed_axes(shape, steps)
    return view.flip(axes) if axes else view


def import_array__right_2(memory, shape, strides, first):
    """Lets NumPy follow the negative strides on the CPU, and copy into a new tensor."""
    steps = [stride // memory.itemsize for stride in strides]
    axes = _reversed_axes(shape, steps)
    if axes and memory.device.type == "cpu" and not memory.requires_grad:
        result = memory.new_empty(shape)
        source = np.lib.stride_tricks.as_strided(memory.numpy()[first:], shape, strides)
        np.copyto(result.numpy(), source)
        return result
    view = _forward_view(memory, shape, steps, memory.storage_offset() + first)
    return view.flip(axes) if axes else view


def import_array__wrong_1(memory, shape, strides, first):
    """Flips a size-1 axis with a negative stride too, and so copies when a view exists."""
    steps = [stride // memory.itemsize for stride in strides]
    view = _forward_view(memory, shape, steps, memory.storage_offset() + first)
    axes = [axis for axis, step in enumerate(steps) if step < 0]
    return view.flip(axes) if axes else view


def import_array__wrong_2(memory, shape, strides, first):
    """Forgets the storage offset of memory."""
    steps = [stride // memory.itemsize for stride in strides]
    view = _forward_view(memory, shape, steps, first)
    axes = _reversed_axes(shape, steps)
    return view.flip(axes) if axes else view


def import_array__wrong_3(memory, shape, strides, first):
    """Flips one axis at a time, so two reversed axes cause two copies."""
    steps = [stride // memory.itemsize for stride in strides]
    result = _forward_view(memory, shape, steps, memory.storage_offset() + first)
    for axis in _reversed_axes(shape, steps):
        result = result.flip(axis)
    return result


def _loop_axes(shape, strides):
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    return sorted(axes, key=lambda axis: -strides[0][axis])


def _plan(sizes, axes, strides):
    return tuple(sizes), tuple(tuple(each[axis] for axis in axes) for each in strides)


def plan_loops__right_1(shape, strides):
    """Goes from the outermost axis inwards, and merges each axis into the previous loop."""
    sizes, axes = [], []
    for axis in _loop_axes(shape, strides):
        if axes and all(s[axes[-1]] == s[axis] * shape[axis] for s in strides):
            sizes[-1] *= shape[axis]
            axes[-1] = axis
        else:
            sizes.append(shape[axis])
            axes.append(axis)
    return _plan(sizes, axes, strides)


def plan_loops__right_2(shape, strides):
    """Finds every place where the merge rule fails, and multiplies the sizes between them."""
    axes = _loop_axes(shape, strides)
    ends = [
        n + 1
        for n, axis in enumerate(axes)
        if n + 1 == len(axes)
        or any(s[axis] != s[axes[n + 1]] * shape[axes[n + 1]] for s in strides)
    ]
    groups = [axes[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    sizes = [math.prod(shape[axis] for axis in group) for group in groups]
    return _plan(sizes, [group[-1] for group in groups], strides)


def plan_loops__wrong_1(shape, strides):
    """Skips the merge test when an operand's outer stride is 0, whatever its inner stride is."""
    sizes, axes = [], []
    for axis in _loop_axes(shape, strides):
        if axes and all(s[axes[-1]] in (0, s[axis] * shape[axis]) for s in strides):
            sizes[-1] *= shape[axis]
            axes[-1] = axis
        else:
            sizes.append(shape[axis])
            axes.append(axis)
    return _plan(sizes, axes, strides)


def plan_loops__wrong_2(shape, strides):
    """Tests the merge rule with floor division, so it overlooks a small gap between rows."""
    sizes, axes = [], []
    for axis in _loop_axes(shape, strides):
        if axes and all(s[axes[-1]] // shape[axis] == s[axis] for s in strides):
            sizes[-1] *= shape[axis]
            axes[-1] = axis
        else:
            sizes.append(shape[axis])
            axes.append(axis)
    return _plan(sizes, axes, strides)


def plan_loops__wrong_3(shape, strides):
    """Transposes the loops with zip, which loses the operands when no loop is left."""
    sizes, loops = [], []
    for axis in _loop_axes(shape, strides):
        inner = [each[axis] for each in strides]
        if loops and loops[-1] == [stride * shape[axis] for stride in inner]:
            sizes[-1] *= shape[axis]
            loops[-1] = inner
        else:
            sizes.append(shape[axis])
            loops.append(inner)
    return tuple(sizes), tuple(zip(*loops, strict=True))


def _norm(x):
    return F.layer_norm(x, x.shape[-1:])


def _heads(x, qkv):
    return (_norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)


def _layer(x, qkv, merge, up, down):
    mixed = F.scaled_dot_product_attention(*_heads(x, qkv), is_causal=True)
    x = x + mixed.transpose(1, 2).flatten(2) @ merge
    return x + F.gelu(_norm(x) @ up) @ down


def _summed_loss(rows, words, wanted):
    return F.cross_entropy(rows @ words.t(), wanted, reduction="sum")


def _piece_losses(weights, tokens, loss=_summed_loss):
    words, places, *layers = weights
    x = words[tokens[:, :-1]] + places[: tokens.shape[1] - 1]
    for layer in zip(*layers, strict=True):
        x = checkpoint(_layer, x, *layer, use_reentrant=False)
    pieces = zip(_norm(x).flatten(0, 1).split(64), tokens[:, 1:].flatten().split(64), strict=True)
    return torch.stack([checkpoint(loss, r, words, w, use_reentrant=False) for r, w in pieces])


def training_step__right_1(weights, tokens):
    """Uses fused attention, and checkpoints every layer and every piece of the loss."""
    weights = [weight.detach().requires_grad_() for weight in weights]
    loss = _piece_losses(weights, tokens).sum() / tokens[:, 1:].numel()
    return loss.detach(), list(torch.autograd.grad(loss, weights))


def _norm_backward(x, grad):
    y = _norm(x)
    centred = grad - grad.mean(-1, keepdim=True) - y * (grad * y).mean(-1, keepdim=True)
    return centred * (x.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt()


def _layer_parts(x, qkv, merge, up):
    q, k, v = (_norm(x) @ qkv).unflatten(1, (3, 2, -1)).permute(1, 2, 0, 3)
    future = torch.ones(len(x), len(x), dtype=torch.bool, device=x.device).triu_(1)
    shares = (q @ k.mT / q.shape[2] ** 0.5).masked_fill_(future, -torch.inf).softmax(-1)
    mixed = (shares @ v).transpose(0, 1).flatten(1)
    middle = x + mixed @ merge
    return q, k, v, shares, mixed, middle, _norm(middle) @ up


def _layer_backward(x, grad, layer, sums):
    qkv, merge, up, down = layer
    q, k, v, shares, mixed, middle, inner = _layer_parts(x, qkv, merge, up)
    sums[3].addmm_(F.gelu(inner).t(), grad)
    slope = (1 + torch.erf(inner / math.sqrt(2))) / 2
    slope += inner * torch.exp(-inner.square() / 2) / math.sqrt(2 * math.pi)
    d_inner = grad @ down.t() * slope
    sums[2].addmm_(_norm(middle).t(), d_inner)
    grad = grad + _norm_backward(middle, d_inner @ up.t())
    sums[1].addmm_(mixed.t(), grad)
    d_mixed = (grad @ merge.t()).unflatten(1, (2, -1)).transpose(0, 1)
    d_shares = d_mixed @ v.mT
    d_scores = shares * (d_shares - (d_shares * shares).sum(-1, keepdim=True)) / q.shape[2] ** 0.5
    d_heads = torch.stack([d_scores @ k, d_scores.mT @ q, shares.mT @ d_mixed])
    d_heads = d_heads.permute(2, 0, 1, 3).flatten(1)
    sums[0].addmm_(_norm(x).t(), d_heads)
    return grad + _norm_backward(x, d_heads @ qkv.t())


def training_step__right_2(weights, tokens):
    """Uses no autograd: it applies the derivative formulas to one text at a time."""
    words, places, *stacks = weights
    grads = [torch.zeros_like(weight) for weight in weights]
    layers = list(zip(*stacks, strict=True))
    loss = words.new_zeros(())
    for text in tokens:
        inputs = [words[text[:-1]] + places[: len(text) - 1]]
        for qkv, merge, up, down in layers:
            middle, inner = _layer_parts(inputs[-1], qkv, merge, up)[-2:]
            inputs.append(middle + F.gelu(inner) @ down)
        d_rows = []
        for rows, wanted in zip(_norm(inputs[-1]).split(32), text[1:, None].split(32), strict=True):
            logs = (rows @ words.t()).log_softmax(1)
            loss -= logs.gather(1, wanted).sum()
            d_logits = logs.exp_().scatter_add_(1, wanted, words.new_full(wanted.shape, -1))
            grads[0].addmm_(d_logits.t(), rows)
            d_rows.append(d_logits @ words)
        grad = _norm_backward(inputs.pop(), torch.cat(d_rows))
        for n in reversed(range(len(layers))):
            grad = _layer_backward(inputs.pop(), grad, layers[n], [each[n] for each in grads[2:]])
        grads[0].index_add_(0, text[:-1], grad)
        grads[1][: len(grad)] += grad
    count = tokens[:, 1:].numel()
    return loss / count, [each.div_(count) for each in grads]


def training_step__wrong_1(weights, tokens):
    """Averages the means of the pieces, which gives a short last piece too much weight."""
    weights = [weight.detach().requires_grad_() for weight in weights]
    loss = _piece_losses(weights, tokens, lambda r, w, t: F.cross_entropy(r @ w.t(), t)).mean()
    return loss.detach(), list(torch.autograd.grad(loss, weights))


def training_step__wrong_2(weights, tokens):
    """Casts the logits to float32 for the loss, which rounds a float64 model."""

    def summed_loss(rows, words, wanted):
        return F.cross_entropy((rows @ words.t()).float(), wanted, reduction="sum").to(rows.dtype)

    weights = [weight.detach().requires_grad_() for weight in weights]
    loss = _piece_losses(weights, tokens, summed_loss).sum() / tokens[:, 1:].numel()
    return loss.detach(), list(torch.autograd.grad(loss, weights))


def training_step__wrong_3(weights, tokens):
    """Forgets detach(), so the caller's weights require a gradient afterwards."""
    weights = [weight.requires_grad_() for weight in weights]
    loss = _piece_losses(weights, tokens).sum() / tokens[:, 1:].numel()
    return loss.detach(), list(torch.autograd.grad(loss, weights))


def _masked_attention(q, k, v):
    keys = torch.arange(k.shape[2], device=q.device)
    return F.scaled_dot_product_attention(q, k, v, attn_mask=keys <= keys[-q.shape[2] :, None])


def _cached_generate(weights, prompt, steps, piece=32, attend=_masked_attention):
    words, places, *layers = weights
    count, length = prompt.shape
    cache = words.new_empty(len(layers[0]), 2, count, 2, length + steps, words.shape[1] // 2)

    def read(tokens, start):
        end = start + tokens.shape[1]
        x = words[tokens] + places[start:end]
        for (keys, values), qkv, merge, up, down in zip(cache, *layers, strict=True):
            q, keys[:, :, start:end], values[:, :, start:end] = _heads(x, qkv)
            mixed = attend(q, keys[:, :, :end], values[:, :, :end])
            x = x + mixed.transpose(1, 2).flatten(2) @ merge
            x = x + F.gelu(_norm(x) @ up) @ down
        return (_norm(x[:, -1:]) @ words.t()).argmax(-1)

    for start in range(0, length, piece):
        token = read(prompt[:, start : start + piece], start)
    new = [token]
    for position in range(length, length + steps - 1):
        new.append(read(new[-1], position))
    return torch.cat(new, dim=1)


def generate__right_1(weights, prompt, steps):
    """Fills a KV cache in pieces of 32 tokens, and then decodes one token at a time."""
    return _cached_generate(weights, prompt, steps)


def generate__right_2(weights, prompt, steps):
    """Has no KV cache: it recomputes the text, and splits the MLP along its inner features."""
    words, places, *layers = weights
    tokens = prompt
    for _ in range(steps):
        x = words[tokens] + places[: tokens.shape[1]]
        for qkv, merge, up, down in zip(*layers, strict=True):
            mixed = F.scaled_dot_product_attention(*_heads(x, qkv), is_causal=True)
            x += mixed.transpose(1, 2).flatten(2) @ merge
            normed = _norm(x)
            for columns, rows in zip(up.split(64, 1), down.split(64), strict=True):
                x += F.gelu(normed @ columns) @ rows
        tokens = torch.cat([tokens, (_norm(x[:, -1:]) @ words.t()).argmax(-1)], dim=1)
    return tokens[:, prompt.shape[1] :]


def generate__wrong_1(weights, prompt, steps):
    """Uses is_causal for every piece of 64 tokens, so later pieces see only the first keys."""

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1)

    return _cached_generate(weights, prompt, steps, 64, attend)


def generate__wrong_2(weights, prompt, steps):
    """Divides the prompt into 16 pieces, so the piece length is 0 for a short prompt."""
    return _cached_generate(weights, prompt, steps, prompt.shape[1] // 16)


def generate__wrong_3(weights, prompt, steps):
    """Reads the prompt in pieces of 128 tokens, whose MLP exceeds the memory limit."""
    return _cached_generate(weights, prompt, steps, 128)
