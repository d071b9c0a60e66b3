"""Gives an exercise's edge cases the layouts and the values that the first variant lacks.

Under `draw.once`, tensors are contiguous, and `draw.tensor` holds rising positive numbers. An
answer that has a branch for a special size is often right on such a tensor, and wrong on others.
"""

import itertools
import math

import torch

from stridewise.checking import Draw, Input
from stridewise.checking.define.draw import contiguous, reversed_and_stepped

# Each list has both signs, zeros and ties. A difference of two of the floats is rounded, and the
# largest integer does not fit in int32. Seven values do not line up with a short axis.
_IRREGULAR = {
    "float64": (-7.3, 0.0, 250.7, 0.1, -0.001, 0.0, 0.1),
    "int64": (-7, 0, 2**40 + 1, 3, -1, 0, 3),
}


def once_in_float64(draw: Draw) -> bool:
    """Like `draw.once`, but for the contiguous variant whose float64 values float32 would round.

    Its cases are reported only after the others, which are easier to read. An exercise with the
    rule `View` has no such variant.
    """
    variant = draw.variant
    is_plain = variant.arrangement is contiguous and variant.dtype == "float64"
    return is_plain and (draw.delicate or variant.beyond_half)


def strided(draw: Draw) -> Draw:
    """Return a `Draw` like this one, whose tensors have an offset, gaps and reversed axes."""
    variant = draw.variant._replace(arrangement=reversed_and_stepped)
    return Draw(variant, 1, str(draw.random.random()), exact=draw.delicate)


def irregular(draw: Draw, *shape: int) -> Input:
    """Return a tensor whose values only a plain copy is sure to preserve.

    Use it under `draw.delicate`. There the variant's dtype is float64 or int64, and the result is
    compared without a tolerance.
    """
    dtype = draw.variant.dtype
    values = itertools.islice(itertools.cycle(_IRREGULAR[dtype]), math.prod(shape))
    nested = torch.tensor(list(values), dtype=getattr(torch, dtype)).view(shape).tolist()
    return draw.given(nested, dtype)
