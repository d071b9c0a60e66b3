"""Judges one trial: first its arguments and its result, then each rule of the contract."""

import functools

from stridewise.checking.define import rules
from stridewise.checking.define.exercise import Exercise
from stridewise.checking.define.grid import itemsize
from stridewise.checking.define.rules import InPlace
from stridewise.checking.judge.comparison import (
    about_part,
    compare,
    mismatches,
    rounding_failure,
    wrong_positions,
)
from stridewise.checking.judge.trial import Failure, Trial, blame, called, contrasted, on_line
from stridewise.checking.verdict import KINDS
from stridewise.formatting import counted
from stridewise.layout import Layout

_MOST_ALLOCATIONS_NAMED = 3
_VALUES_RIGHT_BUT = "the values are right, but"
# When several failures are found, the one whose kind has the lowest rank is reported.
PRIORITY = {kind: rank for rank, kind in enumerate(KINDS)}


def judge_trial(exercise: Exercise, trial: Trial) -> Failure | None:
    """Return the most important failure of this trial, or None if the answer passed it."""
    changed = _changed_argument(exercise, trial)
    failure = compare(trial)
    # Changing an argument can cause wrong values, a wrong shape or an error, so the change is
    # reported instead of those failures.
    if changed and (failure is None or failure.kind in ("values", "shape", "error")):
        return changed
    if failure and failure.kind == "values" and exercise.rule(InPlace) and not trial.seen.written:
        culprit, line = blame(trial.seen.steps)
        headline = f"nothing was written to `{trial.names[0]}`"
        if line:
            headline += f": {culprit}"
        return failure._replace(headline=headline, line=line)
    if trial.expected.error or trial.case.long:
        return failure
    if failure and failure.kind == "device" and trial.seen.error is None:
        # An index tensor that is left on the CPU disappears with the copy that it serves. So where
        # a view is required, the copy is what the learner has to hear about.
        view = exercise.rule(rules.View)
        return (_judge_rule(view, trial) if view else None) or failure
    if failure:
        return failure
    broken = [failure for rule in exercise.contract if (failure := _judge_rule(rule, trial))]
    return min(broken, key=lambda failure: PRIORITY[failure.kind], default=None)


def lazy_views(rule: rules.Lazy, trial: Trial) -> list[Layout | None]:
    """For each tensor of the result, return the view that `rule` requires, or None for a copy."""
    return [
        view if view and (view.is_contiguous or not rule.packed) else None
        for view in trial.expected.views
    ]


def _changed_argument(exercise: Exercise, trial: Trial) -> Failure | None:
    """Return a failure if the answer changed, or tried to change, an argument that it must not."""

    def is_read_only(buffer: int) -> bool:
        return buffer > 0 or not exercise.rule(InPlace) or trial.expected.error is not None

    seen = trial.seen
    for number in seen.reshaped:
        name, layout = trial.names[number], trial.case.inputs[number].layout
        headline = f"the answer changed the shape, strides or storage of `{name}` itself"
        wanted = f"`{name}` in its own storage, with {layout}"
        return Failure("untouched", headline, wanted, "another layout or another storage")
    for buffer, _ in seen.written:
        if is_read_only(buffer):
            return Failure("untouched", f"the answer wrote into `{trial.buffer_name(buffer)}`")
    for position in seen.edited:
        name, kind = trial.parameters[position], type(trial.case.args[position]).__name__
        return Failure("untouched", f"the answer changed the caller's {kind} `{name}`")
    for number in seen.with_grad:
        headline = (
            f"the answer left a `grad` on the caller's `{trial.names[number]}`, and a second call "
            "would add to it. Use `detach().requires_grad_()` to get a tensor of your own"
        )
        return Failure("untouched", headline)
    for number in seen.toggled:
        name, was_tracked = trial.names[number], number in trial.case.tracked
        effect = "it would stop learning" if was_tracked else "a frozen weight would start to learn"
        headline = (
            f"the answer changed `requires_grad` of the caller's `{name}`, so {effect}. Set "
            f"it on `{name}.detach()` instead, which is a tensor of your own"
        )
        states = (f"{name}.requires_grad is {state}" for state in (was_tracked, not was_tracked))
        return Failure("untouched", headline, next(states), next(states))
    error = seen.error
    if error and error.refused_write is not None and is_read_only(error.refused_write):
        name = trial.buffer_name(error.refused_write)
        headline = f"the answer tries to write into its argument `{name}`{on_line(error.line)}"
        got = f"a write that torch refused: {error.message}"
        return Failure("untouched", headline, f"`{name}` left as it was", got, line=error.line)
    return None


