"""Exercises of chapter 14: borders, and the capstone of part two."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Hashable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from stridewise.catalog import synonyms, transformer
from stridewise.catalog.inputs import computed, row_major
from stridewise.checking import (
    Arguments,
    Compact,
    Draw,
    Exact,
    Exercise,
    Fresh,
    Grid,
    Guess,
    InPlace,
    Input,
    Lazy,
    LoopsAllowed,
    Mistake,
    Packed,
    Peak,
    Prediction,
    Pure,
    View,
)
from stridewise.checking.define.cases import Buffer
from stridewise.checking.define.grid import itemsize
from stridewise.layout import Layout, Shape, Strides

LOADERS = "14_borders#loaders"
SEQUENCES = "14_borders#sequences"
CHECKPOINTS = "14_borders#checkpoints"
LOADING = "14_borders#loading"
PROCESSES = "14_borders#processes"
KERNELS = "14_borders#kernels"
LIBRARIES = "14_borders#libraries"
CAPSTONE = "14_borders#capstone"
GENERATION = "14_borders#generation"


def _collate_into(batch: Grid, samples: list[Grid], pad: int) -> Grid:
    return Grid.of(batch.shape, lambda b, t: samples[b][t] if t < samples[b].shape[0] else pad)


def _collate_into_cases(draw: Draw) -> Arguments:
    rows, length = draw.sizes(2)
    lengths = itertools.cycle([max(length - 2, 1), length + 1, 1, length])
    batch = draw.tensor(rows, length)
    yield batch, [draw.tensor(next(lengths)) for _ in range(rows)], draw.turn(0, -1, -100)
    if draw.once:
        # A sample may hold 0, or the value of `pad` itself.
        samples = [draw.given([0, -1]), draw.given([7, 0, -3, 5])]
        yield draw.tensor(2, 3, dtype="int64"), samples, 7
        # The samples have one length, or the longest comes first. The padding is a large token id.
        for first, second in (1, 1), (2, 2), (3, 3), (4, 4), (7, 2):
            samples = [draw.tensor(size, dtype="int64") for size in (first, second)]
            yield draw.tensor(2, 3, dtype="int64"), samples, 100_257


def _copy_rows(batch: Tensor, samples: list[Tensor], pad: int) -> Tensor:
    for row, sample in zip(batch, samples, strict=True):
        row[: len(sample)] = sample[: len(row)]
    return batch


def _padded(batch: Tensor, samples: list[Tensor], pad: int) -> Tensor:
    return torch.stack([F.pad(s, (0, batch.shape[1] - len(s)), value=pad) for s in samples])


collate_into_ = Exercise(
    id="collate_into_",
    oracle=_collate_into,
    cases=_collate_into_cases,
    contract=[
        InPlace(),
        Exact(),
        LoopsAllowed(),
        Peak(
            60_000,
            "a float32 `batch` of `(16, 2048)`",
            lambda draw: (draw.tensor(16, 2048), [draw.tensor(2000)] * 16, 0),
        ),
    ],
    difficulty="warm-up",
    section=LOADERS,
    hints=[
        "A row of `batch` is a view, and so is the front of a row. Assign to it.",
        "Take `n = min(len(sample), T)`. Write the sample into the first `n` elements of the row, "
        "and `pad` into the rest.",
    ],
    mistakes=[
        Mistake(
            "last-batch-shows-through",
            "values",
            _copy_rows,
            "After the end of a short sample, the buffer still holds what was there before.",
        ),
        Mistake(
            "stacked-then-copied",
            "peak",
            lambda batch, samples, pad: batch.copy_(_padded(batch, samples, pad)),
            "That builds a whole batch elsewhere first. Each sample can go straight to its row.",
        ),
        Mistake(
            "new-batch",
            "in_place",
            _padded,
            "That is a new tensor. Write into `batch`, so that the buffer is reused.",
        ),
    ],
)


def _model_input(photos: Grid, mean: Grid, std: Grid) -> Grid:
    count, height, width, channels = photos.shape
    return Grid.of(
        [count, channels, height, width],
        lambda n, c, h, w: (photos[n, h, w, c] / 255 - mean[c]) / std[c],
        "float32",
    )


def _photos(draw: Draw, shape: Shape) -> tuple[Input, Input, Input]:
    return (
        computed(draw, shape, "uint8", "{} * 89 % 256"),
        computed(draw, shape[3:], "float32", "{} % 7 / 8"),
        computed(draw, shape[3:], "float32", "{} % 5 / 8 + 0.25"),
    )


def _model_input_cases(draw: Draw) -> Arguments:
    yield _photos(draw, (*draw.sizes(3, smallest=1), draw.turn(3, 2, 3, 1, 3)))
    if draw.once:
        _, mean, std = _photos(draw, (1, 1, 2, 4))
        yield draw.given([[[[0, 255, 128, 127], [255, 1, 0, 254]]]], "uint8"), mean, std
        # The ends of the stated ranges, and a photo so dark that it looks as if it were scaled.
        for pixels, means, stds in (
            ([[0, 255], [255, 3]], [0.0, 1.0], [0.01, 0.02]),
            ([[0, 1], [1, 0]], [0.25, 0.5], [1.0, 1.0]),
            ([[9, 80, 130, 200, 255]], [0.0] * 5, [0.5] * 5),
        ):
            photo = draw.given([[pixels]], "uint8")
            yield photo, draw.given(means, "float32"), draw.given(stds, "float32")


def _standardised_(pixels: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return pixels.div_(255).sub_(mean[:, None, None]).div_(std[:, None, None])


model_input = Exercise(
    id="model_input",
    oracle=_model_input,
    cases=_model_input_cases,
    contract=[
        Packed(),
        Peak(320_000, "`photos` of `(4, 64, 64, 3)`", lambda draw: _photos(draw, (4, 64, 64, 3))),
    ],
    points=2,
    section=LOADERS,
    hints=[
        "The result is the only float tensor that there is room for. Which step should make it?",
        "One copy can change the dtype and the order together. After it, work in place.",
        "Permute, then `to(torch.float32, memory_format=torch.contiguous_format)`, then `div_`, "
        "`sub_` and `div_`.",
    ],
    mistakes=[
        Mistake(
            "strides-inherited",
            "packed",
            lambda photos, *rest: _standardised_(photos.permute(0, 3, 1, 2).float(), *rest),
            "A conversion keeps the order of the strides, so the result is still stored pixel by "
            "pixel.",
        ),
        Mistake(
            "packed-afterwards",
            "peak",
            lambda photos, *rest: _standardised_(
                photos.permute(0, 3, 1, 2).float(), *rest
            ).contiguous(),
            "That makes the floats in one order, and then copies them into another.",
        ),
        Mistake(
            "divided-the-bytes",
            "peak",
            lambda photos, *rest: _standardised_(
                (photos.permute(0, 3, 1, 2).contiguous() / 255).mul_(255), *rest
            ),
            "A division that is not in place holds two float tensors, its input and its result. "
            "On the CPU this is true even for a uint8 input, which is converted first.",
        ),
        Mistake(
            "arithmetic-out-of-place",
            "peak",
            lambda photos, mean, std: (
                ((photos.float() / 255 - mean) / std).permute(0, 3, 1, 2).contiguous()
            ),
            "A division makes a float tensor while another is alive. Convert once, into the "
            "result, and then work in place.",
        ),
        Mistake(
            "epsilon-in-the-divisor",
            "values",
            lambda photos, mean, std: _standardised_(
                photos.permute(0, 3, 1, 2).contiguous().float(), mean, std + 1e-5
            ),
            "A small number was added to `std`, which changes the result when `std` is small too. "
            "`std` is never 0 here, so divide by it as it is.",
        ),
        Mistake(
            "regrouped-not-moved",
            "values",
            lambda photos, *rest: _standardised_(
                photos.float().reshape(photos.permute(0, 3, 1, 2).shape), *rest
            ).contiguous(),
            "`reshape` does not reorder elements, so each channel gets pixels of every colour.",
            calls=synonyms.REGROUPING,
        ),
    ],
)


def _sequence_means(packed: Grid, offsets: Grid) -> Grid:
    def mean(b: int, f: int) -> float:
        rows = range(offsets[b], offsets[b + 1])
        return float(sum(packed[row, f] for row in rows)) / max(len(rows), 1)

    return Grid.of([offsets.shape[0] - 1, packed.shape[1]], mean)


def _sequences(draw: Draw, lengths: Sequence[int], features: int) -> tuple[Input, Input]:
    return draw.numbers(sum(lengths), features), draw.given([0, *itertools.accumulate(lengths)])


def _sequence_means_cases(draw: Draw) -> Arguments:
    count, features = draw.sizes(2)
    pattern = draw.turn((count, 1, 2), (2, 0, 3), (1, 3, 2, 2))
    yield _sequences(draw, [pattern[b % len(pattern)] for b in range(count)], features)
    if draw.once:
        yield _sequences(draw, [0, 2, 0, 0, 3, 0], 2)
        # Some of these only seem to have equal lengths, or one token in each sequence.
        for lengths in (2, 1, 3), (2, 0, 1), (0, 1, 0), (2, 2), (1, 1, 1):
            yield _sequences(draw, lengths, 2)
        # There are more sequences than 8 bits can count.
        yield draw.numbers(100, 1), Input.over(Buffer("(torch.arange(301) // 3)", "int64"), "")


def _owners(offsets: Tensor) -> Tensor:
    return torch.repeat_interleave(offsets.diff())


def _averaged(sums: Tensor, offsets: Tensor) -> Tensor:
    return sums / offsets.diff().clamp(min=1)[:, None]


def _sums(packed: Tensor, offsets: Tensor) -> Tensor:
    zeros = packed.new_zeros(len(offsets) - 1, packed.shape[1])
    return zeros.index_add_(0, _owners(offsets), packed)


def _means_by_padding(packed: Tensor, offsets: Tensor) -> Tensor:
    pieces = torch.split(packed, offsets.diff().tolist())
    return _averaged(pad_sequence(list(pieces), batch_first=True).sum(1), offsets)


def _means_by_membership(packed: Tensor, offsets: Tensor) -> Tensor:
    members = F.one_hot(_owners(offsets), len(offsets) - 1).t().to(packed.dtype)
    return _averaged(members @ packed, offsets)


def _means_by_assignment(packed: Tensor, offsets: Tensor) -> Tensor:
    sums = packed.new_zeros(len(offsets) - 1, packed.shape[1])
    sums[_owners(offsets)] += packed
    return _averaged(sums, offsets)


sequence_means = Exercise(
    id="sequence_means",
    oracle=_sequence_means,
    cases=_sequence_means_cases,
    contract=[
        Peak(
            500_000,
            "a float32 `packed` of `(1024, 16)` with 255 sequences of 2 tokens and one of 514",
            lambda draw: _sequences(draw, [2] * 255 + [514], 16),
        )
    ],
    points=2,
    section=SEQUENCES,
    hints=[
        "The differences of `offsets` are the lengths. Which sequence does each token belong to?",
        "Chapter 6 has an operation that adds rows into the places that an index names, however "
        "often a place is named.",
        "`repeat_interleave` turns the lengths into a sequence number for each token, and "
        "`index_add_` computes the sums. Divide by the lengths, clamped to at least 1.",
    ],
    mistakes=[
        Mistake(
            "padded",
            "peak",
            _means_by_padding,
            "Padding makes every sequence as long as the longest one. The purpose of sequence "
            "packing is to avoid that.",
        ),
        Mistake(
            "membership-matrix",
            "peak",
            _means_by_membership,
            "That matrix has an element for every pair of a sequence and a token. One index for "
            "each token holds the same information.",
        ),
        Mistake(
            "repeated-index",
            "values",
            _means_by_assignment,
            "With `+=`, a repeated index counts once. `index_add_` counts it every time.",
            calls=["assignment", "index_put_", "index_put"],
        ),
        Mistake(
            "empty-sequence",
            "values",
            lambda packed, offsets: _sums(packed, offsets) / offsets.diff()[:, None],
            "An empty sequence has length 0, and 0 / 0 is `nan`.",
        ),
        Mistake(
            "one-at-a-time",
            "loop",
            lambda packed, offsets: _averaged(
                torch.stack([packed[a:b].sum(0) for a, b in itertools.pairwise(offsets)]), offsets
            ),
            "Give each token the number of its sequence, and add them all in one call.",
        ),
    ],
)


def _store_once(tensors: list[Grid]) -> tuple[list[Grid], list[int]]:
    places = [(tensor.storage, tensor.layout) for tensor in tensors]
    distinct = list(dict.fromkeys(places))
    stored = [tensors[places.index(place)] for place in distinct]
    return [Grid(each.shape, each.values) for each in stored], list(map(distinct.index, places))


def _store_once_cases(draw: Draw) -> Arguments:
    a, b = draw.tensor(*draw.sizes(2)), draw.tensor(5)
    yield (draw.turn([a, b, a], [b, a, a, b.then("[1:]")], [a, a, b]),)
    if draw.once:
        square = draw.tensor(3, 3)
        yield ([square, square.then(".t()"), square.then("[:2]"), square.then(".t()")],)
        yield ([square, square.then("[:2]"), square],)
        yield ([square.then("[0]"), square.then("[1]"), square.then("[0]")],)
        yield ([square.then("[0, 1]"), square.then("[0, 1:2]"), square.then("[0, 1]")],)
        yield ([square.then("[:1]"), square.then("[::3]"), square.then("[:1]")],)
        yield ([draw.given([1.0, 1.0], "float32"), draw.given([1.0, 1.0], "float32")],)
        # The two views in each pair differ in the size or the stride of only one or two axes.
        for pair in ("", "[:, :2]"), ("[:2, :1]", "[:1, :2]"), ("[:, :2]", "[:, ::2]"):
            yield ([square.then(view) for view in pair * 2],)
        yield ([square],)
        yield ([draw.tensor(2, 2, 1, 3).then(".permute(0, 3, 1, 2)")],)


def _own_copy(x: Tensor) -> Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def _storing(
    key: Callable[[Tensor], Hashable] = lambda t: (t.data_ptr(), t.shape, t.stride()),
    copy: Callable[[Tensor], Tensor] = _own_copy,
) -> Callable[[list[Tensor]], tuple[list[Tensor], list[int]]]:
    def answer(tensors: list[Tensor]) -> tuple[list[Tensor], list[int]]:
        keys = list(map(key, tensors))
        distinct = list(dict.fromkeys(keys))
        return [copy(tensors[keys.index(k)]) for k in distinct], list(map(distinct.index, keys))

    return answer


store_once = Exercise(
    id="store_once",
    oracle=_store_once,
    cases=_store_once_cases,
    contract=[Fresh(), Packed(), Compact(), Exact(), LoopsAllowed()],
    points=2,
    section=CHECKPOINTS,
    hints=[
        "A `state_dict` has a new tensor object for each name, so `is` finds no tie. What makes "
        "two tensors the same elements?",
        "Compare the address of the first element, the shape and the strides. Together they can "
        "be the key of a dictionary.",
        "For each new `(t.data_ptr(), t.shape, t.stride())`, note `len(stored)`, and append a "
        "clone in the contiguous format.",
    ],
    mistakes=[
        Mistake(
            "by-identity",
            "values",
            _storing(id),
            "Tied entries are different Python objects on the same memory.",
        ),
        Mistake(
            "by-address-alone",
            "values",
            _storing(Tensor.data_ptr),
            "A tensor, its transpose and its first rows all begin at one address.",
        ),
        Mistake(
            "strides-not-compared",
            "values",
            _storing(lambda t: (t.data_ptr(), t.shape)),
            "A square matrix and its transpose have the same address and the same shape.",
        ),
        Mistake(
            "shapes-not-compared",
            "values",
            _storing(lambda t: (t.data_ptr(), t.stride())),
            "A matrix and its first rows have the same address and strides. Compare shapes too.",
        ),
        Mistake(
            "by-values",
            "values",
            _storing(lambda t: str(t.tolist())),
            "Two weights that happen to be equal are not tied. Training will make them different.",
        ),
        Mistake(
            "contiguous-is-no-copy",
            "fresh",
            _storing(copy=Tensor.contiguous),
            "`contiguous()` does not copy a tensor that is already contiguous, so the result is "
            "on the old storage.",
        ),
        Mistake(
            "clone-keeps-the-order",
            "packed",
            _storing(copy=Tensor.clone),
            "A plain `clone()` of a transpose is a transpose, which safetensors refuses.",
        ),
    ],
)


def _shard_rows(weight: Grid, parts: int, rank: int, world: int) -> Grid:
    rows, columns = weight.shape
    each = rows // parts // world
    return Grid.of(
        [parts * each, columns],
        lambda r, c: weight[(r // each * world + rank) * each + r % each, c],
    )


def _shard_rows_cases(draw: Draw) -> Arguments:
    each, columns = draw.sizes(2, smallest=1)
    parts, rank, world = draw.turn((3, 1, 2), (2, 0, 3), (1, 1, 2), (2, 2, 3), (2, 0, 1))
    yield draw.tensor(parts * world * each, columns), parts, rank, world
    if draw.once:
        yield draw.tensor(2, 4).then(".t()"), 1, 0, 2
        yield draw.tensor(3, 2), 1, 0, 1
        yield draw.tensor(3, 2).then(".t()"), 1, 0, 1
        for parts, rank, world, each in (1, 0, 2, 2), (1, 3, 4, 1), (2, 1, 2, 2), (5, 4, 6, 1):
            yield draw.tensor(parts * world * each, 2), parts, rank, world


def _my_rows(weight: Tensor, parts: int, rank: int, world: int) -> Tensor:
    return torch.unflatten(weight, 0, (parts, world, -1))[:, rank].flatten(0, 1)


shard_rows = Exercise(
    id="shard_rows",
    oracle=_shard_rows,
    cases=_shard_rows_cases,
    contract=[
        Fresh(),
        Packed(),
        Compact(),
        Exact(),
        Peak(
            100_000,
            "a transposed float32 `weight` of `(768, 64)` with 3 parts and a `world` of 8",
            lambda draw: (draw.tensor(64, 768).then(".t()"), 3, 1, 8),
        ),
    ],
    points=2,
    section=PROCESSES,
    hints=[
        "The row axis can be split into three axes: the part, the process, and the row within a "
        "block. Which is outermost?",
        "Split it into (parts, world, rows), and select `rank` on the middle axis. Neither step "
        "copies.",
        "Clone that in the contiguous format, and merge the first two axes.",
    ],
    mistakes=[
        Mistake(
            "one-run-of-rows",
            "values",
            lambda weight, parts, rank, world: _own_copy(weight.chunk(world)[rank]),
            "A single block of rows gives the first process all the queries, and the last all the "
            "values. Each needs its share of every part.",
        ),
        Mistake(
            "contiguous-is-no-copy",
            "fresh",
            lambda *arguments: _my_rows(*arguments).contiguous(),
            "These rows are already contiguous, so `contiguous()` returns a view that keeps the "
            "whole matrix alive.",
        ),
        Mistake(
            "packed-the-whole",
            "peak",
            lambda weight, *rest: _own_copy(_my_rows(weight.contiguous(), *rest)),
            "That copies the rows of every process. Splitting an axis gives a view on any layout.",
        ),
    ],
)


def _bucket_views(bucket: Grid, params: list[Grid]) -> list[Grid]:
    views, start = [], 0
    for param in params:
        slots = Layout(param.shape, param.layout.strides, start).slots()
        views.append(Grid(param.shape, [bucket[slot] for slot in slots]))
        start += len(slots)
    return views


def _bucket_views_cases(draw: Draw) -> Arguments:
    rows, columns = draw.sizes(2)

    def param(then: str, *stored: int) -> Input:
        return row_major(draw, stored, draw.variant.dtype).then(then)

    params = draw.turn(
        [param(".t()", rows, columns), param("", rows)],
        [param("[2:]", 5), param(".permute(0, 3, 1, 2)", 2, rows, 2, 3)],
        [param(".permute(1, 2, 0)", rows, 2, columns), param("[1]", 2), param("", 2, 3)],
        [param("[1:].t()", 3, columns), param(".permute(0, 3, 1, 2)", rows, 1, 1, 3)],
    )
    yield draw.tensor(sum(each.layout.numel for each in params)), params
    if draw.once:
        # The stride of an axis of size 1 may be anything, and may equal that of another axis.
        params = [param("[::4]", 4, 3), param(".t()[:, :1]", 2, 3), param(".mT", 2, 1, 3)]
        yield draw.tensor(12), params
        # One parameter alone, two of the same shape in different orders, and one that is tied.
        turned = param(".t()", 2, 3)
        yield draw.tensor(6), [turned]
        yield draw.tensor(12), [param(".transpose(0, 1)", 2, 3, 2)]
        yield draw.tensor(12, 3).then("[:, 1]"), [param("", 3, 2), turned]
        yield draw.tensor(13), [turned, param("[1]", 2), turned]


def _bucketing(
    arrange: Callable[[Tensor, Tensor], Tensor],
) -> Callable[[Tensor, list[Tensor]], list[Tensor]]:
    return lambda bucket, params: list(
        map(arrange, torch.split(bucket, [each.numel() for each in params]), params)
    )


def _permuted_forwards(piece: Tensor, param: Tensor) -> Tensor:
    order = sorted(range(param.ndim), key=param.stride, reverse=True)
    return piece.view([param.shape[axis] for axis in order]).permute(order)


bucket_views = Exercise(
    id="bucket_views",
    oracle=_bucket_views,
    cases=_bucket_views_cases,
    contract=[View(), LoopsAllowed()],
    points=3,
    difficulty="hard",
    section=PROCESSES,
    hints=[
        "Split `bucket` into one piece for each parameter. If a piece were contiguous, which "
        "strides would the view have?",
        "It would have the strides of the parameter. But a step from one element of `bucket` to "
        "the next may be more than one slot.",
        "Call `as_strided` on the piece, with the parameter's strides times `bucket.stride(0)`. "
        "Without an offset it keeps that of the piece.",
    ],
    mistakes=[
        Mistake(
            "row-major",
            "values",
            _bucketing(Tensor.view_as),
            "`view` lays each piece out row-major, whatever the order of its parameter.",
        ),
        Mistake(
            "step-of-the-bucket-ignored",
            "values",
            _bucketing(lambda piece, param: piece.as_strided(param.shape, param.stride())),
            "`as_strided` counts slots of the storage, and this `bucket` has a stride other "
            "than 1.",
            calls=["as_strided"],
        ),
        Mistake(
            "permutation-not-inverted",
            "shape",
            _bucketing(_permuted_forwards),
            "Sorting the axes by stride gives the permutation from the parameter's axes to the "
            "memory order. To go back, you need the inverse permutation.",
            calls=["permute", "movedim"],
        ),
    ],
)


def _import_array(memory: Grid, shape: Shape, strides: Strides, first: int) -> Grid:
    steps = [stride // itemsize(str(memory.dtype)) for stride in strides]
    return Grid.of(
        shape, lambda *index: memory[first + sum(i * s for i, s in zip(index, steps, strict=True))]
    )


def _foreign(
    draw: Draw, shape: Shape, steps: Sequence[int], skipped: int, dtype: str = "", margin: int = 1
) -> tuple[object, ...]:
    """`memory` starts `skipped` slots into its storage, and the array `margin` slots into that."""
    reaches = [(size - 1) * step for size, step in zip(shape, steps, strict=True)]
    first = margin - sum(reach for reach in reaches if reach < 0)
    dtype = dtype or draw.variant.dtype
    memory = row_major(draw, (skipped + margin + 1 + sum(map(abs, reaches)),), dtype)
    strides = tuple(step * itemsize(dtype) for step in steps)
    return memory.then(f"[{skipped}:]" if skipped else ""), shape, strides, first


def _import_array_cases(draw: Draw) -> Arguments:
    rows, columns = shape = draw.sizes(2)
    flipped = draw.turn((-columns, 1), (columns, -1), (-1, -rows), (-2 * columns, 2), (0, -1))
    yield _foreign(draw, shape, flipped, draw.turn(0, 0, 3))
    yield _foreign(draw, shape, draw.turn((columns, 1), (1, rows + 1), (0, 2)), draw.turn(0, 2))
    if draw.once:
        yield _foreign(draw, (2, 2, 3), (6, 3, -1), 0)
        yield _foreign(draw, (1, 3), (-3, 1), 0)
        yield _foreign(draw, (4,), (-1,), 0)
        yield _foreign(draw, (2, 3, 2), (-1, -4, -2), 2, "int16")
        yield _foreign(draw, (3, 3), (1, -1), 1, "uint8")
        yield _foreign(draw, (2, 1, 2, 2), (4, -9, 2, -1), 0)
        # These arrays reach both ends of `memory`.
        for steps in (3, 1), (1, 2), (-1, -2), (-1, -1), (0, 0):
            yield _foreign(draw, (2, 3), steps, 0, margin=0)


def _importing(
    *,
    own_offset: bool = True,
    shortest: int = 2,
    always_flips: bool = False,
    one_by_one: bool = False,
) -> Callable[[Tensor, Shape, Strides, int], Tensor]:
    def answer(memory: Tensor, shape: Shape, strides: Strides, first: int) -> Tensor:
        steps = [stride // memory.element_size() for stride in strides]
        backwards = [a for a, step in enumerate(steps) if step < 0 and shape[a] >= shortest]
        first += sum((shape[a] - 1) * steps[a] for a in backwards)
        first += int(memory.storage_offset()) * own_offset
        view = memory.as_strided(shape, list(map(abs, steps)), first)
        if one_by_one:
            return functools.reduce(Tensor.flip, backwards, view)
        return view.flip(backwards) if backwards or always_flips else view

    return answer


import_array = Exercise(
    id="import_array",
    oracle=_import_array,
    cases=_import_array_cases,
    contract=[Lazy()],
    points=3,
    difficulty="hard",
    section=LIBRARIES,
    hints=[
        "Convert the strides from bytes to elements. If none is negative, one `as_strided` is "
        "enough.",
        "An axis with a negative stride visits the same elements as an axis with a positive "
        "stride that starts at the other end. At which offset is that end?",
        "For each backward axis longer than 1, add `(size - 1) * stride` to the offset. View with "
        "the strides' absolute values, and `flip` those axes in one call, if there are any.",
    ],
    mistakes=[
        Mistake(
            "offset-of-memory-forgotten",
            "values",
            _importing(own_offset=False),
            "The offset of `as_strided` counts from the start of the storage, and `first` from "
            "the start of `memory`.",
        ),
        Mistake(
            "always-flipped",
            "lazy",
            _importing(always_flips=True),
            "No axis has to be reversed here, but `flip` always copies.",
        ),
        Mistake(
            "flipped-an-axis-of-one",
            "lazy",
            _importing(shortest=1),
            "The stride of a size-1 axis is never used, so a negative stride there needs no copy.",
        ),
        Mistake(
            "flipped-one-by-one",
            "lazy",
            _importing(one_by_one=True),
            "Every `flip` is a copy. One call takes a list of axes.",
        ),
    ],
)

# The sizes of the loops, and each operand's strides in them.
Loops = tuple[Shape, tuple[Strides, ...]]


def _planning(
    *, sorts: bool = True, judges: int | None = None, shortest: int = 2
) -> Callable[[Shape, tuple[Strides, ...]], Loops]:
    def plan_loops(shape: Shape, strides: tuple[Strides, ...]) -> Loops:
        axes = [axis for axis, size in enumerate(shape) if size >= shortest]
        runs: list[list[int]] = []
        for axis in sorted(axes, key=lambda axis: -strides[0][axis] * sorts):
            if runs and all(s[runs[-1][-1]] == shape[axis] * s[axis] for s in strides[:judges]):
                runs[-1].append(axis)
            else:
                runs.append([axis])
        sizes = tuple(math.prod(shape[axis] for axis in run) for run in runs)
        return sizes, tuple(tuple(s[run[-1]] for run in runs) for s in strides)

    return plan_loops


def _any_operands(chance: random.Random) -> Loops:
    """Return up to four operands. Most have the output's order, and some have gaps or repeats."""
    shape = tuple(chance.choices((1, 2, 2, 3, 4, 300), k=chance.choice((1, 2, 2, 3, 3, 4))))
    order = chance.sample(range(len(shape)), len(shape))

    def strides(inside_out: Sequence[int], repeats: float) -> Strides:
        steps, step = [0] * len(shape), chance.choice((1, 1, 2))
        for axis in inside_out:
            if shape[axis] == 1:
                steps[axis] = chance.randrange(9)
            elif chance.random() >= repeats:
                steps[axis] = step
                step = step * shape[axis] + chance.choice((0, 0, 0, 0, 1))
        return tuple(steps)

    inputs = [
        strides(chance.choice((order, order, order, order[::-1])), chance.choice((0, 0, 0.5)))
        for _ in range(chance.randrange(4))
    ]
    return shape, (strides(order, 0), *inputs)


