"""Random choices that a seed fixes on every machine, in every version of Python."""

import hashlib
import itertools
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


class Dice:
    """Each roll is a hash of the seed and a counter, since `random` may change its algorithms."""

    def __init__(self, seed: str) -> None:
        self._seed = seed.encode(errors="surrogatepass")
        self._rolls = itertools.count()

    def integer(self, low: int, high: int) -> int:
        """Both ends included."""
        if high < low:
            raise ValueError(f"there is nothing to choose from between {low} and {high}")
        digest = hashlib.sha256(b"%d/%b" % (next(self._rolls), self._seed)).digest()
        return low + int.from_bytes(digest) % (high - low + 1)

    def flip(self) -> bool:
        return bool(self.integer(0, 1))

    def choice(self, options: Iterable[T]) -> T:
        return self.sample(options, 1)[0]

    def sample(self, options: Iterable[T], count: int) -> list[T]:
        """`count` of the options, none twice, in any order."""
        if isinstance(options, set | frozenset):
            raise TypeError("a set has no fixed order: pass `sorted(...)` of it")
        left = list(options)
        if len(left) < count:
            raise ValueError(f"cannot choose {count} of {len(left)} options")
        return [left.pop(self.integer(0, len(left) - 1)) for _ in range(count)]

    def shuffled(self, options: Iterable[T]) -> list[T]:
        listed = options if isinstance(options, set | frozenset) else list(options)
        return self.sample(listed, len(listed))
