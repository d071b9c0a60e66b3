import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stridewise import StridewiseError, explain_view
from tests.layout.strategies import examples, layouts, reshapes, tensor_with

X = torch.zeros(2, 3, 4)


@examples(500)
@given(layouts(), st.data())
def test_the_answer_is_torchs(layout, data):
    shape = list(data.draw(reshapes(layout.numel)))
    for size in data.draw(st.lists(st.sampled_from([-1, -1, -1, -1, 0, 2, -2]), max_size=2)):
        if shape:
            shape[data.draw(st.integers(0, len(shape) - 1))] = size
    x = tensor_with(layout)
    explanation = explain_view(x, shape)
    try:
        view = x.view(shape)
    except RuntimeError:
        assert (explanation.possible, explanation.strides) == (False, None)
    else:
        assert explanation.possible
        assert (explanation.shape, explanation.strides) == (view.shape, view.stride())
    try:
        storage = x.reshape(shape).untyped_storage()
    except RuntimeError:
        assert explanation.shape is None
    else:
        assert explanation.copied_bytes == (storage is not x.untyped_storage()) * storage.nbytes()


def test_a_failure_shows_the_arithmetic_and_the_cost():
    assert repr(explain_view(X.transpose(1, 2), (2, -1))).splitlines() == [
        "view(2, -1) fails: axes 1 and 2 cannot merge.",
        "  from  shape (2, 4, 3), strides (12, 1, 4), offset 0",
        "  Shape (2, 12) runs across both, so one step along axis 1 "
        "must equal a full pass along axis 2.",
        "  But stride[1] is 1, not size[2] × stride[2] = 3 × 4 = 12.",
        "  reshape would copy 24 elements: 96 bytes.",
    ]


def test_a_success_shows_each_merge_and_split():
    assert repr(explain_view(X, 6, 2, 2)).splitlines() == [
        "view(6, 2, 2) works: the same memory, nothing copied.",
        "  from  shape (2, 3, 4), strides (12, 4, 1), offset 0",
        "  to    shape (6, 2, 2), strides (4, 2, 1), offset 0",
        "  Axes 0 and 1 merge: stride[0] = size[1] × stride[1] = 3 × 4 = 12.",
        "  New axes 1 and 2 come from a split: stride[1] = size[2] × stride[2] = 2 × 1 = 2.",
    ]


@pytest.mark.parametrize(
    ("x", "shape", "reason"),
    [
        (X, (5, 5), "holds 25 elements, and the tensor has 24"),
        (X, (5, -1), "24 is not a multiple of 5"),
        (X, (-1, -1), "only one size can be -1"),
        (X, -3, "-3 is not a size"),
        (torch.zeros(0), (0, -1), "could stand for any size"),
        (torch.zeros(2).expand(10**12, 2), -1, "8,000,000,000,000 bytes (7.3 TiB)"),
    ],
)
def test_each_failure_gives_its_reason(x, shape, reason):
    assert reason in repr(explain_view(x, shape))


@pytest.mark.parametrize(
    ("x", "shape", "message"),
    [(X, (2.0, 12), "whole numbers"), (X, "24", "whole numbers"), ((2, 3), 6, "not a tensor")],
)
def test_bad_arguments(x, shape, message):
    with pytest.raises(StridewiseError, match=message):
        explain_view(x, shape)
