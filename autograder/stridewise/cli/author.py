"""The commands that make courses and notebooks."""

import typer

app = typer.Typer()
