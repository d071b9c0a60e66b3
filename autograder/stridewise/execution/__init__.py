"""Runs a notebook, for every command that does. docs/execution.md has the rules."""
