"""What the grader and a kernel say to each other.

Messages travel in length-prefixed frames. The grader sends pickles. A kernel's replies are JSON,
which the grader treats as the student's own words.
"""

import pickle
import socket
import struct
from dataclasses import dataclass, field
from typing import Any

from stridewise.execution.sandbox import Access, Isolation

HEADER = struct.Struct("!Q")
Files = dict[str, bytes]
MEGABYTE = 1 << 20
# What `check` prints in a kernel, where nothing can be judged.
CHECK_SKIPPED = "Skipped: this call of check is not graded."


@dataclass(frozen=True)
class Limits:
    cell_seconds: float | None
    submission_seconds: float | None
    memory_bytes: int
    output_bytes: int
    disk_bytes: int
    processes: int


@dataclass(frozen=True)
class Launch:
    """What a server needs before it imports anything heavy."""

    isolation: Isolation
    access: Access
    preload: tuple[str, ...]


@dataclass(frozen=True)
class Setup:
    """What every submission to one assignment shares."""

    limits: Limits
    device: str
    # The part of a card's memory that one kernel may take.
    gpu_share: float
    random_seed: int
    files: Files
    # Each exercise's inputs, without the expected results.
    cases: dict[str, Any]


@dataclass(frozen=True)
class Step:
    """A cell to run, or with `exercise` set, an expression whose value is an answer to observe."""

    source: str
    exercise: str | None = None


@dataclass(frozen=True)
class Order:
    """The work of one kernel."""

    steps: list[Step]
    files: Files = field(default_factory=dict)
    # A later notebook may read what this one wrote.
    return_files: bool = False
    card: str | None = None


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
