"""Finds the step at which a channels_last tensor became a row-major one.

Strides alone would not do: a permuted table of attention biases has those of channels_last by
chance. So the format counts only in values that came into the trace with it, or were given it.
"""

from collections.abc import Sequence

from stridewise.explain.memory.lifetimes import Lifetime
from stridewise.explain.memory.trace_step import TraceStep
from stridewise.layout import Layout

_KEPT, _LOST = "kept", "lost"

# An argument's layout, and its storage unless that is older than the trace.
Operand = tuple[Layout, Lifetime | None]


def is_channels_last(layout: Layout) -> bool:
    """In that order, with or without gaps, and not row-major as well."""
    shape, strides, _ = layout
    if len(shape) not in (4, 5) or strides[1] != 1 or shape[1] == 1:
        return False
    steps = [strides[axis] for axis in range(2, len(shape)) if shape[axis] > 1]
    return bool(steps) and steps == sorted(steps, reverse=True) and steps[-1] >= shape[1]


def note_image(older: Lifetime, layout: Layout) -> None:
    """For a storage that came into the trace as channels_last."""
    older.lineage, older.image = _KEPT, layout.shape


def format_lost(step: TraceStep, result: Lifetime, operands: Sequence[Operand]) -> TraceStep | None:
    """The step to blame, if `step` shows that the format is lost."""
    layout = step.layout
    assert layout is not None
    if result.maker is step:
        if not _made(layout, result, operands):
            return None
    elif is_channels_last(layout):
        result.image = layout.shape if result.lineage == _KEPT else None
        return None
    elif layout.shape != result.reordered or not _is_row_major(layout):
        return None
    result.lineage, result.reordered = _LOST, None
    assert result.maker is not None
    result.maker.add_remark("channels_last is lost here: the result is row-major")
    return result.maker


def _made(layout: Layout, result: Lifetime, operands: Sequence[Operand]) -> bool:
    """Passes the lineage on to new memory, and tells whether the format was lost on the way."""
    lineages = {source.lineage for _, source in operands if source}
    alike = [(given, source) for given, source in operands if is_channels_last(given)]
    images = [given for given, source in alike if source is None or source.lineage == _KEPT]
    if is_channels_last(layout):
        if images or not alike:
            result.lineage, result.image = _KEPT, layout.shape
        return False
    if _LOST in lineages:
        result.lineage = _LOST
        return False
    if images or _KEPT in lineages:
        result.lineage = _KEPT
    for given, source in operands:
        # Values taken out of order, as in a channel shuffle, may get their old shape back later.
        image = source.image if source else given.shape if given in images else None
        if image and given.numel == layout.numel and not given.is_contiguous:
            result.reordered = image
    same_rank = any(len(image.shape) == len(layout.shape) for image in images)
    return (same_rank or layout.shape == result.reordered) and _is_row_major(layout)


def _is_row_major(layout: Layout) -> bool:
    """And not channels_last as well, as with one channel or one pixel."""
    shape = layout.shape
    return len(shape) > 3 and shape[1] > 1 and max(shape[2:]) > 1 and layout.is_contiguous
