"""The copies among the profiler's events, for a block whose bytes must be true as well."""

import math
from typing import Any, NamedTuple, Self

from stridewise.layout import Layout, Shape
from stridewise.recording.attribution import COPYING_EVENTS, AttributedAllocations
from stridewise.recording.calls import COPYING_INTO
from stridewise.recording.internals import ALLOCATION_EVENT

_COPYING_INTO = {f"aten::{name}": positions for name, positions in COPYING_INTO.items()}


class ProfiledCopy(NamedTuple):
    size: int
    within: tuple[str, ...]
    time: int
    # If a `reshape` asked for it: the layout that it was given and the shape that it was to make.
    regrouped: tuple[Layout, Shape] | None


class AllocationsAndCopies(AttributedAllocations):
    """0-dim tensors are left out, because torch converts every Python number as one."""

    wants_shapes = True

    def __enter__(self) -> Self:
        self.copies: list[ProfiledCopy] = []
        return super().__enter__()

    def notice(self, event: Any, name: str, within: tuple[str, ...]) -> None:
        super().notice(event, name, within)
        size = 0
        if name in COPYING_EVENTS and COPYING_EVENTS.isdisjoint(within):
            arguments = event.extra_fields.inputs
            if getattr(arguments[0], "sizes", None) != []:
                # What allocates nothing was given `out=`, which comes last.
                size = _kept_bytes(event) or _bytes_of(arguments[-1])
        elif name in _COPYING_INTO and not any(outer.startswith("aten::") for outer in within):
            # Inside another operation, this is only how a kernel fills its result.
            source, written = (event.extra_fields.inputs[at] for at in _COPYING_INTO[name])
            size = _bytes_of(written) if getattr(source, "sizes", None) else 0
        if size > 0:
            copy = ProfiledCopy(
                size, (*within, name), event.start_time_ns, _regrouped(event.parent)
            )
            self.copies.append(copy)


def _kept_bytes(event: Any) -> int:
    if event.name == ALLOCATION_EVENT:
        return int(event.extra_fields.alloc_size)
    return sum(map(_kept_bytes, event.children))


def _bytes_of(argument: Any) -> int:
    is_tensor = hasattr(argument, "sizes")
    return math.prod(argument.sizes) * argument.dtype.itemsize if is_tensor else 0


def _regrouped(event: Any) -> tuple[Layout, Shape] | None:
    if event is None or event.name != "aten::reshape":
        return None
    tensor, shape = event.extra_fields.inputs
    if not isinstance(shape, list) or len(tensor.strides) != len(tensor.sizes):
        return None
    layout = Layout(tuple(tensor.sizes), tuple(tensor.strides))
    rest = layout.numel // max(1, abs(math.prod(shape)))
    return layout, tuple(rest if size == -1 else size for size in shape)
