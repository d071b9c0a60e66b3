"""Exercises of chapter 3: contiguity."""

import itertools
import math
import random

import torch
from torch import Tensor

from stridewise.catalog import synonyms
from stridewise.catalog.small_layouts import small_layouts
from stridewise.checking import (
    ANY_INT,
    Arguments,
    Draw,
    Exact,
    Exercise,
    Grid,
    Guess,
    InPlace,
    Lazy,
    Mistake,
    Packed,
    Prediction,
    Pure,
    Raises,
    View,
)
from stridewise.layout import Layout, Shape, Strides, indices

HEADS = "03_contiguity#heads"
DEFINITION = "03_contiguity#definition"
MERGING = "03_contiguity#merging"
RULE = "03_contiguity#rule"
LAZY = "03_contiguity#lazy"
WRITES = "03_contiguity#writes"
INHERITING = "03_contiguity#inheriting"
CHANNELS_LAST = "03_contiguity#channels-last"

Runs = list[tuple[int, int]]


def _some_layout(draw: Draw) -> tuple[Shape, Strides]:
    return draw.tensor(*draw.sizes(draw.turn(2, 3, 3, 3, 3, 2, 3))).layout[:2]


def _pack_cases(draw: Draw) -> Arguments:
    yield (draw.tensor(*draw.sizes(draw.turn(2, 3, 3, 3, 2, 2, 2))),)
    if draw.once:
        yield (draw.tensor(8).then("[5]"),)
        yield (draw.tensor(8).then("[1::2]"),)
        yield (draw.tensor(2, 2, 3, 2).then(".permute(0, 3, 1, 2)"),)
        yield (draw.tensor(2, 2, 1, 3, 2).then(".permute(0, 4, 1, 2, 3)"),)
        # In each of these, only some of the strides show that a copy is needed.
        for view in (".transpose(0, 1)", ".transpose(1, 2)", "[:, 1:]"):
            yield (draw.tensor(2, 3, 2, 2).then(view),)
        yield (draw.tensor(12).then(".as_strided((3, 1, 4), (4, 0, 1))"),)


pack = Exercise(
    id="pack",
    oracle=lambda x: Grid.of(x.shape, lambda *i: x[i]),
    cases=_pack_cases,
    contract=[Packed(), Lazy(packed=True)],
    difficulty="warm-up",
    section=LAZY,
    hints=[
        "Of the chapter's lazy calls, which one promises something about the result's strides?",
        "`reshape` accepts any view, gaps and all. `clone` copies even when there is no need.",
        "The call is named after the property that you want.",
    ],
    mistakes=[
        Mistake(
            "always-copies",
            "lazy",
            lambda x: x.clone(memory_format=torch.contiguous_format),
            "`clone` copies even when `x` is row-major already.",
        ),
        Mistake(
            "flattened-and-back",
            "packed",
            lambda x: x.reshape(-1).view(x.shape),
            "`reshape` returns a view if the elements are evenly spaced, so the gaps remain.",
            calls=synonyms.REGROUPING,
        ),
        Mistake(
            "order-kept",
            "packed",
            lambda x: x if x.is_contiguous() else x.clone(),
            "A plain `clone()` closes gaps, but keeps the order in which the axes are stored.",
            calls=["clone"],
        ),
        Mistake(
            "nothing-done",
            "packed",
            lambda x: x.to(memory_format=torch.contiguous_format),
            "The strides are as they were. Not even `to(memory_format=...)` or a `reshape` to the "
            "same shape is sure to change them.",
        ),
    ],
)


def _flatten_features(x: Grid) -> Grid:
    places = list(indices(x.shape[1:]))
    return Grid.of([x.shape[0], len(places)], lambda n, i: x[n, *places[i]])


def _four_axes_with_gaps(draw: Draw) -> Arguments:
    """Yield tensors that are not contiguous, in which a size-1 axis or a stride of 0 may help."""
    for sizes in ((1, 3, 2, 4), (3, 1, 2, 4), (3, 2, 1, 4), (3, 4, 2, 1), (3, 4, 1, 1)):
        *outer, last = sizes
        yield (draw.tensor(*outer, 2 * last).then("[..., ::2]"),)
        yield (draw.tensor(*outer, last + 1).then("[..., 1:]"),)
    yield (draw.tensor(2, 3, 2, 4).then("[:, :1, :1, :1].expand(2, 3, 2, 4)"),)
    yield (draw.tensor(2, 3, 2, 4).then("[:1, :, :1, :1].expand(2, 3, 2, 4)"),)


