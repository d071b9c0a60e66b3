"""What happened when an answer ran on one case, as plain data that survives JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stridewise.layout import Layout, Shape

# An observation holds no more values than this for one tensor.
MOST_VALUES = 200_000


@dataclass(slots=True)
class SeenTensor:
    dtype: str
    layout: Layout
    # The number of the argument's buffer that it lies in; negative for a storage of its own.
    home: int
    storage_size: int
    # In reading order. None if they can be read from the home buffer, or are too many.
    values: list[Any] | None
    # Where it is, if that is not where the arguments are.
    misplaced: str = ""


@dataclass(frozen=True, slots=True)
class Odd:
    """A result that is neither a tensor nor a number, string, tuple or None."""

    description: str


@dataclass(frozen=True, slots=True)
class Line:
    """A line of the answer's code. Line 0 stands for an unknown one."""

    number: int = 0
    text: str = ""


class SeenCall(NamedTuple):
    """A torch call, with the layout it was given and the shape it was to make if it copied."""

    name: str
    line: Line
    operations: Sequence[str]
    allocated: int
    source: Layout | None = None
    shape: Shape | None = None


class Error(NamedTuple):
    # The exception's class and its bases.
    types: Sequence[str]
    message: str
    line: Line
    # The `raise NotImplementedError` that the exercise came with.
    is_stub: bool = False
    is_about_devices: bool = False
    in_backward: bool = False
    missing_name: str = ""
    # After it, the device ran nothing more.
    stopped_device: bool = False
    # The number of the argument's buffer, if the error is torch refusing a write into it.
    refused_write: int | None = None


class SeenPeak(NamedTuple):
    """The most bytes that were alive at once, and the operation that had allocated most of them."""

    total: int
    operation: str
    share: int


class Observation(NamedTuple):
    result: Any = None
    error: Error | None = None
    steps: Sequence[SeenCall] = ()
    # The contents of each buffer that changed, by its number.
    written: Sequence[tuple[int, list[Any]]] = ()
    # The inputs whose own shape, strides, offset or storage changed.
    reshaped: Sequence[int] = ()
    # Where the answer would have broken on a GPU, and how.
    off_device: tuple[Line, str] | None = None
    impure: Line | None = None
    # For a probe: how often each line ran, or called torch.
    repeats: Sequence[tuple[Line, int]] = ()
    # For each floating-point input; None where no gradient arrived.
    gradients: Sequence[list[float] | None] = ()
    output: str = ""
    # The positions of the arguments whose lists, dicts or sets changed.
    edited: Sequence[int] = ()
    # The inputs that required no gradient, and are left with one in their `grad`.
    with_grad: Sequence[int] = ()
    # The names of its torch calls, views included.
    called: frozenset[str] = frozenset()
    # On a `Peak` rule's input. None inside a profiler, since torch runs one at a time.
    peak: SeenPeak | None = None


def encode(observations: Sequence[Observation]) -> bytes:
    """Two lines of JSON: what the answer did, and the lines and calls that this refers to."""
    lines: dict[tuple[int, str], int] = {}
    calls: dict[frozenset[str], int] = {}

    def tagged(value: Line | SeenTensor | Odd | frozenset[str]) -> object:
        if isinstance(value, frozenset):
            return calls.setdefault(value, len(calls))
        if isinstance(value, Line):
            return lines.setdefault((value.number, value.text), len(lines))
        if isinstance(value, Odd):
            return {"odd": value.description}
        fields = value.dtype, value.layout, value.home, value.storage_size, value.values
        return {"tensor": (*fields, value.misplaced)}

    done = json.dumps(observations, default=tagged, separators=(",", ":"), check_circular=False)
    return f"{done}\n{json.dumps([list(lines), list(map(sorted, calls))])}".encode()


def behaviour_in(data: bytes) -> bytes:
    """The part of `encode`'s bytes that is the same however the answer is spelt."""
    return data.partition(b"\n")[0]


def decode(data: bytes) -> list[Observation]:
    """The inverse of `encode`. It raises ValueError on bytes of any other form."""
    try:
        done, (quoted, named) = map(json.loads, data.split(b"\n"))
        lines, calls = [Line(*line) for line in quoted], list(map(frozenset, named))
        return [_observation(Observation(*fields), lines, calls) for fields in done]
    except (TypeError, LookupError, RecursionError, OverflowError) as error:
        raise ValueError(f"not a list of observations: {error}") from None


def _layout(shape: Any, strides: Any, offset: Any) -> Layout:
    return Layout(tuple(map(int, shape)), tuple(map(int, strides)), int(offset))


def _result(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_result, value))
    if not isinstance(value, dict):
        return value
    if "odd" in value:
        return Odd(str(value["odd"]))
    dtype, layout, home, storage_size, values, misplaced = value["tensor"]
    return SeenTensor(dtype, _layout(*layout), int(home), int(storage_size), values, misplaced)


def _step(lines: list[Line], name: str, line: int, *fields: Any) -> SeenCall:
    operations, allocated, source, shape = fields
    regrouped = (_layout(*source), tuple(shape)) if source else ()
    return SeenCall(name, lines[line], operations, allocated, *regrouped)


def _observation(raw: Any, lines: list[Line], calls: list[frozenset[str]]) -> Observation:
    return Observation(
        _result(raw.result),
        Error(raw.error[0], raw.error[1], lines[raw.error[2]], *raw.error[3:])
        if raw.error
        else None,
        [_step(lines, *step) for step in raw.steps],
        raw.written,
        raw.reshaped,
        (lines[raw.off_device[0]], raw.off_device[1]) if raw.off_device else None,
        None if raw.impure is None else lines[raw.impure],
        [(lines[line], count) for line, count in raw.repeats],
        raw.gradients,
        str(raw.output),
        raw.edited,
        raw.with_grad,
        calls[raw.called],
        raw.peak and SeenPeak(int(raw.peak[0]), str(raw.peak[1]), int(raw.peak[2])),
    )
