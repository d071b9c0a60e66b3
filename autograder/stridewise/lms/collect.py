"""From a download to nbgrader's `submitted/` folder and roster."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from stridewise.errors import StridewiseError
from stridewise.grading.course import Course, find_assignment
from stridewise.lms.downloads.archive import Member, Refused, open_download
from stridewise.lms.downloads.attempt import read_attempt
from stridewise.lms.downloads.collected import Receipt, Receipts
from stridewise.lms.downloads.placing import Change, Placement
from stridewise.lms.downloads.uploads import CourseNames, Upload
from stridewise.lms.people import Person
from stridewise.lms.roster import enrol, enrol_absent
from stridewise.lms.sheets.tables import GradeSheet
from stridewise.lms.systems import canvas, exchange
from stridewise.lms.systems.recognition import READERS, read_sheet, recognise


@dataclass(frozen=True)
class Collected:
    student: str
    outcome: Change
    timestamp: str | None
    late: bool
    attempts: int
    notes: list[str]


@dataclass(frozen=True)
class Unplaced:
    file: str
    reason: str


@dataclass
class Collection:
    """`ignored` is clutter, such as `__MACOSX`, and an exchange's other assignments."""

    system: str
    students: list[Collected] = field(default_factory=list)
    unplaced: list[Unplaced] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def collect(
    course: Course,
    assignment: str,
    source: Path,
    *,
    system: str | None = None,
    sheet: Path | None = None,
    timezone: str | None = None,
) -> Collection:
    """Collect `source`, a zip or a folder. `sheet` is the LMS's grade sheet, for its logins."""
    expected = _expected(course, assignment)
    _refuse_own_folders(course, assignment, source)
    with open_download(source) as members, course.lock():
        collection, uploads = _read(source, members, expected, system)
        grades = read_sheet(sheet) if sheet else None
        if grades:
            uploads = _with_details(uploads, grades, collection.system)
        receipts = Receipts.open(course, assignment)
        receipts.timezone = timezone or receipts.timezone
        zone = _zone(
            receipts.timezone or course.config.Exchange.get("timezone"), uploads, collection
        )
        _file_away(course, expected, receipts, uploads, zone, collection)
        if grades:
            with course.gradebook() as gradebook:
                enrol_absent(gradebook, _absent(grades, uploads))
    if any(student.late and not student.timestamp for student in collection.students):
        collection.warnings.append(
            "Canvas marks late work but gives no time, so nbgrader's late policy cannot apply. "
            "`export` shows who was late."
        )
    return collection


def _expected(course: Course, assignment: str) -> CourseNames:
    with course.gradebook() as gradebook:
        notebooks = find_assignment(gradebook, assignment).notebooks
        return CourseNames(
            assignment,
            notebooks=tuple(notebook.name for notebook in notebooks),
            students=frozenset(student.id for student in gradebook.students),
            other_assignments=frozenset(a.name for a in gradebook.assignments) - {assignment},
        )


def _refuse_own_folders(course: Course, assignment: str, source: Path) -> None:
    if course.folder("submitted", assignment).resolve().is_relative_to(source.resolve()):
        raise StridewiseError(
            f"{source} holds the course's own submissions, which need no collecting. "
            "Give the download, or go on to `stridewise grade`."
        )


def _read(
    source: Path, members: list[Member], expected: CourseNames, system: str | None
) -> tuple[Collection, list[Upload]]:
    if system is not None and system not in READERS:
        raise StridewiseError(f"Unknown format {system!r}. Choose from: {', '.join(READERS)}.")
    wanted = [member for member in members if not member.is_clutter]
    if not wanted:
        raise StridewiseError(f"{source} holds no files. Check that it is the right download.")
    collection = Collection(system or recognise(wanted, expected))
    uploads = READERS[collection.system](wanted, expected)
    if not uploads:
        raise StridewiseError(
            f"Read as {collection.system}, {source} holds no submission of {expected.assignment} "
            f"(its first file is {str(wanted[0].path)!r}). Give the LMS's zip, or a folder with "
            "a subfolder per student."
        )
    uploads = _without_doubles(uploads)
    placed = {id(upload.member) for upload in uploads}
    for member in members:
        if member.is_clutter or (
            collection.system == exchange.NAME
            and exchange.is_other_business(member, expected.assignment)
        ):
            collection.ignored.append(str(member.path))
        elif id(member) not in placed:
            reason = f"its name does not show one student's {expected.assignment}"
            collection.unplaced.append(Unplaced(str(member.path), reason))
    return collection, uploads