def _plan_loops_cases(draw: Draw) -> Arguments:
    shape, strides, _ = draw.tensor(*draw.sizes(draw.turn(3, 4, 3))).layout
    packed = Layout.row_major(shape).strides
    if 0 in strides or draw.turn(True, False):
        yield shape, (packed, strides)
    else:
        yield shape, (strides, strides, (0,) * (len(shape) - 1) + (1,))[: draw.turn(2, 3)]
    if draw.once:
        yield (2, 3, 4, 5), ((60, 1, 15, 3), (60, 1, 15, 3), (0, 1, 0, 0))
        yield (2, 3, 4, 5), ((60, 1, 15, 3), (60, 20, 5, 1))
        yield (2, 1, 3), ((3, 100, 1), (3, 7, 1))
        yield (4, 3), ((1, 4),)
        yield (2, 3, 4), ((12, 4, 1), (0, 0, 0), (0, 0, 1))
        yield (2, 3, 4), ((30, 8, 2), (12, 4, 1))
        yield (2, 3, 4), ((12, 4, 1), (4, 0, 1), (12, 4, 1))
        yield (), ((), ())
        yield (1, 1), ((1, 1), (0, 5))
        yield (2, 3), ((3, 1), (3, 1), (0, 0), (1, 2))  # Only the last operand prevents the merge.
        yield (2, 2), ((2, 1), (1, 0), (1, 1))  # The rule holds only for the sums of the strides.
        yield (2, 300), ((300, 1), (600, 2))
        chance = random.Random(0)
        yield from (_any_operands(chance) for _ in range(30))


