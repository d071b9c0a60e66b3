"""The tensors that oracles work on: a shape and a number at each index, and nothing else."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import torch

from stridewise.layout import Index, Layout, indices


class _AnyInt:
    def __repr__(self) -> str:
        return "any"


# In an oracle's tuple, stands where every integer is right, such as a size-1 axis's stride.
ANY_INT: Any = _AnyInt()


class Grid:
    """Indexed by whole integers only, so an oracle spells the task out and cannot give it away.

    A result whose `dtype` is `None` has the dtype of the first tensor argument. Arguments also
    carry `layout`, `storage` (a number that tensors on one storage have in common) and
    `storage_size` (in slots).
    """

    layout: Layout
    storage: int
    storage_size: int

    def __init__(self, shape: Sequence[int], values: Iterable[Any], dtype: str | None = None):
        self.shape = tuple(shape)
        self.dtype = dtype
        self._cells = dict(zip(indices(shape), values, strict=True))

    @classmethod
    def of(cls, shape: Sequence[int], value: Callable[..., Any], dtype: str | None = None) -> Self:
        """The grid that holds `value(i, j, ...)` at each index."""
        return cls(shape, [value(*index) for index in indices(shape)], dtype)

    @classmethod
    def zeros(cls, shape: Sequence[int], dtype: str | None = None) -> Self:
        return cls(shape, [0] * math.prod(shape), dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return len(self._cells) * itemsize(self.dtype or "float32")

    @property
    def values(self) -> list[Any]:
        """Every element, in reading order."""
        return list(self._cells.values())

    def __getitem__(self, index: int | Index) -> Any:
        return self._cells[index if isinstance(index, tuple) else (index,)]

    def __setitem__(self, index: int | Index, value: Any) -> None:
        index = index if isinstance(index, tuple) else (index,)
        if index not in self._cells:
            raise KeyError(index)
        self._cells[index] = value


def itemsize(dtype: str) -> int:
    size: int = getattr(torch, dtype).itemsize
    return size
