"""Judges a prediction without giving the right one away."""

import ast
from typing import Any

from stridewise.checking.define.exercise import Prediction
from stridewise.checking.judge.descriptions import described
from stridewise.checking.judge.diagnoses import REPLACE_THE_STUB
from stridewise.checking.judge.literals import WORDS, leaves, meaning
from stridewise.checking.observe.observation import Observation, Odd
from stridewise.formatting import counted
from stridewise.verdict import PASSED, Diagnosis, Verdict

_AS_SHOWN = "Write it in the form that the statement shows."


def judge_prediction(prediction: Prediction, truth: Any, seen: Observation) -> Verdict:
    name, error = prediction.id, seen.error
    if error and error.is_stub:
        return Verdict.not_attempted(name, REPLACE_THE_STUB)
    if error is None and seen.result is None:
        return Verdict.not_attempted(name, "It gives None: write `return` before your prediction.")
    truth, given, guess = meaning(truth), meaning(seen.result), None
    if seen.impure:
        kind = "pure"
        cause = "write your prediction as a literal, without running torch."
        diagnosis = Diagnosis(cause, line=seen.impure.number, line_text=seen.impure.text)
    elif error:
        kind = "error"
        cause = f"{error.types[0]}: {error.message}. Return a literal; words need quotes."
        diagnosis = Diagnosis(
            cause,
            missing_name=error.missing_name,
            line=error.line.number,
            line_text=error.line.text,
        )
    elif _same(truth, given):
        return Verdict(name, PASSED, Diagnosis("that is what torch does."), output=seen.output)
    else:
        guess = next((g for g in prediction.mistakes if _same(meaning(g.answer), given)), None)
        if not guess and (fault := _fault_of_form(prediction, truth, given)):
            kind, diagnosis = "form", Diagnosis(fault, remark=_AS_SHOWN)
        else:
            kind = "prediction"
            advice = guess.explanation if guess else "Check each part, and the form asked for."
            diagnosis = Diagnosis(f"{described(given)} is not what torch does.", remark=advice)
    mistake = guess.name if guess else None
    return Verdict(name, kind, diagnosis, mistake, prediction.section, (), seen.output)


def _same(truth: Any, given: Any) -> bool:
    """`(4)` counts as the tuple `(4,)`, and `["raises"]` as the word."""
    if not isinstance(truth, tuple):
        return bool(truth == given) or (isinstance(truth, str) and given == (truth,))
    if not isinstance(given, tuple):
        return len(truth) == 1 and not isinstance(truth[0], tuple) and _same(truth[0], given)
    return len(truth) == len(given) and all(map(_same, truth, given))


def _fault_of_form(prediction: Prediction, truth: Any, given: Any) -> str:
    """Empty if `given` is well formed. None of these may depend on whether the code raises."""
    wanted, found = leaves(truth), leaves(given)
    if wanted == found:
        return "only the form is off: your values are right, but they are grouped differently."
    for value in found:
        if _is_foreign(value, wanted):
            return f"the form is off: {described(value)} is none of the answers that are offered."
    asked = ast.parse(prediction.ask.strip(), mode="eval").body
    if isinstance(asked, ast.Tuple) and given != "raises":
        count = len(given) if isinstance(given, tuple) else 1
        if count != len(asked.elts):
            parts = counted(len(asked.elts), "part")
            return f"the form is off: the question has {parts}, and your answer has {count}."
    return ""


def _is_foreign(value: Any, wanted: list[Any]) -> bool:
    """Whether no prediction of this sort could hold `value`."""
    words = {each for each in wanted if isinstance(each, str)}
    if isinstance(value, str):
        is_yes_or_no = all(isinstance(each, bool) for each in wanted)
        return words <= WORDS and value != "raises" and (value not in WORDS or is_yes_or_no)
    if value is None:
        return None not in wanted
    only_words = len(wanted) > 1 and all(isinstance(each, str) for each in wanted)
    return isinstance(value, Odd) or (only_words and words != {"raises"})
