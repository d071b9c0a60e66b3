"""Runs submissions to one assignment on a pool of workers, and scores them. It saves nothing."""

import functools
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from stridewise.checking.devices import chosen_device
from stridewise.errors import StridewiseError
from stridewise.execution.kernel.protocol import Setup
from stridewise.execution.launcher import KernelOptions
from stridewise.execution.pool import LocalPool, Pool, Replies
from stridewise.execution.sandbox import Isolation
from stridewise.execution.supervisor import Job, Ungradable
from stridewise.files import MEGABYTE, Files
from stridewise.grading.assignment import Assignment
from stridewise.grading.course import derive
from stridewise.grading.records import SubmissionRecord
from stridewise.grading.scoring import Scorer
from stridewise.grading.settings import Settings
from stridewise.grading.submissions import Submission, load_submission

Warn = Callable[[str], None]
# Finished submissions are scored and saved in rounds of about this many. One transaction then
# serves them all, and the grader's code stays in the processor's caches.
_ROUND = 16
# A finished submission waits at most this long for its round to fill.
_ROUND_SECONDS = 1.0
_MOST_BYTES_WAITING = 64 * MEGABYTE


@dataclass(frozen=True)
class Resources:
    """Where submissions run: how many at once, on which device, and on which Dask cluster."""

    jobs: int | None = None
    device: str | None = None
    scheduler: str | None = None
    # Whether students' code may run on a machine that has no sandbox for it.
    allow_unconfined: bool = False
    # On such a machine, root can run the code with this user id instead.
    account: int | None = None

    @property
    def device_name(self) -> str:
        return chosen_device(self.device)


@dataclass(frozen=True)
class Graded:
    """The result of grading one submission."""

    record: SubmissionRecord
    # The submission, with the outputs in its notebooks. It is None if grading failed.
    submission: Submission | None = None


# The grading of one submission is a generator. It yields each job that has to run, receives that
# job's replies, and returns the result. Only an exam can need more than one job.
_Grading = Generator[Job, Replies, Graded]


class _Waiting(NamedTuple):
    """A student's grading, which waits for the replies to its job."""

    student: str
    grading: _Grading
    job: Job


_Running = dict[Future[Replies], _Waiting]


