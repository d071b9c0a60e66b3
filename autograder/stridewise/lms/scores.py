"""Every student's standing in one assignment, as the LMS should hear of it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from nbgrader.api import (
    Assignment,
    SubmittedAssignment,
)

from stridewise.grading.course import Course, find_assignment
from stridewise.grading.gradebook.results import Mark, Result, load_results
from stridewise.grading.gradebook.scored_cells import CellKey, ScoredCell
from stridewise.grading.submissions.timestamps import read_timestamp
from stridewise.lms.downloads.collected import Receipt, Receipts
from stridewise.lms.late import LatePolicy
from stridewise.lms.people import Person
from stridewise.lms.roster import person_of
from stridewise.lms.sheets.tables import format_number
from stridewise.lms.systems import canvas

StandingStatus = Literal["graded", "repaired", "partial", "ungraded", "failed", "missing"]


@dataclass
class Standing:
    """`points` has an entry per exercise title, or none when there is no score to trust."""

    student: str
    person: Person
    keys: dict[str, str]
    status: StandingStatus = "missing"
    points: dict[str, float | None] = field(default_factory=dict)
    late_penalty: float | None = None
    late: bool | None = None
    timestamp: datetime | None = None
    notes: list[str] = field(default_factory=list)
    # The notes that the instructor should act on.
    warnings: list[str] = field(default_factory=list)

    @property
    def raw_score(self) -> float | None:
        return sum(filter(None, self.points.values())) if self.points else None

    @property
    def score(self) -> float | None:
        raw = self.raw_score
        return None if raw is None else max(0.0, raw - (self.late_penalty or 0))


@dataclass(frozen=True)
class Scores:
    assignment: str
    max_score: float
    exercises: list[str]
    standings: list[Standing]


def load_scores(course: Course, assignment: str) -> Scores:
    results = load_results(course, assignment)
    entries = Receipts.open(course, assignment).students
    with course.gradebook() as gradebook:
        reader = _Reader(course, find_assignment(gradebook, assignment), results.cells)
        people = {student.id: person_of(student) for student in gradebook.students}
        standings = [
            reader.standing(
                result,
                people.get(result.student, Person(logins=(result.student,))),
                entries.get(result.student, Receipt()),
            )
            for result in results.students
        ]
    titles = [cell.title for cell in results.cells.values()]
    return Scores(assignment, results.max_score, titles, standings)


class _Reader:
    def __init__(
        self, course: Course, assignment: Assignment, cells: dict[CellKey, ScoredCell]
    ) -> None:
        self._course, self._assignment, self._cells = course, assignment, cells
        self._policy = LatePolicy.chosen_in(course.config)
        self._submissions = {each.student_id: each for each in assignment.submissions}

    def _folder(self, step: str, student: str) -> Path:
        return self._course.folder(step, self._assignment.name, student)

    def standing(self, result: Result, person: Person, entry: Receipt) -> Standing:
        student, record = result.student, result.record
        standing = Standing(student, person, entry.keys)
        submission = self._submissions.get(student)
        standing.timestamp = read_timestamp(self._folder("submitted", student))
        self._set_lateness(standing, entry, submission)
        if obstacle := self._obstacle(standing, entry, result):
            standing.status, standing.warnings = obstacle
            return standing
        standing.points = {c.title: _points(result.marks.get(k)) for k, c in self._cells.items()}
        standing.status = "repaired" if record and record.status == "repaired" else "graded"
        standing.notes = list(result.notes)
        if awaiting := [title for title, points in standing.points.items() if points is None]:
            standing.status = "partial"
            standing.notes.append(f"Awaits manual grading: {', '.join(awaiting)}.")
        standing.late_penalty = sum(result.penalties.values())
        self._check_penalty(standing, submission)
        if entry.replaced and any(mark.predates_regrading for mark in result.marks.values()):
            standing.warnings.append(
                "Your marks may be those of an earlier attempt. Review them in Formgrader."
            )
        if record is None:
            standing.warnings += self._absent_notebooks(student)
        return standing

    def _obstacle(
        self, standing: Standing, entry: Receipt, result: Result
    ) -> tuple[StandingStatus, list[str]] | None:
        """Why the gradebook holds no score to trust. nbgrader reports 0 in each of these cases."""
        student, submission = standing.student, self._submissions.get(standing.student)
        if result.is_marked_by_hand:
            return None
        if entry.refused:
            return "failed", ["`collect` could not read the files that were handed in."]
        if result.failed:
            return "failed", list(result.notes)
        if submission is None:
            return ("ungraded", ["Not graded yet."]) if result.has_submitted else ("missing", [])
        time = standing.timestamp and standing.timestamp.replace(tzinfo=None)
        if (time and time != submission.timestamp) or (
            entry.replaced and not self._folder("autograded", student).is_dir()
        ):
            return "ungraded", ["The submission has changed since it was graded."]
        automatic = (key for key, cell in self._cells.items() if not cell.is_marked_by_hand)
        if any(_points(result.marks.get(key)) is None for key in automatic):
            return "ungraded", ["Autograding did not finish, or the assignment has changed since."]
        return None

    def _set_lateness(
        self, standing: Standing, entry: Receipt, submission: SubmittedAssignment | None
    ) -> None:
        due = self._assignment.duedate
        if submission and due:
            due = submission.duedate
        if submission and submission.timestamp and not standing.timestamp:
            standing.timestamp = submission.timestamp.replace(tzinfo=UTC)
        if standing.timestamp and due:
            standing.late = standing.timestamp.replace(tzinfo=None) > due
        elif entry.system == canvas.NAME:
            standing.late = entry.late

    def _check_penalty(self, standing: Standing, submission: SubmittedAssignment) -> None:
        """nbgrader fixes a penalty at autograding: before manual points, or a new due date."""
        if standing.late and not standing.timestamp:
            standing.notes.append("Late in Canvas, which gives no time: no penalty is applied.")
        if self._policy is None:
            return
        seconds = submission.total_seconds_late if standing.late and submission.timestamp else 0
        owed = self._policy.late_submission_penalty(
            standing.student, standing.raw_score or 0, seconds
        )
        if abs(owed - (standing.late_penalty or 0)) > 0.005:
            standing.warnings.append(
                f"The late penalty is {format_number(standing.late_penalty)}, but the policy now "
                f"gives {format_number(owed)}. Grade again with --force to apply it."
            )

    def _absent_notebooks(self, student: str) -> list[str]:
        folder = self._folder("submitted", student)
        return [
            f"nbgrader found no {notebook.name}.ipynb and scored it 0. Try `stridewise grade`."
            for notebook in self._assignment.notebooks
            if folder.is_dir() and not (folder / f"{notebook.name}.ipynb").exists()
        ]


def _points(mark: Mark | None) -> float | None:
    return None if mark is None or mark.is_pending else float(mark.score)
