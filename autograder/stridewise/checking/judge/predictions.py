"""Judges a prediction without giving the right one away."""

from typing import Any

from stridewise.checking.define.exercise import Prediction
from stridewise.checking.judge.descriptions import described
from stridewise.checking.judge.diagnoses import REPLACE_THE_STUB
from stridewise.checking.observe.observation import Observation
from stridewise.verdict import PASSED, Diagnosis, Verdict


def _same(truth: Any, guess: Any) -> bool:
    """Lists count as tuples, `(4)` as the tuple `(4,)`, and words in any case."""
    if isinstance(truth, tuple | list):
        if not isinstance(guess, tuple | list):
            return isinstance(truth, tuple) and len(truth) == 1 and _same(truth[0], guess)
        return len(truth) == len(guess) and all(map(_same, truth, guess))
    return bool(truth == (guess.strip().lower() if isinstance(guess, str) else guess))


def judge_prediction(prediction: Prediction, truth: Any, seen: Observation) -> Verdict:
    name, error = prediction.id, seen.error
    if error and error.is_stub:
        return Verdict.not_attempted(name, REPLACE_THE_STUB)
    if error is None and seen.result is None:
        return Verdict.not_attempted(name, "It gives None: write `return` before your prediction.")
    guess = next((g for g in prediction.mistakes if _same(g.answer, seen.result)), None)
    if seen.impure:
        kind, guess = "pure", None
        diagnosis = Diagnosis("write your prediction as a literal, without running torch.")
    elif error:
        kind = "error"
        cause = f"{error.types[0]}: {error.message}. Return a literal; words need quotes."
        diagnosis = Diagnosis(cause, missing_name=error.missing_name)
    elif _same(truth, seen.result):
        return Verdict(name, PASSED, Diagnosis("that is what torch does."), output=seen.output)
    else:
        kind = "prediction"
        advice = guess.explanation if guess else "Check each part, and the form that is asked for."
        diagnosis = Diagnosis(f"{described(seen.result)} is not what torch does.", remark=advice)
    mistake = guess.name if guess else None
    return Verdict(name, kind, diagnosis, mistake, prediction.section, (), seen.output)
