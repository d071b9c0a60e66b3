"""What defines a coding exercise and a prediction."""

import ast
import builtins
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeVar

from stridewise.checking.define.draw import Draw
from stridewise.checking.define.rules import Rule

Arguments = Iterable[tuple[Any, ...]]
Difficulty = Literal["warm-up", "core", "hard", "expert"]
R = TypeVar("R", bound=Rule)


@dataclass(frozen=True)
class Mistake:
    """A wrong answer that learners really give. It must fail with this `kind`.

    When a learner's answer behaves like it, its explanation leads the feedback. If that blames a
    torch call, name it and its synonyms in `calls`: an answer that makes none is not this mistake.
    """

    name: str
    kind: str
    answer: Callable[..., Any]
    explanation: str
    calls: Sequence[str] = ()


@dataclass(frozen=True)
class Guess:
    """A wrong prediction that learners really make. The explanation keeps the right one back."""

    name: str
    answer: object
    explanation: str
    kind: ClassVar[str] = "prediction"


@dataclass(frozen=True, eq=False, kw_only=True)
class Exercise:
    """`oracle` takes the answer's arguments, with a `Grid` for each tensor."""

    id: str
    oracle: Callable[..., Any]
    cases: Callable[[Draw], Arguments]
    contract: Sequence[Rule] = ()
    points: int = 1
    difficulty: Difficulty = "core"
    # What teaches this: a section's id, such as "02_views#slicing", or else a heading to show.
    section: str = ""
    hints: Sequence[str] = ()
    mistakes: Sequence[Mistake] = ()
    type: ClassVar[str] = "code"

    @property
    def parameters(self) -> list[str]:
        return list(inspect.signature(self.oracle).parameters)

    def rule(self, kind: builtins.type[R]) -> R | None:
        return next((rule for rule in self.contract if isinstance(rule, kind)), None)


@dataclass(frozen=True, eq=False, kw_only=True)
class Prediction:
    """The right answer is whatever torch gives for `ask` after running `code`, or "raises".

    `ask` may use `sharing(a, b)`, which is "view" if both are on one storage and "copy" if not.
    """

    id: str
    code: str
    ask: str
    points: int = 1
    difficulty: Difficulty = "core"
    section: str = ""
    hints: Sequence[str] = ()
    mistakes: Sequence[Guess] = ()
    type: ClassVar[str] = "prediction"

    @property
    def parts(self) -> int:
        """How many things it asks for."""
        asked = ast.parse(self.ask.strip(), mode="eval").body
        return len(asked.elts) if isinstance(asked, ast.Tuple) else 1


Task = Exercise | Prediction
