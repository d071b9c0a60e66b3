"""`show`: draw tensors above the storage that they live in."""

import sys

from stridewise.explain.picture.picture import Picture, named_panels


def show(*tensors: object, **named: object) -> None:
    """Draw each tensor's elements, and under them the storage slots that they live in.

    `show(x, x.t())` names the panels as written; `show(before=x, after=y)` uses your names.
    To keep the picture, use `Picture.of(x, x.t())`, which has `.png`, `.text` and `.save(path)`.
    """
    display(Picture(named_panels(sys._getframe(1), "show", tensors, named)))


def display(thing: object) -> None:
    """Rich output in a notebook, and the plain text anywhere else."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        ipython.display.display(thing)
    else:
        print(thing)
