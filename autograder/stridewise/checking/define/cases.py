"""One call of an answer, as plain data. The code that a learner can paste is what builds it."""

import copy
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch

from stridewise.layout import Layout, Shape

T = TypeVar("T")
_MUTABLE = (list, dict, set)


class Placeholder(enum.Enum):
    DEVICE = 'torch.device("cpu")'


@functools.lru_cache(maxsize=4096)
def _evaluate(code: str, dtype: str) -> torch.Tensor:
    with torch.inference_mode(False):
        built: torch.Tensor = eval(code, {"torch": torch})
        return built.to("cpu", getattr(torch, dtype))


@dataclass(frozen=True, eq=False)
class Buffer:
    """A storage: code for a 1-D tensor that fills it. Two buffers are two storages."""

    code: str
    dtype: str

    @property
    def template(self) -> torch.Tensor:
        """Shared by every use, so clone it before an answer sees it."""
        return _evaluate(self.code, self.dtype)


@dataclass(frozen=True)
class Input:
    """A tensor argument: a buffer, and the view expression that follows its code."""

    buffer: Buffer
    expression: str
    layout: Layout
    # The dtype whose elements `layout` counts, if the expression views the buffer as another.
    retyped: str = ""

    @classmethod
    def over(cls, buffer: Buffer, expression: str) -> "Input":
        base = buffer.template
        tensor = eval(f"base{expression}", {"base": base, "torch": torch})
        if tensor.untyped_storage() is not base.untyped_storage():
            raise ValueError(f"`{expression}` is not a view")
        retyped = "" if tensor.dtype == base.dtype else dtype_name(tensor.dtype)
        return cls(buffer, expression, Layout.of(tensor), retyped)

    def then(self, expression: str) -> "Input":
        """Another view of the same storage, such as `x.then("[1:, ::2]")` or `x.then(".t()")`."""
        return Input.over(self.buffer, self.expression + expression)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> str:
        return self.retyped or self.buffer.dtype

    def slots_of(self, whole: torch.Tensor) -> torch.Tensor:
        """A tensor that fills the buffer, cut into the slots that `layout` counts."""
        if not self.retyped:
            return whole
        dtype = getattr(torch, self.dtype)
        usable = whole.nbytes - whole.nbytes % dtype.itemsize
        return whole.view(torch.uint8)[:usable].view(dtype)


class Metering(NamedTuple):
    """What counts on the large input of a `Peak` rule."""

    # The backward pass from the result, and its gradients.
    backward: bool = False
    # Only what is still alive when the call has returned.
    retained: bool = False
    # What attention allocates outside its fused kernel.
    attention: bool = False
    # Every round of a long Python loop.
    loops: bool = False


@dataclass(frozen=True)
class Case:
    """Arguments, and what to watch besides the result."""

    args: tuple[Any, ...]
    # A probe is an input on which only the work is counted, to see whether it grows.
    probe: bool = False
    # The probe that those after it are compared with.
    baseline: bool = False
    pure: bool = False
    gradients: bool = False
    # Whether it matters which operations run, even if they only make views.
    operations: bool = False
    # Whether its values are ones that float32 cannot hold.
    delicate: bool = False
    # A prediction's case, on which `torch.tensor(...)` is only a way to write a literal.
    literal: bool = False
    # A large input, on which only the allocator is watched.
    peak: Metering | None = None

    @functools.cached_property
    def inputs(self) -> list[Input]:
        return list(instances_in(self.args, Input))

    @functools.cached_property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(tensor.buffer for tensor in self.inputs))

    @functools.cached_property
    def homes(self) -> list[int]:
        """For each of `inputs`, the number of its buffer."""
        return [self.buffers.index(tensor.buffer) for tensor in self.inputs]

    @functools.cached_property
    def names_device(self) -> bool:
        return any(value is Placeholder.DEVICE for value in self.args)

    @functools.cached_property
    def mutable_arguments(self) -> list[int]:
        """The positions of the arguments that are, or hold, a list, a dict or a set."""
        return [number for number, value in enumerate(self.args) if _is_mutable(value)]

    @functools.cached_property
    def key(self) -> tuple[str, ...]:
        """Equal for two cases that make the same call, and watch the same of it."""
        watched = repr((self.pure, self.gradients, self.operations))
        return (*self.code("", [f"_{n}" for n in range(len(self.args))]), watched)

    def arguments(self, build: Callable[[Input], Any], device: object) -> tuple[Any, ...]:
        """The arguments, with `build(input)` for each tensor in the order of `inputs`."""
        return tuple([_substituted(value, build, device) for value in self.args])

    def input_names(self, parameters: Sequence[str]) -> list[str]:
        """A variable name for each of `inputs`."""
        names = []
        for parameter, value in zip(parameters, self.args, strict=False):
            if isinstance(value, Input):
                names.append(parameter)
            else:
                names += [f"{parameter}_{n}" for n, _ in enumerate(instances_in(value, Input))]
        return names

    def code(self, function: str, parameters: Sequence[str]) -> list[str]:
        """Lines that build the arguments and make the call."""
        lines: list[str] = []
        bases = {}
        for buffer in self.buffers:
            bases[buffer] = buffer.code
            if sum(tensor.buffer is buffer for tensor in self.inputs) > 1:
                bases[buffer] = f"base{len(lines) or ''}"
                lines.append(f"{bases[buffer]} = {buffer.code}")
        names = self.input_names(parameters)
        for name, tensor in zip(names, self.inputs, strict=True):
            tracked = ".requires_grad_()" if self.gradients and is_float(tensor) else ""
            lines.append(f"{name} = {bases[tensor.buffer]}{tensor.expression}{tracked}")
        unused = iter(names)
        values = self.arguments(lambda _: _Code(next(unused)), _Code(Placeholder.DEVICE.value))
        return [*lines, f"{function}({', '.join(map(repr, values))})"]


def _substituted(value: Any, build: Callable[[Input], Any], device: object) -> Any:
    kind = type(value)
    if kind is Input:
        return build(value)
    if kind is tuple or kind is list:
        return kind(_substituted(item, build, device) for item in value)
    if kind in _MUTABLE:
        return copy.deepcopy(value)
    return device if kind is Placeholder else value


def _is_mutable(value: object) -> bool:
    return any(map(_is_mutable, value)) if type(value) is tuple else type(value) in _MUTABLE


class _Code(str):
    __repr__ = str.__str__


def instances_in(value: object, kind: type[T]) -> Iterator[T]:
    """Every `kind` in nested tuples and lists, in order."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from instances_in(item, kind)


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_float(tensor: Input) -> bool:
    return "float" in tensor.dtype


def gradient_weights(count: int) -> list[float]:
    """Gradients are those of `sum(weights * result)`. Uneven weights expose a scrambled one."""
    return [(1 + 7 * n % 11) / 4 for n in range(count)]
