"""Draws an exercise's arguments, once for each variant of layout, sizes and dtype.

The list of variants is fixed, so that no edge case depends on luck. The seed changes only the
values and the largest size. That size stays odd or even, and stays the largest.

Each variant has an arrangement, which is a function that lays a shape out in a storage.
"""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from stridewise.checking.define.cases import Buffer, Input, Placeholder
from stridewise.layout import Shape

# The number of slots in a storage, and the view expression that turns it into the tensor.
Recipe = tuple[int, str]
# An arrangement returns None if it does not apply to the shape, as when it needs more axes.
Arrangement = Callable[[Shape], Recipe | None]
T = TypeVar("T")
# The length of the axis in a long case. It is more than 8 bits can count, and it is a prime, so a
# loop over pieces of any usual size gets a second piece and a short last one.
LONG_AXIS = 263
# A probe for Python loops makes an axis longer by this much.
_PROBE_GROWTH = 32
_LONGEST_LITERAL = 24
_MOST_AXES = 6
# Adding this amount gives a value that float32 has to round, and that int32 cannot hold. Sums of
# such values are still exact in the dtype itself.
_BEYOND_FLOAT32 = {"float64": "2**-30", "int64": "10**10"}
# Multiples of 1/4 survive half precision. After this step most of them do not.
_BEYOND_HALF = ".mul(1.01)"


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers)) or "()"


def _recipe_for(base: Sequence[int], then: str = "") -> Recipe:
    """Return the recipe that views a whole storage with shape `base`, and then applies `then`."""
    return math.prod(base), ("" if len(base) == 1 else f".view({_listed(base)})") + then


def _stored_in_order(shape: Shape, order: Sequence[int]) -> Recipe:
    """Return the recipe whose axes lie in memory in this `order`, from outermost to innermost."""
    back = _listed([order.index(axis) for axis in range(len(shape))])
    return _recipe_for(
        [shape[axis] for axis in order], ".t()" if back == "1, 0" else f".permute({back})"
    )


def contiguous(shape: Shape) -> Recipe:
    return _recipe_for(shape)


def offset(shape: Shape) -> Recipe:
    size, expression = _recipe_for(shape)
    return size + 5, f"[3:{size + 3}]{expression}"


def cropped(shape: Shape) -> Recipe | None:
    if len(shape) < 2:
        return None
    lead = "..., " if len(shape) > 2 else ""
    return _recipe_for([*shape[:-2], shape[-2] + 1, shape[-1] + 2], f"[{lead}1:, 1:-1]")


def stepped_last(shape: Shape) -> Recipe | None:
    lead = "..., " if len(shape) > 1 else ""
    return _recipe_for([*shape[:-1], shape[-1] * 2], f"[{lead}1::2]") if shape else None


def stepped_first(shape: Shape) -> Recipe | None:
    return _recipe_for([shape[0] * 2, *shape[1:]], "[::2]") if len(shape) > 1 else None


def reversed_axes(shape: Shape) -> Recipe | None:
    return _stored_in_order(shape, range(len(shape))[::-1]) if len(shape) > 1 else None


def reversed_and_stepped(shape: Shape) -> Recipe | None:
    if len(shape) < 2:
        return stepped_last(shape)
    size, expression = _stored_in_order((shape[0] * 2, *shape[1:]), range(len(shape))[::-1])
    return size, f"{expression}[1::2]"


def swapped_outer(shape: Shape) -> Recipe | None:
    """Store (B, T, D) with time outermost, or (B, H, T, d) as it is after heads are split."""
    rank = len(shape)
    order = [*range(rank - 3), rank - 2, rank - 3, rank - 1]
    return _stored_in_order(shape, order) if rank > 2 else None


def channels_last(shape: Shape) -> Recipe | None:
    rank = len(shape)
    order = [*range(rank - 3), rank - 2, rank - 1, rank - 3]
    return _stored_in_order(shape, order) if rank > 2 else None


def expanded_first(shape: Shape) -> Recipe | None:
    return _recipe_for([1, *shape[1:]], f".expand({_listed(shape)})") if len(shape) > 1 else None


def expanded_last(shape: Shape) -> Recipe | None:
    return _recipe_for([*shape[:-1], 1], f".expand({_listed(shape)})") if shape else None


