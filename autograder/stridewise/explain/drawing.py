"""A scene as a picture: the grids side by side, and under them the storage strips."""

import textwrap

from stridewise.explain.canvas import (
    Box,
    Font,
    Tile,
    as_png,
    beside,
    centred,
    label,
    stacked,
    text_width,
    tile,
    wrapped,
)
from stridewise.explain.colours import (
    ALERT,
    ALERT_GROUND,
    INK,
    MUTED,
    PAPER,
    PLAIN,
    RULE,
    Colour,
    SlotColours,
    ramp_colour,
)
from stridewise.explain.elision import Positions, even_length
from stridewise.explain.scene import Block, Cell, Grid, Scene, Strip
from stridewise.explain.wording import shortened

_WIDTH = 868
_MARGIN = 16
_SEAM = 2
_GAP_WIDTH = 16
_CELL = 30
_USES_HEIGHT = 15

_TITLE = Font("DejaVuSans-Bold", 13)
_CAPTION = Font("DejaVuSans", 11.5)
_VALUE = Font("DejaVuSans", 13)
_SMALL = Font("DejaVuSans", 10)
_STRONG = Font("DejaVuSans-Bold", 10)
_SLOT = Font("DejaVuSans", 8.5)


def draw(scene: Scene) -> bytes:
    colours = SlotColours(scene)
    grids = [stacked([_caption(grid, scene), _elements(grid, colours)], 7) for grid in scene.grids]
    sections = [wrapped(grids, _WIDTH, 32, 20)]
    if scene.strips:
        strips = [_storage(scene, storage, colours) for storage in range(scene.storages)]
        sections.append(wrapped(strips, _WIDTH, 32, 14))
        rule = tile(Tile(max(section.width for section in sections), 1, PLAIN, radius=0))
        sections.insert(1, rule)
    if key := _key(scene):
        sections.append(wrapped(key, max(420, *(section.width for section in sections)), 16, 3))
    page = stacked(sections, 12)
    return as_png(centred(page, page.width + 2 * _MARGIN, page.height + 2 * _MARGIN))


def _caption(grid: Grid, scene: Scene) -> Box:
    title = [label(grid.name, _TITLE)]
    if grid.storage is not None and scene.storages > 1:
        title.append(_badge(scene.storage_name(grid.storage), grid.storage))
    geometry = grid.geometry
    if text_width(geometry, _CAPTION) > 200:
        geometry = geometry.replace(", strides", "\nstrides")
    lines = [(line, INK) for line in geometry.splitlines()] + [(", ".join(grid.facts), MUTED)]
    captions = [
        label(part, _CAPTION, ink) for text, ink in lines for part in textwrap.wrap(text, 90)
    ]
    return stacked([beside(title, 8), *captions], 2)


def _badge(text: str, storage: int) -> Box:
    colour = ramp_colour(storage, 0.4)
    return _on(Tile(text_width(text, _SMALL) + 12, 16, colour, radius=8), text, _SMALL, INK)


def _on(ground: Tile, text: str, font: Font, ink: Colour) -> Box:
    words = centred(label(text, font, ink, ground.fill), ground.width, ground.height)
    return Box(ground.width, ground.height, [(0, 0, ground), (0, 0, words)])


def _gap(mark: str, width: float, height: float) -> Box:
    return centred(label(mark, _VALUE, MUTED), width, height)


def _elements(grid: Grid, colours: SlotColours) -> Box:
    if not grid.blocks:
        return _on(Tile(100, _CELL, PAPER, RULE), "no elements", _CAPTION, MUTED)
    width = _CELL + 2
    for cell in grid.cells():
        corner = text_width(str(cell.slot), _SLOT) + (18 if cell.wrong else 8)
        width = max(width, text_width(cell.label, _VALUE) + 10, corner)

    def draw_row(row: list[Cell | None] | None, across: float) -> Box:
        if row is None:
            return _gap("⋮", across, _GAP_WIDTH)
        cells = (
            _cell(cell, grid, width, colours) if cell else _gap("⋯", _GAP_WIDTH, _CELL + 2)
            for cell in row
        )
        # Only a lone row may wrap: the rows of a matrix would no longer line up.
        limit = _WIDTH if len(grid.panel.layout.shape) == 1 else float("inf")
        return wrapped(cells, limit, _SEAM, 6)

    def draw_block(block: Block | None) -> Box:
        if block is None:
            return _gap("⋯", _GAP_WIDTH, 2 * _CELL)
        first = draw_row(block.rows[0], 0)
        rows = stacked([first, *(draw_row(row, first.width) for row in block.rows[1:])], _SEAM)
        return stacked([label(block.title, _SMALL, MUTED), rows], 2) if block.title else rows

    lines = (
        wrapped(map(draw_block, blocks), _WIDTH, 10, 6) if blocks else _gap("⋮", width, _GAP_WIDTH)
        for blocks in grid.blocks
    )
    return stacked(lines, 8)


