"""How the learner's commands print, and the two forms of `check`: once, and on every save."""

import contextlib
import functools
import textwrap
import time
from pathlib import Path
from typing import TYPE_CHECKING

from stridewise.cli.output import console, print_json
from stridewise.errors import StridewiseError

if TYPE_CHECKING:
    from stridewise.learner.outcome import Outcome
    from stridewise.learner.program import Program
    from stridewise.learner.progress.runner import Checked, Runner

_STYLES = {
    r"(?m)^✓|█+": "green",
    r"(?m)^✗ \S+": "bold red",
    r"(?m)^!.*|▒+": "yellow",
    r"(?m)^○.*": "dim",
    r"(?m)^(Next|Recurring|Hint \d+ of \d+):": "bold",
}
_PLAIN = str.maketrans("✓✗○█▒·", "+xo#~.")
_NOTES_SHOWN = 5
_POLL_SECONDS = 0.2


def say(text: str, *, wrap: bool = False) -> None:
    from rich.text import Text

    out = console()
    if wrap and out.is_terminal:
        fill = functools.partial(textwrap.fill, width=min(out.width, 100), break_on_hyphens=False)
        text = "\n\n".join(map(fill, text.split("\n\n")))
    # A Windows pipe lacks the ticks and the bars.
    if not out.encoding.startswith("utf"):
        text = text.translate(_PLAIN)
    styled = Text(text.encode(out.encoding, "replace").decode(out.encoding))
    for pattern, style in _STYLES.items():
        styled.highlight_regex(pattern, style)
    out.print(styled)


def check_files(files: list[Path], runner: "Runner", *, as_json: bool) -> bool:
    """Whether every exercise passed."""
    rows = []
    for program in _loaded(files, runner):
        checked = _run(program, runner)
        rows += [each.as_row() | {"file": str(program.path)} for each in checked.outcomes.values()]
        if not as_json:
            _show(program.path, checked, every_failure=True)
    if as_json:
        print_json({"results": rows})
    return all(row["passed"] for row in rows)


def watch_files(files: list[Path], runner: "Runner") -> None:
    _loaded(files, runner)
    known: dict[Path, dict[str, Outcome]] = {}
    seen = None
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            now = [(_content(path), runner.context(path)) for path in files]
            if now != seen:
                seen = now
                console().clear()
                for path in files:
                    known[path] = _check_again(path, runner, known.get(path, {}))
                say("Watching for the next save. Ctrl+C stops.")
            time.sleep(_POLL_SECONDS)


def _loaded(files: list[Path], runner: "Runner") -> list["Program"]:
    """Bad input, an absent device included, stops the command before any verdict is printed."""
    from stridewise.learner.progress.loading import load

    child = runner.start()
    programs = [load(path) for path in files]
    child.wait_until_ready()
    return programs


def _run(
    program: "Program", runner: "Runner", known: dict[str, "Outcome"] | None = None
) -> "Checked":
    from stridewise.learner.workspace.folder import Workspace
    from stridewise.learner.workspace.journal import Journal

    checked = runner.run(program, known)
    journal = Journal.of(Workspace.around(program.path.parent))
    for key, outcome in checked.outcomes.items():
        if key not in (known or {}):
            journal.record(outcome)
    return checked


def _check_again(path: Path, runner: "Runner", known: dict[str, "Outcome"]) -> dict[str, "Outcome"]:
    from stridewise.learner.progress.loading import load

    try:
        checked = _run(load(path), runner, known)
    except StridewiseError as error:
        # An editor may save by deleting the file, or in two writes.
        say(f"! {error}")
        return known
    _show(path, checked, every_failure=False)
    return checked.outcomes


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _show(path: Path, checked: "Checked", *, every_failure: bool) -> None:
    """While watching, only the first failure is told in full, and last, where the eye is."""
    outcomes = list(checked.outcomes.values())
    failures = [outcome for outcome in outcomes if outcome.attempted and not outcome.passed]
    for outcome in outcomes:
        if every_failure and outcome.attempted:
            text = outcome.report or outcome.message
            say(f"\n{text}\n" if outcome in failures else text)
        else:
            mark = "✗" if outcome in failures else "✓" if outcome.passed else "○"
            say(f"{mark} {outcome.exercise}: {outcome.mistake or outcome.kind.replace('_', ' ')}")
    if failures and not every_failure:
        say(f"\n{failures[0].report or failures[0].message}")
    for note in checked.notes[:_NOTES_SHOWN]:
        say(f"! {note}")
    say(f"\n{path}: {sum(outcome.passed for outcome in outcomes)} of {len(outcomes)} passed.")
