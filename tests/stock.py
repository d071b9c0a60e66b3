"""Helpers for tests that put notebooks through a course with unmodified nbgrader."""

import csv
import os
import subprocess
import sys
import sysconfig

import nbformat


def run_module(module, *arguments, cwd):
    """Run `python -m module` with this environment's scripts on the PATH, and private settings."""
    private = {name: str(cwd / ".home") for name in ("JUPYTER_CONFIG_DIR", "IPYTHONDIR")}
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | private | {"PATH": path},
        capture_output=True,
        text=True,
    )


def nbgrader(course, *arguments):
    run = run_module("nbgrader", *arguments, cwd=course)
    assert run.returncode == 0, run.stderr


def exported_scores(course, key):
    nbgrader(course, "export")
    with (course / "grades.csv").open() as sheet:
        return {row[key]: float(row["score"]) for row in csv.DictReader(sheet)}


def submit(course, student, assignment, *, solved=True, **answers):
    """Submit the release with the solutions typed in, except where `answers` gives other code."""
    file = f"{assignment}/{assignment}.ipynb"
    notebook = nbformat.read(course / "exercises" / file, 4)
    solutions = nbformat.read(course / "solutions" / file, 4)
    for cell, solution in zip(notebook.cells, solutions.cells, strict=True):
        if solved and cell.metadata.nbgrader.solution:
            cell.source = answers.get(cell.metadata.nbgrader.grade_id, solution.source)
    target = course / "submitted" / student / file
    target.parent.mkdir(parents=True)
    nbformat.write(notebook, target)
