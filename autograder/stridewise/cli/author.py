"""The commands for authors: `course init`, `course upgrade`, `build`, `verify` and `handout`.

Each command imports its code when it runs, so that `stridewise --help` does not load torch.
"""

import os
from pathlib import Path
from typing import Annotated

import typer

from stridewise.cli.common import (
    EXIT_FAILED,
    EXIT_UNUSABLE,
    AssignmentArgument,
    open_course,
    print_styled,
    say,
    shown,
)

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
        list[str] | None, typer.Option(help="A chapter to include. Repeat for more. Default: all.")
    ] = None,
) -> None:
    """Make an nbgrader course, with every assignment generated."""
    from stridewise.authoring.course_init import init_course

    added = init_course(directory, chapter or ())
    if added:
        print(f"Added to {directory}: {', '.join(added)}.")
    else:
        print(f"Nothing was added, because {directory} already has these chapters.")
    print("In that folder, `stridewise handout ASSIGNMENT` writes the file for students.")


@course_app.command("upgrade")
def upgrade(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
) -> None:
    """Bring in corrections and new chapters, keeping your edits and all grades."""
    from stridewise.authoring.upgrade.apply import upgrade_course
    from stridewise.grading.course import Course

    report = upgrade_course(Course.open(Path.cwd()), dry_run=dry_run)
    print("\n".join(report.lines()))
    if report.errors:
        raise typer.Exit(EXIT_UNUSABLE)


@app.command()
def build(
    names: Names = None,
    check: Annotated[bool, typer.Option("--check", help="Only list outdated notebooks.")] = False,
    retime: Annotated[
        bool, typer.Option("--retime", help="Also store new outputs for the timing cells.")
    ] = False,
) -> None:
    """Make the notebooks from their text sources."""
    from stridewise.authoring import build as building

    project = building.Project.open(Path.cwd())
    count = 0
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
    """Check that solutions pass, stubs and known mistakes fail, and nothing leaks."""
    from stridewise.authoring.build import Project
    from stridewise.authoring.verify import assignment_problems
    from stridewise.execution.local_runner import TrustedRunner

    project, failed = Project.open(Path.cwd()), False
    with TrustedRunner("cpu") as runner:
        for name in project.assignments(names or ()):
            found = list(assignment_problems(project, name, runner))
            print_styled("\n".join(f"✗ {problem}" for problem in found) or f"✓ {name}")
            failed |= bool(found)
    if failed:
        raise typer.Exit(EXIT_FAILED)


@app.command()
def handout(
    assignment: AssignmentArgument,
    output: Annotated[
        Path | None, typer.Option(help="The .ipynb or .zip file to write. Default: in handouts/.")
    ] = None,
    no_reveal: Annotated[
        bool, typer.Option("--no-reveal", help="Show a solution only after its check has passed.")
    ] = False,
    install: Annotated[
        str | None, typer.Option(help="Where Colab gets Stridewise: git+URL, or a wheel's address.")
    ] = None,
) -> None:
    """Write the one file that students need, with the chapter, for a laptop or Colab."""
    from stridewise.authoring.handouts import write_handout

    written = write_handout(
        open_course(), assignment, output, may_reveal=not no_reveal, install=install
    )
    say(f"Wrote {shown(written.path)}", *written.notes)
