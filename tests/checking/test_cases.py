import pytest
import torch

from stridewise.checking import Input, View
from stridewise.checking.define.cases import Buffer
from stridewise.checking.define.draw import VARIANTS, Draw
from stridewise.checking.judge.plan import _draw_cases, plan_for
from stridewise.checking.judge.verdicts import evaluate
from stridewise.layout import Layout
from tests.checking import samples

IMAGES = samples.exercise(
    "images", samples.same, cases=lambda draw: [(draw.tensor(*draw.sizes(4)),)]
)


def tensors(exercise, seed):
    """Each case's argument, built by the code that a failure message would show."""
    for case in plan_for(exercise, seed).cases:
        if not case.probe:
            names = {"torch": torch, "answer": lambda x: x}
            exec("\n".join(case.code("answer", ["x"])), names)
            assert Layout.of(names["x"]) == case.inputs[0].layout
            yield names["x"]


@pytest.mark.parametrize("seed", range(5))
def test_every_layout_is_there_on_every_seed(seed):
    drawn = list(tensors(IMAGES, seed))
    full = [x for x in drawn if 1 not in x.shape]
    for name, wanted in {
        "contiguous": lambda x: x.is_contiguous() and not x.storage_offset(),
        "offset": lambda x: x.is_contiguous() and x.storage_offset(),
        "stepped": lambda x: x.stride(-1) == 2,
        "permuted": lambda x: x.stride(0) == 1,
        "channels-last": lambda x: x.is_contiguous(memory_format=torch.channels_last),
        "expanded": lambda x: 0 in x.stride(),
        "square": lambda x: len(set(x.shape)) == 1,
        "all different": lambda x: len(set(x.shape)) == 4,
    }.items():
        assert any(map(wanted, full)), name
    assert {x.shape.index(1) for x in drawn if x.shape.count(1) == 1} == {0, 1, 2, 3}
    assert {x.dtype for x in drawn} == {torch.float32, torch.float64, torch.int64}


def test_the_smallest_case_comes_first_and_degenerate_ones_last():
    drawn = list(tensors(samples.IDENTITY, 0))
    telling = [x for x in drawn if x.ndim == 2 and min(x.shape) > 1]
    sizes = [max(x.numel(), x.untyped_storage().nbytes() // x.itemsize) for x in telling]
    assert sizes == sorted(sizes)
    assert all(x is y for x, y in zip(drawn, telling, strict=False))
    assert {(0, 3), ()} <= {tuple(x.shape) for x in drawn}


def test_a_seed_fixes_the_cases_and_another_changes_sizes_and_values():
    def drawn(seed):
        return [case.code("f", ["x"]) for case in _draw_cases(samples.TRANSPOSE, seed, VARIANTS)]

    assert drawn(1) == drawn(1) != drawn(2)
    assert {x.shape for x in tensors(IMAGES, 1)} != {x.shape for x in tensors(IMAGES, 2)}


def test_the_target_of_an_in_place_exercise_never_overlaps_itself():
    for x in tensors(samples.DOUBLE, 0):
        assert len(set(Layout.of(x).slots())) == x.numel()


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("values", "dtype"),
    [([[3, 0], [1, 1]], "int64"), ([True, False], "bool"), ([0.5], "float64"), ([], "int64")],
)
def test_given_values_survive_every_layout(variant, values, dtype):
    given = Draw(variant, 1, "seed").given(values, dtype)
    tensor = eval(given.buffer.code + given.expression)
    assert (tensor.tolist(), tensor.dtype) == (values, getattr(torch, dtype))


def test_an_oracle_sees_the_size_of_each_arguments_storage():
    exercise = samples.exercise(
        "slots", lambda x: x.storage_size, cases=lambda draw: [(draw.tensor(*draw.sizes(2)),)]
    )
    wanted = [expected.result for expected in plan_for(exercise, 0).expected]
    assert wanted == [x.untyped_storage().nbytes() // x.itemsize for x in tensors(exercise, 0)]


@pytest.mark.parametrize(
    ("argument", "change"),
    [
        ({"a": [1]}, lambda options: options["a"].append(2)),
        ({1, 2}, set.pop),
        (([1], 2), lambda pair: pair[0].clear()),
    ],
)
def test_a_changed_container_is_noticed_and_spoils_no_later_check(argument, change):
    exercise = samples.exercise("one", lambda options: 1, cases=lambda draw: [(argument,)])
    before = repr(argument)
    assert evaluate(exercise, lambda options: [change(options), 1][1]).kind == "untouched"
    assert repr(argument) == before
    assert evaluate(exercise, lambda options: 1).passed


def test_an_argument_may_view_its_storage_as_another_dtype():
    def cases(draw):
        yield (
            Input.over(Buffer("torch.arange(5).short()", "int16"), "[:4].view(torch.int32)[1:]"),
        )

    exercise = samples.exercise("retyped", samples.same, View(), cases=cases)
    assert evaluate(exercise, lambda x: x).passed
    assert evaluate(exercise, torch.clone).kind == "view"


@pytest.mark.parametrize("count", [5, 50])
def test_numbers_can_be_scaled_down(count):
    usual, small = (Draw(VARIANTS[0], 0, "seed").numbers(count, over=over) for over in (1, 16))
    assert (small.buffer.template * 16).tolist() == usual.buffer.template.tolist()
