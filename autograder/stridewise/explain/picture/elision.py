"""Which elements and slots of a large tensor are drawn. `None` stands for those left out."""

import math
from collections.abc import Collection, Iterable

from stridewise.layout import Index, Shape

Positions = list[int | None]

_MOST_ELEMENTS = 144
_ELEMENTS_ONCE_ELIDED = 48
_MOST_SLOTS = 144
_SMALL_STORAGE = 72
_SAMPLED_SLOTS = 12


def drawn_positions(shape: Shape, focus: Index | None = None) -> list[Positions]:
    """For each axis, the positions to draw: both ends, and the element at `focus`."""
    rank = len(shape)
    counts = list(shape)
    limits = [32] if rank == 1 else [*[8] * rank, 16, 20][2:]
    too_long = any(size > limit for size, limit in zip(shape, limits, strict=True))
    if too_long or math.prod(shape) > _MOST_ELEMENTS:
        limits = [12] if rank == 1 else [*[3] * rank, 6, 8][2:]
        counts = [min(size, limit) for size, limit in zip(shape, limits, strict=True)]
        while math.prod(counts) > _ELEMENTS_ONCE_ELIDED:
            counts[_axis_to_shorten(counts)] -= 1
    kept = [set(_ends(size, count)) for size, count in zip(shape, counts, strict=True)]
    for axis, position in enumerate(focus or ()):
        # Where one position is all that fits, the focus takes its place.
        kept[axis] = {position} if counts[axis] == 1 else kept[axis] | {position}
    return [_with_gaps(positions, size) for positions, size in zip(kept, shape, strict=True)]


def sampled(slots: Iterable[int]) -> list[int]:
    """The few slots that stand for an elided tensor in its storage."""
    ordered = sorted(set(slots))
    return [ordered[i] for i in _ends(len(ordered), _SAMPLED_SLOTS)]


def drawn_slots(size: int, wanted: Collection[int]) -> Positions:
    """A small storage whole; of a large one, its ends and the `wanted` slots."""
    inside = sorted(slot for slot in set(wanted) if 0 <= slot < size)
    if size <= _SMALL_STORAGE or size <= min(_MOST_SLOTS, 2 * len(inside)):
        return list(range(size))
    kept = {inside[i] for i in _ends(len(inside), _MOST_SLOTS)} | {0, size - 1}
    if len(kept) < _SAMPLED_SLOTS:
        # There is room to show what lies on either side.
        kept |= {near for slot in kept for near in (slot - 1, slot + 1) if 0 <= near < size}
    return _with_gaps(kept, size)


def even_length(count: int, fitting: int) -> int:
    """The length at which `count` cells wrap into the fewest lines, all about as long."""
    return math.ceil(count / math.ceil(count / fitting)) if count else 1


def _axis_to_shorten(counts: list[int]) -> int:
    """The outermost axis that is above its floor, with floors that drop only when they must."""
    outer = len(counts) - 2
    return next(
        axis
        for floors in ([2] * outer + [4, 6], [2] * outer + [3, 4], [1] * outer + [3, 4])
        for axis, floor in enumerate(floors)
        if counts[axis] > floor
    )


def _ends(size: int, count: int) -> list[int]:
    tail = min(count // 2, max(1, count // 3))
    return list(range(size)) if size <= count else [*range(count - tail), *range(size - tail, size)]


def _with_gaps(kept: Iterable[int], size: int) -> Positions:
    positions: Positions = []
    following = 0
    for position in sorted(kept):
        positions += [position] if position == following else [None, position]
        following = position + 1
    return positions if following == size else [*positions, None]
