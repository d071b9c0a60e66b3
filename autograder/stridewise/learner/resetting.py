"""Puts one exercise back as it was handed out, after making a backup."""

import re
import textwrap
from pathlib import Path

import nbformat

from stridewise.course import chapters
from stridewise.course.outline import CHECK_SUFFIX
from stridewise.errors import StridewiseError
from stridewise.files import read_text, source_encoding, write_atomically
from stridewise.learner.progress.loading import own_tasks
from stridewise.learner.workspace.folder import Workspace, back_up
from stridewise.learner.workspace.journal import Journal
from stridewise.notebooks import cells, code
from stridewise.notebooks.markers import CODE_STUB
from stridewise.notebooks.reading import read_notebook
from stridewise.notebooks.rebuild import rebuild
from stridewise.notebooks.scripts import plain_lines, script_statements


def _stub_of(exercise_id: str, folder: Path) -> str:
    for task in own_tasks(folder):
        if task.id == exercise_id:
            parameters = ", ".join(getattr(task, "parameters", ()))
            return f"def {task.id}({parameters}):\n{textwrap.indent(CODE_STUB, '    ')}"
    return chapters.with_exercise(exercise_id).outline.texts[exercise_id]


def reset_exercise(exercise_id: str, folder: Path) -> dict[Path, Path]:
    """Returns the backup of each file that was changed.

    Outside a workspace the file is the one notebook in `folder` that has the exercise.
    """
    stub, workspace = _stub_of(exercise_id, folder), Workspace.near(folder)
    backups = workspace.backups if workspace else folder / "backups"
    # Read them all first, so that an unreadable one stops this before anything is changed.
    changes = {
        path: (_script_without if path.suffix == ".py" else _notebook_without)(
            path, exercise_id, stub
        )
        for path in _files_with(exercise_id, folder, workspace)
    }
    made = {}
    for path, content in changes.items():
        if content is not None:
            made[path] = back_up(path, backups)
            write_atomically(path, content)
    Journal.of(workspace).forget(exercise_id)
    return made


def _files_with(exercise_id: str, folder: Path, workspace: Workspace | None) -> list[Path]:
    homes = [
        each for each in chapters.bundled() if exercise_id in (*each.ids, *each.outline.written)
    ]
    if workspace and homes:
        paths = workspace.notebook(homes[0].name), workspace.script(homes[0].name)
        return [path for path in paths if path.exists()]
    label = re.compile(rf'"grade_id":\s*"{re.escape(exercise_id)}"')
    found = [path for path in sorted(folder.glob("*.ipynb")) if label.search(read_text(path))]
    if len(found) != 1:
        holders = " and ".join(path.name for path in found)
        cause = f"{holders} all have" if found else f"No notebook in {folder} has"
        raise StridewiseError(
            f"{cause} the exercise {exercise_id!r}. Run this in your workspace or beside just one "
            f"such notebook, or paste this over your answer:\n\n{_stub_of(exercise_id, folder)}"
        )
    return found


def _notebook_without(path: Path, exercise_id: str, stub: str) -> str | None:
    """None if the answer is the stub already."""
    work = read_notebook(path)
    before = [cell["source"] for cell in work.cells]
    if all(cells.grade_id(cell) != exercise_id for cell in work.cells):
        release = read_notebook(chapters.with_exercise(exercise_id).release)
        work = rebuild(release, work).notebook
    for cell in work.cells:
        if cells.grade_id(cell) == exercise_id:
            cell["source"] = stub
        elif cell["cell_type"] == "code" and not cells.is_locked(cell):
            # A version in another cell would still count as the answer.
            cell["source"] = _without_definition(cell["source"], exercise_id)
        if "outputs" in cell and cells.grade_id(cell) in (exercise_id, exercise_id + CHECK_SUFFIX):
            cell.update(outputs=[], execution_count=None)
    if before == [cell["source"] for cell in work.cells]:
        return None
    # A call that stayed in the notebook would wipe the next answer too, at the next "Run All".
    call = re.compile(rf"^(?=.*\breset\([\"']{re.escape(exercise_id)}[\"'])(?![ \t#])", re.M)
    for cell in work.cells:
        if cell["cell_type"] == "code":
            cell["source"] = call.sub("# ", cell["source"])
    return f"{nbformat.writes(work)}\n"


def _without_definition(source: str, name: str) -> str:
    kept = (s.text for s in code.statements(source) if name not in code.defined_functions(s.text))
    return "\n".join(kept)


def _script_without(path: Path, exercise_id: str, stub: str) -> bytes | None:
    """In the file's own encoding and line ends, so that the rest of it stays as it is."""
    saved = path.read_bytes()
    encoding = source_encoding(saved)
    text = saved.decode(encoding, errors="surrogateescape")
    source = plain_lines(text)
    lines = source.split("\n")
    stub = stub.encode(encoding, errors="replace").decode(encoding)
    readable = source.encode(errors="replace").decode()
    for line, statement in reversed(list(script_statements(readable))):
        if exercise_id in statement.binds:
            length = statement.text.rstrip().count("\n") + 1
            lines[line - 1 : line - 1 + length] = stub.split("\n")
    if "\n".join(lines) == source:
        return None
    line_end = re.search(r"\r\n?|\n", text)
    return (line_end[0] if line_end else "\n").join(lines).encode(encoding, "surrogateescape")
