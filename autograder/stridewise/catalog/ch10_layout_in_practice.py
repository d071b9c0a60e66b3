"""Exercises of chapter 10: layout in practice."""

import itertools
import math
import random
import struct
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stridewise.catalog import synonyms
from stridewise.catalog.softmax import LARGEST_SCORE, OVERFLOWS, naive_softmax, softmax
from stridewise.checking import (
    Arguments,
    Budget,
    Draw,
    Exact,
    Exercise,
    Gradients,
    Grid,
    Guess,
    Input,
    Lazy,
    LoopsAllowed,
    Mistake,
    Peak,
    Prediction,
    Pure,
    View,
)
from stridewise.layout import Layout, Shape, Strides, indices

GPU = "10_layout_in_practice#gpu"
CLINIC = "10_layout_in_practice#clinic"
LOCALITY = "10_layout_in_practice#locality"
FINDING = "10_layout_in_practice#finding"
GRADIENTS = "10_layout_in_practice#gradients"
VERSIONS = "10_layout_in_practice#versions"
CAPSTONE = "10_layout_in_practice#capstone"

_LINE_BYTES = 64
_STRUCT_CODES = {"float32": "f", "float64": "d", "int64": "q", "int16": "h"}
_STRUCT_CODES |= {"float16": "e", "int8": "b", "uint8": "B", "int32": "i"}


def _last_logits(hidden: Grid, weight: Grid) -> Grid:
    batch, tokens, features = hidden.shape
    return Grid.of(
        [batch, weight.shape[0]],
        lambda b, v: sum(hidden[b, tokens - 1, f] * weight[v, f] for f in range(features)),
    )


def _last_logits_cases(draw: Draw) -> Arguments:
    batch, tokens, features, words = draw.sizes(4)
    yield draw.numbers(batch, tokens, features), draw.numbers(words, features)
    if draw.once:
        # A copy of so many tokens is over the budget, in whichever layout an answer makes it.
        for hidden in (
            draw.numbers(2, 40, 3),
            draw.numbers(2, 3, 40).then(".mT"),
            draw.numbers(40, 2, 3).then(".transpose(0, 1)"),
            draw.numbers(2, 41, 6).then("[:, 1:, ::2]"),
            draw.numbers(40, 3).then(".expand(2, 40, 3)"),
        ):
            yield hidden, draw.numbers(4, 3)
        yield draw.numbers(16, 2, 16), draw.numbers(16, 16)


