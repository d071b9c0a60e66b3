"""Runs a submission's notebooks so that a fault costs only the step that it is in.

After a crash or a kill, a new kernel replays the earlier cells without the fatal one, and goes on.
"""

import contextlib
import math
import time
from dataclasses import dataclass

from stridewise.execution.kernel.protocol import MEGABYTE, Files, Limits, Order, Step, send_object
from stridewise.execution.supervision.launcher import Launcher
from stridewise.execution.supervision.replies import Reply, abridged, read_files, read_outputs
from stridewise.execution.supervision.watching import Fault, Kernel

# A cell is first interrupted from inside, which keeps its variables. This is its time to obey.
_GRACE_SECONDS = 1.0
_START_SECONDS = 120.0
# A submission keeps as much output as this many cells may, however many cells it has.
_CELLS_OF_OUTPUT = 16
_OBSERVATION_BYTES = 16 * MEGABYTE


@dataclass(frozen=True)
class Job:
    """One submission: the steps of each notebook, and the files that came with them."""

    notebooks: list[list[Step]]
    files: Files


class Ungradable(Exception):
    """The run did not finish, so there is no score. The message is the cause."""


class Supervisor:
    def __init__(self, launcher: Launcher, limits: Limits, card: str | None) -> None:
        self._launcher, self._limits, self._card = launcher, limits, card
        self._give_up_at = time.monotonic() + (limits.submission_seconds or math.inf)
        self._files: Files = {}
        self._output_room = _CELLS_OF_OUTPUT * limits.output_bytes

    def run(self, job: Job) -> list[list[Reply]]:
        self._files = job.files
        return [
            self._run_notebook(steps, return_files=number < len(job.notebooks))
            for number, steps in enumerate(job.notebooks, start=1)
        ]

    def _run_notebook(self, steps: list[Step], *, return_files: bool) -> list[Reply]:
        replies: dict[int, Reply] = {}
        fatal: set[int] = set()
        while len(replies) < len(steps) or return_files:
            # An answer that has been observed is not called again.
            todo = [
                index
                for index, step in enumerate(steps)
                if index not in fatal and not (step.exercise and index in replies)
            ]
            order = Order([steps[index] for index in todo], self._files, return_files, self._card)
            done, fault = self._run_order(order)
            for index, reply in zip(todo, done, strict=False):
                replies.setdefault(index, reply)
            if fault is None:
                break
            # An earlier answer may have damaged the process: only a second crash is this step's.
            answers_ran = any(step.exercise for step in order.steps[: len(done)])
            if fault.kind == "timeout" or not answers_ran:
                fatal.add(todo[len(done)])
                replies.setdefault(todo[len(done)], Reply(fault=fault))
        return [replies[index] for index in range(len(steps))]

    def _run_order(self, order: Order) -> tuple[list[Reply], Fault | None]:
        done: list[Reply] = []
        with self._launcher.start_kernel() as kernel:
            self._hand_over(kernel, order)
            try:
                for step in order.steps:
                    done.append(self._await_reply(kernel, step))
                    if _poisons_the_gpu(done[-1]) and order.card and len(done) < len(order.steps):
                        return done, Fault("crash", "The GPU stopped after an earlier error.")
            except Fault as fault:
                return done, fault
            if order.return_files:
                self._keep_files(kernel)
        return done, None

    def _hand_over(self, kernel: Kernel, order: Order) -> None:
        """No student code has run yet, so a failure here is never the student's."""
        with contextlib.suppress(OSError):  # It says why below, if it can.
            send_object(kernel.channel, order)
        try:
            greeting = kernel.read_frame(time.monotonic() + _START_SECONDS, MEGABYTE)
        except (Fault, TimeoutError):
            greeting = b"it did not answer"
        if greeting != b"ready":
            cause = greeting.decode(errors="replace")
            raise Ungradable(f"The kernel could not start: {cause}. Mend that, and grade again.")

    def _await_reply(self, kernel: Kernel, step: Step) -> Reply:
        seconds = self._limits.cell_seconds or math.inf
        grace = 0 if step.exercise else _GRACE_SECONDS
        deadline = min(time.monotonic() + seconds + grace, self._give_up_at)
        try:
            # JSON spends up to twelve bytes on a character.
            printed = kernel.read_frame(deadline, 12 * self._limits.output_bytes + MEGABYTE)
            outputs = read_outputs(printed)
            observations = kernel.read_frame(deadline, _OBSERVATION_BYTES)
        except TimeoutError:
            self._check_total_time()
            message = f"This code ran for more than {seconds:g} s and was stopped."
            raise Fault("timeout", message) from None
        self._check_total_time()
        self._output_room -= len(printed)
        if self._output_room < 0:
            outputs = abridged(outputs)
        return Reply(outputs, observations if step.exercise else b"")

    def _check_total_time(self) -> None:
        if time.monotonic() >= self._give_up_at:
            raise Ungradable(
                f"The submission ran for more than {self._limits.submission_seconds:g} s in all. "
                "Remove its slow cells, or raise c.Stridewise.submission_timeout."
            )

    def _keep_files(self, kernel: Kernel) -> None:
        try:
            deadline = time.monotonic() + _START_SECONDS
            self._files = read_files(kernel.read_frame(deadline, 2 * self._limits.disk_bytes))
        except (Fault, TimeoutError):
            return  # The next notebook starts from the files that this one started from.


def _poisons_the_gpu(reply: Reply) -> bool:
    """After an error inside a CUDA kernel, every later CUDA call in that process fails."""
    return b"CUDA error" in reply.observations
