"""Exercises of chapter 2: views."""

import torch
from torch import Tensor

from stridewise.catalog import synonyms
from stridewise.checking import (
    Arguments,
    Draw,
    Exact,
    Exercise,
    Grid,
    Guess,
    InPlace,
    Mistake,
    Prediction,
    View,
)

SEVERAL = "02_views#several"
SLICING = "02_views#slicing"
MOVING = "02_views#moving"
SIZE_ONE = "02_views#size-one"
CUTTING = "02_views#cutting"
DIAGONAL = "02_views#diagonal"
WRITING = "02_views#writing"


def _column_cases(draw: Draw) -> Arguments:
    rows, columns = draw.sizes(2)
    yield draw.tensor(rows, columns), draw.turn(columns // 2, columns - 1, 0)


column = Exercise(
    id="column",
    oracle=lambda x, j: Grid.of([x.shape[0]], lambda i: x[i, j]),
    cases=_column_cases,
    contract=[View()],
    difficulty="warm-up",
    section=SLICING,
    hints=[
        "A column keeps every row and fixes the position along the other axis.",
        "An integer index removes its axis and only moves the offset. A `:` keeps an axis whole.",
        "Index `x` with two things: a full slice for axis 0, and the plain integer for axis 1.",
    ],
    mistakes=[
        Mistake(
            "list-index",
            "view",
            lambda x, j: x[:, [j]].squeeze(1),
            "A list or a tensor with an axis copies when it is an index, even if it holds one "
            "number. A plain integer does not.",
        ),
        Mistake(
            "kept-axis",
            "shape",
            lambda x, j: x[:, j : j + 1],
            "A slice keeps its axis, even at length 1, and so does a list. An integer index "
            "removes it.",
            calls=synonyms.SLICING,
        ),
        Mistake(
            "assumes-row-major",
            "view",
            lambda x, j: x.reshape(-1)[j :: x.shape[1]],
            "Flattening first is free only if the rows follow each other in memory.",
        ),
        Mistake(
            "bare-squeeze",
            "shape",
            lambda x, j: x[:, j : j + 1].squeeze(),
            "`squeeze()` without an axis removes every size-1 axis. If `x` has a single row, it "
            "removes the row axis too.",
            calls=["squeeze"],
        ),
    ],
)


def _channels_first(img: Grid) -> Grid:
    *batch, height, width, channels = img.shape
    return Grid.of([*batch, channels, height, width], lambda *i: img[*i[:-3], i[-2], i[-1], i[-3]])


def _channels_first_cases(draw: Draw) -> Arguments:
    yield (draw.tensor(*draw.sizes(draw.turn(3, 3, 4))),)
    if draw.once:
        yield (draw.tensor(2, 1, 2, 3, 2),)
        yield (draw.tensor(3, 2, 1, 2, 2).then(".transpose(0, 1)"),)
        yield (draw.tensor(2, 1, 2, 2, 3, 1),)


channels_first = Exercise(
    id="channels_first",
    oracle=_channels_first,
    cases=_channels_first_cases,
    contract=[View()],
    difficulty="warm-up",
    section=MOVING,
    hints=[
        "The axes have to move, each with its stride. Regrouping with `view` would scramble them.",
        "You do not know how many axes come first, so count from the end: channels are axis -1.",
        "`movedim(source, destination)` moves one axis and keeps the order of the others.",
    ],
    mistakes=[
        Mistake(
            "regrouped",
            "values",
            lambda img: img.reshape(*img.shape[:-3], img.shape[-1], *img.shape[-3:-1]),
            "`view` and `reshape` keep the reading order and only regroup it. They never move an "
            "axis, so the colours end up spread over the rows.",
            calls=synonyms.REGROUPING,
        ),
        Mistake(
            "swapped-not-moved",
            "shape",
            lambda img: img.transpose(-1, -3),
            "Swapping channels with height also puts width before height: that is (C, W, H).",
        ),
        Mistake(
            "fixed-rank",
            "error",
            lambda img: img.permute(2, 0, 1),
            "`permute` must name every axis, so this order fits a single image only.",
        ),
    ],
)


def _token_scores_cases(draw: Draw) -> Arguments:
    yield (draw.tensor(*draw.sizes(2), 1),)


token_scores = Exercise(
    id="token_scores",
    oracle=lambda logits: Grid.of(logits.shape[:2], lambda b, t: logits[b, t, 0]),
    cases=_token_scores_cases,
    contract=[View()],
    difficulty="warm-up",
    section=SIZE_ONE,
    hints=[
        "Work out the shape that the broken code returns when B is 1.",
        "`squeeze()` cannot tell the axis that is always 1 from one that happens to be.",
        "Name the axis that you mean, as an argument of `squeeze` or with an integer index.",
    ],
    mistakes=[
        Mistake(
            "bare-squeeze",
            "shape",
            lambda logits: logits.squeeze(),
            "`squeeze()` removes every size-1 axis, including a batch or a sequence of one.",
            calls=["squeeze"],
        ),
        Mistake(
            "squeezed-the-wrong-axis",
            "shape",
            lambda logits: logits.squeeze(1),
            "The last axis is still there. If you use `squeeze`, its argument is an axis, not a "
            "size, and on an axis longer than 1 it does nothing.",
        ),
        Mistake(
            "reduced",
            "view",
            lambda logits: logits.sum(-1),
            "A sum over one element has the right value, but it is computed into new memory.",
        ),
    ],
)


def _center_crop(img: Grid, h: int, w: int) -> Grid:
    top, left = (img.shape[-2] - h) // 2, (img.shape[-1] - w) // 2
    return Grid.of([*img.shape[:-2], h, w], lambda *i: img[*i[:-2], top + i[-2], left + i[-1]])


def _center_crop_cases(draw: Draw) -> Arguments:
    *batch, h, w = draw.sizes(draw.turn(3, 3, 2, 3, 2))
    spare_rows, spare_columns = draw.turn((2, 2), (1, 2), (0, 3), (3, 0), (2, 1), (1, 1), (0, 0))
    yield draw.tensor(*batch, h + spare_rows, w + spare_columns), h, w
    if draw.once:
        yield draw.tensor(4, 4), 1, 3
        yield draw.tensor(2, 1, 3, 5), 2, 2
        yield draw.tensor(2, 2, 2, 2, 3).then(".transpose(0, 1)"), 1, 2
        yield draw.tensor(6, 9), 1, 2


def _crop_by_margins(img: Tensor, h: int, w: int) -> Tensor:
    top, left = (img.shape[-2] - h) // 2, (img.shape[-1] - w) // 2
    return img[..., top:-top, left:-left]


def _crop_from_middle(img: Tensor, h: int, w: int) -> Tensor:
    top, left = img.shape[-2] // 2 - h // 2, img.shape[-1] // 2 - w // 2
    return img[..., top : top + h, left : left + w]


def _crop_first_axes(img: Tensor, h: int, w: int) -> Tensor:
    top, left = (img.shape[-2] - h) // 2, (img.shape[-1] - w) // 2
    return img[top : top + h, left : left + w]


center_crop = Exercise(
    id="center_crop",
    oracle=_center_crop,
    cases=_center_crop_cases,
    contract=[View()],
    points=2,
    section=SLICING,
    hints=[
        "Work out the first row and the first column, then how far each slice runs from there.",
        "`...` stands for all the leading axes, and `img.shape[-2:]` gives H and W.",
        "Slice each of the last two axes from its start to its start plus `h` or `w`.",
    ],
    mistakes=[
        Mistake(
            "negative-stop",
            "shape",
            _crop_by_margins,
            "Trimming both ends equally is wrong for an odd margin, and a stop of `-0` gives an "
            "empty slice. Count from the start instead.",
        ),
        Mistake(
            "rounds-twice",
            "values",
            _crop_from_middle,
            "With an odd margin the crop starts one place too late. Subtract first, and round down "
            "once: `(H - h) // 2`.",
        ),
        Mistake(
            "first-axes",
            "shape",
            _crop_first_axes,
            "Indices apply from the first axis on. Start with `...` to reach the last two.",
        ),
    ],
)


def _zero_border(x: Grid) -> Grid:
    rows, columns = x.shape
    return Grid.of(x.shape, lambda i, j: x[i, j] if 0 < i < rows - 1 and 0 < j < columns - 1 else 0)


def _zero_border_cases(draw: Draw) -> Arguments:
    yield (draw.tensor(*draw.sizes(2, smallest=3)),)
    if draw.once:
        yield (draw.tensor(2, 8),)


def _zero_border_of_copy(x: Tensor) -> Tensor:
    x = x.contiguous()
    x[0] = x[-1] = x[:, 0] = x[:, -1] = 0
    return x


def _zero_corners(x: Tensor) -> Tensor:
    x[[0, -1], [0, -1]] = 0
    return x


def _zero_border_by_mask(x: Tensor) -> Tensor:
    keep = torch.zeros(x.shape, dtype=x.dtype)
    keep[1:-1, 1:-1] = 1
    return x.mul_(keep)


def _zero_border_by_loop(x: Tensor) -> Tensor:
    x[0] = x[-1] = 0
    for row in x:
        row[0] = row[-1] = 0
    return x


zero_border_ = Exercise(
    id="zero_border_",
    oracle=_zero_border,
    cases=_zero_border_cases,
    contract=[InPlace(), Exact()],
    points=2,
    section=WRITING,
    hints=[
        "The border is four views of `x`: two rows and two columns.",
        "`name = 0` only rebinds a name. `tensor[index] = 0` writes into the storage.",
        "Assign 0 to rows 0 and -1, do the same for the columns, and return `x`.",
    ],
    mistakes=[
        Mistake(
            "wrote-to-a-copy",
            "in_place",
            _zero_border_of_copy,
            "`contiguous()` copies whenever `x` is not contiguous, and the zeros go to the copy.",
        ),
        Mistake(
            "paired-indices",
            "values",
            _zero_corners,
            "Two index lists are read in pairs, so they pick two corners, not rows and columns.",
        ),
        Mistake(
            "mask-without-device",
            "device",
            _zero_border_by_mask,
            "A tensor made without `device=` is on the CPU, and cannot be combined with one on a "
            "GPU.",
            calls=synonyms.NEW_TENSOR,
        ),
        Mistake("row-loop", "loop", _zero_border_by_loop, "A column is one view: write it once."),
    ],
)


def _add_to_diagonal(x: Grid, value: int) -> Grid:
    return Grid.of(x.shape, lambda *i: x[i] + (value if i[-2] == i[-1] else 0))


def _add_to_diagonal_cases(draw: Draw) -> Arguments:
    yield draw.tensor(*draw.sizes(draw.turn(2, 3, 3, 3))), draw.turn(100, 200, -300)
    if draw.once:
        yield draw.tensor(2, 2, 3, 2), 100
        yield draw.tensor(3, 2, 2, 3, dtype="int64").then(".transpose(0, 1)"), 9_999_999
        yield draw.tensor(3, 3), 0


def _add_to_first_axes(x: Tensor, value: int) -> Tensor:
    x.diagonal().add_(value)
    return x


def _add_out_of_place(x: Tensor, value: int) -> Tensor:
    diagonal = x.diagonal(0, -2, -1)
    diagonal = diagonal + value
    return x


add_to_diagonal_ = Exercise(
    id="add_to_diagonal_",
    oracle=_add_to_diagonal,
    cases=_add_to_diagonal_cases,
    contract=[InPlace(), Exact()],
    points=2,
    section=DIAGONAL,
    hints=[
        "Get a view of exactly the elements that should change, then change that view in place.",
        "`diagonal` uses axes 0 and 1 unless told otherwise. Look up `dim1` and `dim2`.",
        "Call `add_` on the diagonal of axes -2 and -1, then return `x`, not the diagonal.",
    ],
    mistakes=[
        Mistake(
            "default-axes",
            "values",
            _add_to_first_axes,
            "`diagonal()` takes the first two axes. In a batch, the matrices are the last two.",
            calls=["diagonal"],
        ),
        Mistake(
            "rebound-name",
            "values",
            _add_out_of_place,
            "Nothing was written to `x`: the sum went to a new tensor, or into a copy. `+=` and "
            "`add_` on a view write through it.",
        ),
        Mistake(
            "returns-the-diagonal",
            "shape",
            lambda x, value: x.diagonal(0, -2, -1).add_(value),
            "That is the shape of the diagonal, which is what an in-place operation on it returns. "
            "Return `x`.",
        ),
    ],
)


def _split_heads(x: Grid, heads: int) -> Grid:
    batch, tokens, features = x.shape
    d = features // heads
    return Grid.of([batch, heads, tokens, d], lambda b, h, t, i: x[b, t, h * d + i])


def _head_sizes(draw: Draw) -> tuple[int, int, int, int]:
    batch, tokens = draw.sizes(2)
    heads, d = draw.turn((2, 2), (3, 2), (2, 3), (1, 2), (3, 1), (2, 2), (2, 3))
    return batch, tokens, heads, d


def _split_heads_cases(draw: Draw) -> Arguments:
    batch, tokens, heads, d = _head_sizes(draw)
    yield draw.tensor(batch, tokens, heads * d), heads
    if draw.once:
        yield draw.tensor(2, 2, 20), 5


split_heads = Exercise(
    id="split_heads",
    oracle=_split_heads,
    cases=_split_heads_cases,
    contract=[View()],
    points=2,
    section=CUTTING,
    hints=[
        "Two things happen: one axis is cut in two, and one axis moves. No single call does both.",
        "First get (B, T, heads, d). Adjacent features stay together, so `d` is the inner axis.",
        "`unflatten` the last axis into `(heads, -1)`, then swap the token and head axes.",
    ],
    mistakes=[
        Mistake(
            "regrouped",
            "values",
            lambda x, heads: x.reshape(x.shape[0], heads, x.shape[1], -1),
            "Going straight to (B, heads, T, d) only regroups the reading order, so a head gets "
            "whole tokens, not its share of each. Cut the last axis first, then move the heads.",
        ),
        Mistake(
            "dealt-like-cards",
            "values",
            lambda x, heads: x.unflatten(-1, (-1, heads)).permute(0, 3, 1, 2),
            "With the heads as the inner axis, neighbouring features go to different heads. A "
            "head is a block of adjacent features, so it is the outer axis of the cut.",
        ),
        Mistake(
            "needless-contiguous",
            "view",
            lambda x, heads: x.contiguous().view(*x.shape[:2], heads, -1).transpose(1, 2),
            "Cutting an axis in two works on any strides, so no `contiguous()` is needed.",
        ),
        Mistake(
            "stacked",
            "view",
            lambda x, heads: torch.stack(x.chunk(heads, -1), 1),
            "The chunks are views, but `stack` copies them into a new tensor.",
        ),
    ],
)


def _split_qkv(qkv: Grid, heads: int) -> tuple[Grid, ...]:
    batch, tokens, features = qkv.shape
    d = features // (3 * heads)

    def part(which: int) -> Grid:
        shape = batch, heads, tokens, d
        return Grid.of(shape, lambda b, h, t, i: qkv[b, t, h * 3 * d + which * d + i])

    return part(0), part(1), part(2)


def _split_qkv_cases(draw: Draw) -> Arguments:
    batch, tokens, heads, d = _head_sizes(draw)
    yield draw.tensor(batch, tokens, heads * 3 * d), heads
    if draw.once:
        yield draw.tensor(1, 2, 48), 4


split_qkv = Exercise(
    id="split_qkv",
    oracle=_split_qkv,
    cases=_split_qkv_cases,
    contract=[View()],
    points=3,
    difficulty="hard",
    section=CUTTING,
    hints=[
        "The last axis is three axes in disguise. List them from the slowest to the fastest.",
        "The head changes slowest, then the choice of q, k or v, then the feature.",
        "Cut the last axis into `(heads, 3, -1)`, move the heads before the tokens, and `unbind` "
        "the axis of size 3.",
    ],
    mistakes=[
        Mistake(
            "thirds-first",
            "values",
            lambda qkv, heads: qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind(0),
            "That reads the axis as all queries, then all keys, then all values. In this model "
            "each head keeps its q, k and v together.",
        ),
        Mistake(
            "interleaved-features",
            "values",
            lambda qkv, heads: qkv.unflatten(-1, (heads, -1, 3)).transpose(1, 2).unbind(-1),
            "That reads q, k and v as alternating feature by feature. Each is a block of d "
            "features.",
        ),
        Mistake(
            "heads-not-moved",
            "shape",
            lambda qkv, heads: qkv.unflatten(-1, (heads, 3, -1)).unbind(3),
            "The cut is right, but the head axis has still to move in front of the tokens.",
        ),
    ],
)


def _diagonal_blocks(x: Grid, k: int) -> Grid:
    return Grid.of([min(x.shape) // k, k, k], lambda b, i, j: x[b * k + i, b * k + j])


def _diagonal_blocks_cases(draw: Draw) -> Arguments:
    rows, columns = draw.sizes(2)
    k, spare_rows, spare_columns = draw.turn((2, 0, 0), (2, 1, 0), (3, 0, 2), (1, 0, 0), (2, 1, 1))
    yield draw.tensor(rows * k + spare_rows, columns * k + spare_columns), k
    if draw.once:
        yield draw.tensor(4, 4), 2
        yield draw.tensor(6, 6), 2
        yield draw.tensor(9, 7), 5


def _as_blocks(x: Tensor, k: int) -> Tensor:
    n = min(x.shape) // k
    return x[: n * k, : n * k].view(n, k, n, k)


diagonal_blocks = Exercise(
    id="diagonal_blocks",
    oracle=_diagonal_blocks,
    cases=_diagonal_blocks_cases,
    contract=[View()],
    points=3,
    difficulty="expert",
    section=DIAGONAL,
    hints=[
        "What stride leads from one block to the next? Which operation adds two strides?",
        "Trim `x` to n·k rows and columns, then cut both axes: (block row, i, block column, j).",
        "Take the `diagonal` of the two block axes. It arrives last, so move it to the front.",
    ],
    mistakes=[
        Mistake(
            "diagonal-left-last",
            "shape",
            lambda x, k: _as_blocks(x, k).diagonal(0, 0, 2),
            "`diagonal` removes its two axes and appends the new one at the end.",
        ),
        Mistake(
            "blocks-transposed",
            "values",
            lambda x, k: _as_blocks(x, k).diagonal(0, 0, 2).transpose(0, 2),
            "Swapping the block axis to the front also swaps i and j. Move it instead.",
        ),
        Mistake(
            "stacked",
            "view",
            lambda x, k: torch.stack(_as_blocks(x, k).diagonal(0, 0, 2).unbind(-1)),
            "Each block is a view, but `stack` copies them. The blocks are evenly spaced, so one "
            "stride reaches them all.",
        ),
    ],
)

predict_slice = Prediction(
    id="predict_slice",
    code="""
        x = torch.arange(40).view(5, 8)
        y = x[1::2, 3:]
    """,
    ask="y.shape, y.stride(), y.storage_offset()",
    difficulty="warm-up",
    section=SLICING,
    hints=[
        "Start from the strides of `x`. Then take the two axes one at a time.",
        "A start adds start × stride to the offset. A step multiplies the stride.",
    ],
    mistakes=[
        Guess(
            "packed-strides",
            ((2, 5), (5, 1), 11),
            "Those would be row-major strides. A view still steps through `x`'s rows.",
        ),
        Guess("step-forgotten", ((2, 5), (8, 1), 11), "One step of `y` skips a row of `x`."),
    ],
)

predict_permute = Prediction(
    id="predict_permute",
    code="""
        x = torch.zeros(2, 3, 4)
        y = x.permute(2, 0, 1)[1:]
    """,
    ask="y.shape, y.stride(), y.storage_offset()",
    section=MOVING,
    hints=[
        "Write each axis of `x` as a pair (size, stride). `permute` reorders the pairs.",
        "The slice comes after the `permute`, so it uses the stride of the new first axis.",
    ],
    mistakes=[
        Guess(
            "packed-strides",
            ((3, 2, 3), (6, 3, 1), 6),
            "`permute` moves no data, so each axis keeps the stride that it had.",
        ),
        Guess(
            "inverse-order",
            ((2, 4, 2), (4, 1, 12), 4),
            "The arguments say where each new axis comes from, not where each old one goes.",
        ),
    ],
)

predict_diagonal = Prediction(
    id="predict_diagonal",
    code="""
        x = torch.arange(20).view(4, 5)
        y = x.t().diagonal(1)
    """,
    ask="y.shape, y.stride(), y.storage_offset()",
    section=DIAGONAL,
    hints=[
        "Write down the shape and strides of `x.t()` first.",
        "Diagonal 1 starts at index (0, 1) of the transpose, and runs until either axis ends.",
    ],
    mistakes=[
        Guess(
            "transpose-ignored",
            ((4,), (6,), 1),
            "That is diagonal 1 of `x`. In the transpose, one column along is a different step.",
        ),
    ],
)

predict_chunk = Prediction(
    id="predict_chunk",
    code="""
        x = torch.arange(9)
        pieces = x.chunk(4)
    """,
    ask="[piece.storage_offset() for piece in pieces]",
    difficulty="hard",
    section=SEVERAL,
    hints=[
        "`chunk` first chooses one size for the pieces, and then cuts until `x` runs out.",
        "The size is the length divided by the number asked for, rounded up.",
    ],
    mistakes=[
        Guess("evenly-shared", [0, 3, 5, 7], "That is what `tensor_split(4)` does."),
        Guess("rounded-down", [0, 2, 4, 6], "Only the last piece may differ, and never upwards."),
    ],
)

EXERCISES = (
    predict_slice,
    column,
    center_crop,
    predict_permute,
    channels_first,
    token_scores,
    zero_border_,
    predict_diagonal,
    add_to_diagonal_,
    predict_chunk,
    split_heads,
    split_qkv,
    diagonal_blocks,
)
