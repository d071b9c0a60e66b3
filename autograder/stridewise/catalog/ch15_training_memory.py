"""Exercises of chapter 15: training memory."""

import itertools
import math
import random
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from stridewise.catalog.matrices import dot, many_ids, random_ids, rows_of
from stridewise.catalog.softmax import softmax
from stridewise.checking import (
    Arguments,
    Draw,
    Exact,
    Exercise,
    Grid,
    Guess,
    InPlace,
    Input,
    LoopsAllowed,
    Mistake,
    Peak,
    PlainPython,
    Prediction,
    Pure,
)
from stridewise.checking.define.cases import Buffer

STATE = "15_training_memory#state"
PEAKS = "15_training_memory#peaks"
OPTIMIZER = "15_training_memory#optimizer"
FREEZING = "15_training_memory#freezing"
SERVING = "15_training_memory#serving"
OUT_OF_MEMORY = "15_training_memory#out-of-memory"

_Tensors = Sequence[tuple[int, int, bool]]
_STATE_TENSORS = {"sgd": 0, "momentum": 1, "adamw": 2}


def _bytes_by_role(tensors: _Tensors, optimizer: str) -> tuple[int, int, int]:
    weights = gradients = state = 0
    for count, itemsize, is_trained in tensors:
        weights += count * itemsize
        if is_trained:
            gradients += count * itemsize
            state += count * itemsize * _STATE_TENSORS[optimizer]
    return weights, gradients, state


def _bytes_by_role_cases(draw: Draw) -> Arguments:
    kinds = draw.turn(
        [(4, True)],
        [(4, True), (4, False)],
        [(2, True), (4, True)],
        [(1, False), (2, False), (4, True), (8, True)],
    )
    tensors = tuple((draw.random.randint(1, 50), *kind) for kind in kinds)
    yield tensors, draw.turn("adamw", "momentum", "sgd")
    if draw.once:
        yield ((5, 4, True), (5, 4, True)), "momentum"
        yield ((6_704_594_945, 4, True),), "adamw"
        chance = random.Random(0)
        every_kind = list(itertools.product((1, 2, 4, 8), (True, False)))
        for optimizer in _STATE_TENSORS:
            yield (), optimizer
            yield ((10, 2, False), (3, 4, False)), optimizer
            yield from ((((10, *kind),), optimizer) for kind in every_kind)
            for length in (2, 2, 3, 3, 4, 9):
                chosen = chance.choices(every_kind, k=length)
                yield tuple((chance.choice((1, 5, 300)), *kind) for kind in chosen), optimizer


bytes_by_role = Exercise(
    id="bytes_by_role",
    oracle=_bytes_by_role,
    cases=_bytes_by_role_cases,
    contract=[PlainPython()],
    difficulty="warm-up",
    section=STATE,
    hints=[
        "Which tensors get a gradient, and which dtype does it have?",
        "Each tensor of the optimizer's state has the shape and dtype of its weight. How many "
        "such tensors does each optimizer keep?",
        "Add up the bytes of the trained tensors. The gradients take that much, and the state "
        "takes 0, 1 or 2 times that much.",
    ],
    mistakes=[
        Mistake(
            "frozen-counted",
            "values",
            lambda tensors, optimizer: _bytes_by_role(
                [(count, itemsize, True) for count, itemsize, _ in tensors], optimizer
            ),
            "A frozen weight has no gradient, and the optimizer makes no state for it.",
        ),
        Mistake(
            "state-in-float32",
            "values",
            lambda tensors, optimizer: (
                *_bytes_by_role(tensors, optimizer)[:2],
                _bytes_by_role([(count, 4, trained) for count, _, trained in tensors], optimizer)[
                    2
                ],
            ),
            "The optimizer's state has the dtype of the weight, which is not always float32.",
        ),
        Mistake(
            "frozen-left-out",
            "values",
            lambda tensors, optimizer: _bytes_by_role([t for t in tensors if t[2]], optimizer),
            "A frozen weight still takes its own bytes.",
        ),
    ],
)


def _largest_batch(
    capacity: int,
    weights: int,
    gradients: int,
    state: int,
    temporaries: int,
    per_sample: int,
    accumulates: bool,
) -> int:
    def fits(samples: int) -> bool:
        backward = weights + state + samples * per_sample + (gradients if accumulates else 0)
        return max(backward, weights + state + gradients + temporaries) <= capacity

    return next(samples for samples in itertools.count() if not fits(samples + 1))


def _largest_batch_cases(draw: Draw) -> Arguments:
    weights = draw.random.randint(20, 40)
    gradients = draw.turn(weights, weights, 9)
    state, temporaries = draw.turn(2, 2, 1, 0, 2) * gradients, draw.turn(5, 0, gradients, 3)
    capacity = weights + gradients + state + temporaries + draw.random.randint(0, 60)
    for accumulates in (False, True):
        yield capacity, weights, gradients, state, temporaries, draw.turn(3, 7, 4, 1), accumulates
    if draw.once:
        for capacity, accumulates in itertools.product((0, 25, 39, 44, 45, 50), (False, True)):
            yield capacity, 10, 10, 20, 5, 5, accumulates
        # The backward pass has room for several samples, and only the optimizer's step decides.
        for capacity, accumulates in itertools.product((49, 50), (False, True)):
            yield capacity, 10, 10, 20, 10, 2, accumulates
        yield 50, 10, 10, 20, 0, 21, False
        yield 50, 10, 10, 20, 0, 11, True
        yield 50, 10, 10, 20, 0, 20, False
        yield 5, 0, 0, 0, 0, 5, False
        yield 900, 10, 10, 20, 0, 3, True
        yield 80 * 2**30 - 1, 2**34, 2**34, 2**35, 2**33, 2**30, True
        # Any size may be 0 or the largest, and the capacity is close to what one moment needs.
        chance = random.Random(0)
        for accumulates in (False, True) * 45:
            weights, gradients, state, temporaries = chance.choices((0, 1, 4, 10, 25), k=4)
            per_sample = chance.choice((1, 2, 7, 30))
            backward = gradients * accumulates + per_sample * chance.randint(1, 4)
            needed = weights + state + chance.choice((backward, backward, gradients + temporaries))
            capacity = max(0, needed + chance.randint(-1, 1))
            yield capacity, weights, gradients, state, temporaries, per_sample, accumulates


