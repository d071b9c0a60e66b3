"""Builds an assignment's nbgrader source notebook from its text source and the catalog.

The author writes the statements and the solutions. The build adds everything that follows from
them: the ground rules, each exercise's contract and check cell, the examples of sealed exercises,
an exam's questions, and nbgrader's metadata.
"""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from stridewise import catalog
from stridewise.authoring.sources import (
    ASSIGNMENT_OPTIONS,
    DISPLAY_OPTIONS,
    import_commands,
    new_notebook,
    source_cells,
    text_with_digest,
)
from stridewise.checking.define.exercise import Exercise, Task, effort_of
from stridewise.checking.define.family import definition
from stridewise.checking.define.rules import Peak
from stridewise.errors import StridewiseError
from stridewise.formatting import counted
from stridewise.notebooks.cells import SUMMARY, grade_id, hidden_in, is_test, split_hidden
from stridewise.notebooks.embedded_data import encode_data
from stridewise.notebooks.exam import POOL_CELL, QUESTION_SUFFIX, Exam, ExamQuestion
from stridewise.notebooks.material import exam_file
from stridewise.notebooks.outline import CHECK_SUFFIX
from stridewise.sealed.examples import to_data

_EXAM_RULES = """\
1. Type your student id between the quotes in the next cell.
2. Run all cells. Your own questions appear: they differ from student to student. Colab stops at
   the first check that fails. There, run each later `show_question` cell yourself.
3. Replace each `raise NotImplementedError()` with your answer, and run the check under it.
4. Save, and hand in this notebook with your id still in it.

`check` tries a function on a few examples, and the grader tries it on other inputs too. A
prediction is a function that returns a literal, and `check` only says how it reads yours. There are
no hints. `torch`, `F` (`torch.nn.functional`) and `show` are imported for you."""
_STUDENT_CODE = 'STUDENT = ""'
_EXAMPLES = """\
# Run this cell: it holds the examples that `check` tries your answers on.
from stridewise.sealed import load_examples

load_examples("{embedded}")"""
_POOL = """\
# Run this cell to open the exam. It holds the questions.
import torch
import torch.nn.functional as F

from stridewise import check, show
from stridewise.sealed import open_exam, show_question

open_exam(lambda: STUDENT, "{pool}", "{roster}", edition="{edition}")"""
_NO_SOLUTION = """\
### BEGIN SOLUTION
# Each variant has its own, which `stridewise exam show` prints.
...
### END SOLUTION"""

_HOW_TO_WORK = """\
Replace each `raise NotImplementedError()` with your answer, and run the check under it. When you
are stuck, `hint("the_id")` in a new cell gives one more step each time. Once you have passed,
`solution("the_id")` shows ours. A prediction is a function too: `return` your answer as a literal,
worked out without running the code.

The minutes under each exercise are an estimate. If you study on your own, you may skip the
exercises that are marked as optional. In a class, they count like the others."""
_OWN = "Your instructor's own exercises come with no solution: {names}."
_SEALED = "`check` has only examples for {names}, and cannot confirm a prediction among them."
_GROUND_RULES = """\
Unless an exercise says otherwise:

- A tensor argument may come in any layout: offset, stepped, permuted, expanded, with size-1 axes.
  No axis is empty, and the target of an in-place exercise never overlaps itself.
- Arguments stay unchanged, lists as well as tensors. The result has the dtype and the device of
  the first tensor argument.
- Data is float32, float64 or int64. If it is summed, averaged or multiplied, it is not int64.
  Indices are int64.
- Floats are finite and of moderate size, so you need not guard against overflow or cancellation.
  Int64 data has up to 15 digits. Sizes, counts and integer arguments are below ten million.
- Computed floats may differ from the exact result by 1e-4, or by 1e-4 of their size. But no step
  on the way to a float64 result may round to float32, not even for a constant or a buffer.
- No Python loop runs over elements, rows or windows.

Anything else that the statement and its contract do not forbid is accepted."""
_MEMORY_LIMITS = """\
Some contracts set a memory limit for one large input. A call *holds* the memory that it has
allocated and not yet freed. That includes the result, the temporary tensors and the copies that
torch's kernels make, but not the arguments. The limit leaves out the scratch memory of convolutions
and of fused attention, because that depends on the backend."""
_GENERATED_ENDING = re.compile(r"(\n\n\*\*[A-Z][\w -]*:\*\* .*)*\n\n\*[^\n]* · [^\n]*\*\Z")
# This code names no exercise, so it stays correct if the instructor edits the notebook in
# Formgrader.
_SUMMARY_CODE = """\
# Run all cells to check every answer. This cell then sums up.
import stridewise

stridewise.summary()"""


