"""What the grader and a kernel say to each other.

Messages travel in length-prefixed frames. The grader sends pickles. A kernel's replies are JSON,
which the grader treats as the student's own words.
"""

import pickle
import socket
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stridewise.execution.sandbox import Access, Isolation
from stridewise.files import MEGABYTE, Files

HEADER = struct.Struct("!Q")
# Memory beyond the limit, so that a step still runs when earlier ones hold all that they may.
RESERVE_BYTES = 64 * MEGABYTE


@dataclass(frozen=True)
class Limits:
    """The defaults are the learner's, and a course's unless it sets others."""

    # Processor time. `supervision.watching` says what waiting counts for.
    cell_seconds: float | None = 10
    submission_seconds: float | None = None
    memory_bytes: int = 2048 * MEGABYTE
    output_bytes: int = 2 * MEGABYTE
    disk_bytes: int = 256 * MEGABYTE
    processes: int = 64


def overrun(seconds: float) -> str:
    return f"ran for more than {seconds:g} s and was stopped"


@dataclass(frozen=True)
class Launch:
    """What a server needs before it imports anything heavy."""

    isolation: Isolation
    access: Access
    preload: tuple[str, ...]
    forks: bool


@dataclass(frozen=True)
class Setup:
    """What every submission to one assignment shares."""

    limits: Limits
    random_seed: int = 0
    files: Files = field(default_factory=dict)
    # Each exercise's inputs, without the expected results.
    cases: dict[str, Any] = field(default_factory=dict)


class Step(NamedTuple):
    """A cell to run, or with `exercise` set, an expression whose value is an answer to observe."""

    source: str
    exercise: str | None = None
    # Whether the text is the instructor's.
    is_given: bool = False


@dataclass(frozen=True)
class Order:
    """The work of one kernel."""

    steps: list[Step]
    files: Files
    # A later notebook may read what this one wrote.
    return_files: bool
    # With a seed the kernel judges its own answers, which only their author may rely on.
    judging_seed: int | None
    # Seconds to wait after each of the student's cells, for the watch on what it left behind.
    pause: float
    # Where a kernel that judges finds an instructor's exercises, if not in its own folder.
    definitions: str = ""
    # In place of the setup's, for the exercises that differ from student to student.
    cases: dict[str, Any] = field(default_factory=dict)


class Hardware(NamedTuple):
    """Where a kernel computes."""

    device: str = "cpu"
    # As CUDA_VISIBLE_DEVICES names it, and the part of its memory that the kernel may take.
    card: str | None = None
    share: float = 1.0


class Stop(NamedTuple):
    """Why a step did not reach its end."""

    # "error", or one of `verdict.FAULTS`.
    kind: str
    # An exception's message, or what completes "This code ...".
    text: str
    # The class of an exception that the code raised itself.
    error: str = ""
    # Of the step's own source. 0 if unknown.
    line: int = 0
    missing_name: str = ""


class Reply(NamedTuple):
    """What came of one step."""

    outputs: list[dict[str, Any]]
    stop: Stop | None = None
    # The step has left the process unfit for the next: its memory full, or its device stopped.
    spoiled: bool = False
    # A kernel has nothing to judge a call of `check` with.
    called_check: bool = False
    # For an exercise: the observations, or the verdict if the kernel judges.
    checked: bytes = b""


def send_frame(channel: socket.socket, *payloads: bytes) -> None:
    channel.sendall(b"".join(HEADER.pack(len(payload)) + payload for payload in payloads))


def send_object(channel: socket.socket, message: object) -> None:
    send_frame(channel, pickle.dumps(message))


def _receive_exactly(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = channel.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return data


def receive_object(channel: socket.socket) -> Any:
    """Read a pickle. Only for a channel that no student's code has ever held the other end of."""
    (size,) = HEADER.unpack(_receive_exactly(channel, HEADER.size))
    return pickle.loads(_receive_exactly(channel, size))
