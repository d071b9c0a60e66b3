"""`explain_broadcast`: two shapes lined up on the right, and what becomes of each axis."""

import math
import sys
from dataclasses import dataclass
from typing import NamedTuple

from stridewise.errors import StridewiseError
from stridewise.explain.arguments import integers, strided, written_arguments
from stridewise.formatting import counted, table
from stridewise.layout import Clash, Layout, Shape, Strides, broadcast_shape, expanded


@dataclass(frozen=True, repr=False)
class BroadcastExplanation:
    text: str
    shape: Shape | None = None
    # The strides with which each side is read.
    strides: tuple[Strides, Strides] | None = None
    # Counted from the right: -1 is the last axis.
    clashing_axis: int | None = None

    @property
    def possible(self) -> bool:
        return self.shape is not None

    def __repr__(self) -> str:
        return self.text


class _Side(NamedTuple):
    name: str
    layout: Layout


def explain_broadcast(a: object, b: object) -> BroadcastExplanation:
    """Say how two tensors broadcast, or where they clash. A shape stands for a packed tensor."""
    names = written_arguments(sys._getframe(1), "explain_broadcast", 2)
    if not names or names[0] == names[1] or not all(name.isidentifier() for name in names):
        names = ["a", "b"]
    sides = [_Side(name, _layout(value, name)) for name, value in zip(names, (a, b), strict=True)]
    first, second = (side.layout.shape for side in sides)
    rank = max(len(first), len(second))
    rows = [["axis", *map(str, range(-rank, 0))]]
    rows += [_row(side.name, side.layout.shape, rank) for side in sides]

    shape = broadcast_shape(first, second)
    if isinstance(shape, Clash):
        axis = shape.axis
        rows.append(["", *("^" if i == axis else "" for i in range(-rank, 0))])
        headline = (
            f"{first} and {second} do not broadcast: on axis {axis} the sizes are "
            f"{first[axis]} and {second[axis]}, and neither is 1."
        )
        return BroadcastExplanation(_text(headline, rows, _remedy(sides)), clashing_axis=axis)

    mine, theirs = (expanded(side.layout, shape).strides for side in sides)
    rows.append(_row("result", shape, rank))
    rows.append(_row(f"strides of {names[0]}", mine, rank))
    rows.append(_row(f"strides of {names[1]}", theirs, rank))
    remarks = [_stretching(side, shape) for side in sides] + _warning(sides, shape)
    text = _text(f"{first} and {second} broadcast to {shape}.", rows if rank else [], remarks)
    return BroadcastExplanation(text, shape, (mine, theirs))


def _layout(value: object, name: str) -> Layout:
    if isinstance(value, int | float | complex):
        # As in `x + 2`: a number is a 0-dim operand, not a size.
        return Layout.packed(())
    if isinstance(value, tuple | list):
        shape = integers(value, f"The shape {name}")
        if min(shape, default=0) < 0:
            raise StridewiseError(f"{shape} is not a shape: every size must be 0 or more.")
        return Layout.packed(shape)
    return Layout.of(strided(value, name))


def _row(name: str, numbers: tuple[int, ...], rank: int) -> list[str]:
    return [name, *[""] * (rank - len(numbers)), *map(str, numbers)]


def _text(headline: str, rows: list[list[str]], remarks: list[str]) -> str:
    return "\n  ".join([headline, *table(rows, "<>"), *remarks])


def _stretching(side: _Side, shape: Shape) -> str:
    own = (1,) * len(shape) + side.layout.shape
    axes = [str(axis) for axis in range(-len(shape), 0) if own[axis] != shape[axis]]
    if not axes:
        return f"{side.name} is read as it is."
    listed = f"axes {', '.join(axes[:-1])} and {axes[-1]}" if axes[1:] else f"axis {axes[0]}"
    if 0 in shape:
        return f"{side.name} gets stride 0 on {listed}, and is never read: the result is empty."
    times = math.prod(shape) // side.layout.numel
    return (
        f"{side.name} gets stride 0 on {listed}: each element is read {times:,} times, not copied."
    )


def _warning(sides: list[_Side], shape: Shape) -> list[str]:
    """The classic silent bug: (N, 1) against (N,), also behind batch axes."""
    for column, flat in (sides, sides[::-1]):
        if column.layout.shape == (*flat.layout.shape, 1) and math.prod(shape) > flat.layout.numel:
            return [
                f"Careful: {column.layout.shape} with {flat.layout.shape} gives "
                f"{counted(math.prod(shape), 'result')}, not {flat.layout.numel:,}, and no error.",
                f"To pair the elements one to one, use {column.name}.squeeze(-1) "
                f"or {flat.name}.unsqueeze(-1).",
            ]
    return []


def _remedy(sides: list[_Side]) -> list[str]:
    """Offer trailing size-1 axes, where they would make the shorter shape fit."""
    short, long = sorted(sides, key=lambda side: len(side.layout.shape))
    for added in range(1, len(long.layout.shape) - len(short.layout.shape) + 1):
        padded = short.layout.shape + (1,) * added
        if not isinstance(broadcast_shape(padded, long.layout.shape), Clash):
            return [
                f"Shapes line up on the right. {short.name}[...{', None' * added}] "
                f"has shape {padded}, which would fit."
            ]
    return []
