"""Digests that tell whether files, or the grader's own code, have changed."""

import functools
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def digest_files(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, content in sorted(files.items()):
        digest.update(b"%b\0%d\0" % (os.fsencode(name), len(content)))
        digest.update(content)
    return digest.hexdigest()


@functools.cache
def code_digest(*packages: str) -> str:
    paths = (path for part in packages for path in (_PACKAGE / part).rglob("*.py"))
    # read_text, because a checkout on Windows has other line ends.
    return digest_files(
        {path.relative_to(_PACKAGE).as_posix(): path.read_text("utf-8").encode() for path in paths}
    )
