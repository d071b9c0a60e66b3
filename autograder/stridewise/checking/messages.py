"""The text of a verdict."""

from collections.abc import Collection, Sequence

from stridewise.checking.exercise import Exercise, Mistake, Task
from stridewise.checking.observation import Line
from stridewise.checking.rules import InPlace, LoopsAllowed
from stridewise.checking.trial import Failure, Trial
from stridewise.explain.wording import counted

_STANDING_RULES = {
    "untouched": "arguments are left unchanged",
    "dtype": "the result has the dtype of the first tensor argument, unless the statement differs",
    "device": "the answer works on whichever device its arguments are on",
    "values": "the result has the values that the statement describes",
    "shape": "the result has the shape that the statement describes",
    "type": "the function returns what the statement describes",
    "error": "the answer handles every input that the statement admits",
}


def not_attempted(task: Task) -> str:
    return f"○ {task.id}: not attempted. Replace `raise NotImplementedError()` with your answer."


def passed(exercise: Exercise, trials: Sequence[Trial]) -> str:
    checked = ["values"]
    if any(trial.expected.grids for trial in trials):
        checked += ["shape", "dtype", "device"]
    checked += [rule.word for rule in exercise.contract if rule.kind]
    if trials[0].case.inputs and not exercise.rule(InPlace):
        checked.append("arguments untouched")
    if not exercise.rule(LoopsAllowed):
        checked.append("no loop")
    return f"✓ {exercise.id}: right on {counted(len(trials), 'input')} ({', '.join(checked)})."


def looped(exercise: Exercise, line: Line, few: int, many: int, known: Mistake | None) -> str:
    advice = known.explanation if known else "Let one tensor operation cover the whole axis."
    return (
        f"✗ {exercise.id}: the results are right, but line {line.number} loops in Python: it takes "
        f"{counted(few, 'step')} on a small input and {many:,} on a larger one.\n"
        f"    {line.text}\n"
        f"Rule:     no Python loop over elements, rows or windows. {advice}"
    )


def pattern(trials: Sequence[Trial], failing: Collection[int]) -> str:
    """What the failing inputs have in common, if the rest pass."""
    if len(failing) == len(trials):
        return ""
    bad = [trials[number].case.inputs for number in failing]
    good = [trial.case.inputs for n, trial in enumerate(trials) if n not in failing]
    if all(any(not spec.layout.is_contiguous for spec in specs) for specs in bad):
        return "It passes every contiguous input, and fails only on other layouts."
    if all(any(s.layout.offset or not s.layout.is_contiguous for s in specs) for specs in bad):
        return "It passes contiguous inputs that start at offset 0, and fails on other layouts."
    if all(any(1 in spec.shape for spec in specs) for specs in bad) and any(
        all(1 not in spec.shape for spec in specs) for specs in good
    ):
        return "It fails only where an axis has size 1."
    return f"It passes {len(good)} of {counted(len(trials), 'input')}."


def failed(
    exercise: Exercise, trial: Trial, failure: Failure, mistake: Mistake | None, pattern: str
) -> str:
    headline = failure.headline + ("" if failure.headline[-1] in ".?" else ".")
    lead = [f"✗ {exercise.id}: {headline}"]
    if mistake:
        lead = [f"✗ {exercise.id}: {mistake.explanation}", f"Here {headline}"]
    lines = ["\n".join([*lead, pattern]).strip(), "", "Smallest failing input:"]
    lines += [f"    {line}" for line in trial.case.code(exercise.id, trial.parameters)]
    rules = {
        rule.kind: f"{rule.word} ({rule.meaning})" for rule in exercise.contract
    } | _STANDING_RULES
    for label, text in (
        ("Expected:", failure.expected),
        ("Got:", failure.got),
        ("Rule:", rules[failure.kind]),
    ):
        if text:
            lines.append(f"{label:10}{text}")
    return "\n".join(lines)
