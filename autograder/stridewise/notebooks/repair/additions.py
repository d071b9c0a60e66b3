"""Lifting what a student typed into a locked cell out of it, so that it still runs."""

from stridewise.notebooks import cells, code
from stridewise.notebooks.nodes import new_cell
from stridewise.notebooks.repair.matching import Piece, Slot


def lift_additions(slot: Slot, piece: Piece) -> list[Piece]:
    """The student's part of their copy of a locked cell, as pieces above and below that copy."""
    if slot.is_unchanged_in(piece.cell) or piece.source == slot.cell["source"]:
        return []
    if slot.cell["cell_type"] == "code":
        kind = piece.cell["cell_type"]
        above, below = _added_code(slot, piece.source)
    else:
        kind, above = piece.cell["cell_type"], []
        given = set(map(code.squeezed, slot.released.split("\n"))) - {""}
        below = [line for line in piece.source.split("\n") if code.squeezed(line) not in given]
    texts = ((-0.25, "\n".join(above).strip("\n")), (0.25, "\n".join(below).strip("\n")))
    return [
        Piece(piece.position + shift, new_cell(kind, text)) for shift, text in texts if text.strip()
    ]


def _added_code(slot: Slot, source: str) -> tuple[list[str], list[str]]:
    given = {code.squeezed(statement.text) for statement in code.statements(slot.released)} - {""}
    locked_names = code.bound_names(slot.released)
    written = code.statements(source)
    is_given = [code.squeezed(statement.text) in given for statement in written]
    last_given = max((n for n, found in enumerate(is_given) if found), default=len(written))
    above: list[str] = []
    below: list[str] = []
    for number, statement in enumerate(written):
        if is_given[number]:
            continue
        # A test needs the definitions first. Elsewhere the additions build on the locked code,
        # but may not replace what it sets: that would undo the lock.
        serves_test = cells.is_test(slot.cell) and (number < last_given or statement.only_defines)
        (above if serves_test or statement.binds & locked_names else below).append(statement.text)
    return above, below
