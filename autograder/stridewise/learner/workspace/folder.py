"""Where a learner's files are, and the small records that Stridewise keeps beside them."""

import functools
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

from stridewise.errors import StridewiseError
from stridewise.files import write_atomically

FORMAT = 1
DEFAULT_FOLDER = "workspace"
WELCOME = "Welcome.ipynb"
_LOCK_SECONDS = 30


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def around(cls, folder: Path) -> Self | None:
        """The workspace that `folder` is in."""
        folder = folder.resolve()
        candidates = (cls(each) for each in (folder, *folder.parents))
        # Unlike Path.is_file, this does not raise for a folder that may not be read.
        return next((each for each in candidates if os.access(each.manifest, os.F_OK)), None)

    @classmethod
    def near(cls, folder: Path) -> Self | None:
        """The workspace that `folder` is in, or the one that `stridewise start` made in it."""
        found = cls.around(folder / DEFAULT_FOLDER)
        if found:
            found.read_manifest()
        return found

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not folder.is_dir():
            raise StridewiseError(f"There is no folder {folder}. Name the folder of a workspace.")
        if found := cls.near(folder):
            return found
        raise StridewiseError(
            f"{folder.resolve()} is not in a workspace. Go to yours, or make one with "
            "`stridewise start`. To check a single notebook, use `stridewise check FILE`."
        )

    @property
    def state(self) -> Path:
        return self.root / ".stridewise"

    @property
    def manifest(self) -> Path:
        return self.state / "workspace.json"

    def read_manifest(self) -> dict[str, Any]:
        remedy = "`stridewise start` writes it again."
        return read_record(self.manifest, {"files": lambda each: isinstance(each, dict)}, remedy)

    @property
    def backups(self) -> Path:
        return self.root / "backups"

    def chapter(self, name: str) -> Path:
        return self.root / "chapters" / f"{name}.ipynb"

    def notebook(self, assignment: str) -> Path:
        return self.root / "exercises" / assignment / f"{assignment}.ipynb"

    def script(self, assignment: str) -> Path:
        return self.notebook(assignment).with_suffix(".py")


def read_record(
    path: Path, parts: Mapping[str, Callable[[Any], bool]], remedy: str = ""
) -> dict[str, Any]:
    """The entries of `parts` that pass its test. With a `remedy`, the user hears of the others.

    Damage is no error: no record holds the learner's work.
    """
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        _report_damage(path, remedy)
        return {}
    if record["format"] > FORMAT:
        raise StridewiseError(
            f"{path} has format {record['format']}, and this Stridewise reads up to {FORMAT}. "
            "Upgrade Stridewise. Nothing was changed."
        )
    sound = {key: value for key, value in record.items() if isinstance(value, dict)}
    for part in sound.keys() & parts:
        sound[part] = {key: entry for key, entry in sound[part].items() if parts[part](entry)}
    if any(sound.get(part) != record.get(part) for part in parts):
        _report_damage(path, remedy)
    return sound


@functools.cache
def _report_damage(path: Path, remedy: str) -> None:
    if remedy:
        print(f"{path} is damaged. It holds none of your answers. {remedy}", file=sys.stderr)


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **record}, indent=1) + "\n")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Several notebooks and a terminal may share one workspace."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
            yield
    except Timeout:
        raise StridewiseError(f"Another Stridewise is writing {path}. Try again.") from None


def back_up(path: Path, folder: Path, content: bytes | None = None) -> Path:
    """Copy the file, or its unsaved `content`, into `folder`, never over an earlier backup."""
    stem = f"{path.stem}.{time.strftime('%Y-%m-%d-%H%M%S')}"
    names = (f"{stem}{f'-{n}' if n > 1 else ''}{path.suffix}" for n in count(1))
    backup = next(folder / name for name in names if not (folder / name).exists())
    write_atomically(backup, path.read_bytes() if content is None else content)
    return backup
