"""What counts as a repair, and what of it a student is told."""

import copy

import pytest

from stridewise.notebooks import cells
from stridewise.notebooks.notes import Note, for_student, is_repair
from stridewise.notebooks.rebuild import rebuild
from tests.notebooks import homework
from tests.notebooks.homework import (
    DOUBLE,
    FULL_MARKS,
    cell_of,
    code,
    duplicated,
    edited,
    inserted,
    markdown,
    release,
    run,
    solved,
    stripped,
    without,
)


def numbered(source):
    """As a build labels the cells that have no name of their own."""
    source = copy.deepcopy(source)
    given = [cell for cell in source.cells if cells.grade_id(cell) in ("", "setup")]
    for number, cell in enumerate(given):
        homework.labelled(cell, f"given-{number}").id = f"given-{number}"
    return source


def moved_down(source):
    source.cells.append(source.cells.pop(0))
    return source


EDITS = {
    "reworded": lambda source: edited(source, "area-statement", "Something else altogether."),
    "added": lambda source: inserted(source, "setup", 0, markdown("A clarification.")),
    "added and reworded": lambda source: inserted(
        edited(source, "setup", "# New.\n{}"), "setup", 0, markdown("A clarification.")
    ),
    "removed": lambda source: source.cells.pop(0) and source,
    "moved": moved_down,
    "comment": lambda source: edited(source, "area-check", "# The unit circle.\n{}"),
    "docstring": lambda source: edited(
        source, "area", cell_of(source, "area").source.replace("See above.", "Of a circle.")
    ),
}


@pytest.mark.parametrize("labelling", [copy.deepcopy, numbered])
@pytest.mark.parametrize("edit", EDITS)
def test_an_instructors_edit_of_a_statement_is_no_repair(edit, labelling):
    work = edited(release(labelling(homework.source())), "double", DOUBLE)
    template = release(labelling(EDITS[edit](homework.source())))
    recovered = rebuild(template, work)
    assert recovered.notes == []
    assert run(recovered.notebook) == dict.fromkeys(FULL_MARKS, False) | {"double-check": True}
    ran, given = (
        [cell.source for cell in each.cells if cell.cell_type == "code" and cells.is_locked(cell)]
        for each in (recovered.notebook, template)
    )
    assert ran == given


@pytest.mark.parametrize("change", ["{}\nTOLERANCE = 1", "%env A=1\n{}"])
def test_an_edit_of_what_runs_is_one(change):
    old = release(edited(homework.source(), "setup", "%env A=0\n{}"))
    notes = rebuild(release(edited(homework.source(), "setup", change)), old).notes
    assert notes == ["Updated cells from another release: 'setup'."]


@pytest.mark.parametrize(
    ("work", "told"),
    [
        (stripped(solved()), ""),
        (without(solved(), "setup"), ""),
        (duplicated(solved(), "double"), ""),
        (duplicated(solved(), "why", 1, "And more."), ""),
        (duplicated(solved(), "double", 0, "def double(x):\n    return 4"), "more than one answer"),
        (inserted(solved(double=None), "double", 0, code(DOUBLE)), "wrote in another cell"),
        (edited(solved(), "setup", "{}\nimport os"), "assignment's own were used"),
    ],
)
def test_a_student_hears_only_of_what_bears_on_their_answers(work, told):
    notes = rebuild(homework.blank(), work).notes
    assert any(map(is_repair, notes))
    assert [told in note for note in for_student(notes)] == [True] * bool(told)


@pytest.mark.parametrize("notebook", ["", "part 2: "])
@pytest.mark.parametrize("kind", Note)
def test_a_stored_note_is_known_again_whatever_it_names(kind, notebook):
    names = ["a: b as c.ipynb", "{0}"][: kind.sentence.count("{}")]
    if kind in (Note.RENAMED, Note.MODULE_RENAMED):
        assert not is_repair(notebook + kind(*names))
    else:
        assert is_repair(notebook + kind(*names))
    told = [notebook + kind.told.format(*names)] if kind.told else []
    assert for_student([notebook + kind(*names)]) == told


def test_a_note_of_no_known_kind_is_passed_on():
    assert for_student(["hw.ipynb is empty."]) == ["hw.ipynb is empty."]