last_logits = Exercise(
    id="last_logits",
    oracle=_last_logits,
    cases=_last_logits_cases,
    contract=[
        Budget(
            lambda result, hidden, weight: (
                4 * (result.nbytes + hidden.nbytes // hidden.shape[1] + weight.nbytes)
            ),
            "4 × (bytes of the result + bytes of `weight` + bytes of the last tokens)",
        ),
        Peak(
            50_000,
            "a float32 `hidden` of `(4, 1024, 16)` and `weight` of `(16, 16)`",
            lambda draw: (draw.numbers(4, 1024, 16), draw.numbers(16, 16)),
        ),
    ],
    difficulty="warm-up",
    section=FINDING,
    hints=[
        "Run the broken code under `trace`. Which step allocates, and how much of that is used?",
        "Each token's scores depend on that token alone.",
        "Take the slice before the product, not after it.",
    ],
    mistakes=[
        Mistake(
            "sliced-afterwards",
            "budget",
            lambda hidden, weight: (hidden @ weight.t())[:, -1],
            "The product computes the scores of every token. A slice afterwards saves nothing.",
        ),
        Mistake(
            "packed-first",
            "budget",
            lambda hidden, weight: hidden.contiguous()[:, -1] @ weight.t(),
            "`contiguous()` copies every token, and the product does not need it.",
        ),
        Mistake(
            "kept-axis",
            "shape",
            lambda hidden, weight: hidden[:, -1:] @ weight.t(),
            "A slice such as `-1:` keeps the token axis. The integer `-1` removes it.",
            calls=synonyms.SLICING,
        ),
        Mistake(
            "multiplied-then-summed",
            "budget",
            lambda hidden, weight: (hidden[:, -1:] * weight).sum(-1),
            "Broadcasting writes out every product before the sum. A matrix product sums as it "
            "goes.",
        ),
    ],
)


def _lines_touched(shape: Shape, strides: Strides, offset: int, itemsize: int) -> int:
    layout = Layout(shape, strides, offset)
    return len({layout.slot(index) * itemsize // _LINE_BYTES for index in indices(shape)})


def _lines_touched_cases(draw: Draw) -> Arguments:
    shape, strides, offset = draw.tensor(*draw.sizes(draw.turn(2, 3, 2))).layout
    spread = draw.turn(1, 3, 1, 10, 1)
    yield shape, tuple(stride * spread for stride in strides), offset, draw.turn(8, 4, 8, 2)
    if draw.once:
        yield from (((16,), (1,), offset, 4) for offset in (0, 1, 16))
        yield from (((4,), (32,), 0, itemsize) for itemsize in (1, 2, 4, 8))
        yield (3, 4), (64, 1), 14, 4
        yield (4, 3), (1, 64), 0, 4
        yield (40,), (0,), 23, 8
        # A fixed seed, so that every student gets the same layouts. Strides and offsets lie
        # around half a line, a line and two lines.
        choices = random.Random(0).choices
        for itemsize, rank, _ in itertools.product((1, 2, 4, 8), (1, 2, 3, 4), range(4)):
            line = _LINE_BYTES // itemsize
            steps = 0, 1, 3, line // 2 + 1, line - 1, line, line + 1, 2 * line
            *drawn, offset = choices(steps, k=rank + 1)
            yield tuple(choices(range(1, 8 - rank), k=rank)), tuple(drawn), offset, itemsize
        yield (2, 2), (300, 300), 1000, 4


def _lines_spanned(shape: Shape, strides: Strides, offset: int, itemsize: int) -> int:
    last = Layout(shape, strides, offset).extent - 1
    return last * itemsize // _LINE_BYTES - offset * itemsize // _LINE_BYTES + 1


lines_touched = Exercise(
    id="lines_touched",
    oracle=_lines_touched,
    cases=_lines_touched_cases,
    contract=[Pure()],
    points=2,
    section=LOCALITY,
    hints=[
        "Which line is the element in slot 20 in, if an element takes 4 bytes?",
        "List every element's slot, as in chapter 1, and turn each into a byte address.",
        "Put `slot * itemsize // 64` into a set for every slot, and return the set's size.",
    ],
    mistakes=[
        Mistake(
            "offset-forgotten",
            "values",
            lambda shape, strides, offset, itemsize: _lines_touched(shape, strides, 0, itemsize),
            "The offset decides where the line breaks fall among the elements.",
        ),
        Mistake(
            "first-to-last",
            "values",
            _lines_spanned,
            "That counts every line from the first element to the last. A long stride jumps over "
            "some of them.",
        ),
        Mistake(
            "slots-as-bytes",
            "values",
            lambda shape, strides, offset, itemsize: _lines_touched(shape, strides, offset, 1),
            "A line holds 64 bytes, not 64 elements.",
        ),
    ],
)


def _ban_padding(scores: Grid) -> Grid:
    rows, classes = scores.shape
    probs = [[0.0, *softmax([scores[n, c] for c in range(1, classes)])] for n in range(rows)]
    return Grid.of(scores.shape, lambda n, c: probs[n][c])


def _ban_padding_cases(draw: Draw) -> Arguments:
    rows, classes = draw.sizes(2)
    yield (draw.numbers(rows, classes + 1),)
    if draw.once:
        # The highest scores, the lowest, and padding so far ahead that a small penalty is no ban.
        top = LARGEST_SCORE
        extremes = [[top - 1, top, top - 2], [-top, 1 - top, 2 - top], [25.0, 0.0, 1.0]]
        yield (draw.given(extremes, "float64"),)
        # Float32 overflows much sooner. Scores near 1,000 would leave it too few digits.
        extremes = [[middle + step for step in (0, 1, -1, -2, 0)] for middle in (199.0, -199.0)]
        yield (draw.given(extremes, "float32"),)
        # Ties, scores of 0, and a single real class.
        yield (draw.given([[0.0, 0.0, 0.0, 0.0], [2.0, 2.0, 0.0, 2.0]], "float32"),)
        yield (draw.given([[25.0, 0.0], [-1.0, 24.0], [0.0, 0.0], [3.0, -2.0]], "float32"),)


def _ban_in_saved_result(scores: Tensor) -> Tensor:
    probs = scores.softmax(-1)
    probs[:, 0] = 0
    return probs / probs.sum(-1, keepdim=True)


def _ban_in_argument(scores: Tensor) -> Tensor:
    scores[:, 0] = -torch.inf
    return scores.softmax(-1)


def _ban_by_a_low_score(scores: Tensor) -> Tensor:
    return F.pad(scores[:, 1:], (1, 0), value=-100).softmax(-1)


ban_padding = Exercise(
    id="ban_padding",
    oracle=_ban_padding,
    cases=_ban_padding_cases,
    contract=[Gradients()],
    points=2,
    section=VERSIONS,
    hints=[
        "Which tensor does `softmax` save for its backward pass?",
        "That tensor must not be written to, and nor may `scores`. A new tensor may.",
        "Write the zeros into a clone. Or take the softmax of the other columns only, and put a "
        "column of zeros in front.",
    ],
    mistakes=[
        Mistake(
            "wrote-to-the-saved-result",
            "error",
            _ban_in_saved_result,
            "An operation saved this tensor for its backward pass, as `softmax` does its result. "
            "Write to a clone, or out of place.",
        ),
        Mistake(
            "detached",
            "gradients",
            lambda scores: _ban_in_saved_result(scores.detach()),
            "The history has been cut: nothing leads back from the result to `scores`.",
        ),
        Mistake(
            "wrote-to-the-scores",
            "untouched",
            _ban_in_argument,
            "`scores` belongs to the caller. Write to a clone, or out of place.",
        ),
        Mistake(
            "not-normalised",
            "values",
            lambda scores: F.pad(scores.softmax(-1)[:, 1:], (1, 0)),
            "Class 0 took its share of the softmax, so what is left no longer adds up to 1.",
        ),
        Mistake(
            "finite-mask",
            "values",
            _ban_by_a_low_score,
            "The real scores are far below zero here, and the padding has outscored them. Only "
            "-inf is below every score.",
        ),
        Mistake(
            "maximum-not-subtracted",
            "values",
            lambda scores: F.pad(naive_softmax(scores[:, 1:]), (1, 0)),
            OVERFLOWS,
            calls=synonyms.EXPONENTIAL,
        ),
    ],
)


def _carve_buffer(flat: Grid, shapes: list[Shape]) -> list[Grid]:
    values = iter(flat.values)
    return [Grid.of(shape, lambda *_: next(values)) for shape in shapes]


def _carve_buffer_cases(draw: Draw) -> Arguments:
    rows, columns = draw.sizes(2)
    shapes = draw.turn(
        [(rows, columns), (rows,)],
        [(columns,), (), (rows, 1, 2), (2,)],
        [(rows, columns), (columns, rows), (), (2,)],
    )
    count = sum(map(math.prod, shapes))
    yield draw.tensor(count + draw.turn(0, 0, 3, 0, 1)), shapes
    if draw.once:
        yield draw.tensor(5), [(2, 2)]
        edges: list[list[Shape]] = [[(2, 3)], [(2, 2)] * 3, [(2, 1, 2, 2), (3,)]]
        for shapes in (*edges, [(), (1,), (4, 5), (1, 1), ()]):
            count = sum(map(math.prod, shapes))
            yield draw.tensor(count), shapes
            yield draw.tensor(count + 4, 2).then("[:, 1]"), shapes


def _carve(flat: Tensor, shapes: list[Shape]) -> list[Tensor]:
    counts = list(map(math.prod, shapes))
    pieces = flat[: sum(counts)].split(counts)
    return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def _carve_from_previous_size(flat: Tensor, shapes: list[Shape]) -> list[Tensor]:
    counts = [0, *map(math.prod, shapes)]
    spans = zip(itertools.pairwise(counts), shapes, strict=True)
    return [flat[start : start + count].view(shape) for (start, count), shape in spans]


carve_buffer = Exercise(
    id="carve_buffer",
    oracle=_carve_buffer,
    cases=_carve_buffer_cases,
    contract=[View(), Gradients(), LoopsAllowed()],
    points=2,
    section=GRADIENTS,
    hints=[
        "How many elements does each shape take, and where does each piece begin?",
        "Keep a running start. A 1-D slice can be viewed in any shape, whatever its stride.",
        "For each shape, slice `math.prod(shape)` elements from the start, `view` them, and move "
        "the start on.",
    ],
    mistakes=[
        Mistake(
            "start-not-accumulated",
            "values",
            _carve_from_previous_size,
            "A piece begins after all the earlier ones, not only after the last.",
        ),
        Mistake(
            "needless-contiguous",
            "view",
            lambda flat, shapes: _carve(flat.contiguous(), shapes),
            "After a copy, an update of `flat` no longer reaches the layers. Cutting one axis "
            "needs none.",
        ),
        Mistake(
            "detached",
            "gradients",
            lambda flat, shapes: _carve(flat.detach(), shapes),
            "The pieces share the memory of `flat`, but no gradient flows back to it, as after "
            "`detach()`, `.data` or `nn.Parameter(...)`.",
        ),
    ],
)


def _rotate_pairs(x: Grid, cos: Grid, sin: Grid) -> Grid:
    out = Grid.zeros(x.shape)
    for t, i in indices(cos.shape):
        a, b, c, s = x[t, 2 * i], x[t, 2 * i + 1], cos[t, i], sin[t, i]
        out[t, 2 * i], out[t, 2 * i + 1] = a * c - b * s, a * s + b * c
    return out


def _rotate_pairs_cases(draw: Draw) -> Arguments:
    tokens, pairs = draw.sizes(2)
    yield draw.numbers(tokens, 2 * pairs), draw.numbers(tokens, pairs), draw.numbers(tokens, pairs)
    if draw.once:
        # `cos` and `sin` may be 0, also in the same place, and may be one tensor.
        cos, sin = [[0.0, 0.0, 1.0], [-1.0, 0.5, 0.0]], [[0.0, 1.0, 0.0], [0.0, 0.5, -1.0]]
        yield draw.numbers(2, 6), draw.given(cos, "float32"), draw.given(sin, "float32")
        both = draw.numbers(2, 3)
        yield draw.numbers(2, 6), both, both


def _turned(x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    a, b = x[:, 0::2], x[:, 1::2]
    return a * cos - b * sin, a * sin + b * cos


def _rotate_one_after_the_other(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    out = x.clone()
    out[:, 0::2] = _turned(out, cos, sin)[0]
    out[:, 1::2] = _turned(out, cos, sin)[1]
    return out


def _rotate_over_saved_views(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    out = x.clone()
    out[:, 0::2], out[:, 1::2] = _turned(out, cos, sin)
    return out


def _rotate_as_complex(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.unflatten(1, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(cos, sin)).flatten(1)


rotate_pairs = Exercise(
    id="rotate_pairs",
    oracle=_rotate_pairs,
    cases=_rotate_pairs_cases,
    contract=[Gradients()],
    points=2,
    difficulty="hard",
    section=VERSIONS,
    hints=[
        "What does `a` hold when the second assignment reads it?",
        "The products save `a` and `b` too, so even a later write to their base is too early.",
        "Take `a` and `b` from `x`, which nobody writes to, and put the results somewhere else.",
    ],
    mistakes=[
        Mistake(
            "read-after-write",
            "values",
            _rotate_one_after_the_other,
            "The second member of each pair was computed from the new first one. A slice is a "
            "view, so it sees what is written to its base.",
        ),
        Mistake(
            "wrote-over-saved-views",
            "error",
            _rotate_over_saved_views,
            "A product saves its factors for the backward pass. The answer later wrote into the "
            "storage of one of them.",
        ),
        Mistake(
            "halves-not-interleaved",
            "values",
            lambda x, cos, sin: torch.cat(_turned(x, cos, sin), 1),
            "`cat` puts all the first members before all the second. Each pair stays side by side.",
            calls=["cat", "concat", "concatenate", "hstack"],
        ),
        Mistake(
            "complex-view",
            "error",
            _rotate_as_complex,
            "`view_as_complex` reads two floats as one number, so it needs a last stride of 1, "
            "and even numbers for the offset and the other strides.",
        ),
    ],
)


def _raw_bytes(x: Grid) -> Grid:
    data = b"".join(struct.pack(_STRUCT_CODES[str(x.dtype)], value) for value in x.values)
    return Grid([len(data)], data, dtype="uint8")


def _raw_bytes_cases(draw: Draw) -> Arguments:
    yield (draw.tensor(*draw.sizes(2)),)
    if draw.once:
        yield (draw.tensor(2, 3, 2, dtype="int16").then(".permute(2, 0, 1)"),)
        yield (draw.tensor(6).then("[1::2]"),)
        yield (draw.tensor(6).then("[4::3]"),)
        yield (draw.tensor(2, 2, 2, 3).then(".permute(0, 3, 1, 2)"),)
        for dtype in _STRUCT_CODES:
            # The sign bit is set in some values, and in the float -0.0 it is the only bit.
            values = [-0.0, 0.1, -3.0, 100.0, 0.0, -1.0, 7.0, 2.5]
            if "int" in dtype:
                ends = torch.iinfo(getattr(torch, dtype))
                values = [ends.min, ends.max, ends.min + 3, 100, 0, ends.max - 1, 7, 2]
            x = draw.given(values, dtype)
            yield from [(x,), (x.then(".view(2, 4).t()"),), (x.then("[::2]"),)]


def _bytes_as_stored(x: Tensor) -> Tensor:
    return x.clone().as_strided((x.numel(),), (1,)).view(torch.uint8)


raw_bytes = Exercise(
    id="raw_bytes",
    oracle=_raw_bytes,
    cases=_raw_bytes_cases,
    contract=[Exact()],
    points=2,
    difficulty="hard",
    section=CLINIC,
    hints=[
        "`view(torch.uint8)` gives the bytes. What does it demand of the last stride?",
        "Neither `reshape` nor `contiguous()` promises a last stride of 1. When does each not?",
        "Clone in the contiguous format first. Then view as bytes, and flatten.",
    ],
    mistakes=[
        Mistake(
            "contiguous-is-not-enough",
            "error",
            lambda x: x.contiguous().view(torch.uint8).flatten(),
            "`view(dtype)` wants a last stride of exactly 1, even on a size-1 axis. Neither "
            "`contiguous()` nor a plain `clone()` promises that.",
        ),
        Mistake(
            "flat-with-gaps",
            "error",
            lambda x: x.reshape(-1).view(torch.uint8),
            "`view(dtype)` wants a last stride of exactly 1. Even a flat tensor may have another, "
            "if its elements are evenly spaced.",
        ),
        Mistake(
            "stored-order",
            "values",
            _bytes_as_stored,
            "Those are the bytes in the order of the storage, which a plain `clone()` keeps.",
        ),
        Mistake(
            "converted",
            "shape",
            lambda x: x.to(torch.uint8).flatten(),
            "`to` converts each number into one byte. `view` reads the bytes that it already has.",
            calls=["to", "byte", "type"],
        ),
    ],
)


def _join_windows(squares: Grid, height: int, width: int) -> Grid:
    count, side, _, features = squares.shape
    rows, columns = height // side, width // side
    return Grid.of(
        [count // (rows * columns), height, width, features],
        lambda b, y, x, f: squares[
            (b * rows + y // side) * columns + x // side, y % side, x % side, f
        ],
    )


def _join_windows_cases(draw: Draw) -> Arguments:
    batch, rows, columns = draw.sizes(3, smallest=1)
    side, features = draw.turn((2, 2), (2, 1), (2, 2), (1, 3), (3, 1))
    yield draw.tensor(batch * rows * columns, side, side, features), rows * side, columns * side
    if draw.once:
        yield draw.tensor(12, 2, 2, 1), 6, 4
        yield draw.tensor(2, 2, 2, 4).then("[..., :3]"), 4, 2
        # A grid is one square, one row of squares or one column of squares.
        for side, (rows, columns) in itertools.product((1, 3, 4), ((1, 1), (1, 2), (2, 1))):
            squares = draw.tensor(2 * rows * columns, side, side, 2)
            yield squares, rows * side, columns * side
            yield squares.then(".transpose(1, 2)"), rows * side, columns * side


def _as_tiles(squares: Tensor, height: int, width: int) -> Tensor:
    side = squares.shape[1]
    return squares.view(-1, height // side, width // side, *squares.shape[1:])


def _as_grid(tiles: Tensor, height: int, width: int) -> Tensor:
    return tiles.reshape(-1, height, width, tiles.shape[-1])


join_windows = Exercise(
    id="join_windows",
    oracle=_join_windows,
    cases=_join_windows_cases,
    contract=[Lazy()],
    points=2,
    section=CAPSTONE,
    hints=[
        "The first axis is three axes in disguise. Cut, move, merge.",
        "A grid's row is (row of squares, row in the square), and likewise its column.",
        "Cut to (B, rows, columns, s, s, D), swap axes 2 and 3, and `reshape` once.",
    ],
    mistakes=[
        Mistake(
            "not-moved",
            "values",
            _as_grid,
            "`reshape` alone pours each square into the rows of the grid. The axis that counts "
            "squares across has to pass the axis of rows within a square.",
        ),
        Mistake(
            "squares-by-column",
            "values",
            lambda squares, height, width: _as_grid(
                _as_tiles(squares, width, height).permute(0, 2, 3, 1, 4, 5), height, width
            ),
            "That reads the squares from top to bottom first. They are listed row by row.",
        ),
        Mistake(
            "needless-contiguous",
            "lazy",
            lambda squares, height, width: _as_grid(
                _as_tiles(squares, height, width).transpose(2, 3).contiguous(), height, width
            ),
            "`contiguous()` copies even where the two merges are possible as they stand.",
        ),
    ],
)


def _vit_input(img: Grid, weight: Grid, cls: Grid, pos: Grid) -> Grid:
    p = weight.shape[-1]
    taps = list(indices(weight.shape[1:]))
    filters = [[weight[f, *tap] for tap in taps] for f in range(weight.shape[0])]
    out = Grid.zeros([img.shape[0], *pos.shape])
    for b, t in indices(out.shape[:2]):
        token = cls.values
        if t > 0:
            row, column = divmod(t - 1, img.shape[3] // p)
            patch = [img[b, c, row * p + i, column * p + j] for c, i, j in taps]
            token = [_dot(patch, taps_of_feature) for taps_of_feature in filters]
        for f, value in enumerate(token):
            out[b, t, f] = value + pos[t, f]
    return out


def _dot(a: Sequence[float], b: Sequence[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


def _vit_input_cases(draw: Draw) -> Arguments:
    sizes = [(*draw.sizes(3, smallest=1), *draw.turn((2, 2, 3), (3, 2, 2), (1, 3, 2), (2, 1, 2)))]
    if draw.once:
        sizes += [(2, 3, 2, 2, 2, 1), (3, 4, 4, 3, 3, 16)]
        # An image is one patch, or one column of patches. In the last case, `pos` is square.
        sizes += [(1, 1, 1, 2, 4, 3), (2, 1, 1, 2, 2, 3), (2, 3, 1, 2, 1, 3), (2, 2, 1, 1, 2, 3)]
        # With many small images, a copy of the weight for each one exceeds the budget.
        sizes += [(24, 1, 1, 3, 4, 48)]
    for batch, rows, columns, channels, p, features in sizes:
        yield (
            draw.numbers(batch, channels, rows * p, columns * p),
            draw.numbers(features, channels, p, p),
            draw.numbers(features),
            draw.numbers(1 + rows * columns, features),
        )


def _patches(img: Tensor, weight: Tensor) -> Tensor:
    """As (B, n, C, p, p)."""
    p = weight.shape[-1]
    return img.unfold(2, p, p).unfold(3, p, p).permute(0, 2, 3, 1, 4, 5).flatten(1, 2)


def _projected(patches: Tensor, weight: Tensor) -> Tensor:
    return patches.reshape(len(patches), -1, weight[0].numel()) @ weight.flatten(1).t()


def _with_class(tokens: Tensor, cls: Tensor) -> Tensor:
    return torch.cat([cls.expand(len(tokens), 1, -1), tokens], 1)


def _vit_channels_not_moved(img: Tensor, weight: Tensor, cls: Tensor, pos: Tensor) -> Tensor:
    return _with_class(_projected(_patches(img, weight).transpose(1, 2), weight), cls) + pos


def _vit_channels_innermost(img: Tensor, weight: Tensor, cls: Tensor, pos: Tensor) -> Tensor:
    return _with_class(_projected(_patches(img, weight).movedim(2, -1), weight), cls) + pos


def _vit_class_without_position(img: Tensor, weight: Tensor, cls: Tensor, pos: Tensor) -> Tensor:
    return _with_class(_projected(_patches(img, weight), weight) + pos[1:], cls)


def _vit_by_broadcasting(img: Tensor, weight: Tensor, cls: Tensor, pos: Tensor) -> Tensor:
    return _with_class((_patches(img, weight)[:, :, None] * weight).sum((3, 4, 5)), cls) + pos


vit_input = Exercise(
    id="vit_input",
    minutes=30,
    oracle=_vit_input,
    cases=_vit_input_cases,
    contract=[
        Budget(
            lambda result, img, weight, cls, pos: 8 * (result.nbytes + img.nbytes + weight.nbytes),
            "8 × (bytes of `img` + bytes of `weight` + bytes of the result)",
        ),
        Peak(
            6_000_000,
            "a float32 `img` of `(1, 3, 128, 128)` and `weight` of `(64, 3, 8, 8)`",
            lambda draw: (
                draw.numbers(1, 3, 128, 128),
                draw.numbers(64, 3, 8, 8),
                draw.numbers(64),
                draw.numbers(257, 64),
            ),
        ),
    ],
    points=3,
    difficulty="hard",
    section=CAPSTONE,
    hints=[
        "Aim for patches of shape (B, n, C·p·p), whose last axis is in the order of `weight[f]`.",
        "After two unfolds, the channel axis has to move behind the two that count patches. Then "
        "one matrix product makes every token.",
        "Multiply by `weight.flatten(1).t()`, `cat` with `cls` expanded to (B, 1, D), and let "
        "`pos` broadcast.",
    ],
    mistakes=[
        Mistake(
            "channels-not-moved",
            "values",
            _vit_channels_not_moved,
            "Two unfolds leave the channels in front of the patch counts. Merged like that, a "
            "token gets several patches of one colour.",
        ),
        Mistake(
            "channels-innermost",
            "values",
            _vit_channels_innermost,
            "The patches are flattened as (p, p, C), and the weights as (C, p, p).",
        ),
        Mistake(
            "class-token-without-position",
            "values",
            _vit_class_without_position,
            "The class token has a position too: row 0 of `pos`.",
        ),
        Mistake(
            "multiplied-then-summed",
            "budget",
            _vit_by_broadcasting,
            "Broadcasting the patches against the weights writes out the image D times before "
            "the sum. A matrix product sums as it goes.",
        ),
    ],
)


def _window_attention(q: Grid, k: Grid, v: Grid, heads: int, side: int) -> Grid:
    batch, height, width, features = q.shape
    d, out = features // heads, Grid.zeros(q.shape)
    for b, row, column, head in indices((batch, height // side, width // side, heads)):
        square = [(b, row * side + i, column * side + j) for i, j in indices((side, side))]
        run = range(head * d, (head + 1) * d)
        keys = [[k[*token, f] for f in run] for token in square]
        values = {f: [v[*token, f] for token in square] for f in run}
        for token in square:
            query = [q[*token, f] for f in run]
            weights = softmax([_dot(query, key) / d**0.5 for key in keys])
            for f in run:
                out[*token, f] = _dot(weights, values[f])
    return out


def _small_numbers(draw: Draw, shape: Shape, dtype: str) -> Input:
    """As queries, they keep the softmax from putting all its weight on one token."""
    eighths = [draw.random.choice((-3, -2, -1, 1, 2, 3)) / 8 for _ in range(math.prod(shape))]
    return draw.given(torch.tensor(eighths).view(shape).tolist(), dtype)


def _one_square(
    draw: Draw, queries: list[float], keys: list[float], dtype: str
) -> tuple[Input | int, ...]:
    """Return the arguments for a square of four tokens, with one feature each."""
    grids = (torch.tensor(each).view(1, 2, 2, 1).tolist() for each in (queries, keys, [1, 2, 4, 8]))
    return *(draw.given(grid, dtype) for grid in grids), 1, 2


def _window_attention_cases(draw: Draw) -> Arguments:
    # The first option also makes the large inputs that find loops, so it is the cheapest.
    options = (1, 1, 1), (2, 1, 2), (2, 2, 2), (2, 2, 1), (2, 1, 2), (2, 1, 1), (1, 2, 2)
    sizes = [(*draw.sizes(3, smallest=1), *draw.turn(*options))]
    if draw.once:
        sizes += [(2, 1, 2, 2, 2, 3), (1, 1, 2, 3, 3, 2), (1, 5, 6, 2, 1, 2)]
        # A grid is one square, or one column of squares.
        sizes += [(2, 1, 1, 2, 2, 2), (1, 1, 1, 2, 1, 5), (2, 2, 1, 2, 2, 1)]
    for batch, rows, columns, side, heads, d in sizes:
        shape = batch, rows * side, columns * side, heads * d
        k, v = draw.numbers(*shape), draw.numbers(*shape)
        q = _small_numbers(draw, shape, k.buffer.dtype) if side > 1 else draw.numbers(*shape)
        yield q, k, v, heads, side
    if draw.once:
        # One square, with the highest scores for two of its queries and the lowest for the others.
        # Float32 overflows much sooner, and scores near 1,000 would leave it too few digits.
        for top, dtype in ((LARGEST_SCORE / 8, "float64"), (12.0, "float32")):
            yield _one_square(draw, [8, -8, 8, -8], [top, top - 0.125, top - 0.25, top], dtype)
        # Some scores are exactly 0, and a query of 0 gives only ties.
        yield _one_square(draw, [0, 1, -1, 2], [1, 0, -1, 0], "float32")


def _window_budget(result: Grid, q: Grid, k: Grid, v: Grid, heads: int, side: int) -> int:
    scores = q.nbytes // q.shape[-1] * heads * side * side
    return 20 * q.nbytes + 10 * scores


def _attend(
    q: Tensor, k: Tensor, v: Tensor, heads: int, bias: Tensor | int = 0, *, naive: bool = False
) -> Tensor:
    """Among the tokens of each row of (groups, tokens, D)."""
    q, k, v = (t.unflatten(-1, (heads, -1)).transpose(1, 2) for t in (q, k, v))
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + bias
    mixed = (naive_softmax(scores) if naive else scores.softmax(-1)) @ v
    return mixed.transpose(1, 2).flatten(2)


def _attend_by_square(
    q: Tensor, k: Tensor, v: Tensor, heads: int, side: int, *, naive: bool = False
) -> Tensor:
    """As (squares, side * side, D)."""
    q, k, v = (
        t.unfold(1, side, side).unfold(2, side, side).flatten(4).flatten(0, 2).mT for t in (q, k, v)
    )
    return _attend(q, k, v, heads, naive=naive)


def _moved_back(squares: Tensor, grid: Tensor, side: int) -> Tensor:
    tiles = _as_tiles(torch.unflatten(squares, 1, (side, side)), *grid.shape[1:3])
    return _as_grid(tiles.transpose(2, 3), *grid.shape[1:3])


def _attention_overflowing(q: Tensor, k: Tensor, v: Tensor, heads: int, side: int) -> Tensor:
    return _moved_back(_attend_by_square(q, k, v, heads, side, naive=True), q, side)


def _attention_in_strips(q: Tensor, k: Tensor, v: Tensor, heads: int, side: int) -> Tensor:
    shape = q.shape
    q, k, v = (t.reshape(-1, side * side, shape[-1]) for t in (q, k, v))
    return _attend(q, k, v, heads).reshape(shape)


def _attention_scaled_by_all_features(
    q: Tensor, k: Tensor, v: Tensor, heads: int, side: int
) -> Tensor:
    return _moved_back(_attend_by_square(q / math.sqrt(heads), k, v, heads, side), q, side)


def _attention_by_mask(q: Tensor, k: Tensor, v: Tensor, heads: int, side: int) -> Tensor:
    rows, columns = (torch.arange(size, device=q.device) // side for size in q.shape[1:3])
    square = (rows[:, None] * len(columns) + columns).flatten()
    bias = (square[:, None] == square).to(q.dtype).log()
    return _attend(q.flatten(1, 2), k.flatten(1, 2), v.flatten(1, 2), heads, bias).reshape(q.shape)


window_attention = Exercise(
    id="window_attention",
    minutes=60,
    oracle=_window_attention,
    cases=_window_attention_cases,
    contract=[
        Budget(
            _window_budget,
            "20 × the bytes of `q` + 10 × the bytes of the scores that are needed, which are "
            "`B * H * W * heads * side ** 2` numbers",
        ),
        Peak(
            1_000_000,
            "float32 grids of `(1, 32, 32, 2)` with one head and a `side` of 2",
            lambda draw: (*(draw.numbers(1, 32, 32, 2) for _ in range(3)), 1, 2),
        ),
    ],
    points=4,
    difficulty="expert",
    section=CAPSTONE,
    hints=[
        "Tokens must not mix across samples, squares or heads. Make all of those batch axes.",
        "Cut to (B, rows, side, columns, side, heads, d). Then move and merge to "
        "(B·rows·columns·heads, side², d), in one helper for `q`, `k` and `v`.",
        "Attend with two matrix products. Then cut the result into the seven axes in their moved "
        "order, apply the inverse permutation, and `reshape` to the shape of `q`.",
    ],
    mistakes=[
        Mistake(
            "strips-not-squares",
            "values",
            _attention_in_strips,
            "Without a move, a window is side² consecutive tokens of the reading order: a strip, "
            "not a square.",
        ),
        Mistake(
            "not-moved-back",
            "values",
            lambda q, k, v, heads, side: _attend_by_square(q, k, v, heads, side).reshape(q.shape),
            "The outputs are right, but they are still listed square by square. Undo the move "
            "before the last merge.",
        ),
        Mistake(
            "scaled-by-all-features",
            "values",
            _attention_scaled_by_all_features,
            "The scores are divided by the root of one head's `d`, not of `D`.",
        ),
        Mistake(
            "every-pair-scored",
            "budget",
            _attention_by_mask,
            "A mask over every pair of tokens grows with the square of their number. Make the "
            "squares a batch axis, and no mask is needed.",
        ),
        Mistake(
            "maximum-not-subtracted",
            "values",
            _attention_overflowing,
            OVERFLOWS,
            calls=synonyms.EXPONENTIAL,
        ),
    ],
)

predict_view_gradient = Prediction(
    id="predict_view_gradient",
    code="""
        x = torch.zeros(2, 3, requires_grad=True)
        y = x.t()[1:]
        loss = (y * torch.tensor([[1, 2], [3, 4]])).sum() + 10 * x[0].sum()
        loss.backward()
    """,
    ask="x.grad.tolist()",
    section=GRADIENTS,
    hints=[
        "Which element of `x` is `y[0, 1]`? Its weight is that element's gradient.",
        "An element that both sums read gets both gradients, and one that neither reads gets 0.",
    ],
    mistakes=[
        Guess(
            "transpose-ignored",
            [[10, 11, 12], [0, 3, 4]],
            "A row of `y` is a column of `x`, and the weights go back the same way.",
        ),
        Guess(
            "overwritten",
            [[10, 10, 10], [0, 2, 4]],
            "Gradients that reach one slot by two ways are added up.",
        ),
    ],
)

predict_versions = Prediction(
    id="predict_versions",
    code="""
        a = torch.zeros(2, 3)
        b, c, d = a[0], a.detach(), a.t().reshape(6)
        a[1] = 5
        b += 1
        c.mul_(2)
        d += 1
        a.data.zero_()
    """,
    ask="a._version, b._version, c._version, d._version",
    section=VERSIONS,
    hints=[
        "First decide which of the four share a counter. Is `d` a view?",
        "Each write adds 1 to the counter of the tensor that it goes through. Which has `.data`?",
    ],
    mistakes=[
        Guess("each-its-own", (1, 1, 1, 1), "Views and `detach()` share their base's counter."),
        Guess("data-counted", (4, 4, 4, 1), "One of these writes bypasses the version counter."),
        Guess("reshape-is-a-view", (4, 4, 4, 4), "Can a transpose be flattened without a copy?"),
    ],
)

predict_backward = Prediction(
    id="predict_backward",
    code="""
        def outcome(loss_of):
            h = torch.ones(4, requires_grad=True) + 1
            loss = loss_of(h).sum()
            h[3] = 0
            try:
                loss.backward()
            except RuntimeError:
                return "raises"
            return "fine"


        outcomes = [
            outcome(lambda h: h + h),
            outcome(lambda h: h[:2] * h[:2]),
            outcome(lambda h: h[[2, 3]] * h[[2, 3]]),
            outcome(lambda h: h.exp()),
            outcome(lambda h: h.exp() * h.detach()),
        ]
    """,
    ask="outcomes",
    difficulty="hard",
    section=VERSIONS,
    hints=[
        "For each loss, write down the tensors that its derivative needs.",
        "It raises if one of those shares a counter with `h`. Which slots it covers is no matter.",
    ],
    mistakes=[
        Guess(
            "overlap-decides",
            ["fine", "fine", "fine", "fine", "raises"],
            "The counter does not know which slots were written.",
        ),
        Guess(
            "detach-is-safe",
            ["fine", "raises", "fine", "fine", "fine"],
            "A product saves each factor for the other's gradient, and `detach()` copies nothing.",
        ),
    ],
)

predict_conversion = Prediction(
    id="predict_conversion",
    code="""
        row = torch.zeros(6)[::2]
        a = row.expand(50, 3).to(torch.float64)
        b = row.to(torch.float64).expand(50, 3)
    """,
    ask="a.stride(), a.untyped_storage().nbytes(), b.stride(), b.untyped_storage().nbytes()",
    section=GPU,
    hints=[
        "A copy has a slot for each element of the tensor that it copies, and no gaps.",
        "How many elements does each conversion see? A float64 takes 8 bytes.",
    ],
    mistakes=[
        Guess("stride-zero-survives", ((0, 1), 24, (0, 1), 24), "A copy has no stride of 0."),
        Guess("gaps-survive", ((3, 1), 1200, (0, 2), 48), "A copy leaves the gaps behind."),
    ],
)

EXERCISES = (
    predict_view_gradient,
    last_logits,
    lines_touched,
    predict_versions,
    ban_padding,
    carve_buffer,
    predict_backward,
    rotate_pairs,
    predict_conversion,
    raw_bytes,
    join_windows,
    vit_input,
    window_attention,
)
