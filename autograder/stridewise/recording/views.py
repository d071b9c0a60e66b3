"""The calls that can only make a view, and so need no watching for memory."""

from collections.abc import Sequence
from typing import Any

import torch

# Not `view`, whose refusals are explained, nor `reshape` and `flatten`, which may copy.
VIEW_METHODS = (
    *("transpose", "t", "permute", "movedim", "swapaxes", "squeeze", "unsqueeze", "unflatten"),
    *("select", "narrow", "diagonal", "expand", "unfold", "unbind", "split", "chunk"),
)
_METHODS = {id(method): method for method in (getattr(torch.Tensor, n) for n in VIEW_METHODS)}
_INDEXING = torch.Tensor.__getitem__
_BASIC = frozenset((int, slice, type(None), type(...)))


def only_views(function: Any, args: Sequence[Any]) -> bool:
    if function is _INDEXING:
        index = args[1]
        is_view = _BASIC.issuperset(map(type, index if type(index) is tuple else (index,)))
    else:
        is_view = id(function) in _METHODS
    return is_view and type(args[0]) is torch.Tensor
