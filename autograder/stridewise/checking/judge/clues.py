"""Finds clues to the cause of a failure that no known mistake explains.

A clue says how the wrong results relate to the right ones. A relation can hold on one small input
by coincidence. So a clue that generalises is given only if it holds on every trial that it speaks
of.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stridewise.checking.define.cases import instances_in
from stridewise.checking.define.exercise import Exercise
from stridewise.checking.define.grid import Grid
from stridewise.checking.define.rules import InPlace, Lazy, View
from stridewise.checking.judge.comparison import RETURNED_NONE, mismatches, wrong_positions
from stridewise.checking.judge.patterns import CHANCE, FEWEST_WITNESSES
from stridewise.checking.judge.plan import Plan
from stridewise.checking.judge.trial import Failure, Trial, index_at, number
from stridewise.formatting import counted
from stridewise.layout import Layout, Shape, indices

# A clue is tested on this many failing trials.
_MOST_WITNESSES = 8
_NOT_A_NUMBER = (
    "The usual sources of a `nan` or an infinity are a division by 0, `log(0)`, a number that is "
    "too large for its dtype, and 0 times `inf`. Note that `exp` can overflow, or underflow to 0."
)
_PROMOTED = (
    "Look for the step that changes the dtype. A new tensor is float32 unless you pass `dtype=`, "
    "and an operation on two dtypes gives the wider one."
)
_ROUNDED = (
    "Converting back does not restore the lost digits. The usual sources of float32 are `float()`, "
    "a new tensor without `dtype=`, and an integer or bool tensor that is divided or combined with "
    "a Python float."
)
_WROTE = (
    "Look for a method that ends in `_`, an operator such as `+=`, or an assignment to an index. "
    "Each writes into a storage. `contiguous()`, `reshape` and `to` may return the argument's own "
    "storage, so their result is not always safe to write into."
)
_RESHAPED = "A method such as `unsqueeze_` or `t_` changes the caller's tensor. Leave out the `_`."
_MOVED = (
    "`set_` and an assignment to `.data` move the caller's tensor to another storage, and leave "
    "the old storage as it was. To change the values, use `copy_`."
)
_CUT_GRAPH = (
    "Look for a step that stops the gradient, such as `detach()`, `.data`, `no_grad()` or "
    "`padding_idx`. If you wrote a `backward` of your own, check its formula."
)


def likely_cause(
    exercise: Exercise,
    plan: Plan,
    trials: Sequence[Trial],
    failures: Mapping[int, Failure],
    shown: int,
) -> str:
    """Return a sentence on how the answer goes wrong on the trial `shown`, or ""."""
    trial, failure = trials[shown], failures[shown]
    if cause := _cause_of_the_kind(exercise, trials, trial, failure):
        return cause
    if failure.kind not in ("values", "shape") or failure.is_rounding or trial.seen.error:
        return ""
    alike = [
        trials[n]
        for n, other in failures.items()
        if (other.kind, other.part) == (failure.kind, failure.part) and not trials[n].seen.error
    ][:_MOST_WITNESSES]
    in_place = bool(exercise.rule(InPlace))
    if in_place and not trial.seen.written:
        return ""
    if len(alike) >= FEWEST_WITNESSES:
        others = [set(_relations(each, failure.part)) for each in alike]
        for relation in _relations(trial, failure.part):
            if all(relation in each for each in others):
                return relation
    if failure.kind == "values" and (edge := _wrong_edge(alike, failure.part)):
        return edge
    result = trial.plain_result
    if isinstance(result, float) and not math.isfinite(result):
        return _NOT_A_NUMBER
    if failure.kind == "shape" or not (pair := _grid_and_values(trial, failure.part)):
        return ""
    grid, values = pair
    wrong = wrong_positions(grid, values)
    # An infinity that belongs elsewhere in the result was only misplaced.
    if any(not math.isfinite(values[at]) and values[at] not in grid.values for at in wrong):
        return _NOT_A_NUMBER
    if not wrong:
        return ""
    if in_place:
        return _misplaced_writes(trial, grid, values)
    if plan.may_name_layouts and (clue := _wrong_layout(exercise, trial, failure.part)):
        return clue
    return _origin(trial, grid, values)


def _cause_of_the_kind(
    exercise: Exercise, trials: Sequence[Trial], trial: Trial, failure: Failure
) -> str:
    """Return the usual cause of this kind of failure, or "" if the kind has too many causes."""
    if failure.headline == RETURNED_NONE:
        if all(each.seen.result is None for each in trials):
            return "Is a `return` missing? If not, the expression after `return` is None."
        return (
            "It returns a value on other inputs. So on this input, either it ends without a "
            "`return`, or the expression after `return` is None."
        )
    if failure.kind == "dtype":
        return _PROMOTED
    if failure.is_rounding and "float32" in failure.headline:
        return _ROUNDED
    if failure.kind == "gradients" and failure.got:
        return _CUT_GRAPH
    if failure.kind == "untouched" and trial.seen.reshaped:
        return _RESHAPED if trial.seen.called.isdisjoint(("data", "set_")) else _MOVED
    if failure.kind == "untouched" and trial.seen.written and not exercise.rule(InPlace):
        return _WROTE
    if failure.kind == "shape" and exercise.rule(InPlace):
        return f"The function has to return all of `{trial.names[0]}`, in its own shape."
    return ""


def _grid_and_values(trial: Trial, part: int) -> tuple[Grid, list[Any]] | None:
    """Return one expected tensor and the answer's values for it, if they can be compared."""
    if not part < len(trial.tensors) == len(trial.expected.grids):
        return None
    grid, tensor = trial.expected.grids[part], trial.tensors[part]
    values = trial.values(tensor) if tensor.layout.shape == grid.shape else []
    return (grid, values) if values and None not in values else None