class Grader:
    """Grades submissions inside a `with` block, which starts and stops the pool of workers.

    `private` lists paths that students' code must not read, in addition to the assignment's source.
    """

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
        self._limits = settings.limits(
            has_checks=bool(assignment.exercises), cells=len(assignment.code)
        )
        self._warned_about: set[str] = set()
        secrets = [assignment.folder.absolute().parent / name for name in assignment.secrets]
        self._kernel_options = KernelOptions(
            preload=assignment.modules_to_preload(),
            fork=settings.start_method == "fork",
            strongest=Isolation(settings.isolation),
            device=resources.device_name,
            jobs_per_gpu=settings.jobs_per_gpu,
            require_isolation=settings.require_isolation,
            allow_unconfined=resources.allow_unconfined,
            account=resources.account,
            private=tuple(str(path.absolute()) for path in (assignment.folder, *secrets, *private)),
            shared=tuple(os.path.abspath(path) for path in settings.readable),  # noqa: PTH100
            environment=dict(settings.environment),
        )

    def __enter__(self) -> Self:
        self._pool = self._start_pool()
        try:
            self._warn_of_missing_protections()
            self._prepare()
        except BaseException:
            self._pool.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def _start_pool(self) -> Pool:
        if self._resources.scheduler is None:
            return LocalPool(self._kernel_options, self._resources.jobs)
        # Dask is optional, so it is imported only when a cluster is used.
        from stridewise.execution.cluster import ClusterPool

        return ClusterPool(self._resources.scheduler, self._kernel_options, self._resources.jobs)

    def _warn_of_missing_protections(self) -> None:
        for missing in self._pool.missing_protections[:]:
            if missing not in self._warned_about:
                self._warned_about.add(missing)
                self._warn(missing)

    def _prepare(self) -> None:
        """Draw the cases, once for the whole class, and send them to the workers."""
        assignment, judge, cases = self._assignment, None, {}
        self._examiner = None
        if assignment.exercises:
            # This imports torch. Doing so here lets it overlap with the same import in the
            # kernels' server, which has just been started.
            from stridewise.execution.judging import Judge

            seed = derive(self._seed, "cases")
            if assignment.exam:
                from stridewise.exams.scoring import Examiner

                self._examiner = Examiner(assignment, assignment.exam, seed)
            judge = self._examiner.judge if self._examiner else Judge(assignment.folder, seed)
            cases = {exercise: judge.cases(exercise) for exercise in assignment.exercises}
        self._scorer = Scorer(assignment, judge, self._settings.config)
        random_seed = int(derive(self._seed, "random")[:15], 16)
        self._pool.prepare(Setup(self._limits, random_seed, assignment.files, cases))

    def grade(
        self, submitted: Iterable[tuple[str, Files]], ids: Mapping[str, Sequence[str]] = {}
    ) -> Iterator[list[Graded]]:
        """Grade each pair of a student and their files, and yield the results in rounds.

        `submitted` is read lazily, so only some submissions are in memory at a time. `ids` lists,
        for each student, the ids that they may type into an exam. The default is the student's id.
        """
        running: _Running = {}
        for student, files in submitted:
            grading = self._grading(student, files, ids.get(student, [student]))
            if failed := self._advance(student, grading, None, running):
                yield failed
            while self._has_enough_work(running):
                yield self._finish_a_round(running)
        while running:
            yield self._finish_a_round(running)

    def _has_enough_work(self, running: _Running) -> bool:
        """Whether the workers would stay busy while a whole round is scored and saved.

        With large submissions, less work is enough, so that they do not fill the memory.
        """
        spare = len(running) - 2 * self._pool.capacity
        held = sum(len(data) for each in running.values() for data in each.job.files.values())
        return spare > (0 if held > _MOST_BYTES_WAITING else 2 * _ROUND)

    def _grading(self, student: str, files: Files, ids: Sequence[str]) -> _Grading:
        submission = load_submission(student, files, self._assignment)
        if self._examiner:
            record = yield from self._examiner.grade(submission, ids, self._scorer)
        else:
            record = self._scorer.score(submission, (yield submission.job))
        return Graded(record, submission)

    def _advance(
        self, student: str, grading: _Grading, done: Future[Replies] | None, running: _Running
    ) -> list[Graded]:
        """Resume a grading with the replies of the job `done`, or start it if `done` is None.

        If the grading needs another job, that job is added to `running` and the list is empty.
        Otherwise the list holds the submission's result.
        """
        try:
            resume = functools.partial(grading.send, done.result()) if done else grading.__next__
        except Ungradable as error:
            resume = functools.partial(grading.throw, error)
        try:
            job = resume()
        except StopIteration as finished:
            return [finished.value]
        except Exception as error:
            return [failure(student, error)]
        running[self._pool.submit(job)] = _Waiting(student, grading, job)
        return []

    def _finish_a_round(self, running: _Running) -> list[Graded]:
        """Wait for at least one job, and briefly for more. Return the results that they give."""
        pending = wait(running, return_when=FIRST_COMPLETED).not_done
        deadline = time.monotonic() + _ROUND_SECONDS
        while len(running) - len(pending) < _ROUND and len(pending) > self._pool.capacity:
            if (left := deadline - time.monotonic()) <= 0:
                break
            pending = wait(pending, left, FIRST_COMPLETED).not_done
        self._warn_of_missing_protections()
        done = [future for future in running if future not in pending]
        # An error that ends the run waits for the next round, so that these results get saved.
        usable = [each for each in done if isinstance(each.exception(), Ungradable | None)]
        results = []
        for future in usable or done:
            student, grading, _ = running.pop(future)
            results += self._advance(student, grading, future, running)
        return results


def failure(student: str, error: Exception) -> Graded:
    """Turn an error into a failed result, so that even a bug in the grader stops no other work."""
    cause = str(error)
    if not isinstance(error, StridewiseError):
        cause = f"The grader failed on this submission: {type(error).__name__}: {error}"
    return Graded(SubmissionRecord.failure(student, cause.encode(errors="replace").decode()))
