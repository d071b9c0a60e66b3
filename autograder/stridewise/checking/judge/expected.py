"""What a right answer does on one case, worked out from the exercise's oracle."""

import functools
from collections.abc import Callable
from typing import Any

from stridewise.checking.define.cases import Case, Input, gradient_weights, instances_in, is_float
from stridewise.checking.define.grid import Grid
from stridewise.checking.define.rules import Budget
from stridewise.layout import Layout

_NUDGE = 1e-5


class Expected:
    def __init__(
        self, oracle: Callable[..., Any], case: Case, raises: tuple[type[Exception], ...]
    ) -> None:
        self._oracle = oracle
        self._case = case
        self.contents: list[list[Any]] = [buffer.template.tolist() for buffer in case.buffers]
        self.result: Any = None
        self.error: Exception | None = None
        try:
            self.result = oracle(*self.arguments())
        except raises as error:
            self.error = error
        self.grids = list(instances_in(self.result, Grid))
        for grid in self.grids:
            grid.dtype = grid.dtype or (case.inputs[0].dtype if case.inputs else "float32")

    def _storage_of(self, spec: Input) -> list[Any]:
        if spec.retyped:
            return spec.slots_of(spec.buffer.template).tolist()
        return self.contents[self._case.buffers.index(spec.buffer)]

    def input_values(self, number: int) -> list[Any]:
        spec = self._case.inputs[number]
        contents = self._storage_of(spec)
        return [contents[slot] for slot in spec.layout.slots()]

    def arguments(self, replaced: dict[int, list[Any]] | None = None) -> tuple[Any, ...]:
        """The oracle's arguments, with other values for the inputs numbered in `replaced`."""
        numbers = iter(range(len(self._case.inputs)))

        def build(spec: Input) -> Grid:
            number = next(numbers)
            values = (replaced or {}).get(number) or self.input_values(number)
            grid = Grid(spec.shape, values, spec.dtype)
            grid.layout, grid.storage = spec.layout, self._case.buffers.index(spec.buffer)
            grid.storage_size = len(self._storage_of(spec))
            return grid

        return self._case.arguments(build, "cpu")

    def cap(self, rule: Budget) -> int:
        return rule.cap(self.result, *self.arguments())

    @functools.cached_property
    def views(self) -> list[Layout | None]:
        """For each result, the view of the first tensor that it could be, if there is one.

        An oracle that only moves elements moves their addresses in the same way.
        """
        # Counted from 1, so that an oracle's padding of 0 is no address.
        addresses = [slot + 1 for slot in self._case.inputs[0].layout.slots()]
        views = []
        for grid in instances_in(self._oracle(*self.arguments({0: addresses})), Grid):
            slots = [int(address) - 1 for address in grid.values]
            views.append(Layout.through(grid.shape, slots) if -1 not in slots else None)
        return views

    @functools.cached_property
    def gradients(self) -> dict[int, list[float]]:
        """For each floating-point input, by central differences through the oracle."""
        return {
            number: [
                (self._loss(number, at, _NUDGE) - self._loss(number, at, -_NUDGE)) / (2 * _NUDGE)
                for at in range(spec.layout.numel)
            ]
            for number, spec in enumerate(self._case.inputs)
            if is_float(spec)
        }

    def _loss(self, number: int, position: int, nudge: float) -> float:
        values = self.input_values(number)
        values[position] += nudge
        total = 0.0
        for grid in instances_in(self._oracle(*self.arguments({number: values})), Grid):
            weights = gradient_weights(len(grid.values))
            total += sum(w * v for w, v in zip(weights, grid.values, strict=True))
        return total
