"""The questions that a chapter asks, found in its cells."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from stridewise.errors import StridewiseError

_ID = r"[\w.-]+"
_ASKED = re.compile(rf"""^with ask\(["']({_ID})["']\)""", re.MULTILINE)
_FENCE = re.compile(r"```.*?```", re.DOTALL)
_HEADING = re.compile(r"^#+ +(.+)", re.MULTILINE)


def require_id(question_id: object) -> None:
    if not (isinstance(question_id, str) and re.fullmatch(_ID, question_id)):
        raise StridewiseError(
            f"{question_id!r} cannot be a question's id. Use letters, digits, dots and dashes, "
            'as in ask("2.slice").'
        )


def asked_in(cell: Mapping[str, Any]) -> list[str]:
    return _ASKED.findall(cell["source"]) if cell["cell_type"] == "code" else []


def headings_of_questions(cells: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Each question's id, with the heading that it stands under."""
    found: dict[str, str] = {}
    heading = ""
    for cell in cells:
        if cell["cell_type"] == "markdown":
            heading = [heading, *_HEADING.findall(_FENCE.sub("", cell["source"]))][-1].strip()
        found |= dict.fromkeys(asked_in(cell), heading)
    return found


def explanation_class(question_id: str) -> str:
    """By which a question finds its explanation in the page."""
    return f"sw-why-{question_id.replace('.', '--')}"
