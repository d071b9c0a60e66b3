"""Exercises of chapter 9: as_strided."""

import itertools
import math
import random
from collections.abc import Iterator

import torch
from torch import Tensor

from stridewise.checking import (
    Arguments,
    Draw,
    Exercise,
    Grid,
    Guess,
    Input,
    Lazy,
    Mistake,
    Only,
    Prediction,
    Pure,
    Raises,
    View,
)
from stridewise.layout import Layout

BY_HAND = "09_as_strided#by-hand"
OFFSET = "09_as_strided#offset"
BOUNDS = "09_as_strided#bounds"
OVERLAP = "09_as_strided#overlap"
BANDS = "09_as_strided#bands"
DILATED = "09_as_strided#dilated"
SHIFT = "09_as_strided#shift"
WRAPPER = "09_as_strided#wrapper"

Integers = tuple[int, ...]

_STRIDED_VIEW = (View(), Only("as_strided"))


def _matrices(draw: Draw, rows: int, columns: int) -> Iterator[Input]:
    """Yield a contiguous matrix, and then matrices in layouts that no variant has.

    The first is the smallest, so that a bug that does not depend on the layout is shown on it.
    """
    yield draw.tensor(rows, columns)
    # The strides are equal, then both 0, and then those of a column-major matrix with gaps.
    yield draw.tensor(3 * (rows + columns)).then(f"[3::3].unfold(0, {columns}, 1)")
    yield draw.tensor(100).then(f"[2].expand({rows}, {columns})")
    yield draw.tensor(columns + 1, rows + 2).then(".t()[1:-1, 1:]")


def _strided_transpose_cases(draw: Draw) -> Arguments:
    x = draw.tensor(*draw.sizes(2))
    yield from [(x,), (x.then("[-1:]"),), (x.then("[:, -1:]"),)]
    if draw.once:
        yield from ((x,) for x in _matrices(draw, 3, 4))
        yield (draw.tensor(100).then("[:3].expand(3, 3)"),)
        yield (draw.tensor(8).then(".unfold(0, 4, 2)"),)


strided_transpose = Exercise(
    id="strided_transpose",
    oracle=lambda x: Grid.of(x.shape[::-1], lambda j, i: x[i, j]),
    cases=_strided_transpose_cases,
    contract=_STRIDED_VIEW,
    difficulty="warm-up",
    section=BY_HAND,
    hints=[
        "A transpose changes no address. What does it do to the sizes, and to the strides?",
        "Ask `x.stride()` for the strides. You cannot work them out from the shape.",
        "Pass both sizes and both strides in reverse order, and leave the offset out.",
    ],
    mistakes=[
        Mistake(
            "assumes-row-major",
            "values",
            lambda x: x.as_strided(x.shape[::-1], (1, x.shape[1])),
            "Those strides fit a contiguous matrix only. Start from `x.stride()`.",
        ),
        Mistake(
            "offset-zero",
            "values",
            lambda x: x.as_strided(x.shape[::-1], x.stride()[::-1], 0),
            "An offset of 0 is the start of the storage, and `x` may start later.",
        ),
        Mistake("built-in", "only", lambda x: x.t(), "Write out the numbers that `t()` chooses."),
    ],
)


def _strided_crop_cases(draw: Draw) -> Arguments:
    h, w = draw.sizes(2)
    top, left, below, beside = draw.turn(
        (1, 2, 0, 0),
        (0, 1, 1, 0),
        (2, 0, 0, 1),
        (1, 1, 1, 1),
        (2, 1, 0, 0),
        (1, 2, 1, 0),
        (0, 0, 0, 0),
    )
    x = draw.tensor(top + h + below, left + w + beside)
    yield x, top, left, h, w
    yield x, top, left, *draw.turn((1, w), (h, 1))
    if draw.once:
        # On each axis, the crop is the whole, the start, the middle or the last element.
        plain, turned = draw.tensor(6, 4), draw.tensor(5, 7).then(".t()[1:, 1:]")
        down, across = ((0, 6), (0, 2), (2, 3), (5, 1)), ((0, 4), (0, 3), (1, 2), (3, 1))
        for (top, h), (left, w) in itertools.product(down, across):
            yield from ((x, top, left, h, w) for x in (plain, turned))
        for x in _matrices(draw, 3, 4):
            yield from [(x, 1, 1, 2, 3), (x, 1, 0, 2, 4)]


