"""`stridewise marks list`: every score and comment given by hand, with who gave it and when."""

from collections.abc import Iterator
from pathlib import Path

from stridewise.grading.course import Course
from stridewise.lms.export import OUTPUT_FOLDER, write_csv
from stridewise.lms.sheets.tables import format_number
from stridewise.marking.answers import AnswerBook

_HEADER = (
    *("student", "name", "exercise", "score", "max_score", "automatic_score", "extra_credit"),
    *("comment", "scored_by", "scored_at", "commented_by", "commented_at"),
)


def list_marks(course: Course, assignment: str, output: Path | None = None) -> tuple[Path, int]:
    """Returns the file, and how many rows it has."""
    with course.gradebook() as gradebook:
        rows = list(_rows(AnswerBook(course, gradebook, assignment)))
    path = output or course.root / OUTPUT_FOLDER / f"{assignment}-marks.csv"
    write_csv(path, [list(_HEADER), *rows])
    return path, len(rows)


def _rows(book: AnswerBook) -> Iterator[list[str]]:
    for standing in book.standings:
        who, comments = [standing.student, standing.name], dict(standing.comments)
        for key, answer in book.answers(standing).items():
            mark, comment = answer.mark, comments.pop(answer.place("comment").key, "")
            if mark.manual_score is None and not (mark.extra_credit or comment):
                continue
            numbers = mark.manual_score, mark.max_score, mark.auto_score, mark.extra_credit
            row = [*who, book.standings.cells[key].title, *map(format_number, numbers), comment]
            for entry in (book.giver(answer, "score"), book.giver(answer, "comment")):
                row += [entry.marker, f"{entry.time.isoformat()}+00:00"] if entry else ["", ""]
            yield row
        # Formgrader takes a comment on any answer cell, also on one that has no points.
        for (_, cell), comment in comments.items() if standing.has_score else ():
            yield [*who, cell, "", "", "", "", comment, "", "", "", ""]
