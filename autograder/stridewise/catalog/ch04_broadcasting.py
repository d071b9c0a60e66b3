"""Exercises of chapter 4: broadcasting."""

import itertools
import math
import random
import statistics

import torch
from torch import Tensor

from stridewise.catalog import synonyms
from stridewise.checking import (
    Arguments,
    Budget,
    Draw,
    Exact,
    Exercise,
    Grid,
    Guess,
    InPlace,
    Mistake,
    Peak,
    Prediction,
    Pure,
    Raises,
)
from stridewise.layout import Shape, indices

RULE = "04_broadcasting#rule"
STRIDE_ZERO = "04_broadcasting#stride-zero"
PLACING = "04_broadcasting#placing"
COLUMN = "04_broadcasting#column"
KEEPDIM = "04_broadcasting#keepdim"
IN_PLACE = "04_broadcasting#in-place"
MASKS = "04_broadcasting#masks"
DOOR = "04_broadcasting#door"
MEMORY = "04_broadcasting#memory"


def _float_dtype(draw: Draw) -> str:
    return "float64" if draw.variant.dtype == "float64" else "float32"


def _scale_rows_cases(draw: Draw) -> Arguments:
    rows, columns = draw.sizes(2)
    yield draw.numbers(rows, columns), draw.numbers(rows)
    if draw.once:
        yield draw.numbers(4, 3), draw.given([0.0, 1.0, -200.0, 0.001], "float32")


scale_rows = Exercise(
    id="scale_rows",
    oracle=lambda x, w: Grid.of(x.shape, lambda i, j: x[i, j] * w[i]),
    cases=_scale_rows_cases,
    difficulty="warm-up",
    section=PLACING,
    hints=[
        "Write (N, M) above (N,), lined up on the right. Which axis of `x` does `w` meet?",
        "`w` has to change down the rows and stay the same along each row: shape (N, 1).",
        "Give `w` a last axis of size 1, with `None` or `unsqueeze`, and multiply.",
    ],
    mistakes=[
        Mistake(
            "meets-the-columns",
            "shape",
            lambda x, w: x * w,
            "Shapes line up on the right, so `w` meets the columns. Depending on N and M, that "
            "raises, stretches `x`, or silently scales the wrong axis.",
        ),
        Mistake(
            "guesses-the-axis",
            "values",
            lambda x, w: x * w if x.shape[1] == len(w) else x * w[:, None],
            "On a square matrix `w` fits either axis, and it has scaled the columns.",
        ),
        Mistake(
            "row-loop",
            "loop",
            lambda x, w: torch.stack([row * weight for row, weight in zip(x, w, strict=True)]),
            "A size-1 axis on `w` does this loop for you.",
        ),
    ],
)


def _add_channel_bias_cases(draw: Draw) -> Arguments:
    shape = draw.sizes(draw.turn(4, 3, 4, 2, 3))
    yield draw.numbers(*shape), draw.numbers(shape[1])
    if draw.once:
        # When all sizes are equal, only its position tells which axis holds the channels.
        for rank in range(2, 7):
            yield draw.numbers(*[2] * rank), draw.numbers(2)
        yield draw.numbers(2, 3, 1, 1), draw.numbers(3)
        yield draw.numbers(3, 1), draw.numbers(1)
        yield draw.numbers(2, 3, 1, 2, 3), draw.numbers(3)


add_channel_bias = Exercise(
    id="add_channel_bias",
    oracle=lambda x, bias: Grid.of(x.shape, lambda *i: x[i] + bias[i[1]]),
    cases=_add_channel_bias_cases,
    points=2,
    section=PLACING,
    hints=[
        "Which shape must `bias` have for (N, C, H, W)? And for (N, C, L), and for (N, C)?",
        "Broadcasting adds the leading axes. It needs one size-1 axis for each axis after the "
        "channels.",
        "Build the shape `(C, 1, ..., 1)` from `x.ndim - 2`, and view `bias` in it.",
    ],
    mistakes=[
        Mistake(
            "meets-the-last-axis",
            "shape",
            lambda x, bias: x + bias,
            "A 1-D tensor meets the last axis, which holds the channels only for (N, C).",
        ),
        Mistake(
            "images-only",
            "shape",
            lambda x, bias: x + bias[:, None, None],
            "(C, 1, 1) puts the channels third from the right, which suits four axes only.",
        ),
        Mistake(
            "added-in-place",
            "untouched",
            lambda x, bias: x.add_(bias.view(-1, *[1] * (x.ndim - 2))),
            "That writes the sum into the caller's tensor, as `+=` and `add_` do. Use `+`.",
        ),
    ],
)


