"""`check`, as a notebook or a script calls it."""

import re
import sys
import textwrap
from pathlib import Path

from stridewise import catalog
from stridewise.checking.devices import resolve_device
from stridewise.checking.judge.verdicts import evaluate
from stridewise.explain.picture.picture import Picture
from stridewise.explain.show import display
from stridewise.learner.outcome import Outcome
from stridewise.learner.workspace.folder import Workspace
from stridewise.learner.workspace.journal import Journal
from stridewise.verdict import KINDS, NOT_ATTEMPTED, Verdict

_WIDTH = 96


class CheckFailed(AssertionError):
    """An answer failed its check. `verdict` says how."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.message)
        self.verdict = verdict

    def _render_traceback_(self) -> list[str]:
        # IPython prints these lines in place of the stack. The diagnosis is already on screen.
        return [f"CheckFailed: {self.verdict.exercise} ({self.verdict.kind.replace('_', ' ')})"]


def check(exercise_id: str, answer: object, *, device: str | None = None, seed: int = 0) -> None:
    """Show the verdict on `answer`, and raise `CheckFailed` unless it passes."""
    __tracebackhide__ = True
    task = catalog.find(exercise_id, Path.cwd())
    verdict = evaluate(task, answer, seed=seed, device=resolve_device(device))
    _print(report(verdict))
    Journal.of(Workspace.around(Path.cwd())).record(outcome_of(verdict))
    if verdict.passed:
        return
    if verdict.panels:
        display(Picture(verdict.panels))
    raise CheckFailed(verdict)


def outcome_of(verdict: Verdict, text: str = "") -> Outcome:
    mistake = "" if verdict.kind == NOT_ATTEMPTED else KINDS.get(verdict.kind, "")
    return Outcome(verdict.exercise, verdict.kind, verdict.message, text, mistake, verdict.section)


def report(verdict: Verdict, picture: str = "", get_hint: str = "") -> str:
    """The message, what the answer printed, and where to turn next."""
    parts = ["\n".join(map(_wrapped, verdict.message.splitlines()))]
    if picture:
        parts.append(picture)
    if verdict.output:
        which = "one of the inputs" if verdict.passed else "this input"
        parts.append(f"On {which} your code printed:\n{verdict.output}")
    if verdict.section:
        chapter = catalog.assignment_of(verdict.exercise)
        reread = f'Reread "{verdict.section}"' + (f" in chapter {chapter}" if chapter else "")
        get_hint = get_hint or f'take a hint("{verdict.exercise}")'
        parts.append(f"{reread}, or {get_hint}.")
    return "\n\n".join(parts)


def _wrapped(line: str) -> str:
    """Indented lines are code to paste, and a pass is one line, so those stay whole."""
    if line.startswith((" ", "✓")):
        return line
    label = re.match(r"(Expected|Got|Rule): +", line)
    indent = " " * (label.end() if label else 2)
    return textwrap.fill(line, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _print(text: str) -> None:
    # A Windows pipe may lack the tick and the cross, and that must not fail a right answer.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), flush=True)