def built_assignment(source: Path, text: str | None = None) -> str:
    """Return the text of the notebook that is built from the file `source`.

    If `text` is given, it is used in place of the file's content.
    """
    cells: list[NotebookNode] = []
    tasks: list[Task] = []
    folder = source.with_suffix("")
    exam = Exam.of(folder)
    authored = [(cell, cell.metadata) for cell in source_cells(source, text, ASSIGNMENT_OPTIONS)]
    for cell, options in authored:
        cell.metadata = NotebookNode()
        if "exercise" not in options and "written" not in options:
            cells += _other_cells(cell, options, cells[-1:], exam, source)
            continue
        name = str(options.get("exercise") or options["written"])
        if not cells or cells[-1].cell_type != "markdown" or cells[-1].metadata:
            raise StridewiseError(f"{source}: put a markdown statement just above `{name}`.")
        statement = _labelled(cells[-1], f"{name}-statement", locked=True)
        if "written" in options:
            points = options.get("points", 1)
            worth = counted(points, "point")
            statement.source += f"\n\n*`{name}` · in words, with no check · {worth} in a class*"
            cells.append(_labelled(cell, name, grade=True, solution=True, points=points))
            continue
        task = catalog.find(name, folder)
        tasks.append(task)
        points = options.get("points", task.points)
        statement.source = _full_statement(statement.source, task, points)
        check = new_code_cell(f'check("{name}", {name})')
        if hidden_in(cell.source):
            cell.source, hidden = split_hidden(cell.source)
            check.source = "\n".join([check.source, *map(textwrap.dedent, hidden)])
        cells.append(_labelled(cell, name, solution=True))
        cells.append(_labelled(check, name + CHECK_SUFFIX, grade=True, locked=True, points=points))
    sealed_tasks = [task for task in tasks if task in catalog.sealed(folder)]
    rules = new_markdown_cell(_ground_rules(tasks, sealed_tasks, is_exam=bool(exam)))
    cells.insert(1, _labelled(rules, "ground-rules", locked=True))
    if not exam:
        import_commands(cells)
    if sealed_tasks:
        first = list(map(grade_id, cells)).index(f"{tasks[0].id}-statement")
        cells.insert(first, _labelled(_examples_cell(sealed_tasks), "examples", locked=True))
    if exam:
        student = _labelled(new_code_cell(_STUDENT_CODE), "student")
        cells[2:2] = [student, _labelled(_pool_cell(exam), POOL_CELL, locked=True)]
    for number, cell in enumerate(cell for cell in cells if not cell.metadata):
        _labelled(cell, f"given-{number}", locked=True)
    for cell, options in authored:
        cell.metadata.update({key: options[key] for key in DISPLAY_OPTIONS if options.get(key)})
    # An exam gets no `summary()` cell, because its checks cannot tell the student's score.
    if any(map(is_test, cells)) and not exam:
        cells.append(_labelled(new_code_cell(_SUMMARY_CODE), SUMMARY, locked=True))
    return text_with_digest(new_notebook(cells))


def folded_cell(source: str) -> NotebookNode:
    """Return a code cell whose code is hidden until the reader opens it.

    JupyterLab and VS Code read the `jupyter` setting, and Colab reads `cellView`.
    """
    metadata = {"jupyter": {"source_hidden": True}, "cellView": "form"}
    cell: NotebookNode = new_code_cell(source, metadata=metadata)
    return cell