def _relations(trial: Trial, part: int) -> Iterator[str]:
    """Yield each true statement on how this result relates to the right one, the best first."""
    if not trial.expected.grids:
        if list(instances_in((trial.expected.result, trial.plain_result), float)):
            return  # A relation between the integers alone would not describe such a result.
        wanted = list(instances_in(trial.expected.result, int))
        got = list(instances_in(trial.plain_result, int))
        if len(wanted) == len(got) and not any(isinstance(each, bool) for each in wanted):
            yield from _number_relations(wanted, got, "number")
    elif pair := _grid_and_values(trial, part):
        grid, values = pair
        yield from _order_relations(trial, grid, values)
        if grid.dtype != "bool" and all(map(math.isfinite, [*grid.values, *values])):
            yield from _number_relations(grid.values, values, "element")
            yield from _size_factors(trial, grid.values, values)
    elif part < len(trial.tensors) == len(trial.expected.grids):
        shapes = trial.expected.grids[part].shape, trial.tensors[part].layout.shape
        yield from _shape_relations(*shapes)


def _shape_relations(wanted: Shape, got: Shape) -> Iterator[str]:
    def without_ones(shape: Shape) -> list[int]:
        return [size for size in shape if size != 1]

    if len(wanted) != len(got) and without_ones(wanted) == without_ones(got):
        amount = "few" if len(got) < len(wanted) else "many"
        yield f"The result has too {amount} axes of size 1. Check where you add or drop an axis."
    if len(wanted) == len(got) and without_ones(wanted) == without_ones(got):
        yield "An axis of size 1 is in the wrong place. Check how you add, drop or find that axis."
    if sorted(wanted) == sorted(got):
        yield "The sizes are right, but the axes are in another order."
    if len(wanted) != len(got):
        return
    differing = [axis for axis, size in enumerate(wanted) if size != got[axis]]
    if len(differing) == 1:
        axis = differing[0]
        gap = got[axis] - wanted[axis]
        word = "long" if gap > 0 else "short"
        advice = "Check where that axis starts and ends."
        yield f"Wherever the shape is wrong, axis {axis} is too {word} by {abs(gap)}. {advice}"
        yield f"Wherever the shape is wrong, only axis {axis} is, and it is too {word}. {advice}"


