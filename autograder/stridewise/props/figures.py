"""The one look of the chapters' figures: opaque, small, and the same bytes on every run."""

import base64
import io
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from stridewise.explain.show import display

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
_DPI = 160
_CSS_DPI = 96


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=_DPI, facecolor="white", layout="constrained")


class _Shown:
    def __init__(self, figure: Figure, text: str) -> None:
        self.figure, self.text = figure, text

    def __repr__(self) -> str:
        return self.text

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, Any], dict[str, Any]]:
        raw, small = io.BytesIO(), io.BytesIO()
        self.figure.savefig(raw, format="png")
        Image.open(raw).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(small, "png")
        data = {"text/plain": self.text, "image/png": base64.b64encode(small.getvalue()).decode()}
        return data, {"image/png": {"width": round(self.figure.get_figwidth() * _CSS_DPI)}}


def show_figure(figure: Figure, text: str) -> None:
    """`text` is what a terminal prints and nbval compares."""
    display(_Shown(figure, text))
