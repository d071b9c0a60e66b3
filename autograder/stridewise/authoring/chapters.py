"""Builds a chapter: its source, executed, with nothing in it that differs between runs."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from stridewise.authoring.imports import import_what_is_named
from stridewise.authoring.questions import fold_explanations
from stridewise.authoring.sources import is_as_built, new_notebook, sealed, source_cells
from stridewise.catalog import families
from stridewise.errors import StridewiseError
from stridewise.files import read_text
from stridewise.learner.questions.page import without_script
from stridewise.notebooks.links import switched_on

# The tag of a cell that measures time. nbval runs it without comparing its output.
TIMING = "nbval-ignore-output"
_WIDGET = "application/vnd.jupyter.widget-view+json"
_CELL_SECONDS = 300
_PRACTICE = """\
## Practice

The cell below asks new problems for as long as you like, and harder ones as you get them right:

{topics}

`practice()` mixes all the chapters that you have begun. In a terminal, run
`stridewise practice {number}`."""


def _stored(source: Path) -> NotebookNode | None:
    target = source.with_suffix(".ipynb")
    try:
        stored: NotebookNode = nbformat.reads(read_text(target), as_version=4)
    except (StridewiseError, ValueError, nbformat.ValidationError):
        return None
    return stored


def _unexecuted(source: Path) -> NotebookNode:
    cells = source_cells(source)
    import_what_is_named(cells)
    fold_explanations(cells, source)
    return new_notebook([*cells, *_practice(source.stem)])


def _practice(chapter: str) -> list[NotebookNode]:
    titles = [family.title for family in families.bundled() if family.chapter == chapter]
    if not titles:
        return []
    number = int(chapter.partition("_")[0])
    topics = "\n".join(f"- {title}" for title in titles)
    call = f"from stridewise import practice\n\npractice({number})"
    return [new_markdown_cell(_PRACTICE.format(topics=topics, number=number)), new_code_cell(call)]


def is_current(source: Path) -> bool:
    """Whether the notebook has the source's cells and the outputs that it was built with.

    Whether torch still gives those outputs is nbval's question.
    """
    stored = _stored(source)

    def outline(notebook: NotebookNode) -> list[object]:
        return [(c.id, c.cell_type, switched_on(c.source), c.metadata) for c in notebook.cells]

    fresh = _unexecuted(source)
    return stored is not None and is_as_built(stored) and outline(stored) == outline(fresh)


def built_chapter(source: Path, *, retime: bool = False) -> str:
    """An unchanged timing cell keeps its stored output, unless `retime` is set."""
    notebook = _unexecuted(source)
    _execute(notebook, source)
    stored = None if retime else _stored(source)
    timings = {cell.id: cell.get("outputs") for cell in stored.cells} if stored else {}
    for cell in notebook.cells:
        if TIMING in cell.metadata.get("tags", ()) and timings.get(cell.id):
            cell.outputs = timings[cell.id]
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(_WIDGET, None)
            if "text/html" in output.get("data", {}):
                output.data["text/html"] = without_script(output.data["text/html"])
            if "execution_count" in output:
                output.execution_count = cell.execution_count
            if output.get("name") == "stderr":
                raise StridewiseError(
                    f"{source}: a cell writes to stderr, which names this computer's paths:\n"
                    f"{output.text}Catch the warning with `stridewise.props.expect_warning`."
                )
    return sealed(new_notebook(notebook.cells))


def _execute(notebook: NotebookNode, source: Path) -> None:
    client = NotebookClient(
        notebook,
        timeout=_CELL_SECONDS,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        resources={"metadata": {"path": str(source.parent)}},
        extra_arguments=["--HistoryManager.hist_file=:memory:", "--log-level=ERROR"],
    )
    try:
        client.execute()
    except CellExecutionError as error:
        raise StridewiseError(f"{source} does not run. Mend this cell:\n{error}") from None