@functools.singledispatch
def _judge_rule(rule: rules.Rule, trial: Trial) -> Failure | None:
    """Check one rule on a trial whose result is right. Each class of rule registers a function.

    The default finds nothing. It serves rules such as `Peak` and `Raises`, which are judged
    elsewhere.
    """
    return None


def _require_views(trial: Trial, kind: str, views: list[Layout | None]) -> Failure | None:
    """Require each tensor of the result to be the given view, and nothing to be allocated."""
    name = trial.names[0]
    for part, (view, tensor) in enumerate(zip(views, trial.tensors, strict=True)):
        if view is None:
            raise ValueError("the oracle's result is not a view of its first tensor argument")
        if view.numel == 0 or (tensor.storage_number == 0 and tensor.layout.addresses_like(view)):
            continue
        if tensor.storage_number == 0:
            headline = f"{_VALUES_RIGHT_BUT} they come from other slots of `{name}`'s storage"
            got, line = f"a view with {tensor.layout}", None
        else:
            culprit, line = blame(trial.seen.steps)
            headline, got = f"{_VALUES_RIGHT_BUT} {culprit}", "a copy, in another storage"
        return about_part(
            Failure(kind, headline, f"a view of `{name}` with {view}", got, line=line), part, trial
        )
    if trial.allocated:
        culprit, line = blame(trial.seen.steps)
        headline = f"the result is the right view, but on the way {culprit}"
        got = counted(trial.allocated, "byte")
        return Failure(kind, headline, "0 bytes allocated", got, line=line)
    return None


def _require_at_most(trial: Trial, kind: str, cap: int) -> Failure | None:
    """Require the call to allocate at most `cap` bytes in total."""
    if trial.allocated <= cap:
        return None
    total = counted(trial.allocated, "byte")
    largest, line = blame(trial.seen.steps, copies_first=False)
    headline = f"{_VALUES_RIGHT_BUT} the call allocated {total}; {largest}"
    # The largest allocation may be one that is needed, so the others are named too.
    steps = sorted(trial.seen.steps, key=lambda step: -step.allocated)
    if others := [step for step in steps[1:_MOST_ALLOCATIONS_NAMED] if step.allocated]:
        listed = (f"{called(step)} ({counted(step.allocated, 'byte')})" for step in others)
        headline += f". More came from {' and '.join(listed)}"
    return Failure(kind, headline, f"at most {counted(cap, 'byte')}", total, line=line)


@_judge_rule.register
def _view(rule: rules.View, trial: Trial) -> Failure | None:
    return _require_views(trial, rule.kind, trial.expected.views)


@_judge_rule.register
def _lazy(rule: rules.Lazy, trial: Trial) -> Failure | None:
    views = lazy_views(rule, trial)
    if None not in views:
        return _require_views(trial, rule.kind, views)
    pairs = zip(trial.expected.grids, views, strict=True)
    return _require_at_most(trial, rule.kind, sum(g.nbytes for g, view in pairs if not view))


@_judge_rule.register
def _fresh(rule: rules.Fresh, trial: Trial) -> Failure | None:
    for position in trial.seen.handed_back:
        headline = (
            f"{_VALUES_RIGHT_BUT} the result has the caller's own list from "
            f"`{trial.parameters[position]}`: a write changes both"
        )
        return Failure(rule.kind, headline, "a new list", "the same list")
    taken: set[tuple[int, int]] = set()
    for part, tensor in enumerate(trial.tensors):
        slots = {(tensor.storage_number, slot) for slot in tensor.layout.slots()}
        got = str(tensor.layout)
        if slots and tensor.storage_number >= 0:
            name = trial.buffer_name(tensor.storage_number)
            headline = (
                f"{_VALUES_RIGHT_BUT} the result lies in `{name}`'s storage: a write changes both"
            )
            return Failure(rule.kind, headline, "a storage of its own", f"a view: {got}", part)
        if len(slots - taken) < tensor.layout.numel:
            elements = counted(tensor.layout.numel, "element")
            own = counted(len(slots - taken), "slot")
            headline = f"{_VALUES_RIGHT_BUT} its {elements} share {own}: one write changes several"
            return Failure(rule.kind, headline, "a slot for each element", got, part)
        taken |= slots
    return None


@_judge_rule.register
def _packed(rule: rules.Packed, trial: Trial) -> Failure | None:
    for part, tensor in enumerate(trial.tensors):
        if not tensor.layout.is_contiguous:
            wanted = Layout.row_major(tensor.layout.shape).strides
            strides = f"strides {wanted}", f"strides {tensor.layout.strides}"
            return Failure(
                rule.kind, f"{_VALUES_RIGHT_BUT} the result is not contiguous", *strides, part
            )
    return None


