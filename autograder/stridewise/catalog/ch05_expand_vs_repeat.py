"""Exercises of chapter 5: expand against repeat."""

import itertools
import math
import operator

import torch
from torch import Tensor

from stridewise.catalog import synonyms
from stridewise.catalog.edge_cases import irregular, once_in_float64, strided
from stridewise.checking import (
    Arguments,
    Budget,
    Draw,
    Exact,
    Exercise,
    Fresh,
    Gradients,
    Grid,
    Guess,
    Input,
    Mistake,
    Peak,
    Prediction,
    Raises,
    View,
)
from stridewise.checking.define.cases import Buffer
from stridewise.layout import Index, Shape, indices

EXPAND = "05_expand_vs_repeat#expand"
LIMITS = "05_expand_vs_repeat#limits"
REPEAT = "05_expand_vs_repeat#repeat"
HIDDEN = "05_expand_vs_repeat#hidden"
WRITING = "05_expand_vs_repeat#writing"
GRADIENT = "05_expand_vs_repeat#gradient"
TOKEN = "05_expand_vs_repeat#token"
GROUPED = "05_expand_vs_repeat#grouped"
UPSAMPLING = "05_expand_vs_repeat#upsampling"


def _source(index: Index, shape: Shape) -> Index:
    """The element of a tensor of this shape that is read at `index` once it is expanded."""
    own = index[len(index) - len(shape) :]
    return tuple(0 if size == 1 else at for at, size in zip(own, shape, strict=True))


def _batch_of_cases(draw: Draw) -> Arguments:
    n, *shape = draw.sizes(draw.turn(3, 2, 4, 3, 3))
    yield draw.tensor(*shape), n
    if draw.once:
        yield draw.tensor(1, 3), 2
        yield draw.tensor(2, 3), 1
        for sizes, n in (((1, 2, 2, 3), 2), ((2, 1, 2, 1, 2), 2), ((2, 3), 1), ((1,), 300)):
            yield strided(draw).tensor(*sizes), n
        yield draw.tensor(3).then(".expand(2, 3)"), 2


batch_of = Exercise(
    id="batch_of",
    oracle=lambda x, n: Grid.of([n, *x.shape], lambda *i: x[i[1:]]),
    cases=_batch_of_cases,
    contract=[View()],
    difficulty="warm-up",
    section=EXPAND,
    hints=[
        "Which stride must the new axis have, if every step along it finds the same elements?",
        "`expand` may add axes on the left. It takes the whole shape that you want.",
        "Pass it `n`, followed by the sizes of `x`, unpacked with `*`.",
    ],
    mistakes=[
        Mistake(
            "repeated",
            "view",
            lambda x, n: x.repeat(n, *[1] * x.ndim),
            "`repeat` writes `n` copies. A stride of 0 gives the same values for nothing.",
        ),
        Mistake(
            "stacked",
            "view",
            lambda x, n: torch.stack([x] * n),
            "The list holds `x` itself `n` times, but `stack` copies each entry.",
        ),
        Mistake(
            "matrices-only",
            "shape",
            lambda x, n: x.expand(n, x.shape[0], x.shape[-1]),
            "That target shape has three axes, so it suits a matrix only. Build it from `x.shape`.",
        ),
    ],
)


def _gray_to_rgb(img: Grid) -> Grid:
    *batch, _, height, width = img.shape
    return Grid.of([*batch, 3, height, width], lambda *i: img[*i[:-3], 0, *i[-2:]])


def _gray_to_rgb_cases(draw: Draw) -> Arguments:
    *batch, height, width = draw.sizes(draw.turn(3, 2, 3))
    yield (draw.tensor(*batch, 1, height, width),)
    if draw.once:
        yield (draw.tensor(2, 1, 1, 2, 3),)
        # A leading axis may look like the channel axis, by having size 1 or size 3.
        for leading in ((), (3, 2), (1, 3), (2, 3, 2)):
            yield (strided(draw).tensor(*leading, 1, 2, 3),)
        yield (draw.tensor(1, 1, 2, 2).then(".expand(3, 1, 2, 2)"),)


