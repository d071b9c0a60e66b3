"""Filling the templates. Every value is escaped, and the pages forbid scripts besides."""

import base64
import functools
import re
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from stridewise.explain.picture.panel import Panel
from stridewise.explain.picture.picture import Picture
from stridewise.grading.records import CellRecord

MAX_SHOWN_CHARACTERS = 20_000
_KEPT_PICTURES = 512
_LEXER = PythonLexer()
_FORMATTER = HtmlFormatter(nowrap=True)
# A class repeats its mistakes on the same inputs, and drawing is most of a page's cost.
_pictures: dict[str, Markup] = {}


def render(template: str, **values: object) -> bytes:
    return _environment().get_template(template).render(values).encode(errors="replace")


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("stridewise.grading.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = (number, clipped, prose, python, picture, lead, details, chapter_title)
    environment.filters |= {each.__name__: each for each in filters}
    return environment


def number(value: float) -> str:
    return f"{round(value, 2):g}"


def chapter_title(assignment: str) -> str:
    """`02_views` as `chapter 2`."""
    digits = re.match(r"\d+(?=_)", assignment)
    return f"chapter {int(digits[0])}" if digits else assignment


def clipped(text: str) -> str:
    left_out = len(text) - MAX_SHOWN_CHARACTERS
    if left_out <= 0:
        return text
    return f"{text[:MAX_SHOWN_CHARACTERS]}\n… and {left_out:,} more characters"


def prose(text: str) -> Markup:
    """Text as it was typed, with `code` set as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(clipped(text)))))


def python(source: str) -> Markup:
    return Markup(highlight(clipped(source), _LEXER, _FORMATTER))


def lead(finding: CellRecord) -> str:
    """The opening sentences, to flow with the page."""
    if finding.diagnosis is None:
        return "" if "\n" in finding.message else finding.message
    text = "\n".join(finding.diagnosis.sentences)
    # Only a word is capitalised, never a name from the code.
    return text[0].upper() + text[1:] if re.match(r"[a-z]+ ", text) else text


def details(finding: CellRecord) -> str:
    """What keeps its layout. Version 1 and stock nbgrader left a message, and no fields."""
    if finding.diagnosis is None:
        return "" if lead(finding) else finding.message
    return "\n".join(finding.diagnosis.details()).strip("\n")


def picture(panels: Sequence[Panel]) -> Markup:
    key = repr(panels)
    if key not in _pictures:
        if len(_pictures) >= _KEPT_PICTURES:
            del _pictures[next(iter(_pictures))]
        drawn = Picture(panels)
        _pictures[key] = Markup('<img src="data:image/png;base64,{}" width="{}" alt="{}">').format(
            base64.b64encode(drawn.png).decode(), drawn.size[0], drawn.text
        )
    return _pictures[key]
