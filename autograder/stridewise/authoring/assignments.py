"""Builds an assignment's nbgrader source notebook from its text source and the catalog."""

import textwrap
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from stridewise import catalog
from stridewise.authoring.sources import new_notebook, sealed, source_cells
from stridewise.checking.define.exercise import Exercise, Task
from stridewise.course.outline import CHECK_SUFFIX
from stridewise.errors import StridewiseError
from stridewise.formatting import counted
from stridewise.notebooks.cells import SUMMARY, is_test

_GROUND_RULES = """\
Replace each `raise NotImplementedError()` with your answer, and run the check under it. When you
are stuck, `hint("the_id")` in a new cell gives one more step each time. Once you have passed,
`solution("the_id")` shows ours. A prediction is a function too: `return` your answer as a literal,
worked out without running the code.

Unless an exercise says otherwise:

- A tensor argument may come in any layout: offset, stepped, permuted, expanded, with size-1 axes.
  No axis is empty, and the target of an in-place exercise never overlaps itself.
- Arguments stay unchanged, lists as well as tensors. The result has the dtype and the device of
  the first tensor argument.
- Values are finite. Data that is summed, averaged or multiplied is float32 or float64. Indices
  are int64.
- No Python loop runs over elements, rows or windows.

Anything else that the statement and its contract do not forbid is accepted."""
# It names no exercise, so it stays true of a notebook that is then edited in Formgrader.
_SUMMARY_CODE = """\
# Run > Run All Cells checks every answer, and sums up here.
import stridewise

stridewise.summary()"""


def built_assignment(source: Path, text: str | None = None) -> str:
    """Adds the ground rules, each contract and check cell, the summary, and nbgrader's metadata."""
    cells: list[NotebookNode] = []
    for cell in source_cells(source, text):
        marks, cell.metadata = cell.metadata, NotebookNode()
        if "exercise" not in marks and "written" not in marks:
            cells.append(cell)
            continue
        name = str(marks.get("exercise") or marks["written"])
        if not cells or cells[-1].cell_type != "markdown" or cells[-1].metadata:
            raise StridewiseError(f"{source}: put a markdown statement just above `{name}`.")
        statement = _labelled(cells[-1], f"{name}-statement", locked=True)
        if "written" in marks:
            points = marks.get("points", 1)
            if type(points) not in (int, float):
                raise StridewiseError(
                    f"{source}: give `{name}` a number of points, as in points=2."
                )
            statement.source += f"\n\n*{counted(points, 'point')}, marked by your instructor*"
            cells.append(_labelled(cell, name, grade=True, solution=True, points=points))
            continue
        task = catalog.find(name, source.with_suffix(""))
        statement.source = _completed(statement.source, task)
        check = new_code_cell(f'check("{name}", {name})')
        cells.append(_labelled(cell, name, solution=True))
        cells.append(
            _labelled(check, name + CHECK_SUFFIX, grade=True, locked=True, points=task.points)
        )
    cells.insert(1, _labelled(new_markdown_cell(_GROUND_RULES), "ground-rules", locked=True))
    for number, cell in enumerate(cell for cell in cells if not cell.metadata):
        _labelled(cell, f"given-{number}", locked=True)
    if any(map(is_test, cells)):
        cells.append(_labelled(new_code_cell(_SUMMARY_CODE), SUMMARY, locked=True))
    return sealed(new_notebook(cells))


def _labelled(cell: NotebookNode, grade_id: str, **flags: Any) -> NotebookNode:
    plain = {"grade": False, "locked": False, "solution": False, "task": False}
    cell.metadata["nbgrader"] = {"grade_id": grade_id, "schema_version": 3, **plain, **flags}
    return cell


def _completed(statement: str, task: Task) -> str:
    """What the checker enforces is written from its definition, so the two cannot drift apart."""
    parts = [statement]
    if isinstance(task, Exercise):
        parts += [f"**{rule.word.capitalize()}:** {rule.meaning}." for rule in task.contract]
    else:
        heading, _, question = statement.partition("\n\n")
        parts = [heading, f"```python\n{textwrap.dedent(task.code).strip()}\n```", question]
    return "\n\n".join([*parts, f"*{counted(task.points, 'point')} · {task.difficulty}*"])
