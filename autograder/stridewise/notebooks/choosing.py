"""Which of a submission's versions of a notebook is the student's own work."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import PurePosixPath

from nbformat import NotebookNode

from stridewise.errors import StridewiseError
from stridewise.notebooks import cells
from stridewise.notebooks.markers import solutions_in
from stridewise.notebooks.rebuild import answers_in

# What Canvas or a browser adds to the name of a second upload: "-1", a UUID or " (1)".
COPY_MARKS = r"-\d+|-[0-9a-f-]{36}| ?\(\d+\)"
_MODEL_NAME = re.compile(r"solution|(?<![a-z])(answers|key|model|sols?|solns?|solved)(?![a-z])")


class Naming(IntEnum):
    """How close a file's name is to the assignment's."""

    EXACT = 0
    IN_A_FOLDER = 1
    COPY = 2
    OTHER = 3


@dataclass(frozen=True, eq=False)
class Candidate:
    """A file that may be a version of `template`, which is handed out as `expected`."""

    name: str
    notebook: NotebookNode
    notes: list[str]
    is_script: bool
    template: NotebookNode
    expected: str

    @cached_property
    def answers(self) -> dict[str, str]:
        return answers_in(self.template, self.notebook)

    @property
    def naming(self) -> Naming:
        name = PurePosixPath(self.name).name
        if name == self.expected:
            return Naming.EXACT if name == self.name else Naming.IN_A_FOLDER
        copy = rf"(copy of )?{re.escape(self._stem)}({COPY_MARKS}|[- ]+copy ?\d*)*(\.\w+)*"
        return Naming.COPY if re.fullmatch(copy, name, re.IGNORECASE) else Naming.OTHER

    @property
    def may_be_model_answers(self) -> bool:
        if self.naming == Naming.EXACT:
            return False
        # A student's notebook comes from the release, which has checksums and no markers.
        saved = self.notebook.cells
        has_markers = any(solutions_in(cell["source"]) for cell in saved)
        is_source = has_markers and not any(map(cells.has_checksum, saved))
        return is_source or bool(_MODEL_NAME.search(self.name.lower().replace(self._stem, "")))

    @property
    def _stem(self) -> str:
        return self.expected.removesuffix(".ipynb").lower()


def choose(files: list[Candidate], unreadable: Sequence[str]) -> Candidate:
    """The work under the closest name. Under equal names, the file that has all the others'."""
    if len(files) == 1 and not unreadable:
        return files[0]
    worked = [file for file in files if file.answers] or files
    naming = min(file.naming for file in worked)
    rivals = [file for file in worked if file.naming == naming]
    chosen = max(rivals, key=lambda file: len(file.answers))
    if not all(_supersedes(chosen, file) for file in rivals):
        raise _unclear(f"{' and '.join(file.name for file in rivals)} hold different answers")
    others = [*(file.name for file in files if file.answers != chosen.answers), *unreadable]
    if others and chosen.answers and chosen.may_be_model_answers:
        raise _unclear(f"{chosen.name} may be the course's solutions, and lies beside {others[0]}")
    return chosen


def _supersedes(file: Candidate, other: Candidate) -> bool:
    # Of two copies under the assignment's name, the one that attempts more is the later.
    if file.naming == Naming.COPY and other.answers.keys() < file.answers.keys():
        return True
    return other.answers.items() <= file.answers.items()


def _unclear(cause: str) -> StridewiseError:
    return StridewiseError(
        f"{cause}, so it is unclear which to grade. "
        "Keep one of them in the submission and grade again."
    )