def _broadcast_shape(a: Shape, b: Shape) -> Shape:
    """An axis gets the one size that both sides are able to supply."""
    result = []
    for axis in range(-max(len(a), len(b)), 0):
        fixed = {shape[axis] for shape in (a, b) if -axis <= len(shape)} - {1}
        if len(fixed) > 1:
            raise ValueError(f"the sizes on axis {axis} are {a[axis]} and {b[axis]}")
        result.append(fixed.pop() if fixed else 1)
    return tuple(result)


_SHAPE_PAIRS: tuple[tuple[Shape, Shape], ...] = (
    *(((a,), (b,)) for a, b in itertools.combinations_with_replacement((0, 1, 2, 4), 2)),
    ((), ()),
    ((), (0,)),
    ((), (2, 3)),
    ((3,), (2, 3)),
    ((2,), (2, 3)),
    ((3,), (3, 1)),
    ((3,), (1, 1, 3)),
    ((2, 3), (3, 2)),
    ((2, 3), (4, 3)),
    ((0, 1), (3,)),
    ((0, 2), (0, 3)),
    ((2, 1, 4), (3, 1)),
    ((5, 1, 4, 1), (0, 1, 6)),
    ((5, 2, 4, 1), (3, 1, 6)),
    ((1, 2, 1, 300, 1), (7, 1, 1, 300, 5)),
)


def _broadcast_shape_cases(draw: Draw) -> Arguments:
    if draw.once:
        for a, b in _SHAPE_PAIRS:
            yield a, b
            yield b, a
        yield from (((1, 1), (3,)), ((3,), (1, 1)), ((1,), ()), ((), (1,)))
        chance = random.Random(0)
        for rank_a, rank_b in itertools.product(range(1, 6), repeat=2):
            # Most sizes come from one shape, so that many of the pairs broadcast.
            common = [chance.choice((0, 2, 3, 3, 1000)) for _ in range(5)]
            yield _varied(common[-rank_a:], chance), _varied(common[-rank_b:], chance)


def _varied(sizes: list[int], chance: random.Random) -> Shape:
    """Return the sizes, of which some have become 1 and a few have grown."""
    return tuple(1 if chance.random() < 0.3 else size + (chance.random() < 0.2) for size in sizes)


def _larger_sizes(a: Shape, b: Shape) -> Shape:
    _broadcast_shape(a, b)
    return tuple(map(max, itertools.zip_longest(a[::-1], b[::-1], fillvalue=1)))[::-1]


def _aligned_on_the_left(a: Shape, b: Shape) -> Shape:
    return _broadcast_shape(a[::-1], b[::-1])[::-1]


def _common_axes_only(a: Shape, b: Shape) -> Shape:
    rank = min(len(a), len(b))
    return _broadcast_shape(a[len(a) - rank :], b[len(b) - rank :])


broadcast_shape = Exercise(
    id="broadcast_shape",
    oracle=_broadcast_shape,
    cases=_broadcast_shape_cases,
    contract=[Pure(), Raises(ValueError)],
    points=2,
    section=RULE,
    hints=[
        "Make the two shapes equally long first. After that, each axis is a problem of its own.",
        "Pad the shorter shape with 1s on the left. Two sizes fit if they are equal or one is 1.",
        "Where one size is 1, take the other one. That is not always the larger: it may be 0.",
    ],
    mistakes=[
        Mistake(
            "larger-size",
            "values",
            _larger_sizes,
            "A 1 gives way to the other size, even when that is 0. `max` would keep the 1.",
        ),
        Mistake(
            "aligned-on-the-left",
            "values",
            _aligned_on_the_left,
            "Shapes line up at their last axis, so the missing axes are the first ones.",
        ),
        Mistake(
            "leading-axes-lost",
            "values",
            _common_axes_only,
            "The leading axes of the longer shape belong to the result too. `zip` stops at the "
            "end of the shorter one.",
        ),
    ],
)


def _mean_squared_error(pred: Grid, target: Grid) -> Grid:
    errors = [(pred[i, 0] - target[i]) ** 2 for i in range(target.shape[0])]
    return Grid((), [statistics.fmean(errors)])


