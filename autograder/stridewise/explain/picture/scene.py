"""What a picture contains, whether it then becomes text, pixels or the explorer's page."""

import itertools
import string
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stridewise.explain.picture.elision import Positions, drawn_positions, drawn_slots, sampled
from stridewise.explain.picture.panel import Panel
from stridewise.formatting import counted, in_bytes, shortened, value_label
from stridewise.layout import Index, count_aliases

_LONGEST_NAME = 48


class Cell(NamedTuple):
    element: Index
    slot: int
    label: str
    wrong: bool


class GridBlock(NamedTuple):
    """The last two axes at one index of the others. `None` marks elided rows and cells."""

    title: str
    rows: list[list[Cell | None] | None]


@dataclass(frozen=True)
class ElementGrid:
    panel: Panel
    name: str
    # The storage's number, in order of appearance.
    storage: int | None
    # Rows of blocks: the third axis from the end runs across, and those before it run down.
    blocks: list[list[GridBlock | None] | None]

    def cells(self) -> Iterator[Cell]:
        for blocks in filter(None, self.blocks):
            for block in filter(None, blocks):
                for row in filter(None, block.rows):
                    yield from filter(None, row)

    def slots_to_show(self) -> list[int]:
        slots = [cell.slot for cell in self.cells()]
        return slots if len(slots) == self.panel.layout.numel else sampled(slots)

    @property
    def geometry(self) -> str:
        layout = self.panel.layout
        return f"shape {layout.shape}" if self.storage is None else str(layout)

    @property
    def facts(self) -> list[str]:
        panel = self.panel
        facts = [panel.dtype, *panel.notes]
        if self.storage is not None:
            facts.insert(0, "contiguous" if panel.layout.is_contiguous else "not contiguous")
        facts += ["conjugated on reading"] * panel.conjugated
        facts += ["negated on reading"] * panel.negated
        return facts


class Uses(NamedTuple):
    """How many of one tensor's elements lie in each drawn slot; `None` where that is unknown."""

    name: str
    counts: dict[int, int | None]


@dataclass(frozen=True)
class Strip:
    """One storage, read as one dtype."""

    name: str
    storage: int
    size: int
    dtype: str
    itemsize: int
    slots: Positions
    labels: dict[int, str]
    uses: list[Uses]

    @property
    def summary(self) -> str:
        nbytes = in_bytes(self.size * self.itemsize)
        return f"{counted(self.size, 'slot')} of {self.dtype}, {nbytes}"

    def is_used(self, slot: int) -> bool:
        return any(uses.counts[slot] != 0 for uses in self.uses)


class Scene:
    def __init__(self, panels: Sequence[Panel]) -> None:
        keys = dict.fromkeys(panel.storage for panel in panels if panel.storage is not None)
        numbers: dict[Hashable, int] = {key: number for number, key in enumerate(keys)}
        self.storages = len(numbers)
        self.grids = [
            ElementGrid(
                panel,
                shortened(panel.name, _LONGEST_NAME),
                numbers.get(panel.storage),
                _blocks(panel, _first_wrong(panel, panels)),
            )
            for panel in panels
        ]
        readers: dict[tuple[int, str], list[ElementGrid]] = {}
        for grid in self.grids:
            if grid.storage is not None:
                readers.setdefault((grid.storage, grid.panel.dtype), []).append(grid)
        self.strips: list[Strip] = []
        for storage, dtype in sorted(readers, key=lambda key: key[0]):
            again = self.strips and self.strips[-1].storage == storage
            name = ("the same " if again else "") + self.storage_name(storage)
            self.strips.append(_strip(name, storage, readers[storage, dtype]))

    def storage_name(self, storage: int) -> str:
        if self.storages == 1:
            return "storage"
        return f"storage {string.ascii_uppercase[storage] if storage < 26 else storage + 1}"


def _first_wrong(panel: Panel, panels: Sequence[Panel]) -> Index | None:
    """Panels of one shape keep the same wrong element in sight, so that it can be compared."""
    shape = panel.layout.shape
    marked = (index for other in panels if other.layout.shape == shape for index in other.wrong)
    return min(
        (
            index
            for index in marked
            if len(index) == len(shape)
            and all(0 <= i < size for i, size in zip(index, shape, strict=True))
        ),
        default=None,
    )


def _blocks(panel: Panel, focus: Index | None) -> list[list[GridBlock | None] | None]:
    if panel.layout.numel == 0:
        return []
    axes = drawn_positions(panel.layout.shape, focus)
    down, across, rows, columns = axes[:-3], axes[-3:-2], axes[-2:-1], axes[-1:]

    def cell(index: Index) -> Cell:
        slot = panel.layout.slot(index)
        return Cell(index, slot, value_label(panel.element(slot)), index in panel.wrong)

    def row(index: Index) -> list[Cell | None]:
        return [None if i is None else cell(index + i) for i in _walk(columns)]

    def block(index: Index) -> GridBlock:
        title = str(list(index)) if index else ""
        return GridBlock(title, [None if i is None else row(index + i) for i in _walk(rows)])

    def blocks(index: Index) -> list[GridBlock | None]:
        return [None if i is None else block(index + i) for i in _walk(across)]

    return [None if i is None else blocks(i) for i in _walk(down)]


def _walk(axes: Sequence[Positions]) -> list[Index | None]:
    """The drawn indices of `axes` in reading order, with one `None` for each gap."""
    found: list[Index | None] = [()]
    for positions in axes:
        longer = (
            None if index is None or i is None else (*index, i)
            for index in found
            for i in positions
        )
        found = [index for index, _ in itertools.groupby(longer)]
    return found


def _strip(name: str, storage: int, grids: list[ElementGrid]) -> Strip:
    panels = [grid.panel for grid in grids]
    size = max(panel.storage_size for panel in panels)
    slots = drawn_slots(size, [slot for grid in grids for slot in grid.slots_to_show()])
    drawn = [slot for slot in slots if slot is not None]
    labels = {}
    for slot in drawn:
        known = (value for panel in panels if (value := panel.stored(slot)) is not None)
        labels[slot] = value_label(next(known, None))
    uses = [
        Uses(grid.name, {slot: count_aliases(grid.panel.layout, slot) for slot in drawn})
        for grid in grids
    ]
    return Strip(name, storage, size, panels[0].dtype, panels[0].itemsize, slots, labels, uses)
