"""Telling the user's own code from libraries."""

import functools
import os
import sys
import sysconfig
from pathlib import Path
from types import FrameType

import torch

import stridewise

_LIBRARIES = (
    *{sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")},
    *(str(Path(str(package.__file__)).parent) + os.sep for package in (torch, stridewise)),
    "<frozen",
)
_INSTALL_FOLDERS = frozenset(("site-packages", "dist-packages"))
_stand_ins: list[str] = []


def treat_as_users(folder: Path) -> None:
    """For library code that stands in for a learner's. Call it before any of that code runs."""
    _stand_ins.append(str(folder))


@functools.cache
def is_users_file(filename: str) -> bool:
    if filename.startswith(tuple(_stand_ins)):
        return True
    if filename.startswith(_LIBRARIES):
        return False
    file = Path(filename)
    if not file.is_absolute():
        return True
    if not _INSTALL_FOLDERS.isdisjoint(file.parts):
        return False
    roots = (root for root in map(_absolute, sys.path) if root in file.parents)
    return not any(_was_installed(file, root) or _is_borrowed(file, root) for root in roots)


def _absolute(entry: str) -> Path:
    try:
        return Path(os.path.abspath(entry))  # noqa: PTH100  # `resolve` would follow links
    except OSError:  # The working folder is gone.
        return Path(entry)


def _was_installed(file: Path, root: Path) -> bool:
    """Whether an installer put the file there, as `pip install --target` does."""
    row = f"\n{file.relative_to(root).as_posix()},".encode()
    try:
        return any(row in b"\n" + record.read_bytes() for record in root.glob("*.dist-info/RECORD"))
    except OSError:
        return False


def _is_borrowed(file: Path, root: Path) -> bool:
    """Whether it is a module that PYTHONPATH brings in from outside the user's project."""
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    if root not in map(_absolute, entries) or not file.stem.isidentifier():
        return False
    here, main = _absolute(""), sys.modules.get("__main__")
    # Only a script marks the project: `python -m library` has a main module too.
    script = "" if getattr(main, "__spec__", None) else getattr(main, "__file__", "")
    project = (here, _absolute(script))
    return not (root.is_relative_to(here) or any(path.is_relative_to(root) for path in project))


def users_frame(skipped: int = 0) -> FrameType | None:
    """The innermost frame of the user's own code, past `skipped` that are known not to be."""
    frame: FrameType | None = sys._getframe(1 + skipped)
    while frame and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame
