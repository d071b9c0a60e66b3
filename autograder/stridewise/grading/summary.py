"""What one run of `grade` did."""

from dataclasses import dataclass, field, replace
from datetime import datetime

from stridewise.grading.gradebook.scored_cells import CellKey
from stridewise.grading.gradebook.standing import Reason, Standing
from stridewise.grading.gradebook.standings import Standings
from stridewise.grading.records import SubmissionRecord


@dataclass(frozen=True)
class Row:
    """One submission. Scores are automatic ones, with waivers."""

    record: SubmissionRecord
    previous_score: float | None = None
    # Why it ran again, and each exercise whose score moved: its title, the old and the new.
    reasons: list[Reason] = field(default_factory=list)
    moved: list[tuple[str, float | None, float | None]] = field(default_factory=list)
    # What the instructor should look at.
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, record: SubmissionRecord, before: Standing, reasons: list[Reason], book: Standings
    ) -> "Row":
        cells = [
            replace(cell, score=cell.max_score)
            if (cell.notebook, cell.grade_id) in book.waived
            else cell
            for cell in record.brief.cells
        ]
        now = {(cell.notebook, cell.grade_id): cell.score for cell in cells}
        total = None if record.score is None else sum(now.values(), 0.0)
        old = _automatic_scores(before, book)
        moved = [
            (book.cells[key].title if key in book.cells else key[1], old.get(key), now.get(key))
            for key in (now | old if old and now else ())
            if old.get(key) != now.get(key)
        ]
        previous = sum(old.values(), 0.0) if before.penalties else None
        return cls(replace(record, score=total, cells=cells), previous, reasons, moved)

    def shared(self, member: str) -> "Row":
        """For another member of the group."""
        note = f"Shares the submission of {self.record.student}."
        return replace(self, record=replace(self.record, student=member, notes=[note]), warnings=[])

    @property
    def has_moved(self) -> bool:
        has_previous = self.previous_score is not None and bool(self.reasons)
        return has_previous and (bool(self.moved) or self.previous_score != self.record.score)


def _automatic_scores(standing: Standing, book: Standings) -> dict[CellKey, float]:
    # The record still has the cells that were removed since.
    recorded = standing.record.cells if standing.record else ()
    return {(cell.notebook, cell.grade_id): cell.score for cell in recorded} | {
        key: mark.auto_score
        for key, mark in standing.marks.items()
        if mark.auto_score is not None and not book.cells[key].is_marked_by_hand
    }


@dataclass(frozen=True)
class Summary:
    # By student.
    rows: list[Row]
    # How many were up to date, and so did not run; and of those, graded by another version.
    unchanged: int
    outdated: int
    # In the course's zone.
    deadline: datetime | None

    @property
    def records(self) -> list[SubmissionRecord]:
        return [row.record for row in self.rows]
