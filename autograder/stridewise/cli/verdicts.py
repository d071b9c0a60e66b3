"""How the learner's commands print, and the two forms of `check`: once, and on every save."""

import contextlib
import functools
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from stridewise.cli.output import console, print_json
from stridewise.errors import StridewiseError

if TYPE_CHECKING:
    from stridewise.execution.trusted import TrustedRunner
    from stridewise.learner.progress.checks import Checked
    from stridewise.verdict import Verdict

_STYLES = {
    r"(?m)^✓|█+": "green",
    r"(?m)^✗ \S+": "bold red",
    r"(?m)^!.*|▒+": "yellow",
    r"(?m)^○.*": "dim",
    r"(?m)^(Next|Recurring|Hint \d+ of \d+):": "bold",
}
_PLAIN = str.maketrans("✓✗○•█▒·", "+xo*#~.")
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


def row_of(verdict: "Verdict") -> dict[str, object]:
    return {key: getattr(verdict, key) for key in ("exercise", "passed", "kind", "message")}


def check_files(files: list[Path], runner: "TrustedRunner", *, as_json: bool) -> bool:
    """Whether every exercise passed, or is left to the grader."""
    rows, is_fine = [], True
    for path, wait in zip(files, _begin(files, runner, {}), strict=True):
        checked = _recorded(path, wait(), {})
        rows += [row_of(verdict) | {"file": str(path)} for verdict in checked.verdicts.values()]
        is_fine &= all(verdict.is_accepted for verdict in checked.verdicts.values())
        if not as_json:
            _show(path, checked, every_failure=True)
    if as_json:
        print_json({"results": rows})
    return is_fine


def watch_files(files: list[Path], runner: "TrustedRunner") -> None:
    from stridewise.learner.progress.checks import context_of

    known: dict[str, Verdict] = {}
    seen, now = None, []
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            # An editor may save by deleting the file, or in two writes.
            with contextlib.suppress(OSError):
                now = [
                    (path.is_file() and path.read_bytes(), context_of(path, runner))
                    for path in files
                ]
            if now != seen:
                console().clear()
                for path in files:
                    try:
                        checked = _recorded(path, _begin([path], runner, known)[0](), known)
                    except StridewiseError as error:
                        if seen is None:
                            raise
                        say(f"! {error}")
                    else:
                        known |= checked.verdicts
                        _show(path, checked, every_failure=False)
                seen = now
                say("Watching for the next save. Ctrl+C stops.")
            time.sleep(_POLL_SECONDS)


def _begin(
    files: list[Path], runner: "TrustedRunner", known: dict[str, "Verdict"]
) -> list[Callable[[], "Checked"]]:
    """Bad input, an absent device included, stops the command before any verdict is printed."""
    runner.start()
    from stridewise.learner.progress.checks import begin_checking
    from stridewise.learner.progress.loading import load

    programs = [(path, load(path)) for path in files]
    return [begin_checking(path, program, runner, known) for path, program in programs]


def _recorded(path: Path, checked: "Checked", known: dict[str, "Verdict"]) -> "Checked":
    from stridewise.learner.workspace.folder import Workspace
    from stridewise.learner.workspace.journal import Journal

    journal = Journal.of(Workspace.around(path.parent))
    for key, verdict in checked.verdicts.items():
        if key not in known:
            journal.record(verdict)
    return checked


def _show(path: Path, checked: "Checked", *, every_failure: bool) -> None:
    """While watching, only the first failure is told in full, and last, where the eye is."""
    from stridewise.learner.reporting import report
    from stridewise.verdict import FAULTS, KINDS

    verdicts = list(checked.verdicts.values())
    failures = [verdict for verdict in verdicts if verdict.attempted and not verdict.is_accepted]
    for verdict in verdicts:
        if every_failure and verdict.attempted:
            text = report(verdict, in_terminal=True)
            say(text if verdict.passed else f"\n{text}\n")
        else:
            say(
                f"{verdict.mark} {verdict.exercise}: {(KINDS | FAULTS).get(verdict.kind, 'passed')}"
            )
    if failures and not every_failure:
        say(f"\n{report(failures[0], in_terminal=True)}")
    for note in checked.notes[:_NOTES_SHOWN]:
        say(f"! {note}")
    if unshown := len(checked.notes[_NOTES_SHOWN:]):
        say(f"! and {unshown} more")
    say(f"\n{path}: {sum(verdict.passed for verdict in verdicts)} of {len(verdicts)} passed.")
