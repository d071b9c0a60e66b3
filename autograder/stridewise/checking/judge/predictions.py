"""Judges a prediction without giving the right one away."""

from typing import Any

from stridewise.checking.define.exercise import Prediction
from stridewise.checking.judge import diagnoses as messages
from stridewise.checking.judge.comparison import is_stub
from stridewise.checking.judge.descriptions import described
from stridewise.checking.observe.observation import Observation
from stridewise.verdict import NOT_ATTEMPTED, PASSED, Verdict


def _same(truth: Any, guess: Any) -> bool:
    """Lists count as tuples, `(4)` as the tuple `(4,)`, and words in any case."""
    if isinstance(truth, tuple | list):
        if not isinstance(guess, tuple | list):
            return isinstance(truth, tuple) and len(truth) == 1 and _same(truth[0], guess)
        return len(truth) == len(guess) and all(map(_same, truth, guess))
    return bool(truth == (guess.strip().lower() if isinstance(guess, str) else guess))


def judge_prediction(prediction: Prediction, truth: Any, seen: Observation) -> Verdict:
    name = prediction.id
    if is_stub(seen.error):
        return Verdict(name, NOT_ATTEMPTED, messages.not_attempted(prediction))
    if seen.error is None and seen.result is None:
        advice = "It gives None: write `return` before your prediction."
        return Verdict(name, NOT_ATTEMPTED, f"○ {name}: not attempted. {advice}")
    guess = next((g for g in prediction.mistakes if _same(g.answer, seen.result)), None)
    if seen.impure:
        kind, guess = "pure", None
        text = "write your prediction as a literal, without running torch."
    elif seen.error:
        kind = "error"
        text = f"{seen.error.types[0]}: {seen.error.message}. Return a literal; words need quotes."
    elif _same(truth, seen.result):
        return Verdict(name, PASSED, f"✓ {name}: that is what torch does.", output=seen.output)
    else:
        kind = "prediction"
        advice = guess.explanation if guess else "Check each part, and the form that is asked for."
        text = f"{described(seen.result)} is not what torch does.\n{advice}"
    message = f"✗ {name}: {text}"
    mistake = guess.name if guess else None
    return Verdict(name, kind, message, mistake, prediction.section, (), seen.output)
