"""How the class did on each variant of an exam's question, and whether one proved harder."""

import functools
import math
from dataclasses import dataclass, field

from stridewise.grading.exams.asked import Asked

_SIGNIFICANT = 0.05


@dataclass
class VariantTally:
    asked: Asked
    # Whether each student who had it got it right.
    results: dict[str, bool] = field(default_factory=dict)

    @property
    def right(self) -> int:
        return sum(self.results.values())


@dataclass
class VariantComparison:
    """Variants are dealt at random, so Fisher's exact test is fair whoever happened to get one."""

    family: str
    tallies: dict[int, VariantTally] = field(default_factory=dict)

    def add(self, student: str, asked: Asked, is_right: bool) -> None:
        self.tallies.setdefault(asked.variant, VariantTally(asked)).results[student] = is_right

    @functools.cached_property
    def size(self) -> int:
        return sum(len(tally.results) for tally in self.tallies.values())

    @functools.cached_property
    def right(self) -> int:
        return sum(tally.right for tally in self.tallies.values())

    def _at_most(self, right: int, drawn: int) -> float:
        """The chance that no more than `right` of `drawn` students of the class got it right."""
        wrong = self.size - self.right
        ways = sum(math.comb(self.right, n) * math.comb(wrong, drawn - n) for n in range(right + 1))
        return ways / math.comb(self.size, drawn)

    @property
    def weakest(self) -> VariantTally:
        return min(self.tallies.values(), key=lambda t: self._at_most(t.right, len(t.results)))

    def _chance(self, right: int, drawn: int) -> float:
        """At most how often luck alone makes some variant look as hard as such a result does."""
        seen = self._at_most(right, drawn) * (1 + 1e-9)
        sizes = (len(each.results) for each in self.tallies.values())
        tails = ((self._at_most(n, size) for n in range(size + 1)) for size in sizes)
        return sum(max((p for p in tail if p <= seen), default=0.0) for tail in tails)

    @functools.cached_property
    def harder(self) -> list[int]:
        chances = {n: self._chance(t.right, len(t.results)) for n, t in self.tallies.items()}
        return sorted(n for n, chance in chances.items() if chance < _SIGNIFICANT)

    @property
    def can_tell(self) -> bool:
        """Whether a variant would be called harder if it had the worst result that is possible."""
        drawn = max(len(tally.results) for tally in self.tallies.values())
        return self._chance(max(0, drawn - (self.size - self.right)), drawn) < _SIGNIFICANT
