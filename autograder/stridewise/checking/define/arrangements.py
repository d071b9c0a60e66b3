"""The ways in which a tensor of a given shape is laid over a storage."""

import math
from collections.abc import Callable, Sequence

from stridewise.layout import Shape

# How many slots the storage has, and the view expression that turns it into the tensor.
Recipe = tuple[int, str]
# None: this arrangement makes no difference to a tensor of that shape.
Arrangement = Callable[[Shape], Recipe | None]


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers)) or "()"


def _viewed(base: Sequence[int], then: str = "") -> Recipe:
    return math.prod(base), ("" if len(base) == 1 else f".view({_listed(base)})") + then


def _stored_in_order(shape: Shape, order: Sequence[int]) -> Recipe:
    back = _listed([order.index(axis) for axis in range(len(shape))])
    return _viewed(
        [shape[axis] for axis in order], ".t()" if back == "1, 0" else f".permute({back})"
    )


def contiguous(shape: Shape) -> Recipe:
    return _viewed(shape)


def offset(shape: Shape) -> Recipe:
    size, expression = _viewed(shape)
    return size + 5, f"[3:{size + 3}]{expression}"


def cropped(shape: Shape) -> Recipe | None:
    if len(shape) < 2:
        return None
    lead = "..., " if len(shape) > 2 else ""
    return _viewed([*shape[:-2], shape[-2] + 1, shape[-1] + 2], f"[{lead}1:, 1:-1]")


def stepped_last(shape: Shape) -> Recipe | None:
    lead = "..., " if len(shape) > 1 else ""
    return _viewed([*shape[:-1], shape[-1] * 2], f"[{lead}1::2]") if shape else None


def stepped_first(shape: Shape) -> Recipe | None:
    return _viewed([shape[0] * 2, *shape[1:]], "[::2]") if len(shape) > 1 else None


def reversed_axes(shape: Shape) -> Recipe | None:
    return _stored_in_order(shape, range(len(shape))[::-1]) if len(shape) > 1 else None


def swapped_outer(shape: Shape) -> Recipe | None:
    """Time-major for (B, T, D); freshly split heads for (B, H, T, d)."""
    rank = len(shape)
    order = [*range(rank - 3), rank - 2, rank - 3, rank - 1]
    return _stored_in_order(shape, order) if rank > 2 else None


def channels_last(shape: Shape) -> Recipe | None:
    rank = len(shape)
    order = [*range(rank - 3), rank - 2, rank - 1, rank - 3]
    return _stored_in_order(shape, order) if rank > 2 else None


def expanded_first(shape: Shape) -> Recipe | None:
    return _viewed([1, *shape[1:]], f".expand({_listed(shape)})") if len(shape) > 1 else None


def expanded_last(shape: Shape) -> Recipe | None:
    return _viewed([*shape[:-1], 1], f".expand({_listed(shape)})") if shape else None
