"""A scene as plain text: the same on every run, for terminals and for nbval."""

from stridewise.explain.picture.elision import even_length
from stridewise.explain.picture.scene import Cell, ElementGrid, GridBlock, Scene, Strip
from stridewise.formatting import counted, shortened, table

_WIDTH = 100
_GAP = "..."


def as_text(scene: Scene) -> str:
    parts = [_grid(grid, scene) for grid in scene.grids] + [_strip(s) for s in scene.strips]
    return "\n\n".join("\n".join(part) for part in parts)


def _grid(grid: ElementGrid, scene: Scene) -> list[str]:
    facts = [grid.geometry, *grid.facts]
    if grid.storage is not None and scene.storages > 1:
        facts.append(f"in {scene.storage_name(grid.storage)}")
    lines = _elements(grid) if grid.blocks else ["no elements"]
    if grid.panel.wrong:
        lines.append(
            f"* marks a wrong element ({counted(len(grid.panel.wrong), 'element')} in all)"
        )
    return [f"{grid.name}: {', '.join(facts)}", *(f"  {line}".rstrip() for line in lines)]


def _elements(grid: ElementGrid) -> list[str]:
    """The values, and beside them the slot that each one lives in."""
    titles: list[str] = []
    rows: list[list[Cell | None] | None] = []
    for block in (block for blocks in grid.blocks for block in blocks or [None]):
        if block is None and titles[-1:] == [_GAP]:
            continue
        block = block or GridBlock(_GAP, [[]])
        titles += [block.title] + [""] * (len(block.rows) - 1)
        rows += block.rows
    length = max(len(row or ()) for row in rows)
    padded = [[None] * length if row is None else row for row in rows]
    star = " " if grid.panel.wrong else ""
    values = _aligned(
        [[c.label + ("*" if c.wrong else star) if c else _GAP for c in row] for row in padded]
    )
    columns = [["", *titles]] if any(titles) else []
    if grid.storage is None:
        return table(list(zip(*columns, ["", *values], strict=True))[1:], "<")
    slots = _aligned([[str(c.slot) if c else _GAP for c in row] for row in padded])
    if len(rows) == 1 and not columns:
        return table([["values", *values[0].split()], ["slots", *slots[0].split()]], "<>")
    columns += [["values", *values], ["|"] * (len(rows) + 1), ["slots", *slots]]
    return table(list(zip(*columns, strict=True)), "<")


def _aligned(rows: list[list[str]]) -> list[str]:
    width = max(len(label) for row in rows for label in row)
    return [" ".join(label.rjust(width) for label in row) for row in rows]


def _strip(strip: Strip) -> list[str]:
    heads = ["slot", "value", *(f"used by {shortened(uses.name, 24)}" for uses in strip.uses)]
    columns = [
        [_GAP] + [""] * (len(heads) - 1)
        if slot is None
        else [str(slot), strip.labels[slot], *(_count(uses.counts[slot]) for uses in strip.uses)]
        for slot in strip.slots
    ]
    widest = max((len(label) for column in columns for label in column), default=1)
    fitting = max(1, (_WIDTH - 2 - max(map(len, heads))) // (widest + 2))
    lines = [f"{strip.name}: {strip.summary}"]
    length = even_length(len(columns), fitting)
    for start in range(0, len(columns), length):
        rows = list(zip(heads, *columns[start : start + length], strict=True))
        lines += [""] * (start > 0) + [f"  {line}" for line in table(rows, "<>")]
    return lines


def _count(count: int | None) -> str:
    return "?" if count is None else str(count or ".")
