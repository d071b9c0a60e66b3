"""A scene as a picture: the grids side by side, under them the storage strips, then a key."""

from stridewise.explain.picture.drawing.canvas import (
    Box,
    Tile,
    as_png,
    beside,
    centred,
    label,
    stacked,
    tile,
    wrapped,
)
from stridewise.explain.picture.drawing.colours import MUTED, PAPER, PLAIN, RULE, SlotColours
from stridewise.explain.picture.drawing.grids import cross, draw_grids
from stridewise.explain.picture.drawing.strips import draw_strips, use_mark
from stridewise.explain.picture.drawing.style import SMALL, WIDTH
from stridewise.explain.picture.scene import Scene

_MARGIN = 16


def draw(scene: Scene, width: int = WIDTH) -> bytes:
    """Grids and strips wrap at `width`. A matrix or a caption that is wider stays whole."""
    colours = SlotColours(scene)
    sections = [draw_grids(scene, colours, width)]
    if scene.strips:
        sections.append(draw_strips(scene, colours, width))
        rule = tile(Tile(max(section.width for section in sections), 1, PLAIN, radius=0))
        sections.insert(1, rule)
    if key := _key(scene):
        room = max(min(420, width), *(section.width for section in sections))
        sections.append(wrapped(key, room, 16, 3))
    page = stacked(sections, 12)
    return as_png(centred(page, page.width + 2 * _MARGIN, page.height + 2 * _MARGIN))


def _key(scene: Scene) -> list[Box]:
    """Explains only the marks that this picture has."""
    counts = {count for s in scene.strips for uses in s.uses for count in uses.counts.values()}
    entries: list[tuple[list[Box], str]] = []
    if any(grid.blocks and grid.storage is not None for grid in scene.grids):
        entries.append(([], "small number: the element's slot"))
    if 1 in counts:
        entries.append(([use_mark(1, 16)], "used once"))
    if many := min((count for count in counts if count and count > 1), default=None):
        entries.append(([use_mark(many, 24)], f"used {many:,} times"))
    if any(not strip.is_used(slot) for strip in scene.strips for slot in strip.labels):
        entries.append(([tile(Tile(12, 12, PAPER, RULE))], "unused"))
    if any(grid.panel.wrong for grid in scene.grids):
        entries.append(([cross()], "wrong"))
    return [beside([*marks, label(text, SMALL, MUTED)], 5) for marks, text in entries]
