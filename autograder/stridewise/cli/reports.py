"""The commands that write pages about a graded class."""

from pathlib import Path
from typing import Annotated

import typer

from stridewise.cli.instructor import AssignmentArgument, open_course, say, shown
from stridewise.cli.output import console

app = typer.Typer()


@app.command()
def feedback(
    assignment: AssignmentArgument,
    student: Annotated[str | None, typer.Option(help="Write for this student id only.")] = None,
) -> None:
    """Write each student a page of scores, diagnoses and your comments."""
    from stridewise.formatting import counted
    from stridewise.grading.pages.feedback import write_feedback

    course = open_course()
    with console(stderr=True).status("Writing feedback"):
        written = list(write_feedback(course, assignment, student))
    students = counted(len(written), "student")
    say(f"Wrote feedback for {students}, such as {shown(written[0].pages[0])}")
    if failed := [each.result.student for each in written if each.result.status == "failed"]:
        say(f"Not graded, and told why: {', '.join(failed)}", style="yellow")
    if stale := [each.result.student for each in written if each.result.stale]:
        again = f"Run `stridewise grade {assignment}`, then this again."
        say(f"No score, as it would be out of date: {', '.join(stale)}. {again}", style="yellow")
    if pending := sum(each.result.status == "partial" for each in written):
        say(
            f"Answers await marking for {counted(pending, 'student')}. "
            "Mark them in Formgrader, then run this again.",
            style="yellow",
        )


@app.command()
def report(
    assignment: AssignmentArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="Default: reports/ASSIGNMENT.html."),
    ] = None,
) -> None:
    """Write one page on the class: scores, pass rates and the commonest mistakes."""
    from stridewise.formatting import counted
    from stridewise.grading.pages.report import make_report, write_report

    course = open_course()
    made = make_report(course, assignment)
    path = output or course.root / "reports" / f"{assignment}.html"
    write_report(made, path)
    say(f"Wrote the report on {counted(len(made.graded), 'student')} to {shown(path)}")
