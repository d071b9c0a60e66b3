"""A plan: all of a task's cases for one seed, with the outcome that is expected on each."""

import contextlib
import functools
import itertools
import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from stridewise.checking.define import draw
from stridewise.checking.define.cases import Case, Input, gradient_weights, instances_in
from stridewise.checking.define.draw import VARIANTS, Draw, Variant
from stridewise.checking.define.exercise import Exercise, Prediction, Task
from stridewise.checking.define.grid import Grid
from stridewise.checking.define.rules import (
    Budget,
    Exact,
    Gradients,
    InPlace,
    Lazy,
    LoopsAllowed,
    Only,
    Peak,
    Pure,
    Raises,
    View,
)
from stridewise.checking.observe.observation import Observation
from stridewise.checking.verdict import Verdict
from stridewise.layout import Layout
from stridewise.recording.tensors import sharing

# The step of the finite differences that give the expected gradients.
_DIFFERENCE_STEP = 1e-5
Seed = int | str
# Gradients are checked only in these variants. Finite differences run the oracle twice for every
# element, which would be too slow on all cases. In the last of them, every size is 1.
_GRADIENT_VARIANTS = (0, 4, 5, 14)
_MOST_TRACKED_ALONE = 4
# A long case is first tried at this length. It is kept only if its arguments and its result have at
# most `_MOST_PER_POSITION` elements for each position on the axis, so that the oracle stays fast.
_TRIAL_LENGTH = 17
_MOST_PER_POSITION = 16


class Expected:
    """What a right answer does on one case, as computed by the exercise's oracle.

    If the oracle raises one of the types in `raises`, that error is the expected outcome.
    """

    def __init__(
        self, oracle: Callable[..., Any], case: Case, raises: tuple[type[Exception], ...]
    ) -> None:
        self._oracle = oracle
        self._case = case
        # The values in each buffer before the call.
        self.contents: list[list[Any]] = [buffer.template.tolist() for buffer in case.buffers]
        self.result: Any = None
        self.error: Exception | None = None
        try:
            self.result = oracle(*self.arguments())
        except raises as error:
            self.error = error
        self.grids = list(instances_in(self.result, Grid))
        for grid in self.grids:
            grid.dtype = grid.dtype or (case.inputs[0].dtype if case.inputs else "float32")
            if case.long:
                # The rounding error of a long sum follows the size of its terms, even where they
                # happen to cancel.
                grid.scale = max([1.0, *filter(math.isfinite, map(abs, grid.values))])

    def _storage_of(self, spec: Input) -> list[Any]:
        if spec.retyped:
            return spec.slots_of(spec.buffer.template).tolist()
        return self.contents[self._case.buffers.index(spec.buffer)]

    def input_values(self, number: int) -> list[Any]:
        spec = self._case.inputs[number]
        contents = self._storage_of(spec)
        return [contents[slot] for slot in spec.layout.slots()]

    def arguments(self, replaced: dict[int, list[Any]] | None = None) -> tuple[Any, ...]:
        """Return the oracle's arguments. `replaced` gives other values for inputs, by number."""
        numbers = iter(range(len(self._case.inputs)))

        def build(spec: Input) -> Grid:
            number = next(numbers)
            values = (replaced or {}).get(number) or self.input_values(number)
            grid = Grid(spec.shape, values, spec.dtype)
            grid.layout, grid.storage = spec.layout, self._case.buffers.index(spec.buffer)
            grid.storage_size = len(self._storage_of(spec))
            return grid

        return self._case.arguments(build, "cpu")

    def cap(self, rule: Budget) -> int:
        """Return the number of bytes that `rule` allows on this case."""
        return rule.cap(self.result, *self.arguments())

    @functools.cached_property
    def views(self) -> list[Layout | None]:
        """For each tensor of the result, the view of the first input that gives it, or None.

        The oracle runs again, with the address of each input element in place of its value. An
        oracle that only moves elements then returns the addresses that a view has to reach.
        """
        # Addresses start at 1, because an oracle may pad its result with 0, and that padding must
        # not be mistaken for an address.
        addresses = [slot + 1 for slot in self._case.inputs[0].layout.slots()]
        views = []
        for grid in instances_in(self._oracle(*self.arguments({0: addresses})), Grid):
            slots = [int(address) - 1 for address in grid.values]
            views.append(Layout.through(grid.shape, slots) if -1 not in slots else None)
        return views

    @functools.cached_property
    def gradients(self) -> dict[int, list[float]]:
        """The gradient of each tracked input, by its number, from central differences."""
        inputs = self._case.inputs
        return {
            number: [self._derivative(number, at) for at in range(inputs[number].layout.numel)]
            for number in self._case.tracked
        }

    def _derivative(self, number: int, position: int) -> float:
        above = self._loss(number, position, _DIFFERENCE_STEP)
        below = self._loss(number, position, -_DIFFERENCE_STEP)
        return (above - below) / (2 * _DIFFERENCE_STEP)

    def _loss(self, number: int, position: int, change: float) -> float:
        """Return the weighted sum of the result, after `change` is added to one input element."""
        values = self.input_values(number)
        values[position] += change
        total = 0.0
        for grid in instances_in(self._oracle(*self.arguments({number: values})), Grid):
            weights = gradient_weights(len(grid.values))
            total += sum(w * v for w, v in zip(weights, grid.values, strict=True))
        return total


