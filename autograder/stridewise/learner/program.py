"""A file of answers as a list of steps: statements to run, and exercises to check."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stridewise.notebooks import code

_WORD = re.compile(r"\w+")
_DEFINED = re.compile(r"^[ \t>.]*def +(\w+)", re.MULTILINE)
# The cell magics whose body is Python that defines things. Any other cell is not ours to run.
_FOREIGN_CELL = re.compile(r"\s*%%(?!(time|capture|prun)\b)")


@dataclass(frozen=True)
class Run:
    text: str
    # "cell 7" or the file's path, and the line of it that `text` starts on.
    origin: str
    line: int
    binds: frozenset[str]


@dataclass(frozen=True)
class Check:
    exercise: str


@dataclass(frozen=True)
class Program:
    path: Path
    steps: Sequence[Run | Check]

    @property
    def exercises(self) -> list[str]:
        return [step.exercise for step in self.steps if isinstance(step, Check)]

    def is_stub(self, exercise: str) -> bool:
        """Whether it is plain, without running anything, that the exercise was not attempted."""
        texts = [run.text for run in self._before(exercise) if run.binds & {exercise, "*"}]
        stubs = (t for t in texts if "NotImplementedError" in t and not code.does_more_than(t, ""))
        return bool(texts) and len(list(stubs)) == len(texts)

    def fingerprint(self, exercise: str) -> str:
        """A digest of the code that the verdict depends on: all but the answers it never names."""
        runs, ids = self._before(exercise), set(self.exercises)
        unused = {run for run in runs if run.binds and run.binds <= ids}
        pending = [exercise, *(run.text for run in runs if run not in unused)]
        while pending:
            words = set(_WORD.findall(pending.pop()))
            named = {run for run in unused if run.binds & words}
            unused -= named
            pending += [run.text for run in named]
        used = [(run.line, run.text) for run in runs if run not in unused]
        return hashlib.sha256(ascii([exercise, used]).encode()).hexdigest()

    def _before(self, exercise: str) -> list[Run]:
        end = self.steps.index(Check(exercise))
        return [step for step in self.steps[:end] if isinstance(step, Run)]


def runs_in(source: str, origin: str, line: int = 1) -> list[Run]:
    """Each statement is a step, so that one that fails or hangs takes no other with it."""
    if _FOREIGN_CELL.match(source):
        return []
    runs = []
    for statement in code.statements(source):
        text = statement.text
        if statement.nodes:
            if not text.lstrip().startswith("%%"):
                runs.append(Run(text, origin, line, statement.binds))
        elif any(row.strip() and not row.lstrip().startswith("#") for row in text.split("\n")):
            runs.append(Run(text, origin, line, frozenset(_DEFINED.findall(text))))
        line += text.count("\n") + 1
    return runs
