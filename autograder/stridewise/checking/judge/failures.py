"""The one thing to say about a trial, if it failed in any way."""

from stridewise.checking.define.exercise import Exercise
from stridewise.checking.define.rules import InPlace
from stridewise.checking.judge.comparison import compare
from stridewise.checking.judge.contract import judge_rule
from stridewise.checking.judge.descriptions import blame, on_line
from stridewise.checking.judge.trial import Failure, Trial
from stridewise.verdict import KINDS

PRIORITY = {kind: rank for rank, kind in enumerate(KINDS)}


def judge_trial(exercise: Exercise, trial: Trial) -> Failure | None:
    changed = _changed_argument(exercise, trial)
    failure = compare(trial)
    # A changed argument explains wrong values or an error, not the other way round.
    if changed and (failure is None or failure.kind in ("values", "shape", "error")):
        return changed
    if failure and failure.kind == "values" and exercise.rule(InPlace) and not trial.seen.written:
        culprit, line = blame(trial.seen.steps)
        headline = f"nothing was written to `{trial.names[0]}`{f': {culprit}' if line else ''}"
        return failure._replace(headline=headline, line=line)
    if failure or trial.expected.error:
        return failure
    broken = [failure for rule in exercise.contract if (failure := judge_rule(rule, trial))]
    return min(broken, key=lambda failure: PRIORITY[failure.kind], default=None)


def _changed_argument(exercise: Exercise, trial: Trial) -> Failure | None:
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
            "would add to it. Call `requires_grad_()` on a `detach()` of it"
        )
        return Failure("untouched", headline)
    error = seen.error
    if error and error.refused_write is not None and is_read_only(error.refused_write):
        name = trial.buffer_name(error.refused_write)
        headline = f"the answer tries to write into its argument `{name}`{on_line(error.line)}"
        got = f"a write that torch refused: {error.message}"
        return Failure("untouched", headline, f"`{name}` left as it was", got, line=error.line)
    return None
