"""Explains the verdict on a coding exercise.

This has three steps. `recognise` finds a known mistake that the answer behaves like. The `for_...`
functions write the diagnosis. `panels_for` describes the picture of the failing call.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from stridewise.checking.define.cases import Case
from stridewise.checking.define.exercise import Exercise, Mistake
from stridewise.checking.define.grid import Grid
from stridewise.checking.define.rules import (
    Exact,
    Gradients,
    InPlace,
    Lazy,
    LoopsAllowed,
    Peak,
    View,
)
from stridewise.checking.devices import RESTART
from stridewise.checking.judge.comparison import mismatches, wrong_positions
from stridewise.checking.judge.contract import judge_trial, lazy_views
from stridewise.checking.judge.patterns import NOTE_ON_SIZE
from stridewise.checking.judge.plan import Plan
from stridewise.checking.judge.trial import Failure, Trial, call_name, on_line
from stridewise.checking.observe.observation import (
    MOST_VALUES,
    Line,
    Observation,
    SeenPeak,
    SeenTensor,
)
from stridewise.checking.observe.running import observe
from stridewise.checking.verdict import Diagnosis
from stridewise.explain.picture.panel import Panel
from stridewise.formatting import counted
from stridewise.layout import Layout, indices

# An answer is compared with a known mistake on this many of its smallest failing cases.
_CASES_COMPARED = 4
# Two peaks match if they differ by less than this fraction, which allows for small tensors.
_PEAK_TOLERANCE = 0.01
_ABOUT_ALLOCATION = ("view", "lazy", "budget", "in_place")
# A picture would not help to explain these kinds of failure.
_NOT_DRAWN = ("raises", "dtype", "device", "only", "pure", "gradients", "budget")
REPLACE_THE_STUB = "Replace `raise NotImplementedError()` with your answer."
# The rules that hold in every exercise, by the kind of failure that breaks them.
_GENERAL_RULES = {
    "untouched": "arguments are left unchanged, except for the values of an in-place target",
    "dtype": "the result has the first tensor argument's dtype, unless the statement names another",
    "device": "the answer works on whichever device its arguments are on",
    "values": "the result has the values that the statement describes",
    "shape": "the result has the shape that the statement describes",
    "type": "the function returns what the statement describes",
    "error": "the answer handles every input that the statement allows",
}
_NOT_ROUNDED = "a float64 result is computed in float64, with no step that rounds to float32"
_NOTE_ON_COPIES = (
    "An operation's inputs and its result are alive at the same time, and a kernel may also copy "
    "an input to other strides or another dtype. Run the lines below inside `measure()` to see "
    "what is alive at the peak."
)
_NOTE_ON_SAVED = (
    "Autograd keeps the whole storage of each tensor that it saves, as long as the graph lives."
)
_NOTE_ON_GRADIENTS = f"{_NOTE_ON_SAVED} Also, each gradient has the shape of its tensor."
_NOTE_ON_CHECKPOINTS = (
    "A checkpointed function made different calls when it ran again in the backward pass. Does it "
    "read a loop's variable? By then the loop has ended, so pass the variable as an argument."
)
_MOST_OTHER_HOLDERS = 3
# The calls that a learner writes, for each operation that the profiler lists under another name.
_WRITTEN_AS = {
    "to": ("float", "double", "half", "bfloat16", "long", "int", "short", "char", "byte", "bool"),
    "index": ("indexing",),
    "pow": ("__pow__",),
    "rsub": ("__rsub__",),
    "cross_entropy_loss": ("cross_entropy",),
    "nll_loss_nd": ("nll_loss",),
    "im2col": ("unfold",),
    "col2im": ("fold",),
}
_SIDE_EFFECTS = {
    "frozen": "an argument no longer requires a gradient afterwards, so it would stop learning",
    "grad": "the call adds to an argument's `grad`, which the next training step would apply",
    "no_grad": "the call leaves gradients switched off for whatever runs next",
}


class MistakeMatch(NamedTuple):
    """A known mistake that fails in the same way as the answer."""

    mistake: Mistake
    # Whether the mistake also passes every case that the answer passes. If so, the feedback starts
    # with its explanation. If not, the explanation is offered only as a possible reason.
    is_close: bool


def recognise(
    exercise: Exercise, plan: Plan, trials: Sequence[Trial], failures: dict[int, Failure], kind: str
) -> MistakeMatch | None:
    """Return the known mistake that the answer behaves like, if there is one.

    A wrong explanation is worse than none. So the mistake has to fail in the same way as the answer
    on each of the smallest cases that have this `kind` of failure. If it also fails where the
    answer passes, it has to agree with the answer on every case with that failure.
    """
    failing = [n for n, failure in failures.items() if failure.kind == kind]
    compared = failing[:_CASES_COMPARED]
    called = frozenset[str]().union(*(trials[number].seen.called for number in compared))

    def known(mistake: Mistake, number: int) -> Trial:
        return replace(trials[number], seen=_observe_mistake(mistake, plan, number))

    def fails_alike(mistake: Mistake, number: int) -> bool:
        trial = known(mistake, number)
        if not _behave_alike(trials[number], trial, kind):
            return False
        failure = judge_trial(exercise, trial)
        return failure is not None and failure.is_rounding == failures[number].is_rounding

    passing = [number for number in range(len(trials)) if number not in failures]
    possible = None
    for mistake in exercise.mistakes:
        if mistake.kind != kind or (mistake.calls and called.isdisjoint(mistake.calls)):
            continue
        if all(fails_alike(mistake, number) for number in compared):
            if not any(judge_trial(exercise, known(mistake, number)) for number in passing):
                return MistakeMatch(mistake, is_close=True)
            if not possible and all(fails_alike(mistake, n) for n in failing[_CASES_COMPARED:]):
                possible = MistakeMatch(mistake, is_close=False)
    return possible


def recognise_peak(exercise: Exercise, plan: Plan, peak: SeenPeak) -> Mistake | None:
    """Return the known mistake in which the same operation holds about as many bytes."""
    nearly = None
    for mistake in exercise.mistakes:
        known = _observe_mistake(mistake, plan, -1).peak if mistake.kind == "peak" else None
        if not known or known.operation != peak.operation:
            continue
        if known.share == peak.share:
            return mistake
        gap = max(abs(known.share - peak.share), abs(known.total - peak.total))
        if gap < peak.share * _PEAK_TOLERANCE:
            nearly = nearly or mistake
    return nearly


def _observe_mistake(mistake: Mistake, plan: Plan, number: int) -> Observation:
    """Run a known mistake on one of the plan's cases. The plan caches the observation."""
    key = mistake.name, number
    if key not in plan.mistakes_seen:
        (plan.mistakes_seen[key],) = observe(mistake.answer, [plan.cases[number]])
    return plan.mistakes_seen[key]


