"""What the instructor's commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stridewise.cli.output import console

if TYPE_CHECKING:
    from stridewise.grading.course import Course


def assignment_name(typed: str | None) -> str | None:
    """The shell completes a name as a folder: `exercises/02_views/`."""
    return typed and Path(typed).name


AssignmentArgument = Annotated[
    str, typer.Argument(help="The assignment, such as 02_views.", callback=assignment_name)
]


def open_course() -> "Course":
    from stridewise.grading.course import Course

    return Course.open(Path.cwd())


def say(*lines: str, style: str | None = None) -> None:
    """Students choose names and code, which must neither steer the terminal nor stop the output."""
    out = console()
    text = "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
    out.print(text.encode(out.encoding, "backslashreplace").decode(out.encoding), style=style)


def shown(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
