"""From a folder of submitted files to the one notebook that is graded."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from stridewise.errors import StridewiseError
from stridewise.files import decode_text
from stridewise.notebooks import cells, code
from stridewise.notebooks.answers import wanted_functions
from stridewise.notebooks.matching import match
from stridewise.notebooks.portable import skip_local_statements
from stridewise.notebooks.reading import read_notebook, read_script
from stridewise.notebooks.rebuild import Recovered, answers_in, rebuild

MAX_NOTEBOOKS = 50
# nbgrader's own records of a submission.
_RECORDS = ("timestamp.txt", "submission_secret.txt")
_SCRIPT_NOTE = (
    "It is a Python file: any written answer is among its comments, to be marked by hand."
)


@dataclass(frozen=True)
class _File:
    name: str
    notebook: NotebookNode
    is_script: bool


def recover(
    submitted_folder: Path, template: NotebookNode, name: str, others: Collection[str] = ()
) -> Recovered:
    """The student's version of the notebook `name`, rebuilt and ready to run.

    `others` names the assignment's other notebooks, whose files are never taken for this one.
    The folder is only read.
    """
    expected = _file_name(name)
    taken = {_file_name(other) for other in others} - {expected}
    paths = [path for path in _files(submitted_folder) if path.name not in taken]
    notebooks = list(filter(_looks_like_notebook, paths))
    readable, problems = _read_all(submitted_folder, notebooks, read_notebook)
    fitting = [file for file in readable if _fits(file, template, expected)]
    stem = expected.removesuffix(".ipynb").lower()
    scripts = [p for p in paths if p.suffix == ".py" and stem in p.name.lower()]
    scripts = [path for path in scripts if path not in notebooks]
    if scripts and not any(answers_in(template, file.notebook) for file in fitting):
        exported, _ = _read_all(submitted_folder, scripts, read_script)
        fitting += [file for file in exported if answers_in(template, file.notebook)]
    if not fitting:
        raise StridewiseError(
            " ".join(problems.values()) or _nothing_fits(submitted_folder, readable, expected)
        )
    chosen = _choose(fitting, template, expected)
    if problems and not answers_in(template, chosen.notebook):
        # The work is probably in the file that cannot be read: a 0 would be wrong.
        raise StridewiseError(f"{chosen.name} has no answers, and {' '.join(problems.values())}")
    rebuilt = rebuild(template, chosen.notebook)
    notes = [problems[expected]] if expected in problems else []
    if passed_over := [file.name for file in fitting if file is not chosen]:
        notes.append(f"Graded {chosen.name}, and not {', '.join(passed_over)}.")
    elif chosen.name != expected:
        notes.append(f"Graded {chosen.name} as {expected}.")
    # A script has no cells to repair.
    notes += [_SCRIPT_NOTE] if chosen.is_script else rebuilt.notes
    notes += skip_local_statements(rebuilt.notebook, template)
    return Recovered(rebuilt.notebook, notes)


def _file_name(notebook: str) -> str:
    return notebook.removesuffix(".ipynb") + ".ipynb"


def _files(folder: Path) -> list[Path]:
    """The plain files. A link could lead to the solutions, so none is followed."""
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(p for p in found if p.name not in _RECORDS and not p.is_symlink() and p.is_file())


def _looks_like_notebook(path: Path) -> bool:
    if ".ipynb" in path.name.lower():
        return path.suffix.lower() not in (".pdf", ".html")
    with path.open("rb") as stream:
        head = decode_text(stream.read(4096)).lstrip()
    return head.startswith("{") and any(
        f'"{key}"' in head for key in ("nbformat", "cell_type", "worksheets", "kernelspec")
    )


def _read_all(
    folder: Path, paths: list[Path], read: Callable[[Path], NotebookNode]
) -> tuple[list[_File], dict[str, str]]:
    """The files that can be read, and what is wrong with each of the others."""
    if len(paths) > MAX_NOTEBOOKS:
        raise StridewiseError(
            f"The submission holds more than {MAX_NOTEBOOKS} notebooks. Remove those not to grade."
        )
    readable, problems = [], {}
    for path in paths:
        name = path.relative_to(folder).as_posix().encode(errors="replace").decode()
        try:
            readable.append(_File(name, read(path), read is read_script))
        except StridewiseError as error:
            problems[name] = str(error)
    return readable, problems


def _fits(file: _File, template: NotebookNode, expected: str) -> bool:
    """Whether the file is a version of this notebook, and not another assignment or a chapter."""
    exercises = {
        cells.grade_id(cell)
        for cell in template.cells
        if cells.is_answer(cell) or cells.is_test(cell)
    }
    labels = {cells.grade_id(cell) for cell in file.notebook.cells}
    if file.name == expected and (not exercises or exercises & labels):
        return True
    slots, _ = match(template, file.notebook)
    # Notebooks of one assignment may share their labels, so under another name only text counts.
    given = [slot for slot in slots if not cells.is_answer(slot.cell)]
    texts = {code.squeezed(cell["source"]) for cell in file.notebook.cells}
    if 2 * sum(code.squeezed(slot.released) in texts for slot in given) > len(given):
        return True
    wanted = set().union(*(wanted_functions(s) for s in slots if cells.is_answer(s.cell)))
    if any(wanted & code.defined_functions(cell["source"]) for cell in file.notebook.cells):
        return True
    is_unlabelled = labels <= {None}
    return file.name == expected and is_unlabelled and bool(answers_in(template, file.notebook))


def _choose(files: list[_File], template: NotebookNode, expected: str) -> _File:
    """The file that answers all that the others do; among equals, the one with the right name."""
    if len(files) == 1:
        return files[0]
    answers = {file.name: answers_in(template, file.notebook) for file in files}
    attempted = set().union(*answers.values())
    fullest = [file for file in files if answers[file.name].keys() == attempted]
    for file in fullest:
        if file.name == expected:
            return file
    if fullest and all(answers[file.name] == answers[fullest[0].name] for file in fullest):
        return fullest[0]
    names = " and ".join(name for name, found in answers.items() if found)
    raise StridewiseError(
        f"{names} hold different answers, so it is unclear which to grade. "
        "Keep one of them in the submission and grade again."
    )


def _nothing_fits(folder: Path, readable: list[_File], expected: str) -> str:
    if readable:
        names = ", ".join(file.name for file in readable[:5])
        return f"Nothing of {expected} is in {names}. Ask the student for this notebook."
    names = ", ".join(ascii(path.name)[1:-1] for path in _files(folder)[:5]) or "no files"
    return f"The submission holds {names}, and not {expected}. Ask the student for the notebook."
