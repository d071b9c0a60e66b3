"""The gradebook's side of marking sheets: the rows that went out, and what came back in them."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from nbgrader import api
from sqlalchemy import Connection, delete, insert, update

from stridewise.errors import StridewiseError
from stridewise.grading.course import find_assignment
from stridewise.grading.gradebook import tables
from stridewise.grading.gradebook.scored_cells import CellKey, commented_cells, scored_cells
from stridewise.grading.gradebook.standing import Standing

MarkPart = Literal["score", "comment"]
# None where nothing is given by hand.
Value = float | str | None


class IssuedRow(NamedTuple):
    """An answer in a sheet. For a group, `student` is the holder of its submission."""

    code: str
    student: str
    notebook: str
    cell: str
    # Digests of the answer, and of its cell in the sheet.
    answer: str
    shown: str
    # What it was worth, and had been given by hand, when the sheet was written.
    points: float
    score: float | None
    comment: str | None


class Entry(NamedTuple):
    """A score or a comment that was taken from a sheet. `cell` is the one that holds it."""

    student: str
    notebook: str
    cell: str
    part: MarkPart
    code: str
    value: Value
    # A digest of the answer that it is for.
    answer: str
    marker: str
    sheet: str
    sheet_digest: str
    # In UTC.
    time: datetime

    @property
    def place(self) -> "MarkPlace":
        return MarkPlace(self.student, (self.notebook, self.cell), self.part)


class MarkPlace(NamedTuple):
    student: str
    key: CellKey
    part: MarkPart

    def value_in(self, standing: Standing) -> Value:
        if self.part == "comment":
            return standing.comments.get(self.key)
        return standing.marks[self.key].manual_score


def read_issued(db: Connection, assignment: str) -> dict[str, IssuedRow]:
    """By code."""
    rows = tables.rows_of(db, tables.SHEET_ROWS, assignment, *IssuedRow._fields)
    return {row.code: IssuedRow(*row) for row in rows}


def save_issued(gradebook: api.Gradebook, assignment: str, rows: Sequence[IssuedRow]) -> None:
    tables.METADATA.create_all(gradebook.engine)
    db = gradebook.db.connection()
    for row in rows:
        key = {"assignment": assignment, "code": row.code}
        db.execute(delete(tables.SHEET_ROWS).filter_by(**key))
        db.execute(insert(tables.SHEET_ROWS), key | row._asdict())
    gradebook.db.commit()


def read_entries(db: Connection, assignment: str) -> dict[MarkPlace, list[Entry]]:
    """The oldest first."""
    entries: dict[MarkPlace, list[Entry]] = {}
    for row in tables.rows_of(db, tables.ENTRIES, assignment, *Entry._fields):
        entry = Entry(*row)._replace(value=json.loads(row.value))
        entries.setdefault(entry.place, []).append(entry)
    return entries


def enter(
    gradebook: api.Gradebook, assignment: str, changes: Sequence[tuple[Value, Entry]]
) -> None:
    """Put each entry in the place of the value that it comes with: all of them, or none."""
    tables.METADATA.create_all(gradebook.engine)
    db, found = gradebook.db.connection(), find_assignment(gradebook, assignment)
    scored = {key: cell.row_id for key, cell in scored_cells(found).items()}
    homes = {
        "score": (tables.GRADES, "manual_score", scored),
        "comment": (tables.COMMENTS, "manual_comment", commented_cells(found)),
    }
    for old, entry in changes:
        table, column, cell_ids = homes[entry.part]
        # This write comes first, so that SQLite keeps Formgrader out from here on.
        logged = entry._replace(value=json.dumps(entry.value))
        db.execute(insert(tables.ENTRIES), {"assignment": assignment, **logged._asdict()})
        rows = tables.per_cell(table, found.id, "id", column).where(
            tables.SUBMISSIONS.c.student_id == entry.student,
            table.c.cell_id == cell_ids[entry.place.key],
        )
        row = db.execute(rows.with_for_update()).first()
        if row is None or (None if row[-1] == "" else row[-1]) != old:
            gradebook.db.rollback()
            raise StridewiseError(
                f"A mark for {entry.cell} was changed during the import, so nothing was written. "
                "Run the command again."
            )
        values: dict[str, object] = {column: entry.value}
        if entry.part == "score":
            values["needs_manual_grade"] = entry.value is None and table.c.auto_score.is_(None)
        db.execute(update(table).filter_by(id=row.id).values(values))
    gradebook.db.commit()
