"""Judges observations against the course's secret cases. Only this part of grading needs torch."""

import functools
from pathlib import Path
from typing import Any

from stridewise import catalog
from stridewise.checking.judge.plan import plan_for
from stridewise.checking.judge.verdicts import judge
from stridewise.checking.observe.observation import decode
from stridewise.errors import StridewiseError
from stridewise.execution.supervision.replies import garbled
from stridewise.verdict import Verdict

# Judging is a pure function, and a class gives the same few answers over and over.
_REMEMBERED = 512
_LARGEST_REMEMBERED = 1 << 17


class Judge:
    def __init__(self, exercises: list[str], folder: Path, seed: str) -> None:
        self._plans = {name: plan_for(catalog.find(name, folder), seed) for name in exercises}
        self._remembered = functools.lru_cache(_REMEMBERED)(self._judge)

    def cases(self) -> dict[str, Any]:
        return {name: plan.cases for name, plan in self._plans.items()}

    def section(self, exercise: str) -> str:
        return self._plans[exercise].task.section

    def verdict(self, exercise: str, observations: bytes) -> Verdict:
        is_small = len(observations) <= _LARGEST_REMEMBERED
        return (self._remembered if is_small else self._judge)(exercise, observations)

    def _judge(self, exercise: str, observations: bytes) -> Verdict:
        plan = self._plans[exercise]
        try:
            seen = decode(observations)
        except ValueError:
            seen = []
        if len(seen) != len(plan.cases):
            fault = garbled()
            return Verdict(exercise, fault.kind, fault.message)
        try:
            return judge(plan, seen)
        except Exception as error:
            # The fault may be the exercise's, so a 0 would not be safe.
            raise StridewiseError(
                f"The answer to {exercise} could not be judged ({type(error).__name__}). "
                "Look at it with `stridewise check`."
            ) from None
