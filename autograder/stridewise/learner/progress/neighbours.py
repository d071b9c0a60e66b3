"""The files beside a learner's notebook, of which a check gets copies so that it changes none."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stridewise.errors import StridewiseError
from stridewise.execution.kernel.protocol import Limits
from stridewise.files import MEGABYTE, MOST_FILES, Files
from stridewise.material import OWN_EXERCISES

# A larger folder, such as Downloads, is not copied whole.
_SMALL_FILES, _SMALL_BYTES = 500, 32 * MEGABYTE
_WORD = re.compile(rb"[\w\x80-\xff]+")


@dataclass(frozen=True)
class Neighbours:
    folder: Path
    # The size and the time of change, by relative path.
    stamps: dict[str, tuple[int, int]]
    # False if the folder is so large that only what the code names is here.
    are_all: bool

    @classmethod
    def of(cls, path: Path) -> "Neighbours":
        text = path.read_bytes() if path.is_file() else b""
        entries = [
            entry
            for entry in (_entries(path.parent) if text else ())
            # Saving another notebook must not put this one's verdicts out of date.
            if entry.name != path.name
            and (entry.suffix != ".ipynb" or bytes(Path(entry.name)) in text)
        ]
        if (stamps := _stamps(path.parent, entries, _SMALL_FILES, _SMALL_BYTES)) is not None:
            return cls(path.parent, stamps, are_all=True)
        stamps = _stamps(path.parent, _named(entries, text), MOST_FILES, Limits().disk_bytes)
        if stamps is None:
            raise StridewiseError(
                f"{path.name} names more files beside it than a grader takes "
                f"({Limits().disk_bytes // MEGABYTE} MB or {MOST_FILES:,} files). "
                "Check it in a folder of its own."
            )
        return cls(path.parent, stamps, are_all=False)

    def read(self) -> Files:
        return {name: (self.folder / name).read_bytes() for name in self.stamps}


def _entries(folder: Path) -> list[Path]:
    """Without what is hidden, unreadable, a cache or a virtual environment."""
    names = os.listdir(folder) if os.access(folder, os.R_OK) else []  # noqa: PTH208
    paths = (folder / name for name in sorted(names) if not name.startswith((".", "__pycache__")))
    return [p for p in paths if os.access(p, os.R_OK) and not os.access(p / "pyvenv.cfg", os.F_OK)]


def _files_in(entries: list[Path]) -> Iterator[Path]:
    for entry in entries:
        if entry.is_file():
            yield entry
        elif entry.is_dir() and not entry.is_symlink():
            yield from _files_in(_entries(entry))


def _stamps(
    folder: Path, entries: list[Path], most_files: int, most_bytes: int
) -> dict[str, tuple[int, int]] | None:
    found = {path: path.stat() for path in itertools.islice(_files_in(entries), most_files + 1)}
    if len(found) > most_files or sum(status.st_size for status in found.values()) > most_bytes:
        return None
    return {p.relative_to(folder).as_posix(): (s.st_size, s.st_mtime_ns) for p, s in found.items()}


def _named(entries: list[Path], text: bytes) -> list[Path]:
    """Those that the text names, or that a module which it names does."""
    named: list[Path] = []
    pending = [text + b" " + OWN_EXERCISES.encode()]
    while pending:
        source = pending.pop()
        words = set(_WORD.findall(source))
        for entry in entries:
            name = os.fsencode(entry.name)
            is_importable = entry.suffix == ".py" or entry.is_dir()
            is_named = name.removesuffix(b".py") in words if is_importable else name in source
            if is_named and entry not in named:
                named.append(entry)
                pending += [entry.read_bytes()] if entry.suffix == ".py" and entry.is_file() else []
    return named
