"""The links in Markdown: finding them, changing them, and switching them off for a time."""

import html
import re
from collections.abc import Callable
from typing import NamedTuple

# Code comes first, since `table[key](x)` is no link.
_LINK = re.compile(
    r"```.*?```|`[^`]*`|(?P<image>!?)\[(?P<text>(?:`[^`]*`|[^][`])*+)\]"
    r"""\((?P<target>(?:[^()\s]|\([^()\s]*\))++)(?P<title> +"[^"]*")?\)""",
    re.DOTALL,
)
_SWITCHED_OFF = re.compile(
    r"<span data-link='([^'<]*)'>([^<]*?) \(not in this course\)</span>", re.DOTALL
)


class MarkdownLink(NamedTuple):
    text: str
    target: str
    image: str = ""
    title: str = ""

    def to(self, target: str | None) -> str:
        """As Markdown. Without a target it is only the text."""
        return f"{self.image}[{self.text}]({target}{self.title})" if target else self.text

    @property
    def switched_off(self) -> str:
        """Shows as text, and keeps the target for `switched_on`."""
        if self.image or "<" in self.text:
            return self.to(self.target)
        kept = html.escape(self.target + self.title)
        return f"<span data-link='{kept}'>{self.text} (not in this course)</span>"


def switched_on(text: str) -> str:
    """As it was written, whichever chapters the course has. It works on a notebook's JSON too."""
    return _SWITCHED_OFF.sub(lambda found: f"[{found[2]}]({html.unescape(found[1])})", text)


def relinked(markdown: str, rewrite: Callable[[MarkdownLink], str]) -> str:
    def rewritten(found: re.Match[str]) -> str:
        return rewrite(MarkdownLink(**found.groupdict(""))) if found["target"] else found[0]

    return _LINK.sub(rewritten, switched_on(markdown))


def targets_in(markdown: str) -> list[str]:
    return [found["target"] for found in _LINK.finditer(switched_on(markdown)) if found["target"]]


def without_links(markdown: str) -> str:
    return relinked(markdown, lambda link: link.text)
