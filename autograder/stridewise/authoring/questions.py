"""Folds the explanation of each question in a chapter, and refuses a question that is unsound."""

import ast
from pathlib import Path

from nbformat import NotebookNode

from stridewise.course.questions import asked_in, explanation_class
from stridewise.errors import StridewiseError
from stridewise.formatting import shortened

_WHY = "why"
# For each kind of part: where its right answer stands among the arguments, and under which name.
_ANSWERS = {
    "typed": (1, "value"),
    "choice": (1, "options"),
    "yes_or_no": (1, "holds"),
    "true_or_false": (0, "holds"),
}


def fold_explanations(cells: list[NotebookNode], source: Path) -> None:
    taken: set[str] = set()
    asked: list[str] = []
    for cell in [*cells, None]:
        is_why = cell is not None and _WHY in cell.metadata.get("tags", ())
        if asked and not is_why:
            raise StridewiseError(
                f"{source}: the question {asked[0]!r} has no explanation. Put one under it, "
                f'in a cell that opens with `# %% [markdown] tags=["{_WHY}"]`.'
            )
        if cell is None:
            return
        if is_why and not asked:
            raise StridewiseError(
                f"{source}: the explanation {shortened(cell.source, 40)!r} follows no question. "
                "Put it just under a cell that has `with ask(...)`, or take its tag away."
            )
        if is_why:
            opening = f'<details class="sw-why {explanation_class(asked[0])}">'
            cell.source = f"{opening}<summary>Why</summary>\n\n{cell.source}\n\n</details>"
        if asked := asked_in(cell):
            if len(asked) > 1 or asked[0] in taken:
                raise StridewiseError(f"{source}: give {asked[-1]!r} a cell and an id of its own.")
            taken.add(asked[0])
            _refuse_constants(cell.source, f"{source}: the question {asked[0]!r}")


def _refuse_constants(code: str, where: str) -> None:
    try:
        tree = ast.parse(code)
    except SyntaxError:
        return  # Running the cell will say so, unless it is only a magic.
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if isinstance(call.func, ast.Attribute) and call.func.attr in _ANSWERS:
            position, name = _ANSWERS[call.func.attr]
            given = [*call.args[position:][:1], *(k.value for k in call.keywords if k.arg == name)]
            if given and not any(isinstance(node, ast.Name) for node in ast.walk(given[0])):
                raise StridewiseError(
                    f"{where} has the constant {ast.unparse(given[0])} for an answer, which "
                    "nothing could prove wrong. Work it out from a tensor."
                )
