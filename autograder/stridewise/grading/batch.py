"""`stridewise grade`: grades the new and changed submissions to an assignment, and saves them."""

import contextlib
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Self

from nbgrader.api import Gradebook
from nbgrader.converters import Autograde
from sqlalchemy.engine import make_url

from stridewise import __version__
from stridewise.checking.digests import checker_digest
from stridewise.errors import StridewiseError
from stridewise.files import Files, digest_files
from stridewise.gradebook.answers import added_cells, answers_of, versions_of
from stridewise.gradebook.cells import cell_changes, key_of, split_key, stored_cells
from stridewise.gradebook.computation import REFUSED
from stridewise.gradebook.facts import AutomaticResult, Enrolment, Person
from stridewise.gradebook.grade import Grade, Reason
from stridewise.grading.assignment import Assignment
from stridewise.grading.book import Book
from stridewise.grading.course import Course, course_seed, derive, find_assignment
from stridewise.grading.grader import Graded, Grader, Resources, Warn, failure
from stridewise.grading.records import SubmissionRecord
from stridewise.grading.settings import Settings
from stridewise.grading.submissions import Submission, without_clashes
from stridewise.grading.timestamps import TIMESTAMP_FILE
from stridewise.notebooks import cells
from stridewise.notebooks.notes import Note
from stridewise.notebooks.repair.statements import as_typed
from stridewise.notebooks.sanitizing import sanitize
from stridewise.storage import DamagedData

_NBGRADER_STEPS = ("source", "release", "submitted", "autograded", "feedback")
# If at least this many submissions run and all score 0 on a test, the test may be broken.
_ENOUGH_TO_SUSPECT_A_TEST = 5


class ScoreChange(NamedTuple):
    """An exercise whose automatic score changed. None means that the exercise had no score."""

    title: str
    old: float | None
    new: float | None


@dataclass(frozen=True)
class StudentResult:
    """What `grade` reports for one student. The scores are automatic ones, with waivers applied."""

    record: SubmissionRecord
    previous_score: float | None = None
    # Why the submission was graded again. The list is empty if it was new, or did not run.
    reasons: list[Reason] = field(default_factory=list)
    changes: list[ScoreChange] = field(default_factory=list)
    # Sentences about things that the instructor should check.
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, record: SubmissionRecord, before: Grade, reasons: list[Reason], book: Book) -> Self:
        """Apply the waivers to `record`, and compare it with the grade from before this run."""
        scored = [
            replace(cell, score=cell.max_score) if cell.key in book.ledger.waived else cell
            for cell in record.brief.cells
        ]
        new, old = {cell.key: cell.score for cell in scored}, _automatic_scores(before, book)
        changes = _score_changes(old, new, book) if old and new else []
        total = None if record.score is None else sum(new.values(), 0.0)
        previous = None if old is None else sum(old.values(), 0.0)
        record = replace(record, student=before.student, score=total, cells=scored)
        return cls(record, previous, reasons, changes)

    def shared_with(self, member: str) -> Self:
        """Return this result as it is shown for another member of the student's group."""
        note = Note.free_text(f"Shares the submission of {self.record.student}.")
        record = replace(self.record, student=member, typed_notes=[note])
        return replace(self, record=record, warnings=[])

    @property
    def has_changed(self) -> bool:
        """Whether regrading changed the total or the score of any exercise."""
        if self.previous_score is None or not self.reasons:
            return False
        return bool(self.changes) or self.previous_score != self.record.score


@dataclass(frozen=True)
class BatchResult:
    """What one run of `grade` did."""

    # The results are sorted by student id.
    students: list[StudentResult]
    # The number of submissions that were up to date, and so did not run.
    unchanged: int
    # How many of the unchanged submissions were graded by another version of Stridewise or torch.
    outdated: int
    # The assignment's deadline, in the course's time zone.
    deadline: datetime | None

    @property
    def records(self) -> list[SubmissionRecord]:
        return [result.record for result in self.students]


def _automatic_scores(grade: Grade, book: Book) -> dict[str, float] | None:
    """Return the score of each test in the grade's result, even if the test was since removed."""
    if grade.result is None or grade.result.has_failed:
        return None
    scores = {}
    for key, score in grade.result.scores.items():
        cell = book.scheme.cells.get(key)
        if not (cell and cell.is_marked_by_hand):
            scores[key] = cell.points if cell and key in book.ledger.waived else score
    return scores


def _score_changes(old: dict[str, float], new: dict[str, float], book: Book) -> list[ScoreChange]:
    changes = []
    for key in new | old:
        if old.get(key) != new.get(key):
            cell = book.scheme.cells.get(key)
            title = cell.title if cell else split_key(key)[1]
            changes.append(ScoreChange(title, old.get(key), new.get(key)))
    return changes


