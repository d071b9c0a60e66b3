"""Finds the file of the notebook that this kernel runs, and the chapters that go with it."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from stridewise.course import chapters
from stridewise.course.outline import Outline, plain_cells
from stridewise.errors import StridewiseError


class OpenNotebook(NamedTuple):
    outline: Outline
    # None if the outline is the bundled assignment's, as on Colab, where a notebook is no file.
    path: Path | None


def _started_for() -> Path | None:
    """Jupyter's server names the file when it starts the kernel. It may have been renamed since."""
    path = Path(os.environ.get("JPY_SESSION_NAME", ""))
    return path if path.is_absolute() and path.suffix == ".ipynb" else None


def notebook_folder() -> Path:
    """Links start from here, wherever `%cd` has gone."""
    path = _started_for()
    return path.parent if path and path.parent.is_dir() else Path.cwd()


def find_open(tests: Collection[str]) -> OpenNotebook | None:
    """As saved. `tests` are the ids of the test cells that have run."""
    named = _started_for()
    for notebook in _readable([named] if named else []):
        return notebook
    beside = list(_readable(sorted(notebook_folder().glob("*.ipynb"))))
    if not tests:
        return beside[0] if len(beside) == 1 else None
    bundled = (OpenNotebook(chapter.outline, None) for chapter in chapters.bundled())
    return next((each for each in (*beside, *bundled) if {*tests} <= {*each.outline.tests}), None)


def _readable(paths: list[Path]) -> Iterator[OpenNotebook]:
    for path in paths:
        with suppress(OSError, ValueError, LookupError, TypeError, StridewiseError):
            outline = Outline(plain_cells(path), shares_check=True)
            if outline.tests:
                yield OpenNotebook(outline, path)


def chapter_file(name: str) -> Path | None:
    """A workspace and a course have the chapters. A class's student may not."""
    here = notebook_folder()
    paths = (each / "chapters" / f"{name}.ipynb" for each in (here, *here.parents[:2]))
    return next((path for path in paths if os.access(path, os.R_OK)), None)
