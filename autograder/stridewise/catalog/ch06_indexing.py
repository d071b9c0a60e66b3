"""Exercises of chapter 6: indexing."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from stridewise.catalog import synonyms
from stridewise.catalog.edge_cases import irregular, once_in_float64, strided
from stridewise.catalog.inputs import computed
from stridewise.checking import (
    Arguments,
    Draw,
    Exact,
    Exercise,
    Grid,
    Guess,
    InPlace,
    Mistake,
    Packed,
    Prediction,
    Raises,
)
from stridewise.layout import indices

KINDS = "06_indexing#kinds"
TOGETHER = "06_indexing#together"
LANDING = "06_indexing#landing"
GATHER = "06_indexing#gather"
ASSIGNING = "06_indexing#assigning"
DUPLICATES = "06_indexing#duplicates"
OVERLAP = "06_indexing#overlap"
HEADS = "06_indexing#heads"

# Sorts keep ties in order on short rows whether or not they promise to, so one case is this long.
_LONG_ROW = 48
# An axis of this size has positions, and counts, that do not fit in 8 bits.
_BEYOND_A_BYTE = 260
# These are positions on an axis of 4. By their number, their ends or their order, each list can be
# taken for a slice, but only the first one is a slice.
_LIKE_SLICES = ([0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 1, 3], [3, 2, 1, 0], [1, 0, 3], [2, 2])
# Every mask of three tokens, from the full one to the empty one.
_MASKS_OF_THREE = tuple(itertools.product((1, 0), repeat=3))


def _scattered(count: int, size: int) -> list[int]:
    """Positions on an axis of this size: the last one first, then backwards, round and round."""
    return [(-1 - 2 * n) % size for n in range(count)]


def _rows_of(x: Tensor) -> Tensor:
    return torch.arange(len(x), device=x.device)


def _submatrix(x: Grid, rows: Grid, columns: Grid) -> Grid:
    return Grid.of([*rows.shape, *columns.shape], lambda i, j: x[rows[i], columns[j]])


def _submatrix_cases(draw: Draw) -> Arguments:
    height, width = draw.sizes(2)
    rows, columns = draw.given(_scattered(height, height + 1)), draw.given(_scattered(width, 3))
    yield draw.tensor(height + 1, 3), rows, columns
    if draw.once:
        yield draw.tensor(2, 5), draw.given([1, 1, 0]), draw.given([4, 0])
        yield draw.tensor(1, 1), draw.given([0]), draw.given([0, 0])
        yield draw.tensor(4, 5), draw.given([2, 1]), draw.given([3, 1, 2])
        for down, across in zip(_LIKE_SLICES, _LIKE_SLICES[1:] + _LIKE_SLICES[:1], strict=True):
            yield draw.tensor(4, 4), draw.given(down), draw.given(across)
        yield draw.tensor(1, _BEYOND_A_BYTE), draw.given([0]), draw.given([257, 1])
    if draw.delicate:
        yield irregular(draw, 3, 3), draw.given([2, 0, 1]), draw.given([1, 2, 0])


submatrix = Exercise(
    id="submatrix",
    oracle=_submatrix,
    cases=_submatrix_cases,
    contract=[Exact()],
    difficulty="warm-up",
    section=TOGETHER,
    hints=[
        "Two index tensors of one shape pick points. You want every row with every column.",
        "The result has the shape that the indices broadcast to. Make that (P, Q).",
        "Turn `rows` into a column with `None`. Or index in two steps, one axis at a time.",
    ],
    mistakes=[
        Mistake(
            "paired-indices",
            "shape",
            lambda x, rows, columns: x[rows, columns],
            "Two 1-D indices are read in pairs. For a block they have to broadcast to (P, Q).",
        ),
        Mistake(
            "transposed",
            "shape",
            lambda x, rows, columns: x[rows, columns[:, None]],
            "The result takes its shape from the indices, and here `columns` runs downwards.",
        ),
        Mistake(
            "bare-squeeze",
            "shape",
            lambda x, rows, columns: x[rows[:, None], columns].squeeze(),
            "`squeeze` also removes the axis of a single row or column. The result must be (P, Q) "
            "even if P or Q is 1.",
            calls=["squeeze"],
        ),
        Mistake(
            "order-lost",
            "values",
            lambda x, rows, columns: x[rows.sort().values[:, None], columns.sort().values],
            "Rows and columns have to come in the order in which they are listed.",
        ),
        Mistake(
            "sized-by-the-indices",
            "error",
            lambda x, rows, columns: (F.one_hot(rows)[:, :, None] * x).sum(1)[:, columns],
            "The last row or column need not be listed, so take sizes from `x`, not from the "
            "largest index.",
        ),
    ],
)


def _pick_cases(draw: Draw) -> Arguments:
    rows, classes = draw.sizes(2)
    yield draw.tensor(rows, classes), draw.given(_scattered(rows, classes))
    if draw.once:
        yield draw.tensor(3, 4), draw.given([0, 3, 0])
        yield draw.given([[-1.5, 2.0], [3.0, 0.0], [-4.0, -2.0]], "float32"), draw.given([0, 1, 0])
        yield draw.tensor(3, 5), draw.given([2, 1, 2])
        yield draw.tensor(1, _BEYOND_A_BYTE), draw.given([257])
    if once_in_float64(draw):
        for index in ([1, 1, 1], [2, 2, 2], [0, 1, 2], [1, 2, 0]):
            yield strided(draw).tensor(3, 3), strided(draw).given(index)
        yield strided(draw).tensor(2, 1), draw.given([0, 0])
    if draw.delicate:
        yield irregular(draw, 4, 3), draw.given([2, 1, 0, 2])


pick = Exercise(
    id="pick",
    oracle=lambda x, index: Grid.of(index.shape, lambda i: x[i, index[i]]),
    cases=_pick_cases,
    contract=[Exact()],
    difficulty="warm-up",
    section=TOGETHER,
    hints=[
        "Element `i` of the result needs two numbers: `i` itself, and `index[i]`.",
        "A `:` would take every row for every index. The rows need an index tensor too.",
        "Pair `torch.arange(N)` with `index`. Or `gather` along axis 1 with an (N, 1) index.",
    ],
    mistakes=[
        Mistake(
            "slice-for-the-rows",
            "shape",
            lambda x, index: x[:, index],
            "A slice does not pair up with an index, so every row gets all N columns.",
            calls=["indexing"],
        ),
        Mistake(
            "gather-along-one-row",
            "values",
            lambda x, index: x.gather(1, index[None])[0],
            "A (1, N) index has one row, so `gather` reads row 0 only. It has to be (N, 1).",
            calls=["gather", "take_along_dim"],
        ),
        Mistake(
            "bare-squeeze",
            "shape",
            lambda x, index: x.gather(1, index[:, None]).squeeze(),
            "`squeeze()` without an axis also removes a batch of one.",
            calls=["squeeze"],
        ),
        Mistake(
            "row-loop",
            "loop",
            lambda x, index: torch.stack([row[i] for row, i in zip(x, index, strict=True)]),
            "An index tensor for the rows does this loop for you.",
        ),
        Mistake(
            "sized-by-the-index",
            "error",
            lambda x, index: (x * F.one_hot(index)).sum(1),
            "No row need pick the last column, so take the number of classes from `x`, not from "
            "the largest index.",
        ),
    ],
)


def _count_ids(ids: Grid, n: int) -> Grid:
    counts = Grid.zeros([n])
    for value in ids.values:
        counts[value] += 1
    return counts


def _count_ids_cases(draw: Draw) -> Arguments:
    n, length = draw.sizes(2)
    yield draw.given([(at * at + length) % n for at in range(length)]), n
    if draw.once:
        yield draw.given([1, 0, 1, 1]), 4
        yield draw.given([2, 2]), 3
        yield draw.given([3, 1, 3]), 6
        for ids, n in (([0, 0, 0], 1), ([0, 0], 3), ([2, 0, 1], 3), ([0, 2, 2], 3), ([4], 5)):
            yield strided(draw).given(ids), n
        # In 8 bits, 257 is the same as 1. In float16, 2049 is the same as 2048.
        yield draw.given([2049, 257, 1, 2048, 2049]), 2050
        yield draw.given([1]).then(f".expand({2**15 + 1})"), 2  # Too many for int16.


def _count_by_indexed_addition(ids: Tensor, n: int) -> Tensor:
    counts = ids.new_zeros(n)
    counts[ids] += 1
    return counts


def _count_in_floats(ids: Tensor, n: int) -> Tensor:
    ones = torch.ones(len(ids), device=ids.device)
    return torch.zeros(n, device=ids.device).index_add_(0, ids, ones)


def _count_on_the_cpu(ids: Tensor, n: int) -> Tensor:
    return torch.zeros(n, dtype=torch.int64).index_add_(0, ids, torch.ones_like(ids))


count_ids = Exercise(
    id="count_ids",
    oracle=_count_ids,
    cases=_count_ids_cases,
    points=2,
    section=DUPLICATES,
    hints=[
        "Write `counts[ids] += 1` as a read, an addition and a write. What does each one do?",
        "Every occurrence reads the same 0 and writes the same 1. You need a call that adds.",
        "Use `index_add_` or `index_put_(..., accumulate=True)` with ones, or `bincount` with "
        "`minlength`.",
    ],
    mistakes=[
        Mistake(
            "counted-once",
            "values",
            _count_by_indexed_addition,
            "Repeated ids were counted once. An assignment or a plain scatter writes the same slot "
            "again, and even `+=` through an index only assigns. You need a call that adds.",
        ),
        Mistake(
            "stops-at-the-largest",
            "shape",
            lambda ids, n: torch.bincount(ids),
            "Ids above the largest one that occurs need their 0 too. `bincount` has `minlength` "
            "for that.",
        ),
        Mistake(
            "float-counts",
            "dtype",
            _count_in_floats,
            "A new tensor is float32 unless you ask otherwise. `ids.new_zeros` is int64.",
            calls=synonyms.NEW_TENSOR,
        ),
        Mistake(
            "counts-without-device",
            "device",
            _count_on_the_cpu,
            "The counts are made on the CPU, wherever `ids` is. `ids.new_zeros` follows it.",
            calls=synonyms.NEW_TENSOR,
        ),
    ],
)


def _fill_column_where(x: Grid, rows: Grid, j: int, value: float) -> Grid:
    return Grid.of(x.shape, lambda r, c: value if rows[r] and c == j else x[r, c])


def _fill_column_where_cases(draw: Draw) -> Arguments:
    height, width = draw.sizes(2)
    rows = draw.given([row % 3 != 1 for row in range(height)], "bool")
    rounded_in_float32 = 0.1 if draw.variant.dtype == "float64" else -(10**8) - 1
    value = rounded_in_float32 if draw.delicate else draw.turn(-7, 0)
    yield draw.tensor(height, width), rows, draw.turn(width - 1, 0, width // 2), value
    if draw.once:
        yield draw.tensor(3, 2), draw.given([False, True, False], "bool"), 0, 2.5
        for everywhere in (True, False):
            yield draw.tensor(3, 3), draw.given([everywhere] * 3, "bool"), 1, -1
    if once_in_float64(draw):
        for rows_to_fill in itertools.product((False, True), repeat=2):
            yield strided(draw).tensor(2, 3), strided(draw).given(rows_to_fill, "bool"), 2, 0
    if draw.delicate:
        huge = 1e300 if draw.variant.dtype == "float64" else -(2**40) - 1
        for value in (3, huge):
            yield irregular(draw, 3, 3), draw.given([1, 0, 1], "bool"), 2, value


def _fill_through_a_copy(x: Tensor, rows: Tensor, j: int, value: float) -> Tensor:
    x[rows][:, j] = value
    return x


def _fill_by_mask_as_numbers(x: Tensor, rows: Tensor, j: int, value: float) -> Tensor:
    # One row has no row 1, and on CUDA an index out of range stops the device.
    x[rows.long().clamp(max=len(x) - 1), j] = value
    return x


def _fill_a_clone(x: Tensor, rows: Tensor, j: int, value: float) -> Tensor:
    x = x.clone()
    x[rows, j] = value
    return x


fill_column_where_ = Exercise(
    id="fill_column_where_",
    oracle=_fill_column_where,
    cases=_fill_column_where_cases,
    contract=[InPlace(), Exact()],
    difficulty="warm-up",
    section=ASSIGNING,
    hints=[
        "The broken line has two pairs of brackets. One reads and one writes.",
        "`x[rows]` is a copy, and the write goes into that.",
        "Put the mask and the column into one pair of brackets. Or take the column first.",
    ],
    mistakes=[
        Mistake(
            "chained-assignment",
            "values",
            _fill_through_a_copy,
            "Nothing reached `x`, so the write went to another tensor. Assign to `x` itself, or to "
            "something that is a view of it in every layout.",
        ),
        Mistake(
            "mask-as-numbers",
            "values",
            _fill_by_mask_as_numbers,
            "As integers, the zeros and ones of a mask are row numbers. Keep it bool.",
        ),
        Mistake(
            "wrote-to-a-clone",
            "in_place",
            _fill_a_clone,
            "The caller keeps their own `x`, so that is the tensor that has to change.",
        ),
    ],
)


def _shift_right_cases(draw: Draw) -> Arguments:
    yield (draw.tensor(*draw.sizes(draw.turn(3, 2, 1, 2, 3, 1, 2))),)
    if draw.once:
        # An overlapping copy is undefined, but on a contiguous vector torch always refuses it.
        yield (draw.tensor(5),)
        for shape in ((1,), (3, 1), (2, 2, 2, 3)):
            yield (draw.tensor(*shape),)
    if once_in_float64(draw):
        for sizes in ((2,), (1, 3), (3, 1), (2, 3, 2, 3), (2, 1, 2, 1, 2)):
            yield (strided(draw).tensor(*sizes),)
    if draw.delicate:
        yield (irregular(draw, 3, 4),)


def _shift_onto_itself(x: Tensor) -> Tensor:
    """What `x[..., 1:] = x[..., :-1]` tends to do, spelt out so that every build does the same."""
    for position in range(1, x.shape[-1]):
        x[..., position] = x[..., position - 1]
    x[..., 0] = 0
    return x


def _shift_from_contiguous(x: Tensor) -> Tensor:
    x[..., 1:] = x[..., :-1].contiguous()
    x[..., 0] = 0
    return x


def _shift_a_copy(x: Tensor) -> Tensor:
    x = x.roll(1, -1)
    x[..., 0] = 0
    return x


shift_right_ = Exercise(
    id="shift_right_",
    oracle=lambda x: Grid.of(x.shape, lambda *i: x[*i[:-1], i[-1] - 1] if i[-1] else 0),
    cases=_shift_right_cases,
    contract=[InPlace(), Exact()],
    points=2,
    section=OVERLAP,
    hints=[
        "The part that you read and the part that you write share most of their slots.",
        "Take a real copy of the source before you write. `contiguous()` is not always one.",
        "Assign a `clone()` of all but the last position to all but the first, then write the 0.",
    ],
    mistakes=[
        Mistake(
            "overlapping-copy",
            "values",
            _shift_onto_itself,
            "The source and the target overlap, so elements are overwritten before they are read.",
        ),
        Mistake(
            "contiguous-may-not-copy",
            "error",
            _shift_from_contiguous,
            "The source and the target overlap. `clone()` separates them; `contiguous()` does not, "
            "as a slice of a single row is contiguous already.",
        ),
        Mistake(
            "wraps-round",
            "values",
            lambda x: x.copy_(x.roll(1, -1)),
            "The last element has come round to the front, where there should be a 0.",
        ),
        Mistake(
            "shifted-a-copy",
            "in_place",
            _shift_a_copy,
            "The result is a new tensor, as those of `roll`, `cat` and `pad` are. Copy it back "
            "into `x`.",
        ),
    ],
)


def _last_token(x: Grid, mask: Grid) -> Grid:
    batch, tokens, features = x.shape
    last = [max(t for t in range(tokens) if mask[b, t]) for b in range(batch)]
    return Grid.of([batch, features], lambda b, d: x[b, last[b], d])


def _last_token_cases(draw: Draw) -> Arguments:
    batch, tokens, features = draw.sizes(3)
    real = [[t <= (tokens - 2 - b) % tokens for t in range(tokens)] for b in range(batch)]
    padded_on_the_left = [row[::-1] for row in real]
    mask = draw.turn(real, real, real, padded_on_the_left)
    yield draw.tensor(batch, tokens, features), draw.given(mask, "bool")
    if draw.once:
        yield draw.tensor(3, 4, 2), draw.given([[0, 1, 1, 0], [1, 0, 1, 0], [1, 0, 0, 1]], "bool")
        negative = draw.given([[[5.0, 1.0], [-2.0, 0.0], [3.0, 4.0]]], "float32")
        yield negative, draw.given([[1, 1, 0]], "bool")
        long = [[t < 45 for t in range(_LONG_ROW)], [t % 3 == 1 for t in range(_LONG_ROW)]]
        yield draw.tensor(2, _LONG_ROW, 1), draw.given(long, "bool")
        # Every mask of three tokens, in batches that are alike at the start or at the end.
        for end, flag in itertools.product((0, -1), (1, 0)):
            alike = [row for row in _MASKS_OF_THREE[:-1] if row[end] == flag]
            yield draw.tensor(len(alike), 3, 2), draw.given(alike, "bool")
    if draw.delicate:
        # A real token may be all zeros.
        yield irregular(draw, 7, 3, 1), draw.given(_MASKS_OF_THREE[:-1], "bool")


def _last_positions(mask: Tensor) -> Tensor:
    return mask.cumsum(1).argmax(1)


last_token = Exercise(
    id="last_token",
    oracle=_last_token,
    cases=_last_token_cases,
    contract=[Exact()],
    points=2,
    section=TOGETHER,
    hints=[
        "First find one position for each sample, as a (B,) tensor. Then pick.",
        "Counting the real tokens only works if they come first. You want the largest position at "
        "which the mask is true.",
        "Multiply the mask by `arange(T)` and take each row's maximum. Pair that with `arange(B)`.",
    ],
    mistakes=[
        Mistake(
            "counts-the-tokens",
            "values",
            lambda x, mask: x[_rows_of(x), mask.sum(1) - 1],
            "The length minus 1 is the last position only if all the padding is on the right.",
        ),
        Mistake(
            "last-position",
            "values",
            lambda x, mask: x[:, -1],
            "The last position holds padding, unless all the padding is on the left.",
        ),
        Mistake(
            "first-real-token",
            "values",
            lambda x, mask: x[_rows_of(x), mask.long().argmax(1)],
            "That is the first real token. Among equal values, `argmax` and `max` take the first.",
        ),
        Mistake(
            "slice-for-the-samples",
            "shape",
            lambda x, mask: x[:, _last_positions(mask)],
            "With a `:`, every sample gets the positions of all samples. Index the samples too.",
            calls=["indexing"],
        ),
        Mistake(
            "unstable-sort",
            "values",
            lambda x, mask: x[_rows_of(x), mask.long().argsort(1)[:, -1]],
            "That is a real token, but not the last. If you sort, ties keep their order only with "
            "`stable=True`.",
        ),
    ],
)


def _unsort(y: Grid, order: Grid) -> Grid:
    x = Grid.zeros(y.shape)
    for i, j in indices(y.shape):
        x[i, order[i, j]] = y[i, j]
    return x


def _unsort_cases(draw: Draw) -> Arguments:
    rows, columns = draw.sizes(2)
    order = [[(i + j + 1) % columns for j in range(columns)] for i in range(rows)]
    yield draw.tensor(rows, columns), draw.given(order)
    if draw.once:
        yield draw.tensor(2, 5), draw.given([[3, 0, 4, 2, 1], [2, 4, 1, 0, 3]])
        yield draw.tensor(2, 5), draw.given([[0, 2, 3, 1, 4]]).then(".expand(2, 5)")
        yield draw.tensor(3, 4), draw.given([[1, 3, 0, 2], [3, 2, 1, 0], [1, 3, 0, 2]])
    if draw.delicate:
        # Every order of three, on values that are not sorted. The first row stays as it is.
        orders = list(itertools.permutations(range(3)))
        yield irregular(draw, 6, 3), draw.given(orders)


def _unsort_into_floats(y: Tensor, order: Tensor) -> Tensor:
    return torch.zeros(y.shape, device=y.device).scatter_(1, order, y)


unsort = Exercise(
    id="unsort",
    oracle=_unsort,
    cases=_unsort_cases,
    contract=[Exact()],
    points=2,
    section=GATHER,
    hints=[
        "`order` says where each element came from. Now it has to say where each one goes.",
        "Reading through an index is `gather`. What is writing through one called?",
        "`scatter` `y` along axis 1 into a tensor like it. Or gather with `order.argsort(1)`.",
    ],
    mistakes=[
        Mistake(
            "gathered-again",
            "values",
            lambda y, order: y.gather(1, order),
            "That applies the permutation a second time, which undoes it only if it consists of "
            "swaps.",
        ),
        Mistake(
            "first-order-for-all",
            "values",
            lambda y, order: y[:, order[0].argsort()],
            "Each row has an order of its own, and a 1-D index treats all rows alike.",
        ),
        Mistake(
            "target-of-the-default-dtype",
            "error",
            _unsort_into_floats,
            "`scatter` does not convert. Make the target with `empty_like(y)` or `y.new_zeros`.",
        ),
    ],
)


def _heads_at(x: Grid, positions: Grid, heads: int) -> Grid:
    batch, _, features = x.shape
    if features % heads:
        raise ValueError(f"{heads} heads do not divide {features} features")
    d = features // heads
    shape = batch, heads, positions.shape[0], d
    return Grid.of(shape, lambda b, h, s, i: x[b, positions[s], h * d + i])


def _heads_at_cases(draw: Draw) -> Arguments:
    batch, count, tokens = draw.sizes(3)
    heads, d = draw.turn((2, 2), (3, 2), (2, 3), (1, 2), (3, 1), (2, 2), (2, 3))
    yield draw.tensor(batch, tokens, heads * d), draw.given(_scattered(count, tokens)), heads
    if draw.once:
        yield draw.tensor(2, 3, 4), draw.given([1, 0, 1, 2]), 2
        yield draw.tensor(2, 5, 4), draw.given([3, 1]), 2
        # The counts of elements do divide, so a `reshape` with -1 may not notice.
        yield draw.tensor(2, 3, 3), draw.given([2, 0]), 2
        yield draw.tensor(1, 2, 2), draw.given([1, 0]), 4
        for features, heads in ((1, 2), (5, 3), (6, 4), (8, 6)):
            yield draw.tensor(2, 2, features), draw.given([1, 0, 1]), heads
        yield draw.tensor(1, 1, 3), draw.given([0]), 2
        for positions, heads in zip(_LIKE_SLICES, itertools.cycle((2, 1, 4))):
            yield draw.tensor(2, 4, 4), draw.given(positions), heads
    if once_in_float64(draw):
        # Brackets keep the order of the strides, even where the move of the heads changes nothing.
        for positions, heads in (([2, 0], 1), ([1], 2), ([2, 0], 4)):
            yield strided(draw).tensor(2, 3, 4), draw.given(positions), heads
    if draw.delicate:
        yield irregular(draw, 2, 3, 4), draw.given([2, 0]), 2


def _cut_into_heads(x: Tensor, heads: int) -> Tensor:
    if x.shape[-1] % heads:
        raise ValueError("heads must divide the features")
    return x.view(*x.shape[:-1], heads, -1)


def _heads_by_regrouping(x: Tensor, positions: Tensor, heads: int) -> Tensor:
    return _cut_into_heads(x[:, positions], heads).reshape(len(x), heads, len(positions), -1)


def _heads_unchecked(x: Tensor, positions: Tensor, heads: int) -> Tensor:
    return torch.unflatten(x[:, positions], -1, (heads, -1)).transpose(1, 2).contiguous()


heads_at = Exercise(
    id="heads_at",
    oracle=_heads_at,
    cases=_heads_at_cases,
    contract=[Packed(), Raises(ValueError), Exact()],
    points=2,
    section=HEADS,
    hints=[
        "There are four steps: check, select, cut and move. Which of them decides the layout?",
        "A transpose after the selection undoes its packing, and brackets do not promise any.",
        "Select, `unflatten`, `transpose` and finish with `contiguous()`. Or select last, with "
        "`index_select`, and save a copy.",
    ],
    mistakes=[
        Mistake(
            "regrouped",
            "values",
            _heads_by_regrouping,
            "Reshaping to (B, heads, S, d) moves no axis. Cut the features, then move the heads.",
        ),
        Mistake(
            "not-packed",
            "packed",
            lambda x, positions, heads: _cut_into_heads(x[:, positions], heads).transpose(1, 2),
            "The result is a new tensor, but its axes are not stored in this order.",
        ),
        Mistake(
            "left-to-torch",
            "raises",
            _heads_unchecked,
            "Torch raises RuntimeError, in its own terms. Test the remainder yourself first.",
        ),
    ],
)


def _write_cache(cache: Grid, new: Grid, starts: Grid) -> Grid:
    after = Grid(cache.shape, cache.values)
    for b, h, s, i in indices(new.shape):
        after[b, h, starts[b] + s, i] = new[b, h, s, i]
    return after


def _write_cache_cases(draw: Draw) -> Arguments:
    batch, count, d = draw.sizes(3)
    heads, spare = draw.turn((2, 2), (2, 1), (3, 2), (1, 2), (2, 1), (2, 0), (2, 2))
    starts = draw.given([(spare - b) % (spare + 1) for b in range(batch)])
    yield draw.tensor(batch, heads, count + spare, d), draw.tensor(batch, heads, count, d), starts
    if draw.once:
        yield draw.tensor(3, 2, 6, 2), draw.tensor(3, 2, 2, 2), draw.given([1, 3, 1])
        yield draw.tensor(1, 1, _BEYOND_A_BYTE, 1), draw.tensor(1, 1, 2, 1), draw.given([257])
    if once_in_float64(draw):
        # All samples at the front, all at the back, one new key, and a cache that is filled whole.
        for count, firsts in ((2, [0, 0]), (2, [2, 2]), (1, [0, 3]), (3, [1, 0]), (4, [0, 0])):
            cache = strided(draw).tensor(2, 2, 4, 2)
            yield cache, draw.tensor(2, 2, count, 2), draw.given(firsts)
    if draw.delicate:
        yield draw.tensor(2, 1, 4, 2), irregular(draw, 2, 1, 2, 2), draw.given([0, 2])


def _targets(new: Tensor, starts: Tensor) -> Tensor:
    return starts[:, None] + torch.arange(new.shape[2], device=new.device)


def _write_with_heads_first(cache: Tensor, new: Tensor, starts: Tensor) -> Tensor:
    cache[_rows_of(cache)[:, None], :, _targets(new, starts)] = new
    return cache


def _write_at_the_first_start(cache: Tensor, new: Tensor, starts: Tensor) -> Tensor:
    cache.narrow(2, int(starts[0]), new.shape[2]).copy_(new)
    return cache


def _write_into_a_new_cache(cache: Tensor, new: Tensor, starts: Tensor) -> Tensor:
    return cache.scatter(2, _targets(new, starts)[:, None, :, None].expand_as(new), new)


def _write_with_a_small_index(cache: Tensor, new: Tensor, starts: Tensor) -> Tensor:
    return cache.scatter_(2, _targets(new, starts)[:, None, :, None], new)


def _write_sample_by_sample(cache: Tensor, new: Tensor, starts: Tensor) -> Tensor:
    for b, start in enumerate(starts.tolist()):
        cache[b, :, start : start + new.shape[2]] = new[b]
    return cache


write_cache_ = Exercise(
    id="write_cache_",
    oracle=_write_cache,
    cases=_write_cache_cases,
    contract=[InPlace(), Exact()],
    points=3,
    difficulty="hard",
    section=LANDING,
    hints=[
        "Start with a (B, S) tensor of the positions to write to.",
        "Index the samples and the positions together. With a slice between the two indices, "
        "which shape does the selection have?",
        "It is (B, S, H, d), so transpose `new` to match. Or `scatter_` along axis 2, with the "
        "positions expanded to the shape of `new`.",
    ],
    mistakes=[
        Mistake(
            "indexed-axes-go-first",
            "values",
            _write_with_heads_first,
            "When a slice separates two index tensors, their axes go to the front. The target is "
            "(B, S, H, d), and `new` is (B, H, S, d).",
            calls=["assignment"],
        ),
        Mistake(
            "one-start-for-all",
            "values",
            _write_at_the_first_start,
            "A slice is the same for every sample, but each has a start of its own.",
        ),
        Mistake(
            "index-not-expanded",
            "values",
            _write_with_a_small_index,
            "`scatter_` does not broadcast its index. It writes one element for each entry, so "
            "only the first head and feature arrived.",
            calls=["scatter_", "scatter"],
        ),
        Mistake(
            "out-of-place",
            "in_place",
            _write_into_a_new_cache,
            "Without the underscore, `scatter` copies the whole cache and writes into the copy.",
        ),
        Mistake(
            "sample-loop",
            "loop",
            _write_sample_by_sample,
            "Index tensors can give each sample its own positions in one assignment.",
        ),
    ],
)


def _drop_tokens(ids: Grid, keep: Grid, pad: int) -> Grid:
    batch, tokens = ids.shape
    kept = [[ids[b, t] for t in range(tokens) if keep[b, t]] for b in range(batch)]
    return Grid.of(ids.shape, lambda b, t: kept[b][t] if t < len(kept[b]) else pad)


def _drop_tokens_cases(draw: Draw) -> Arguments:
    batch, tokens = draw.sizes(2)
    keep = draw.given([[(t + 2 * b) % 3 != 0 for t in range(tokens)] for b in range(batch)], "bool")
    yield draw.tensor(batch, tokens, dtype="int64"), keep, draw.turn(0, -100)
    if draw.once:
        ids = draw.given([[9, 0, 4, 7, 0], [5, 8, 2, 2, 6], [3, 1, 8, 5, 4], [7, 6, 5, 4, 3]])
        keep = draw.given([[1, 1, 0, 1, 0], [0] * 5, [1] * 5, [0, 0, 1, 0, 1]], "bool")
        yield ids, keep, 0
        yield ids, keep, 99
        yield draw.given([[-1, 3, -100, 2]]), draw.given([[1, 0, 1, 1]], "bool"), 0
        yield draw.given([[4, 2]]), draw.given([[0, 0]], "bool"), 1
        long = draw.given([[t % 3 != 1 for t in range(_LONG_ROW)]], "bool")
        yield draw.tensor(1, _LONG_ROW, dtype="int64"), long, 0
        most = computed(draw, (1, _BEYOND_A_BYTE), "bool", "{} % 130 != 0")
        yield draw.tensor(1, _BEYOND_A_BYTE, dtype="int64"), most, 9_999_999
    if once_in_float64(draw):
        yield strided(draw).tensor(2, 3, dtype="int64"), draw.given([[1] * 3] * 2, "bool"), 0
    if draw.delicate and draw.variant.dtype == "int64":
        for masks, pad in ((_MASKS_OF_THREE, -1), (_MASKS_OF_THREE[::-1], 3)):
            yield irregular(draw, 8, 3), draw.given(masks, "bool"), pad


def _kept_first(keep: Tensor) -> Tensor:
    return (~keep).long().argsort(dim=1, stable=True)


def _drop_with_one_queue(ids: Tensor, keep: Tensor, pad: int) -> Tensor:
    front = keep.gather(1, _kept_first(keep))
    return torch.full_like(ids, pad).masked_scatter(front, ids)


def _drop_pads_too(ids: Tensor, keep: Tensor, pad: int) -> Tensor:
    marked = ids.masked_fill(~keep, pad)
    return marked.gather(1, _kept_first(marked != pad))


def _drop_row_by_row(ids: Tensor, keep: Tensor, pad: int) -> Tensor:
    result = torch.full_like(ids, pad)
    for target, row, wanted in zip(result, ids, keep, strict=True):
        target[: wanted.sum()] = row[wanted]
    return result


drop_tokens = Exercise(
    id="drop_tokens",
    oracle=_drop_tokens,
    cases=_drop_tokens_cases,
    contract=[Exact()],
    points=3,
    difficulty="expert",
    section=ASSIGNING,
    hints=[
        "`ids[keep]` has the right tokens in the right order, but has forgotten the rows.",
        "Assigning through a mask fills its true places in reading order too. Which places of the "
        "result should be filled?",
        "Build the padding mask of the new lengths, `keep.sum(1)`. Assign `ids[keep]` through it, "
        "into a tensor full of `pad`.",
    ],
    mistakes=[
        Mistake(
            "gaps-left-open",
            "values",
            lambda ids, keep, pad: ids.masked_fill(~keep, pad),
            "The dropped tokens are gone, but the kept ones have not moved to the front.",
        ),
        Mistake(
            "tail-not-padded",
            "values",
            lambda ids, keep, pad: ids.gather(1, _kept_first(keep)),
            "The kept tokens are in place, but the dropped ones follow them instead of `pad`.",
        ),
        Mistake(
            "source-not-selected",
            "values",
            _drop_with_one_queue,
            "The right places were filled, but from all the tokens one after another, dropped or "
            "not. Take the kept ones only.",
        ),
        Mistake(
            "pad-as-a-marker",
            "values",
            _drop_pads_too,
            "A kept token that equals `pad` was treated as padding. Only `keep` says which tokens "
            "stay, so do not compare the ids with `pad`.",
        ),
        Mistake(
            "row-loop",
            "loop",
            _drop_row_by_row,
            "A mask reads and writes in reading order, so one assignment can serve every row.",
        ),
        Mistake(
            "unstable-sort",
            "values",
            lambda ids, keep, pad: ids.masked_fill(~keep, pad).gather(1, (~keep).long().argsort(1)),
            "The kept tokens are at the front, but out of order. If you sort, ties keep their "
            "order only with `stable=True`.",
        ),
    ],
)

predict_index_sharing = Prediction(
    id="predict_index_sharing",
    code="""
        x = torch.arange(12).view(3, 4)
        results = [
            x[1:, ::2],
            x[[1]],
            x[torch.tensor(1)],
            x[..., None, 2],
            x[x >= 0],
            x[:, torch.arange(4)],
        ]
    """,
    ask="[sharing(x, result) for result in results]",
    difficulty="warm-up",
    section=KINDS,
    hints=[
        "Look at the type of each index, not at the elements that it happens to select.",
        "One of the tensors has no axes. Torch treats it as the Python object that it resembles.",
    ],
    mistakes=[
        Guess(
            "every-tensor-copies",
            ["view", "copy", "copy", "view", "copy", "copy"],
            "Nearly. There is one kind of index tensor that counts as a plain integer.",
        ),
        Guess(
            "regular-values-give-views",
            ["view", "view", "view", "view", "view", "view"],
            "Torch does not search an index for a pattern that strides could follow.",
        ),
    ],
)

predict_landing_axes = Prediction(
    id="predict_landing_axes",
    code="""
        x = torch.zeros(4, 5, 6, 7)
        i = torch.zeros(2, 1, dtype=torch.int64)
        j = torch.zeros(3, dtype=torch.int64)
        results = [x[:, i, j], x[:, i, :, j], x[0, :, j]]
    """,
    ask="[result.shape for result in results]",
    difficulty="hard",
    section=LANDING,
    hints=[
        "Apply plain integers first. Then broadcast the index tensors against each other.",
        "Their shape replaces the indexed axes if those are neighbours, and goes first if not.",
    ],
    mistakes=[
        Guess(
            "always-in-place",
            [(4, 2, 3, 7), (4, 2, 3, 6), (5, 3, 7)],
            "When a slice stands between two index tensors, their axes take neither one's place.",
        ),
        Guess(
            "as-in-numpy",
            [(4, 2, 3, 7), (2, 3, 4, 6), (3, 5, 7)],
            "That is NumPy's answer. Torch does not count a plain integer as an index tensor.",
        ),
    ],
)

predict_indexed_writes = Prediction(
    id="predict_indexed_writes",
    code="""
        x = torch.zeros(4, dtype=torch.int64)
        i = torch.tensor([0, 2, 2])
        x[i] += 1
        x[i][0] = 50
        x[1:][i] += 10
        x[i].add_(100)
    """,
    ask="x.tolist()",
    difficulty="hard",
    section=ASSIGNING,
    hints=[
        "In each line, only the last brackets before `=` or `+=` write. All the others read.",
        "Reading through `i` copies, and reading through a slice does not. `+=` does not "
        "accumulate over repeated indices.",
    ],
    mistakes=[
        Guess("accumulated", [1, 10, 2, 20], "`+=` reads once, adds once and assigns the result."),
        Guess(
            "every-chain-is-lost",
            [1, 0, 1, 0],
            "A chained write is lost only if an earlier link of the chain copies.",
        ),
        Guess("method-writes", [101, 10, 101, 10], "`add_` changes the tensor that `x[i]` made."),
    ],
)

predict_gather = Prediction(
    id="predict_gather",
    code="""
        x = torch.tensor([[10, 11, 12], [20, 21, 22]])
        index = torch.tensor([[2, 0]])
        a = x.gather(1, index)
        b = x.take_along_dim(index, 1)
    """,
    ask="a.tolist(), b.tolist()",
    section=GATHER,
    hints=[
        "The index has one row, and `x` has two. The two calls treat that differently.",
        "One returns exactly the shape of the index. The other broadcasts the index first.",
    ],
    mistakes=[
        Guess(
            "gather-broadcasts",
            ([[12, 10], [22, 20]], [[12, 10], [22, 20]]),
            "`gather` returns one element for each entry of its index.",
        ),
        Guess("small-index-refused", "raises", "An index that is too small is not an error."),
    ],
)

EXERCISES = (
    predict_index_sharing,
    submatrix,
    pick,
    last_token,
    predict_gather,
    unsort,
    predict_indexed_writes,
    fill_column_where_,
    count_ids,
    shift_right_,
    heads_at,
    predict_landing_axes,
    write_cache_,
    drop_tokens,
)
