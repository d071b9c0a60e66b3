"""Draws an exercise's arguments, once for each variant of layout, sizes and dtype.

The variants are fixed. The seed only changes values and makes the largest size larger, keeping its
parity and the order of the sizes, so no edge case depends on luck.
"""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from stridewise.checking.define import arrangements as arranged
from stridewise.checking.define.cases import Buffer, Input, Placeholder
from stridewise.layout import Shape

T = TypeVar("T")
PROBE_GROWTH = 32
_LONGEST_LITERAL = 24
_MOST_AXES = 6
# Added to a value, these make float32 round it, while sums in the value's own dtype stay exact.
_DELICATE = {"float64": "2**-30", "int64": "10**8"}


class Variant(NamedTuple):
    arrangement: arranged.Arrangement
    sizes: str  # "rising", "falling", "mixed" or "equal"
    dtype: str = "float32"
    # The sizes to replace with 1 (counted from the end if negative), and those to enlarge.
    ones: Sequence[int] = ()
    enlarged: Sequence[int] = ()


VARIANTS = (
    Variant(arranged.contiguous, "rising"),
    Variant(arranged.contiguous, "falling", "float64"),
    Variant(arranged.contiguous, "equal", "int64"),
    Variant(arranged.offset, "mixed"),
    Variant(arranged.reversed_axes, "rising"),
    Variant(arranged.stepped_last, "falling"),
    Variant(arranged.cropped, "rising", "float64"),
    Variant(arranged.stepped_first, "mixed", "int64"),
    Variant(arranged.reversed_axes, "equal"),
    Variant(arranged.channels_last, "rising"),
    Variant(arranged.swapped_outer, "mixed"),
    Variant(arranged.expanded_first, "falling"),
    Variant(arranged.expanded_last, "rising"),
    Variant(arranged.reversed_axes, "falling", ones=[-1]),
    Variant(arranged.offset, "equal", ones=range(_MOST_AXES)),
    *(Variant(arranged.contiguous, "rising", ones=[axis]) for axis in range(_MOST_AXES)),
)


class Draw:
    """What an exercise's `cases` function draws its arguments from."""

    device = Placeholder.DEVICE

    def __init__(
        self, variant: Variant, number: int, seed: str, *, probe: bool = False, exact: bool = False
    ) -> None:
        self.variant = variant
        # Whether `tensor` and `numbers` give values that float32 cannot hold.
        self.delicate = exact and variant.dtype in _DELICATE
        self.random = random.Random(seed)
        self._number = number
        self._probe = probe
        self.most_sizes = 0
        self._drew_tensor = self._arranged = False

    @property
    def once(self) -> bool:
        """True in one variant only (contiguous, float32), for edge cases that need no more."""
        return self._number == 0 and not self._probe

    @property
    def adds_something(self) -> bool:
        """False if this variant's layout or size-1 axis did not apply to what was drawn."""
        has_axis = min(self.variant.ones, default=0) < max(self.most_sizes, 1)
        return has_axis and (self._arranged or not self._drew_tensor)

    def sizes(self, count: int, smallest: int = 2) -> Shape:
        """Sizes of the axes that no Python loop may run over. Ask for all of them in one call.

        They are distinct (up to four of them), or all equal, or some are 1, by variant.
        """
        self.most_sizes = max(self.most_sizes, count)
        first = smallest + (self._number % 2 if count < 3 else 0) + (2 if count == 1 else 0)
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
                sizes[axis] += PROBE_GROWTH
        return tuple(sizes)

    def turn(self, *options: T) -> T:
        """Each option in turn from one variant to the next, whatever the seed."""
        return options[self._number % len(options)]

    def tensor(self, *shape: int, dtype: str | None = None) -> Input:
        """Data that is only moved: consecutive positive numbers, in float32, float64 or int64."""
        dtype = dtype or self.variant.dtype
        start = 1 if self.once and not self._drew_tensor else self.random.randint(2, 40)

        def code(size: int) -> str:
            if dtype == "float32":
                return f"torch.arange({start}., {start + size}.)"
            return f"torch.arange({start}, {start + size}{_dtype_option(dtype, 'int64')})"

        return self._lay_out(shape, dtype, code)

    def numbers(self, *shape: int, dtype: str | None = None, over: int = 1) -> Input:
        """Data for arithmetic: irregular multiples of 1/4 within ±12.5, in float32 or float64.

        They are divided by `over`, a power of 2, where large ones would saturate a softmax.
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
        """Indices, masks or other exact values, as a nested list, in this variant's layout."""
        wanted = torch.tensor(values, dtype=getattr(torch, dtype))
        flat = wanted.flatten().tolist()
        arrangement = self.variant.arrangement
        if arrangement in (arranged.expanded_first, arranged.expanded_last):
            arrangement = arranged.stepped_last
        size, expression = self._recipe(tuple(wanted.shape), arrangement)
        slots = Input.over(Buffer(f"torch.arange({size})", "int64"), expression).layout.slots()
        # The gaps hold plausible values, so that reading one is wrong but not an IndexError.
        stored = [flat[-1 - slot % len(flat)] if flat else 0 for slot in range(size)]
        for slot, value in zip(slots, flat, strict=True):
            stored[slot] = value
        return Input.over(Buffer(_literal(stored, dtype), dtype), expression)

    def _recipe(self, shape: Shape, arrangement: arranged.Arrangement) -> arranged.Recipe:
        recipe = arrangement(shape)
        self._drew_tensor = True
        self._arranged |= recipe is not None
        return recipe or arranged.contiguous(shape)

    def _lay_out(self, shape: Shape, dtype: str, code: Callable[[int], str]) -> Input:
        size, expression = self._recipe(shape, self.variant.arrangement)
        added = f".add({_DELICATE[dtype]})" if self.delicate and dtype in _DELICATE else ""
        return Input.over(Buffer(code(size) + added, dtype), expression)


def _dtype_option(dtype: str, inferred: str) -> str:
    return "" if dtype == inferred else f", dtype=torch.{dtype}"


def _literal(values: list[Any], dtype: str) -> str:
    inferred = {int: "int64", bool: "bool"}.get(type(values[0]), "") if values else ""
    floats = not values or isinstance(values[0], float)
    text = repr(values).replace("inf", "torch.inf").replace("nan", "torch.nan")
    return f"torch.tensor({text}{_dtype_option(dtype, 'float32' if floats else inferred)})"