plan_loops = Exercise(
    id="plan_loops",
    oracle=_planning(),
    cases=_plan_loops_cases,
    contract=[Pure()],
    points=3,
    difficulty="hard",
    section=KERNELS,
    hints=[
        "Keep each axis as one item: its size, and its stride in every operand. Filter and sort "
        "those items.",
        "Go through them from the outermost in. Chapter 3's rule says whether an axis merges into "
        "the loop before it, and it has to hold in every operand.",
        "They merge if each stride of that loop equals `size * stride` of the axis. Then the sizes "
        "multiply, and the strides are those of the inner axis.",
    ],
    mistakes=[
        Mistake(
            "not-sorted",
            "values",
            _planning(sorts=False),
            "The axes are still in the order of the shape. The loops follow the output's storage.",
        ),
        Mistake(
            "only-the-output-asked",
            "values",
            _planning(judges=1),
            "Those axes merge in the output, but an input has no single stride across them.",
        ),
        Mistake(
            "axis-of-one-kept",
            "values",
            _planning(shortest=1),
            "An axis of size 1 needs no loop. Drop it first, or its stride may prevent its "
            "neighbours from merging.",
        ),
    ],
)

_WEIGHT = "{} ** 3 % 1013 / 506 - 1"
# Between the best score and the next. Rounding in float32 is a hundred times less.
_CLEAR_LEAD = 0.02
# How many tokens of a prompt people read at a time.
_USUAL_PIECES = 128, 100, 64, 32, 16, 8


