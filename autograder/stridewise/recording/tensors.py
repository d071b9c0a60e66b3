"""Finding tensors in arguments and results, and reading where they lie."""

from collections.abc import Iterator

import torch

from stridewise.layout import Layout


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