gray_to_rgb = Exercise(
    id="gray_to_rgb",
    oracle=_gray_to_rgb,
    cases=_gray_to_rgb_cases,
    contract=[View()],
    difficulty="warm-up",
    section=LIMITS,
    hints=[
        "The channel axis has size 1 already, so it can be stretched where it is.",
        "`expand` needs a size for every axis, and you do not know how many come first.",
        "Build the target from `img.shape[:-3]`, then 3, then the height and width (or -1, -1).",
    ],
    mistakes=[
        Mistake(
            "batches-only",
            "error",
            lambda img: img.expand(-1, 3, -1, -1),
            "Four sizes suit (N, 1, H, W) only. Take the leading sizes from `img.shape`.",
        ),
        Mistake(
            "concatenated",
            "view",
            lambda img: torch.cat([img] * 3, -3),
            "`cat` stores the picture three times. With stride 0 it is stored once.",
        ),
        Mistake(
            "tiled",
            "view",
            lambda img: img.tile(3, 1, 1),
            "`tile` is `repeat` with the leading 1s filled in, and it copies.",
        ),
    ],
)


def _independent_rows_cases(draw: Draw) -> Arguments:
    n, length = draw.sizes(2)
    yield draw.tensor(length), n
    if draw.once:
        yield draw.tensor(1).then(".expand(3)"), 1
    if once_in_float64(draw):
        # Whether `contiguous()` and `reshape` copy depends on the layout and on both sizes.
        for n, length in itertools.product((1, 2), (1, 3)):
            yield strided(draw).tensor(length), n
    if draw.delicate:
        yield irregular(draw, 7), 2


independent_rows = Exercise(
    id="independent_rows",
    oracle=lambda v, n: Grid.of([n, v.shape[0]], lambda _, j: v[j]),
    cases=_independent_rows_cases,
    contract=[Fresh(), Exact()],
    points=2,
    section=WRITING,
    hints=[
        "When does `contiguous()` not copy?",
        "With `n = 1` nothing is stretched, so the expanded tensor is contiguous as it is.",
        "Use a call that always copies: `repeat`, or `clone` after the `expand`.",
    ],
    mistakes=[
        Mistake(
            "contiguous-may-not-copy",
            "fresh",
            lambda v, n: v.expand(n, -1).contiguous(),
            "With one row nothing is stretched, and nothing was copied. `contiguous()` and "
            "`reshape` copy only when they must.",
        ),
        Mistake(
            "only-expanded",
            "fresh",
            lambda v, n: v.expand(n, -1),
            "Every row of the result is `v` itself, as the rows of an expansion are.",
        ),
        Mistake(
            "cloned-too-early",
            "fresh",
            lambda v, n: v.clone().expand(n, -1),
            "That protects `v`, but the rows still share the one clone. Copy after expanding.",
        ),
        Mistake(
            "zeros-of-the-default-dtype",
            "dtype",
            lambda v, n: torch.zeros(n, len(v), device=v.device) + v,
            "A new tensor is float32 unless you name a dtype, and the result has to have that of "
            "`v`.",
            calls=synonyms.NEW_TENSOR,
        ),
    ],
)


def _safe_expand(x: Grid, shape: Shape) -> Grid:
    if len(shape) != x.ndim:
        raise ValueError("`shape` does not have one size for each axis of `x`")
    sizes = []
    for axis, (have, want) in enumerate(zip(x.shape, shape, strict=True)):
        if want != -1 and want < 1:
            raise ValueError(f"{want} is neither -1 nor a positive size")
        if want not in (-1, have) and have != 1:
            raise ValueError(f"axis {axis} has size {have}, which cannot become {want}")
        sizes.append(have if want == -1 else want)
    return Grid.of(sizes, lambda *i: x[_source(i, x.shape)])


_REFUSED: tuple[tuple[Shape, Shape], ...] = (
    ((3,), (3, 3)),
    ((3,), (1, 3)),
    ((3,), (-1, 3)),
    ((2, 1), (2,)),
    ((2, 1), (2, 1, 1)),
    ((2, 3), (3,)),
    ((2, 3), (-1,)),
    ((2, 3), (-1, -1, -1)),
    ((1,), ()),
    ((2, 3), (3, 2)),
    ((1, 3), (3, 1)),
    ((1, 1), (-2, -2)),
    ((1, 2, 3), (4, -1, 2)),
)


