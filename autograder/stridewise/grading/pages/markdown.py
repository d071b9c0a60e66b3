"""Markdown as HTML that runs nothing and loads nothing. Raw HTML in it stays text."""

import functools
import html
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from stridewise import card

_LEXER = PythonLexer()
_FORMATTER = HtmlFormatter(nowrap=True)
# The stars of B*T*D and of x**2 are no emphasis, and a formula keeps its backslashes.
_AS_TYPED = re.compile(r"(?<=[\w)\]])\*{1,2}(?=[\w(])|\$\$[^$]+\$\$|\$[^\s$`][^$`\n]*(?<!\s)\$")
# A link to a file of the course leads nowhere from a page that was downloaded.
_OUTSIDE = re.compile(r"https?://|mailto:", re.IGNORECASE)


def highlighted(source: str) -> str:
    return str(highlight(card.clipped(source), _LEXER, _FORMATTER))


def as_html(text: str, pictures: Mapping[str, str] = {}, *, breaks: bool = False) -> str:
    """`pictures` has a data URL for an address. With `breaks`, a new line stays one."""
    return str(_parser(breaks).render(card.clipped(text), {"pictures": pictures}))


@functools.cache
def _parser(breaks: bool) -> MarkdownIt:
    parser = MarkdownIt("js-default", {"breaks": breaks, "highlight": _fenced})
    parser.inline.ruler.before("emphasis", "as_typed", _as_typed)
    for kind, rule in {"image": _image, "link_open": _link}.items():
        parser.add_render_rule(kind, rule)
    for kind in ("heading_open", "heading_close"):
        parser.add_render_rule(kind, _heading)
    return parser


def _fenced(source: str, language: str, _: str) -> str:
    return highlighted(source) if language in ("python", "py", "pycon") else ""


def _as_typed(state: StateInline, silent: bool) -> bool:
    found = _AS_TYPED.match(state.src, state.pos, state.posMax)
    if found:
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return bool(found)


def _heading(_: RendererHTML, tokens: Sequence[Token], at: int, *__: Any) -> str:
    """Below the page's own headings, whatever its level."""
    return "<h4>" if tokens[at].nesting > 0 else "</h4>\n"


def _link(_: RendererHTML, tokens: Sequence[Token], at: int, *__: Any) -> str:
    return _anchor(str(tokens[at].attrs["href"]))


def _anchor(address: str) -> str:
    is_outside = _OUTSIDE.match(address)
    return f'<a href="{html.escape(address)}" rel="noreferrer">' if is_outside else "<a>"


def _image(_: RendererHTML, tokens: Sequence[Token], at: int, __: Any, env: Any) -> str:
    address, words = str(tokens[at].attrs["src"]), html.escape(tokens[at].content)
    held = address if address.startswith("data:") else env["pictures"].get(unquote(address))
    if held:
        return f'<img src="{html.escape(held)}" alt="{words}">'
    return f"{_anchor(address)}[picture{': ' if words else ''}{words}]</a>"
