"""Exercises of chapter 16: a strided array, its kernels, and the memory traffic that they cause."""

import itertools
import math
import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from stridewise.checking import (
    ANY_INT,
    AnyResult,
    Arguments,
    Draw,
    Exercise,
    Fresh,
    Guess,
    Mistake,
    PlainPython,
    Prediction,
    Raises,
)
from stridewise.formatting import counted
from stridewise.layout import Clash, Index, Layout, Shape, Strides, broadcast_shape, indices

ARRAY = "16_kernels#array"
LOOP = "16_kernels#loop"
REDUCTIONS = "16_kernels#reductions"
CACHE = "16_kernels#cache"
TILES = "16_kernels#tiles"
WARPS = "16_kernels#warps"
FUSION = "16_kernels#fusion"
BLOCKS = "16_kernels#blocks"

# A storage, a shape, strides and an offset.
Array = tuple[list[float], Shape, Strides, int]
# The values of a kernel's result in reading order, and its shape.
Computed = tuple[list[float], Shape]


def _array(draw: Draw, shape: Shape, *, transposed: bool = False) -> Array:
    """Return an array in this variant's layout. `transposed` stores its axes in reverse order."""
    direction = -1 if transposed else 1
    tensor = draw.tensor(*shape[::direction])
    size = tensor.buffer.template.numel()
    storage: list[float] = [*draw.random.sample([*range(-size, 0), *range(1, size + 9)], size)]
    return storage, shape, tensor.layout.strides[::direction], tensor.layout.offset


def _any_shape(chance: random.Random, rank: int) -> Shape:
    """Return a shape with so few elements that many cases cost little time."""
    while True:
        shape = tuple(chance.choices((1, 2, 2, 3), k=rank))
        if math.prod(shape) <= 12:
            return shape


def _any_strides(chance: random.Random, shape: Shape) -> Strides:
    """Return strides that are row-major, or dense in another order, or have no pattern."""
    kind = chance.choice(("row-major", "dense", "any", "any"))
    if kind == "any":
        return tuple(chance.choices((0, 0, 1, 1, 2, 5), k=len(shape)))
    order = list(range(len(shape)))
    if kind == "dense":
        chance.shuffle(order)
    dense = Layout.row_major([shape[axis] for axis in order]).strides
    return tuple(dense[order.index(axis)] for axis in range(len(shape)))


def _any_array(chance: random.Random, shape: Shape) -> Array:
    """Return an array whose storage may have no spare slot, and may hold 0 and fractions."""
    strides, offset = _any_strides(chance, shape), chance.choice((0, 0, 2))
    size = max(Layout(shape, strides, offset).slots()) + chance.choice((1, 1, 3))
    return chance.sample([0, 0.5, -1.25, 2.5, *range(-2, size + 2)], size), shape, strides, offset


def _element(array: Array, index: Sequence[int]) -> float:
    storage, shape, strides, offset = array
    return storage[Layout(shape, strides, offset).slot(index)]


def _at_offset_zero(array: Array) -> Array:
    return array[0], array[1], array[2], 0


def _with_last_stride_one(array: Array) -> Array:
    """Return the array as a kernel sees it that assumes a last stride of 1."""
    storage, shape, strides, offset = array
    return storage, shape, (*strides[:-1], 1), offset


def _matvec(matrix: Array, vector: Array) -> list[float]:
    rows, columns = matrix[1]
    return [
        float(sum(_element(matrix, (i, j)) * _element(vector, (j,)) for j in range(columns)))
        for i in range(rows)
    ]


def _matvec_cases(draw: Draw) -> Arguments:
    rows, columns = draw.sizes(2)
    arrays = _array(draw, (rows, columns)), _array(draw, (columns,))
    # With spare slots at the end, the faulty kernel gives wrong numbers, as it would in C, and not
    # an IndexError.
    yield tuple(([*storage, *range(50, 50 + columns)], *layout) for storage, *layout in arrays)
    if draw.once:
        yield ([1, 2, 3, 4], (2, 2), (2, 1), 0), ([9, 0.5, 9, 9, 1.25], (2,), (3,), 1)
        yield ([1, 2, 3, 4], (2, 2), (2, 1), 0), ([9, 5, 7], (2,), (0,), 1)
        square = [1, 2, 3, 4]
        yield (square, (2, 2), (1, 2), 0), (square, (2,), (1,), 2)
        for strides in (0, 0), (1, 1):
            yield ([2, 3, 5], (2, 2), strides, 0), ([7, 4], (2,), (0,), 0)
        chance = random.Random(0)
        for rows, columns in list(itertools.product((1, 2, 3), repeat=2)) * 3:
            matrix, vector = _any_array(chance, (rows, columns)), _any_array(chance, (columns,))
            for array in (matrix, vector):
                last_read = max(Layout(*_with_last_stride_one(array)[1:]).slots())
                array[0].extend(range(50 + len(array[0]), 51 + last_read))
            yield matrix, vector


def _matvec_by_slices(matrix: Array, vector: Array) -> list[float]:
    storage, (rows, columns), (row_stride, stride), offset = matrix
    weights = [_element(vector, (j,)) for j in range(columns)]
    starts = [offset + i * row_stride for i in range(rows)]
    lines = [storage[start : start + columns * stride : stride] for start in starts]
    return [sum(a * b for a, b in zip(line, weights, strict=True)) for line in lines]


strided_matvec = Exercise(
    id="strided_matvec",
    oracle=_matvec,
    cases=_matvec_cases,
    contract=[PlainPython()],
    difficulty="warm-up",
    section=ARRAY,
    hints=[
        "Compare each slot that the kernel computes with the address formula. What is missing?",
        "The kernel adds `j` to a slot in two places. Each assumes a stride of 1.",
        "Multiply `j` by the matrix's second stride in one place, and by the vector's stride in "
        "the other.",
    ],
    mistakes=[
        Mistake(
            "not-repaired",
            "values",
            lambda matrix, vector: _matvec(*map(_with_last_stride_one, (matrix, vector))),
            "The kernel still moves one slot for each column, in the matrix and in the vector.",
        ),
        Mistake(
            "only-the-matrix",
            "values",
            lambda matrix, vector: _matvec(matrix, _with_last_stride_one(vector)),
            "The matrix is read correctly. The vector has a stride too, and it need not be 1.",
        ),
        Mistake(
            "only-the-vector",
            "values",
            lambda matrix, vector: _matvec(_with_last_stride_one(matrix), vector),
            "The vector is read correctly. The matrix's last stride need not be 1 either.",
        ),
        Mistake(
            "slice-with-step-zero",
            "error",
            _matvec_by_slices,
            "An expanded array has a stride of 0, and a slice or a `range` cannot have a step of "
            "0. Compute each slot with the address formula.",
        ),
    ],
)

Key = tuple[int | slice | None, ...]