def _without_doubles(uploads: list[Upload]) -> list[Upload]:
    """One key under two names was misread, and neither may get the other's grade."""
    names = defaultdict(set)
    for upload in uploads:
        names[upload.key].add(upload.person.name)
    return [upload for upload in uploads if len(names[upload.key]) == 1]


def _with_details(uploads: list[Upload], sheet: GradeSheet, system: str) -> list[Upload]:
    seats = {seat.key: seat for seat in sheet.seats}
    if any(sheet.team(upload.person) for upload in uploads):
        raise StridewiseError(
            "This download holds the work of teams, which have no rows of their own in the sheet. "
            "Leave out --sheet here, and give it to `export`."
        )
    if sheet.system != system or not any(upload.key in seats for upload in uploads):
        raise StridewiseError(
            f"Nobody in this {system} download is in that {sheet.system} sheet. "
            "Give the sheet of the same course and assignment, or leave out --sheet."
        )
    return [
        replace(upload, person=seat.person, time=upload.time or seat.submitted)
        if (seat := seats.get(upload.key))
        else upload
        for upload in uploads
    ]


def _absent(sheet: GradeSheet, uploads: list[Upload]) -> dict[str, Person]:
    """Without anonymous rows, which could not be told from next week's."""
    present = {upload.key for upload in uploads}
    return {
        seat.key: seat.person
        for seat in sheet.seats
        if seat.key not in present and seat.person.name not in ("", canvas.TEST_STUDENT)
    }


def _zone(name: str | None, uploads: list[Upload], collection: Collection) -> tzinfo:
    if name is None and any(upload.time and not upload.time.tzinfo for upload in uploads):
        collection.warnings.append(
            "The times in this download name no zone, and were read as UTC. If lateness counts, "
            "collect again with the LMS's zone, as in --timezone America/New_York."
        )
    try:
        return ZoneInfo(name or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise StridewiseError(
            f"Unknown time zone {name!r}. Give a name such as Europe/Berlin."
        ) from None


def _file_away(
    course: Course,
    expected: CourseNames,
    receipts: Receipts,
    uploads: list[Upload],
    zone: tzinfo,
    collection: Collection,
) -> None:
    system = collection.system
    with course.gradebook() as gradebook:
        people = {upload.key: upload.person for upload in uploads}
        ids, notes = enrol(gradebook, people, receipts.owners(system))
    grouped: dict[str, dict[str, list[Upload]]] = defaultdict(lambda: defaultdict(list))
    for upload in uploads:
        grouped[upload.key][upload.attempt].append(upload)
        receipts.students.setdefault(ids[upload.key], Receipt()).keys[system] = upload.key
    # Saved before any file moves, so that a rerun after a crash gives out the same ids.
    receipts.save()
    try:
        for key in sorted(grouped, key=ids.__getitem__):
            entry, attempts = receipts.students[ids[key]], []
            for files in grouped[key].values():
                try:
                    attempts.append(read_attempt(files, expected.notebooks, zone))
                except Refused as cause:
                    reason = f"this attempt of {ids[key]} is refused: {cause}"
                    collection.unplaced += [Unplaced(str(f.member.path), reason) for f in files]
            entry.refused = not attempts
            if attempts:
                placement = Placement(course, expected.assignment, ids[key], entry)
                outcome, remarks = placement.receive(system, attempts)
                remarks = notes[key] + remarks
                collection.students.append(
                    Collected(
                        ids[key], outcome, entry.timestamp, entry.late, len(attempts), remarks
                    )
                )
    except UnicodeEncodeError:
        raise StridewiseError(
            "This locale cannot write the names in the download. "
            "Set PYTHONUTF8=1 and collect again."
        ) from None
    finally:
        receipts.save()
