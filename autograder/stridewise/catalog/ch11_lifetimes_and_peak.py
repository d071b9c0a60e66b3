"""Exercises of chapter 11: lifetimes and peak."""

import itertools
import math
import random
import statistics
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from stridewise.catalog.inputs import computed
from stridewise.catalog.matrices import (
    dot,
    many_ids,
    product,
    random_ids,
    rows_of,
    with_several_ones,
)
from stridewise.catalog.softmax import led_by, surprise
from stridewise.checking import (
    Arguments,
    Draw,
    Exercise,
    Gradients,
    Grid,
    Guess,
    Input,
    LoopsAllowed,
    Mistake,
    Peak,
    Prediction,
    Pure,
    Retained,
)
from stridewise.checking.define.draw import LONG_AXIS

LIFETIMES = "11_lifetimes_and_peak#lifetimes"
CHUNKS = "11_lifetimes_and_peak#chunks"
SAVED = "11_lifetimes_and_peak#saved"
GRAPHS = "11_lifetimes_and_peak#graphs"
BACKWARD = "11_lifetimes_and_peak#backward"
CHECKPOINTS = "11_lifetimes_and_peak#checkpoints"

_Reads = Sequence[Sequence[int]]
_CUT_OFF = (
    "That saves memory by cutting the graph, as `detach()` and `no_grad()` do. But the gradient "
    "must still reach the arguments."
)


def _bell_curve_cases(draw: Draw) -> Arguments:
    rows, columns = draw.sizes(2)
    yield draw.numbers(rows, columns), draw.numbers(columns), draw.turn(8.0, 5.3, 12.5)
    if draw.once:
        for dtype in ("float32", "float64"):
            for width, over in ((0.001, 2048), (0.3, 16), (1.0, 2)):
                x, center = (draw.numbers(*s, dtype=dtype, over=over) for s in ((2, 3), (3,)))
                yield x, center, width
        yield draw.numbers(2, 3), draw.given([0.0] * 3, "float32"), 2.0
        x = draw.numbers(3, 2)
        yield x, x.then("[1]"), 2.0


def _bell_with_a_lost_step(x: Tensor, center: Tensor, width: float) -> Tensor:
    out = (x - center).div_(width).square_().neg_()
    out.exp()
    return out


bell_curve = Exercise(
    id="bell_curve",
    oracle=lambda x, center, width: Grid.of(
        x.shape, lambda n, d: math.exp(-(((x[n, d] - center[d]) / width) ** 2))
    ),
    cases=_bell_curve_cases,
    contract=[
        Peak(
            150_000,
            "a float32 `x` of `(250, 100)`",
            lambda draw: (draw.numbers(250, 100), draw.numbers(100), 8.0),
        )
    ],
    difficulty="warm-up",
    section=LIFETIMES,
    hints=[
        "The limit has room for one tensor of the size of `x`. How many does `(x - center) / "
        "width` hold while it divides?",
        "The first step must make a new tensor, because `x` belongs to the caller. You may "
        "overwrite that new tensor.",
        "Subtract out of place. Then use the methods that end in `_`, from `div_` to `exp_`.",
    ],
    mistakes=[
        Mistake(
            "two-at-once",
            "peak",
            lambda x, center, width: (-((x - center) / width).square()).exp(),
            "A step that makes a new tensor needs its input at the same time, so two tensors are "
            "alive. Only the first step may be out of place.",
        ),
        Mistake(
            "in-place-from-the-start",
            "untouched",
            lambda x, center, width: x.sub_(center).div_(width).square_().neg_().exp_(),
            "`x` belongs to the caller. Let the first step make the tensor that the others change.",
        ),
        Mistake(
            "last-step-lost",
            "values",
            _bell_with_a_lost_step,
            "Your result is the exponent. Without its `_`, `exp()` leaves the tensor as it was.",
        ),
    ],
)


def _plan_peak(sizes: Sequence[int], reads: _Reads) -> int:
    def held_during(step: int) -> int:
        needed = {step, *(made for later in reads[step:] for made in later if made < step)}
        return sum(sizes[owner] for owner in {_owner(made, sizes, reads) for made in needed})

    return max(map(held_during, range(len(sizes))))


def _owner(made: int, sizes: Sequence[int], reads: _Reads) -> int:
    return made if sizes[made] else _owner(reads[made][0], sizes, reads)


def _program(source: random.Random, steps: int, large_step: int = -1) -> tuple[object, object]:
    """Return the `sizes` and `reads` of a random program.

    The peak comes at `large_step`, if that is given. The result then shows what is alive there.
    """
    sizes, reads = [], []
    for step in range(steps):
        size = source.choice((0, 0, 10, 20, 30, 50)) if step else 40
        sizes.append(100_000 if step == large_step else size)
        count = source.randint(0, min(step, 5)) if sizes[-1] else 1
        reads.append(tuple(source.randrange(step) for _ in range(count)))
    return tuple(sizes), tuple(reads)


