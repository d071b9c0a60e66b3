"""nbgrader's exchange: `inbound/{student}+{assignment}+{timestamp}[+{random}]/`."""

import re
from pathlib import PurePosixPath

from stridewise.errors import StridewiseError
from stridewise.grading.submissions.timestamps import TIMESTAMP_FILE
from stridewise.lms.downloads.archive import Member
from stridewise.lms.downloads.uploads import CourseNames, Upload
from stridewise.lms.people import Person

NAME = "exchange"

_FOLDER = re.compile(
    r"(?P<student>.+)\+(?P<assignment>[^+]+)\+(?P<time>\d{4}-\d\d-\d\d.*?)(?:\+[\w-]{12})?"
)


def _locate(member: Member) -> tuple[int, re.Match[str]] | None:
    for depth, part in enumerate(member.path.parts[:-1]):
        if found := _FOLDER.fullmatch(part):
            return depth, found
    return None


def is_part(member: Member) -> bool:
    """An exchange also holds other assignments, releases and feedback."""
    return _locate(member) is not None or "outbound" in member.path.parts[:2]


def is_other_business(member: Member, assignment: str) -> bool:
    if located := _locate(member):
        return located[1]["assignment"] != assignment
    return not {"outbound", "feedback"}.isdisjoint(member.path.parts[:2])


def read_download(members: list[Member], expected: CourseNames) -> list[Upload]:
    uploads, inboxes = [], set()
    for member in members:
        if not (located := _locate(member)) or located[1]["assignment"] != expected.assignment:
            continue
        depth, found = located
        inboxes.add(member.path.parts[:depth])
        path = PurePosixPath(*member.path.parts[depth + 1 :])
        kept = None if str(path) == TIMESTAMP_FILE else path
        student = found["student"]
        upload = Upload(member, student, Person(logins=(student,)), kept, found[0])
        uploads.append(upload.timed(found["time"], expected.zone))
    if len(inboxes) > 1:
        raise StridewiseError("This exchange holds several courses. Give one `inbound` folder.")
    return uploads
