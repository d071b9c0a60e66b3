"""What a handout's set-up cell carries, so that the notebook needs no other file."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from stridewise.course.outline import Outline
from stridewise.notebooks.cells import Cell
from stridewise.notebooks.packed import pack


@dataclass(frozen=True)
class HandoutData:
    # The assignment's, without prose or data. On Colab there is no file to read them from.
    cells: Sequence[Cell]
    # Those that are in the notebook itself.
    chapters: list[str]
    # The supporting files in Base64, by relative path.
    files: dict[str, str]
    may_reveal: bool

    @classmethod
    def among(cls, unpacked: Iterable[Any]) -> list[Self]:
        return [cls(**data["handout"]) for data in unpacked if "handout" in data]

    @property
    def packed(self) -> str:
        return pack({"handout": asdict(self)})

    @property
    def outline(self) -> Outline:
        return Outline(self.cells)
