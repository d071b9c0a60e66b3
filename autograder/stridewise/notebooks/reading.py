"""Makes valid notebooks: from a file, however it was saved, or from new cells.

nbformat's validator is not used. It takes longer than grading a notebook, and it would reject a
file whose only fault is in a part that can be dropped, such as an output.
"""

import json
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode

from stridewise.errors import StridewiseError
from stridewise.files import UnreadableFile, detect_encoding, source_encoding
from stridewise.notebooks.code import script_cells
from stridewise.notebooks.notes import Note, NoteKind
from stridewise.notebooks.outputs import joined_text, valid_mime_bundle, valid_outputs

MAX_BYTES = 64 * 2**20
MAX_NESTING = 64
MAX_CELLS = 2000
MAX_CODE_CHARACTERS = 2_000_000

_SAVE_AGAIN = "Save it again from Jupyter as an .ipynb file."
_OTHER_FORMATS = {
    "%PDF": "a PDF",
    "PK\x03\x04": "a zip archive",
    "<": "a web page",
    "{\\rtf": "an RTF document",
}
_ENCODINGS = {"utf-8-sig": "UTF-8 with a byte-order mark", "cp1252": "Windows-1252"}
_CELL_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class _Unreadable(Exception):
    """The file cannot be read. The message completes a sentence that starts with its name."""


@dataclass(frozen=True)
class Saved:
    notebook: NotebookNode
    # The ways in which the file differs from one that Jupyter saves today, such as its encoding.
    notes: list[Note]


def read_notebook(path: Path) -> NotebookNode:
    """Read a notebook of any encoding or format version, and return it valid and current."""
    return read_saved(path).notebook


def read_saved(path: Path, *, is_script: bool = False) -> Saved:
    """Read a notebook or a Python file, and note what was unusual about the file."""
    try:
        with path.open("rb") as stream:
            data = stream.read(min(path.stat().st_size, MAX_BYTES) + 1)
    except OSError as error:
        raise UnreadableFile.of(path, error) from None
    return parse_saved(data, path.name, is_script=is_script)


def parse_saved(data: bytes, name: str, *, is_script: bool = False) -> Saved:
    """Do what `read_saved` does, for a file's bytes. Error messages call the file `name`."""
    try:
        if len(data) > MAX_BYTES:
            raise _Unreadable(f"is larger than {MAX_BYTES >> 20} MiB. Clear its outputs and save.")
        encoding = (source_encoding if is_script else detect_encoding)(data)
        shown = _ENCODINGS.get(encoding, encoding.upper())
        notes = [] if encoding == "utf-8" else [Note(NoteKind.ENCODING, (shown,))]
        text = data.decode(encoding, errors="replace")
        document = {"cells": script_cells(text, name)} if is_script else _parse(text)
        if isinstance(document, dict) and "worksheets" in document and "cells" not in document:
            document = _upgraded(document)
            notes.append(Note(NoteKind.OLD_FORMAT))
        return Saved(_valid_notebook(document), notes)
    except _Unreadable as problem:
        raise StridewiseError(f"{name} {problem}") from None


def to_node(value: Any) -> Any:
    """Return a deep copy of JSON data, in which the keys of each dict are also attributes."""
    if isinstance(value, dict):
        # NotebookNode's own constructor and `update` take five times as long as those of dict.
        node = dict.__new__(NotebookNode)
        dict.update(node, value)
        for key, item in value.items():
            if isinstance(item, (dict, list)):
                dict.__setitem__(node, key, to_node(item))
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
    """Return a notebook of format 4.5. A cell whose id is invalid or repeated gets a new id."""
    taken: set[str] = set()
    without_id = []
    for cell in cells:
        name = cell.get("id")
        if isinstance(name, str) and _CELL_ID.fullmatch(name) and name not in taken:
            taken.add(name)
        else:
            without_id.append(cell)
    # The new ids are plain numbers, because the repair does not match cells by such ids.
    free = (str(number) for number in range(len(cells)) if str(number) not in taken)
    for cell, name in zip(without_id, free, strict=False):
        cell["id"] = name
    return NotebookNode(cells=cells, metadata=to_node(metadata), nbformat=4, nbformat_minor=5)


def _parse(text: str) -> Any:
    text = text.strip("\ufeff\x00\x1a \t\r\n")
    too_deep = _Unreadable(f"is nested more than {MAX_NESTING} levels deep. {_SAVE_AGAIN}")
    try:
        document = json.loads(text, strict=False)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise _Unreadable(_why_not_json(text, error)) from None
    if _is_too_deep(document):
        raise too_deep
    if _SURROGATE_ESCAPE.search(text):
        # Half of a surrogate pair is legal in JSON, but cannot be compiled or written as UTF-8.
        return json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
    return document


