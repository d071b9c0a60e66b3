"""Shows an error or a warning as a cell's output, and fails the cell if there is none."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


def _announce(kind: type, message: object) -> None:
    # One line, so that nbval can set its wording aside: that changes between torch versions.
    text = " ".join(str(message).split()).partition(" (Triggered internally")[0]
    print(f"{kind.__name__}: {text}")


@contextmanager
def expect_error(kind: type[Exception] = RuntimeError) -> Iterator[None]:
    try:
        yield
    except kind as error:
        _announce(type(error), error)
    else:
        raise AssertionError(f"This was expected to raise {kind.__name__}, and did not.")


@contextmanager
def expect_warning() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    if not caught:
        raise AssertionError("This was expected to warn, and did not.")
    _announce(caught[0].category, caught[0].message)
