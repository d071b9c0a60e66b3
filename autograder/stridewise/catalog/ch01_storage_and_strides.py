"""Exercises of chapter 1: storage and strides."""

import itertools
import math
import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from stridewise.catalog import synonyms
from stridewise.catalog.small_layouts import small_layouts
from stridewise.checking import (
    ANY_INT,
    Arguments,
    Compact,
    Draw,
    Exact,
    Exercise,
    Fresh,
    Grid,
    Guess,
    InPlace,
    LoopsAllowed,
    Mistake,
    Packed,
    Prediction,
    Pure,
    Raises,
)
from stridewise.checking.define.grid import itemsize as bytes_of
from stridewise.layout import Index, Layout, Shape, Strides, indices

ROW_MAJOR = "01_storage_and_strides#row-major"
FORMULA = "01_storage_and_strides#formula"
BYTES = "01_storage_and_strides#bytes"
OVERLAP = "01_storage_and_strides#overlap"
ALIASES = "01_storage_and_strides#aliases"
PARENT = "01_storage_and_strides#parent"
NUMPY = "01_storage_and_strides#numpy"


def _some_shape(draw: Draw) -> Shape:
    return draw.sizes(draw.turn(2, 3, 1, 3, 2, 2, 4, 3))


def _some_layout(draw: Draw) -> Layout:
    return draw.tensor(*_some_shape(draw)).layout


def _element_offset(strides: Strides, offset: int, index: Index) -> int:
    slot = offset
    for axis, steps in enumerate(index):
        for _ in range(steps):
            slot += strides[axis]
    return slot


def _element_offset_cases(draw: Draw) -> Arguments:
    shape, strides, offset = _some_layout(draw)
    yield strides, offset, tuple(size - 1 for size in shape)
    yield strides, offset + 2, tuple(draw.random.randrange(size) for size in shape)
    if draw.once:
        yield (), 7, ()
        yield (3, 1), 0, (0, 0)
        yield (2, 3, 2), 1, (3, 2, 3)
        yield (9_999_991, 300, 1), 9_999_999, (301, 299, 257)
        chance = random.Random(0)
        for shape, strides, offset in small_layouts(40):
            yield strides, offset, tuple(chance.randrange(size + 1) for size in shape)


element_offset = Exercise(
    id="element_offset",
    oracle=_element_offset,
    cases=_element_offset_cases,
    contract=[Pure()],
    difficulty="warm-up",
    section=FORMULA,
    hints=[
        "Start at the first element. How far does each axis take you from there?",
        "An axis moves you its index times its stride. `zip` pairs the two tuples.",
        "Add up `i * stride` over the pairs, and add the offset once.",
    ],
    mistakes=[
        Mistake(
            "offset-forgotten",
            "values",
            lambda strides, offset, index: _element_offset(strides, 0, index),
            "That is the distance from the first element, which is itself in slot `offset`.",
        ),
        Mistake(
            "offset-for-each-axis",
            "values",
            lambda strides, offset, index: _element_offset(strides, offset * len(index), index),
            "The offset is where the walk begins, so it counts once, not once for each axis.",
        ),
        Mistake(
            "last-stride-assumed",
            "values",
            lambda strides, offset, index: _element_offset((*strides[:-1], 1), offset, index),
            "The last stride is 1 in a row-major tensor, but not in every one. Use the one given.",
        ),
    ],
)


def _row_major_strides(shape: Shape) -> Strides:
    pairs = zip(shape, Layout.row_major(shape).strides, strict=True)
    return tuple(stride if size > 1 else ANY_INT for size, stride in pairs)


def _row_major_cases(draw: Draw) -> Arguments:
    yield (_some_shape(draw),)
    if draw.once:
        yield ((),)
        yield ((2, 3, 2, 4, 3),)
        yield ((2, 3, 2, 1, 2, 5, 3),)
        yield from ((shape,) for shape in itertools.product((1, 2, 3), repeat=3))
        yield from ((layout.shape,) for layout in small_layouts(30))
        # A division with `/` rounds the first of these strides.
        yield ((3, 9_999_991, 9_999_973, 101),)


