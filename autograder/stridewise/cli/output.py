"""What the commands share: exit statuses, common options and the two ways to print."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console

EXIT_FAILED = 1
EXIT_UNUSABLE = 2

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, cuda or mps. Default: $STRIDEWISE_DEVICE, or cpu.")
]


def console(*, stderr: bool = False) -> "Console":
    """A console that respects NO_COLOR and pipes, and never reads users' text as markup."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))
