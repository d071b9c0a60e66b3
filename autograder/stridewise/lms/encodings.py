"""Text that does not say its encoding: a grade sheet, or the names in a download."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from stridewise.errors import StridewiseError
from stridewise.files import detect_encoding

EXAMPLES = "cp1250, cp1251, cp932 or gbk"


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    is_guess: bool = False

    @classmethod
    def of(cls, data: bytes, pages: Sequence[str], given: str | None) -> Self:
        """`given` yields to Unicode, as one option serves both a download and its sheet."""
        found = detect_encoding(data, pages)
        is_unicode = found.startswith("utf") and "\ufffd" not in data.decode(found, "replace")
        return cls(found) if is_unicode else cls(given or found, is_guess=not given)

    def doubts(self, what: str, texts: Iterable[str]) -> list[str]:
        """A warning, if the encoding was guessed and `texts` would show a wrong guess."""
        sample = next((text for text in texts if not text.isascii()), None)
        if sample is None or not self.is_guess:
            return []
        return [
            f"{what} is not in Unicode, and was read as {self.name}, which gives {sample[:60]!r}. "
            f"If that is wrong, run this command again with --encoding, such as {EXAMPLES}."
        ]


def check_encoding(name: str | None) -> None:
    try:
        "a".encode("utf-8" if name is None else name)
    except (LookupError, ValueError):
        raise StridewiseError(
            f"Unknown encoding {name!r}. Give --encoding a name such as {EXAMPLES}."
        ) from None
