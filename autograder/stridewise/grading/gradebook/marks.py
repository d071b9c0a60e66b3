"""A mark or a comment given by hand stays with the answer that it was given for.

Formgrader shows the autograded notebook, so that is what a mark is for. When the answer changes,
the mark is set aside. If the answer comes back, so does the mark.
"""

import json
from collections.abc import Mapping
from typing import Any

from nbformat import NotebookNode
from sqlalchemy import Connection, delete, insert, inspect, select

from stridewise.course.outline import Outline
from stridewise.digests import digest_files
from stridewise.grading.gradebook.scored_cells import CellKey
from stridewise.grading.gradebook.standing import EarlierMark, Standing
from stridewise.grading.gradebook.tables import EARLIER_MARKS, PROVENANCE
from stridewise.notebooks import cells

# By notebook, then by the grade id of each cell that can take a mark or a comment.
Answers = dict[str, dict[str, str]]


def answers_of(notebooks: Mapping[str, NotebookNode]) -> Answers:
    return {name: _answers_in(notebook) for name, notebook in notebooks.items()}


def _answers_in(notebook: NotebookNode) -> dict[str, str]:
    own = [cell for cell in notebook.cells if not cells.is_locked(cell)]
    texts = {cells.grade_id(cell): _text_of(cell) for cell in own if cells.is_answer(cell)}
    answers: dict[str, str] = {}
    for question in Outline(notebook.cells).questions:
        # A task, or a test with no answer cell above it, is about all of the student's work.
        parts = [texts[name] for name in question.answers] or map(_text_of, own)
        answers |= dict.fromkeys(question.graded, "\n\n".join(filter(None, parts)))
    return answers | texts


def _text_of(cell: NotebookNode) -> str:
    """Empty for a stub, and without the white space that saving a file changes."""
    if cells.is_as_released(cell):
        return ""
    text = "\n".join(line.rstrip() for line in cell["source"].split("\n")).strip("\n")
    if pictures := cell.get("attachments"):
        text += f"\n[attached: {digest_files({'': json.dumps(pictures, sort_keys=True).encode()})}]"
    return text


def stored_answers(db: Connection, assignment: str, student: str) -> Answers | None:
    if not inspect(db).has_table(PROVENANCE.name):
        return None
    stored = select(PROVENANCE.c.answers).filter_by(assignment=assignment, student=student)
    try:
        return {name: dict(texts) for name, texts in json.loads(db.scalar(stored) or "").items()}
    except (ValueError, TypeError, AttributeError):
        return None


def hand_marks(standing: Standing) -> dict[CellKey, EarlierMark]:
    """What the gradebook holds that was given by hand."""
    given = {
        key: (mark.manual_score, mark.extra_credit)
        for key, mark in standing.marks.items()
        if mark.manual_score is not None or mark.extra_credit
    }
    return {
        key: EarlierMark(*key, *given.get(key, (None, None)), standing.comments.get(key))
        for key in (*given, *standing.comments)
    }


def set_aside(
    db: Connection, assignment: str, student: str, mark: EarlierMark, answer: str | None
) -> None:
    row = {"assignment": assignment, "student": student, "answer": answer}
    db.execute(insert(EARLIER_MARKS), row | mark._asdict())


def take_back(
    db: Connection, assignment: str, student: str, wanted: Mapping[CellKey, str]
) -> dict[CellKey, EarlierMark]:
    """The latest marks that were set aside for these very answers."""
    rows = select(EARLIER_MARKS).filter_by(assignment=assignment, student=student)
    found: dict[CellKey, Any] = {
        (row.notebook, row.cell): row
        for row in db.execute(rows.order_by(EARLIER_MARKS.c.number))
        if row.answer is not None and wanted.get((row.notebook, row.cell)) == row.answer
    }
    for row in found.values():
        db.execute(delete(EARLIER_MARKS).filter_by(number=row.number))
    return {
        key: EarlierMark(*(getattr(row, n) for n in EarlierMark._fields))
        for key, row in found.items()
    }
