"""Filling the templates. Every value is escaped, and the pages forbid scripts besides."""

import functools
import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from stridewise import card
from stridewise.grading.records import CellRecord
from stridewise.verdict import Diagnosis

_LEXER = PythonLexer()
_FORMATTER = HtmlFormatter(nowrap=True)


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
    filters = (number, prose, python, lead, found, chapter_title)
    environment.filters |= {each.__name__: each for each in filters}
    return environment


def number(value: float) -> str:
    return f"{round(value, 2):g}"


def chapter_title(assignment: str) -> str:
    """`02_views` as `chapter 2`."""
    digits = re.match(r"\d+(?=_)", assignment)
    return f"chapter {int(digits[0])}" if digits else assignment


def prose(text: str) -> Markup:
    return Markup(card.prose(text))


def python(source: str) -> Markup:
    return Markup(highlight(card.clipped(source), _LEXER, _FORMATTER))


def lead(finding: CellRecord) -> str:
    """The opening sentences, to flow with the page."""
    if finding.diagnosis is None:
        return "" if "\n" in finding.message else finding.message
    return card.capitalised("\n".join(finding.diagnosis.sentences))


def found(finding: CellRecord) -> Markup:
    """As on a card. Version 1 and stock nbgrader left a message, which keeps its layout."""
    if finding.diagnosis or lead(finding):
        diagnosis = finding.diagnosis or Diagnosis(finding.message)
        return Markup(card.diagnosis_html(diagnosis, finding.panels))
    return Markup(f"<pre>{card.text(finding.message)}</pre>{card.figure(finding.panels, '')}")
