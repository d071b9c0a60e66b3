"""`stridewise grade`: every new or changed submission to an assignment, into the gradebook."""

import contextlib
import dataclasses
import hashlib
import inspect
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nbgrader.converters import Autograde
from sqlalchemy.engine import make_url
from sqlalchemy.exc import DBAPIError

from stridewise.digests import checker_digest, digest_files
from stridewise.errors import StridewiseError
from stridewise.files import Files
from stridewise.grading.assignment import Assignment
from stridewise.grading.course import Course
from stridewise.grading.gradebook.writing import GradeWriter, Stored
from stridewise.grading.grader import Graded, Grader, Resources, Warn, failure, limits_for
from stridewise.grading.records import SubmissionRecord
from stridewise.grading.seed import course_seed, derive
from stridewise.grading.settings import Settings
from stridewise.grading.submissions.autograded import write_autograded
from stridewise.grading.submissions.loading import read_files

_STEPS = ("source", "release", "submitted", "autograded", "feedback")
_SUSPICIOUS_CLASS = 5
_EARLIER_GRADES = "The gradebook still holds the scores of an earlier run."


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Summary:
    # By student, without their cells.
    records: list[SubmissionRecord] = field(default_factory=list)
    # How many of them were up to date, and so were not run.
    unchanged: int = 0


def grade_assignment(
    course: Course,
    name: str,
    resources: Resources = Resources(),  # noqa: B008
    *,
    student: str | None = None,
    force: bool = False,
    warn: Warn = _ignore,
    progress: Callable[[int, int], None] = _ignore,
) -> Summary:
    """`progress` is told how many submissions are done, and of how many."""
    try:
        with course.lock(), _importable(course.root), course.gradebook() as gradebook:
            batch = _Batch(course, GradeWriter(gradebook, name, course.config), resources, warn)
            return batch.run(student, force, progress)
    except DBAPIError as error:
        raise StridewiseError(
            f"The gradebook cannot be used: {error.orig}. Grades so far are saved. Check the free "
            "disk space and that nothing else is writing to it, then run the command again."
        ) from None


@contextlib.contextmanager
def _importable(folder: Path) -> Iterator[None]:
    """As for nbgrader, a plugin or a hook may be a module in the course folder."""
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _submitted(course: Course, assignment: str, only: str | None) -> dict[str, Path]:
    found = course.submitters(assignment)
    chosen = {s: course.folder("submitted", assignment, s) for s in found if only in (None, s)}
    if not chosen:
        raise StridewiseError(
            f"There is no submission in {course.folder('submitted', assignment, only or '*')}. "
            + ("Check the student's id." if found else "Run `stridewise collect` first.")
        )
    return chosen


def _private_paths(course: Course) -> list[Path]:
    """The course, and those of its parts that its configuration puts elsewhere."""
    steps = [course.root / getattr(course.directory, f"{step}_directory") for step in _STEPS]
    database = make_url(course.directory.db_url).database
    return [course.root, *steps, *([Path(database)] if database else [])]


