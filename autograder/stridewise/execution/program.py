"""A notebook as steps for a kernel. What happens to each kind of cell is decided here."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from stridewise.course.checks import Part
from stridewise.execution.kernel.protocol import Step
from stridewise.notebooks import cells
from stridewise.notebooks.cells import Cell

if TYPE_CHECKING:
    from stridewise.notebooks.rebuild import Recovered


class CodeBlock(NamedTuple):
    """A code cell, with what runs for it."""

    cell: Cell
    # As its author would look for it, such as "cell 7".
    place: str
    steps: list[Step]

    @property
    def exercise(self) -> str | None:
        return next((step.exercise for step in self.steps if step.exercise), None)


Program = list[CodeBlock]


def program_of(work: "Recovered", tests: Mapping[str, list[Part]]) -> Program:
    """`tests` are the instructor's, by grade id. Prose and raw cells have no part in it."""
    program = []
    for cell in work.notebook.cells:
        if cell["cell_type"] != "code":
            continue
        name, origin = cells.grade_id(cell), work.origins.get(cell["id"])
        if cells.is_test(cell):
            steps = [Step(*part, is_given=True) for part in tests[name]]
        elif cell["source"].strip():
            # Blank lines on top give a piece of a script the line numbers of its file.
            padding = "\n" * (origin.line - 1 if origin else 0)
            steps = [Step(padding + cell["source"], is_given=cells.is_locked(cell))]
        else:
            steps = []
        place = origin.place if origin else f"cell {name!r}" if name else "a cell"
        program.append(CodeBlock(cell, place, steps))
    return program


def steps_of(program: Program) -> list[Step]:
    return [step for block in program for step in block.steps]
