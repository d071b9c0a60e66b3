"""Stridewise: how PyTorch tensors lie in memory.

Names load on first use, so that the command line starts without importing torch.
"""

import importlib
from typing import Any

__version__ = "0.2.0"

_HOMES = {
    "StridewiseError": "errors",
    "show": "explain.show",
    "Picture": "explain.picture.picture",
    "explain_view": "explain.views",
    "explain_broadcast": "explain.broadcasting",
    "trace": "explain.memory.tracing",
    "measure": "explain.memory.measuring",
    "explore": "explain.explorer.explore",
    "ask": "learner.questions.asking",
    "check": "learner.checker",
    "CheckFailed": "learner.checker",
    "summary": "learner.summary",
    "hint": "learner.interactive",
    "solution": "learner.interactive",
    "reset": "learner.interactive",
    "practice": "learner.interactive",
    "progress": "learner.interactive",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stridewise' has no attribute {name!r}")
    value = getattr(importlib.import_module(f"stridewise.{_HOMES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