def _mean_squared_error_cases(draw: Draw) -> Arguments:
    (count,) = draw.sizes(1)
    yield draw.numbers(count, 1), draw.numbers(count)
    if draw.once:
        # The errors are 0, small and large, and then they are all 0.
        pred = [[2.0], [0.0], [1.25], [64.0], [-40.0], [5.0]]
        for target in ([2.0, 0.0, 1.0, 0.0, 60.0, 5.0], [value for (value,) in pred]):
            yield draw.given(pred, "float32"), draw.given(target, "float32")


mean_squared_error = Exercise(
    id="mean_squared_error",
    oracle=_mean_squared_error,
    cases=_mean_squared_error_cases,
    difficulty="warm-up",
    section=COLUMN,
    hints=[
        "What is the shape of `pred - target`?",
        "(N, 1) against (N,) gives (N, N). Both need the same shape before you subtract.",
        "Drop the last axis of `pred`, or add one to `target`, but not both.",
    ],
    mistakes=[
        Mistake(
            "all-pairs",
            "values",
            lambda pred, target: ((pred - target) ** 2).mean(),
            "A column against a row broadcasts to (N, N), so this compares every prediction with "
            "every target. The mean then hides the shape.",
        ),
        Mistake(
            "one-axis-left",
            "shape",
            lambda pred, target: ((pred - target[:, None]) ** 2).mean(0),
            "A mean over one axis of an (N, 1) tensor leaves the other. `mean()` takes them all.",
            calls=["mean"],
        ),
        Mistake(
            "python-number",
            "type",
            lambda pred, target: ((pred[:, 0] - target) ** 2).mean().item(),
            "A loss has to stay a tensor: nothing can be trained through a Python number.",
        ),
    ],
)


def _center_rows(x: Grid) -> Grid:
    length = x.shape[-1]
    means = Grid.of(x.shape[:-1], lambda *row: sum(x[*row, j] for j in range(length)) / length)
    return Grid.of(x.shape, lambda *i: x[i] - means[i[:-1]])


def _center_rows_cases(draw: Draw) -> Arguments:
    yield (draw.numbers(*draw.sizes(draw.turn(3, 2, 2, 3, 2))),)
    if draw.once:
        yield (draw.numbers(5),)
        yield (draw.numbers(2, 2, 2, 2),)
        yield (draw.numbers(2, 2, 1, 2, 3).then(".transpose(0, 1)"),)
        # One row has a 0, one is constant, one is centred already, and the means add up to 0.
        yield (draw.given([[0.0, 1.0, 5.0], [-2.0, -2.0, -2.0], [3.0, -1.0, -2.0]], "float32"),)


center_rows_ = Exercise(
    id="center_rows_",
    oracle=_center_rows,
    cases=_center_rows_cases,
    contract=[InPlace()],
    points=2,
    section=KEEPDIM,
    hints=[
        "One bug is about the shape of the means. The other is about where the result goes.",
        "The means have lost the last axis, so they line up one axis too far to the right. And "
        "`x = ...` only rebinds a name.",
        "Take the mean with `keepdim=True`, and subtract it with `-=` or `sub_`.",
    ],
    mistakes=[
        Mistake(
            "axis-dropped",
            "shape",
            lambda x: x - x.mean(-1),
            "`mean(-1)` drops the last axis, so the means meet the columns instead of the rows. "
            "Keep a size-1 axis in its place.",
        ),
        Mistake(
            "rebound-name",
            "in_place",
            lambda x: x - x.mean(-1, keepdim=True),
            "`x - means` is a new tensor, whatever name you give it. `x -= means` writes into `x`.",
        ),
        Mistake(
            "column-means",
            "values",
            lambda x: x.sub_(x.mean(0, keepdim=True)),
            "The argument of `mean` is the axis that is averaged away. A row runs along the last.",
        ),
    ],
)


def _padding_mask(lengths: Grid, max_len: int) -> Grid:
    return Grid.of([lengths.shape[0], max_len], lambda b, t: t < lengths[b], dtype="bool")


def _padding_mask_cases(draw: Draw) -> Arguments:
    batch, max_len = draw.sizes(2)
    longest = draw.turn(max_len, max_len - 1, max_len)
    yield draw.given([(longest - 2 * b) % (longest + 1) for b in range(batch)]), max_len
    if draw.once:
        yield draw.given([1, 0, 3]), 3
        for lengths in ([0, 0, 0, 0], [3, 3, 3, 3], [2, 2, 2, 2]):
            yield draw.given(lengths), 3
        # Neither 8 bits nor half precision can count these positions.
        yield draw.given([2049, 3]), 2050


