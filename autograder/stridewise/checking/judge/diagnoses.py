"""What a verdict says about a coding exercise."""

from collections.abc import Callable, Collection, Sequence

from stridewise.checking.define.cases import Case, Input
from stridewise.checking.define.exercise import Exercise, Mistake
from stridewise.checking.define.rules import Exact, InPlace, LoopsAllowed, Peak
from stridewise.checking.devices import RESTART
from stridewise.checking.judge.recognition import Likeness
from stridewise.checking.judge.trial import Failure, Trial
from stridewise.checking.observe.observation import Line, SeenPeak
from stridewise.formatting import counted
from stridewise.layout import Layout
from stridewise.verdict import Diagnosis

REPLACE_THE_STUB = "Replace `raise NotImplementedError()` with your answer."
_STANDING_RULES = {
    "untouched": "arguments are left unchanged, except for the values of an in-place target",
    "dtype": "the result has the dtype of the first tensor argument, unless the statement differs",
    "device": "the answer works on whichever device its arguments are on",
    "values": "the result has the values that the statement describes",
    "shape": "the result has the shape that the statement describes",
    "type": "the function returns what the statement describes",
    "error": "the answer handles every input that the statement admits",
}
_COPIED = (
    "A step holds its inputs beside its result, and a kernel may copy an input to other strides "
    "or another dtype. Run the lines below inside `measure()` to see what is alive at the peak."
)
_SAVED = (
    "Autograd keeps the whole storage of each tensor that it saves, as long as the graph lives."
)
_GRADIENTS = f"{_SAVED} And a gradient has the shape of the tensor that it is for."
_RAN_AGAIN = (
    "A checkpointed function did something else when it ran again. Does it read a loop's "
    "variable? By then the loop has ended, so pass that as an argument."
)
_DISTURBANCES = {
    "frozen": "an argument no longer requires a gradient afterwards, so it would stop learning",
    "grad": "the call adds to an argument's `grad`, which the next training step would apply",
    "no_grad": "the call leaves gradients switched off for whatever runs next",
}


def passed(exercise: Exercise, trials: Sequence[Trial], peak: SeenPeak | None) -> Diagnosis:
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


def looped(line: Line, few: int, many: int, known: Mistake | None) -> Diagnosis:
    advice = known.explanation if known else "Let one tensor operation cover the whole axis."
    return Diagnosis(
        f"the results are right, but line {line.number} loops in Python: it takes "
        f"{counted(few, 'step')} on a small input and {many:,} on a larger one.",
        quoted=line.text,
        rule=f"no Python loop over elements, rows or windows. {advice}",
        line=line.number,
        line_text=line.text,
    )


def peaked(
    exercise: Exercise, rule: Peak, case: Case, peak: SeenPeak, known: Mistake | None
) -> Diagnosis:
    held = counted(peak.total, "byte")
    example = case.code(exercise.id, exercise.parameters)
    if rule.metering.backward:
        example[-1] += ".sum().backward()"
    culprit = f"`{peak.operation}` allocated {peak.share:,} of them"
    note = _GRADIENTS if rule.metering.backward else _SAVED if rule.tracked else _COPIED
    return Diagnosis(
        f"the values are right, but on a large input {rule.observed(peak.total)}"
        f"{f'; {culprit}' if peak.operation else ''}.",
        explanation=known.explanation if known else "",
        remark="" if known else note,
        example=tuple(example),
        expected=f"at most {counted(rule.limit, 'byte')}",
        got=held,
        rule=f"{rule.word} ({rule.meaning})",
    )


def disturbed(exercise: Exercise, case: Case, peak: SeenPeak) -> Diagnosis | None:
    if peak.disturbed not in _DISTURBANCES:
        return None
    return Diagnosis(
        f"the values are right, but {_DISTURBANCES[peak.disturbed]}.",
        remark="`with torch.no_grad():` and `detach()` leave the caller's training as it was.",
        example=tuple(case.code(exercise.id, exercise.parameters)),
        rule=_STANDING_RULES["untouched"],
    )


def pattern(trials: Sequence[Trial], failing: Collection[int], kind: str) -> str:
    """What the failing inputs have in common, if the rest pass."""
    if len(failing) == len(trials):
        return ""
    bad = [trials[number].case.inputs for number in failing]
    good = [trial.case.inputs for n, trial in enumerate(trials) if n not in failing]

    def only_where(trait: Callable[[Layout], object]) -> bool:
        def has_it(specs: Sequence[Input]) -> bool:
            return any(trait(spec.layout) for spec in specs)

        return all(map(has_it, bad)) and not all(map(has_it, good))

    # These kinds fail on a few special inputs, whose layout is beside the point.
    if kind not in ("budget", "raises") and not all(trials[n].case.delicate for n in failing):
        if len(bad) > 1 and only_where(lambda layout: 1 in layout.shape):
            return "It fails only where an axis has size 1."
        if only_where(lambda layout: not layout.is_contiguous):
            return "It passes every contiguous input that was tried, and fails on other layouts."
        if len(bad) > 2 and only_where(lambda layout: layout.offset or not layout.is_contiguous):
            return "It passes the contiguous inputs at offset 0, and fails on other layouts."
    return f"It passes {len(good)} of {counted(len(trials), 'input')}."


def failed(
    exercise: Exercise, trial: Trial, failure: Failure, likeness: Likeness | None, pattern: str
) -> Diagnosis:
    error, example = trial.seen.error, trial.case.code(exercise.id, trial.parameters)
    rules = {rule.kind: f"{rule.word} ({rule.meaning})" for rule in exercise.contract}
    rule = (rules | _STANDING_RULES)[failure.kind]
    if failure.is_rounding:
        rule = rules.get(Exact.kind, rule)
    if error and error.in_backward and failure.kind == "error":
        example[-1] += ".sum().backward()" if len(trial.tensors) == 1 else "[0].sum().backward()"
        rule = rules["gradients"]
    if error and "CheckpointError" in error.types:
        pattern = _RAN_AGAIN
    line = failure.line or Line()
    return Diagnosis(
        failure.headline + ("" if failure.headline[-1] in ".?" else "."),
        explanation=likeness.mistake.explanation if likeness and likeness.is_close else "",
        suggestion=likeness.mistake.explanation if likeness and not likeness.is_close else "",
        remark=RESTART if error and error.stopped_device else pattern,
        example=tuple(example),
        expected=failure.expected,
        got=failure.got,
        rule=rule,
        missing_name=error.missing_name if error else "",
        line=line.number,
        line_text=line.text,
    )
