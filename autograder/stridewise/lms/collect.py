"""From a download to nbgrader's `submitted/` folder and roster."""

from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path

from stridewise.errors import StridewiseError
from stridewise.grading.course import Course, find_assignment
from stridewise.grading.submissions.receipts import Receipt, Receipts
from stridewise.grading.submissions.timestamps import course_zone, zone_named
from stridewise.lms.downloads.archive import Member, open_download
from stridewise.lms.downloads.placing import Placement
from stridewise.lms.downloads.uploads import CourseNames, Upload
from stridewise.lms.encodings import check_encoding
from stridewise.lms.groups.listing import GroupList, read_groups
from stridewise.lms.groups.membership import group_finder
from stridewise.lms.intake import Collection, Intake, Unplaced
from stridewise.lms.people import Person
from stridewise.lms.roster import forget_misread
from stridewise.lms.sheets.seating import with_details
from stridewise.lms.sheets.tables import GradeSheet
from stridewise.lms.systems import brightspace, exchange, folder
from stridewise.lms.systems.foreign import foreign_system
from stridewise.lms.systems.recognition import READERS, read_sheet, recognise


def collect(
    course: Course,
    assignment: str,
    source: Path,
    *,
    system: str | None = None,
    sheet: Path | None = None,
    groups: Path | None = None,
    timezone: str | None = None,
    encoding: str | None = None,
) -> Collection:
    """Collect `source`, a zip or a folder. `sheet` is the LMS's grade sheet, for its logins.

    `groups` says who is in which group, and holds for the assignment until another is given.
    """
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
        listed = read_groups(groups, encoding) if groups else None
        right = _people_in(uploads, grades)
        uploads = _with_teams(uploads, listed, receipts)
        if grades:
            collection.warnings += grades.warnings
            uploads = with_details(uploads, grades, collection.system)
        zone = _zone(course, receipts.timezone, uploads, collection)
        if encoding != earlier:
            guessed = _people_as_read(source, sheet, earlier, expected, collection.system)
            collection.warnings += _undo_guess(course, assignment, receipts, guessed, right)
        intake = Intake(course, expected, receipts, collection)
        intake.enrol(uploads, grades, listed)
        intake.file_away(uploads, zone)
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
    if system is None and collection.system == folder.NAME:
        uploads = _without_foreign(source, uploads, expected)
    uploads = _without_doubles(uploads)
    placed = {id(upload.member) for upload in uploads}
    for member in members:
        if id(member) in placed:
            continue
        if member.is_clutter or _is_lms_clutter(member, collection.system, expected):
            collection.ignored.append(str(member.path))
        else:
            unnamed = f"its name does not show one student's {expected.assignment}"
            reason = exchange.why_not_theirs(member) or unnamed
            collection.unplaced.append(Unplaced(str(member.path), reason))
    return collection, uploads


def _is_lms_clutter(member: Member, system: str, expected: CourseNames) -> bool:
    if system == exchange.NAME:
        return exchange.is_other_business(member, expected.assignment)
    return system == brightspace.NAME and member.path.name == brightspace.INDEX_FILE


def _without_foreign(source: Path, uploads: list[Upload], expected: CourseNames) -> list[Upload]:
    """Half of the names decide. Fewer are listed as not placed."""
    found = {
        u.key: (system, u) for u in uploads if (system := foreign_system(u, expected.students))
    }
    if 2 * len(found) >= len({upload.key for upload in uploads}):
        system, first = found[min(found)]
        raise StridewiseError(
            f"{source} looks like a download of {system}, which Stridewise cannot read: "
            f"{first.key!r} would become a student. Nothing was collected. Give a folder with a "
            "subfolder per student, named by id. If these are your ids, give --format folder."
        )
    return [upload for upload in uploads if upload.key not in found]


def _with_teams(
    uploads: list[Upload], listed: GroupList | None, receipts: Receipts
) -> list[Upload]:
    """Notes which files are in the name of a group."""
    remembered = (receipt.group for receipt in receipts.students.values() if receipt.group)
    group_named = group_finder((group for group, _ in listed.places) if listed else remembered)
    return [replace(upload, team=group_named(upload.person) or "") for upload in uploads]


def _without_doubles(uploads: list[Upload]) -> list[Upload]:
    """One key under two names was misread, and neither may get the other's grade."""
    names = defaultdict(set)
    for upload in uploads:
        names[upload.key].add(upload.person.name)
    return [upload for upload in uploads if len(names[upload.key]) == 1]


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
