"""An exam as its instructor keeps it: which problems it has, and what was handed out of them."""

import functools
import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from stridewise.course.seating import plain_id, seat_of, variant_at
from stridewise.errors import StridewiseError
from stridewise.material import exam_file
from stridewise.notebooks.packed import unpack

_FORMAT = 1
# The grade id of the cell that holds the pool, and what that of a question's statement ends in.
POOL_CELL = "exam-pool"
QUESTION_SUFFIX = "-question"


@dataclass(frozen=True)
class ExamQuestion:
    id: str
    family: str
    is_own: bool
    level: int
    # Those of every variant, or None if they differ.
    parameters: list[str] | None
    # Of each variant: what makes it again, and a digest that tells if that gave the same problem.
    seeds: list[str]
    digests: list[str]

    @property
    def numbers(self) -> range:
        return range(1, len(self.seeds) + 1)


@dataclass(frozen=True)
class Exam:
    salt: str
    questions: list[ExamQuestion]
    # Each student's id, with the others that they may type. None: any id is accepted.
    roster: dict[str, list[str]] | None
    # Packed, as the notebook has them. They are kept, so that no later build can change the exam.
    hidden_roster: str
    pool: str

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """The exam of the assignment whose source is `folder`, if it is one."""
        path = exam_file(folder)
        if not path.is_file():
            return None
        try:
            fields = json.loads(path.read_bytes())
            if fields.pop("format") > _FORMAT:
                raise StridewiseError(f"A newer Stridewise wrote {path}. Upgrade Stridewise.")
            return cls(**fields | {"questions": [ExamQuestion(**q) for q in fields["questions"]]})
        except (ValueError, LookupError, TypeError, AttributeError):
            raise StridewiseError(f"{path} is damaged. Restore it from a backup.") from None

    def to_json(self) -> str:
        return json.dumps({"format": _FORMAT, **asdict(self)}, indent=1) + "\n"

    @functools.cached_property
    def edition(self) -> str:
        """Tells this exam from another that was made under the same name."""
        return hashlib.sha256(self.pool.encode()).hexdigest()[:12]

    @functools.cached_property
    def by_id(self) -> dict[str, ExamQuestion]:
        return {question.id: question for question in self.questions}

    @functools.cached_property
    def _owners(self) -> dict[str, str]:
        listed = (self.roster or {}).items()
        return {
            plain_id(name): student for student, others in listed for name in (student, *others)
        }

    def owner(self, typed: str) -> str | None:
        """Whose questions the notebook shows for this id. None if it refuses the id."""
        name = plain_id(typed)
        return (name or None) if self.roster is None else self._owners.get(name)

    def variants_of(self, student: str) -> dict[str, int]:
        seat = seat_of(self.salt, student)
        return {q.id: variant_at(seat, q.id, len(q.seeds)) for q in self.questions}

    @functools.cached_property
    def _handed_out(self) -> Any:
        return unpack(self.pool)["questions"]

    def handed_out(self, question: str, variant: int) -> dict[str, Any]:
        """A variant's `statement`, `panels` and `task`, as the notebook has them."""
        found: dict[str, Any] = self._handed_out[question][variant - 1]
        return found
