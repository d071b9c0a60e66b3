"""The picture of a failure: the input, what was expected and what came, as plain data."""

from typing import Any

from stridewise.checking.define.exercise import Exercise
from stridewise.checking.define.grid import Grid
from stridewise.checking.define.rules import InPlace, Lazy, View
from stridewise.checking.judge.comparison import wrong_positions
from stridewise.checking.judge.contract import lazy_views
from stridewise.checking.judge.trial import Failure, Trial
from stridewise.checking.observe.observation import MOST_VALUES, SeenTensor
from stridewise.explain.picture.panel import Panel
from stridewise.layout import Layout, indices

# A picture says nothing about these.
_NOT_DRAWN = ("raises", "dtype", "device", "only", "pure", "gradients", "budget")


def panels_for(exercise: Exercise, trial: Trial, failure: Failure) -> list[Panel]:
    if (
        failure.kind in _NOT_DRAWN
        or failure.is_rounding
        or not trial.case.inputs
        or not trial.expected.grids
    ):
        return []
    seen = trial.seen
    if seen.edited or seen.with_grad or (seen.error and failure.kind == "untouched"):
        return []  # No tensor has changed.
    if any(spec.retyped for spec in trial.case.inputs):
        return []  # A storage is drawn with slots of one size.
    spec, name = trial.case.inputs[0], trial.names[0]
    grid = trial.expected.grids[failure.part]
    before = trial.expected.contents[0]
    if exercise.rule(InPlace) or failure.kind == "untouched":
        return _before_and_after(exercise, trial, grid)
    panels = [Panel(name, spec.layout, spec.buffer.dtype, before, 0, len(before))]
    view = _view_due(exercise, trial, failure.part)
    if view:
        panels.append(Panel("expected", view, spec.buffer.dtype, before, 0, len(before)))
    else:
        panels.append(_values_alone("expected", grid))
    if failure.part < len(trial.tensors):
        panels.append(_yours(trial, trial.tensors[failure.part], grid))
    return panels


def _view_due(exercise: Exercise, trial: Trial, part: int) -> Layout | None:
    if lazy := exercise.rule(Lazy):
        return lazy_views(lazy, trial)[part]
    return trial.expected.views[part] if exercise.rule(View) else None


def _values_alone(name: str, grid: Grid) -> Panel:
    return Panel(name, Layout.packed(grid.shape), str(grid.dtype), grid.values, None, 0)


def _marked(grid: Grid, values: list[Any]) -> frozenset[tuple[int, ...]]:
    everywhere = list(indices(grid.shape))
    return frozenset(everywhere[position] for position in wrong_positions(grid, values))


def _yours(trial: Trial, tensor: SeenTensor, grid: Grid) -> Panel:
    layout = tensor.layout
    values = trial.values(tensor) if layout.numel <= MOST_VALUES else []
    by_slot: Any = dict(zip(layout.slots(), values, strict=False)) if values else {}
    if tensor.home >= 0 and tensor.values is None:
        by_slot = trial.contents(tensor.home)
    wrong = _marked(grid, values) if layout.shape == grid.shape else frozenset()
    return Panel("yours", layout, tensor.dtype, by_slot, tensor.home, tensor.storage_size, wrong)


def _before_and_after(exercise: Exercise, trial: Trial, grid: Grid) -> list[Panel]:
    in_place = exercise.rule(InPlace)
    buffer = 0 if in_place or not trial.seen.written else trial.seen.written[0][0]
    name = trial.buffer_name(buffer)
    spec = trial.case.inputs[trial.names.index(name)]
    before, after = trial.expected.contents[buffer], trial.contents(buffer)
    slots, dtype = spec.layout.slots(), spec.buffer.dtype
    due = grid if in_place else Grid(spec.shape, [before[slot] for slot in slots], dtype)
    wrong = _marked(due, [after[slot] for slot in slots])
    return [
        Panel(f"{name} before", spec.layout, dtype, before, None, 0),
        _values_alone("expected", due),
        Panel(f"{name} after", spec.layout, dtype, after, buffer, len(after), wrong),
    ]
