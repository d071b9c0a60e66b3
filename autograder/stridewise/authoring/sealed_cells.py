"""The cells that bring sealed exercises, or an exam's questions, into a notebook."""

from collections.abc import Sequence

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from stridewise.checking.define.exercise import Task
from stridewise.checking.define.problem import definition
from stridewise.course.exam import Exam, ExamQuestion
from stridewise.notebooks.packed import pack
from stridewise.sealed.examples import to_data

EXAM_RULES = """\
1. Type your student id between the quotes in the next cell.
2. Choose **Run > Run All Cells**. Your own questions appear: they differ from student to student.
3. Replace each `raise NotImplementedError()` with your answer, and run the check under it.
4. Save, and hand in this notebook with your id still in it.

`check` tries a function on a few examples, and the grader tries it on other inputs too. A
prediction is a function that returns a literal, and `check` only says how it reads yours. There are
no hints. `torch`, `F` (`torch.nn.functional`) and `show` are imported for you."""
STUDENT_CODE = 'STUDENT = ""'
_EXAMPLES = """\
# Run this cell: it holds the examples that `check` tries your answers on.
from stridewise.sealed import load_examples

load_examples("{packed}")"""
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


def examples_cell(tasks: Sequence[Task]) -> NotebookNode:
    return folded_cell(_EXAMPLES.format(packed=pack({"tasks": list(map(to_data, tasks))})))


def pool_cell(exam: Exam) -> NotebookNode:
    return folded_cell(
        _POOL.format(pool=exam.pool, roster=exam.hidden_roster, edition=exam.edition)
    )


def question_cells(question: ExamQuestion) -> tuple[NotebookNode, NotebookNode]:
    """The one that shows the student's variant, and the one for the answer."""
    parameters = ["*arguments"] if question.parameters is None else question.parameters
    answer = definition(question.id, parameters, _NO_SOLUTION)
    shown: NotebookNode = new_code_cell(f'show_question("{question.id}")')
    return shown, new_code_cell(answer)


def folded_cell(source: str) -> NotebookNode:
    """JupyterLab and VS Code heed the first setting, and Colab the second."""
    metadata = {"jupyter": {"source_hidden": True}, "cellView": "form"}
    cell: NotebookNode = new_code_cell(source, metadata=metadata)
    return cell
