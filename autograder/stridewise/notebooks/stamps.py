"""What Stridewise notes in the metadata of a notebook that it hands out."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# An instructor's release, whose exercises and points may differ from the bundled ones.
FOR_A_CLASS = "for_a_class"
# A chapter in an assignment's folder. It comes back with the submission, and is not the work.
IS_READING = "is_reading"


def stamp(notebook: dict[str, Any], name: str) -> None:
    notebook["metadata"]["stridewise"] = {**notebook["metadata"].get("stridewise", {}), name: True}


def has_stamp(notebook: Mapping[str, Any], name: str) -> bool:
    notes = notebook["metadata"].get("stridewise")
    return isinstance(notes, dict) and notes.get(name) is True


def is_for_a_class(path: Path) -> bool:
    try:
        return has_stamp(json.loads(path.read_bytes()), FOR_A_CLASS)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False