class Variant(NamedTuple):
    """One combination of layout, sizes and dtype on which every exercise is tried."""

    arrangement: Arrangement
    sizes: str  # "rising", "falling", "mixed" or "equal"
    dtype: str = "float32"
    # The positions of the sizes that become 1. Negative positions count from the end.
    ones: Sequence[int] = ()
    # The positions of the sizes that a probe makes larger. They are all negative.
    enlarged: Sequence[int] = ()
    # For a long case, the position of one size and its value. The other sizes are then 1.
    long: tuple[int, int] | None = None
    # Whether the floating-point tensors have values that half precision has to round.
    beyond_half: bool = False
    # The layout of every tensor after the first, if it differs from `arrangement`.
    others: Arrangement | None = None


VARIANTS = (
    Variant(contiguous, "rising"),
    Variant(contiguous, "falling", "float64"),
    Variant(contiguous, "equal", "int64"),
    Variant(offset, "mixed"),
    Variant(reversed_axes, "rising"),
    Variant(stepped_last, "falling"),
    Variant(cropped, "rising", "float64"),
    Variant(stepped_first, "mixed", "int64"),
    Variant(reversed_axes, "equal"),
    Variant(channels_last, "rising"),
    Variant(swapped_outer, "mixed"),
    Variant(expanded_first, "falling"),
    Variant(expanded_last, "rising"),
    Variant(reversed_axes, "falling", ones=[-1]),
    Variant(offset, "equal", ones=range(_MOST_AXES)),
    *(Variant(contiguous, "rising", ones=[axis]) for axis in range(_MOST_AXES)),
    Variant(contiguous, "falling", "float64", beyond_half=True),
    Variant(contiguous, "mixed", others=reversed_and_stepped),
    Variant(reversed_and_stepped, "rising", others=contiguous),
)


