"""Grades one folder against an assignment's source folder, with no course and no gradebook."""

import itertools
import sys
from collections.abc import Sequence
from pathlib import Path

from traitlets.config import Config

from stridewise.errors import StridewiseError
from stridewise.files import read_submitted
from stridewise.grading.assignment import Assignment
from stridewise.grading.course import new_seed
from stridewise.grading.grader import Grader, Resources, Warn
from stridewise.grading.records import SubmissionRecord
from stridewise.grading.settings import Settings
from stridewise.grading.submissions import without_clashes

# The id in the record if the caller does not say who the student is.
_UNKNOWN_STUDENT = "student"


def _print_warning(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr)


def grade_folder(
    submission: Path,
    source: Path,
    *,
    student: str = _UNKNOWN_STUDENT,
    other_ids: Sequence[str] = (),
    seed: str | None = None,
    config: Config | None = None,
    device: str | None = None,
    account: int | None = None,
    warn: Warn = _print_warning,
) -> SubmissionRecord:
    """Grade the folder `submission` against the assignment in `source`, and return the record.

    The cases are drawn from `seed`. Without a seed, every call draws new cases. `config` holds the
    settings that `nbgrader_config.py` would hold in a course.

    A submission that cannot be graded gives a record with the status "failed". If `source` or
    `config` cannot be used, `StridewiseError` is raised.

    It is also raised on a machine that has no sandbox, unless `config` sets the isolation to "none"
    or root gives the user id of an `account` that is to run the code.

    In an exam, the id that the student typed is compared with `student` and `other_ids`. If you
    give neither, the typed id is accepted as it is.
    """
    config = config or Config()
    assignment = Assignment.load(source, config)
    resources = Resources(jobs=1, device=device, account=account)
    seed = seed or new_seed()
    settings = Settings.read(config)
    try:
        files = read_submitted(submission, assignment.ignored, settings.disk_bytes)
    except StridewiseError as error:
        return SubmissionRecord.failure(student, str(error))
    with Grader(assignment, settings, seed, resources, [submission], warn) as grader:
        ids = [name for name in (student, *other_ids) if name != _UNKNOWN_STUDENT]
        files = without_clashes(files, assignment.files)
        (graded,) = itertools.chain(*grader.grade([(student, files)], {student: ids}))
    return graded.record
