"""A trial, which is one case with its outcome, and the phrases that describe its failure."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stridewise.checking.define.cases import Case, instances_in
from stridewise.checking.define.grid import ANY_INT, Grid
from stridewise.checking.judge.plan import Expected
from stridewise.checking.observe.observation import (
    Line,
    Observation,
    OpaqueResult,
    SeenCall,
    SeenTensor,
)
from stridewise.formatting import counted
from stridewise.layout import Shape, Unmergeable, view_strides

_MOST_SHOWN = 24
_EXCERPT = 8
_MOST_LISTED = 64
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")
_TYPE_NAMES = {bool: "a bool", int: "an integer", float: "a Python float", str: "a string"}
_RESHAPING_CALLS = ("reshape", "reshape_as", "flatten", "ravel", "view", "view_as")
# Torch reports these operators under the names of Python's special methods.
_OPERATORS = {
    "__and__": "&",
    "__or__": "|",
    "__xor__": "^",
    "__invert__": "~",
    "__lshift__": "<<",
    "__rshift__": ">>",
    "__pow__": "**",
    "__rpow__": "**",
    "__rsub__": "-",
    "__rdiv__": "/",
    "__floordiv__": "//",
    "__eq__": "==",
}


class Failure(NamedTuple):
    """One way in which an answer failed on one case."""

    kind: str
    # What happened. It follows the exercise's id and a colon, so it starts in lower case.
    headline: str
    expected: str = ""
    got: str = ""
    # The position of the tensor that failed, if the result has several.
    part: int = 0
    # Whether the values are wrong only by rounding: to float32, or by less than the tolerance.
    is_rounding: bool = False
    # The answer's line that the headline blames.
    line: Line | None = None


@dataclass
class Trial:
    """One case, with its expected outcome and the observation of what the answer did."""

    parameters: Sequence[str]
    case: Case
    expected: Expected
    seen: Observation

    @functools.cached_property
    def tensors(self) -> list[SeenTensor]:
        """The tensors in the result, in the order of `expected.grids`."""
        return list(instances_in(self.seen.result, SeenTensor))

    @functools.cached_property
    def plain_result(self) -> Any:
        """The result, with a number in place of each 0-dim tensor if no tensor is expected."""

        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(plain, value))
            if isinstance(value, SeenTensor) and value.layout.shape == ():
                return next(iter(self.values(value)), None)
            return value

        return self.seen.result if self.expected.grids else plain(self.seen.result)

    @functools.cached_property
    def names(self) -> list[str]:
        """The variable name of each tensor argument."""
        return self.case.input_names(self.parameters)

    @property
    def allocated(self) -> int:
        """The total number of bytes that the answer allocated."""
        return sum(step.allocated for step in self.seen.steps)

    @property
    def saw_rounding(self) -> bool:
        """Whether one of the answer's calls gave float32 values that look rounded."""
        return any(each.looks_rounded for each in self.seen.narrowings)

    def buffer_name(self, buffer: int) -> str:
        """Return the name of the first argument that lies in the buffer with this number."""
        buffers = [spec.buffer for spec in self.case.inputs]
        return self.names[buffers.index(self.case.buffers[buffer])]

    def contents(self, buffer: int) -> list[Any]:
        """Return the values that the buffer with this number held when the answer returned."""
        for number, values in self.seen.written:
            if number == buffer:
                return values
        return self.expected.contents[buffer]

    def values(self, tensor: SeenTensor) -> list[Any]:
        """Return the tensor's elements in row-major order.

        Check the shape first, because an answer can return an enormous expanded view.
        """
        if tensor.values is not None or tensor.storage_number < 0:
            return tensor.values or []
        contents = self.contents(tensor.storage_number)
        size = len(contents)
        return [contents[slot] if slot < size else None for slot in tensor.layout.slots()]


def on_line(line: Line) -> str:
    return f" on line {line.number}" if line.number else ""


def called(step: SeenCall) -> str:
    """Return a phrase that names a call, such as "`reshape` on line 3"."""
    return call_name(step.name) + on_line(step.line)


def call_name(name: str) -> str:
    """Return the name of a call as a message shows it."""
    return name if name in ("indexing", "assignment") else f"`{_OPERATORS.get(name, name)}`"


