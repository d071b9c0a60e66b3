"""Scores out: a CSV of our own, or the sheet that the LMS takes back."""

from dataclasses import dataclass
from pathlib import Path

from stridewise.errors import StridewiseError
from stridewise.files import write_atomically
from stridewise.grading.course import Course
from stridewise.lms.scores import ScoreRow, Scores, load_scores
from stridewise.lms.sheets.filling import Filling, fill_sheet, render_sheet
from stridewise.lms.sheets.tables import as_text, format_number, render
from stridewise.lms.systems.recognition import read_sheet

OUTPUT_FOLDER = "grades"
_HEADER = (
    *("student", "last_name", "first_name", "email", "lms_user_id", "status"),
    *("score", "max_score", "raw_score", "late_penalty", "late", "timestamp"),
)


@dataclass(frozen=True)
class Export:
    path: Path
    scores: Scores
    filling: Filling | None = None


def assignments_with_work(course: Course) -> list[str]:
    with course.gradebook() as gradebook:
        assignments = gradebook.assignments
        names = [a.name for a in assignments if a.num_submissions or course.submitters(a.name)]
    if not names:
        raise StridewiseError("No assignment has submissions. Run `stridewise collect` first.")
    return sorted(names)


def export_csv(course: Course, assignment: str, output: Path | None = None) -> Export:
    """A row per student and a column per exercise. No score is a blank, never a 0."""
    scores = load_scores(course, assignment)
    titles = [f"{t} (exercise)" if t in (*_HEADER, "notes") else t for t in scores.exercises]
    rows = [[*_HEADER, *titles, "notes"], *(_row(each, scores) for each in scores.standings)]
    path = output or course.root / OUTPUT_FOLDER / f"{assignment}.csv"
    write_csv(path, rows)
    return Export(path, scores)


def write_csv(path: Path, rows: list[list[str]]) -> None:
    # Without the byte-order mark, Excel garbles every accent.
    _write(path, render([as_text(cell) for cell in row] for row in rows).encode("utf-8-sig"))


def _row(standing: ScoreRow, scores: Scores) -> list[str]:
    person = standing.person
    totals = (standing.score, scores.max_score, standing.raw_score, standing.late_penalty)
    return [
        *(standing.student, person.last_name, person.first_name, person.email, person.lms_id),
        standing.status,
        *map(format_number, totals),
        {True: "yes", False: "no", None: ""}[standing.late],
        standing.timestamp.isoformat(timespec="seconds") if standing.timestamp else "",
        *(format_number(standing.points.get(title)) for title in scores.exercises),
        " ".join(standing.warnings + standing.notes),
    ]


def export_sheet(
    course: Course,
    assignment: str,
    sheet: Path,
    output: Path | None = None,
    *,
    column: str | None = None,
    scale: bool | None = None,
    partial: bool = False,
    encoding: str | None = None,
) -> Export:
    """Fill in a copy of `sheet`. With `partial`, ungraded written answers count as nothing."""
    scores, grades = load_scores(course, assignment), read_sheet(sheet, encoding)
    filling = fill_sheet(grades, scores, column, scale, partial)
    suffix = ".xls" if grades.delimiter == "\t" else ".csv"
    path = output or course.root / OUTPUT_FOLDER / f"{assignment}-{grades.system}{suffix}"
    if path.exists() and path.samefile(sheet):
        raise StridewiseError(f"{path} is the sheet itself. Choose another --output.")
    _write(path, render_sheet(grades))
    return Export(path, scores, filling)


def _write(path: Path, content: bytes) -> None:
    if path.is_dir() or path.suffix.lower() in (".db", ".py", ".ipynb", ".xlsx", ".zip"):
        raise StridewiseError(f"{path} is no name for a CSV file. Choose another --output.")
    write_atomically(path, content)
