"""Exercises of chapter 12: products and attention."""

import itertools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stridewise.catalog.matrices import (
    Rows,
    dot,
    large_mask,
    many_ids,
    matrices_of,
    product,
    random_ids,
    rows_of,
    with_several_ones,
)
from stridewise.catalog.softmax import LARGE_KEY, LARGE_QUERY, led_by, softmax, surprise
from stridewise.checking import (
    Arguments,
    Draw,
    Exercise,
    Grid,
    Guess,
    Input,
    Lazy,
    Mistake,
    Peak,
    Prediction,
)
from stridewise.checking.define.draw import LONG_AXIS

BATCHES = "12_products_and_attention#batches"
EINSUM = "12_products_and_attention#einsum"
ORDER = "12_products_and_attention#order"
EINOPS = "12_products_and_attention#einops"
FUSED = "12_products_and_attention#fused"
CACHE = "12_products_and_attention#cache"

_ALL_SCORES = (
    "The scores of all queries for all keys were stored at once. The fused kernel of "
    "`F.scaled_dot_product_attention` avoids that."
)


# On the CPU, the fused kernel misreads a float32 mask for float64 queries once the keys fill a
# vector register. With so few keys, the verdict on such a mask does not depend on the processor.
_MOST_KEYS_IN_FLOAT64 = 3
# The largest number that `ring_attention` may find in a slot that was never written.
_LARGEST_STALE = 1e20
# With a large query, these keys give the lowest and the highest scores within one softmax.
_FAR_APART = [-LARGE_KEY, LARGE_KEY, LARGE_KEY]


def _grid(shape: Sequence[int], rows: Rows) -> Grid:
    return Grid(shape, itertools.chain(*rows))


def _attended(
    query: list[float], keys: Rows, values: Rows, bias: Sequence[float] = ()
) -> list[float]:
    scores = [dot(query, key) / math.sqrt(len(query)) for key in keys]
    biased = [sum(pair) for pair in itertools.zip_longest(scores, bias, fillvalue=0)]
    return product([softmax(biased)], values)[0]


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | int = 0) -> Tensor:
    """Queries in rows, with every score written out."""
    return (q @ k.mT / math.sqrt(q.shape[-1]) + bias).softmax(-1) @ v


def _quadratic_forms(x: Grid, matrix: Grid) -> Grid:
    rows = rows_of(x)
    return Grid(x.shape[:1], map(dot, product(rows, rows_of(matrix)), rows))


def _quadratic_forms_cases(draw: Draw) -> Arguments:
    count, features = draw.sizes(2)
    yield draw.numbers(count, features), draw.numbers(features, features)
    if draw.once:
        for matrix in ([[1.0, 0.0], [0.0, 1.0]], [[2.0, -1.0], [-1.0, 3.0]]):
            yield draw.numbers(3, 2), draw.given(matrix, "float32")
        yield (draw.numbers(3, 3),) * 2
        yield draw.numbers(LONG_AXIS, 1), draw.numbers(1, 1)
        yield draw.numbers(2, 37, dtype="float64"), draw.numbers(37, 37, dtype="float64")


quadratic_forms = Exercise(
    id="quadratic_forms",
    oracle=_quadratic_forms,
    cases=_quadratic_forms_cases,
    contract=[
        Peak(
            250_000,
            "a float32 `x` of `(400, 32)`",
            lambda draw: (draw.numbers(400, 32), draw.numbers(32, 32)),
        )
    ],
    difficulty="warm-up",
    section=EINSUM,
    hints=[
        "Write the formula with a letter for each axis. Which letter is left in the result?",
        "There are three factors. The product of the first two should be no larger than `x`.",
        "In `einsum`, the operands are `ni`, `ij` and `nj`, in that order.",
    ],
    mistakes=[
        Mistake(
            "diagonal-of-all-pairs",
            "peak",
            lambda x, matrix: (x @ matrix @ x.t()).diagonal(),
            "That multiplies every row with every other row, and then keeps only `N` of the `N * "
            "N` results.",
        ),
        Mistake(
            "outer-products",
            "peak",
            lambda x, matrix: torch.einsum("nij,ij->n", torch.einsum("ni,nj->nij", x, x), matrix),
            "A temporary of shape `(N, D, D)` was made. Multiply by the matrix first, so that the "
            "first product already sums over one letter.",
        ),
        Mistake(
            "two-letters-for-the-rows",
            "values",
            lambda x, matrix: (x @ matrix @ x.t()).sum(1),
            "That pairs each row with all the rows, and adds the results. Both factors are the "
            "same row, so they share a letter.",
        ),
    ],
)


def _low_rank(x: Grid, weight: Grid, down: Grid, up: Grid) -> Grid:
    change = product(rows_of(down), rows_of(up))
    return Grid.of(
        [x.shape[0], weight.shape[1]],
        lambda n, o: sum(x[n, i] * (weight[i, o] + row[o]) for i, row in enumerate(change)),
    )


def _adapted(draw: Draw, count: int, inputs: int, outputs: int, rank: int) -> tuple[Input, ...]:
    shapes = (count, inputs), (inputs, outputs), (inputs, rank), (rank, outputs)
    return tuple(draw.numbers(*shape) for shape in shapes)


def _low_rank_cases(draw: Draw) -> Arguments:
    yield _adapted(draw, *draw.sizes(4))
    if draw.once:
        shapes = *with_several_ones(2, 3, 4, 2), (2, 2, 3, 17)
        yield from (_adapted(draw, *shape) for shape in shapes)
        # Before any training, `up` holds only zeros.
        yield *_adapted(draw, 2, 3, 4, 2)[:3], draw.given([[0.0] * 4] * 2, "float32")


