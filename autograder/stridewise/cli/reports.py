"""The commands that write pages about a graded class."""

import typer

app = typer.Typer()
