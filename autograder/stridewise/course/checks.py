"""Finds the calls of `check` in a test cell, so that each can be judged apart from the notebook."""

import ast
import re
from collections.abc import Iterable
from typing import NamedTuple

from stridewise.errors import StridewiseError

_MENTIONS_CHECK = re.compile(r"\bcheck\s*\(")
_USES_CHECK = re.compile(
    r"\bstridewise\.check\b|\bfrom +stridewise[\w.]* +import *"
    r"(\*|(\([^)]*|([\w, ]|\\\n)*)\bcheck\b)"
)


class Part(NamedTuple):
    """Code to run, or with `exercise` set, an expression whose value is the answer to check."""

    source: str
    exercise: str | None = None


def imports_check(sources: Iterable[str]) -> bool:
    """An assignment that only draws with Stridewise may have a helper of its own called `check`."""
    return any(map(_USES_CHECK.search, sources))


def _is_check(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) in ("check", "stridewise.check")


def _as_check(statement: ast.stmt) -> Part | None:
    match statement:
        case ast.Expr(ast.Call(args=[ast.Constant(str(name)), answer]) as call) if _is_check(call):
            return Part(ast.unparse(answer), name)
    return None


def unclear_check(grade_id: str) -> StridewiseError:
    return StridewiseError(
        f"Test cell {grade_id} calls check in a way that cannot be judged outside the student's "
        'process. Write each call as a statement of its own, check("id", answer), with no magics.'
    )


def split_test(source: str, grade_id: str) -> list[Part]:
    if not _MENTIONS_CHECK.search(source):
        return [Part(source)]
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        raise unclear_check(grade_id) from None
    parts = []
    for statement in statements:
        if check := _as_check(statement):
            parts.append(check)
        elif any(map(_is_check, ast.walk(statement))):
            raise unclear_check(grade_id)
        else:
            parts.append(Part(ast.unparse(statement)))
    return parts if any(part.exercise for part in parts) else [Part(source)]
