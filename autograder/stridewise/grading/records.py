"""What `stridewise grade` found for each submission: its status, its notes and each diagnosis.

Records live in a table of their own inside nbgrader's gradebook, and each is written in the
transaction that writes its scores, so the two agree after any crash. This module needs no torch.

To grade one folder with no course and no gradebook, call `grading.single.grade_folder`.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from sqlalchemy import Column, Connection, MetaData, String, Table, Text, inspect, select

from stridewise.course import sections
from stridewise.explain.picture.panel import Panel
from stridewise.grading.course import Course, require_known_format
from stridewise.verdict import Diagnosis, Verdict

# Format 2 added `timeouts`, `diagnosis` and `section_id`. Records of format 1 are read as they are.
FORMAT = 2
Status = Literal["graded", "repaired", "failed"]

TABLE = Table(
    "stridewise_record",
    MetaData(),
    Column("assignment", String(128), primary_key=True),
    Column("student", String(128), primary_key=True),
    # A digest of all that the grade depends on. A rerun skips a submission that still has it.
    Column("fingerprint", String(64), nullable=False),
    Column("record", Text, nullable=False),
)


@dataclass(frozen=True)
class CellRecord:
    """One autograded cell. Its text is safe to show to the student who wrote the answer.

    `kind` is the checker's, for a `check` cell that ran to its end. Otherwise it is "passed",
    "partial" or "error", or what stopped the code: "timeout", "crash", "memory" or "output".
    """

    notebook: str
    grade_id: str
    exercise: str | None
    score: float
    max_score: float
    passed: bool
    kind: str
    message: str
    mistake: str | None = None
    section: str | None = None
    panels: list[Panel] = field(default_factory=list)
    # What `message` and `section` were made from.
    diagnosis: Diagnosis | None = None
    section_id: str = ""

    @classmethod
    def of(cls, notebook: str, grade_id: str, score: float, most: float, verdict: Verdict) -> Self:
        return cls(
            notebook, grade_id, verdict.exercise or None, score, most, verdict.passed,
            verdict.kind, verdict.message, verdict.mistake, verdict.section or None,
            list(verdict.panels), verdict.diagnosis, verdict.section_id,
        )  # fmt: skip


@dataclass(frozen=True)
class SubmissionRecord:
    """Scores count autograded points only, before any late penalty, and are `None` on failure."""

    student: str
    status: Status
    score: float | None
    max_score: float | None
    notes: list[str] = field(default_factory=list)
    cells: list[CellRecord] = field(default_factory=list)
    # The exercises and other cells that ran out of time.
    timeouts: list[str] = field(default_factory=list)

    @classmethod
    def failure(cls, student: str, cause: str) -> Self:
        return cls(student, "failed", None, None, [cause])

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **vars(self)}, default=_plain, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        require_known_format(fields.pop("format"), FORMAT, "the gradebook's records")
        cells = [_cell_from(cell) for cell in fields.pop("cells")]
        fields.setdefault(
            "timeouts", [c.exercise or c.grade_id for c in cells if c.kind == "timeout"]
        )
        return cls(**fields, cells=cells)


def _plain(value: CellRecord | Diagnosis | Panel) -> dict[str, Any]:
    return value.to_data() if isinstance(value, Panel) else vars(value)


def _cell_from(data: dict[str, Any]) -> CellRecord:
    data["panels"] = list(map(Panel.from_data, data["panels"]))
    if data.get("diagnosis"):
        data["diagnosis"] = Diagnosis.from_data(data["diagnosis"])
    if sections.find(data.get("section_id", "")):
        data["section"] = sections.heading(data["section_id"])
    return CellRecord(**data)


def read_records(connection: Connection, assignment: str) -> Iterator[SubmissionRecord]:
    if inspect(connection).has_table(TABLE.name):
        rows = select(TABLE.c.record).where(TABLE.c.assignment == assignment)
        yield from map(
            SubmissionRecord.from_json, connection.scalars(rows.order_by(TABLE.c.student))
        )


def load_records(course: Course, assignment: str) -> dict[str, SubmissionRecord]:
    """The latest record of every student whom `grade` has seen, by student id."""
    with course.gradebook() as gradebook:
        records = read_records(gradebook.db.connection(), assignment)
        return {record.student: record for record in records}
