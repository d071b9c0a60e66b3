"""Grades submissions to one assignment. It knows nothing of gradebooks."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stridewise.errors import StridewiseError
from stridewise.execution.kernel.protocol import Limits, Setup
from stridewise.execution.pool import LocalPool, Pool, Replies
from stridewise.execution.sandbox import Isolation
from stridewise.execution.supervision.launcher import Recipe
from stridewise.execution.supervision.supervisor import Ungradable
from stridewise.grading.assignment import Assignment
from stridewise.grading.records import SubmissionRecord
from stridewise.grading.scoring import Scorer
from stridewise.grading.seed import derive
from stridewise.grading.settings import Settings
from stridewise.grading.submissions.loading import Submission, load_submission, read_files

Warn = Callable[[str], None]
# CUDA contexts take a part of each card that torch's allocator does not count.
_USABLE_GPU_MEMORY = 0.8


@dataclass(frozen=True)
class Resources:
    """Where to grade."""

    jobs: int | None = None
    device: str | None = None
    scheduler: str | None = None

    @property
    def device_name(self) -> str:
        return (self.device or os.environ.get("STRIDEWISE_DEVICE") or "cpu").strip().lower()


@dataclass(frozen=True)
class Graded:
    record: SubmissionRecord
    # With its outputs. `None` if it could not be graded.
    submission: Submission | None = None


def limits_for(assignment: Assignment, settings: Settings) -> Limits:
    return settings.limits(has_checks=bool(assignment.exercises), cells=assignment.code_cells)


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
        assignment, judge = self._assignment, None
        if assignment.exercises:
            # Imported here, while the server imports its own torch on another core.
            from stridewise.execution.judging import Judge

            judge = Judge(assignment.exercises, assignment.folder, derive(self._seed, "cases"))
        self._scorer = Scorer(assignment, judge, self._settings.config)
        setup = Setup(
            limits=self._limits,
            device=self._recipe.device.partition(":")[0],
            gpu_share=_USABLE_GPU_MEMORY / self._settings.jobs_per_gpu,
            random_seed=int(derive(self._seed, "random")[:15], 16),
            files=assignment.files,
            cases=judge.cases() if judge else {},
        )
        self._pool.prepare(setup)

    def grade(self, folders: Iterable[tuple[str, Path]]) -> Iterator[Graded]:
        """Outcomes as they finish. Only a few submissions are in memory at a time."""
        running: dict[Future[Replies], Submission] = {}
        for student, folder in folders:
            try:
                files = read_files(folder, self._assignment, self._limits.disk_bytes)
                submission = load_submission(student, folder, files, self._assignment)
            except Exception as error:
                yield _failure(student, error)
                continue
            running[self._pool.submit(submission.job(self._assignment))] = submission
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
                yield _failure(submission.student, error)
                continue
            try:
                outcome = Graded(self._scorer.score(submission, replies), submission)
            except Exception as error:
                outcome = _failure(submission.student, error)
            yield outcome


def _failure(student: str, error: Exception) -> Graded:
    """One submission's trouble, even a bug of ours, never stops the rest."""
    cause = str(error)
    if not isinstance(error, StridewiseError | Ungradable):
        cause = f"The grader failed on this submission: {type(error).__name__}: {error}"
    return Graded(SubmissionRecord.failure(student, cause.encode(errors="replace").decode()))
