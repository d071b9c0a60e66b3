"""Helpers for the exercises on matrix products: arithmetic on lists of rows, and index inputs."""

import itertools
import math
from collections.abc import Iterator, Sequence

from stridewise.checking import Draw, Grid, Input
from stridewise.checking.define.cases import Buffer

Rows = list[list[float]]


def rows_of(grid: Grid) -> Rows:
    """Return the grid's rows along its last axis, in row-major order."""
    values, width = grid.values, grid.shape[-1]
    return [values[start : start + width] for start in range(0, len(values), width)]


def matrices_of(grid: Grid) -> list[Rows]:
    """Return the matrices on the grid's last two axes, in row-major order."""
    rows, height = rows_of(grid), grid.shape[-2]
    return [rows[start : start + height] for start in range(0, len(rows), height)]


def dot(a: Sequence[float], b: Sequence[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


def product(a: Rows, b: Rows) -> Rows:
    columns = list(zip(*b, strict=True))
    return [[dot(row, column) for column in columns] for row in a]


def with_several_ones(*sizes: int) -> Iterator[tuple[int, ...]]:
    """Yield `sizes` with several of them set to 1, in every way.

    The variants already set one size to 1, and all of them.
    """
    for shape in itertools.product(*((size, 1) for size in sizes)):
        if 1 < shape.count(1) < len(sizes):
            yield shape


def random_ids(draw: Draw, *shape: int, below: int) -> Input:
    """Return a small tensor of random indices from 0 to `below` - 1, in this variant's layout."""

    def nested(sizes: Sequence[int]) -> object:
        return (
            [nested(sizes[1:]) for _ in range(sizes[0])] if sizes else draw.random.randrange(below)
        )

    return draw.given(nested(shape))


def many_ids(*shape: int, below: int) -> Input:
    """Return a large tensor of indices. A formula computes them, so its code is short to show."""
    code = f"(torch.arange({math.prod(shape)}) ** 3 % 10007 % {below})"
    return Input.over(Buffer(code, "int64"), f".view{shape}" if shape[1:] else "")


def large_mask(rows: int, columns: int) -> Input:
    code = f"(torch.arange({rows * columns}) % 7 != 3)"
    return Input.over(Buffer(code, "bool"), f".view({rows}, {columns})")
