"""Everything that Stridewise needs of torch and that torch does not promise to keep."""

import ctypes
import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import torch.utils._device
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

# The C base classes, whose methods neither a subclass nor a patch can change.
TensorBase: Any = torch._C.TensorBase
StorageBase: Any = torch._C.StorageBase
undispatched: Any = torch._C._DisableTorchDispatch
ignoring_subclasses = torch._C.DisableTorchFunctionSubclass

profiler_is_running = torch._C._autograd._profiler_enabled
_PROFILER: Any = torch._C._profiler
ALLOCATION_EVENT = _PROFILER._EventType.Allocation
OPERATION_EVENT = _PROFILER._EventType.TorchOp

_KEYS = torch._C.DispatchKey
# Torch has no class of exception for these.
_WRONG_DEVICE = ("same device", "to numpy", "indices should be either on cpu")


class DispatchMode(TorchDispatchMode):
    """Sees each ATen operation, in `__torch_dispatch__`."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Torch's default wraps this mode for torch.compile, whose import takes over a second.
        return False


@contextmanager
def unrecorded() -> Iterator[None]:
    """No function mode or dispatch mode sees what runs inside."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def uncompiled() -> AbstractContextManager[object] | None:
    """Keeps torch.compile from compiling a recorder along with the code, if it is in use."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else None


def is_composite(operation: Any) -> bool:
    """Whether torch runs this ATen operation only by calling others."""
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, operation.name())
    return (
        torch._C._dispatch_has_kernel(operation.name())
        and has_kernel(_KEYS.CompositeImplicitAutograd)
        and not any(map(has_kernel, (_KEYS.CPU, _KEYS.CUDA)))
    )


def run_composite(operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return operation._op_dk(_KEYS.CompositeImplicitAutograd, *args, **kwargs)


def is_mutable(operation: Any) -> bool:
    return bool(operation._schema.is_mutable)


def has_default_device() -> bool:
    return torch.utils._device.CURRENT_DEVICE is not None


def is_about_devices(message: str) -> bool:
    """Whether an error of torch's says that a tensor is on the wrong device."""
    return any(words in message for words in _WRONG_DEVICE)


def start_profiler() -> None:
    """Operations and allocations only. `torch.profiler` adds slow imports and slow parsing."""
    shapes, memory, stacks, flops, modules = False, True, False, False, False
    options = shapes, memory, stacks, flops, modules, _PROFILER._ExperimentalConfig()
    config = _PROFILER.ProfilerConfig(_PROFILER.ProfilerState.KINETO, *options)
    # The CUDA allocator reports to the CPU's activity as well.
    activities = {_PROFILER.ProfilerActivity.CPU}
    torch._C._autograd._prepare_profiler(config, activities)
    torch._C._autograd._enable_profiler(config, activities)


def stop_profiler() -> list[Any]:
    """The outermost events, each with its `children`."""
    return torch._C._autograd._disable_profiler().experimental_event_tree()


@functools.cache
def cpp_log_level() -> ctypes.c_int:
    """The live setting behind TORCH_CPP_LOG_LEVEL, or a dummy in a build that hides it."""
    for name in ("libc10.so", "libc10.dylib", "c10.dll"):
        with suppress(OSError, ValueError):
            library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / name))
            return ctypes.c_int.in_dll(library, "FLAGS_caffe2_log_level")
    return ctypes.c_int()
