"""Proves an assignment sound: solutions pass, stubs and known mistakes fail, nothing leaks."""

import contextlib
import doctest
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager
from nbformat import NotebookNode

from stridewise import catalog
from stridewise.authoring.mistakes import SEEDS, mistake_problems
from stridewise.authoring.project import Project
from stridewise.checking.define.exercise import Task
from stridewise.checking.judge.verdicts import evaluate
from stridewise.errors import StridewiseError
from stridewise.files import decode_text
from stridewise.notebooks import cells
from stridewise.notebooks.reading import read_notebook
from stridewise.verdict import NOT_ATTEMPTED

_SOLUTION = re.compile(r"BEGIN SOLUTION.*?\n(.*?)^[^\n]*END SOLUTION", re.DOTALL | re.MULTILINE)
# Shorter texts, such as `return x`, turn up by chance.
_SHORTEST_LEAK = 24


def problems(project: Project, name: str) -> Iterator[str]:
    """What is wrong with the built notebooks of one assignment, a sentence each."""
    folder, release = project.solutions / name, project.exercises / name
    notebooks = sorted(folder.glob("*.ipynb"))
    if not notebooks or not all((release / path.name).is_file() for path in notebooks):
        yield f"{name} is not built. Run `stridewise build {name}`."
        return
    tasks = [*catalog.own(folder), *([] if project.course else catalog.bundled().get(name, ()))]
    unused = {task.id for task in tasks}
    for path in notebooks:
        solved, blank = read_notebook(path), read_notebook(release / path.name)
        solutions, stubs = _run(solved), _run(blank)
        for cell in solved.cells:
            if not (call := re.match(r"check\([\"'](\w+)", cell.source)) or not cells.is_test(cell):
                continue
            task = catalog.find(call[1], folder)
            unused.discard(task.id)
            found = [
                *_answer_problems(task, solutions.get(task.id), stubs.get(task.id)),
                *_teaching_problems(task, project.chapters / f"{name}.ipynb"),
            ]
            if cells.grade_id(cell) != f"{task.id}-check":
                found.append(f"its test cell's id has to be `{task.id}-check`.")
            yield from (f"{name}: {task.id}: {problem}" for problem in found)
        yield from (f"{name}: {problem}" for problem in _example_problems(solved, solutions))
        yield from _leaks(solved, release)
    for exercise_id in sorted(unused):
        yield f"{name}: {exercise_id} is defined, but no cell checks it. Add it to {name}.py."


def _run(notebook: NotebookNode) -> dict[str, Any]:
    """The names that a notebook defines. One that a failing cell leaves out is reported later."""
    names: dict[str, Any] = {"__name__": "__main__"}
    for cell in notebook.cells:
        if cell.cell_type == "code" and not cells.is_test(cell):
            with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
                exec(TransformerManager().transform_cell(cell.source), names)
    return names


def _answer_problems(task: Task, solution: object, stub: object) -> Iterator[str]:
    if solution is None or stub is None:
        yield f"its answer cell has to define `{task.id}`, in the solution and in the stub."
        return
    try:
        for seed in SEEDS:
            if not (verdict := evaluate(task, solution, seed=seed)).passed:
                yield f"the solution fails on seed {seed}.\n{verdict.message}"
                return
            yield from mistake_problems(task, seed)
        if (kind := evaluate(task, stub).kind) != NOT_ATTEMPTED:
            yield f"the stub is judged `{kind}`. Put the solution between BEGIN and END SOLUTION."
    except StridewiseError:
        raise
    except Exception as error:
        yield f"its oracle, cases or contract raised {type(error).__name__}: {error}"


def _teaching_problems(task: Task, chapter: Path) -> Iterator[str]:
    if not task.hints:
        yield "it has no hints."
    if not task.mistakes:
        yield "it has no known mistake to prove that its check can fail."
    if task.section and chapter.is_file():
        text = "\n".join(cell.source for cell in read_notebook(chapter).cells)
        if not re.search(rf"^#+ {re.escape(task.section)}$", text, re.MULTILINE):
            yield f'its section "{task.section}" is no heading of {chapter.name}.'


def _example_problems(notebook: NotebookNode, names: dict[str, Any]) -> Iterator[str]:
    """A statement's `>>>` examples are run against the solution."""
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    for cell in notebook.cells:
        if cell.cell_type == "markdown" and ">>>" in cell.source:
            text, label = cell.source.replace("```", ""), str(cells.grade_id(cell))
            report: list[str] = []
            test = doctest.DocTestParser().get_doctest(text, dict(names), label, None, None)
            if runner.run(test, out=report.append).failed:
                yield f"the example in {label} is untrue.\n{''.join(report)}"


def _leaks(solved: NotebookNode, release: Path) -> Iterator[str]:
    published = {path: _words(_text_of(path)) for path in release.rglob("*") if path.is_file()}
    for cell in filter(cells.is_answer, solved.cells):
        for secret in _secrets(_SOLUTION.findall(cell.source) or [cell.source]):
            for path in (path for path, text in published.items() if secret in text):
                yield f"{path} holds the solution of {cells.grade_id(cell)}: `{secret[:60]}`."


def _secrets(regions: Sequence[str]) -> Iterator[str]:
    """A solution's code as a whole, and each line of its explanation."""
    for region in regions:
        lines = [line.strip() for line in region.splitlines()]
        code = " ".join(line for line in lines if not line.startswith("#"))
        texts = map(_words, [code, *(line for line in lines if line.startswith("#"))])
        yield from (text for text in texts if len(text) >= _SHORTEST_LEAK)


def _text_of(path: Path) -> str:
    if path.suffix == ".ipynb":
        return "\n".join(cell.source for cell in read_notebook(path).cells)
    return "" if path.suffix == ".pyc" else decode_text(path.read_bytes())


def _words(text: str) -> str:
    return " ".join(text.split())