def _number_relations(wanted: list[Any], got: list[Any], noun: str) -> Iterator[str]:
    if not wanted:
        return
    if len(wanted) > 1 and got == wanted[::-1]:
        yield f"The {noun}s are right, but in reverse order."
    pairs = list(zip(wanted, got, strict=True))
    if got != wanted and all(isinstance(a, int) and b == a % 256 for a, b in pairs):
        yield f"The {noun}s wrap around at 256, as a sum does when it overflows in 8 bits."
    gap = got[0] - wanted[0]
    if gap and not mismatches([value + gap for value in wanted], got):
        is_single = noun == "number" and len(wanted) == 1
        subject = "Wherever the result is wrong, it" if is_single else f"Each {noun}"
        yield f"{subject} is too {'large' if gap > 0 else 'small'} by {abs(gap):.4g}."
    factor = _factor(wanted, got)
    if factor == -1:
        yield f"Each {noun} has the wrong sign."
    elif factor:
        yield f"Each {noun} is {factor:.4g} times the right one."


def _factor(wanted: list[Any], got: list[Any]) -> float | None:
    """Return the number by which every wanted value was multiplied, if there is one."""
    largest = max(range(len(wanted)), key=lambda at: abs(wanted[at]))
    factor: float = got[largest] / wanted[largest] if wanted[largest] else 0
    return None if mismatches([value * factor for value in wanted], got) else factor


def _size_factors(trial: Trial, wanted: list[Any], got: list[Any]) -> Iterator[str]:
    if not (factor := _factor(wanted, got)):
        return
    for name, spec in zip(trial.names, trial.case.inputs, strict=True):
        for axis, size in enumerate(spec.shape):
            for word, expected in (("large", size), ("small", 1 / max(size, 1))):
                if not mismatches([expected], [factor]):
                    yield (
                        f"The result is too {word} by a factor of `{name}.shape[{axis}]`, as when "
                        "a sum and a mean are confused."
                    )
    if len(wanted) > 1:  # A single number always differs by some factor.
        yield "The whole result is off by one factor, so check what you multiply or divide by."


def _order_relations(trial: Trial, grid: Grid, values: list[Any]) -> Iterator[str]:
    if trial.case.inputs and values == trial.expected.input_values(0):
        yield f"The result has the elements of `{trial.names[0]}` unchanged, in their old order."
    wanted, layout = grid.values, Layout.row_major(grid.shape)
    everywhere = list(indices(grid.shape))
    for axis, size in enumerate(grid.shape):
        # For each rearrangement, the position on this axis that each position takes its value from.
        moves = {
            "reversed": range(size)[::-1],
            "moved one position forwards": [size - 1, *range(size - 1)],
            "moved one position backwards": [*range(1, size), 0],
        }
        for word, sources in moves.items():
            steps = [(sources[index[axis]] - index[axis]) for index in everywhere]
            moved = [wanted[at + step * layout.strides[axis]] for at, step in enumerate(steps)]
            if not mismatches(moved, values):
                yield f"The values are right, but they are {word} along axis {axis}."
    for first, second in itertools.combinations(range(grid.ndim), 2):
        shape, strides = list(grid.shape), list(layout.strides)
        for listed in (shape, strides):
            listed[first], listed[second] = listed[second], listed[first]
        swapped = [wanted[slot] for slot in Layout(tuple(shape), tuple(strides)).slots()]
        if not mismatches(swapped, values):
            yield f"The values are right, but axes {first} and {second} are in the wrong order."


