"""Runs programs in a child process, so that a hang or a crash costs one exercise only."""

import contextlib
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from stridewise.digests import checker_digest
from stridewise.learner.child import Child, Fault
from stridewise.learner.outcome import Outcome
from stridewise.learner.program import Check, Program, Run

_DEFAULT_SECONDS = 10.0
_SKIPPED = "skipped line"


@dataclass
class Checked:
    """The outcomes of one file, in its order, each under a digest of all that it depends on."""

    outcomes: dict[str, Outcome] = field(default_factory=dict)
    # The statements that did not run to their end.
    notes: list[str] = field(default_factory=list)


class Runner:
    """Starts its child when one is first needed, and keeps it for the next file."""

    def __init__(self, device: str | None = None, seconds: float | None = None) -> None:
        self._device = device
        self._seconds = seconds or _DEFAULT_SECONDS
        self._child: Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def start(self) -> Child:
        """Returns at once, so that the child imports torch while the caller reads its files."""
        self._child = self._child or Child(self._device)
        return self._child

    def context(self, path: Path) -> str:
        """A digest of what, besides its own code, a file's verdicts depend on."""
        helpers = [_stamp(each) for each in sorted(path.parent.glob("*.py")) if each != path]
        device = self._device or os.environ.get("STRIDEWISE_DEVICE")
        parts = [checker_digest(), device, self._seconds, helpers]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def run(self, program: Program, known: Mapping[str, Outcome] | None = None) -> Checked:
        """Check every exercise that is neither a stub nor among the `known` outcomes."""
        context, known = self.context(program.path), known or {}
        keys = {name: context + program.fingerprint(name) for name in program.exercises}
        done = {name: known[key] for name, key in keys.items() if key in known}
        done |= {name: Outcome.not_attempted(name) for name in keys if program.is_stub(name)}
        failed: dict[Run, str] = {}
        while len(done) < len(keys):
            self._attempt(program, done, failed)
        notes = [f"{Path(run.origin).name}: {why}" for run, why in failed.items()]
        return Checked({key: done[name] for name, key in keys.items()}, notes)

    def _attempt(self, program: Program, done: dict[str, Outcome], failed: dict[Run, str]) -> None:
        """Go on until all is done or the child is lost. The next attempt skips what lost it."""
        child, total = self.start(), len(program.exercises)
        try:
            child.ask(self._seconds, "begin", str(program.path.resolve()))
        except Fault:
            # The last file's code left this child in no state to go on.
            self._stop()
            child = self.start()
            child.ask(_DEFAULT_SECONDS, "begin", str(program.path.resolve()))
        for step in program.steps:
            if len(done) == total:
                return
            try:
                if isinstance(step, Check):
                    if step.exercise not in done:
                        reply = child.ask(self._seconds, "check", step.exercise)
                        done[step.exercise] = Outcome(**reply)
                elif not failed.get(step, "").startswith(_SKIPPED):
                    where = (step.origin, step.line, sorted(step.binds))
                    if problem := child.ask(self._seconds, "run", step.text, *where):
                        failed[step] = problem
            except Fault as fault:
                self._stop()
                if isinstance(step, Check):
                    done[step.exercise] = _lost(step.exercise, fault)
                else:
                    failed[step] = f"{_SKIPPED} {step.line}, which {fault}"
                return

    def _stop(self) -> None:
        if self._child:
            self._child.stop()
        self._child = None


def _lost(exercise: str, fault: Fault) -> Outcome:
    advice = " Look for a loop that never ends." if fault.kind == "timeout" else ""
    return Outcome.failed(exercise, fault.kind, f"the answer {fault}.{advice}")


def _stamp(path: Path) -> tuple[str, int, int] | None:
    with contextlib.suppress(OSError):
        status = path.stat()
        return path.name, status.st_size, status.st_mtime_ns
    return None