def _image_cases(draw: Draw) -> Arguments:
    yield (draw.tensor(*draw.sizes(4)),)
    if draw.once:
        yield from _four_axes_with_gaps(draw)
        yield (draw.tensor(2, 4, 2, 3).then("[:, 1:3]"),)
        yield (draw.tensor(2, 2, 3, 4).then(".permute(0, 3, 1, 2)[:, 1:3]"),)


flatten_features = Exercise(
    id="flatten_features",
    oracle=_flatten_features,
    cases=_image_cases,
    contract=[Lazy()],
    difficulty="warm-up",
    section=CHANNELS_LAST,
    hints=[
        "Three axes have to merge. For some layouts they can, and for channels_last they cannot.",
        "You need a call that tries for a view and falls back on a copy, with nothing before it.",
        "`flatten` takes the axis to start from. Leave the batch axis out.",
    ],
    mistakes=[
        Mistake(
            "view-only",
            "error",
            lambda x: x.view(x.shape[0], -1),
            "`view` raises when C, H and W are not one run, as in channels_last or after a crop.",
        ),
        Mistake(
            "needless-contiguous",
            "lazy",
            lambda x: x.contiguous().view(x.shape[0], -1),
            "`contiguous()` copies if there is any gap, but `view` allows gaps between samples.",
        ),
        Mistake(
            "pixel-by-pixel",
            "values",
            lambda x: x.permute(0, 2, 3, 1).flatten(1),
            "That is the order H, W, C. Reading order is C, H, W, however `x` is stored.",
        ),
    ],
)


def _is_row_major(shape: Shape, strides: Strides) -> bool:
    slots = Layout(shape, strides).slots()
    return slots == list(range(len(slots)))


def _is_row_major_cases(draw: Draw) -> Arguments:
    yield _some_layout(draw)
    if draw.once:
        yield from (((), ()), ((4,), (1,)), ((4,), (2,)), ((4,), (0,)), ((1,), (5,)))
        yield from (((3, 1), (1, 3)), ((1, 4), (12, 1)), ((2, 1, 3), (3, 0, 1)))
        yield from (((2, 1, 3), (6, 3, 1)), ((3, 1), (4, 1)), ((3, 2), (1, 1)))
        yield from (((0, 3), (1, 4)), ((3, 0), (5, 2)), ((2, 0, 3), (3, 3, 1)))
        yield from (((2, 2, 3, 2), (12, 6, 2, 1)), ((2, 2, 3, 2), (24, 6, 2, 1)))
        yield from (((0,), (2,)), ((2, 3, 0), (0, 0, 0)), ((1, 0, 1), (4, 4, 4)))
        yield from (((2, 257), (257, 1)), ((2, 257), (1, 1)))
        for shape, strides, _ in small_layouts(30):
            yield shape, strides
        # These are row-major, except for the strides of the size-1 axes.
        for shape, strides, _ in small_layouts(18):
            rows = zip(shape, strides, Layout.row_major(shape).strides, strict=True)
            yield shape, tuple(free if size == 1 else fixed for size, free, fixed in rows)


def _is_gapless(shape: Shape, strides: Strides) -> bool:
    slots = sorted(Layout(shape, strides).slots())
    return slots == list(range(len(slots)))


def _has_falling_strides(shape: Shape, strides: Strides) -> bool:
    slots = Layout(shape, strides).slots()
    return all(a < b for a, b in itertools.pairwise(slots))


is_row_major = Exercise(
    id="is_row_major",
    oracle=_is_row_major,
    cases=_is_row_major_cases,
    contract=[Pure()],
    points=2,
    section=DEFINITION,
    hints=[
        "Compare each stride with the row-major one for its axis. When does it not matter?",
        "There are two exceptions: an axis of size 1, and a tensor with a size of 0 anywhere.",
        "Return early if a size is 0. Then go from the last axis to the first with a running "
        "product of the sizes, and compare only where the size is above 1.",
    ],
    mistakes=[
        Mistake(
            "empty-forgotten",
            "values",
            lambda shape, strides: 0 not in shape and _is_row_major(shape, strides),
            "A tensor with no elements is contiguous, whatever its strides.",
        ),
        Mistake(
            "size-one-compared",
            "values",
            lambda shape, strides: 0 in shape or strides == Layout.row_major(shape).strides,
            "No step is taken along an axis of size 1, so its stride may be anything.",
        ),
        Mistake(
            "order-ignored",
            "values",
            _is_gapless,
            "These elements leave no gaps, but they are not stored in reading order.",
        ),
        Mistake(
            "gaps-ignored",
            "values",
            _has_falling_strides,
            "These elements are stored in reading order, but with gaps between them.",
        ),
    ],
)