def _plan_peak_cases(draw: Draw) -> Arguments:
    if steps := draw.turn(3, 0, 5, 0, 7, 0):
        yield _program(draw.random, steps)
    if draw.once:
        source = random.Random(0)
        for steps in (4, 6, 8, 13):
            yield from (_program(source, steps, large) for large in range(1, steps))
        yield (8,), ((),)
        yield (8, 4, 2), ((), (0,), (1,))
        yield (8, 1, 4), ((), (), (1,))
        yield (4, 2, 1, 3), ((), (0,), (1,), (0, 2))
        yield (8, 0, 4), ((), (0,), (1,))
        yield (8, 0, 0, 4), ((), (0,), (1,), (2,))
        yield (8, 0, 0, 4), ((), (0,), (0,), (1, 2))
        yield (8, 2, 4, 5), ((), (0, 0), (1, 1), (2,))
        # A step reads one storage twice. If it is freed twice, the later peak comes out too low.
        yield (8, 2, 20), ((), (0, 0), (1,))
        yield (8, 0, 2, 20), ((), (0,), (0, 1), (2,))
        yield (8, 0, 0, 2, 20), ((), (0,), (0,), (1, 2), (3,))
        # A storage outlives a view that nobody reads, and a long chain of views keeps it alive.
        yield (8, 0, 20, 1), ((), (0,), (), (0,))
        yield (8, 0, 20), ((), (0,), ())
        yield (8, 0, 0, 0, 0, 0, 20, 1), ((), (0,), (1,), (2,), (3,), (4,), (), (5,))
        yield (8, 20, 0), ((), (), (0,))
        yield (1, 2, 4, 8, 16, 32), ((), (), (), (), (), (2, 0, 4, 1, 3))


def _peak_without_views(sizes: Sequence[int], reads: _Reads) -> int:
    # With a size of its own, however small, a view owns a storage.
    return _plan_peak([size * 1000 or 1 for size in sizes], reads) // 1000


def _peak_freeing_too_early(sizes: Sequence[int], reads: _Reads) -> int:
    return max(
        size + sum(sizes[made] for made in {_owner(m, sizes, reads) for m in later if m < step})
        for step, size in enumerate(sizes)
        for later in [itertools.chain(*reads[step + 1 :])]
    )


def _peak_keeping_the_unread(sizes: Sequence[int], reads: _Reads) -> int:
    unread = set(range(len(sizes))).difference(*reads)
    return _plan_peak(sizes, [*reads[:-1], (*reads[-1], *unread)])


plan_peak = Exercise(
    id="plan_peak",
    oracle=_plan_peak,
    cases=_plan_peak_cases,
    contract=[Pure()],
    points=2,
    section=LIFETIMES,
    hints=[
        "Count storages, not tensors. For each tensor, which step made its storage?",
        "A storage lives from the step that makes it to the last step that makes or reads any "
        "tensor on it.",
        "Follow each view back to its owner, and note the last step for each owner. Then add up, "
        "for every step, the storages that are alive during that step.",
    ],
    mistakes=[
        Mistake(
            "nothing-freed",
            "values",
            lambda sizes, reads: sum(sizes),
            "That is the total of all allocations. A storage that no later step needs is freed.",
        ),
        Mistake(
            "freed-under-a-view",
            "values",
            _peak_without_views,
            "A storage was freed while a view of it was still to be read.",
        ),
        Mistake(
            "freed-before-the-step",
            "values",
            _peak_freeing_too_early,
            "While a step runs, what it reads and what it makes are alive together.",
        ),
        Mistake(
            "unread-kept",
            "values",
            _peak_keeping_the_unread,
            "A tensor that no step reads was kept. It is dropped when its own step has finished.",
        ),
    ],
)


def _nearest_distances(queries: Grid, points: Grid, k: int, chunk: int) -> Grid:
    nearest = [
        sorted(math.dist(query, point) ** 2 for point in rows_of(points))
        for query in rows_of(queries)
    ]
    return Grid.of([len(nearest), k], lambda n, rank: nearest[n][rank])


def _nearest_distances_cases(draw: Draw) -> Arguments:
    count, others, features = draw.sizes(3)
    k = min(others, draw.turn(2, 1, 3, 2))
    yield draw.numbers(count, features), draw.numbers(others, features), k, draw.turn(2, 3, 1, 2, 9)
    if draw.once:
        yield draw.numbers(5, 2), draw.numbers(3, 2), 3, 2
        # Among few points, even `topk(sorted=False)` comes out in order.
        yield draw.numbers(4, 2), draw.numbers(12, 2), 8, 3
        yield draw.numbers(2, 2), draw.numbers(LONG_AXIS, 2), 70, 1000
        yield draw.numbers(67, 1), draw.numbers(2, 1), 1, 33
        for count, others, features in with_several_ones(3, 4, 2):
            yield draw.numbers(count, features), draw.numbers(others, features), others, count
        # A query is one of the points, two points are equal, and two distances are equal.
        points = draw.given([[1.0, 2.0], [3.0, 2.0], [1.0, 2.0], [2.0, 2.0]], "float32")
        yield from ((points, points, k, 3) for k in (1, 3))
        # These reach the smallest and the largest distances.
        yield draw.numbers(3, 2, over=128), draw.numbers(4, 2, over=128), 2, 2
        corners = draw.given([[16.0] * 3, [-16.0] * 3], "float32")
        yield corners, corners, 2, 1