class Draw:
    """Makes the sizes and tensors for one variant. An exercise's `cases` function receives it."""

    device = Placeholder.DEVICE

    def __init__(
        self, variant: Variant, number: int, seed: str, *, probe: bool = False, exact: bool = False
    ) -> None:
        self.variant = variant
        # Whether `tensor` and `numbers` give values that float32 cannot represent.
        self.delicate = exact and variant.dtype in _BEYOND_FLOAT32
        self.random = random.Random(seed)
        self._number = number
        self._probe = probe
        self.most_sizes = 0
        self._drew_tensor = self._layout_applied = self._drew_floats = False

    @property
    def once(self) -> bool:
        """True only in the first variant (contiguous, float32). Use it to add an edge case once."""
        return self._number == 0 and not self._probe

    @property
    def adds_something(self) -> bool:
        """Whether the cases drawn so far are worth keeping.

        The cases add nothing if this variant's layout or its size-1 axis applied to none of them.
        """
        if self.variant.beyond_half:
            return self._drew_floats
        has_axis = min(self.variant.ones, default=0) < max(self.most_sizes, 1)
        return has_axis and (self._layout_applied or not self._drew_tensor)

    def sizes(self, count: int, smallest: int = 2) -> Shape:
        """Return sizes for the axes over which an answer must not loop in Python.

        Ask for all of them in one call. Depending on the variant, the sizes are all different (for
        up to four sizes), or all equal, or some of them are 1.
        """
        self.most_sizes = max(self.most_sizes, count)
        if self.variant.long:
            position, length = self.variant.long
            return tuple(length if axis == position else 1 for axis in range(count))
        first = smallest
        if count < 3:
            first += self._number % 2
        if count == 1:
            first += 2
        sizes = [first + axis % 4 for axis in range(count)]
        if self.variant.sizes == "equal":
            sizes = [smallest + 1] * count
        elif sizes and not self._probe and not self.once:
            sizes[sizes.index(max(sizes))] += 2 * self.random.randint(0, 1 if count > 2 else 2)
        if self.variant.sizes == "falling":
            sizes.reverse()
        elif self.variant.sizes == "mixed":
            sizes = sizes[1::2] + sizes[::2]
        for axis in range(count):
            if axis in self.variant.ones or axis - count in self.variant.ones:
                sizes[axis] = 1
            if axis - count in self.variant.enlarged:
                sizes[axis] += _PROBE_GROWTH
        return tuple(sizes)

    def turn(self, *options: T) -> T:
        """Return one of the options. Successive variants take them in turn, whatever the seed."""
        return options[self._number % len(options)]

    def tensor(self, *shape: int, dtype: str | None = None) -> Input:
        """Return a tensor for an exercise that only moves data.

        Its storage holds consecutive positive numbers, in float32, float64 or int64.
        """
        dtype = dtype or self.variant.dtype
        start = 1 if self.once and not self._drew_tensor else self.random.randint(2, 40)

        def code(size: int) -> str:
            if dtype == "float32":
                return f"torch.arange({start}., {start + size}.)"
            return f"torch.arange({start}, {start + size}{_dtype_option(dtype, 'int64')})"

        return self._lay_out(shape, dtype, code)

    def numbers(self, *shape: int, dtype: str | None = None, over: int = 1) -> Input:
        """Return a tensor for an exercise that does arithmetic.

        It holds irregular multiples of 1/4 between -12.5 and 12.5, in float32 or float64. They are
        divided by `over`, which should be a power of 2. Use it where large values would saturate a
        softmax.
        """
        dtype = dtype or ("float64" if self.variant.dtype == "float64" else "float32")
        start = self.random.randint(5, 99)

        def code(size: int) -> str:
            if size <= _LONGEST_LITERAL:
                quarters = self.random.sample([*range(-16, 0), *range(1, 17)], size)
                return _literal([quarter / 4 / over for quarter in quarters], dtype)
            cast = "" if dtype == "float32" else f".to(torch.{dtype})"
            scale = "" if over == 1 else f".div({over})"
            return f"(torch.arange({start}, {start + size}) ** 3 % 101 / 4 - 12.5){scale}{cast}"

        return self._lay_out(shape, dtype, code)

    def given(self, values: Any, dtype: str = "int64") -> Input:
        """Return a tensor with exactly these values, such as indices, in this variant's layout.

        `values` is a nested list. An expanded layout cannot hold arbitrary values, so a layout with
        a step takes its place.
        """
        wanted = torch.tensor(values, dtype=getattr(torch, dtype))
        flat = wanted.flatten().tolist()
        arrangement = self._arrangement
        if arrangement in (expanded_first, expanded_last):
            arrangement = stepped_last
        size, expression = self._recipe(tuple(wanted.shape), arrangement)
        slots = Input.over(Buffer(f"torch.arange({size})", "int64"), expression).layout.slots()
        # The unused slots hold valid values too. An answer that reads them as indices then gets a
        # wrong result, and not a confusing IndexError.
        stored = [flat[-1 - slot % len(flat)] if flat else 0 for slot in range(size)]
        for slot, value in zip(slots, flat, strict=True):
            stored[slot] = value
        return Input.over(Buffer(_literal(stored, dtype), dtype), expression)

    def last_step(self, dtype: str) -> str:
        """Return the code with which this variant's buffers of `dtype` end.

        In one variant it makes floats 1% larger, so that half precision has to round them.
        """
        if not self.variant.beyond_half or dtype not in ("float32", "float64"):
            return ""
        self._drew_floats = True
        return _BEYOND_HALF

    @property
    def _arrangement(self) -> Arrangement:
        """The arrangement of the next tensor."""
        others = self.variant.others if self._drew_tensor else None
        return others or self.variant.arrangement

    def _recipe(self, shape: Shape, arrangement: Arrangement) -> Recipe:
        recipe = arrangement(shape)
        self._drew_tensor = True
        self._layout_applied |= recipe is not None
        return recipe or contiguous(shape)

    def _lay_out(self, shape: Shape, dtype: str, code: Callable[[int], str]) -> Input:
        size, expression = self._recipe(shape, self._arrangement)
        added = (
            f".add({_BEYOND_FLOAT32[dtype]})" if self.delicate and dtype in _BEYOND_FLOAT32 else ""
        )
        return Input.over(Buffer(code(size) + added + self.last_step(dtype), dtype), expression)


def _dtype_option(dtype: str, inferred: str) -> str:
    return "" if dtype == inferred else f", dtype=torch.{dtype}"


def _literal(values: list[Any], dtype: str) -> str:
    """Return the code for a 1-D tensor. It names the dtype only if torch would infer another."""
    if not values or isinstance(values[0], float):
        inferred = "float32"
    else:
        inferred = {int: "int64", bool: "bool"}.get(type(values[0]), "")
    text = repr(values).replace("inf", "torch.inf").replace("nan", "torch.nan")
    return f"torch.tensor({text}{_dtype_option(dtype, inferred)})"
