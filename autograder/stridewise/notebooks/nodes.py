"""Making valid notebook nodes without nbformat's validator, which takes longer than grading."""

import re
from typing import Any

from nbformat import NotebookNode

_CELL_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def to_node(value: Any) -> Any:
    """A deep copy of JSON data, with attribute access."""
    if isinstance(value, dict):
        # Its constructor and its `update` take five times as long as a plain dict's.
        node = dict.__new__(NotebookNode)
        dict.update(node, {key: to_node(item) for key, item in value.items()})
        return node
    if isinstance(value, list):
        return [to_node(item) for item in value]
    return value


def new_cell(cell_type: str, source: str, metadata: dict[str, Any] | None = None) -> NotebookNode:
    cell: dict[str, Any] = {"cell_type": cell_type, "metadata": metadata or {}, "source": source}
    if cell_type == "code":
        cell |= {"execution_count": None, "outputs": []}
    node: NotebookNode = to_node(cell)
    return node


def new_notebook(cells: list[NotebookNode], metadata: dict[str, Any]) -> NotebookNode:
    """A version 4.5 notebook of these cells. One with no valid id of its own is given one."""
    taken: set[str] = set()
    nameless = []
    for cell in cells:
        name = cell.get("id")
        if isinstance(name, str) and _CELL_ID.fullmatch(name) and name not in taken:
            taken.add(name)
        else:
            nameless.append(cell)
    # Plain numbers, which the repair knows better than to match cells by.
    free = (str(number) for number in range(len(cells)) if str(number) not in taken)
    for cell, name in zip(nameless, free, strict=False):
        cell["id"] = name
    return NotebookNode(cells=cells, metadata=to_node(metadata), nbformat=4, nbformat_minor=5)
