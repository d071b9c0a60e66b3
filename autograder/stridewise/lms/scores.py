"""Every student's standing in one assignment, as the LMS should hear of it."""

from dataclasses import dataclass
from datetime import datetime

from stridewise.grading.course import Course
from stridewise.grading.gradebook.standing import Standing, StandingStatus
from stridewise.grading.gradebook.standings import Standings
from stridewise.lms.people import Person
from stridewise.lms.roster import person_of
from stridewise.lms.sheets.summary import summarise


@dataclass(frozen=True)
class ScoreRow:
    """`points` has an entry per exercise title, or none when there is no score to trust."""

    student: str
    person: Person
    keys: dict[str, str]
    status: StandingStatus
    points: dict[str, float | None]
    score: float | None
    raw_score: float | None
    late_penalty: float | None
    late: bool | None
    timestamp: datetime | None
    notes: list[str]
    # The notes that the instructor should act on.
    warnings: list[str]
    # For the student. Empty without a score.
    summary: str


@dataclass(frozen=True)
class Scores:
    assignment: str
    max_score: float
    exercises: list[str]
    standings: list[ScoreRow]


def load_scores(course: Course, assignment: str) -> Scores:
    with course.gradebook() as gradebook:
        book = Standings(course, gradebook, assignment)
        people = {student.id: person_of(student) for student in gradebook.students}
    rows = [_row(each, people.get(each.student), book) for each in book]
    return Scores(assignment, book.max_score, [cell.title for cell in book.cells.values()], rows)


def _row(standing: Standing, person: Person | None, book: Standings) -> ScoreRow:
    marks = standing.marks if standing.has_score else {}
    points = {book.cells[key].title: None if m.is_pending else m.score for key, m in marks.items()}
    notes, warnings = list(standing.notes), standing.warnings
    if standing.status == "failed":
        notes, warnings = [], notes
    if standing.shares_with:
        notes.append(f"Shares the submission of {standing.shares_with}.")
    if awaiting := [title for title, given in points.items() if given is None]:
        notes.append(f"Awaits manual grading: {', '.join(awaiting)}.")
    if standing.has_score and standing.late and not standing.timestamp:
        notes.append("Late in Canvas, which gives no time: no penalty is applied.")
    if standing.extension and standing.deadline:
        notes.append(f"Has an extension until {standing.deadline:%Y-%m-%d %H:%M} UTC.")
    return ScoreRow(
        standing.student,
        person or Person(logins=(standing.student,)),
        standing.receipt.keys,
        standing.status,
        points,
        standing.score,
        standing.raw_score,
        standing.late_penalty,
        standing.late,
        standing.timestamp,
        notes,
        warnings,
        summarise(standing, book) if standing.has_score else "",
    )
