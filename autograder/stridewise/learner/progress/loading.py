"""Reads a learner's notebook or Python file as a program."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from stridewise.errors import StridewiseError
from stridewise.files import read_text
from stridewise.learner import syllabus
from stridewise.learner.program import Check, Program, Run, runs_in
from stridewise.learner.syllabus import CHECK_SUFFIX, Assignment
from stridewise.notebooks import code

if TYPE_CHECKING:
    from nbformat import NotebookNode

    from stridewise.checking.define.exercise import Task

_BLOCK_START = re.compile(r"^(?=(?:@.*\n)*(?:def|class|import|from) )", re.MULTILINE)


def load(path: Path, assignment: Assignment | None = None) -> Program:
    """The checks are those that the file asks for or defines, or all of `assignment`'s."""
    if path.is_dir():
        raise StridewiseError(
            f"{path} is a folder. Name a notebook or a .py file, or try `stridewise progress`."
        )
    if path.suffix.lower() == ".py":
        return _checked_at_the_end(path, script_runs(path))
    if path.suffix.lower() != ".ipynb":
        raise StridewiseError(f"{path} is neither a notebook (.ipynb) nor a Python file (.py).")
    return _notebook(path, assignment)


def own_tasks(folder: Path) -> Sequence["Task"]:
    """An instructor's exercises. The catalog imports torch, so look for the file first."""
    if not (folder / "own_exercises.py").is_file():
        return ()
    from stridewise import catalog

    return catalog.own(folder)


def read_source(path: Path) -> str:
    return re.sub(r"\r\n?", "\n", read_text(path)).rstrip("\x1a\x00")


def script_runs(path: Path) -> list[Run]:
    source, origin = read_source(path), str(path.resolve())
    if any(statement.nodes for statement in code.statements(source)):
        return runs_in(source, origin)
    # The file does not parse. Cut it at its definitions, so that a typo costs one exercise.
    runs, line, block = [], 1, ""
    for piece in _BLOCK_START.split(source):
        block += piece
        if not piece.startswith("@"):
            runs += runs_in(block, origin, line)
            line, block = line + block.count("\n"), ""
    return runs


def _notebook(path: Path, assignment: Assignment | None) -> Program:
    # nbformat takes seconds to import, and a Python file does without it.
    from stridewise.notebooks import cells
    from stridewise.notebooks.reading import read_notebook
    from stridewise.notebooks.rebuild import rebuild

    saved = work = read_notebook(path)
    if template := assignment or _release_of(saved):
        work = rebuild(read_notebook(template.release), saved).notebook
    numbers = {cell["source"]: number for number, cell in enumerate(saved.cells, 1)}
    steps: list[Run | Check] = []
    for cell in work.cells:
        name = (cells.grade_id(cell) or "").removesuffix(CHECK_SUFFIX)
        if cells.is_test(cell) and f'check("{name}"' in cell["source"]:
            steps += [Check(name)] if Check(name) not in steps else []
        elif cell["cell_type"] == "code" and not cells.is_test(cell):
            number = numbers.get(cell["source"])
            steps += runs_in(cell["source"], f"cell {number}" if number else f"cell {cell['id']!r}")
    if assignment is None:
        # An instructor may have left exercises out.
        text = "\n".join(f"{cells.grade_id(cell)} {cell['source']}" for cell in saved.cells)
        present = set(re.findall(r"\w+", text))
        steps = [step for step in steps if isinstance(step, Run) or step.exercise in present]
    runs = [step for step in steps if isinstance(step, Run)]
    return Program(path, steps) if len(runs) < len(steps) else _checked_at_the_end(path, runs)


def _release_of(work: "NotebookNode") -> Assignment | None:
    """The bundled assignment that this is a copy of, unless an instructor has changed it."""
    from stridewise.notebooks import cells

    labels = {(cells.grade_id(cell) or "").removesuffix(CHECK_SUFFIX) for cell in work.cells}
    homes = [each for each in syllabus.assignments() if labels.intersection(each.ids)]
    if len(homes) != 1:
        return None
    released = syllabus.cells_of(homes[0].release)
    known, texts = {cell["grade_id"] for cell in released}, {cell["text"] for cell in released}
    for cell in work.cells:
        is_new_test = cells.is_test(cell) and cells.grade_id(cell) not in known
        if is_new_test or (cells.is_as_released(cell) and cell["source"] not in texts):
            return None
    return homes[0]


def _checked_at_the_end(path: Path, runs: list[Run]) -> Program:
    defined = {name for run in runs for name in run.binds}
    ids = [name for assignment in syllabus.assignments() for name in assignment.ids]
    ids += [task.id for task in own_tasks(path.parent)]
    if defined.isdisjoint(ids):
        raise StridewiseError(
            f"{path} defines no exercise. Name each function after its exercise, as `stridewise "
            "list` shows them, or start from `stridewise stubs ASSIGNMENT`."
        )
    return Program(path, [*runs, *(Check(name) for name in ids if name in defined)])
