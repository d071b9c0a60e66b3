"""Tells whether a failing answer behaves like one of the exercise's known mistakes."""

from typing import Any

from stridewise.checking.define.exercise import Exercise, Mistake
from stridewise.checking.judge.comparison import mismatches
from stridewise.checking.judge.plan import Plan
from stridewise.checking.judge.trial import Trial
from stridewise.checking.observe.running import observe

_CASES_COMPARED = 4
_ABOUT_ALLOCATION = ("view", "lazy", "budget", "in_place")


def recognise(
    exercise: Exercise, plan: Plan, failing: dict[int, Trial], kind: str
) -> Mistake | None:
    """A wrong explanation is worse than none, so the smallest failing cases must all match."""
    compared = list(failing.items())[:_CASES_COMPARED]
    for mistake in exercise.mistakes:
        if mistake.kind == kind and all(
            _alike(trial, _trial_of(mistake, plan, number, trial), kind)
            for number, trial in compared
        ):
            return mistake
    return None


def _trial_of(mistake: Mistake, plan: Plan, number: int, like: Trial) -> Trial:
    key = mistake.name, number
    if key not in plan.mistakes_seen:
        (plan.mistakes_seen[key],) = observe(mistake.answer, [like.case])
    return Trial(like.parameters, like.case, like.expected, plan.mistakes_seen[key])


def _alike(mine: Trial, known: Trial, kind: str) -> bool:
    if _outline(mine, kind) != _outline(known, kind):
        return False
    return kind != "values" or not any(
        mismatches(known.values(a), mine.values(b))
        for a, b in zip(known.tensors, mine.tensors, strict=True)
        if a.layout.shape in (grid.shape for grid in mine.expected.grids)
    )


def _outline(trial: Trial, kind: str) -> Any:
    """What sets one mistake of this kind apart from another, values aside."""
    seen = trial.seen
    if seen.error:
        return seen.error.types[0], seen.error.message
    outline: list[Any] = [(t.layout.shape, t.dtype) for t in trial.tensors] or [seen.result]
    if kind in _ABOUT_ALLOCATION:
        outline.append({step.name for step in seen.steps if step.allocated})
    if kind == "budget":
        outline.append(max((step.allocated for step in seen.steps), default=0))
    if kind in ("fresh", "packed", "compact"):
        outline.append([(t.home, t.storage_size, t.layout.slots()) for t in trial.tensors])
    if kind in ("in_place", "untouched"):
        outline.append(([list(entry) for entry in seen.written], list(seen.reshaped)))
    if kind == "only":
        outline.append({operation for step in seen.steps for operation in step.operations})
    if kind == "device":
        outline.append((bool(seen.off_device), [tensor.misplaced for tensor in trial.tensors]))
    return outline, bool(seen.impure), [gradient is None for gradient in seen.gradients]
