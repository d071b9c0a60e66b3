"""A student's folder, read and turned into a job."""

import stat
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path, PurePosixPath

from nbformat import NotebookNode

from stridewise.errors import StridewiseError
from stridewise.files import decode_text
from stridewise.grading.assignment import Assignment, files_under
from stridewise.grading.kernel.protocol import MEGABYTE, Files, Step
from stridewise.grading.running.supervisor import Job
from stridewise.grading.timestamps import TIMESTAMP_FILE, as_nbgrader_reads
from stridewise.notebooks.cells import grade_id, is_test
from stridewise.notebooks.rebuild import rebuild
from stridewise.notebooks.submission import recover

_MOST_FILES = 10_000


@dataclass(frozen=True)
class Submission:
    student: str
    files: Files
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
        return Job(steps, self.files)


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


def without_clashes(files: Files, given: Files) -> Files:
    """Leave out a file that stands where a `given` one, or its folder, has to go."""
    if not given:
        return files
    folders = {str(parent) for name in given for parent in PurePosixPath(name).parents}
    return {
        name: content
        for name, content in files.items()
        if name not in folders
        and not any(str(part) in given for part in (name, *PurePosixPath(name).parents))
    }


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


def _is_absent(notebook: str, files: Files, assignment: Assignment) -> bool:
    """Whether every notebook that was submitted is plainly another of the assignment's."""
    others = {f"{name}.ipynb" for name in assignment.templates if name != notebook}
    return {
        name for name in files if ".ipynb" in name.lower() or Path(name).stem == notebook
    } <= others


def load_submission(student: str, folder: Path, files: Files, assignment: Assignment) -> Submission:
    """Raises `StridewiseError`, with the cause, if it cannot be graded."""
    notebooks, notes, absent = {}, [], {}
    several = len(assignment.templates) > 1
    for name, template in assignment.templates.items():
        try:
            recovered = recover(folder, template, name, assignment.templates)
        except StridewiseError as error:
            if not _is_absent(name, files, assignment):
                raise
            absent[name] = error
            notebooks[name] = rebuild(template, NotebookNode(cells=[], metadata={})).notebook
            notes.append(f"{name}.ipynb was not submitted, and scores 0.")
        else:
            notebooks[name] = recovered.notebook
            notes += [f"{name}: {note}" if several else note for note in recovered.notes]
    if len(absent) == len(notebooks):
        raise next(iter(absent.values()))
    return Submission(student, files, _timestamp(files), notebooks, notes, frozenset(absent))
