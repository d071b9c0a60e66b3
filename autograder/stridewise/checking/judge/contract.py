"""Judges a trial by each rule of a contract, once its shape, dtype, device and values are right."""

import functools

from stridewise.checking.define import rules
from stridewise.checking.define.grid import itemsize
from stridewise.checking.judge.comparison import about_part, mismatches, rounded, wrong_positions
from stridewise.checking.judge.descriptions import blame, called, nested
from stridewise.checking.judge.trial import Failure, Trial
from stridewise.formatting import counted
from stridewise.layout import Layout

_RIGHT = "the values are right, but"


@functools.singledispatch
def judge_rule(rule: rules.Rule, trial: Trial) -> Failure | None:
    """Some rules only change what is tried, and have nothing to judge."""
    return None


def _require_views(trial: Trial, kind: str, views: list[Layout | None]) -> Failure | None:
    name = trial.names[0]
    for part, (view, tensor) in enumerate(zip(views, trial.tensors, strict=True)):
        if view is None:
            raise ValueError("the oracle's result is no view of its first tensor argument")
        if view.numel == 0 or (tensor.home == 0 and tensor.layout.addresses_like(view)):
            continue
        if tensor.home == 0:
            headline = f"{_RIGHT} they come from other slots of `{name}`'s storage"
            got, line = f"a view with {tensor.layout}", None
        else:
            culprit, line = blame(trial.seen.steps)
            headline, got = f"{_RIGHT} {culprit}", "a copy, in another storage"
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
    if trial.allocated <= cap:
        return None
    total = counted(trial.allocated, "byte")
    largest, line = blame(trial.seen.steps, copies_first=False)
    headline = f"{_RIGHT} the call allocated {total}; {largest}"
    return Failure(kind, headline, f"at most {counted(cap, 'byte')}", total, line=line)


@judge_rule.register
def _view(rule: rules.View, trial: Trial) -> Failure | None:
    return _require_views(trial, rule.kind, trial.expected.views)


def lazy_views(rule: rules.Lazy, trial: Trial) -> list[Layout | None]:
    return [
        view if view and (view.is_contiguous or not rule.packed) else None
        for view in trial.expected.views
    ]


@judge_rule.register
def _lazy(rule: rules.Lazy, trial: Trial) -> Failure | None:
    views = lazy_views(rule, trial)
    if None not in views:
        return _require_views(trial, rule.kind, views)
    pairs = zip(trial.expected.grids, views, strict=True)
    return _require_at_most(trial, rule.kind, sum(g.nbytes for g, view in pairs if not view))


@judge_rule.register
def _fresh(rule: rules.Fresh, trial: Trial) -> Failure | None:
    taken: set[tuple[int, int]] = set()
    for part, tensor in enumerate(trial.tensors):
        slots = {(tensor.home, slot) for slot in tensor.layout.slots()}
        got = str(tensor.layout)
        if slots and tensor.home >= 0:
            name = trial.buffer_name(tensor.home)
            headline = f"{_RIGHT} the result lies in `{name}`'s storage: a write changes both"
            return Failure(rule.kind, headline, "a storage of its own", f"a view: {got}", part)
        if len(slots - taken) < tensor.layout.numel:
            elements = counted(tensor.layout.numel, "element")
            own = counted(len(slots - taken), "slot")
            headline = f"{_RIGHT} its {elements} share {own}: one write changes several"
            return Failure(rule.kind, headline, "a slot for each element", got, part)
        taken |= slots
    return None


@judge_rule.register
def _packed(rule: rules.Packed, trial: Trial) -> Failure | None:
    for part, tensor in enumerate(trial.tensors):
        if not tensor.layout.is_contiguous:
            wanted = Layout.packed(tensor.layout.shape).strides
            strides = f"strides {wanted}", f"strides {tensor.layout.strides}"
            return Failure(rule.kind, f"{_RIGHT} the result is not contiguous", *strides, part)
    return None


