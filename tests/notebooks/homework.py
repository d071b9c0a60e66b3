"""A small nbgrader assignment of every kind of cell, and the ways in which students mangle it."""

import contextlib
import copy
import functools
import io

from nbformat.v4 import new_code_cell as code
from nbformat.v4 import new_markdown_cell as markdown
from nbformat.v4 import new_notebook

from stridewise.notebooks import cells

DOUBLE = "def double(x):\n    return x + x"
AREA = "def area(r):\n    return math.pi * r * r"
TOTAL = "total = 1 + 2 + 3"
WHY = "Because addition commutes."
ANSWERS = {"double": DOUBLE, "area": AREA, "total": TOTAL, "why": WHY}
FULL_MARKS = {"double-check": True, "area-check": True, "total-check": True}


def labelled(cell, name, *, solution=False, points=None):
    label = {"grade_id": name, "solution": solution, "grade": points is not None}
    label |= {"locked": not solution, "schema_version": 3, "task": False}
    cell.metadata.nbgrader = label | ({} if points is None else {"points": points})
    return cell


def source():
    def solution(signature, body):
        lines = ["### BEGIN SOLUTION", f"return {body}  # SECRET", "### END SOLUTION"]
        return "\n    ".join([f"def {signature}:", '"""See above."""', *lines])

    hidden = "\n### BEGIN HIDDEN TESTS\nassert double(-7) == -14  # HIDDEN\n### END HIDDEN TESTS"
    notebook = new_notebook()
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "P", "language": "python"}
    notebook.cells = [
        markdown("# Homework\nSolve each exercise, then run its test."),
        labelled(code("import math\nTOLERANCE = 1e-9"), "setup"),
        markdown("Write a function that doubles a number."),
        labelled(code(solution("double(x)", "2 * x")), "double", solution=True),
        labelled(code("assert double(2) == 4" + hidden), "double-check", points=1),
        labelled(markdown("Now find the area of a circle."), "area-statement"),
        labelled(code(solution("area(r)", "math.pi * r**2")), "area", solution=True),
        labelled(code("assert abs(area(1) - math.pi) < TOLERANCE"), "area-check", points=2),
        markdown("Set `total` to the sum of one, two and three."),
        labelled(code("total = 6  # SECRET"), "total", solution=True),
        labelled(code("assert total == 6"), "total-check", points=1),
        markdown("Explain why the order of that sum does not matter."),
        labelled(markdown("SECRET prose"), "why", solution=True, points=3),
    ]
    for number, cell in enumerate(notebook.cells):
        cell.id = f"hw-{number:02}"
    return notebook


def release(notebook):
    """What nbgrader's own preprocessors make of a source notebook."""
    from nbgrader import preprocessors

    notebook = copy.deepcopy(notebook)
    for step in ("LockCells", "ClearSolutions", "ClearHiddenTests", "ComputeChecksums"):
        notebook, _ = getattr(preprocessors, step)().preprocess(notebook, {})
    return notebook


@functools.cache
def _released():
    return release(source())


def blank():
    return copy.deepcopy(_released())


def solved(**instead):
    notebook = blank()
    for name, text in (ANSWERS | instead).items():
        if text is not None:
            cell_of(notebook, name).source = text
    return notebook


def index_of(notebook, name):
    return [cells.grade_id(cell) for cell in notebook.cells].index(name)


def cell_of(notebook, name):
    return notebook.cells[index_of(notebook, name)]


def inserted(notebook, name, shift, *new):
    """With new cells above (shift 0) or below (shift 1) the named one."""
    place = index_of(notebook, name) + shift
    notebook.cells[place:place] = new
    return notebook


def duplicated(notebook, name, shift=1, text=None):
    twin = copy.deepcopy(cell_of(notebook, name))
    twin.source = twin.source if text is None else text
    return inserted(notebook, name, shift, twin)


def without(notebook, *names):
    notebook.cells = [cell for cell in notebook.cells if cells.grade_id(cell) not in names]
    return notebook


def edited(notebook, name, pattern):
    cell = cell_of(notebook, name)
    cell.source = pattern.replace("{}", cell.source)
    return notebook


def retyped(notebook, name, make):
    old = cell_of(notebook, name)
    notebook.cells[index_of(notebook, name)] = make(old.source, metadata=old.metadata, id=old.id)
    return notebook


def stripped(notebook, metadata=True, ids=True):
    for number, cell in enumerate(notebook.cells):
        cell.metadata = {} if metadata else cell.metadata
        cell.id = str(number) if ids else cell.id
    return notebook


def backwards(notebook):
    notebook.cells.reverse()
    return notebook


def run(notebook):
    """Whether each test passes when the notebook runs from the top, carrying on after errors."""
    names, passed = {}, {}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    exec(cell.source, names)
                succeeded = True
            except Exception:
                succeeded = False
            if cells.is_test(cell):
                passed[cells.grade_id(cell)] = succeeded
    return passed


def text_of(notebook):
    return "\n".join(cell.source for cell in notebook.cells)