def _other_cells(
    cell: NotebookNode,
    options: NotebookNode,
    above: list[NotebookNode],
    exam: Exam | None,
    source: Path,
) -> list[NotebookNode]:
    """Return the cells to add for a cell that is neither an exercise nor a written question.

    `above` holds the previous cell, if there is one. A cell of hidden tests that has no points of
    its own is appended to that cell, and then nothing is returned.
    """
    if "exam_question" in options:
        name = str(options["exam_question"])
        if exam is None or name not in exam.by_id:
            raise StridewiseError(
                f"{source}: {exam_file(source.with_suffix('')).name} has no question `{name}`. "
                "Restore that file, or remove the cell."
            )
        points = options.get("points", 1)
        cell.source += f"\n\n*{counted(points, 'point')}*"
        shown, answer = _question_cells(exam.by_id[name])
        # With this tag, VS Code goes on past a failed check and shows the later questions. Other
        # assignments lack it, because nbval and nbconvert would then ignore a failed check too.
        check = new_code_cell(f'check("{name}", {name})', metadata={"tags": ["raises-exception"]})
        return [
            _labelled(cell, f"{name}-statement", locked=True),
            _labelled(shown, name + QUESTION_SUFFIX, locked=True),
            _labelled(answer, name, solution=True),
            _labelled(check, name + CHECK_SUFFIX, grade=True, locked=True, points=points),
        ]
    if "answer" in options:
        return [_labelled(cell, str(options["answer"]), solution=True)]
    if "test" in options:
        name, points = str(options["test"]), options.get("points", 1)
        return [_labelled(cell, name, grade=True, locked=True, points=points)]
    if cell.cell_type != "code" or not hidden_in(cell.source):
        return [cell]
    if not any(map(is_test, above)):
        raise StridewiseError(
            f"{source}: hidden tests need points. Put them just below an exercise, or begin their "
            'cell with `# %% test="some_id" points=1`.'
        )
    above[0].source += f"\n{cell.source}"
    return []


def _examples_cell(tasks: Sequence[Task]) -> NotebookNode:
    return folded_cell(_EXAMPLES.format(embedded=encode_data({"tasks": list(map(to_data, tasks))})))


def _pool_cell(exam: Exam) -> NotebookNode:
    return folded_cell(
        _POOL.format(pool=exam.pool, roster=exam.hidden_roster, edition=exam.edition)
    )


def _question_cells(question: ExamQuestion) -> tuple[NotebookNode, NotebookNode]:
    """Return the cell that shows the student's variant, and the cell for the answer."""
    parameters = ["*arguments"] if question.parameters is None else question.parameters
    answer = definition(question.id, parameters, _NO_SOLUTION)
    shown: NotebookNode = new_code_cell(f'show_question("{question.id}")')
    return shown, new_code_cell(answer)


def _ground_rules(tasks: list[Task], sealed_tasks: list[Task], *, is_exam: bool) -> str:
    own = [task for task in tasks if not catalog.assignment_of(task.id)]
    notes = [
        note.format(names=", ".join(f"`{task.id}`" for task in listed))
        for note, listed in ((_OWN, own), (_SEALED, sealed_tasks))
        if listed
    ]
    parts = [_EXAM_RULES if is_exam else _HOW_TO_WORK, *notes, _GROUND_RULES]
    if any(isinstance(task, Exercise) and task.rule(Peak) for task in tasks):
        parts.append(_MEMORY_LIMITS)
    return "\n\n".join(parts)


def _labelled(cell: NotebookNode, name: str, **flags: Any) -> NotebookNode:
    """Give the cell nbgrader's metadata, with `name` as its grade id, and return the cell."""
    plain = {"grade": False, "locked": False, "solution": False, "task": False}
    cell.metadata["nbgrader"] = {"grade_id": name, "schema_version": 3, **plain, **flags}
    return cell


def without_generated_ending(statement: str) -> str:
    """Return a built statement without the contract and the line of points that end it.

    A later release may word those differently, although nobody has edited the statement.
    """
    return _GENERATED_ENDING.sub("", statement)


def _full_statement(statement: str, task: Task, points: float) -> str:
    """Add the points, difficulty and minutes, and an exercise's contract or a prediction's code.

    These come from the task's definition, so the statement always agrees with the checker.
    """
    parts = [statement]
    if isinstance(task, Exercise):
        parts += [f"**{rule.word.capitalize()}:** {rule.meaning}." for rule in task.contract]
    else:
        heading, _, question = statement.partition("\n\n")
        parts = [heading, f"```python\n{textwrap.dedent(task.code).strip()}\n```", question]
    footer = f"*{counted(points, 'point')} · {task.difficulty} · {effort_of(task)}*"
    return "\n\n".join([*parts, footer])