low_rank = Exercise(
    id="low_rank",
    oracle=_low_rank,
    cases=_low_rank_cases,
    contract=[
        Peak(
            60_000,
            "a float32 `x` of `(4, 256)` and `weight` of `(256, 256)`, with an `r` of 4",
            lambda draw: _adapted(draw, 4, 256, 256, 4),
        )
    ],
    difficulty="warm-up",
    section=ORDER,
    hints=[
        "What is the shape of `down @ up`?",
        "`x @ (a + b)` equals `x @ a + x @ b`. The second term is then a product of three "
        "matrices. Which two should you multiply first?",
        "Add `x @ weight` and `(x @ down) @ up`.",
    ],
    mistakes=[
        Mistake(
            "change-written-out",
            "peak",
            lambda x, weight, down, up: x @ weight + x @ (down @ up),
            "`down @ up` is as large as `weight`. Compute `x @ down` first.",
        ),
        Mistake(
            "weights-merged",
            "peak",
            lambda x, weight, down, up: x @ (weight + down @ up),
            "Both `down @ up` and the sum are as large as `weight`. Multiply `x` by each of the "
            "two terms separately.",
        ),
        Mistake(
            "merged-in-place",
            "untouched",
            lambda x, weight, down, up: x @ weight.add_(down @ up),
            "`weight` is shared with the other users of the model, so you must not change it.",
        ),
    ],
)


def _unweave_rotary(weight: Grid, heads: int) -> Grid:
    d = weight.shape[0] // heads
    order = [h * d + i for h in range(heads) for first in (0, 1) for i in range(first, d, 2)]
    return Grid.of(weight.shape, lambda row, column: weight[order[row], column])


def _unweave_rotary_cases(draw: Draw) -> Arguments:
    heads, pairs, columns = draw.sizes(3)
    yield draw.tensor(heads * pairs * 2, columns), heads
    # With one pair in each head, a view exists in every layout.
    yield draw.tensor(heads * 2, columns), heads
    if draw.once:
        yield draw.tensor(4, 3).then(".t().narrow(0, 0, 2)"), 1
        for heads, pairs, columns in (*with_several_ones(2, 3, 2), (2, 67, 1)):
            yield draw.tensor(heads * pairs * 2, columns), heads


def _swapped(weight: Tensor, *cut: int) -> Tensor:
    return torch.unflatten(weight, 0, cut).transpose(1, 2)


unweave_rotary = Exercise(
    id="unweave_rotary",
    oracle=_unweave_rotary,
    cases=_unweave_rotary_cases,
    contract=[Lazy()],
    points=2,
    section=EINOPS,
    hints=[
        "The row axis can be split into three axes: the head, the pair, and the member of the "
        "pair. Which changes fastest now, and which should?",
        "Inside parentheses, the last name changes fastest. Two of the three sizes have to be "
        "given.",
        'The left side of the pattern is `"(head pair member) column"`, with `member=2`.',
    ],
    mistakes=[
        Mistake(
            "the-other-direction",
            "values",
            lambda weight, heads: _swapped(weight, heads, 2, -1).flatten(0, 2),
            "That is the opposite conversion, from two halves to neighbouring pairs. In the "
            "input, the member of the pair changes fastest.",
        ),
        Mistake(
            "heads-forgotten",
            "values",
            lambda weight, heads: _swapped(weight, 1, -1, 2).flatten(0, 2),
            "That puts the first members of all heads in front. A row stays within its head.",
        ),
        Mistake(
            "always-copies",
            "lazy",
            lambda weight, heads: _swapped(weight, heads, -1, 2).contiguous().flatten(0, 2),
            "If each head has only one pair, no row moves, and so a view exists. `rearrange` and "
            "`reshape` copy only when they must.",
        ),
    ],
)


def _mix_channels(img: Grid, weight: Grid) -> Grid:
    batch, channels, height, width = img.shape
    return Grid.of(
        [batch, weight.shape[0], height, width],
        lambda b, o, y, x: sum(weight[o, c] * img[b, c, y, x] for c in range(channels)),
    )


def _mix_channels_cases(draw: Draw) -> Arguments:
    batch, channels, height, width = draw.sizes(4, smallest=1)
    yield draw.numbers(batch, channels, height, width), draw.numbers(draw.turn(2, 3, 1), channels)
    # One of the sizes above is usually 1, so every layout also gets a case in which none is.
    yield draw.numbers(2, 3, 2, 2), draw.numbers(draw.turn(2, 5, 3, 2), 3)
    if draw.once:
        for shape in with_several_ones(2, 3, 2, 4):
            yield draw.numbers(*shape), draw.numbers(3, shape[1])


mix_channels = Exercise(
    id="mix_channels",
    oracle=_mix_channels,
    cases=_mix_channels_cases,
    contract=[
        Peak(
            80_000,
            "a contiguous float32 `img` of `(4, 64, 16, 16)` and a `weight` of `(2, 64)`",
            lambda draw: (draw.numbers(4, 64, 16, 16), draw.numbers(2, 64)),
        )
    ],
    points=2,
    section=BATCHES,
    hints=[
        "Which axes of a row-major image merge without a copy? The batch axis and the pixel axes "
        "do not, because the channels lie between them.",
        "Each image is already a `(C, H * W)` matrix. Leave the batch as a batch axis.",
        "Multiply `weight` by `img.flatten(2)`, and split the last axis again. A trained weight "
        "also needs `weight.expand(len(img), -1, -1)`, or `@` copies the image. That suits only a "
        "small weight, because each image then gets its own gradient of the weight.",
    ],
    mistakes=[
        Mistake(
            "channels-moved-last",
            "peak",
            lambda img, weight: (img.movedim(1, -1) @ weight.t()).movedim(-1, 1),
            "`@` had to merge axes of the image that do not merge, and so copied it.",
        ),
        Mistake(
            "einsum-merges",
            "peak",
            lambda img, weight: torch.einsum("bchw,oc->bohw", img, weight),
            "`einsum` merges all the letters that only the image has, and `c` lies between them. "
            "Keep `b` apart, as a batch axis.",
        ),
        Mistake(
            "not-moved",
            "values",
            lambda img, weight: (img.reshape(-1, img.shape[1]) @ weight.t()).view(
                len(img), -1, *img.shape[2:]
            ),
            "A `reshape` to `(-1, C)` puts neighbouring pixels in a row, not one pixel's channels.",
        ),
    ],
)


