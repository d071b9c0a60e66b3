"""The result of checking one answer. Its text, HTML and JSON are all made from these fields."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from stridewise.explain.picture.panel import Panel
from stridewise.notebooks import sections

PASSED = "passed"
NOT_ATTEMPTED = "not_attempted"
# The answer has the right form, but only the grader has the right answer to compare it with.
WITHHELD = "withheld"

# Each kind of failure, with its description. The order matters: when cases fail in several ways,
# the verdict reports the kind that comes first here.
KINDS = {
    NOT_ATTEMPTED: "not attempted",
    "type": "a result of the wrong type",
    "shape": "a wrong shape",
    "values": "wrong values",
    "error": "an exception",
    "raises": "a bad input that was accepted",
    "dtype": "a wrong dtype",
    "device": "a forgotten device",
    "untouched": "a changed argument",
    "in_place": "a write in the wrong place",
    "view": "a copy where a view was expected",
    "fresh": "shared memory where a copy was expected",
    "packed": "a result that is not contiguous",
    "compact": "a storage of the wrong size",
    "lazy": "a needless copy",
    "budget": "too much memory",
    "peak": "too much memory at once",
    "only": "an operation that was ruled out",
    "pure": "torch or NumPy in a pure exercise",
    "gradients": "a wrong gradient",
    "loop": "a Python loop over elements",
    "prediction": "a wrong prediction",
    "form": "a prediction in the wrong form",
    WITHHELD: "left to the grader",
}
# The ways in which any code can be stopped, whatever the exercise.
FAULTS = {
    "timeout": "ran out of time",
    "crash": "crashed Python",
    "memory": "ran out of memory",
    "output": "produced too much output",
}
_LABEL_WIDTH = 10


@dataclass(frozen=True)
class Diagnosis:
    """The parts of the message that explains a verdict. Every part but `cause` may be empty."""

    # What happened. It follows the exercise's id and a colon, so it starts in lower case.
    cause: str
    # The explanation of the known mistake that the answer behaves like.
    explanation: str = ""
    # A further observation, such as what the failing inputs have in common.
    remark: str = ""
    # The line of the learner's code that the cause or the remark refers to.
    quoted: str = ""
    # Code that makes the smallest failing call.
    example: Sequence[str] = ()
    expected: str = ""
    got: str = ""
    rule: str = ""
    # The undefined name, if the answer raised a NameError.
    missing_name: str = ""
    # The explanation of a known mistake that is only a possible reason. The mistake fails as the
    # answer does on this input, but behaves differently on others.
    suggestion: str = ""
    # The number and the text of the learner's line that caused the failure. 0 means unknown.
    line: int = 0
    line_text: str = ""

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return replace(cls(**data), example=tuple(data["example"]))

    @property
    def sentences(self) -> list[str]:
        """The sentences of the message, without its code and its rows of facts, in order."""
        lead = [self.explanation, f"Here {self.cause}"] if self.explanation else [self.cause]
        return [*lead, *self.asides]

    @property
    def asides(self) -> list[str]:
        """The sentences that follow the cause."""
        suggestion = self.suggestion and f"Here is a possible reason. {self.suggestion}"
        return list(filter(None, (self.remark, suggestion)))

    @property
    def facts(self) -> dict[str, str]:
        """The labelled rows at the end of the message."""
        facts = {"Expected": self.expected, "Got": self.got, "Rule": self.rule}
        return {label: text for label, text in facts.items() if text}

    def details(self, width: int | None = None) -> list[str]:
        """Return the lines under the sentences.

        The rows are wrapped at `width`, but code is not.
        """
        lines = [f"    {self.quoted}"] if self.quoted else []
        if self.example:
            lines += ["", "Smallest failing input:", *(f"    {line}" for line in self.example)]
        return lines + [
            _wrapped(f"{label + ':':{_LABEL_WIDTH}}{text}", width, _LABEL_WIDTH)
            for label, text in self.facts.items()
        ]


@dataclass(frozen=True)
class Verdict:
    # The exercise's id. It is empty for a test cell that does not call `check`.
    exercise: str
    # PASSED, or a key of KINDS or FAULTS.
    kind: str
    diagnosis: Diagnosis
    # The name of the known mistake that the answer behaves like.
    mistake: str | None = None
    # The section of the course to reread.
    section_id: str = ""
    # The picture of the failing call.
    panels: Sequence[Panel] = ()
    # What the answer printed and warned, on the failing case if there is one.
    output: str = ""

    @classmethod
    def not_attempted(cls, exercise: str, advice: str = "") -> Self:
        return cls(exercise, NOT_ATTEMPTED, Diagnosis(f"not attempted. {advice}".strip()))

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        diagnosis = Diagnosis.from_data(data["diagnosis"])
        panels = [Panel.from_data(panel) for panel in data["panels"]]
        return replace(cls(**data), diagnosis=diagnosis, panels=panels)

    def to_data(self) -> dict[str, Any]:
        panels = [panel.to_data() for panel in self.panels]
        return vars(self) | {"diagnosis": vars(self.diagnosis), "panels": panels}

    @property
    def passed(self) -> bool:
        return self.kind == PASSED

    @property
    def is_accepted(self) -> bool:
        """Whether the answer passed, or has the right form and is left for the grader to judge."""
        return self.kind in (PASSED, WITHHELD)

    @property
    def attempted(self) -> bool:
        return self.kind != NOT_ATTEMPTED

    @property
    def section(self) -> str:
        """The heading of the section to reread."""
        return sections.heading(self.section_id)

    @property
    def symbol(self) -> str:
        return {PASSED: "✓", NOT_ATTEMPTED: "○", WITHHELD: "•"}.get(self.kind, "✗")

    @property
    def label(self) -> str:
        return f"{self.exercise} ({self.kind.replace('_', ' ')})"

    @property
    def output_caption(self) -> str:
        return f"On {'one of the inputs' if self.passed else 'this input'} your code printed"

    @property
    def message(self) -> str:
        return self.text()

    def text(self, width: int | None = None) -> str:
        """Return the message, wrapped at `width`. Code and the line of a pass are not wrapped."""
        opening = f"{self.symbol} {self.exercise}: " if self.exercise else ""
        prose = opening + "\n".join(self.diagnosis.sentences)
        lead = _wrapped(prose, None if self.passed else width, 2)
        # An answer's error may hold half of a surrogate pair, which cannot be printed or stored.
        return "\n".join([lead, *self.diagnosis.details(width)]).encode(errors="replace").decode()


def _wrapped(text: str, width: int | None, indent: int) -> str:
    if width is None:
        return text
    wrapper = textwrap.TextWrapper(width, subsequent_indent=" " * indent, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, text.splitlines()))
