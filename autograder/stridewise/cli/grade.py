"""The `grade` command."""

import typer

app = typer.Typer()
