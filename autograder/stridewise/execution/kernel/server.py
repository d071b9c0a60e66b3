"""The process that kernels come from: `python -m stridewise.execution.kernel.server`.

As a fork server, it imports the libraries once, and then forks a kernel whenever the grader sends
it a pair of sockets. The server never reads student code, so no kernel inherits another student's
work. Where it cannot fork, the server itself becomes the kernel for one notebook.
"""

import contextlib
import gc
import itertools
import os
import selectors
import shutil
import signal
import socket
import sys
import tempfile
import traceback
import types
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from stridewise.execution.kernel import pages
from stridewise.execution.kernel.protocol import Launch, Setup, receive_object, send_object
from stridewise.execution.sandbox import Isolation, account, landlock, libc, namespaces, seccomp

if TYPE_CHECKING:
    from stridewise.execution.kernel.shell import Shell

# Tuning the memory for forks takes as long as grading a few submissions, so a small run skips it.
_FORKS_BEFORE_TUNING = 6
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class _Sandbox:
    """One isolation mechanism. Creating it raises `OSError` if the machine does not allow it."""

    def __init__(self, launch: Launch) -> None:
        self.isolation = launch.isolation
        self.folder = Path.cwd()
        self._account = launch.account
        self.confines = self.isolation is not Isolation.NONE or self._account is not None
        if self.isolation is not Isolation.NONE:
            self._filter = seccomp.program_for(self.isolation)
        if self.isolation is Isolation.NAMESPACES:
            self.folder.rmdir()
            namespaces.enter(launch.access)
            self.folder = namespaces.SCRATCH
        elif self.isolation is Isolation.LANDLOCK:
            landlock.version()
            self._rules = landlock.rules_for(launch.access)
        if self.confines:
            # The sandbox hides the catalog, but `from stridewise import *` must still work.
            sys.modules["stridewise.catalog"] = types.ModuleType("stridewise.catalog")
        home = str(self.folder)
        os.environ.update(HOME=home, USERPROFILE=home, TMPDIR=home)

    def new_scratch(self) -> Path:
        if self.isolation is Isolation.NAMESPACES:
            return self.folder
        return Path(tempfile.mkdtemp(dir=self.folder))

    def remove_scratch(self, scratch: Path) -> None:
        if self.isolation is not Isolation.NAMESPACES:
            shutil.rmtree(scratch, ignore_errors=True)

    def fork(self) -> int:
        return namespaces.fork() if self.isolation is Isolation.NAMESPACES else os.fork()

    def confine(self, scratch: Path, disk_bytes: int) -> None:
        """Restrict the calling process, which is about to run student code."""
        if self._account is not None:
            account.switch_to(self._account, scratch)
        if self.isolation is Isolation.NONE:
            return
        if self.isolation is Isolation.NAMESPACES:
            namespaces.confine_child(disk_bytes)
        libc.drop_privileges()
        if self.isolation is Isolation.LANDLOCK:
            landlock.confine(self._rules, scratch)
        seccomp.install(self._filter)

    def try_out(self) -> None:
        """Fork and confine a child that does nothing. Raise `OSError` if that fails here."""
        reader, writer = os.pipe()
        scratch = self.new_scratch()
        child = self.fork()
        if not child:
            try:
                self.confine(scratch, 1 << 20)
            except OSError as error:
                os.write(writer, str(error).encode())
            os._exit(0)
        os.close(writer)
        problem = os.read(reader, 1000)
        os.close(reader)
        os.waitpid(child, 0)
        self.remove_scratch(scratch)
        if problem:
            raise OSError(0, problem.decode())


