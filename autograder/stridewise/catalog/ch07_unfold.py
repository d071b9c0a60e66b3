"""Exercises of chapter 7: unfold."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from stridewise.catalog import synonyms
from stridewise.catalog.edge_cases import irregular, once_in_float64, strided
from stridewise.catalog.softmax import LARGEST_SCORE, OVERFLOWS, naive_softmax, softmax
from stridewise.checking import (
    Arguments,
    Budget,
    Draw,
    Exact,
    Exercise,
    Grid,
    Guess,
    Input,
    Mistake,
    Peak,
    Prediction,
    Pure,
    View,
)
from stridewise.checking.define.cases import Buffer

WINDOWS = "07_unfold#windows"
COUNTING = "07_unfold#counting"
TRAILING = "07_unfold#trailing"
MATERIALISING = "07_unfold#materialising"
FRAMES = "07_unfold#frames"
PATCHES = "07_unfold#patches"
ATTENTION = "07_unfold#attention"


def _starts(length: int, size: int, step: int) -> list[int]:
    return [start for start in range(0, length, step) if start + size <= length]


def _window_sizes(draw: Draw, count: int) -> tuple[int, int, int]:
    """A length, size and step that give `count` windows: overlapping, touching and with gaps."""
    size, step, tail = draw.turn(
        (3, 2, 0), (3, 2, 1), (2, 1, 0), (2, 3, 2), (3, 3, 0), (1, 2, 0), (4, 3, 1)
    )
    return (count - 1) * step + size + tail, size, step


# Lengths, sizes and steps at which an answer may take a shortcut.
_SPECIAL_WINDOWS = (
    (7, 3, 3),  # Windows that touch, with a tail.
    (6, 3, 3),  # The same without a tail.
    (5, 3, 3),  # The same with only one window.
    (4, 1, 1),  # Every element is a window.
    (6, 1, 3),  # Single elements with gaps.
    (7, 2, 5),  # Wide gaps, and the last window ends on the last element.
    (3, 3, 3),  # The whole axis is the window.
    (3, 2, 9),  # The step is longer than the axis.
    (9, 4, 2),  # The step divides the size, and there is a tail.
    (1, 1, 1),
)


def _window_count(length: int, size: int, step: int) -> tuple[int, int]:
    starts = _starts(length, size, step)
    return len(starts), length - (starts[-1] + size)


def _window_count_cases(draw: Draw) -> Arguments:
    yield _window_sizes(draw, *draw.sizes(1))
    if draw.once:
        yield from [(5, 5, 1), (5, 2, 9), (1, 1, 1), (1600, 400, 160), (1680, 400, 160)]
        for length in range(6, 0, -1):
            yield from itertools.product([length], range(length, 0, -1), range(1, length + 2))
        # Long windows that fit exactly, and that miss by one. In floats, 49 * (1 / 49) is below 1.
        for (size, step), tail in itertools.product(((300, 49), (257, 257), (2, 999_999)), (0, -1)):
            for steps in (1, 10):
                yield size + steps * step + tail, size, step


def _tail_from_the_next_start(length: int, size: int, step: int) -> tuple[int, int]:
    count = (length - size) // step + 1
    return count, length - count * step


window_count = Exercise(
    id="window_count",
    oracle=_window_count,
    cases=_window_count_cases,
    contract=[Pure()],
    difficulty="warm-up",
    section=COUNTING,
    hints=[
        "Place the first window. How much room is left for it to slide into?",
        "There are `length - size` elements to spare, and each further window uses up `step`.",
        "Divide the spare elements by `step`. The quotient counts the windows after the first, "
        "and the remainder is the tail.",
    ],
    mistakes=[
        Mistake(
            "first-window-forgotten",
            "values",
            lambda length, size, step: divmod(length - size, step),
            "That counts the steps. There is one more window than steps.",
        ),
        Mistake(
            "tail-of-the-length",
            "values",
            lambda length, size, step: ((length - size) // step + 1, length % step),
            "The windows end at `size`, `size + step` and so on, not at multiples of `step`.",
        ),
        Mistake(
            "tail-from-the-next-start",
            "values",
            _tail_from_the_next_start,
            "`count * step` is where one more window would start. The tail begins where the last "
            "window ends, and the two differ unless `size` equals `step`.",
        ),
        Mistake(
            "rounded-up",
            "values",
            lambda length, size, step: (-((size - length) // step) + 1, (length - size) % step),
            "Rounding up counts a last window that does not fit. `unfold` drops that one.",
        ),
    ],
)


def _windows(x: Grid, size: int, step: int) -> Grid:
    starts = _starts(x.shape[-1], size, step)
    return Grid.of([*x.shape[:-1], len(starts), size], lambda *i: x[*i[:-2], starts[i[-2]] + i[-1]])


def _windows_cases(draw: Draw) -> Arguments:
    *batch, count = draw.sizes(draw.turn(2, 1, 3, 1, 2, 2))
    length, size, step = _window_sizes(draw, count)
    yield draw.tensor(*batch, length), size, step
    if draw.once:
        yield draw.tensor(2, 4), 4, 1
        yield draw.tensor(5), 2, 9
        yield draw.tensor(2, 1, 2, 5), 3, 1
        for length, size, step in _SPECIAL_WINDOWS:
            yield draw.tensor(2, length), size, step
            yield strided(draw).tensor(2, 3, length), size, step
        yield strided(draw).tensor(2, 1, 2, 1, 5), 3, 2


windows = Exercise(
    id="windows",
    oracle=_windows,
    cases=_windows_cases,
    contract=[View()],
    difficulty="warm-up",
    section=WINDOWS,
    hints=[
        "One method of a tensor does exactly this, for the axis that you name.",
        "You do not know how many axes come first, so count from the end.",
        "`unfold` takes the axis, then the size of a window, then the step.",
    ],
    mistakes=[
        Mistake(
            "first-axis",
            "shape",
            lambda x, size, step: x.unfold(0, size, step),
            "Axis 0 is the last axis of a 1-D tensor only. Count from the end.",
        ),
        Mistake(
            "stacked",
            "view",
            lambda x, size, step: torch.stack(x.unfold(-1, size, step).unbind(-2), -2),
            "Each window is a view, but `stack` copies them. They are evenly spaced, so one "
            "stride reaches them all.",
        ),
        Mistake(
            "needless-contiguous",
            "view",
            lambda x, size, step: x.contiguous().unfold(-1, size, step),
            "`unfold` multiplies whatever stride it finds, so it needs no `contiguous()`.",
        ),
    ],
)


def _next_token_pairs(tokens: Grid, context: int, step: int) -> tuple[Grid, Grid]:
    starts = _starts(tokens.shape[0], context + 1, step)
    shape = len(starts), context
    return (
        Grid.of(shape, lambda n, j: tokens[starts[n] + j]),
        Grid.of(shape, lambda n, j: tokens[starts[n] + j + 1]),
    )


def _next_token_pairs_cases(draw: Draw) -> Arguments:
    length, context, step = _window_sizes(draw, *draw.sizes(1))
    yield draw.tensor(length + 1, dtype="int64"), context, step
    if draw.once:
        yield draw.tensor(9, dtype="int64"), 3, 3
        # These are cut from a longer text, so that a more typical input is reported before them.
        text, stepped = draw.tensor(20, dtype="int64"), strided(draw).tensor(20, dtype="int64")
        for length, context, step in _SPECIAL_WINDOWS:
            yield stepped.then(f"[:{length + 1}]"), context, step
            if context < length:
                yield text.then(f"[:{length}]"), context, step


def _pairs_from_neighbours(tokens: Tensor, context: int, step: int) -> tuple[Tensor, Tensor]:
    rows = tokens.unfold(0, context, step)
    return rows[:-1], rows[1:]


def _pairs_by_roll(tokens: Tensor, context: int, step: int) -> tuple[Tensor, Tensor]:
    return tokens[:-1].unfold(0, context, step), tokens.roll(-1)[:-1].unfold(0, context, step)


next_token_pairs = Exercise(
    id="next_token_pairs",
    oracle=_next_token_pairs,
    cases=_next_token_pairs_cases,
    contract=[View()],
    points=2,
    section=COUNTING,
    hints=[
        "How many tokens does one example use, its input and its target together?",
        "An input and its target overlap in all but one token. Both are slices of one window.",
        "Take windows of `context + 1` tokens. Drop the last column for the inputs, and the "
        "first for the targets.",
    ],
    mistakes=[
        Mistake(
            "input-without-a-target",
            "shape",
            lambda tokens, context, step: (
                tokens.unfold(0, context, step),
                tokens[1:].unfold(0, context, step),
            ),
            "When a window ends on the very last token, it has no target. Then there is one more "
            "input than there are targets.",
        ),
        Mistake(
            "next-window",
            "shape",
            _pairs_from_neighbours,
            "The next window starts `step` tokens later. A target starts one token later.",
        ),
        Mistake(
            "rolled",
            "view",
            _pairs_by_roll,
            "`roll` copies every token. A slice shifts them by moving the offset.",
        ),
    ],
)


def _token_windows(x: Grid, size: int) -> Grid:
    batch, tokens, features = x.shape
    return Grid.of([batch, tokens - size + 1, size, features], lambda b, n, j, d: x[b, n + j, d])


def _token_windows_cases(draw: Draw) -> Arguments:
    batch, count, features = draw.sizes(3)
    size = draw.turn(2, 2, 3, 2, 3, 1)
    yield draw.tensor(batch, count + size - 1, features), size
    if draw.once:
        for batch, features, size in itertools.product((1, 2), (1, 5), (1, 5)):
            yield strided(draw).tensor(batch, 5, features), size
        yield draw.tensor(2, 7, 2), 5


token_windows = Exercise(
    id="token_windows",
    oracle=_token_windows,
    cases=_token_windows_cases,
    contract=[View()],
    points=2,
    section=TRAILING,
    hints=[
        "Write down the shape of `x.unfold(1, size, 1)`. Where did the window axis go?",
        "It is (B, count, D, size). Two axes have to change places, and `reshape` moves nothing.",
        "Replace the `reshape` by a transpose of the last two axes.",
    ],
    mistakes=[
        Mistake(
            "regrouped",
            "values",
            lambda x, size: x.unfold(1, size, 1).reshape(x.shape[0], -1, size, x.shape[2]),
            "`unfold` puts the window axis after the features. `reshape` keeps that reading "
            "order, so each 'token' is a mixture of several.",
            calls=synonyms.REGROUPING,
        ),
        Mistake(
            "window-axis-left-last",
            "shape",
            lambda x, size: x.unfold(1, size, 1),
            "`unfold` appends the window axis at the end, whichever axis it slides along.",
            calls=["unfold"],
        ),
        Mistake(
            "flattened-first",
            "view",
            lambda x, size: (
                x.flatten(1).unfold(1, size * x.shape[2], x.shape[2]).unflatten(2, (size, -1))
            ),
            "Merging tokens and features is free only if the tokens follow each other in memory.",
        ),
    ],
)


def _moving_average(x: Grid, size: int, step: int) -> Grid:
    starts = _starts(x.shape[0], size, step)
    return Grid.of([len(starts)], lambda n: sum(x[starts[n] + j] for j in range(size)) / size)


def _moving_average_cases(draw: Draw) -> Arguments:
    length, size, step = _window_sizes(draw, *draw.sizes(1))
    yield draw.numbers(length), size, step
    # Only wide windows on a long signal outweigh the budget when they are materialised.
    yield draw.numbers(48), 24, draw.turn(1, 1, 2, 1, 5)
    if draw.once:
        yield draw.numbers(4), 4, 1
        yield draw.numbers(5), 2, 9
        yield draw.numbers(160), 80, 1
        # A zero counts towards the mean like any other sample.
        yield draw.given([0.0, 0.0, 0.0, 0.3, -0.1, 0.0, 0.7], "float64"), 3, 1
        yield draw.numbers(264), 260, 2
    if once_in_float64(draw):
        for length, size, step in _SPECIAL_WINDOWS:
            yield strided(draw).numbers(length), size, step


def _average_by_kernel(x: Tensor, size: int, step: int) -> Tensor:
    return x.unfold(0, size, step) @ torch.full((size,), 1 / size, dtype=x.dtype)


def _average_by_loop(x: Tensor, size: int, step: int) -> Tensor:
    return torch.stack([window.mean() for window in x.unfold(0, size, step)])


moving_average = Exercise(
    id="moving_average",
    oracle=_moving_average,
    cases=_moving_average_cases,
    contract=[
        Budget(
            lambda result, x, size, step: 4 * (x.nbytes + result.nbytes),
            "4 × (the bytes of `x` + the bytes of the result)",
        ),
        Peak(
            500_000,
            "2,048 float32 samples with a `size` of 1,024 and a `step` of 1",
            lambda draw: (draw.numbers(2048), 1024, 1),
        ),
    ],
    points=2,
    section=MATERIALISING,
    hints=[
        "The windows are free as long as they stay a view. Which operations read a view as it is?",
        "An elementwise operation writes one number for each element of each window. A reduction "
        "writes one for each window.",
        "Unfold, then take the mean over the window axis, with nothing in between.",
    ],
    mistakes=[
        Mistake(
            "packed-the-windows",
            "budget",
            lambda x, size, step: x.unfold(0, size, step).contiguous().mean(-1),
            "`contiguous()` gives every element of every window a slot. `mean` does not need that.",
        ),
        Mistake(
            "divided-first",
            "budget",
            lambda x, size, step: (x.unfold(0, size, step) / size).sum(-1),
            "Dividing the windows writes out every one of them. Reduce first, then divide.",
        ),
        Mistake(
            "averaged-across-windows",
            "shape",
            lambda x, size, step: x.unfold(0, size, step).mean(0),
            "Axis 0 counts the windows. The elements of one window lie along the last axis.",
        ),
        Mistake(
            "kernel-without-device",
            "device",
            _average_by_kernel,
            "A tensor made without `device=` is on the CPU, and cannot be combined with one on a "
            "GPU.",
            calls=synonyms.NEW_TENSOR,
        ),
        Mistake("window-loop", "loop", _average_by_loop, "One reduction covers all the windows."),
        Mistake(
            "product-copies-the-windows",
            "peak",
            lambda x, size, step: x.unfold(0, size, step) @ x.new_full((size,), 1 / size),
            "A matrix product cannot read rows that overlap, so its kernel copies every window "
            "first. `sum` and `mean` read float32 windows where they are.",
        ),
    ],
)


def _frame_signal(x: Grid, size: int, hop: int) -> Grid:
    (length,), count = x.shape, 1
    while (count - 1) * hop + size < length:
        count += 1
    return Grid.of([count, size], lambda n, j: x[n * hop + j] if n * hop + j < length else 0)


def _frame_signal_cases(draw: Draw) -> Arguments:
    (count,) = draw.sizes(1)
    size, hop, missing = draw.turn(
        (3, 2, 1), (3, 2, 0), (4, 3, 2), (3, 3, 1), (3, 3, 0), (5, 2, 1), (2, 1, 0), (1, 1, 0)
    )
    yield draw.tensor((count - 1) * hop + size - missing), size, hop
    length, size, hop = draw.turn((2, 5, 2), (4, 4, 2), (1, 6, 1), (3, 4, 4), (5, 4, 3))
    yield draw.tensor(length), size, hop
    if draw.once:
        # Silence at the end of the signal is not padding.
        yield draw.given([0, 0, 0, 0, 5, 6, 7, 0, 0, 0, 0, 0, 0]), 4, 3
        yield draw.tensor(2), 300, 280
    if once_in_float64(draw):
        # Every length up to the first that needs a third frame.
        for size, hop in ((1, 1), (3, 1), (3, 3), (4, 2), (4, 3)):
            for length in range(1, size + hop + 2):
                yield strided(draw).tensor(length, dtype="int64"), size, hop
    if draw.delicate:
        yield irregular(draw, 8), 3, 2


def _frames_without_floor(x: Tensor, size: int, hop: int) -> Tensor:
    return F.pad(x, (0, (size - len(x)) % hop)).unfold(0, size, hop)


def _frames_with_a_spare(x: Tensor, size: int, hop: int) -> Tensor:
    missing = size - len(x) if len(x) < size else hop - (len(x) - size) % hop
    return F.pad(x, (0, missing)).unfold(0, size, hop)


def _frames_rounded_down(x: Tensor, size: int, hop: int) -> Tensor:
    length = max(len(x) - size, 0) // hop * hop + size
    return F.pad(x, (0, length - len(x))).unfold(0, size, hop)


def _frames_with_float_zeros(x: Tensor, size: int, hop: int) -> Tensor:
    zeros = torch.zeros(max(size - len(x), (size - len(x)) % hop), device=x.device)
    return torch.cat([x, zeros]).unfold(0, size, hop)


frame_signal = Exercise(
    id="frame_signal",
    oracle=_frame_signal,
    cases=_frame_signal_cases,
    contract=[Exact()],
    points=2,
    section=FRAMES,
    hints=[
        "First work out the number of frames. Then pad `x` to exactly the length that they span.",
        "One frame covers `size` samples, and each further one covers `hop` more. Round up, and "
        "remember that there is always at least one frame.",
        "With `rest = max(len(x) - size, 0)`, you need `ceil(rest / hop)` hops. Pad to "
        "`hops * hop + size` with `F.pad`, then unfold.",
    ],
    mistakes=[
        Mistake(
            "shorter-than-a-frame",
            "error",
            _frames_without_floor,
            "A signal that is shorter than a frame has to be padded to one whole frame, which can "
            "take more than a hop.",
        ),
        Mistake(
            "spare-frame",
            "shape",
            _frames_with_a_spare,
            "When the frames already end on the last sample, nothing is missing. Padding a whole "
            "hop then adds a frame.",
        ),
        Mistake(
            "rounded-down",
            "shape",
            _frames_rounded_down,
            "These are only the frames that fit, so the last samples are in none. Round up.",
        ),
        Mistake(
            "float-zeros",
            "dtype",
            _frames_with_float_zeros,
            "The integer samples have become floats. A new tensor is float32 unless you name a "
            "dtype; `F.pad` and `x.new_zeros` keep that of `x`.",
            calls=synonyms.NEW_TENSOR,
        ),
    ],
)


def _trailing_max(x: Grid, size: int) -> Grid:
    values, length = x.values, x.shape[-1]
    firsts = [at - min(at % length, size - 1) for at in range(len(values))]
    return Grid(x.shape, [float(max(values[first : at + 1])) for at, first in enumerate(firsts)])


def _trailing_max_cases(draw: Draw) -> Arguments:
    yield draw.numbers(*draw.sizes(draw.turn(2, 1, 2, 3, 2))), draw.turn(2, 3, 2, 9, 3, 1, 4)
    if draw.once:
        yield draw.given([-3.0, -1.0, -4.0, -5.0, -6.0, -2.0], "float32"), 3
        yield draw.given([-1e30, -2e30], "float32"), 2
        yield draw.given([-1e300, -2e300], "float64"), 2
        # A shift by the smallest value would round the small ones, or overflow.
        yield draw.given([-1e308, 1e-300, 2e-300, -1.0, 0.0, 1e308], "float64"), 2
        yield draw.given([[-3e38, -3.4e38], [3.4e38, 1.0]], "float32"), 2
        # Where the values fall, a window that is one too long or too short changes the result.
        for size in range(1, 7):
            yield strided(draw).given([[4, 3, 2, 1, 0], [-5, -1, -2, -2, -4]], "float32"), size
        yield Input.over(Buffer("torch.arange(260., 0., -1.)", "float32"), ""), 258
    if once_in_float64(draw):
        for shape, size in (((2, 3, 2, 3), 2), ((2, 1, 2, 1, 3), 2), ((2, 3), 1), ((2, 3), 4)):
            yield strided(draw).numbers(*shape), size
    if draw.delicate and draw.variant.dtype == "float64":
        yield irregular(draw, 2, 7), 2


def _max_with_padding(x: Tensor, size: int, sides: tuple[int, int], value: float) -> Tensor:
    return F.pad(x, sides, value=value).unfold(-1, size, 1).amax(-1)


trailing_max = Exercise(
    id="trailing_max",
    oracle=_trailing_max,
    cases=_trailing_max_cases,
    contract=[Exact()],
    points=2,
    section=ATTENTION,
    hints=[
        "`unfold` gives `L - size + 1` windows and you need `L`. Which end is short of them?",
        "Pad the front by `size - 1`, with a value that can never be the largest.",
        '`F.pad(x, (size - 1, 0), value=float("-inf"))`, then unfold and reduce with `amax`.',
    ],
    mistakes=[
        Mistake(
            "padded-with-zeros",
            "values",
            lambda x, size: _max_with_padding(x, size, (size - 1, 0), 0),
            "The padding takes part in the maximum, and 0 beats every negative number.",
        ),
        Mistake(
            "looks-ahead",
            "values",
            lambda x, size: _max_with_padding(x, size, (0, size - 1), -math.inf),
            "With the padding at the back, window `t` starts at `t` and sees the future. It "
            "should end at `t`.",
        ),
        Mistake(
            "one-window-too-many",
            "shape",
            lambda x, size: _max_with_padding(x, size, (size, 0), -math.inf),
            "The first window ends on the first element, so `size - 1` of padding is enough.",
        ),
        Mistake(
            "padded-with-a-finite-number",
            "values",
            lambda x, size: _max_with_padding(
                x, size, (size - 1, 0), torch.finfo(torch.float32).min
            ),
            "A float64 can be far below the smallest float32, and then the padding wins. Minus "
            "infinity never does.",
        ),
    ],
)


def _patchify(img: Grid, p: int) -> Grid:
    batch, channels, height, width = img.shape
    corners = [(top, left) for top in _starts(height, p, p) for left in _starts(width, p, p)]
    return Grid.of(
        [batch, len(corners), channels, p, p],
        lambda b, n, c, i, j: img[b, c, corners[n][0] + i, corners[n][1] + j],
    )


def _patchify_cases(draw: Draw) -> Arguments:
    # Halved, to keep a case of six axes small.
    batch, channels, rows, columns = (size // 2 + 1 for size in draw.sizes(4))
    p, spare_rows, spare_columns, more_columns = draw.turn(
        (2, 0, 0, 1), (2, 1, 0, 0), (2, 0, 0, 0), (1, 0, 0, 1), (2, 1, 1, 0), (3, 0, 2, 0)
    )
    height, width = rows * p + spare_rows, (columns + more_columns) * p + spare_columns
    dtype = "float64" if draw.variant.dtype == "float64" else "float32"
    yield draw.tensor(batch, channels, height, width, dtype=dtype), p
    if once_in_float64(draw):
        # Each axis holds one patch or two, with or without a remainder.
        for height, width in itertools.product((2, 3, 4, 5), repeat=2):
            yield (draw if height < width else strided(draw)).tensor(1, 2, height, width), 2
        for height, width, p in ((1, 1, 1), (2, 3, 1), (3, 3, 3), (5, 9, 4)):
            yield strided(draw).tensor(2, 2, height, width), p
    if draw.delicate and draw.variant.dtype == "float64":
        yield irregular(draw, 1, 2, 2, 4), 2


def _patches_in_order(img: Tensor, p: int, *order: int) -> Tensor:
    tiles = img.unfold(2, p, p).unfold(3, p, p).permute(order)
    return tiles.reshape(img.shape[0], -1, img.shape[1], p, p)


def _patches_by_cutting(img: Tensor, p: int) -> Tensor:
    tiles = torch.unflatten(torch.unflatten(img, 3, (-1, p)), 2, (-1, p))
    return tiles.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)


patchify = Exercise(
    id="patchify",
    oracle=_patchify,
    cases=_patchify_cases,
    contract=[Exact()],
    points=3,
    difficulty="hard",
    section=PATCHES,
    hints=[
        "Unfold the rows, then the columns, and name all six axes of what you get.",
        "They are (B, C, patch row, patch column, i, j). The channels are on the wrong side of "
        "the two axes that you want to merge.",
        "Permute to (B, patch row, patch column, C, i, j), then `flatten` axes 1 and 2.",
    ],
    mistakes=[
        Mistake(
            "no-permute",
            "values",
            lambda img, p: _patches_in_order(img, p, 0, 1, 2, 3, 4, 5),
            "After two unfolds the channels come before the patches. `reshape` cannot move them, "
            "so a patch's 'channels' are neighbouring patches of one channel.",
        ),
        Mistake(
            "column-by-column",
            "values",
            lambda img, p: _patches_in_order(img, p, 0, 3, 2, 1, 4, 5),
            "The patches are whole, but they run down the columns. Swapping the channels with the "
            "patch column also puts that before the patch row.",
        ),
        Mistake(
            "transposed-patches",
            "values",
            lambda img, p: _patches_in_order(img, p, 0, 2, 3, 1, 5, 4),
            "Each patch is transposed. Window axes are appended in the order of the unfolds, so "
            "unfold the rows first.",
        ),
        Mistake(
            "remainder-kept",
            "error",
            _patches_by_cutting,
            "Cutting an axis needs an exact fit. Trim the remainder, or let `unfold` drop it.",
        ),
    ],
)


def _local_attention(q: Grid, k: Grid, v: Grid, radius: int) -> Grid:
    batch, tokens, features = q.shape
    out = Grid.zeros(q.shape)
    for b in range(batch):
        for t in range(tokens):
            near = range(max(t - radius, 0), min(t + radius + 1, tokens))
            scores = [sum(q[b, t, d] * k[b, s, d] for d in range(features)) for s in near]
            weights = dict(zip(near, softmax([x / features**0.5 for x in scores]), strict=True))
            for d in range(features):
                out[b, t, d] = sum(weights[s] * v[b, s, d] for s in near)
    return out


def _quartered(x: Input) -> Input:
    return Input.over(Buffer(f"{x.buffer.code}.div(4)", x.buffer.dtype), x.expression)


def _attention_inputs(draw: Draw, *shape: int) -> tuple[Input, Input, Input]:
    # With large scores, one key would take all the weight and hide a wrong mask or scale.
    return _quartered(draw.numbers(*shape)), _quartered(draw.numbers(*shape)), draw.numbers(*shape)


def _local_attention_cases(draw: Draw) -> Arguments:
    batch, features, tokens = draw.sizes(3)
    yield *_attention_inputs(draw, batch, tokens, features), draw.turn(1, 2, 1, 1, 2, 0, 8)
    if draw.once:
        yield *_attention_inputs(draw, 2, 80, 2), 1
        # Long enough that even one (T, T) matrix of bools is over the budget.
        yield *_attention_inputs(draw, 1, 420, 1), 1
        # The lowest scores beside the padding, and the highest in between. The last keys, which
        # a `roll` brings round to the first query, would outscore that one's own.
        top = LARGEST_SCORE / 8
        columns = (
            [-8.0, 8.0, -8.0, 8.0, 8.0],
            [top, top - 0.125, top - 0.25, -top, 0.125 - top],
            [1.0, 2.0, 4.0, 8.0, 16.0],
        )
        for radius in (1, 5):
            yield *(draw.given([[[x] for x in column]], "float64") for column in columns), radius
        # A real token may be all zeros, like the padding.
        rows = ([0.5, 0.0, -1.0], [0.0, 0.7, 0.0], [3.0, 0.0, -0.1])
        yield *(draw.given([[[x] * 3 for x in row]], "float64") for row in rows), 1
    if once_in_float64(draw):
        # With a radius of 2 the first query just misses the last key, and with 3 it reaches it.
        for radius in (0, 2, 3, 4):
            yield *_attention_inputs(strided(draw), 2, 4, 2), radius


def _neighbours(x: Tensor, radius: int) -> Tensor:
    return F.pad(x, (0, 0, radius, radius)).unfold(1, 2 * radius + 1, 1)


def _scores(q: Tensor, k: Tensor, radius: int) -> Tensor:
    return (q[..., None] * _neighbours(k, radius)).sum(2) / math.sqrt(q.shape[2])


def _real(q: Tensor, radius: int) -> Tensor:
    return _neighbours(q.new_ones(1, q.shape[1], 1), radius)[:, :, 0]


def _mixed(weights: Tensor, v: Tensor, radius: int) -> Tensor:
    return (weights[:, :, None] * _neighbours(v, radius)).sum(3)


def _attention_masked_late(q: Tensor, k: Tensor, v: Tensor, radius: int) -> Tensor:
    return _mixed(_scores(q, k, radius).softmax(-1) * _real(q, radius), v, radius)


def _attention_unscaled(q: Tensor, k: Tensor, v: Tensor, radius: int) -> Tensor:
    scores = _scores(q, k, radius) * math.sqrt(q.shape[2]) + _real(q, radius).log()
    return _mixed(scores.softmax(-1), v, radius)


def _attention_dense(q: Tensor, k: Tensor, v: Tensor, radius: int) -> Tensor:
    position = torch.arange(q.shape[1], device=q.device)
    far = (position[:, None] - position).abs() > radius
    return (q @ k.mT / math.sqrt(q.shape[2])).masked_fill(far, -math.inf).softmax(-1) @ v


def _attention_masked_weakly(q: Tensor, k: Tensor, v: Tensor, radius: int) -> Tensor:
    scores = _scores(q, k, radius).masked_fill(_real(q, radius) == 0, -100)
    return _mixed(scores.softmax(-1), v, radius)


def _attention_overflowing(q: Tensor, k: Tensor, v: Tensor, radius: int) -> Tensor:
    return _mixed(naive_softmax(_scores(q, k, radius) + _real(q, radius).log()), v, radius)


local_attention = Exercise(
    id="local_attention",
    oracle=_local_attention,
    cases=_local_attention_cases,
    contract=[
        Budget(
            lambda result, q, k, v, radius: 32 * (2 * radius + 1) * q.nbytes + 4096,
            "32 × (2 × `radius` + 1) × the bytes of `q`, plus 4,096 bytes",
        ),
        Peak(
            1_200_000,
            "float32 inputs of `(1, 1024, 1)` with a `radius` of 1",
            lambda draw: (*_attention_inputs(draw, 1, 1024, 1), 1),
        ),
    ],
    points=4,
    difficulty="expert",
    section=ATTENTION,
    hints=[
        "Pad the token axis of `k` and `v` by `radius` at both ends, and unfold it. Every query "
        "then has a window of its own, and the scores have shape (B, T, 2 * radius + 1).",
        "The padding is not real tokens. Pad and unfold a row of `True` in the same way to see "
        "which scores are real, and set the others to -inf before the softmax.",
        "The windows are (B, T, D, W). The scores are `q[:, :, None] @ keys` over the square "
        "root of D, and the output is `values @ weights[..., None]`. Each product leaves an axis "
        "of size 1 to remove.",
    ],
    mistakes=[
        Mistake(
            "finite-mask",
            "values",
            _attention_masked_weakly,
            "The real scores are far below zero here, and the padding has outscored them. Only "
            "-inf is below every score.",
        ),
        Mistake(
            "padding-gets-weight",
            "values",
            _attention_masked_late,
            "A padded key scores 0, and the softmax gives it weight that the real keys then lack. "
            "Set its score to -inf before the softmax; zeroing it afterwards is too late.",
        ),
        Mistake(
            "unscaled",
            "values",
            _attention_unscaled,
            "The scores have to be divided by the square root of D.",
        ),
        Mistake(
            "dense",
            "budget",
            _attention_dense,
            "This scores every pair of tokens and then throws most of them away. Compute only the "
            "`2 * radius + 1` scores that each query needs.",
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

predict_unfold = Prediction(
    id="predict_unfold",
    code="""
        x = torch.arange(44).view(11, 4)
        y = x[1:].unfold(0, 5, 2)
    """,
    ask="y.shape, y.stride(), y.storage_offset()",
    section=TRAILING,
    hints=[
        "The unfolded axis stays where it is and counts windows. The new axis goes to the end.",
        "The next window is `step` rows on. The next element of a window is one row on.",
    ],
    mistakes=[
        Guess(
            "window-axis-in-place",
            ((3, 5, 4), (8, 4, 1), 4),
            "The window axis does not follow the axis that it came from. It comes last.",
        ),
        Guess(
            "slice-forgotten",
            ((4, 4, 5), (8, 1, 4), 0),
            "The slice comes first. It leaves ten rows, and moves the offset.",
        ),
    ],
)

predict_window_limits = Prediction(
    id="predict_window_limits",
    code="""
        def count(size, step):
            try:
                return len(torch.arange(10).unfold(0, size, step))
            except RuntimeError:
                return "raises"


        counts = [count(4, 4), count(10, 3), count(11, 1), count(2, 20), count(1, 3)]
    """,
    ask="counts",
    difficulty="warm-up",
    section=COUNTING,
    hints=[
        "Ask first whether one window fits. Then ask how many steps it can take.",
        "A step that is too long only means that there is no second window.",
    ],
    mistakes=[
        Guess("no-windows", [2, 1, 0, 1, 4], "`unfold` never returns zero windows."),
        Guess(
            "tail-kept", [3, 1, "raises", 1, 4], "`split` keeps a short tail. `unfold` does not."
        ),
    ],
)

predict_window_copies = Prediction(
    id="predict_window_copies",
    code="""
        x = torch.arange(12.0)
        a = x.unfold(0, 4, 2).reshape(-1)
        b = x.unfold(0, 4, 4).contiguous()
        c = x.unfold(0, 2, 4).contiguous()
        d = x.unfold(0, 4, 2).t()[1:]
        e = x.unfold(0, 5, 5).reshape(-1)
    """,
    ask="[sharing(x, y) for y in (a, b, c, d, e)]",
    difficulty="hard",
    section=MATERIALISING,
    hints=[
        "Each set of windows has strides (step, 1). Write down its shape too.",
        "Two axes merge when the outer stride is the inner size times the inner stride.",
    ],
    mistakes=[
        Guess(
            "contiguous-always-copies",
            ["copy", "copy", "copy", "view", "view"],
            "`contiguous()` copies only what is not contiguous already.",
        ),
        Guess(
            "tail-forces-a-copy",
            ["copy", "view", "copy", "view", "copy"],
            "A dropped tail lies after the last window. It leaves no gap between two of them.",
        ),
    ],
)

predict_two_unfolds = Prediction(
    id="predict_two_unfolds",
    code="""
        img = torch.zeros(3, 8, 10)
        y = img.unfold(1, 4, 2).unfold(2, 3, 2)
    """,
    ask="y.shape, y.stride()",
    difficulty="hard",
    section=PATCHES,
    hints=[
        "Take one unfold at a time. After the first, axis 2 is still the columns.",
        "Each unfold multiplies its axis's stride by the step, and appends the old stride.",
    ],
    mistakes=[
        Guess(
            "window-axes-in-place",
            ((3, 3, 4, 4, 3), (80, 20, 10, 2, 1)),
            "Both window axes go to the end, in the order of the unfolds.",
        ),
        Guess(
            "packed-strides",
            ((3, 3, 4, 4, 3), (144, 48, 12, 3, 1)),
            "Those would be the strides of a copy. The patches still step through `img`.",
        ),
    ],
)

EXERCISES = (
    window_count,
    predict_window_limits,
    windows,
    next_token_pairs,
    predict_unfold,
    token_windows,
    predict_window_copies,
    moving_average,
    frame_signal,
    trailing_max,
    predict_two_unfolds,
    patchify,
    local_attention,
)
