"""One notebook of an assignment as questions: answer cells, and the cells that score them."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stridewise.course.checks import Part, imports_check, split_test
from stridewise.notebooks import cells
from stridewise.notebooks.cells import Cell

# An exercise's test cell has the exercise's id and this.
CHECK_SUFFIX = "-check"


@dataclass
class Question:
    heading: str = ""
    # Grade ids. A written answer is in both.
    answers: list[str] = field(default_factory=list)
    graded: list[str] = field(default_factory=list)
    points: float = 0
    is_marked_by_hand: bool = False

    @property
    def title(self) -> str:
        return ", ".join(self.answers or self.graded)


@dataclass(frozen=True)
class Outline:
    """Of a source notebook or of its release."""

    cells: Sequence[Cell]
    # Whether another notebook of the assignment imports `check`.
    shares_check: bool = False

    @functools.cached_property
    def texts(self) -> dict[str, str]:
        """By grade id."""
        return {name: cell["source"] for cell in self.cells if (name := cells.grade_id(cell))}

    @functools.cached_property
    def code(self) -> list[str]:
        return [cell["source"] for cell in self.cells if cell["cell_type"] == "code"]

    @functools.cached_property
    def questions(self) -> list[Question]:
        questions: list[Question] = []
        heading = ""
        for cell in self.cells:
            name, is_scored = cells.grade_id(cell), cells.is_graded(cell) or cells.is_task(cell)
            if not name or not (is_scored or cells.is_answer(cell)):
                heading = (
                    cell["cell_type"] == "markdown" and heading_of(cell["source"])
                ) or heading
                continue
            last = questions[-1] if questions else None
            if not last or last.is_marked_by_hand or (last.graded and not cells.is_test(cell)):
                questions.append(last := Question(heading))
            if cells.is_answer(cell):
                last.answers.append(name)
            if is_scored:
                last.graded.append(name)
                last.points += cells.points(cell)
                last.is_marked_by_hand = not cells.is_test(cell)
        return questions

    @functools.cached_property
    def tests(self) -> dict[str, list[Part]]:
        """By grade id. Raises if one calls `check` in a way that cannot be judged."""
        has_checks = self.shares_check or imports_check(self.code)
        sources = {cells.grade_id(c): c["source"] for c in self.cells if cells.is_test(c)}
        return {
            name: split_test(source, name) if has_checks else [Part(source)]
            for name, source in sources.items()
        }

    @functools.cached_property
    def exercises(self) -> dict[str, Question]:
        """The ids that the tests check, each with its question."""
        return {
            part.exercise: question
            for question in self.questions
            for name in question.graded
            for part in self.tests.get(name, ())
            if part.exercise
        }

    @property
    def written(self) -> list[str]:
        """The ids of the answers that no test marks."""
        return [name for each in self.questions if each.is_marked_by_hand for name in each.answers]


def plain_cells(notebook: Path) -> list[dict[str, Any]]:
    """Of a notebook that Stridewise built, and that therefore needs no repair and no nbformat."""
    saved = json.loads(notebook.read_bytes())["cells"]
    return [cell | {"source": "".join(cell["source"])} for cell in saved]


def heading_of(markdown: str) -> str:
    headings = (line for line in markdown.splitlines() if line.startswith("#"))
    return next(headings, "").lstrip("#").strip()