def _run_notebook(
    channel: socket.socket, sandbox: _Sandbox, scratch: Path, shell: "Shell", setup: Setup
) -> NoReturn:
    """Turn the calling process into a confined kernel, and run one notebook in it."""
    from stridewise.execution.kernel import session

    try:
        os.dup2(0, 2)
        if sys.platform == "linux":
            libc.call("prctl", libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        # The launcher waits for this byte. After a fork, it also tells the launcher our pid.
        channel.sendall(b"!")
        sandbox.confine(scratch, setup.limits.disk_bytes)
        session.run(channel, shell, setup, scratch)
    except BaseException as error:
        session.report_failure(channel, error)
    finally:
        os._exit(1)


def _serve(control: socket.socket, sandbox: _Sandbox, shell: "Shell", setup: Setup) -> None:
    """Fork a kernel for each request, until the grader closes `control`.

    A request consists of two sockets. The kernel talks to the grader over the *channel*. The server
    keeps the *lifeline*. When the grader closes the lifeline or dies, the server kills the kernel
    and sends its exit status back.
    """
    from stridewise.execution.kernel import session

    children: dict[socket.socket, tuple[int, Path]] = {}
    forks = itertools.count()
    usual_pages = b""
    selector = selectors.PollSelector()
    selector.register(control, selectors.EVENT_READ)

    def end(lifeline: socket.socket) -> None:
        child, scratch = children.pop(lifeline)
        for kill in (os.kill, os.killpg):
            with contextlib.suppress(ProcessLookupError):
                kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        sandbox.remove_scratch(scratch)
        selector.unregister(lifeline)
        with lifeline, contextlib.suppress(OSError):
            lifeline.sendall(str(status).encode())

    def start(channel: socket.socket, lifeline: socket.socket) -> None:
        nonlocal usual_pages
        if next(forks) == _FORKS_BEFORE_TUNING:
            pages.use_huge_pages()
            # A notebook writes to much the same pages as the rehearsal.
            usual_pages = pages.written_by(lambda: session.rehearse(shell, setup))
        scratch = sandbox.new_scratch()
        child = sandbox.fork()
        if not child:
            if usual_pages:
                pages.copy_now(usual_pages)
            for inherited in (control, lifeline, *children):
                inherited.close()
            os.setsid()
            _run_notebook(channel, sandbox, scratch, shell, setup)
        channel.close()
        children[lifeline] = (child, scratch)
        selector.register(lifeline, selectors.EVENT_READ)

    try:
        while True:
            ready = {key.fileobj for key, _ in selector.select()}
            for lifeline in ready.intersection(children):
                assert isinstance(lifeline, socket.socket)
                end(lifeline)
            if control in ready:
                _, descriptors, _, _ = socket.recv_fds(control, 1, 2)
                if not descriptors:
                    return
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                start(*(socket.socket(fileno=descriptor) for descriptor in descriptors))
    finally:
        for lifeline in list(children):
            end(lifeline)


def _take_channel() -> socket.socket:
    """Return the grader's socket, which arrives as standard input.

    Standard input and output then become the null device, so that student code does not use them to
    read from or write to the socket.
    """
    if sys.platform == "win32":
        channel = socket.fromshare(sys.stdin.buffer.read())
    else:
        channel = socket.socket(fileno=os.dup(0))
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    os.close(nothing)
    return channel


def main() -> None:
    control = _take_channel()
    launch: Launch = receive_object(control)
    try:
        sandbox = _Sandbox(launch)
        if launch.forks or sandbox.confines:
            sandbox.try_out()
    except Exception as error:
        send_object(control, getattr(error, "strerror", None) or repr(error))
        return
    send_object(control, None)

    # IPython and the libraries are imported only now, while the grader does other work.
    gc.disable()
    from stridewise.execution.kernel import session

    shell = session.start_shell(launch.preload)
    setup: Setup = receive_object(control)
    if launch.forks:
        session.warm_up(shell, setup)
    session.reseed(setup.random_seed)
    # Otherwise the garbage collector would write to every page, and each kernel would copy them.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    send_object(control, None)
    if not launch.forks:
        _run_notebook(control, sandbox, sandbox.new_scratch(), shell, setup)
    _serve(control, sandbox, shell, setup)
    # The grader also removes this folder, but it may have been killed.
    sandbox.remove_scratch(sandbox.folder)


if __name__ == "__main__":
    try:
        main()
    except (EOFError, ConnectionError):
        pass  # The grader has exited, or has closed the socket.
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    os._exit(0)
