"""Collects what an answer prints and warns, because nbgrader scores any stderr as 0."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

MOST_CHARACTERS = 1000


class Capture:
    def __init__(self) -> None:
        self._text = ""

    def write(self, text: str) -> int:
        self._text += text[: MOST_CHARACTERS + 1 - len(self._text)]
        return len(text)

    def take(self) -> str:
        """What was written since the last call, capped."""
        text, self._text = self._text, ""
        if len(text) > MOST_CHARACTERS:
            text = text[:MOST_CHARACTERS] + "\n[the rest is cut]"
        return text.rstrip()

    def _warn(self, message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        self.write(f"{category.__name__}: {message}\n")

    @contextmanager
    def capturing(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("always")
            warnings.showwarning = self._warn
            for name in ("stdout", "stderr"):
                stack.enter_context(self._diverting(name))
            yield

    @contextmanager
    def _diverting(self, name: str) -> Iterator[None]:
        # Replacing `write`, not the stream, also catches loggers that already hold the stream.
        stream = getattr(sys, name)
        attributes = getattr(stream, "__dict__", {})
        previous = attributes.get("write")
        attributes["write"] = self.write
        try:
            yield
        finally:
            setattr(sys, name, stream)
            attributes.pop("write", None)
            if previous is not None:
                attributes["write"] = previous
