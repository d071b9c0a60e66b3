"""Each note on a submission: as staff read it, as its student does, and whether it is a repair."""

import re
from collections.abc import Iterable
from enum import Enum


class Note(Enum):
    """Records of every version hold the first sentence, so a stored note is known by its words."""

    # Ahead of the next, which it also fits if a file has " as " in its name.
    CHOSEN = "Graded {}, and not {}.", "You handed in several files. {} was graded, and not {}."
    RENAMED = "Graded {} as {}.", "Your file {} was graded as {}."
    MODULE_RENAMED = "Used {} as {}.", ""
    FULLER = "Some exercises are attempted only in {}.", None
    ABSENT = "{}.ipynb was not submitted, and scores 0.", None
    NOT_AMONG = "Its exercises are not in {}.", None
    SCRIPT = (
        "It is a Python file: any written answer is among its comments, to be marked by hand.",
        "You handed in a Python file, so your instructor reads any written answer in its comments.",
    )
    ENCODING = "Read the file as {}.", ""
    OLD_FORMAT = "Converted the notebook from an older format.", ""
    ELSEWHERE = (
        "Took the answer from another cell for {}.",
        "For {}, the answer that counts is the one that you wrote in another cell.",
    )
    MISSING = "Restored missing cells: {}.", ""
    COPIES = "Found more than one copy of {}.", ""
    ATTEMPTS = (
        "Found different attempts at {}.",
        "Your notebook has more than one answer to {}. The last one above its check counts.",
    )
    LABELS = "Restored the grading metadata of {}.", ""
    TYPES = "Restored the cell type of {}.", ""
    EDITED = (
        "Restored locked cells that were edited, keeping what was added: {}.",
        "Some of the cells that came with the assignment differ in your notebook. The "
        "assignment's own were used, together with anything that you added.",
    )
    OTHER_RELEASE = (
        "Updated cells from another release: {}.",
        "Your notebook is of another version of the assignment, and was graded by the current one.",
    )
    ORDER = "Put the cells back in the assignment's order.", ""
    IDS = "Restored the cell ids.", ""
    UNASKED = (
        "Kept answers that this release does not ask for: {}.",
        "The assignment does not ask for {}.",
    )
    COPIED_UP = (
        "Copied {} from further down to above {}, which needs it.",
        "Your notebook defines {} only further down than {}. That was allowed for, but Run All "
        "would stop there.",
    )
    SKIPPED = (
        "Skipped what cannot run in a grader: {}.",
        "This was left out, as it works only where you ran it: {}.",
    )

    def __init__(self, sentence: str, told: str | None) -> None:
        """`told` is for the student: empty if it is no concern of theirs, None if the same."""
        self.sentence, self.told = sentence, sentence if told is None else told
        # In an assignment of several notebooks, a note begins with its notebook's name.
        blanks = re.escape(sentence).replace(r"\{\}", "(.*)")
        self.pattern = re.compile(f"((?:[^:]*: )??){blanks}", re.DOTALL)

    def __call__(self, *names: str) -> str:
        return self.sentence.format(*names)


def is_repair(note: str) -> bool:
    """Another name for a file is none: browsers and every LMS rename what they pass on."""
    return _recognised(note)[0] not in (Note.RENAMED, Note.MODULE_RENAMED)


def for_student(notes: Iterable[str]) -> list[str]:
    """Those that bear on what was graded, in plain words."""
    told = []
    for note in notes:
        kind, (notebook, *names) = _recognised(note)
        if kind is None or kind.told:
            told.append(notebook + kind.told.format(*names) if kind else note)
    return told


def _recognised(note: str) -> tuple[Note | None, tuple[str, ...]]:
    for kind in Note:
        if found := kind.pattern.fullmatch(note):
            return kind, found.groups()
    return None, ("",)
