"""Judges what a kernel observed. A class's judge stays in the grader, with the secret seed."""

import functools
from pathlib import Path

from stridewise import catalog
from stridewise.checking.define.cases import Case
from stridewise.checking.judge.plan import Seed, plan_for
from stridewise.checking.judge.verdicts import judge
from stridewise.checking.observe.observation import decode
from stridewise.errors import StridewiseError
from stridewise.verdict import Diagnosis, Verdict

# Judging is a pure function, and a class gives the same few answers over and over.
_REMEMBERED = 512
_LARGEST_REMEMBERED = 1 << 17


class Judge:
    def __init__(self, folder: Path, seed: Seed) -> None:
        """`folder` is where an instructor's own exercises are."""
        self._plan = functools.cache(lambda name: plan_for(catalog.find(name, folder), seed))
        self._remembered = functools.lru_cache(_REMEMBERED)(self._judge)

    def cases(self, exercise: str) -> list[Case]:
        return self._plan(exercise).cases

    def section_id(self, exercise: str) -> str:
        return self._plan(exercise).task.section

    def verdict(self, exercise: str, observations: bytes) -> Verdict:
        is_small = len(observations) <= _LARGEST_REMEMBERED
        return (self._remembered if is_small else self._judge)(exercise, observations)

    def _judge(self, exercise: str, observations: bytes) -> Verdict:
        plan = self._plan(exercise)
        try:
            seen = decode(observations)
        except ValueError:
            seen = []
        if len(seen) != len(plan.cases):
            return Verdict(exercise, "crash", Diagnosis("the answer garbled its own check."))
        try:
            return judge(plan, seen)
        except Exception as error:
            # The fault may be the exercise's, so a 0 would not be safe.
            raise StridewiseError(
                f"The answer to {exercise} could not be judged ({type(error).__name__}). "
                "Run `stridewise verify` on the assignment."
            ) from None
