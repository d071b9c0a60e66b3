import pytest
import torch

from stridewise import StridewiseError, explain_broadcast


def test_a_column_against_a_vector():
    pred, target = torch.zeros(3, 1), torch.zeros(6)[::2]
    explanation = explain_broadcast(pred, target)
    assert (explanation.shape, explanation.strides) == ((3, 3), ((1, 0), (0, 2)))
    assert repr(explanation).splitlines() == [
        "(3, 1) and (3,) broadcast to (3, 3).",
        "  axis               -2  -1",
        "  pred                3   1",
        "  target                  3",
        "  result              3   3",
        "  strides of pred     1   0",
        "  strides of target   0   2",
        "  pred gets stride 0 on axis -1: each element is read 3 times, not copied.",
        "  target gets stride 0 on axis -2: each element is read 3 times, not copied.",
        "  Careful: (3, 1) with (3,) gives 9 results, not 3, and no error.",
        "  To pair the elements one to one, use pred.squeeze(-1) or target.unsqueeze(-1).",
    ]


def test_a_clash():
    explanation = explain_broadcast((3, 4), (3,))
    assert (explanation.possible, explanation.clashing_axis) == (False, -1)
    assert repr(explanation).splitlines() == [
        "(3, 4) and (3,) do not broadcast: on axis -1 the sizes are 4 and 3, and neither is 1.",
        "  axis  -2  -1",
        "  a      3   4",
        "  b          3",
        "             ^",
        "  Shapes line up on the right. b[..., None] has shape (3, 1), which would fit.",
    ]


@pytest.mark.parametrize(
    ("a", "b", "shape", "warned"),
    [
        ((4,), (4, 1), (4, 4), True),
        ((1, 4, 1), (1, 4), (1, 4, 4), True),
        ((4, 1), (5,), (4, 5), False),
        ((4, 1), (1, 4), (4, 4), False),
        ((1, 1), (1,), (1, 1), False),
        ((0, 1), [0], (0, 0), False),
        ((), (), (), False),
        (torch.Size([2, 3]), 2.5, (2, 3), False),
    ],
)
def test_only_the_likely_mistake_gets_the_remark(a, b, shape, warned):
    explanation = explain_broadcast(a, b)
    assert explanation.shape == shape
    assert ("Careful" in repr(explanation)) is warned


@pytest.mark.parametrize(
    ("a", "message"), [((2, -1), "0 or more"), ((2.5,), "whole numbers"), ("2, 3", "not a tensor")]
)
def test_bad_arguments(a, message):
    with pytest.raises(StridewiseError, match=message):
        explain_broadcast(a, (2,))
