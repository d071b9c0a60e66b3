"""Filling the templates. Every value is escaped, and the pages forbid scripts besides."""

import functools
import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from stridewise import card
from stridewise.grading.exams.asked import Asked
from stridewise.grading.records import CellRecord
from stridewise.verdict import Diagnosis

_MARKDOWN = MarkdownIt("js-default")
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
    filters = (number, prose, python, lead, found, chapter_title, statement, statement_with_text)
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


def statement(asked: Asked) -> Markup:
    picture = card.figure(asked.panels, f"variant {asked.variant}", "The question's picture")
    return Markup(_MARKDOWN.render(asked.statement) + picture)


def statement_with_text(asked: Asked) -> Markup:
    return Markup(_MARKDOWN.render(asked.markdown))


def lead(finding: CellRecord) -> str:
    """The opening sentences, to flow with the page."""
    if finding.diagnosis is None:
        return "" if "\n" in finding.message else finding.message
    return card.capitalised("\n".join(finding.diagnosis.sentences))


def found(finding: CellRecord) -> Markup:
    """As on a card. Version 1 and stock nbgrader left a message, which keeps its layout."""
    if finding.diagnosis or lead(finding):
        diagnosis = finding.diagnosis or Diagnosis(finding.message)
        words, cause = card.diagnosis_html(diagnosis), diagnosis.cause
    else:
        words, cause = f"<pre>{card.text(finding.message)}</pre>", ""
    return Markup(words + card.figure(finding.panels, cause))
