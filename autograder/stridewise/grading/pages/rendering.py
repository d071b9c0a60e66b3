"""Filling the templates. Every value is escaped, and the pages forbid scripts besides."""

import functools
import re
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stridewise import card
from stridewise.explain.picture.panel import Panel
from stridewise.grading.exams.asked import Asked
from stridewise.grading.pages import markdown
from stridewise.grading.pages.statements import Given
from stridewise.grading.records import CellRecord
from stridewise.verdict import Diagnosis

# In CSS pixels: what a card leaves of a 360-pixel screen, and that less a picture's margins.
_PHONE_ROOM, _PHONE_WRAP = 316, 284
_AROUND_A_PICTURE = 72
_SMALLEST_SCALE = 0.9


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
    words = (number, prose, python, comment, identifier, chapter_title)
    parts = (lead, found, given, statement, statement_with_text)
    environment.filters |= {each.__name__: each for each in (*words, *parts)}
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
    return Markup(markdown.highlighted(source))


def comment(text: str) -> Markup:
    """Formgrader's box is plain text, in which a marker expects a new line to stay one."""
    return Markup(markdown.as_html(text, breaks=True))


def identifier(name: str) -> Markup:
    """One that is too long for a line breaks after an underscore, and not inside a word."""
    words = Markup("<wbr>").join(re.split(r"(?<=_)(?=[^_])", name))
    return Markup('<code class="name">{}</code>').format(words)


@functools.lru_cache(maxsize=512)
def given(cell: Given) -> Markup:
    if cell.is_code:
        return Markup("<pre>{}</pre>").format(python(cell.text))
    return Markup(markdown.as_html(cell.text, dict(cell.pictures)))


def statement(asked: Asked) -> Markup:
    picture = _figure(asked.panels, f"variant {asked.variant}", "The question's picture")
    return given(Given(asked.statement)) + picture


def statement_with_text(asked: Asked) -> Markup:
    return given(Given(asked.markdown))


def lead(finding: CellRecord) -> str:
    """The opening sentences, to flow with the page."""
    if finding.diagnosis is None:
        return "" if "\n" in finding.message else finding.message
    return card.capitalised(" ".join(finding.diagnosis.sentences))


def found(finding: CellRecord) -> Markup:
    """As on a card. Version 1 and stock nbgrader left a message, which keeps its layout."""
    if finding.diagnosis or lead(finding):
        diagnosis = finding.diagnosis or Diagnosis(finding.message)
        words, cause = card.diagnosis_html(diagnosis), diagnosis.cause
    else:
        words, cause = f"<pre>{card.text(finding.message)}</pre>", ""
    return Markup(words) + _figure(finding.panels, cause)


def _figure(panels: Sequence[Panel], *caption: str) -> Markup:
    """Where the picture would shrink past reading, the browser takes a narrow layout of it."""
    if not panels:
        return Markup()
    wide, source = card.drawn(panels), ""
    if wide and wide.width > _PHONE_ROOM and (narrow := card.drawn(panels, _PHONE_WRAP)):
        window = round(wide.width * _SMALLEST_SCALE) + _AROUND_A_PICTURE
        source = (
            f'<source media="screen and (max-width: {window}px)" srcset="{narrow.address}" '
            f'width="{narrow.width}">'
        )
        wide = narrow
    # One that is still too wide scrolls.
    least = round(wide.width * _SMALLEST_SCALE) if wide else 0
    image = (
        f'<picture style="min-width:{least}px">{source}{card.figure(panels, *caption)}</picture>'
    )
    return Markup(f'<div class="figure">{image}</div>')
