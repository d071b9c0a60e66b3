"""Exercises of chapter 8: fold."""

import itertools
import math
import random
import statistics
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from stridewise.catalog import synonyms
from stridewise.catalog.inputs import computed
from stridewise.checking import (
    Arguments,
    Draw,
    Exact,
    Exercise,
    Grid,
    Guess,
    Mistake,
    Prediction,
    Pure,
    Without,
)

COLUMNS = "08_fold#columns"
CONVOLUTION = "08_fold#convolution"
POOLING = "08_fold#pooling"
SUMS = "08_fold#sums"
COUNT = "08_fold#count"
OVERLAP_ADD = "08_fold#overlap-add"
GRADIENT = "08_fold#gradient"

Pair = tuple[int, int]

_NO_CONVOLUTION = Without(
    *("convolution", "_convolution", "convolution_backward", "conv_tbc", "mkldnn_convolution"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
    in_words="torch's own convolutions (`F.conv2d`, `F.conv_transpose2d` and their kin)",
)


def _starts(length: int, size: int, step: int, padding: int = 0) -> range:
    """Where each window starts, counted from the first real element."""
    return range(-padding, length + padding - size + 1, step)


def _pairs(rows: int, columns: int) -> Iterator[Pair]:
    return itertools.product(range(rows), range(columns))


def _pixel(img: Grid, b: int, c: int, row: int, column: int) -> float:
    inside = 0 <= row < img.shape[2] and 0 <= column < img.shape[3]
    return float(img[b, c, row, column]) if inside else 0


def _halved_sizes(draw: Draw, count: int) -> list[int]:
    """Small enough for seven nested loops. Every other variant adds 1, so the last two differ."""
    sizes = [size // 2 + 1 for size in draw.sizes(count)]
    return [*sizes[:-1], sizes[-1] + draw.turn(1, 0)]


def _span(count: int, size: int, step: int) -> int:
    return (count - 1) * step + size


def _edge_geometries() -> Iterator[tuple[int, int, int, int, int, int]]:
    """Yield the batch, channels, height, width, patch size and stride of small edge cases.

    The patches overlap, touch or leave gaps. Each kind is tried as one patch and as several, and
    with pixels left over on neither axis, on both, and on each alone.
    """
    for k, stride in ((3, 1), (3, 3), (3, 5)):
        spare = stride - 1
        yield 1, 2, k, k, k, stride
        yield 2, 2, k + spare, k + spare, k, stride
        yield 2, 1, k + stride + spare, k + stride, k, stride
        yield 1, 2, k, k + stride + spare, k, stride
    # Patches of one pixel show little. At these sizes, the feedback prefers other cases to them.
    yield from [(2, 3, 4, 5, 1, 1), (2, 3, 7, 10, 1, 2), (1, 2, 1, 1, 1, 1), (1, 1, 1, 2, 1, 3)]


def _padded_geometries() -> Iterator[tuple[int, Pair, Pair, int, int]]:
    """Yield the batch, image size, kernel, stride and padding of small edge cases."""
    for kernel, stride, padding in itertools.product(((1, 1), (2, 2), (3, 1)), (1, 2), (0, 1)):
        yield 1, (3 + padding, 4), kernel, stride, padding
    # The kernel is as large as the image, and then larger than the image with one side padded.
    for batch, padding in ((1, 0), (2, 0), (1, 1)):
        yield batch, (2, 3), (2, 3), 1, padding
    yield 1, (1, 2), (4, 3), 2, 2
    yield 2, (3, 4), (2, 1), 5, 0


def _columns_shape(
    shape: tuple[int, ...], k: int, stride: int, padding: int, dilation: int
) -> tuple[int, int, int]:
    batch, channels, height, width = shape
    reach = max(tap * dilation for tap in range(k)) + 1
    rows, columns = (len(_starts(length, reach, stride, padding)) for length in (height, width))
    return batch, channels * k * k, rows * columns


def _columns_shape_cases(draw: Draw) -> Arguments:
    batch, channels, height, width = draw.sizes(4)
    options = draw.turn(
        (2, 1, 0, 1), (3, 2, 1, 1), (3, 1, 0, 2), (2, 3, 2, 3), (1, 2, 0, 2), (3, 2, 0, 1)
    )
    yield (batch, channels, height + 4, width + 6), *options
    if draw.once:
        yield (1, 3, 224, 224), 16, 16, 0, 1
        yield (2, 3, 1, 3), 3, 2, 2, 2
        yield (300, 257, 1000, 641), 7, 2, 3, 1
        # A fixed seed, so that every student gets the same edge cases.
        choose = random.Random(0).choice
        for k, stride, padding, dilation in itertools.product(
            (1, 2, 3, 4), (1, 2, 3), (0, 1, 5), (1, 2, 3)
        ):
            least = max(dilation * (k - 1) + 1 - 2 * padding, 1)
            height, width = (least + choose((0, 0, 1, 2, 5)) for _ in range(2))
            yield (choose((1, 2)), choose((1, 3)), height, width), k, stride, padding, dilation


def _shape_from(shape: tuple[int, ...], k: int, stride: int, extra: int) -> tuple[int, int, int]:
    rows, columns = ((length + extra) // stride + 1 for length in shape[2:])
    return shape[0], shape[1] * k * k, rows * columns


columns_shape = Exercise(
    id="columns_shape",
    oracle=_columns_shape,
    cases=_columns_shape_cases,
    contract=[Pure()],
    difficulty="warm-up",
    section=COLUMNS,
    hints=[
        "A column holds one patch of every channel. There is one column for each place it fits.",
        "Use the count formula of chapter 7 on each axis, with the padded length, and with the "
        "distance from a patch's first pixel to its last as the size.",
        "The length is `H + 2 * padding` and the size is `dilation * (k - 1) + 1`. Multiply the "
        "two counts.",
    ],
    mistakes=[
        Mistake(
            "padded-one-side",
            "values",
            lambda shape, k, stride, padding, dilation: _shape_from(
                shape, k, stride, padding - dilation * (k - 1) - 1
            ),
            "The padding goes on both sides of an axis.",
        ),
        Mistake(
            "gap-after-the-last-tap",
            "values",
            lambda shape, k, stride, padding, dilation: _shape_from(
                shape, k, stride, 2 * padding - dilation * k
            ),
            "`k` pixels have only `k - 1` gaps between them, so a patch spans less than "
            "`k * dilation`.",
        ),
        Mistake(
            "dilation-ignored",
            "values",
            lambda shape, k, stride, padding, dilation: _shape_from(
                shape, k, stride, 2 * padding - k
            ),
            "A dilated patch has as many pixels, but spans more and so fits in fewer places.",
        ),
    ],
)


def _im2col(img: Grid, kernel: Pair, stride: int, padding: int) -> Grid:
    batch, channels, height, width = img.shape
    tops = _starts(height, kernel[0], stride, padding)
    corners = list(itertools.product(tops, _starts(width, kernel[1], stride, padding)))
    taps = [(c, i, j) for c in range(channels) for i, j in _pairs(*kernel)]

    def entry(b: int, row: int, column: int) -> float:
        (c, i, j), (top, left) = taps[row], corners[column]
        return _pixel(img, b, c, top + i, left + j)

    return Grid.of([batch, len(taps), len(corners)], entry)


def _kernel_geometry(draw: Draw, rows: int, columns: int) -> tuple[Pair, Pair, int, int]:
    """An image size, kernel, stride and padding that give about this many patches."""
    kernel, stride, padding, spare = draw.turn(
        ((2, 2), 1, 0, 0),
        ((2, 3), 2, 1, 1),
        ((2, 1), 1, 0, 0),
        ((1, 2), 2, 0, 1),
        ((3, 2), 2, 1, 0),
        ((2, 2), 3, 0, 0),
        ((1, 1), 1, 0, 0),
    )
    height = max(_span(rows, kernel[0], stride) - 2 * padding + spare, 1)
    width = max(_span(columns, kernel[1], stride) - 2 * padding, 1)
    return (height, width), kernel, stride, padding


def _im2col_cases(draw: Draw) -> Arguments:
    batch, channels, rows, columns = _halved_sizes(draw, 4)
    size, kernel, stride, padding = _kernel_geometry(draw, rows, columns)
    yield draw.numbers(batch, channels, *size), kernel, stride, padding
    if draw.once:
        yield draw.numbers(1, 2, 2, 1), (3, 3), 1, 2
        for batch, size, kernel, stride, padding in _padded_geometries():
            yield draw.numbers(batch, 2, *size), kernel, stride, padding


def _columns_in_order(
    img: Tensor, kernel: Pair, stride: int, padding: int, order: tuple[int, ...]
) -> Tensor:
    patches = F.pad(img, [padding] * 4).unfold(2, kernel[0], stride).unfold(3, kernel[1], stride)
    return patches.permute(order).reshape(len(img), img.shape[1] * math.prod(kernel), -1)


im2col = Exercise(
    id="im2col",
    oracle=_im2col,
    cases=_im2col_cases,
    contract=[
        Without("im2col", in_words="`F.unfold` or `nn.Unfold`; `Tensor.unfold` is fine"),
        Exact(),
    ],
    points=2,
    section=COLUMNS,
    hints=[
        "Pad, unfold the rows and the columns, and name the six axes that you get.",
        "You have (B, C, patch row, patch column, i, j). A row of the result stands for "
        "(C, i, j), and a column for (patch row, patch column).",
        "Permute to (B, C, i, j, patch row, patch column), then `reshape` to three axes.",
    ],
    mistakes=[
        Mistake(
            "no-permute",
            "values",
            lambda img, kernel, stride, padding: _columns_in_order(
                img, kernel, stride, padding, (0, 1, 2, 3, 4, 5)
            ),
            "The two window axes come last, and have to move in front of the patch positions "
            "before you merge anything.",
        ),
        Mistake(
            "channels-innermost",
            "values",
            lambda img, kernel, stride, padding: _columns_in_order(
                img, kernel, stride, padding, (0, 4, 5, 1, 2, 3)
            ),
            "Down a column the channel changes slowest: all of channel 0's patch comes first.",
        ),
        Mistake(
            "patches-as-rows",
            "shape",
            lambda img, kernel, stride, padding: (
                _columns_in_order(img, kernel, stride, padding, (0, 1, 4, 5, 2, 3)).mT
            ),
            "Each patch is a row here. It should be a column.",
        ),
        Mistake(
            "built-in",
            "only",
            lambda img, kernel, stride, padding: F.unfold(img, kernel, 1, padding, stride),
            "That is the function that you are asked to write.",
        ),
    ],
)


def _conv2d(img: Grid, weight: Grid, bias: Grid, stride: int, padding: int) -> Grid:
    outputs, channels, kh, kw = weight.shape
    tops = _starts(img.shape[2], kh, stride, padding)
    lefts = _starts(img.shape[3], kw, stride, padding)
    taps = [(c, i, j) for c in range(channels) for i, j in _pairs(kh, kw)]

    def response(b: int, o: int, y: int, x: int) -> float:
        terms = (
            weight[o, c, i, j] * _pixel(img, b, c, tops[y] + i, lefts[x] + j) for c, i, j in taps
        )
        return float(bias[o] + sum(terms))

    return Grid.of([img.shape[0], outputs, len(tops), len(lefts)], response)


def _conv2d_cases(draw: Draw) -> Arguments:
    batch, channels, outputs, rows, columns = _halved_sizes(draw, 5)
    size, kernel, stride, padding = _kernel_geometry(draw, rows, columns)
    img, weight = draw.numbers(batch, channels, *size), draw.numbers(outputs, channels, *kernel)
    yield img, weight, draw.numbers(outputs), stride, padding
    if draw.once:
        # Some patches lie wholly in the padding, and give the bias alone.
        yield draw.numbers(1, 2, 2, 3), draw.numbers(2, 2, 2, 1), draw.numbers(2), 1, 2
        for batch, size, kernel, stride, padding in _padded_geometries():
            img, weight = draw.numbers(batch, 2, *size), draw.numbers(2, 2, *kernel)
            yield img, weight, draw.numbers(2), stride, padding


def _product(img: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Tensor:
    cols = F.unfold(img, weight.shape[2:], padding=padding, stride=stride)
    out = weight.flatten(1) @ cols + bias[:, None]
    rows = len(_starts(img.shape[2], weight.shape[2], stride, padding))
    return torch.unflatten(out, 2, (rows, -1))


def _product_regrouped(
    img: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int
) -> Tensor:
    out = _product(img, weight, bias, stride, padding)
    return out.movedim(1, -1).reshape(out.shape)


conv2d_by_matmul = Exercise(
    id="conv2d_by_matmul",
    oracle=_conv2d,
    cases=_conv2d_cases,
    contract=[_NO_CONVOLUTION],
    points=3,
    section=CONVOLUTION,
    hints=[
        "Each output is the dot product of one flattened filter with one column of `F.unfold`.",
        "(O, C·kh·kw) @ (B, C·kh·kw, L) gives (B, O, L). The bias has to line up with O.",
        "Flatten the weight with `flatten(1)`, add `bias[:, None]`, and cut L into rows and "
        "columns. There are `(H + 2 * padding - kh) // stride + 1` rows.",
    ],
    mistakes=[
        Mistake(
            "channels-left-last",
            "values",
            _product_regrouped,
            "The product came out as (B, L, O). The channels have to move in front of the "
            "positions, and `reshape` moves nothing.",
        ),
        Mistake(
            "bias-forgotten",
            "values",
            lambda img, weight, bias, stride, padding: _product(
                img, weight, bias * 0, stride, padding
            ),
            "The product is right, but the bias was never added.",
        ),
        Mistake(
            "weight-viewed",
            "error",
            lambda img, weight, bias, stride, padding: _product(
                img, weight.view(len(weight), -1).view(weight.shape), bias, stride, padding
            ),
            "A weight can have any layout too, as it does in a `channels_last` model. Merge its "
            "axes with `reshape` or `flatten`.",
        ),
        Mistake("built-in", "only", F.conv2d, "That is the function that you are asked to write."),
    ],
)


def _median_pool(img: Grid, k: int, stride: int) -> Grid:
    tops, lefts = (_starts(length, k, stride) for length in img.shape[2:])
    return Grid.of(
        [*img.shape[:2], len(tops), len(lefts)],
        lambda b, c, y, x: statistics.median(
            img[b, c, tops[y] + i, lefts[x] + j] for i, j in _pairs(k, k)
        ),
    )


def _median_pool_cases(draw: Draw) -> Arguments:
    batch, channels, rows, columns = _halved_sizes(draw, 4)
    k, stride, spare = draw.turn((3, 1, 0), (3, 2, 1), (3, 1, 0), (1, 2, 0), (3, 3, 2))
    height, width = _span(rows, k, stride) + spare, _span(columns, k, stride)
    yield draw.numbers(batch, channels, height, width), k, stride
    if draw.once:
        yield draw.numbers(1, 1, 5, 6), 5, 1
        yield draw.numbers(1, 1, 9, 8), 7, 2
        # Each patch has ties, also at its median.
        yield computed(draw, (1, 2, 4, 4), "float32", "{} % 3 - 1"), 3, 1
        for *shape, k, stride in _edge_geometries():
            yield draw.numbers(*shape), k, stride


def _median_across_channels(img: Tensor, k: int, stride: int) -> Tensor:
    cols = F.unfold(img, k, stride=stride).unflatten(1, (k * k, -1))
    return torch.unflatten(cols.median(1).values, 2, ((img.shape[2] - k) // stride + 1, -1))


def _median_of_medians(img: Tensor, k: int, stride: int) -> Tensor:
    return img.unfold(2, k, stride).unfold(3, k, stride).median(-1).values.median(-1).values


median_pool = Exercise(
    id="median_pool",
    oracle=_median_pool,
    cases=_median_pool_cases,
    contract=[Exact()],
    points=2,
    section=POOLING,
    hints=[
        "Get the `k * k` pixels of one patch of one channel onto a single axis, and reduce it.",
        "Axis 1 of `F.unfold`'s result is (C, k·k) in disguise, with the channel outermost.",
        "`unflatten` axis 1 into `(C, k * k)`, take `median(2).values`, and cut the last axis "
        "into rows and columns.",
    ],
    mistakes=[
        Mistake(
            "channels-innermost",
            "values",
            _median_across_channels,
            "A column holds one channel's whole patch and then the next, so it cuts into "
            "(C, k·k). The other order mixes the channels.",
        ),
        Mistake(
            "median-of-medians",
            "values",
            _median_of_medians,
            "That works for a maximum or a mean, but the median of the rows' medians is not the "
            "median of the patch. Merge the two window axes first.",
        ),
    ],
)


def _patch_coverage(img: Grid, k: int, stride: int) -> Grid:
    down, across = (
        [sum(0 <= at - start < k for start in _starts(length, k, stride)) for at in range(length)]
        for length in img.shape[2:]
    )
    return Grid.of(img.shape[2:], lambda y, x: down[y] * across[x])


def _fold_geometry(draw: Draw, rows: int, columns: int) -> tuple[int, int, int, int]:
    """A height, width, patch size and stride: with overlaps, gaps and uncovered edges."""
    k, stride, spare_rows, spare_columns = draw.turn(
        (2, 1, 0, 0),
        (3, 2, 1, 0),
        (2, 2, 0, 1),
        (2, 1, 0, 0),
        (2, 3, 0, 2),
        (3, 2, 0, 0),
        (1, 1, 0, 0),
    )
    return _span(rows, k, stride) + spare_rows, _span(columns, k, stride) + spare_columns, k, stride


def _patch_coverage_cases(draw: Draw) -> Arguments:
    batch, channels, rows, columns = _halved_sizes(draw, 4)
    height, width, k, stride = _fold_geometry(draw, rows, columns)
    yield draw.numbers(batch, channels, height, width), k, stride
    if draw.once:
        # The middle pixel lies in 256 patches, which is more than 8 bits can count.
        yield draw.numbers(1, 1, 31, 31), 16, 1
        yield computed(draw, (1, 2, 5, 6), "float32", "{} * 0"), 3, 1
        for *shape, k, stride in _edge_geometries():
            yield draw.numbers(*shape), k, stride


def _round_trip(img: Tensor, k: int, stride: int) -> Tensor:
    return F.fold(F.unfold(img, k, stride=stride), img.shape[2:], k, stride=stride)


patch_coverage = Exercise(
    id="patch_coverage",
    oracle=_patch_coverage,
    cases=_patch_coverage_cases,
    difficulty="warm-up",
    section=COUNT,
    hints=[
        "`F.fold` adds up everything that lands on a pixel. What should land, to get a count?",
        "Unfold an image of ones and fold it again. One sample with one channel is enough.",
        "Start from `img.new_ones(1, 1, H, W)`, pass `stride=` to both calls, and take `[0, 0]`.",
    ],
    mistakes=[
        Mistake(
            "folded-the-image",
            "values",
            lambda img, k, stride: _round_trip(img, k, stride)[0, 0],
            "That is each pixel times its count. Send ones on the round trip instead.",
        ),
        Mistake(
            "stride-forgotten",
            "values",
            lambda img, k, stride: _round_trip(torch.ones_like(img), k, 1)[0, 0],
            "Those are the counts for a stride of 1, which `F.unfold` and `F.fold` use unless you "
            "pass `stride=`.",
        ),
        Mistake(
            "float32-ones",
            "dtype",
            lambda img, k, stride: _round_trip(torch.ones(img.shape), k, stride)[0, 0],
            "A new tensor is float32 and on the CPU by default, whatever `img` is. `img.new_ones` "
            "follows it.",
            calls=synonyms.NEW_TENSOR,
        ),
    ],
)


def _fold_patches(patches: Grid, stride: int) -> Grid:
    batch, channels, rows, columns, k, _ = patches.shape
    out = Grid.zeros([batch, channels, _span(rows, k, stride), _span(columns, k, stride)])
    for b, c, y, x, i, j in itertools.product(*map(range, patches.shape)):
        out[b, c, y * stride + i, x * stride + j] += patches[b, c, y, x, i, j]
    return out


def _fold_patches_cases(draw: Draw) -> Arguments:
    k, stride = draw.turn((2, 1), (2, 2), (3, 2), (2, 1), (2, 3), (1, 1), (2, 1))
    yield draw.numbers(*_halved_sizes(draw, 4), k, k), stride
    if draw.once:
        yield draw.numbers(1, 1, 3, 4, 4, 4, dtype="float64"), 1
        for batch, channels, height, width, k, stride in _edge_geometries():
            rows, columns = (len(_starts(length, k, stride)) for length in (height, width))
            yield draw.numbers(batch, channels, rows, columns, k, k), stride


def _fold_in_order(patches: Tensor, stride: int, *order: int) -> Tensor:
    batch, _, rows, columns, k, _ = patches.shape
    size = _span(rows, k, stride), _span(columns, k, stride)
    return F.fold(patches.permute(order).reshape(batch, -1, rows * columns), size, k, stride=stride)


fold_patches = Exercise(
    id="fold_patches",
    oracle=_fold_patches,
    cases=_fold_patches_cases,
    points=2,
    section=SUMS,
    hints=[
        "`F.fold` wants (B, C·k·k, L). Which of the six axes make up each of its last two?",
        "It wants (C, i, j) and then (row, column). `patches` has (C, row, column, i, j).",
        "Put a `permute` before the `reshape`, to bring the last two axes in front of axis 2.",
    ],
    mistakes=[
        Mistake(
            "no-permute",
            "values",
            lambda patches, stride: _fold_in_order(patches, stride, 0, 1, 2, 3, 4, 5),
            "`reshape` gives the shape that `F.fold` asks for, but the patch positions are still "
            "in front of the pixels of a patch.",
        ),
        Mistake(
            "channels-moved-too",
            "values",
            lambda patches, stride: _fold_in_order(patches, stride, 0, 4, 5, 1, 2, 3),
            "The channel is the slowest part of a column, so it stays in front of i and j.",
        ),
        Mistake(
            "patchify-order",
            "values",
            lambda patches, stride: _fold_in_order(patches, stride, 0, 2, 3, 1, 4, 5),
            "That order makes each patch a row, as in `patchify`. `F.fold` wants it as a column.",
        ),
    ],
)


def _overlap_add(frames: Grid, hop: int) -> Grid:
    count, size = frames.shape
    out = Grid.zeros([_span(count, size, hop)])
    for n, j in _pairs(count, size):
        out[n * hop + j] += frames[n, j]
    return out


def _overlap_add_cases(draw: Draw) -> Arguments:
    size, hop = draw.turn((3, 2), (4, 1), (3, 3), (5, 2), (2, 3), (4, 2), (1, 1))
    yield draw.numbers(*draw.sizes(1), size), hop
    if draw.once:
        for size, hop in itertools.product((1, 2, 4), (1, 2, 4, 7)):
            yield draw.numbers(1, size), hop
            yield draw.numbers(3, size), hop
            yield draw.numbers(size, 3).then(".t()"), hop
        yield draw.numbers(2, 263), 257


def _silence(frames: Tensor, hop: int) -> Tensor:
    return frames.new_zeros(_span(len(frames), frames.shape[1], hop))


def _add_by_indexing(frames: Tensor, hop: int) -> Tensor:
    out = _silence(frames, hop)
    out[torch.arange(len(out)).unfold(0, frames.shape[1], hop)] += frames
    return out


def _add_through_windows(frames: Tensor, hop: int) -> Tensor:
    out = _silence(frames, hop)
    out.unfold(0, frames.shape[1], hop).add_(frames)
    return out


def _add_regrouped(frames: Tensor, hop: int) -> Tensor:
    count, size = frames.shape
    cols = frames.reshape(1, size, count)
    return F.fold(cols, (1, _span(count, size, hop)), (1, size), stride=hop).flatten()


def _add_by_loop(frames: Tensor, hop: int) -> Tensor:
    out = _silence(frames, hop)
    for n, frame in enumerate(frames):
        out[n * hop : n * hop + len(frame)] += frame
    return out


overlap_add = Exercise(
    id="overlap_add",
    oracle=_overlap_add,
    cases=_overlap_add_cases,
    points=2,
    section=OVERLAP_ADD,
    hints=[
        "You need an operation that sums what lands on one position: `F.fold` or `index_add_`.",
        "To `F.fold`, a signal is an image of height 1, and each frame is a column.",
        "Fold `frames.t()` to the size `(1, length)`, with the kernel `(1, size)` and "
        "`stride=hop`, and flatten the result.",
    ],
    mistakes=[
        Mistake(
            "repeated-indices",
            "values",
            _add_by_indexing,
            "Only one frame's sample survives at each position. Assignment does not sum, and nor "
            "does `out[index] += ...`, which reads, adds and then assigns.",
        ),
        Mistake(
            "regrouped",
            "values",
            _add_regrouped,
            "`F.fold` wants each frame as a column. That takes a transpose, not a `reshape`.",
            calls=["fold"],
        ),
        Mistake(
            "added-through-the-windows",
            "device",
            _add_through_windows,
            "The windows of the output overlap, so several additions race for one slot. They "
            "happened to take turns here, but nothing promises that.",
        ),
        Mistake("frame-loop", "loop", _add_by_loop, "One `F.fold` adds all the frames."),
    ],
)


def _rebuild_image(cols: Grid, height: int, width: int, k: int, stride: int) -> Grid:
    corners = itertools.product(_starts(height, k, stride), _starts(width, k, stride))
    sources: dict[Pair, list[Pair]] = {pixel: [] for pixel in _pairs(height, width)}
    for column, (top, left) in enumerate(corners):
        for i, j in _pairs(k, k):
            sources[top + i, left + j].append((i * k + j, column))

    def mean(b: int, c: int, y: int, x: int) -> float:
        landed = [cols[b, c * k * k + row, column] for row, column in sources[y, x]]
        return sum(landed) / len(landed) if landed else 0

    return Grid.of([cols.shape[0], cols.shape[1] // (k * k), height, width], mean)


def _rebuild_image_cases(draw: Draw) -> Arguments:
    batch, channels, rows, columns = _halved_sizes(draw, 4)
    height, width, k, stride = _fold_geometry(draw, rows, columns)
    yield draw.numbers(batch, channels * k * k, rows * columns), height, width, k, stride
    if draw.once:
        # Up to 9 patches lie on a pixel. Float32 cannot hold 1/3, and a 0 counts towards a mean.
        yield computed(draw, (1, 9, 12), "float64", "{} % 7 - 2"), 5, 6, 3, 1
        for batch, channels, height, width, k, stride in _edge_geometries():
            count = len(_starts(height, k, stride)) * len(_starts(width, k, stride))
            yield draw.numbers(batch, channels * k * k, count), height, width, k, stride


def _rebuild_with_nan(cols: Tensor, height: int, width: int, k: int, stride: int) -> Tensor:
    total = F.fold(cols, (height, width), k, stride=stride)
    return total / F.fold(torch.ones_like(cols), (height, width), k, stride=stride)


rebuild_image = Exercise(
    id="rebuild_image",
    oracle=_rebuild_image,
    cases=_rebuild_image_cases,
    points=2,
    section=COUNT,
    hints=[
        "A mean is a sum divided by a count, and `F.fold` can give you both.",
        "Fold ones of the same shape as `cols` for the count. What is 0 / 0?",
        "Where the count is 0 the sum is 0 too, so divide by `count.clamp(min=1)`.",
    ],
    mistakes=[
        Mistake(
            "sum-not-mean",
            "values",
            lambda cols, height, width, k, stride: F.fold(cols, (height, width), k, stride=stride),
            "`F.fold` sums the patches on a pixel. Divide by how many there are.",
            calls=["fold"],
        ),
        Mistake(
            "one-count-for-all",
            "values",
            lambda cols, height, width, k, stride: (
                F.fold(cols, (height, width), k, stride=stride) / (k / stride) ** 2
            ),
            "No single number is the count of every pixel. The borders lie under fewer patches.",
        ),
        Mistake(
            "zero-over-zero",
            "values",
            _rebuild_with_nan,
            "A pixel under no patch has a sum of 0 and a count of 0, and 0 / 0 is NaN.",
        ),
    ],
)


def _conv2d_backward(grad: Grid, weight: Grid, height: int, width: int, stride: int) -> Grid:
    batch, outputs, rows, columns = grad.shape
    _, channels, kh, kw = weight.shape
    out = Grid.zeros([batch, channels, height, width])
    for b, y, x, c, i, j in itertools.product(
        *map(range, (batch, rows, columns, channels, kh, kw))
    ):
        share = sum(grad[b, o, y, x] * weight[o, c, i, j] for o in range(outputs))
        out[b, c, y * stride + i, x * stride + j] += share
    return out


def _conv2d_backward_cases(draw: Draw) -> Arguments:
    batch, channels, outputs, rows, columns = _halved_sizes(draw, 5)
    kh, kw, stride, spare = draw.turn(
        (2, 2, 1, 0),
        (3, 2, 2, 1),
        (1, 2, 1, 0),
        (2, 1, 3, 2),
        (2, 3, 2, 0),
        (2, 2, 2, 1),
        (1, 1, 1, 0),
    )
    grad, weight = (
        draw.numbers(batch, outputs, rows, columns),
        draw.numbers(outputs, channels, kh, kw),
    )
    yield grad, weight, _span(rows, kh, stride) + spare, _span(columns, kw, stride) + spare, stride
    if draw.once:
        # Only rows are left over in the first, and only columns in the second.
        for height, width in ((7, 5), (5, 6)):
            yield draw.numbers(1, 2, 2, 2), draw.numbers(2, 1, 2, 2), height, width, 3
        for batch, channels, height, width, k, stride in _edge_geometries():
            rows, columns = (len(_starts(length, k, stride)) for length in (height, width))
            grad, weight = draw.numbers(batch, 2, rows, columns), draw.numbers(2, channels, k, k)
            yield grad, weight, height, width, stride


def _spread(grad: Tensor, matrix: Tensor, size: Pair, kernel: torch.Size, stride: int) -> Tensor:
    return F.fold(matrix @ grad.flatten(2), size, kernel, stride=stride)


def _backward_regrouped(
    grad: Tensor, weight: Tensor, height: int, width: int, stride: int
) -> Tensor:
    return _spread(grad, weight.reshape(-1, len(weight)), (height, width), weight.shape[2:], stride)


def _backward_flipped(grad: Tensor, weight: Tensor, height: int, width: int, stride: int) -> Tensor:
    matrix = weight.flip(2, 3).flatten(1).t()
    return _spread(grad, matrix, (height, width), weight.shape[2:], stride)


def _backward_averaged(
    grad: Tensor, weight: Tensor, height: int, width: int, stride: int
) -> Tensor:
    size, kernel, matrix = (height, width), weight.shape[2:], weight.flatten(1).t()
    count = F.fold(torch.ones_like(matrix @ grad.flatten(2)), size, kernel, stride=stride)
    return _spread(grad, matrix, size, kernel, stride) / count.clamp(min=1)


def _backward_built_in(
    grad: Tensor, weight: Tensor, height: int, width: int, stride: int
) -> Tensor:
    out = F.conv_transpose2d(grad, weight, stride=stride)
    return F.pad(out, (0, width - out.shape[3], 0, height - out.shape[2]))


conv2d_backward = Exercise(
    id="conv2d_backward",
    minutes=50,
    oracle=_conv2d_backward,
    cases=_conv2d_backward_cases,
    contract=[_NO_CONVOLUTION],
    points=4,
    difficulty="expert",
    section=GRADIENT,
    hints=[
        "The forward pass is three linear steps: unfold, multiply by a matrix, reshape. Going "
        "backwards, apply the transpose of each, last step first.",
        "The transpose of the reshape flattens the positions again. The transpose of `F.unfold` "
        "is `F.fold`.",
        "Multiply the transposed (O, C·kh·kw) weight by `grad.flatten(2)`. That gives columns, "
        "and you fold them to `(height, width)`.",
    ],
    mistakes=[
        Mistake(
            "weight-regrouped",
            "values",
            _backward_regrouped,
            "Reshaping the weight to (C·kh·kw, O) does not transpose it. Flatten it, then move "
            "the axes.",
        ),
        Mistake(
            "kernel-flipped",
            "values",
            _backward_flipped,
            "Flip the kernel only if you write the gradient as another convolution. `F.fold` "
            "already sends each tap back to the pixel that it read.",
        ),
        Mistake(
            "averaged",
            "values",
            _backward_averaged,
            "A pixel that fed several outputs gets the sum of their gradients, not the mean.",
        ),
        Mistake(
            "built-in",
            "only",
            _backward_built_in,
            "A transposed convolution is this very gradient. Build it from a product and a fold.",
        ),
    ],
)

predict_columns = Prediction(
    id="predict_columns",
    code="""
        img = torch.arange(24.0).view(1, 2, 3, 4)
        cols = F.unfold(img, 2)
    """,
    ask="cols.shape, sharing(img, cols), cols[0, :, 1].tolist()",
    section=COLUMNS,
    hints=[
        "Count the places where a 2 by 2 patch fits, and the numbers in one patch of all channels.",
        "Column 1 is the patch one pixel to the right: channel 0 row by row, then channel 1.",
    ],
    mistakes=[
        Guess(
            "like-the-method",
            ((1, 8, 6), "view", [1, 2, 5, 6, 13, 14, 17, 18]),
            "The method `Tensor.unfold` keeps the axes apart. Could strides merge them?",
        ),
        Guess(
            "channels-innermost",
            ((1, 8, 6), "copy", [1, 13, 2, 14, 5, 17, 6, 18]),
            "Down a column, the channel changes slowest.",
        ),
    ],
)

predict_round_trip = Prediction(
    id="predict_round_trip",
    code="""
        x = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).view(1, 1, 1, 6)
        cols = F.unfold(x, (1, 3), stride=2)
        y = F.fold(cols, (1, 6), (1, 3), stride=2)
    """,
    ask="y.flatten().tolist()",
    section=SUMS,
    hints=[
        "List the windows first. Which elements are in two of them, and which are in none?",
        "`F.fold` starts from zeros, and adds each window where it came from.",
    ],
    mistakes=[
        Guess("inverse", [1, 2, 3, 4, 5, 6], "`F.fold` is not the inverse of `F.unfold`."),
        Guess("tail-kept", [1, 2, 6, 4, 5, 6], "`F.fold` sees only the columns, never `x`."),
        Guess("averaged", [1, 2, 3, 4, 5, 0], "`F.fold` does not divide by anything."),
    ],
)

predict_uncovered = Prediction(
    id="predict_uncovered",
    code="""
        ones = torch.ones(1, 1, 8, 7)
        count = F.fold(F.unfold(ones, 3, stride=2), (8, 7), 3, stride=2)
        mean = count / count
    """,
    ask="int(count.max()), int(count.sum()), int(mean.isnan().sum())",
    section=COUNT,
    hints=[
        "Work on one axis at a time: how many windows, and how many of them on each position?",
        "Every number in every patch is added somewhere. A pixel under no patch gives 0 / 0.",
    ],
    mistakes=[
        Guess("nothing-uncovered", (4, 81, 0), "Do the patches reach the end of both axes?"),
        Guess("one-axis", (2, 81, 7), "Patches overlap along both axes, and the counts multiply."),
    ],
)

predict_window_gradient = Prediction(
    id="predict_window_gradient",
    code="""
        x = torch.zeros(8, requires_grad=True)
        weights = torch.tensor([1.0, 10.0, 100.0])
        (x.unfold(0, 3, 2) * weights).sum().backward()
    """,
    ask="x.grad.tolist()",
    difficulty="hard",
    section=GRADIENT,
    hints=[
        "The gradient of each window is `weights`. It then has to travel back to `x`.",
        "The way back through an unfold is a fold.",
    ],
    mistakes=[
        Guess(
            "overwritten",
            [1, 10, 1, 10, 1, 10, 100, 0],
            "An element that lies in two windows gets a gradient from both.",
        ),
        Guess(
            "counts",
            [1, 1, 2, 1, 2, 1, 1, 0],
            "Those are the counts. Each place in a window has a weight of its own.",
        ),
    ],
)

EXERCISES = (
    columns_shape,
    predict_columns,
    im2col,
    conv2d_by_matmul,
    median_pool,
    predict_round_trip,
    fold_patches,
    patch_coverage,
    predict_uncovered,
    rebuild_image,
    overlap_add,
    predict_window_gradient,
    conv2d_backward,
)
