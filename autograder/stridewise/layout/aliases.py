"""How many elements live in one slot, worked out without visiting them."""

import math

from stridewise.layout.model import Layout

# Counting is a knapsack problem. The layouts that views produce need far fewer steps than this.
_MOST_STEPS = 1_000


def count_aliases(layout: Layout, slot: int) -> int | None:
    """The number of elements in `slot`; `None` if three or more long axes overlap too densely."""
    if layout.numel == 0:
        return 0
    axes = list(zip(layout.strides, layout.shape, strict=True))
    repeats = math.prod(size for stride, size in axes if stride == 0)
    moving = sorted((stride, size) for stride, size in axes if stride and size > 1)

    # Distance still to cover -> ways to be there, with the longest strides taken first.
    ways, steps = {slot - layout.offset: 1}, 0
    while len(moving) > 2:
        stride, size = moving.pop()
        reach = sum(step * (length - 1) for step, length in moving)
        following: dict[int, int] = {}
        for distance, count in ways.items():
            choices = _choices(distance, stride, size, reach)
            steps += len(choices)
            if steps > _MOST_STEPS:
                return None
            for i in choices:
                rest = distance - i * stride
                following[rest] = following.get(rest, 0) + count
        ways = following
    first, second = [*moving, (1, 1), (1, 1)][:2]
    return repeats * sum(count * _pairs(rest, first, second) for rest, count in ways.items())


def _choices(distance: int, stride: int, size: int, reach: int) -> range:
    """The positions on one axis that leave between 0 and `reach` of `distance` to the others."""
    return range(max(0, -((reach - distance) // stride)), min(size, distance // stride + 1))


def _pairs(distance: int, first: tuple[int, int], second: tuple[int, int]) -> int:
    """How many (i, j) within the two (stride, size) axes solve i × a + j × b = distance."""
    (a, rows), (b, columns) = first, second
    common = math.gcd(a, b)
    if distance % common:
        return 0
    choices = _choices(distance, a, rows, b * (columns - 1))
    # The i that work recur with this period, so only the first one has to be found.
    period = b // common
    residue = distance // common * pow(a // common, -1, period)
    return len(choices[(residue - choices.start) % period :: period])
