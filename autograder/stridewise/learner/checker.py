"""`check`, as a notebook or a script calls it."""

import re
import sys
import textwrap
from pathlib import Path

from stridewise import catalog
from stridewise.checking.devices import resolve_device
from stridewise.checking.judge import evaluate
from stridewise.checking.verdict import Verdict
from stridewise.explain.picture import Picture
from stridewise.explain.show import display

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
    if verdict.passed:
        return
    if verdict.panels:
        display(Picture(verdict.panels))
    raise CheckFailed(verdict)


def report(verdict: Verdict) -> str:
    """The message, what the answer printed, and where to turn next."""
    parts = ["\n".join(map(_wrapped, verdict.message.splitlines()))]
    if verdict.output:
        which = "one of the inputs" if verdict.passed else "this input"
        parts.append(f"On {which} your code printed:\n{verdict.output}")
    if verdict.section:
        chapter = catalog.assignment_of(verdict.exercise)
        reread = f'Reread "{verdict.section}"' + (f" in chapter {chapter}" if chapter else "")
        parts.append(f'{reread}, or take a hint("{verdict.exercise}").')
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