def _positions(lengths: Tensor, count: int) -> Tensor:
    return torch.arange(count, device=lengths.device)


padding_mask = Exercise(
    id="padding_mask",
    oracle=_padding_mask,
    cases=_padding_mask_cases,
    points=2,
    section=MASKS,
    hints=[
        "Write down when element `[b, t]` is true, as a comparison of two numbers.",
        "One of those numbers changes along a row, and the other down a column.",
        "Compare `torch.arange(max_len, device=lengths.device)` with `lengths` as a (B, 1) column.",
    ],
    mistakes=[
        Mistake(
            "one-too-many",
            "values",
            lambda lengths, max_len: _positions(lengths, max_len) <= lengths[:, None],
            "Positions count from 0, so position `length` is already padding.",
        ),
        Mistake(
            "true-at-padding",
            "values",
            lambda lengths, max_len: _positions(lengths, max_len) >= lengths[:, None],
            "That is true at the padding. Both conventions exist; this one marks the real tokens.",
        ),
        Mistake(
            "width-from-the-data",
            "shape",
            lambda lengths, max_len: _positions(lengths, int(lengths.max())) < lengths[:, None],
            "The longest sequence may be shorter than `max_len`.",
        ),
        Mistake(
            "positions-without-device",
            "device",
            lambda lengths, max_len: torch.arange(max_len) < lengths[:, None],
            "A new tensor, such as one of positions, is made on the CPU unless you pass `device=`.",
            calls=synonyms.NEW_TENSOR,
        ),
    ],
)


def _document_mask(docs: Grid) -> Grid:
    batch, tokens = docs.shape
    shape = batch, 1, tokens, tokens
    return Grid.of(shape, lambda b, _, q, k: k <= q and docs[b, q] == docs[b, k], dtype="bool")


