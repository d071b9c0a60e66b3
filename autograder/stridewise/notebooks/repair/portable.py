"""Skipping the statements that work only where the student ran them.

A prompt, an installation or a Colab import fails in a grader, and would take the rest of its cell
with it: often the imports and helpers that the answers need.
"""

import ast
import re

from nbformat import NotebookNode

from stridewise.notebooks import code

_HINT = re.compile(r"input|colab|install")
_INSTALL = re.compile(r"\s*[%!].*\b(pip3?|conda|mamba|apt|apt-get)\b.*\binstall\b")
# IPython reads this as %pip. It is no Python, so it keeps the cell from being parsed.
_BARE_INSTALL = re.compile(r"^(?=pip install )", re.MULTILINE)


def skip_local_statements(notebook: NotebookNode, template: NotebookNode) -> list[str]:
    """Comment them out in the student's cells, in place. Returns a note if there were any."""
    given = {cell["source"] for cell in template.cells}
    own = [c for c in notebook.cells if c["cell_type"] == "code" and c["source"] not in given]
    if not any(_HINT.search(cell["source"]) for cell in own):
        return []
    # An assignment about input() supplies its own.
    everything = [cell["source"] for cell in notebook.cells if cell["cell_type"] == "code"]
    prompts = not any("input" in code.bound_names(text) or ".input" in text for text in everything)
    skipped: list[str] = []
    lost: set[str] = set()
    for cell in own:
        kept, dropped = _without_local(cell["source"], lost, prompts)
        if dropped:
            cell["source"] = kept
            skipped += dropped
    if not skipped:
        return []
    first = skipped[0].split("\n")[0][:60]
    more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
    return [f"Skipped what cannot run in a grader: `{first}`{more}."]


def _without_local(source: str, lost: set[str], prompts: bool) -> tuple[str, list[str]]:
    """`lost` gathers the names that skipped statements would have set."""
    if not any(statement.nodes for statement in code.statements(source)):
        source = _BARE_INSTALL.sub("%", source)
    lines, dropped = [], []
    for statement in code.statements(source):
        if _is_local(statement, lost, prompts):
            dropped.append(statement.text)
            lost |= statement.binds
            lines += [f"# Skipped in grading: {line}" for line in statement.text.split("\n")]
        else:
            lost -= statement.binds
            lines.append(statement.text)
    return "\n".join(lines), dropped


def _is_local(statement: code.Statement, lost: set[str], prompts: bool) -> bool:
    if not statement.nodes or isinstance(statement.nodes[0], ast.Try):
        return False
    if statement.only_defines:
        return any(map(_imports_colab, statement.nodes))
    if _INSTALL.match(statement.text[:200]) or (prompts and any(map(_prompts, statement.nodes))):
        return True
    return bool(lost and lost & code.used_names(statement.text) - statement.binds)


def _prompts(node: ast.stmt) -> bool:
    called = (part.func for part in ast.walk(node) if isinstance(part, ast.Call))
    return any(isinstance(function, ast.Name) and function.id == "input" for function in called)


def _imports_colab(node: ast.stmt) -> bool:
    if not isinstance(node, code.IMPORTS):
        return False
    package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    return any(f"{package}{alias.name}".startswith("google.colab") for alias in node.names)
