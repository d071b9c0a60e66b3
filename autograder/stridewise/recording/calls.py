"""Records the torch calls that a piece of code makes, and the memory that each one allocates.

Two torch modes work together. The function mode sees a call as it was written (`reshape`); the
dispatch mode sees the operations that it turned into (`clone`, `_unsafe_view`) and their storages.
"""

import contextlib
import functools
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from stridewise.layout import Layout

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")},
    str(Path(torch.__file__).parent),
    str(_PACKAGE),
    "<frozen",
)
# The catalog's known mistakes stand in for a learner's code.
_CATALOG = str(_PACKAGE / "catalog")
# ATen operations whose result holds values that already existed elsewhere.
COPYING = frozenset(
    {
        *("clone", "_to_copy", "_reshape_copy", "repeat", "cat", "stack", "flip", "roll"),
        *("index", "index_select", "gather", "take", "masked_select", "embedding", "im2col"),
        *("constant_pad_nd", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"),
        *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
    }
)
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_WRITTEN_AS = {"__getitem__": "indexing", "__setitem__": "assignment"}


@functools.cache
def is_users_file(filename: str) -> bool:
    return filename.startswith(_CATALOG) or not filename.startswith(_LIBRARIES)


def users_frame() -> FrameType | None:
    """The innermost frame of the user's own code."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """The same object for every view of one storage; `None` for sparse and wrapped tensors."""
    try:
        return tensor.untyped_storage()
    except RuntimeError:
        return None


def layout_of(value: object) -> Layout | None:
    """The layout of the first tensor in `value`, if it has one."""
    tensor = next(tensors_in(value), None)
    if tensor is None or tensor.layout != torch.strided or tensor.is_nested:
        return None
    return Layout.of(tensor)


@functools.cache
def _is_composite(operation: Any) -> bool:
    """Whether torch runs this ATen operation only by calling others."""
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operation.name())
    return (
        torch._C._dispatch_has_kernel(operation.name())
        and has_kernel(_COMPOSITE)
        and not any(map(has_kernel, (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)))
    )


@dataclass(slots=True)
class Call:
    """One torch call, with the line of the user's code that led to it."""

    name: str
    file: str
    line: int
    instruction: int = 0
    operations: list[str] = field(default_factory=list)
    allocated: int = 0
    # The part of `allocated` that went to 0-dim tensors, such as the 0 in `x[0] = 0`.
    scalar_bytes: int = 0


class Recorder:
    """A context manager that fills `calls`. Subclasses wrap `run_call` or `run_operation`."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.current: Call | None = None
        self._entered = contextlib.ExitStack()

    def __enter__(self) -> Self:
        # torch.compile would otherwise try to compile the recorder along with the code.
        if "torch._dynamo" in sys.modules:
            self._entered.enter_context(torch.compiler.set_stance("force_eager"))
        self._entered.enter_context(_FunctionMode(self))
        self._entered.enter_context(_DispatchMode(self))
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.close()

    def run_call(
        self, call: Call, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Make one call as it was written. Attribute reads such as `x.shape` come here too."""
        return function(*args, **kwargs)

    def run_operation(
        self, call: Call, operation: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        """Run one ATen operation on behalf of `call`, and count the storage that it adds."""
        name = operation.overloadpacket.__name__
        call.operations.append(name)
        if (operation.is_view and name != "lift_fresh") or name == "set_":
            return operation(*args, **kwargs)
        # lift_fresh hands over a tensor that was just built from Python data or from NumPy.
        inputs = () if name == "lift_fresh" else tensors_in((args, kwargs))
        known = {id(s): (s, s.nbytes()) for s in map(storage_of, inputs) if s is not None}
        result = operation(*args, **kwargs)
        for tensor in tensors_in(result):
            storage = storage_of(tensor)
            if storage is None or (name == "lift_fresh" and not storage.resizable()):
                continue
            size = storage.nbytes()
            if id(storage) not in known or size > known[id(storage)][1]:
                known[id(storage)] = (storage, size)
                call.allocated += size
                call.scalar_bytes += size if tensor.ndim == 0 else 0
        return result

    def _record(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        frame = users_frame()
        place = (frame.f_code.co_filename, frame.f_lineno, frame.f_lasti) if frame else ("", 0, 0)
        call = Call(name, *place)
        self.current = call
        self.calls.append(call)
        try:
            return self.run_call(call, function, args, kwargs)
        finally:
            self.current = None


def _written_name(function: Any) -> str:
    name: str = getattr(function, "__name__", "call")
    if name in ("__get__", "__set__"):
        name = getattr(function.__self__, "__name__", name)
    return _WRITTEN_AS.get(name, name)


class _FunctionMode(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if self.recorder.current is not None:
            return func(*args, **(kwargs or {}))
        return self.recorder._record(_written_name(func), func, args, kwargs or {})


class _DispatchMode(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.recorder = recorder

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Torch's default wraps this mode for torch.compile, whose import takes over a second.
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        recorder = self.recorder
        if _is_composite(func) and all(map(layout_of, tensors_in((args, kwargs)))):
            # Inference mode hands over `reshape` and its like whole, which would hide the copy.
            with self:
                return func._op_dk(_COMPOSITE, *args, **(kwargs or {}))
        if recorder.current is not None:
            return recorder.run_operation(recorder.current, func, args, kwargs or {})

        # A few constructors, such as from_numpy, never pass through the function mode.
        def run(*args: Any, **kwargs: Any) -> Any:
            return recorder.run_operation(recorder.calls[-1], func, args, kwargs)

        return recorder._record(func.overloadpacket.__name__, run, args, kwargs or {})