def _channels_last_strides(shape: Shape) -> Strides:
    batch, channels, height, width = shape
    stored = [(n, c, h, w) for n, h, w, c in indices((batch, height, width, channels))]
    one_step = (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)
    return tuple(stored.index(index) if index in stored else ANY_INT for index in one_step)


def _channels_last_cases(draw: Draw) -> Arguments:
    yield (draw.sizes(4),)
    if draw.once:
        yield from ((shape,) for shape in itertools.product((2, 1), (3, 1), (5, 1), (4, 1)))
        yield ((2, 257, 2, 2),)


channels_last_strides = Exercise(
    id="channels_last_strides",
    oracle=_channels_last_strides,
    cases=_channels_last_cases,
    contract=[Pure()],
    difficulty="warm-up",
    section=CHANNELS_LAST,
    hints=[
        "In which order are the axes stored, from the slowest to the fastest?",
        "Work out the row-major strides of (N, H, W, C).",
        "A channel is one slot on, a column C slots, a row W columns, and an image H rows. List "
        "them in the order N, C, H, W.",
    ],
    mistakes=[
        Mistake(
            "listed-as-stored",
            "values",
            lambda shape: Layout.row_major((shape[0], *shape[2:], shape[1])).strides,
            "Those are the right numbers, in the order N, H, W, C. The shape is still "
            "(N, C, H, W), and each stride stays beside its own axis.",
        ),
        Mistake(
            "height-and-width-swapped",
            "values",
            lambda shape: (math.prod(shape[1:]), 1, shape[1], shape[1] * shape[2]),
            "Only the channels move. The pixels are still stored row by row.",
        ),
        Mistake(
            "pixels-one-slot-wide",
            "values",
            lambda shape: (math.prod(shape[1:]), 1, shape[3], shape[1]),
            "A row has W pixels, and each of them takes C slots.",
        ),
    ],
)


