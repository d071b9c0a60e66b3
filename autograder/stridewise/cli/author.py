"""The commands that make courses and notebooks."""

import os
from pathlib import Path
from typing import Annotated

import typer

from stridewise.cli.output import EXIT_FAILED, EXIT_UNUSABLE

app = typer.Typer()
course_app = typer.Typer(help="Set up a course for a class.", no_args_is_help=True)
app.add_typer(course_app, name="course")

Names = Annotated[
    list[str] | None, typer.Argument(help="Chapters, such as 02_views or 2. Default: all.")
]


@course_app.command("init")
def init(
    directory: Annotated[Path, typer.Argument(help="A new folder, or a course to add to.")],
    chapter: Annotated[
        list[str] | None, typer.Option(help="A chapter to include; repeat it. Default: all.")
    ] = None,
) -> None:
    """Make an nbgrader course, with every assignment generated."""
    from stridewise.authoring.course_init import init_course

    added = init_course(directory, chapter or ())
    print(f"Added to {directory}: {', '.join(added) or 'nothing, as it has them all'}.")
    print("In that folder, `stridewise handout ASSIGNMENT` writes the file for students.")


@course_app.command("upgrade")
def upgrade(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
) -> None:
    """Bring in corrections and new chapters, keeping your edits and all grades."""
    from stridewise.authoring.upgrade.applying import upgrade_course
    from stridewise.grading.course import Course

    report = upgrade_course(Course.open(Path.cwd()), dry_run=dry_run)
    print("\n".join(report.lines()))
    if report.errors:
        raise typer.Exit(EXIT_UNUSABLE)


@app.command()
def build(
    names: Names = None,
    check: Annotated[bool, typer.Option("--check", help="Only report stale notebooks.")] = False,
    retime: Annotated[bool, typer.Option("--retime", help="Store new timings too.")] = False,
) -> None:
    """Make the notebooks from their text sources."""
    from stridewise.authoring import build as building
    from stridewise.authoring.project import Project

    project, count = Project.open(Path.cwd()), 0
    if check:
        paths = building.stale(project, names or ())
    else:
        paths = building.build(project, names or (), retime=retime)
    for path in paths:
        count += 1
        print(f"{'Stale:' if check else 'Built'} {os.path.relpath(path)}")
    if check and count:
        print("Edit the .py sources, not the notebooks, and run `stridewise build`.")
        raise typer.Exit(EXIT_FAILED)
    print("Every notebook is up to date.")


@app.command()
def verify(names: Names = None) -> None:
    """Prove that solutions pass, stubs and known mistakes fail, and nothing leaks."""
    from stridewise.authoring.project import Project
    from stridewise.authoring.verify import problems
    from stridewise.execution.trusted import TrustedRunner

    project, failed = Project.open(Path.cwd()), False
    with TrustedRunner("cpu") as runner:
        for name in project.names(names or ()):
            found = list(problems(project, name, runner))
            print("\n".join(f"✗ {problem}" for problem in found) or f"✓ {name}")
            failed |= bool(found)
    if failed:
        raise typer.Exit(EXIT_FAILED)
