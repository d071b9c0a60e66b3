"""A student's folder, read and turned into a job."""

import stat
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from nbformat import NotebookNode

from stridewise.errors import StridewiseError
from stridewise.execution.kernel.protocol import MEGABYTE, Files, Step
from stridewise.execution.supervision.supervisor import Job
from stridewise.files import decode_text
from stridewise.grading.assignment import Assignment, files_under
from stridewise.grading.submissions.timestamps import TIMESTAMP_FILE, as_nbgrader_reads
from stridewise.grading.submissions.workdir import as_seen_from, renamed_modules, without_clashes
from stridewise.notebooks.cells import grade_id, is_test
from stridewise.notebooks.rebuild import rebuild
from stridewise.notebooks.submission import NotThere, recover

_MOST_FILES = 10_000


@dataclass(frozen=True)
class Submission:
    student: str
    files: Files
    # The same, placed where the notebooks look for them.
    working_files: Files
    timestamp: datetime | None
    # Rebuilt on the assignment's templates.
    notebooks: dict[str, NotebookNode]
    notes: list[str]
    # Those that were not submitted. As in nbgrader, they are not run, and score 0.
    absent: frozenset[str]

    def job(self, assignment: Assignment) -> Job:
        steps = [
            [step for cell in notebook.cells for step in steps_of(cell, name, assignment)]
            for name, notebook in self.notebooks.items()
            if name not in self.absent
        ]
        return Job(steps, self.working_files)


def steps_of(cell: NotebookNode, notebook: str, assignment: Assignment) -> list[Step]:
    if is_test(cell):
        return assignment.tests[notebook, grade_id(cell)]
    return [Step(cell.source)] if cell.cell_type == "code" and cell.source.strip() else []


def read_files(folder: Path, assignment: Assignment, most_bytes: int) -> Files:
    files: Files = {}
    total = 0
    try:
        for path in files_under(folder, assignment.ignored):
            status = path.lstat()
            # A link could lead to the solutions, so none is followed.
            if not stat.S_ISREG(status.st_mode):
                continue
            total += status.st_size
            if total > most_bytes or len(files) >= _MOST_FILES:
                raise StridewiseError(
                    f"The submission holds more than {most_bytes // MEGABYTE} MB or {_MOST_FILES} "
                    "files. Remove what is not needed, or raise c.Stridewise.disk_mb."
                )
            files[path.relative_to(folder).as_posix()] = path.read_bytes()
    except OSError as error:
        raise StridewiseError(
            f"Cannot read {error.filename}: {error.strerror}. Mend that, and grade again."
        ) from None
    return without_clashes(files, assignment.files)


def _timestamp(files: Files) -> datetime | None:
    """Without its zone, as the gradebook keeps it."""
    text = decode_text(files.get(TIMESTAMP_FILE, b"")).strip()
    if not text:
        return None
    if (moment := as_nbgrader_reads(text)) is None:
        raise StridewiseError(
            f"{TIMESTAMP_FILE} holds {text[:40]!r}, so lateness is unknown. "
            "Write a time such as 2030-01-31 23:59:00 UTC there, or delete the file."
        )
    return moment.replace(tzinfo=None)


def _has_file_called(notebook: str, files: Files) -> bool:
    """Such as a PDF of it, for which a 0 would be wrong."""
    return any(notebook in (Path(name).stem, Path(Path(name).stem).stem) for name in files)


def _with_modules_renamed(files: Files, notebooks: list[NotebookNode], notes: list[str]) -> Files:
    code = [cell["source"] for notebook in notebooks for cell in notebook.cells]
    renamed = renamed_modules(files, code)
    notes += [f"Used {name} as {proper}." for name, proper in renamed.items()]
    return {**files, **{proper: files[name] for name, proper in renamed.items()}}


def load_submission(student: str, folder: Path, files: Files, assignment: Assignment) -> Submission:
    """Raises `StridewiseError`, with the cause, if it cannot be graded."""
    notebooks, notes, absent, working = {}, [], {}, files
    several = len(assignment.templates) > 1
    for name, template in assignment.templates.items():
        try:
            recovered = recover(folder, template, name, assignment.templates)
        except NotThere as error:
            if _has_file_called(name, files):
                raise
            absent[name] = error
            notebooks[name] = rebuild(template, NotebookNode(cells=[], metadata={})).notebook
            notes.append(f"{name}.ipynb was not submitted, and scores 0.")
            if error.others:
                notes.append(f"Its exercises are not in {error.others}.")
        else:
            notebooks[name] = recovered.notebook
            notes += [f"{name}: {note}" if several else note for note in recovered.notes]
            working = as_seen_from(recovered.folder, working)
    if len(absent) == len(notebooks):
        raise next(iter(absent.values()))
    working = _with_modules_renamed(working, list(notebooks.values()), notes)
    working = without_clashes(working, assignment.files)
    timestamp = _timestamp(files)
    return Submission(student, files, working, timestamp, notebooks, notes, frozenset(absent))