@judge_rule.register
def _compact(rule: rules.Compact, trial: Trial) -> Failure | None:
    for part, tensor in enumerate(trial.tensors):
        if tensor.storage_size != tensor.layout.numel:
            wanted, got = (
                f"a storage of {counted(slots * itemsize(tensor.dtype), 'byte')}"
                for slots in (tensor.layout.numel, tensor.storage_size)
            )
            return Failure(rule.kind, f"{_RIGHT} it keeps {got} alive", wanted, got, part)
    return None


@judge_rule.register
def _in_place(rule: rules.InPlace, trial: Trial) -> Failure | None:
    target, name = trial.case.inputs[0].layout, trial.names[0]
    (grid,), (result,) = trial.expected.grids, trial.tensors
    before, after, slots = trial.expected.contents[0], trial.contents(0), target.slots()
    values = [after[slot] for slot in slots]
    if wrong_positions(grid, values):
        headline = f"the result is right, but `{name}` itself does not hold it"
        culprit, line = blame(trial.seen.steps)
        if line:
            headline += f": {culprit}, and the write went there"
        shown = (f"{name} = {nested(grid.shape, held)}" for held in (grid.values, values))
        return Failure(rule.kind, headline, next(shown), next(shown), line=line)
    if outside := sorted(set(mismatches(before, after, exact=True)) - set(slots)):
        headline = f"`{name}` is right, but the answer also wrote outside it"
        got = f"{counted(len(outside), 'other slot')} changed, from slot {outside[0]} on"
        return Failure(rule.kind, headline, f"only the slots of `{name}` changed", got)
    if slots and not (result.home == 0 and result.layout.addresses_like(target)):
        headline = f"`{name}` is right, but the function returns another tensor"
        return Failure(rule.kind, headline, f"`{name}` itself", "a copy of it")
    return None


@judge_rule.register
def _exact(rule: rules.Exact, trial: Trial) -> Failure | None:
    if not trial.case.delicate:
        return None
    for part, (grid, tensor) in enumerate(zip(trial.expected.grids, trial.tensors, strict=True)):
        values = trial.values(tensor)
        if wrong := mismatches(grid.values, values, exact=grid.dtype == "float64"):
            return about_part(rounded(grid, values, wrong[0]), part, trial)
    return None


@judge_rule.register
def _budget(rule: rules.Budget, trial: Trial) -> Failure | None:
    cap = rule.cap(trial.expected.result, *trial.expected.arguments())
    return _require_at_most(trial, rule.kind, cap)


@judge_rule.register
def _only(rule: rules.Only, trial: Trial) -> Failure | None:
    for step in trial.seen.steps:
        for operation in step.operations:
            if not rule.allows(operation):
                headline = f"{_RIGHT} {called(step)} runs the operation `{operation}`"
                headline += ", which this exercise rules out"
                return Failure(rule.kind, headline, line=step.line)
    return None


@judge_rule.register
def _pure(rule: rules.Pure, trial: Trial) -> Failure | None:
    line = trial.seen.impure
    if line is None:
        return None
    where = f"line {line.number}" if line.number else "the answer"
    return Failure(rule.kind, f"the result is right, but {where} uses torch or NumPy", line=line)


@judge_rule.register
def _gradients(rule: rules.Gradients, trial: Trial) -> Failure | None:
    if not trial.case.gradients:
        return None
    pairs = zip(trial.expected.gradients.items(), trial.seen.gradients, strict=True)
    for (number, wanted), got in pairs:
        name, shape = trial.names[number], trial.case.inputs[number].shape
        if not mismatches(wanted, got or [0.0] * len(wanted)):
            continue
        if got is None:
            return Failure(rule.kind, f"{_RIGHT} no gradient reaches `{name}`")
        headline = f"{_RIGHT} the gradient of a weighted sum of them is wrong for `{name}`"
        return Failure(rule.kind, headline, nested(shape, wanted), nested(shape, got))
    return None
