"""Gives each picture of a chapter an alternative text that says what it shows."""

import html
import re
import tomllib
from collections import Counter
from pathlib import Path

from stridewise.errors import StridewiseError

_DESCRIPTIONS = Path(__file__).with_name("descriptions.toml")
_IMAGE = re.compile(r'(?:<p>)?<img (src="[^"]*"(?: width="(\d+)")?) alt="([^"]*)"[^>]*>(?:</p>)?')


class Describer:
    """A picture comes with the text that a terminal prints in its place."""

    def __init__(self, chapter: str = "") -> None:
        self.chapter = chapter
        self.descriptions = tomllib.loads(_DESCRIPTIONS.read_text("utf-8")).get(chapter, {})
        self.seen = Counter[str]()

    def described(self, output: str) -> str:
        return _IMAGE.sub(self._figure, output)

    def _figure(self, image: re.Match[str]) -> str:
        text = html.unescape(image[3])
        in_full = ""
        if text.startswith(("[images: ", "[plot of ")):
            alt = self._written_for(text)
        else:
            # A table makes a poor sentence, so it goes under the picture.
            lines = [line for line in text.splitlines() if line and "  " not in line]
            alt = " ".join(line.removesuffix(".").replace("`", "") + "." for line in lines)
            if "  " in text:
                in_full = f"<details><summary>As text</summary><pre>{image[3]}</pre></details>"
        width = f' style="--width: {image[2]}px"' if image[2] else ""
        picture = f'<div{width}><img {image[1]} alt="{html.escape(alt)}"></div>'
        return f'<div class="sw-picture">{picture}{in_full}</div>'

    def _written_for(self, caption: str) -> str:
        """The caption of a plot or of images names them, but does not say what they look like."""
        self.seen[caption] += 1
        key = caption if self.seen[caption] == 1 else f"{caption} {self.seen[caption]}"
        if key not in self.descriptions:
            raise StridewiseError(
                f"A picture has no alternative text. Under [{self.chapter}] in "
                f'website/{_DESCRIPTIONS.name}, add:\n"{key}" = "What the picture shows."'
            )
        return str(self.descriptions[key])
