"""One notebook's run, in a process that is used once."""

import base64
import contextlib
import json
import os
import pkgutil
import random
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import stridewise
from stridewise.execution.kernel.outputs import Output, error_output
from stridewise.execution.kernel.protocol import (
    CHECK_SKIPPED,
    Files,
    Order,
    Setup,
    Step,
    receive_object,
    send_frame,
)
from stridewise.execution.kernel.shell import OUTPUTS, Shell, describe

# These need the catalog, which holds the answers and is out of a kernel's reach.
_LEARNER_COMMANDS = ("hint", "solution", "reset", "progress")


class CellTimeoutError(BaseException):
    """Not an `Exception`, so that a student's `except Exception` lets it through."""


def _do_nothing(*args: object, **kwargs: object) -> None:
    pass


def _skip_check(*args: object, **kwargs: object) -> None:
    print(CHECK_SKIPPED)


def warm_up(modules: tuple[str, ...]) -> Shell:
    """Do, once, all the work that does not depend on the student."""
    shell = Shell.start()
    for name in _LEARNER_COMMANDS:
        setattr(stridewise, name, _do_nothing)
    vars(stridewise)["check"] = _skip_check
    for name in modules:
        # The cell that needs the module will report why it is missing.
        with contextlib.suppress(Exception):
            pkgutil.resolve_name(name)
    shell.take_over_streams()
    # Python rewrites code on its first few runs, which would copy those pages in every child.
    for source in ("def f(x):\n    return x[0]\nprint(f([1]))", "f([1])", "f(0)") * 8:
        shell.run(source, limit=1000)
    shell.reset()  # type: ignore[no-untyped-call]
    return shell


def rehearse(setup: Setup) -> None:
    """Build every input and take torch through its first calls, so that no child has to."""
    if not setup.cases:
        return
    from stridewise.execution.kernel.observing import rehearse_observing

    rehearse_observing(setup.cases.values())


def report_failure(channel: socket.socket, error: BaseException) -> None:
    """Say why the kernel could not start. Later on, the grader reads this as a crash."""
    with contextlib.suppress(OSError):
        send_frame(channel, f"{type(error).__name__}: {error}".encode(errors="replace"))


def run(channel: socket.socket, shell: Shell, setup: Setup, scratch: Path) -> NoReturn:
    order: Order = receive_object(channel)
    _move_into(scratch, {**order.files, **setup.files})
    _reseed(setup.random_seed)
    if setup.device == "cuda":
        _claim_card(order.card, setup.gpu_share)
    _limit_memory(setup.limits.memory_bytes)
    process, leave = os.getpid(), os._exit
    send_frame(channel, b"ready")
    for step in order.steps:
        if step.exercise is None:
            outputs, observed = _run_cell(step, shell, setup), b""
        else:
            outputs, observed = _observe(step, shell, setup)
        if os.getpid() != process:
            leave(0)  # The cell forked, and only one of the two may answer.
        send_frame(channel, json.dumps(outputs).encode(), observed)
    if order.return_files:
        send_frame(channel, json.dumps(_files_in(scratch / "work", setup.files)).encode())
    leave(0)


def _move_into(scratch: Path, files: Files) -> None:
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


def _files_in(folder: Path, unchanged: Files) -> dict[str, str]:
    paths = (path for path in folder.rglob("*") if path.is_file())
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {
        name: base64.b64encode(content).decode()
        for name, content in files.items()
        if name not in unchanged
    }


def _reseed(seed: int) -> None:
    """Every student draws the same numbers, so that a regrade gives the same score."""
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def _claim_card(card: str | None, share: float) -> None:
    """CUDA starts here: a context does not survive a fork."""
    import torch

    if card is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = card
    torch.cuda.set_per_process_memory_fraction(share)
    torch.zeros(1, device="cuda")


def _limit_memory(allowed: int) -> None:
    """Make a huge allocation fail at once. The grader also watches what is really in use."""
    if sys.platform != "linux":
        return
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # RLIMIT_AS would count the terabytes of addresses that CUDA reserves and never uses.
    in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    with contextlib.suppress(ValueError):  # The machine's own limit is lower.
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + allowed, in_use + allowed))


@contextlib.contextmanager
def _interrupt_after(seconds: float | None) -> Iterator[None]:
    """Interrupt the cell as Jupyter would, keeping its variables. Failing that, it is killed."""
    if seconds is None or sys.platform == "win32":
        yield
        return

    def interrupt(*_: object) -> NoReturn:
        raise CellTimeoutError(f"The cell ran for more than {seconds:g} s and was stopped.")

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _run_cell(step: Step, shell: Shell, setup: Setup) -> list[Output]:
    try:
        with _interrupt_after(setup.limits.cell_seconds):
            return shell.run(step.source, setup.limits.output_bytes)
    except CellTimeoutError as error:
        return [error_output(*describe(error))]


def _observe(step: Step, shell: Shell, setup: Setup) -> tuple[list[Output], bytes]:
    from stridewise.execution.kernel.observing import observe_answer

    assert step.exercise is not None
    OUTPUTS.start(0)
    try:
        answer: Any = eval(step.source, shell.user_ns)
        return [], observe_answer(answer, setup.cases[step.exercise], setup.device)
    except BaseException as error:
        return [error_output(*describe(error)[:2])], b""