def _batch_without_the_step(
    capacity: int, weights: int, gradients: int, state: int, _: int, each: int, accumulates: bool
) -> int:
    return max(0, (capacity - weights - state - (gradients if accumulates else 0)) // each)


def _batch_in_the_first_step(
    capacity: int, weights: int, gradients: int, state: int, temporaries: int, *rest: Any
) -> int:
    return _largest_batch(capacity, weights, gradients, 0, temporaries + state, *rest)


def _batch_assuming(*, accumulates: bool) -> Callable[..., int]:
    return lambda *arguments: _largest_batch(*(*arguments[:-1], accumulates))


largest_batch = Exercise(
    id="largest_batch",
    oracle=_largest_batch,
    cases=_largest_batch_cases,
    contract=[Pure()],
    points=2,
    section=PEAKS,
    hints=[
        "Write down what is alive at each of the two moments, in the second step of the run.",
        "One of the two sums does not depend on the batch. What is the answer if that sum is "
        "too large? And when are the gradients alive together with the activations?",
        "If the optimizer's step fits, subtract the weights and the state from the capacity, and "
        "with accumulation the gradients too. Divide the rest by `per_sample`, rounding down.",
    ],
    mistakes=[
        Mistake(
            "optimizer-step-ignored",
            "values",
            _batch_without_the_step,
            "The backward pass fits, but the optimizer's step does not. Then no batch fits.",
        ),
        Mistake(
            "first-step-only",
            "values",
            _batch_in_the_first_step,
            "That batch fits only in the first step. From the second step on, the optimizer's "
            "state is alive together with the activations.",
        ),
        Mistake(
            "gradients-always-alive",
            "values",
            _batch_assuming(accumulates=True),
            "Without accumulation, `zero_grad()` has freed the gradients before the forward pass.",
        ),
        Mistake(
            "gradients-never-alive",
            "values",
            _batch_assuming(accumulates=False),
            "With accumulation, the gradients of earlier micro-batches are alive together with "
            "the activations.",
        ),
    ],
)

_PADDING = -100


def _accumulated_gradient(weight: Grid, hidden: Grid, targets: Grid, size: int) -> Grid:
    tokens = zip(rows_of(hidden), targets.values, strict=True)
    real = [(features, target) for features, target in tokens if target != _PADDING]
    gradient, words = Grid.zeros(weight.shape), rows_of(weight)
    for features, target in real:
        for word, chance in enumerate(softmax([dot(features, row) for row in words])):
            for d, feature in enumerate(features):
                gradient[word, d] += (chance - (word == target)) * feature / len(real)
    return gradient


def _accumulated_gradient_cases(draw: Draw) -> Arguments:
    length, words, features = draw.sizes(3)

    def case(lengths: Sequence[int], size: int) -> tuple[Any, ...]:
        targets = [
            [draw.random.randrange(words) if t < real else _PADDING for t in range(length)]
            for real in lengths
        ]
        if draw.turn(False, False, False, True):
            targets = [row[::-1] for row in targets]
        hidden = draw.numbers(len(lengths), length, features, over=2)
        return draw.numbers(words, features, over=8), hidden, draw.given(targets), size

    yield case(*draw.turn(([length, 1], 1), ([length, 1, 1], 2), ([1, length, 0, 0, 2], 2)))
    if draw.once:
        yield case([length], 1)
        yield case([0, length], 1)
        yield case([length, 1], 5)
        yield case([length] * 4, 3)
        # Padding may be anywhere in a text, and the batch may have only one real token.
        middle, ends = [_PADDING, 1, _PADDING], [0, _PADDING, 1]
        for targets, size in ([middle], 1), ([middle, [_PADDING] * 3, ends], 1), ([ends] * 2, 2):
            hidden = draw.numbers(len(targets), 3, 2, over=2)
            yield draw.numbers(2, 2, over=8), hidden, draw.given(targets), size


def _mean_loss(weight: Tensor, hidden: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(hidden.flatten(0, 1) @ weight.t(), targets.flatten())


def _accumulating(share: Callable[[Tensor, Tensor, int], Any]) -> Callable[..., Any]:
    """Return an answer that scales each mean loss by `share(its targets, all targets, size)`."""

    def answer(weight: Tensor, hidden: Tensor, targets: Tensor, size: int) -> Tensor | None:
        weight = weight.detach().requires_grad_()
        for rows, wanted in zip(hidden.split(size), targets.split(size), strict=True):
            (_mean_loss(weight, rows, wanted) * share(wanted, targets, size)).backward()
        return weight.grad

    return answer


def _share_of_tokens(wanted: Tensor, targets: Tensor, size: int) -> Tensor:
    return (wanted != _PADDING).sum() / (targets != _PADDING).sum()


accumulated_gradient = Exercise(
    id="accumulated_gradient",
    oracle=_accumulated_gradient,
    cases=_accumulated_gradient_cases,
    contract=[
        Peak(
            400_000,
            "64 float32 texts of 16 tokens with 4 features, 256 words and a `size` of 2",
            lambda draw: (
                draw.numbers(256, 4, over=8),
                draw.numbers(64, 16, 4, over=2),
                many_ids(64, 16, below=256),
                2,
            ),
        ),
        LoopsAllowed(),
    ],
    points=2,
    section=PEAKS,
    hints=[
        "There are two faults. When is the graph of the first micro-batch freed? And does each "
        "real token count equally?",
        "Call `backward()` once for each micro-batch. Count the real tokens of the whole batch "
        "before the loop.",
        'Compute each loss with `reduction="sum"`, divide it by the number of real tokens in the '
        "whole batch, and call `backward()` inside the loop.",
    ],
    mistakes=[
        Mistake(
            "one-backward-pass",
            "peak",
            lambda weight, hidden, targets, size: _accumulating(_share_of_tokens)(
                weight, hidden, targets, len(hidden)
            ),
            "The activations of the whole batch are alive at once. Run the backward pass of each "
            "micro-batch before the forward pass of the next.",
        ),
        Mistake(
            "mean-of-means",
            "values",
            _accumulating(lambda wanted, targets, size: 1 / len(targets.split(size))),
            "Each micro-batch counts equally here, although they have different numbers of real "
            "tokens. Each real token should count equally.",
        ),
        Mistake(
            "share-of-texts",
            "values",
            _accumulating(lambda wanted, targets, size: len(wanted) / len(targets)),
            "The share of a micro-batch is its share of the real tokens, not of the texts.",
        ),
        Mistake(
            "padding-counted",
            "values",
            _accumulating(lambda wanted, targets, _: (wanted != _PADDING).sum() / targets.numel()),
            "The sum was divided by the number of all tokens. Padding does not count.",
        ),
    ],
)


def _adam_update_cases(draw: Draw) -> Arguments:
    (count,) = draw.sizes(1)
    weight = draw.numbers(count)
    squares = [0.0 if i == 1 else draw.random.randint(1, 40) / 4 for i in range(count)]
    # The float64 variants get settings that float32 has to round.
    lr, eps = draw.turn((0.5, 0.5), (0.3, 0.1), (1.0, 0.125), (2.0, 1.0), (0.25, 2.0))
    chunk = draw.turn(3, 2, 1, 4, 50, count)
    yield weight, draw.numbers(count), draw.given(squares, weight.dtype), lr, eps, chunk
    if draw.once:
        # At these usual sizes, any other small number in the divisor changes the result.
        for dtype, chunk in ("float32", 2), ("float64", 4):
            mean = draw.given([1e-7, -1e-7, 1e-3, 0.0], dtype)
            square = draw.given([0.0, 1e-16, 1e-10, 0.0], dtype)
            yield draw.numbers(4, dtype=dtype), mean, square, 0.001, 1e-8, chunk


def _updating(denominator: Callable[[Tensor, float], Tensor]) -> Callable[..., Tensor]:
    def answer(
        weight: Tensor, mean: Tensor, square: Tensor, lr: float, eps: float, chunk: int
    ) -> Tensor:
        return weight.addcdiv_(mean, denominator(square, eps), value=-lr)

    return answer


def _update_in_so_many_pieces(
    weight: Tensor, mean: Tensor, square: Tensor, lr: float, eps: float, chunk: int
) -> Tensor:
    for w, m, s in zip(weight.chunk(chunk), mean.chunk(chunk), square.chunk(chunk), strict=True):
        w -= lr * m / (s.sqrt() + eps)
    return weight


adam_update_ = Exercise(
    id="adam_update_",
    oracle=lambda weight, mean, square, lr, eps, chunk: Grid.of(
        weight.shape, lambda i: weight[i] - lr * mean[i] / (square[i] ** 0.5 + eps)
    ),
    cases=_adam_update_cases,
    contract=[
        InPlace(),
        Peak(
            500,
            # `chunk` is far below the number of pieces, so an answer that confuses the two fails.
            "float32 tensors of 1,024 elements and a `chunk` of 4",
            lambda draw: (
                draw.numbers(1024),
                draw.numbers(1024),
                Input.over(Buffer("(torch.arange(1024.) % 7 + 1)", "float32"), ""),
                0.5,
                0.125,
                4,
            ),
        ),
        LoopsAllowed(),
    ],
    section=OPTIMIZER,
    hints=[
        "`square.sqrt()` alone is as large as the weight, and `square` must not change. Does one "
        "element of the update depend on any other element?",
        "A slice of `weight` is a view, so an in-place operation on the slice changes `weight`.",
        "Loop over `zip(weight.split(chunk), mean.split(chunk), square.split(chunk))`, and "
        "update each piece of the weight with `-=`.",
    ],
    mistakes=[
        Mistake(
            "whole-temporary",
            "peak",
            _updating(lambda square, eps: square.sqrt().add_(eps)),
            "Even one temporary of the size of the weight is too much. Update `chunk` elements "
            "at a time.",
        ),
        Mistake(
            "number-of-pieces",
            "peak",
            _update_in_so_many_pieces,
            "The pieces are too large. `x.chunk(n)` makes `n` pieces, and `x.split(n)` makes "
            "pieces of `n` elements.",
        ),
        Mistake(
            "state-overwritten",
            "untouched",
            _updating(lambda square, eps: square.sqrt_() + eps),
            "The next step needs the optimizer's state, so you cannot use it as scratch memory.",
        ),
        Mistake(
            "eps-under-the-root",
            "values",
            _updating(lambda square, eps: (square + eps).sqrt()),
            "`eps` is added after the square root, not before it.",
        ),
    ],
)


def _saved_activations(widths: Sequence[int], trained: Sequence[bool], tokens: int) -> int:
    saved, requires_gradient = 0, False
    for (before, after), is_trained in zip(itertools.pairwise(widths), trained, strict=True):
        requires_gradient = requires_gradient or is_trained
        saved += (before if is_trained else 0) + (after if requires_gradient else 0)
    return 4 * tokens * saved


def _saved_activations_cases(draw: Draw) -> Arguments:
    def case(trained: Sequence[bool]) -> tuple[Any, ...]:
        widths = draw.random.sample(range(1, 30), len(trained) + 1)
        return tuple(widths), tuple(trained), draw.turn(1, 2, 10)

    yield case([draw.random.random() < 0.5 for _ in range(draw.turn(2, 4, 6, 5))])
    if draw.once:
        for layers in (1, 3):
            yield from map(case, itertools.product((True, False), repeat=layers))
        # Widths repeat in real models, and many frozen layers may follow a trained one.
        chance = random.Random(0)
        patterns = [*itertools.product((True, False), repeat=2), (True, *[False] * 8)]
        for trained in [*patterns, *itertools.product((True, False), repeat=4)]:
            widths = chance.choices((1, 3, 3, 300), k=len(trained) + 1)
            yield tuple(widths), trained, chance.choice((1, 3, 1000))
        yield (4, 4, 4, 4), (False, True, False), 2


def _saved_by(
    linear: Callable[[Sequence[bool]], bool], gelu: Callable[[Sequence[bool]], bool]
) -> Callable[..., int]:
    """Return an answer whose two rules decide from `trained`, up to and including a layer."""
    return lambda widths, trained, tokens: sum(
        4 * tokens * (widths[i] * linear(trained[: i + 1]) + widths[i + 1] * gelu(trained[: i + 1]))
        for i in range(len(trained))
    )


saved_activations = Exercise(
    id="saved_activations",
    oracle=_saved_activations,
    cases=_saved_activations_cases,
    contract=[Pure()],
    points=2,
    section=FREEZING,
    hints=[
        "A product saves one factor only if the other factor requires a gradient. When does a "
        "linear layer need its input?",
        "GELU saves its input if that input requires a gradient. From which layer on is that true?",
        "Go through the layers, and remember whether any layer so far was trained. Count "
        "`widths[i]` if layer `i` is trained. Count `widths[i + 1]` if it or an earlier one is.",
    ],
    mistakes=[
        Mistake(
            "frozen-layers-save-nothing",
            "values",
            _saved_by(lambda so_far: so_far[-1], lambda so_far: so_far[-1]),
            "The gradient of an earlier trained layer has to pass through the frozen layers after "
            "it. So their GELUs save their inputs.",
        ),
        Mistake(
            "frozen-linear-saves",
            "values",
            _saved_by(any, any),
            "A linear layer needs its input only for the gradient of its own weight. A frozen one "
            "does not save it.",
        ),
        Mistake(
            "every-gelu-saves",
            "values",
            _saved_by(lambda so_far: so_far[-1], lambda so_far: True),
            "Before the first trained layer nothing requires a gradient, so nothing is saved.",
        ),
    ],
)


def _merge_adapter(weight: Grid, b: Grid, a: Grid, scale: float) -> Grid:
    ranks = range(a.shape[0])
    return Grid.of(
        weight.shape, lambda i, j: weight[i, j] + scale * sum(b[i, r] * a[r, j] for r in ranks)
    )


def _merge_adapter_cases(draw: Draw) -> Arguments:
    outputs, inputs, rank = draw.sizes(3)
    matrices = (
        draw.numbers(outputs, inputs),
        draw.numbers(outputs, rank),
        draw.numbers(rank, inputs),
    )
    # The float64 variants get a scale that float32 has to round.
    yield *matrices, draw.turn(0.5, 0.3, 1.0, -1.0, 0.0)
    if draw.once:
        for rank, scale in (1, 1.0), (3, 0.004), (2, -16.0):
            yield draw.numbers(2, 2), draw.numbers(2, rank), draw.numbers(rank, 2), scale


merge_adapter_ = Exercise(
    id="merge_adapter_",
    oracle=_merge_adapter,
    cases=_merge_adapter_cases,
    contract=[
        InPlace(),
        Peak(
            200_000,
            "contiguous float32 matrices, with a `weight` of `(256, 256)` and a rank of 4",
            lambda draw: (draw.numbers(256, 256), draw.numbers(256, 4), draw.numbers(4, 256), 0.5),
        ),
        LoopsAllowed(),
    ],
    section=FREEZING,
    hints=[
        "`a` and `b` are small. What shape does `b @ a` have?",
        "You can add the product a few rows at a time. There is also one method that adds a "
        "matrix product to a tensor in place, without storing the product.",
        "That method is `addmm_`. Its argument `alpha` multiplies the product.",
    ],
    mistakes=[
        Mistake(
            "product-stored",
            "peak",
            lambda weight, b, a, scale: weight.add_(b @ a, alpha=scale),
            "The product `b @ a` is as large as the weight, although its factors are small.",
        ),
        Mistake(
            "weight-scaled",
            "values",
            lambda weight, b, a, scale: weight.addmm_(b, a, beta=scale),
            "The weight was multiplied by `scale`, and the product was not. In `addmm_`, the "
            "factor of the product is `alpha`.",
        ),
        Mistake(
            "scale-forgotten",
            "values",
            lambda weight, b, a, scale: weight.addmm_(b, a),
            "The product has to be multiplied by `scale`.",
        ),
    ],
)


def _paged_users(
    room: int, lengths: Sequence[int], page_size: int, layers: int, kv_heads: int, head_size: int
) -> int:
    page_bytes = page_size * 2 * layers * kv_heads * head_size * 2
    for admitted, length in enumerate(lengths):
        room -= len(range(0, length, page_size)) * page_bytes
        if room < 0:
            return admitted
    return len(lengths)


def _paged_users_cases(draw: Draw) -> Arguments:
    sizes = draw.turn((2, 1, 4), (3, 2, 8), (1, 5, 2), (32, 8, 128))
    page_size = draw.turn(4, 16, 1, 3, 8)
    lengths = tuple(draw.random.randint(1, 3 * page_size) for _ in range(6))
    page_bytes = 4 * page_size * sizes[0] * sizes[1] * sizes[2]
    yield draw.turn(5, 7, 4) * page_bytes + draw.turn(0, page_bytes - 1), lengths, page_size, *sizes
    if draw.once:
        for room in (0, 15, 16, 31, 32, 48, 63, 64, 500):
            yield room, (4, 5, 1), 4, 1, 1, 1
        yield 100, (), 4, 1, 1, 1
        yield 32, (1, 1, 1), 4, 1, 1, 1
        yield 16, (9, 1), 4, 1, 1, 1
        yield 0, (), 4, 1, 1, 1
        yield 80 * 2**30 - 1, (2**16,) * 4, 256, 80, 8, 128
        # The room is within one byte of what the first few texts need.
        chance = random.Random(0)
        for users in (1, 2, 3, 4, 12) * 10:
            page_size, *model = chance.choices((1, 2, 3, 5), k=4)
            lengths = tuple(chance.choices((1, page_size, page_size + 1, 6, 300), k=users))
            tokens = sum(n + -n % page_size for n in lengths[: chance.randint(1, users)])
            room = 4 * tokens * math.prod(model) + chance.randint(-1, 1)
            yield room, lengths, page_size, *model


def _users_past_a_long_text(room: int, lengths: Sequence[int], *sizes: int) -> int:
    admitted: list[int] = []
    for length in lengths:
        if _paged_users(room, [*admitted, length], *sizes) > len(admitted):
            admitted.append(length)
    return len(admitted)


paged_users = Exercise(
    id="paged_users",
    oracle=_paged_users,
    cases=_paged_users_cases,
    contract=[Pure()],
    section=SERVING,
    hints=[
        "First work out the bytes of one token, and then the bytes of one page.",
        "A token has a key and a value in each KV head of each layer. A page that is partly "
        "filled takes as much memory as a full page.",
        "A text needs `(length + page_size - 1) // page_size` pages. Subtract the pages of each "
        "text from the pages that there are, and stop at the first text that does not fit.",
    ],
    mistakes=[
        Mistake(
            "keys-only",
            "values",
            lambda room, *rest: _paged_users(2 * room, *rest),
            "Each token was counted at half its size. It has both a key and a value, and each "
            "number takes 2 bytes.",
        ),
        Mistake(
            "queue-skipped",
            "values",
            _users_past_a_long_text,
            "The server stops at the first text that does not fit, even if a later one would fit.",
        ),
        Mistake(
            "pages-shared",
            "values",
            lambda room, lengths, page_size, *sizes: _paged_users(room, lengths, 1, *sizes),
            "That counts tokens. Each text takes whole pages, even if its last page is not full.",
        ),
        Mistake(
            "one-page-too-many",
            "values",
            lambda room, lengths, *sizes: _paged_users(room, [n + 1 for n in lengths], *sizes),
            "A text that exactly fills its last page needs no further page.",
        ),
    ],
)


def _paged_tokens(pool: Grid, table: Grid, positions: Grid) -> Grid:
    def feature(text: int, n: int, d: int) -> Any:
        page, place = divmod(positions[text, n], pool.shape[1])
        return pool[table[text, page], place, d]

    return Grid.of([*positions.shape, pool.shape[2]], feature)


def _paged_tokens_cases(draw: Draw) -> Arguments:
    texts, wanted, page_size, features = draw.sizes(4)
    pages, listed = draw.turn((4, 2), (5, 3), (3, 1), (2, 3), (1, 1))
    length = listed * page_size
    positions = [[draw.random.randrange(length) for _ in range(wanted)] for _ in range(texts)]
    positions[-1][0] = draw.turn(length - 1, length - 1, 0)
    table = random_ids(draw, texts, listed, below=pages)
    yield draw.tensor(pages, page_size, features), table, draw.given(positions)
    if draw.once:
        yield draw.tensor(4, 2, 1), draw.given([[2, 0], [3, 1]]), draw.given([[1, 2], [3, 0]])
        # A page, a place in a page and an entry of the table that 8 bits cannot count.
        yield draw.tensor(300, 1, 1), draw.given([[299, 256]]), draw.given([[1, 0]])
        far = draw.given([[89_999, 77_056, 80_100, 84_001, 256]])
        yield draw.tensor(3, 300, 1), many_ids(1, 300, below=3), far


def _whole_texts_first(pool: Tensor, table: Tensor, positions: Tensor) -> Tensor:
    return pool[table].flatten(1, 2).take_along_dim(positions[..., None], 1)


def _from_a_flat_pool(pool: Tensor, table: Tensor, positions: Tensor) -> Tensor:
    size = pool.shape[1]
    return pool.flatten(0, 1)[table.gather(1, positions // size) * size + positions % size]


paged_tokens = Exercise(
    id="paged_tokens",
    oracle=_paged_tokens,
    cases=_paged_tokens_cases,
    contract=[
        Exact(),
        Peak(
            60_000,
            "a float32 `pool` of `(64, 16, 32)` with gaps between its pages, a `table` of "
            "`(4, 32)` and 4 positions for each text",
            lambda draw: (
                draw.numbers(64, 2, 16, 32).then("[:, 0]"),
                many_ids(4, 32, below=64),
                many_ids(4, 4, below=512),
            ),
        ),
    ],
    points=2,
    section=SERVING,
    hints=[
        "For one position, which entry of the table do you need, and which place in that page?",
        "`positions // S` and `positions % S` give both, for all positions at once. Each text "
        "looks up its pages in its own row of the table.",
        "Find the pages with `table.gather(1, positions // S)`. Then index the first two axes of "
        "`pool` with two tensors of shape `(B, N)`.",
    ],
    mistakes=[
        Mistake(
            "whole-texts-copied",
            "peak",
            _whole_texts_first,
            "Whole texts were copied out of the pool. Look up the page numbers first, and read "
            "only the wanted tokens.",
        ),
        Mistake(
            "pool-flattened",
            "peak",
            _from_a_flat_pool,
            "The whole pool was copied. Its pages have gaps between them, so its first two axes "
            "cannot merge. Index those two axes with one tensor each.",
        ),
        Mistake(
            "first-table-for-all",
            "values",
            lambda pool, table, positions: pool[
                table[0][positions // pool.shape[1]], positions % pool.shape[1]
            ],
            "Every text used the block table of text 0. Text `b` has its own, in `table[b]`.",
        ),
        Mistake(
            "start-of-the-page",
            "values",
            lambda pool, table, positions: pool[table.gather(1, positions // pool.shape[1]), 0],
            "That is the first token of the right page. The place in the page is `position % S`.",
        ),
    ],
)

_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_MESSAGE = (
    "CUDA out of memory. Tried to allocate {}. GPU {gpu} has a total capacity of {} of which {} is "
    "free. {processes}Of the allocated memory {} is allocated by PyTorch, and {} is reserved by "
    "PyTorch but unallocated.{advice}"
)
_ADVICE = (
    " If reserved but unallocated memory is large try setting "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
)
# The request, the capacity, and the free, allocated and unallocated memory. The later entries
# are the memory of this process and of other processes.
_FAILURES = (
    "2.00 GiB, 24.00 GiB, 1.00 GiB, 18.50 GiB, 4.00 GiB, 23.00 GiB",
    "8.00 GiB, 24.00 GiB, 1.00 GiB, 18.50 GiB, 4.00 GiB, 23.00 GiB",
    "2.00 GiB, 24.00 GiB, 1.00 GiB, 6.00 GiB, 100.00 MiB, 6.60 GiB, 16.40 GiB",
    "512.00 MiB, 16.00 GiB, 100.00 MiB, 13.40 GiB, 2.00 GiB, 15.90 GiB",
    "3.00 GiB, 40.00 GiB, 2.00 GiB, 35.70 GiB, 1.80 GiB, 38.00 GiB",
    "1.90 GiB, 15.70 GiB, 1.10 GiB, 14.10 GiB, 20.00 MiB, 14.60 GiB",
    "20.00 MiB, 8.00 GiB, 900.00 KiB, 5.00 GiB, 800.00 KiB, 5.50 GiB, 2.50 GiB",
    "2.00 MiB, 8.00 GiB, 0 bytes, 7.50 GiB, 512 bytes, 8.00 GiB",
    "90.00 GiB, 79.15 GiB, 78.65 GiB, 0 bytes, 0 bytes, 512.00 MiB",
    "1.20 GiB, 12.00 GiB, 800.00 MiB, 10.04 GiB, 700.00 MiB, 11.22 GiB",
    "6.00 GiB, 24.00 GiB, 1.00 GiB, 19.00 GiB, 0 bytes, 19.50 GiB, 3.50 GiB",
    "4.00 GiB, 24.00 GiB, 0 bytes, 19.00 GiB, 2.00 GiB, 21.50 GiB, 2.50 GiB",
    "2.00 MiB, 8.00 GiB, 1.50 MiB, 7.50 GiB, 900.00 KiB, 8.00 GiB",
    # Each of these lies exactly on the border of a rule.
    "5.00 GiB, 24.00 GiB, 1.00 GiB, 19.00 GiB, 0 bytes, 23.00 GiB",
    "3.00 GiB, 24.00 GiB, 1.00 GiB, 18.50 GiB, 2.00 GiB, 23.00 GiB",
    # Each of these changes its cause if a unit is taken as 1,000 of the next smaller unit.
    "1.00 GiB, 24.00 GiB, 510.00 MiB, 18.50 GiB, 504.00 MiB, 23.50 GiB",
    "2.00 MiB, 8.00 GiB, 1010.00 KiB, 7.50 GiB, 1010.00 KiB, 8.00 GiB",
    "2.00 MiB, 8.00 GiB, 1.00 MiB, 7.50 GiB, 512 bytes, 8.00 GiB",
    "1.50 KiB, 8.00 GiB, 1024 bytes, 7.50 GiB, 512 bytes, 8.00 GiB",
    "2.00 KiB, 8.00 GiB, 1024 bytes, 7.50 GiB, 1020 bytes, 8.00 GiB",
)


def _printed(size: float) -> tuple[str, float]:
    """Return a size as the message prints it, and the number of bytes that this text stands for."""
    unit = next((name for name, each in _UNITS.items() if size <= 1024 * each), "GiB")
    number = f"{size:.0f}" if unit == "bytes" else f"{size / _UNITS[unit]:.2f}"
    return f"{number} {unit}", float(number) * _UNITS[unit]


def _any_failure(chance: random.Random) -> str:
    """Return an entry like those of `_FAILURES`, with a request close to the border of a rule."""
    while True:
        scale = chance.choice((2**12, 2**23, 2**31, 2**33, 2**36))
        parts = [scale * chance.random() * chance.choice((0, 0.001, 1, 1, 1)) for _ in range(4)]
        texts, (free, allocated, unallocated, outside) = zip(*map(_printed, parts), strict=True)
        capacity_text, capacity = _printed(free + allocated + unallocated + outside)
        borders = free + unallocated, capacity - allocated
        asked = chance.choice(borders) * chance.choice((0.3, 0.995, 0.995, 1.005, 1.005))
        request_text, request = _printed(asked)
        # The sizes must add up, and rounding to whole bytes must not decide a comparison.
        is_clear = min(abs(request - border) for border in (0, *borders)) > 3
        if is_clear and borders[0] <= borders[1]:
            others = chance.randrange(4)
            processes = [allocated + unallocated, *(outside / others for _ in range(others))]
            sizes = request_text, capacity_text, *texts[:3], *(_printed(n)[0] for n in processes)
            return ", ".join(sizes)


def _oom_cause_cases(draw: Draw) -> Arguments:
    def message(failure: str, detail: int, gpu: int = 0) -> tuple[str]:
        sizes = failure.split(", ")
        others = enumerate(sizes[6:], 4711)
        sentences = [f"Process {pid} has {size} memory in use. " for pid, size in others]
        sentences += [f"Including non-PyTorch memory, this process has {sizes[5]} memory in use. "]
        processes, advice = "".join(sentences) if detail else "", _ADVICE if detail == 2 else ""
        return (_MESSAGE.format(*sizes[:5], gpu=gpu, processes=processes, advice=advice),)

    yield message(draw.turn(*_FAILURES), draw.turn(0, 1, 2))
    if draw.once:
        yield from itertools.starmap(message, itertools.product(_FAILURES, (0, 2)))
        chance = random.Random(0)
        for detail in (0, 1, 1, 2) * 12:
            yield message(_any_failure(chance), detail, chance.choice((0, 1, 7, 12)))


def _cause(
    message: str, reads_units: bool = True, counts_free: bool = True, fits_exactly: bool = True
) -> str:
    sizes = [
        float(number) * (_UNITS[unit] if reads_units else 1)
        for number, unit in re.findall(r"([\d.]+) (bytes|[KMG]iB)", message)
    ]
    request, capacity, free, *_, allocated, unallocated = sizes
    if allocated + request > capacity:
        return "tensors"
    unused = unallocated + (free if counts_free else 0)
    fits = request <= unused if fits_exactly else request < unused
    return "fragmentation" if fits else "outside"


oom_cause = Exercise(
    id="oom_cause",
    oracle=lambda message: _cause(message),
    cases=_oom_cause_cases,
    contract=[PlainPython()],
    section=OUT_OF_MEMORY,
    hints=[
        "First find the five sizes, and convert them all to bytes.",
        "The sentences about processes contain sizes too. But the sizes that you need are always "
        "the first three and the last two.",
        "Split the message into words. A size is a word before `bytes`, `KiB`, `MiB` or `GiB`, "
        "and the unit may have a full stop after it. Then ask the questions in order.",
    ],
    mistakes=[
        Mistake(
            "units-ignored",
            "values",
            partial(_cause, reads_units=False),
            "The sizes in one message can have different units. Convert them before you compare.",
        ),
        Mistake(
            "exact-fit-refused",
            "values",
            partial(_cause, fits_exactly=False),
            "The request here is exactly the free plus the unallocated memory. Rule 2 says "
            '"at most", so it applies.',
        ),
        Mistake(
            "free-memory-ignored",
            "values",
            partial(_cause, counts_free=False),
            "The unused memory has two parts: what is free, and what is reserved but unallocated. "
            "Compare the request with their sum.",
        ),
    ],
)

_Events = Sequence[tuple[str, int]]


def _reserved_memory(events: _Events, capacity: int, fault: str = "") -> list[int]:
    """Simulate the allocator one unit at a time. `fault` names a known mistake to make."""
    # A segment lists the owner of each unit. A free unit has a name that begins with a space.
    segments: list[list[str]] = []
    history: list[int] = []
    for name, size in events:
        if size == 0:
            freed = f" {name}" if fault == "never-joined" else " "
            segments = [[freed if unit == name else unit for unit in each] for each in segments]
        elif fitting := [block for block in _free_blocks(segments) if block[0] >= size]:
            if fault == "last-of-equals":
                fitting = [min(fitting, key=lambda block: (block[0], block[1], -block[2]))]
            _, number, start = fitting[0] if fault == "first-fit" else min(fitting)
            segments[number][start : start + size] = [name] * size
        else:
            is_full = sum(map(len, segments)) + size > capacity
            if (is_full and fault != "never-released") or fault == "released-early":
                segments = [each for each in segments if any(unit[0] != " " for unit in each)]
            if sum(map(len, segments)) + size > capacity:
                return history + [-1] * (len(events) - len(history))
            segments.append([name] * size)
        history.append(sum(map(len, segments)))
    return history


def _free_blocks(segments: list[list[str]]) -> list[tuple[int, int, int]]:
    """Return the size, the segment and the start of each free block, in order of address."""
    blocks = []
    for number, segment in enumerate(segments):
        start = 0
        for owner, units in itertools.groupby(segment):
            size = len(list(units))
            if owner[0] == " ":
                blocks.append((size, number, start))
            start += size
    return blocks


# Each story tests one rule. "a8" allocates 8 for the name "a", and "a0" frees it.
_STORIES = (
    ("", 5),
    ("a6 b1", 5),
    ("a4 b3 a0 c1", 6),  # the events after a failure
    ("a8 b4 a0 b0 c4 d8", 30),  # the smallest block
    ("a6 a0 b3 c3 b0 c0 d6", 30),  # joined with the block before
    ("a6 a0 b3 c3 c0 b0 d6", 30),  # joined with the block after
    ("a9 a0 b3 c3 d3 b0 d0 c0 e9", 30),  # joined with both
    ("a4 b4 a0 b0 c8", 16),  # not joined across segments, and exactly the capacity
    ("a2 b2 c2 a0 b0 c0 d5 e2", 9),  # all free segments are released
    ("a8 a0 b1 c8 b0", 15),  # a segment that is partly in use stays
    ("a8 a0 b1 c1 b0 d7", 14),
    ("a4 a0 b2 c2 b0 c0 d5", 5),  # a segment that was divided can be released
    ("a6 a0 b2 c4 d4 c0 d0 e4 b0 f6", 30),  # the oldest of two segments
    ("z6 z0 y2 x4 w4 w0 x0 v4 y0 u6", 30),
    ("a7 a0 b2 c1 d2 e2 b0 d0 f2 e0 g4", 30),  # the first of two blocks in a segment
    ("a7 a0 b2 c1 d2 e2 d0 b0 f2 e0 g4", 30),
    ("a9 a0 b3 c3 d3 c0 e1 d0 f5", 30),  # the start of the block
    ("a1 b6 a0 b0 c2 d4 e4 d0 e0 f4 c0 g6", 10),  # the oldest segment, after a release
    ("one4 two2 one0 three3 two0 four2", 30),  # longer names
    ("a3 a0 a2 b2 a0 a3", 30),  # a name that is used again
    ("ab2 aB3 a4 ab0 c3", 30),  # names that are almost the same
    ("a1", 0),
    ("a2 a0 b6 c1", 5),  # a request above the capacity
    ("a4 b6 b0 c2 a0 d4 c0 e6", 30),  # the oldest segment, although it is smaller and unused
    ("a6 b4 c1 c0 d7 a0 e2 b0 f4 e0 g6", 17),  # a release keeps the order of the segments
    ("a300 b99 a0 b0 c99 d300", 399),
)


def _reserved_memory_cases(draw: Draw) -> Arguments:
    events: list[tuple[str, int]] = []
    alive: list[str] = []
    for name in "abcdefghij"[: draw.turn(3, 5, 7, 10)]:
        events.append((name, draw.random.randint(1, 8)))
        alive.append(name)
        while alive and draw.random.random() < 0.5:
            events.append((alive.pop(draw.random.randrange(len(alive))), 0))
    yield tuple(events), draw.turn(40, 16, 20)
    if draw.once:
        for story, capacity in _STORIES:
            told = re.findall(r"([a-zA-Z]+)(\d+)", story)
            yield tuple((name, int(size)) for name, size in told), capacity


def _allocator_mistake(name: str, explanation: str) -> Mistake:
    return Mistake(name, "values", partial(_reserved_memory, fault=name), explanation)


reserved_memory = Exercise(
    id="reserved_memory",
    oracle=lambda events, capacity: _reserved_memory(events, capacity),
    cases=_reserved_memory_cases,
    contract=[PlainPython()],
    points=3,
    difficulty="hard",
    section=OUT_OF_MEMORY,
    hints=[
        "Choose the data first. For example, keep a list of segments, oldest first. Each segment "
        "is a list of blocks, and each block has a name (or `None`) and a size.",
        "To allocate, list the free blocks that are large enough as `(size, segment, position)`. "
        "`min` of that list follows the whole of rule 1.",
        "After you free a block, join it with a free neighbour on either side. A segment is then "
        "completely free exactly when it has one block, and that block is free.",
    ],
    mistakes=[
        _allocator_mistake(
            "first-fit",
            "The first block that is large enough was taken. Take the smallest such block, so that "
            "large blocks stay for large requests.",
        ),
        _allocator_mistake(
            "never-joined",
            "Free blocks that are neighbours in a segment have to become one block.",
        ),
        _allocator_mistake(
            "last-of-equals",
            "If a segment has several free blocks of the best size, take the first of them.",
        ),
        _allocator_mistake(
            "never-released",
            "Before it fails, the allocator gives back the segments that are completely free.",
        ),
        _allocator_mistake(
            "released-early",
            "Free segments are given back only if the new segment would exceed the capacity.",
        ),
    ],
)

predict_optimizer_state = Prediction(
    id="predict_optimizer_state",
    code="""
        used = torch.ones(100, requires_grad=True)
        unused = torch.ones(10, requires_grad=True)
        frozen = torch.ones(1000)
        optimizer = torch.optim.AdamW([used, unused, frozen])


        def state_bytes():  # without the counters of steps, which have no axes
            tensors = [t for state in optimizer.state.values() for t in state.values()]
            return sum(t.nbytes for t in tensors if t.ndim > 0)


        created = state_bytes()
        (used.sum() + frozen.sum()).backward()
        optimizer.step()
        stepped = state_bytes()
        optimizer.zero_grad()
        cleared = state_bytes()
    """,
    ask="created, stepped, cleared",
    section=PEAKS,
    hints=[
        "When does an optimizer allocate its state?",
        "`step()` skips each weight whose `.grad` is `None`. `zero_grad()` changes only gradients.",
    ],
    mistakes=[
        Guess(
            "state-from-the-start",
            (800, 800, 800),
            "The optimizer allocates its state in its first `step()`, not when it is created.",
        ),
        Guess(
            "unused-counted",
            (0, 880, 880),
            "`unused` is not part of the loss, so it has no gradient, and `step()` skips it.",
        ),
        Guess("state-cleared", (0, 800, 0), "`zero_grad()` frees the gradients. The state stays."),
    ],
)

predict_gradient_bytes = Prediction(
    id="predict_gradient_bytes",
    code="""
        layer = torch.nn.Linear(10, 5, bias=False)


        def gradient_bytes():
            return 0 if layer.weight.grad is None else layer.weight.grad.nbytes


        created = gradient_bytes()
        for _ in range(3):
            layer(torch.ones(8, 10)).sum().backward()
        accumulated = gradient_bytes()
        layer.zero_grad(set_to_none=False)
        zeroed = gradient_bytes()
        layer.zero_grad()
        cleared = gradient_bytes()
    """,
    ask="created, accumulated, zeroed, cleared",
    section=PEAKS,
    hints=[
        "A gradient has the shape and dtype of its weight, and each `backward()` adds to it.",
        "One kind of `zero_grad` fills the gradient with zeros, and the other frees it. Which is "
        "the default?",
    ],
    mistakes=[
        Guess(
            "one-for-each-pass",
            (0, 600, 600, 0),
            "Each backward pass adds to the same `.grad`, so its size does not change.",
        ),
        Guess("zeros-are-free", (0, 200, 0, 0), "A tensor of zeros takes as much as any other."),
        Guess(
            "default-keeps", (0, 200, 200, 200), "By default, `zero_grad()` sets `.grad` to `None`."
        ),
    ],
)

predict_training_dtypes = Prediction(
    id="predict_training_dtypes",
    code="""
        def sizes(dtype):
            weight = torch.ones(4, 4, dtype=dtype, requires_grad=True)
            optimizer = torch.optim.AdamW([weight])
            with torch.autocast("cpu", dtype=torch.bfloat16):
                activation = torch.ones(2, 4, dtype=dtype) @ weight
            activation.sum().backward()
            optimizer.step()
            average = optimizer.state[weight]["exp_avg"]  # one of the two running averages
            return activation.itemsize, weight.grad.itemsize, average.itemsize
    """,
    ask="sizes(torch.float32), sizes(torch.bfloat16)",
    section=STATE,
    hints=[
        "Autocast decides the dtype of the product. Does it change the weight itself?",
        "The gradient and the optimizer's state follow the weight.",
    ],
    mistakes=[
        Guess(
            "gradient-follows-autocast",
            ((2, 2, 4), (2, 2, 2)),
            "A gradient has the dtype of its weight, also under autocast.",
        ),
        Guess(
            "state-always-float32",
            ((2, 4, 4), (2, 2, 4)),
            "Torch's AdamW keeps its running averages in the dtype of the weight.",
        ),
    ],
)

EXERCISES = (
    bytes_by_role,
    predict_training_dtypes,
    predict_optimizer_state,
    predict_gradient_bytes,
    largest_batch,
    accumulated_gradient,
    adam_update_,
    saved_activations,
    merge_adapter_,
    paged_users,
    paged_tokens,
    oom_cause,
    reserved_memory,
)