def _safe_expand_cases(draw: Draw) -> Arguments:
    a, b, c = draw.sizes(3)
    have, want = draw.turn(
        ((a, 1, c), (a, b, c)),
        ((1, b, c), (a, -1, -1)),
        ((a, b, 1), (-1, b, c)),
        ((1, b, 1), (a, b, -1)),
        ((a, b, c), (a, -1, c)),
        ((1, b, 1), (a, -1, c)),
    )
    yield draw.tensor(*have), want
    if draw.once:
        yield draw.tensor(1), (4,)
        yield draw.tensor(2, 1, 1, 2), (2, 3, 1, -1)
        for shape, target in _REFUSED:
            yield draw.tensor(*shape), target
        # Each kind of entry meets each kind of axis, as the first, a middle and the last axis.
        for size, entry in itertools.product((1, 3), (-3, -1, 0, 1, 2, 6)):
            yield draw.tensor(size, 3), (entry, -1)
            yield draw.tensor(2, size, 1), (2, entry, 1)
            yield draw.tensor(2, 1, size), (-1, 2, entry)
        # An axis that is already expanded has a stride of 0, but its size is not 1.
        for entry in (1, 2, 6):
            yield draw.tensor(2, 1).then(".expand(2, 3)"), (2, entry)
        # Python keeps one object for each small integer, so `is` compares only those correctly.
        yield draw.tensor(1).then(".expand(257)"), (257,)


def _expand_or_value_error(x: Tensor, shape: Shape) -> Tensor:
    try:
        return x.expand(shape)
    except RuntimeError as error:
        raise ValueError(error) from error


def _expand_strictly(x: Tensor, shape: Shape) -> Tensor:
    if len(shape) != x.ndim or 0 in shape or min(shape) < -1:
        raise ValueError("wrong number of axes, or no size")
    return _expand_or_value_error(x, shape)


def _expand_positive_sizes(x: Tensor, shape: Shape) -> Tensor:
    if min(shape) < 1:
        raise ValueError("sizes have to be positive")
    return _expand_strictly(x, shape)


def _expand_with_new_axes(x: Tensor, shape: Shape) -> Tensor:
    if 0 in shape:
        raise ValueError("0 is no size")
    return _expand_or_value_error(x, shape)


def _expand_to_nothing(x: Tensor, shape: Shape) -> Tensor:
    if len(shape) != x.ndim:
        raise ValueError("wrong number of axes")
    return _expand_or_value_error(x, shape)


safe_expand = Exercise(
    id="safe_expand",
    oracle=_safe_expand,
    cases=_safe_expand_cases,
    contract=[View(), Raises(ValueError)],
    points=2,
    section=LIMITS,
    hints=[
        "Check first, and call `expand` last. Two of the refusals are things that it would allow.",
        "Compare `len(shape)` with `x.ndim`. Then go through the pairs of sizes with `zip`.",
        "A pair is fine if the target is -1, or is the same size, or is positive while the axis "
        "has size 1.",
    ],
    mistakes=[
        Mistake(
            "leading-axes-let-through",
            "raises",
            _expand_with_new_axes,
            "`expand` is content to add leading axes. Here `shape` has to have one size for each "
            "axis of `x`.",
        ),
        Mistake(
            "zero-let-through",
            "raises",
            _expand_to_nothing,
            "`expand` is content to turn a 1 into 0. Here a size has to be positive, or -1.",
        ),
        Mistake(
            "left-to-torch",
            "raises",
            _expand_or_value_error,
            "`expand` is content to add leading axes and to turn a 1 into 0. Both have to be "
            "refused here.",
        ),
        Mistake(
            "made-safe-by-copying",
            "view",
            lambda x, shape: _expand_strictly(x, shape).contiguous(),
            "The safety lies in the checks. The result should still be an expansion, not a copy.",
        ),
        Mistake(
            "minus-one-refused",
            "error",
            _expand_positive_sizes,
            "-1 is a valid entry. It keeps the size that the axis has.",
        ),
    ],
)


def _prepend_token(x: Grid, token: Grid) -> Grid:
    batch, tokens, features = x.shape
    return Grid.of([batch, tokens + 1, features], lambda b, t, d: x[b, t - 1, d] if t else token[d])


def _prepend_token_cases(draw: Draw) -> Arguments:
    batch, tokens, features = draw.sizes(3)
    yield draw.numbers(batch, tokens, features), draw.numbers(features)
    if once_in_float64(draw):
        for shape in ((1, 2, 3), (2, 1, 3), (2, 2, 2)):
            yield strided(draw).numbers(*shape), strided(draw).numbers(shape[-1])
    if draw.delicate and draw.variant.dtype == "float64":
        yield irregular(draw, 2, 3, 2), draw.given([0.3, 0.0], "float64")