strided_crop = Exercise(
    id="strided_crop",
    oracle=lambda x, top, left, h, w: Grid.of([h, w], lambda i, j: x[top + i, left + j]),
    cases=_strided_crop_cases,
    contract=_STRIDED_VIEW,
    points=2,
    section=OFFSET,
    hints=[
        "The broken code makes two assumptions about `x`. Which fails for `x[1:]`, and which for "
        "`x.t()`?",
        "It assumes that `x` starts in slot 0, and that its strides are (columns, 1).",
        "Keep the strides of `x`. The offset is the slot of `x[top, left]`, by the whole address "
        "formula, which begins with `x.storage_offset()`.",
    ],
    mistakes=[
        Mistake(
            "both-assumptions",
            "values",
            lambda x, top, left, h, w: x.as_strided(
                (h, w), (x.shape[1], 1), top * x.shape[1] + left
            ),
            "This takes `x` for a contiguous matrix at the start of its storage.",
        ),
        Mistake(
            "relative-offset",
            "values",
            lambda x, top, left, h, w: x.as_strided(
                (h, w), x.stride(), top * x.stride(0) + left * x.stride(1)
            ),
            "The offset that you pass replaces the offset of `x`. Add `x.storage_offset()`.",
        ),
        Mistake(
            "unit-column-stride",
            "values",
            lambda x, top, left, h, w: x.as_strided(
                (h, w), x.stride(), x.storage_offset() + top * x.stride(0) + left
            ),
            "One column along is `x.stride(1)` slots, which need not be 1.",
        ),
    ],
)


def _strided_diagonal(x: Grid, k: int) -> Grid:
    rows = [i for i in range(x.shape[0]) if 0 <= i + k < x.shape[1]]
    return Grid.of([len(rows)], lambda n: x[rows[n], rows[n] + k])


def _strided_diagonal_cases(draw: Draw) -> Arguments:
    rows, columns = draw.sizes(2)
    x = draw.tensor(rows, columns)
    yield x, draw.turn(min(1, columns - 1), columns - 1, 0)
    yield x, -draw.turn(min(1, rows - 1), min(1, rows - 1), rows - 1)
    yield x, 0
    if draw.once:
        wide, tall = _matrices(draw, 3, 5), _matrices(draw, 5, 3)
        for x in (*wide, *tall, draw.tensor(5, 5)):
            yield from ((x, k) for k in range(1 - x.shape[0], x.shape[1]))


def _diagonal_from(x: Tensor, k: int, start: int) -> Tensor:
    length = min(x.shape[0] + min(k, 0), x.shape[1] - max(k, 0))
    return x.as_strided((length,), (sum(x.stride()),), start)


def _diagonal_of_a_square(x: Tensor, k: int) -> Tensor:
    start = int(x.storage_offset()) + abs(k) * x.stride(int(k > 0))
    return x.as_strided((max(min(x.shape) - abs(k), 0),), (sum(x.stride()),), start)


strided_diagonal = Exercise(
    id="strided_diagonal",
    oracle=_strided_diagonal,
    cases=_strided_diagonal_cases,
    contract=_STRIDED_VIEW,
    points=2,
    section=BANDS,
    hints=[
        "You need a first element, a step and a length. Draw a wide matrix and a tall one.",
        "The diagonal starts at row `max(-k, 0)` and column `max(k, 0)`, and a step goes one down "
        "and one across.",
        "It runs until the rows or the columns that are left give out. Its offset is the slot of "
        "its first element, `x.storage_offset()` included.",
    ],
    mistakes=[
        Mistake(
            "assumes-a-square",
            "shape",
            _diagonal_of_a_square,
            "That would be the length in a square. In a wide or tall matrix, several diagonals "
            "have the full length.",
        ),
        Mistake(
            "relative-offset",
            "values",
            lambda x, k: _diagonal_from(x, k, abs(k) * x.stride(int(k > 0))),
            "The offset that you pass replaces the offset of `x`. Add `x.storage_offset()`.",
        ),
        Mistake(
            "always-moves-right",
            "values",
            lambda x, k: _diagonal_from(x, k, x.storage_offset() + abs(k) * x.stride(1)),
            "A negative diagonal starts some rows down, so its offset uses the row stride.",
        ),
        Mistake(
            "built-in",
            "only",
            lambda x, k: x.diagonal(k),
            "Write out the numbers that `diagonal` chooses.",
        ),
    ],
)


def _strided_windows(x: Grid, size: int, step: int) -> Grid:
    starts = range(0, x.shape[0] - size + 1, step)
    return Grid.of([len(starts), size], lambda n, j: x[starts[n] + j])