def why_no_view(step: SeenCall) -> str:
    """Explain why a call such as `reshape` could not return a view.

    Return "" for any other call, and when the input's strides are not the reason.
    """
    if step.name not in _RESHAPING_CALLS or step.source is None or step.shape is None:
        return ""
    known = abs(math.prod(step.shape))
    shape = tuple(step.source.numel // max(known, 1) if n == -1 else n for n in step.shape)
    if math.prod(shape) != step.source.numel or min(shape, default=0) < 0:
        return ""
    outcome = view_strides(step.source, shape)
    if not isinstance(outcome, Unmergeable):
        return ""
    return (
        f"axes {outcome.outer} and {outcome.inner} of its input (shape {step.source.shape}, "
        f"strides {step.source.strides}) cannot merge: {outcome.arithmetic(step.source)}"
    )


def blame(steps: Sequence[SeenCall], *, copies_first: bool = True) -> tuple[str, Line | None]:
    """Return a phrase that blames one call for the allocated memory, and the line of that call.

    The call that allocated most is chosen. With `copies_first`, a call that copied its input is
    preferred to one that computed new values.
    """
    step = max(
        (step for step in steps if step.allocated),
        key=lambda step: (copies_first and step.source is not None, step.allocated),
        default=None,
    )
    if step is None:
        return "the result is in memory of its own", None
    verb = "allocated" if step.source is None else "copied"
    reason = why_no_view(step)
    if step.name == "contiguous":
        reason = "its input is not contiguous"
    elif step.name == "indexing":
        reason = "an index that is a list, a tensor or a mask gathers into new memory"
    elif step.name == "tensor":
        reason = "even a small tensor needs memory. Keep sizes as Python integers"
    because = f", because {reason}" if reason else ""
    return f"{called(step)} {verb} {counted(step.allocated, 'byte')}{because}", step.line


def number(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def index_at(shape: Shape, position: int) -> list[int]:
    """Return the index of the element at this row-major position."""
    return [position // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


def contrasted(
    shape: Shape, wanted: Sequence[Any], got: Sequence[Any], difference: int
) -> tuple[str, str]:
    """Format the expected values and the answer's, which first differ at position `difference`.

    If there are many, show only a few around that position.
    """
    if len(wanted) <= _MOST_SHOWN:
        return _nested(shape, wanted), _nested(shape, got)
    start = 0 if difference < _EXCERPT else difference - _EXCERPT // 4
    end = start + _EXCERPT

    def excerpt(values: Sequence[Any]) -> str:
        shown = ", ".join(map(number, values[start:end])) + (", …" if end < len(values) else "")
        place = f" from index {index_at(shape, start)}" if start else ""
        return f"{shown} in reading order{place}"

    return excerpt(wanted), excerpt(got)


def _nested(shape: Shape, values: Sequence[Any]) -> str:
    """Format values in nested brackets, as torch does."""
    if not values:
        return "[]"
    if not shape:
        return number(values[0])
    step = len(values) // shape[0]
    rows = (_nested(shape[1:], values[at : at + step]) for at in range(0, len(values), step))
    return f"[{', '.join(rows)}]"


def ordinal(position: int) -> str:
    """Return "first" for position 0, "second" for position 1, and so on."""
    return _ORDINALS[position] if position < len(_ORDINALS) else f"number {position + 1}"


def type_in_words(value: Any) -> str:
    """Describe the type of an expected or an observed result, such as "a tensor"."""
    if isinstance(value, OpaqueResult):
        return value.description
    if isinstance(value, Grid | SeenTensor):
        return "a tensor"
    if isinstance(value, tuple | list):
        return f"a tuple or list of {counted(len(value), 'item')}"
    return "an integer" if value is ANY_INT else _TYPE_NAMES.get(type(value), repr(value))


def described(value: Any) -> str:
    """Describe an expected or an observed result. A tensor is described by its shape only."""
    if isinstance(value, Grid):
        return f"a tensor of shape {value.shape}"
    if isinstance(value, SeenTensor):
        if value.values and not value.layout.shape:
            return f"tensor({number(value.values[0])})"
        return f"a tensor of shape {value.layout.shape}"
    if isinstance(value, OpaqueResult):
        return value.description
    if not isinstance(value, tuple | list):
        return repr(value)
    if len(value) > _MOST_LISTED:
        return type_in_words(value)
    return f"({', '.join(map(described, value))}{',' if len(value) == 1 else ''})"