def _behave_alike(mine: Trial, known: Trial, kind: str) -> bool:
    """Whether the learner's answer and a known mistake did the same thing on one case."""
    if _signature(mine, kind) != _signature(known, kind):
        return False
    if kind != "values" or not mine.expected.grids:
        return True
    return not any(
        mismatches(known.values(a), mine.values(b), exact="float" not in b.dtype)
        for a, b in zip(known.tensors, mine.tensors, strict=True)
        if a.layout.shape in (grid.shape for grid in mine.expected.grids)
    )


def _rounded(result: Any) -> Any:
    """Return a Python result in a form that ignores rounding errors, and in which NaN is NaN."""
    if isinstance(result, tuple):
        return tuple(map(_rounded, result))
    return f"{result:.6g}" if isinstance(result, float) and not result.is_integer() else result


def _signature(trial: Trial, kind: str) -> Any:
    """Return the facts, other than values, that tell apart two failures of this kind."""
    seen = trial.seen
    if seen.error:
        # Every `view` that fails has the same message, so the shape of its input is compared too.
        refused = [
            step.source.shape for step in seen.steps[-1:] if step.source and not step.allocated
        ]
        return seen.error.types[0], seen.error.message, refused
    shapes = [(t.layout.shape, t.dtype) for t in trial.tensors]
    signature: list[Any] = shapes or [_rounded(seen.result)]
    if kind == "values" and not trial.expected.grids:
        signature = [_rounded(trial.plain_result)]  # A 0-dim tensor counts as its number.
    if kind == "values" and not seen.written and _returns_an_argument(trial):
        # A write can be lost in a copy, or can go to an empty slice. Only the first allocates.
        signature.append(bool(trial.allocated))
    if kind in _ABOUT_ALLOCATION:
        signature.append({step.name for step in seen.steps if step.allocated})
        signature.append(max((step.allocated for step in seen.steps), default=0))
    if kind in ("fresh", "packed", "compact"):
        signature.append(
            [(t.storage_number, t.storage_size, t.layout.slots()) for t in trial.tensors]
        )
    if kind in ("in_place", "untouched"):
        signature.append(
            (
                [list(entry) for entry in seen.written],
                [*seen.reshaped],
                [*seen.edited],
                [*seen.toggled],
            )
        )
    if kind == "only":
        signature.append({operation for step in seen.steps for operation in step.operations})
    if kind == "device":
        how = seen.off_device and seen.off_device[1], "cpu" in seen.called
        signature.append((how, [tensor.misplaced for tensor in trial.tensors]))
    return signature, bool(seen.impure), [gradient is None for gradient in seen.gradients]


