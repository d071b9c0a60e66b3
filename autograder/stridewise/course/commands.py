"""What the course's pages tell a learner to call in a cell of their own."""

import re

COMMANDS = ("hint", "progress", "reset", "solution")
_IMPORT = re.compile(r"^from stridewise import .*", re.MULTILINE)
# Version 1 did not import these.
_ADDED = re.compile(r"\b(progress|reset), ")


def as_scored(source: str) -> str:
    """A given cell without the imports that a build adds, on which no score depends."""
    return _IMPORT.sub(lambda line: _ADDED.sub("", line[0]), source)
