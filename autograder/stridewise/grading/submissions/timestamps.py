"""nbgrader's `timestamp.txt`. Every time that leaves this module is in UTC."""

import re
from datetime import UTC, datetime
from pathlib import Path

from nbgrader.utils import parse_utc

from stridewise.files import read_text

TIMESTAMP_FILE = "timestamp.txt"


def parse_timestamp(text: str) -> datetime | None:
    # After a space, nbgrader takes "+0100" for 100 seconds.
    return as_nbgrader_reads(re.sub(r" (?=[-+]\d\d:?\d\d$)", "", text.strip()))


def read_timestamp(folder: Path) -> datetime | None:
    """The time of a submission in the course, as grading will read it."""
    path = folder / TIMESTAMP_FILE
    return as_nbgrader_reads(read_text(path).strip()) if path.is_file() else None


def as_nbgrader_reads(text: str) -> datetime | None:
    try:
        time: datetime = parse_utc(text)
    except (ValueError, OverflowError):
        return None
    return time.replace(tzinfo=UTC)