def _next_token_loss(logits: Grid, tokens: Grid) -> Grid:
    losses = [
        surprise(row, tokens[b, t + 1])
        for b, rows in enumerate(matrices_of(logits))
        for t, row in enumerate(rows[:-1])
    ]
    return Grid([], [sum(losses) / len(losses)])


def _next_token_loss_cases(draw: Draw) -> Arguments:
    batch, steps, words = draw.sizes(3)
    yield draw.numbers(batch, steps + 1, words), random_ids(draw, batch, steps + 1, below=words)
    if draw.once:
        large = [[999.0, 998.5, -999.0], [-999.0, -998.0, -998.5], [1.0, 999.0, 999.5], [0.0] * 3]
        yield draw.given([large], "float64"), draw.given([[1, 0, 2, 0]])
        for batch, steps, words in with_several_ones(2, 3, 4):
            tokens = random_ids(draw, batch, steps + 1, below=words)
            yield draw.numbers(batch, steps + 1, words), tokens
        yield draw.numbers(2, 3, 2), draw.given([[0, 0, 0], [1, 1, 1]])
        yield draw.numbers(1, 4, LONG_AXIS), draw.given([[0, 257, 100, 262]])
        yield draw.numbers(1, LONG_AXIS, 2), many_ids(1, LONG_AXIS, below=2)


def _entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels.reshape(-1))


next_token_loss = Exercise(
    id="next_token_loss",
    oracle=_next_token_loss,
    cases=_next_token_loss_cases,
    contract=[
        Peak(
            390_000,
            "contiguous float32 `logits` of `(4, 32, 512)`",
            lambda draw: (draw.numbers(4, 32, 512), many_ids(4, 32, below=512)),
        )
    ],
    points=2,
    section=BATCHES,
    hints=[
        "The log-probabilities are one tensor of that size. Why does the `reshape` make another?",
        "Do not slice `logits`. Change the small tensor `tokens`, so that each position has the "
        "label of the next token.",
        "The last position has no next token. Give it the label -100, which `F.cross_entropy` "
        "leaves out of the mean.",
    ],
    mistakes=[
        Mistake(
            "logits-sliced",
            "peak",
            lambda logits, tokens: _entropy(logits[:, :-1], tokens[:, 1:]),
            "The slice leaves a gap after each sample, so `B` and `T` no longer merge, and "
            "`reshape` copies the logits. Shift the labels instead.",
        ),
        Mistake(
            "packed-by-softmax",
            "peak",
            lambda logits, tokens: (
                -logits[:, :-1].log_softmax(-1).gather(2, tokens[:, 1:, None]).mean()
            ),
            "`log_softmax` first makes a contiguous copy of an input that has gaps. Slice after "
            "it, not before.",
        ),
        Mistake(
            "classes-on-the-second-axis",
            "peak",
            lambda logits, tokens: F.cross_entropy(logits[:, :-1].mT, tokens[:, 1:]),
            "The slice is a view, but `F.cross_entropy` first makes a contiguous copy of it. Do "
            "not slice the logits. Shift the labels.",
        ),
        Mistake(
            "labels-wrap-round",
            "values",
            lambda logits, tokens: _entropy(logits, tokens.roll(-1, 1)),
            "The last position was scored on the first token. It must not count at all.",
        ),
        Mistake(
            "not-shifted",
            "values",
            _entropy,
            "Each position was scored on its own token, and not on the next.",
        ),
    ],
)


