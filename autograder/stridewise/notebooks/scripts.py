"""A Python file of answers, as the cells of a notebook."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from stridewise.notebooks.code import Statement, statements

# In a cell's metadata: the line of the file that the cell starts on.
FIRST_LINE = "stridewise_line"
_BLOCK_START = re.compile(r"^(?=(?:@.*\n)*(?:def|class|import|from) )", re.MULTILINE)
_DEFINED = re.compile(r"^[ \t>.]*def +(\w+)", re.MULTILINE)
_MAIN_TESTS = ("__name__ == '__main__'", "'__main__' == __name__")


def script_statements(source: str) -> Iterator[tuple[int, Statement]]:
    """Each with its first line. A broken file is cut at its definitions, so a typo costs one."""
    blocks = [source]
    if not any(statement.nodes for statement in statements(source)):
        blocks = []
        for piece in filter(None, _BLOCK_START.split(source)):
            is_decorated = blocks and blocks[-1].rstrip().rpartition("\n")[2].startswith("@")
            blocks.append(blocks.pop() + piece if is_decorated else piece)
    line = 1
    for block in blocks:
        for statement in statements(block.removesuffix("\n")):
            broken = frozenset(() if statement.nodes else _DEFINED.findall(statement.text))
            yield line, replace(statement, binds=broken) if broken else statement
            line += statement.text.count("\n") + 1


def script_cells(text: str, name: str) -> list[dict[str, Any]]:
    """A cell for each statement and the comments above it. The file runs as if imported."""
    cells = [{"source": f"__file__ = {name!r}", "metadata": {}}] if "__file__" in text else []
    lines: list[str] = []
    for line, statement in script_statements(plain_lines(text)):
        own = statement.text.split("\n")
        if not lines and not statement.text.strip():
            continue
        if not lines:
            cells.append({"metadata": (metadata := dict[str, Any]({FIRST_LINE: line}))})
        lines += [f"# {each}" for each in own] if _is_main_part(statement) else own
        cells[-1]["source"] = "\n".join(lines).rstrip("\n")
        if statement.binds and not statement.nodes:
            # It does not parse, so only a label can say which answer it is.
            metadata["nbgrader"] = {"grade_id": min(statement.binds)}
        if statement.nodes or statement.text.lstrip()[:1] not in ("", "#") or len(own) > 1:
            lines = []
    return cells


def plain_lines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text).rstrip("\x1a\x00")


def _is_main_part(statement: Statement) -> bool:
    tests = (node.test for node in statement.nodes if isinstance(node, ast.If) and not node.orelse)
    return any(ast.unparse(test) in _MAIN_TESTS for test in tests)
