"""The lower half of a picture: each storage's slots, and a track per tensor that uses them."""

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
from stridewise.explain.picture.drawing.colours import INK, MUTED, PAPER, PLAIN, RULE, SlotColours
from stridewise.explain.picture.drawing.style import (
    CAPTION,
    GAP,
    SEAM,
    SMALL,
    STRONG,
    TITLE,
    VALUE,
    ellipsis,
    written_on,
)
from stridewise.explain.picture.elision import even_length
from stridewise.explain.picture.scene import Scene, Strip
from stridewise.formatting import shortened

_SLOT = 28
_NUMBERS = 14
_TRACK = 14
_LONGEST_NAME = 22


def draw_strips(scene: Scene, colours: SlotColours, width: int) -> Box:
    names = [name for strip in scene.strips for name in _names(strip)]
    margin = max(text_width(name, SMALL) for name in ["slot", *names]) + 8
    storages = (
        _storage(
            [strip for strip in scene.strips if strip.storage == number], margin, colours, width
        )
        for number in range(scene.storages)
    )
    return wrapped(storages, width, 28, 14)


def use_mark(count: int | None, width: float) -> Box:
    """A hairline for no use, a bar for one, and a dark label for many."""
    if count == 0:
        return centred(tile(Tile(width, 1, PLAIN, radius=0)), width, _TRACK)
    if count == 1:
        return centred(tile(Tile(width, 4, MUTED, radius=1.5)), width, _TRACK)
    return written_on(
        Tile(max(width, _times_width(count)), _TRACK, INK), _times(count), STRONG, PAPER
    )


def _times(count: int | None) -> str:
    return "?" if count is None else f"×{count:,}"


def _times_width(count: int | None) -> int:
    return text_width(_times(count), STRONG) + 6


def _names(strip: Strip) -> list[str]:
    return [shortened(uses.name, _LONGEST_NAME) for uses in strip.uses]


def _storage(strips: list[Strip], margin: float, colours: SlotColours, width: int) -> Box:
    """One strip for each dtype that reads the storage, lined up byte for byte where they fit."""
    room = width - margin
    pitches: list[float] = [_slot_width(strip) + SEAM for strip in strips]
    per_byte = max(pitch / strip.itemsize for pitch, strip in zip(pitches, strips, strict=True))
    widest = per_byte * max(strip.itemsize for strip in strips)
    if widest <= room / 3 and all(None not in strip.slots for strip in strips):
        pitches = [per_byte * strip.itemsize for strip in strips]
        per_line = even_length(min(len(strip.slots) for strip in strips), int(room // widest))
        lengths = [round(per_line * widest / pitch) for pitch in pitches]
    else:
        lengths = [
            even_length(len(strip.slots), max(1, int(room // pitch)))
            for strip, pitch in zip(strips, pitches, strict=True)
        ]
    return stacked(
        (
            _strip(strip, pitch - SEAM, length, margin, colours)
            for strip, pitch, length in zip(strips, pitches, lengths, strict=True)
        ),
        10,
    )


def _slot_width(strip: Strip) -> int:
    widths = [_SLOT]
    for slot, text in strip.labels.items():
        widths += [text_width(text, VALUE) + 8, text_width(str(slot), SMALL) + 6]
        widths += [_times_width(uses.counts[slot]) for uses in strip.uses]
    return max(widths)


def _strip(strip: Strip, width: float, length: int, margin: float, colours: SlotColours) -> Box:
    summary = stacked([Box(0, 1.5), label(strip.summary, CAPTION, MUTED)])
    lines = [beside([label(strip.name, TITLE), summary], 8)]
    heads = [("slot", _NUMBERS), ("", _SLOT), *((name, _TRACK) for name in _names(strip))]
    names = stacked(
        (Box(margin, height, [(0, 0.5, label(name, SMALL, MUTED))]) for name, height in heads), 1
    )
    for start in range(0, len(strip.slots), length):
        slots = (_slot(strip, slot, width, colours) for slot in strip.slots[start : start + length])
        lines.append(beside([names, beside(slots, SEAM)]))
    return stacked(lines, 6)


def _slot(strip: Strip, slot: int | None, width: float, colours: SlotColours) -> Box:
    if slot is None:
        return stacked([Box(0, _NUMBERS), ellipsis("⋯", GAP, _SLOT)], 1)
    if strip.is_used(slot):
        ground, ink = Tile(width, _SLOT, colours.of(strip.storage, slot * strip.itemsize)), INK
    else:
        ground, ink = Tile(width, _SLOT, PAPER, RULE), MUTED
    number = centred(label(str(slot), SMALL, MUTED), width, _NUMBERS)
    tracks = (use_mark(uses.counts[slot], width) for uses in strip.uses)
    return stacked([number, written_on(ground, strip.labels[slot], VALUE, ink), *tracks], 1)