prepend_token = Exercise(
    id="prepend_token",
    oracle=_prepend_token,
    cases=_prepend_token_cases,
    contract=[Gradients(), Exact()],
    points=2,
    section=TOKEN,
    hints=[
        "`cat` does not broadcast. Which shape does the token need before it can be joined on?",
        "It needs (B, 1, D). `cat` is about to copy it anyway, so a view is enough.",
        "`expand` the token to that shape, and concatenate along axis 1 with the token first.",
    ],
    mistakes=[
        Mistake(
            "cat-does-not-broadcast",
            "error",
            lambda x, token: torch.cat([token[None, None], x], 1),
            "`cat` wants equal sizes on all the other axes. It does not stretch a 1.",
        ),
        Mistake(
            "detached",
            "gradients",
            lambda x, token: torch.cat([token.detach().expand(len(x), 1, -1), x], 1),
            "The token is cut off from its gradient, so it would never learn. Use `token` as it "
            "is: `detach()`, `.data`, `torch.tensor(...)` and `nn.Parameter(...)` all start a new"
            " history.",
        ),
        Mistake(
            "overwrites-the-first",
            "shape",
            lambda x, token: torch.cat([token.expand(len(x), 1, -1), x[:, 1:]], 1),
            "The token is an extra position. It does not replace the first one.",
        ),
    ],
)


