"""The commands for a learner, except `practice`.

Each command imports what it needs when it runs, so that `stridewise --help` starts quickly.
"""

import contextlib
import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stridewise.cli.common import (
    EXIT_FAILED,
    DeviceOption,
    JsonOption,
    console,
    print_json,
    print_styled,
)
from stridewise.errors import StridewiseError

if TYPE_CHECKING:
    from stridewise.checking.verdict import Verdict
    from stridewise.execution.local_runner import TrustedRunner
    from stridewise.learner.file_checks import Checked

_NOTES_SHOWN = 5
_POLL_SECONDS = 0.2

app = typer.Typer()

ExerciseId = Annotated[
    str, typer.Argument(metavar="ID", help="The id of an exercise, as `stridewise list` shows it.")
]
TimeoutOption = Annotated[
    float | None,
    typer.Option(
        min=0.5, help="The processor time for one cell or check, in seconds. Default: 10."
    ),
]


@app.command()
def start(
    directory: Annotated[
        Path | None,
        typer.Argument(help="The folder. Default: the workspace you are in, or ./workspace."),
    ] = None,
    no_launch: Annotated[
        bool, typer.Option("--no-launch", help="Write the files, but do not open JupyterLab.")
    ] = False,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Print JupyterLab's address, and open no browser.")
    ] = False,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="JupyterLab's port.")] = None,
) -> None:
    """Make or update a workspace, and open it in JupyterLab."""
    from stridewise.learner.workspace.folder import DEFAULT_FOLDER, Workspace
    from stridewise.learner.workspace.install import install

    if directory is None:
        found = Workspace.near(Path.cwd())
        directory = found.root if found else Path(DEFAULT_FOLDER)
    workspace, notes = install(directory)
    print_styled("\n".join([*notes, f"Your workspace is {workspace.root}"]))
    if not no_launch:
        print_styled("Starting JupyterLab. Leave this terminal open; Ctrl+C twice stops it.")
        from stridewise.learner.workspace.jupyterlab import launch

        launch(workspace, browser=not no_browser, port=port)


@app.command("list")
def list_exercises(as_json: JsonOption = False) -> None:
    """List every exercise."""
    from stridewise import catalog
    from stridewise.checking.define.exercise import effort_of

    if as_json:
        rows = [
            {"id": task.id, "assignment": name, "type": task.type, "points": task.points}
            | {"minutes": effort_of(task).minutes, "optional": effort_of(task).is_optional}
            for name, tasks in catalog.bundled().items()
            for task in tasks
        ]
        print_json({"exercises": rows})
        return
    width = max(len(task.id) for tasks in catalog.bundled().values() for task in tasks)
    for name, tasks in catalog.bundled().items():
        print_styled(name)
        for task in tasks:
            minutes, is_optional = effort_of(task)
            print_styled(
                f"  {task.id:{width}}  {task.type:10}  {task.points:2} pt  {minutes:2} min  "
                f"{task.difficulty}{', optional' if is_optional else ''}"
            )


@app.command()
def route(
    name: Annotated[
        str | None,
        typer.Argument(help="core, language, vision or all. Default: show the route you chose."),
    ] = None,
) -> None:
    """Choose a route through the course, or show what to read and solve on yours."""
    from stridewise.learner.route import chosen_plan
    from stridewise.learner.workspace.folder import Workspace
    from stridewise.learner.workspace.journal import Journal

    plan = chosen_plan(Journal.of(Workspace.open(Path.cwd())), name)
    print_styled(plan.as_text("`stridewise route {}`"))