def _index_layout(layout: tuple[Shape, Strides, int], key: Key) -> tuple[Shape, Strides, int]:
    """List the slots that the key selects, and find the layout that reaches them."""
    source = Layout(*layout)
    if sum(item is not None for item in key) > len(source.shape):
        raise IndexError("the key has more integers and slices than the array has axes")
    positions = [range(size) for size in source.shape]
    chosen: list[Sequence[int]] = []
    sizes: list[int] = []
    for item in key:
        if item is None:
            sizes.append(1)
        elif isinstance(item, slice):
            chosen.append(positions.pop(0)[item])
            sizes.append(len(chosen[-1]))
        elif -len(positions[0]) <= item < len(positions[0]):
            chosen.append([positions.pop(0)[item]])
        else:
            raise IndexError(f"an axis of size {len(positions[0])} has no index {item}")
    shape = (*sizes, *map(len, positions))
    view = Layout.through(shape, [source.slot(at) for at in itertools.product(*chosen, *positions)])
    assert view is not None
    strides = [s if size > 1 else ANY_INT for size, s in zip(shape, view.strides, strict=True)]
    return shape, tuple(strides), view.offset


def _any_key(chance: random.Random, shape: Shape) -> Key:
    """Return a key that may have one item too many, or an integer that is just out of range."""

    def any_slice(size: int) -> slice:
        ends = [None, None, *range(-size - 1, size + 2)]
        while True:
            start, stop = chance.choices(ends, k=2)
            item = slice(start, stop, chance.choice((None, 1, 2, 3)))
            if range(size)[item]:
                return item

    used = chance.choice((*range(1, len(shape) + 2), len(shape), len(shape)))
    key: list[int | slice | None] = [
        any_slice(size) if chance.random() < 0.6 else chance.randint(-size - 1, size)
        for size in (*shape, 3)[:used]
    ]
    for _ in range(chance.choice((0, 0, 1, 3))):
        key.insert(chance.randint(0, len(key)), None)
    return tuple(key)


def _index_layout_cases(draw: Draw) -> Arguments:
    layout = tuple(draw.tensor(*draw.sizes(draw.turn(2, 3, 2, 4, 3), smallest=4)).layout)
    everything = slice(None)
    stepped = slice(-3, None), None, slice(None, 99, draw.turn(1, 2, 3))
    keys = (0,), (-1, slice(None, None, 2)), (everything, -1), (None, 0, None)
    yield layout, draw.turn(*keys, stepped, stepped, stepped)
    if draw.once:
        matrix = (5, 7), (7, 1), 3
        for key in [
            (),
            (2, 4),
            (-5, -7),
            (slice(1, 4), slice(2, 7, 2)),
            (slice(-99, -1), slice(1, -1, 3)),
            (slice(3, 4, 9), 6, None),
            (None, None, 1, slice(4, None)),
            (5,),
            (-6,),
            (everything, 7),
            (None, 1, -8),
            (0, 0, 0),
            (everything, everything, everything),
        ]:
            yield matrix, key
        yield ((9,), (2,), 1), (slice(2, None, 3),)
        for key in [(), (None,), (0,)]:
            yield ((), (), 4), key
        yield ((3, 2), (0, 1), 0), (3,)
        yield ((1, 2), (2, 1), 0), (1,)
        yield ((4, 2), (2, 1), 0), (2, 2)
        yield ((300, 12), (12, 1), 0), (-1, slice(None, None, 12))
        chance = random.Random(0)
        for rank in (1, 2, 2, 3) * 12:
            shape = tuple(chance.choices((1, 2, 3, 5), k=rank))
            yield (shape, _any_strides(chance, shape), chance.randrange(3)), _any_key(chance, shape)


def _indexing(flaw: str) -> Callable[..., Any]:
    """Return an answer to `index_layout` that has this one flaw."""

    def answer(layout: tuple[Shape, Strides, int], key: Key) -> tuple[Shape, Strides, int]:
        if flaw != "unchecked":
            _index_layout(layout, key)
        axes, offset = list(zip(layout[0], layout[1], strict=True)), layout[2]
        kept = []
        for item in key:
            size, stride = (1, 0) if item is None else axes.pop(0)
            if isinstance(item, int):
                offset += (item + size if item < 0 and flaw != "negative" else item) * stride
                continue
            start, stop, step = (item or slice(None)).indices(size)
            count = (stop - start) // step if flaw == "floor" else len(range(start, stop, step))
            offset += 0 if flaw == "start" else start * stride
            kept.append((count, stride if flaw == "step" else stride * step))
        kept += axes
        return tuple(size for size, _ in kept), tuple(stride for _, stride in kept), offset

    return answer


index_layout = Exercise(
    id="index_layout",
    oracle=_index_layout,
    cases=_index_layout_cases,
    contract=[PlainPython(), Raises(IndexError)],
    points=2,
    section=ARRAY,
    hints=[
        "Go through the key, and keep track of the next axis of the array. `None` uses no axis.",
        "An integer moves the offset and removes its axis. A slice moves the offset to its start, "
        "and multiplies the stride by its step.",
        "`range(size)[item]` follows Python's rules for you. An integer gives the position or "
        "raises `IndexError`. A slice gives a range with a `start`, a `step` and a length.",
    ],
    mistakes=[
        Mistake(
            "negative-index",
            "values",
            _indexing("negative"),
            "A negative index counts from the end. Add the size to it before you move the offset.",
        ),
        Mistake(
            "size-rounded-down",
            "values",
            _indexing("floor"),
            "A slice keeps its first element even if a whole step does not fit after it. Round "
            "the size up: `0:5:2` has 3 elements.",
        ),
        Mistake(
            "start-forgotten",
            "values",
            _indexing("start"),
            "A slice that does not start at 0 moves the offset, by its start times the stride.",
        ),
        Mistake(
            "step-forgotten",
            "values",
            _indexing("step"),
            "One step in the result is `step` steps in the array, so the stride is multiplied.",
        ),
        Mistake(
            "bounds-not-checked",
            "raises",
            _indexing("unchecked"),
            "The address formula gives a slot for any index, and that slot may belong to another "
            "row. Check each integer against the size of its axis.",
        ),
    ],
)


def _strided_copy(array: Array, order: Sequence[int]) -> tuple[list[float], Strides]:
    shape = array[1]
    stored = sorted(indices(shape), key=lambda index: [index[axis] for axis in order])
    strides = tuple(
        stored.index(tuple(int(other == axis) for other in range(len(shape))))
        if size > 1
        else ANY_INT
        for axis, size in enumerate(shape)
    )
    return [float(_element(array, index)) for index in stored], strides


