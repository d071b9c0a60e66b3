"""A case: the arguments for one call of an answer, as plain data.

A tensor argument is stored as the Python code that builds it. A failure message shows that same
code, so a learner who pastes it gets exactly the input on which the answer failed.
"""

import copy
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import torch

from stridewise.layout import Layout, Shape

T = TypeVar("T")
_MUTABLE = (list, dict, set)


class Placeholder(enum.Enum):
    """An argument whose value is known only when the answer runs.

    Each member's value is the code that builds the argument.
    """

    DEVICE = 'torch.device("cpu")'


@functools.lru_cache(maxsize=4096)
def _evaluate(code: str, dtype: str) -> torch.Tensor:
    with torch.inference_mode(False):
        built: torch.Tensor = eval(code, {"torch": torch})
        return built.to("cpu", getattr(torch, dtype))


@dataclass(frozen=True, eq=False)
class Buffer:
    """One storage, given as the code for a 1-D tensor that fills it.

    Buffers are compared by identity. Two buffers with the same code are still two storages.
    """

    code: str
    dtype: str

    @property
    def template(self) -> torch.Tensor:
        """The tensor that `code` builds. It is cached, so clone it before an answer gets it."""
        return _evaluate(self.code, self.dtype)


@dataclass(frozen=True)
class Input:
    """A tensor argument. Its code is the buffer's code followed by `expression`, such as ".t()"."""

    buffer: Buffer
    expression: str
    layout: Layout
    # The dtype to which `expression` converts the buffer with `view(dtype)`, or "" if it keeps the
    # buffer's dtype. `layout` counts elements of the viewed dtype.
    retyped: str = ""
    # Whether the tensor has a storage of its own over the buffer's memory, as after `from_numpy`.
    # `layout` still counts from the start of the buffer.
    is_borrowed: bool = False

    @classmethod
    def over(cls, buffer: Buffer, expression: str) -> "Input":
        """Return the view of `buffer` that `expression` makes. The expression must not copy."""
        base = buffer.template
        tensor = eval(f"base{expression}", {"base": base, "torch": torch})
        if tensor.untyped_storage() is not base.untyped_storage():
            raise ValueError(f"`{expression}` is not a view")
        retyped = "" if tensor.dtype == base.dtype else dtype_name(tensor.dtype)
        return cls(buffer, expression, Layout.of(tensor), retyped)

    def then(self, expression: str) -> "Input":
        """Return another view of the same storage, as in `x.then("[1:, ::2]")`."""
        return Input.over(self.buffer, self.expression + expression)

    def borrowed(self) -> "Input":
        """Return the same elements at the same addresses, but in another storage object."""
        return replace(self, is_borrowed=True)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> str:
        return self.retyped or self.buffer.dtype

    def slots_of(self, whole: torch.Tensor) -> torch.Tensor:
        """View `whole`, a 1-D tensor that fills the buffer, as this input's dtype."""
        if not self.retyped:
            return whole
        dtype = getattr(torch, self.dtype)
        usable = whole.nbytes - whole.nbytes % dtype.itemsize
        return whole.view(torch.uint8)[:usable].view(dtype)


class Metering(NamedTuple):
    """Says which memory is counted on the large input of a `Peak` rule."""

    # Also run the backward pass from the result, and count it with its gradients.
    backward: bool = False
    # Count only the memory that is still alive when the call has returned.
    retained: bool = False
    # Count what attention allocates outside its fused kernel.
    attention: bool = False
    # Let a long Python loop continue. Otherwise a loop is stopped after its first iterations.
    loops: bool = False
    # Count only the largest single allocation.
    largest: bool = False


