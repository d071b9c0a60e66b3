"""The upper half of a picture: each tensor's caption and elements."""

import math
import textwrap

from stridewise.explain.picture.drawing.canvas import (
    Box,
    Tile,
    beside,
    centred,
    label,
    stacked,
    text_width,
    tile,
    wrapped,
)
from stridewise.explain.picture.drawing.colours import (
    ALERT,
    ALERT_GROUND,
    INK,
    MUTED,
    PAPER,
    PLAIN,
    RULE,
    SlotColours,
    ramp_colour,
)
from stridewise.explain.picture.drawing.style import (
    CAPTION,
    CORNER,
    GAP,
    SEAM,
    SMALL,
    TITLE,
    VALUE,
    ellipsis,
    written_on,
)
from stridewise.explain.picture.scene import Cell, ElementGrid, GridBlock, Scene

_CELL = 32
_BETWEEN = 28


def draw_grids(scene: Scene, colours: SlotColours, width: int) -> Box:
    """Side by side, unless that would be much taller than starting a new line."""
    count = len(scene.grids) or 1
    share = (width - _BETWEEN * (count - 1)) / count
    captions = [_caption(grid, scene, share) for grid in scene.grids]
    height = max((caption.height for caption in captions), default=0)

    def arranged(room: float) -> Box:
        panels = (
            stacked([caption._replace(height=height), _elements(grid, colours, room, width)], 7)
            for grid, caption in zip(scene.grids, captions, strict=True)
        )
        return wrapped(panels, width, _BETWEEN, 20)

    roomy = arranged(width)
    if len(roomy.parts) <= 1:
        return roomy
    narrow = arranged(share)
    return narrow if len(narrow.parts) == 1 and narrow.height <= 1.25 * roomy.height else roomy


def cross() -> Box:
    return written_on(Tile(12, 12, ALERT), "✕", CORNER, PAPER)


def _caption(grid: ElementGrid, scene: Scene, room: float) -> Box:
    title = [label(grid.name, TITLE)]
    if grid.storage is not None and scene.storages > 1:
        name = scene.storage_name(grid.storage)
        pill = Tile(text_width(name, SMALL) + 12, 16, ramp_colour(grid.storage, 0.4), radius=8)
        title.append(written_on(pill, name, SMALL))
    geometry = grid.geometry
    if any(text_width(other.geometry, CAPTION) > room for other in scene.grids):
        geometry = geometry.replace(", strides", "\nstrides")
    lines = [(line, INK) for line in geometry.splitlines()] + [(", ".join(grid.facts), MUTED)]
    wrapped_lines = (
        label(part, CAPTION, ink) for text, ink in lines for part in textwrap.wrap(text, 120)
    )
    return stacked([beside(title, 8), *wrapped_lines], 2)


def _elements(grid: ElementGrid, colours: SlotColours, room: float, line: int) -> Box:
    if not grid.blocks:
        return written_on(Tile(100, _CELL, PAPER, RULE), "no elements", CAPTION, MUTED)
    width = _CELL
    for cell in grid.cells():
        corner = 0 if grid.storage is None else text_width(str(cell.slot), CORNER)
        width = max(width, text_width(cell.label, VALUE) + 10, corner + (18 if cell.wrong else 8))

    def draw_row(row: list[Cell | None]) -> Box:
        cells = (_cell(c, grid, width, colours) if c else ellipsis("⋯", GAP, _CELL) for c in row)
        # Only a vector may wrap, and only when it must: wrapped, it looks like a matrix.
        return wrapped(cells, line if len(grid.panel.layout.shape) == 1 else math.inf, SEAM, 8)

    def draw_block(block: GridBlock | None) -> Box:
        if block is None:
            return ellipsis("⋯", GAP, 2 * _CELL)
        drawn = [draw_row(row) if row else None for row in block.rows]
        gap = ellipsis("⋮", max(row.width for row in drawn if row), GAP)
        rows = stacked((row or gap for row in drawn), SEAM)
        return stacked([label(block.title, SMALL, MUTED), rows], 2) if block.title else rows

    lines = (
        wrapped(map(draw_block, blocks), room, 10, 6) if blocks else ellipsis("⋮", width, GAP)
        for blocks in grid.blocks
    )
    return stacked(lines, 8)


def _cell(cell: Cell, grid: ElementGrid, width: int, colours: SlotColours) -> Box:
    if grid.storage is None:
        fill, drop = (ALERT_GROUND, 3) if cell.wrong else (PLAIN, 0)
    else:
        fill, drop = colours.of(grid.storage, cell.slot * grid.panel.itemsize), 4
    ground = Tile(width, _CELL, fill, ALERT if cell.wrong else None, 2)
    value = centred(label(cell.label, VALUE, INK, fill), width, _CELL)
    parts: list[tuple[float, float, Box]] = [(0, 0, tile(ground)), (0, drop, value)]
    if grid.storage is not None:
        parts.append((3, 2, label(str(cell.slot), CORNER, INK, fill)))
    if cell.wrong:
        parts.append((width - 12, 0, cross()))
    return Box(width, _CELL, parts)
