"""The bundled course: each chapter, with the outline of its assignment."""

import difflib
import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stridewise.course.outline import Outline, heading_of, plain_cells
from stridewise.course.questions import headings_of_questions
from stridewise.errors import StridewiseError
from stridewise.material import assignment_names, material_root
from stridewise.notebooks.stamps import is_for_a_class


@dataclass(frozen=True)
class Chapter:
    name: str
    # An instructor's version of the assignment, with its own exercises and points.
    for_a_class: Path | None = None

    def as_in(self, notebook: Path) -> "Chapter":
        """With the exercises that `notebook` has, if an instructor handed it out."""
        if is_for_a_class(notebook):
            with suppress(StridewiseError, LookupError, TypeError, AttributeError):
                if (shaped := Chapter(self.name, notebook)).ids:
                    return shaped
        return self

    @property
    def release(self) -> Path:
        return material_root() / "exercises" / self.name / f"{self.name}.ipynb"

    @property
    def solved(self) -> Path:
        return material_root() / "solutions" / self.name / f"{self.name}.ipynb"

    @functools.cached_property
    def _cells(self) -> list[dict[str, Any]]:
        path = material_root() / "chapters" / f"{self.name}.ipynb"
        return plain_cells(path) if path.is_file() else []

    @property
    def title(self) -> str:
        """Such as "2. Views"."""
        return (heading_of(self._cells[0]["source"]) if self._cells else "") or self.name

    @functools.cached_property
    def questions(self) -> dict[str, str]:
        """The id of each question that the chapter asks, with its heading."""
        return headings_of_questions(self._cells)

    @functools.cached_property
    def outline(self) -> Outline:
        return Outline(plain_cells(self.for_a_class or self.release))

    @property
    def ids(self) -> list[str]:
        return list(self.outline.exercises)

    def points(self, exercises: Sequence[str] | None = None) -> float:
        """Of these exercises, or of all."""
        ids = self.ids if exercises is None else exercises
        return tidy_points(sum(self.outline.exercises[name].points for name in ids))


def tidy_points(points: float) -> float:
    """An int if it is whole, and without the noise of adding tenths."""
    points = round(points, 6)
    return int(points) if points == int(points) else points


@functools.cache
def bundled() -> tuple[Chapter, ...]:
    return tuple(each for each in map(Chapter, assignment_names()) if each.release.is_file())


def select(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """`02_views`, `02`, `2` and `views` all name one chapter. Nothing wanted means everything."""
    chosen = set()
    for word in wanted:
        matches = [name for name in names if word == name or name.startswith(f"{word:0>2}_")]
        matches = matches or [name for name in names if word == name.partition("_")[2]]
        if not matches:
            raise StridewiseError(f"There is no chapter {word!r}. Choose from: {', '.join(names)}.")
        chosen.update(matches)
    return [name for name in names if name in chosen or not wanted]


def named(word: str) -> Chapter:
    return Chapter(select([chapter.name for chapter in bundled()], [word])[0])


def with_exercise(exercise_id: str) -> Chapter:
    if not isinstance(exercise_id, str):
        raise StridewiseError('Give the exercise id in quotes, such as "column".')
    homes = {name: each for each in bundled() for name in (*each.ids, *each.outline.written)}
    if exercise_id in homes:
        return homes[exercise_id]
    close = difflib.get_close_matches(exercise_id, homes, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "`stridewise list` shows every id."
    raise StridewiseError(f"The bundled course has no exercise {exercise_id!r}. {advice}")
