"""One problem, from its asking to its explanation. A notebook and a terminal show the same turn."""

import ctypes
import itertools
import linecache
import re
import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from stridewise.checking import Passage
from stridewise.checking.judge.verdicts import evaluate
from stridewise.errors import StridewiseError
from stridewise.learner.practice.choosing import Chooser
from stridewise.verdict import Verdict

_SOURCES = itertools.count(1)
# These say nothing about what the learner believes, so they cost nothing.
_UNJUDGED = ("not_attempted", "form")
_MOST_SECONDS = 30.0


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    """JupyterLab runs a widget's messages in a thread that its stop button does not reach."""
    thread = ctypes.c_ulong(threading.get_ident())
    interrupt = ctypes.pythonapi.PyThreadState_SetAsyncExc
    timer = threading.Timer(seconds, interrupt, [thread, ctypes.py_object(KeyboardInterrupt)])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Turn:
    """Only the first answer counts. Code may then be mended; a prediction is explained at once."""

    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self.family, self.problem = chooser.next()
        self._has_counted = False
        self.is_over = False
        # Of the first answer. None until there is one.
        self.was_right: bool | None = None
        # The function as it was last run.
        self.source = ""

    @property
    def heading(self) -> str:
        return f"{self.family.title}, level {self.problem.level} of {len(self.family.levels)}"

    @property
    def standing(self) -> str:
        topic = self._chooser.topic(self.family)
        moved = "moves up to" if topic.level > self.problem.level else "goes back to"
        change = f" It {moved} level {topic.level}." if topic.level != self.problem.level else ""
        return f"This topic is {topic.firmness}.{change}" if topic.right or topic.wrong else ""

    @property
    def explanation(self) -> list[Passage]:
        problem = self.problem
        if problem.type == "prediction":
            return [Passage(f"The answer is `{problem.literal!r}`."), *problem.explanation]
        return [
            *problem.explanation,
            Passage(f"One answer:\n\n```python\n{problem.reference}\n```"),
        ]

    def answer(self, typed: str) -> Verdict:
        """Raises if there is nothing to judge."""
        is_code = self.problem.type == "code"
        if not typed.strip():
            raise StridewiseError("Type an answer, or skip this problem.")
        try:
            with _interrupted_after(_MOST_SECONDS):
                answer = self._defined(typed) if is_code else lambda: typed
                verdict = evaluate(self.problem.task, answer)
        except KeyboardInterrupt:
            raise StridewiseError(
                "Your code was stopped, and is not counted. Look for a loop that never ends."
            ) from None
        if verdict.kind not in _UNJUDGED:
            self._count(verdict.passed)
            self.is_over = verdict.passed or not is_code
        return verdict

    def give_up(self) -> None:
        self._count(None)
        self.is_over = True

    def _count(self, is_right: bool | None) -> None:
        if not self._has_counted:
            self._chooser.record(self.family, is_right)
            self.was_right = is_right
        self._has_counted = True

    def _defined(self, typed: str) -> object:
        """The function, given whole or as its body alone."""
        name, source = self.problem.id, textwrap.dedent(typed).strip("\n")
        if not re.search(rf"^(def {name}\b|{name} *=)", source, re.MULTILINE):
            if found := re.match(r"def (\w+)", source):
                name = found[1]
            else:
                source = f"{self.problem.stub.splitlines()[0]}\n{textwrap.indent(source, '    ')}"
        self.source, file = source, f"<practice {next(_SOURCES)}>"
        # A verdict quotes the line that went wrong.
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        names: dict[str, Any] = {"torch": torch, "F": torch.nn.functional}
        try:
            exec(compile(source, file, "exec"), names)
        except (Exception, SystemExit) as error:
            said = f"{type(error).__name__}: {error}".replace(f"{file}, ", "")
            raise StridewiseError(f"That does not run. {said}. Mend it and try again.") from None
        return names.get(name)
