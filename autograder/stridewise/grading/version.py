"""Digests that tell whether files, or the grader's own code, have changed."""

import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_DECIDES_GRADES = ("catalog", "checking", "notebooks", "grading/kernel", "grading/running")


def digest_files(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, content in sorted(files.items()):
        digest.update(b"%b\0%d\0" % (os.fsencode(name), len(content)))
        digest.update(content)
    return digest.hexdigest()


@functools.cache
def code_digest() -> str:
    """Changes with the exercises and the checker, so that a mended one regrades the class."""
    paths = (path for part in _DECIDES_GRADES for path in (_PACKAGE / part).rglob("*.py"))
    # read_text, because a checkout on Windows has other line ends.
    return digest_files(
        {path.relative_to(_PACKAGE).as_posix(): path.read_text("utf-8").encode() for path in paths}
    )
