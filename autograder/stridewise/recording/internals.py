"""Everything that Stridewise needs of torch and that torch does not promise to keep."""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.utils._device
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode_stack,
)

# The C base classes, whose methods neither a subclass nor a patch can change.
TensorBase: Any = torch._C.TensorBase
StorageBase: Any = torch._C.StorageBase
undispatched: Any = torch._C._DisableTorchDispatch
ignoring_subclasses = torch._C.DisableTorchFunctionSubclass

profiler_is_running = torch._C._autograd._profiler_enabled
_PROFILER: Any = torch._C._profiler
# Unlike `record_function`, it runs no operation of its own.
profiler_range = _PROFILER._RecordFunctionFast
ALLOCATION_EVENT = "[memory]"
BACKWARD_EVENT = "autograd::engine::evaluate_function: "

# Autograd numbers its nodes in the order in which a thread makes them.
next_node_number = torch._C._autograd._get_sequence_nr
running_node: Any = torch._C._current_autograd_node

# The attribute in which the wrapper from `torch.compile` keeps a model.
COMPILED_MODULE = "_orig_mod"

_COMPILING = "_TorchDynamoContext.__call__."
_KEYS = torch._C.DispatchKey
_DISPATCH: Any = torch.utils._python_dispatch
# Torch has no class of exception for these.
_WRONG_DEVICE = ("same device", "to numpy", "indices should be either on cpu")


class DispatchMode(TorchDispatchMode):
    """Sees each ATen operation, in `__torch_dispatch__`."""

    supports_higher_order_operators = True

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


def compiler_is_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def uncompiled() -> AbstractContextManager[object] | None:
    """Keeps torch.compile from compiling a recorder along with the code, if it is in use."""
    return torch.compiler.set_stance("force_eager") if compiler_is_loaded() else None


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


def is_higher_order(operation: Any) -> bool:
    """Whether it takes functions as arguments, as the one behind `torch.cond` does."""
    return isinstance(operation, torch._ops.HigherOrderOperator)


def admit_higher_order() -> None:
    """Torch 2.6 raises for such an operation under a mode that has not registered with it."""
    if hasattr(TorchDispatchMode, "supports_higher_order_operators"):
        return

    def dispatch(operation: Any, mode: Any, /, *args: Any, **kwargs: Any) -> Any:
        return mode.__torch_dispatch__(operation, (), args, kwargs)

    for operation in torch._ops._higher_order_ops.values():
        for kind in DispatchMode.__subclasses__():
            operation.python_key_table.setdefault(kind, functools.partial(dispatch, operation))


def written_parameters(operation: Any) -> list[tuple[int, str]]:
    """The position and the name of each parameter that an operation writes to."""
    parameters = () if is_higher_order(operation) else operation._schema.arguments
    return [(i, p.name) for i, p in enumerate(parameters) if p.alias_info and p.alias_info.is_write]


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """The real tensor behind what `vmap` or `grad` passes to a function."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def is_recording() -> bool:
    return any(isinstance(mode, DispatchMode) for mode in _get_current_dispatch_mode_stack())


@contextmanager
def without_modes(*kinds: type) -> Iterator[None]:
    """Takes modes of these classes off torch's stacks, where `unrecorded` would silence all."""
    with (
        _filtered(torch.overrides, torch._C._len_torch_function_stack, kinds),
        _filtered(_DISPATCH, torch._C._len_torch_dispatch_stack, kinds),
    ):
        # In torch 2.6 the compiler goes by this flag, and compiles nothing while it is set.
        before = _DISPATCH._is_in_non_infra_torch_dispatch_mode
        _DISPATCH._is_in_non_infra_torch_dispatch_mode = not all(
            mode.is_infra_mode() for mode in _get_current_dispatch_mode_stack()
        )
        try:
            yield
        finally:
            _DISPATCH._is_in_non_infra_torch_dispatch_mode = before


@contextmanager
def _filtered(stack: Any, length: Callable[[], int], kinds: tuple[type, ...]) -> Iterator[None]:
    modes = [stack._pop_mode() for _ in range(length())][::-1]
    for mode in modes:
        if not isinstance(mode, kinds):
            stack._push_mode(mode)
    try:
        yield
    finally:
        for _ in range(length()):
            stack._pop_mode()
        for mode in modes:
            stack._push_mode(mode)


def inside_compiled_call() -> bool:
    """Whether the wrapper that `torch.compile` puts around a function is among the callers."""
    frame = sys._getframe().f_back if compiler_is_loaded() else None
    while frame:
        code = frame.f_code
        if code.co_name in ("compile_wrapper", "_fn") and code.co_qualname.startswith(_COMPILING):
            return True
        frame = frame.f_back
    return False


def control_flow_name(caller: FrameType, function: object) -> str:
    """Such as "cond", if it is one of torch's own operators that asks to compile `function`."""
    module = caller.f_globals.get("__name__", "")
    if not module.startswith(("torch._higher_order_ops.", "torch.nn.attention.")):
        return ""
    name = getattr(function, "__name__", "control flow").strip("_")
    return name.removesuffix("_wrapper").removesuffix("_hop").removesuffix("_op")


def never_compile(*functions: Callable[..., Any]) -> None:
    """Like `torch.compiler.disable`, without its slow import or a frame of its own."""
    frames: Any = torch._C._dynamo.eval_frame
    for function in functions:
        if hasattr(frames, "set_code_exec_strategy"):
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
        else:
            frames.skip_code(function.__code__)


def has_default_device() -> bool:
    return torch.utils._device.CURRENT_DEVICE is not None


def is_about_devices(message: str) -> bool:
    """Whether an error of torch's says that a tensor is on the wrong device."""
    return any(words in message for words in _WRONG_DEVICE)


def start_profiler(*, shapes: bool) -> None:
    """Operations and allocations only. `torch.profiler` adds slow imports and slow parsing."""
    memory, stacks, flops, modules = True, False, False, False
    options = shapes, memory, stacks, flops, modules, _PROFILER._ExperimentalConfig()
    config = _PROFILER.ProfilerConfig(_PROFILER.ProfilerState.KINETO, *options)
    # The CUDA allocator reports to the CPU's activity as well.
    activities = {_PROFILER.ProfilerActivity.CPU}
    torch._C._autograd._prepare_profiler(config, activities)
    torch._C._autograd._enable_profiler(config, activities)


def stop_profiler() -> Any:
    return torch._C._autograd._disable_profiler()


def outermost_events(profile: Any) -> list[Any]:
    """Each has its `children`."""
    return list(profile.experimental_event_tree())


def plain_arguments(profile: Any, event_id: int) -> list[Any]:
    """The arguments of an operation that are no tensors, if shapes were recorded."""
    matching = (event for event in profile.events() if event.correlation_id() == event_id)
    return next((list(event.concrete_inputs()) for event in matching), [])


@functools.cache
def cpp_log_level() -> ctypes.c_int:
    """The live setting behind TORCH_CPP_LOG_LEVEL, or a dummy in a build that hides it."""
    for name in ("libc10.so", "libc10.dylib", "c10.dll"):
        with suppress(OSError, ValueError):
            library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / name))
            return ctypes.c_int.in_dll(library, "FLAGS_caffe2_log_level")
    return ctypes.c_int()
