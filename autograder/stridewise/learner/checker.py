"""`check`, as a notebook or a script calls it."""

import sys
from pathlib import Path

from stridewise import catalog
from stridewise.checking.devices import RESTART, is_alive, resolve_device
from stridewise.checking.judge.verdicts import evaluate
from stridewise.errors import StridewiseError
from stridewise.explain.picture.picture import Picture
from stridewise.explain.show import display
from stridewise.learner.reporting import report
from stridewise.learner.workspace.folder import Workspace
from stridewise.learner.workspace.journal import Journal
from stridewise.verdict import Verdict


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
    if not is_alive(device := resolve_device(device)):
        raise StridewiseError(
            f"An earlier error has stopped the device, so `{task.id}` was not checked. {RESTART}"
        )
    verdict = evaluate(task, answer, seed=seed, device=device)
    _print(report(verdict))
    Journal.of(Workspace.around(Path.cwd())).record(verdict)
    if verdict.passed:
        return
    if verdict.panels:
        display(Picture(verdict.panels))
    raise CheckFailed(verdict)


def _print(text: str) -> None:
    # A Windows pipe may lack the tick and the cross, and that must not fail a right answer.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), flush=True)
