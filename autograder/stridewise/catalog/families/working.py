"""A solution as lines with their reasons, from which its source and its explanation are made."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from stridewise.catalog.families.chains import listed
from stridewise.catalog.families.formulas import Formula, numbered
from stridewise.checking import (
    Arguments,
    Dice,
    Draw,
    Exercise,
    Grid,
    Mistake,
    Passage,
    Problem,
    pictured,
)
from stridewise.checking.define.problem import definition, function_from
from stridewise.checking.define.rules import Rule
from stridewise.layout import Shape


class Reasoned(NamedTuple):
    """Code of a solution, and why it is there."""

    code: str
    why: str


def body(lines: Sequence[Reasoned], returned: str = "y") -> str:
    return "\n".join([*(line.code for line in lines), f"return {returned}"])


def fenced(code: str) -> str:
    return f"```python\n{code}\n```"


def mistake(
    name: str, kind: str, code: str, explanation: str, parameters: Sequence[str] = ("x",)
) -> Mistake:
    return Mistake(name, kind, function_from(definition("answer", parameters, code)), explanation)


def counting(shape: Shape) -> torch.Tensor:
    return torch.arange(math.prod(shape), device="cpu").view(shape)


def worked(lines: Sequence[Reasoned], **arguments: Any) -> Iterator[Passage]:
    """Runs the lines on an example. Each shows what it gave a name to, or else the changed `x`."""
    names = {"torch": torch, "F": torch.nn.functional, **arguments}
    for line in lines:
        exec(line.code, names)
        name = line.code.splitlines()[-1].partition(" = ")[0]
        name = name if name in names else "x"
        text = f"{line.why}\n\n{fenced(line.code)}"
        if isinstance(value := names[name], torch.Tensor):
            yield Passage(text, pictured(**{name: value}))
        else:
            yield Passage(f"{text}\n\nIn the example, `{name}` is `{value}`.")


def other_order(dice: Dice, letters: Sequence[str]) -> list[str]:
    """Any order but the one given."""
    while (order := dice.shuffled(letters)) == list(letters):
        pass
    return order


def permuting(have: Sequence[str], want: Sequence[str], of: str = "y") -> Reasoned:
    order = [have.index(letter) for letter in want]
    return Reasoned(
        f"y = {of}.permute({listed(order)})",
        f"The axes stand in the order `{listed(have)}`, and are needed as `{listed(want)}`. "
        "`permute` takes, for each new axis, the place where it stands now.",
    )


def order_mistakes(
    lines: Sequence[Reasoned], have: Sequence[str], want: Sequence[str], of: str = "y"
) -> list[Mistake]:
    """For a solution that is `lines` and then `permuting(have, want, of)`."""
    right, inverse = permuting(have, want, of), permuting(want, have, of)
    regrouped = mistake(
        "regrouped",
        "values",
        body(lines, f"{of}.reshape({right.code.removeprefix('y = ')}.shape)"),
        "The elements are in their old reading order, under a new shape. `view` and `reshape` "
        "never move an axis.",
    )
    inverted = mistake(
        "inverse-order",
        "shape",
        body([*lines, inverse]),
        "The axes are in the inverse order. `permute` takes where each new axis comes from, not "
        "where each old one goes.",
    )
    return [regrouped] if inverse.code == right.code else [regrouped, inverted]


def moving_problem(
    formula: Formula,
    question: str,
    lines: Sequence[Reasoned],
    *,
    example: Shape,
    cases: Callable[[Draw], Arguments],
    contract: Sequence[Rule],
    hints: Sequence[str],
    mistakes: Sequence[Mistake] = (),
    oracle: Callable[[Grid], Grid] | None = None,
) -> Problem:
    """A function of `x` alone. Its picture, and its explanation, use an `x` of shape `example`."""
    oracle = oracle or formula.moved
    x = numbered(example)
    return Problem(
        task=Exercise(
            id="", oracle=oracle, cases=cases, contract=contract, hints=hints, mistakes=mistakes
        ),
        question=f"{question} It has to work for any sizes and any layout. The picture shows one "
        "example.",
        panels=pictured(x=x, y=oracle(x)),
        solution=body(lines),
        explain=lambda: worked(lines, x=counting(example)),
    )
