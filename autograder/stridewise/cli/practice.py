"""The `practice` command, which asks generated problems in a terminal."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stridewise.cli.common import JsonOption, console, print_json, print_styled
from stridewise.errors import StridewiseError

if TYPE_CHECKING:
    from stridewise.checking import Passage
    from stridewise.learner.practice.problems import Chooser, Turn

app = typer.Typer()

_MOST_PROBLEMS = 10_000
_PRINTED_PROBLEMS = 10
_QUIT = ("q", "quit", "exit")


@app.command()
def practice(
    chapter: Annotated[
        str | None,
        typer.Argument(help="A chapter, such as 02_views or 2. Default: the ones you have begun."),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=_MOST_PROBLEMS,
            help="The number of problems. Default: no limit, or 10 with --json.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(
            help="Ignore your history, so that everyone with this seed gets the same problems."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Answer generated problems, one after another."""
    from stridewise.learner.practice.problems import Chooser, Turn
    from stridewise.learner.workspace.folder import Workspace

    workspace = Workspace.near(Path.cwd())
    chooser = Chooser(workspace, chapter, seed)
    if as_json:
        print_json({"problems": [_json_row(chooser) for _ in range(count or _PRINTED_PROBLEMS)]})
        return
    print_styled("An empty answer skips a problem and explains it. q ends the practice.")
    if workspace is None:
        print_styled("This folder is not in a workspace, so nothing is remembered afterwards.")
    turns: list[Turn] = []
    try:
        while len(turns) != count:
            turns.append(Turn(chooser))
            _ask(turns[-1], len(turns))
    except (EOFError, KeyboardInterrupt):
        pass
    counted = [turn.was_right for turn in turns if turn.was_right is not None]
    print_styled(f"\n{sum(counted)} of {len(counted)} right at the first try.")


def _json_row(chooser: "Chooser") -> dict[str, object]:
    """Draw a problem for --json. The levels rise as for a learner who is always right."""
    from stridewise.checking import Prediction

    family, problem = chooser.next()
    chooser.note(family, is_right=True)
    if isinstance(task := problem.task, Prediction):
        asked = {"code": task.code, "ask": task.ask, "answer": repr(problem.literal)}
    else:
        asked = {"code": problem.stub, "ask": "", "answer": problem.reference}
    made = {"family": family.name, "level": problem.level, "seed": problem.seed}
    return {**made, "type": problem.type, "statement": problem.text, **asked}


def _ask(turn: "Turn", number: int) -> None:
    """Show one problem, read answers until the turn is over, and then explain it."""
    from stridewise.checking import Passage
    from stridewise.learner.verdict_display import report, reread

    problem = turn.problem
    print_styled("")
    _print_passages(
        [Passage(f"**{number}. {turn.heading}**\n\n{problem.statement}", problem.panels)]
    )
    while not turn.is_over:
        typed = _read_function(problem.stub) if problem.type == "code" else _read("> ")
        if not typed.strip():
            turn.give_up()
            break
        try:
            print_styled(f"{report(turn.answer(typed), in_terminal=True, with_advice=False)}\n")
        except StridewiseError as error:
            print_styled(str(error), wrap=True)
    _print_passages(turn.explanation)
    advice = f"{reread(problem.task.section)}." if turn.was_right is False else ""
    print_styled(f"{turn.topic_status} {advice}".strip(), wrap=True)


def _read(prompt: str) -> str:
    typed = input(prompt)
    if typed.strip().lower() in _QUIT:
        raise EOFError
    return typed


def _read_function(stub: str) -> str:
    print_styled(f"Type the body, and end with an empty line.\n{stub.splitlines()[0]}")
    lines = []
    while (line := _read("    ")).strip():
        lines.append(line)
    return "\n".join(lines)


def _print_passages(passages: Iterable["Passage"]) -> None:
    from rich.markdown import Markdown

    from stridewise.explain.picture.picture import Picture

    out = console()
    for markdown, panels in passages:
        if out.is_terminal and out.encoding.startswith("utf"):
            out.print(
                Markdown(markdown, code_theme="ansi_dark"),
                width=min(out.width, 100),
                soft_wrap=False,
            )
        else:
            print_styled(markdown)
        print_styled(f"\n{Picture(panels).text}\n" if panels else "")