class _Batch:
    def __init__(
        self, course: Course, writer: GradeWriter, resources: Resources, warn: Warn
    ) -> None:
        self._course, self._writer, self._resources, self._warn = course, writer, resources, warn
        self._settings = Settings.read(course.config)
        self._stock = Autograde(coursedir=course.directory, config=course.config)
        source = course.folder("source", writer.name)
        self._assignment = Assignment.load(source, course.config, writer.stored_cells)
        writer.require_same_cells(self._assignment)
        self._limits = limits_for(self._assignment, self._settings)
        self._seed = derive(course_seed(course), writer.name)
        self._stored = writer.stored()
        self._conditions = self._describe_conditions()
        for name in ("sanitize_preprocessors", "autograde_preprocessors"):
            if name in course.config.Autograde:
                warn(f"c.Autograde.{name} applies to `nbgrader autograde` only.")

    def _describe_conditions(self) -> str:
        """All that a grade depends on, apart from the submission itself."""
        plugin, settings = self._writer.late_plugin, self._settings
        try:
            policy = inspect.getsource(type(plugin))
        except (OSError, TypeError):
            policy = type(plugin).__qualname__
        config = self._course.config
        tests = self._assignment.digest(), checker_digest(), derive(self._seed, "id")
        kernel = self._limits, self._resources.device_name, settings.readable, settings.environment
        lateness = self._writer.due, policy, sorted(plugin.trait_values(config=True).items())
        return repr([tests, kernel, lateness, config.IgnorePattern, config.LimitOutput])

    def _stored_for(self, student: str) -> Stored:
        return self._stored.get(student, Stored())

    def _fingerprint(self, student: str, files: Files) -> str:
        parts = (self._conditions, digest_files(files), self._stored_for(student).extension)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _destination(self, student: str) -> Path:
        return self._course.folder("autograded", self._writer.name, student)

    def _is_up_to_date(self, student: str, files: Files) -> bool:
        stored, destination = self._stored_for(student), self._destination(student)
        notebooks = (destination / f"{name}.ipynb" for name in self._assignment.templates)
        is_whole = stored.has_grades and all(map(Path.is_file, notebooks))
        return is_whole and stored.fingerprint == self._fingerprint(student, files)

    def run(self, only: str | None, force: bool, progress: Callable[[int, int], None]) -> Summary:
        folders = _submitted(self._course, self._writer.name, only)
        records: dict[str, SubmissionRecord] = {}
        unchanged: list[str] = []

        def note(record: SubmissionRecord) -> None:
            records[record.student] = dataclasses.replace(record, cells=[])
            progress(len(records), len(folders))

        def to_grade() -> Iterator[tuple[str, Files]]:
            """Each folder is read once, when its turn comes."""
            for student, folder in folders.items():
                try:
                    self._admit(student)
                    files = read_files(folder, self._assignment, self._limits.disk_bytes)
                    is_changed = force or not self._is_up_to_date(student, files)
                    # A hook may change the folder.
                    if is_changed and self._run_hook("pre_convert_hook", student):
                        files = read_files(folder, self._assignment, self._limits.disk_bytes)
                except StridewiseError as error:
                    note(self._save(failure(student.encode(errors="replace").decode(), error)))
                    continue
                if is_changed:
                    yield student, files
                else:
                    unchanged.append(student)
                    note(self._writer.record_of(student))

        progress(0, len(folders))
        submitted = to_grade()
        # With nothing to grade, no server starts.
        if first := next(submitted, None):
            arguments = (self._assignment, self._settings, self._seed, self._resources)
            with Grader(*arguments, _private_paths(self._course), self._warn) as grader:
                outcomes = grader.grade(itertools.chain([first], submitted))
                for outcome in self._watching_for_broken_tests(outcomes):
                    note(self._save(outcome))
        return Summary([records[student] for student in sorted(records)], len(unchanged))

    def _watching_for_broken_tests(self, outcomes: Iterator[Graded]) -> Iterator[Graded]:
        """A test that needs what the sandbox withholds would otherwise be a silent 0 for all."""
        zeros: Counter[tuple[str, str]] = Counter()
        graded = 0
        for outcome in outcomes:
            graded += outcome.submission is not None
            lost = (cell for cell in outcome.record.cells if not cell.passed and not cell.score)
            zeros.update((cell.notebook, cell.grade_id) for cell in lost)
            yield outcome
        unpassed = [name for (_, name), count in zeros.items() if count == graded]
        if unpassed and graded >= _SUSPICIOUS_CLASS:
            self._warn(
                f"All {graded} submissions scored 0 on {', '.join(unpassed)}. If that is odd, "
                "look in autograded/: a test may need a file, a package or the network."
            )

    def _admit(self, student: str) -> None:
        if student.encode(errors="replace").decode() != student:
            raise StridewiseError("The name of the student's folder is not valid UTF-8. Rename it.")
        if student not in self._stored and not self._stock.create_student:
            raise StridewiseError(
                f"The student is not in the gradebook. Run `nbgrader db student add {student}`."
            )

    def _run_hook(self, name: str, student: str) -> bool:
        """Whether there is one."""
        if hook := getattr(self._stock, name):
            folder = self._course.folder("submitted", self._writer.name, student)
            notebooks = sorted(map(str, folder.glob("*.ipynb")))
            try:
                hook(assignment=self._writer.name, student=student, notebooks=notebooks)
            except Exception as error:
                self._warn(f"c.Autograde.{name} failed for {student}: {error!r}")
        return bool(hook)

    def _save(self, outcome: Graded) -> SubmissionRecord:
        """The files go first: until the transaction commits, a rerun starts the student afresh."""
        record, submission = outcome.record, outcome.submission
        student, enrol = record.student, self._stock.create_student
        if submission is None:
            if self._stored_for(student).has_grades:
                record = dataclasses.replace(record, notes=[*record.notes, _EARLIER_GRADES])
            self._writer.save(record, "", None, enrol=enrol)
            return record
        write_autograded(
            self._destination(student),
            submission,
            self._assignment.files,
            int(str(self._stock.permissions), 8),
            group_shared=self._course.directory.groupshared,
        )
        self._writer.save(
            record, self._fingerprint(student, submission.files), submission, enrol=enrol
        )
        self._run_hook("post_convert_hook", student)
        return record
