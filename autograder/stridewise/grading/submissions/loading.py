"""A student's folder, read and turned into a job."""

from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from pathlib import Path

from nbformat import NotebookNode

from stridewise.errors import StridewiseError
from stridewise.execution.program import Program, program_of, steps_of
from stridewise.execution.supervision.supervisor import Job
from stridewise.files import Files, decode_text
from stridewise.grading.assignment import Assignment
from stridewise.grading.submissions.timestamps import (
    EXAMPLE_TIME,
    TIMESTAMP_FILE,
    UnreadableTime,
    parse_timestamp,
)
from stridewise.grading.submissions.workdir import as_seen_from, renamed_modules, without_clashes
from stridewise.notebooks.notes import Note
from stridewise.notebooks.rebuild import rebuild
from stridewise.notebooks.submission import NotThere, recover_from


@dataclass(frozen=True)
class Submission:
    student: str
    files: Files
    # The same, placed where the notebooks look for them.
    working_files: Files
    timestamp: datetime | None
    # Rebuilt on the assignment's templates.
    notebooks: dict[str, NotebookNode]
    programs: dict[str, Program]
    notes: list[str]
    # Those that were not submitted. As in nbgrader, they are not run, and score 0.
    absent: frozenset[str]

    @property
    def job(self) -> Job:
        present = (program for name, program in self.programs.items() if name not in self.absent)
        return Job(list(map(steps_of, present)), self.working_files)


def _timestamp(files: Files, zone: tzinfo = UTC) -> datetime | None:
    """Without its zone, as the gradebook keeps it."""
    text = decode_text(files.get(TIMESTAMP_FILE, b"")).strip()
    if not text:
        return None
    try:
        return parse_timestamp(text, zone).replace(tzinfo=None)
    except UnreadableTime as cause:
        raise StridewiseError(
            f"{TIMESTAMP_FILE} holds {text[:40]!r}, so lateness is unknown: {cause}. "
            f"Write a time such as {EXAMPLE_TIME} there, or delete the file."
        ) from None


def _has_file_called(notebook: str, files: Files) -> bool:
    """Such as a PDF of it, for which a 0 would be wrong."""
    return any(notebook in (Path(name).stem, Path(Path(name).stem).stem) for name in files)


def _with_modules_renamed(files: Files, notebooks: list[NotebookNode], notes: list[str]) -> Files:
    code = [cell["source"] for notebook in notebooks for cell in notebook.cells]
    renamed = renamed_modules(files, code)
    notes += [Note.MODULE_RENAMED(name, proper) for name, proper in renamed.items()]
    return {**files, **{proper: files[name] for name, proper in renamed.items()}}


def load_submission(student: str, files: Files, assignment: Assignment) -> Submission:
    """Raises `StridewiseError`, with the cause, if it cannot be graded."""
    notebooks, programs, notes, absent, working = {}, {}, [], {}, files
    several = len(assignment.templates) > 1
    for name, template in assignment.templates.items():
        try:
            recovered = recover_from(files, template, name, assignment.templates)
        except NotThere as error:
            if _has_file_called(name, files):
                raise
            absent[name] = error
            recovered = rebuild(template, NotebookNode(cells=[], metadata={}))
            notes.append(Note.ABSENT(name))
            if error.others:
                notes.append(Note.NOT_AMONG(error.others))
        else:
            notes += [f"{name}: {note}" if several else note for note in recovered.notes]
            working = as_seen_from(recovered.folder, working)
        notebooks[name] = recovered.notebook
        programs[name] = program_of(recovered, assignment.outlines[name].tests)
    if len(absent) == len(notebooks):
        raise next(iter(absent.values()))
    working = _with_modules_renamed(working, list(notebooks.values()), notes)
    working = without_clashes(working, assignment.files)
    time = _timestamp(files, assignment.zone)
    return Submission(student, files, working, time, notebooks, programs, notes, frozenset(absent))
