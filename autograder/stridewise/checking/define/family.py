"""A family makes problems of one kind from a seed and a level."""

import keyword
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stridewise.checking.define.dice import Dice
from stridewise.checking.define.exercise import Difficulty
from stridewise.checking.define.problem import Problem
from stridewise.errors import StridewiseError
from stridewise.formatting import counted

_DIFFICULTIES: tuple[Difficulty, ...] = ("warm-up", "core", "hard", "expert")
# So many repeats in a row mean that a family has no further variant.
_MOST_REPEATS = 500


@dataclass(frozen=True, eq=False, kw_only=True)
class Family:
    """`generate(dice, level)` takes every choice from `dice`."""

    name: str
    # Its topic, in a learner's words.
    title: str
    # Such as "02_views".
    chapter: str
    # As an exercise's: a section's id, or else a heading to show.
    section: str = ""
    type: Literal["prediction", "code"]
    generate: Callable[[Dice, int], Problem]
    # From the easiest up.
    levels: Sequence[int] = (1, 2, 3)

    def make(self, seed: int | str, level: int = 1, *, id: str | None = None) -> Problem:
        """`id` names the task and its function. It is the family's name unless given."""
        id = self.name if id is None else id
        if level not in self.levels:
            levels = ", ".join(map(str, self.levels))
            raise StridewiseError(f"`{self.name}` has no level {level!r}. Choose from: {levels}.")
        if not id.isidentifier() or keyword.iskeyword(id):
            raise StridewiseError(f"{id!r} cannot name a function. Use letters, digits and _.")
        problem = self._generated(seed, level)
        task = replace(
            problem.task,
            id=id,
            section=problem.task.section or self.section,
            difficulty=_DIFFICULTIES[min(self.levels.index(level), len(_DIFFICULTIES) - 1)],
        )
        return replace(problem, task=task, family=self.name, level=level, seed=seed)

    def variants(
        self, count: int, seed: int | str, level: int = 1, *, id: str | None = None
    ) -> list[Problem]:
        """`count` problems of which no two ask the same. Each one's `seed` makes it again."""
        found: dict[str, Problem] = {}
        number = repeats = 0
        while len(found) < count:
            problem = self.make(f"{seed}/{number}", level, id=id)
            number += 1
            repeats = 0 if found.setdefault(problem.digest, problem) is problem else repeats + 1
            if repeats == _MOST_REPEATS:
                raise StridewiseError(
                    f"`{self.name}` has only {counted(len(found), 'variant')} at level {level}, "
                    f"and {count} are needed. Choose another level, or give it more to vary."
                )
        return list(found.values())

    def _generated(self, seed: int | str, level: int) -> Problem:
        try:
            problem = self.generate(Dice(f"{self.name}/{level}/{seed}"), level)
        except Exception as error:
            raise StridewiseError(
                f"`{self.name}` could not make a problem at level {level}: "
                f"{type(error).__name__}: {error}. Mend its `generate` function."
            ) from error
        if not isinstance(problem, Problem) or problem.type != self.type:
            task = "an `Exercise`" if self.type == "code" else "a `Prediction`"
            raise StridewiseError(
                f"`{self.name}` is of type {self.type!r}, so its `generate` function has to "
                f"return a `Problem` whose task is {task}."
            )
        return problem
