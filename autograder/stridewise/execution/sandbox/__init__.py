"""What keeps a student's code away from the files, the network and the processes around it."""

from dataclasses import dataclass
from enum import StrEnum


class Isolation(StrEnum):
    """The mechanisms, strongest first. The grader takes the first that the machine allows."""

    NAMESPACES = "namespaces"
    LANDLOCK = "landlock"
    NONE = "none"


@dataclass(frozen=True)
class Access:
    """Paths that student code may read, less the `hidden` ones that lie inside them."""

    readable: tuple[str, ...]
    hidden: tuple[str, ...]
    devices: tuple[str, ...]
