"""An exercise's cases for one seed, smallest first, with what is expected of each."""

import functools
import itertools
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from stridewise.checking.define import arrangements
from stridewise.checking.define.cases import Case
from stridewise.checking.define.draw import VARIANTS, Draw, Variant
from stridewise.checking.define.exercise import Exercise, Prediction, Task
from stridewise.checking.define.rules import (
    Exact,
    Gradients,
    InPlace,
    LoopsAllowed,
    Only,
    Peak,
    Pure,
    Raises,
    View,
)
from stridewise.checking.judge.expected import Expected
from stridewise.checking.observe.observation import Observation
from stridewise.recording.tensors import sharing
from stridewise.verdict import Verdict

Seed = int | str
# Gradients are found by nudging every element in turn, so only a few small cases have them.
_GRADIENT_VARIANTS = (0, 4, 5)


@dataclass(frozen=True, eq=False)
class Plan:
    """`expected` goes with the first cases. The probes follow them, and a `Peak` rule's is last."""

    task: Task
    cases: list[Case]
    expected: list[Expected]
    # What each known mistake does on each case, filled in when a failure needs explaining.
    mistakes_seen: dict[tuple[str, int], Observation] = field(default_factory=dict)
    # What a sealed exercise's `check` makes of a verdict.
    retold: Callable[[Verdict], Verdict] = lambda verdict: verdict


@functools.lru_cache(maxsize=256)
def plan_for(task: Task, seed: Seed = 0) -> Plan:
    return new_plan(task, seed)


@functools.singledispatch
def new_plan(task: Task, seed: Seed) -> Plan:
    """A sealed task brings its own. With nothing `expected`, its answer is not judged."""
    if isinstance(task, Prediction):
        case = Case((), pure=True, literal=True)
        return Plan(task, [case], [Expected(functools.partial(_truth, task), case, ())])
    cases = sorted(_draw_cases(task, seed, VARIANTS), key=_size)
    return Plan(task, cases + _probes(task) + _large_cases(task), _expected(task, cases))


def first_case_plan(task: Task, seed: Seed) -> Plan:
    """One of the cases of `plan_for`, at a small part of the cost."""
    cases = _draw_cases(task, seed, VARIANTS[:1])[:1] if isinstance(task, Exercise) else []
    if isinstance(task, Exercise) and cases:
        return Plan(task, cases, _expected(task, cases))
    whole = plan_for(task, seed)
    return Plan(task, whole.cases[:1], whole.expected[:1])


def _expected(exercise: Exercise, cases: list[Case]) -> list[Expected]:
    raises = exercise.rule(Raises)
    return [Expected(exercise.oracle, case, raises.types if raises else ()) for case in cases]


def _draw_cases(exercise: Exercise, seed: Seed, variants: Sequence[Variant]) -> list[Case]:
    cases: dict[tuple[str, ...], Case] = {}
    parameters = exercise.parameters
    pure, operations = bool(exercise.rule(Pure)), bool(exercise.rule(Only))
    for number, variant in enumerate(variants):
        draw = Draw(
            variant, number, f"{seed}/{exercise.id}/{number}", exact=bool(exercise.rule(Exact))
        )
        drawn = [
            Case(args, pure=pure, operations=operations, delicate=draw.delicate)
            for args in exercise.cases(draw)
        ]
        if exercise.rule(InPlace):
            if any(case.inputs[0].retyped for case in drawn):
                raise ValueError("the target of `InPlace` has to have its storage's dtype")
            drawn = [case for case in drawn if not case.inputs[0].layout.overlaps_itself]
        if exercise.rule(Gradients) and number in _GRADIENT_VARIANTS:
            drawn += [replace(case, gradients=True) for case in drawn[:1]]
        if draw.adds_something:
            cases.update((tuple(case.code(exercise.id, parameters)), case) for case in drawn)
    return list(cases.values())


def _size(case: Case) -> tuple[bool, bool, int]:
    """An empty tensor or a single row shows little, and long numbers read badly: those go last."""
    if not case.inputs:
        return False, False, len(repr(case.args))
    sizes = [max(spec.layout.numel, spec.buffer.template.numel()) for spec in case.inputs]
    shape = case.inputs[0].shape
    long_axes = sum(size > 1 for size in shape)
    return 0 in shape or long_axes < (2 if len(shape) > 1 else 1), case.delicate, sum(sizes)


def _probes(exercise: Exercise) -> list[Case]:
    if exercise.rule(LoopsAllowed):
        return []
    probes = _probes_in(exercise, arrangements.contiguous)
    # A loop may be the fallback for awkward strides. No loop can build a view, though.
    return (
        probes if exercise.rule(View) else probes + _probes_in(exercise, arrangements.reversed_axes)
    )


def _probes_in(exercise: Exercise, arrangement: arrangements.Arrangement) -> list[Case]:
    """The exercise's first case, then the same with each pair of its sizes enlarged."""

    def probe(*enlarged: int) -> tuple[Case, int]:
        draw = Draw(Variant(arrangement, "rising", enlarged=enlarged), 0, "probe", probe=True)
        (args,) = itertools.islice(exercise.cases(draw), 1)
        return Case(args, probe=True, baseline=not enlarged), draw.most_sizes

    baseline, sizes = probe()
    return [baseline, *(probe(-axis, -axis - 1)[0] for axis in range(1, sizes + 1, 2))]


def _large_cases(exercise: Exercise) -> list[Case]:
    rule = exercise.rule(Peak)
    if rule is None:
        return []
    arguments = rule.arguments(Draw(VARIANTS[0], 0, "peak"))
    metering = rule.metering._replace(loops=rule.tracked or bool(exercise.rule(LoopsAllowed)))
    return [Case(arguments, gradients=rule.tracked, peak=metering)]


def _truth(prediction: Prediction) -> Any:
    names = {"torch": torch, "F": torch.nn.functional, "sharing": sharing}
    try:
        exec(textwrap.dedent(prediction.code), names)
    except (RuntimeError, IndexError, ValueError):
        return "raises"
    return eval(prediction.ask, names)
