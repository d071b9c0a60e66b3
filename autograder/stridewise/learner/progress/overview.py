"""Progress in words and bars: text for a terminal, Markdown with links for a notebook."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from stridewise.learner import syllabus
from stridewise.learner.outcome import Slip
from stridewise.learner.progress.points import Progress, Standing
from stridewise.learner.workspace.folder import Workspace

PASSED, FAILING, UNTRIED = "█", "▒", "·"
_BAR_WIDTH = 20
_LEGEND = f"{PASSED} passed   {FAILING} tried   {UNTRIED} to do"
_FINISHED = "Every exercise passes. You have finished the course."


def as_text(progress: Progress, workspace: Workspace, here: Path) -> str:
    width = max(len(standing.assignment.title) for standing in progress.standings)
    lines = [
        f"{s.assignment.title:{width}}  {_bar(s)}  {_count(s):>7}  "
        f"{s.points:>3} of {s.assignment.points} points"
        for s in progress.standings
    ]
    lines += ["", f"{_total(progress)}   ({_LEGEND})"]
    if progress.next:
        assignment, entry = progress.next
        lines.append(f"Next: {entry.id}, in {_path(workspace.notebook(assignment.name), here)}")
    else:
        lines.append(_FINISHED)
    for mistake, slips in progress.recurring.items():
        lines += ["", f"Recurring: {mistake}, in {_names(slips)}."]
        lines += [f'  Reread "{section}" in {chapter}.' for chapter, section in _sections(slips)]
    return "\n".join([*lines, *(f"\n! {problem}" for problem in progress.problems)])


def as_markdown(progress: Progress, workspace: Workspace, here: Path) -> str:
    def link(text: str, path: Path, heading: str = "") -> str:
        # JupyterLab names a heading by its text, with dashes for spaces, and decodes nothing.
        name = quote(heading.replace("`", "").replace(" ", "-"), safe=",?':")
        anchor = f"#{name}" if heading else ""
        return f"[{text}]({quote(_path(path, here).replace(os.sep, '/'))}{anchor})"

    rows = [
        f"| {link(s.assignment.title, workspace.notebook(s.assignment.name))} | `{_bar(s)}` "
        f"| {_count(s)} | {s.points} of {s.assignment.points} |"
        for s in progress.standings
    ]
    head = [f"| Exercises | {_LEGEND} | Passed | Points |", "|:--|:--|--:|--:|"]
    parts = ["\n".join([*head, *rows]), f"**{_total(progress)}**"]
    if progress.next:
        assignment, entry = progress.next
        exercise = link(
            entry.id.replace("_", r"\_"), workspace.notebook(assignment.name), entry.heading
        )
        chapter = link(assignment.title, workspace.chapter(assignment.name))
        parts.append(
            f"**Next:** {exercise}, which goes with chapter {chapter}. "
            "Run the imports at the top of its notebook first."
        )
    else:
        parts.append(_FINISHED)
    for mistake, slips in progress.recurring.items():
        places = (link(title, workspace.chapter(name), title) for name, title in _sections(slips))
        parts.append(
            f"**Recurring:** {mistake}, in {_names(slips)}. Reread {' and '.join(places)}."
        )
    return "\n\n".join([*parts, *(f"    ! {problem}" for problem in progress.problems)])


def _bar(standing: Standing) -> str:
    outcomes = standing.outcomes
    passed, tried = (
        -(-_BAR_WIDTH * count // len(outcomes))
        for count in (sum(o.passed for o in outcomes), sum(o.attempted for o in outcomes))
    )
    return (PASSED * passed).ljust(tried, FAILING).ljust(_BAR_WIDTH, UNTRIED)


def _count(standing: Standing) -> str:
    return f"{len(standing.outcomes) - len(standing.left)}/{len(standing.outcomes)}"


def _total(progress: Progress) -> str:
    return f"{progress.points} of {progress.max_points} points"


def _names(slips: list[Slip]) -> str:
    more = f" and {len(slips) - 3} more" if len(slips) > 3 else ""
    return ", ".join(f"`{slip.exercise}`" for slip in slips[-3:]) + more


def _sections(slips: list[Slip]) -> Iterator[tuple[str, str]]:
    """The chapter and section behind the latest two slips."""
    places = ((syllabus.assignment_with(slip.exercise).name, slip.section) for slip in slips[-2:])
    yield from dict.fromkeys(places)


def _path(path: Path, here: Path) -> str:
    try:
        return os.path.relpath(path, here)
    except ValueError:
        # On Windows, another drive.
        return str(path)