row_major_strides = Exercise(
    id="row_major_strides",
    oracle=_row_major_strides,
    cases=_row_major_cases,
    contract=[Pure()],
    difficulty="warm-up",
    section=ROW_MAJOR,
    hints=[
        "Which stride do you know without looking at any size?",
        "One step along an axis passes over a whole block of the axes after it.",
        "Go through the sizes from last to first with a running product that starts at 1. Note "
        "the product before you multiply it by the size, and reverse the notes at the end.",
    ],
    mistakes=[
        Mistake(
            "own-size-included",
            "values",
            lambda shape: tuple(math.prod(shape[axis:]) for axis in range(len(shape))),
            "An axis's own size says how many steps there are. Only the sizes after it say how "
            "long a step is.",
        ),
        Mistake(
            "column-major",
            "values",
            lambda shape: tuple(math.prod(shape[:axis]) for axis in range(len(shape))),
            "That is column-major order, in which the first index moves fastest. In torch the "
            "last one does.",
        ),
        Mistake(
            "next-size-only",
            "values",
            lambda shape: (*shape[1:], 1) if shape else (),
            "A step passes over all the later axes, not only the next one: multiply their sizes.",
        ),
    ],
)


def _index_of_slot_cases(draw: Draw) -> Arguments:
    shape = _some_shape(draw)
    count = math.prod(shape)
    for slot in (count - 1, count // 2, shape[-1] % count, draw.random.randrange(count)):
        yield shape, slot
    if draw.once:
        yield shape, 0
        yield from (((2, 1, 3, 2), slot) for slot in range(12))
        yield from (((3, 49), 49), ((3, 300), 899), ((300, 2), 515), ((2, 2, 2, 2, 2, 3), 77))
        chance = random.Random(0)
        for layout in small_layouts(25):
            yield layout.shape, chance.randrange(layout.numel)


def _quotients(shape: Shape, slot: int) -> Index:
    return tuple(slot // stride for stride in Layout.row_major(shape).strides)


index_of_slot = Exercise(
    id="index_of_slot",
    oracle=lambda shape, slot: list(indices(shape))[slot],
    cases=_index_of_slot_cases,
    contract=[Pure()],
    section=ROW_MAJOR,
    hints=[
        "It is like turning seconds into hours, minutes and seconds.",
        "The first index is the number of whole first strides in `slot`. What is left over?",
        "For each row-major stride in turn, `divmod(slot, stride)` gives that axis's index and "
        "the slot to carry on with.",
    ],
    mistakes=[
        Mistake(
            "remainder-not-taken",
            "values",
            _quotients,
            "The slots that an earlier axis has accounted for must not be counted again: carry on "
            "with the remainder.",
        ),
        Mistake(
            "first-axis-fastest",
            "values",
            lambda shape, slot: list(indices(shape[::-1]))[slot][::-1],
            "That lets the first index move fastest. In row-major order the last one does.",
        ),
        Mistake(
            "left-reversed",
            "values",
            lambda shape, slot: list(indices(shape))[slot][::-1],
            "The numbers are right, but they were found last axis first. Reverse them.",
        ),
    ],
)


def _strides_from_bytes(byte_strides: Strides, itemsize: int) -> Strides:
    for stride in byte_strides:
        if stride not in range(0, abs(stride) + 1, itemsize):
            raise ValueError(f"a step of {stride} bytes is not 0, 1, 2 or more whole elements")
    return tuple(len(range(0, stride, itemsize)) for stride in byte_strides)


def _strides_from_bytes_cases(draw: Draw) -> Arguments:
    itemsize = draw.turn(4, 8, 2, 1, 4)
    yield tuple(stride * itemsize for stride in _some_layout(draw).strides), itemsize
    if draw.once:
        for strides in ((), (0, 4), (-4,), (12, -4), (-12, 4), (6,), (18, 4), (24, 6), (24, 2, 4)):
            yield strides, 4
        yield (6, 3, -1), 1
        yield from (((-8, -4), 4), ((6, 2), 4), ((0, 6), 4), ((0, -4), 4), ((24, 8), 16))
        yield from (((8_000_000, 8), 8), ((8_000_001, 8), 8))
        chance = random.Random(0)
        for itemsize, rank in itertools.product((2, 3, 8, 12), (1, 2, 5)):
            good = [itemsize * chance.choice((0, 1, 2, 3, 25)) for _ in range(rank)]
            yield tuple(good), itemsize
            for bad in (-itemsize, itemsize // 2, 4 * itemsize + 1):
                axis = chance.randrange(rank)
                yield (*good[:axis], bad, *good[axis + 1 :]), itemsize


def _whole_elements_only(byte_strides: Strides, itemsize: int) -> Strides:
    _strides_from_bytes(tuple(map(abs, byte_strides)), itemsize)
    return tuple(stride // itemsize for stride in byte_strides)


def _positive_only(byte_strides: Strides, itemsize: int) -> Strides:
    if 0 in byte_strides:
        raise ValueError("a stride is not positive")
    return _strides_from_bytes(byte_strides, itemsize)


strides_from_bytes = Exercise(
    id="strides_from_bytes",
    oracle=_strides_from_bytes,
    cases=_strides_from_bytes_cases,
    contract=[Pure(), Raises(ValueError)],
    section=NUMPY,
    hints=[
        "How many elements fit into a step of 32 bytes, if each takes 8?",
        "Check every stride before you convert any. `%` tells you whether a division is exact.",
        "Raise if a stride is below 0 or leaves a remainder. Otherwise divide each with `//`.",
    ],
    mistakes=[
        Mistake(
            "negative-let-through",
            "raises",
            _whole_elements_only,
            "A negative stride can divide exactly, but torch cannot step backwards.",
        ),
        Mistake(
            "rounded-down",
            "raises",
            lambda byte_strides, itemsize: _strides_from_bytes(
                tuple(stride - stride % itemsize for stride in byte_strides), itemsize
            ),
            "A step that ends in the middle of a slot has no translation. Test the remainder "
            "before you divide.",
        ),
        Mistake(
            "zero-refused",
            "error",
            _positive_only,
            "A stride of 0 is legal: it reads the same slot again.",
        ),
        Mistake(
            "true-division",
            "type",
            lambda byte_strides, itemsize: tuple(
                map(float, _strides_from_bytes(byte_strides, itemsize))
            ),
            "`/` gives floats, and strides are integers. Use `//`.",
        ),
    ],
)


def _update_average(average: Grid, weights: Grid, decay: float) -> Grid:
    return Grid.of(average.shape, lambda *i: decay * average[i] + (1 - decay) * weights[i])


def _update_average_cases(draw: Draw) -> Arguments:
    shape = draw.sizes(draw.turn(2, 2, 1, 2, 3))
    yield draw.numbers(*shape), draw.numbers(*shape), draw.turn(0.75, 0.9, 0.875, 0.25)
    if draw.once:
        yield draw.numbers(2, 3), draw.numbers(2, 3), 0.999
        for decay in (0.0, 1.0):
            yield draw.numbers(2, 4), draw.numbers(2, 4), decay
        yield draw.given([[0.0] * 4] * 2, "float32"), draw.numbers(2, 4), 0.75
        yield draw.numbers(2, 4), draw.given([[0.0] * 4] * 2, "float32"), 0.75
        yield draw.numbers(), draw.numbers(), 0.75
        both = draw.numbers(2, 2, 3)
        yield both.then("[0]"), both.then("[1]"), 0.75


def _average_by_new_storage(average: Tensor, weights: Tensor, decay: float) -> Tensor:
    average.data = decay * average + (1 - decay) * weights
    return average


def _average_half_in_place(average: Tensor, weights: Tensor, decay: float) -> Tensor:
    average *= decay
    return average + (1 - decay) * weights


update_average_ = Exercise(
    id="update_average_",
    oracle=_update_average,
    cases=_update_average_cases,
    contract=[InPlace()],
    points=2,
    section=ALIASES,
    hints=[
        "Which of the three layers does `average = ...` change: name, tensor or storage?",
        "The caller sees only what is written into the storage that `average` had on the way in.",
        "Compute the same expression, and `copy_` it into `average`.",
    ],
    mistakes=[
        Mistake(
            "rebound-name",
            "in_place",
            lambda average, weights, decay: decay * average + (1 - decay) * weights,
            "The result is a new tensor, whatever name it has. The caller's tensor changes only if "
            "you write into it.",
        ),
        Mistake(
            "half-in-place",
            "in_place",
            _average_half_in_place,
            "The scaling was written into `average`, but the sum went to a new tensor.",
        ),
        Mistake(
            "storage-swapped",
            "untouched",
            _average_by_new_storage,
            "The answer moves the tensor to another storage. Its aliases stay on the old storage, "
            "with the old values.",
        ),
        Mistake(
            "scaled-the-weights",
            "untouched",
            lambda average, weights, decay: average.mul_(decay).add_(weights.mul_(1 - decay)),
            "An in-place operation on `weights` changes the model itself. Only `average` may be "
            "written to.",
        ),
    ],
)


def _compact_copy_cases(draw: Draw) -> Arguments:
    yield (draw.tensor(*draw.sizes(draw.turn(2, 2, 3, 2, 2, 1, 3))),)
    if draw.once:
        yield (draw.tensor(8).then("[5]"),)
        yield (draw.given([True, False, False, True], "bool").then("[1:]"),)
        yield (draw.tensor(2, 2, 3, 2).then(".permute(0, 3, 1, 2)"),)
        yield (draw.tensor(2, 2, 1, 3, 2).then(".permute(0, 4, 1, 2, 3)"),)
        yield (draw.tensor(),)
        # This has as many elements as its storage has slots, but it uses only half of the slots.
        yield (draw.tensor(8).then("[:4].expand(2, 4)"),)


compact_copy = Exercise(
    id="compact_copy",
    oracle=lambda x: Grid.of(x.shape, lambda *i: x[i]),
    cases=_compact_copy_cases,
    contract=[Fresh(), Packed(), Compact(), Exact()],
    points=2,
    section=PARENT,
    hints=[
        "You need a new storage every time, even when `x` looks tidy already.",
        "`clone()` gives you that. What strides does it give the clone of a transpose?",
        "`clone` takes a `memory_format`. Or make a new tensor, and `copy_` into it.",
    ],
    mistakes=[
        Mistake(
            "alias",
            "fresh",
            lambda x: x.detach(),
            "The result is `x` or an alias of it. `detach()` and `x[:]` never copy, and "
            "`contiguous()` does not when `x` is row-major already.",
        ),
        Mistake(
            "order-kept",
            "packed",
            lambda x: x.clone(),
            "`clone()` and `empty_like` keep the order in which the axes are stored, so the copy "
            "of a transpose is not row-major.",
            calls=["clone", "empty_like", "zeros_like"],
        ),
        Mistake(
            "dtype-forgotten",
            "dtype",
            lambda x: torch.empty(x.shape, device=x.device).copy_(x),
            "A new tensor has a default dtype unless you name one, and `copy_` converts to it.",
            calls=synonyms.NEW_TENSOR,
        ),
        Mistake(
            "device-forgotten",
            "device",
            lambda x: torch.empty(x.shape, dtype=x.dtype).copy_(x),
            "A new tensor is on the CPU unless you say otherwise, wherever `x` is.",
            calls=synonyms.NEW_TENSOR,
        ),
    ],
)


def _bytes_kept_alive(tensors: list[Grid]) -> int:
    total = 0
    for number, tensor in enumerate(tensors):
        if all(earlier.storage != tensor.storage for earlier in tensors[:number]):
            total += tensor.storage_size * bytes_of(str(tensor.dtype))
    return total


def _bytes_kept_alive_cases(draw: Draw) -> Arguments:
    shape = draw.sizes(2)
    x, twin, other = draw.tensor(*shape), draw.tensor(*shape), draw.tensor(5, dtype="int16")
    yield (
        draw.turn(
            [x.then("[0]")],
            [x, x.then("[-1]")],
            [x, twin],
            [x.then("[-1]"), other, x.then(".t()")],
            [other.then("[1:3]"), x, twin.then("[0, 0]"), x, other.then("[3:]")],
        ),
    )
    if draw.once:
        yield ([],)
        yield ([x.then("[:0]"), other.then("[0]")],)
        yield ([x.then(".view(torch.int16)[1]"), x, x.then(".view(torch.int32)")],)
        pair = draw.tensor(2)
        yield ([pair, pair.then(".detach()")],)
        yield ([draw.given([1, 2, 3]), draw.given([1, 2, 3])],)
        views = [x.then("[:1]"), x.then("[1, 1].expand(50)"), twin.then("[1:1]")]
        views += [other, other.then("[2:4].view(torch.int32)")]
        # The int32 view cannot reach the end of its storage, so it is never the only view of it.
        for first, second in itertools.permutations(views[:4], 2):
            yield ([first, second, first.then("[:1]")],)
        yield (views,)


def _storage_bytes(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes()


def _base_of(tensor: Tensor) -> Tensor:
    """No identity for a storage: after `detach()` there is no base, and no input has one."""
    return tensor if tensor._base is None else tensor._base


bytes_kept_alive = Exercise(
    id="bytes_kept_alive",
    oracle=_bytes_kept_alive,
    cases=_bytes_kept_alive_cases,
    contract=[LoopsAllowed()],
    points=2,
    section=PARENT,
    hints=[
        "There are two questions: how large is a tensor's storage, and have I met it before?",
        "Ask `untyped_storage()` both. The tensor's own `nbytes` and `data_ptr()` describe only "
        "its part.",
        "Fill a dictionary from each storage's pointer to its bytes, and add up the values.",
    ],
    mistakes=[
        Mistake(
            "told-apart-by-first-element",
            "values",
            lambda tensors: sum({t.data_ptr(): _storage_bytes(t) for t in tensors}.values()),
            "One storage was counted twice. Tensors on it can differ in `data_ptr()` and in `id`; "
            "what they have in common is the storage pointer.",
        ),
        Mistake(
            "counted-each-time",
            "values",
            lambda tensors: sum({id(_base_of(t)): _storage_bytes(t) for t in tensors}.values()),
            "Tensors that share a storage keep it alive once, not once each. Only the storage "
            "pointer is sure to show that they do: after `detach()`, not even `_base` does.",
        ),
        Mistake(
            "own-elements-only",
            "values",
            lambda tensors: sum(t.nbytes for t in tensors),
            "That counts only a tensor's own elements. What stays alive is its whole storage.",
        ),
        Mistake(
            "told-apart-by-size",
            "values",
            lambda tensors: sum(set(map(_storage_bytes, tensors))),
            "Two storages of the same size are still two storages.",
        ),
        Mistake(
            "told-apart-by-dtype",
            "values",
            lambda tensors: sum(
                {
                    (t.untyped_storage().data_ptr(), t.dtype): _storage_bytes(t) for t in tensors
                }.values()
            ),
            "One storage was counted once for each dtype. A storage is only bytes, and "
            "`view(dtype)` puts a tensor of another dtype on the same bytes.",
        ),
    ],
)


def _element_slots(shape: Shape, strides: Strides, offset: int) -> list[int]:
    return [_element_offset(strides, offset, index) for index in indices(shape)]


def _element_slots_cases(draw: Draw) -> Arguments:
    yield tuple(_some_layout(draw))
    if draw.once:
        yield (), (), 3
        yield (2, 2), (1, 2), 0
        yield (3, 2), (1, 1), 2
        yield (2, 1, 2, 2, 2), (1, 7, 16, 2, 5), 4
        yield (2, 3), (2, 2), 1
        yield (2, 3), (9_999_991, 300), 1000
        yield from map(tuple, small_layouts(45))


element_slots = Exercise(
    id="element_slots",
    oracle=_element_slots,
    cases=_element_slots_cases,
    contract=[Pure()],
    points=2,
    section=FORMULA,
    hints=[
        "You can already find the slot of one index. What is left is to list the indices.",
        "You cannot write one `for` for each axis, as you do not know how many there are. "
        "`itertools.product` nests loops for you, with the last one moving fastest.",
        "Apply the address formula to each index of `itertools.product(*map(range, shape))`.",
    ],
    mistakes=[
        Mistake(
            "offset-forgotten",
            "values",
            lambda shape, strides, offset: _element_slots(shape, strides, 0),
            "The first element is in slot `offset`, and all the others count from there.",
        ),
        Mistake(
            "storage-order",
            "values",
            lambda shape, strides, offset: sorted(_element_slots(shape, strides, offset)),
            "Those are the right slots in the order of the storage. Reading order follows the "
            "indices, and may jump back.",
        ),
        Mistake(
            "first-axis-fastest",
            "values",
            lambda shape, strides, offset: _element_slots(shape[::-1], strides[::-1], offset),
            "The slots are right, but the first index moves fastest. In reading order the last "
            "one does.",
        ),
    ],
)


def _shares_elements(a: Grid, b: Grid) -> bool:
    return a.storage == b.storage and any(slot in b.layout.slots() for slot in a.layout.slots())


# Pairs of views of one matrix: apart, interleaved, and meeting in a row or in a single element.
_PAIRS = (
    ("[:1]", "[1:]"),
    ("[:, ::2]", "[:, 1::2]"),
    ("[:2]", "[1:]"),
    ("[1]", "[:, 2]"),
    ("[:, :2]", "[:, 2:]"),
    ("[:2, :2]", "[1:, 1:]"),
    ("[1:, :1]", ".t()[1:]"),
)


def _shares_elements_cases(draw: Draw) -> Arguments:
    shape = tuple(size + 2 for size in draw.sizes(2))
    x = draw.tensor(*shape)
    first, second = map(x.then, draw.turn(*_PAIRS))
    yield first, second
    yield second, first
    if draw.once:
        line, cube = draw.tensor(12), draw.tensor(2, 3, 4)
        for a, b in (("[:4]", "[3:]"), ("[:4]", "[4:]"), ("[::2]", "[1::3]"), ("[:9:4]", "[1::5]")):
            yield line.then(a), line.then(b)
        yield line, line
        # Two storages on one piece of memory, as `from_numpy` makes of two slices of one array.
        yield from ((line.then("[::2]"), line.then(b).borrowed()) for b in ("[2::4]", "[1::2]"))
        yield from [(line.then("[3:3]"), line), (line, cube.then("[:0]"))]
        pair = draw.tensor(2)
        yield pair, pair.then(".detach()")
        yield line.then("[5]"), line.then("[1::2]")
        yield line.then("[::2]"), line.then("[5]")
        yield cube.then("[:, :, 1:]"), cube.then("[1, 2, :2]")
        yield cube.then("[:, 1:, 1::2]"), cube.then("[:, :, ::2]")
        yield draw.given([1, 2, 3]), draw.given([1, 2, 3])
        yield draw.tensor(2, 3), draw.tensor(4)
        zeros = draw.given([0, 0, 0, 0])
        yield zeros.then("[:2]"), zeros.then("[2:]")
        yield from [(line.then("[3:3]"), line.then("[3:3]")), (line, line.then("[3:3]"))]
        yield cube.then("[:, :0]"), cube.then("[:0]")
        # Every pair of these views is tried on one storage, and in the other order on two.
        wide = draw.tensor(24, dtype="int64")
        views = map(wide.then, ("[1:4]", "[2:9:3]", "[8].expand(2)", ".view(2, 3, 4).mT[:, 1:2]"))
        for view, other in itertools.permutations(views, 2):
            yield view.borrowed() if view.layout.offset > other.layout.offset else view, other


def _same_storage(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def _spans_meet(a: Tensor, b: Tensor) -> bool:
    first, second = Layout.of(a), Layout.of(b)
    return _same_storage(a, b) and first.offset < second.extent and second.offset < first.extent


def _meet_even_if_empty(a: Tensor, b: Tensor) -> bool:
    def addresses(t: Tensor) -> set[int]:
        layout = Layout(tuple(max(size, 1) for size in t.shape), t.stride())
        return {t.data_ptr() + slot * t.itemsize for slot in layout.slots()}

    return not addresses(a).isdisjoint(addresses(b))


shares_elements = Exercise(
    id="shares_elements",
    minutes=15,
    oracle=_shares_elements,
    cases=_shares_elements_cases,
    contract=[LoopsAllowed()],
    points=3,
    difficulty="hard",
    section=OVERLAP,
    hints=[
        "No comparison of one or two pointers settles it. Where is each element?",
        "An element's address is the storage pointer plus its slot times `element_size()`.",
        "Make a set of addresses for each tensor, from its `shape`, `stride()` and "
        "`storage_offset()`, and see whether the two sets meet.",
    ],
    mistakes=[
        Mistake(
            "empty-forgotten",
            "values",
            _meet_even_if_empty,
            "A tensor with a size of 0 has no elements, so it cannot share any.",
        ),
        Mistake(
            "spans-compared",
            "values",
            _spans_meet,
            "Each of these tensors begins before the other ends, but they interleave: one lies in "
            "the other's gaps.",
        ),
        Mistake(
            "storages-compared",
            "values",
            _same_storage,
            "These tensors are on one storage, but use different slots of it.",
        ),
        Mistake(
            "first-elements-compared",
            "values",
            lambda a, b: a.data_ptr() == b.data_ptr(),
            "These tensors begin at different addresses and meet further on. Every element counts: "
            "its slot is the offset plus each index times its stride.",
        ),
        Mistake(
            "storage-ignored",
            "values",
            lambda a, b: bool(set(Layout.of(a).slots()) & set(Layout.of(b).slots())),
            "These tensors are on different storages. Equal slot numbers, or equal values, do not "
            "make them share memory.",
        ),
        Mistake(
            "one-storage-required",
            "values",
            lambda a, b: (
                _same_storage(a, b) and bool(set(Layout.of(a).slots()) & set(Layout.of(b).slots()))
            ),
            "These tensors are on two storages that cover the same memory. Compare addresses, "
            "which mean the same in every storage.",
        ),
        Mistake(
            "bases-compared",
            "values",
            lambda a, b: _base_of(a) is _base_of(b) and _spans_meet(a, b),
            "These tensors do meet. Only addresses are sure to show that: after `detach()`, two "
            "tensors on one storage have no common `_base`.",
        ),
    ],
)


def _recover_layout(shape: Shape, slots: Sequence[int]) -> tuple[Strides, int] | None:
    # Strides exist if every step along an axis, from any element, has the same length.
    grid, strides = Grid(shape, slots), []
    for axis in range(len(shape)):
        steps = {
            grid[i] - grid[*i[:axis], i[axis] - 1, *i[axis + 1 :]]
            for i in indices(shape)
            if i[axis]
        }
        if len(steps) > 1 or min(steps, default=0) < 0:
            return None
        strides.append(steps.pop() if steps else ANY_INT)
    return tuple(strides), slots[0]


def _recover_layout_cases(draw: Draw) -> Arguments:
    layout = draw.tensor(*draw.sizes(draw.turn(2, 3, 1, 2, 2))).layout
    slots = layout.slots()
    yield layout.shape, slots
    yield layout.shape[::-1], slots
    moved = draw.turn(len(slots) - 1, len(slots) // 2, max(len(slots) - 2, 0))
    yield layout.shape, [slot + (position == moved) for position, slot in enumerate(slots)]
    if draw.once:
        yield (3,), [4, 2, 0]
        yield (2, 2), [2, 3, 0, 1]
        yield (2, 2), [1, 0, 3, 2]
        yield (2, 2), [3, 4, 4, 5]
        yield (2, 3), [0, 1, 2, 4, 6, 8]
        yield (2, 3), [0, 1, 2, 3, 5, 4]
        yield (3, 3), [0, 1, 2, 3, 9, 5, 6, 7, 8]
        yield (2, 1, 2, 2), [1, 9, 3, 11, 2, 10, 4, 12]
        yield (2, 2, 2), [2, 3, 0, 1, 6, 7, 4, 5]
        chance = random.Random(0)
        for number, layout in enumerate(small_layouts(22)):
            shape, slots = layout.shape, layout.slots()
            yield shape, slots
            # The same slots backwards along one axis, or with one slot changed.
            if number % 2:
                yield shape, _flipped(layout, chance.randrange(len(shape))).slots()
            else:
                moved = chance.randrange(len(slots))
                yield shape, [*slots[:moved], slots[moved] + 1, *slots[moved + 1 :]]


def _flipped(layout: Layout, axis: int) -> Layout:
    shape, strides, offset = layout
    backwards = (*strides[:axis], -strides[axis], *strides[axis + 1 :])
    return Layout(shape, backwards, offset + (shape[axis] - 1) * strides[axis])


def _first_steps(shape: Shape, slots: Sequence[int]) -> Layout:
    pairs = zip(shape, Layout.row_major(shape).strides, strict=True)
    return Layout(shape, tuple(slots[at] - slots[0] if n > 1 else 0 for n, at in pairs), slots[0])


def _recover_unverified(shape: Shape, slots: list[int]) -> Any:
    guess = _first_steps(shape, slots)
    return guess[1:] if min(guess.strides) >= 0 else None


def _recover_backwards_too(shape: Shape, slots: list[int]) -> Any:
    guess = _first_steps(shape, slots)
    return guess[1:] if guess.slots() == slots else None


def _recover_by_stepping_everywhere(shape: Shape, slots: list[int]) -> Any:
    guess = Layout(shape, tuple(slots[at] - slots[0] for at in Layout.row_major(shape).strides))
    return (guess.strides, slots[0]) if Layout.through(shape, slots) else None


def _recover_in_any_order(shape: Shape, slots: list[int]) -> Any:
    same_slots = sorted(_first_steps(shape, slots).slots()) == sorted(slots)
    return _recover_unverified(shape, slots) if same_slots else None


recover_layout = Exercise(
    id="recover_layout",
    oracle=_recover_layout,
    cases=_recover_layout_cases,
    contract=[Pure()],
    points=3,
    difficulty="expert",
    section=FORMULA,
    hints=[
        "Put the index (0, 0, ...) into the address formula. Then an index with a single 1.",
        "The element one step along an axis is at that axis's row-major stride in the list. An "
        "axis of size 1 has no such element.",
        "Those elements give the only possible strides. Refuse a negative one, then list the "
        "slots that your layout would have, and compare them all.",
    ],
    mistakes=[
        Mistake(
            "order-ignored",
            "values",
            _recover_in_any_order,
            "That layout uses the same slots, but in another order. Each element has to be in its "
            "own slot.",
        ),
        Mistake(
            "never-verified",
            "values",
            _recover_unverified,
            "The first step along each axis gives a candidate. It is the answer only if it also "
            "predicts every other slot.",
        ),
        Mistake(
            "steps-backwards",
            "values",
            _recover_backwards_too,
            "The formula fits, but only with a negative stride, and torch has none.",
        ),
        Mistake(
            "steps-along-size-one",
            "error",
            _recover_by_stepping_everywhere,
            "An axis of size 1 has no second element to measure a step with.",
        ),
    ],
)

predict_new_strides = Prediction(
    id="predict_new_strides",
    code="x = torch.zeros(3, 4, 5, dtype=torch.float64)",
    ask="x.stride(), x[1, 2, 3].storage_offset()",
    difficulty="warm-up",
    section=ROW_MAJOR,
    hints=[
        "Start with the last axis. How many elements does a step along each earlier one pass?",
        "The slot is each index times its stride, added up.",
    ],
    mistakes=[
        Guess("in-bytes", ((160, 40, 8), 264), "Those are bytes. Torch counts elements."),
        Guess("column-major", ((1, 3, 12), 43), "In torch the last index moves fastest."),
    ],
)

predict_pointers = Prediction(
    id="predict_pointers",
    code="""
        x = torch.zeros(5, 6, dtype=torch.int16)
        y = x[2:, 1:]  # starts at x[2, 1]
    """,
    ask="y.storage_offset(), y.data_ptr() - x.data_ptr(), y.untyped_storage().nbytes()",
    section=BYTES,
    hints=[
        "One of the three counts elements, and two count bytes. An int16 takes 2 bytes.",
        "Find the slot of `x[2, 1]`. Then ask whether slicing made a new storage.",
    ],
    mistakes=[
        Guess("own-bytes", (13, 26, 30), "That is `y.nbytes`. Whose storage is `y` on?"),
        Guess("pointer-in-elements", (13, 13, 60), "Pointers count bytes, not elements."),
        Guess("offset-in-bytes", (26, 26, 60), "An offset counts elements, not bytes."),
    ],
)

predict_aliases = Prediction(
    id="predict_aliases",
    code="""
        a = torch.tensor([1, 2, 3])
        b = a.detach()
        c = a[1:]
        c += 10
        b = b + 1
        c.copy_(torch.tensor([0, 0]))
    """,
    ask="a.tolist(), b.tolist(), c.tolist()",
    section=ALIASES,
    hints=[
        "Draw the storages. After each line, note which one each name leads to.",
        "`+=` and `copy_` write into a storage. `b = b + 1` makes a new one.",
    ],
    mistakes=[
        Guess(
            "detach-copies",
            ([1, 0, 0], [2, 3, 4], [0, 0]),
            "`detach()` copies nothing, so `b` sees what is written before it moves.",
        ),
        Guess(
            "sum-in-place",
            ([2, 0, 0], [2, 0, 0], [0, 0]),
            "`b = b + 1` computes a new tensor. It does not write into the old one.",
        ),
        Guess(
            "slice-copies",
            ([1, 2, 3], [2, 3, 4], [0, 0]),
            "A slice of a list is a copy, but a slice of a tensor is on the same storage.",
        ),
    ],
)

predict_clones = Prediction(
    id="predict_clones",
    code="""
        x = torch.zeros(4, 6)
        a = x[1:, 2:].clone()  # three rows, four columns
        b = x.t().clone()
    """,
    ask="a.stride(), a.storage_offset(), b.stride(), b.storage_offset()",
    difficulty="hard",
    section=PARENT,
    hints=[
        "A clone's storage has room for its elements and no more, so it can have no gaps.",
        "A clone keeps the order in which the axes are stored.",
    ],
    mistakes=[
        Guess("always-row-major", ((4, 1), 0, (4, 1), 0), "A clone is not always row-major."),
        Guess(
            "layout-kept",
            ((6, 1), 8, (1, 6), 0),
            "That layout would need more slots than the clone of the slice has elements.",
        ),
    ],
)

EXERCISES = (
    predict_new_strides,
    element_offset,
    row_major_strides,
    index_of_slot,
    predict_pointers,
    strides_from_bytes,
    predict_aliases,
    update_average_,
    compact_copy,
    predict_clones,
    bytes_kept_alive,
    element_slots,
    shares_elements,
    recover_layout,
)
