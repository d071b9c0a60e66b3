import pytest
import torch
from hypothesis import given

from stridewise.layout import Layout, indices, row_major_strides
from tests.layout.strategies import examples, layouts, shapes, tensor_with


@examples(200)
@given(layouts())
def test_the_model_agrees_with_torch(layout):
    tensor = tensor_with(layout)
    assert Layout.of(tensor) == layout
    assert layout.numel == tensor.numel()
    assert layout.is_contiguous == tensor.is_contiguous()
    assert layout.slots() == tensor.flatten().tolist()
    assert layout.slots() == [layout.slot(index) for index in indices(layout.shape)]


@examples(100)
@given(layouts().filter(lambda layout: layout.numel))
def test_extent_is_the_smallest_storage_that_torch_accepts(layout):
    torch.empty(layout.extent).as_strided(*layout)
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.empty(layout.extent - 1).as_strided(*layout)


@examples(50)
@given(shapes)
def test_row_major_strides_are_those_of_a_new_tensor(shape):
    assert row_major_strides(shape) == torch.empty(shape).stride()


@examples(100)
@given(layouts())
def test_a_layout_is_recovered_from_its_slots(layout):
    assert Layout.through(layout.shape, layout.slots()).addresses_like(layout)


@pytest.mark.parametrize(
    ("shape", "slots"), [((3,), [0, 1, 3]), ((2,), [1, 0]), ((2, 2), [0, 1, 2, 4])]
)
def test_irregular_or_descending_slots_have_no_layout(shape, slots):
    assert Layout.through(shape, slots) is None


@pytest.mark.parametrize(
    ("a", "b", "alike"),
    [
        (Layout((3, 1), (4, 1), 1), Layout((3, 1), (4, 4), 1), True),
        (Layout((0, 2), (2, 1), 0), Layout((0, 2), (1, 7), 5), True),
        (Layout((3, 1), (4, 1), 1), Layout((3, 1), (4, 1), 2), False),
        (Layout((2, 2), (2, 1)), Layout((2, 2), (1, 2)), False),
        (Layout((4,), (1,)), Layout((4, 1), (1, 1)), False),
    ],
)
def test_layouts_are_compared_by_address(a, b, alike):
    assert a.addresses_like(b) is alike
