"""The course's secret seed, from which the graded cases are drawn."""

import hmac
import json
import os
import secrets
from contextlib import suppress

from stridewise.errors import StridewiseError
from stridewise.grading.course import Course, require_known_format

_FORMAT = 1
_FILE = "seed.json"


def new_seed() -> str:
    return secrets.token_hex(32)


def course_seed(course: Course, *, keep: bool = True) -> str:
    """Made on first use, readable by its owner alone."""
    path = course.state / _FILE
    if not path.exists():
        if not keep:
            return new_seed()
        keep_seed(course, new_seed())
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        stored = json.loads(path.read_bytes())
        require_known_format(stored["format"], _FORMAT, path)
        if isinstance(seed := stored["seed"], str) and seed:
            return seed
    raise StridewiseError(
        f"{path} is damaged. Restore it, or delete it to regrade everybody on new cases."
    )


def keep_seed(course: Course, seed: str) -> None:
    """Make it the course's, unless the course has one."""
    path = course.state / _FILE
    if path.exists():
        return
    course.state.mkdir(exist_ok=True)
    draft = path.with_suffix(".tmp")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    with os.fdopen(descriptor, "w") as stream:
        json.dump({"format": _FORMAT, "seed": seed}, stream)
        stream.flush()
        os.fsync(descriptor)
    draft.replace(path)


def derive(seed: str, purpose: str) -> str:
    """A seed for one purpose. It tells nothing about the secret, or about any other purpose's."""
    return hmac.new(seed.encode(), purpose.encode(), "sha256").hexdigest()
