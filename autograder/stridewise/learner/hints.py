"""Hints, one more each time."""

from pathlib import Path

from stridewise import catalog
from stridewise.checking.define.exercise import Task
from stridewise.errors import StridewiseError
from stridewise.learner.handout import may_reveal
from stridewise.learner.reporting import reread
from stridewise.learner.workspace.journal import Asker, Journal
from stridewise.learner.written_hints import written_question


def next_hints(
    exercise_id: str, folder: Path, journal: Journal, reveal: str, asker: Asker | None = None
) -> str:
    """The hints taken so far and one more, as Markdown. `reveal` is how to get the solution."""
    if not isinstance(exercise_id, str):
        raise StridewiseError('Give the exercise id in quotes: hint("column").')
    reveal = reveal if may_reveal(exercise_id, folder) else ""
    task = written_question(exercise_id, folder, reveal) or catalog.find(exercise_id, folder)
    if not task.hints:
        return f"`{task.id}` has no hints."
    total = len(task.hints)
    taken = journal.next_hint(task.id, total, asker)
    parts = [f"Hint {n} of {total}: {text}" for n, text in enumerate(task.hints[:taken], 1)]
    if taken < total:
        parts.append(f"{'Run this cell again now' if asker else 'Ask again'} for one more step.")
    elif isinstance(task, Task) and catalog.assignment_of(task.id):
        otherwise = f", or see the solution with `{reveal}`" if reveal else ""
        parts.append(f"That was the last hint. {reread(task.section)}{otherwise}.")
    return "\n\n".join(parts)
