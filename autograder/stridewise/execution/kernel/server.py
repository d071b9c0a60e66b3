"""The process that runs notebooks: `python -m stridewise.execution.kernel.server`.

As a fork server it imports the libraries once, then forks a child for each pair of sockets that
the grader hands it. It never reads a student's code, so no child inherits another's work.
Where it may not fork, it runs one notebook itself.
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

from stridewise.execution.kernel.protocol import Launch, Setup, receive_object, send_object
from stridewise.execution.sandbox import Isolation, landlock, libc, namespaces, seccomp

if TYPE_CHECKING:
    from stridewise.execution.kernel.shell import Shell

_HUGE_PAGE, _MADV_COLLAPSE = 2 << 20, 25
# Collapsing takes as long as a few submissions do, so a small run goes without.
_FORKS_BEFORE_HUGE_PAGES = 10
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class _Sandbox:
    """One isolation mechanism. Making it raises `OSError` if the machine does not allow it."""

    def __init__(self, launch: Launch) -> None:
        self.isolation = launch.isolation
        self.folder = Path.cwd()
        if self.isolation is not Isolation.NONE:
            self._filter = seccomp.program_for(self.isolation)
        if self.isolation is Isolation.NAMESPACES:
            self.folder.rmdir()
            namespaces.enter(launch.access)
            self.folder = namespaces.SCRATCH
        elif self.isolation is Isolation.LANDLOCK:
            landlock.version()
            self._rules = landlock.rules_for(launch.access)
        if self.isolation is not Isolation.NONE:
            # The sandbox hides it, and `from stridewise import *` has to work all the same.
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
        if self.isolation is Isolation.NONE:
            return
        if self.isolation is Isolation.NAMESPACES:
            namespaces.confine_child(disk_bytes)
        libc.drop_privileges()
        if self.isolation is Isolation.LANDLOCK:
            landlock.confine(self._rules, scratch)
        seccomp.install(self._filter)

    def rehearse(self) -> None:
        """Fork and confine a child that does nothing, to learn now whether that works here."""
        reader, writer = os.pipe()
        child = self.fork()
        if not child:
            try:
                self.confine(self.folder, 1 << 20)
            except OSError as error:
                os.write(writer, str(error).encode())
            os._exit(0)
        os.close(writer)
        problem = os.read(reader, 1000)
        os.close(reader)
        os.waitpid(child, 0)
        if problem:
            raise OSError(0, problem.decode())


def _run_notebook(
    channel: socket.socket, sandbox: _Sandbox, scratch: Path, shell: "Shell", setup: Setup
) -> NoReturn:
    from stridewise.execution.kernel import session

    try:
        os.dup2(0, 2)
        if sys.platform == "linux":
            libc.call("prctl", libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        channel.sendall(b"!")
        sandbox.confine(scratch, setup.limits.disk_bytes)
        session.run(channel, shell, setup, scratch)
    except BaseException as error:
        session.report_failure(channel, error)
    finally:
        os._exit(1)


def _use_huge_pages() -> None:
    """A fork copies the page tables, and an exit frees them. Linux 6.1 can shrink them."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _, _, inode, *_ = line.split()
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        if permissions == b"rw-p" and inode == b"0" and end - start >= _HUGE_PAGE:
            with contextlib.suppress(OSError):
                libc.call("madvise", start, end - start, _MADV_COLLAPSE)


def _serve(control: socket.socket, sandbox: _Sandbox, shell: "Shell", setup: Setup) -> None:
    """Fork on request. A child lives until the grader closes its lifeline, or itself dies."""
    children: dict[socket.socket, tuple[int, Path]] = {}
    forks = itertools.count()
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
        if next(forks) == _FORKS_BEFORE_HUGE_PAGES:
            _use_huge_pages()
        scratch = sandbox.new_scratch()
        child = sandbox.fork()
        if not child:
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
    """The grader's socket arrives as standard input, which student code must not find there."""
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
        if launch.forks or launch.isolation is not Isolation.NONE:
            sandbox.rehearse()
    except Exception as error:
        send_object(control, getattr(error, "strerror", None) or repr(error))
        return
    send_object(control, None)

    gc.disable()
    from stridewise.execution.kernel import session

    shell = session.warm_up(launch.preload)
    setup: Setup = receive_object(control)
    if launch.forks:
        session.rehearse(shell, setup)
    # The collector would otherwise touch, and so copy, every page in every child.
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    send_object(control, None)
    if not launch.forks:
        _run_notebook(control, sandbox, sandbox.new_scratch(), shell, setup)
    _serve(control, sandbox, shell, setup)
    # The grader would do this, unless it was killed.
    sandbox.remove_scratch(sandbox.folder)


if __name__ == "__main__":
    try:
        main()
    except (EOFError, ConnectionError):
        pass  # The grader has gone.
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    os._exit(0)
