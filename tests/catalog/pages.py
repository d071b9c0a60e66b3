"""Reads the course's notebooks and its two reference pages."""

import json
import re
from pathlib import Path
from urllib.parse import unquote

import torch

ROOT = Path(__file__).parents[2]
CHAPTERS = ROOT / "chapters"
_FENCE = re.compile(r"```(?:python)?\n(.*?)```", re.DOTALL)
_SPAN = re.compile(r"`([^`]+)`")


def code_spans(markdown):
    return _SPAN.findall(markdown)


def example_names(page):
    """A fresh set of the names that the page's code blocks define."""
    names = {"torch": torch}
    for block in _FENCE.findall(page):
        exec(block, names)
    return names


def cells(notebook):
    """The cells of a notebook file, each with its source as one string."""
    stored = json.loads(notebook.read_text("utf-8"))["cells"]
    return [cell | {"source": "".join(cell["source"])} for cell in stored]


def prose(path):
    """The Markdown of a page or a notebook, without its code blocks."""
    if path.suffix == ".ipynb":
        text = "\n\n".join(
            cell["source"] for cell in cells(path) if cell["cell_type"] == "markdown"
        )
    else:
        text = path.read_text("utf-8")
    return _FENCE.sub("", text)


def headings(path):
    """Each heading, under the anchor that JupyterLab gives it."""
    found = re.findall(r"(?m)^#+ (.+)$", prose(path))
    return {re.sub(r"[`*]", "", heading).replace(" ", "-"): heading for heading in found}


def section_output(notebook, heading):
    """What the cells under a heading, and under its subheadings, print. Folded answers count."""
    texts, depth = [], None
    for cell in cells(notebook):
        if cell["cell_type"] == "markdown":
            for marks, title in re.findall(r"(?m)^(#+) (.+)$", _FENCE.sub("", cell["source"])):
                if depth is not None and len(marks) <= depth:
                    depth = None
                if title == heading:
                    depth = len(marks)
        elif depth is not None:
            texts += [
                "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
                for output in cell["outputs"]
            ]
    return "\n".join(texts)


def relative_links(markdown):
    # In code and formulas, `a[i](x)` is no link.
    text = re.sub(r"`[^`]+`|\$\$?[^$]+\$\$?", "code", markdown)
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", text) if not re.match(r"\w+:", link)]


def resolves(link, page):
    """Whether the link's file exists, and has its heading if it names one."""
    # JupyterLab does not decode an anchor, so `%2C` never finds a comma.
    file, _, anchor = link.partition("#")
    target = page.parent / unquote(file) if file else page
    return target.exists() and (not anchor or anchor in headings(target))
