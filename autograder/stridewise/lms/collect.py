"""From a download to nbgrader's `submitted/` folder and roster."""

from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from pathlib import Path

from stridewise.errors import StridewiseError
from stridewise.grading.course import Course, find_assignment
from stridewise.grading.submissions.receipts import Receipt, Receipts
from stridewise.grading.submissions.timestamps import UnreadableTime, course_zone, zone_named
from stridewise.lms.downloads.archive import Member, Refused, open_download
from stridewise.lms.downloads.attempt import read_attempt
from stridewise.lms.downloads.placing import Change, Placement
from stridewise.lms.downloads.uploads import CourseNames, Upload, unread_time
from stridewise.lms.encodings import check_encoding
from stridewise.lms.people import Person
from stridewise.lms.roster import enrol, enrol_absent, forget_misread
from stridewise.lms.sheets.tables import GradeSheet, Seat
from stridewise.lms.systems import canvas, exchange, moodle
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
    encoding: str | None = None,
) -> Collection:
    """Collect `source`, a zip or a folder. `sheet` is the LMS's grade sheet, for its logins."""
    expected = _expected(course, assignment)
    _refuse_own_folders(course, assignment, source)
    check_encoding(encoding)
    with course.lock(), ExitStack() as stack:
        receipts = Receipts.open(course, assignment)
        earlier, encoding = receipts.encoding, encoding or receipts.encoding
        receipts.timezone, receipts.encoding = timezone or receipts.timezone, encoding
        members, taken = stack.enter_context(open_download(source, encoding))
        collection, uploads = _read(source, members, expected, system)
        names = (str(upload.member.path) for upload in uploads)
        collection.warnings += taken.doubts(f"The list of files in {source.name}", names)
        grades = read_sheet(sheet, encoding) if sheet else None
        right = _people_in(uploads, grades)
        if grades:
            collection.warnings += grades.warnings
            uploads = _with_details(uploads, grades, collection.system)
        zone = _zone(course, receipts.timezone, uploads, collection)
        if encoding != earlier:
            guessed = _people_as_read(source, sheet, earlier, expected, collection.system)
            collection.warnings += _undo_guess(course, assignment, receipts, guessed, right)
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
            zone=course_zone(course.config),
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
            unnamed = f"its name does not show one student's {expected.assignment}"
            reason = exchange.why_not_theirs(member) or unnamed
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
    return [_seated(each, seats[each.key]) if each.key in seats else each for each in uploads]


def _seated(upload: Upload, seat: Seat) -> Upload:
    upload = replace(upload, person=seat.person)
    if seat.submitted in moodle.NO_TIME:
        return upload
    try:
        return replace(upload, time=moodle.parse_time(seat.submitted))
    except UnreadableTime as cause:
        return replace(upload, time_note=unread_time(seat.submitted, cause))


def _people_in(uploads: list[Upload], sheet: GradeSheet | None) -> set[Person]:
    return {each.person for each in uploads} | {s.person for s in (sheet.seats if sheet else ())}


def _people_as_read(
    source: Path, sheet: Path | None, encoding: str | None, expected: CourseNames, system: str
) -> set[Person]:
    """Whom an earlier run with that encoding found. Nobody, if it was refused."""
    with suppress(StridewiseError), open_download(source, encoding) as (members, _):
        uploads = _read(source, members, expected, system)[1]
        return _people_in(uploads, read_sheet(sheet, encoding) if sheet else None)
    return set()


def _undo_guess(
    course: Course, assignment: str, receipts: Receipts, guessed: set[Person], right: set[Person]
) -> list[str]:
    with course.gradebook() as gradebook:
        made = forget_misread(gradebook, guessed, right)
        graded = {student.id for student in gradebook.students}.intersection(made)
    for student in set(made) - graded:
        Placement(course, assignment, student, receipts.students.pop(student, Receipt())).withdraw()
    if not graded:
        return []
    return [f"Graded under a misread name, and left as they are: {', '.join(sorted(graded))}."]


def _absent(sheet: GradeSheet, uploads: list[Upload]) -> dict[str, Person]:
    """Without anonymous rows, which could not be told from next week's."""
    present = {upload.key for upload in uploads}
    return {
        seat.key: seat.person
        for seat in sheet.seats
        if seat.key not in present and seat.person.name not in ("", canvas.TEST_STUDENT)
    }


def _zone(
    course: Course, name: str | None, uploads: list[Upload], collection: Collection
) -> tzinfo:
    if name:
        return zone_named(name, "--timezone")
    are_bare = any(upload.time and not upload.time.tzinfo for upload in uploads)
    if are_bare and "timezone" not in course.config.Exchange:
        collection.warnings.append(
            "The times in this download name no zone, and were read as UTC. If lateness counts, "
            "collect again with the LMS's zone, as in --timezone America/New_York."
        )
    return course_zone(course.config)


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
            placement = Placement(course, expected.assignment, ids[key], entry)
            for files in grouped[key].values():
                try:
                    attempts.append(read_attempt(files, expected.notebooks, zone))
                except Refused as cause:
                    reason = (
                        f"this attempt of {ids[key]} is refused: {cause}. Copy the work into "
                        f"{placement.submitted} by hand"
                    )
                    collection.unplaced += [Unplaced(str(f.member.path), reason) for f in files]
            if not attempts:
                placement.refuse()
            else:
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
