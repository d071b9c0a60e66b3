"""Broadcasting: line two shapes up on the right, and stretch size-1 axes with stride 0."""

from typing import NamedTuple

from stridewise.layout.model import Layout, Shape


class Clash(NamedTuple):
    """The last axis on which the sizes differ and neither is 1, counted from the right (-1)."""

    axis: int


def broadcast_shape(a: Shape, b: Shape) -> Shape | Clash:
    rank = max(len(a), len(b))
    a, b = (1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b
    for axis in range(-1, -rank - 1, -1):
        if a[axis] != b[axis] and 1 not in (a[axis], b[axis]):
            return Clash(axis)
    return tuple(theirs if mine == 1 else mine for mine, theirs in zip(a, b, strict=True))


def expanded(layout: Layout, shape: Shape) -> Layout:
    """The layout of `expand(shape)`, for a shape that `layout` broadcasts to."""
    added = len(shape) - len(layout.shape)
    strides: list[int] = []
    for axis in reversed(range(len(shape))):
        if axis >= added:
            size, stride = layout.shape[axis - added], layout.strides[axis - added]
        else:
            # A new axis that stays at size 1 never takes a step; this is the stride torch gives it.
            size, stride = 1, shape[axis + 1] * strides[-1] if strides else 0
        strides.append(stride if size == shape[axis] else 0)
    return Layout(shape, tuple(reversed(strides)), layout.offset)
