"""Answers to assignment 14, written and labelled by a model from the statements alone."""

import math

import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


def norm(x):
    return F.layer_norm(x, x.shape[-1:])


def draft_attention(q, k, v):
    tokens = torch.arange(q.shape[2], device=q.device)
    scores = q @ k.mT / q.shape[3] ** 0.5
    return scores.masked_fill(tokens > tokens[:, None], -torch.inf).softmax(-1) @ v


def draft_hidden(weights, tokens, attend=draft_attention):
    words, places, *layers = weights
    x = words[tokens] + places[: tokens.shape[1]]
    for qkv, merge, up, down in zip(*layers, strict=True):
        q, k, v = (norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)  # two heads
        x = x + attend(q, k, v).transpose(1, 2).flatten(2) @ merge
        x = x + F.gelu(norm(x) @ up) @ down
    return norm(x)


def collate_into___right_1(batch, samples, pad):
    """Fills the whole buffer with the padding, and then copies each sample into its row."""
    batch.fill_(pad)
    for b, sample in enumerate(samples):
        length = min(len(sample), batch.shape[1])
        batch[b, :length] = sample[:length]
    return batch


def collate_into___right_2(batch, samples, pad):
    """Builds one full row at a time by concatenation, and copies that row into the buffer."""
    width = batch.shape[1]
    for b in reversed(range(len(samples))):
        front = samples[b][:width]
        batch[b].copy_(torch.cat([front, batch.new_full((width - len(front),), pad)]))
    return batch


def collate_into___wrong_1(batch, samples, pad):
    """Pads only up to the longest sample, so old values stay if every sample is shorter than T."""
    longest = min(max(len(sample) for sample in samples), batch.shape[1])
    for row, sample in zip(batch, samples, strict=True):
        length = min(len(sample), longest)
        row[:length] = sample[:length]
        row[length:longest] = pad
    return batch


def collate_into___wrong_2(batch, samples, pad):
    """Writes through reshape, so the samples are lost in a copy if the batch is transposed."""
    width = batch.shape[1]
    flat = batch.fill_(pad).reshape(-1)
    for b, sample in enumerate(samples):
        front = sample[:width]
        flat[b * width : b * width + len(front)] = front
    return batch


def collate_into___wrong_3(batch, samples, pad):
    """Builds each row in float32, which rounds float64 samples and large integers."""
    width = batch.shape[1]
    for b, sample in enumerate(samples):
        row = torch.ones(width, device=batch.device) * pad
        row[: len(sample)] = sample[:width]
        batch[b] = row
    return batch


def model_input__right_1(photos, mean, std):
    """Converts the dtype and the layout in one copy, and then standardises in place."""
    result = photos.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    return result.div_(255).sub_(mean[:, None, None]).div_(std[:, None, None])


def model_input__right_2(photos, mean, std):
    """Allocates the result, and does all the work through a view with the channels last."""
    n, h, w, c = photos.shape
    result = mean.new_empty(n, c, h, w)
    pixels = result.movedim(1, -1)
    pixels[...] = photos
    pixels -= 255 * mean
    pixels /= 255 * std
    return result


def model_input__wrong_1(photos, mean, std):
    """Calls div() and not div_(), so two float batches are alive and the peak is too high."""
    result = photos.permute(0, 3, 1, 2).contiguous().float().div(255)
    return result.sub_(mean[:, None, None]).div_(std[:, None, None])


def model_input__wrong_2(photos, mean, std):
    """Uses empty_like, which keeps channels_last, so the result for usual photos is not packed."""
    planes = photos.permute(0, 3, 1, 2)
    result = torch.empty_like(planes, dtype=torch.float32).copy_(planes)
    return result.div_(255).sub_(mean[:, None, None]).div_(std[:, None, None])


def model_input__wrong_3(photos, mean, std):
    """Adds 1e-5 to std against a division by zero, which is too far off for a std such as 0.02."""
    result = photos.permute(0, 3, 1, 2).contiguous().float()
    return result.div_(255).sub_(mean[:, None, None]).div_(std[:, None, None] + 1e-5)


def sequence_means__right_1(packed, offsets):
    """Finds the sequence of each token with searchsorted, and sums with scatter_add_."""
    tokens = torch.arange(len(packed), device=packed.device)
    owner = torch.searchsorted(offsets.contiguous(), tokens, right=True) - 1
    sums = packed.new_zeros(len(offsets) - 1, packed.shape[1])
    sums.scatter_add_(0, owner[:, None].expand_as(packed), packed)
    return sums / offsets.diff().clamp(min=1)[:, None]


