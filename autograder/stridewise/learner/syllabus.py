"""The course's outline, read from its notebooks as plain JSON.

The catalog needs torch, and nbformat takes as long to import. An unchanged `progress` has time for
neither.
"""

import difflib
import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from stridewise.errors import StridewiseError
from stridewise.material import assignment_names, material_root

CHECK_SUFFIX = "-check"


class Entry(NamedTuple):
    id: str
    points: int
    heading: str
    stub: str


@dataclass(frozen=True)
class Assignment:
    name: str
    # The chapter's title, such as "2. Views".
    title: str
    exercises: tuple[Entry, ...]
    # The ids of the answers in prose, which no check marks.
    written: tuple[str, ...]

    @property
    def release(self) -> Path:
        return _built("exercises", self.name)

    @property
    def solved(self) -> Path:
        return _built("solutions", self.name)

    @property
    def ids(self) -> list[str]:
        return [entry.id for entry in self.exercises]

    @property
    def points(self) -> int:
        return sum(entry.points for entry in self.exercises)


@functools.cache
def assignments() -> tuple[Assignment, ...]:
    names = assignment_names()
    return tuple(_read(name) for name in names if _built("exercises", name).is_file())


def named(word: str) -> Assignment:
    """`02_views`, `02`, `2` and `views` all name the same assignment."""
    for assignment in assignments():
        number, _, topic = assignment.name.partition("_")
        if word in (assignment.name, topic) or word.zfill(2) == number:
            return assignment
    choices = ", ".join(assignment.name for assignment in assignments())
    raise StridewiseError(f"There is no assignment {word!r}. Choose from: {choices}.")


def assignment_with(exercise_id: str) -> Assignment:
    if not isinstance(exercise_id, str):
        raise StridewiseError('Give the exercise id in quotes, such as "column".')
    homes = {name: each for each in assignments() for name in (*each.ids, *each.written)}
    if exercise_id in homes:
        return homes[exercise_id]
    close = difflib.get_close_matches(exercise_id, homes, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "`stridewise list` shows every id."
    raise StridewiseError(f"The bundled course has no exercise {exercise_id!r}. {advice}")


def cells_of(notebook: Path) -> list[dict[str, Any]]:
    """A bundled notebook's cells: the `kind`, the `text` and nbgrader's labels."""
    return [
        {"kind": cell["cell_type"], "text": "".join(cell["source"])}
        | cell["metadata"].get("nbgrader", {})
        for cell in json.loads(notebook.read_bytes())["cells"]
    ]


def heading_of(markdown: str) -> str:
    headings = (line for line in markdown.splitlines() if line.startswith("#"))
    return next(headings, "").lstrip("#").strip()


def _built(folder: str, name: str) -> Path:
    return material_root() / folder / name / f"{name}.ipynb"


def _read(name: str) -> Assignment:
    cells = {cell.get("grade_id", ""): cell for cell in cells_of(_built("exercises", name))}
    answers = [key for key, cell in cells.items() if cell.get("solution")]
    exercises = tuple(
        Entry(
            key,
            cells[key + CHECK_SUFFIX]["points"],
            heading_of(cells[f"{key}-statement"]["text"]),
            cells[key]["text"],
        )
        for key in answers
        if key + CHECK_SUFFIX in cells
    )
    written = tuple(key for key in answers if key + CHECK_SUFFIX not in cells)
    chapter = material_root() / "chapters" / f"{name}.ipynb"
    title = heading_of(cells_of(chapter)[0]["text"]) if chapter.is_file() else ""
    return Assignment(name, title or name, exercises, written)