def _strided_copy_cases(draw: Draw) -> Arguments:
    order = draw.turn((1, 0), (0, 1), (1, 2, 0), (2, 0, 1), (0, 1, 2), (0, 2, 3, 1), (2, 1, 0))
    yield _array(draw, draw.sizes(len(order))), order
    if draw.once:
        yield ([7, 8, 9], (), (), 2), ()
        yield ([5, 6, 7, 8], (2, 2), (2, 1), 0), (0, 1)
        yield ([5, 6, 7, 8, 9], (2,), (2,), 1), (0,)
        yield ([5, 6, 7, 8], (3, 2), (1, 1), 0), (0, 1)
        # Each storage has as many slots as its array has elements.
        yield ([7], (), (), 0), ()
        yield ([7, 0.5], (2,), (1,), 0), (0,)
        yield ([7, 8], (2,), (0,), 0), (0,)
        yield ([5, 6, 7, 8], (2, 2), (1, 2), 0), (1, 0)
        yield ([*range(16)], (2, 2, 2, 2), (8, 4, 2, 1), 0), (3, 0, 2, 1)
        chance = random.Random(0)
        for rank in (1, 2, 2, 3, 3, 3, 4, 5) * 3:
            array = _any_array(chance, _any_shape(chance, rank))
            yield array, tuple(chance.sample(range(rank), rank))


def _copying(flaw: str) -> Callable[..., Any]:
    """Return an answer to `strided_copy` that has this one flaw."""

    def answer(array: Array, order: Sequence[int]) -> tuple[list[float], Strides]:
        if flaw == "inverse":
            order = [order.index(axis) for axis in range(len(order))]
        storage, _ = _strided_copy(_at_offset_zero(array) if flaw == "offset" else array, order)
        if flaw == "reading order":
            storage, _ = _strided_copy(array, sorted(order))
        strides = Layout.row_major([array[1][axis] for axis in order]).strides
        if flaw == "strides":
            return storage, strides
        return storage, tuple(strides[order.index(axis)] for axis in range(len(order)))

    return answer


def _copy_only_if_needed(array: Array, order: Sequence[int]) -> tuple[list[float], Strides]:
    storage, strides = _copying("")(array, order)
    return array[0] if storage == array[0] else storage, strides


strided_copy = Exercise(
    id="strided_copy",
    oracle=_strided_copy,
    cases=_strided_copy_cases,
    contract=[PlainPython(), Fresh()],
    section=LOOP,
    hints=[
        "Find the new strides first. Which axis gets the stride 1?",
        "Go through `order` from its end, with a running product of the sizes. Store each stride "
        "at the position of its axis.",
        "For every index, apply the address formula twice: with the old strides and offset to "
        "read, and with the new strides to write.",
    ],
    mistakes=[
        Mistake(
            "offset-forgotten",
            "values",
            _copying("offset"),
            "The copy starts at slot 0, but the array that you read starts at its own offset.",
        ),
        Mistake(
            "same-storage",
            "fresh",
            _copy_only_if_needed,
            "`contiguous()` may return its input, but its kernel always fills a new storage.",
        ),
        Mistake(
            "strides-in-stored-order",
            "values",
            _copying("strides"),
            "The storage is right, but the strides are listed in the sequence of `order`. The "
            "shape does not change, so `strides[0]` must be the stride of axis 0.",
        ),
        Mistake(
            "values-in-reading-order",
            "values",
            _copying("reading order"),
            "The values are stored in reading order, which does not agree with the new strides. "
            "Write each element to the slot that the new strides give it.",
        ),
        Mistake(
            "inverse-order",
            "values",
            _copying("inverse"),
            "`order[0]` is the number of the outermost axis. It is not the position of axis 0.",
        ),
    ],
)


def _multiply(a: Array, b: Array) -> Computed:
    shape = broadcast_shape(a[1], b[1])
    if isinstance(shape, Clash):
        raise ValueError(f"the shapes {a[1]} and {b[1]} do not broadcast")

    def element(array: Array, index: Index) -> float:
        own = zip(index[len(index) - len(array[1]) :], array[1], strict=True)
        return _element(array, [i if size > 1 else 0 for i, size in own])

    return [float(element(a, index) * element(b, index)) for index in indices(shape)], shape


def _multiply_cases(draw: Draw) -> Arguments:
    # The result has up to four axes, so larger sizes would make the check slow.
    p, q, r = (min(size, 3) for size in draw.sizes(3))
    first, second = draw.turn(
        ((p, q), (p, q)),
        ((p, q), (q,)),
        ((p, 1), (1, q)),
        ((q,), (p, q)),
        ((p, q, r), (q, 1)),
        ((p, 1, r), (p, q, 1)),
        ((q, 1), (p, 1, r)),
        ((2, 1, q, 1), (p, 1, r)),
    )
    yield _array(draw, first), _array(draw, second, transposed=draw.turn(False, True, True))
    if draw.once:
        number: Array = [9, 0.5], (), (), 1
        yield _array(draw, (2, 3)), number
        yield number, _array(draw, (3,))
        yield number, number
        yield ([2, 3], (2,), (1,), 0), ([5, 7], (1,), (1,), 0)
        for first, second in [((2,), (3,)), ((2, 3), (2,)), ((4, 2), (2, 2)), ((3,), (2, 6))]:
            yield _array(draw, first), _array(draw, second)
        # Only a size of 1 broadcasts. A stride of 0 does not.
        expanded: Array = [4], (2,), (0,), 0
        yield expanded, _array(draw, (3,))
        yield _array(draw, (3,)), expanded
        square = [1, 2, 3, 4]
        yield (square, (2, 2), (2, 1), 0), (square, (2, 2), (1, 2), 0)
        chance = random.Random(0)
        pairs: list[tuple[Shape, Shape]] = [
            ((1, 1), (2,)),
            ((1,), ()),
            ((2, 3), (3, 2)),
            ((2, 1, 2), (3, 1, 1)),
            ((1, 3), (2, 2)),
        ]
        pairs += [(b, a) for a, b in pairs]
        for m, n in list(itertools.product((1, 2, 3), repeat=2)) * 2:
            pairs.append((_any_shape(chance, m), _any_shape(chance, n)))
        for first, second in pairs:
            yield _any_array(chance, first), _any_array(chance, second)


def _multiply_unchecked(a: Array, b: Array) -> Computed:
    rank = max(len(a[1]), len(b[1]))
    shape = tuple(map(max, *((1,) * (rank - len(x[1])) + x[1] for x in (a, b))))

    def element(array: Array, index: Index) -> float:
        own = zip(index[rank - len(array[1]) :], array[1], strict=True)
        return _element(array, [i % size for i, size in own])

    return [element(a, index) * element(b, index) for index in indices(shape)], shape


def _multiply_with_own_strides(a: Array, b: Array) -> Computed:
    """Give a stride of 0 to the missing axes, but not to the axes of size 1."""
    _, shape = _multiply(a, b)

    def element(array: Array, index: Index) -> float:
        return _element(array, index[len(index) - len(array[1]) :])

    return [element(a, index) * element(b, index) for index in indices(shape)], shape


def _as_row_major(array: Array) -> Array:
    storage, shape, _, offset = array
    return storage, shape, Layout.row_major(shape).strides, offset


