"""Splits a test cell into code to run and `check` calls to judge outside the student's process."""

import ast
import re

from stridewise.errors import StridewiseError
from stridewise.execution.kernel.protocol import Step

_MENTIONS_CHECK = re.compile(r"\bcheck\s*\(")


def _is_check(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) in ("check", "stridewise.check")


def _as_check(statement: ast.stmt) -> Step | None:
    match statement:
        case ast.Expr(ast.Call(args=[ast.Constant(str(name)), answer]) as call) if _is_check(call):
            return Step(ast.unparse(answer), name)
    return None


def unclear_check(grade_id: str) -> StridewiseError:
    return StridewiseError(
        f"Test cell {grade_id} calls check in a way that cannot be judged outside the student's "
        'process. Write each call as a statement of its own, check("id", answer), with no magics.'
    )


def split_test(source: str, grade_id: str) -> list[Step]:
    if not _MENTIONS_CHECK.search(source):
        return [Step(source)]
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        raise unclear_check(grade_id) from None
    steps = []
    for statement in statements:
        if check := _as_check(statement):
            steps.append(check)
        elif any(map(_is_check, ast.walk(statement))):
            raise unclear_check(grade_id)
        else:
            steps.append(Step(ast.unparse(statement)))
    return steps if any(step.exercise for step in steps) else [Step(source)]
