"""Starts the worker process, and stops it when it takes too long or too much memory."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any

import psutil

from stridewise.errors import StridewiseError

_START_SECONDS = 300
# The limit counts processor time, so that a busy machine fails nobody. Code that only waits uses
# none, and gets this many times the limit on the clock.
_PATIENCE = 3
_MOST_MEMORY = 4 * 2**30
_ENVIRONMENT = {
    "MPLBACKEND": "Agg",
    "OMP_NUM_THREADS": "1",
    "PYTHONBREAKPOINT": "0",
    "PYTHONIOENCODING": "utf-8",
}


class Fault(Exception):
    """The worker was lost. The text completes a sentence about the code that was running."""

    def __init__(self, kind: str, text: str) -> None:
        super().__init__(text)
        self.kind = kind


class Child:
    """A fresh interpreter, not a fork, so that it works alike on every system and with CUDA."""

    def __init__(self, device: str | None) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `stop`)
        self._process = psutil.Popen(
            [sys.executable, "-P", "-c", "from stridewise.learner.worker import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | _ENVIRONMENT,
            # With no terminal, nothing can prompt. Windows ignores this.
            start_new_session=True,
        )
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        self._send("start", device)
        self._is_ready = False

    def wait_until_ready(self) -> None:
        if self._is_ready:
            return
        try:
            self._receive(_START_SECONDS)
        except Fault:
            self._log.seek(0)
            cause = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise StridewiseError(
                f"The checker did not start: {cause or 'no message'}. Run `stridewise doctor`."
            ) from None
        self._is_ready = True

    def ask(self, seconds: float, *request: object) -> Any:
        self.wait_until_ready()
        self._send(*request)
        return self._receive(seconds)

    def stop(self) -> None:
        for process in reversed(self._family()):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        self._log.close()

    def _listen(self) -> None:
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith((b'{"value"', b'{"error"')):
                    self._replies.put(line)
        self._replies.put(b"")

    def _send(self, *request: object) -> None:
        # If the worker has died, the reply that does not come says so.
        with contextlib.suppress(OSError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def _receive(self, seconds: float) -> Any:
        deadline = time.monotonic() + _PATIENCE * seconds
        before: tuple[float, int] | None = None
        while True:
            with contextlib.suppress(queue.Empty):
                line = self._replies.get(timeout=0.1)
                break
            now = self._usage()
            before = before or now
            if now[1] - before[1] > min(_MOST_MEMORY, psutil.virtual_memory().total // 2):
                raise Fault("crash", "used too much memory and was stopped")
            if now[0] - before[0] > seconds or time.monotonic() > deadline:
                raise Fault("timeout", f"ran for more than {seconds:g} s and was stopped")
        if not line.endswith(b"\n"):
            raise Fault("crash", "crashed Python, or made it exit")
        reply = json.loads(line)
        if "error" in reply:
            raise StridewiseError(reply["error"])
        return reply["value"]

    def _family(self) -> list[psutil.Process]:
        # On Windows a virtual environment's python.exe starts the real one as its child.
        try:
            return [self._process, *self._process.children(recursive=True)]
        except psutil.Error:
            return [self._process]

    def _usage(self) -> tuple[float, int]:
        seconds, memory = 0.0, 0
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:2])
                memory += process.memory_info().rss
        return seconds, memory
