"""The commands that write pages about a graded class."""

from pathlib import Path
from typing import Annotated

import typer

from stridewise.cli.output import console

app = typer.Typer()

Assignment = Annotated[str, typer.Argument(help="The assignment, such as 02_views.")]


@app.command()
def feedback(
    assignment: Assignment,
    student: Annotated[str | None, typer.Option(help="Write for this student id only.")] = None,
) -> None:
    """Write each student a page of scores, diagnoses and your comments."""
    from stridewise.grading.course import Course
    from stridewise.grading.pages.feedback import write_feedback

    course = Course.open(Path.cwd())
    with console(stderr=True).status("Writing feedback"):
        written = list(write_feedback(course, assignment, student))
    out = console()
    out.print(f"Wrote feedback for {_students(len(written))}, such as {written[0].pages[0]}")
    if failed := [each.result.student for each in written if each.result.failed]:
        out.print(f"Not graded, and told why: {', '.join(failed)}", style="yellow")
    if pending := sum(each.result.is_graded and each.result.pending > 0 for each in written):
        out.print(
            f"Answers await marking for {_students(pending)}. "
            "Mark them in Formgrader, then run this again.",
            style="yellow",
        )


@app.command()
def report(
    assignment: Assignment,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="Default: reports/ASSIGNMENT.html."),
    ] = None,
) -> None:
    """Write one page on the class: scores, pass rates and the commonest mistakes."""
    from stridewise.grading.course import Course
    from stridewise.grading.pages.report import make_report, write_report

    course = Course.open(Path.cwd())
    made = make_report(course, assignment)
    path = output or course.root / "reports" / f"{assignment}.html"
    write_report(made, path)
    console().print(f"Wrote the report on {_students(len(made.graded))} to {path}")


def _students(count: int) -> str:
    return f"{count} student{'' if count == 1 else 's'}"