strided_multiply = Exercise(
    id="strided_multiply",
    oracle=_multiply,
    cases=_multiply_cases,
    contract=[PlainPython(), Raises(ValueError)],
    points=2,
    section=LOOP,
    hints=[
        "Prepare the layouts first, so that the loop itself knows nothing about broadcasting.",
        "Add axes of size 1 on the left until both arrays have as many axes. Then set the stride "
        "of every axis of size 1 to 0.",
        "`itertools.product(*map(range, shape))` gives every index of the result in reading "
        "order. Apply the address formula once for each array.",
    ],
    mistakes=[
        Mistake(
            "offset-forgotten",
            "values",
            lambda a, b: _multiply(_at_offset_zero(a), _at_offset_zero(b)),
            "Each array starts at its own offset, and not at slot 0 of its storage.",
        ),
        Mistake(
            "row-major-assumed",
            "values",
            lambda a, b: _multiply(_as_row_major(a), _as_row_major(b)),
            "Only the result is row-major. Read each input with the strides that it has.",
        ),
        Mistake(
            "stride-of-size-one-kept",
            "values",
            _multiply_with_own_strides,
            "An axis of size 1 may have any stride, and the loop takes several steps along it. "
            "Set that stride to 0, or the kernel reads past the array.",
        ),
        Mistake(
            "shapes-not-checked",
            "raises",
            _multiply_unchecked,
            "Two sizes broadcast only if they are equal or one of them is 1. Taking the larger "
            "size is not enough.",
        ),
    ],
)


def _reduce(
    array: Array, summed: Sequence[int], combine: Callable[[list[float]], float]
) -> Computed:
    shape = array[1]
    kept = [axis for axis in range(len(shape)) if axis not in summed]
    groups: dict[Index, list[float]] = {}
    for index in indices(shape):
        groups.setdefault(tuple(index[axis] for axis in kept), []).append(_element(array, index))
    return [float(combine(group)) for group in groups.values()], tuple(shape[a] for a in kept)


def _sum(array: Array, axes: Sequence[int]) -> Computed:
    return _reduce(array, [axis % len(array[1]) for axis in axes], sum)


def _sum_cases(draw: Draw) -> Arguments:
    shape = draw.sizes(draw.turn(2, 3, 3, 2, 3, 4, 3))
    yield _array(draw, shape), draw.turn((0,), (1,), (-1,), (1, 0), (0, -1), (-2,))
    if draw.once:
        yield ([9, 0.5, 9, 1.25], (2,), (2,), 1), (0,)
        yield ([5, 6, 7, 8], (3, 2), (1, 1), 0), (1,)
        yield ([5, 6, 7, 8], (3, 2), (1, 1), 0), (0, 1)
        yield ([5, 6], (3, 2), (0, 1), 0), (0, 1)
        yield ([0, 0, 3, -3, 1, 0], (3, 2), (2, 1), 0), (1,)
        yield ([5, 6], (2,), (0,), 0), (0,)
        yield ([5], (2, 3), (0, 0), 0), (1,)
        yield ([*range(8)], (1, 2, 2, 2), (8, 2, 4, 1), 0), (0,)
        yield ([*range(16)], (2, 2, 2, 2), (8, 4, 2, 1), 0), (-4, -1)
        # Every set of axes is tried, in any order, and with some of them counted from the end.
        chance = random.Random(0)
        for rank in (1, 2, 2, 3, 3, 4):
            for count in range(1, rank + 1):
                for chosen in itertools.combinations(range(rank), count):
                    axes = [a - chance.choice((0, rank)) for a in chance.sample(chosen, count)]
                    yield _any_array(chance, _any_shape(chance, rank)), tuple(axes)


def _sum_keeping_axes(array: Array, axes: Sequence[int]) -> Computed:
    summed = [axis % len(array[1]) for axis in axes]
    return _sum(array, axes)[0], tuple(1 if a in summed else n for a, n in enumerate(array[1]))


strided_sum = Exercise(
    id="strided_sum",
    oracle=_sum,
    cases=_sum_cases,
    contract=[PlainPython()],
    points=2,
    section=REDUCTIONS,
    hints=[
        "Loop over the indices of the input. To which slot of the output does each one add?",
        "Give the output one stride for each axis of the input: 0 on the summed axes, and "
        "row-major strides on the others.",
        "Start with a list of zeros, and add each element to `values[slot]`. `axis % len(shape)` "
        "turns a negative axis into a positive one.",
    ],
    mistakes=[
        Mistake(
            "assigned",
            "values",
            lambda array, axes: _reduce(array, [a % len(array[1]) for a in axes], lambda g: g[-1]),
            "Each slot holds only the last element that was written to it. Add with `+=`.",
        ),
        Mistake(
            "negative-axes-ignored",
            "values",
            lambda array, axes: _reduce(array, axes, sum),
            "A negative axis counts from the end. `axis in axes` does not find it until you add "
            "the number of axes to it.",
        ),
        Mistake(
            "offset-forgotten",
            "values",
            lambda array, axes: _sum(_at_offset_zero(array), axes),
            "The output starts at slot 0, but the input starts at its own offset.",
        ),
        Mistake(
            "axes-kept",
            "values",
            _sum_keeping_axes,
            "The sums are right. Leave the summed axes out of the shape.",
        ),
    ],
)


def _misses(lines: Iterable[Hashable], capacity: int) -> int:
    """Count the uses of a line that is not among the `capacity` most recently used lines."""
    last_use: dict[Hashable, int] = {}
    misses = 0
    for time, line in enumerate(lines):
        newer = sum(other > last_use.get(line, -1) for other in last_use.values())
        misses += line not in last_use or newer >= capacity
        last_use[line] = time
    return misses


