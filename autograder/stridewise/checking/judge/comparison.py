"""The comparisons that every exercise makes: errors, type, shape, dtype, device and values."""

import functools
import math
from array import array
from collections.abc import Sequence
from typing import Any

from stridewise.checking.define.cases import is_float
from stridewise.checking.define.grid import ANY_INT, AnyResult, Grid
from stridewise.checking.judge.trial import (
    Failure,
    Trial,
    call_name,
    contrasted,
    described,
    index_at,
    number,
    on_line,
    ordinal,
    type_in_words,
    why_no_view,
)
from stridewise.checking.observe.device_placement import TRANSFER
from stridewise.checking.observe.observation import SeenTensor, needs_most_of_float32
from stridewise.formatting import counted

# This allows for any order of summation in float32. Wrong answers are still far outside it, because
# the values in a case differ by 1/4 or more.
_TOLERANCE = 1e-4
# Rounding to float32 moves a value by up to 6e-8 of itself. The errors of float64 are far smaller.
_FLOAT64_TOLERANCE = 1e-9
RETURNED_NONE = "the function returned None"


def mismatches(
    wanted: Sequence[Any], got: Sequence[Any], *, exact: bool = False, scale: float = 1.0
) -> list[int]:
    """Return the positions at which two lists of numbers differ. NaN is equal to NaN here.

    `scale` multiplies the absolute tolerance.
    """
    if wanted == got:
        return []
    if len(wanted) != len(got):
        return list(range(len(wanted)))
    close = functools.partial(math.isclose, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE * scale)
    return [
        position
        for position, (a, b) in enumerate(zip(wanted, got, strict=True))
        if a != b and not (a != a and b != b) and (exact or b is None or not close(a, b))
    ]


def wrong_positions(grid: Grid, values: Sequence[Any]) -> list[int]:
    """Return the positions at which `values` differ from the grid. Only floats have a tolerance."""
    return mismatches(grid.values, values, exact="float" not in str(grid.dtype), scale=grid.scale)


def compare(trial: Trial) -> Failure | None:
    """Return the first way in which the answer's outcome differs from the expected one, if any."""
    if trial.seen.error or trial.expected.error:
        return _compare_errors(trial)
    failure = _compare_form(trial.expected.result, trial.seen.result, trial)
    if failure is None and trial.expected.grids:
        pairs = zip(trial.expected.grids, trial.tensors, strict=True)
        for part, (grid, tensor) in enumerate(pairs):
            if failure := _compare_tensor(grid, tensor, trial):
                return about_part(failure, part, trial)
    if failure is None and trial.seen.off_device:
        line, how = trial.seen.off_device
        return Failure("device", f"this would break on a GPU: line {line.number} {how}", line=line)
    return failure


def about_part(failure: Failure, part: int, trial: Trial) -> Failure:
    """Attribute the failure to tensor number `part`, and name it if the result has several."""
    count = len(trial.tensors)
    which = f"for the {ordinal(part)} of the {count} tensors returned, " if count > 1 else ""
    return failure._replace(headline=which + failure.headline, part=part)


def _compare_errors(trial: Trial) -> Failure | None:
    """Compare the outcomes when the answer raised an error, or should have raised one."""
    error, wanted = trial.seen.error, trial.expected.error
    if error and error.is_stub:
        return Failure("not_attempted", "not attempted")
    got = described(trial.seen.result)
    if error:
        when = "in the backward pass: " if error.in_backward else ""
        got = f"{error.types[0]}: {when}{error.message}"
    if wanted is not None and not (error and error.stopped_device):
        name = type(wanted).__name__
        if error is not None and name in error.types:
            return None
        reason = f", because {wanted}" if str(wanted) else ""
        line = error.line if error else None
        return Failure("raises", f"this input should raise {name}{reason}", name, got, line=line)
    assert error is not None
    if error.in_backward:
        return Failure("error", "the call returned, but `backward` then raised an error", got=got)
    kind = "device" if error.is_about_devices else "error"
    where = f"line {error.line.number}" if error.line.number else "the call"
    headline = f"{where} raised {error.types[0]}"
    last = trial.seen.steps[-1] if trial.seen.steps else None
    # If the last call could not make a view and did not copy either, it is the call that raised.
    if last and last.line == error.line and not last.allocated and why_no_view(last):
        headline = f"`{last.name}`{on_line(last.line)} raised, because {why_no_view(last)}"
    elif error.line.text:
        headline += f" in `{error.line.text}`"
    return Failure(kind, headline, described(trial.expected.result), got, line=error.line)


def _compare_form(wanted: Any, got: Any, trial: Trial) -> Failure | None:
    """Compare the structure of the results and their Python values, but not their tensors."""
    failure = _difference(wanted, got, trial, "")
    if failure is None or described(wanted) == described(got):
        return failure  # Two long tuples are described alike. The headline has their difference.
    return failure._replace(expected=described(wanted), got=described(got))


