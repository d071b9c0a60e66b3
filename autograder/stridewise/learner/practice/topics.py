"""How firm a topic is. `progress` reads this, so it needs no torch."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

# Two more right answers than wrong ones make a level.
_PER_LEVEL = 2
_DAY = 24 * 60 * 60


@dataclass(frozen=True)
class Topic:
    """What a learner has made of one family of problems."""

    title: str
    chapter: str
    levels: int
    # One up for a right answer and one down for a wrong one, between 0 and `top`.
    rung: int = 0
    right: int = 0
    wrong: int = 0
    was_wrong: bool = False
    # When it was last answered or skipped, as `time.time()` gives it.
    seen: float = 0.0

    @classmethod
    def is_sound(cls, data: Any) -> bool:
        kinds = {each.name: each.type for each in fields(cls)}
        is_typed = isinstance(data, dict) and {k: type(v) for k, v in data.items()} == kinds
        return is_typed and 0 <= data["rung"] <= cls(**data).top > 0

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def top(self) -> int:
        return _PER_LEVEL * self.levels

    @property
    def level(self) -> int:
        """Counted from 1."""
        return min(self.rung // _PER_LEVEL + 1, self.levels)

    @property
    def firmness(self) -> str:
        if self.was_wrong:
            return "shaky"
        return "firm" if self.rung == self.top else "growing" if self.rung else "new"

    def after(self, is_right: bool | None, now: float) -> Self:
        """None is a skipped problem, which says nothing about the learner."""
        if is_right is None:
            return replace(self, seen=now)
        return replace(
            self,
            rung=max(0, min(self.top, self.rung + (1 if is_right else -1))),
            right=self.right + is_right,
            wrong=self.wrong + (not is_right),
            was_wrong=not is_right,
            seen=now,
        )

    def need(self, now: float) -> float:
        """From 1 for a firm topic of today, to 18 for one that went wrong two weeks ago."""
        weeks = max(0, now - self.seen) / (7 * _DAY)
        return (6 if self.was_wrong else 2 - self.rung / self.top) * (1 + min(weeks, 2))