def _returns_an_argument(trial: Trial) -> bool:
    given = [spec.layout for spec in trial.case.inputs[:1]]
    return [tensor.layout for tensor in trial.tensors if tensor.storage_number == 0] == given


def for_pass(exercise: Exercise, trials: Sequence[Trial], peak: SeenPeak | None) -> Diagnosis:
    """Describe a pass, with a list of what was checked."""
    checked = ["values"]
    if any(trial.expected.grids for trial in trials):
        checked += ["shape", "dtype", "device"]
    checked += [
        rule.word for rule in exercise.contract if rule.kind and (peak or rule.kind != Peak.kind)
    ]
    if (trials[0].case.inputs or trials[0].case.mutable_arguments) and not exercise.rule(InPlace):
        checked.append("arguments untouched")
    if not exercise.rule(LoopsAllowed):
        checked.append("no loop")
    return Diagnosis(f"right on {counted(len(trials), 'input')} ({', '.join(checked)}).")


def for_loop(line: Line, few: int, many: int, known: Mistake | None) -> Diagnosis:
    """Describe a line that ran `few` times on a small input and `many` times on a larger one."""
    advice = known.explanation if known else "Let one tensor operation cover the whole axis."
    return Diagnosis(
        f"the results are right, but line {line.number} loops in Python: it takes "
        f"{counted(few, 'step')} on a small input and {many:,} on a larger one.",
        quoted=line.text,
        rule=f"no Python loop over elements, rows or windows. {advice}",
        line=line.number,
        line_text=line.text,
    )


def for_peak(
    exercise: Exercise,
    rule: Peak,
    case: Case,
    peak: SeenPeak,
    known: Mistake | None,
    trials: Sequence[Trial],
) -> Diagnosis:
    """Describe an answer that holds more memory than its `Peak` rule allows."""
    held = counted(peak.total, "byte")
    example = case.code(exercise.id, exercise.parameters)
    if rule.metering.backward:
        example[-1] += ".sum().backward()"
        note = _NOTE_ON_GRADIENTS
    elif rule.tracked:
        note = _NOTE_ON_SAVED
    else:
        note = _NOTE_ON_COPIES
    culprit, line = _holders(peak, trials)
    return Diagnosis(
        f"the values are right, but on a large input {rule.observed(peak.total)}{culprit}.",
        explanation=known.explanation if known else "",
        remark="" if known else note,
        example=tuple(example),
        expected=f"at most {counted(rule.limit, 'byte')}",
        got=held,
        rule=f"{rule.word} ({rule.meaning})",
        line=line.number,
        line_text=line.text,
    )