def _why_not_json(text: str, error: ValueError) -> str:
    if not text:
        return f"is empty. {_SAVE_AGAIN}"
    if re.search(r"^<{7} ", text, re.MULTILINE):
        return "holds an unresolved Git merge conflict. Resolve it and save the notebook again."
    for start, kind in _OTHER_FORMATS.items():
        if text.startswith(start):
            return f"is {kind}, not a notebook. {_SAVE_AGAIN}"
    if not text.startswith("{"):
        return f"is not a notebook: it does not hold JSON. {_SAVE_AGAIN}"
    return f"is cut short or damaged ({error}). {_SAVE_AGAIN}"


def _is_too_deep(document: Any) -> bool:
    level = [document] if isinstance(document, (dict, list)) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


def _valid_notebook(document: Any) -> NotebookNode:
    if not isinstance(document, dict) or not isinstance(document.get("cells"), list):
        raise _Unreadable(f"holds JSON but no list of cells. {_SAVE_AGAIN}")
    if len(document["cells"]) > MAX_CELLS:
        raise _Unreadable(f"has more than {MAX_CELLS:,} cells. Delete the unneeded cells.")
    cells = [_valid_cell(cell, number) for number, cell in enumerate(document["cells"], 1)]
    if sum(len(c["source"]) for c in cells if c["cell_type"] == "code") > MAX_CODE_CHARACTERS:
        raise _Unreadable(
            f"has more than {MAX_CODE_CHARACTERS:,} characters of code. Move data to a file."
        )
    return new_notebook(cells, _valid_metadata(document.get("metadata")))


def _upgraded(document: dict[str, Any]) -> Any:
    """Convert a notebook of format 3 or older to format 4."""
    try:
        with warnings.catch_warnings(action="ignore"):
            version = nbformat.versions[document.get("nbformat", 3)]
            return nbformat.convert(version.to_notebook_json(document), 4)
    except Exception:
        # nbformat's converters assume a valid notebook, and may raise anything for a damaged one.
        raise _Unreadable(f"is in an old notebook format and damaged. {_SAVE_AGAIN}") from None


def _valid_cell(saved: Any, number: int) -> NotebookNode:
    source = joined_text(saved.get("source") or "") if isinstance(saved, dict) else None
    if source is None:
        raise _Unreadable(f"is damaged: cell {number} does not hold text. {_SAVE_AGAIN}")
    kind = saved.get("cell_type") or "code"
    if kind not in ("code", "markdown"):
        kind = "raw"
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    cell = new_cell(kind, source, _valid_metadata(saved.get("metadata")))
    cell["id"] = saved.get("id")
    if kind == "code":
        count = saved.get("execution_count")
        cell["execution_count"] = count if type(count) is int and count >= 0 else None
        if isinstance(saved.get("outputs"), list):
            cell["outputs"] = to_node(valid_outputs(saved["outputs"]))
    elif isinstance(saved.get("attachments"), dict):
        files = saved["attachments"].items()
        bundles = {name: valid_mime_bundle(data) for name, data in files if isinstance(data, dict)}
        cell["attachments"] = to_node(bundles)
    return cell


def _has_texts(*keys: str) -> Callable[[Any], bool]:
    """Return a test for a dict that has a string under each of these keys."""
    return lambda value: isinstance(value, dict) and all(type(value.get(k)) is str for k in keys)


def _are_tags(value: Any) -> bool:
    return (
        isinstance(value, list)
        and all(isinstance(tag, str) and tag and "," not in tag for tag in value)
        and len(set(value)) == len(value)
    )


# A test for each metadata key that the notebook format constrains. Other keys may hold anything.
_METADATA_TESTS: dict[str, Callable[[Any], bool]] = {
    "authors": lambda value: isinstance(value, list),
    "collapsed": lambda value: isinstance(value, bool),
    "execution": lambda value: isinstance(value, dict) and _has_texts(*value)(value),
    "format": lambda value: isinstance(value, str),
    "jupyter": _has_texts(),
    "kernelspec": _has_texts("name", "display_name"),
    "language_info": _has_texts("name"),
    "name": lambda value: isinstance(value, str) and value.isprintable() and value != "",
    "orig_nbformat": lambda value: False,
    "orig_nbformat_minor": lambda value: False,
    "scrolled": lambda value: isinstance(value, bool) or value == "auto",
    "tags": _are_tags,
    "title": lambda value: isinstance(value, str),
}


def _valid_metadata(metadata: Any) -> dict[str, Any]:
    items = metadata.items() if isinstance(metadata, dict) else ()
    return {
        key: value
        for key, value in items
        if key not in _METADATA_TESTS or _METADATA_TESTS[key](value)
    }
