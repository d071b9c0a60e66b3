"""Setting aside the cells that a handout adds to an assignment: its set-up and its chapter."""

import hashlib

from nbformat import NotebookNode

from stridewise.notebooks import cells, code
from stridewise.notebooks.nodes import new_cell
from stridewise.notebooks.packed import without_packed

_KEY = "stridewise_handout"


def mark_as_added(cell: NotebookNode) -> None:
    cell["metadata"][_KEY] = _digest(cell)


def students_cells(notebook: NotebookNode) -> list[NotebookNode]:
    """An added cell that was edited is the student's. Of the others, what their code uses stays.

    The chapter shares its kernel with the answers, so a right one may rely on the chapter's import.
    """
    if not any(_KEY in cell["metadata"] for cell in notebook.cells):
        return list(notebook.cells)
    marked = [(cell, cell["metadata"].get(_KEY) == _digest(cell)) for cell in notebook.cells]
    run = [cell for cell, is_added in marked if not is_added and cell["cell_type"] == "code"]
    needed = {name for c in run if not cells.is_locked(c) for name in code.used_names(c["source"])}
    needed -= {name for cell in run for name in _set_afresh(cell["source"])}
    kept = []
    for cell, is_added in reversed(marked):
        if not is_added:
            kept.append(cell)
        elif cell["cell_type"] == "code" and (text := _providing(cell["source"], needed)):
            kept.append(new_cell("code", text))
    return kept[::-1]


def _set_afresh(source: str) -> set[str]:
    """Not `x` in `x = x.t()`, which needs the `x` from before. A function may call itself."""
    return {
        name
        for each in code.statements(source)
        for name in each.binds - (set() if each.only_defines else code.used_names(each.text))
    }


def _providing(source: str, needed: set[str]) -> str:
    """The statements that set `needed`, which becomes what is needed above this cell."""
    texts = []
    for statement in reversed(code.statements(source)):
        if statement.binds & needed:
            texts.append(statement.text)
            needed -= statement.binds
            needed |= code.used_names(statement.text) - _set_afresh(statement.text)
    return "\n".join(texts[::-1])


def _digest(cell: NotebookNode) -> str:
    text = code.squeezed(without_packed(cell["source"]))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
