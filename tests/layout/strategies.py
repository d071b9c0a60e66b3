"""Random layouts, and real tensors that have them."""

import math

import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from stridewise.layout import Layout, row_major_strides


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


shapes = st.lists(st.sampled_from([2, 3, 1, 4, 2, 3, 1, 6, 2, 0]), max_size=4).map(tuple)


@st.composite
def layouts(draw):
    """Packed layouts with some strides disturbed, so that mergeable axes stay common."""
    shape = draw(shapes)
    step = draw(st.integers(1, 2))
    strides = [
        draw(st.sampled_from([stride * step] * 4 + [0, 1, 2, 5]))
        for stride in row_major_strides(shape)
    ]
    order = draw(st.just(range(len(shape))) | st.permutations(range(len(shape))))
    offset = draw(st.integers(0, 3))
    return Layout(tuple(shape[i] for i in order), tuple(strides[i] for i in order), offset)


@st.composite
def reshapes(draw, numel):
    """A shape with `numel` elements."""
    if numel == 0:
        return tuple(draw(st.permutations([0, *draw(shapes)])))
    sizes = []
    for _ in range(draw(st.integers(0, 4))):
        rest = numel // math.prod(sizes)
        sizes.append(draw(st.sampled_from([n for n in range(1, rest + 1) if rest % n == 0])))
    rest = numel // math.prod(sizes)
    return tuple(sizes + [rest] * (rest > 1))


def tensor_with(layout):
    """Each element's value is the number of its slot."""
    return torch.arange(max(layout.extent, layout.offset)).as_strided(*layout)