@dataclass(frozen=True, eq=False)
class Plan:
    """The cases on which an answer runs, and what is expected of it.

    `cases` starts with the ordinary cases, smallest first, and then the long cases. `expected` has
    one entry for each of those. The probes for loops come next. The large input of a `Peak` rule,
    if any, is last.
    """

    task: Task
    cases: list[Case]
    expected: list[Expected]
    # A cache of what each known mistake does on each case, by the mistake's name and the case's
    # number. It is filled when a failure has to be explained.
    mistakes_seen: dict[tuple[str, int], Observation] = field(default_factory=dict)
    # Edits the finished verdict. A sealed exercise uses it to hide what would reveal the answer.
    edit_verdict: Callable[[Verdict], Verdict] = lambda verdict: verdict
    # Whether a clue may give the strides and offset of the expected view. In an exam it may not.
    may_name_layouts: bool = True


@functools.lru_cache(maxsize=256)
def plan_for(task: Task, seed: Seed = 0) -> Plan:
    """Return the task's plan for this seed. Plans are cached, because the oracle is slow."""
    return new_plan(task, seed)


@functools.singledispatch
def new_plan(task: Task, seed: Seed) -> Plan:
    """Build a plan. Sealed tasks register their own functions for this.

    If a plan's `expected` is empty, only the form of the answer can be judged.
    """
    if isinstance(task, Prediction):
        case = Case((), pure=True, literal=True)
        return Plan(task, [case], [Expected(functools.partial(_true_answer, task), case, ())])
    cases = sorted(_draw_cases(task, seed, VARIANTS), key=_sort_key)
    expected = _expected(task, cases)
    for case, outcome in _long_cases(task, seed):
        cases.append(case)
        expected.append(outcome)
    return Plan(task, cases + _probes(task) + _large_cases(task), expected)


def first_case_plan(task: Task, seed: Seed) -> Plan:
    """Return a plan with just one of the cases of `plan_for`, which is much faster to build."""
    cases = _draw_cases(task, seed, VARIANTS[:1])[:1] if isinstance(task, Exercise) else []
    if isinstance(task, Exercise) and cases:
        return Plan(task, cases, _expected(task, cases))
    whole = plan_for(task, seed)
    return Plan(task, whole.cases[:1], whole.expected[:1])


def _expected(exercise: Exercise, cases: list[Case]) -> list[Expected]:
    raises = exercise.rule(Raises)
    return [Expected(exercise.oracle, case, raises.types if raises else ()) for case in cases]


def _draw_cases(exercise: Exercise, seed: Seed, variants: Sequence[Variant]) -> list[Case]:
    """Draw the exercise's cases in each variant, and leave out duplicates."""
    cases: dict[tuple[str, ...], Case] = {}
    parameters = exercise.parameters
    pure, operations = bool(exercise.rule(Pure)), bool(exercise.rule(Only))
    for number, variant in enumerate(variants):
        if variant.beyond_half and any(map(exercise.rule, (View, Lazy, Pure, Exact))):
            continue  # These rules leave no room to round.
        draw = Draw(
            variant, number, f"{seed}/{exercise.id}/{number}", exact=bool(exercise.rule(Exact))
        )
        delicate = draw.delicate or variant.beyond_half
        drawn = [
            Case(args, pure=pure, operations=operations, delicate=delicate)
            for args in exercise.cases(draw)
        ]
        if variant.others:
            # Only the first case has the first tensor, and it needs a second one to differ from.
            drawn = [case for case in drawn[:1] if len(case.buffers) > 1]
        if exercise.rule(InPlace):
            if any(case.inputs[0].retyped for case in drawn):
                raise ValueError("the target of `InPlace` has to have its storage's dtype")
            drawn = [case for case in drawn if not case.inputs[0].layout.overlaps_itself]
        if exercise.rule(Gradients) and number in _GRADIENT_VARIANTS:
            tracked = [replace(case, gradients=True) for case in drawn[:1]]
            drawn += tracked
            if tracked and draw.once:
                drawn += _each_tracked_alone(tracked[0])
        if draw.adds_something:
            cases.update((tuple(case.code(exercise.id, parameters)), case) for case in drawn)
    return list(cases.values())


