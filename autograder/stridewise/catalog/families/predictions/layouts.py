"""Predictions of a layout: after a chain of views."""

from stridewise.catalog.families import chains
from stridewise.catalog.families.asking import prediction, sevens
from stridewise.checking import Dice, Family, Guess, Problem
from stridewise.layout import row_major_strides


def _layout_after(dice: Dice, level: int) -> Problem:
    operations: list[chains.Operation] = [chains.stepped, chains.permuted]
    if level == 2:
        operations.append(chains.selected)
    if level == 3:
        operations += [chains.cut, chains.diagonal]
    chain = chains.random_chain(dice, 2 if level == 1 else 3, operations)
    shape, strides, offset = chain.layout
    return prediction(
        [chain.start, f"y = {chain.code}"],
        "tuple(y.shape), y.stride(), y.storage_offset()",
        "What are the shape, the strides and the storage offset of `y`? "
        + sevens(len(shape), len(shape), 0),
        answer=(shape, strides, offset),
        steps=chain.worked,
        hints=[
            "Write `x` as (size, stride) pairs and an offset, and apply one operation at a time.",
            "A start adds start × stride to the offset, and a step multiplies the stride. An axis "
            "that moves takes its stride along.",
        ],
        guesses=[
            Guess(
                "row-major",
                (shape, row_major_strides(shape), offset),
                "Those are the strides of a new tensor. A view's come from its parent's.",
            ),
            Guess("no-offset", (shape, strides, 0), "`y` does not begin where `x` does."),
        ],
    )


FAMILIES = [
    Family(
        name="layout_after",
        title="The layout after a chain of views",
        chapter="02_views",
        section="02_views#slicing",
        type="prediction",
        generate=_layout_after,
    ),
]
