"""The notebook that a workspace opens on."""

import json
from typing import Any

from stridewise.course import chapters
from stridewise.course.commands import COMMANDS
from stridewise.course.outline import heading_of
from stridewise.material import material_root

_OPENING = """\
# Welcome to Stridewise

A tensor is a flat run of memory and a rule for finding each element in it. After this course you
can predict the shape, strides, offset and aliasing of any tensor expression, and find the hidden
copy or the silent layout bug in real model code.

**Start with [chapter {title}](chapters/{name}.ipynb).** Each chapter ends with a link to its
exercises, and those link to the next chapter. To run a cell, click it and press **Shift+Enter**.

## The course

| Read | Then solve | Points | Question in words |
|:--|:--|--:|:--|
{rows}
"""

_CHECKING = """\
## How checking works

1. Run the cells of an exercise notebook from the top, since the first one imports what you need.
2. Replace `raise NotImplementedError()` with your answer, and run that cell.
3. Run the `check(...)` cell under it. It calls your function on many shapes and layouts, and looks
   at values, dtype and memory: right values in a copy do not pass where a view is due.
4. If it fails, you get the smallest input that breaks your answer, the rule that broke and often a
   picture. Try as often as you like.

For help, add a cell (the **+** in the toolbar) and run one of these with the exercise's id, which
is the name of its function:

| Call | What it does |
|:--|:--|
| `hint("{example}")` | One more step each time, from a nudge to nearly the answer. |
| `solution("{example}")` | The solution and why it works, once you have passed. `reveal=True` shows it sooner. |
| `reset("{example}")` | Gives you a button that blanks the exercise. Your version goes to `backups/`. |

No check marks an assignment's question in words, and it is not in the points. `hint` takes its id
too. Write your answer, save, and compare it with `solution`.

## Your progress

This counts your notebooks as saved. The JupyterLab that `stridewise start` opens saves them and
counts again whenever you come to this page. In another editor, save and run the cell."""  # noqa: E501

_CODE = f"from stridewise import {', '.join(COMMANDS)}\n\nprogress()"


def welcome_notebook() -> bytes:
    first = chapters.bundled()[0]
    rows = "\n".join(map(_row, chapters.bundled()))
    opening = _OPENING.format(title=first.title, name=first.name, rows=rows) + _pages()
    cells = [
        _cell("course", "markdown", opening.rstrip()),
        _cell("checking", "markdown", _CHECKING.format(example=first.ids[0])),
        _cell("progress", "code", _CODE) | {"execution_count": None, "outputs": []},
    ]
    kernel = {"display_name": "Python 3 (ipykernel)", "language": "python", "name": "python3"}
    notebook = {"cells": cells, "metadata": {"kernelspec": kernel}}
    return json.dumps(notebook | {"nbformat": 4, "nbformat_minor": 5}, indent=1).encode()


def _row(assignment: chapters.Chapter) -> str:
    name = assignment.name
    solve = f"[{len(assignment.ids)} exercises](exercises/{name}/{name}.ipynb)"
    read = f"[{assignment.title}](chapters/{name}.ipynb)"
    questions = ", ".join(f"`{question}`" for question in assignment.outline.written)
    return f"| {read} | {solve} | {assignment.points()} | {questions} |"


def _pages() -> str:
    links = [
        f"[{heading_of(page.read_text('utf-8')) or page.stem}](chapters/{page.name})"
        for page in sorted((material_root() / "chapters").glob("*.md"))
    ]
    return f"\nTo look things up: {' · '.join(links)}" if links else ""


def _cell(name: str, kind: str, source: str) -> dict[str, Any]:
    return {"cell_type": kind, "id": name, "metadata": {}, "source": source}