def _strided_windows_cases(draw: Draw) -> Arguments:
    (count,) = draw.sizes(1)
    for size, step, tail in draw.turn(((3, 2, 0), (2, 3, 2)), ((2, 1, 0), (3, 3, 1)), ((3, 2, 1),)):
        yield draw.tensor((count - 1) * step + size + tail), size, step
    if draw.once:
        yield draw.tensor(4), 4, 1
        yield draw.tensor(5), 1, 9
        for size, step in itertools.product((3, 1, 8), (2, 1, 3, 8, 300)):
            yield draw.tensor(10).then("[2:]"), size, step
            yield draw.tensor(8, 3).then("[:, 1]"), size, step


def _windows_with(x: Tensor, size: int, step: int, strides: Integers) -> Tensor:
    return x.as_strided(((len(x) - size) // step + 1, size), strides)


strided_windows = Exercise(
    id="strided_windows",
    oracle=_strided_windows,
    cases=_strided_windows_cases,
    contract=_STRIDED_VIEW,
    points=2,
    section=BY_HAND,
    hints=[
        "Element `j` of window `n` is `x[n * step + j]`. Put that index into the address formula.",
        "Both strides are multiples of `x.stride(0)`, which need not be 1.",
        "The shape is `((len(x) - size) // step + 1, size)`, and the strides are `(step * s, s)`.",
    ],
    mistakes=[
        Mistake(
            "assumes-stride-one",
            "values",
            lambda x, size, step: _windows_with(x, size, step, (step, 1)),
            "Strides count slots of the storage, not elements of `x`. Multiply by `x.stride(0)`.",
        ),
        Mistake(
            "step-in-slots",
            "values",
            lambda x, size, step: _windows_with(x, size, step, (step, x.stride(0))),
            "`step` counts elements of `x`, so it has to be multiplied by `x.stride(0)` as well.",
        ),
        Mistake(
            "last-window-lost",
            "shape",
            lambda x, size, step: x.as_strided(
                (math.ceil((len(x) - size) / step), size), (step * x.stride(0), x.stride(0))
            ),
            "A window that ends exactly on the last element fits too.",
        ),
        Mistake(
            "built-in",
            "only",
            lambda x, size, step: x.unfold(0, size, step),
            "Write out the numbers that `unfold` chooses.",
        ),
    ],
)


def _upper_band(x: Grid, width: int) -> Grid:
    *batch, rows, columns = x.shape
    count = sum(i + width <= columns for i in range(rows))
    return Grid.of([*batch, count, width], lambda *i: x[*i[:-1], i[-2] + i[-1]])


def _upper_band_cases(draw: Draw) -> Arguments:
    *batch, count = draw.sizes(draw.turn(2, 1, 2, 2, 1))
    width, spare_rows, spare_columns = draw.turn(
        (2, 1, 0), (3, 0, 0), (2, 0, 2), (2, 3, 0), (3, 2, 0), (2, 0, 1), (1, 0, 0)
    )
    yield draw.tensor(*batch, count + spare_rows, count + width - 1 + spare_columns), width
    yield draw.tensor(2, 2, 3, 3), draw.turn(2, 3, 2, 1)
    if draw.once:
        yield draw.tensor(2, 2, 2, 2, 3), 2
        yield draw.tensor(2, 3, 2, 2, 3).then(".permute(2, 0, 1, 3, 4)[:, :, 1:]"), 2
        yield draw.tensor(2, 3, 3).then(".expand(2, 2, 3, 3)"), 2
        for x in (*_matrices(draw, 2, 5), *_matrices(draw, 4, 3)):
            yield from ((x, width) for width in (*range(2, x.shape[1] + 1), 1))


def _band_with(x: Tensor, width: int, count: int, strides: Integers) -> Tensor:
    return x.as_strided((*x.shape[:-2], count, width), (*x.stride()[:-2], *strides))


def _band_rows(x: Tensor, width: int) -> int:
    return min(x.shape[-2], x.shape[-1] - width + 1)


upper_band = Exercise(
    id="upper_band",
    oracle=_upper_band,
    cases=_upper_band_cases,
    contract=_STRIDED_VIEW,
    points=2,
    section=BANDS,
    hints=[
        "Element (i, j) of the result is `x[..., i, i + j]`. Collect the terms in i and in j.",
        "A step in i goes one down and one across. A step in j goes one across. The leading axes "
        "keep their sizes and strides.",
        "Row i needs `i + width <= C` and `i < R`, so there are `min(R, C - width + 1)` rows.",
    ],
    mistakes=[
        Mistake(
            "runs-off-the-side",
            "shape",
            lambda x, width: _band_with(
                x, width, x.shape[-2], (sum(x.stride()[-2:]), x.stride(-1))
            ),
            "The last rows have fewer than `width` elements from the diagonal on. `as_strided` "
            "does not stop at the end of a row: it reads whatever comes next.",
        ),
        Mistake(
            "unit-column-stride",
            "values",
            lambda x, width: _band_with(x, width, _band_rows(x, width), (x.stride(-2) + 1, 1)),
            "One column along is `x.stride(-1)` slots, which need not be 1.",
        ),
        Mistake(
            "no-skew",
            "values",
            lambda x, width: _band_with(x, width, _band_rows(x, width), x.stride()[-2:]),
            "Every row starts in column 0 here. Each should start one column after the last.",
        ),
    ],
)


def _dilated_patches(img: Grid, k: int, stride: int, dilation: int) -> Grid:
    tops, lefts = (range(0, length - (k - 1) * dilation, stride) for length in img.shape[1:])
    return Grid.of(
        [len(tops), len(lefts), img.shape[0], k, k],
        lambda y, x, c, i, j: img[c, tops[y] + i * dilation, lefts[x] + j * dilation],
    )


def _dilated_patches_cases(draw: Draw) -> Arguments:
    channels, rows, columns = draw.sizes(3)
    k, stride, dilation, spare = draw.turn(
        (2, 1, 2, 0),
        (2, 2, 3, 1),
        (3, 1, 2, 0),
        (2, 2, 1, 0),
        (2, 3, 2, 2),
        (2, 1, 3, 0),
        (1, 2, 2, 0),
    )
    height, width = ((count - 1) * stride + (k - 1) * dilation + 1 for count in (rows, columns))
    yield draw.tensor(channels, height + spare, width), k, stride, dilation
    if draw.once:
        for k, stride, dilation in itertools.product((2, 3), (1, 2, 3), (1, 2)):
            # One patch fits down and two fit across, with as many pixels left over as can be.
            height = (k - 1) * dilation + stride
            yield draw.tensor(2, height, height + stride), k, stride, dilation
            turned = draw.tensor(height + stride, height, 2).then(".permute(2, 1, 0)")
            yield turned, k, stride, dilation
        yield draw.tensor(1, 7, 8), 4, 1, 2
        yield from ((draw.tensor(2, 5, 6), 1, *gaps) for gaps in ((1, 1), (3, 1), (2, 300)))


def _patches_with(img: Tensor, k: int, stride: int, reach: int, strides: Integers) -> Tensor:
    rows, columns = ((length - reach) // stride + 1 for length in img.shape[1:])
    return img.as_strided((rows, columns, len(img), k, k), strides)


def _patch_strides(strides: Integers, between: int, within: int) -> Integers:
    channel, down, across = strides
    return between * down, between * across, channel, within * down, within * across


def _patches_reaching_too_far(img: Tensor, k: int, stride: int, dilation: int) -> Tensor:
    strides = _patch_strides(img.stride(), stride, dilation)
    return _patches_with(img, k, stride, k * dilation, strides)


def _patches_without_gaps(img: Tensor, k: int, stride: int, dilation: int) -> Tensor:
    strides = _patch_strides(img.stride(), stride, 1)
    return _patches_with(img, k, stride, (k - 1) * dilation + 1, strides)


def _patches_of_packed_image(img: Tensor, k: int, stride: int, dilation: int) -> Tensor:
    strides = _patch_strides(Layout.row_major(img.shape).strides, stride, dilation)
    return _patches_with(img, k, stride, (k - 1) * dilation + 1, strides)


dilated_patches = Exercise(
    id="dilated_patches",
    oracle=_dilated_patches,
    cases=_dilated_patches_cases,
    contract=_STRIDED_VIEW,
    points=3,
    difficulty="hard",
    section=DILATED,
    hints=[
        "For each of the five axes of the result, ask how far one step moves in the image.",
        "The next patch is `stride` pixels on, and the next pixel of a patch is `dilation` pixels "
        "on. A pixel down is `img.stride(1)` slots, and a pixel across is `img.stride(2)`.",
        "A patch spans `(k - 1) * dilation + 1` pixels. Use that as the size in the count formula.",
    ],
    mistakes=[
        Mistake(
            "gap-after-the-last-tap",
            "shape",
            _patches_reaching_too_far,
            "`k` pixels have only `k - 1` gaps between them, so a patch spans less than "
            "`k * dilation`.",
        ),
        Mistake(
            "no-gaps",
            "values",
            _patches_without_gaps,
            "The pixels of a patch are neighbours here. They should be `dilation` apart.",
        ),
        Mistake(
            "assumes-row-major",
            "values",
            _patches_of_packed_image,
            "(H·W, W, 1) are the strides of a contiguous image only. Start from `img.stride()`.",
        ),
    ],
)


def _overlaps_itself(shape: Integers, strides: Integers) -> bool:
    slots = Layout(shape, strides).slots()
    return any(slot in slots[:n] for n, slot in enumerate(slots))


def _overlaps_itself_cases(draw: Draw) -> Arguments:
    if draw.once:
        # Among the smallest, so that the feedback can tell the mistakes apart.
        yield (2, 2), (0, 5)
    rows, columns = draw.sizes(2)
    yield (rows, columns), draw.turn((columns, 1), (1, 1), (1, rows), (0, 1), (2 * columns, 2))
    yield (rows, columns), draw.turn((columns - 1, 1), (2, 3), (3, 2), (4, 6))
    if draw.once:
        yield from [((), ()), ((4,), (0,)), ((1, 3), (0, 1)), ((3, 1), (1, 1)), ((0, 3), (1, 0))]
        yield from [((3, 3), (2, 3)), ((4, 3), (2, 3)), ((2, 2), (5, 5)), ((3, 2), (10, 20))]
        yield from [((2, 2, 2), (2, 3, 5)), ((2, 2, 2), (2, 3, 4)), ((2, 2, 2, 2), (3, 5, 6, 8))]
        # A size of 0 or 1 comes before, between and after two axes that overlap or do not.
        for (a, b), size, stride in itertools.product(((0, 1), (1, 1), (3, 1)), (0, 1), (0, 1)):
            yield (size, 2, 3), (stride, a, b)
            yield (2, size, 3), (a, stride, b)
            yield (2, 3, size), (a, b, stride)
        # These meet only at the far ends of long axes, or just fail to.
        yield from [((8, 12), (11, 7)), ((7, 12), (11, 7))]
        yield from [((2, 3), (512, 256)), ((3, 2), (256, 65536))]
        # A fixed seed, so that every student gets the same layouts.
        choices = random.Random(0).choices
        for rank in (3, 4, 5) * 8:
            yield tuple(choices((1, 2, 2, 3), k=rank)), tuple(choices(range(1, 4 * rank), k=rank))


def _overlaps_unless_nested(shape: Integers, strides: Integers) -> bool:
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return 0 not in shape
        reach += (size - 1) * stride
    return False


def _two_axes_overlap(shape: Integers, strides: Integers) -> bool:
    pairs = itertools.combinations([(1, 0), *zip(shape, strides, strict=True)], 2)
    return 0 not in shape and any(_overlaps_itself((m, n), (a, b)) for (m, a), (n, b) in pairs)


def _overlaps_before_an_empty_axis(shape: Integers, strides: Integers) -> bool:
    axes = (*shape, 0).index(0)
    return _overlaps_itself(shape[:axes], strides[:axes])


overlaps_itself = Exercise(
    id="overlaps_itself",
    oracle=_overlaps_itself,
    cases=_overlaps_itself_cases,
    contract=[Pure()],
    points=2,
    section=OVERLAP,
    hints=[
        "The quick tests on strides all miss some case. The layouts are small, so be exact.",
        "Collect the slot of every element, and see whether any slot comes up twice.",
        "Start from the set {0}, and let each axis add its multiples to every member. Compare the "
        "size of the set with the number of elements.",
    ],
    mistakes=[
        Mistake(
            "pairs-of-axes",
            "values",
            _two_axes_overlap,
            "Three axes can meet where no two do: with strides 2, 3 and 5, a step on each of the "
            "first two equals a step on the third.",
        ),
        Mistake(
            "only-stride-zero",
            "values",
            lambda shape, strides: (
                0 not in shape
                and any(n > 1 and step == 0 for n, step in zip(shape, strides, strict=True))
            ),
            "Two elements share a slot here, as they do in windows. That takes no stride of 0.",
        ),
        Mistake(
            "more-elements-than-slots",
            "values",
            lambda shape, strides: math.prod(shape) > Layout(shape, strides).extent,
            "More elements than slots proves an overlap, but fewer does not rule one out: a "
            "layout can skip some slots and visit others twice.",
        ),
        Mistake(
            "must-be-nested",
            "values",
            _overlaps_unless_nested,
            "There is no overlap if each stride is larger than the span of the axes with smaller "
            "strides. But other layouts can be free of overlap too, because axes can interleave.",
        ),
        Mistake(
            "stopped-before-an-empty-axis",
            "values",
            _overlaps_before_an_empty_axis,
            "A tensor with a size of 0 has no elements, so none can share a slot. That holds even "
            "if the axes before the empty one overlap.",
        ),
    ],
)


def _safe_as_strided(x: Grid, shape: Integers, strides: Integers, offset: int) -> Grid:
    if not x.layout.is_contiguous:
        raise ValueError("`x` is not contiguous")
    if len(shape) != len(strides):
        raise ValueError("`shape` and `strides` differ in length")
    if min((*shape, *strides, offset)) < 0:
        raise ValueError("a size, a stride or the offset is negative")
    values, positions = x.values, Layout(shape, strides, offset).slots()
    if any(position >= len(values) for position in positions):
        raise ValueError("an element of the view would lie outside `x`")
    return Grid(shape, [values[position] for position in positions])


def _near_misses(x: Input, shape: Integers, strides: Integers) -> Arguments:
    """Yield a view that ends on the last element of the matrix `x`, then each fault on its own."""
    offset = x.layout.numel - Layout(shape, strides).extent
    yield from ((x, shape, strides, start) for start in (offset, offset + 1, -1))
    yield x.then(".t()"), shape, strides, offset
    yield x, (*shape, 1), strides, offset
    yield x, shape, (*strides, 1), offset
    for axis in range(len(shape)):
        yield x, shape, (*strides[:axis], -1, *strides[axis + 1 :]), offset
        yield x, (*shape[:axis], -1, *shape[axis + 1 :]), strides, offset
    yield x, tuple(-size for size in shape), strides, offset


def _safe_as_strided_cases(draw: Draw) -> Arguments:
    rows, columns = draw.sizes(2)
    length = rows * columns
    yield draw.tensor(rows, columns), (columns, rows), (1, columns), 0
    # The storage goes on at both ends, so torch's own check lets an overrun through.
    inner = draw.tensor(length + 6).then("[2:-4]")
    count = max(length - 2, 1)
    yield inner, (count, length - count), (1, 1), draw.turn(1, 2, 0)
    if draw.once:
        yield draw.tensor(4).then("[:2]"), (4,), (1,), 0
        x = draw.tensor(14).then("[3:9].view(2, 3)")
        yield from ((x, (2, 2), (3, 1), offset) for offset in (0, 1, 2, -1))
        yield from [(x, (9, 2), (0, 5), 0), (x, (1, 6), (99, 1), 0), (x, (2,), (6,), 0)]
        yield from [(x, (0, 9), (1, 1), 0), (x, (3, 0), (1, 1), 7), (x, (0,), (10**6,), 10**6)]
        yield from [(x, (2,), (-1,), 3), (x, (-1,), (1,), 2), (x, (40,), (1,), 0)]
        yield from _near_misses(x, (), ())
        yield from _near_misses(x, (1,), (7,))
        yield from _near_misses(x, (2, 3), (3, 1))
        yield from _near_misses(x, (2, 1, 2), (0, 9, 4))
        yield from _near_misses(x, (0, 2), (1, 1))
        yield from _near_misses(x, (2, 2, 0), (9, 1, 1))
        # These are contiguous, whatever the strides of their size-1 axes.
        for view in ("[0, 1]", "[:1, 1]", "[1:].t()"):
            yield from ((x.then(view), (2,), (0,), offset) for offset in (0, 1))
        yield draw.tensor(1, 2, 2, 3).then(".permute(0, 3, 1, 2)"), (2,), (1,), 0


def _check_arguments(x: Tensor, shape: Integers, strides: Integers, offset: int) -> None:
    if not x.is_contiguous() or len(shape) != len(strides) or min((*shape, *strides, offset)) < 0:
        raise ValueError


def _view_within(x: Tensor, view: Layout, needed: int, room: int) -> Tensor:
    if needed > room:
        raise ValueError
    return x.as_strided(view.shape, view.strides, x.storage_offset() + view.offset)


def _safe_for_the_storage(x: Tensor, shape: Integers, strides: Integers, offset: int) -> Tensor:
    _check_arguments(x, shape, strides, offset)
    view = Layout(shape, strides, offset)
    room = x.untyped_storage().nbytes() // x.element_size() - int(x.storage_offset())
    return _view_within(x, view, view.extent, room)


def _safe_off_by_one(x: Tensor, shape: Integers, strides: Integers, offset: int) -> Tensor:
    _check_arguments(x, shape, strides, offset)
    view = Layout(shape, strides, offset)
    return _view_within(x, view, view.extent - 1, x.numel())


def _safe_by_whole_axes(x: Tensor, shape: Integers, strides: Integers, offset: int) -> Tensor:
    _check_arguments(x, shape, strides, offset)
    needed = offset + sum(size * stride for size, stride in zip(shape, strides, strict=True))
    return _view_within(x, Layout(shape, strides, offset), needed, x.numel())


def _safe_but_absolute(x: Tensor, shape: Integers, strides: Integers, offset: int) -> Tensor:
    _check_arguments(x, shape, strides, offset)
    if Layout(shape, strides, offset).extent > x.numel():
        raise ValueError
    return x.as_strided(shape, strides, offset)


def _safe_unless_empty(x: Tensor, shape: Integers, strides: Integers, offset: int) -> Tensor:
    _check_arguments(x, shape, strides, abs(offset) if 0 in shape else offset)
    view = Layout(shape, strides, offset)
    return _view_within(x, view, view.extent, x.numel())


safe_as_strided = Exercise(
    id="safe_as_strided",
    oracle=_safe_as_strided,
    cases=_safe_as_strided_cases,
    contract=[View(), Raises(ValueError)],
    points=3,
    difficulty="hard",
    section=WRAPPER,
    hints=[
        "A contiguous `x` owns one unbroken range of `x.numel()` slots. With no negative strides, "
        "which element of the view lies furthest along it?",
        "The one with the last index on every axis. An empty view has no such element, so it "
        "needs no test.",
        "Refuse if `offset + sum((size - 1) * stride) >= x.numel()`. When you call `as_strided`, "
        "add `x.storage_offset()` to the offset.",
    ],
    mistakes=[
        Mistake(
            "one-past-the-end",
            "raises",
            _safe_off_by_one,
            "A view that ends one past the last element got through. That element is number "
            "`x.numel() - 1`.",
        ),
        Mistake(
            "checks-the-storage",
            "raises",
            _safe_for_the_storage,
            "The view stays inside the storage but not inside `x`, which may be a slice of it. "
            "Compare with `x.numel()`.",
        ),
        Mistake(
            "size-times-stride",
            "error",
            _safe_by_whole_axes,
            "This view fits, and was refused. An axis of `size` elements takes `size - 1` steps, "
            "and an empty view reaches nothing at all.",
        ),
        Mistake(
            "absolute-offset",
            "values",
            _safe_but_absolute,
            "`offset` counts from the first element of `x`, but `as_strided` counts from the "
            "start of the storage.",
        ),
        Mistake(
            "empty-view-unchecked",
            "raises",
            _safe_unless_empty,
            "An empty view cannot lie outside `x`, but its offset still may not be negative.",
        ),
    ],
)


def _relative_shift(scores: Grid) -> Grid:
    tokens = scores.shape[-2]
    shape = *scores.shape[:-1], tokens
    return Grid.of(shape, lambda *i: scores[*i[:-1], tokens - 1 + i[-1] - i[-2]])


def _relative_shift_cases(draw: Draw) -> Arguments:
    *batch, tokens = draw.sizes(draw.turn(2, 1, 2))
    yield (draw.tensor(*batch, tokens, 2 * tokens - 1),)
    yield (draw.tensor(3, 2, 2, 3),)
    if draw.once:
        yield from ((scores,) for scores in _matrices(draw, 3, 5))
        yield (draw.tensor(2, 2, 2, 2, 3),)
        yield (draw.tensor(2, 2, 3, 3, 2).then(".permute(1, 0, 2, 4, 3)[:, :, 1:]"),)
        yield (draw.tensor(3, 2, 3, 2).then(".mT[..., 1:, 2:]"),)
        yield (draw.tensor(5, 3).then(".t()"),)
        yield (draw.tensor(7).then(".unfold(0, 5, 1)"),)
        yield (draw.tensor(3, 2).then(".t()[:1, :1]"),)


def _skewed(scores: Tensor, down: int, across: int, offset: int) -> Tensor:
    tokens = scores.shape[-2]
    strides = *scores.stride()[:-2], down - across if tokens > 1 else 0, across
    return scores.as_strided((*scores.shape[:-1], tokens), strides, offset + (tokens - 1) * across)


def _shift_as_a_view(scores: Tensor) -> Tensor:
    return _skewed(scores, scores.stride(-2), scores.stride(-1), int(scores.storage_offset()))


def _shift_by_gather(scores: Tensor) -> Tensor:
    position = torch.arange(scores.shape[-2], device=scores.device)
    index = len(position) - 1 + position - position[:, None]
    return scores.gather(-1, index.expand(*scores.shape[:-1], -1))


relative_shift = Exercise(
    id="relative_shift",
    oracle=_relative_shift,
    cases=_relative_shift_cases,
    contract=[Lazy()],
    points=4,
    difficulty="expert",
    section=SHIFT,
    hints=[
        "With `down` and `across` as the last two strides, a step in i is `down - across` slots. "
        "For which inputs is that negative?",
        "A stride that is negative from the first row on is positive from the last row back. And "
        "when T is 1, no step is ever taken.",
        "In the negative case, start at `scores[..., T - 1, 0]` with the row stride "
        "`across - down`. That view has the rows in reverse, and `flip` is your one copy.",
    ],
    mistakes=[
        Mistake(
            "negative-stride",
            "error",
            _shift_as_a_view,
            "In this layout a column step is longer than a row step, so the result would need a "
            "negative stride. No view exists, and you have to copy.",
        ),
        Mistake(
            "packed-the-input",
            "lazy",
            lambda scores: _shift_as_a_view(scores.contiguous()),
            "`contiguous()` copies all 2T - 1 columns, which is nearly twice the result.",
        ),
        Mistake(
            "gathered",
            "lazy",
            _shift_by_gather,
            "An index tensor takes memory of its own, and indexing with it always copies.",
        ),
    ],
)

predict_strided_values = Prediction(
    id="predict_strided_values",
    code="""
        x = torch.arange(12).view(3, 4).t()
        y = x.as_strided((2, 3), (1, 4), 2)
        z = x.as_strided((3,), (1,))
    """,
    ask="y.tolist(), z.tolist()",
    difficulty="warm-up",
    section=BY_HAND,
    hints=[
        "Every value is the number of its own slot, so the address formula gives the values.",
        "`as_strided` takes no notice of the shape and the strides of `x`.",
    ],
    mistakes=[
        Guess(
            "reading-order",
            ([[8, 2, 7], [1, 6, 11]], [0, 4, 8]),
            "The strides count slots of the storage, not places in the reading order of `x`.",
        ),
    ],
)

predict_strided_offset = Prediction(
    id="predict_strided_offset",
    code="""
        v = torch.arange(20)[6::2]
        a = v.as_strided((3,), (2,))
        b = v.as_strided((3,), (2,), 1)
        c = v[1:].as_strided((3,), (3,))
    """,
    ask="a.tolist(), b.tolist(), c.tolist()",
    section=OFFSET,
    hints=[
        "Work out the storage offset of `v` and of `v[1:]` first.",
        "An offset that you leave out is inherited. One that you pass replaces it.",
    ],
    mistakes=[
        Guess(
            "relative-offset",
            ([6, 8, 10], [7, 9, 11], [8, 11, 14]),
            "An explicit offset does not count from the start of `v`.",
        ),
        Guess(
            "default-zero",
            ([0, 2, 4], [1, 3, 5], [0, 3, 6]),
            "Leaving the offset out is not the same as passing 0.",
        ),
    ],
)

predict_strided_bounds = Prediction(
    id="predict_strided_bounds",
    code="""
        def last(size, stride):
            try:
                return torch.arange(10)[2:5].as_strided((size,), (stride,))[-1].item()
            except RuntimeError:
                return "raises"


        lasts = [last(3, 1), last(8, 1), last(5, 2), last(50, 0), last(2, -1)]
    """,
    ask="lasts",
    section=BOUNDS,
    hints=[
        "The last element is in slot `2 + (size - 1) * stride`.",
        "Torch checks that slot against the storage, not against the slice. It also has a rule "
        "about strides.",
    ],
    mistakes=[
        Guess(
            "bounds-of-the-slice",
            [4, "raises", "raises", 2, "raises"],
            "Torch does not remember where the slice ended.",
        ),
        Guess("walks-backwards", [4, 9, "raises", 2, 1], "Not every integer is a legal stride."),
    ],
)

predict_strided_write = Prediction(
    id="predict_strided_write",
    code="""
        x = torch.zeros(7, dtype=torch.int64)
        w = x.as_strided((3, 3), (2, 1))
        w[1] = torch.tensor([1, 2, 3])
        w[:, 0] += 10
    """,
    ask="w.tolist()",
    difficulty="hard",
    section=OVERLAP,
    hints=[
        "Write down the slot of each element of `w`, and keep track of the seven slots.",
        "Neither `w[1]` nor `w[:, 0]` overlaps itself, so both writes are well defined.",
    ],
    mistakes=[
        Guess(
            "independent-elements",
            [[10, 0, 0], [11, 2, 3], [10, 0, 0]],
            "`w` has nine elements in seven slots. Some of them are the same element.",
        ),
    ],
)

EXERCISES = (
    predict_strided_values,
    strided_transpose,
    strided_windows,
    predict_strided_offset,
    strided_crop,
    strided_diagonal,
    upper_band,
    predict_strided_write,
    overlaps_itself,
    dilated_patches,
    predict_strided_bounds,
    safe_as_strided,
    relative_shift,
)
