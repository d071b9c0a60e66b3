"""An index formula, which is both a problem's statement and its oracle."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stridewise.catalog.families.chains import listed
from stridewise.checking import Grid
from stridewise.layout import Index, Shape


def linear(*terms: tuple[int | str, str], plus: int = 0) -> str:
    """Such as `2 * i + j + 1`, from (factor, letter) pairs."""
    parts = [name if factor == 1 else f"{factor} * {name}" for factor, name in terms if factor]
    return " + ".join([*parts, str(plus)] if plus or not parts else parts)


def tupled(items: Sequence[object]) -> str:
    return f"({listed(items)}{',' * (len(items) == 1)})"


def fitting(size: str, reach: int, step: int) -> str:
    """How many positions, `step` apart, leave `reach` more of an axis of this size."""
    return f"({size} - {reach + 1}) // {step} + 1"


def numbered(shape: Sequence[int]) -> Grid:
    counter = itertools.count()
    return Grid.of(shape, lambda *_: next(counter))


@dataclass(frozen=True)
class Formula:
    """`y[target] = x[source]`. Every part is Python, over the sizes and the letters."""

    # A name for the size of each axis of `x`.
    sizes: Sequence[str]
    # How far each letter runs.
    ranges: Mapping[str, str]
    target: Sequence[str]
    source: Sequence[str]
    # The shape of `y`, where the target is not just letters.
    shape: Sequence[str] = ()
    # An axis named here is this many times as long as its name says.
    factors: Mapping[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"y[{listed(self.target)}] = x[{listed(self.source)}]"

    @property
    def given(self) -> str:
        shape = [linear((self.factors.get(name, 1), name)) for name in self.sizes]
        return f"`x` has shape `{tupled(shape)}`"

    @property
    def result_shape(self) -> Sequence[str]:
        return self.shape or [self.ranges[letter] for letter in self.target]

    def scaled(self, sizes: Sequence[int]) -> Shape:
        """The shape of `x` when the names have these values."""
        return tuple(
            n * self.factors.get(name, 1) for name, n in zip(self.sizes, sizes, strict=True)
        )

    def pairs(self, shape: Shape) -> tuple[Shape, Iterator[tuple[Index, Index]]]:
        """For an `x` of this shape: the shape of `y`, and each target with its source."""
        sizes = [n // self.factors.get(name, 1) for name, n in zip(self.sizes, shape, strict=True)]
        result: tuple[Shape, Iterator[tuple[Index, Index]]] = self._compiled(*sizes)
        return result

    def moved(self, x: Grid) -> Grid:
        shape, pairs = self.pairs(x.shape)
        values = {target: x[source] for target, source in pairs}
        return Grid.of(shape, lambda *index: values[index])

    def combined(self, x: Grid, combine: Callable[[list[Any]], Any]) -> Grid:
        """Each element of `y` is made from all of the sources that have it as their target."""
        shape, pairs = self.pairs(x.shape)
        groups: dict[Index, list[Any]] = {}
        for target, source in pairs:
            groups.setdefault(target, []).append(x[source])
        return Grid.of(shape, lambda *index: combine(groups.get(index, [])))

    @functools.cached_property
    def _compiled(self) -> Any:
        loops = " ".join(f"for {letter} in range({end})" for letter, end in self.ranges.items())
        pairs = f"(({tupled(self.target)}, {tupled(self.source)}) {loops})"
        return eval(f"lambda {listed(self.sizes)}: ({tupled(self.result_shape)}, {pairs})", {})
