"""Makes an allocation past the limit fail at once. The supervisor watches what is really in use."""

import contextlib
import os
import sys

from stridewise.execution.kernel.protocol import RESERVE_BYTES

if sys.platform != "win32":
    import resource


class Allowance:
    """The memory that a kernel may take beyond what it starts with. For Linux only."""

    def __init__(self, allowed: int) -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self._allowed = allowed
        # RLIMIT_AS would count the terabytes of addresses that CUDA reserves and never uses.
        self._used = self._in_use()
        self._limit = self._used + allowed
        self._all = (self._limit + RESERVE_BYTES,) * 2
        self.grant()

    @staticmethod
    def _in_use() -> int:
        descriptor = os.open("/proc/self/statm", os.O_RDONLY)
        try:
            return int(os.read(descriptor, 200).split()[5]) * resource.getpagesize()
        finally:
            os.close(descriptor)

    def grant(self) -> None:
        """The next step may go up to the limit, or else take half of what is left in reserve."""
        most = self._all[1]
        with contextlib.suppress(ValueError):  # The machine's own limit is lower.
            soft = min(max(self._limit, (self._used + most) // 2), most)
            resource.setrlimit(resource.RLIMIT_DATA, (soft, most))

    def lift(self) -> None:
        try:  # noqa: SIM105 (`suppress` would allocate, with nothing left to allocate)
            resource.setrlimit(resource.RLIMIT_DATA, self._all)
        except ValueError:
            pass

    def is_spoiled(self, *, stopped: bool) -> bool:
        """After a step: whether it stopped with the memory full, or has eaten the reserve."""
        self.lift()
        before, self._used = self._used, self._in_use()
        left, taken = self._limit - self._used, self._used - before
        filled = stopped and left < self._allowed // 8 < taken
        return filled or left < -RESERVE_BYTES * 3 // 4
