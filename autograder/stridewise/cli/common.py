"""The exit statuses, options and ways of printing that several commands share."""

import functools
import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stridewise.formatting import for_output

if TYPE_CHECKING:
    from rich.console import Console

    from stridewise.grading.course import Course

# The command ran, and found a failure such as a wrong answer.
EXIT_FAILED = 1
# The command could not use its input.
EXIT_UNUSABLE = 2
# Output that matches one of these patterns is shown in its style.
_STYLES = {
    r"(?m)^✓|█+": "green",
    r"(?m)^✗ \S+": "bold red",
    r"(?m)^!.*|▒+": "yellow",
    r"(?m)^○.*": "dim",
    r"(?m)^(Next|Recurring|Hint \d+ of \d+):": "bold",
}

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
DeviceOption = Annotated[
    str | None,
    typer.Option(help="The device: cpu, cuda or mps. Default: $STRIDEWISE_DEVICE, or cpu."),
]


def console(*, stderr: bool = False) -> "Console":
    """Return a console that respects NO_COLOR and pipes, and never reads text as Rich markup."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_styled(text: str, *, wrap: bool = False) -> None:
    """Print text in colour. With `wrap`, its paragraphs are wrapped to fit a terminal."""
    from rich.text import Text

    out = console()
    if wrap and out.is_terminal:
        fill = functools.partial(textwrap.fill, width=min(out.width, 100), break_on_hyphens=False)
        text = "\n\n".join(map(fill, text.split("\n\n")))
    styled = Text(for_output(text))
    for pattern, style in _STYLES.items():
        styled.highlight_regex(pattern, style)
    out.print(styled)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def assignment_name(typed: str | None) -> str | None:
    """Return the assignment's name, also if the shell completed it to `exercises/02_views/`."""
    return typed and Path(typed).name


AssignmentArgument = Annotated[
    str, typer.Argument(help="The assignment, such as 02_views.", callback=assignment_name)
]


def open_course() -> "Course":
    from stridewise.grading.course import Course

    return Course.open(Path.cwd())


def say(*lines: str, style: str | None = None) -> None:
    """Print lines for an instructor. The lines may hold names and code that students chose.

    Control characters become spaces, so that they cannot send commands to the terminal.
    """
    text = "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
    console().print(for_output(text), style=style)


def shown(path: Path) -> Path:
    """Return the path for a message. It is relative if it lies inside the current folder."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