def _cell(cell: Cell, grid: Grid, width: int, colours: SlotColours) -> Box:
    height = _CELL + 2
    if grid.storage is None:
        fill, drop = ALERT_GROUND if cell.wrong else PLAIN, 0
    else:
        fill, drop = colours.of(grid.storage, cell.slot * grid.panel.itemsize), 4
    ground = Tile(width, height, fill, ALERT if cell.wrong else None, 2)
    value = centred(label(cell.label, _VALUE, INK, fill), width, height)
    parts: list[tuple[float, float, Box]] = [(0, 0, tile(ground)), (0, drop, value)]
    if grid.storage is not None:
        parts.append((3, 2, label(str(cell.slot), _SLOT, INK, fill)))
    if cell.wrong:
        parts.append((width - 11, 0, _cross()))
    return Box(width, height, parts)


def _cross() -> Box:
    return _on(Tile(11, 11, ALERT), "✕", _SLOT, PAPER)


def _storage(scene: Scene, storage: int, colours: SlotColours) -> Box:
    """One strip for each dtype that reads the storage, lined up byte for byte where they fit."""
    strips = [strip for strip in scene.strips if strip.storage == storage]
    names = ["slot", *(shortened(uses.name, 20) for strip in strips for uses in strip.uses)]
    margin = max(text_width(name, _SMALL) for name in names) + 8
    room = _WIDTH - margin
    pitches = [_slot_width(strip) + _SEAM for strip in strips]
    per_byte = max(pitch / strip.itemsize for pitch, strip in zip(pitches, strips, strict=True))
    widest = max(strip.itemsize for strip in strips)
    if per_byte * widest <= room / 3 and all(None not in strip.slots for strip in strips):
        pitches = [per_byte * strip.itemsize for strip in strips]
        room -= room % round(per_byte * widest)
    return stacked(
        (
            _strip(strip, pitch, margin, int(room // pitch), colours)
            for strip, pitch in zip(strips, pitches, strict=True)
        ),
        10,
    )


def _slot_width(strip: Strip) -> int:
    widths = [_CELL - 2]
    for slot, text in strip.labels.items():
        widths += [text_width(text, _VALUE) + 8, text_width(str(slot), _SMALL) + 4]
        widths += [text_width(_times(uses.counts[slot]), _STRONG) + 2 for uses in strip.uses]
    return max(widths)


def _strip(strip: Strip, pitch: float, margin: float, fitting: int, colours: SlotColours) -> Box:
    summary = centred(
        label(strip.summary, _CAPTION, MUTED), text_width(strip.summary, _CAPTION), 17
    )
    lines = [beside([label(strip.name, _TITLE), summary], 8)]
    heads = [("slot", 14), ("", _CELL)]
    heads += [(shortened(uses.name, 20), _USES_HEIGHT) for uses in strip.uses]
    names = stacked(
        Box(margin, height, [(0, 1, label(name, _SMALL, MUTED))]) for name, height in heads
    )
    length = even_length(len(strip.slots), max(1, fitting))
    for start in range(0, len(strip.slots), length):
        slots: Positions = strip.slots[start : start + length]
        columns = (_slot(strip, slot, pitch - _SEAM, colours) for slot in slots)
        lines.append(beside([names, beside(columns, _SEAM)]))
    return stacked(lines, 5)


def _slot(strip: Strip, slot: int | None, width: float, colours: SlotColours) -> Box:
    if slot is None:
        return stacked([Box(0, 14), _gap("⋯", _GAP_WIDTH, _CELL - 2)])
    if strip.is_used(slot):
        ground, ink = Tile(width, _CELL - 2, colours.of(strip.storage, slot * strip.itemsize)), INK
    else:
        ground, ink = Tile(width, _CELL - 2, PAPER, RULE), MUTED
    return stacked(
        [
            centred(label(str(slot), _SMALL, MUTED), width, 14),
            _on(ground, strip.labels[slot], _VALUE, ink),
            Box(0, 2),
            *(
                centred(label(_times(uses.counts[slot]), _STRONG), width, _USES_HEIGHT)
                for uses in strip.uses
            ),
        ]
    )


def _times(count: int | None) -> str:
    if count is None:
        return "?"
    return "" if count == 0 else "●" if count == 1 else f"×{count:,}"


def _key(scene: Scene) -> list[Box]:
    """Explains only the marks that this picture has."""
    counts = {count for s in scene.strips for uses in s.uses for count in uses.counts.values()}
    entries: list[tuple[Box, str]] = []
    if any(grid.blocks and grid.storage is not None for grid in scene.grids):
        entries.append((Box(-4, 0), "corner number: the element's slot"))
    if 1 in counts:
        entries.append((label("●", _STRONG), "used once"))
    if many := min((count for count in counts if count and count > 1), default=None):
        entries.append((label(_times(many), _STRONG), f"used by {many:,} elements"))
    if any(not strip.is_used(slot) for strip in scene.strips for slot in strip.labels):
        entries.append((tile(Tile(11, 11, PAPER, RULE)), "unused"))
    if any(grid.panel.wrong for grid in scene.grids):
        entries.append((_cross(), "wrong"))
    return [beside([mark, label(text, _SMALL, MUTED)], 4) for mark, text in entries]
