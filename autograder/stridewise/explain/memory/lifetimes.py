"""Follows each storage of a trace until it is freed: the peak, and the work that was wasted."""

import weakref
from dataclasses import dataclass, field

import torch

from stridewise.explain.memory.trace_step import TraceStep
from stridewise.layout import Layout, Shape, Unmergeable, view_strides


@dataclass(slots=True, eq=False)
class Lifetime:
    """What is known of one storage."""

    size: int
    is_copy: bool
    reference: weakref.ref[torch.UntypedStorage]
    maker: TraceStep | None = None
    # The last step to write to it, until something reads it.
    unread_write: TraceStep | None = None
    # If `contiguous` made it: what that was given, until the copy proves to be of use.
    packed_from: Layout | None = None
    copied_by: TraceStep | None = None
    # For `formats`: whether its values come from a channels_last tensor, or from where that was
    # lost, and the shape that they last had in that format.
    lineage: str = ""
    image: Shape | None = None
    reordered: Shape | None = None


@dataclass
class Lifetimes:
    peak: int = 0
    lost_writes: list[TraceStep] = field(default_factory=list)
    needless_copies: list[TraceStep] = field(default_factory=list)
    # By the id of the storage.
    alive: dict[int, Lifetime] = field(default_factory=dict)
    _bytes: int = 0

    def add(self, storage: torch.UntypedStorage, *, is_copy: bool) -> Lifetime:
        """A storage that is new, or that has grown."""
        size = storage.nbytes()
        self._bytes += size
        self.peak = max(self.peak, self._bytes)
        if grown := self.alive.get(id(storage)):
            self._bytes -= grown.size
        return self.follow(storage, size, is_copy)

    def follow(
        self, storage: torch.UntypedStorage, size: int = 0, is_copy: bool = False
    ) -> Lifetime:
        """One that is older than the trace counts for no bytes."""
        key = id(storage)
        self.alive[key] = Lifetime(size, is_copy, weakref.ref(storage, lambda _: self._freed(key)))
        return self.alive[key]

    def close(self) -> None:
        """What is still alive may be read later, so nothing is held against it."""
        self.alive.clear()
        self._bytes = 0

    def _freed(self, key: int) -> None:
        if (ended := self.alive.pop(key, None)) is None:
            return
        self._bytes -= ended.size
        if (maker := ended.maker) is None:
            return
        if ended.is_copy and (write := ended.unread_write):
            write.add_remark(
                f"lost write: it went into the copy that {_named(maker, write)} made, "
                "which was freed unread"
            )
            self.lost_writes.append(write)
        if ended.packed_from and (again := ended.copied_by):
            maker.add_remark(f"needless copy: {_named(again, maker)} only copied it again")
            self.needless_copies.append(maker)


def note_use(step: TraceStep, used: Lifetime, uses: set[str]) -> None:
    read, copied, written = "read" in uses, "copied" in uses, "written" in uses
    if read or copied:
        used.unread_write = None
    if written and not step.backward and used.maker is not step:
        used.unread_write = step
    if read or written or (copied and used.copied_by):
        used.packed_from = None
    elif copied:
        used.copied_by = step


def note_view(step: TraceStep, viewed: Lifetime, given: Layout | None) -> None:
    """A `contiguous` was of use if a later view could not have been had without it."""
    before = viewed.packed_from
    if not (before and given and step.layout and "view" in step.operations):
        return
    is_direct = given.shape == before.shape and given.is_contiguous
    same_size = step.layout.numel == before.numel
    if not (is_direct and same_size) or isinstance(
        view_strides(before, step.layout.shape), Unmergeable
    ):
        viewed.packed_from = None


def _named(step: TraceStep, seen_from: TraceStep) -> str:
    return step.name if step.place == seen_from.place else f"{step.name} at {step.place}"