def _wrong_edge(trials: Sequence[Trial], part: int) -> str:
    """Name an end of an axis, if every wrong element of every trial lies there."""
    pairs = [pair for trial in trials if (pair := _grid_and_values(trial, part))]
    wrong = [
        (grid.shape, {tuple(index_at(grid.shape, at)) for at in wrong_positions(grid, values)})
        for grid, values in pairs
    ]
    if len(wrong) < max(len(trials), FEWEST_WITNESSES):
        return ""
    for axis in range(min(len(shape) for shape, _ in wrong)):
        # On a short axis, the wrong elements often lie at one end by chance.
        chance = math.prod(1 / shape[axis] for shape, _ in wrong)
        for word, end in (("first", 0), ("last", -1)):
            is_there = (
                {index[axis] for index in places} == {end % shape[axis]} for shape, places in wrong
            )
            if chance < CHANCE and all(is_there):
                return f"Only the {word} position of axis {axis} is ever wrong, so check that end."
    return ""


def _misplaced_writes(trial: Trial, grid: Grid, values: list[Any]) -> str:
    """Name an element that was changed by mistake, and one that was skipped."""
    name, before = trial.names[0], trial.expected.input_values(0)
    if len(before) != len(values):
        return ""
    to_change, changed = set(mismatches(before, grid.values)), set(mismatches(before, values))
    touched = mismatches(before, values, exact=True)
    sums = [before[at] + grid.values[at] for at in touched]
    if len(touched) > 1 and not mismatches(sums, [values[at] for at in touched]):
        return f"It adds the new values to the old values of `{name}`, but should replace them."
    sentences = []
    for positions, what in (
        (changed - to_change, "changes {} that should stay as before"),
        (to_change.difference(touched), "skips {} that should change"),
    ):
        if positions:
            first = index_at(grid.shape, min(positions))
            elements = counted(len(positions), "element")
            sentences.append(f"It {what.format(elements)}, starting with `{name}{first}`.")
    return " ".join(sentences) or "It changes the right elements, but not to the right values."


def _wrong_layout(exercise: Exercise, trial: Trial, part: int) -> str:
    """If the answer gave `as_strided` a wrong stride or offset, name that number."""
    tensor = trial.tensors[part]
    is_own_view = tensor.storage_number == 0 and "as_strided" in trial.seen.called
    if not (is_own_view and (exercise.rule(View) or exercise.rule(Lazy))):
        return ""
    if not (wanted := trial.expected.views[part]):
        return ""
    got = tensor.layout
    faults = [
        f"its stride on axis {axis} is {got.strides[axis]} and should be {wanted.strides[axis]}"
        for axis, size in enumerate(wanted.shape)
        if size > 1 and got.strides[axis] != wanted.strides[axis]
    ]
    if got.offset != wanted.offset:
        faults.append(f"its offset is {got.offset} and should be {wanted.offset}")
    if not faults:
        return ""
    name, given = trial.names[0], trial.case.inputs[0].layout
    return (
        f"The result is a view, but {'; '.join(faults)}. Here `{name}` has the strides "
        f"{given.strides} and the offset {given.offset}."
    )


def _origin(trial: Trial, grid: Grid, values: list[Any]) -> str:
    """Say which element of an argument the first wrong value is, and which it should be.

    This applies only if both results consist of one argument's elements, which all differ.
    """
    position, wanted = wrong_positions(grid, values)[0], grid.values
    for input_number, (name, spec) in enumerate(zip(trial.names, trial.case.inputs, strict=True)):
        given = trial.expected.input_values(input_number)
        # A few small integers, such as counts, can all be among the elements by chance.
        is_distinct = len(set(given)) == len(given) and len(wanted) > 1 and spec.dtype == grid.dtype
        if is_distinct and set(given) >= {*wanted, *values}:
            got, right = (index_at(spec.shape, given.index(v[position])) for v in (values, wanted))
            return (
                f"The {number(values[position])} is `{name}{got}`, and the element that belongs "
                f"there is `{name}{right}`."
            )
    return ""
