"""Runs the steps of one notebook, in a kernel process that is never used again."""

import base64
import contextlib
import gc
import json
import os
import pkgutil
import random
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import NoReturn

import stridewise
from stridewise.execution.kernel.outputs import Output
from stridewise.execution.kernel.protocol import (
    RESERVE_BYTES,
    Hardware,
    Order,
    Reply,
    Setup,
    Step,
    Stop,
    overrun,
    receive_object,
    send_frame,
)
from stridewise.execution.kernel.shell import OUTPUTS, CellTimeoutError, Shell
from stridewise.files import Files

if sys.platform != "win32":
    import resource

# A kernel disables these commands. Left in a cell, they would use up hints, reset answers, or check
# the notebook from inside itself.
_LEARNER_COMMANDS = ("hint", "solution", "reset", "practice", "progress", "route", "summary")
_TYPICAL_CELLS = ("def f(x):\n    return x[0]\nprint(f([1]))", "f([1])", "f(0)")
_skipped_checks: list[object] = []


def _do_nothing(*args: object, **kwargs: object) -> None:
    pass


def _skip_check(*args: object, **kwargs: object) -> None:
    _skipped_checks.append(args)
    print("Skipped: this call of check is not graded.")


def start_shell(modules: tuple[str, ...]) -> Shell:
    """Start the shell, disable the learner's commands, and import `modules` in advance."""
    shell = Shell.start()
    for name in _LEARNER_COMMANDS:
        setattr(stridewise, name, _do_nothing)
    vars(stridewise)["check"] = _skip_check
    for name in modules:
        # The cell that needs the module will report why it is missing.
        with contextlib.suppress(Exception):
            pkgutil.resolve_name(name)
    shell.take_over_streams()
    return shell


def warm_up(shell: Shell, setup: Setup) -> None:
    """Run some cells in the server before it forks.

    Python optimises code in place during its first few runs. If that happened after the fork, every
    kernel would have to copy the memory pages that hold the code.
    """
    for source in _TYPICAL_CELLS * 8:
        shell.run(source, limit=1000)
    # Resetting collects garbage, and need not search the objects of the imported libraries.
    gc.freeze()
    shell.reset()  # type: ignore[no-untyped-call]
    if setup.cases:
        from stridewise.execution.kernel.observing import warm_up_observing

        warm_up_observing(setup.cases.values())


def rehearse(shell: Shell, setup: Setup) -> None:
    """Do much what a notebook does, but with no student code. Call this only in a fork."""
    for source in _TYPICAL_CELLS * 4:
        shell.run(source, limit=1000)
    if setup.cases:
        from stridewise.execution.kernel.observing import observe_typical_answers

        observe_typical_answers(setup.cases.values())


def report_failure(channel: socket.socket, error: BaseException) -> None:
    """Tell the supervisor why the kernel could not start. After the start, this is a crash."""
    with contextlib.suppress(OSError):
        send_frame(channel, f"{type(error).__name__}: {error}".encode(errors="replace"))


def run(channel: socket.socket, shell: Shell, setup: Setup, scratch: Path) -> NoReturn:
    """Receive an `Order`, send a reply for each of its steps, and end the process."""
    hardware, order = receive_object(channel)
    _enter_scratch_folder(scratch, {**order.files, **setup.files})
    shell.move_home(scratch / "home")
    session = _Session(shell, setup, hardware, order)
    if sys.platform != "linux":
        # Only Linux ends a kernel when its parent dies. Elsewhere, the kernel watches its socket.
        threading.Thread(target=_exit_when_closed, args=(channel,), daemon=True).start()
    # Student code may patch these modules, so the functions are looked up before it runs.
    exit_process, sleep = os._exit, time.sleep
    encode_reply = json.JSONEncoder(ensure_ascii=False).encode
    encode_files = json.JSONEncoder().encode
    kernel_pid = os.getpid()
    send_frame(channel, b"ready")
    for step in order.steps:
        try:
            *fields, checked = session.run(step)
        finally:
            if os.getpid() != kernel_pid:
                # The cell forked. Only the original process may reply or report an error.
                exit_process(0)
        if order.pause and not step.is_given:
            sleep(order.pause)
        # A cell can print half of a surrogate pair, which is not valid in UTF-8.
        send_frame(channel, encode_reply(fields).encode(errors="replace"), checked)
    if order.return_files:
        send_frame(channel, encode_files(_files_in(scratch / "work", setup.files)).encode())
    exit_process(0)


