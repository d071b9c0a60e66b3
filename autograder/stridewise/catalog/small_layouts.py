"""Many small layouts, for the exercises that take a shape and strides as plain numbers.

They have one to five axes, and mix gaps, overlaps, strides of 0, moved axes and size-1 axes. The
seed is fixed, so every learner gets the same layouts. Each layout has few elements, so an answer
that lists them all is fast too.
"""

import functools
import math
import random

from stridewise.layout import Layout

_MOST_ELEMENTS = 48
# Chance rarely gives these. Each is not row-major, but passes a test that looks at too little.
_DECEPTIVE = (
    # The first and the last stride are row-major.
    Layout((2, 2, 3), (6, 2, 1)),
    # The strides fall, and there are as many slots from the first to the last as elements.
    Layout((2, 2, 3), (7, 2, 1)),
    # The longest axis reaches exactly as far as it would without gaps.
    Layout((2, 2, 2), (4, 1, 1)),
    # The last four axes are row-major.
    Layout((2, 2, 2, 2, 2), (17, 8, 4, 2, 1)),
    # No two axes merge, and two of them are alike.
    Layout((2, 3, 2, 2), (0, 5, 0, 1)),
    # Every element is in the same slot.
    Layout((2, 3), (0, 0), 4),
    Layout((3,), (0,), 2),
)


@functools.cache
def small_layouts(count: int) -> tuple[Layout, ...]:
    """Return `count` layouts. A larger count gives the same layouts first, and then more."""
    chance = random.Random(0)
    layouts = list(_DECEPTIVE)
    while len(layouts) < count:
        layout = _random_layout(chance, rank=2 + len(layouts) % 4)
        if layout.numel <= _MOST_ELEMENTS:
            layouts.append(layout)
    return tuple(layouts[:count])


def _random_layout(chance: random.Random, rank: int) -> Layout:
    shape = [chance.choice((1, 2, 2, 3, 4)) for _ in range(rank)]
    strides = [0] * rank
    # This is the stride with which the next axis would merge with the axes after it.
    merging = 1
    for axis in reversed(range(rank)):
        is_free = shape[axis] == 1 or chance.random() < 0.3
        others = 0, 1, merging + 1, 2 * merging, math.prod(shape[axis + 1 :])
        strides[axis] = chance.choice(others) if is_free else merging
        if shape[axis] > 1:
            merging = shape[axis] * strides[axis]
    order = chance.sample(range(rank), rank) if chance.random() < 0.4 else range(rank)
    offset = chance.choice((0, 1, 5, 300))
    return Layout(tuple(shape[n] for n in order), tuple(strides[n] for n in order), offset)
