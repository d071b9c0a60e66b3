"""Imports and helpers that an answer needs, but that the notebook has only further down.

Students run cells in any order, so such an answer passed for them.
"""

import builtins
import re

from nbformat import NotebookNode

from stridewise.notebooks import cells, code
from stridewise.notebooks.nodes import new_cell
from stridewise.notebooks.notes import Note

_WORD = re.compile(r"[^\W\d]\w*")
_DEFINITION = re.compile(r"^(?:def|class) +(\w+).*(?:\n(?:[ \t#].*)?$)*", re.MULTILINE)
_BUILTINS = frozenset(dir(builtins))


def bring_helpers_forward(notebook: list[NotebookNode]) -> list[str]:
    """Copy each such statement to a new cell above the answer. Returns a note for each cell."""
    runnable = [cell for cell in notebook if cell["cell_type"] == "code"]
    if not _may_need_later_names(runnable):
        return []
    bound = [code.bound_names(cell["source"]) for cell in runnable]
    notes = []
    known = set(_BUILTINS)
    for index, cell in enumerate(runnable):
        known |= bound[index]
        if "*" in known:
            break
        if not cells.is_answer(cell):
            continue
        test = next((n for n in range(index, len(runnable)) if cells.is_test(runnable[n])), index)
        in_time = known.union(*bound[index:test])
        late = frozenset().union(*bound[test + 1 :]) - in_time
        if late.isdisjoint(_WORD.findall(cell["source"])):
            continue
        own = [later for later in runnable[test + 1 :] if not cells.is_locked(later)]
        if needed := _needed(cell["source"], own, in_time):
            names = sorted(frozenset().union(*(statement.binds for statement in needed)))
            place = next(number for number, each in enumerate(notebook) if each is cell)
            notebook.insert(place, new_cell("code", "\n".join(each.text for each in needed)))
            known.update(names)
            notes.append(Note.COPIED_UP(", ".join(names), f"'{cells.grade_id(cell)}'"))
    return notes


def _may_need_later_names(runnable: list[NotebookNode]) -> bool:
    """A quick look at the words, which spares most notebooks the parsing of every cell."""
    later: set[str] = set()
    for cell in reversed(runnable):
        if cells.is_answer(cell) and not later.isdisjoint(_WORD.findall(cell["source"])):
            return True
        if not cells.is_locked(cell):
            later.update(_WORD.findall(_DEFINITION.sub(r"\1", cell["source"])))
    return False


def _needed(answer: str, later: list[NotebookNode], known: set[str]) -> list[code.Statement]:
    offered = [statement for cell in later for statement in code.statements(cell["source"])]
    first: dict[str, int] = {}
    for number, statement in enumerate(offered):
        for name in statement.binds:
            first.setdefault(name, number)
    taken: set[int] = set()
    pending = [answer]
    while pending:
        wanted = {first[name] for name in code.used_names(pending.pop()) - known if name in first}
        pending += [offered[number].text for number in wanted - taken]
        taken |= wanted
    return [offered[number] for number in sorted(taken)]
