"""What the exercises on products have in common: matrices as lists of rows, and ids into them."""

import math
from collections.abc import Sequence

from stridewise.checking import Draw, Grid, Input
from stridewise.checking.define.cases import Buffer

Rows = list[list[float]]


def rows_of(grid: Grid) -> Rows:
    """The runs along the last axis, in reading order."""
    values, width = grid.values, grid.shape[-1]
    return [values[start : start + width] for start in range(0, len(values), width)]


def matrices_of(grid: Grid) -> list[Rows]:
    """The matrices on the last two axes, in reading order."""
    rows, height = rows_of(grid), grid.shape[-2]
    return [rows[start : start + height] for start in range(0, len(rows), height)]


def dot(a: Sequence[float], b: Sequence[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


def product(a: Rows, b: Rows) -> Rows:
    columns = list(zip(*b, strict=True))
    return [[dot(row, column) for column in columns] for row in a]


def random_ids(draw: Draw, *shape: int, below: int) -> Input:
    def nested(sizes: Sequence[int]) -> object:
        return (
            [nested(sizes[1:]) for _ in range(sizes[0])] if sizes else draw.random.randrange(below)
        )

    return draw.given(nested(shape))


def many_ids(*shape: int, below: int) -> Input:
    """For a large input, whose code has to stay short enough to show."""
    code = f"(torch.arange({math.prod(shape)}) ** 3 % 10007 % {below})"
    return Input.over(Buffer(code, "int64"), f".view{shape}" if shape[1:] else "")


def large_mask(rows: int, columns: int) -> Input:
    code = f"(torch.arange({rows * columns}) % 7 != 3)"
    return Input.over(Buffer(code, "bool"), f".view({rows}, {columns})")
