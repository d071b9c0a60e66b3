"""Records the torch calls that a piece of code makes, and the memory that each one allocates.

Two torch modes work together. The function mode sees a call as it was written (`reshape`); the
dispatch mode sees the operations that it turned into (`clone`, `_unsafe_view`) and their storages.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from torch.overrides import TorchFunctionMode

from stridewise.recording import internals
from stridewise.recording.frames import users_frame
from stridewise.recording.tensors import layout_of, storage_of, tensors_in

# ATen operations whose result holds values that already existed elsewhere.
COPYING = frozenset(
    {
        *("clone", "_to_copy", "_reshape_copy", "repeat", "cat", "stack", "flip", "roll"),
        *("index", "index_select", "gather", "take", "masked_select", "embedding", "im2col"),
        *("constant_pad_nd", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"),
        *(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)),
    }
)
_WRITTEN_AS = {"__getitem__": "indexing", "__setitem__": "assignment"}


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
        if eager := internals.uncompiled():
            self._entered.enter_context(eager)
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


class _DispatchMode(internals.DispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        recorder = self.recorder
        if internals.is_composite(func) and all(map(layout_of, tensors_in((args, kwargs)))):
            # Inference mode hands over `reshape` and its like whole, which would hide the copy.
            with self:
                return internals.run_composite(func, args, kwargs or {})
        if recorder.current is not None:
            return recorder.run_operation(recorder.current, func, args, kwargs or {})

        # A few constructors, such as from_numpy, never pass through the function mode.
        def run(*args: Any, **kwargs: Any) -> Any:
            return recorder.run_operation(recorder.calls[-1], func, args, kwargs)

        return recorder._record(func.overloadpacket.__name__, run, args, kwargs or {})