def _ignore(*_: object) -> None:
    pass


def grade_assignment(
    course: Course,
    name: str,
    resources: Resources = Resources(),  # noqa: B008
    *,
    student: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    warn: Warn = _ignore,
    progress: Callable[[int, int], None] = _ignore,
) -> BatchResult:
    """Grade the submissions that are new or out of date, or all of them if `force` is true.

    `student` limits the run to one student's submission. A dry run works on a temporary copy of the
    gradebook. `progress` is called with the number of finished submissions and the total number.
    """
    with contextlib.ExitStack() as stack:
        if dry_run:
            course = stack.enter_context(course.with_temporary_gradebook())
        else:
            stack.enter_context(course.lock())
        stack.enter_context(course.importable())
        gradebook = stack.enter_context(course.gradebook())
        batch = _Batch(course, gradebook, name, resources, warn, dry_run)
        return batch.run(student, force, progress)


def _private_paths(course: Course) -> list[Path]:
    """Return the paths that students' code must not read.

    The configuration can put nbgrader's folders and the gradebook outside the course folder.
    """
    paths = [course.root]
    for step in _NBGRADER_STEPS:
        paths.append(course.root / getattr(course.directory, f"{step}_directory"))
    if database := make_url(course.directory.db_url).database:
        paths.append(Path(database))
    return paths


