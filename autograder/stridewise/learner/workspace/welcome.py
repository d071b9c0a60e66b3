"""The notebook that a workspace opens on."""

import json
from typing import Any

from stridewise.course import chapters
from stridewise.course.outline import heading_of
from stridewise.learner.progress.overview import as_markdown, as_text
from stridewise.learner.progress.points import ChapterProgress, Progress
from stridewise.learner.workspace.folder import Workspace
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
| `reset("{example}")` | Puts the exercise back as it was. The old notebook goes to `backups/`. |

The last one needs `from stridewise import reset`. No check marks an assignment's question
in words, and it is not in the points: write your answer, save, and compare it with `solution`.

## Your progress

This counts your notebooks as saved, so press **Ctrl+S** (**⌘S** on a Mac) in them first. Then run
the cell to bring it up to date."""  # noqa: E501

_CODE = "from stridewise import hint, progress, reset, solution\n\nprogress()"


def welcome_notebook(workspace: Workspace, *, is_new: bool) -> bytes:
    """In a new workspace the progress cell shows its output, which is known without checking."""
    first = chapters.bundled()[0]
    rows = "\n".join(map(_row, chapters.bundled()))
    opening = _OPENING.format(title=first.title, name=first.name, rows=rows) + _pages()
    outputs = [_nothing_done(workspace)] if is_new else []
    cells = [
        _cell("course", "markdown", opening.rstrip()),
        _cell("checking", "markdown", _CHECKING.format(example=first.ids[0])),
        _cell("progress", "code", _CODE) | {"execution_count": None, "outputs": outputs},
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


def _nothing_done(workspace: Workspace) -> dict[str, Any]:
    progress = Progress([ChapterProgress.blank(each) for each in chapters.bundled()])
    data = {
        "text/markdown": as_markdown(progress, workspace, workspace.root),
        "text/plain": as_text(progress, workspace, workspace.root),
    }
    return {"output_type": "display_data", "metadata": {}, "data": data}