def sequence_means__right_2(packed, offsets):
    """Treats the tokens as an embedding table, and each sequence as one bag."""
    tokens = torch.arange(len(packed), device=packed.device)
    return F.embedding_bag(tokens, packed.contiguous(), offsets[:-1].contiguous(), mode="mean")


def sequence_means__wrong_1(packed, offsets):
    """Marks each start in a tensor of N entries, which fails if the last sequence is empty."""
    starts = offsets[1:-1]
    marks = offsets.new_zeros(len(packed)).index_add_(0, starts, torch.ones_like(starts))
    sums = packed.new_zeros(len(offsets) - 1, packed.shape[1])
    sums.index_add_(0, marks.cumsum(0), packed)
    return sums / offsets.diff().clamp(min=1)[:, None]


def sequence_means__wrong_2(packed, offsets):
    """Multiplies by a float membership matrix of B by N, which exceeds the limit on the peak."""
    tokens = torch.arange(len(packed), device=packed.device)
    member = (tokens >= offsets[:-1, None]) & (tokens < offsets[1:, None])
    return member.to(packed.dtype) @ packed / offsets.diff().clamp(min=1)[:, None]


def sequence_means__wrong_3(packed, offsets):
    """Sums in float32 and converts back, so float64 tokens are rounded on the way."""
    lengths = offsets.diff()
    owner = torch.repeat_interleave(lengths, output_size=len(packed))
    sums = torch.zeros(len(lengths), packed.shape[1], device=packed.device)
    sums.index_add_(0, owner, packed.float())
    return (sums / lengths.clamp(min=1)[:, None]).to(packed.dtype)


def store_once__right_1(tensors):
    """Keeps a dictionary from the storage and the layout to the position of the copy."""
    seen, stored, which = {}, [], []
    for each in tensors:
        key = each.untyped_storage().data_ptr(), each.storage_offset(), each.shape, each.stride()
        if key not in seen:
            seen[key] = len(stored)
            stored.append(each.detach().clone(memory_format=torch.contiguous_format))
        which.append(seen[key])
    return stored, which


def store_once__right_2(tensors):
    """Finds the first twin of each tensor with is_set_to, and copies those twins afterwards."""
    twins = [[each.is_set_to(other) for other in tensors].index(True) for each in tensors]
    firsts = sorted(set(twins))
    stored = [tensors[n].new_empty(tensors[n].shape).copy_(tensors[n]) for n in firsts]
    return stored, [firsts.index(n) for n in twins]


def store_once__wrong_1(tensors):
    """Leaves the offset out of the key, so two rows of one matrix count as tied."""
    seen, stored, which = {}, [], []
    for each in tensors:
        key = each.untyped_storage().data_ptr(), each.shape, each.stride()
        if key not in seen:
            seen[key] = len(stored)
            stored.append(each.clone(memory_format=torch.contiguous_format))
        which.append(seen[key])
    return stored, which


def store_once__wrong_2(tensors):
    """Copies with contiguous(), so a tensor that is contiguous already is not copied."""
    seen, stored, which = {}, [], []
    for each in tensors:
        key = each.data_ptr(), each.shape, each.stride()
        if key not in seen:
            seen[key] = len(stored)
            stored.append(each.detach().contiguous())
        which.append(seen[key])
    return stored, which


def store_once__wrong_3(tensors):
    """Compares values in place of strides, so a symmetric matrix is tied to its transpose."""
    originals, which = [], []
    for each in tensors:
        for n, other in enumerate(originals):
            if each.data_ptr() == other.data_ptr() and torch.equal(each, other):
                which.append(n)
                break
        else:
            which.append(len(originals))
            originals.append(each)
    return [each.clone(memory_format=torch.contiguous_format) for each in originals], which


def shard_rows__right_1(weight, parts, rank, world):
    """Selects the blocks as a view, and copies them once into row-major order."""
    blocks = weight.unflatten(0, (parts, world, -1))[:, rank]
    return blocks.clone(memory_format=torch.contiguous_format).flatten(0, 1)


