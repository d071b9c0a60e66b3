"""`show`: draw tensors above the storage that they live in."""

import sys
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
