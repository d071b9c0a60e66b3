"""Writes grades into nbgrader's gradebook, one transaction a submission.

nbgrader's `Gradebook` commits after every cell, so a crash leaves half a submission. This writes
the same rows in the same tables, with plain statements, which are also far quicker than its ORM.
"""

import functools
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from nbgrader import api
from nbgrader.preprocessors import AssignLatePenalties
from sqlalchemy import Connection, Table, bindparam, delete, func, insert, select, update
from traitlets.config import Config

from stridewise.errors import StridewiseError
from stridewise.grading.assignment import Assignment, StoredCells
from stridewise.grading.course import find_assignment
from stridewise.grading.gradebook.scored_cells import scored_cells
from stridewise.grading.records import TABLE, SubmissionRecord
from stridewise.grading.submissions.loading import Submission
from stridewise.notebooks import cells

_STUDENTS: Table = api.Student.__table__
_SUBMISSIONS: Table = api.SubmittedAssignment.__table__
_NOTEBOOKS: Table = api.SubmittedNotebook.__table__
_GRADES: Table = api.Grade.__table__
_COMMENTS: Table = api.Comment.__table__
Row = dict[str, Any]


class Stored(NamedTuple):
    """What the gradebook holds for a student."""

    fingerprint: str | None = None
    has_grades: bool = False
    extension: timedelta | None = None


class GradeWriter:
    def __init__(self, gradebook: api.Gradebook, name: str, config: Config) -> None:
        assignment = find_assignment(gradebook, name)
        self.name, self._id = name, assignment.id
        self.due: datetime | None = assignment.duedate
        self._notebook_ids = {each.name: each.id for each in assignment.notebooks}
        self._scored = scored_cells(assignment)
        self._commented = {
            (notebook.name, cell.name): cell.id
            for notebook in assignment.notebooks
            for cell in (*notebook.solution_cells, *notebook.task_cells)
        }
        self.stored_cells: StoredCells = {
            (notebook.name, cell.name): cell.source
            for notebook in assignment.notebooks
            for cell in notebook.source_cells
        }
        gradebook.db.remove()
        self._engine = gradebook.engine
        TABLE.create(self._engine, checkfirst=True)
        try:
            penalties = AssignLatePenalties(config=config)
            penalties.init_plugin()
        except Exception as error:
            raise StridewiseError(f"The late-penalty plugin cannot be loaded: {error}") from None
        self.late_plugin = penalties.plugin_inst

    def require_same_cells(self, assignment: Assignment) -> None:
        in_source = {
            (name, cells.grade_id(cell)): cells.points(cell)
            for name, template in assignment.templates.items()
            for cell in template.cells
            if cells.is_graded(cell) or cells.is_task(cell)
        }
        stored = {key: cell.points for key, cell in self._scored.items()}
        if in_source != stored or assignment.templates.keys() != self._notebook_ids.keys():
            raise StridewiseError(
                f"The notebooks, graded cells or points in {assignment.folder} differ from the "
                "gradebook's. Undo the edit, or run "
                f"`nbgrader generate_assignment {self.name} --force`."
            )

    def stored(self) -> dict[str, Stored]:
        """For every student in the gradebook."""
        with self._engine.connect() as db:
            graded = select(TABLE.c.student, TABLE.c.fingerprint).filter_by(assignment=self.name)
            fingerprints = dict(db.execute(graded).all())
            rows = select(_SUBMISSIONS.c.student_id, _SUBMISSIONS.c.extension)
            extensions = dict(db.execute(rows.filter_by(assignment_id=self._id)).all())
            return {
                name: Stored(fingerprints.get(name), name in extensions, extensions.get(name))
                for name in db.scalars(select(_STUDENTS.c.id))
            }

    def record_of(self, student: str) -> SubmissionRecord:
        with self._engine.connect() as db:
            stored = select(TABLE.c.record).filter_by(assignment=self.name, student=student)
            return SubmissionRecord.from_json(db.execute(stored).scalar_one())

    def save(
        self,
        record: SubmissionRecord,
        fingerprint: str,
        submission: Submission | None,
        *,
        enrol: bool,
    ) -> None:
        key = {"assignment": self.name, "student": record.student}
        with self._engine.begin() as db:
            # A write comes first, so that SQLite holds its lock for all that follows.
            db.execute(_where(TABLE, delete, *key), _keys(key))
            db.execute(
                _insert(TABLE), {**key, "fingerprint": fingerprint, "record": record.to_json()}
            )
            if enrol and not _find(db, _STUDENTS, id=record.student):
                db.execute(_insert(_STUDENTS), {"id": record.student})
            if submission:
                self._save_grades(db, submission, record)

    def _save_grades(
        self, db: Connection, submission: Submission, record: SubmissionRecord
    ) -> None:
        stamp = {"timestamp": submission.timestamp} if submission.timestamp else {}
        row = _upsert(
            db, _SUBMISSIONS, stamp, assignment_id=self._id, student_id=submission.student
        )
        late = 0.0
        if self.due and row.get("timestamp"):
            due = self.due + (row.get("extension") or timedelta())
            late = (row["timestamp"] - due).total_seconds()
        scores = {(cell.notebook, cell.grade_id): cell.score for cell in record.cells}
        for name, notebook in submission.notebooks.items():
            cleared = {"late_submission_penalty": None}
            key = {"assignment_id": row["id"], "notebook_id": self._notebook_ids[name]}
            owner = _upsert(db, _NOTEBOOKS, cleared, **key)["id"]
            grades, comments = {}, {}
            for cell in notebook.cells:
                at = name, cells.grade_id(cell)
                is_blank = cells.is_answer(cell) and cells.is_as_released(cell)
                if at in self._scored:
                    score = scores.get(at, 0 if is_blank else None)
                    grade = {"auto_score": score, "needs_manual_grade": score is None}
                    grades[self._scored[at].row_id] = grade
                if at in self._commented:
                    comment = {"auto_comment": "No response." if is_blank else None}
                    comments[self._commented[at]] = comment
            _save_cells(db, _GRADES, owner, grades)
            _save_cells(db, _COMMENTS, owner, comments)
            if late > 0:
                self._penalise(db, owner, submission.student, late)

    def _penalise(self, db: Connection, notebook: str, student: str, seconds_late: float) -> None:
        total = select(func.sum(api.Grade.score)).where(api.Grade.notebook_id == notebook)
        score = db.scalar(total) or 0.0
        try:
            penalty = self.late_plugin.late_submission_penalty(student, score, seconds_late)
            penalty = None if penalty is None else min(max(float(penalty), 0.0), score)
        except Exception as error:
            raise StridewiseError(
                f"The late-penalty plugin failed for {student}: {error!r}. Mend it and grade again."
            ) from None
        db.execute(_NOTEBOOKS.update().filter_by(id=notebook), {"late_submission_penalty": penalty})


