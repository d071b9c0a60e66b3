"""What may follow `# %%` in a text source. A mark that nothing would heed is refused."""

import difflib
import math
import re
from collections.abc import Collection
from pathlib import Path

from nbformat import NotebookNode

from stridewise.errors import StridewiseError
from stridewise.formatting import shortened

# Each mark that names a cell of an assignment, with the kind of cell that it needs.
_ROLES = {
    "exercise": "code",
    "written": "",
    "test": "code",
    "answer": "",
    "exam_question": "markdown",
}
_SCORED = [role for role in _ROLES if role != "answer"]
# Jupyter's own, which go into the notebook as they are.
DISPLAY_MARKS = ("tags", "slideshow", "jupyter")
ASSIGNMENT_MARKS = (*_ROLES, "points", *DISPLAY_MARKS)
CHAPTER_MARKS = ("section", *DISPLAY_MARKS)
# What jupytext and editors write for themselves.
_LEFT_BY_TOOLS = (
    *("title", "cell_depth", "cell_marker", "region_name", "raw_mimetype", "comment_questions"),
    *("editable", "deletable", "collapsed", "scrolled", "execution", "trusted"),
    *("id", "outputId", "executionInfo", "cellView", "colab", "vscode", "pycharm", "ExecuteTime"),
)
# jupytext takes words without an equals sign for the cell's title.
_MEANT_AS_POINTS = re.compile(r"\bpoints?\W*\d", re.IGNORECASE)


def require_known_marks(cell: NotebookNode, known: Collection[str], source: Path) -> None:
    if problem := _unknown(cell.metadata, known) or _misplaced(cell):
        lines = (line.strip("# ") for line in cell.source.splitlines())
        opening = shortened(next(filter(None, lines), ""), 40)
        raise StridewiseError(f'{source}, at the cell that begins "{opening}": {problem}')


def _unknown(marks: NotebookNode, known: Collection[str]) -> str:
    title = str(marks.get("title", ""))
    if unread := marks.get("incorrectly_encoded_metadata") or (
        _MEANT_AS_POINTS.search(title) and title
    ):
        return f'`{unread}` cannot be read. Write marks as in `# %% exercise="column" points=2`.'
    for name in marks:
        if name not in (*known, *_LEFT_BY_TOOLS):
            close = difflib.get_close_matches(name.lower(), known, n=1)
            advice = f"Did you mean `{close[0]}`?" if close else f"There are: {', '.join(known)}."
            return f"`{name}` is not a mark. {advice}"
    return ""


def _misplaced(cell: NotebookNode) -> str:
    marks = cell.metadata
    roles = [role for role in _ROLES if role in marks]
    if len(roles) > 1:
        return f"a cell cannot be both `{roles[0]}` and `{roles[1]}`. Make it two cells."
    for role in roles:
        if type(marks[role]) not in (str, int) or marks[role] == "":
            return f'give `{role}` one id, in quotes and with no comma after it: {role}="some_id".'
        if _ROLES[role] not in ("", cell.cell_type):
            return f"`{role}` belongs on a {_ROLES[role]} cell."
    if "points" not in marks:
        return ""
    if set(roles).isdisjoint(_SCORED):
        return f"`points` counts only beside one of these marks: {', '.join(_SCORED)}. Move it."
    if type(marks.points) not in (int, float) or not 0 <= marks.points < math.inf:
        return f"give `{marks[roles[0]]}` a number of points, 0 or more, as in points=2 or 0.5."
    return ""
