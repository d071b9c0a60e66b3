"""Choosing the device that answers are checked on."""

import torch

from stridewise.device_choice import DEVICE_VARIABLE, chosen_device
from stridewise.errors import StridewiseError
from stridewise.recording.internals import TensorBase

RESTART = "The GPU runs nothing more after such an error: in a notebook, restart the kernel."
# Taken before any cell can replace it.
_ones = torch.ones


def resolve_device(name: str | None = None) -> str:
    """The named device, or the one in $STRIDEWISE_DEVICE, or the CPU. It has to be present."""
    chosen = chosen_device(name)
    origin = "" if name else f" (from {DEVICE_VARIABLE})"
    kind, colon, number = chosen.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (colon and not number.isdecimal()):
        raise StridewiseError(f"Unknown device {chosen!r}{origin}. Use cpu, cuda, cuda:N or mps.")
    if kind == "cpu":
        return kind
    count = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    if int(number or 0) >= count:
        raise StridewiseError(
            f"Device {chosen!r}{origin} is not available: torch {torch.__version__} sees "
            f"{count} {kind} device(s) here. Use cpu, which gives the same scores, or install a "
            f"torch build with {kind} support."
        )
    return chosen


def is_alive(device: str) -> bool:
    """Whether the device still computes. Reading a result back waits for all earlier work."""
    try:
        TensorBase.item(_ones(1, device=device))
    except RuntimeError:
        return False
    return True
