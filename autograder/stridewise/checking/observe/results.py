"""Turns whatever an answer returned into plain data."""

import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch

from stridewise.checking.define.cases import dtype_name
from stridewise.checking.observe.observation import MOST_VALUES, Odd, SeenTensor
from stridewise.layout import Layout
from stridewise.recording.internals import TensorBase
from stridewise.recording.tensors import addresses_of

_LONGEST_TUPLE = 1000
_DEEPEST_TUPLE = 4


def true_layout(tensor: torch.Tensor) -> Layout:
    return Layout(
        tuple(TensorBase.size(tensor)), TensorBase.stride(tensor), TensorBase.storage_offset(tensor)
    )


def flat_values(tensor: torch.Tensor) -> list[Any]:
    values: list[Any] = TensorBase.tolist(TensorBase.reshape(TensorBase.detach(tensor), -1))
    return values


class ResultReader:
    """`homes` fill the arguments' `storages`, kept alive so that no address is used twice."""

    def __init__(
        self,
        homes: Sequence[torch.Tensor],
        storages: Sequence[torch.UntypedStorage],
        misplaced: Callable[[torch.Tensor], str],
    ) -> None:
        self._homes = homes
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
            return int(value) if abs(int(value)) < 2**63 else Odd("an enormous integer")
        if isinstance(value, numbers.Real):
            return float(value)
        name = type(value).__name__
        if isinstance(value, tuple | list):
            if len(value) > _LONGEST_TUPLE or depth >= _DEEPEST_TUPLE:
                return Odd(f"a long or deeply nested {name}")
            return tuple(self.read(item, depth + 1) for item in value)
        if type(value).__module__ == "numpy":
            return bool(value) if name.startswith("bool") else Odd(f"a NumPy {name}")
        if isinstance(value, type):
            return Odd(f"the class {value.__name__}")
        if inspect.isroutine(value):
            return Odd(f"the uncalled function `{value.__name__}`")
        return Odd(f"an object of type {name}")

    def _read_tensor(self, tensor: torch.Tensor) -> SeenTensor | Odd:
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            return Odd("a sparse, nested or quantized tensor")
        layout, storage = true_layout(tensor), TensorBase.untyped_storage(tensor)
        dtype, is_meta = tensor.dtype, tensor.is_meta
        itemsize = TensorBase.element_size(tensor)
        if not is_meta and layout.extent * itemsize > storage.nbytes():
            return Odd("a tensor that reaches past the end of its storage")
        home, shift, nbytes = self._find_home(storage)
        if shift:
            layout = layout._replace(offset=layout.offset + shift // itemsize)
        readable_from_home = (
            home >= 0
            and dtype is self._homes[home].dtype
            and not (TensorBase.is_neg(tensor) or shift % itemsize)
        )
        skipped = readable_from_home or is_meta or dtype.is_complex or layout.numel > MOST_VALUES
        values = None if skipped else flat_values(tensor)
        size, misplaced = nbytes // itemsize, self._misplaced(tensor)
        return SeenTensor(dtype_name(dtype), layout, home, size, values, misplaced)

    def _find_home(self, storage: torch.UntypedStorage) -> tuple[int, int, int]:
        """The storage's number, how many bytes into it `storage` starts, and its size."""
        homes = self._storages
        for number, home in enumerate(homes):
            if home is storage:
                return number, 0, home.nbytes()
        # NumPy and DLPack wrap an argument's memory in a new storage object.
        start = addresses_of(storage).start
        for number, home in enumerate(homes):
            if home.device == storage.device and start in (addresses := addresses_of(home)):
                return number, start - addresses.start, home.nbytes()
        if not any(other is storage for other in self._others):
            self._others.append(storage)
        number = next(n for n, other in enumerate(self._others) if other is storage)
        return -1 - number, 0, storage.nbytes()