def _squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    return (queries[:, None] - points).square().sum(-1)


def _nearest(queries: Tensor, points: Tensor, k: int) -> Tensor:
    return _squared_distances(queries, points).topk(k, largest=False).values


def _nearest_in_whole_chunks(queries: Tensor, points: Tensor, k: int, chunk: int) -> Tensor:
    whole = queries[: max(chunk, len(queries) - len(queries) % chunk)]
    return _nearest(whole, points, k)


nearest_distances = Exercise(
    id="nearest_distances",
    oracle=_nearest_distances,
    cases=_nearest_distances_cases,
    contract=[
        Peak(
            700_000,
            "1,024 float32 queries and 512 points of 2 features, with a `k` of 2 and a `chunk` "
            "of 16",
            lambda draw: (draw.numbers(1024, 2, over=2), draw.numbers(512, 2), 2, 16),
        ),
        LoopsAllowed(),
    ],
    points=2,
    section=CHUNKS,
    hints=[
        "Each query's row of the result depends on that query alone.",
        "What stays alive after each chunk? It should be only `k` numbers for each query, in a "
        "storage of that size.",
        "For each piece of `queries.split(chunk)`, find the distances by broadcasting and keep "
        "`topk(k, largest=False).values`. Then `cat` the pieces.",
    ],
    mistakes=[
        Mistake(
            "all-at-once",
            "peak",
            lambda queries, points, k, chunk: _nearest(queries, points, k),
            "That makes the differences of every pair at once. Take `chunk` queries at a time.",
        ),
        Mistake(
            "slices-kept",
            "peak",
            lambda queries, points, k, chunk: torch.cat(
                [_squared_distances(q, points).sort().values[:, :k] for q in queries.split(chunk)]
            ),
            "The sorted distances of every chunk are still alive. A slice of `k` columns is a "
            "view, and keeps its whole storage.",
        ),
        Mistake(
            "short-chunk-dropped",
            "shape",
            _nearest_in_whole_chunks,
            "The last chunk is missing. It is shorter when `chunk` does not divide `N`.",
        ),
        Mistake(
            "farthest",
            "values",
            lambda queries, points, k, chunk: _squared_distances(queries, points).topk(k).values,
            "`topk` gives the largest, unless you pass `largest=False`.",
            calls=["topk"],
        ),
    ],
)


def _validation_loss(texts: Sequence[Grid], table: Grid) -> float:
    words = rows_of(table)
    used = {word for text in texts for word in text.values}
    scores = {word: [dot(words[word], other) for other in words] for word in used}
    return statistics.fmean(
        statistics.fmean(surprise(scores[a], b) for a, b in itertools.pairwise(text.values))
        for text in texts
    )


def _validation_loss_cases(draw: Draw) -> Arguments:
    length, words, features = draw.sizes(3)
    extras = draw.turn((3, 1), (1,), (2, 2, 1))
    texts = [random_ids(draw, length + extra, below=words) for extra in extras]
    yield texts, draw.numbers(words, features, over=8)
    if draw.once:
        texts = [draw.given([0, 1, 2, 0]), draw.given([2, 0])]
        yield texts, led_by(draw, [31.0, 31.0, -31.0])
        yield texts, led_by(draw, [31.0, 31.0, 0.0])
        table = draw.numbers(3, 2, over=2)
        yield [draw.given([1, 0])], table
        yield [*texts, texts[0], draw.given([2, 0]), texts[0]], table
        yield [many_ids(LONG_AXIS, below=3), draw.given([1, 1])], table
        yield [random_ids(draw, 2 + number % 2, below=3) for number in range(17)], table
        yield [draw.given([257, 100, 262, 0])], draw.numbers(LONG_AXIS, 1, over=8)


def _surprise(ids: Tensor, table: Tensor, reduction: str = "mean") -> Tensor:
    return F.cross_entropy(table[ids[:-1]] @ table.t(), ids[1:], reduction=reduction)


