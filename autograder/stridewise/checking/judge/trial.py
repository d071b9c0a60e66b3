"""One case, what was expected of it and what was seen: the thing that a rule judges."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stridewise.checking.define.cases import Case, instances_in
from stridewise.checking.judge.expected import Expected
from stridewise.checking.observe.observation import Line, Observation, SeenTensor


class Failure(NamedTuple):
    kind: str
    # Completes "column: ...".
    headline: str
    expected: str = ""
    got: str = ""
    # Which of the result's tensors it is about.
    part: int = 0
    # The values are wrong only as float32 would make them, or by less than the tolerance.
    is_rounding: bool = False
    # The answer's line that the headline blames.
    line: Line | None = None


@dataclass
class Trial:
    parameters: Sequence[str]
    case: Case
    expected: Expected
    seen: Observation

    @functools.cached_property
    def tensors(self) -> list[SeenTensor]:
        """The tensors in the result, in the order of `expected.grids`."""
        return list(instances_in(self.seen.result, SeenTensor))

    @functools.cached_property
    def names(self) -> list[str]:
        return self.case.input_names(self.parameters)

    @property
    def allocated(self) -> int:
        return sum(step.allocated for step in self.seen.steps)

    def buffer_name(self, buffer: int) -> str:
        buffers = [spec.buffer for spec in self.case.inputs]
        return self.names[buffers.index(self.case.buffers[buffer])]

    def contents(self, buffer: int) -> list[Any]:
        """What a buffer held when the answer returned."""
        for number, values in self.seen.written:
            if number == buffer:
                return values
        return self.expected.contents[buffer]

    def values(self, tensor: SeenTensor) -> list[Any]:
        """In reading order. Ask only once the shape is known to be sensible."""
        if tensor.values is not None or tensor.home < 0:
            return tensor.values or []
        contents = self.contents(tensor.home)
        size = len(contents)
        return [contents[slot] if slot < size else None for slot in tensor.layout.slots()]