def _weights(
    draw: Draw,
    dtype: str,
    words: int,
    places: int,
    layers: int,
    width: int,
    inner: int,
    *,
    sharp: bool = False,
) -> tuple[Input, ...]:
    """With `sharp`, attention rests on a few keys, so that one key too many changes a token."""
    matrices = (width, 3 * width), (width, width), (width, inner), (inner, width)
    shapes = [(words, width), (places, width), *((layers, *each) for each in matrices)]
    formulas = [_WEIGHT, _WEIGHT, f"({_WEIGHT}) * 3" if sharp else _WEIGHT, *[_WEIGHT] * 3]
    pairs = zip(shapes, formulas, strict=True)
    return tuple(row_major(draw, shape, dtype, formula) for shape, formula in pairs)


def _tokens(draw: Draw, batch: int, length: int, words: int) -> Input:
    return computed(draw, (batch, length), "int64", f"{{}} ** 3 % 1013 % {words}")


def _as_tensor(grid: Grid) -> Tensor:
    dtype = torch.int64 if grid.dtype == "int64" else torch.float64
    return torch.tensor(grid.values, dtype=dtype, device="cpu").view(grid.shape)


def _as_grid(tensor: Tensor, dtype: str | None = None) -> Grid:
    return Grid(tensor.shape, tensor.flatten().tolist(), dtype)


