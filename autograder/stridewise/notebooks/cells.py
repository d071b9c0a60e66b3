"""What nbgrader's metadata says about a cell, without importing nbgrader."""

import hashlib
from collections.abc import Mapping
from typing import Any

Cell = Mapping[str, Any]
# The grade id of the cell that the build puts at the end of an assignment.
SUMMARY = "run-all-summary"


def _label(cell: Cell) -> dict[str, Any]:
    label = cell["metadata"].get("nbgrader")
    return label if isinstance(label, dict) else {}


def grade_id(cell: Cell) -> str:
    """Empty for a cell that has none."""
    name = _label(cell).get("grade_id")
    return name if isinstance(name, str) else ""


def is_answer(cell: Cell) -> bool:
    """A cell for the student to fill in, with code or prose."""
    return bool(_label(cell).get("solution"))


def is_graded(cell: Cell) -> bool:
    """A test, or an answer that the instructor marks."""
    return bool(_label(cell).get("grade"))


def is_test(cell: Cell) -> bool:
    return is_graded(cell) and not is_answer(cell)


def is_task(cell: Cell) -> bool:
    """Something that the instructor marks, with no answer cell of its own."""
    return bool(_label(cell).get("task"))


def is_locked(cell: Cell) -> bool:
    """A cell whose text is the instructor's, whatever the student does to it."""
    return not is_answer(cell) and (is_graded(cell) or bool(_label(cell).get("locked")))


def points(cell: Cell) -> float:
    try:
        return float(_label(cell).get("points", 0))
    except (TypeError, ValueError, OverflowError):
        return 0.0


def has_checksum(cell: Cell) -> bool:
    return "checksum" in _label(cell)


def is_as_released(cell: Cell) -> bool:
    """Whether the cell still has the checksum that `nbgrader generate_assignment` gave it."""
    if not has_checksum(cell):
        return False
    parts = [cell["source"], cell["cell_type"], is_graded(cell), is_answer(cell), is_locked(cell)]
    parts += [grade_id(cell), points(cell) if is_graded(cell) else ""]
    digest = hashlib.md5("".join(map(str, parts)).encode(), usedforsecurity=False)
    return bool(digest.hexdigest() == _label(cell)["checksum"])