def _document_mask_cases(draw: Draw) -> Arguments:
    batch, tokens = draw.sizes(2)
    yield (draw.given([[(t + b) // 2 for t in range(tokens)] for b in range(batch)]),)
    if draw.once:
        yield (draw.given([[5, 0, 0, 5, 2], [7, 7, 7, 7, 7]]),)
        # These numbers differ, but not in 8 bits or in half precision.
        yield (draw.given([[0, 256, 2048, 2049, 256]]),)
        # These differ, but not in 16 bits.
        yield (draw.given([[0, 65_536, 1, 0, 65_536]]),)
        yield (draw.given([[3, 2, 1, 0, 3], [0, 1, 0, 1, 0]]),)


def _same_document(docs: Tensor) -> Tensor:
    return docs[:, None, :, None] == docs[:, None, None, :]


def _documents_with_cpu_triangle(docs: Tensor) -> Tensor:
    tokens = docs.shape[1]
    return _same_document(docs) & torch.ones(tokens, tokens, dtype=torch.bool).tril()


document_mask = Exercise(
    id="document_mask",
    oracle=_document_mask,
    cases=_document_mask_cases,
    points=2,
    section=MASKS,
    hints=[
        "There are two conditions. For each, ask which of the four axes it depends on.",
        "Use `docs` twice: as (B, 1, T, 1) for the queries, and as (B, 1, 1, T) for the keys.",
        "Compare those two with `==`, and `&` the result with a (T, T) causal mask.",
    ],
    mistakes=[
        Mistake(
            "sees-the-future",
            "values",
            lambda docs: _same_document(docs).triu(),
            "The triangle is the wrong way round. Rows are queries, and they may look left only.",
        ),
        Mistake(
            "blind-to-itself",
            "values",
            lambda docs: _same_document(docs).tril(-1),
            "A token may attend to itself. Otherwise the first token would have no key at all.",
        ),
        Mistake(
            "no-head-axis",
            "shape",
            lambda docs: _same_document(docs).tril()[:, 0],
            "Against scores of (B, heads, T, T), a (B, T, T) mask would put samples on heads.",
        ),
        Mistake(
            "triangle-without-device",
            "device",
            _documents_with_cpu_triangle,
            "The causal mask is made on the CPU unless you pass `device=`.",
            calls=synonyms.NEW_TENSOR,
        ),
    ],
)


def _masked_bias(x: Grid, bias: Grid, mask: Grid) -> Grid:
    if x.ndim != 3:
        raise ValueError("`x` is not (B, T, D)")
    if bias.shape != x.shape[2:]:
        raise ValueError("`bias` is not (D,)")
    if mask.shape != x.shape[:2]:
        raise ValueError("`mask` is not (B, T)")
    if bias.dtype != x.dtype:
        raise TypeError("`bias` does not have the dtype of `x`")
    if mask.dtype != "bool":
        raise TypeError("`mask` is not bool")
    return Grid.of(x.shape, lambda b, t, d: x[b, t, d] + (bias[d] if mask[b, t] else 0))


def _flags(shape: Shape) -> list[object]:
    """A nested list that starts with True, and is not symmetric in its axes."""
    flat = [sum(n * at for n, at in enumerate(i, 1)) % 3 != 1 for i in indices(shape)]
    return torch.tensor(flat).view(shape).tolist()


# Shapes of x, bias and mask. Most of them broadcast without complaint.
_BAD_SHAPES: tuple[tuple[Shape, Shape, Shape], ...] = (
    ((2, 3, 4), (3,), (2, 3)),
    ((2, 3, 4), (1,), (2, 3)),
    ((2, 3, 4), (1, 4), (2, 3)),
    ((2, 3, 3), (3, 1), (2, 3)),
    ((2, 3, 3), (3, 3), (2, 3)),
    ((2, 3, 4), (4,), (3, 2)),
    ((2, 3, 4), (4,), (3,)),
    ((2, 3, 4), (4,), (1, 3)),
    ((2, 3, 4), (4,), (2, 1)),
    ((2, 3, 4), (4,), (2, 3, 1)),
    ((2, 3), (3,), (2, 3)),
    ((2, 3), (3,), (2,)),
    ((2, 3), (), (2, 3)),
    ((2, 3, 2, 2), (2, 2), (2, 3)),
    ((2, 3, 2, 2), (2,), (2, 3)),
    ((2, 3, 2, 2), (2,), (2, 3, 2)),
    ((2, 3, 4), (3, 4), (2,)),
    ((2, 3, 4), (4,), (1, 2, 3)),
    ((2, 3, 4), (4,), (2, 3, 4)),
    ((1, 3, 4), (4,), (3,)),
    ((1, 3, 4), (4,), (2, 3)),
    ((2, 3, 1), (), (2, 3)),
    ((2, 3, 1), (4,), (2, 3)),
)


def _masked_bias_cases(draw: Draw) -> Arguments:
    batch, tokens, features = draw.sizes(3)
    flags = draw.given(_flags((batch, tokens)), "bool")
    yield draw.numbers(batch, tokens, features), draw.numbers(features), flags
    if not draw.once:
        return
    for everywhere in (True, False):
        yield draw.numbers(2, 2, 2), draw.numbers(2), draw.given([[everywhere] * 2] * 2, "bool")
        yield draw.numbers(2, 2, 2), draw.numbers(1), draw.given([[everywhere] * 2] * 2, "bool")
    # Adding this bias to the other tokens and subtracting it again would round them.
    small = draw.given([[[0.0, 0.0], [0.25, 1.5]], [[0.75, 3.0], [0.0, 0.0]]], "float32")
    flags = draw.given([[True, False], [False, True]], "bool")
    yield small, draw.given([2.0**24, -(2.0**24)], "float32"), flags
    for x, bias, mask in _BAD_SHAPES:
        yield draw.numbers(*x), draw.numbers(*bias), draw.given(_flags(mask), "bool")
    for of_x, of_bias, of_mask in (
        ("float32", "float32", "float32"),
        *(("float32", "float32", name) for name in ("int64", "int32", "int8", "uint8", "float16")),
        *(("float32", name, "bool") for name in ("int64", "float16", "bfloat16")),
        ("float32", "float64", "bool"),
        ("float64", "float32", "bool"),
    ):
        flags = draw.given(_flags((2, 3)), of_mask)
        yield draw.numbers(2, 3, 4, dtype=of_x), draw.numbers(4, dtype=of_bias), flags


def _check_dtypes(x: Tensor, bias: Tensor, mask: Tensor) -> None:
    if bias.dtype != x.dtype or mask.dtype != torch.bool:
        raise TypeError("wrong dtype")


def _check_shapes(x: Tensor, bias: Tensor, mask: Tensor) -> None:
    if x.ndim != 3 or bias.shape != x.shape[2:] or mask.shape != x.shape[:2]:
        raise ValueError("wrong shape")


def _bias_if_it_broadcasts(x: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    _check_dtypes(x, bias, mask)
    try:
        return x + mask[..., None] * bias
    except RuntimeError as error:
        raise ValueError("wrong shape") from error


def _bias_of_any_dtype(x: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    _check_shapes(x, bias, mask)
    return x + mask[..., None] * bias


def _bias_and_zeros(x: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    _check_shapes(x, bias, mask)
    _check_dtypes(x, bias, mask)
    return (x + bias) * mask[..., None]


def _bias_with_flat_mask(x: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    _check_shapes(x, bias, mask)
    _check_dtypes(x, bias, mask)
    return torch.where(mask, x + bias, x)


masked_bias = Exercise(
    id="masked_bias",
    oracle=_masked_bias,
    cases=_masked_bias_cases,
    contract=[Raises(ValueError, TypeError), Exact()],
    points=3,
    section=DOOR,
    hints=[
        "Do the checks first, and do not leave any to torch: most of the bad shapes broadcast.",
        "Check `x.ndim`. Then compare whole shapes with slices of `x.shape`, and then the dtypes.",
        "The mask has to meet (B, T), so give it a last axis. `torch.where` then chooses between "
        "`x + bias` and `x`.",
    ],
    mistakes=[
        Mistake(
            "trusts-broadcasting",
            "raises",
            _bias_if_it_broadcasts,
            "Wrong shapes often broadcast without an error. Check the rank of `x`, and compare "
            "the other two shapes as whole tuples.",
        ),
        Mistake(
            "dtypes-unchecked",
            "raises",
            _bias_of_any_dtype,
            "Torch converts mixed dtypes silently, so you have to compare them yourself.",
        ),
        Mistake(
            "padding-zeroed",
            "values",
            _bias_and_zeros,
            "The mask applies to the bias alone. Where it is false, `x` keeps its value.",
        ),
        Mistake(
            "mask-meets-the-features",
            "shape",
            _bias_with_flat_mask,
            "Lined up on the right, a (B, T) mask meets (T, D). It needs a last axis of size 1.",
        ),
    ],
)


def _masked_mean(x: Grid, mask: Grid) -> Grid:
    def chosen(index: tuple[int, ...]) -> bool:
        pairs = zip(index[x.ndim - mask.ndim :], mask.shape, strict=True)
        return bool(mask[tuple(0 if size == 1 else at for at, size in pairs)])

    return Grid((), [statistics.fmean(x[index] for index in indices(x.shape) if chosen(index))])


def _masked_mean_cases(draw: Draw) -> Arguments:
    batch, tokens, features = shape = draw.sizes(3)
    of_mask = draw.turn((batch, tokens, 1), shape, (features,), (tokens, 1), (batch, 1, features))
    yield draw.numbers(*shape), draw.given(_flags(of_mask), "bool")
    if draw.once:
        yield draw.numbers(4), draw.given([True], "bool")
        yield draw.numbers(3, 4), draw.given([False, True, True, False], "bool")
        yield draw.numbers(2, 3, 2, 2), draw.given(_flags((3, 1, 1)), "bool")
        spoilt = draw.given([[1.5, math.nan, 0.0], [-4.0, -math.inf, 7.0]], "float32")
        yield spoilt, draw.given([True, False, True], "bool")
        spoilt = draw.given([[math.inf, 2.0, 1e9, 0.5], [0.0, math.nan, -4e9, -8.0]], "float32")
        yield spoilt, draw.given([[False, True, False, True], [True, False, False, False]], "bool")
        # Each axis of the mask is whole or has size 1, and its rows differ in their true flags.
        for rank in (2, 3):
            for sizes in itertools.product(*[(1, size) for size in (2, 3, 4)[-rank:]]):
                flat = [position % 5 in (0, 2, 3) for position in range(math.prod(sizes))]
                uneven = draw.given(flat, "bool").then(f".view{sizes}")
                yield draw.numbers(2, 3, 4), uneven


def _mean_by_multiplying(x: Tensor, mask: Tensor) -> Tensor:
    return (x * mask).sum() / mask.expand_as(x).sum()


masked_mean = Exercise(
    id="masked_mean",
    oracle=_masked_mean,
    cases=_masked_mean_cases,
    points=3,
    difficulty="hard",
    section=MASKS,
    hints=[
        "A mean is a sum over a count. Each of the two has a trap here.",
        "0 times `nan` is `nan`, so choose with `where`. And one flag may cover many elements.",
        "Each flag is read `x.numel() // mask.numel()` times, so multiply `mask.sum()` by that.",
    ],
    mistakes=[
        Mistake(
            "counts-the-flags",
            "values",
            lambda x, mask: torch.where(mask, x, 0).sum() / mask.sum(),
            "That divides by the number of true flags before they are stretched, but the sum has a "
            "term for every element that they cover.",
        ),
        Mistake(
            "counts-everything",
            "values",
            lambda x, mask: torch.where(mask, x, 0).mean(),
            "That divides by the number of all the elements. The hidden ones must not count.",
        ),
        Mistake(
            "multiplied-by-the-mask",
            "values",
            _mean_by_multiplying,
            "0 times `nan` or `inf` is `nan`. Replace the masked values, as `where` does.",
            calls=synonyms.PRODUCT,
        ),
    ],
)


def _weighted_distances(x: Grid, centers: Grid, weights: Grid) -> Grid:
    points, middles, scales = (_rows(grid) for grid in (x, centers, weights))

    def distance(n: int, k: int) -> float:
        terms = zip(points[n], middles[k], scales[k], strict=True)
        return sum([w * (a - c) * (a - c) for a, c, w in terms])

    return Grid.of([len(points), len(middles)], distance)


def _rows(matrix: Grid) -> list[list[float]]:
    rows, columns = matrix.shape
    return [[matrix[i, j] for j in range(columns)] for i in range(rows)]


def _weighted_distances_cases(draw: Draw) -> Arguments:
    points, clusters, features = draw.sizes(3)
    weights = draw.tensor(clusters, features, dtype=_float_dtype(draw))
    yield draw.numbers(points, features), draw.numbers(clusters, features), weights
    if draw.once:
        # Stepped, so that no centre equals a point: large terms would cancel to rounding error.
        centers = draw.numbers(21, 42).then("[:, ::2]")
        yield draw.numbers(42, 21), centers, draw.tensor(21, 21)
        # Some weights are tiny, and the last point lies on a centre.
        yield (
            draw.given([[64.0, 0.0], [0.0, 0.0], [-3.0, 1.0], [0.5, 0.25]], "float32"),
            draw.given([[0.5, 0.25], [-32.0, 1.0], [0.0, 0.0]], "float32"),
            draw.given([[2.0**-14, 0.5], [2.0**-10, 2.0], [1.0, 1.0]], "float32"),
        )


def _distances_of_scaled_points(x: Tensor, centers: Tensor, weights: Tensor) -> Tensor:
    cross = x @ (weights * centers).T
    return (x * x).sum(1, keepdim=True) - 2 * cross + (weights * centers * centers).sum(1)


def _distances_centre_by_centre(x: Tensor, centers: Tensor, weights: Tensor) -> Tensor:
    return torch.stack([(x - c) ** 2 @ w for c, w in zip(centers, weights, strict=True)], 1)


weighted_distances = Exercise(
    id="weighted_distances",
    oracle=_weighted_distances,
    cases=_weighted_distances_cases,
    contract=[
        Budget(
            lambda result, *arguments: 6 * sum(grid.nbytes for grid in (result, *arguments)),
            "6 × (the bytes of the three arguments + the bytes of the result)",
        ),
        Peak(
            4_000_000,
            "float32 inputs with `N`, `K` and `D` all 128",
            lambda draw: (draw.numbers(128, 128), draw.numbers(128, 128), draw.tensor(128, 128)),
        ),
    ],
    points=3,
    difficulty="expert",
    section=MEMORY,
    hints=[
        "The (N, K, D) differences are over the budget. Multiply the square out first.",
        "That gives three sums over `d`: of w·x², of w·c·x and of w·c². Which of them depend on "
        "both `n` and `k`?",
        "Two do, and each is a matrix product of an (N, D) and a (D, K) tensor. The third is (K,).",
    ],
    mistakes=[
        Mistake(
            "all-differences",
            "budget",
            lambda x, centers, weights: (weights * (x[:, None] - centers) ** 2).sum(-1),
            "The inputs are stretched without a copy, but their difference is a real (N, K, D) "
            "tensor.",
        ),
        Mistake(
            "centre-by-centre",
            "budget",
            _distances_centre_by_centre,
            "A loop makes the same N·K·D differences, a slice at a time.",
        ),
        Mistake(
            "unweighted-square",
            "values",
            _distances_of_scaled_points,
            "The x² term has the weights in it too, so it depends on the cluster as well.",
        ),
    ],
)

predict_broadcast_shapes = Prediction(
    id="predict_broadcast_shapes",
    code="""
        def shape_of_sum(a, b):
            try:
                return (torch.ones(a) + torch.ones(b)).shape
            except RuntimeError:
                return "raises"


        shapes = [
            shape_of_sum((5, 1, 4), (3, 1)),
            shape_of_sum((6, 2), (6,)),
            shape_of_sum((6, 1), (6,)),
            shape_of_sum((2, 1), (0,)),
        ]
    """,
    ask="shapes",
    difficulty="warm-up",
    section=RULE,
    hints=[
        "Write each pair one above the other, with their last sizes in one column.",
        "In each column the sizes have to be equal, or one of them 1 or missing. The other wins.",
    ],
    mistakes=[
        Guess(
            "aligned-on-the-left",
            ["raises", (6, 2), (6, 1), "raises"],
            "Shapes line up at their last axis, not at their first.",
        ),
        Guess(
            "empty-refused",
            [(5, 3, 4), "raises", (6, 6), "raises"],
            "The rule makes no exception for a size of 0.",
        ),
        Guess(
            "matching-sizes-pair-up",
            [(5, 3, 4), "raises", (6, 1), (2, 0)],
            "Torch does not look for sizes that match. It goes by position alone.",
        ),
    ],
)

predict_broadcast_strides = Prediction(
    id="predict_broadcast_strides",
    code="""
        x = torch.arange(24).view(4, 6)
        a, b = torch.broadcast_tensors(x[:, None, ::2], x[:2, 1:2])
    """,
    ask="a.shape, a.stride(), b.stride()",
    section=STRIDE_ZERO,
    hints=[
        "Work out the shape and strides of each slice, and line the shapes up on the right.",
        "An axis that is missing or stretched gets stride 0. Every other axis keeps its stride.",
    ],
    mistakes=[
        Guess(
            "packed-strides",
            ((4, 2, 3), (6, 3, 1), (6, 3, 1)),
            "Those are row-major strides. Both results are views of `x`.",
        ),
        Guess(
            "slices-taken-as-packed",
            ((4, 2, 3), (3, 0, 1), (0, 1, 0)),
            "The zeros are right. The other axes still step through the storage of `x`.",
        ),
    ],
)

predict_dropped_axis = Prediction(
    id="predict_dropped_axis",
    code="""
        x = torch.tensor([[1, 2], [30, 40]])
        y = x - x.amin(1)
    """,
    ask="y.tolist()",
    section=KEEPDIM,
    hints=[
        "`amin(1)` gives the smallest element of each row. What shape does it have?",
        "A 1-D tensor lines up with the last axis, whichever axis it came from.",
    ],
    mistakes=[
        Guess(
            "as-intended",
            [[0, 1], [0, 10]],
            "That is what the author meant. But the minima no longer know that they were rows.",
        ),
        Guess("column-minima", [[0, 0], [29, 38]], "Axis 1 is the one that is reduced away."),
    ],
)

predict_in_place_broadcast = Prediction(
    id="predict_in_place_broadcast",
    code="""
        def total_after_adding(a, b):
            x = torch.zeros(a, dtype=torch.int64)
            try:
                x += torch.ones(b, dtype=torch.int64)
            except RuntimeError:
                return "raises"
            return x.sum().item()


        totals = [
            total_after_adding((4, 3), (4, 1)),
            total_after_adding((4, 1), (4,)),
            total_after_adding((3,), (1, 3)),
            total_after_adding((2, 1, 3), (1, 1)),
        ]
    """,
    ask="totals",
    difficulty="hard",
    section=IN_PLACE,
    hints=[
        "Work out the shape that a plain `+` would give.",
        "`+=` needs that shape to be exactly the shape of `x`, the number of axes included.",
    ],
    mistakes=[
        Guess("target-grows", [12, 16, 3, 6], "`+=` writes into `x`, whose shape cannot change."),
        Guess(
            "same-count-is-enough",
            [12, "raises", 3, 6],
            "The same number of elements is not enough: the shape has to be the same.",
        ),
    ],
)

EXERCISES = (
    predict_broadcast_shapes,
    scale_rows,
    mean_squared_error,
    predict_broadcast_strides,
    add_channel_bias,
    broadcast_shape,
    predict_dropped_axis,
    predict_in_place_broadcast,
    center_rows_,
    padding_mask,
    document_mask,
    masked_bias,
    masked_mean,
    weighted_distances,
)
