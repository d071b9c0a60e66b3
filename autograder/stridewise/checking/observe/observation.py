"""An observation: what an answer did on one case, as plain data.

`ResultReader` converts the answer's result to such data. `encode` and `decode` carry observations
out of the student's process as JSON, so that the grader can judge them elsewhere.
"""

import inspect
import json
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from stridewise.checking.define.cases import dtype_name
from stridewise.layout import Layout, Shape
from stridewise.recording.internals import TensorBase
from stridewise.recording.tensors import addresses_of

# An observation holds no more values than this for one tensor.
MOST_VALUES = 200_000
_LONGEST_TUPLE = 1000
_DEEPEST_TUPLE = 4
_SAMPLED = 200


@dataclass(slots=True)
class SeenTensor:
    """A tensor that the answer returned."""

    dtype: str
    layout: Layout
    # The number of the argument's buffer in which the tensor lies. A new storage has a negative
    # number, which is the same for all tensors in that storage.
    storage_number: int
    storage_size: int
    # The elements in row-major order. This is None if they can be read from the argument's buffer,
    # if there are too many, or if the tensor is complex or on the meta device.
    values: list[Any] | None
    # The type of the tensor's device if it is on the wrong one, and otherwise empty.
    misplaced: str = ""


@dataclass(frozen=True, slots=True)
class OpaqueResult:
    """A result that cannot be compared, such as a dict. Only a description of it is kept."""

    description: str


@dataclass(frozen=True, slots=True)
class Line:
    """A line of the answer's code. Line 0 stands for an unknown one."""

    number: int = 0
    text: str = ""


class SeenCall(NamedTuple):
    """A torch call that the answer made, with its ATen operations and the bytes that it allocated.

    If the call copied its input, `source` is the layout of that input and `shape` is the shape of
    the copy.
    """

    name: str
    line: Line
    operations: Sequence[str]
    allocated: int
    source: Layout | None = None
    shape: Shape | None = None


class SeenNarrowing(NamedTuple):
    """A call that gave float32 values, although every floating-point argument is float64."""

    name: str
    line: Line
    # Whether some value needs nearly all of float32's digits, as a rounded value does.
    looks_rounded: bool


class SeenError(NamedTuple):
    """An exception that the answer raised."""

    # The names of the exception's class and of its base classes.
    types: Sequence[str]
    message: str
    line: Line
    # Whether this is the `raise NotImplementedError` that the exercise came with.
    is_stub: bool = False
    is_about_devices: bool = False
    in_backward: bool = False
    missing_name: str = ""
    # Whether the device stopped working after this error.
    stopped_device: bool = False
    # If torch refused a write into an argument, this is the number of that argument's buffer.
    refused_write: int | None = None


class Sample(NamedTuple):
    """Some elements of a large tensor, at `sampled_positions`. A Python number has the shape ()."""

    shape: Shape
    values: list[float]


def sampled_positions(count: int) -> list[int]:
    """Return the row-major positions at which a tensor of `count` elements is sampled."""
    if count <= _SAMPLED:
        return list(range(count))
    # A step that is a large prime reaches every part of every axis, whatever the shape.
    return sorted({count - 1, *(n * 1_000_003 % count for n in range(_SAMPLED))})


class SeenPeak(NamedTuple):
    """The peak memory on the large input of a `Peak` rule.

    `total` is the most bytes that were alive at once. `operation` allocated the largest part of
    them, which is `share` bytes.
    """

    total: int
    operation: str
    share: int
    # How the call broke the caller's training: "frozen", "grad", "no_grad", or empty.
    side_effect: str = ""
    # The other operations whose memory was alive at the peak, with their bytes, largest first.
    others: Sequence[tuple[str, int]] = ()
    # A sample of each part of the result, and then of each gradient if the backward pass ran. This
    # is empty if the answer did not finish.
    samples: Sequence[Sample] = ()
    # The exception that the answer raised, as its class and its message.
    error: str = ""


