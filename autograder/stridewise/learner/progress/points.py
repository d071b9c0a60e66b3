"""How far a learner has got, from their files as saved. Only what changed is checked again."""

import collections
import contextlib
import dataclasses
import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stridewise.errors import StridewiseError
from stridewise.learner import syllabus
from stridewise.learner.outcome import Outcome, Slip
from stridewise.learner.progress.loading import load
from stridewise.learner.progress.runner import Runner
from stridewise.learner.syllabus import Assignment, Entry
from stridewise.learner.workspace.folder import Workspace, read_record, write_record
from stridewise.learner.workspace.journal import Journal

_MISTAKES_SHOWN = 3


@dataclass(frozen=True)
class Standing:
    """One assignment's outcomes, in the order of its exercises."""

    assignment: Assignment
    outcomes: list[Outcome]
    # Why a file could not be read.
    problems: list[str] = field(default_factory=list)

    @classmethod
    def blank(cls, assignment: Assignment) -> "Standing":
        return cls(assignment, [Outcome.not_attempted(name) for name in assignment.ids])

    @property
    def left(self) -> list[Entry]:
        pairs = zip(self.assignment.exercises, self.outcomes, strict=True)
        return [entry for entry, outcome in pairs if not outcome.passed]

    @property
    def points(self) -> int:
        return self.assignment.points - sum(entry.points for entry in self.left)


@dataclass(frozen=True)
class Progress:
    standings: list[Standing]
    past_slips: list[Slip] = field(default_factory=list)

    @property
    def outcomes(self) -> list[Outcome]:
        return [outcome for standing in self.standings for outcome in standing.outcomes]

    @property
    def problems(self) -> list[str]:
        return [problem for standing in self.standings for problem in standing.problems]

    @property
    def points(self) -> int:
        return sum(standing.points for standing in self.standings)

    @property
    def max_points(self) -> int:
        return sum(standing.assignment.points for standing in self.standings)

    @property
    def next(self) -> tuple[Assignment, Entry] | None:
        return next(((s.assignment, s.left[0]) for s in self.standings if s.left), None)

    @property
    def recurring(self) -> dict[str, list[Slip]]:
        """The kinds of mistake that were made in more than one exercise, commonest first."""
        ids = {outcome.exercise for outcome in self.outcomes}
        by_kind: dict[str, dict[str, Slip]] = collections.defaultdict(dict)
        for slip in (*self.past_slips, *(outcome.slip for outcome in self.outcomes)):
            if slip and slip.exercise in ids:
                by_kind[slip.mistake][slip.exercise] = slip
        ranked = sorted(by_kind.items(), key=lambda item: -len(item[1]))[:_MISTAKES_SHOWN]
        return {kind: list(slips.values()) for kind, slips in ranked if len(slips) > 1}


def survey(workspace: Workspace, runner: Runner) -> Progress:
    standings = [standing_in(workspace, each, runner) for each in syllabus.assignments()]
    return Progress(standings, Journal.of(workspace).slips())


def standing_in(workspace: Workspace, assignment: Assignment, runner: Runner) -> Standing:
    """An answer counts whether it is in the assignment's notebook or in its Python file."""
    best = {name: Outcome.not_attempted(name) for name in assignment.ids}
    notebook, script = workspace.notebook(assignment.name), workspace.script(assignment.name)
    problems = []
    if not notebook.exists():
        problems.append(f"{notebook.name} is missing. `stridewise start` puts in a new one.")
    for path in filter(Path.exists, (notebook, script)):
        outcomes, problem = _outcomes(workspace, assignment, path, runner)
        problems += [problem] if problem else []
        for outcome in outcomes:
            if outcome.exercise in best:
                rivals = best[outcome.exercise], outcome
                best[outcome.exercise] = max(rivals, key=lambda o: (o.passed, o.attempted))
    return Standing(assignment, list(best.values()), problems)


def _outcomes(
    workspace: Workspace, assignment: Assignment, path: Path, runner: Runner
) -> tuple[list[Outcome], str]:
    saved, released = path.read_bytes(), assignment.release.read_bytes()
    if saved == released:
        return [], ""
    state = hashlib.sha256(saved + released + runner.context(path).encode()).hexdigest()
    cache = workspace.state / "checked" / f"{path.name}.json"
    record = read_record(cache)
    known = _revived(record.get("outcomes", {}))
    if known and record.get("file") == {"state": state}:
        return list(known.values()), ""
    runner.start()
    try:
        program = load(path, assignment)
    except StridewiseError as error:
        unread = [Outcome.failed(name, "error", str(error)) for name in assignment.ids]
        return (unread if path.suffix == ".ipynb" else []), str(error)
    outcomes = runner.run(program, known).outcomes
    rows = {key: dataclasses.asdict(outcome) for key, outcome in outcomes.items()}
    # A workspace that cannot be written is still worth a report.
    with contextlib.suppress(OSError):
        write_record(cache, {"file": {"state": state}, "outcomes": rows})
    return list(outcomes.values()), ""


def _revived(rows: dict[str, Any]) -> dict[str, Outcome]:
    try:
        return {key: Outcome(**row) for key, row in rows.items()}
    except TypeError:
        # Another release wrote them, so they are out of date anyway.
        return {}
