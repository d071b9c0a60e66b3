"""What each system's reader makes of a download."""

import posixpath
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePosixPath

from stridewise.lms.downloads.archive import Member
from stridewise.lms.people import Person

WORK_SUFFIXES = (".ipynb", ".zip", ".py")


@dataclass(frozen=True)
class CourseNames:
    """What the course knows, for names that can be read in two ways."""

    assignment: str
    notebooks: tuple[str, ...]
    students: frozenset[str]
    other_assignments: frozenset[str]


@dataclass(frozen=True)
class Upload:
    """One file of a download, with its owner and the name that the owner gave it.

    `key` tells students apart within this system and assignment. Files with the same `key` and
    `attempt` were handed in together, and a higher `order` is later. A `time` without a zone is
    the LMS's wall clock. A member that only carries the time has no `path`.
    """

    member: Member
    key: str
    person: Person
    path: PurePosixPath | None
    attempt: str = ""
    order: float | None = None
    time: datetime | None = None
    late: bool = False


def is_work(path: PurePosixPath) -> bool:
    return path.suffix.lower() in WORK_SUFFIXES


def shared_folder(paths: list[PurePosixPath]) -> PurePosixPath:
    """The deepest folder that holds all of `paths`."""
    return PurePosixPath(posixpath.commonpath([path.parent for path in paths]))
