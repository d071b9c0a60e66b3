"""Runs a submission's notebooks so that a fault costs only the step that it is in.

After a fault, a new kernel replays the earlier cells and goes on. A fault counts against a step
only once it is known to be that step's.
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from stridewise.errors import StridewiseError
from stridewise.execution.kernel.outputs import error_output
from stridewise.execution.kernel.protocol import (
    Hardware,
    Limits,
    Order,
    Reply,
    Step,
    Stop,
    overrun,
    send_object,
)
from stridewise.execution.supervision.launcher import Launcher
from stridewise.execution.supervision.replies import abridged, read_files, read_reply
from stridewise.execution.supervision.watching import WATCH_SECONDS, Excess, Fault, Kernel, Killed
from stridewise.files import MEGABYTE, Files
from stridewise.notebooks.code import cut_short

# A cell is first interrupted, which keeps its variables. This is its time to obey.
_GRACE_SECONDS = 0.5
_HANDOVER_SECONDS = 60.0
_MOST_KILLS = 3
# A submission keeps as much output as this many cells may, however many cells it has.
_CELLS_OF_OUTPUT = 16
_OBSERVATION_BYTES = 16 * MEGABYTE


@dataclass(frozen=True)
class Job:
    """One submission: the steps of each notebook, and the files that came with them."""

    notebooks: list[list[Step]]
    files: Files
    # See `Order`.
    judging_seed: int | None = None
    definitions: str = ""
    cases: dict[str, Any] = field(default_factory=dict)


class Ungradable(StridewiseError):
    """The run did not finish, or not fairly, so there is no score."""


class Supervisor:
    def __init__(self, launcher: Launcher, limits: Limits, hardware: Hardware, job: Job) -> None:
        self._launcher, self._limits, self._hardware, self._job = launcher, limits, hardware, job
        self._files = job.files
        self._output_room = _CELLS_OF_OUTPUT * limits.output_bytes
        self._seconds, self._kills, self._pause = 0.0, 0, 0.0

    def run(self) -> list[list[Reply]]:
        return [
            self._run_notebook(steps, return_files=number < len(self._job.notebooks))
            for number, steps in enumerate(self._job.notebooks, start=1)
        ]

    def _run_notebook(self, steps: list[Step], *, return_files: bool) -> list[Reply]:
        replies: dict[int, Reply] = {}
        todo, suspects = dict(enumerate(steps)), set[int]()
        while len(replies) < len(steps) or return_files:
            indices = list(todo)
            done, fault = self._run_once(list(todo.values()), return_files)
            for index, reply in zip(indices, done, strict=False):
                if reply.stop and (reply.spoiled or reply.stop.kind != "error"):
                    _require_students_code(steps[: index + 1], reply.stop)
                replies.setdefault(index, reply)
                if steps[index].exercise:
                    del todo[index]  # An answer that has been observed is not called again.
            if isinstance(fault, Killed):
                self._count_kill(fault)
            elif fault and len(done) < len(indices):
                index = indices[len(done)]
                # The machine or an earlier answer may have caused it: only a repeat is this step's.
                if fault.stop.kind == "timeout" or index in suspects:
                    _require_students_code(steps[: index + 1], fault.stop)
                    del todo[index]
                    if not (steps[index].is_given and index in replies):
                        output = error_output("KernelDied", f"This code {fault.stop.text}.")
                        replies[index] = Reply([output], fault.stop)
                suspects.add(index)
                self._pause = 2 * WATCH_SECONDS if isinstance(fault, Excess) else 0.0
            elif done and done[-1].spoiled:
                index, stop = indices[len(done) - 1], done[-1].stop
                # What the cell did before the statement that stopped it stands, as in Jupyter.
                if index in todo and (rest := cut_short(todo[index].source, stop and stop.line)):
                    todo[index] = todo[index]._replace(source=rest)
                else:
                    todo.pop(index, None)
            else:
                break
        return [replies[index] for index in range(len(steps))]

    def _count_kill(self, fault: Killed) -> None:
        self._kills += 1
        if self._kills == _MOST_KILLS:
            raise Ungradable(
                f"Something on the machine ended the notebook's process {_MOST_KILLS} times "
                f"({fault.stop.text}). Check the free memory, and run the command again."
            )

    def _run_once(self, steps: list[Step], return_files: bool) -> tuple[list[Reply], Fault | None]:
        job = self._job
        order = Order(
            steps, self._files, return_files, job.judging_seed, self._pause, job.definitions,
            job.cases,
        )  # fmt: skip
        done: list[Reply] = []
        with self._launcher.start_kernel() as kernel:
            try:
                self._hand_over(kernel, order)
                for step in steps:
                    done.append(self._await_reply(kernel, step))
                    if done[-1].spoiled:
                        return done, None
                if return_files:
                    # After a fault here, the next notebook starts from the files that this one did.
                    timer = self._timer(_HANDOVER_SECONDS)
                    self._files = read_files(kernel.read_frame(2 * self._limits.disk_bytes, timer))
            except Fault as fault:
                return done, fault
        return done, None

    def _hand_over(self, kernel: Kernel, order: Order) -> None:
        """No student code has run yet, so a failure here is never the student's."""
        with contextlib.suppress(OSError):  # It says why below, if it can.
            send_object(kernel.channel, (self._hardware, order))
        try:
            greeting = kernel.read_frame(MEGABYTE, self._timer(_HANDOVER_SECONDS))
        except Killed:
            raise
        except Fault:
            greeting = b"it did not answer"
        if greeting != b"ready":
            cause = greeting.decode(errors="replace")
            raise Ungradable(f"The kernel could not start: {cause}. Mend that, and try again.")

    def _await_reply(self, kernel: Kernel, step: Step) -> Reply:
        seconds = self._limits.cell_seconds or math.inf
        timer = self._timer(seconds, None if step.exercise else kernel)
        # JSON spends up to twelve bytes on a character.
        printed = kernel.read_frame(12 * self._limits.output_bytes + MEGABYTE, timer)
        reply = read_reply(printed)
        checked = kernel.read_frame(_OBSERVATION_BYTES, timer)
        self._output_room -= len(printed)
        if self._output_room < 0:
            reply = reply._replace(outputs=abridged(reply.outputs))
        return reply._replace(checked=checked) if step.exercise else reply

    def _timer(self, limit: float, kernel: Kernel | None = None) -> Callable[[float], None]:
        """Counts one step's seconds. At the limit it interrupts `kernel`, and then gives up."""
        used: float | None = None

        def charge(seconds: float) -> None:
            nonlocal used
            # The first charge may hold some of the step before.
            used = 0.0 if used is None else used + seconds
            self._seconds += seconds
            if self._seconds > (self._limits.submission_seconds or math.inf):
                raise Ungradable(
                    f"The submission ran for more than {self._limits.submission_seconds:g} s in "
                    "all. Remove its slow cells, or raise c.Stridewise.submission_timeout."
                )
            if used > limit + (_GRACE_SECONDS if kernel else 0):
                raise Fault("timeout", overrun(limit))
            if kernel and used > limit:
                kernel.interrupt()

        return charge


def _require_students_code(steps: list[Step], stop: Stop) -> None:
    if all(step.is_given for step in steps):
        raise Ungradable(
            f"A locked cell stopped before any of the student's code had run ({stop.text}). "
            "Check the machine, the assignment and its limits, and run the command again."
        )