def _repeat_kv(kv: Grid, groups: int) -> Grid:
    batch, heads, tokens, d = kv.shape
    return Grid.of([batch, heads * groups, tokens, d], lambda b, h, t, i: kv[b, h // groups, t, i])


def _repeat_kv_cases(draw: Draw) -> Arguments:
    batch, tokens, d = draw.sizes(3)
    heads, groups = draw.turn((2, 2), (2, 3), (3, 2), (1, 3), (2, 2), (3, 1), (2, 2))
    yield draw.tensor(batch, heads, tokens, d), groups
    if draw.once:
        # There are more than 256 heads, and in float32, 41 * (1 / 41) is less than 1.
        yield draw.tensor(1, 7, 1, 1), 41
    if once_in_float64(draw):
        for heads, groups in ((1, 1), (3, 1), (1, 2), (3, 3), (4, 5)):
            yield strided(draw).tensor(2, heads, 2, 2), groups
    if draw.delicate:
        yield irregular(draw, 1, 2, 2, 2), 2


def _repeat_kv_by_view(kv: Tensor, groups: int) -> Tensor:
    batch, heads, tokens, d = kv.shape
    return kv[:, :, None].expand(-1, -1, groups, -1, -1).view(batch, heads * groups, tokens, d)


repeat_kv = Exercise(
    id="repeat_kv",
    oracle=_repeat_kv,
    cases=_repeat_kv_cases,
    contract=[Exact()],
    points=2,
    section=GROUPED,
    hints=[
        "Call the input heads A and B. Which order does the broken code give, and which is wanted?",
        "Each head has to be repeated on the spot, as AABB.",
        "Use `repeat_interleave` on axis 1. Or expand a new axis just after it, and merge the two.",
    ],
    mistakes=[
        Mistake(
            "tiled",
            "values",
            lambda kv, groups: kv.repeat(1, groups, 1, 1),
            "That gives the order ABAB, as `repeat` does, or a new axis before the heads. Output "
            "head `h` is then input head `h % H`.",
        ),
        Mistake(
            "view-across-stride-zero",
            "error",
            _repeat_kv_by_view,
            "No view has this shape with these strides. Where a merge may have to copy, use "
            "`reshape` or `flatten`.",
        ),
        Mistake(
            "one-head-only",
            "error",
            lambda kv, groups: kv.expand(-1, kv.shape[1] * groups, -1, -1),
            "`expand` stretches size-1 axes only, so this works for a single key head and no more.",
        ),
    ],
)


def _upsample(img: Grid, k: int) -> Grid:
    *batch, height, width = img.shape
    return Grid.of([*batch, height * k, width * k], lambda *i: img[*i[:-2], i[-2] // k, i[-1] // k])


def _upsample_cases(draw: Draw) -> Arguments:
    rank, k = draw.turn((3, 2), (2, 3), (2, 2), (3, 1), (3, 2), (2, 2), (2, 3))
    yield draw.numbers(*draw.sizes(rank)), k
    if draw.once:
        yield draw.numbers(2, 2, 1, 2), 4
        yield draw.numbers(1, 2), 8
    if once_in_float64(draw):
        for shape, k in (((2, 3, 2, 2), 1), ((2, 3, 2, 2), 2), ((2, 1, 2, 1, 2), 3), ((3, 1), 5)):
            yield strided(draw).numbers(*shape), k
    if draw.delicate and draw.variant.dtype == "float64":
        yield irregular(draw, 3, 3), 2


def _upsample_with_both_axes_last(img: Tensor, k: int) -> Tensor:
    *batch, height, width = img.shape
    return img[..., None, None].expand(*img.shape, k, k).reshape(*batch, height * k, width * k)


upsample = Exercise(
    id="upsample",
    oracle=_upsample,
    cases=_upsample_cases,
    contract=[Exact()],
    points=2,
    section=UPSAMPLING,
    hints=[
        "Each row is repeated on the spot, and so is each column.",
        "Think of the result as (..., H, k, W, k). Which of those axes have stride 0?",
        "Put a `None` after each of the last two axes, expand both to `k`, and `reshape`. Two "
        "calls of `repeat_interleave` do it too.",
    ],
    mistakes=[
        Mistake(
            "tiled",
            "values",
            lambda img, k: img.tile(k, k),
            "That lays whole pictures side by side. Each pixel has to be repeated where it is.",
        ),
        Mistake(
            "both-new-axes-last",
            "values",
            _upsample_with_both_axes_last,
            "In (H, W, k, k) the copies of a pixel all follow each other in reading order. Each "
            "new axis has to stand directly after the one that it merges with.",
        ),
        Mistake(
            "first-axes",
            "shape",
            lambda img, k: img.repeat_interleave(k, 0).repeat_interleave(k, 1),
            "Height and width are the last two axes, whatever comes before them.",
        ),
    ],
)


def _sum_to_shape(grad: Grid, shape: Shape) -> Grid:
    total = Grid.zeros(shape)
    for index in indices(grad.shape):
        total[_source(index, shape)] += grad[index]
    return total


def _sum_to_shape_cases(draw: Draw) -> Arguments:
    a, b, c = draw.sizes(3)
    shape = draw.turn((b, 1), (a, 1, c), (c,), (1, b, 1), (a, b, c), (b, c), (1,))
    yield draw.numbers(a, b, c), shape
    if draw.once:
        yield draw.numbers(2, 3), ()
        yield draw.numbers(3), (3,)
        yield draw.numbers(1, 3), (3,)
        yield draw.numbers(3, 3), (3, 1)
        yield draw.numbers(2, 2, 2, 2), (1, 2)
        # A gradient is often expanded itself, and each of its repeated elements still counts.
        for shape in ((3,), (2, 1)):
            yield draw.numbers(3).then(".expand(2, 3)"), shape
    if once_in_float64(draw):
        # Where all sizes are equal, only the values show which axes were summed.
        for rank in (1, 2, 3):
            for shape in itertools.product((1, 2), repeat=rank):
                yield strided(draw).numbers(2, 2, 2), shape
        for shape in ((), (1, 1), (1, 3, 1, 1)):
            yield strided(draw).numbers(2, 1, 3, 1, 2), shape


def _stretched_axes(grad: Tensor, shape: Shape) -> list[int]:
    padded = (1,) * (grad.ndim - len(shape)) + shape
    return [axis for axis, size in enumerate(padded) if size != grad.shape[axis]]


def _mean_to_shape(grad: Tensor, shape: Shape) -> Tensor:
    return grad.sum_to_size(shape) * math.prod(shape) / grad.numel()


def _sum_leading_axes(grad: Tensor, shape: Shape) -> Tensor:
    return grad.sum_to_size(grad.shape[grad.ndim - len(shape) :])


sum_to_shape = Exercise(
    id="sum_to_shape",
    oracle=_sum_to_shape,
    cases=_sum_to_shape_cases,
    points=3,
    difficulty="hard",
    section=GRADIENT,
    hints=[
        "`expand` makes two kinds of stride-0 axis: new ones on the left, and stretched 1s.",
        "Sum over both kinds. The first kind disappears, and the second stays as a 1.",
        "Sum axis 0 away until the ranks agree. Then sum with `keepdim=True` wherever `shape` has "
        "a 1. Beware of passing `sum` an empty list of axes.",
    ],
    mistakes=[
        Mistake(
            "empty-list-of-axes",
            "error",
            lambda grad, shape: grad.sum(_stretched_axes(grad, shape)).reshape(shape),
            "When nothing was stretched the list of axes is empty, and `sum([])` adds up "
            "everything.",
        ),
        Mistake(
            "leading-axes-only",
            "shape",
            _sum_leading_axes,
            "An axis that was stretched from size 1 has to be summed too, and kept as a 1.",
        ),
        Mistake(
            "averaged",
            "values",
            _mean_to_shape,
            "Every use of an element adds to its gradient. Nothing is divided.",
        ),
    ],
)


def _mask(draw: Draw, stored: Shape, seen: Shape) -> Input:
    flags = [sum(n * at for n, at in enumerate(i, 1)) % 3 != 1 for i in indices(stored)]
    mask = draw.given(torch.tensor(flags).view(stored).tolist(), "bool")
    return mask if stored == seen else mask.then(f".expand{seen}")


def _additive_mask_cases(draw: Draw) -> Arguments:
    a, b, c = seen = draw.sizes(3)
    yield (_mask(draw, draw.turn((a, 1, c), (b, c), seen, (a, b, 1), (c,)), seen),)
    if draw.once:
        yield (_mask(draw, (4,), (4,)),)
        yield (_mask(draw, (1,), (81,)),)
        yield (_mask(draw, (3,), (3,)).then(".as_strided((1, 3), (0, 1))"),)
        yield (_mask(draw, (2, 3), (24, 2, 3)),)
        yield (_mask(draw, (2, 3, 1), (2, 3, 24)),)
        yield (_mask(draw, (2, 1, 3), (2, 24, 3)).then(".transpose(0, 2)"),)
        yield (_mask(draw, (2, 1, 1, 1), (2, 1, 48, 1)),)
        yield (_mask(draw, (1, 1), (81, 3)),)
        yield (_mask(draw, (1, 1), (3, 81)),)
        yield (_mask(draw, (1, 1, 1), (2, 2, 81)),)
        yield (_mask(strided(draw), (2, 1, 2, 1, 1), (2, 1, 2, 1, 32)),)
        yield (_mask(strided(draw), (2, 1, 2, 1), (2, 8, 2, 8)),)
        for flag in (True, False):
            yield (draw.given([flag] * 2, "bool").then(".expand(48, 2)"),)
        # One column of a large mask, so that converting the whole storage is over the budget.
        large = Buffer("torch.arange(1024).remainder(3).bool()", "bool")
        yield (Input.over(large, ".view(16, 64)[:, :1].expand(16, 16)"),)


def _as_additive(mask: Tensor) -> Tensor:
    return torch.where(mask, 0.0, -math.inf)


def _additive_left_small(mask: Tensor) -> Tensor:
    return _as_additive(mask[tuple(slice(None if step else 1) for step in mask.stride())])


def _additive_of_the_storage(mask: Tensor) -> Tensor:
    whole = mask.as_strided((mask.untyped_storage().nbytes(),), (1,), 0)
    return whole.float().log().as_strided(mask.shape, mask.stride(), mask.storage_offset())


# Mistakes over a budget are told apart by their operations alone, so these two share their words.
_CONVERTS_TOO_MUCH = (
    "An elementwise operation writes a slot for each element that it is given. Give it each slot "
    "that `mask` uses once, and no others: neither an axis of stride 0, nor the whole storage."
)


additive_mask = Exercise(
    id="additive_mask",
    oracle=lambda mask: Grid.of(mask.shape, lambda *i: 0.0 if mask[i] else -math.inf, "float32"),
    cases=_additive_mask_cases,
    contract=[
        Budget(
            lambda _, mask: 32 * len(set(mask.layout.slots())) + 256,
            "32 bytes for each storage slot that `mask` uses, plus 256 bytes",
        ),
        Peak(
            200_000,
            "256 flags expanded to `(64, 64, 256)`",
            lambda draw: (_mask(draw, (256,), (64, 64, 256)),),
        ),
    ],
    points=3,
    difficulty="hard",
    section=HIDDEN,
    hints=[
        "Converting the whole mask allocates a slot for each element. How can you tell "
        "from `mask` itself which axes hold nothing new?",
        "Undo the expansion, convert what is left, and expand again.",
        "Narrow every axis whose stride is 0 to length 1. A loop over the axes is fine.",
    ],
    mistakes=[
        Mistake(
            "converted-in-full",
            "budget",
            _as_additive,
            _CONVERTS_TOO_MUCH,
        ),
        Mistake(
            "not-expanded-again",
            "shape",
            _additive_left_small,
            "That would broadcast, but the result has to have the shape of `mask`. Expanding it "
            "costs nothing.",
        ),
        Mistake(
            "zero-times-infinity",
            "values",
            lambda mask: ~mask * -math.inf,
            "0 times infinity is `nan`. Choose between the two values, and do not multiply.",
            calls=synonyms.PRODUCT,
        ),
        Mistake(
            "storage-converted",
            "budget",
            _additive_of_the_storage,
            _CONVERTS_TOO_MUCH,
        ),
    ],
)


def _grouped_scores(q: Grid, k: Grid) -> Grid:
    batch, heads, queries, d = q.shape
    groups = heads // k.shape[1]
    q_rows, k_rows = (
        {row: [x[*row, i] for i in range(d)] for row in indices(x.shape[:3])} for x in (q, k)
    )

    def score(b: int, h: int, s: int, t: int) -> float:
        return math.fsum(map(operator.mul, q_rows[b, h, s], k_rows[b, h // groups, t]))

    return Grid.of([batch, heads, queries, k.shape[2]], score)


def _grouped_scores_cases(draw: Draw) -> Arguments:
    d, queries, batch, keys = draw.sizes(4)
    heads, groups = draw.turn((2, 2), (1, 3), (2, 2), (2, 1), (2, 3), (1, 2), (3, 2))
    yield draw.numbers(batch, heads * groups, queries, d), draw.numbers(batch, heads, keys, d)
    if draw.once:
        yield draw.numbers(1, 16, 1, 16), draw.numbers(1, 2, 16, 16)
    if once_in_float64(draw):
        # Copies of the keys also exceed the budget with a batch, one key head and two queries.
        yield strided(draw).numbers(2, 16, 2, 16), strided(draw).numbers(2, 1, 16, 16)
        # So do the products of all pairs, if they are written out before they are summed.
        yield draw.numbers(1, 1, 10, 10), draw.numbers(1, 1, 10, 10)
        yield strided(draw).numbers(2, 4, 1, 3), strided(draw).numbers(2, 2, 1, 3)


def _scores_by_broadcasting(q: Tensor, k: Tensor) -> Tensor:
    return torch.matmul(q.unflatten(1, (k.shape[1], -1)), k[:, :, None].mT).flatten(1, 2)


def _scores_with_tiled_heads(q: Tensor, k: Tensor) -> Tensor:
    scores = torch.einsum("bghsd,bhtd->bghst", q.unflatten(1, (-1, k.shape[1])), k)
    return scores.flatten(1, 2)


grouped_scores = Exercise(
    id="grouped_scores",
    oracle=_grouped_scores,
    cases=_grouped_scores_cases,
    contract=[
        Budget(
            lambda result, q, k: 3 * (q.nbytes + k.nbytes + result.nbytes),
            "3 × (the bytes of `q` + the bytes of `k` + the bytes of the result)",
        ),
        Peak(
            3_000_000,
            "a float32 `q` of `(1, 64, 1, 64)` and `k` of `(1, 2, 512, 64)`",
            lambda draw: (draw.numbers(1, 64, 1, 64), draw.numbers(1, 2, 512, 64)),
        ),
    ],
    points=3,
    difficulty="expert",
    section=GROUPED,
    hints=[
        "Leave `k` as it is, and rearrange `q`. Broadcasting inside `@` can copy, so avoid it.",
        "The query heads of one group all meet the same keys. To those keys they are simply more "
        "queries.",
        "Reshape `q` to (B, H, groups · S, d), multiply by `k.mT`, and reshape the result.",
    ],
    mistakes=[
        Mistake(
            "keys-repeated",
            "budget",
            lambda q, k: q @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT,
            "That stores the keys once for each query head, which is what grouping should save.",
        ),
        Mistake(
            "matmul-copies-the-keys",
            "budget",
            _scores_by_broadcasting,
            "`@` merges its batch axes into one. An axis of stride 0 cannot merge with the heads, "
            "so the keys are copied after all.",
        ),
        Mistake(
            "groups-outermost",
            "values",
            _scores_with_tiled_heads,
            "That pairs query head `h` with key head `h % H`. Neighbouring query heads share a key "
            "head, so the group is the inner axis of the cut.",
        ),
    ],
)

predict_expand_layout = Prediction(
    id="predict_expand_layout",
    code="""
        x = torch.arange(20).view(4, 5)
        y = x[1:, 2:3].expand(2, -1, 6)
    """,
    ask="y.shape, y.stride(), y.storage_offset()",
    difficulty="warm-up",
    section=EXPAND,
    hints=[
        "Work out the layout of the slice first, and line its shape up with the right-hand end.",
        "New and stretched axes get stride 0. Nothing else changes.",
    ],
    mistakes=[
        Guess(
            "slice-taken-as-packed",
            ((2, 3, 6), (0, 1, 0), 7),
            "The slice is a view, so a step down it still passes a whole row of `x`.",
        ),
        Guess(
            "old-stride-kept",
            ((2, 3, 6), (0, 5, 1), 7),
            "With a stride of 1, the stretched axis would walk on into the other columns.",
        ),
    ],
)

predict_repeat_shapes = Prediction(
    id="predict_repeat_shapes",
    code="""
        x = torch.zeros(2, 3)
        results = [x.repeat(2, 3), x.repeat(4, 1, 2), x.tile(2), x.repeat_interleave(2)]
    """,
    ask="[result.shape for result in results]",
    section=REPEAT,
    hints=[
        "`repeat` and `tile` take counts, not sizes, and line them up on the right.",
        "What does `repeat_interleave` do when it is given no axis?",
    ],
    mistakes=[
        Guess(
            "last-axis-by-default",
            [(4, 9), (4, 2, 6), (2, 6), (2, 6)],
            "Without an axis, `repeat_interleave` does not choose one. The others are right.",
        ),
        Guess(
            "tile-from-the-left",
            [(4, 9), (4, 2, 6), (4, 3), (12,)],
            "`tile` fills in the missing counts on the left, as broadcasting does.",
        ),
    ],
)

predict_expanded_write = Prediction(
    id="predict_expanded_write",
    code="""
        v = torch.tensor([1, 2, 3])
        grid = v.expand(4, 3)
        kept = grid.repeat(1, 1)
        grid[2, 0] = 10
        grid[3] += 1
    """,
    ask="v.tolist(), grid.sum().item(), kept.sum().item()",
    section=WRITING,
    hints=[
        "How many slots lie behind `grid`? Does a single row of it use any slot twice?",
        "Follow the two writes in the storage of `v`. Then ask whether `repeat` ever gives a view.",
    ],
    mistakes=[
        Guess("rows-of-its-own", ([1, 2, 3], 36, 24), "`grid` has no slots but those of `v`."),
        Guess(
            "guard-expected",
            "raises",
            "The guard looks only at the tensor that is written to, and one row has no stride 0.",
        ),
        Guess("repeat-as-view", ([11, 3, 4], 72, 72), "`repeat` copies, even with counts of 1."),
    ],
)

predict_expanded_bytes = Prediction(
    id="predict_expanded_bytes",
    code="""
        e = torch.zeros(1, 5, dtype=torch.float32).expand(8, 5)
        results = [e.t(), e[:, 0].reshape(2, 4), e.reshape(40), e[:1].contiguous(), e == 0]
    """,
    ask="[result.untyped_storage().nbytes() for result in results]",
    difficulty="hard",
    section=HIDDEN,
    hints=[
        "Decide for each whether it is a view. A view has the storage of `e`, whatever its shape.",
        "Cutting an axis is always a view. Merging is one only if a single stride does it. A new "
        "tensor has a slot for each element, and a bool takes one byte.",
    ],
    mistakes=[
        Guess(
            "comparison-stays-expanded",
            [20, 20, 160, 20, 5],
            "The result of an elementwise operation has a slot for every element.",
        ),
        Guess(
            "reshape-always-copies",
            [20, 32, 160, 20, 40],
            "`reshape` copies only when it must. An axis of stride 0 can be cut like any other.",
        ),
    ],
)

EXERCISES = (
    predict_expand_layout,
    batch_of,
    gray_to_rgb,
    safe_expand,
    predict_expanded_write,
    independent_rows,
    predict_repeat_shapes,
    repeat_kv,
    upsample,
    prepend_token,
    sum_to_shape,
    predict_expanded_bytes,
    additive_mask,
    grouped_scores,
)