def _padded_attention(q: Grid, k: Grid, v: Grid, keep: Grid) -> Grid:
    heads = zip(matrices_of(q), matrices_of(k), matrices_of(v), strict=True)
    masks = [[0 if kept else -math.inf for kept in row] for row in rows_of(keep)]
    rows = [
        _attended(query, keys, values, masks[number // q.shape[1]])
        for number, (queries, keys, values) in enumerate(heads)
        for query in queries
    ]
    return _grid(q.shape, rows)


def _padded_attention_cases(draw: Draw) -> Arguments:
    batch, heads, tokens = draw.sizes(3)
    if draw.variant.dtype == "float64":
        tokens = min(tokens, _MOST_KEYS_IN_FLOAT64)
    queries, d = draw.turn((2, 2), (1, 3), (3, 2), (2, 1))
    # Padding lies at either end or between, and each sample keeps a key.
    keep = [[(t + b) % 3 != 1 or tokens == 1 for t in range(tokens)] for b in range(batch)]
    q = draw.numbers(batch, heads, queries, d, over=8)
    k, v = (draw.numbers(batch, heads, tokens, d, over=4) for _ in range(2))
    yield q, k, v, draw.given(keep, "bool")
    if draw.once:
        # For the second query, the hidden key has the highest score and the others the lowest.
        q = led_by(draw, [[[LARGE_QUERY, -LARGE_QUERY]]])
        k = led_by(draw, [[[LARGE_KEY, -LARGE_KEY, LARGE_KEY]]])
        yield q, k, led_by(draw, [[[1.0, 2.0, 3.0]]]), draw.given([[True, False, True]], "bool")
        k = led_by(draw, [[_FAR_APART]])
        yield q, k, led_by(draw, [[[1.0, 2.0, 3.0]]]), draw.given([[True] * 3], "bool")
        # A 1 stands for a key that is kept. A sample may have no padding, or only one key, and all
        # samples may hide the same key.
        for samples in ("111 111", "111 100", "001 111", "100 110", "001 011", "101 101"):
            keep = [[digit == "1" for digit in sample] for sample in samples.split()]
            q, k, v = (draw.numbers(2, 2, 3, 2, over=4) for _ in range(3))
            yield q, k, v, draw.given(keep, "bool")
        k, v = (draw.numbers(1, 1, 19, 9, over=8) for _ in range(2))
        yield draw.numbers(1, 1, 2, 9, over=8), k, v, large_mask(1, 19)


def _padded_with_a_full_mask(q: Tensor, k: Tensor, v: Tensor, keep: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, keep[:, None, None].expand(*q.shape[:3], -1))


padded_attention = Exercise(
    id="padded_attention",
    oracle=_padded_attention,
    cases=_padded_attention_cases,
    contract=[
        Peak(
            150_000,
            "contiguous float32 `q`, `k` and `v` of `(2, 2, 256, 4)`",
            lambda draw: (
                *(draw.numbers(2, 2, 256, 4) for _ in range(3)),
                large_mask(2, 256),
            ),
            attention=True,
        )
    ],
    points=2,
    section=FUSED,
    hints=[
        "The expanded mask takes no memory. What does attention do to a bool mask first?",
        "It converts every element of the mask's shape to a float, and then broadcasts.",
        "Keep the two axes of size 1, and leave out the `expand`.",
    ],
    mistakes=[
        Mistake(
            "mask-expanded",
            "peak",
            _padded_with_a_full_mask,
            "The mask was converted to floats at the size of the scores. Pass it with its axes "
            "of size 1.",
        ),
        Mistake(
            "expanded-over-the-queries",
            "peak",
            lambda q, k, v, keep: F.scaled_dot_product_attention(
                q, k, v, keep[:, None, None].expand(-1, 1, q.shape[2], -1)
            ),
            "The mask was converted to floats with a row for every query. That axis broadcasts "
            "too, so leave it at size 1.",
        ),
        Mistake(
            "by-hand",
            "peak",
            lambda q, k, v, keep: _attend(q, k, v, keep[:, None, None].to(q.dtype).log()),
            _ALL_SCORES,
        ),
        Mistake(
            "mask-as-ones-and-zeros",
            "values",
            lambda q, k, v, keep: _attend(q, k, v, keep[:, None, None].to(q.dtype)),
            "A float mask is added to the scores, so a 0 hides nothing. Keep the mask as a bool "
            "tensor.",
        ),
        Mistake(
            "finite-penalty",
            "values",
            lambda q, k, v, keep: _attend(q, k, v, (~keep)[:, None, None].to(q.dtype) * -1000),
            "The mask lowers a hidden key's score by too little, so a key with a high score still "
            "gets weight. Use minus infinity, or keep the mask as a bool tensor.",
        ),
        Mistake(
            "hidden-keys-zeroed",
            "values",
            lambda q, k, v, keep: F.scaled_dot_product_attention(
                q, k * keep[:, None, :, None], v * keep[:, None, :, None]
            ),
            "A key of zeros has a score of 0, and softmax gives that score a positive weight. "
            "Hide the key with a mask.",
        ),
    ],
)


def _pixel_attention(q: Grid, k: Grid, v: Grid) -> Grid:
    batch, channels, height, width = q.shape
    pixels = list(itertools.product(range(height), range(width)))
    out = Grid.zeros(q.shape)
    for b in range(batch):
        queries, keys, values = (
            [[t[b, c, y, x] for c in range(channels)] for y, x in pixels] for t in (q, k, v)
        )
        for (y, x), query in zip(pixels, queries, strict=True):
            for c, value in enumerate(_attended(query, keys, values)):
                out[b, c, y, x] = value
    return out


def _pixel_attention_cases(draw: Draw) -> Arguments:
    batch, channels, height = draw.sizes(3)
    shape = batch, channels, height, draw.turn(1, 2, 3, 2)
    yield tuple(draw.numbers(*shape, over=over) for over in (8, 4, 4))
    if draw.once:
        for keys in ([LARGE_KEY] * 3, _FAR_APART):
            pixels = [LARGE_QUERY, -LARGE_QUERY, 0.0], keys, [1.0, 2.0, 3.0]
            yield tuple(led_by(draw, [[row]]).then(".permute(0, 3, 1, 2)") for row in pixels)
        for sizes in (*with_several_ones(2, 3, 2, 3), (1, 17, 1, 2)):
            yield tuple(draw.numbers(*sizes, over=4) for _ in range(3))
        x, other = (draw.numbers(1, 2, 2, 2, over=4) for _ in range(2))
        yield from ((x, x, other), (other, x, x))


def _pixels_as_a_view(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    queries, keys, values = (t.flatten(2).mT[:, None] for t in (q, k, v))
    return F.scaled_dot_product_attention(queries, keys, values).mT.reshape(q.shape)


def _pixels_by_hand(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(q.flatten(2).mT, k.flatten(2).mT, v.flatten(2).mT)


def _pixels_not_moved(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    shape = len(q), -1, q.shape[1]
    return _attend(q.reshape(shape), k.reshape(shape), v.reshape(shape)).view(q.shape)


pixel_attention = Exercise(
    id="pixel_attention",
    oracle=_pixel_attention,
    cases=_pixel_attention_cases,
    contract=[
        Peak(
            200_000,
            "contiguous float32 `q`, `k` and `v` of `(1, 4, 20, 20)`",
            lambda draw: tuple(draw.numbers(1, 4, 20, 20) for _ in range(3)),
            attention=True,
        )
    ],
    points=3,
    difficulty="hard",
    section=FUSED,
    hints=[
        "The fused kernel never stores all the scores. What does it require of its arguments?",
        "It requires four axes, `(B, heads, tokens, features)`, and a last stride of 1. What is "
        "the stride of the channels?",
        'Rearrange each to `"b 1 (h w) c"` and call `contiguous()` on it. Afterwards, move the '
        "channels back.",
    ],
    mistakes=[
        Mistake(
            "not-fused",
            "peak",
            _pixels_as_a_view,
            "Attention fell back to writing out every score. The fused kernel needs four axes, "
            "and a last stride of 1 in all three arguments.",
        ),
        Mistake(
            "by-hand",
            "peak",
            lambda q, k, v: _pixels_by_hand(q, k, v).mT.reshape(q.shape),
            _ALL_SCORES,
        ),
        Mistake(
            "not-moved",
            "values",
            _pixels_not_moved,
            "`reshape` does not reorder elements, so each token was made of neighbouring pixels "
            "of one channel.",
        ),
        Mistake(
            "not-moved-back",
            "values",
            lambda q, k, v: _pixels_by_hand(q, k, v).reshape(q.shape),
            "The outputs are right, but the channels are still innermost. Move them back before "
            "the last `reshape`.",
        ),
    ],
)


def _ring_attention(q: Grid, keys: Grid, values: Grid, count: int, bias: Grid) -> Grid:
    length = keys.shape[1]
    slots = [(count - 1 - age) % length for age in range(min(count, length))]
    rows = [
        _attended(query, [k[s] for s in slots], [v[s] for s in slots], bias.values[: len(slots)])
        for query, k, v in zip(rows_of(q), matrices_of(keys), matrices_of(values), strict=True)
    ]
    return _grid(q.shape, rows)


def _ring(draw: Draw, batch: int, length: int, d: int, count: int) -> tuple[object, ...]:
    keys, values = (draw.numbers(batch, length, d, over=4) for _ in range(2))
    return draw.numbers(batch, d, over=8), keys, values, count, draw.numbers(length, over=4)


def _ring_attention_cases(draw: Draw) -> Arguments:
    batch, length, d = draw.sizes(3)
    count = draw.turn(length + 1, max(1, length - 1), 3 * length + 2, length, 2 * length)
    yield _ring(draw, batch, length, d, count)
    if draw.once:
        yield from (_ring(draw, 2, 3, 4, count) for count in (1, 2, 5, 9_999_998))
        for batch, length, d in with_several_ones(2, 3, 4):
            yield _ring(draw, batch, length, d, 2)
        yield _ring(draw, 1, LONG_AXIS, 2, 400)
        stale = draw.given([[[1.0], [-2.0], [_LARGEST_STALE], [-_LARGEST_STALE]]], "float32")
        yield draw.numbers(1, 1), stale, stale, 2, draw.numbers(4)
        q, bias = led_by(draw, [LARGE_QUERY, -LARGE_QUERY]), draw.numbers(3, dtype="float64")
        for count, last in ((2, _LARGEST_STALE), (2, -_LARGEST_STALE), (1000, LARGE_KEY)):
            keys = led_by(draw, [[LARGE_KEY, LARGE_KEY, last]] * 2)
            yield q, keys, led_by(draw, [[1.0, 2.0, last]] * 2), count, bias
        values = led_by(draw, [[1.0, 2.0, 3.0]] * 2)
        yield q, led_by(draw, [_FAR_APART] * 2), values, 3, bias
        large_bias = draw.given([-990.0, 990.0, 989.5], "float64")
        yield led_by(draw, [1.0, -1.0]), values, values, 4, large_bias


def _ages(count: int, bias: Tensor) -> Tensor:
    return (count - 1 - torch.arange(len(bias), device=bias.device)) % len(bias)


def _ring_in_order(q: Tensor, keys: Tensor, values: Tensor, count: int, bias: Tensor) -> Tensor:
    slots = _ages(count, bias)[:count]
    return _attend(q[:, None], keys[:, slots], values[:, slots], bias[:count])[:, 0]


def _ring_rolled(q: Tensor, keys: Tensor, values: Tensor, count: int, bias: Tensor) -> Tensor:
    keys, values = (t.roll(-count, 1)[:, -count:] for t in (keys, values))
    return _attend(q[:, None], keys, values, bias[:count].flip(0))[:, 0]


def _ring_never_wrapped(
    q: Tensor, keys: Tensor, values: Tensor, count: int, bias: Tensor
) -> Tensor:
    return _attend(q[:, None], keys[:, :count], values[:, :count], bias[:count].flip(0))[:, 0]


_REORDERED = (
    "The cache was copied to put it in order. Attention does not depend on the order of its keys, "
    "so reorder the bias instead."
)

ring_attention = Exercise(
    id="ring_attention",
    oracle=_ring_attention,
    cases=_ring_attention_cases,
    contract=[
        Peak(
            80_000,
            "contiguous float32 `keys` and `values` of `(2, 512, 64)`, with a `count` of 700",
            lambda draw: (
                draw.numbers(2, 64),
                draw.numbers(2, 512, 64),
                draw.numbers(2, 512, 64),
                700,
                draw.numbers(512),
            ),
            attention=True,
        )
    ],
    points=3,
    difficulty="hard",
    section=CACHE,
    hints=[
        "The output is a sum over the keys, so their order does not matter, as long as each gets "
        "its own bias.",
        "The first `min(count, L)` positions of the cache are in use. How old is the token at "
        "position `s`?",
        "Its age is `(count - 1 - s) % L`. Index `bias` with those ages, and add the result to "
        "the scores. Leave the cache in its own order.",
    ],
    mistakes=[
        Mistake("cache-gathered", "peak", _ring_in_order, _REORDERED),
        Mistake("cache-rolled", "peak", _ring_rolled, _REORDERED),
        Mistake(
            "empty-slots-read",
            "values",
            lambda q, keys, values, count, bias: _attend(
                q[:, None], keys, values, bias[_ages(count, bias)]
            )[:, 0],
            "Until the ring is full, its later positions hold no token. Leave them out.",
        ),
        Mistake(
            "never-wrapped",
            "values",
            _ring_never_wrapped,
            "That treats the last position as the newest. Once the ring is full, the newest token "
            "is at position `(count - 1) % L`.",
        ),
    ],
)


def _latent_attention(q: Grid, latent: Grid, up_k: Grid, up_v: Grid) -> Grid:
    heads = list(zip(matrices_of(up_k), matrices_of(up_v), strict=True))
    rows = [
        _attended(query, product(tokens, to_keys), product(tokens, to_values))
        for queries, tokens in zip(matrices_of(q), matrices_of(latent), strict=True)
        for query, (to_keys, to_values) in zip(queries, heads, strict=True)
    ]
    return _grid(q.shape, rows)


def _latents(draw: Draw, batch: int, heads: int, tokens: int, c: int, d: int) -> tuple[Input, ...]:
    up_k, up_v = (draw.numbers(heads, c, d, over=4) for _ in range(2))
    return draw.numbers(batch, heads, d, over=8), draw.numbers(batch, tokens, c, over=4), up_k, up_v


def _latent_attention_cases(draw: Draw) -> Arguments:
    batch, heads, tokens = draw.sizes(3)
    yield _latents(draw, batch, heads, tokens, *draw.turn((2, 3), (3, 2), (2, 2), (1, 2), (3, 1)))
    if draw.once:
        for batch, heads, tokens in (*with_several_ones(2, 2, 3), (1, 2, 67)):
            yield _latents(draw, batch, heads, tokens, 2, 3)
        unchanged = draw.given([torch.eye(4).tolist()] * 2, "float64")
        q, up_v = (
            led_by(draw, [[LARGE_QUERY, -LARGE_QUERY]]),
            draw.numbers(2, 4, 4, dtype="float64"),
        )
        for keys in ([LARGE_KEY] * 3, _FAR_APART):
            yield q, led_by(draw, [keys]), unchanged, up_v


def _latent_written_out(q: Tensor, latent: Tensor, up_k: Tensor, up_v: Tensor) -> Tensor:
    keys, values = (torch.einsum("btc,hcd->bhtd", latent, up) for up in (up_k, up_v))
    return _attend(q[:, :, None], keys, values)[:, :, 0]


def _absorbed(q: Tensor, up_k: Tensor) -> Tensor:
    return torch.einsum("bhd,hcd->bhc", q, up_k)


def _latent_for_each_head(q: Tensor, latent: Tensor, up_k: Tensor, up_v: Tensor) -> Tensor:
    scores = _absorbed(q, up_k)[:, :, None] @ latent[:, None].mT / math.sqrt(q.shape[-1])
    return (scores.softmax(-1) @ latent[:, None] @ up_v)[:, :, 0]


latent_attention = Exercise(
    id="latent_attention",
    oracle=_latent_attention,
    cases=_latent_attention_cases,
    contract=[
        Peak(
            400_000,
            "a contiguous float32 `latent` of `(2, 512, 32)`, with 8 heads and a `d` of 32",
            lambda draw: (
                draw.numbers(2, 8, 32, over=16),
                draw.numbers(2, 512, 32),
                draw.numbers(8, 32, 32, over=16),
                draw.numbers(8, 32, 32),
            ),
        )
    ],
    points=3,
    difficulty="hard",
    section=ORDER,
    hints=[
        "A score is a product of three factors: the query, `up_k` and `latent`. An output is a "
        "product of the attention weights, `latent` and `up_v`. In each case, which two factors "
        "give a small temporary?",
        "Multiply each query by `up_k`, and use the rows of `latent` as both keys and values. "
        "Multiply the result by `up_v`. No tensor then has both a `T` axis and a `d` axis.",
        "Get `(B, H, c)` from `q` and `up_k`, so that the heads are the rows of a product with "
        "`latent.mT`. Apply `up_v` last. Still divide the scores by `d ** 0.5`.",
    ],
    mistakes=[
        Mistake(
            "keys-written-out",
            "peak",
            _latent_written_out,
            "Every head's keys or values were computed for every token. Apply `up_k` to the "
            "query, and `up_v` to the weighted sum.",
        ),
        Mistake(
            "latent-for-each-head",
            "peak",
            _latent_for_each_head,
            "`@` made a tensor with all the tokens for each head. It copies `latent` when "
            "`latent` has to broadcast over the heads. Use one matrix that has a row for each "
            "head.",
        ),
        Mistake(
            "scaled-by-the-latent-size",
            "values",
            lambda q, latent, up_k, up_v: torch.einsum(
                "bhc,hcd->bhd", _attend(_absorbed(q, up_k), latent, latent), up_v
            ),
            "The scores were divided by `c ** 0.5`. Changing the order of the products does not "
            "change the scores, so divide by `d ** 0.5`.",
        ),
    ],
)


def _beam_attention(q: Grid, keys: Grid, values: Grid, origin: Grid) -> Grid:
    def history(cache: Grid, beam: int) -> Rows:
        stored = matrices_of(cache)
        return [stored[origin[beam, t]][t] for t in range(origin.shape[1])]

    rows = [
        _attended(row, history(keys, b), history(values, b)) for b, row in enumerate(rows_of(q))
    ]
    return _grid(q.shape, rows)


def _beam_attention_cases(draw: Draw) -> Arguments:
    tokens, d = draw.sizes(2)
    beams = draw.turn(3, 1, 4, 2, 3)  # Not one of the sizes, so that a loop may run over it.
    if draw.variant.dtype == "float64":
        beams, tokens = draw.turn((_MOST_KEYS_IN_FLOAT64, 1), (1, _MOST_KEYS_IN_FLOAT64))
    keys, values = (draw.numbers(beams, tokens, d, over=4) for _ in range(2))
    yield draw.numbers(beams, d, over=8), keys, values, random_ids(draw, beams, tokens, below=beams)
    if draw.once:
        # First, a beam's only key has the lowest score, and the keys of the others the highest.
        q = led_by(draw, [LARGE_QUERY, -LARGE_QUERY, LARGE_QUERY])
        keys = led_by(draw, [[LARGE_KEY], [-LARGE_KEY], [LARGE_KEY]])
        yield q, keys, led_by(draw, [[1.0], [2.0], [3.0]]), draw.given([[1], [0], [0]])
        q, values = led_by(draw, [LARGE_QUERY]), led_by(draw, [[1.0, 2.0, 3.0]])
        for firsts in ([LARGE_KEY] * 3, _FAR_APART):
            yield q, led_by(draw, [firsts]), values, draw.given([[0, 0, 0]])
        # The beams keep their own rows, swap them, or share one row. Some scores are exactly 0.
        q = draw.given([[0.0, 0.0], [1.0, -0.5]], "float32")
        keys, values = (draw.numbers(2, 3, 2, over=4) for _ in range(2))
        for rows in ((0, 1), (1, 0), (1, 1)):
            yield q, keys, values, draw.given([[row] * 3 for row in rows])
        for beams, tokens in ((9, 2), (2, 131)):
            keys, values = (draw.numbers(beams, tokens, 1, over=4) for _ in range(2))
            yield draw.numbers(beams, 1, over=4), keys, values, many_ids(beams, tokens, below=beams)


def _followed(cache: Tensor, origin: Tensor) -> Tensor:
    return cache[origin, torch.arange(origin.shape[1], device=origin.device)]


def _beams_gathered(q: Tensor, keys: Tensor, values: Tensor, origin: Tensor) -> Tensor:
    keys, values = (t.gather(0, origin[..., None].expand_as(t)) for t in (keys, values))
    return _attend(q[:, None], keys, values)[:, 0]


def _beams_in_turn(q: Tensor, keys: Tensor, values: Tensor, origin: Tensor) -> Tensor:
    def for_beam(b: int) -> Tensor:
        scores = _followed(keys, origin[b, None]) @ q[b] / math.sqrt(q.shape[1])
        return scores.softmax(1) @ _followed(values, origin[b, None])[0]

    return torch.cat([for_beam(b) for b in range(len(q))])


def _beams_weighted(scores: Tensor, values: Tensor, origin: Tensor) -> Tensor:
    weights = (scores / math.sqrt(values.shape[2])).softmax(1)
    rows = torch.arange(len(origin), device=origin.device)
    return ((weights * (origin == rows[:, None, None])) @ values).sum(0)


_HISTORIES = (
    "Each beam's history was copied out of the cache. Compute the scores of all stored keys, and "
    "select among those scores, which take much less memory."
)

beam_attention = Exercise(
    id="beam_attention",
    minutes=60,
    oracle=_beam_attention,
    cases=_beam_attention_cases,
    contract=[
        Peak(
            200_000,
            "contiguous float32 `keys` and `values` of `(4, 128, 512)`",
            lambda draw: (
                draw.numbers(4, 512, over=16),
                draw.numbers(4, 128, 512),
                draw.numbers(4, 128, 512),
                many_ids(4, 128, below=4),
            ),
        )
    ],
    points=4,
    difficulty="expert",
    section=CACHE,
    hints=[
        "Any indexing of the cache by `origin` copies it. But there are few beams: how large is "
        "the tensor of every query's score for every stored key?",
        "Treat the cache as one sequence of `K * T` keys. Each beam attends to `T` of them.",
        "Build a `(K, K, T)` mask that says whether `origin[b, t] == row`. Flatten it and the "
        "cache to `K * T`, and run masked attention.",
    ],
    mistakes=[
        Mistake(
            "histories-indexed",
            "peak",
            lambda q, keys, values, origin: _attend(
                q[:, None], _followed(keys, origin), _followed(values, origin)
            )[:, 0],
            _HISTORIES,
        ),
        Mistake("histories-gathered", "peak", _beams_gathered, _HISTORIES),
        Mistake("one-history-at-a-time", "peak", _beams_in_turn, _HISTORIES),
        Mistake(
            "letters-out-of-order",
            "peak",
            lambda q, keys, values, origin: _beams_weighted(
                torch.einsum("bd,ktd->btk", q, keys).gather(2, origin[..., None])[..., 0],
                values,
                origin,
            ),
            "`einsum` copied the cache, to merge its first two axes in another order. It merges "
            "letters in the order of the result, and it merges the summed letters in alphabetical "
            "order.",
        ),
        Mistake(
            "query-of-the-ancestor",
            "values",
            lambda q, keys, values, origin: _beams_weighted(
                (keys @ q[..., None])[..., 0].gather(0, origin), values, origin
            ),
            "Each key was scored with the query of the row in which it is stored. A beam must use "
            "its own query for the keys of every row.",
        ),
        Mistake(
            "own-row-of-values",
            "values",
            lambda q, keys, values, origin: _attend(q[:, None], _followed(keys, origin), values)[
                :, 0
            ],
            "The weights are right, but they were applied to the beam's own row of `values`. Each "
            "value is in the same row as its key.",
        ),
    ],
)

predict_einsum = Prediction(
    id="predict_einsum",
    code="""
        m = torch.tensor([[1, 2], [3, 4]])
        v = torch.tensor([1, 10])
        a = torch.einsum("ij,i->j", m, v)
        b = torch.einsum("ij,ij->i", m, m)
        c = torch.einsum("ij,k->i", m, v)
    """,
    ask="a.tolist(), b.tolist(), c.tolist()",
    difficulty="warm-up",
    section=EINSUM,
    hints=[
        "Write each as loops, with one loop for each letter, and `+=` in the middle.",
        "Every letter that is missing on the right is summed, even if only one operand has it.",
    ],
    mistakes=[
        Guess(
            "matrix-times-vector",
            ([21, 43], [5, 25], [33, 77]),
            "In `a`, the vector shares its letter with the rows of `m`.",
        ),
        Guess(
            "letters-paired",
            ([31, 42], [5, 25], [21, 43]),
            "In `c`, `j` and `k` are different letters, so each has a loop of its own.",
        ),
    ],
)

predict_brackets = Prediction(
    id="predict_brackets",
    code="""
        from einops import rearrange, reduce, repeat

        x = torch.arange(6)
        a = rearrange(x, "(i j) -> (j i)", i=2)
        b = reduce(x, "(i j) -> j", "sum", j=2)
        c = repeat(x[:2], "i -> (i n)", n=2)
    """,
    ask="a.tolist(), b.tolist(), c.tolist()",
    section=EINOPS,
    hints=[
        "The names inside parentheses form a row-major grid, so the last name changes fastest.",
        "Write `x` out as a grid with `i` rows and `j` columns. The sizes differ in `a` and `b`.",
    ],
    mistakes=[
        Guess(
            "first-name-fastest",
            ([0, 2, 4, 1, 3, 5], [3, 12], [0, 1, 0, 1]),
            "Inside parentheses, the first name changes slowest.",
        ),
        Guess(
            "whole-repeated",
            ([0, 3, 1, 4, 2, 5], [6, 9], [0, 1, 0, 1]),
            "In `(i n)`, which of the two names changes from one element to the next?",
        ),
    ],
)

predict_rearrange_copies = Prediction(
    id="predict_rearrange_copies",
    code="""
        from einops import rearrange, repeat

        x = torch.zeros(2, 3, 4, 5)
        results = [
            rearrange(x, "b c h w -> b (h w) c"),
            rearrange(x, "b c h w -> (b h w) c"),
            rearrange(x, "b c (h i) w -> i (b c) h w", i=2),
            repeat(x, "b c h w -> b n c h w", n=2),
            repeat(x, "b c h w -> (b n) c h w", n=2),
        ]
    """,
    ask="[sharing(x, result) for result in results]",
    section=EINOPS,
    hints=[
        "Splitting, moving and expanding axes never copy. Only parentheses on the right side can "
        "cause a copy.",
        "For each pair of parentheses there, write down the strides of the axes and apply the "
        "merge rule.",
    ],
    mistakes=[
        Guess(
            "moving-copies",
            ["copy", "copy", "copy", "view", "copy"],
            "Axes that were neighbours in the storage still merge after others have moved.",
        ),
        Guess(
            "repeat-always-copies",
            ["view", "copy", "view", "copy", "copy"],
            "The `repeat` of einops gives a new axis stride 0.",
        ),
    ],
)

predict_batch_copies = Prediction(
    id="predict_batch_copies",
    code="""
        def as_one_batch(operand):
            return sharing(operand, operand.expand(2, 4, 6, 8).reshape(8, 6, 8))


        outcomes = [
            as_one_batch(torch.zeros(2, 4, 99, 8)[:, :, :6]),
            as_one_batch(torch.zeros(2, 6, 4, 8).transpose(1, 2)),
            as_one_batch(torch.zeros(2, 4, 8, 6).mT),
            as_one_batch(torch.zeros(2, 1, 6, 8)),
            as_one_batch(torch.zeros(1, 1, 6, 8)),
        ]
    """,
    ask="outcomes",
    difficulty="hard",
    section=BATCHES,
    hints=[
        "Only the first two axes merge. Write down their strides after the `expand`.",
        "They merge if the first stride is 4 times the second. That can hold for strides of 0.",
    ],
    mistakes=[
        Guess(
            "broadcasting-is-free",
            ["view", "copy", "view", "view", "view"],
            "A stretched axis has stride 0. Can it merge with an axis whose stride is not 0?",
        ),
        Guess(
            "not-contiguous-copies",
            ["copy"] * 5,
            "What happens within a matrix does not matter to the merge of the batch axes.",
        ),
    ],
)

EXERCISES = (
    predict_einsum,
    quadratic_forms,
    low_rank,
    predict_brackets,
    predict_rearrange_copies,
    unweave_rotary,
    predict_batch_copies,
    mix_channels,
    next_token_loss,
    padded_attention,
    pixel_attention,
    ring_attention,
    latent_attention,
    beam_attention,
)
