"""nbgrader's markers: what a cell withholds from students, and what they are given of it."""

import re
from functools import lru_cache

from stridewise.notebooks import cells
from stridewise.notebooks.code import squeezed

CODE_STUB = "# YOUR CODE HERE\nraise NotImplementedError()"
TEXT_STUB = "YOUR ANSWER HERE"


def _region(name: str) -> re.Pattern[str]:
    # A region that is never closed runs to the end, so that nothing of it gets out.
    pattern = rf"^([ \t]*)[^\n]*BEGIN {name}[^\n]*\n?(.*?)(?:^[^\n]*END {name}[^\n]*|\Z)"
    return re.compile(pattern, re.MULTILINE | re.DOTALL)


_SOLUTION = _region("SOLUTION")
_HIDDEN = _region("HIDDEN TESTS")
_WITHHELD = _region("(?:HIDDEN TESTS|MARK SCHEME)")


def released_text(cell: cells.Cell) -> str:
    """The cell without its solution, hidden tests and mark scheme."""
    source: str = cell["source"]
    stub = CODE_STUB if cell["cell_type"] == "code" else TEXT_STUB
    if "BEGIN " in source:
        source = _without_regions(source, stub)
    # As in nbgrader, an answer cell that marks no region is all solution.
    if cells.is_answer(cell) and not _SOLUTION.search(cell["source"]):
        is_stub = cells.is_as_released(cell) or squeezed(source).endswith(squeezed(stub))
        return source if is_stub else stub
    return source


def solutions_in(source: str) -> list[str]:
    """The lines between each pair of solution markers."""
    return [region[2] for region in _SOLUTION.finditer(source)]


def hidden_in(source: str) -> list[str]:
    """The lines between each pair of markers of hidden tests."""
    return [region[2] for region in _HIDDEN.finditer(source)]


def split_hidden(source: str) -> tuple[str, list[str]]:
    """The cell without its hidden tests, and each of those with its markers."""
    return _HIDDEN.sub("", source).rstrip(), [region[0] for region in _HIDDEN.finditer(source)]


def with_solutions(source: str, solutions: list[str]) -> str:
    """Without the markers, and with these texts in place of what they enclosed."""
    texts = iter(solutions)
    return _SOLUTION.sub(lambda _: next(texts).rstrip("\n"), source)


@lru_cache(maxsize=256)
def _without_regions(source: str, stub: str) -> str:
    def indented_stub(region: re.Match[str]) -> str:
        return "\n".join(region[1] + line for line in stub.split("\n"))

    return _WITHHELD.sub("", _SOLUTION.sub(indented_stub, source))
