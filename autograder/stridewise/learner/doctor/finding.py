"""One line of the doctor's report."""

from typing import NamedTuple


class Finding(NamedTuple):
    topic: str
    found: str
    # Empty if all is well.
    remedy: str = ""
