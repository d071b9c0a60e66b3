"""Small exercises, one for each contract, so that these tests do not depend on the catalog."""

from stridewise.checking import (
    ANY_INT,
    Budget,
    Compact,
    Exercise,
    Fresh,
    Gradients,
    Grid,
    InPlace,
    Lazy,
    Only,
    Packed,
    Pure,
    Raises,
    View,
    Without,
)


def matrices(draw):
    yield (draw.tensor(*draw.sizes(2)),)


def matrices_and_edges(draw):
    yield from matrices(draw)
    if draw.once:
        yield (draw.tensor(0, 3),)
        yield (draw.tensor(),)


def float_matrices(draw):
    yield (draw.numbers(*draw.sizes(2)),)


def exercise(name, oracle, *contract, cases=matrices):
    return Exercise(id=name, oracle=oracle, cases=cases, contract=contract)


def same(x):
    return Grid.of(x.shape, lambda *index: x[index])


def transposed(x):
    return Grid.of(x.shape[::-1], lambda i, j: x[j, i])


def row_sums(x):
    return Grid.of(x.shape[:1], lambda i: sum(x[i, j] for j in range(x.shape[1])))


def plus_column_number(x):
    return Grid.of(x.shape, lambda i, j: x[i, j] + j)


def tall_only(x):
    if x.shape[0] < x.shape[1]:
        raise ValueError("it is wider than tall")
    return same(x)


def packed_strides(shape):
    return (ANY_INT if shape[0] == 1 else shape[1], ANY_INT if shape[1] == 1 else 1)


IDENTITY = exercise("identity", same, View(), cases=matrices_and_edges)
TRANSPOSE = exercise("transpose", transposed, View())
FIRST_COLUMN = exercise("first", lambda x: Grid.of([x.shape[0], 1], lambda i, _: x[i, 0]), View())
CORNER = exercise("corner", lambda x: Grid.of([], lambda: x[0, 0]), View())
FLATTEN = exercise("flatten", lambda x: Grid([len(x.values)], x.values), Lazy())
PACK = exercise("pack", same, Packed(), Lazy(packed=True))
COPY = exercise("copy", same, Fresh(), Packed(), Compact(), cases=matrices_and_edges)
TWICE = exercise("twice", lambda x: Grid.of([2, *x.shape], lambda _, i, j: x[i, j]), Fresh())
DOUBLE = exercise("double", lambda x: Grid(x.shape, [2 * v for v in x.values]), InPlace())
ROW_SUMS = exercise("row_sums", row_sums, cases=float_matrices)
LEAN_SUMS = exercise(
    "lean", row_sums, Budget(lambda result, x: result.nbytes, "the result"), cases=float_matrices
)
SUMS_BY_HAND = exercise("by_hand", row_sums, Without("sum"), cases=float_matrices)
RAMP = exercise("ramp", plus_column_number, cases=float_matrices)
SQUARE = exercise(
    "square", lambda x: Grid(x.shape, [v * v for v in x.values]), Gradients(), cases=float_matrices
)
STRIDED = exercise("strided", transposed, View(), Only("as_strided"))
TALL = exercise("tall", tall_only, Raises(ValueError))
STRIDES = exercise("strides", packed_strides, Pure(), cases=lambda draw: [(draw.sizes(2),)])
COUNT = exercise(
    "count",
    lambda n, device: Grid([n], range(n), "int64"),
    cases=lambda draw: [(*draw.sizes(1), draw.device)],
)