def _training_step(weights: Sequence[Grid], tokens: Grid) -> tuple[Grid, list[Grid]]:
    # The statement gives the draft, so running it in torch gives nothing away.
    with torch.inference_mode(False), torch.enable_grad():
        given = list(map(_as_tensor, weights))
        loss, gradients = transformer.loss_and_gradients(given, _as_tensor(tokens))
    return _as_grid(loss), list(map(_as_grid, gradients))


def _training_step_cases(draw: Draw) -> Arguments:
    if draw.once:
        yield _weights(draw, "float32", 5, 4, 1, 8, 3), _tokens(draw, 2, 4, 5)
        yield _weights(draw, "float64", 5, 1, 1, 4, 3), _tokens(draw, 1, 2, 5)
        yield _weights(draw, "float64", 7, 5, 3, 6, 5), _tokens(draw, 6, 3, 7).then(".t()")
        # The shortest text that needs a mask, and a last piece that has only one token.
        yield _weights(draw, "float64", 5, 2, 1, 4, 3), _tokens(draw, 3, 3, 5)
        yield _weights(draw, "float64", 7, 129, 1, 4, 3), _tokens(draw, 1, 130, 7)
        # Long enough for several pieces and a short last one, of the tokens or of the words.
        yield _weights(draw, "float64", 7, 141, 1, 4, 3), _tokens(draw, 2, 142, 7)
        yield _weights(draw, "float64", 1031, 3, 1, 4, 3), _tokens(draw, 3, 4, 1031)


