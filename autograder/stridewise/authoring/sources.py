"""Reads and writes the two forms of a notebook: its jupytext source, and the built file."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

import jupytext
import nbformat
from nbformat import NotebookNode

from stridewise.authoring.cell_marks import CHAPTER_MARKS, require_known_marks
from stridewise.errors import StridewiseError
from stridewise.files import read_text
from stridewise.formatting import shortened
from stridewise.notebooks.links import switched_on

_METADATA = {
    "kernelspec": {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}


def source_text(path: Path) -> str:
    return read_text(path).replace("\r\n", "\n")


def source_cells(
    path: Path, text: str | None = None, marks: Collection[str] = CHAPTER_MARKS
) -> list[NotebookNode]:
    """`text` stands in for the file's own. `marks` are those that its cells may have."""
    text = source_text(path) if text is None else text
    try:
        cells: list[NotebookNode] = jupytext.reads(text, fmt="py:percent").cells
    except Exception as error:
        # jupytext passes on whatever its YAML, JSON and notebook libraries raise.
        cause = shortened(str(error), 200)
        raise StridewiseError(f"{path} cannot be read as cells: {cause}. Mend it.") from None
    for cell in cells:
        cell.metadata.pop("lines_to_next_cell", None)
        require_known_marks(cell, marks, path)
    return cells


def new_notebook(cells: list[NotebookNode]) -> NotebookNode:
    """Cell ids come from the cells themselves, so that a rebuild changes none of them."""
    taken: set[str] = set()
    for cell in cells:
        name = cell.metadata.get("nbgrader", {}).get("grade_id") or _digest(cell.source)[:10]
        while name in taken:
            name = _digest(name)[:10]
        taken.add(name)
        cell.id = name[:64]
    notebook: NotebookNode = nbformat.v4.new_notebook(cells=cells)
    notebook.metadata = nbformat.from_dict(_METADATA)
    return notebook


def sealed(notebook: NotebookNode) -> str:
    """The notebook's file, with a digest by which `is_as_built` notices a later edit."""
    notebook.metadata["stridewise"] = {"digest": _content_digest(notebook)}
    return f"{nbformat.writes(notebook)}\n"


def is_as_built(notebook: NotebookNode) -> bool:
    return bool(notebook.metadata.get("stridewise", {}).get("digest") == _content_digest(notebook))


def _content_digest(notebook: NotebookNode) -> str:
    content = [[switched_on(cell.source), cell.get("outputs")] for cell in notebook.cells]
    return _digest(json.dumps(content, sort_keys=True))[:16]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
