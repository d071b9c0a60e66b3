"""An exercise's solution, for a learner who has earned it or asks outright."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from stridewise.learner import syllabus
from stridewise.learner.progress.points import standing_in
from stridewise.learner.progress.runner import Runner
from stridewise.learner.workspace.folder import Workspace
from stridewise.learner.workspace.journal import Journal


@dataclass(frozen=True)
class Solution:
    # Empty for an answer in prose.
    code: str
    explanation: str


def solution_of(exercise_id: str) -> Solution:
    """The explanation is the comment that opens the solution's block."""
    assignment = syllabus.assignment_with(exercise_id)
    cells = syllabus.cells_of(assignment.solved)
    text = next(cell["text"] for cell in cells if cell.get("grade_id") == exercise_id)
    if exercise_id in assignment.written:
        return Solution("", text)
    lines = text.split("\n")
    begin = next(n for n, line in enumerate(lines) if "BEGIN SOLUTION" in line)
    comment = list(itertools.takewhile(_is_comment, lines[begin + 1 :]))
    del lines[begin : begin + 1 + len(comment)]
    code = "\n".join(line for line in lines if not _is_marker(line))
    return Solution(code, " ".join(line.strip().removeprefix("#").strip() for line in comment))


def is_earned(exercise_id: str, workspace: Workspace | None) -> bool:
    """Whether the exercise has passed a check or passes as saved. Prose has only to be written."""
    assignment = syllabus.assignment_with(exercise_id)
    if Journal.of(workspace).has_passed(exercise_id):
        return True
    if workspace is None:
        return False
    if exercise_id in assignment.written:
        return _is_written(exercise_id, assignment.release, workspace.notebook(assignment.name))
    with Runner() as runner:
        left = standing_in(workspace, assignment, runner).left
    return all(entry.id != exercise_id for entry in left)


def withheld(exercise_id: str, reveal: str) -> str:
    is_prose = exercise_id in syllabus.assignment_with(exercise_id).written
    first = "write and save your own answer" if is_prose else "pass its check"
    return f"To see the solution to `{exercise_id}`, first {first}, or ask outright: `{reveal}`."


def _is_written(exercise_id: str, release: Path, notebook: Path) -> bool:
    from stridewise.notebooks.reading import read_notebook
    from stridewise.notebooks.rebuild import answers_in

    return exercise_id in answers_in(read_notebook(release), read_notebook(notebook))


def _is_marker(line: str) -> bool:
    return "BEGIN SOLUTION" in line or "END SOLUTION" in line


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#") and not _is_marker(line)
