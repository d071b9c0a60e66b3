"""Whether tensors share memory, at any size."""

import torch

from stridewise.layout import Layout
from stridewise.recording.tensors import overlap


def same_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    """One storage, or two over the same bytes, as NumPy and DLPack can give."""
    first, second = a.untyped_storage(), b.untyped_storage()
    return first is second or overlap(first, second)


def overlaps_itself(layout: Layout) -> bool:
    """As `Layout.overlaps_itself`, but it visits the elements only if the axes interleave."""
    reach = 0
    for stride, size in sorted(zip(layout.strides, layout.shape, strict=True)):
        if size > 1 and stride <= reach:
            return layout.overlaps_itself
        reach += stride * (size - 1)
    return False
