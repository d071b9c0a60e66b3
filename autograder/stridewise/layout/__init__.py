"""Shape, strides, offset and addresses as plain data, and the rules that follow from them."""

from stridewise.layout.aliases import count_aliases
from stridewise.layout.broadcast_rule import Clash, broadcast_shape, expanded
from stridewise.layout.model import Index, Layout, Shape, Strides, indices, row_major_strides
from stridewise.layout.view_rule import Unmergeable, view_strides

__all__ = [
    "Clash",
    "Index",
    "Layout",
    "Shape",
    "Strides",
    "Unmergeable",
    "broadcast_shape",
    "count_aliases",
    "expanded",
    "indices",
    "row_major_strides",
    "view_strides",
]
