"""When a new shape can be laid over the same slots, and with which strides."""

from typing import NamedTuple

from stridewise.layout.model import Layout, Shape, Strides, row_major_strides


class Unmergeable(NamedTuple):
    """Two axes that the new shape runs across, though one step of `outer` is not all of `inner`."""

    outer: int
    inner: int

    def arithmetic(self, layout: Layout) -> str:
        size, stride = layout.shape[self.inner], layout.strides[self.inner]
        return (
            f"stride[{self.outer}] is {layout.strides[self.outer]}, not "
            f"size[{self.inner}] × stride[{self.inner}] = {size} × {stride} = {size * stride}"
        )


class _Run(NamedTuple):
    """Neighbouring axes that step through memory as a single axis would."""

    size: int
    stride: int
    first_axis: int
    last_axis: int


def _runs(layout: Layout) -> list[_Run]:
    runs: list[_Run] = []
    for axis, (size, stride) in enumerate(zip(layout.shape, layout.strides, strict=True)):
        if size == 1:
            continue
        if runs and runs[-1].stride == size * stride:
            runs[-1] = _Run(runs[-1].size * size, stride, runs[-1].first_axis, axis)
        else:
            runs.append(_Run(size, stride, axis, axis))
    return runs


def view_strides(layout: Layout, shape: Shape) -> Strides | Unmergeable:
    """The strides of `view(shape)`, or what stands in its way. `shape` has `layout.numel` elements.

    A view may cut a run into any axes, but no new axis may span two runs.
    """
    if layout.numel == 0:
        return layout.strides if shape == layout.shape else row_major_strides(shape)
    runs = _runs(layout)
    # Torch gives trailing size-1 axes the last old stride, even if that axis had size 1 too.
    run, used = _Run(1, layout.strides[-1] if layout.strides else 1, 0, 0), 1
    strides: list[int] = []
    for size in reversed(shape):
        if size > 1 and used == run.size:
            run, used = runs.pop(), 1
        strides.append(run.stride * used)
        used *= size
        if run.size % used:
            return Unmergeable(runs[-1].last_axis, run.first_axis)
    return tuple(reversed(strides))
