"""Coding families of chapter 2: views."""

from stridewise.catalog.families.chains import listed, slice_code
from stridewise.catalog.families.formulas import Formula, fitting, linear
from stridewise.catalog.families.working import (
    Reasoned,
    fenced,
    moving_problem,
    order_mistakes,
    other_order,
    permuting,
)
from stridewise.checking import Arguments, Dice, Draw, Family, Problem, View


def _index_formula(dice: Dice, level: int) -> Problem:
    # The letter that runs along each axis of x. "" fixes it, and a letter used twice is a diagonal.
    along = dice.shuffled([["i", "j"], ["i", "j", ""], ["i", "i", "j"]][level - 1])
    have = list(dict.fromkeys(filter(None, along)))
    if level == 3:
        have = ["j", "i"]
    want = other_order(dice, have)
    names = dict(zip(want, "ij", strict=True))
    along, have = [names.get(a, "") for a in along], [names[a] for a in have]
    sizes = "ABC"[: len(along)]
    starts = [dice.integer(1, 3 if level == 1 else 2) for _ in along]
    steps = [dice.integer(1, 3) if letter else 0 for letter in along]
    while max(steps) == 1:
        steps = [dice.integer(1, 3) if letter else 0 for letter in along]
    axes = list(zip(along, sizes, starts, steps, strict=True))
    ends = {
        letter: listed(fitting(size, start, step) for a, size, start, step in axes if a == letter)
        for letter in "ij"
    }
    formula = Formula(
        sizes,
        {letter: f"min([{end}])" for letter, end in ends.items()},
        "ij",
        [linear((step, letter), plus=start) for letter, _, start, step in axes],
    )
    index = [slice_code(start, "", step) if step else start for _, _, start, step in axes]
    readings = [
        f"`{source}` starts at {start} and moves by {step}" if step else f"`{start}` stays put"
        for source, start, step in zip(formula.source, starts, steps, strict=True)
    ]
    lines = [
        Reasoned(
            f"y = x[{listed(index)}]",
            f"Read the formula one axis of `x` at a time: {'; '.join(readings)}. A start and a "
            "step are a slice" + (", and a fixed position is an integer." if level == 2 else "."),
        )
    ]
    if level == 3:
        first, second = (axis for axis, letter in enumerate(along) if letter == have[1])
        lines.append(
            Reasoned(
                f"y = y.diagonal(0, {first}, {second})",
                f"`{have[1]}` moves along axes {first} and {second} at once, which is a diagonal. "
                "It ends with the shorter of the two, and becomes the last axis.",
            )
        )

    def shape(counts: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(
            start + n + (step - 1 if step and n > 1 else 0)
            for n, start, step in zip(counts, starts, steps, strict=True)
        )

    def cases(draw: Draw) -> Arguments:
        yield (draw.tensor(*shape(draw.sizes(len(sizes)))),)
        if draw.once:
            yield (draw.tensor(*shape((8, 7, 6)[: len(sizes)])),)

    least = listed(f"`{size} > {start}`" for _, size, start, _ in axes)
    return moving_problem(
        formula,
        f"{formula.given}, with {least}. Return the view `y` for which\n\n{fenced(str(formula))}"
        "\n\nwhere `i` and `j` run from 0 for as long as the element of `x` exists.",
        [*lines, permuting(have, "ij")],
        example=shape((4, 5) if level == 1 else tuple(2 if step else 1 for step in steps)),
        cases=cases,
        contract=[View()],
        hints=[
            "For each axis of `x`, ask where the formula starts on it and how far one step goes.",
            "Slice first, and then see in which order the axes are left."
            + " A letter that moves along two axes is a `diagonal`." * (level == 3),
        ],
        mistakes=order_mistakes(lines, have, "ij"),
    )


FAMILIES = [
    Family(
        name="index_formula",
        title="The view for an index formula",
        chapter="02_views",
        section="02_views#slicing",
        type="code",
        generate=_index_formula,
    ),
]