def _holders(peak: SeenPeak, trials: Sequence[Trial]) -> tuple[str, Line]:
    """Name the calls whose memory is alive at the peak, and return the line of the largest.

    All large ones are named, because the largest may be one that every right answer makes too.
    """
    if not peak.operation:
        return "", Line()

    def named(operation: str) -> str:
        call, line = _as_written(operation, trials)
        return call + on_line(line)

    largest, line = _as_written(peak.operation, trials)
    phrase = f"; {largest}{on_line(line)} allocated {peak.share:,} of them"
    others = [
        f"{named(name)} {size:,}"
        for name, size in peak.others[:_MOST_OTHER_HOLDERS]
        if name and size * 10 >= peak.total
    ]
    return ", ".join([phrase, *others[:-1], *(f"and {last}" for last in others[-1:])]), line


def _as_written(operation: str, trials: Sequence[Trial]) -> tuple[str, Line]:
    """Name an operation that the profiler saw as the learner wrote it, with its line if known."""
    names = (operation, *_WRITTEN_AS.get(operation, ()))
    steps = [step for trial in trials for step in trial.seen.steps if step.name in names]
    steps = [step for step in steps if step.allocated] or steps
    written = sorted({step.name for step in steps}) or [operation]
    lines = {step.line for step in steps}
    listed = " or ".join(map(call_name, written))
    return listed, lines.pop() if len(lines) == 1 else Line()


def for_large_result(exercise: Exercise, case: Case, failure: Failure) -> Diagnosis:
    """Describe an answer that is right on the small inputs, and wrong on the large one."""
    example = case.code(exercise.id, exercise.parameters)
    if case.peak and case.peak.backward:
        example[-1] += ".sum().backward()"
    return Diagnosis(
        f"the small inputs pass, but on a large input {failure.headline}.",
        remark=NOTE_ON_SIZE,
        example=tuple(example),
        expected=failure.expected,
        got=failure.got,
        rule=_GENERAL_RULES.get(failure.kind, f"{Gradients.word} ({Gradients.meaning})"),
    )


def for_side_effect(exercise: Exercise, case: Case, peak: SeenPeak) -> Diagnosis | None:
    """Describe how the answer would break the caller's training. Return None if it would not."""
    if peak.side_effect not in _SIDE_EFFECTS:
        return None
    return Diagnosis(
        f"the values are right, but {_SIDE_EFFECTS[peak.side_effect]}.",
        remark="`with torch.no_grad():` and `detach()` leave the caller's training as it was.",
        example=tuple(case.code(exercise.id, exercise.parameters)),
        rule=_GENERAL_RULES["untouched"],
    )


def for_failure(
    exercise: Exercise, trial: Trial, failure: Failure, match: MistakeMatch | None, pattern: str
) -> Diagnosis:
    """Describe the failure of one trial. `pattern` holds the clues to its cause."""
    error, example = trial.seen.error, trial.case.code(exercise.id, trial.parameters)
    rules = {rule.kind: f"{rule.word} ({rule.meaning})" for rule in exercise.contract}
    rule = (rules | _GENERAL_RULES)[failure.kind]
    if failure.is_rounding:
        rule = rules.get(Exact.kind, _NOT_ROUNDED)
    if error and error.in_backward and failure.kind == "error":
        example[-1] += ".sum().backward()" if len(trial.tensors) == 1 else "[0].sum().backward()"
        rule = rules["gradients"]
    if error and "CheckpointError" in error.types:
        pattern = _NOTE_ON_CHECKPOINTS
    line = failure.line or Line()
    return Diagnosis(
        failure.headline + ("" if failure.headline[-1] in ".?" else "."),
        explanation=match.mistake.explanation if match and match.is_close else "",
        suggestion=match.mistake.explanation if match and not match.is_close else "",
        remark=RESTART if error and error.stopped_device else pattern,
        example=tuple(example),
        expected=failure.expected,
        got=failure.got,
        rule=rule,
        missing_name=error.missing_name if error else "",
        line=line.number,
        line_text=line.text,
    )


