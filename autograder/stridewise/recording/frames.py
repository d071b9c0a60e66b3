"""Telling the user's own code from libraries."""

import functools
import sys
import sysconfig
from pathlib import Path
from types import FrameType

import torch

import stridewise

_LIBRARIES = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")},
    *(str(Path(str(package.__file__)).parent) for package in (torch, stridewise)),
    "<frozen",
)
_stand_ins: list[str] = []


def treat_as_users(folder: Path) -> None:
    """For library code that stands in for a learner's. Call it before any of that code runs."""
    _stand_ins.append(str(folder))


@functools.cache
def is_users_file(filename: str) -> bool:
    return filename.startswith(tuple(_stand_ins)) or not filename.startswith(_LIBRARIES)


def users_frame(skipped: int = 0) -> FrameType | None:
    """The innermost frame of the user's own code, past `skipped` that are known not to be."""
    frame: FrameType | None = sys._getframe(1 + skipped)
    while frame and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame
