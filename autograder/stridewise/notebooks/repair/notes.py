"""Saying what a rebuild had to repair."""

from collections.abc import Callable

from stridewise.notebooks import cells, code
from stridewise.notebooks.repair.matching import Piece, Slot, has_own_id

_NAMED = 4


def _is_elsewhere(slot: Slot) -> bool:
    if slot.chosen is None or slot.chosen in slot.copies:
        return False
    # An answer that stands alone, with no stub beside it, has merely lost its label.
    return bool(slot.copies) or slot.chosen.slot not in (None, slot)


def _is_missing(slot: Slot) -> bool:
    if cells.grade_id(slot.cell) == cells.SUMMARY:
        return False  # Older releases have none, and grading skips it.
    return slot.chosen is None and bool(cells.grade_id(slot.cell) or slot.released.strip())


def _is_unlabelled(slot: Slot) -> bool:
    if not slot.copies:
        return slot.chosen is not None and not _is_elsewhere(slot)
    return any(cells.grade_id(copy.cell) != cells.grade_id(slot.cell) for copy in slot.copies)


def _retyped(slot: Slot) -> bool:
    return any(copy.cell["cell_type"] != slot.cell["cell_type"] for copy in slot.copies)


def _is_edited(slot: Slot) -> bool:
    return cells.is_locked(slot.cell) and any(
        copy.source != slot.cell["source"] and not slot.is_unchanged_in(copy.cell)
        for copy in slot.copies
    )


def _runs_alike(slot: Slot, copy: Piece) -> bool:
    """Whether today's cell only has other prose, or more imports. No score depends on either."""
    if slot.cell["cell_type"] != "code":
        return True
    old, new = copy.source, slot.released
    nodes = (node for text in (old, new) for each in code.statements(text) for node in each.nodes)
    only_imports = all(isinstance(node, code.IMPORTS) for node in nodes)
    return only_imports and code.bound_names(old) < code.bound_names(new)


def _is_from_another_release(slot: Slot) -> bool:
    for copy in (copy for copy in slot.copies if copy.source != slot.released):
        saved, given = (set(text.split()) for text in (copy.source, slot.released))
        if saved == given or not cells.is_as_released(copy.cell) or _runs_alike(slot, copy):
            continue
        # A template's text also differs from what was given by custom stubs and markers, and by
        # the tests that nbgrader generates.
        if cells.is_as_released(slot.cell) and not cells.is_test(slot.cell):
            return True
        if cells.is_locked(slot.cell) and saved - given and "AUTOTEST" not in slot.released:
            return True
    return False


_REPAIRS: dict[str, Callable[[Slot], bool]] = {
    "Took the answer from another cell for {}.": _is_elsewhere,
    "Restored missing cells: {}.": _is_missing,
    "Found more than one copy of {}.": lambda slot: len(slot.copies) > 1,
    "Restored the grading metadata of {}.": _is_unlabelled,
    "Restored the cell type of {}.": _retyped,
    "Restored locked cells that were edited, keeping what was added: {}.": _is_edited,
    "Updated cells from another release: {}.": _is_from_another_release,
}


def describe_repairs(slots: list[Slot], pieces: list[Piece]) -> list[str]:
    notes = [
        sentence.format(_listed(names))
        for sentence, applies in _REPAIRS.items()
        if (names := [slot.name for slot in slots if applies(slot)])
    ]
    positions = [s.chosen.position for s in slots if s.chosen and s.chosen in s.copies]
    if positions != sorted(positions):
        notes.append("Put the cells back in the assignment's order.")
    copies = [copy.cell for slot in slots for copy in slot.copies]
    if copies and all(has_own_id(s.cell) for s in slots) and not any(map(has_own_id, copies)):
        notes.append("Restored the cell ids.")
    strays = [piece.cell for piece in pieces if piece.slot is None]
    if names := [f"'{cells.grade_id(cell)}'" for cell in strays if cells.is_answer(cell)]:
        notes.append(f"Kept answers that this release does not ask for: {_listed(names)}.")
    return notes


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(name[:80] for name in names[:_NAMED]) + more
