"""Shape, strides, offset and addresses as plain data, and the rules that follow from them."""

from stridewise.layout.model import Index, Layout, Shape, Strides, indices, row_major_strides
from stridewise.layout.view_rule import Unmergeable, view_strides

__all__ = [
    "Index",
    "Layout",
    "Shape",
    "Strides",
    "Unmergeable",
    "indices",
    "row_major_strides",
    "view_strides",
]
