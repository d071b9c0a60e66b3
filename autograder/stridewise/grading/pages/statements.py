"""What each question of a released notebook asks: the cells that lead up to it."""

import base64
import mimetypes
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from stridewise.course.exam import QUESTION_SUFFIX
from stridewise.course.outline import Outline
from stridewise.notebooks import cells
from stridewise.notebooks.cells import Cell
from stridewise.notebooks.packed import packed_in

_HEADING = re.compile(r"\s*##? ")
_ADDRESS = re.compile(r"\]\(([^\s)]+)")
_LARGEST_PICTURE = 2 << 20


class Given(NamedTuple):
    """A cell of a statement, with a data URL for each address of a picture that came with it."""

    text: str
    is_code: bool = False
    pictures: tuple[tuple[str, str], ...] = ()


def statements(outline: Outline, folder: Path) -> dict[str, list[Given]]:
    """By the title of the question. `folder` is the release, which the students already have."""
    titles = {name: q.title for q in outline.questions for name in q.answers + q.graded}
    found: dict[str, list[Given]] = {}
    above: list[Cell] = []
    for cell in outline.cells:
        title = titles.get(cells.grade_id(cell))
        if title is None or cells.is_task(cell):
            above += [cell] if _is_for_reading(cell) else []
        if title is not None:
            own = above if title in found else _from_opening(above, is_first=not found)
            found.setdefault(title, []).extend(_given(each, folder) for each in own)
            above = []
    return found


def _is_for_reading(cell: Cell) -> bool:
    shows_variant = cell["cell_type"] == "code" and cells.grade_id(cell).endswith(QUESTION_SUFFIX)
    is_machinery = packed_in(cell["source"]) or (
        shows_variant and "show_question" in cell["source"]
    )
    return bool(cell["source"].strip()) and not is_machinery


def _from_opening(above: Sequence[Cell], *, is_first: bool) -> Sequence[Cell]:
    """Without the end of the question before, or the notebook's title and ground rules."""
    prose = [n for n, cell in enumerate(above) if cell["cell_type"] == "markdown"]
    headed = [n for n in prose if _HEADING.match(above[n]["source"])]
    if is_first:
        return above[max([n for n in headed if n] or prose, default=0) :]
    return above[min(headed, default=0) :]


def _given(cell: Cell, folder: Path) -> Given:
    if cell["cell_type"] == "code":
        return Given(cell["source"], is_code=True)
    pictures = (
        (name, f"data:{kind};base64,{data}") for name, kind, data in _pictures(cell, folder)
    )
    return Given(cell["source"], pictures=tuple(pictures))


def _pictures(cell: Cell, folder: Path) -> Iterator[tuple[str, str, str]]:
    for name, bundle in cell.get("attachments", {}).items():
        yield from ((f"attachment:{name}", kind, "".join(data)) for kind, data in bundle.items())
    if named := set(map(unquote, _ADDRESS.findall(cell["source"]))):
        for path in filter(Path.is_file, folder.rglob("*")):
            name, kind = path.relative_to(folder).as_posix(), mimetypes.guess_type(path)[0] or ""
            if kind.startswith("image/") and path.stat().st_size <= _LARGEST_PICTURE:
                for address in named & {name, f"./{name}"}:
                    yield address, kind, base64.b64encode(path.read_bytes()).decode()