def _each_tracked_alone(case: Case) -> list[Case]:
    """Return a copy of a gradient case for each input, in which the other inputs are plain data."""
    return [
        replace(case, frozen=tuple(other for other in case.tracked if other != number))
        for number in case.tracked[:_MOST_TRACKED_ALONE]
    ]


def _long_cases(exercise: Exercise, seed: Seed) -> Iterator[tuple[Case, Expected]]:
    """Yield the exercise's first case with one size at a time made long, and what is expected.

    These find a count in a narrow dtype, and a loop whose later pieces are wrong. A view and a pure
    answer can have neither.
    """
    if any(map(exercise.rule, (View, Pure))):
        return

    def drawn(position: int, length: int) -> tuple[Case, Expected, int]:
        variant = Variant(draw.contiguous, "rising", long=(position, length))
        drawing = Draw(variant, 0, f"{seed}/{exercise.id}/long", probe=True)
        case = Case(next(iter(exercise.cases(drawing))), long=True)
        return case, Expected(exercise.oracle, case, ()), drawing.most_sizes

    position, sizes = 0, 1
    while position < sizes:
        # The author may never have meant the case or the oracle for such sizes. If either raises an
        # error, the exercise goes without this case.
        with contextlib.suppress(Exception):
            case, expected, sizes = drawn(position, _TRIAL_LENGTH)
            shapes = [spec.shape for spec in case.inputs] + [grid.shape for grid in expected.grids]
            if sizes and sum(map(math.prod, shapes)) <= _TRIAL_LENGTH * _MOST_PER_POSITION:
                yield drawn(position, draw.LONG_AXIS)[:2]
        position += 1


def _sort_key(case: Case) -> tuple[bool, bool, int]:
    """Order the cases so that the first one that fails is the easiest to learn from.

    Small cases come first. Cases with very long numbers come later. An empty tensor or a single row
    shows little, so those come last.
    """
    if not case.inputs:
        return False, False, len(repr(case.args))
    sizes = [max(spec.layout.numel, spec.buffer.template.numel()) for spec in case.inputs]
    shape = case.inputs[0].shape
    long_axes = sum(size > 1 for size in shape)
    shows_little = 0 in shape or long_axes < (2 if len(shape) > 1 else 1)
    return shows_little, case.delicate, sum(sizes)


def _probes(exercise: Exercise) -> list[Case]:
    """Return the cases that look for Python loops."""
    if exercise.rule(LoopsAllowed):
        return []
    probes = _probes_in(exercise, draw.contiguous)
    # An answer may loop only when its input is not contiguous, so such inputs are probed too. That
    # is not needed under `View`, because a loop cannot build a view.
    return probes if exercise.rule(View) else probes + _probes_in(exercise, draw.reversed_axes)


def _probes_in(exercise: Exercise, arrangement: draw.Arrangement) -> list[Case]:
    """Return the exercise's first case, then the same case with two sizes at a time enlarged."""

    def probe(*enlarged: int) -> tuple[Case, int]:
        draw = Draw(Variant(arrangement, "rising", enlarged=enlarged), 0, "probe", probe=True)
        (args,) = itertools.islice(exercise.cases(draw), 1)
        return Case(args, probe=True, baseline=not enlarged), draw.most_sizes

    baseline, sizes = probe()
    return [baseline, *(probe(-axis, -axis - 1)[0] for axis in range(1, sizes + 1, 2))]


def _large_cases(exercise: Exercise) -> list[Case]:
    """Return the large input of the exercise's `Peak` rule in a list, which may be empty."""
    rule = exercise.rule(Peak)
    if rule is None:
        return []
    arguments = rule.arguments(Draw(VARIANTS[0], 0, "peak"))
    metering = rule.metering._replace(loops=rule.tracked or bool(exercise.rule(LoopsAllowed)))
    return [Case(arguments, gradients=rule.tracked, peak=metering)]


def _true_answer(prediction: Prediction) -> Any:
    """Run the prediction's code in torch, and return the value that it asks for."""
    names = {"torch": torch, "F": torch.nn.functional, "sharing": sharing}
    try:
        exec(textwrap.dedent(prediction.code), names)
    except (RuntimeError, IndexError, ValueError):
        return "raises"
    return eval(prediction.ask, names)
