"""Everything that Stridewise needs of torch and that torch does not promise to keep."""

import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
import torch.utils._device
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

# The C base classes, whose methods neither a subclass nor a patch can change.
TensorBase: Any = torch._C.TensorBase
StorageBase: Any = torch._C.StorageBase
undispatched: Any = torch._C._DisableTorchDispatch
ignoring_subclasses = torch._C.DisableTorchFunctionSubclass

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