@_judge_rule.register
def _channels_last(rule: rules.ChannelsLast, trial: Trial) -> Failure | None:
    for part, tensor in enumerate(trial.tensors):
        shape, strides, offset = tensor.layout
        _, channels, height, width = shape
        wanted = height * width * channels, 1, width * channels, channels
        if not tensor.layout.addresses_like(Layout(shape, wanted, offset)):
            headline = f"{_VALUES_RIGHT_BUT} the result is not channels_last"
            return Failure(rule.kind, headline, f"strides {wanted}", f"strides {strides}", part)
    return None


@_judge_rule.register
def _compact(rule: rules.Compact, trial: Trial) -> Failure | None:
    for part, tensor in enumerate(trial.tensors):
        if tensor.storage_size != tensor.layout.numel:
            size = itemsize(tensor.dtype)
            wanted = f"a storage of {counted(tensor.layout.numel * size, 'byte')}"
            got = f"a storage of {counted(tensor.storage_size * size, 'byte')}"
            return Failure(
                rule.kind, f"{_VALUES_RIGHT_BUT} it keeps {got} alive", wanted, got, part
            )
    return None


@_judge_rule.register
def _in_place(rule: rules.InPlace, trial: Trial) -> Failure | None:
    target, name = trial.case.inputs[0].layout, trial.names[0]
    (grid,), (result,) = trial.expected.grids, trial.tensors
    before, after, slots = trial.expected.contents[0], trial.contents(0), target.slots()
    values = [after[slot] for slot in slots]
    if wrong := wrong_positions(grid, values):
        headline = f"the result is right, but `{name}` itself does not hold it"
        culprit, line = blame(trial.seen.steps)
        if line:
            headline += f": {culprit}, and the write went there"
        wanted, got = contrasted(grid.shape, grid.values, values, wrong[0])
        return Failure(rule.kind, headline, f"{name} = {wanted}", f"{name} = {got}", line=line)
    if outside := sorted(set(mismatches(before, after, exact=True)) - set(slots)):
        headline = f"`{name}` is right, but the answer also wrote outside it"
        got = f"{counted(len(outside), 'other slot')} changed, from slot {outside[0]} on"
        return Failure(rule.kind, headline, f"only the slots of `{name}` changed", got)
    if slots and not (result.storage_number == 0 and result.layout.addresses_like(target)):
        headline = f"`{name}` is right, but the function returns another tensor"
        return Failure(rule.kind, headline, f"`{name}` itself", "a copy of it")
    return None


@_judge_rule.register
def _exact(rule: rules.Exact, trial: Trial) -> Failure | None:
    if not trial.case.delicate:
        return None
    for part, (grid, tensor) in enumerate(zip(trial.expected.grids, trial.tensors, strict=True)):
        values = trial.values(tensor)
        if wrong := mismatches(grid.values, values, exact=grid.dtype == "float64"):
            return about_part(rounding_failure(trial, grid, values, wrong[0]), part, trial)
    return None


@_judge_rule.register
def _budget(rule: rules.Budget, trial: Trial) -> Failure | None:
    return _require_at_most(trial, rule.kind, trial.expected.cap(rule))


@_judge_rule.register
def _only(rule: rules.Only, trial: Trial) -> Failure | None:
    for step in trial.seen.steps:
        for operation in step.operations:
            if not rule.allows(operation):
                headline = f"{_VALUES_RIGHT_BUT} {called(step)} runs the operation `{operation}`"
                headline += ", which this exercise rules out"
                return Failure(rule.kind, headline, line=step.line)
    return None


@_judge_rule.register
def _pure(rule: rules.Pure, trial: Trial) -> Failure | None:
    line = trial.seen.impure
    if line is None:
        return None
    where = f"line {line.number}" if line.number else "the answer"
    return Failure(rule.kind, f"the result is right, but {where} uses torch or NumPy", line=line)


@_judge_rule.register
def _gradients(rule: rules.Gradients, trial: Trial) -> Failure | None:
    if not trial.case.gradients:
        return None
    pairs = zip(trial.expected.gradients.items(), trial.seen.gradients, strict=True)
    for (number, wanted), got in pairs:
        name, shape = trial.names[number], trial.case.inputs[number].shape
        if not (wrong := mismatches(wanted, got or [0.0] * len(wanted))):
            continue
        alone = " when no other argument requires one" if trial.case.frozen else ""
        if got is None:
            return Failure(rule.kind, f"{_VALUES_RIGHT_BUT} no gradient reaches `{name}`{alone}")
        headline = (
            f"{_VALUES_RIGHT_BUT} the gradient of a weighted sum of them is wrong for `{name}`"
        )
        return Failure(rule.kind, headline + alone, *contrasted(shape, wanted, got, wrong[0]))
    return None