class _Batch:
    """One run of `grade`. It decides which submissions have to run, and saves each result."""

    def __init__(
        self,
        course: Course,
        gradebook: Gradebook,
        name: str,
        resources: Resources,
        warn: Warn,
        dry_run: bool,
    ) -> None:
        self._course, self._name = course, name
        self._resources, self._warn, self._dry_run = resources, warn, dry_run
        self._settings = Settings.read(course.config)
        # nbgrader's autograder never runs. It only supplies the settings under `c.Autograde`.
        self._autograde = Autograde(coursedir=course.directory, config=course.config)
        found = find_assignment(gradebook, name)
        source = course.folder("source", name)
        self._assignment = Assignment.load(source, course.config, stored_cells(found))
        changes = cell_changes(found, self._assignment.templates)
        self._book = book = Book(
            course, gradebook, name, warn, is_writable=not dry_run, assignment=self._assignment
        )
        if changes:
            warn(
                "The source notebook's cells have changed, so the gradebook is updated to match: "
                f"{'; '.join(changes)}. "
                f"Run `stridewise build {name}` to update the notebook that students get."
            )
            if not dry_run:
                warn(course.back_up_gradebook())
            book.follow_source(self._assignment.templates)
        self._seed = derive(course_seed(course, keep=not dry_run), name)
        # The digest of this tuple is stored with each score, so its form must not change.
        settings = self._settings.affecting_scores, resources.device_name, derive(self._seed, "id")
        self._settings_digest = digest_files({"": repr(settings).encode()})
        # For each submission that is running: its grade before, and why it runs again.
        self._running: dict[str, tuple[Grade, list[Reason]]] = {}
        self._results: dict[str, StudentResult] = {}
        self._unchanged = self._outdated = 0
        # The digest under which the assignment's supporting files are stored.
        self._given = ""
        for option in ("sanitize_preprocessors", "autograde_preprocessors"):
            if option in course.config.Autograde:
                warn(f"c.Autograde.{option} is ignored. It applies to `nbgrader autograde` only.")

    def run(
        self, only: str | None, force: bool, progress: Callable[[int, int], None]
    ) -> BatchResult:
        book, students = self._book, self._chosen_holders(only)
        if self._autograde.create_student:
            members = {member for student in students for member in book.of(student).team}
            for member in sorted(members.difference(book.ledger.roster.people)):
                book.add(Enrolment(member, Person()))
        book.save()
        ids = {
            each: book.ledger.roster.exam_ids(each) for each in students if self._assignment.exam
        }

        def to_grade() -> Iterator[tuple[str, Files]]:
            for student in students:
                progress(len(self._results), len(students))
                if (files := self._files_to_grade(student, force)) is not None:
                    yield student, files

        submitted = to_grade()
        # The workers are slow to start, so they start only if there is something to grade.
        if first := next(submitted, None):
            self._given = book.store.keep(self._assignment.files)
            with Grader(
                self._assignment,
                self._settings,
                self._seed,
                self._resources,
                _private_paths(self._course),
                self._warn,
            ) as grader:
                rounds = grader.grade(itertools.chain([first], submitted), ids)
                for outcomes in self._watching_for_broken_tests(rounds):
                    self._save(outcomes)
                    progress(len(self._results), len(students))
        return self._finish(only)

    def _chosen_holders(self, only: str | None) -> list[str]:
        """Return one student for each submission. A group's is graded under its holder."""
        book = self._book
        found = [grade.student for grade in book if grade.attempt and not grade.shares_with]
        chosen = [student for student in found if only is None or student == book.of(only).holder]
        for folder in self._course.submitters(self._name) if only is None else ():
            if (name := folder.encode(errors="replace").decode()) != folder:
                cause = "The name of the student's folder is not valid UTF-8. Rename it."
                self._results[name] = StudentResult(SubmissionRecord.failure(name, cause))
        if not chosen and only in book.ledger.roster.dropped:
            raise StridewiseError(
                f"{only} is dropped. To grade them, run `stridewise students drop {only} --undo`."
            )
        if not (chosen or self._results):
            path = self._course.folder("submitted", self._name, only or "*")
            advice = "Check the student's id." if found else "Run `stridewise collect` first."
            raise StridewiseError(f"There is no submission in {path}. {advice}")
        return chosen

    def _finish(self, only: str | None) -> BatchResult:
        """Complete the results with the warnings and with the other members of each group."""
        book, results = self._book, list(self._results.values())
        book.save()
        for student, result in self._results.items():
            grade = book.of(student)
            if result.record.score is not None and grade.has_score:
                result.warnings.extend(grade.warnings)
            if grade.has_score and (result.record.score is None or grade.total is not None):
                result.warnings.append("The score that you gave by hand counts.")
            results += [result.shared_with(member) for member in grade.team if member != student]
        refused = [each.student for each in book if each.is_refused and not each.attempt]
        if only is None and refused:
            self._warn(f"Not graded: {', '.join(refused)}. {REFUSED}")
        results.sort(key=lambda result: result.record.student)
        deadline = book.due.astimezone(book.zone) if book.due else None
        return BatchResult(results, self._unchanged, self._outdated, deadline)

    def _files_to_grade(self, student: str, force: bool) -> Files | None:
        """Return the submission's files if it has to run.

        If the submission is up to date or cannot be graded, record its result and return None.
        """
        before = self._book.of(student)
        if before.is_refused:
            self._results[student] = StudentResult(SubmissionRecord.failure(student, REFUSED))
            return None
        reasons = self._reasons_to_regrade(before, force)
        if before.result and not reasons:
            try:
                record = SubmissionRecord.from_json(before.result.details, brief=True)
            except DamagedData:
                reasons = [Reason.INCOMPLETE]
            else:
                self._results[student] = StudentResult.of(record, before, [], self._book)
                self._unchanged += 1
                self._outdated += before.result.code != checker_digest()
                return None
        if self._run_hook("pre_convert_hook", student):
            # The hook may have changed the folder.
            self._book.outside.read_submitted(student)
            before = self._book.of(student)
        self._running[student] = before, reasons
        try:
            return self._read_files(before)
        except StridewiseError as error:
            self._save([failure(student, error)])
            return None

    def _read_files(self, grade: Grade) -> Files:
        book, student, attempt = self._book, grade.student, grade.attempt
        assert attempt, "only students who handed something in are graded"
        if student not in book.ledger.roster.people:
            raise StridewiseError(
                f"The student is not in the gradebook. Run `nbgrader db student add {student}`."
            )
        # If the files could not be read and stored, trying again raises an error with the cause.
        submitted = self._course.folder("submitted", self._name, student)
        files = book.outside.files_in(
            book.store.folder(attempt.files) if attempt.files else submitted
        )
        if attempt.timestamp:
            files[TIMESTAMP_FILE] = attempt.timestamp.encode()
        return without_clashes(files, self._assignment.files)

    def _reasons_to_regrade(self, before: Grade, force: bool) -> list[Reason]:
        """Return why an earlier result cannot be kept.

        A new version of Stridewise or torch is only ever listed in addition to another reason or
        to `force`, because an upgrade must not change a score by itself.
        """
        if not (result := before.result):
            return []
        reasons = list(before.stale)
        if not reasons and result.work != before.work:
            reasons.append(Reason.SUBMISSION)
        if not result.record:
            return reasons or [Reason.OVERWRITTEN]
        if result.has_failed:
            return reasons or [Reason.FAILED]
        if not reasons and self._book.scheme.digest != result.assignment:
            reasons.append(Reason.ASSIGNMENT)
        if result.settings not in ("", self._settings_digest):
            reasons.append(Reason.SETTINGS)
        # An earlier release may have lost the graded notebooks, without which nobody can mark.
        if not reasons and not result.answers.keys() >= self._book.scheme.cells.keys():
            reasons.append(Reason.INCOMPLETE)
        if (reasons or force) and result.code != checker_digest():
            reasons.append(Reason.VERSION)
        if force and not reasons:
            reasons.append(Reason.FORCED)
        return reasons

    def _watching_for_broken_tests(self, rounds: Iterator[list[Graded]]) -> Iterator[list[Graded]]:
        """Pass the rounds on, and afterwards warn of any test on which everybody scored 0.

        Without this warning, a test that needs something that the sandbox blocks would give the
        whole class 0, and nobody would be told.
        """
        zeros: Counter[tuple[str, str]] = Counter()
        graded = 0
        for outcomes in rounds:
            graded += sum(outcome.submission is not None for outcome in outcomes)
            tests = (cell for outcome in outcomes for cell in outcome.record.cells)
            zeros.update((t.notebook, t.grade_id) for t in tests if not t.passed and not t.score)
            yield outcomes
        suspects = [grade_id for (_, grade_id), count in zeros.items() if count == graded]
        if suspects and graded >= _ENOUGH_TO_SUSPECT_A_TEST:
            self._warn(
                f"All {graded} submissions scored 0 on {', '.join(suspects)}. If you did not "
                "expect that, read the test's output in autograded/. The test may need a file, "
                "a package or the network."
            )

    def _run_hook(self, name: str, student: str) -> bool:
        """Run the hook `c.Autograde.<name>`, and return whether it ran. A dry run runs no hook."""
        hook = getattr(self._autograde, name)
        if self._dry_run or not hook:
            return False
        folder = self._course.folder("submitted", self._name, student)
        notebooks = sorted(map(str, folder.glob("*.ipynb")))
        try:
            hook(assignment=self._name, student=student, notebooks=notebooks)
        except Exception as error:
            self._warn(f"c.Autograde.{name} failed for {student}: {error!r}")
        return True

    def _save(self, outcomes: list[Graded]) -> None:
        """Save the outcomes in one transaction."""
        earlier = [self._add_result(outcome) for outcome in outcomes]
        self._book.save([member for before in earlier for member in before.team])
        for outcome, before in zip(outcomes, earlier, strict=True):
            if outcome.submission is not None:
                self._warn_of_lost_marks(outcome.record.student, before)
                self._run_hook("post_convert_hook", outcome.record.student)

    def _add_result(self, outcome: Graded) -> Grade:
        """Add the outcome to the book, and return the student's grade from before this run."""
        book, record, submission = self._book, outcome.record, outcome.submission
        before, reasons = self._running.pop(record.student)
        result = self._results[record.student] = StudentResult.of(record, before, reasons, book)
        if submission is None:
            book.add(book.failure(record.student, before.work, record))
            if result.previous_score is not None:
                result.warnings.append("The scores of an earlier run no longer count.")
        else:
            book.add(self._result_of(record, submission, before))
        return before

    def _warn_of_lost_marks(self, student: str, before: Grade) -> None:
        now = self._book.of(student).marks
        lost = {cell for (cell, part), mark in before.marks.items() if mark.value is not None}
        if lost := lost.difference(cell for cell, _ in now).intersection(self._book.scheme.cells):
            self._results[student].warnings.append(
                f"Marks that no longer count, because the answer has changed: {len(lost)}."
            )

    def _result_of(
        self, record: SubmissionRecord, submission: Submission, before: Grade
    ) -> AutomaticResult:
        notebooks, templates = submission.notebooks, self._assignment.templates
        added = {name: added_cells(each, templates[name]) for name, each in notebooks.items()}
        answers = answers_of(notebooks, added, record)
        versions, scores = versions_of(answers), {cell.key: cell.score for cell in record.cells}
        blank = []
        for name, notebook in notebooks.items():
            for cell in filter(cells.is_answer, notebook.cells):
                key = key_of(name, cells.grade_id(cell))
                answer = answers[key]
                if (
                    answer.is_blank
                    if answer.question.is_marked_by_hand
                    else cells.is_as_released(cell)
                ):
                    blank.append(key)
        scores |= {key: 0.0 for key in blank if key in self._book.scheme.cells}
        for answer in answers.values():
            if answer.question.is_marked_by_hand:
                # A marker in Formgrader reads the code as it was typed, and not as it ran.
                for cell in (*answer.own, *answer.added, *answer.elsewhere):
                    cell["source"] = as_typed(cell["source"])
        for name, notebook in notebooks.items():
            sanitize(notebook, templates[name])
        # Without indentation, the encoder is ten times as fast.
        files = {f"{name}.ipynb": json.dumps(each).encode() for name, each in notebooks.items()}
        result = AutomaticResult(
            before.owners,
            before.work,
            self._assignment.digest,
            scores,
            versions,
            notebooks=self._book.store.keep(files),
            given=self._given,
            added=added,
            blank=blank,
            settings=self._settings_digest,
            version=__version__,
            code=checker_digest(),
        )
        return result.with_record(record)
