"""The colour of a slot tells where in its storage it lies.

Each ramp darkens steadily, so the order survives any colour blindness and a grey print. A
contiguous tensor reads as a smooth gradient, and any other layout breaks it up.
"""

import bisect
import functools

from stridewise.explain.picture.scene import Scene

Colour = tuple[int, int, int]

PAPER: Colour = (255, 255, 255)
INK: Colour = (20, 26, 36)
MUTED: Colour = (92, 102, 116)
RULE: Colour = (203, 209, 217)
PLAIN: Colour = (236, 240, 245)
ALERT: Colour = (176, 22, 32)
ALERT_GROUND: Colour = (255, 236, 234)

_RAMPS: list[list[Colour]] = [
    [(232, 247, 208), (160, 221, 190), (98, 190, 210), (92, 149, 222)],
    [(255, 243, 191), (255, 208, 122), (248, 163, 96), (226, 118, 106)],
    [(250, 232, 243), (234, 193, 230), (196, 162, 228), (152, 134, 220)],
]
# More steps could not be told apart, and would overflow the PNG's palette.
_STEPS = 23


@functools.cache
def mixed(start: Colour, end: Colour, share: float) -> Colour:
    red, green, blue = (round(a + (b - a) * share) for a, b in zip(start, end, strict=True))
    return red, green, blue


def ramp_colour(storage: int, share: float) -> Colour:
    ramp = _RAMPS[storage % len(_RAMPS)]
    position = round(share * _STEPS) / _STEPS * (len(ramp) - 1)
    stop = min(int(position), len(ramp) - 2)
    return mixed(ramp[stop], ramp[stop + 1], position - stop)


class SlotColours:
    """Spreads a ramp over each storage's drawn slots, by byte, so that dtypes agree."""

    def __init__(self, scene: Scene) -> None:
        starts: list[set[int]] = [set() for _ in range(scene.storages)]
        for strip in scene.strips:
            starts[strip.storage].update(slot * strip.itemsize for slot in strip.labels)
        for grid in scene.grids:
            if grid.storage is not None:
                inside = (cell.slot for cell in grid.cells() if cell.slot < grid.panel.storage_size)
                starts[grid.storage].update(slot * grid.panel.itemsize for slot in inside)
        self._starts = [sorted(found) for found in starts]

    def of(self, storage: int, byte: int) -> Colour:
        starts = self._starts[storage]
        if len(starts) < 2:
            return ramp_colour(storage, 0.5)
        return ramp_colour(storage, min(1, bisect.bisect_left(starts, byte) / (len(starts) - 1)))
