"""Telling which system a download or a grade sheet came from."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stridewise.errors import StridewiseError
from stridewise.lms.downloads.archive import Member
from stridewise.lms.downloads.uploads import CourseNames, Upload, is_work
from stridewise.lms.encodings import check_encoding
from stridewise.lms.sheets.tables import GradeSheet, read_sheet_text, split_tables
from stridewise.lms.systems import blackboard, brightspace, canvas, exchange, folder, moodle

# The most distinctive names come first.
READERS: dict[str, Callable[[list[Member], CourseNames], list[Upload]]] = {
    system.NAME: system.read_download
    for system in (moodle, blackboard, brightspace, exchange, canvas, folder)
}


def recognise(members: list[Member], expected: CourseNames) -> str:
    """The first system that explains half of the work. One odd file name does not decide."""
    work = {member.path for member in members if is_work(member.path)}
    work = work or {member.path for member in members}
    for system, read in READERS.items():
        if system == exchange.NAME:
            explained = {member.path for member in members if exchange.is_part(member)}
        else:
            explained = {upload.member.path for upload in read(members, expected)}
        if 2 * len(work & explained) >= len(work):
            return system
    return folder.NAME


def read_sheet(path: Path, encoding: str | None = None) -> GradeSheet:
    check_encoding(encoding)
    text, taken = read_sheet_text(path, encoding)
    tables = list(split_tables(text))
    for read in (
        canvas.read_sheet,
        brightspace.read_sheet,
        blackboard.read_sheet,
        moodle.read_sheet,
    ):
        for table in tables:
            if sheet := read(table):
                if not sheet.seats:
                    raise StridewiseError(f"{path} lists no students. Download it again.")
                names = [seat.person.name for seat in sheet.seats]
                texts = names + [cell for row in sheet.rows for cell in row]
                return replace(sheet, warnings=tuple(taken.doubts(path.name, texts)))
    raise StridewiseError(
        f"{path} is not a Canvas gradebook CSV, a Moodle grading worksheet (graded in points), "
        "a Blackboard grade file or a Brightspace grades export. Download it again, and keep its "
        "header row and its columns."
    )
