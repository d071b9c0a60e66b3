"""`stridewise extend`: a later deadline for one student."""

import difflib
from datetime import UTC, datetime, timedelta

from nbgrader import api
from sqlalchemy import delete, insert, update

from stridewise.errors import StridewiseError
from stridewise.grading.course import Course, find_assignment, student_ids
from stridewise.grading.gradebook import tables
from stridewise.grading.gradebook.standing import Standing
from stridewise.grading.gradebook.standings import Standings
from stridewise.grading.gradebook.writing import GradeWriter, hand_over_extensions

MOST_DAYS = 366


def extend(course: Course, assignment: str, student: str, days: float) -> list[str]:
    """Replace the student's extension; 0 days withdraw it. Returns what to tell the instructor."""
    if not 0 <= days <= MOST_DAYS:
        raise StridewiseError(
            f"An extension cannot be {days:g} days. Give up to {MOST_DAYS}, or 0 to withdraw one."
        )
    with course.lock(), course.gradebook() as gradebook:
        book = Standings(course, gradebook, assignment)
        before = book.of(_enrolled(gradebook, student))
        extension = _length(book, days) if days else None
        if not (extension or before.extension):
            return [f"{before.student} has no extension for {assignment}."]
        _store(gradebook, assignment, before.student, extension)
        book = Standings(course, gradebook, assignment)
        held = book.of(before.holder)
        GradeWriter(gradebook, assignment).save_penalties([held] if held.has_score else [])
    return _effects(book, before, book.of(before.student))


def _enrolled(gradebook: api.Gradebook, typed: str) -> str:
    """The student whose id, LMS id or email address this is."""
    known = student_ids(gradebook)
    if typed in known:
        return typed
    found = [s for s, ids in known.items() if typed.strip().casefold() in map(str.casefold, ids)]
    if len(found) == 1:
        return found[0]
    close = found or difflib.get_close_matches(typed, known, n=1)
    advice = (
        f"Did you mean {' or '.join(close)}? If not" if close else "Check the id. If it is right"
    )
    raise StridewiseError(
        f"{typed!r} is not one student of the gradebook. {advice}, add the student with "
        "`nbgrader db student add`."
    )


def _length(book: Standings, days: float) -> timedelta:
    if book.due is None:
        raise StridewiseError(
            f"{book.name} has no due date to extend. Set it with "
            f"`nbgrader db assignment add {book.name} --duedate ...`."
        )
    # By the course's clock, so that 23:59 stays 23:59 when summer time begins or ends.
    return (book.due.astimezone(book.zone) + timedelta(days=days)).astimezone(UTC) - book.due


def _store(
    gradebook: api.Gradebook, assignment: str, student: str, extension: timedelta | None
) -> None:
    tables.METADATA.create_all(gradebook.engine)
    db, found = gradebook.db.connection(), find_assignment(gradebook, assignment)
    key = {"assignment": assignment, "student": student}
    db.execute(delete(tables.EXTENSIONS).filter_by(**key))
    theirs = update(tables.SUBMISSIONS).filter_by(assignment_id=found.id, student_id=student)
    db.execute(theirs.values(extension=None))
    if extension:
        db.execute(insert(tables.EXTENSIONS), key | {"extension": extension})
        hand_over_extensions(db, assignment, found.id)
    gradebook.db.commit()


def _effects(book: Standings, before: Standing, after: Standing) -> list[str]:
    def clock(time: datetime | None) -> str:
        return f"{time.astimezone(book.zone):%Y-%m-%d %H:%M %Z}" if time else "no set time"

    was = f", not {clock(before.deadline)}" if before.deadline != after.deadline else ""
    lines = [f"For {after.student}, {book.name} is due at {clock(after.deadline)}{was}."]
    if len(team := book.team_of(after.student)) > 1:
        lines.append(f"The group of {', '.join(team)} shares its members' longest extension.")
    if after.timestamp and after.deadline:
        verdict = "late" if after.late else "in time"
        lines.append(f"The submission of {clock(after.timestamp)} is {verdict}.")
    elif after.receipt.said_late:
        lines.append(
            "Canvas calls the submission late and gives no time, so any penalty is Canvas's own. "
            "Change the student's due date there too."
        )
    if before.score != after.score:
        lines.append(
            f"The score goes from {before.score:g} to {after.score:g}. "
            "Run `feedback`, `report` and `export` again to pass that on."
        )
    elif after.late_penalty and not book.lateness.has_policy:
        lines.append(f"A penalty of {after.late_penalty:g} stands, as no late policy gave it.")
    return lines
