"""The command that makes the file for students."""

from pathlib import Path
from typing import Annotated

import typer

from stridewise.cli.instructor import AssignmentArgument, open_course, say, shown

app = typer.Typer()


@app.command()
def handout(
    assignment: AssignmentArgument,
    output: Annotated[
        Path | None, typer.Option(help="An .ipynb or a .zip. Default: a notebook in handouts/.")
    ] = None,
    no_reveal: Annotated[
        bool, typer.Option("--no-reveal", help="Show a solution only after its check has passed.")
    ] = False,
    install: Annotated[
        str | None, typer.Option(help="Where Colab gets Stridewise: git+URL, or a wheel's address.")
    ] = None,
) -> None:
    """Write the one file that students need, with the chapter, for a laptop or Colab."""
    from stridewise.authoring.handouts.making import write_handout

    written = write_handout(
        open_course(), assignment, output, may_reveal=not no_reveal, install=install
    )
    say(f"Wrote {shown(written.path)}", *written.notes)
