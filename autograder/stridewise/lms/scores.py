"""Every student's standing in one assignment, from nbgrader's gradebook and `grade`'s records."""

import glob
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from nbgrader.api import (
    Assignment,
    Grade,
    Gradebook,
    SubmittedAssignment,
    SubmittedNotebook,
)

from stridewise.grading.course import Course
from stridewise.grading.records import SubmissionRecord, load_records
from stridewise.lms import canvas
from stridewise.lms.late import LatePolicy
from stridewise.lms.ledger import Entry, Ledger
from stridewise.lms.people import Person
from stridewise.lms.roster import find_assignment, person_of
from stridewise.lms.sheet import format_number
from stridewise.lms.timestamps import read_timestamp

Status = Literal["graded", "repaired", "partial", "ungraded", "failed", "missing"]


@dataclass(frozen=True)
class Exercise:
    cell_id: str
    title: str
    is_manual: bool


@dataclass
class Standing:
    """`points` has an entry per exercise title, or none when there is no score to trust."""

    student: str
    person: Person
    keys: dict[str, str]
    status: Status = "missing"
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
    records = load_records(course, assignment)
    entries = Ledger.open(course, assignment).students
    with course.gradebook() as gradebook:
        found = find_assignment(gradebook, assignment)
        reader = _Reader(course, gradebook, found)
        people = {name: Person(logins=(name,)) for name in submitters(course, assignment)}
        people |= {student.id: person_of(student) for student in gradebook.students}
        excluded = course.directory.student_id_exclude.split(",")
        standings = [
            reader.standing(name, people[name], entries.get(name, Entry()), records.get(name))
            for name in sorted(people.keys() - excluded)
        ]
        titles = [exercise.title for exercise in reader.exercises]
        return Scores(assignment, found.max_score, titles, standings)


def submitters(course: Course, assignment: str) -> set[str]:
    before, _, after = str(course.folder("submitted", assignment, "\0")).partition("\0")
    pattern = f"{glob.escape(before)}*{glob.escape(after)}"
    paths = filter(os.path.isdir, glob.glob(pattern))  # noqa: PTH207
    return {path.removeprefix(before).removesuffix(after) for path in paths}


def _exercises(assignment: Assignment) -> list[Exercise]:
    cells = [
        (notebook, cell, re.sub(r"-check$", "", cell.name))
        for notebook in assignment.notebooks
        for cell in (*notebook.grade_cells, *notebook.task_cells)
    ]
    uses = Counter(title for _, _, title in cells)
    return [
        Exercise(
            cell.id,
            title if uses[title] == 1 else f"{notebook.name}/{cell.name}",
            is_manual=cell in notebook.task_cells
            or cell.cell_type != "code"
            or any(answer.name == cell.name for answer in notebook.solution_cells),
        )
        for notebook, cell, title in cells
    ]


class _Reader:
    def __init__(self, course: Course, gradebook: Gradebook, assignment: Assignment) -> None:
        self._course, self._assignment = course, assignment
        self.exercises = _exercises(assignment)
        self._policy = LatePolicy.chosen_in(course.config)
        self._submissions = {each.student_id: each for each in assignment.submissions}
        self._grades: dict[str, dict[str, Any]] = defaultdict(dict)
        columns = (Grade.cell_id, Grade.auto_score, Grade.manual_score, Grade.extra_credit)
        rows = (
            gradebook.db.query(SubmittedAssignment.student_id, *columns)
            .join(SubmittedNotebook, SubmittedNotebook.assignment_id == SubmittedAssignment.id)
            .join(Grade, Grade.notebook_id == SubmittedNotebook.id)
            .filter(SubmittedAssignment.assignment_id == assignment.id)
        )
        for row in rows:
            self._grades[row.student_id][row.cell_id] = row

    def _folder(self, step: str, student: str) -> Path:
        return self._course.folder(step, self._assignment.name, student)

    def standing(
        self, student: str, person: Person, entry: Entry, record: SubmissionRecord | None
    ) -> Standing:
        standing = Standing(student, person, entry.keys)
        submission = self._submissions.get(student)
        standing.timestamp = read_timestamp(self._folder("submitted", student))
        self._set_lateness(standing, entry, submission)
        if obstacle := self._obstacle(standing, entry, record, submission):
            standing.status, standing.warnings = obstacle
            return standing
        grades = self._grades[student]
        standing.points = {e.title: _points(grades.get(e.cell_id)) for e in self.exercises}
        standing.status = "repaired" if record and record.status == "repaired" else "graded"
        standing.notes = list(record.notes) if record else []
        if awaiting := [title for title, points in standing.points.items() if points is None]:
            standing.status = "partial"
            standing.notes.append(f"Awaits manual grading: {', '.join(awaiting)}.")
        self._set_penalty(standing, submission)
        if record is None:
            standing.warnings += self._absent_notebooks(student)
        return standing

    def _obstacle(
        self,
        standing: Standing,
        entry: Entry,
        record: SubmissionRecord | None,
        submission: SubmittedAssignment | None,
    ) -> tuple[Status, list[str]] | None:
        """Why the gradebook holds no score to trust. nbgrader reports 0 in each of these cases."""
        student = standing.student
        grades = [self._grades[student].get(e.cell_id) for e in self.exercises]
        if grades and all(grade and grade.manual_score is not None for grade in grades):
            return None
        if entry.refused:
            return "failed", ["`collect` could not read the files that were handed in."]
        if record and record.status == "failed":
            return "failed", list(record.notes)
        if submission is None:
            is_there = self._folder("submitted", student).is_dir()
            return ("ungraded", ["Not graded yet."]) if is_there else ("missing", [])
        time = standing.timestamp and standing.timestamp.replace(tzinfo=None)
        if (time and time != submission.timestamp) or (
            entry.replaced and not self._folder("autograded", student).is_dir()
        ):
            return "ungraded", ["The submission has changed since it was graded."]
        pairs = zip(self.exercises, grades, strict=True)
        if any(not exercise.is_manual and _points(grade) is None for exercise, grade in pairs):
            return "ungraded", ["Autograding did not finish, or the assignment has changed since."]
        return None

    def _set_lateness(
        self, standing: Standing, entry: Entry, submission: SubmittedAssignment | None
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

    def _set_penalty(self, standing: Standing, submission: SubmittedAssignment) -> None:
        """nbgrader fixes a penalty at autograding: before manual points, or a new due date."""
        notebooks = submission.notebooks
        standing.late_penalty = sum(each.late_submission_penalty or 0 for each in notebooks)
        if standing.late and not standing.timestamp:
            standing.notes.append("Late in Canvas, which gives no time: no penalty is applied.")
        if self._policy is None:
            return
        seconds = submission.total_seconds_late if standing.late and submission.timestamp else 0
        owed = self._policy.late_submission_penalty(
            standing.student, standing.raw_score or 0, seconds
        )
        if abs(owed - standing.late_penalty) > 0.005:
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


def _points(grade: Any) -> float | None:
    if grade is None:
        return None
    base = grade.auto_score if grade.manual_score is None else grade.manual_score
    return None if base is None else float(base + (grade.extra_credit or 0))
