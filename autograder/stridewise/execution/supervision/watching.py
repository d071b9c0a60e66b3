"""The grader's handle on one running kernel."""

import contextlib
import signal
import socket
import time
from collections.abc import Callable
from typing import Self

import psutil

from stridewise.execution.kernel.protocol import HEADER, MEGABYTE, Limits

_WATCH_SECONDS = 0.25


class Fault(Exception):
    """The kernel died or has to be killed. `kind` and `message` go to the student."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind, self.message = kind, message


def _describe_exit(status: int | None) -> str:
    if status is None or status == -9:
        return "Python was killed while this code ran."
    if status >= 0:
        return f"This code ended the Python process (exit status {status})."
    return f"This code crashed Python ({signal.strsignal(-status) or f'signal {-status}'})."


class Kernel:
    """`stop` ends the process with its descendants, and returns its exit status."""

    def __init__(
        self, channel: socket.socket, pid: int, stop: Callable[[], int | None], limits: Limits
    ) -> None:
        self.channel = channel
        self._pid, self._stop, self._limits = pid, stop, limits
        self._buffer = bytearray()
        self._next_watch = time.monotonic() + _WATCH_SECONDS
        self._stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> int | None:
        if self._stopped:
            return None
        self._stopped = True
        with self.channel:
            return self._stop()

    def read_frame(self, deadline: float, most_bytes: int) -> bytes:
        """The next frame. Raises `TimeoutError` at the deadline, and `Fault` for the rest."""
        (size,) = HEADER.unpack(self._read(HEADER.size, deadline))
        if size > most_bytes:
            raise Fault("output", "This code produced more output than the grader accepts.")
        return self._read(size, deadline)

    def _read(self, size: int, deadline: float) -> bytes:
        self.channel.settimeout(_WATCH_SECONDS)
        data: bytes | None
        while len(self._buffer) < size:
            try:
                data = self.channel.recv(1 << 18)
            except TimeoutError:
                # A process that the student forked may hold the socket open.
                data = None if self._is_alive() else b""
            except ConnectionError:
                data = b""
            if data == b"":
                raise Fault("crash", _describe_exit(self.stop()))
            self._buffer += data or b""
            if len(self._buffer) < size and time.monotonic() > deadline:
                raise TimeoutError
            self._watch()
        frame = bytes(self._buffer[:size])
        del self._buffer[:size]
        return frame

    def _is_alive(self) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(self._pid).status() != psutil.STATUS_ZOMBIE:
                return True
        # Its last words may have arrived since the wait ended.
        with contextlib.suppress(OSError):
            return bool(self.channel.recv(1, socket.MSG_PEEK))
        return False

    def _watch(self) -> None:
        """Enforce the limits that hold for the kernel and its descendants together."""
        if time.monotonic() < self._next_watch:
            return
        family = []
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self._pid)
            family = [process, *process.children(recursive=True)]
        if len(family) > self._limits.processes:
            raise Fault("crash", f"This code started more than {self._limits.processes} processes.")
        if _memory_exceeds(family, self._limits.memory_bytes):
            allowed = self._limits.memory_bytes // MEGABYTE
            raise Fault("memory", f"This code used more than {allowed} MB of memory.")
        self._next_watch = time.monotonic() + _WATCH_SECONDS


def _memory_exceeds(family: list[psutil.Process], allowed: int) -> bool:
    def total(measure: Callable[[psutil.Process], int]) -> int:
        sizes = 0
        for process in family:
            with contextlib.suppress(psutil.Error):
                sizes += measure(process)
        return sizes

    def own_memory(process: psutil.Process) -> int:
        try:
            return process.memory_full_info().uss
        except psutil.AccessDenied:
            return process.memory_info().rss

    # The resident size is quick to read, but counts the libraries that the server loaded.
    return (
        total(lambda process: process.memory_info().rss) > allowed and total(own_memory) > allowed
    )
