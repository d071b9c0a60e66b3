"""Grades submissions to one assignment. It knows nothing of gradebooks."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stridewise.device_choice import chosen_device
from stridewise.errors import StridewiseError
from stridewise.execution.kernel.protocol import Limits, Setup
from stridewise.execution.pool import LocalPool, Pool, Replies
from stridewise.execution.sandbox import Isolation
from stridewise.execution.supervision.launcher import Recipe
from stridewise.execution.supervision.supervisor import Ungradable
from stridewise.files import Files
from stridewise.grading.assignment import Assignment
from stridewise.grading.records import SubmissionRecord
from stridewise.grading.scoring import Scorer
from stridewise.grading.seed import derive
from stridewise.grading.settings import Settings
from stridewise.grading.submissions.loading import Submission, load_submission

Warn = Callable[[str], None]


@dataclass(frozen=True)
class Resources:
    """Where to grade."""

    jobs: int | None = None
    device: str | None = None
    scheduler: str | None = None

    @property
    def device_name(self) -> str:
        return chosen_device(self.device)


@dataclass(frozen=True)
class Graded:
    record: SubmissionRecord
    # With its outputs. `None` if it could not be graded.
    submission: Submission | None = None


def limits_for(assignment: Assignment, settings: Settings) -> Limits:
    return settings.limits(has_checks=bool(assignment.exercises), cells=len(assignment.code))


class Grader:
    """A context manager. Entering it starts the kernels' server."""

    def __init__(
        self,
        assignment: Assignment,
        settings: Settings,
        seed: str,
        resources: Resources,
        private: Iterable[Path],
        warn: Warn,
    ) -> None:
        self._assignment, self._settings, self._seed = assignment, settings, seed
        self._resources, self._warn = resources, warn
        self._limits = limits_for(assignment, settings)
        self._reported: set[str] = set()
        self._recipe = Recipe(
            preload=assignment.modules_to_preload(),
            fork=settings.start_method == "fork",
            strongest=Isolation(settings.isolation),
            device=resources.device_name,
            jobs_per_card=settings.jobs_per_gpu,
            require_isolation=settings.require_isolation,
            private=tuple(str(path.absolute()) for path in (assignment.folder, *private)),
            shared=tuple(os.path.abspath(path) for path in settings.readable),  # noqa: PTH100
            environment=dict(settings.environment),
        )

    def __enter__(self) -> Self:
        self._pool = self._start_pool()
        try:
            self._report_isolation()
            self._prepare()
        except BaseException:
            self._pool.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def _start_pool(self) -> Pool:
        if self._resources.scheduler is None:
            return LocalPool(self._recipe, self._resources.jobs)
        from stridewise.execution.cluster import ClusterPool

        return ClusterPool(self._resources.scheduler, self._recipe, self._resources.jobs)

    def _report_isolation(self) -> None:
        for missing in self._pool.missing_protections[:]:
            if missing not in self._reported:
                self._reported.add(missing)
                self._warn(missing)

    def _prepare(self) -> None:
        assignment, judge, cases = self._assignment, None, {}
        if assignment.exercises:
            # Imported here, while the server imports its own torch on another core.
            from stridewise.execution.judging import Judge

            judge = Judge(assignment.folder, derive(self._seed, "cases"))
            cases = {exercise: judge.cases(exercise) for exercise in assignment.exercises}
        self._scorer = Scorer(assignment, judge, self._settings.config)
        random_seed = int(derive(self._seed, "random")[:15], 16)
        self._pool.prepare(Setup(self._limits, random_seed, assignment.files, cases))

    def grade(self, submitted: Iterable[tuple[str, Files]]) -> Iterator[Graded]:
        """Results as they finish. Only a few submissions are in memory at a time."""
        running: dict[Future[Replies], Submission] = {}
        for student, files in submitted:
            try:
                submission = load_submission(student, files, self._assignment)
            except Exception as error:
                yield failure(student, error)
                continue
            running[self._pool.submit(submission.job)] = submission
            while len(running) > 2 * self._pool.slots:
                yield from self._finish_some(running)
        while running:
            yield from self._finish_some(running)

    def _finish_some(self, running: dict[Future[Replies], Submission]) -> Iterator[Graded]:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            self._report_isolation()
            submission = running.pop(future)
            try:
                replies = future.result()
            except Ungradable as error:
                yield failure(submission.student, error)
                continue
            try:
                outcome = Graded(self._scorer.score(submission, replies), submission)
            except Exception as error:
                outcome = failure(submission.student, error)
            yield outcome


def failure(student: str, error: Exception) -> Graded:
    """One submission's trouble, even a bug of ours, never stops the rest."""
    cause = str(error)
    if not isinstance(error, StridewiseError):
        cause = f"The grader failed on this submission: {type(error).__name__}: {error}"
    return Graded(SubmissionRecord.failure(student, cause.encode(errors="replace").decode()))
