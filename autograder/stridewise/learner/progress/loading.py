"""A learner's notebook or Python file as the program that a grader would run for it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nbformat import NotebookNode

from stridewise.course import chapters
from stridewise.course.chapters import Chapter
from stridewise.course.outline import CHECK_SUFFIX, Outline
from stridewise.errors import StridewiseError
from stridewise.execution.program import Program, program_of
from stridewise.material import OWN_EXERCISES
from stridewise.notebooks import cells, code
from stridewise.notebooks.markers import released_text
from stridewise.notebooks.nodes import new_cell, new_notebook
from stridewise.notebooks.reading import read_notebook, read_saved
from stridewise.notebooks.repair.handed_out import students_cells
from stridewise.notebooks.submission import ready_to_run

if TYPE_CHECKING:
    from stridewise.checking.define.exercise import Task


def load(path: Path, chapter: Chapter | None = None) -> Program:
    """The checks are those that the file asks for or defines, or all of `chapter`'s."""
    if path.is_dir():
        raise StridewiseError(
            f"{path} is a folder. Name a notebook or a .py file, or try `stridewise progress`."
        )
    if path.suffix.lower() not in (".ipynb", ".py"):
        raise StridewiseError(f"{path} is neither a notebook (.ipynb) nor a Python file (.py).")
    is_script = path.suffix.lower() == ".py"
    saved = read_saved(path, is_script=is_script).notebook
    wanted = chapter.ids if chapter else _exercises_in(saved, path)
    if chapter is None or chapter.for_a_class == path:
        chapter = _chapter_of(saved, wanted)
    template = read_notebook(chapter.release) if chapter else _own_template(saved, wanted)
    work = ready_to_run(template, saved, is_script=is_script)
    program = program_of(work, Outline(template.cells, shares_check=True).tests)
    return [block for block in program if block.exercise in (None, *wanted)]


def own_tasks(folder: Path) -> Sequence["Task"]:
    """An instructor's exercises. The catalog imports torch, so look for the file first."""
    if not (folder / OWN_EXERCISES).is_file():
        return ()
    from stridewise import catalog

    return catalog.own(folder)


def _exercises_in(saved: NotebookNode, path: Path) -> list[str]:
    outline = Outline(students_cells(saved), shares_check=True)
    names = set(outline.texts).union(*map(code.bound_names, outline.code))
    found = [name for chapter in chapters.bundled() for name in chapter.ids if name in names]
    try:
        tested = list(outline.exercises)
    except StridewiseError:
        tested = []  # The learner has typed into a test cell, which the repair will undo.
    found += tested or [task.id for task in own_tasks(path.parent) if task.id in names]
    if not found:
        raise StridewiseError(
            f"{path} defines no exercise. Name each function after its exercise, as `stridewise "
            "list` shows them, or start from `stridewise stubs ASSIGNMENT`."
        )
    return list(dict.fromkeys(found))


def _chapter_of(saved: NotebookNode, exercises: list[str]) -> Chapter | None:
    """The bundled assignment that this is a copy of, unless an instructor has changed it."""
    labels = set(map(cells.grade_id, filter(cells.is_answer, saved.cells)))
    homes = [each for each in chapters.bundled() if labels.intersection(each.ids)]
    homes = homes or [each for each in chapters.bundled() if set(exercises) <= set(each.ids)]
    if len(homes) != 1:
        return None
    released = homes[0].outline.texts
    # Prose has no part in a check, and a class's has other links and points.
    for cell in (cell for cell in saved.cells if cell["cell_type"] == "code"):
        is_new_test = cells.is_test(cell) and cells.grade_id(cell) not in released
        if is_new_test or (cells.is_as_released(cell) and cell["source"] not in released.values()):
            return None
    return homes[0]


def _own_template(saved: NotebookNode, exercises: list[str]) -> NotebookNode:
    """What the file still shows of its release. With no tests, the checks come at its end."""
    labelled = {cells.grade_id(cell): cell for cell in saved.cells if cells.grade_id(cell)}
    if any(map(cells.is_test, labelled.values())):
        given = [
            new_cell(c["cell_type"], released_text(c), c["metadata"]) for c in labelled.values()
        ]
    else:
        given = [_check_cell(name) for name in exercises]
    return new_notebook(given, {})


def _check_cell(exercise: str) -> NotebookNode:
    label = {"grade_id": exercise + CHECK_SUFFIX, "grade": True}
    return new_cell("code", f'check("{exercise}", {exercise})', {"nbgrader": label})