@dataclass(frozen=True)
class Case:
    """The arguments of one call, and what to observe in addition to the result.

    Sealed exercises store the names of these flags in notebooks, so the names cannot change.
    """

    args: tuple[Any, ...]
    # A probe is a case that looks for Python loops. Its result is ignored. The checker only counts
    # how often each line runs, to see whether that number grows with the input.
    probe: bool = False
    # Whether this is the small probe, with which the larger probes after it are compared.
    baseline: bool = False
    # Whether to look for any use of torch or NumPy. Such a case is called a pure case.
    pure: bool = False
    # Whether the floating-point inputs require gradients.
    gradients: bool = False
    # Whether to record every ATen operation, including those that only make views.
    operations: bool = False
    # Whether the inputs have values that a narrower dtype cannot hold, which reveals rounding.
    delicate: bool = False
    # Whether this is a prediction's case. There, `torch.tensor(...)` counts as a literal.
    literal: bool = False
    # This is set for the large input of a `Peak` rule, on which only memory is measured.
    peak: Metering | None = None
    # With `gradients`, the numbers of the floating-point inputs that still require no gradient.
    frozen: tuple[int, ...] = ()
    # Whether one axis has hundreds of elements. Only the result is judged on such a case.
    long: bool = False

    @functools.cached_property
    def tracked(self) -> list[int]:
        """The numbers of the inputs that require a gradient."""
        floats = [number for number, spec in enumerate(self.inputs) if is_float(spec)]
        return [number for number in floats if self.gradients and number not in self.frozen]

    @functools.cached_property
    def inputs(self) -> list[Input]:
        """The tensor arguments in order, including those inside tuples and lists."""
        return list(instances_in(self.args, Input))

    @functools.cached_property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(tensor.buffer for tensor in self.inputs))

    @functools.cached_property
    def buffer_numbers(self) -> list[int]:
        """For each of `inputs`, the position of its buffer in `buffers`."""
        return [self.buffers.index(tensor.buffer) for tensor in self.inputs]

    @functools.cached_property
    def is_wide(self) -> bool:
        """Whether there are tensor arguments, and none has a float dtype other than float64."""
        floats = {spec.dtype for spec in self.inputs if is_float(spec)}
        return bool(self.inputs) and floats <= {"float64"}

    @functools.cached_property
    def names_device(self) -> bool:
        """Whether one of the arguments is a `torch.device`."""
        return any(value is Placeholder.DEVICE for value in self.args)

    @functools.cached_property
    def mutable_arguments(self) -> list[int]:
        """The positions of the arguments that are, or hold, a list, a dict or a set."""
        return [number for number, value in enumerate(self.args) if _is_mutable(value)]

    @functools.cached_property
    def key(self) -> tuple[str, ...]:
        """A value that is equal for two cases that make and observe the same call."""
        watched = repr((self.pure, self.gradients, self.operations))
        return (*self.code("", [f"_{n}" for n in range(len(self.args))]), watched)

    def arguments(self, build: Callable[[Input], Any], device: object) -> tuple[Any, ...]:
        """Return the arguments, with `build(input)` for each tensor and `device` for each device.

        `build` is called in the order of `inputs`. Lists, dicts and sets are copied.
        """
        return tuple([_substituted(value, build, device) for value in self.args])

    def input_names(self, parameters: Sequence[str]) -> list[str]:
        """Return a variable name for each of `inputs`, such as `x`, or `xs_0` inside a list."""
        names = []
        for parameter, value in zip(parameters, self.args, strict=False):
            if isinstance(value, Input):
                names.append(parameter)
            else:
                names += [f"{parameter}_{n}" for n, _ in enumerate(instances_in(value, Input))]
        return names

    def code(self, function: str, parameters: Sequence[str]) -> list[str]:
        """Return the lines of Python that build the arguments and call `function`."""
        lines: list[str] = []
        bases = {}
        for buffer in self.buffers:
            bases[buffer] = buffer.code
            if sum(tensor.buffer is buffer for tensor in self.inputs) > 1:
                bases[buffer] = f"base{len(lines) or ''}"
                lines.append(f"{bases[buffer]} = {buffer.code}")
        names = self.input_names(parameters)
        for number, (name, tensor) in enumerate(zip(names, self.inputs, strict=True)):
            tracked = ".requires_grad_()" if number in self.tracked else ""
            view = bases[tensor.buffer] + tensor.expression
            if tensor.is_borrowed:
                view = f"torch.from_dlpack({view})"
            lines.append(f"{name} = {view}{tracked}")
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
    """A string whose `repr` has no quotes, so that it is printed as code."""

    __repr__ = str.__str__


def instances_in(value: object, kind: type[T]) -> Iterator[T]:
    """Yield every instance of `kind` in nested tuples and lists, in order."""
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
    """Return the weights of the loss `sum(weights * result)`, whose gradients are checked.

    The weights differ, so that a gradient that flows to the wrong element is noticed.
    """
    return [(1 + 7 * n % 11) / 4 for n in range(count)]
