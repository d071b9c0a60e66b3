"""`trace`: each tensor operation with its line, its layout and the memory that it took."""

import collections
import itertools
import linecache
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from stridewise.formatting import counted, in_bytes, shortened, table
from stridewise.layout import Layout, Unmergeable, view_strides
from stridewise.recording.calls import COPYING, Call, Recorder
from stridewise.recording.internals import is_mutable
from stridewise.recording.tensors import first_tensor, layout_of, storage_of, tensors_in

Kind = Literal["view", "copy", "new", "in place", "same", "raised"]

_PLURALS = {"view": "views", "copy": "copies"}
_RESHAPING = ("reshape", "reshape_as", "flatten", "ravel")


@dataclass(frozen=True)
class TraceStep:
    """One call as it was written."""

    name: str
    kind: Kind
    # Empty for a notebook cell, whose file name changes from run to run.
    file: str
    line: int
    source: str
    # Of the first tensor that came out, or of the one that was written to.
    layout: Layout | None
    allocated: int
    # The part of `allocated` that holds copies of existing values.
    copied: int
    operations: tuple[str, ...]
    remark: str

    @property
    def place(self) -> str:
        return f"{Path(self.file).name}:{self.line}" if self.file else f"line {self.line}"


class Trace(Recorder):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[TraceStep] = []
        # What the operations of the current call have done so far.
        self._copied = 0
        self._copies: set[int] = set()
        self._written: list[torch.UntypedStorage | None] = []

    @property
    def allocated(self) -> int:
        """Bytes allocated in all, whether or not they were freed again."""
        return sum(step.allocated for step in self.steps)

    @property
    def copied(self) -> int:
        return sum(step.copied for step in self.steps)

    @property
    def copies(self) -> list[TraceStep]:
        """The steps that copied, those that did so on the way to a new result included."""
        return [step for step in self.steps if step.copied]

    def run_call(
        self, call: Call, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        self._copied, self._copies, self._written = 0, set(), []
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            self._add(call, "raised", None, shortened(f"{type(error).__name__}: {error}", 200))
            raise
        inputs, output = tensors_in((args, kwargs)), first_tensor(result)
        if kind := self._kind(call, inputs, output):
            layout = layout_of(inputs if output is None and kind == "in place" else output)
            remark = self._remark(call, kind, inputs, layout)
            if (count := len(tensors_in(result))) > 1:
                remark = "; ".join(filter(None, [f"the first of {count} results", remark]))
            self._add(call, kind, layout, remark)
        self._written = []
        return result

    def run_operation(
        self, call: Call, operation: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        before = call.allocated
        result = super().run_operation(call, operation, args, kwargs)
        made = {id(s) for s in map(storage_of, tensors_in(result)) if s is not None}
        if operation.overloadpacket.__name__ in COPYING:
            self._copied += call.allocated - before
            self._copies |= made
        elif call.allocated > before:
            # A freed copy's id can come round again.
            self._copies -= made
        if is_mutable(operation):
            self._written += map(storage_of, tensors_in(args[:1] if result is None else result))
        return result

    def _kind(
        self, call: Call, inputs: list[torch.Tensor], output: torch.Tensor | None
    ) -> Kind | None:
        """What the call did to memory; `None` for one that only looked, such as `x.shape`."""
        given = {id(storage) for storage in map(storage_of, inputs) if storage is not None}
        wrote = any(id(storage) in given for storage in self._written)
        if output is None:
            return "in place" if wrote else "new" if call.allocated else None
        storage = storage_of(output)
        if id(storage) in given:
            unchanged = any(output is tensor for tensor in inputs) and call.name != "lift_fresh"
            return "in place" if wrote else "same" if unchanged else "view"
        if not call.operations:
            return None
        if not call.allocated and storage is not None and storage.nbytes():
            return "view"
        return "copy" if id(storage) in self._copies else "new"

    def _remark(
        self, call: Call, kind: Kind, inputs: list[torch.Tensor], layout: Layout | None
    ) -> str:
        if kind != "copy":
            return f"copied {in_bytes(self._copied)} on the way" if self._copied else ""
        before = layout_of(inputs)
        if call.name in _RESHAPING and before and layout:
            rule = view_strides(before, layout.shape)
            if isinstance(rule, Unmergeable):
                return f"axes {rule.outer} and {rule.inner} cannot merge: {rule.arithmetic(before)}"
        return ""

    def _add(self, call: Call, kind: Kind, layout: Layout | None, remark: str) -> None:
        in_cell = call.file.startswith("<") or re.search(r"ipykernel_\d+", call.file)
        # Torch wraps Python numbers in 0-dim tensors, as in `x[0] = 1`. Those are only noise.
        gives_scalar = kind != "in place" and layout is not None and not layout.shape
        allocated = call.allocated - (0 if gives_scalar else call.scalar_bytes)
        self.steps.append(
            TraceStep(
                # from_numpy is seen only by the operation that hands its result over.
                name="from_numpy" if call.name == "lift_fresh" else call.name,
                kind=kind,
                file="" if in_cell else call.file,
                line=call.line,
                source=linecache.getline(call.file, call.line).strip(),
                layout=layout,
                allocated=allocated,
                copied=min(self._copied, allocated),
                operations=tuple(call.operations),
                remark=remark,
            )
        )

    def __repr__(self) -> str:
        if not self.steps:
            return "No tensor operations ran."
        rows = [
            [step.name, step.kind, counted(step.allocated, "byte"), str(step.layout or "")]
            for step in self.steps
        ]
        listed = zip(self.steps, table(rows, "<<><"), strict=True)
        lines = []
        for (place, source), group in itertools.groupby(
            listed, lambda s: (s[0].place, s[0].source)
        ):
            lines.append(f"{place}: {source}" if source else place)
            for step, row in group:
                lines += [f"    {row}"] + [f"      {step.remark}"] * bool(step.remark)
        kinds = collections.Counter(step.kind for step in self.steps)
        tally = ", ".join(counted(n, kind, _PLURALS.get(kind, kind)) for kind, n in kinds.items())
        return "\n".join(
            [
                *lines,
                f"{counted(len(self.steps), 'operation')} ({tally}): "
                f"{in_bytes(self.allocated)} allocated, {in_bytes(self.copied)} copied",
            ]
        )


def trace() -> Trace:
    """Record the tensor operations of a `with` block. Print the result, or read its `.steps`.

    with trace() as t:
        y = x.t().reshape(-1)
    print(t)
    """
    return Trace()