@app.command()
def check(
    files: Annotated[
        list[Path],
        typer.Argument(help="Notebooks, or .py files whose functions are named after exercises."),
    ],
    device: DeviceOption = None,
    watch: Annotated[bool, typer.Option("--watch", help="Check again on every save.")] = False,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the answers in notebooks or Python files."""
    from stridewise.execution.local_runner import TrustedRunner

    if watch and as_json:
        raise StridewiseError("--watch cannot be combined with --json. Use one or the other.")
    with TrustedRunner(device, timeout) as runner:
        if watch:
            _watch_files(files, runner)
        elif not _check_files(files, runner, as_json=as_json):
            raise typer.Exit(EXIT_FAILED)


@app.command()
def progress(
    directory: Annotated[Path, typer.Argument(help="The workspace.")] = Path(),
    device: DeviceOption = None,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how far you have got, and what is next."""
    from stridewise.execution.local_runner import TrustedRunner
    from stridewise.learner.progress import as_text, progress_in
    from stridewise.learner.workspace.folder import Workspace

    workspace = Workspace.open(directory)
    with TrustedRunner(device, timeout) as runner:
        if runner.device != "cpu":
            runner.start()  # This reports a missing device even if there is nothing to check.
        found = progress_in(workspace, runner)
    if as_json:
        results = [_json_row(verdict) for verdict in found.verdicts]
        totals = {"points": found.points, "max_points": found.max_points}
        on_route = found.on_route()
        next_id = on_route.next[1] if on_route.next else None
        reread = [{"chapter": each.name, "section": title} for each, title in found.wrongly_guessed]
        followed = {
            "name": found.plan.route.name,
            "exercises": [verdict.exercise for verdict in on_route.verdicts],
            "skip": list(found.plan.skipped),
        }
        questions = found.question_counts | {"reread": reread}
        more = {"problems": found.problems, "questions": questions, "route": followed}
        shown = ("title", "chapter", "level", "firmness", "right", "wrong")
        topics = [
            {"family": name} | {key: getattr(topic, key) for key in shown}
            for name, topic in found.topics.items()
        ]
        print_json({"results": results, **totals, "next": next_id, **more, "topics": topics})
    else:
        print_styled(as_text(found, workspace, Path.cwd()))
    if found.problems:
        raise typer.Exit(EXIT_FAILED)


@app.command()
def hint(exercise_id: ExerciseId) -> None:
    """Take one more hint."""
    from stridewise.learner.hints import next_hints
    from stridewise.learner.workspace.folder import Workspace
    from stridewise.learner.workspace.journal import Journal

    here = Path.cwd()
    if workspace := Workspace.near(here):
        journal = Journal.of(workspace)
    else:
        # Each command is a new process, so the number of hints taken must be kept in a file.
        name = hashlib.sha256(bytes(here)).hexdigest()[:16]
        journal = Journal(Path(typer.get_app_dir("stridewise"), "hints", f"{name}.json"))
    reveal = f"stridewise solution {exercise_id} --reveal"
    print_styled(next_hints(exercise_id, here, journal, reveal), wrap=True)


@app.command()
def solution(
    exercise_id: ExerciseId,
    reveal: Annotated[
        bool, typer.Option("--reveal", help="Show the solution even if you have not passed.")
    ] = False,
) -> None:
    """Show the solution to an exercise that you have passed."""
    from stridewise.learner.handout import may_reveal
    from stridewise.learner.solutions import how_to_earn, is_earned, solution_of, why_no_solution
    from stridewise.learner.workspace.folder import Workspace

    if reason := why_no_solution(exercise_id, Path.cwd()):
        print_styled(reason, wrap=True)
        raise typer.Exit(EXIT_FAILED)
    found, workspace = solution_of(exercise_id), Workspace.near(Path.cwd())
    reveal = reveal and may_reveal(exercise_id, Path.cwd())
    if not reveal and not is_earned(exercise_id, workspace):
        command = f"stridewise solution {exercise_id} --reveal"
        print_styled(how_to_earn(exercise_id, command, Path.cwd()), wrap=True)
        if workspace is None:
            print_styled(
                "This folder is not in a workspace, so there is no record of what you passed."
            )
        raise typer.Exit(EXIT_FAILED)
    if found.code:
        print_styled(f"{found.code}\n")
    print_styled(found.explanation, wrap=True)


@app.command()
def reset(exercise_id: ExerciseId) -> None:
    """Put one exercise back as it was handed out, and keep a backup."""
    from stridewise.learner.reset import reset_exercise, reset_message

    print_styled(reset_message(exercise_id, reset_exercise(exercise_id, Path.cwd())))


@app.command()
def stubs(
    assignment: Annotated[str, typer.Argument(help="The assignment, such as 02_views or 2.")],
    output: Annotated[
        Path | None,
        typer.Option(help="The file to write. Default: beside the workspace's notebook, or here."),
    ] = None,
) -> None:
    """Write an assignment as a .py file, to solve in an editor."""
    from stridewise.learner.stubs import write_stubs
    from stridewise.learner.workspace.folder import Workspace
    from stridewise.notebooks import chapters

    chosen = chapters.named(assignment)
    if output is None:
        workspace = Workspace.near(Path.cwd())
        output = workspace.script(chosen.name) if workspace else Path(f"{chosen.name}.py")
    write_stubs(chosen, output)
    print_styled(
        f'Wrote {output}\nOpen it in your editor, and run: stridewise check --watch "{output}"'
    )


@app.command()
def doctor(
    device: Annotated[
        str | None,
        typer.Option(help="Also run every solution and known mistake on cpu, cuda or mps."),
    ] = None,
) -> None:
    """Check the installation, and say how to fix each problem."""
    from stridewise.learner.doctor.installation import examine

    failed = False
    for finding in examine(Path.cwd(), device):
        print_styled(f"{'✗' if finding.remedy else '✓'} {finding.topic:11} {finding.found}")
        if finding.remedy:
            print_styled(f"  {finding.remedy}")
            failed = True
    if failed:
        raise typer.Exit(EXIT_FAILED)


def _json_row(verdict: "Verdict") -> dict[str, object]:
    return {key: getattr(verdict, key) for key in ("exercise", "passed", "kind", "message")}


def _check_files(files: list[Path], runner: "TrustedRunner", *, as_json: bool) -> bool:
    """Check the files once. Return whether every exercise passed or is left to the grader."""
    rows, all_accepted = [], True
    for path, wait in zip(files, _begin_checks(files, runner, {}), strict=True):
        checked = wait()
        _record(path, checked, {})
        rows += [_json_row(verdict) | {"file": str(path)} for verdict in checked.verdicts.values()]
        all_accepted &= all(verdict.is_accepted for verdict in checked.verdicts.values())
        if not as_json:
            _show(path, checked, every_failure=True)
    if as_json:
        print_json({"results": rows})
    return all_accepted


def _watch_files(files: list[Path], runner: "TrustedRunner") -> None:
    """Check the files now and after every change, until the learner presses Ctrl+C."""
    from stridewise.learner.file_checks import context_digest

    known: dict[str, Verdict] = {}
    seen, now = None, []
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            # A file may be missing for a moment while an editor saves it.
            with contextlib.suppress(OSError):
                now = [
                    (path.is_file() and path.read_bytes(), context_digest(path, runner))
                    for path in files
                ]
            if now != seen:
                console().clear()
                for path in files:
                    try:
                        (wait,) = _begin_checks([path], runner, known)
                        checked = wait()
                        _record(path, checked, known)
                    except StridewiseError as error:
                        if seen is None:
                            raise
                        print_styled(f"! {error}")
                    else:
                        known |= checked.verdicts
                        _show(path, checked, every_failure=False)
                seen = now
                print_styled("Watching for the next save. Ctrl+C stops.")
            time.sleep(_POLL_SECONDS)


def _begin_checks(
    files: list[Path], runner: "TrustedRunner", known: dict[str, "Verdict"]
) -> list[Callable[[], "Checked"]]:
    """Start checking the files, and return a function for each that waits for its result.

    All files are loaded first, so bad input stops the command before any verdict is printed.
    """
    runner.start()
    from stridewise.learner.answer_files import load
    from stridewise.learner.file_checks import begin_checking

    programs = [(path, load(path)) for path in files]
    return [begin_checking(path, program, runner, known) for path, program in programs]


def _record(path: Path, checked: "Checked", known: dict[str, "Verdict"]) -> None:
    """Write the verdicts that are not in `known` to the journal of the file's workspace."""
    from stridewise.learner.workspace.folder import Workspace
    from stridewise.learner.workspace.journal import Journal

    journal = Journal.of(Workspace.around(path.parent))
    for key, verdict in checked.verdicts.items():
        if key not in known:
            journal.record(verdict)


def _show(path: Path, checked: "Checked", *, every_failure: bool) -> None:
    """Print a file's verdicts.

    Without `every_failure`, each verdict gets one line. The first failure then follows in full, at
    the bottom of the terminal, where the learner is looking.
    """
    from stridewise.checking.verdict import FAULTS, KINDS
    from stridewise.learner.verdict_display import report

    verdicts = list(checked.verdicts.values())
    failures = [verdict for verdict in verdicts if verdict.attempted and not verdict.is_accepted]
    for verdict in verdicts:
        if every_failure and verdict.attempted:
            text = report(verdict, in_terminal=True)
            print_styled(text if verdict.passed else f"\n{text}\n")
        else:
            outcome = (KINDS | FAULTS).get(verdict.kind, "passed")
            print_styled(f"{verdict.symbol} {verdict.exercise}: {outcome}")
    if failures and not every_failure:
        print_styled(f"\n{report(failures[0], in_terminal=True)}")
    for note in checked.notes[:_NOTES_SHOWN]:
        print_styled(f"! {note}")
    if unshown := len(checked.notes[_NOTES_SHOWN:]):
        print_styled(f"! and {unshown} more")
    print_styled(
        f"\n{path}: {sum(verdict.passed for verdict in verdicts)} of {len(verdicts)} passed."
    )