class Observation(NamedTuple):
    """Everything that the judge needs to know about one call of an answer."""

    result: Any = None
    error: SeenError | None = None
    steps: Sequence[SeenCall] = ()
    # The number and the new contents of each buffer that the answer changed.
    written: Sequence[tuple[int, list[Any]]] = ()
    # The numbers of the inputs whose shape, strides, offset or storage changed.
    reshaped: Sequence[int] = ()
    # The line at which the answer would have broken on a GPU, and the reason.
    off_device: tuple[Line, str] | None = None
    # If `Case.pure` is set, this is the first line that used torch or NumPy.
    impure: Line | None = None
    # On a probe, how often each line ran or called torch.
    repeats: Sequence[tuple[Line, int]] = ()
    # The gradient of each input that requires one, or None if no gradient reached that input.
    gradients: Sequence[list[float] | None] = ()
    output: str = ""
    # The positions of the arguments whose lists, dicts or sets changed.
    edited: Sequence[int] = ()
    # The numbers of the inputs that required no gradient, but were left with one in `grad`.
    with_grad: Sequence[int] = ()
    # The names of all torch calls that the answer made, including those that only make views.
    called: frozenset[str] = frozenset()
    # This is set on the large input of a `Peak` rule. It stays None if another profiler was
    # running, because torch allows only one at a time.
    peak: SeenPeak | None = None
    # The numbers of the inputs whose `requires_grad` changed.
    toggled: Sequence[int] = ()
    # The positions of the arguments with a list that was returned itself, and not as a copy.
    handed_back: Sequence[int] = ()
    narrowings: Sequence[SeenNarrowing] = ()


def true_layout(tensor: torch.Tensor) -> Layout:
    """Return the tensor's real layout, even if a subclass overrides `size` or `stride`."""
    return Layout(
        tuple(TensorBase.size(tensor)), TensorBase.stride(tensor), TensorBase.storage_offset(tensor)
    )


def flat_values(tensor: torch.Tensor) -> list[Any]:
    """Return the tensor's elements in row-major order."""
    values: list[Any] = TensorBase.tolist(TensorBase.reshape(TensorBase.detach(tensor), -1))
    return values


def needs_most_of_float32(value: float) -> bool:
    """Whether the value has more than 16 significant binary digits. Float32 has 24."""
    return not (math.frexp(value)[0] * 2**16).is_integer()


