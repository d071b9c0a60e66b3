"""`show`: draw tensors above the storage that they live in."""

import sys
from collections.abc import Mapping
from html import escape
from typing import Any

from stridewise.explain.picture.picture import Picture, named_panels


def show(*tensors: object, **named: object) -> None:
    """Draw each tensor's elements, and under them the storage slots that they live in.

    `show(x, x.t())` names the panels as written; `show(before=x, after=y)` uses your names.
    To keep the picture, use `Picture.of(x, x.t())`, which has `.png`, `.text` and `.save(path)`.
    """
    display(Picture(named_panels(sys._getframe(1), "show", tensors, named)))


def notebook_shell() -> Any:
    """IPython's shell if this is a notebook's kernel, and otherwise None."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def display(thing: object) -> None:
    """Rich output in a notebook, and the plain text anywhere else."""
    if notebook_shell():
        sys.modules["IPython"].display.display(thing)
    else:
        print(thing)


def as_html(data: Mapping[str, Any], metadata: Mapping[str, Any]) -> str:
    """An output, to stand inside another. Its text is the picture's alternative."""
    text = escape(str(data.get("text/plain", "")).rstrip("\n"))
    if "text/html" in data:
        return str(data["text/html"])
    if png := data.get("image/png"):
        width = metadata.get("image/png", {}).get("width")
        size = f' width="{width}"' if width else ""
        return f'<p><img src="data:image/png;base64,{png}"{size} alt="{text}"></p>'
    return f'<pre style="margin: 8px 0">{text}</pre>'
