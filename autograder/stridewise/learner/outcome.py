"""What passes between a command and the process that runs the learner's code: plain data."""

from dataclasses import dataclass
from typing import NamedTuple


class Slip(NamedTuple):
    exercise: str
    # The kind of mistake in words, such as "a wrong shape".
    mistake: str
    section: str


@dataclass(frozen=True)
class Outcome:
    exercise: str
    # "passed", one of the checker's kinds, "timeout" or "crash".
    kind: str
    message: str
    # The message with its picture, the answer's prints and where to turn next.
    report: str = ""
    # The kind in words, if it is a mistake that a section of the course mends.
    mistake: str = ""
    section: str = ""

    @classmethod
    def not_attempted(cls, exercise: str) -> "Outcome":
        return cls(exercise, "not_attempted", f"○ {exercise}: not attempted.")

    @classmethod
    def failed(cls, exercise: str, kind: str, why: str) -> "Outcome":
        return cls(exercise, kind, f"✗ {exercise}: {why}")

    @property
    def passed(self) -> bool:
        return self.kind == "passed"

    @property
    def attempted(self) -> bool:
        return self.kind != "not_attempted"

    @property
    def slip(self) -> Slip | None:
        return Slip(self.exercise, self.mistake, self.section) if self.mistake else None

    def as_row(self) -> dict[str, object]:
        return {
            "exercise": self.exercise,
            "passed": self.passed,
            "kind": self.kind,
            "message": self.message,
        }
