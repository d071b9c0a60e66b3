"""What `collect` remembers of an assignment: whose key is whose, and which attempt is in place."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from stridewise.errors import StridewiseError
from stridewise.files import read_text, write_atomically
from stridewise.grading.course import Course, require_known_format

FORMAT = 1


@dataclass
class Receipt:
    """`keys` is by system. The next six fields describe the attempt in `submitted/`."""

    keys: dict[str, str] = field(default_factory=dict)
    system: str = ""
    digest: str = ""
    order: float | None = None
    timestamp: str | None = None
    late: bool = False
    has_notebook: bool = False
    # The digests of the attempts that it replaced.
    replaced: list[str] = field(default_factory=list)
    # Work was handed in, but the latest download of it could not be read.
    refused: bool = False


@dataclass
class Receipts:
    path: Path
    students: dict[str, Receipt] = field(default_factory=dict)
    timezone: str | None = None

    @classmethod
    def open(cls, course: Course, assignment: str) -> Self:
        path = course.state / "collected" / f"{assignment}.json"
        if not path.exists():
            return cls(path)
        try:
            fields = json.loads(read_text(path))
            require_known_format(fields["format"], FORMAT, path)
            students = {student: Receipt(**entry) for student, entry in fields["students"].items()}
            return cls(path, students, fields["timezone"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StridewiseError(
                f"{path} is damaged. Restore it, or delete it and collect the download again."
            ) from None

    def save(self) -> None:
        students = {student: asdict(entry) for student, entry in sorted(self.students.items())}
        fields = {"format": FORMAT, "timezone": self.timezone, "students": students}
        write_atomically(self.path, json.dumps(fields, indent=1))

    def owners(self, system: str) -> dict[str, str]:
        """The student id behind each of a system's keys."""
        entries = self.students.items()
        return {entry.keys[system]: student for student, entry in entries if system in entry.keys}
