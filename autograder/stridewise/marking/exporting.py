"""`stridewise marks export`: answers into sheets that name nobody."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from stridewise.files import Files, write_atomically
from stridewise.grading.course import Course
from stridewise.grading.gradebook.entries import IssuedRow, save_issued
from stridewise.grading.gradebook.scored_cells import cell_named
from stridewise.grading.gradebook.standing import Standing
from stridewise.grading.seed import course_seed, derive
from stridewise.lms.people import Person
from stridewise.lms.roster import person_of
from stridewise.marking.anonymity import Anonymiser
from stridewise.marking.answers import AnswerBook, StudentAnswer, digest_text
from stridewise.marking.display import MOST_CHARACTERS, answer_cell, so_far_cell
from stridewise.marking.sheets import SheetRow, code_of, gist_of, sheet_bytes

FOLDER = "marking"


@dataclass(frozen=True)
class WrittenSheet:
    path: Path
    answers: int
    # The pictures and the long answers that its rows refer to.
    files: list[Path]


@dataclass(frozen=True)
class SheetExport:
    sheets: list[WrittenSheet] = field(default_factory=list)
    # The students who handed in work that has no current score, or whose answers are not on disk.
    left_out: list[str] = field(default_factory=list)


def export_marks(
    course: Course,
    assignment: str,
    split: int = 1,
    *,
    exercises: Sequence[str] = (),
    everything: bool = False,
    folder: Path | None = None,
    delimiter: str = ",",
) -> SheetExport:
    """The answers that await marking, or else every answer to `exercises`, or `everything`."""
    with course.lock(), course.gradebook() as gradebook:
        book, result = AnswerBook(course, gradebook, assignment), SheetExport()
        named = {cell_named(book.standings.cells, name, assignment) for name in exercises}
        chosen: list[StudentAnswer] = []
        for standing in (each for each in book.standings if not each.shares_with):
            wanted = [
                answer
                for key, answer in book.answers(standing).items()
                if everything or (key in named if named else answer.awaits_marking)
            ]
            known = [answer for answer in wanted if answer.text is not None]
            if len(known) < len(wanted) or standing.status in ("ungraded", "failed"):
                result.left_out.append(standing.student)
            chosen += known
        if not chosen:
            return result
        people = {student.id: person_of(student) for student in gradebook.students}
        rows, issued, files = _rows(book, chosen, people)
        save_issued(gradebook, assignment, issued)
    folder = folder or course.root / FOLDER
    names = (folder / f"{assignment}-{number}.csv" for number in itertools.count(1))
    for share in _shares(rows, split):
        content = sheet_bytes(share, delimiter)
        # A sheet that is there may hold somebody's marks.
        path = next(path for path in names if not path.exists() or _holds(path, content))
        write_atomically(path, content)
        beside = {
            path.with_suffix("") / name: data for r in share for name, data in files[r.code].items()
        }
        for file, data in beside.items():
            write_atomically(file, data)
        result.sheets.append(WrittenSheet(path, len(share), list(beside)))
    return result


def _rows(
    book: AnswerBook, answers: list[StudentAnswer], people: dict[str, Person]
) -> tuple[list[SheetRow], list[IssuedRow], dict[str, Files]]:
    seed, anonymiser = course_seed(book.standings.course), Anonymiser(people.values())
    rows, issued, files = [], [], {}
    for answer in answers:
        standing, mark = answer.standing, answer.mark
        code = code_of(derive(seed, _identity(book, answer)))
        team = book.standings.team_of(standing.student)
        hide = functools.partial(anonymiser.hide, authors=list(_authors(standing, team, people)))
        text, files[code] = answer_cell(answer, code, hide)
        title = book.standings.cells[answer.key].title
        question = book.statement(answer.key, answer.variant)[:MOST_CHARACTERS]
        so_far = hide(so_far_cell(answer))[:MOST_CHARACTERS]
        rows.append(SheetRow(code, title, question, text, so_far, mark.max_score))
        comment = standing.comments.get(answer.place("comment").key)
        state = answer.version, gist_of(text), mark.max_score, mark.manual_score, comment
        issued.append(IssuedRow._make((code, standing.student, *answer.key, *state)))
    # By question, so that few markers share one. The codes shuffle the students anew for each.
    order = list(dict.fromkeys(row.exercise for row in rows))
    rows.sort(key=lambda row: (order.index(row.exercise), row.question, row.code))
    return rows, issued, files


def _identity(book: AnswerBook, answer: StudentAnswer) -> str:
    """The same until the answer or its marks change, so that exporting again gives one sheet."""
    places = answer.place("score"), answer.place("comment")
    marks = [
        (place.value_in(answer.standing), len(book.entries.get(place, ()))) for place in places
    ]
    whose = book.standings.name, answer.standing.student, answer.key
    return digest_text("marking", whose, answer.version, answer.mark.max_score, marks)


def _authors(standing: Standing, team: list[str], people: dict[str, Person]) -> Iterator[Person]:
    for student in team:
        person = people.get(student, Person())
        yield replace(person, logins=(*person.logins, student))
    sitting, receipt = standing.record and standing.record.sitting, standing.receipt
    # A group called "1" or "Views" is not told by that word.
    group = receipt.group if " " in receipt.group else ""
    yield Person(logins=(*receipt.keys.values(), group, sitting.typed if sitting else ""))


def _shares(rows: list[SheetRow], count: int) -> Iterator[list[SheetRow]]:
    count = min(count, len(rows))
    for number in range(count):
        yield rows[number * len(rows) // count : (number + 1) * len(rows) // count]


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
