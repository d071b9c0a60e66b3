"""Moodle: the "Download all submissions" zip and the offline grading worksheet.

A participant id belongs to one assignment, so it is a key and never a lasting `lms_id`.
"""

import functools
import re
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

from stridewise.grading.submissions.timestamps import UnreadableTime
from stridewise.lms.downloads.archive import Member
from stridewise.lms.downloads.uploads import CourseNames, Upload
from stridewise.lms.people import Person, split_name
from stridewise.lms.sheets.tables import (
    Column,
    GradeSheet,
    Seat,
    Table,
    find_column,
    from_header,
    parse_number,
    text_at,
)

NAME = "moodle"

_PREFIX = re.compile(r"(?P<name>.*?)_(?P<key>\d+)_assignsubmission_[a-z]+(?:_(?P<file>.*))?", re.I)
_PARTICIPANT = re.compile(r"\D+(\d+)")
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")
NO_TIME = ("", "-")


def read_download(members: list[Member], expected: CourseNames) -> list[Upload]:
    uploads = [upload for member in members if (upload := _upload(member))]
    names = {upload.person.name for upload in uploads}
    # With anonymous grading everyone is "Participant", in the instructor's language.
    if {name.lower() for name in names} == {"participant"} or (
        len(names) == 1 and len({u.key for u in uploads}) > 2
    ):
        return [replace(upload, person=Person()) for upload in uploads]
    return uploads


def _upload(member: Member) -> Upload | None:
    parts = member.path.parts
    for depth, part in enumerate(parts):
        if found := _PREFIX.fullmatch(part):
            path = PurePosixPath(found["file"] or "", *parts[depth + 1 :])
            person = Person(*split_name(found["name"]))
            return Upload(member, found["key"], person, path) if path.parts else None
    return None


def read_sheet(table: Table) -> GradeSheet | None:
    """Headers are translated, so outside English the columns are known by what they hold."""
    start = _header_row(table.rows)
    if start is None:
        return None
    rows = from_header(table, start)
    key = find_column(rows[0], "Identifier") or 0
    column = _grade_column(rows)
    if column is None:
        return None
    name = find_column(rows[0], "Full name")
    if name is None and column.index > 2:
        name = 1
    time = find_column(rows[0], "Last modified (submission)")
    address = find_column(rows[0], "Email address")
    groups = [find_column(rows[0], "Group")]
    if find_column(rows[0], "Identifier") is None:
        # Under a translated header, any column between the name and the grade may be the group.
        groups = list(range(2, column.index))
        time = _time_column(rows, column.index)
    seats = []
    for number, row in enumerate(rows[1:], start=1):
        if participant := _PARTICIPANT.fullmatch(row[key].strip()):
            cells = (text_at(row, index) for index in (address, *range(column.index)))
            email = next(filter(_EMAIL.fullmatch, cells), "")
            person = Person(*split_name(text_at(row, name)), email=email)
            teams = tuple(text_at(row, index) for index in groups)
            seats.append(Seat(number, participant[1], person, text_at(row, time), teams))
    return GradeSheet(NAME, rows, key, seats, [column])


def _header_row(rows: list[list[str]]) -> int | None:
    for number, row in enumerate(rows):
        if None not in (find_column(row, "Identifier"), find_column(row, "Grade")):
            return number
    for number, (row, below) in enumerate(pairwise(rows)):
        if sum(map(bool, row)) > 5 and _PARTICIPANT.fullmatch(below[0].strip()):
            return number
    return None


def _grade_column(rows: list[list[str]]) -> Column | None:
    header, body = rows[0], rows[1:]
    grade = find_column(header, "Grade")
    maximum = find_column(header, "Maximum Grade")
    if grade is not None and find_column(header, "Scale") is not None:
        return Column(grade, header[grade], None, "is graded on a scale, not in points")
    if grade is None or maximum is None:
        body = [row for row in body if _PARTICIPANT.fullmatch(row[0].strip())]
        maximum = next(
            (i for i in range(len(header) - 2, 2, -1) if body and _holds_maximum(body, i)), None
        )
        if maximum is None:
            return None
        grade = maximum - 1
    texts = [row[maximum] for row in body if row[maximum].strip()]
    points = next((number for text in texts if (number := parse_number(text)) is not None), None)
    obstacle = (
        f"has the maximum {texts[0]!r}, which is no number" if texts and points is None else ""
    )
    return Column(grade, header[grade], points, obstacle)


def _holds_maximum(body: list[list[str]], index: int) -> bool:
    """The maximum is one number throughout. It follows the grade, and words follow it."""
    maxima = {parse_number(row[index]) for row in body}
    return (
        len(maxima) == 1
        and None not in maxima
        and all(not row[index - 1].strip() or _is_number(row[index - 1]) for row in body)
        and all(row[index + 1].strip() and not _is_number(row[index + 1]) for row in body)
    )


def _is_number(text: str) -> bool:
    return parse_number(text) is not None


def _time_column(rows: list[list[str]], grade: int) -> int | None:
    """The grade is followed by its maximum, one or two columns of words, and the time."""
    body = [row for row in rows[1:] if _PARTICIPANT.fullmatch(row[0].strip())]
    for index in range(grade + 3, min(grade + 5, len(rows[0]))):
        if any(re.search(r"\d|^-$", row[index].strip()) for row in body):
            return index
    return None


def parse_time(text: str) -> datetime:
    """A time of the worksheet, which is in the language of whoever downloaded it."""
    orders = ["YMD"] if text[:4].isdecimal() else ["DMY", "MDY"]
    first, *others = (_time_reader(order).get_date_data(text) for order in orders)
    time: datetime | None = first.date_obj
    if time is None or first.period != "time":
        raise UnreadableTime("it is not a date with a time of day")
    if any(other.date_obj not in (None, time) for other in others):
        raise UnreadableTime("its day and month could be either way round")
    return time


@functools.cache
def _time_reader(order: str) -> Any:
    from dateparser.date import DateDataParser

    settings = {"STRICT_PARSING": True, "RETURN_TIME_AS_PERIOD": True, "PARSERS": ["absolute-time"]}
    return DateDataParser(settings=settings | {"DATE_ORDER": order})