def _difference(wanted: Any, got: Any, trial: Trial, path: str) -> Failure | None:
    """Compare one part of the results. `path` is its index in the result, such as "[0][1]"."""
    subject = f"result{path}" if path else "the result"

    def wrong_type() -> Failure:
        if got is None and not path:
            return Failure("type", RETURNED_NONE)
        return Failure(
            "type", f"{subject} is {type_in_words(got)}, and should be {type_in_words(wanted)}"
        )

    def wrong_value() -> Failure:
        return Failure("values", f"{subject} is {described(got)}, not {described(wanted)}")

    if isinstance(wanted, AnyResult):
        if got is None and not path:
            return wrong_type()
        fault = wanted.fault(got)
        return Failure("values", fault) if fault else None
    if isinstance(wanted, Grid):
        return None if isinstance(got, SeenTensor) else wrong_type()
    if wanted is None:
        return None if got is None else wrong_value()
    if isinstance(wanted, tuple | list):
        if not isinstance(got, tuple):
            could_be_none = got is None and trial.case.pure
            return wrong_value() if could_be_none else wrong_type()
        if len(wanted) != len(got):
            return Failure(
                "values", f"{subject} has {counted(len(got), 'item')}, not {len(wanted)}"
            )
        pairs = enumerate(zip(wanted, got, strict=True))
        differences = (_difference(a, b, trial, f"{path}[{n}]") for n, (a, b) in pairs)
        return next(filter(None, differences), None)
    if isinstance(got, SeenTensor) and got.layout.shape == () and not trial.expected.grids:
        got = next(iter(trial.values(got)), None)
    if isinstance(wanted, float) and isinstance(got, int | float):
        return wrong_value() if mismatches([wanted], [got]) else None
    if not isinstance(got, str if isinstance(wanted, str) else int):
        return wrong_type()
    return None if wanted is ANY_INT or wanted == got else wrong_value()


def _compare_tensor(grid: Grid, tensor: SeenTensor, trial: Trial) -> Failure | None:
    """Compare one tensor of the result with the grid that the oracle returned for it."""
    if tensor.layout.shape != grid.shape:
        wanted, got = f"shape {grid.shape}", f"shape {tensor.layout.shape}"
        return Failure("shape", f"the result has {got}, not {grid.shape}", wanted, got)
    if tensor.dtype != grid.dtype:
        headline = f"the result is {tensor.dtype}, not {grid.dtype}"
        failure = Failure("dtype", headline, str(grid.dtype), tensor.dtype)
        return _blaming_float32(failure, trial) if tensor.dtype == "float32" else failure
    misplaced = Failure(
        "device",
        f"the result is on {tensor.misplaced} wherever the arguments are. {TRANSFER}",
        "a result on the arguments' device",
        f"a result on {tensor.misplaced}",
    )
    if tensor.misplaced == "meta":
        return misplaced
    values = trial.values(tensor)
    if wrong := wrong_positions(grid, values):
        if trial.case.delicate and values == _as_float32(grid.values):
            return rounding_failure(trial, grid, values, wrong[0])
        return _wrong_values(grid, values, wrong)
    if rounded := _rounded_to_float32(grid, values, trial):
        return rounding_failure(trial, grid, values, rounded[0])
    return misplaced if tensor.misplaced else None


def _rounded_to_float32(grid: Grid, values: list[Any], trial: Trial) -> list[int]:
    """Return the positions that show that a float64 result was rounded to float32 on the way.

    A smaller tolerance alone would reject a right answer whenever the oracle uses an approximate
    constant. So there must also be evidence of float32: one of the answer's calls gave rounded
    float32 values, or the result itself consists of such values.
    """
    has_floats = any(map(is_float, trial.case.inputs))
    if not (trial.case.is_wide and has_floats and grid.dtype == "float64") or None in values:
        return []
    saw_rounding = trial.saw_rounding
    if not (saw_rounding or (trial.case.delicate and values == _as_float32(values))):
        return []
    tolerance = _FLOAT64_TOLERANCE
    return [
        position
        for position, (wanted, got) in enumerate(zip(grid.values, values, strict=True))
        if math.isfinite(wanted)
        and not math.isclose(wanted, got, rel_tol=tolerance, abs_tol=tolerance * grid.scale)
        and (saw_rounding or needs_most_of_float32(got))
    ]


def rounding_failure(trial: Trial, grid: Grid, values: list[Any], position: int) -> Failure:
    """Return the failure for values that were rounded. It quotes the value at `position`."""
    subject = f"result{index_at(grid.shape, position)}" if grid.shape else "the result"
    wanted, got = repr(grid.values[position]), repr(values[position])
    saw_rounding = trial.saw_rounding
    is_float32 = None not in values and _as_float32(values) == values
    how = "were rounded to float32" if saw_rounding or is_float32 else "are not exact"
    headline = f"the values {how}: {subject} is {got}, not {wanted}"
    failure = Failure("values", headline, wanted, got, is_rounding=True)
    return _blaming_float32(failure, trial) if saw_rounding or is_float32 else failure


def _blaming_float32(failure: Failure, trial: Trial) -> Failure:
    """Name the first call that gave float32 values. One that rounded them is preferred."""
    culprit = max(trial.seen.narrowings, key=lambda each: each.looks_rounded, default=None)
    if culprit is None:
        return failure
    blamed = f"{call_name(culprit.name)}{on_line(culprit.line)}"
    headline = f"{failure.headline}. The result of {blamed} is float32"
    return failure._replace(headline=headline, line=culprit.line)


def _as_float32(values: list[Any]) -> list[float]:
    return array("f", values).tolist()


def _wrong_values(grid: Grid, values: list[Any], wrong: list[int]) -> Failure:
    wanted = grid.values
    index = index_at(grid.shape, wrong[0])
    headline = f"the value is {number(values[0])}, not {number(wanted[0])}"
    if grid.shape:
        exact = "float" not in str(grid.dtype)
        scrambled = None not in values and not mismatches(
            sorted(wanted), sorted(values), exact=exact
        )
        problem = "in the wrong place" if scrambled else "wrong"
        headline = (
            f"the shape is right, but {len(wrong)} of {counted(len(wanted), 'element')} "
            f"{'is' if len(wrong) == 1 else 'are'} {problem}: result{index} is "
            f"{number(values[wrong[0]])}, not {number(wanted[wrong[0]])}"
        )
    return Failure("values", headline, *contrasted(grid.shape, wanted, values, wrong[0]))
