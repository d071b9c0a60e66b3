"""The commands that talk to an LMS."""

import typer

app = typer.Typer()
