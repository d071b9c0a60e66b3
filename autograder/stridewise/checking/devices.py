"""Choosing the device that answers are checked on."""

import os

import torch

from stridewise.errors import StridewiseError

DEVICE_VARIABLE = "STRIDEWISE_DEVICE"


def resolve_device(name: str | None = None) -> str:
    """The named device, or the one in $STRIDEWISE_DEVICE, or the CPU. It has to be present."""
    chosen = str(name or os.environ.get(DEVICE_VARIABLE) or "cpu").strip().lower()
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