def shard_rows__right_2(weight, parts, rank, world):
    """Computes the source of each row of the shard, and selects those rows."""
    height = len(weight) // (parts * world)
    rows = torch.arange(parts * height, device=weight.device)
    source = (rows // height * world + rank) * height + rows % height
    return weight[source].contiguous()


def shard_rows__wrong_1(weight, parts, rank, world):
    """Relies on contiguous() to copy, so one part of a contiguous weight gives a view."""
    return weight.unflatten(0, (parts, world, -1))[:, rank].flatten(0, 1).contiguous()


def shard_rows__wrong_2(weight, parts, rank, world):
    """Ends with a plain clone, so one part of a transposed weight stays column-major."""
    return weight.unflatten(0, (parts, world, -1))[:, rank].flatten(0, 1).clone()


def shard_rows__wrong_3(weight, parts, rank, world):
    """Merges rows and columns with reshape, which copies all of a transposed weight."""
    blocks = weight.reshape(parts, world, -1)[:, rank]
    return blocks.clone(memory_format=torch.contiguous_format).view(-1, weight.shape[1])


def bucket_views__right_1(bucket, params):
    """Scales the strides of each parameter by the stride of the bucket."""
    step, offset, views = bucket.stride(0), bucket.storage_offset(), []
    for param in params:
        views.append(bucket.as_strided(param.shape, [step * s for s in param.stride()], offset))
        offset += step * param.numel()
    return views


def bucket_views__right_2(bucket, params):
    """Views each piece with its axes in memory order, and moves the axes to their places."""
    views = []
    for piece, param in zip(bucket.split([p.numel() for p in params]), params, strict=True):
        order = sorted(range(param.ndim), key=param.stride, reverse=True)
        stored = piece.view([param.shape[axis] for axis in order])
        views.append(stored.permute([order.index(axis) for axis in range(param.ndim)]))
    return views


def bucket_views__wrong_1(bucket, params):
    """Permutes by the order and not by its inverse, which is wrong for channels_last."""
    views = []
    for piece, param in zip(bucket.split([p.numel() for p in params]), params, strict=True):
        order = sorted(range(param.ndim), key=param.stride, reverse=True)
        views.append(piece.view([param.shape[axis] for axis in order]).permute(order))
    return views


def bucket_views__wrong_2(bucket, params):
    """Uses the strides of each parameter unscaled, which is wrong for a stepped bucket."""
    pieces = bucket.split([param.numel() for param in params])
    return [piece.as_strided(p.shape, p.stride()) for piece, p in zip(pieces, params, strict=True)]


def bucket_views__wrong_3(bucket, params):
    """Inverts the order with strides.index, which repeats an axis if a size-1 axis causes a tie."""
    views = []
    for piece, param in zip(bucket.split([p.numel() for p in params]), params, strict=True):
        pairs = sorted(zip(param.stride(), param.shape, strict=True), reverse=True)
        strides = [stride for stride, _ in pairs]
        stored = piece.view([size for _, size in pairs])
        views.append(stored.permute([strides.index(stride) for stride in param.stride()]))
    return views


def import_array__right_1(memory, shape, strides, first):
    """Views the array from its lowest address, and flips the axes that really run backwards."""
    steps = [stride // memory.itemsize for stride in strides]
    backwards = [axis for axis, step in enumerate(steps) if step < 0 and shape[axis] > 1]
    start = first + sum((shape[axis] - 1) * steps[axis] for axis in backwards)
    view = memory.as_strided(shape, [abs(step) for step in steps], memory.storage_offset() + start)
    return view.flip(backwards) if backwards else view


def import_array__right_2(memory, shape, strides, first):
    """Builds the view one axis at a time with unfold and expand, and flips once at the end."""
    steps = [stride // memory.element_size() for stride in strides]
    spans = [(size - 1) * step for size, step in zip(shape, steps, strict=True)]
    left = 1 + sum(abs(span) for span in spans)
    view = memory.narrow(0, first + sum(min(span, 0) for span in spans), left)
    for step, span in zip(steps, spans, strict=True):
        left -= abs(span)
        view = view.unfold(-1, left, abs(step) or 1)
    view = view[..., 0].expand(shape)
    if min(spans) >= 0:
        return view
    return torch.flip(view, [axis for axis, span in enumerate(spans) if span < 0])


def import_array__wrong_1(memory, shape, strides, first):
    """Flips a size-1 axis with a negative stride too, and so copies where a view exists."""
    steps = [stride // memory.itemsize for stride in strides]
    backwards = [axis for axis, step in enumerate(steps) if step < 0]
    start = first + sum((shape[axis] - 1) * steps[axis] for axis in backwards)
    view = memory[start:].as_strided(shape, [abs(step) for step in steps])
    return view.flip(backwards) if backwards else view


def import_array__wrong_2(memory, shape, strides, first):
    """Flips one axis at a time, so an array with two reversed axes is copied twice."""
    steps = [stride // memory.itemsize for stride in strides]
    backwards = [axis for axis, step in enumerate(steps) if step < 0 and shape[axis] > 1]
    start = first + sum((shape[axis] - 1) * steps[axis] for axis in backwards)
    result = memory[start:].as_strided(shape, [abs(step) for step in steps])
    for axis in backwards:
        result = result.flip(axis)
    return result


def import_array__wrong_3(memory, shape, strides, first):
    """Forgets the offset of memory, and reads the wrong elements if memory is a slice."""
    steps = [stride // memory.itemsize for stride in strides]
    backwards = [axis for axis, step in enumerate(steps) if step < 0 and shape[axis] > 1]
    start = first + sum((shape[axis] - 1) * steps[axis] for axis in backwards)
    view = memory.as_strided(shape, [abs(step) for step in steps], start)
    return view.flip(backwards) if backwards else view


def plan_loops__right_1(shape, strides):
    """Walks from the outermost axis inwards, and merges each axis into the last loop if it can."""
    axes = sorted((a for a in range(len(shape)) if shape[a] > 1), key=lambda a: -strides[0][a])
    sizes, inner = [], []
    for axis in axes:
        if inner and all(each[inner[-1]] == shape[axis] * each[axis] for each in strides):
            sizes[-1] *= shape[axis]
            inner[-1] = axis
        else:
            sizes.append(shape[axis])
            inner.append(axis)
    return tuple(sizes), tuple(tuple(each[axis] for axis in inner) for each in strides)


def plan_loops__right_2(shape, strides):
    """Finds the places where no merge is possible, and cuts the sorted axes at those places."""
    loops = zip(zip(*strides, strict=True), shape, strict=True)
    loops = sorted((loop for loop in loops if loop[1] != 1), reverse=True)
    ends = [
        n
        for n in range(1, len(loops) + 1)
        if n == len(loops) or loops[n - 1][0] != tuple(s * loops[n][1] for s in loops[n][0])
    ]
    groups = [loops[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    sizes = tuple(math.prod(size for _, size in group) for group in groups)
    return sizes, tuple(tuple(group[-1][0][n] for group in groups) for n in range(len(strides)))


def plan_loops__wrong_1(shape, strides):
    """Lets an inner stride of 0 always merge, which is wrong if the outer stride is not 0."""
    axes = sorted((a for a in range(len(shape)) if shape[a] > 1), key=lambda a: -strides[0][a])
    sizes, inner = [], []
    for axis in axes:
        if inner and all(s[axis] == 0 or s[inner[-1]] == shape[axis] * s[axis] for s in strides):
            sizes[-1] *= shape[axis]
            inner[-1] = axis
        else:
            sizes.append(shape[axis])
            inner.append(axis)
    return tuple(sizes), tuple(tuple(each[axis] for axis in inner) for each in strides)


def plan_loops__wrong_2(shape, strides):
    """Transposes with zip at the end, so the operands vanish if every axis has size 1."""
    axes = sorted((a for a in range(len(shape)) if shape[a] > 1), key=lambda a: -strides[0][a])
    sizes, loops = [], []
    for axis in axes:
        size, steps = shape[axis], [each[axis] for each in strides]
        if loops and loops[-1] == [size * step for step in steps]:
            loops.pop()
            size *= sizes.pop()
        sizes.append(size)
        loops.append(steps)
    return tuple(sizes), tuple(zip(*loops, strict=True))


def plan_loops__wrong_3(shape, strides):
    """Moves on after each merge, so three axes that could form one loop give two loops."""
    axes = sorted((a for a in range(len(shape)) if shape[a] > 1), key=lambda a: -strides[0][a])
    sizes = [shape[axis] for axis in axes]
    n = 0
    while n + 1 < len(axes):
        if all(each[axes[n]] == sizes[n + 1] * each[axes[n + 1]] for each in strides):
            sizes[n + 1] *= sizes[n]
            del sizes[n], axes[n]
        n += 1
    return tuple(sizes), tuple(tuple(each[axis] for axis in axes) for each in strides)


def training_step__right_1(weights, tokens):
    """Uses fused attention, and runs the loss and its backward pass on 32 tokens at a time."""

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    weights = [weight.detach().requires_grad_() for weight in weights]
    hidden = draft_hidden(weights, tokens[:, :-1], attend).flatten(0, 1)
    cut, targets = hidden.detach().requires_grad_(), tokens[:, 1:].flatten()
    total = cut.new_zeros(())
    for start in range(0, len(targets), 32):
        rows, wanted = cut[start : start + 32], targets[start : start + 32]
        loss = F.cross_entropy(rows @ weights[0].t(), wanted, reduction="sum") / len(targets)
        loss.backward()
        total += loss.detach()
    hidden.backward(cut.grad)
    return total, [weight.grad for weight in weights]


def training_step__right_2(weights, tokens):
    """Takes one text at a time, and recomputes plain attention and pieces of the loss."""

    def attend(q, k, v):
        return checkpoint(draft_attention, q, k, v, use_reentrant=False, preserve_rng_state=False)

    def summed(rows, words, wanted):
        logits = rows @ words.t()
        return (logits.logsumexp(1) - logits.gather(1, wanted[:, None])[:, 0]).sum()

    leaves = [weight.detach().requires_grad_() for weight in weights]
    count, losses = tokens[:, 1:].numel(), []
    for text in tokens:
        hidden = draft_hidden(leaves, text[None, :-1], attend)[0]
        loss = sum(
            checkpoint(summed, x, leaves[0], y, use_reentrant=False, preserve_rng_state=False)
            for x, y in zip(hidden.split(40), text[1:].split(40), strict=True)
        )
        (loss / count).backward()
        losses.append(loss.detach())
    return sum(losses) / count, [leaf.grad for leaf in leaves]


def training_step__wrong_1(weights, tokens):
    """Averages the means of the pieces, which is wrong if the last of several pieces is short."""

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    weights = [weight.detach().requires_grad_() for weight in weights]
    hidden = draft_hidden(weights, tokens[:, :-1], attend).flatten(0, 1)
    cut, targets = hidden.detach().requires_grad_(), tokens[:, 1:].flatten()
    total, starts = cut.new_zeros(()), range(0, len(targets), 64)
    for start in starts:
        rows, wanted = cut[start : start + 64], targets[start : start + 64]
        loss = F.cross_entropy(rows @ weights[0].t(), wanted) / len(starts)
        loss.backward()
        total += loss.detach()
    hidden.backward(cut.grad)
    return total, [weight.grad for weight in weights]


def training_step__wrong_2(weights, tokens):
    """Sums the loss in a float32 tensor, so float64 weights give a float32 loss."""

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    weights = [weight.detach().requires_grad_() for weight in weights]
    hidden = draft_hidden(weights, tokens[:, :-1], attend).flatten(0, 1)
    cut, targets = hidden.detach().requires_grad_(), tokens[:, 1:].flatten()
    total = torch.zeros((), device=cut.device)
    for start in range(0, len(targets), 32):
        rows, wanted = cut[start : start + 32], targets[start : start + 32]
        loss = F.cross_entropy(rows @ weights[0].t(), wanted, reduction="sum") / len(targets)
        loss.backward()
        total += loss.detach()
    hidden.backward(cut.grad)
    return total, [weight.grad for weight in weights]


def training_step__wrong_3(weights, tokens):
    """Subtracts the one-hot targets by indexing, so a target repeated in a piece counts once."""

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    leaves = [weight.detach().requires_grad_() for weight in weights]
    hidden = draft_hidden(leaves, tokens[:, :-1], attend).flatten(0, 1)
    words, targets = weights[0], tokens[:, 1:].flatten()
    total, word_grad, hidden_grads = words.new_zeros(()), torch.zeros_like(words), []
    for rows, wanted in zip(hidden.detach().split(16), targets.split(16), strict=True):
        logits = rows @ words.t()
        total += F.cross_entropy(logits, wanted, reduction="sum")
        chances = logits.softmax(1)
        hidden_grads.append(chances @ words - words[wanted])
        word_grad.addmm_(chances.t(), rows)
        word_grad[wanted] -= rows
    hidden.backward(torch.cat(hidden_grads) / len(targets))
    leaves[0].grad += word_grad / len(targets)
    return total / len(targets), [leaf.grad for leaf in leaves]


def generate__right_1(weights, prompt, steps):
    """Keeps a KV cache, and reads the prompt in pieces of 24 tokens, each with its own mask."""
    words, places, *layers = weights
    batch, length = prompt.shape
    cache = words.new_empty(len(layers[0]), 2, batch, 2, length + steps, words.shape[1] // 2)

    def read(tokens, start):
        end = start + tokens.shape[1]
        seen = torch.arange(end, device=words.device)
        mask = seen <= seen[start:, None]
        x = words[tokens] + places[start:end]
        for (keys, values), qkv, merge, up, down in zip(cache, *layers, strict=True):
            q, k, v = (norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
            keys[:, :, start:end], values[:, :, start:end] = k, v
            mixed = F.scaled_dot_product_attention(q, keys[:, :, :end], values[:, :, :end], mask)
            x = x + mixed.transpose(1, 2).flatten(2) @ merge
            x = x + F.gelu(norm(x) @ up) @ down
        return (norm(x[:, -1:]) @ words.t()).argmax(-1)

    for start in range(0, length, 24):
        new = [read(prompt[:, start : start + 24], start)]
    for step in range(steps - 1):
        new.append(read(new[-1], length + step))
    return torch.cat(new, dim=1)


def generate__right_2(weights, prompt, steps):
    """Keeps no cache, but uses fused attention and splits the MLP along its hidden units."""
    words, places, *layers = weights
    tokens = prompt
    for _ in range(steps):
        x = words[tokens] + places[: tokens.shape[1]]
        for qkv, merge, up, down in zip(*layers, strict=True):
            q, k, v = (norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x += mixed.transpose(1, 2).flatten(2) @ merge
            normed = norm(x)
            for columns, rows in zip(up.split(64, 1), down.split(64), strict=True):
                x += F.gelu(normed @ columns) @ rows
        tokens = torch.cat([tokens, (norm(x[:, -1:]) @ words.t()).argmax(-1)], dim=1)
    return tokens[:, -steps:]


def generate__wrong_1(weights, prompt, steps):
    """Uses is_causal for every piece, which hides the wrong keys in a prompt of over 64 tokens."""
    words, places, *layers = weights
    batch, length = prompt.shape
    cache = words.new_empty(len(layers[0]), 2, batch, 2, length + steps, words.shape[1] // 2)

    def read(tokens, start):
        end = start + tokens.shape[1]
        x = words[tokens] + places[start:end]
        for (keys, values), qkv, merge, up, down in zip(cache, *layers, strict=True):
            q, k, v = (norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
            keys[:, :, start:end], values[:, :, start:end] = k, v
            k, v = keys[:, :, :end], values[:, :, :end]
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=end - start > 1)
            x = x + mixed.transpose(1, 2).flatten(2) @ merge
            x = x + F.gelu(norm(x) @ up) @ down
        return (norm(x[:, -1:]) @ words.t()).argmax(-1)

    for start in range(0, length, 64):
        new = [read(prompt[:, start : start + 64], start)]
    for step in range(steps - 1):
        new.append(read(new[-1], length + step))
    return torch.cat(new, dim=1)


def generate__wrong_2(weights, prompt, steps):
    """Fuses the attention but runs the MLP on the whole text, which exceeds the peak's limit."""

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    tokens = prompt
    for _ in range(steps):
        last = draft_hidden(weights, tokens, attend)[:, -1:]
        tokens = torch.cat([tokens, (last @ weights[0].t()).argmax(-1)], dim=1)
    return tokens[:, prompt.shape[1] :]


def generate__wrong_3(weights, prompt, steps):
    """Skips the mask in the last piece, so a prompt with 2 to 7 tokens left over sees ahead."""
    words, places, *layers = weights
    batch, length = prompt.shape
    cache = words.new_empty(len(layers[0]), 2, batch, 2, length + steps, words.shape[1] // 2)

    def read(tokens, start):
        end = start + tokens.shape[1]
        mask = None
        if tokens.shape[1] == 8:
            mask = torch.ones(8, end, dtype=torch.bool, device=words.device).tril(start)
        x = words[tokens] + places[start:end]
        for (keys, values), qkv, merge, up, down in zip(cache, *layers, strict=True):
            q, k, v = (norm(x) @ qkv).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
            keys[:, :, start:end], values[:, :, start:end] = k, v
            mixed = F.scaled_dot_product_attention(q, keys[:, :, :end], values[:, :, :end], mask)
            x = x + mixed.transpose(1, 2).flatten(2) @ merge
            x = x + F.gelu(norm(x) @ up) @ down
        return (norm(x[:, -1:]) @ words.t()).argmax(-1)

    for start in range(0, length, 8):
        new = [read(prompt[:, start : start + 8], start)]
    for step in range(steps - 1):
        new.append(read(new[-1], length + step))
    return torch.cat(new, dim=1)