def _stepping(
    *, tied: bool = True, weighted: bool = True, attend: transformer.Attend = transformer.fused
) -> Callable[[Sequence[Tensor], Tensor], tuple[Tensor, Sequence[Tensor]]]:
    """The loss goes backward piece by piece, as far as the hidden states."""

    def answer(weights: Sequence[Tensor], tokens: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        leaves = [weight.detach().requires_grad_() for weight in weights]
        hidden = transformer.model_with(attend)(leaves, tokens[:, :-1]).flatten(0, 1)
        cut, targets = hidden.detach().requires_grad_(), tokens[:, 1:].flatten()
        words, starts = leaves[0] if tied else weights[0], range(0, len(cut), 64)
        loss = hidden.new_zeros(())
        for start in starts:
            wanted = targets[start : start + 64]
            share = len(wanted) / len(cut) if weighted else 1 / len(starts)
            piece = F.cross_entropy(cut[start : start + 64] @ words.t(), wanted) * share
            piece.backward()
            loss += piece.detach()
        hidden.backward(cut.grad)
        return loss, [leaf.grad for leaf in leaves if leaf.grad is not None]

    return answer


_FUSED = transformer.model_with(transformer.fused)

training_step = Exercise(
    id="training_step",
    minutes=90,
    oracle=_training_step,
    cases=_training_step_cases,
    contract=[
        LoopsAllowed(),
        Peak(
            9_000_000,
            "`example(words=4096, places=256, layers=6, inner=64)` with `tokens` of `(2, 257)`",
            lambda draw: (
                _weights(draw, "float32", 4096, 256, 6, 16, 64),
                _tokens(draw, 2, 257, 4096),
            ),
            attention=True,
        ),
    ],
    points=5,
    difficulty="expert",
    section=CAPSTONE,
    hints=[
        "Measure the draft, and read `summary(by='line')`. Two kinds of tensor hold nearly all of "
        "the peak. After each change, measure again and compare with the draft.",
        "The attention weights of every layer are saved for the backward pass, and fused "
        "attention saves none. The logits are larger still. Compute them in chunks, and free each "
        "chunk before you make the next.",
        "Detach the hidden states, and let the detached tensor require a gradient. For each chunk "
        "of 32 tokens, call `backward` on its summed loss divided by the number of all tokens. "
        "Then call `hidden.backward` with the gradient that has accumulated in the detached "
        "tensor.",
    ],
    mistakes=[
        Mistake(
            "logits-whole",
            "peak",
            lambda weights, tokens: transformer.loss_and_gradients(weights, tokens, _FUSED),
            "The logits of all tokens exist at once, and the backward pass makes more tensors of "
            "their size. Compute the loss in chunks.",
        ),
        Mistake(
            "pieces-in-one-graph",
            "peak",
            lambda weights, tokens: transformer.loss_and_gradients(weights, tokens, _FUSED, 64),
            "The loss saves a number for each token and word. Pieces help only if each is freed "
            "before the next: run its backward pass at once, or checkpoint it.",
        ),
        Mistake(
            "attention-written-out",
            "peak",
            _stepping(attend=transformer.written_out),
            "Each layer saves its attention weights, a number for every pair of tokens. Use the "
            "fused kernel, or checkpoint the layers.",
        ),
        Mistake(
            "mean-of-means",
            "values",
            _stepping(weighted=False),
            "The last piece is shorter than the others, so its mean must count for less.",
        ),
        Mistake(
            "tie-cut",
            "values",
            _stepping(tied=False),
            "`words` is used twice, to look tokens up and to score them. Its gradient is the sum "
            "of both.",
        ),
    ],
)


def _generate(weights: Sequence[Grid], prompt: Grid, steps: int) -> Grid:
    scores = transformer.greedy_scores(list(map(_as_tensor, weights)), _as_tensor(prompt), steps)
    return _as_grid(transformer.best_tokens(scores), "int64")


def _generation(
    draw: Draw, dtype: str, layers: int, prompt: Input, steps: int, spare_places: int = 0
) -> tuple[tuple[Input, ...], Input, int]:
    """Draws weights until rounding cannot change a token, and a missing mask does."""
    places = prompt.shape[1] + steps + spare_places
    while True:
        weights = _weights(draw, dtype, 23, places, layers, 8, 6, sharp=True)
        *given, tokens = (w.buffer.template.as_strided(*w.layout) for w in (*weights, prompt))
        scores = list(transformer.greedy_scores(given, tokens, steps))
        best = torch.cat(scores).topk(2).values
        # With one layer, the last token's scores do not depend on what the other tokens see.
        pieces = [piece for piece in _USUAL_PIECES if piece < tokens.shape[1] and layers > 1]
        if (best[:, 0] - best[:, 1]).min() > _CLEAR_LEAD and all(
            _mask_matters(given, tokens, scores, piece) for piece in pieces
        ):
            return weights, prompt, steps


def _mask_matters(
    weights: Sequence[Tensor], prompt: Tensor, scores: Sequence[Tensor], piece: int
) -> bool:
    model = transformer.model_with(_unmasked_after_the_first(piece, prompt.shape[1]))
    unmasked = transformer.greedy_scores(weights, prompt, len(scores), model)
    pairs = zip(scores, unmasked, strict=True)
    return any(not torch.equal(right.argmax(1), wrong.argmax(1)) for right, wrong in pairs)


def _generate_cases(draw: Draw) -> Arguments:
    if draw.once:
        yield _generation(draw, "float32", 2, _tokens(draw, 3, 4, 23), 5)
        yield _generation(draw, "float64", 1, _tokens(draw, 1, 1, 23), 1)
        yield _generation(draw, "float64", 3, _tokens(draw, 6, 4, 23).then(".t()"), 3)
        yield _generation(draw, "float32", 1, _tokens(draw, 4, 2, 23), 3)
        yield _generation(draw, "float64", 2, _tokens(draw, 2, 7, 23), 4, spare_places=5)
        # Long enough for several pieces and a short last one. A wrong mask within a piece reaches
        # the last token only through the layers above, so there are three.
        yield _generation(draw, "float64", 3, _tokens(draw, 6, 173, 23), 2)
        yield _generation(draw, "float64", 1, _tokens(draw, 2, 1, 23), 10, spare_places=1)
        # The last piece has only one token.
        yield _generation(draw, "float64", 1, _tokens(draw, 4, 129, 23), 1)


def _generating(
    attend: transformer.Attend, *, every_position: bool = False
) -> Callable[[Sequence[Tensor], Tensor, int], Tensor]:
    model = transformer.model_with(attend)
    return lambda weights, prompt, steps: transformer.best_tokens(
        transformer.greedy_scores(weights, prompt, steps, model, every_position=every_position)
    )


def _causal_from_the_corner(length: int) -> transformer.Attend:
    """As `is_causal` acts on a cache: a query after the prompt sees the first key alone."""
    return lambda q, k, v: torch.cat(
        [transformer.fused(q, k, v)[:, :, :length], v[:, :, :1].expand_as(v)[:, :, length:]], 2
    )


def _unmasked_after_the_first(piece: int, length: int) -> transformer.Attend:
    """The prompt is read `piece` tokens at a time, and only the first piece gets a mask."""

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        places = torch.arange(q.shape[2], device=q.device)
        ends = ((places // piece + 1) * piece).clamp(max=length) - 1
        last_seen = torch.where((places < piece) | (places >= length), places, ends)
        return F.scaled_dot_product_attention(q, k, v, places <= last_seen[:, None])

    return attend


def _generate_from_place_0(weights: Sequence[Tensor], prompt: Tensor, steps: int) -> Tensor:
    words, places, *layers = weights
    restarted = torch.cat([places[: prompt.shape[1]], places[:1].expand(steps, -1)])
    return _generating(transformer.fused)([words, restarted, *layers], prompt, steps)


generate = Exercise(
    id="generate",
    minutes=90,
    oracle=_generate,
    cases=_generate_cases,
    contract=[
        LoopsAllowed(),
        Peak(
            2_000_000,
            "`example(words=1024, places=514, layers=2, inner=1024)` with a `prompt` of `(2, 512)` "
            "and 2 steps",
            lambda draw: (
                _weights(draw, "float32", 1024, 514, 2, 16, 1024),
                _tokens(draw, 2, 512, 1024),
                2,
            ),
            attention=True,
        ),
    ],
    points=5,
    difficulty="expert",
    section=GENERATION,
    hints=[
        "Steps 1 and 2: each layer needs keys and values of shape `(B, 2, T + steps, width // "
        "2)`. Write `read(tokens, start)`, with `end = start + tokens.shape[1]`. It adds "
        "`places[start:end]`, writes the new keys and values into positions `start:end` of the "
        "cache, and attends to positions `:end`.",
        "Three tensors are each larger than the limit: the logits, the attention scores, and the "
        "tensor inside the MLP. Computing the logits of only the last token fixes the first. The "
        "other two have a row for each token that is read, so step 3 makes them small. Try pieces "
        "of 32 tokens.",
        "Step 3: query `i` of a piece may see the keys up to `start + i`. With `positions = "
        "torch.arange(end, device=tokens.device)`, the mask is `positions <= positions[start:, "
        "None]`. The same mask works for the first piece and for a single new token.",
    ],
    mistakes=[
        Mistake(
            "logits-of-every-position",
            "peak",
            _generating(transformer.written_out, every_position=True),
            "The logits of every position are alive, and only those of the last are used. Slice "
            "before the product, and measure again.",
        ),
        Mistake(
            "prompt-in-one-piece",
            "peak",
            _generating(transformer.fused),
            "The MLP holds two tensors with `inner` numbers for each token of the prompt. Read "
            "the prompt in shorter pieces (chunked prefill).",
        ),
        Mistake(
            "causal-from-the-corner",
            "values",
            lambda weights, prompt, steps: _generating(_causal_from_the_corner(prompt.shape[1]))(
                weights, prompt, steps
            ),
            "`is_causal=True` assumes that the first query is token 0, so it is right only when "
            "the cache was empty. Later queries need a mask that is built from their positions.",
        ),
        Mistake(
            "later-pieces-unmasked",
            "values",
            lambda weights, prompt, steps: _generating(
                _unmasked_after_the_first(64, prompt.shape[1])
            )(weights, prompt, steps),
            "A single new token needs no mask, but a piece of the prompt needs one. A token must "
            "not see the later tokens of its own piece.",
        ),
        Mistake(
            "places-start-again",
            "values",
            _generate_from_place_0,
            "A new token is the only one in its call, but its position comes after all the cached "
            "tokens. Use the row of `places` for that position.",
        ),
    ],
)

predict_collated = Prediction(
    id="predict_collated",
    code="""
        photo = torch.zeros(4, 5, 3, dtype=torch.uint8)
        a = torch.stack([photo.permute(2, 0, 1)] * 2).float()
        b = torch.stack([photo] * 2).permute(0, 3, 1, 2).float()
    """,
    ask="a.stride(), b.stride()",
    section=LOADERS,
    hints=[
        "Both have the shape (2, 3, 4, 5). Which step chooses the order in the storage?",
        "`stack` of samples with three axes is row-major. `permute` and `float` keep the order.",
    ],
    mistakes=[
        Guess(
            "conversion-packs",
            ((60, 20, 5, 1), (60, 20, 5, 1)),
            "A conversion copies, but it keeps the order of the strides.",
        ),
        Guess(
            "stack-keeps-the-order",
            ((60, 1, 15, 3), (60, 1, 15, 3)),
            "A sample has three axes, so `stack` does not treat it as channels_last.",
        ),
    ],
)

predict_ties = Prediction(
    id="predict_ties",
    code="""
        import copy

        w = torch.zeros(2, 3)
        state = [w.detach(), w.t()]
        results = [
            copy.deepcopy(state),
            [copy.deepcopy(each) for each in state],
            [each.float() for each in state],
            [each.half() for each in state],
            [each.contiguous() for each in state],
        ]
    """,
    ask="[sharing(a, b) for a, b in results]",
    section=CHECKPOINTS,
    hints=[
        "A tie survives if neither tensor is copied, or if one call copies their storage for both.",
        "`deepcopy`, like `torch.save`, remembers the storages that it has met within one call.",
    ],
    mistakes=[
        Guess(
            "deepcopy-unties",
            ["copy", "copy", "view", "copy", "copy"],
            "One `deepcopy` copies each storage once, however many tensors are on it.",
        ),
        Guess(
            "float-copies",
            ["view", "copy", "copy", "copy", "copy"],
            "What does a conversion do when the dtype is right already?",
        ),
    ],
)

predict_assigned = Prediction(
    id="predict_assigned",
    code="""
        state = {"weight": torch.zeros(3, 8)[:, 4::2].t()}
        a, b = torch.nn.Linear(3, 2, bias=False), torch.nn.Linear(3, 2, bias=False)
        a.load_state_dict(state)
        b.load_state_dict(state, assign=True)
    """,
    ask=(
        "a.weight.stride(), a.weight.untyped_storage().nbytes(), "
        "b.weight.stride(), b.weight.untyped_storage().nbytes()"
    ),
    section=LOADING,
    hints=[
        "One of the two copies values into the weight that it has. The other uses the given "
        "tensor as its weight.",
        "Work out the layout of `state['weight']`, and the size of the storage that it is on.",
    ],
    mistakes=[
        Guess("both-copy", ((3, 1), 24, (3, 1), 24), "`assign=True` copies nothing."),
        Guess("assign-clones", ((3, 1), 24, (1, 2), 24), "`assign=True` keeps the gaps of a view."),
    ],
)

predict_shards = Prediction(
    id="predict_shards",
    code="""
        w = torch.zeros(4, 6)
        shards = [
            w.chunk(2, 0)[1].contiguous(),
            w.chunk(2, 1)[1].contiguous(),
            w.t().chunk(2, 0)[1].contiguous(),
            w.chunk(4, 0)[1].t().contiguous(),
        ]
    """,
    ask="[shard.untyped_storage().nbytes() for shard in shards]",
    difficulty="hard",
    section=PROCESSES,
    hints=[
        "`contiguous()` copies only what is not contiguous. A view keeps the whole storage.",
        "What is the shape of the last one? The stride of a size-1 axis does not count.",
    ],
    mistakes=[
        Guess("always-a-copy", [48, 48, 48, 24], "Some of these are contiguous as they are."),
        Guess("transposed-row", [96, 48, 48, 24], "Is the transpose of a single row contiguous?"),
    ],
)

EXERCISES = (
    collate_into_,
    predict_collated,
    model_input,
    sequence_means,
    predict_ties,
    store_once,
    predict_assigned,
    predict_shards,
    shard_rows,
    bucket_views,
    import_array,
    plan_loops,
    training_step,
    generate,
)
