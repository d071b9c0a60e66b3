"""The `grade` command."""

import atexit
import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from stridewise.cli.instructor import AssignmentArgument, open_course, say
from stridewise.cli.output import EXIT_FAILED, DeviceOption, JsonOption, console, print_json

if TYPE_CHECKING:
    from rich.console import Console

    from stridewise.grading.batch import Summary

app = typer.Typer()
_EXIT_INTERRUPTED = 130
_JSON_KEYS = ("student", "status", "score", "max_score", "notes", "timeouts")


@app.command()
def grade(
    assignment: AssignmentArgument,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Submissions to run at once. Default: one a core.")
    ] = None,
    device: DeviceOption = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    student: Annotated[str | None, typer.Option(metavar="ID", help="Only this student.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Regrade unchanged work too.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Grade new and changed submissions into nbgrader's gradebook."""
    _start_and_end_quickly()
    from stridewise.grading.batch import grade_assignment
    from stridewise.grading.grader import Resources

    messages = console(stderr=True)
    try:
        # An instructor's configuration, plugin or hook may print.
        with _progress_bar(messages) as progress, redirect_stdout(sys.stderr):
            report = grade_assignment(
                open_course(),
                assignment,
                Resources(jobs, device, scheduler),
                student=student,
                force=force,
                warn=lambda text: messages.print(f"Warning: {text}", style="yellow"),
                progress=progress,
            )
    except KeyboardInterrupt:
        messages.print("Stopped. Grades so far are saved; run the command again to go on.")
        raise typer.Exit(_EXIT_INTERRUPTED) from None
    if as_json:
        rows = [{key: getattr(record, key) for key in _JSON_KEYS} for record in report.records]
        print_json({"submissions": rows})
    else:
        _print_report(report)
    if any(record.status == "failed" for record in report.records):
        raise typer.Exit(EXIT_FAILED)


def _start_and_end_quickly() -> None:
    # Torch and nbgrader make a million objects that never die. Do not keep searching them.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def _progress_bar(terminal: "Console") -> Iterator[Callable[[int, int], None]]:
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=terminal,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not terminal.is_terminal,
    ) as bar:
        task = bar.add_task("Grading", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _print_report(report: "Summary") -> None:
    width = max(len(record.student) for record in report.records)
    for record in report.records:
        failed = record.score is None
        score = "" if failed else f"{record.score:g}/{record.max_score:g}"
        line = f"{record.student:{width}}  {record.status:8}  {score:>7}"
        say(line.rstrip(), style="red" if failed else None)
        for note in record.notes:
            say(f"    {note}", style="dim")
    counts = Counter(record.status for record in report.records)
    summary = ", ".join(f"{counts[status]} {status}" for status in ("graded", "repaired", "failed"))
    skipped = (
        f" {report.unchanged} had not changed, and did not run again." if report.unchanged else ""
    )
    say("", f"{summary}.{skipped}")
    if slow := [record for record in report.records if record.timeouts]:
        lines = (f"  {record.student}: {', '.join(record.timeouts)}" for record in slow)
        advice = "To allow more, raise c.Execute.timeout and grade again."
        say("Ran out of time:", *lines, advice, style="yellow")