class ResultReader:
    """Converts whatever an answer returned to plain data.

    `storages` are the storages of the arguments, and `bases` are the 1-D tensors that fill them.
    They are kept alive, so that no new tensor can get the same address. `misplaced(tensor)` gives
    the value for `SeenTensor.misplaced`.
    """

    def __init__(
        self,
        bases: Sequence[torch.Tensor],
        storages: Sequence[torch.UntypedStorage],
        misplaced: Callable[[torch.Tensor], str],
    ) -> None:
        self._bases = bases
        self._storages = storages
        self._misplaced = misplaced
        self._others: list[torch.UntypedStorage] = []

    def read(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, torch.Tensor):
            return self._read_tensor(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return str(value[:200])
        if isinstance(value, numbers.Integral):
            return int(value) if abs(int(value)) < 2**63 else OpaqueResult("an enormous integer")
        if isinstance(value, numbers.Real):
            return float(value)
        name = type(value).__name__
        if isinstance(value, tuple | list):
            if len(value) > _LONGEST_TUPLE or depth >= _DEEPEST_TUPLE:
                return OpaqueResult(f"a long or deeply nested {name}")
            return tuple(self.read(item, depth + 1) for item in value)
        if type(value).__module__ == "numpy":
            return bool(value) if name.startswith("bool") else OpaqueResult(f"a NumPy {name}")
        if isinstance(value, type):
            return OpaqueResult(f"the class {value.__name__}")
        if inspect.isroutine(value):
            return OpaqueResult(f"the uncalled function `{value.__name__}`")
        return OpaqueResult(f"an object of type {name}")

    def _read_tensor(self, tensor: torch.Tensor) -> SeenTensor | OpaqueResult:
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            return OpaqueResult("a sparse, nested or quantized tensor")
        layout, storage = true_layout(tensor), TensorBase.untyped_storage(tensor)
        dtype, is_meta = tensor.dtype, tensor.is_meta
        itemsize = TensorBase.element_size(tensor)
        if not is_meta and layout.extent * itemsize > storage.nbytes():
            return OpaqueResult("a tensor that reaches past the end of its storage")
        number, shift, nbytes = self._find_storage(storage)
        if shift:
            layout = layout._replace(offset=layout.offset + shift // itemsize)
        readable_from_buffer = (
            number >= 0
            and dtype is self._bases[number].dtype
            and not (TensorBase.is_neg(tensor) or shift % itemsize)
        )
        skipped = readable_from_buffer or is_meta or dtype.is_complex or layout.numel > MOST_VALUES
        values = None if skipped else flat_values(tensor)
        size, misplaced = nbytes // itemsize, self._misplaced(tensor)
        return SeenTensor(dtype_name(dtype), layout, number, size, values, misplaced)

    def _find_storage(self, storage: torch.UntypedStorage) -> tuple[int, int, int]:
        """Return the storage's number, its start within that storage, and the size of the whole.

        The start and the size are in bytes. A storage that belongs to no argument has a negative
        number.
        """
        for number, given in enumerate(self._storages):
            if given is storage:
                return number, 0, given.nbytes()
        # NumPy and DLPack wrap an argument's memory in a new storage object.
        start = addresses_of(storage).start
        for number, given in enumerate(self._storages):
            if given.device == storage.device and start in (addresses := addresses_of(given)):
                return number, start - addresses.start, given.nbytes()
        if not any(other is storage for other in self._others):
            self._others.append(storage)
        number = next(n for n, other in enumerate(self._others) if other is storage)
        return -1 - number, 0, storage.nbytes()


def encode(observations: Sequence[Observation]) -> bytes:
    """Encode observations as two lines of JSON.

    The first line says what the answer did. It refers by number to source lines and to sets of call
    names, which are listed in the second line.
    """
    lines: dict[tuple[int, str], int] = {}
    calls: dict[frozenset[str], int] = {}

    def tagged(value: Line | SeenTensor | OpaqueResult | frozenset[str]) -> object:
        if isinstance(value, frozenset):
            return calls.setdefault(value, len(calls))
        if isinstance(value, Line):
            return lines.setdefault((value.number, value.text), len(lines))
        if isinstance(value, OpaqueResult):
            return {"odd": value.description}
        fields = value.dtype, value.layout, value.storage_number, value.storage_size, value.values
        return {"tensor": (*fields, value.misplaced)}

    done = json.dumps(observations, default=tagged, separators=(",", ":"), check_circular=False)
    return f"{done}\n{json.dumps([list(lines), list(map(sorted, calls))])}".encode()


def behaviour_in(data: bytes) -> bytes:
    """Return the first line of encoded observations, which does not quote the answer's source."""
    return data.partition(b"\n")[0]


def decode(data: bytes) -> list[Observation]:
    """Reverse `encode`. Raise ValueError if the bytes do not have the right form."""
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
        return OpaqueResult(str(value["odd"]))
    dtype, layout, storage_number, storage_size, values, misplaced = value["tensor"]
    return SeenTensor(
        dtype, _layout(*layout), int(storage_number), int(storage_size), values, misplaced
    )


def _step(lines: list[Line], name: str, line: int, *fields: Any) -> SeenCall:
    operations, allocated, source, shape = fields
    regrouped = (_layout(*source), tuple(shape)) if source else ()
    return SeenCall(name, lines[line], operations, allocated, *regrouped)


def _peak(raw: Any) -> SeenPeak:
    others = [(str(name), int(size)) for name, size in raw.others]
    samples = [Sample(tuple(map(int, shape)), list(map(float, v))) for shape, v in raw.samples]
    largest = str(raw.operation), int(raw.share)
    return SeenPeak(int(raw.total), *largest, str(raw.side_effect), others, samples, str(raw.error))


def _observation(raw: Any, lines: list[Line], calls: list[frozenset[str]]) -> Observation:
    error = None
    if raw.error:
        error = SeenError(raw.error[0], raw.error[1], lines[raw.error[2]], *raw.error[3:])
    return Observation(
        result=_result(raw.result),
        error=error,
        steps=[_step(lines, *step) for step in raw.steps],
        written=raw.written,
        reshaped=raw.reshaped,
        off_device=(lines[raw.off_device[0]], raw.off_device[1]) if raw.off_device else None,
        impure=None if raw.impure is None else lines[raw.impure],
        repeats=[(lines[line], count) for line, count in raw.repeats],
        gradients=raw.gradients,
        output=str(raw.output),
        edited=raw.edited,
        with_grad=raw.with_grad,
        called=calls[raw.called],
        peak=raw.peak and _peak(SeenPeak(*raw.peak)),
        toggled=raw.toggled,
        handed_back=raw.handed_back,
        narrowings=[SeenNarrowing(str(n), lines[at], bool(r)) for n, at, r in raw.narrowings],
    )
