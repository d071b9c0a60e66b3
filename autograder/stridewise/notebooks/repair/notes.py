"""Saying what a rebuild had to repair."""

from collections.abc import Callable

from stridewise.notebooks import cells, code
from stridewise.notebooks.notes import Note
from stridewise.notebooks.repair.answers import is_attempt, wanted_functions
from stridewise.notebooks.repair.matching import Piece, Slot, has_own_id

_NAMED = 4


def _is_prose(slot: Slot) -> bool:
    """No score depends on it, and the instructor may have added or moved it since."""
    return slot.cell["cell_type"] != "code" and not cells.is_answer(slot.cell)


def _is_elsewhere(slot: Slot) -> bool:
    if slot.chosen is None or slot.chosen in slot.copies:
        return False
    # An answer that stands alone, with no stub beside it, has merely lost its label.
    return bool(slot.copies) or slot.chosen.slot not in (None, slot)


def _is_missing(slot: Slot) -> bool:
    if cells.grade_id(slot.cell) == cells.SUMMARY:
        return False  # Older releases have none, and grading skips it.
    is_needed = not _is_prose(slot) and bool(cells.grade_id(slot.cell) or slot.released.strip())
    return slot.chosen is None and is_needed


def _has_rival_attempts(slot: Slot) -> bool:
    """The parts of a written answer are joined, and so are no rivals."""
    if len(slot.copies) < 2 or slot.cell["cell_type"] != "code" or not cells.is_answer(slot.cell):
        return False
    names = wanted_functions(slot)
    return len({code.squeezed(c.source) for c in slot.copies if is_attempt(slot, c, names)}) > 1


def _is_unlabelled(slot: Slot) -> bool:
    if not slot.copies:
        return slot.chosen is not None and not _is_elsewhere(slot)
    others = (c.cell for c in slot.copies if cells.grade_id(c.cell) != cells.grade_id(slot.cell))
    return not all(map(cells.is_as_released, others))


def _retyped(slot: Slot) -> bool:
    return any(copy.cell["cell_type"] != slot.cell["cell_type"] for copy in slot.copies)


def _is_edited(slot: Slot) -> bool:
    return cells.is_locked(slot.cell) and any(
        copy.source != slot.cell["source"] and not slot.is_unchanged_in(copy.cell)
        for copy in slot.copies
    )


def _runs_alike(slot: Slot, copy: Piece) -> bool:
    """Whether today's cell only has other words, or more imports. No score depends on either."""
    if slot.cell["cell_type"] != "code":
        return True
    old, new = copy.source, slot.released
    if code.without_words(old) == code.without_words(new):
        return True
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


_REPAIRS: dict[Note, Callable[[Slot], bool]] = {
    Note.ELSEWHERE: _is_elsewhere,
    Note.MISSING: _is_missing,
    Note.COPIES: lambda slot: len(slot.copies) > 1,
    Note.ATTEMPTS: _has_rival_attempts,
    Note.LABELS: _is_unlabelled,
    Note.TYPES: _retyped,
    Note.EDITED: _is_edited,
    Note.OTHER_RELEASE: _is_from_another_release,
}


def describe_repairs(slots: list[Slot], pieces: list[Piece]) -> list[str]:
    notes = [
        note(_listed(names))
        for note, applies in _REPAIRS.items()
        if (names := [slot.name for slot in slots if applies(slot)])
    ]
    ordered = (slot for slot in slots if not _is_prose(slot))
    positions = [s.chosen.position for s in ordered if s.chosen and s.chosen in s.copies]
    if positions != sorted(positions):
        notes.append(Note.ORDER())
    copies = [copy.cell for slot in slots for copy in slot.copies]
    if copies and all(has_own_id(s.cell) for s in slots) and not any(map(has_own_id, copies)):
        notes.append(Note.IDS())
    strays = [piece.cell for piece in pieces if piece.slot is None]
    if names := [f"'{cells.grade_id(cell)}'" for cell in strays if cells.is_answer(cell)]:
        notes.append(Note.UNASKED(_listed(names)))
    return notes


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(name[:80] for name in names[:_NAMED]) + more
