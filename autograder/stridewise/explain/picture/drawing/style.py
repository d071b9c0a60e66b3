"""The sizes, fonts and small marks that grids and strips have in common."""

from stridewise.explain.picture.drawing.canvas import Box, Font, Tile, centred, label
from stridewise.explain.picture.drawing.colours import INK, MUTED, Colour

# With the margins, a picture is at most about 900 pixels wide.
WIDTH = 868
SEAM = 2
GAP = 16

TITLE = Font("DejaVuSans-Bold", 13)
CAPTION = Font("DejaVuSans", 11.5)
VALUE = Font("DejaVuSans", 13)
SMALL = Font("DejaVuSans", 10)
STRONG = Font("DejaVuSans-Bold", 9.5)
CORNER = Font("DejaVuSans", 8.5)


def written_on(ground: Tile, text: str, font: Font, ink: Colour = INK) -> Box:
    words = centred(label(text, font, ink, ground.fill), ground.width, ground.height)
    return Box(ground.width, ground.height, [(0, 0, ground), (0, 0, words)])


def ellipsis(mark: str, width: float, height: float) -> Box:
    return centred(label(mark, VALUE, MUTED), width, height)
