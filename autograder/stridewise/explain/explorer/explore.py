"""`explore`: change a layout by hand, and see where each element lands."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from stridewise.errors import StridewiseError
from stridewise.explain.arguments import strided
from stridewise.explain.explorer.exploration import MOST_AXES, MOST_SLOTS, Exploration
from stridewise.explain.picture.picture import Picture
from stridewise.explain.picture.snapshot import panels_of, read_slots

if TYPE_CHECKING:
    from stridewise.explain.explorer.widget import Explorer


def explore(x: object = None) -> "Explorer | Picture":
    """A widget that starts from the layout of `x`, which it never changes. End a cell with it.

    Where widgets do not run, a picture of the first layout stands in.
    """
    if x is None:
        x = torch.arange(24, device="cpu")[:12].view(3, 4)
    tensor = strided(x, "The argument of explore")
    (panel,) = panels_of([("x", tensor)])
    size = panel.storage_size
    if size > MOST_SLOTS or tensor.ndim > MOST_AXES:
        raise StridewiseError(
            f"explore has room for {MOST_SLOTS} slots and {MOST_AXES} axes, and this tensor has "
            f"{size:,} and {tensor.ndim}. Clone a small part of it, or use show, which elides."
        )
    whole = replace(panel, values=read_slots(tensor, range(size)))
    start = Exploration(whole.layout, whole.dtype, tuple(map(whole.element, range(size))))
    try:
        from stridewise.explain.explorer.widget import Explorer
    except ImportError:
        return Picture([start.panel])
    return Explorer(start)