def _merge_heads(x: Grid) -> Grid:
    batch, heads, tokens, d = x.shape
    return Grid.of([batch, tokens, heads * d], lambda b, t, i: x[b, i // d, t, i % d])


def _merge_heads_cases(draw: Draw) -> Arguments:
    yield (draw.tensor(*draw.sizes(4)),)
    if draw.once:
        # Heads split from half of a fused projection: they merge, though they are not contiguous.
        yield (draw.tensor(2, 3, 4, 2).then("[:, :, 2:].transpose(1, 2)"),)
        yield (draw.tensor(2, 3, 2, 4).then("[..., ::2].transpose(1, 2)"),)
        yield from _four_axes_with_gaps(draw)


merge_heads = Exercise(
    id="merge_heads",
    oracle=_merge_heads,
    cases=_merge_heads_cases,
    contract=[Lazy()],
    points=2,
    section=HEADS,
    hints=[
        "Splitting was a cut and then a move. Undo them in the opposite order.",
        "Only neighbouring axes can merge, so first get (B, T, H, d).",
        "Swap axes 1 and 2, then `reshape` or `flatten` the last two. Add no `contiguous()`.",
    ],
    mistakes=[
        Mistake(
            "not-moved-back",
            "values",
            lambda x: x.reshape(x.shape[0], x.shape[2], -1),
            "Without moving the heads behind the tokens first, a row is filled with several "
            "tokens of one head.",
        ),
        Mistake(
            "heads-interleaved",
            "values",
            lambda x: x.permute(0, 2, 3, 1).flatten(2),
            "Merging (d, H) takes a feature from each head in turn. The head is the outer axis.",
        ),
        Mistake(
            "view-only",
            "error",
            lambda x: x.transpose(1, 2).view(x.shape[0], x.shape[2], -1),
            "H and d merge only if a token's heads lie side by side. Otherwise it takes a copy.",
        ),
        Mistake(
            "needless-contiguous",
            "lazy",
            lambda x: x.transpose(1, 2).contiguous().view(x.shape[0], x.shape[2], -1),
            "`contiguous()` copies unless all four axes are one run, and only H and d need be.",
        ),
        Mistake(
            "concatenated",
            "lazy",
            lambda x: torch.cat(x.unbind(1), -1),
            "`cat` always copies, even heads that already lie side by side.",
        ),
    ],
)


def _pixel_rows(x: Grid) -> Grid:
    batch, channels, height, width = x.shape
    pixels = list(indices((batch, height, width)))
    return Grid.of([len(pixels), channels], lambda p, c: x[pixels[p][0], c, *pixels[p][1:]])


pixel_rows = Exercise(
    id="pixel_rows",
    oracle=_pixel_rows,
    cases=_image_cases,
    contract=[Lazy()],
    points=2,
    section=CHANNELS_LAST,
    hints=[
        "N, H and W have to merge, and C stands between them.",
        "Move first, merge afterwards, and merge only once: each lazy call may copy.",
        "Permute to (N, H, W, C), then `reshape` to (-1, C).",
    ],
    mistakes=[
        Mistake(
            "not-moved",
            "values",
            lambda x: x.reshape(-1, x.shape[1]),
            "`reshape` keeps the reading order, so a row holds C neighbouring pixels of one "
            "channel. Move the channels to the end first.",
        ),
        Mistake(
            "swapped-not-moved",
            "values",
            lambda x: x.transpose(1, 3).reshape(-1, x.shape[1]),
            "Swapping C with W gives (N, W, H, C), which lists the pixels column by column.",
        ),
        Mistake(
            "needless-contiguous",
            "lazy",
            lambda x: x.permute(0, 2, 3, 1).contiguous().view(-1, x.shape[1]),
            "Only N, H and W have to be one run. `contiguous()` copies unless C is part of it too.",
        ),
        Mistake(
            "merged-twice",
            "lazy",
            lambda x: x.flatten(2).transpose(1, 2).flatten(0, 1),
            "Each of two merges can copy. Move the axes first, and merge all three at once.",
        ),
    ],
)


def _zero_every(x: Grid, k: int) -> Grid:
    return Grid(x.shape, [value if n % k else 0 for n, value in enumerate(x.values)])


def _zero_every_cases(draw: Draw) -> Arguments:
    yield draw.tensor(*draw.sizes(draw.turn(3, 2, 2, 2, 2, 1, 2))), draw.turn(5, 2, 3, 4)
    if draw.once:
        for k in (1, 2, 3, 5, 6, 7, 258):
            yield draw.tensor(3, 2).then(".t()"), k
        yield draw.tensor(2, 2, 3, 2).then(".permute(0, 3, 1, 2)"), 5


def _zero_through_reshape(x: Tensor, k: int) -> Tensor:
    x.reshape(-1)[::k] = 0
    return x


def _zero_through_view(x: Tensor, k: int) -> Tensor:
    x.view(-1)[::k] = 0
    return x


def _zero_and_copy_back(x: Tensor, k: int) -> Tensor:
    return x.copy_(_zero_through_view(x.reshape(-1), k).view(x.shape))


def _zero_in_each_row(x: Tensor, k: int) -> Tensor:
    x[..., ::k] = 0
    return x


def _zero_by_mask_on_the_cpu(x: Tensor, k: int) -> Tensor:
    return x.masked_fill_(torch.arange(x.numel()).view(x.shape) % k == 0, 0)


zero_every_ = Exercise(
    id="zero_every_",
    oracle=_zero_every,
    cases=_zero_every_cases,
    contract=[InPlace(), Exact()],
    points=2,
    section=WRITES,
    hints=[
        "For a transpose, no flat view exists. Where do the zeros go?",
        "Writing to a copy is fine, if the copy then finds its way back into `x`.",
        "Make a row-major clone, zero every `k`-th element of its flat view, and `copy_` the "
        "clone into `x`.",
    ],
    mistakes=[
        Mistake(
            "write-lost",
            "values",
            _zero_through_reshape,
            "`x` has not changed, so the zeros went to a copy. Flattening this layout makes one, "
            "and so does `contiguous()`.",
        ),
        Mistake(
            "view-only",
            "error",
            _zero_through_view,
            "`view` does not lose the write, but this layout has no flat view. Nor has its plain "
            "`clone()`, if the axes are stored in another order.",
        ),
        Mistake(
            "copied-onto-itself",
            "error",
            _zero_and_copy_back,
            "Nearly. Here the flat tensor is a view, so `x` is copied onto its own slots. Torch "
            "refuses that if the strides differ, even on a size-1 axis. Work on a clone.",
        ),
        Mistake(
            "returns-the-copy",
            "in_place",
            lambda x, k: _zero_through_view(x.contiguous(), k),
            "The result is right, but it is a copy. The caller's tensor needs the zeros too.",
        ),
        Mistake(
            "restarts-in-each-row",
            "values",
            _zero_in_each_row,
            "The count runs on from one row into the next. It does not start again.",
        ),
        Mistake(
            "mask-without-device",
            "device",
            _zero_by_mask_on_the_cpu,
            "A tensor of your own, such as a mask, has to be made on the device of `x`.",
            calls=synonyms.NEW_TENSOR,
        ),
    ],
)


def _find_runs(shape: Shape, strides: Strides) -> Runs:
    # The innermost run is the longest evenly spaced stretch at the start of the reading order.
    slots, runs = Layout(shape, strides).slots(), []
    while len(slots) > 1:
        size, stride = 1, slots[1]
        while size < len(slots) and slots[size] == size * stride:
            size += 1
        runs.append((size, stride))
        slots = slots[::size]
    return runs[::-1]


def _find_runs_cases(draw: Draw) -> Arguments:
    yield _some_layout(draw)
    if draw.once:
        yield from (((), ()), ((1, 1), (4, 2)), ((4,), (3,)), ((2, 3), (0, 0)))
        yield from (((2, 1, 3), (3, 7, 1)), ((2, 1, 3), (6, 3, 1)), ((3, 2), (1, 1)))
        yield from (((2, 3, 2, 2), (3, 1, 12, 6)), ((2, 2, 3, 2), (24, 12, 4, 2)))
        yield (2, 3), (7, 2)
        yield from (((2, 3), (900, 300)), ((2, 3), (9_000_001, 3_000_000)))
        yield from (layout[:2] for layout in small_layouts(55))


def _runs_with_size_one(shape: Shape, strides: Strides) -> Runs:
    runs: Runs = []
    for size, stride in zip(shape, strides, strict=True):
        joins = runs and runs[-1][1] == size * stride
        runs.append((size * (runs.pop()[0] if joins else 1), stride))
    return [run for run in runs if run[0] > 1]


def _runs_with_outer_strides(shape: Shape, strides: Strides) -> Runs:
    outer, runs = iter(zip(shape, strides, strict=True)), []
    for size, _ in _find_runs(shape, strides):
        sizes, stride = next(axis for axis in outer if axis[0] > 1)
        while sizes < size:
            sizes *= next(outer)[0]
        runs.append((size, stride))
    return runs


def _rounded_strides(shape: Shape, strides: Strides) -> Strides:
    """The strides as a merge rule sees them if it tests `outer // inner == size`."""
    rounded = list(strides)
    for axis in reversed(range(1, len(shape))):
        if strides[axis] and strides[axis - 1] // strides[axis] == shape[axis]:
            rounded[axis - 1] = shape[axis] * strides[axis]
    return tuple(rounded)


find_runs = Exercise(
    id="find_runs",
    oracle=_find_runs,
    cases=_find_runs_cases,
    contract=[Pure()],
    points=2,
    section=MERGING,
    hints=[
        "Go through the axes once. Each is dropped, joins the run before it, or starts a new one.",
        "An axis joins when the run's stride equals the axis's size times its stride. Which of the "
        "two strides does the longer run have?",
        "Skip an axis of size 1 before you test anything. On a join, multiply the sizes and keep "
        "the inner stride.",
    ],
    mistakes=[
        Mistake(
            "size-one-breaks-a-run",
            "values",
            _runs_with_size_one,
            "An axis of size 1 may have any stride, so it must not keep its neighbours apart. Drop "
            "it before you merge.",
        ),
        Mistake(
            "outer-stride-kept",
            "values",
            _runs_with_outer_strides,
            "From one element of a run to the next is a step of its innermost axis.",
        ),
        Mistake(
            "innermost-first",
            "values",
            lambda shape, strides: _find_runs(shape, strides)[::-1],
            "The runs are right, but the outermost has to come first.",
        ),
        Mistake(
            "rounded-down",
            "values",
            lambda shape, strides: _find_runs(shape, _rounded_strides(shape, strides)),
            "These axes nearly merge, but the outer stride has to be exactly the inner size times "
            "the inner stride.",
        ),
    ],
)


def _view_strides(shape: Shape, strides: Strides, new_shape: Shape) -> Strides | None:
    # A view keeps the reading order, so it has to pass through the same slots.
    view = Layout.through(new_shape, Layout(shape, strides).slots())
    if view is None:
        return None
    return tuple(s if size > 1 else ANY_INT for size, s in zip(*view[:2], strict=True))


_REGROUPINGS = (
    ((), (), (1, 1)),
    ((1, 1), (5, 7), ()),
    ((6,), (2,), (2, 1, 3)),
    ((6, 4), (1, 6), (2, 3, 4)),
    ((6, 4), (1, 6), (3, 8)),
    ((6, 4), (1, 6), (2, 6, 2)),
    ((4, 2), (4, 1), (2, 4)),
    ((4, 6), (12, 2), (3, 8)),
    ((2, 3, 4), (24, 8, 1), (3, 2, 2, 2)),
    ((2, 3, 4), (24, 8, 1), (4, 6)),
    ((2, 1, 3), (3, 7, 1), (6,)),
    ((2, 1, 3), (6, 3, 1), (6,)),
    ((3, 2, 1), (2, 1, 9), (2, 3)),
    ((2, 3), (1, 2), (1, 2, 1, 3, 1)),
    ((2, 3), (0, 0), (3, 2)),
    ((3, 2), (1, 1), (6,)),
    ((2, 3), (7, 2), (6,)),
    ((2, 3, 2, 2), (3, 1, 12, 6), (3, 2, 4)),
    ((2, 3), (900, 300), (6,)),
    ((3, 2, 1), (4, 2, 1), (2, 3)),
    ((2, 3, 2, 2), (40, 10, 2, 1), (2, 3, 4)),
)


def _view_strides_cases(draw: Draw) -> Arguments:
    shape, strides = _some_layout(draw)
    yield shape, strides, (math.prod(shape[:-1]), shape[-1])
    yield shape, strides, draw.turn((math.prod(shape),), (shape[0], math.prod(shape[1:])))
    if draw.once:
        yield from _REGROUPINGS
        chance = random.Random(0)
        for shape, strides, _ in small_layouts(36):
            yield shape, strides, _regrouped(shape, chance)


def _regrouped(shape: Shape, chance: random.Random) -> Shape:
    """Return a shape with as many elements, in which some axes are cut, merged, swapped or new."""
    sizes = [part for size in shape for part in ((2, 2) if size == 4 else (size,)) if part > 1]
    if len(sizes) > 1 and chance.random() < 0.3:
        at = chance.randrange(len(sizes) - 1)
        sizes[at], sizes[at + 1] = sizes[at + 1], sizes[at]
    new_shape: list[int] = []
    for size in sizes:
        merges = new_shape and chance.random() < 0.4
        new_shape.append(size * new_shape.pop() if merges else size)
    if chance.random() < 0.4:
        new_shape.insert(chance.randint(0, len(new_shape)), 1)
    return tuple(new_shape)


def _view_if_contiguous(shape: Shape, strides: Strides, new_shape: Shape) -> Strides | None:
    return Layout.row_major(new_shape).strides if _is_row_major(shape, strides) else None


def _view_with_size_one(shape: Shape, strides: Strides, new_shape: Shape) -> Strides | None:
    ends = set(itertools.accumulate(new_shape, lambda a, b: a * b))
    runs = _runs_with_size_one(shape, strides)
    if any(math.prod(size for size, _ in runs[:n]) not in ends for n in range(1, len(runs))):
        return None
    view = Layout.through(new_shape, Layout(shape, strides).slots())
    return view and view.strides


def _view_with_packed_strides(shape: Shape, strides: Strides, new_shape: Shape) -> Strides | None:
    possible = _view_strides(shape, strides, new_shape) is not None
    return Layout.row_major(new_shape).strides if possible else None


def _view_with_rounded_strides(shape: Shape, strides: Strides, new_shape: Shape) -> Strides | None:
    view = Layout.through(new_shape, Layout(shape, _rounded_strides(shape, strides)).slots())
    return view and view.strides


view_strides = Exercise(
    id="view_strides",
    minutes=30,
    oracle=_view_strides,
    cases=_view_strides_cases,
    contract=[Pure()],
    points=3,
    difficulty="hard",
    section=RULE,
    hints=[
        "Find the runs first. The new sizes must fall into groups, one group for each run.",
        "Work from the last new axis and the last run. An axis gets the run's stride times the "
        "sizes that the run has already given away.",
        "Keep what is left of the current run. When that is 1, the next size above 1 opens the "
        "next run. When a size does not divide it, return `None`.",
    ],
    mistakes=[
        Mistake(
            "size-one-breaks-a-run",
            "values",
            _view_with_size_one,
            "This view exists. An axis of size 1 does not keep its neighbours from merging, "
            "whatever its stride.",
        ),
        Mistake(
            "contiguous-only",
            "values",
            _view_if_contiguous,
            "This view exists, although the tensor is not contiguous: no new axis reaches across "
            "two runs.",
        ),
        Mistake(
            "packed-strides",
            "values",
            _view_with_packed_strides,
            "Those are row-major strides. A view's are multiples of its runs' strides.",
        ),
        Mistake(
            "rounded-down",
            "values",
            _view_with_rounded_strides,
            "No such view exists. Two axes merge only if the outer stride is exactly the inner "
            "size times the inner stride.",
        ),
    ],
)


def _flat_alias(x: Grid) -> Grid:
    slots = x.layout.slots()
    block = range(min(slots), min(slots) + len(slots))
    if sorted(slots) != list(block):
        raise ValueError("the elements do not fill consecutive slots, one to a slot")
    held = dict(zip(slots, x.values, strict=True))
    return Grid([len(block)], [held[slot] for slot in block])


def _flat_alias_cases(draw: Draw) -> Arguments:
    x = draw.tensor(*draw.sizes(3))
    yield (x.then(draw.turn(".permute(2, 0, 1)", "", ".permute(1, 2, 0)", ".mT")),)
    if draw.once:
        line = draw.tensor(12)
        yield (line.then("[2:7]"),)
        yield (line.then("[::2]"),)
        yield (line.then("[2:8].view(2, 3).t()"),)
        yield (line.then(".view(3, 4)[::3].t()"),)
        yield (line.then(".view(3, 4)[1:2, :3]"),)
        # As many elements as slots from the first to the last, yet with gaps.
        yield (line.then("[:4:3].expand(2, 2)"),)
        yield (line.then(".as_strided((2, 2, 2), (5, 1, 1))"),)
        # As many elements as the storage has slots, but only half of the slots are used.
        yield (line.then("[:6].expand(2, 6)"),)
        # The stride of a size-1 axis does not matter.
        yield (line.then("[3::20]"),)
        yield (line.then(".as_strided((3, 1, 4), (1, 0, 3))"),)
        # A long storage puts these after the cases above, which are easier to read.
        storage = draw.tensor(100)
        for shape, strides, _ in small_layouts(40):
            if Layout(shape, strides, 2).extent <= 100:
                yield (storage.then(f".as_strided({shape}, {strides}, 2)"),)


def _by_stride(x: Tensor) -> list[int]:
    return sorted(range(x.ndim), key=x.stride, reverse=True)


def _flat_if_contiguous(x: Tensor) -> Tensor:
    if not x.is_contiguous():
        raise ValueError("x is not contiguous")
    return x.view(-1)


def _flat_by_span(x: Tensor) -> Tensor:
    if Layout.of(x).extent - Layout.of(x).offset != x.numel():
        raise ValueError("x has gaps")
    return x.as_strided((x.numel(),), (1,))


def _flat_with_size_one_compared(x: Tensor) -> Tensor:
    ordered = x.permute(_by_stride(x))
    if ordered.stride() != Layout.row_major(ordered.shape).strides:
        raise ValueError("x has gaps")
    return ordered.view(-1)


def _flat_in_reading_order(x: Tensor) -> Tensor:
    _flat_if_contiguous(x.permute(_by_stride(x)))
    return x.reshape(-1)


flat_alias = Exercise(
    id="flat_alias",
    oracle=_flat_alias,
    cases=_flat_alias_cases,
    contract=[View(), Raises(ValueError)],
    points=3,
    difficulty="expert",
    section=DEFINITION,
    hints=[
        "Contiguous means no gaps and the right order. Which of the two can a view put right?",
        "The strides say in which order the axes are stored: the longest stride is outermost.",
        "`permute` the axes into the order of falling strides. Either that is contiguous, or you "
        "raise.",
    ],
    mistakes=[
        Mistake(
            "span-only",
            "raises",
            _flat_by_span,
            "From its first slot to its last, this tensor spans as many slots as it has elements. "
            "But it uses some twice and others never.",
        ),
        Mistake(
            "never-checked",
            "raises",
            lambda x: x.permute(_by_stride(x)).reshape(-1),
            "These elements leave gaps or share slots, and no order of the axes fixes that. Test "
            "for it, and raise.",
        ),
        Mistake(
            "size-one-compared",
            "error",
            _flat_with_size_one_compared,
            "These elements do fill a block. No step is taken along an axis of size 1, so its "
            "stride may be anything. Leave such axes out of your test.",
        ),
        Mistake(
            "reading-order",
            "values",
            _flat_in_reading_order,
            "That is the reading order of `x`, which takes a copy. The task asks for the order of "
            "the storage.",
        ),
    ],
)

predict_contiguous = Prediction(
    id="predict_contiguous",
    code="""
        x = torch.zeros(2, 3, 4)
        tensors = [x[1], x[:, 1], x[:1, 1:], x[0].t(), x[:1].transpose(0, 1), x[1, :, :1]]
    """,
    ask="[t.is_contiguous() for t in tensors]",
    section=DEFINITION,
    hints=[
        "Write down each shape with its strides, and cross out the axes of size 1.",
        "What is left must have row-major strides. The offset plays no part.",
    ],
    mistakes=[
        Guess(
            "transposes-never",
            [True, False, True, False, False, False],
            "Not every transpose changes the reading order. Look at the sizes of the two axes.",
        ),
        Guess(
            "last-stride-is-enough",
            [True, False, True, False, True, True],
            "A last stride of 1 says nothing when that axis has size 1. Which axis takes steps?",
        ),
    ],
)

predict_reshapes = Prediction(
    id="predict_reshapes",
    code="""
        x = torch.zeros(2, 3, 4).permute(2, 0, 1)
        results = [
            x.flatten(1),
            x.flatten(0, 1),
            x.reshape(6, 4),
            x.reshape(2, 2, 3, 2),
            x.contiguous(),
        ]
    """,
    ask="[sharing(x, result) for result in results]",
    section=LAZY,
    hints=[
        "Find the shape and strides of `x`, and from them its runs.",
        "A reshape is a view if the new sizes fall into one group for each run, in order.",
    ],
    mistakes=[
        Guess(
            "not-contiguous-so-copied",
            ["copy"] * 5,
            "`x` is not contiguous, but two of its axes still satisfy the merge rule.",
        ),
        Guess(
            "only-plain-merges",
            ["view", "copy", "copy", "copy", "copy"],
            "A run can be regrouped in any way, not only merged.",
        ),
    ],
)

predict_inherited = Prediction(
    id="predict_inherited",
    code="""
        x = torch.zeros(4, 5, 6)[..., :3].permute(2, 0, 1)
        y = x * 2
        z = y.view(3, 20)
    """,
    ask="y.stride(), z.stride()",
    difficulty="hard",
    section=INHERITING,
    hints=[
        "`y` has a storage of its own, without gaps. In which order does it store its axes?",
        "The axis with the shortest stride in `x` has stride 1 in `y`. Then use the merge rule.",
    ],
    mistakes=[
        Guess("row-major", ((20, 5, 1), (20, 1)), "A new result need not be row-major."),
        Guess("gaps-kept", ((1, 30, 6), (1, 6)), "A result inherits the order, not the gaps."),
        Guess(
            "needs-contiguous", "raises", "Which axes does this `view` have to merge? Test them."
        ),
    ],
)

predict_regroup = Prediction(
    id="predict_regroup",
    code="""
        x = torch.zeros(4, 5, 6)[:, 1:4, 1::2]
        y = x.view(2, 2, 9)
    """,
    ask="y.stride(), y.storage_offset()",
    section=RULE,
    hints=[
        "Find the layout of `x`, then test each pair of neighbours with the merge rule.",
        "If the view exists, each group of new axes is row-major times the stride of its run.",
    ],
    mistakes=[
        Guess("needs-contiguous", "raises", "Gaps alone do not stop a merge, if they are even."),
        Guess("packed-strides", ((18, 9, 1), 7), "A view still steps through the old storage."),
    ],
)

EXERCISES = (
    predict_contiguous,
    pack,
    flatten_features,
    is_row_major,
    predict_reshapes,
    channels_last_strides,
    merge_heads,
    predict_inherited,
    pixel_rows,
    zero_every_,
    find_runs,
    predict_regroup,
    view_strides,
    flat_alias,
)