def panels_for(exercise: Exercise, trial: Trial, failure: Failure) -> list[Panel]:
    """Return the picture of a failure: the input, the expected result and the answer's result.

    The list is empty if a picture would not help.
    """
    if (
        failure.kind in _NOT_DRAWN
        or failure.is_rounding
        or trial.case.long
        or not trial.case.inputs
        or not trial.expected.grids
    ):
        return []
    seen = trial.seen
    is_refused_write = seen.error and failure.kind == "untouched"
    if seen.edited or seen.with_grad or seen.toggled or is_refused_write:
        return []  # No tensor has changed, so there is nothing to show.
    if any(spec.retyped for spec in trial.case.inputs):
        return []  # A picture cannot show one storage with slots of two sizes.
    spec, name = trial.case.inputs[0], trial.names[0]
    grid = trial.expected.grids[failure.part]
    before = trial.expected.contents[0]
    if exercise.rule(InPlace) or failure.kind == "untouched":
        return _before_and_after(exercise, trial, grid)
    panels = [Panel(name, spec.layout, spec.buffer.dtype, before, 0, len(before))]
    view = _expected_view(exercise, trial, failure.part)
    if view:
        panels.append(Panel("expected", view, spec.buffer.dtype, before, 0, len(before)))
    else:
        panels.append(_values_panel("expected", grid))
    if failure.part < len(trial.tensors):
        panels.append(_result_panel(trial, trial.tensors[failure.part], grid))
    return panels


def _expected_view(exercise: Exercise, trial: Trial, part: int) -> Layout | None:
    """Return the view that the contract requires for this tensor of the result, if any."""
    if lazy := exercise.rule(Lazy):
        return lazy_views(lazy, trial)[part]
    return trial.expected.views[part] if exercise.rule(View) else None


def _values_panel(name: str, grid: Grid) -> Panel:
    """Return a panel that shows a grid's values, without a storage."""
    return Panel(name, Layout.row_major(grid.shape), str(grid.dtype), grid.values, None, 0)


def _wrong_indices(grid: Grid, values: list[Any]) -> frozenset[tuple[int, ...]]:
    everywhere = list(indices(grid.shape))
    return frozenset(everywhere[position] for position in wrong_positions(grid, values))


def _result_panel(trial: Trial, tensor: SeenTensor, grid: Grid) -> Panel:
    """Return the panel of a tensor that the answer returned, with its wrong elements flagged."""
    layout = tensor.layout
    values = trial.values(tensor) if layout.numel <= MOST_VALUES else []
    by_slot: Any = dict(zip(layout.slots(), values, strict=False)) if values else {}
    if tensor.storage_number >= 0 and tensor.values is None:
        by_slot = trial.contents(tensor.storage_number)
    wrong = _wrong_indices(grid, values) if layout.shape == grid.shape else frozenset()
    return Panel(
        "yours", layout, tensor.dtype, by_slot, tensor.storage_number, tensor.storage_size, wrong
    )


def _before_and_after(exercise: Exercise, trial: Trial, grid: Grid) -> list[Panel]:
    """Return panels of an argument before the call, as it should be after it, and as it is."""
    in_place = exercise.rule(InPlace)
    buffer = 0 if in_place or not trial.seen.written else trial.seen.written[0][0]
    name = trial.buffer_name(buffer)
    spec = trial.case.inputs[trial.names.index(name)]
    before, after = trial.expected.contents[buffer], trial.contents(buffer)
    slots, dtype = spec.layout.slots(), spec.buffer.dtype
    wanted = grid if in_place else Grid(spec.shape, [before[slot] for slot in slots], dtype)
    wrong = _wrong_indices(wanted, [after[slot] for slot in slots])
    return [
        Panel(f"{name} before", spec.layout, dtype, before, None, 0),
        _values_panel("expected", wanted),
        Panel(f"{name} after", spec.layout, dtype, after, buffer, len(after), wrong),
    ]