# Building a statement takes longer than running it, so each is built once.
_insert = functools.cache(insert)


@functools.cache
def _where(table: Table, verb: Callable[[Table], Any], *columns: str) -> Any:
    return verb(table).where(*(table.c[name] == bindparam(f"key_{name}") for name in columns))


def _keys(key: dict[str, str]) -> Row:
    return {f"key_{name}": value for name, value in key.items()}


def _find(db: Connection, table: Table, **key: str) -> list[Row]:
    return [dict(row) for row in db.execute(_where(table, select, *key), _keys(key)).mappings()]


def _upsert(db: Connection, table: Table, values: Row, **key: str) -> Row:
    found = _find(db, table, **key)
    if not found:
        row = {"id": api.new_uuid(), **key, **values}
        db.execute(_insert(table), row)
        return row
    if values:
        db.execute(_where(table, update, *key), {**values, **_keys(key)})
    return {**found[0], **values}


def _save_cells(db: Connection, table: Table, notebook: str, rows: dict[str, Row]) -> None:
    """Set the automatic columns. Manual scores, extra credit and comments stay as they are."""
    existing = {row["cell_id"]: row for row in _find(db, table, notebook_id=notebook)}
    new, changed = [], []
    for cell, values in rows.items():
        if cell not in existing:
            new.append({"notebook_id": notebook, "cell_id": cell, **values})
            continue
        if existing[cell].get("manual_score") is not None:
            # As in nbgrader, a grade given by hand is flagged for a second look.
            values = {**values, "needs_manual_grade": True}
        changed.append({**values, **_keys({"id": existing[cell]["id"]})})
    if new:
        db.execute(_insert(table), new)
    if changed:
        db.execute(_where(table, update, "id"), changed)
