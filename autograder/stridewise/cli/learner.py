"""The learner's commands."""

import typer

app = typer.Typer()
