"""The outcome of checking one answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from stridewise.explain.picture.panel import Panel

PASSED = "passed"
NOT_ATTEMPTED = "not_attempted"

# When cases fail in several ways, the verdict reports the kind that comes first here.
KINDS = {
    NOT_ATTEMPTED: "not attempted",
    "type": "a result of the wrong type",
    "shape": "a wrong shape",
    "values": "wrong values",
    "error": "an exception",
    "raises": "a bad input let through",
    "dtype": "a wrong dtype",
    "device": "a forgotten device",
    "untouched": "a changed argument",
    "in_place": "a write in the wrong place",
    "view": "a copy where a view was due",
    "fresh": "shared memory where a copy was due",
    "packed": "a result that is not contiguous",
    "compact": "a storage of the wrong size",
    "lazy": "a needless copy",
    "budget": "too much memory",
    "only": "an operation that was ruled out",
    "pure": "torch or NumPy in a pure exercise",
    "gradients": "a wrong gradient",
    "loop": "a Python loop over elements",
    "prediction": "a wrong prediction",
}


@dataclass(frozen=True)
class Verdict:
    exercise: str
    kind: str
    message: str
    # The name of the known mistake that the answer behaves like.
    mistake: str | None = None
    section: str = ""
    panels: Sequence[Panel] = ()
    # What the answer printed and warned, on the failing case if there is one.
    output: str = ""

    @property
    def passed(self) -> bool:
        return self.kind == PASSED
