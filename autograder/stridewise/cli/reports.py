"""The commands that write pages about a graded class."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stridewise.cli.instructor import AssignmentArgument, open_course, say, shown
from stridewise.cli.output import EXIT_FAILED, console

if TYPE_CHECKING:
    from stridewise.lms.feedback_zip import FeedbackZip

app = typer.Typer()


@app.command()
def feedback(
    assignment: AssignmentArgument,
    student: Annotated[str | None, typer.Option(help="Write for this student id only.")] = None,
    archive: Annotated[
        Path | None,
        typer.Option("--zip", metavar="FILE", help="Also write the zip that the LMS takes back."),
    ] = None,
) -> None:
    """Write each student a page of scores, diagnoses and your comments."""
    from stridewise.formatting import counted
    from stridewise.grading.pages.feedback import write_feedback
    from stridewise.lms.feedback_zip import system_for_zip, write_zip

    course = open_course()
    system = archive and system_for_zip(course, assignment, archive)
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
            f"Mark them in Formgrader or with `stridewise marks export {assignment}`, "
            "then run this again.",
            style="yellow",
        )
    if archive and system:
        _say_zipped(write_zip(course, assignment, written, system, archive), archive)


def _say_zipped(made: "FeedbackZip", path: Path) -> None:
    from stridewise.formatting import counted

    say(f"Wrote {shown(path)} for {counted(len(made.students), 'student')}.", made.advice)
    if made.teammates:
        reach = "A teammate's page reaches them only if the LMS has the group"
        say(f"{reach}: {', '.join(made.teammates)}", style="yellow")
    if made.left_out:
        names = ", ".join(made.left_out)
        say(f"NOT IN THE ZIP, as the {made.system} download has no file of theirs: {names}")
        raise typer.Exit(EXIT_FAILED)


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