validation_loss = Exercise(
    id="validation_loss",
    oracle=_validation_loss,
    cases=_validation_loss_cases,
    contract=[
        Peak(
            220_000,
            "12 texts of 65 words and a float32 `table` of `(128, 4)`",
            lambda draw: ([many_ids(65, below=128)] * 12, draw.numbers(128, 4, over=8)),
            tracked=True,
        ),
        LoopsAllowed(),
    ],
    difficulty="warm-up",
    section=GRAPHS,
    hints=[
        "`total` is one number. Which other tensors does its graph keep alive?",
        "Nobody calls `backward` here, so nothing ever frees what the texts' graphs have saved.",
        "Put the loop under `torch.no_grad()`, or `detach()` each loss before you add it. "
        "`item()` also works, but on CUDA it waits for the GPU each time.",
    ],
    mistakes=[
        Mistake(
            "graphs-kept",
            "peak",
            lambda texts, table: sum(_surprise(ids, table) for ids in texts) / len(texts),
            "A loss keeps its graph alive, and so does a sum or a list of losses. Detach each "
            "loss immediately, or record no graph at all.",
        ),
        Mistake(
            "mean-over-words",
            "values",
            lambda texts, table: torch.cat([_surprise(ids, table, "none") for ids in texts]).mean(),
            "That is the mean over all words. The texts differ in length, and each text must have "
            "the same weight in the mean.",
        ),
    ],
)


def _recent_totals(x: Grid, gain: Grid, n: int) -> Grid:
    first = x.shape[0] - n
    return Grid.of(
        [n, x.shape[1]], lambda i, d: gain[d] * sum(x[t, d] for t in range(first + i + 1))
    )


def _recent_totals_cases(draw: Draw) -> Arguments:
    n, features = draw.sizes(2)
    # Gradients are checked in turns 0, 4 and 5. They ask for some rows, for one row and for all.
    rows, n = n + draw.turn(2, 0, 3, 1), draw.turn(n, n, n, n, 1, n)
    yield draw.numbers(rows, features), draw.numbers(features), n
    if draw.once:
        for rows, features, n in ((1, 3, 1), (4, 1, 1), (3, 1, 3), (LONG_AXIS, 1, 3)):
            yield draw.numbers(rows, features), draw.numbers(features), n


recent_totals = Exercise(
    id="recent_totals",
    oracle=_recent_totals,
    cases=_recent_totals_cases,
    contract=[
        Gradients(),
        Retained(
            60_000,
            "a float32 `x` of `(1024, 64)` and an `n` of 4",
            lambda draw: (draw.numbers(1024, 64), draw.numbers(64), 4),
        ),
    ],
    points=2,
    section=SAVED,
    hints=[
        "`cumsum` saves nothing. What does the product save, for the gradient of `gain`?",
        "The saved tensor is a slice. Is it contiguous already, and what does `contiguous()` do "
        "then?",
        "`clone()` the slice before the product, so that the saved tensor has a storage of its "
        "own.",
    ],
    mistakes=[
        Mistake(
            "saved-slice",
            "peak",
            lambda x, gain, n: x.cumsum(0)[-n:].contiguous() * gain,
            "All the running totals are still alive. A slice keeps them alive, whether it is "
            "saved or returned. `contiguous()` does not copy a slice of whole rows. A copy after "
            "the product is too late, because the product has already saved the slice.",
        ),
        Mistake(
            "detached",
            "gradients",
            lambda x, gain, n: x.cumsum(0)[-n:].detach().clone() * gain,
            _CUT_OFF,
        ),
        Mistake(
            "sliced-first",
            "values",
            lambda x, gain, n: x[-n:].cumsum(0) * gain,
            "Those totals begin `n` rows from the end. The earlier rows count too.",
        ),
    ],
)


def _pooled_relu(x: Grid, weight: Grid, bias: Grid) -> Grid:
    rows = product(rows_of(x), rows_of(weight))
    return Grid.of(bias.shape, lambda h: sum(max(0, row[h] + bias[h]) for row in rows) / len(rows))


def _layer(
    draw: Draw, rows: int, features: int, hidden: int, *, dtype: str | None = None
) -> tuple[Input, Input, Input]:
    x, weight = (
        draw.numbers(rows, features, dtype=dtype),
        draw.numbers(features, hidden, dtype=dtype),
    )
    # The products are multiples of 1/16, so no sum is 0, where ReLU has no derivative.
    return x, weight, computed(draw, (hidden,), x.dtype, "{} * 7 % 41 / 16 - 39 / 32")


def _pooled_relu_cases(draw: Draw) -> Arguments:
    sizes = draw.sizes(3)
    # Gradients are checked on the first case of turns 0, 4 and 5. In turn 5, two sums of the first
    # row are as close to 0 as the statement allows. Only the gradients show their signs.
    if draw.turn(*[False] * 5, True):
        x, weight = [[1.0, 2.0], [3.0, -1.0], [0.5, 0.0]], [[1.0, -1.0, 2.0], [1.0, 2.0, -0.5]]
        bias = [-3 + 2**-13, -3 - 2**-13, 0.25]
        yield tuple(draw.given(values, "float32") for values in (x, weight, bias))
    yield _layer(draw, *sizes)
    if draw.once:
        yield from (_layer(draw, *shape) for shape in with_several_ones(3, 2, 4))
        yield _layer(draw, 7, 2, 3, dtype="float64")
        yield _layer(draw, LONG_AXIS, 1, 2)


