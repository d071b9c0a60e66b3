"""Tells whether a failing answer behaves like one of the exercise's known mistakes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from stridewise.checking.define.exercise import Exercise, Mistake
from stridewise.checking.judge.comparison import mismatches
from stridewise.checking.judge.failures import judge_trial
from stridewise.checking.judge.plan import Plan
from stridewise.checking.judge.trial import Failure, Trial
from stridewise.checking.observe.observation import Observation, SeenPeak
from stridewise.checking.observe.running import observe

_CASES_COMPARED = 4
_SMALL_TENSORS = 0.01
_ABOUT_ALLOCATION = ("view", "lazy", "budget", "in_place")


class Likeness(NamedTuple):
    mistake: Mistake
    # The mistake also passes wherever the answer does, so its explanation may lead.
    is_close: bool


def recognise(
    exercise: Exercise, plan: Plan, trials: Sequence[Trial], failures: dict[int, Failure], kind: str
) -> Likeness | None:
    """A wrong explanation is worse than none, so the smallest failing cases must all match."""
    compared = [n for n, failure in failures.items() if failure.kind == kind][:_CASES_COMPARED]
    called = frozenset[str]().union(*(trials[number].seen.called for number in compared))

    def known(mistake: Mistake, number: int) -> Trial:
        return replace(trials[number], seen=_seen(mistake, plan, number))

    def fails_alike(mistake: Mistake, number: int) -> bool:
        trial = known(mistake, number)
        if not _alike(trials[number], trial, kind):
            return False
        failure = judge_trial(exercise, trial)
        return failure is not None and failure.is_rounding == failures[number].is_rounding

    passing = [number for number in range(len(trials)) if number not in failures]
    distant = None
    for mistake in exercise.mistakes:
        if mistake.kind != kind or (mistake.calls and called.isdisjoint(mistake.calls)):
            continue
        if all(fails_alike(mistake, number) for number in compared):
            if not any(judge_trial(exercise, known(mistake, number)) for number in passing):
                return Likeness(mistake, is_close=True)
            distant = distant or Likeness(mistake, is_close=False)
    return distant


def recognise_peak(exercise: Exercise, plan: Plan, peak: SeenPeak) -> Mistake | None:
    """The mistake in which the same operation holds as many bytes, small tensors aside."""
    nearly = None
    for mistake in exercise.mistakes:
        known = _seen(mistake, plan, -1).peak if mistake.kind == "peak" else None
        if not known or known.operation != peak.operation:
            continue
        if known.share == peak.share:
            return mistake
        gap = max(abs(known.share - peak.share), abs(known.total - peak.total))
        if gap < peak.share * _SMALL_TENSORS:
            nearly = nearly or mistake
    return nearly


def _seen(mistake: Mistake, plan: Plan, number: int) -> Observation:
    key = mistake.name, number
    if key not in plan.mistakes_seen:
        (plan.mistakes_seen[key],) = observe(mistake.answer, [plan.cases[number]])
    return plan.mistakes_seen[key]


def _alike(mine: Trial, known: Trial, kind: str) -> bool:
    if _outline(mine, kind) != _outline(known, kind):
        return False
    return kind != "values" or not any(
        mismatches(known.values(a), mine.values(b), exact="float" not in b.dtype)
        for a, b in zip(known.tensors, mine.tensors, strict=True)
        if a.layout.shape in (grid.shape for grid in mine.expected.grids)
    )


def _outline(trial: Trial, kind: str) -> Any:
    """What sets one mistake of this kind apart from another, values aside."""
    seen = trial.seen
    if seen.error:
        # Every refused `view` has the same message, whichever tensor it was given.
        refused = [
            step.source.shape for step in seen.steps[-1:] if step.source and not step.allocated
        ]
        return seen.error.types[0], seen.error.message, refused
    outline: list[Any] = [(t.layout.shape, t.dtype) for t in trial.tensors] or [seen.result]
    if kind in _ABOUT_ALLOCATION:
        outline.append({step.name for step in seen.steps if step.allocated})
        outline.append(max((step.allocated for step in seen.steps), default=0))
    if kind in ("fresh", "packed", "compact"):
        outline.append([(t.home, t.storage_size, t.layout.slots()) for t in trial.tensors])
    if kind in ("in_place", "untouched"):
        outline.append(([list(entry) for entry in seen.written], [*seen.reshaped], [*seen.edited]))
    if kind == "only":
        outline.append({operation for step in seen.steps for operation in step.operations})
    if kind == "device":
        how = seen.off_device and seen.off_device[1], "cpu" in seen.called
        outline.append((how, [tensor.misplaced for tensor in trial.tensors]))
    return outline, bool(seen.impure), [gradient is None for gradient in seen.gradients]
