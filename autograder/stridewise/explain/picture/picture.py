"""Panels, drawn as a PNG in a notebook and as text everywhere else."""

import base64
import functools
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, Self

from stridewise.errors import StridewiseError
from stridewise.explain.picture.panel import Panel
from stridewise.explain.picture.scene import Scene
from stridewise.explain.picture.text_form import as_text

MimeBundle = tuple[dict[str, Any], dict[str, Any]]


class Picture:
    def __init__(self, panels: Sequence[Panel], *, wrap_at: int | None = None) -> None:
        """`wrap_at` lays the picture out for a narrow screen, in CSS pixels without margins."""
        self.panels, self._wrap_at = tuple(panels), wrap_at

    @classmethod
    def of(cls, /, *tensors: object, **named: object) -> Self:
        """The picture that `show` would display, to keep or to save."""
        return cls(named_panels(sys._getframe(1), "of", tensors, named))

    @functools.cached_property
    def scene(self) -> Scene:
        return Scene(self.panels)

    @functools.cached_property
    def text(self) -> str:
        return as_text(self.scene)

    @functools.cached_property
    def png(self) -> bytes:
        from stridewise.explain.picture.drawing.png import draw

        return draw(self.scene, self._wrap_at) if self._wrap_at else draw(self.scene)

    @property
    def size(self) -> tuple[int, int]:
        """The width and height at which to display `png`, in CSS pixels."""
        from stridewise.explain.picture.drawing.canvas import display_size

        return display_size(self.png)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .png or a .txt file."""
        path = Path(path)
        if path.suffix.lower() not in (".png", ".txt"):
            raise StridewiseError(f"Cannot save a picture as {path}. End the name in .png or .txt.")
        try:
            path.write_bytes(self.png if path.suffix.lower() == ".png" else self.text.encode())
        except OSError as error:
            raise StridewiseError(
                f"Cannot write {path}: {error.strerror}. Choose a folder that you can write to."
            ) from None

    def __repr__(self) -> str:
        return self.text

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> MimeBundle:
        try:
            width, _ = self.size
        except ImportError:
            return {"text/plain": self.text}, {}
        # With a width alone, a narrow window shrinks the picture without squashing it.
        data = {"text/plain": self.text, "image/png": base64.b64encode(self.png).decode()}
        return data, {"image/png": {"width": width}}


def named_panels(
    caller: FrameType, function: str, tensors: Sequence[object], named: Mapping[str, object]
) -> list[Panel]:
    """Panels for the arguments of `function`, the positional ones named as `caller` wrote them."""
    # Grading draws panels in processes that have no need of torch.
    from stridewise.explain.arguments import written_arguments
    from stridewise.explain.picture.snapshot import panels_of

    if not tensors and not named:
        raise StridewiseError("There is nothing to draw. Pass one or more tensors: show(x, x.t()).")
    names = written_arguments(caller, function, len(tensors)) or [
        f"tensor {number}" for number in range(1, len(tensors) + 1)
    ]
    return panels_of([*zip(names, tensors, strict=True), *named.items()])