class _MemoryLimit:
    """Makes an allocation fail at once if it exceeds the limit. This works only on Linux.

    The limit is `allowed` bytes more than the kernel starts with. It applies to each process alone,
    so the supervisor also measures what the kernel and its child processes use together.
    """

    def __init__(self, allowed: int) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self._allowed = allowed
        # The limit is on RLIMIT_DATA, because RLIMIT_AS would also count the terabytes of
        # addresses that CUDA reserves and never uses.
        self._used = self._in_use()
        self._limit = self._used + allowed
        self._with_reserve = (self._limit + RESERVE_BYTES, self._limit + RESERVE_BYTES)
        self.apply()

    @staticmethod
    def _in_use() -> int:
        descriptor = os.open("/proc/self/statm", os.O_RDONLY)
        try:
            return int(os.read(descriptor, 200).split()[5]) * resource.getpagesize()
        finally:
            os.close(descriptor)

    def apply(self) -> None:
        """Set the memory limit for the next step.

        The step may reach the normal limit. If little is left below that limit, the step may
        instead use half of the remaining memory, including the reserve.
        """
        most = self._with_reserve[1]
        with contextlib.suppress(ValueError):  # The machine may have a lower limit of its own.
            soft = min(max(self._limit, (self._used + most) // 2), most)
            resource.setrlimit(resource.RLIMIT_DATA, (soft, most))

    def lift(self) -> None:
        """Allow the whole reserve to be used, until `apply` is called again."""
        try:  # noqa: SIM105 (`suppress` allocates memory, and there may be none left)
            resource.setrlimit(resource.RLIMIT_DATA, self._with_reserve)
        except ValueError:
            pass

    def is_exhausted(self, *, stopped: bool) -> bool:
        """Return whether the last step stopped by filling the memory, or used up the reserve."""
        self.lift()
        before, self._used = self._used, self._in_use()
        left, taken = self._limit - self._used, self._used - before
        # The step is to blame if it took a large part of the memory and left only a small part.
        eighth = self._allowed // 8
        filled = stopped and left < eighth and taken > eighth
        return filled or left < -RESERVE_BYTES * 3 // 4


class _Session:
    """Runs steps in the shell, within the limits on time and memory."""

    def __init__(self, shell: Shell, setup: Setup, hardware: Hardware, order: Order) -> None:
        self._shell, self._limits = shell, setup.limits
        self._checks = None
        self._memory_limit: _MemoryLimit | None = None
        # When the running cell started. This is None while no cell can be interrupted.
        self._started: float | None = None
        self._clock = time.monotonic
        if hardware.device != "cpu" or any(step.exercise for step in order.steps):
            from stridewise.execution.kernel.observing import Checks

            self._checks = Checks(setup, hardware, order)
        if hardware.device != "cpu" or order.judging_seed is not None:
            # Starting a device or loading the exercises may have used or imported a generator.
            reseed(setup.random_seed)
        # The server has seeded every generator, but Python seeds this one anew after a fork.
        random.seed(setup.random_seed)
        if sys.platform != "win32":
            signal.signal(signal.SIGALRM, self._interrupt)
            _turn_self_kills_into_exits()
        if sys.platform == "linux":
            self._memory_limit = _MemoryLimit(setup.limits.memory_bytes)
            shell.before_report = self._memory_limit.lift

    def _interrupt(self, *_: object) -> None:
        """Stop the cell as Jupyter would, keeping its variables."""
        seconds = self._limits.cell_seconds or 0
        # If this cell has only just started, the signal was meant for the previous cell.
        if self._started is not None and self._clock() - self._started > seconds / 2:
            self._started = None
            raise CellTimeoutError(overrun(seconds))

    def run(self, step: Step) -> Reply:
        shell, checks, memory_limit = self._shell, self._checks, self._memory_limit
        _skipped_checks.clear()
        outputs: list[Output] = []
        checked, stop = b"", None
        try:
            if checks and step.exercise:
                OUTPUTS.start(0)
                checked = checks.run(step.exercise, eval(step.source, shell.user_ns))
            else:
                self._started = self._clock()
                outputs, stop = shell.run(step.source, self._limits.output_bytes)
                self._started = None
        except BaseException as error:
            self._started = None
            OUTPUTS.start(0)
            stop = shell.report(error)
            outputs = OUTPUTS.finish()
            if step.exercise:
                # The line number refers to the cell that defines the answer, not to this step.
                stop = stop._replace(line=0)
        # The observer records a MemoryError as an answer's result, so a check may also have filled
        # the memory, although it did not stop.
        may_have_failed = bool(stop or checked)
        needs_restart = False
        if memory_limit and memory_limit.is_exhausted(stopped=may_have_failed):
            needs_restart = True
            if not may_have_failed:
                stop = Stop("memory", "ran out of memory")
        elif checks and not checks.has_device():
            needs_restart = True
            if not may_have_failed:
                stop = Stop("crash", "stopped the GPU")
        if memory_limit:
            memory_limit.apply()
        return Reply(outputs, stop, needs_restart, bool(_skipped_checks), checked)


def _turn_self_kills_into_exits() -> None:
    """Make `os.kill(os.getpid(), 9)` an ordinary exit.

    People restart Colab with that line. The supervisor would mistake the signal for a problem of
    the machine, and give the submission no score.
    """
    kill = os.kill

    def exit_if_own(pid: int, number: int, /) -> None:
        is_fatal = number in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
        if pid == os.getpid() and is_fatal and not callable(signal.getsignal(number)):
            os._exit(128 + number)
        kill(pid, number)

    os.kill = exit_if_own


def _exit_when_closed(channel: socket.socket) -> None:
    with contextlib.suppress(OSError):
        channel.recv(1)
    os._exit(0)


def _enter_scratch_folder(scratch: Path, files: Files) -> None:
    """Write `files` into a new working folder, and set up a home and a temporary folder."""
    work, home = scratch / "work", scratch / "home"
    for folder in (work, home, scratch / "tmp"):
        folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_bytes(content)
    os.chdir(work)
    os.environ.update(HOME=str(home), USERPROFILE=str(home), TMPDIR=str(scratch / "tmp"))
    sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    sys.path.insert(0, "")
    # Python dates cached bytecode in whole seconds, so it could miss that a cell rewrote a module.
    sys.dont_write_bytecode = True


def _files_in(folder: Path, unchanged: Files) -> dict[str, str]:
    """Return the files in `folder` as base64, except those named in `unchanged`."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {
        name: base64.b64encode(content).decode()
        for name, content in files.items()
        if name not in unchanged
    }


def reseed(seed: int) -> None:
    """Seed the random number generators, so that grading again gives the same score."""
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