def _pooled_by(activation: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, weight, bias: activation(x @ weight + bias).mean(0)


pooled_relu = Exercise(
    id="pooled_relu",
    oracle=_pooled_relu,
    cases=_pooled_relu_cases,
    contract=[
        Gradients(),
        Retained(
            200_000,
            "a float32 `x` of `(1000, 4)` and `weight` of `(4, 100)`",
            lambda draw: _layer(draw, 1000, 4, 100),
        ),
    ],
    points=2,
    difficulty="hard",
    section=SAVED,
    hints=[
        "`mean` saves nothing, and the matrix product saves only arguments. What does the "
        "backward pass of a ReLU really have to know about each element?",
        "It only needs to know whether the element was positive, and a bool takes one byte. Which "
        "operations save a mask, and not the numbers?",
        "With `h = x @ weight + bias`, use `torch.where(h > 0, h, 0)` as the ReLU.",
    ],
    mistakes=[
        Mistake(
            "result-saved",
            "peak",
            _pooled_by(torch.relu),
            "`relu` saves its result, at 4 bytes for each element, although the backward pass "
            "needs only the signs.",
        ),
        Mistake(
            "input-saved",
            "peak",
            _pooled_by(lambda h: h.clamp(min=0)),
            "The sums before the ReLU are still alive, at 4 bytes each. `clamp`, `maximum` and "
            "`relu_` all save that tensor, and so does a checkpoint that is given it.",
        ),
        Mistake(
            "mask-as-floats",
            "peak",
            _pooled_by(lambda h: h * (h > 0).to(h.dtype)),
            "A mask that is converted to floats is saved as floats. Keep it as a bool tensor.",
        ),
        Mistake(
            "small-sums-dropped",
            "gradients",
            _pooled_by(lambda h: torch.where(h > 1e-3, h, h.detach().relu())),
            "A sum that is just above 0 got no gradient. Compare the sums with 0 itself, before "
            "you round them or convert them to a narrower dtype.",
        ),
        Mistake("detached", "gradients", _pooled_by(lambda h: h.detach().relu()), _CUT_OFF),
    ],
)


def _pair_scores(table: Grid, left: Grid, right: Grid) -> Grid:
    rows = rows_of(table)
    return Grid.of(left.shape, lambda n: dot(rows[left[n]], rows[right[n]]))


def _pair_scores_cases(draw: Draw) -> Arguments:
    words, features, pairs = draw.sizes(3)
    if draw.once:
        # Gradients are checked here. The first and the last row are used, a row meets itself, and
        # a pair occurs twice.
        left, right = draw.given([0, 3, 1, 0, 2]), draw.given([3, 3, 0, 3, 1])
        yield draw.numbers(4, features), left, right
        yield draw.numbers(LONG_AXIS, 2), draw.given([257, 100, 262]), draw.given([1, 256, 259])
        yield draw.numbers(3, 2), many_ids(LONG_AXIS, below=3), many_ids(LONG_AXIS, below=2)
        for rows, columns, count in with_several_ones(3, 2, 4):
            ids = [random_ids(draw, count, below=rows) for _ in range(2)]
            yield draw.numbers(rows, columns), *ids
    # With more pairs than words, an id has to repeat.
    table = draw.numbers(words, features)
    left, right = (random_ids(draw, pairs, below=words) for _ in range(2))
    # Gradients are also checked in turns 4 and 5. In turn 5, every row meets itself.
    yield table, left, draw.turn(*[right] * 5, left)


def _scores_by(look_up: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda table, left, right: (look_up(left, table) * look_up(right, table)).sum(1)


pair_scores = Exercise(
    id="pair_scores",
    oracle=_pair_scores,
    cases=_pair_scores_cases,
    contract=[
        Gradients(),
        Peak(
            100_000,
            "a float32 `table` of `(5000, 16)` and 16 pairs",
            lambda draw: (
                draw.numbers(5000, 16),
                *(random_ids(draw, 16, below=5000) for _ in range(2)),
            ),
            backward=True,
        ),
    ],
    points=2,
    section=BACKWARD,
    hints=[
        "The forward pass is small however you write it. What is the shape of the gradient of "
        "`table`?",
        "Nearly all of that gradient is zeros. Which kind of tensor stores only the rows that are "
        "not zero?",
        "Look up both sides with `F.embedding(ids, table, sparse=True)`.",
    ],
    mistakes=[
        Mistake(
            "dense-gradient",
            "peak",
            _scores_by(lambda ids, table: table[ids]),
            "The backward pass of a lookup makes a tensor of zeros as large as the table, and "
            "writes a few rows into it. Ask for a sparse gradient in every lookup.",
        ),
        Mistake(
            "one-dense-look-up",
            "peak",
            lambda table, left, right: table[torch.stack([left, right])].prod(0).sum(1),
            "One gradient of the whole table's size is still too much. Ask for a sparse gradient "
            "in every lookup.",
        ),
        Mistake(
            "dense-embedding",
            "peak",
            _scores_by(F.embedding),
            "The gradient of `F.embedding` is dense too, unless you ask for a sparse one.",
        ),
        Mistake(
            "detached", "gradients", _scores_by(lambda ids, table: table.detach()[ids]), _CUT_OFF
        ),
    ],
)


def _deep_stack(x: Grid, weights: Grid) -> Grid:
    h, features, matrices = rows_of(x), x.shape[1], rows_of(weights)
    for start in range(0, len(matrices), features):
        changes = product(h, matrices[start : start + features])
        h = [
            [value + math.tanh(by) for value, by in zip(row, change, strict=True)]
            for row, change in zip(h, changes, strict=True)
        ]
    return Grid.of(x.shape, lambda n, d: h[n][d])


def _deep_stack_cases(draw: Draw) -> Arguments:
    (rows,) = draw.sizes(1, smallest=0)
    # Gradients are checked in turns 0, 4 and 5. Turn 0 has more layers than fit in one segment. The
    # later turns have full last segments, and last segments of one layer, for the usual lengths.
    layers = draw.turn(37, 2, 3, 1, 1, 5, 4, 6, 7, 8, 9, 10, 11, 15, 16, 17, 2, 3)
    features = draw.turn(1, 3, 1, 3, 2, 2, 3)
    yield draw.numbers(rows, features, over=4), draw.numbers(layers, features, features, over=64)
    if draw.once:
        yield draw.numbers(1, 1, over=4), draw.numbers(131, 1, 1, over=256)
        yield draw.numbers(3, 2, dtype="float64"), draw.numbers(2, 2, 2, dtype="float64")


def _layers(h: Tensor, weights: Tensor) -> Tensor:
    for weight in weights:
        h = h + (h @ weight).tanh()
    return h


def _layers_checkpointed(h: Tensor, weights: Tensor) -> Tensor:
    for one in weights.split(1):
        h = checkpoint(_layers, h, one, use_reentrant=False)
    return h


def _layers_by_closure(h: Tensor, weights: Tensor) -> Tensor:
    for one in weights.split(1):
        h = checkpoint(lambda h: _layers(h, one), h, use_reentrant=False)  # noqa: B023
    return h


deep_stack = Exercise(
    id="deep_stack",
    oracle=_deep_stack,
    cases=_deep_stack_cases,
    contract=[
        Gradients(),
        Peak(
            2_400_000,
            "a float32 `x` of `(2000, 4)` and 100 layers",
            lambda draw: (draw.numbers(2000, 4), draw.numbers(100, 4, 4, over=64)),
            backward=True,
        ),
        LoopsAllowed(),
    ],
    points=3,
    difficulty="hard",
    section=CHECKPOINTS,
    hints=[
        "The limit has room for 75 tensors of the size of `x`. How many does one layer save, and "
        "how many does one checkpoint keep?",
        "Suppose that each segment of `s` layers has a checkpoint. The peak is then about `L / s` "
        "inputs, plus the `2 * s` tensors of the segment that is being computed again.",
        "Write a function that applies one segment of layers, and call it through `checkpoint` "
        "for each piece of `weights.split(7)`. Pass the piece as an argument.",
    ],
    mistakes=[
        Mistake(
            "every-input-kept",
            "peak",
            _layers_checkpointed,
            "The input of every layer is alive at once. A checkpoint around each layer keeps all "
            "those inputs. One checkpoint around the whole stack computes them all again. Put a "
            "checkpoint around each segment of several layers.",
        ),
        Mistake(
            "loop-variable-in-a-closure",
            "gradients",
            _layers_by_closure,
            "The backward pass did not go through the layers that the forward pass ran. Does a "
            "checkpointed function read a loop variable? When the function runs again, that "
            "variable has its last value. Pass it as an argument.",
        ),
        Mistake("detached", "gradients", lambda x, weights: _layers(x, weights).detach(), _CUT_OFF),
    ],
)


def _chunked_cross_entropy(hidden: Grid, weight: Grid, targets: Grid, chunk: int) -> Grid:
    words = rows_of(weight)
    losses = [
        surprise([dot(token, word) for word in words], target)
        for token, target in zip(rows_of(hidden), targets.values, strict=True)
        if target != -100
    ]
    return Grid([], [sum(losses) / len(losses)])


def _chunked_cross_entropy_cases(draw: Draw) -> Arguments:
    tokens, words, features = draw.sizes(3)
    targets = [draw.random.randrange(words) for _ in range(tokens)]
    # Gradients are checked in turns 0, 4 and 5, with padding at the start, inside and at the end.
    position, padding = draw.turn((0, 1), (0, 0), (0, 0), (0, 2), (1, 3), (tokens, 1), (0, 0))
    targets[position:position] = [-100] * padding
    hidden = draw.numbers(len(targets), features, over=8)
    weight = draw.numbers(words, features, over=4)
    yield hidden, weight, draw.given(targets), draw.turn(2, 3, 1, 2, 2, 3, 20, 1)
    if draw.once:
        # The padding fills a chunk in the middle, and the short last chunk.
        padded = draw.given([0, 2, -100, -100, 1, -100, -100])
        yield draw.numbers(7, 2, over=8), draw.numbers(3, 2, over=4), padded, 2
        for firsts in ([31.0, 31.0, 31.0], [31.0, 31.0, -31.0]):
            large = led_by(draw, [31.0, -31.0, 31.0]), led_by(draw, firsts)
            yield *large, draw.given([0, 1, 2]), 2
        hidden, weight = draw.numbers(4, 1, over=2), draw.numbers(LONG_AXIS, 1, over=4)
        yield hidden, weight, draw.given([257, 100, 262, 0]), 4
        yield hidden, draw.numbers(2, 1), draw.given([-100, -100, -100, 0]), 3
        yield draw.numbers(67, 1, over=8), draw.numbers(3, 1), many_ids(67, below=3), 33


def _loss(hidden: Tensor, weight: Tensor, targets: Tensor, reduction: str = "sum") -> Tensor:
    return F.cross_entropy(hidden @ weight.t(), targets, reduction=reduction)


def _losses(hidden: Tensor, weight: Tensor, targets: Tensor, chunk: int, how: str) -> Tensor:
    pieces = zip(hidden.split(chunk), targets.split(chunk), strict=True)
    return torch.stack([_loss(rows, weight, wanted, how) for rows, wanted in pieces])


def _loss_by_closure(hidden: Tensor, weight: Tensor, targets: Tensor, chunk: int) -> Tensor:
    total = hidden.new_zeros(())
    for rows, wanted in zip(hidden.split(chunk), targets.split(chunk), strict=True):
        total = total + checkpoint(lambda h: _loss(h, weight, wanted), rows, use_reentrant=False)  # noqa: B023
    return total / (targets >= 0).sum()


chunked_cross_entropy = Exercise(
    id="chunked_cross_entropy",
    oracle=_chunked_cross_entropy,
    cases=_chunked_cross_entropy_cases,
    contract=[
        Gradients(),
        Peak(
            1_000_000,
            "a float32 `hidden` of `(512, 4)` and `weight` of `(1024, 4)`, with a `chunk` of 16",
            lambda draw: (
                draw.numbers(512, 4, over=8),
                draw.numbers(1024, 4, over=4),
                many_ids(512, below=1024),
                16,
            ),
            backward=True,
        ),
        LoopsAllowed(),
    ],
    points=4,
    difficulty="expert",
    section=CHECKPOINTS,
    hints=[
        "A loop over chunks is the first half of the answer. Measure such a loop. What does each "
        "chunk's loss keep alive?",
        "The product and the loss belong in one checkpoint, so that no tensor with a `V` axis "
        "goes in or out of it.",
        'Checkpoint a function that returns `F.cross_entropy(..., reduction="sum")` for one '
        "chunk. Add those up, and divide by the number of targets that are not padding.",
    ],
    mistakes=[
        Mistake(
            "all-at-once",
            "peak",
            lambda hidden, weight, targets, chunk: _loss(hidden, weight, targets, "mean"),
            "The scores of every token are alive at once. Take `chunk` tokens at a time.",
        ),
        Mistake(
            "chunks-saved",
            "peak",
            lambda hidden, weight, targets, chunk: (
                _losses(hidden, weight, targets, chunk, "sum").sum() / (targets >= 0).sum()
            ),
            "Each chunk's loss saves its log-probabilities, so together they save them all. Use a "
            "checkpoint, so that the backward pass computes them again.",
        ),
        Mistake(
            "targets-in-a-closure",
            "error",
            _loss_by_closure,
            "When the checkpointed function runs again, the loop has ended, so every chunk uses "
            "the targets of the last chunk. Pass the targets as an argument.",
        ),
        Mistake(
            "mean-of-means",
            "values",
            lambda hidden, weight, targets, chunk: _losses(
                hidden, weight, targets, chunk, "mean"
            ).mean(),
            "The chunks hold different numbers of real tokens, and a chunk may hold only padding. "
            "Add up their sums, and divide once.",
        ),
        Mistake(
            "padding-counted",
            "values",
            lambda hidden, weight, targets, chunk: _loss(hidden, weight, targets) / len(targets),
            "The sum is right. Divide it by the number of targets that are not -100.",
        ),
    ],
)

predict_alive = Prediction(
    id="predict_alive",
    code="""
        import weakref

        a, b, c, d = (torch.zeros(4, 6) for _ in range(4))
        watched = [weakref.ref(t.untyped_storage()) for t in (a, b, c, d)]
        kept = a[0, 0], b.t().reshape(-1), c[1:].contiguous(), d[[0]]
        del a, b, c, d
        alive = [storage() is not None for storage in watched]
    """,
    ask="alive",
    difficulty="warm-up",
    section=LIFETIMES,
    hints=[
        "A storage lives as long as any tensor on it. Which of the four kept tensors are views?",
        "`reshape` and `contiguous()` copy only when they have to, but indexing with a list "
        "always copies.",
    ],
    mistakes=[
        Guess("del-frees", [False] * 4, "`del` removes a name. Do other tensors use that storage?"),
        Guess(
            "contiguous-copies",
            [True, False, False, False],
            "`contiguous()` does not copy a tensor that is already contiguous.",
        ),
        Guess(
            "one-element-is-a-number",
            [False, False, True, False],
            "Integer indices give a view, even when a single element is left.",
        ),
    ],
)

predict_kept_by_graph = Prediction(
    id="predict_kept_by_graph",
    code="""
        import weakref


        def survives(operation):
            h = torch.ones(100, requires_grad=True) * 2
            storage = weakref.ref(h.untyped_storage())
            loss = operation(h).sum()
            del h
            return storage() is not None


        outcomes = [
            survives(lambda h: h + h),
            survives(lambda h: h.sin()),
            survives(lambda h: h.exp()),
            survives(lambda h: h[:1].square()),
            survives(lambda h: h.detach().sin()),
        ]
    """,
    ask="outcomes",
    section=SAVED,
    hints=[
        "Write down each derivative. Does it use the input, the result, or neither?",
        "A saved view keeps its whole storage, and an operation saves nothing if no input "
        "requires a gradient.",
    ],
    mistakes=[
        Guess(
            "every-input-saved",
            [True, True, True, True, False],
            "An operation saves only the tensors that its derivative needs.",
        ),
        Guess(
            "exp-saves-its-input",
            [False, True, True, True, False],
            "Which tensor already holds the derivative of `exp`?",
        ),
        Guess(
            "a-slice-is-saved-alone",
            [False, True, False, False, False],
            "Autograd saves a tensor as it is, without a copy.",
        ),
    ],
)

predict_saved_bytes = Prediction(
    id="predict_saved_bytes",
    code="""
        def saved_bytes(activation, train_first):
            x = torch.ones(10, 4)
            first = torch.ones(4, 8, requires_grad=train_first)
            second = torch.ones(8, 2, requires_grad=True)
            storages = set()

            def note(tensor):
                storages.add(tensor.untyped_storage())
                return tensor.detach()

            with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                activation(x @ first) @ second
            return sum(storage.nbytes() for storage in storages)


        a = saved_bytes(F.relu, train_first=True)
        b = saved_bytes(F.gelu, train_first=True)
        c = saved_bytes(F.gelu, train_first=False)
    """,
    ask="a, b, c",
    points=2,
    difficulty="hard",
    section=SAVED,
    hints=[
        "A product saves a factor only if the other one needs a gradient. Arguments and weights "
        "count here, since their storages are saved too.",
        "ReLU saves its result and GELU its input. Which of those does the second product save?",
    ],
    mistakes=[
        Guess(
            "one-storage-counted-twice",
            (864, 864, 320),
            "Two operations that save the same tensor keep one storage.",
        ),
        Guess(
            "both-factors-saved",
            (672, 992, 384),
            "A factor is needed only for the gradient of the other one.",
        ),
        Guess(
            "frozen-layer-saves",
            (544, 864, 864),
            "Where no input needs a gradient, autograd records nothing.",
        ),
    ],
)

predict_second_backward = Prediction(
    id="predict_second_backward",
    code="""
        def twice(loss_of, **first_time):
            loss = loss_of(torch.ones(4, requires_grad=True)).sum()
            loss.backward(**first_time)
            try:
                loss.backward()
            except RuntimeError:
                return "raises"
            return "fine"


        outcomes = [
            twice(lambda w: w * w),
            twice(lambda w: w + w),
            twice(lambda w: w.exp(), retain_graph=True),
            twice(lambda w: w[1:].relu()),
        ]
    """,
    ask="outcomes",
    section=GRAPHS,
    hints=[
        "What exactly does `backward` free: the nodes of the graph, or what they have saved?",
        "The second pass fails only where it needs a tensor that the first one freed.",
    ],
    mistakes=[
        Guess(
            "the-graph-is-gone",
            ["raises", "raises", "fine", "raises"],
            "`backward` frees the saved tensors. A node that saved none can run again.",
        ),
    ],
)

EXERCISES = (
    predict_alive,
    bell_curve,
    plan_peak,
    nearest_distances,
    predict_kept_by_graph,
    recent_totals,
    predict_saved_bytes,
    pooled_relu,
    predict_second_backward,
    validation_loss,
    pair_scores,
    deep_stack,
    chunked_cross_entropy,
)
