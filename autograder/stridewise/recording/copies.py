"""The copies among the profiler's events, for a block whose bytes must be true as well."""

import math
from typing import Any, NamedTuple, Self

from stridewise.layout import Layout, Shape
from stridewise.recording.attribution import COPYING_EVENTS, AttributedAllocations
from stridewise.recording.calls import COPYING_INTO
from stridewise.recording.internals import ALLOCATION_EVENT, plain_arguments

_COPYING_INTO = {f"aten::{name}": positions for name, positions in COPYING_INTO.items()}


class ProfiledCopy(NamedTuple):
    size: int
    within: tuple[str, ...]
    time: int
    # If a `reshape` asked for it: the layout that it was given, and the id of its event.
    reshape: tuple[Layout, int] | None


class AllocationsAndCopies(AttributedAllocations):
    """0-dim tensors are left out, because torch converts every Python number as one."""

    wants_shapes = True

    def __enter__(self) -> Self:
        self.copies: list[ProfiledCopy] = []
        return super().__enter__()

    def read(self, profile: Any) -> None:
        self._profile = profile
        super().read(profile)

    def regrouping(self, copy: ProfiledCopy) -> tuple[Layout, Shape] | None:
        """The layout that a copying `reshape` was given, and the shape that it made."""
        match copy.reshape and plain_arguments(self._profile, copy.reshape[1]):
            case [_, list(shape)] if copy.reshape:
                layout, _ = copy.reshape
                rest = layout.numel // abs(math.prod(shape))
                return layout, tuple(rest if size == -1 else size for size in shape)
        return None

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
            copy = ProfiledCopy(size, (*within, name), event.start_time_ns, _reshape_behind(event))
            self.copies.append(copy)


def _kept_bytes(event: Any) -> int:
    if event.name == ALLOCATION_EVENT:
        return int(event.extra_fields.alloc_size)
    return sum(map(_kept_bytes, event.children))


def _bytes_of(argument: Any) -> int:
    is_tensor = hasattr(argument, "sizes")
    return math.prod(argument.sizes) * argument.dtype.itemsize if is_tensor else 0


def _reshape_behind(event: Any) -> tuple[Layout, int] | None:
    if (parent := event.parent) is None or parent.name != "aten::reshape":
        return None
    tensor = parent.extra_fields.inputs[0]
    return Layout(tuple(tensor.sizes), tuple(tensor.strides)), parent.correlation_id
