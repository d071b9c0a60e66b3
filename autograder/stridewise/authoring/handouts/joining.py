"""A handout's notebook: the set-up, the chapter, the assignment, and the pages that they cite."""

import base64
import mimetypes
from collections.abc import Sequence
from urllib.parse import quote

import nbformat
from nbformat import NotebookNode
from nbgrader.utils import compute_checksum

from stridewise.authoring.colab import install_cell
from stridewise.authoring.linking import file_of, relink_cells
from stridewise.authoring.reading import FOLDER, Reading
from stridewise.authoring.sealed_cells import folded_cell
from stridewise.course import sections
from stridewise.course.handout import HandoutData
from stridewise.course.outline import heading_of
from stridewise.files import Files, read_text
from stridewise.notebooks import cells
from stridewise.notebooks.links import MarkdownLink, targets_in
from stridewise.notebooks.nodes import new_cell, new_notebook
from stridewise.notebooks.packed import without_packed
from stridewise.notebooks.reading import read_notebook
from stridewise.notebooks.repair.handed_out import mark_as_added
from stridewise.notebooks.stamps import FOR_A_CLASS, stamp

_OPEN = """\
# Run this cell: it sets up the assignment, and puts any files that it needs beside the notebook.
from stridewise.learner.handout import open_handout

open_handout("{packed}")"""
_GUIDE = (
    "This notebook has the reading, and below it {exercises}. Run the two cells above whenever "
    "the kernel has started anew. Hand in the whole notebook: only your answers are graded."
)

Cells = list[NotebookNode]


def with_set_up(notebook: NotebookNode, source: str, *, may_reveal: bool) -> bytes:
    """For a zip, which has the reading and the other files beside the notebook."""
    handout = HandoutData(_outline(notebook), [], {}, may_reveal)
    return _saved(notebook, _set_up(handout, source), [])


def joined(
    notebook: NotebookNode, files: Files, reading: Reading, source: str, *, may_reveal: bool
) -> bytes:
    """`source` is where pip gets Stridewise."""
    chapters = {n: _cells_of(reading, n) for n in reading.linked if n.endswith(".ipynb")}
    cited = [file_of(t) for part in chapters.values() for c in part for t in targets_in(c.source)]
    names = (n for n in reading.names if n.endswith(".md") and n in (*reading.linked, *cited))
    pages = {name: _cells_of(reading, name) for name in names}
    places = {name: _top_of(part) for name, part in (chapters | pages).items()}
    exercises, files = _top_of(notebook.cells), files | reading.attachments()

    def inwards(name: str, link: MarkdownLink) -> str:
        if name in places:
            return link.to(
                f"#{place}" if (place := link.target.partition("#")[2]) else places[name]
            )
        if link.image and name in reading.names:
            data = base64.b64encode((reading.chapters / name).read_bytes()).decode()
            return link.to(f"data:{mimetypes.guess_type(name)[0]};base64,{data}")
        return link.to(quote(file) if (file := f"{FOLDER}/{name}") in files else None)

    def from_assignment(link: MarkdownLink) -> str:
        name = reading.named_by(link.target)
        return inwards(name, link) if name else link.to(link.target)

    def from_reading(link: MarkdownLink) -> str:
        if file_of(link.target).startswith(f"../exercises/{reading.source.name}/"):
            return link.to(exercises)
        return inwards(name, link) if (name := file_of(link.target)) else link.to(link.target)

    above = [cell for part in chapters.values() for cell in part]
    below = [cell for part in pages.values() for cell in part]
    relink_cells(notebook, from_assignment)
    relink_cells({"cells": above + below}, from_reading)
    if above:
        guide = _GUIDE.format(exercises=MarkdownLink("the exercises", "").to(exercises))
        above.insert(0, new_cell("markdown", guide))
    encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
    inside = [name.removesuffix(".ipynb") for name in chapters]
    handout = HandoutData(_outline(notebook), inside, encoded, may_reveal)
    return _saved(notebook, _set_up(handout, source) + above, below)


def _cells_of(reading: Reading, name: str) -> Cells:
    if name.endswith(".md"):
        return [new_cell("markdown", read_text(reading.chapters / name).replace("\r\n", "\n"))]
    found: Cells = read_notebook(reading.chapters / name).cells
    for data in (out.data for cell in found for out in cell.get("outputs", ()) if "data" in out):
        if "text/html" in data:
            # A stored verdict links to its own chapter.
            data["text/html"] = data["text/html"].replace(f'href="{quote(name)}#', 'href="#')
    return found


def _top_of(part: Sequence[NotebookNode]) -> str | None:
    headings = (heading_of(cell.source) for cell in part if cell.cell_type == "markdown")
    return next((f"#{sections.anchor(heading)}" for heading in headings if heading), None)


def _outline(notebook: NotebookNode) -> Cells:
    def brief(cell: NotebookNode) -> str:
        if cell.cell_type == "code" or cells.is_answer(cell):
            return without_packed(cell.source)
        return f"# {heading}" if (heading := heading_of(cell.source)) else ""

    return [new_cell(cell.cell_type, brief(cell), cell.metadata) for cell in notebook.cells]


def _set_up(handout: HandoutData, source: str) -> Cells:
    opening = folded_cell(_OPEN.format(packed=handout.packed))
    opening.id = "open-handout"
    return [install_cell(source), opening]


def _saved(notebook: NotebookNode, above: Cells, below: Cells) -> bytes:
    taken = {cell.id for cell in notebook.cells}
    for cell in above + below:
        # The assignment's cells keep their ids, and nbgrader must take no other cell for its own.
        cell.id = None if cell.get("id") in taken else cell.get("id")
        cell.metadata.pop("nbgrader", None)
        mark_as_added(cell)
    for cell in filter(cells.has_checksum, notebook.cells):
        # Validate would report a cell with other links as edited.
        cell.metadata.nbgrader.checksum = compute_checksum(cell)
    whole = new_notebook([*above, *notebook.cells, *below], notebook.metadata)
    stamp(whole, FOR_A_CLASS)
    return f"{nbformat.writes(whole)}\n".encode()
