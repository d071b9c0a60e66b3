"""Tells quickly which of a question's variants an answer may solve."""

from collections.abc import Mapping, Sequence

from stridewise.checking.define.exercise import Task
from stridewise.checking.judge.plan import Seed, first_case_plan
from stridewise.checking.judge.verdicts import passes
from stridewise.checking.observe.observation import Observation


class Screen:
    """One case of each variant. An answer that fails that case does not solve the variant."""

    def __init__(self, tasks: Mapping[int, Task], seed: Seed) -> None:
        self._plans = {number: first_case_plan(task, seed) for number, task in tasks.items()}
        # Variants often take the same input, on which an answer then runs once.
        self.cases = list(
            {plan.cases[0].key: plan.cases[0] for plan in self._plans.values()}.values()
        )

    def passed(self, seen: Sequence[Observation]) -> list[int]:
        """The variants whose case the answer passes, from what it did on `cases`."""
        if len(seen) != len(self.cases):
            return []
        on = {case.key: each for case, each in zip(self.cases, seen, strict=True)}
        return [n for n, plan in self._plans.items() if passes(plan, on[plan.cases[0].key])]
