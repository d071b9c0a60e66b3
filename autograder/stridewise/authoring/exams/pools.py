"""Draws the variants of one question, of which no two have the same answer."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from stridewise.checking.define.exercise import Exercise
from stridewise.checking.define.family import Family
from stridewise.checking.define.problem import Problem, function_from
from stridewise.checking.judge.plan import first_case_plan
from stridewise.checking.judge.verdicts import evaluate, passes
from stridewise.checking.observe.running import observe
from stridewise.errors import StridewiseError
from stridewise.sealed.examples import EXAMPLE_SEED

# So many draws in a row without a new variant mean that the family has no more.
_MOST_REPEATS = 200


def draw_pool(family: Family, level: int, seed: str, size: int) -> list[Problem]:
    """As many as `size`, or all that the family has at this level."""
    return list(itertools.islice(_distinct(family, level, seed), size))


def _distinct(family: Family, level: int, seed: str) -> Iterator[Problem]:
    asked: set[str] = set()
    kept: list[_Solved] = []
    repeats = 0
    for number in itertools.count():
        if (repeats := repeats + 1) > _MOST_REPEATS:
            return
        problem = family.make(f"{seed}/{number}", level)
        if problem.digest in asked:
            continue
        asked.add(problem.digest)
        new = _Solved(problem)
        # Predictions have few answers between them, such as "view", and differ by their code.
        is_code = isinstance(problem.task, Exercise)
        if not (is_code and any(new.solves(old) or old.solves(new) for old in kept)):
            kept.append(new)
            repeats = 0
            yield problem


class _Solved:
    def __init__(self, problem: Problem) -> None:
        self._task, self._seen = problem.task, dict[tuple[str, ...], Any]()
        what = f"`{problem.family}` at level {problem.level}, with the seed {problem.seed!r}"
        try:
            self._answer: Callable[..., Any] = function_from(problem.reference)
            self._first = first_case_plan(problem.task, EXAMPLE_SEED)
            verdict = evaluate(problem.task, self._answer, seed=EXAMPLE_SEED)
        except Exception as error:
            raise StridewiseError(
                f"The solution, oracle or cases of {what} raised {type(error).__name__}: {error}. "
                "Mend the family."
            ) from None
        if not verdict.passed:
            raise StridewiseError(f"The solution of {what} fails. Mend it.\n{verdict.message}")
        self._input = self._first.cases[0].key

    def solves(self, other: "_Solved") -> bool:
        if other._input not in self._seen:
            (self._seen[other._input],) = observe(self._answer, other._first.cases)
        return (
            passes(other._first, self._seen[other._input])
            and evaluate(other._task, self._answer, seed=EXAMPLE_SEED).passed
        )