def _lines_of(reads: Sequence[tuple[int, int]], line_bytes: int) -> list[int]:
    per_read = ({(start + n) // line_bytes for n in range(size)} for start, size in reads)
    return [line for lines in per_read for line in sorted(lines)]


def _cache_cases(draw: Draw) -> Arguments:
    line_bytes, capacity = draw.turn(16, 64, 32, 128), draw.turn(2, 3, 1, 4, 8)
    size = draw.turn(4, 1, 8)
    starts = [draw.random.randrange((capacity + 2) * line_bytes // size) * size for _ in range(24)]
    yield [(start, size) for start in starts], line_bytes, capacity
    yield (
        [(start + 1, draw.random.randint(1, 2 * line_bytes)) for start in starts[:6]],
        32,
        capacity,
    )
    if draw.once:
        yield [], 64, 2
        yield [(0, 4), (64, 4), (4, 4), (128, 4), (8, 4)], 64, 2
        yield [(0, 4), (64, 4), (128, 4), (4, 4), (68, 4)], 64, 2
        yield [(0, 4), (64, 4), (4, 4), (68, 4)], 64, 2
        yield [(60, 4), (0, 64)], 64, 1
        yield [(62, 4), (64, 4)], 64, 1
        yield [(8, 200), (64, 4)], 64, 4
        yield [(510, 4), (512, 4)], 64, 1  # A set of the lines 7 and 8 gives the 8 first.
        yield [(0, 4), (24, 4), (44, 8), (5, 1)], 24, 100
        yield [(0, 8), (0, 8)], 4, 1
        yield [(4, 4), (0, 8), (8, 4), (4, 4)], 4, 2  # The lines of one read differ in age too.
        yield [(0, 4), (2**20, 4), (2**20 + 4, 4), (0, 4)], 64, 2
        yield from (([(0, 4 * lines)] * 2, 4, 12) for lines in (12, 13))
        # The reads come from a small pool, so that they repeat and overlap.
        chance = random.Random(0)
        for line_bytes, capacity, _ in itertools.product((1, 3, 4), (1, 2, 3, 5), range(2)):
            pool = [
                (chance.randrange(6 * line_bytes), chance.randint(1, 3 * line_bytes))
                for _ in range(4)
            ]
            yield chance.choices(pool, k=chance.randint(2, 7)), line_bytes, capacity


def _misses_first_in_first_out(reads: Sequence[tuple[int, int]], line_bytes: int, room: int) -> int:
    loaded: list[int] = []
    for line in _lines_of(reads, line_bytes):
        if line not in loaded[-room:]:
            loaded.append(line)
    return len(loaded)


cache_misses = Exercise(
    id="cache_misses",
    oracle=lambda reads, line_bytes, capacity: _misses(_lines_of(reads, line_bytes), capacity),
    cases=_cache_cases,
    contract=[PlainPython()],
    section=CACHE,
    hints=[
        "First turn each read into line numbers. Which byte is the last one that it reads?",
        "Keep the cached lines in a list, from the least to the most recently used. A hit changes "
        "that order too.",
        "For each line: remove it from the list if it is there, and count a miss if not. Append "
        "it. If the list is now too long, remove its first entry.",
    ],
    mistakes=[
        Mistake(
            "hit-not-refreshed",
            "values",
            _misses_first_in_first_out,
            "This cache drops the line that was loaded first. It should drop the line that was "
            "used least recently, so a hit must make its line the newest.",
        ),
        Mistake(
            "never-evicted",
            "values",
            lambda reads, line_bytes, capacity: len(set(_lines_of(reads, line_bytes))),
            "That is the number of different lines. A line that was dropped must be loaded again.",
        ),
        Mistake(
            "first-line-only",
            "values",
            lambda reads, size, capacity: _misses([start // size for start, _ in reads], capacity),
            "A read that crosses the end of a line also uses the next line.",
        ),
        Mistake(
            "one-byte-too-far",
            "values",
            lambda reads, size, capacity: _misses(
                _lines_of([(start, count + 1) for start, count in reads], size), capacity
            ),
            "The last byte of a read is at `address + nbytes - 1`. A read that ends exactly at the "
            "end of a line does not use the next line.",
        ),
    ],
)

_SLOTS_IN_A_LINE = 4


def _are_integers(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(item, int) for item in value)


def _loop_order(shape: Shape, strides: Strides) -> AnyResult:
    needed = len({slot // _SLOTS_IN_A_LINE for slot in Layout(shape, strides).slots()})

    def fault(order: Any) -> str:
        if not _are_integers(order) or sorted(order) != list(range(len(shape))):
            return f"the result should be a tuple with each of the axes 0 to {len(shape) - 1} once"
        visited = Layout(tuple(shape[a] for a in order), tuple(strides[a] for a in order)).slots()
        misses = len(list(itertools.groupby(slot // _SLOTS_IN_A_LINE for slot in visited)))
        if misses > needed:
            return f"the order causes {misses} misses, and the array has only {needed} lines"
        return ""

    return AnyResult(f"any order with {counted(needed, 'miss', 'misses')}", fault)


def _any_view(chance: random.Random, rank: int) -> tuple[Shape, Strides]:
    """Return the layout of a row-major array after it was sliced, expanded and permuted."""
    base = chance.choices((2, 3, 5, 8, 64), k=rank)
    axes = []
    for size, stride in zip(base, Layout.row_major(base).strides, strict=True):
        step = chance.choice((1, 1, 2, 3))
        kept = min(len(range(0, size, step)), chance.choice((1, 2, 3, 5)))
        axes.append((2, 0) if chance.random() < 0.2 else (kept, stride * step))
    chance.shuffle(axes)
    return tuple(size for size, _ in axes), tuple(stride for _, stride in axes)


def _loop_order_cases(draw: Draw) -> Arguments:
    shape, strides, _ = draw.tensor(*draw.sizes(draw.turn(2, 3, 3, 4, 3), smallest=3)).layout
    yield shape, strides
    yield (*shape[1:], shape[0]), (*strides[1:], strides[0])
    if draw.once:
        yield (9,), (2,)
        yield (2, 8), (1, 2)
        yield (3, 1, 6), (0, 6, 1)
        yield (2, 6, 2), (0, 3, 0)
        yield (2, 3, 2, 2, 5), (5, 20, 60, 10, 1)
        yield (1,), (1,)
        yield (2, 2), (1, 256)
        chance = random.Random(0)
        yield from (_any_view(chance, rank) for rank in (2, 3, 3, 4) * 12)


def _axes_by(keys: Sequence[int]) -> list[int]:
    """Return the axes from the one with the largest key to the one with the smallest."""
    return sorted(range(len(keys)), key=lambda axis: -keys[axis])


loop_order = Exercise(
    id="loop_order",
    oracle=_loop_order,
    cases=_loop_order_cases,
    contract=[PlainPython()],
    section=CACHE,
    hints=[
        "This cache forgets a line as soon as the loop leaves it. So the loop must never go back.",
        "The innermost loop takes the most steps. Which axis should it get? Where does an axis "
        "with a stride of 0 belong?",
        "Sort the numbers of the axes by their strides, with the largest stride first.",
    ],
    mistakes=[
        Mistake(
            "reading-order",
            "values",
            lambda shape, strides: tuple(range(len(shape))),
            "Reading order follows the storage only if the strides fall from left to right.",
        ),
        Mistake(
            "innermost-first",
            "values",
            lambda shape, strides: _axes_by([-stride for stride in strides]),
            "The result starts with the outermost loop, which should have the largest stride.",
        ),
        Mistake(
            "longest-innermost",
            "values",
            lambda shape, strides: _axes_by([-size for size in shape]),
            "The sizes do not say which elements are neighbours in memory. The strides do.",
        ),
        Mistake(
            "inverse-order",
            "values",
            lambda shape, strides: [_axes_by(strides).index(axis) for axis in range(len(shape))],
            "The result gives the position of each axis. List the axis of each loop instead.",
        ),
    ],
)


def _tiled_order(rows: int, columns: int, line: int, capacity: int) -> AnyResult:
    everything = set(indices((rows, columns)))

    def lines(order: Iterable[Index]) -> list[Hashable]:
        return [used for i, j in order for used in (("b", j, i // line), ("a", i, j // line))]

    needed = len(set(lines(everything)))
    limit = needed * 5 // 4

    def fault(order: Any) -> str:
        if not isinstance(order, tuple) or not all(_are_integers(p) and len(p) == 2 for p in order):
            return f"the result should be a list of {counted(rows * columns, 'pair')} `(i, j)`"
        if outside := set(order) - everything:
            return f"the order has {min(outside)}, which is outside the matrix"
        if missing := everything - set(order):
            return (
                f"the order leaves out {counted(len(missing), 'element')}, from {min(missing)} on"
            )
        if len(order) > len(everything):
            return f"the order has {next(p for p in order if order.count(p) > 1)} more than once"
        if (misses := _misses(lines(order), capacity)) > limit:
            return f"the order causes {misses} misses, and the two matrices have {needed} lines"
        return ""

    return AnyResult(f"every index once, in any order with at most {limit} misses", fault)


def _tiled_order_cases(draw: Draw) -> Arguments:
    if draw.once:
        yield from [(4, 4, 2, 4), (8, 8, 4, 8), (6, 6, 2, 4), (5, 7, 2, 4), (9, 6, 4, 8)]
        yield from [(1, 1, 2, 4), (1, 30, 4, 8), (30, 1, 8, 16), (3, 3, 8, 16), (10, 11, 4, 64)]
        yield from [(30, 30, 8, 16), (16, 24, 8, 20)]
        # A matrix that is only one tile high or wide still needs the right order.
        for line in (2, 4, 8):
            yield from [(line, 2 * line + 1, line, 2 * line), (2 * line + 1, line, line, 2 * line)]
        yield from [(4, 8, 4, 8), (6, 14, 8, 16), (14, 6, 8, 16)]
        for line in (2, 4, 8):
            rows, columns = (draw.random.randint(2 * line + 1, 2 * line + 9) for _ in range(2))
            yield rows, columns, line, 2 * line + draw.random.randint(0, 1)


def _tiles(rows: int, columns: int, side: int) -> list[Index]:
    return sorted(indices((rows, columns)), key=lambda at: (at[0] // side, at[1] // side))


tiled_order = Exercise(
    id="tiled_order",
    oracle=_tiled_order,
    cases=_tiled_order_cases,
    contract=[PlainPython()],
    points=2,
    difficulty="hard",
    section=TILES,
    hints=[
        "When the kernel loads a line of `b`, which other steps need that line? Do them soon.",
        "A square of `line` by `line` elements uses `line` whole lines of each matrix.",
        "Use four loops. The outer two move from tile to tile in steps of `line`. The inner two "
        "stay inside one tile, and stop at the edge of the matrix.",
    ],
    mistakes=[
        Mistake(
            "row-by-row",
            "values",
            lambda rows, columns, line, capacity: list(indices((rows, columns))),
            "Each step along a row needs another line of `b`. The cache has dropped that line "
            "before the next row needs it again.",
        ),
        Mistake(
            "column-by-column",
            "values",
            lambda rows, columns, line, capacity: [at[::-1] for at in indices((columns, rows))],
            "This order suits `b`, but now each step needs another line of `a`.",
        ),
        Mistake(
            "tile-too-large",
            "values",
            lambda rows, columns, line, capacity: _tiles(rows, columns, capacity),
            "One row of such a tile needs `capacity` lines of `b`, and the lines of `a` need room "
            "too. Use a smaller tile.",
        ),
        Mistake(
            "edges-left-out",
            "values",
            lambda rows, columns, line, _: _tiles(
                rows - rows % line, columns - columns % line, line
            ),
            "The tiles at the right and bottom edges are smaller, but they must be visited too.",
        ),
        Mistake(
            "edges-overrun",
            "values",
            lambda rows, columns, line, _: _tiles(
                rows + -rows % line, columns + -columns % line, line
            ),
            "A tile at an edge must stop where the matrix ends. Limit its loops with `min`.",
        ),
    ],
)

_WARP, _SECTOR = 32, 32


def _sectors(slots: Sequence[int], itemsize: int, warp: int = _WARP) -> int:
    return len({(thread // warp, slot * itemsize // _SECTOR) for thread, slot in enumerate(slots)})


def _warp_sectors(shape: Shape, strides: Strides, offset: int, itemsize: int) -> int:
    return _sectors(Layout(shape, strides, offset).slots(), itemsize)


def _warp_cases(draw: Draw) -> Arguments:
    shape = draw.sizes(draw.turn(2, 3, 2, 4, 2), smallest=draw.turn(6, 3, 9, 2, 12))
    yield *draw.tensor(*shape).layout, draw.turn(4, 2, 8, 1, 4, 8)
    if draw.once:
        yield from [((32,), (1,), 0, 4), ((32,), (1,), 1, 4), ((64,), (0,), 5, 4)]
        yield from [((33,), (1,), 0, 1), ((5,), (16,), 3, 2), ((32, 32), (1, 32), 0, 4)]
        chance = random.Random(0)
        shapes = (1,), (3,), (31,), (40,), (2, 3), (3, 11), (33, 1), (2, 3, 7)
        for shape, itemsize in itertools.product(shapes, (1, 2, 4, 8)):
            strides = tuple(chance.choices((0, 1, 1, 3, 24 // itemsize, 300), k=len(shape)))
            yield shape, strides, chance.choice((0, 1, 13, 31, 301)), itemsize
        # The elements fit into one sector, or just do not.
        yield from (((3,), (1,), offset, 1) for offset in (29, 30, 61, 62))


def _sectors_of_whole_warps(shape: Shape, strides: Strides, offset: int, itemsize: int) -> int:
    slots = Layout(shape, strides, offset).slots()
    return _sectors(slots[: len(slots) - len(slots) % _WARP], itemsize)


warp_sectors = Exercise(
    id="warp_sectors",
    oracle=_warp_sectors,
    cases=_warp_cases,
    contract=[PlainPython()],
    section=WARPS,
    hints=[
        "List the slot of every element in reading order. That is the slot of every thread.",
        "A slot lies in the sector `slot * itemsize // 32`.",
        "Cut the list into pieces of 32, count the different sectors in each piece with a set, "
        "and add the counts.",
    ],
    mistakes=[
        Mistake(
            "shared-between-warps",
            "values",
            lambda shape, strides, offset, itemsize: _sectors(
                Layout(shape, strides, offset).slots(), itemsize, math.prod(shape)
            ),
            "That counts each sector once for the whole array. Each warp makes its own requests.",
        ),
        Mistake(
            "last-warp-dropped",
            "values",
            _sectors_of_whole_warps,
            "The last warp may have fewer than 32 elements to read, and it still requests them.",
        ),
        Mistake(
            "offset-forgotten",
            "values",
            lambda shape, strides, offset, itemsize: _warp_sectors(shape, strides, 0, itemsize),
            "Sectors are counted from the start of the storage. An offset can move a warp's "
            "elements across the border between two sectors.",
        ),
        Mistake(
            "slots-for-bytes",
            "values",
            lambda shape, strides, offset, itemsize: _warp_sectors(shape, strides, offset, 1),
            "A sector has 32 bytes, and not 32 slots. Multiply the slot by `itemsize` first.",
        ),
    ],
)

# A kernel is a list of steps. A step names its result and its operands.
Steps = Sequence[tuple[str, Sequence[str]]]
_PROGRAMS: list[tuple[Steps, tuple[str, ...]]] = [
    ([("t", ("x",)), ("u", ("t", "b")), ("y", ("u",))], ("y",)),
    ([("t", ("x", "x")), ("y", ("t", "x"))], ("y",)),
    ([("m", ("x",)), ("t", ("x", "m")), ("e", ("t",)), ("s", ("e",)), ("y", ("e", "s"))], ("y",)),
    ([("t", ("x", "w")), ("u", ("t",)), ("y", ("u", "x"))], ("t", "y")),
    ([("t", ("x",)), ("u", ("x", "b")), ("z", ()), ("y", ("t", "z"))], ("y", "x")),
]


def _bytes_moved(kernels: Sequence[Steps], sizes: dict[str, int], outputs: Sequence[str]) -> int:
    """Follow one tensor at a time, from the kernel that makes it to the kernels that read it."""
    total = 0
    for name, size in sizes.items():
        others = [steps for steps in kernels if name not in dict(steps)]
        readers = sum(any(name in operands for _, operands in steps) for steps in others)
        is_written = len(others) < len(kernels) and (readers > 0 or name in outputs)
        total += size * (readers + is_written)
    return total


def _any_program(chance: random.Random) -> tuple[list[Steps], dict[str, int], tuple[str, ...]]:
    """Return a program in which sizes repeat, and some results or inputs may not be needed."""
    names = ["x", "bias"][: chance.randint(1, 2)]
    kernels: list[list[tuple[str, tuple[str, ...]]]] = []
    for result in ["t", "t2", "u", "out", "y"][: chance.randint(1, 5)]:
        if not kernels or chance.random() < 0.5:
            kernels.append([])
        kernels[-1].append((result, tuple(chance.choices(names, k=chance.randint(0, 3)))))
        names.append(result)
    sizes = {name: chance.choice((4, 400, 400, 1000)) for name in names}
    return list(kernels), sizes, tuple(chance.sample(names, chance.choice((0, 1, 1, 2))))


def _bytes_moved_cases(draw: Draw) -> Arguments:
    steps, outputs = draw.turn(*_PROGRAMS)
    names = sorted({name for result, operands in steps for name in (result, *operands)})
    amounts = draw.random.sample(range(4, 400, 4), len(names))
    sizes = dict(zip(names, amounts, strict=True))
    for length in (draw.turn(1, 2), draw.turn(3, 5, 5)):
        kernels = [list(steps[start : start + length]) for start in range(0, len(steps), length)]
        yield kernels, sizes, outputs
    if draw.once:
        chance = random.Random(0)
        yield from (_any_program(chance) for _ in range(40))


def _bytes_with_every_result_written(
    kernels: Sequence[Steps], sizes: dict[str, int], outputs: Sequence[str]
) -> int:
    return _bytes_moved(kernels, sizes, list(sizes))


def _bytes_with_repeated_reads(
    kernels: Sequence[Steps], sizes: dict[str, int], outputs: Sequence[str]
) -> int:
    total = _bytes_moved(kernels, sizes, outputs)
    for steps in kernels:
        read = [name for _, operands in steps for name in operands if name not in dict(steps)]
        total += sum(sizes[name] * (read.count(name) - 1) for name in set(read))
    return total


def _bytes_with_only_outputs_written(
    kernels: Sequence[Steps], sizes: dict[str, int], outputs: Sequence[str]
) -> int:
    return sum(_bytes_moved([steps], sizes, outputs) for steps in kernels)


def _bytes_with_inputs_written(
    kernels: Sequence[Steps], sizes: dict[str, int], outputs: Sequence[str]
) -> int:
    inputs = set(outputs) - {name for steps in kernels for name, _ in steps}
    return _bytes_moved(kernels, sizes, outputs) + sum(sizes[name] for name in inputs)


bytes_moved = Exercise(
    id="bytes_moved",
    oracle=_bytes_moved,
    cases=_bytes_moved_cases,
    contract=[PlainPython()],
    points=2,
    section=FUSION,
    hints=[
        "For each kernel, make two sets: the names that it computes, and the names that it uses.",
        "A kernel reads the names that it uses and does not compute.",
        "Collect everything that any kernel reads, and add `outputs`. A kernel writes those of "
        "its results that are in this set.",
    ],
    mistakes=[
        Mistake(
            "every-result-written",
            "values",
            _bytes_with_every_result_written,
            "A result that nothing outside its kernel needs is never written to memory. That is "
            "the purpose of fusion.",
        ),
        Mistake(
            "read-for-each-use",
            "values",
            _bytes_with_repeated_reads,
            "A kernel reads a tensor once, even if it uses that tensor several times.",
        ),
        Mistake(
            "only-outputs-written",
            "values",
            _bytes_with_only_outputs_written,
            "A result reaches a later kernel only through memory, so it must be written too.",
        ),
        Mistake(
            "input-written",
            "values",
            _bytes_with_inputs_written,
            "`outputs` may name an input of the program. No kernel computes it, so none writes it.",
        ),
        Mistake(
            "outputs-not-written",
            "values",
            lambda kernels, sizes, outputs: _bytes_moved(kernels, sizes, ()),
            "The caller needs the tensors in `outputs`, so the kernels must write them.",
        ),
    ],
)


class _MinusInfinity(float):
    """Prints as code that a learner can paste, which `-inf` is not."""

    def __repr__(self) -> str:
        return 'float("-inf")'


_NOTHING_YET = _MinusInfinity("-inf"), 0.0


def _softmax_step(
    largest: float, total: float, block: Sequence[float], mask: Sequence[bool]
) -> tuple[float, float]:
    # The state stands for `total` copies of the score `largest`.
    weighted = [(largest, total)] if total else []
    weighted += [(score, 1.0) for score, counts in zip(block, mask, strict=True) if counts]
    top = max((score for score, _ in weighted), default=-math.inf)
    return float(top), math.fsum(weight * math.exp(score - top) for score, weight in weighted)


def _softmax_cases(draw: Draw) -> Arguments:
    level = draw.turn(0, 0, -990, 990, -20)
    (size,) = draw.sizes(1)
    block = [level + draw.random.randint(-12, 12) / 4 for _ in range(size)]
    mask = [n == 0 or draw.turn(True, n % 2 == 0, n < size - 1) for n in range(size)]
    for state in (_NOTHING_YET, (level - 4.0, 2.5), (level + 4.0, 1.25)):
        yield *state, block, mask
    if draw.once:
        yield 1.0, 1.0, [2.0], [True]
        yield 2.0, 1.5, [2.0, 2.0], [True, True]
        yield 1.0, 2.0, [5.0, 0.0], [False, True]
        yield *_NOTHING_YET, [3.0, 4.0], [False, False]
        yield -3.0, 1.5, [3.0, 4.0], [False, False]
        yield -1000.0, 3.0, [1000.0, -1000.0], [True, True]
        yield 1000.0, 3.0, [-1000.0], [True]
        yield *_NOTHING_YET, [1000.0, -1000.0], [False, True]
        yield -1000.0, 300.0, [-1000.0], [True]
        yield 0.0, 1.0, [n / 10 - 8 for n in range(40)], [n % 7 > 0 for n in range(40)]
        # Scores repeat, and may equal 0 or the old maximum. Every mask of three scores is tried.
        chance = random.Random(0)
        states = _NOTHING_YET, (0.0, 1.0), (-2.0, 1.5), (1.5, 3.0)
        for state, counts in itertools.product(states, itertools.product((True, False), repeat=3)):
            yield *state, chance.choices((-2.0, 0.0, 1.5), k=3), list(counts)


def _stepping(flaw: str) -> Callable[..., Any]:
    """Return an answer to `softmax_step` that has this one flaw."""

    def answer(
        largest: float, total: float, block: Sequence[float], mask: Sequence[bool]
    ) -> tuple[float, float]:
        scores = list(itertools.compress(block, mask))
        if flaw == "zero":
            scores += [0.0] * (len(block) - len(scores))
        top = max([largest, *(block if flaw == "maximum" else scores)])
        if top == -math.inf and flaw != "nan":
            return top, total
        if flaw == "overflow":
            return top, (total * math.exp(largest) + sum(map(math.exp, scores))) * math.exp(-top)
        factor = 1 if flaw == "rescale" else math.exp(largest - top)
        return top, total * factor + sum(math.exp(score - top) for score in scores)

    return answer


softmax_step = Exercise(
    id="softmax_step",
    oracle=_softmax_step,
    cases=_softmax_cases,
    contract=[PlainPython()],
    points=2,
    difficulty="hard",
    section=BLOCKS,
    hints=[
        "First keep only the scores whose mask is `True`. What should happen if none is left?",
        "Every term of `total` has the old maximum subtracted. Which one factor turns "
        "`exp(s - old)` into `exp(s - new)`?",
        "The new total is `total * exp(old - new)`, plus `exp(s - new)` for each score of the "
        "block. Return early if no score counts, because `-inf - -inf` is `nan`.",
    ],
    mistakes=[
        Mistake(
            "not-rescaled",
            "values",
            _stepping("rescale"),
            "The old total was computed with the old maximum. When the maximum grows, multiply "
            "that total by `exp(old - new)`.",
        ),
        Mistake(
            "masked-in-the-maximum",
            "values",
            _stepping("maximum"),
            "A score whose mask is `False` must not count for the maximum either.",
        ),
        Mistake(
            "masked-as-zero",
            "values",
            _stepping("zero"),
            "A score of 0 still counts, because `exp(0)` is 1. Leave the masked scores out.",
        ),
        Mistake(
            "nothing-counts-yet",
            "values",
            _stepping("nan"),
            "While no score has counted, both maxima are `-inf`, and their difference is `nan`. "
            "Return the state unchanged in that case.",
        ),
        Mistake(
            "exp-before-subtracting",
            "error",
            _stepping("overflow"),
            "`exp` overflows above about 709, so never give it an argument above 0. Leave the "
            "masked scores out, and subtract the new maximum from the others and from the old one.",
        ),
    ],
)

predict_thread_slots = Prediction(
    id="predict_thread_slots",
    code="""
        x = torch.arange(24).view(2, 3, 4).permute(2, 0, 1)  # each value is its own slot
        y = x.contiguous()
    """,
    ask="y.view(-1)[1].item(), y.view(-1)[5].item(), y.view(-1)[15].item()",
    section=WARPS,
    hints=[
        "Write down the shape and the strides of `x`.",
        "Turn each position into an index with the *shape* of `x`, from the last axis to the "
        "first. Then apply the address formula with the *strides* of `x`.",
    ],
    mistakes=[
        Guess("same-slots", (1, 5, 15), "Those are the slots that the threads write in `y`."),
        Guess(
            "inverse-permutation",
            (12, 14, 19),
            "`permute(2, 0, 1)` puts the old last axis first, so `x` has the shape (4, 2, 3).",
        ),
    ],
)

predict_sectors = Prediction(
    id="predict_sectors",
    code="""
        x = torch.zeros(64, 64, dtype=torch.float16)
        views = x[0, :32], x[0, 8:40], x[0, ::2], x[:32, 0]
    """,
    ask="""tuple(
        len({(element.data_ptr() - x.data_ptr()) // 32 for element in view}) for view in views
    )""",
    section=WARPS,
    hints=[
        "A float16 takes 2 bytes. How many slots does a sector hold?",
        "For a view with small steps, find the sectors of its first and its last element. What "
        "happens once a step is as long as a sector?",
    ],
    mistakes=[
        Guess("float32", (4, 4, 8, 32), "That is right for float32. A float16 takes 2 bytes."),
        Guess(
            "alignment-ignored",
            (2, 2, 4, 32),
            "The second view starts in the middle of a sector. Where does it end?",
        ),
    ],
)

predict_fused_bytes = Prediction(
    id="predict_fused_bytes",
    code="""
        x = torch.ones(1024)  # 4 KiB
        t = x.neg()
        u = t.exp()
        y = x * u
    """,
    ask="""(
        sum(each.nbytes for each in (x, t, t, u, x, u, y)) // 1024,
        (x.nbytes + y.nbytes) // 1024,
    )""",
    section=FUSION,
    hints=[
        "For each of the three operations, list what it reads and what it writes.",
        "The fused kernel keeps `t` and `u` in registers. How often does it have to read `x`?",
    ],
    mistakes=[
        Guess("writes-only", (12, 4), "Those are the bytes written. The reads count too."),
        Guess("one-input-each", (24, 8), "The last operation reads two tensors."),
        Guess("read-twice", (28, 12), "The fused kernel uses `x` twice, but loads it only once."),
    ],
)

predict_block_padding = Prediction(
    id="predict_block_padding",
    code="""
        scores = torch.tensor([-7, -2, -5, -9, -4, -6])
        blocks = F.pad(scores, (0, 2), value=0).view(2, 4)  # a masked load that fills in 0
    """,
    ask="blocks.sum(1).tolist(), blocks.amax(1).tolist()",
    difficulty="warm-up",
    section=BLOCKS,
    hints=[
        "Write down the two blocks of four values each.",
        "The kernel cannot tell a value that was filled in from a real score.",
    ],
    mistakes=[
        Guess(
            "padding-ignored",
            ([-23, -10], [-2, -4]),
            "That is what the author wanted. But the filled-in values take part in the maximum.",
        ),
    ],
)

EXERCISES = (
    strided_matvec,
    index_layout,
    strided_copy,
    strided_multiply,
    strided_sum,
    cache_misses,
    loop_order,
    tiled_order,
    predict_thread_slots,
    predict_sectors,
    warp_sectors,
    predict_fused_bytes,
    bytes_moved,
    predict_block_padding,
    softmax_step,
)
