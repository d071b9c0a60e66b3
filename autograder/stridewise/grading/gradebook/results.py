"""A class's results for one assignment. Scores and comments are the gradebook's, read in bulk."""

from dataclasses import dataclass, field
from datetime import datetime

from nbgrader import api
from sqlalchemy import Select, select

from stridewise.errors import StridewiseError
from stridewise.grading.course import Course, find_assignment
from stridewise.grading.gradebook.scored_cells import CellKey, ScoredCell, scored_cells
from stridewise.grading.records import CellRecord, SubmissionRecord, read_records


@dataclass(frozen=True)
class Mark:
    score: float
    max_score: float
    auto_score: float | None
    manual_score: float | None
    extra_credit: float | None
    # nbgrader's flag. On a mark given by hand, it means that the work was autograded since.
    needs_manual_grade: bool

    @property
    def is_pending(self) -> bool:
        return self.auto_score is None and self.manual_score is None

    @property
    def predates_regrading(self) -> bool:
        return self.needs_manual_grade and self.manual_score is not None


@dataclass
class Result:
    """One student. `record` is missing when stock nbgrader did the grading."""

    student: str
    name: str
    has_submitted: bool = False
    record: SubmissionRecord | None = None
    timestamp: datetime | None = None
    marks: dict[CellKey, Mark] = field(default_factory=dict)
    comments: dict[CellKey, str] = field(default_factory=dict)
    # By notebook, for each notebook that the gradebook has of this student.
    penalties: dict[str, float] = field(default_factory=dict)

    @property
    def is_marked_by_hand(self) -> bool:
        by_hand = [mark.manual_score is not None for mark in self.marks.values()]
        return bool(by_hand) and all(by_hand)

    @property
    def failed(self) -> bool:
        """Whether grading failed, and the instructor has not marked everything by hand instead."""
        return bool(self.record and self.record.status == "failed" and not self.is_marked_by_hand)

    @property
    def is_graded(self) -> bool:
        return bool(self.penalties) and not self.failed

    @property
    def notes(self) -> list[str]:
        return self.record.notes if self.record else []

    @property
    def pending(self) -> float:
        """The points that the instructor has yet to mark."""
        return sum(mark.max_score for mark in self.marks.values() if mark.is_pending)

    @property
    def score(self) -> float:
        earned = sum(mark.score for mark in self.marks.values())
        return max(0.0, earned - sum(self.penalties.values()))

    def diagnosis(self, key: CellKey) -> CellRecord | None:
        """What `grade` found in a cell, unless nbgrader has since scored it differently."""
        for cell in self.record.cells if self.record else ():
            if (cell.notebook, cell.grade_id) == key and key in self.marks:
                return cell if cell.score == self.marks[key].auto_score else None
        return None


@dataclass(frozen=True)
class Results:
    assignment: str
    notebooks: list[str]
    cells: dict[CellKey, ScoredCell]
    # Everybody on the course, whether they submitted or not.
    students: list[Result]

    @property
    def max_score(self) -> float:
        return sum(cell.points for cell in self.cells.values())


def load_results(course: Course, assignment: str) -> Results:
    with course.gradebook() as gradebook:
        found = find_assignment(gradebook, assignment)
        notebooks, cells = [notebook.name for notebook in found.notebooks], scored_cells(found)
        students = {
            each.id: Result(each.id, " ".join(filter(None, (each.first_name, each.last_name))))
            for each in gradebook.students
        }
        for record in read_records(gradebook.db.connection(), assignment):
            students.setdefault(record.student, Result(record.student, "")).record = record
        _read_scores(gradebook, found.id, students)
    for student in course.submitters(assignment):
        students.setdefault(student, Result(student, "")).has_submitted = True
    included = sorted(students.keys() - course.excluded)
    return Results(assignment, notebooks, cells, [students[student] for student in included])


def load_graded(course: Course, assignment: str) -> Results:
    """Raises unless at least one submission has been through a grader."""
    results = load_results(course, assignment)
    if not any(result.is_graded or result.failed for result in results.students):
        raise StridewiseError(
            f"Nothing of {assignment} is graded yet. Run `stridewise grade {assignment}` first."
        )
    return results


def _read_scores(gradebook: api.Gradebook, assignment_id: str, students: dict[str, Result]) -> None:
    # nbgrader's objects load a row at a time, which costs a second for every few students.
    submission, notebook = api.SubmittedAssignment, api.SubmittedNotebook
    grade, comment, rows = api.Grade, api.Comment, gradebook.db.execute
    notebooks = (
        select(submission.student_id, api.Notebook.name)
        .join_from(submission, notebook, notebook.assignment_id == submission.id)
        .join(api.Notebook, api.Notebook.id == notebook.notebook_id)
        .where(submission.assignment_id == assignment_id)
    )

    def per_cell(table: api.Base, *columns: object) -> Select[tuple[object, ...]]:
        joined = notebooks.join(table, table.notebook_id == notebook.id)
        with_cells = joined.join(api.BaseCell, api.BaseCell.id == table.cell_id)
        return with_cells.add_columns(api.BaseCell.name, *columns)  # type: ignore[arg-type]

    times = notebooks.add_columns(submission.timestamp, notebook.late_submission_penalty)
    for student, name, timestamp, penalty in rows(times):
        students[student].timestamp = timestamp
        students[student].penalties[name] = penalty or 0.0
    scores = (grade.score, grade.max_score, grade.auto_score, grade.manual_score)
    flag = grade.needs_manual_grade
    for student, name, cell, *mark in rows(per_cell(grade, *scores, grade.extra_credit, flag)):
        students[student].marks[name, cell] = Mark(*mark)
    for student, name, cell, text in rows(per_cell(comment, comment.manual_comment)):
        if text:
            students[student].comments[name, cell] = text
