"""Has a notebook import whatever its pages tell the learner to call."""

import ast
import re

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

import stridewise
from stridewise.course.commands import COMMANDS
from stridewise.notebooks import code

_WIDTH = 100


def import_commands(cells: list[NotebookNode]) -> None:
    """For an assignment. Without this, `reset("column")` would run IPython's `%reset`."""
    first = next((cell for cell in cells if cell.cell_type == "code"), None)
    if first is None or first.metadata.get("nbgrader") or first.source.startswith("%%"):
        # With an id of its own, so that the numbered cells keep theirs.
        label = {"grade_id": "imports", "schema_version": 3, "locked": True, "task": False}
        first = new_code_cell(metadata={"nbgrader": label | {"grade": False, "solution": False}})
        labels = (cell.metadata.get("nbgrader", {}).get("grade_id") for cell in cells)
        cells.insert(list(labels).index("ground-rules") + 1, first)
    first.source = _importing(first.source, {*COMMANDS, *_only_named(cells)})


def import_what_is_named(cells: list[NotebookNode]) -> None:
    """For a chapter, whose text may say to call `hint("column")` although no cell of it does."""
    if first := next((cell for cell in cells if cell.cell_type == "code"), None):
        first.source = _importing(first.source, _only_named(cells))


def _only_named(cells: list[NotebookNode]) -> set[str]:
    prose = " ".join(cell.source for cell in cells if cell.cell_type == "markdown")
    bound = (code.bound_names(cell.source) for cell in cells if cell.cell_type == "code")
    return set(re.findall(r"`(\w+)\(", prose)).intersection(stridewise.__all__).difference(*bound)


def _importing(source: str, wanted: set[str]) -> str:
    missing = wanted - code.bound_names(source)
    if not missing:
        return source
    statements = code.statements(source)
    texts = [statement.text for statement in statements]
    for number, statement in enumerate(statements):
        match statement.nodes:
            case [ast.ImportFrom(module="stridewise", names=names)] if "#" not in statement.text:
                if names[0].name != "*":
                    texts[number] = _import_of(missing | set(map(ast.unparse, names)))
                return "\n".join(texts)
    # First, so that the cell still shows its last expression. `__future__` has to come earlier.
    texts.insert(sum("from __future__" in text for text in texts), _import_of(missing))
    return "\n".join(texts).rstrip()


def _import_of(names: set[str]) -> str:
    line = f"from stridewise import {', '.join(sorted(names))}"
    wrapped = "".join(f"    {name},\n" for name in sorted(names))
    return line if len(line) <= _WIDTH else f"from stridewise import (\n{wrapped})"
