"""One row of a trace."""

from dataclasses import dataclass, field
from typing import Literal

from stridewise.layout import Layout
from stridewise.recording.sites import place_of

Kind = Literal["view", "copy", "new", "in place", "same", "raised"]


@dataclass(slots=True, unsafe_hash=True)
class TraceStep:
    """One call as it was written, or one operation of the backward pass."""

    name: str
    kind: Kind
    # Empty for a notebook cell, whose file name changes from run to run.
    file: str
    line: int
    source: str
    # Of the first tensor that came out, or of the one that was written to.
    layout: Layout | None
    allocated: int
    # Bytes of existing values that it copied, into new memory or old.
    copied: int
    operations: tuple[str, ...]
    # It can grow later, when the fate of the step's memory is known.
    remark: str = field(hash=False)
    module: str = ""
    # If so, the line and the module are those of the forward pass.
    backward: bool = False

    @property
    def place(self) -> str:
        return place_of(self.file, self.line) or "(no line)"

    @property
    def operation(self) -> str:
        return self.name

    def add_remark(self, remark: str) -> None:
        self.remark = f"{self.remark}; {remark}" if self.remark else remark
