"""Exercises of chapter 13: dtypes and formats."""

import itertools
import math
import random
import struct
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from stridewise.catalog import synonyms
from stridewise.catalog.inputs import computed
from stridewise.catalog.matrices import with_several_ones
from stridewise.checking import (
    Arguments,
    Budget,
    ChannelsLast,
    Draw,
    Exact,
    Exercise,
    Grid,
    Guess,
    InPlace,
    Input,
    LoopsAllowed,
    Mistake,
    Peak,
    PlainPython,
    Prediction,
)
from stridewise.checking.define.cases import Buffer
from stridewise.checking.define.draw import LONG_AXIS
from stridewise.layout import Shape, indices

PROMOTION = "13_dtypes_and_formats#promotion"
HIDDEN = "13_dtypes_and_formats#hidden-copies"
HALF = "13_dtypes_and_formats#half-precision"
AUTOCAST = "13_dtypes_and_formats#autocast"
BYTES = "13_dtypes_and_formats#bytes"
BITS = "13_dtypes_and_formats#bits"
FORMAT = "13_dtypes_and_formats#channels-last"

_ANY_BYTE = "{} * 89 % 256"
_ANY_NIBBLE = "{} ** 3 % 101 % 16 - 8"
_MASK = "{} ** 3 % 101 < 60"
_TO_CHANNELS_LAST = ".permute(0, 3, 1, 2)"


def _brighten(img: Grid, amount: int) -> Grid:
    return Grid(img.shape, [min(max(value + amount, 0), 255) for value in img.values])


def _brighten_cases(draw: Draw) -> Arguments:
    yield computed(draw, draw.sizes(2), "uint8", _ANY_BYTE), draw.turn(100, -100, 30, 200, -7)
    if draw.once:
        ends = draw.given([[0, 1, 127], [128, 254, 255]], "uint8")
        amounts = 0, 1, 127, 128, 129, 254, 255
        yield from ((ends, sign * amount) for amount in amounts for sign in (1, -1))
        every_byte = computed(draw, (16, 16), "uint8", _ANY_BYTE)
        yield from ((every_byte, amount) for amount in (-201, -3, 0, 3, 77))


brighten = Exercise(
    id="brighten",
    oracle=_brighten,
    cases=_brighten_cases,
    difficulty="warm-up",
    section=PROMOTION,
    hints=[
        "What is the dtype of `img + amount`? What is 200 + 100 in that dtype?",
        "The sum overflows before `clamp` sees it. Which dtype can hold the sum?",
        "Convert to `torch.int16`, add, clamp, and convert back. Or clamp the pixels first, so "
        "that adding `amount` cannot overflow.",
    ],
    mistakes=[
        Mistake(
            "wrapped-before-the-clamp",
            "values",
            lambda img, amount: (img + amount).clamp(0, 255),
            "Neither a Python integer nor a 0-dim one widens a uint8 tensor, so the sum overflows "
            "and wraps around at 256.",
        ),
        Mistake(
            "left-wide",
            "dtype",
            lambda img, amount: (img.short() + amount).clamp(0, 255),
            "The wider dtype is for the sum alone. Convert back once the values fit.",
        ),
        Mistake(
            "only-one-end",
            "values",
            lambda img, amount: (img.short() + amount).clamp(max=255).byte(),
            "`amount` may be negative, and a pixel below 0 wraps around to a bright value.",
        ),
    ],
)

# An operand is its dtype's name, and "tensor", "0-dim" or "number".
Operand = tuple[str, str]
_DTYPES = ("bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64")
_NUMBERS = {"bool": True, "int64": 1, "float32": 1.0}


def _sum_dtype(a: Operand, b: Operand) -> str:
    def example(name: str, form: str) -> Tensor:
        # To torch a number is below a 0-dim tensor, as that is below a tensor with axes.
        has_axes = form == "tensor" or (form == "0-dim" and "number" in (a[1], b[1]))
        return torch.empty([1] * has_axes, dtype=getattr(torch, name), device="cpu")

    return str(torch.result_type(example(*a), example(*b))).removeprefix("torch.")


def _sum_dtype_cases(draw: Draw) -> Arguments:
    if not draw.once:
        return
    # Every pair of operands is tried, but most pairs in only one of their two orders.
    tensors = list(itertools.product(_DTYPES, ("tensor", "0-dim")))
    numbers = [(name, "number") for name in _NUMBERS]
    source = random.Random(0)
    for pair in (
        *itertools.combinations_with_replacement(tensors, 2),
        *itertools.product(tensors, numbers),
    ):
        yield tuple(source.sample(pair, 2))
    # The pairs whose sum has a third dtype, and the numbers that are wider than the other operand.
    for form in ("tensor", "0-dim"):
        for a, b in (("uint8", "int8"), ("float16", "bfloat16")):
            yield from itertools.permutations([(a, form), (b, form)])
        for a, b in (("int8", "int64"), ("float16", "float32")):
            yield from itertools.permutations([(a, form), (b, "number")])


def _promoting(
    *,
    forms: Sequence[int] = (0, 1, 2),
    kinds_first: bool = True,
    holds_both: bool = True,
) -> Callable[[Operand, Operand], str]:
    """Without torch, as an answer has to be: one that is pure is never like one that is not."""
    thirds = {("int8", "uint8"): "int16", ("bfloat16", "float16"): "float32"} if holds_both else {}

    def rank(operand: Operand) -> tuple[int, int]:
        kind = 2 if "float" in operand[0] else int("int" in operand[0])
        form = forms[("number", "0-dim", "tensor").index(operand[1])]
        return (kind, form) if kinds_first else (form, kind)

    def answer(a: Operand, b: Operand) -> str:
        if rank(a) != rank(b):
            return max(a, b, key=rank)[0]
        names = a[0], b[0]
        return thirds.get((min(names), max(names)), max(names, key=_DTYPES.index))

    return answer


sum_dtype = Exercise(
    id="sum_dtype",
    oracle=_sum_dtype,
    cases=_sum_dtype_cases,
    contract=[PlainPython()],
    points=2,
    section=PROMOTION,
    hints=[
        "Give each operand two ranks: one for its category (bool, integer, float) and one for its "
        "form (number, 0-dim, tensor). Which is compared first?",
        "The higher category always wins. Within one category, the higher form wins, even if its "
        "dtype is narrower.",
        "If the category and the form are both equal, the wider dtype wins. In two pairs, the "
        "dtypes are equally wide and neither can represent the other: uint8 with int8, and "
        "float16 with bfloat16.",
    ],
    mistakes=[
        Mistake(
            "form-ignored",
            "values",
            _promoting(forms=(0, 0, 0)),
            "Within one category, a number or a 0-dim tensor does not widen an operand of a "
            "higher form.",
        ),
        Mistake(
            "kind-ignored",
            "values",
            _promoting(kinds_first=False),
            "A number or a 0-dim tensor does decide the result if its category is higher.",
        ),
        Mistake(
            "two-forms",
            "values",
            _promoting(forms=(0, 0, 1)),
            "There are three forms. A Python number ranks below a 0-dim tensor too.",
        ),
        Mistake(
            "always-one-of-the-two",
            "values",
            _promoting(holds_both=False),
            "Neither of these dtypes holds every value of the other, so the result has a third "
            "dtype.",
        ),
    ],
)


def _mask_overlap(a: Grid, b: Grid) -> tuple[int, int]:
    pairs = list(zip(a.values, b.values, strict=True))
    return sum(map(all, pairs)), sum(map(any, pairs))


def _two_masks(draw: Draw, shape: Shape) -> tuple[Input, Input]:
    return computed(draw, shape, "bool", _MASK), computed(draw, shape, "bool", "{} % 7 < 4")


def _mask_overlap_cases(draw: Draw) -> Arguments:
    yield _two_masks(draw, draw.sizes(draw.turn(2, 3, 2)))
    if draw.once:
        # Each axis alone has more than uint8 can count, and one has more than int16 can.
        for shape in ((2, 301), (301, 2), (1, 33_001)):
            yield (computed(draw, shape, "bool", "{} > 0"),) * 2
        yield from (_two_masks(draw, shape) for shape in ((7,), (0,), (0, 3), (3, 0)))
        yield _two_masks(draw, (2, 1, 3, 2, 2))
        empty, full = (draw.given([[value] * 3] * 2, "bool") for value in (False, True))
        yield from ((empty, empty), (empty, full), (full, empty))
        # The masks read the same storage in different orders.
        mask = computed(draw, (3, 3), "bool", "{} % 9 % 4 < 2")
        yield mask, mask.then(".t()")


mask_overlap = Exercise(
    id="mask_overlap",
    oracle=_mask_overlap,
    cases=_mask_overlap_cases,
    contract=[
        Peak(250_000, "two masks of `(250, 250)`", lambda draw: _two_masks(draw, (250, 250))),
        LoopsAllowed(),
    ],
    difficulty="warm-up",
    section=HIDDEN,
    hints=[
        "Put `(a & b).sum()` in `measure`. Which dtype does it add in?",
        "`sum` converts its whole input first, and a narrow `dtype=` overflows. How can you "
        "convert only a part of the mask at a time?",
        "Flatten the mask, split it with `chunk(8)`, and add the sums of the pieces. "
        "`count_nonzero()` also passes, but it saves memory only on the CPU.",
    ],
    mistakes=[
        Mistake(
            "summed",
            "peak",
            lambda a, b: ((a & b).sum(), (a | b).sum()),
            "`sum` first converts the whole mask to int64, at 8 bytes for each element. It does "
            "so on the CPU and on CUDA.",
        ),
        Mistake(
            "counted-in-a-narrow-dtype",
            "values",
            lambda a, b: ((a & b).sum(dtype=torch.uint8), (a | b).sum(dtype=torch.uint8)),
            "A count in uint8 wraps around at 256.",
        ),
        Mistake(
            "counted-in-int16",
            "values",
            lambda a, b: ((a & b).sum(dtype=torch.int16), (a | b).sum(dtype=torch.int16)),
            "A count in int16 wraps around after 32,767.",
        ),
        Mistake(
            "listed",
            "peak",
            lambda a, b: (len((a & b).nonzero()), len((a | b).nonzero())),
            "`nonzero` writes an int64 index for each axis of each true element.",
        ),
    ],
)


def _prune(weight: Grid, keep: Grid) -> Grid:
    return Grid.of(weight.shape, lambda i, j: weight[i, j] if keep[i, j] else 0)


def _prune_cases(draw: Draw) -> Arguments:
    shape = draw.sizes(2)
    yield draw.numbers(*shape), computed(draw, shape, "bool", "{} % 7 % 3 > 0")
    if draw.once:
        keep = draw.given([[False, True, False], [False, True, True]], "bool")
        yield from ((draw.numbers(2, 3, dtype=dtype), keep) for dtype in ("bfloat16", "float16"))
        yield draw.given([[1000.0, -1000.0, 0.0], [0.001, 0.001, 0.0]], "float32"), keep
        for value in (False, True):
            yield draw.numbers(3, 2).then(".t()"), draw.given([[value] * 3] * 2, "bool")
        yield draw.numbers(2, 3), draw.given([True, False, True], "bool").then(".expand(2, 3)")
        for shape in ((LONG_AXIS, 1), (1, LONG_AXIS)):
            yield draw.numbers(*shape), computed(draw, shape, "bool", "{} % 3 > 0")


prune_ = Exercise(
    id="prune_",
    oracle=_prune,
    cases=_prune_cases,
    contract=[
        InPlace(),
        Exact(),
        Peak(
            160_000,
            "a float32 `weight` of `(250, 250)`",
            lambda draw: (draw.numbers(250, 250), computed(draw, (250, 250), "bool", _MASK)),
        ),
    ],
    points=2,
    section=HIDDEN,
    hints=[
        "On the CPU, the kernel of `mul_` needs two operands of the same dtype. What happens to "
        "`keep` first?",
        "Some operations take a bool mask without converting it. Which of them works in place?",
        "`masked_fill_` fills where its mask is true, so give it the opposite of `keep`.",
    ],
    mistakes=[
        Mistake(
            "multiplied",
            "peak",
            lambda weight, keep: weight.mul_(keep),
            "On the CPU, a product first converts the mask to the dtype of `weight`, in full.",
        ),
        Mistake(
            "selected-then-copied",
            "peak",
            lambda weight, keep: weight.copy_(weight.where(keep, 0)),
            "`where` converts nothing, but its result is a second tensor as large as `weight`.",
        ),
        Mistake(
            "compared-with-an-integer",
            "peak",
            lambda weight, keep: weight.masked_fill_(keep == 0, 0),
            "An integer has a higher category than a bool, so on the CPU the comparison first "
            "converts the mask to int64. `~keep` converts nothing.",
        ),
        Mistake(
            "mask-not-inverted",
            "values",
            lambda weight, keep: weight.masked_fill_(keep, 0),
            "That clears the weights that were to be kept.",
        ),
        Mistake(
            "out-of-place",
            "in_place",
            lambda weight, keep: weight.masked_fill(~keep, 0),
            "The result is a new tensor, and the model still has the old weights.",
        ),
    ],
)


def _frame_energy(x: Grid, size: int, hop: int) -> Grid:
    return Grid.of(
        [(x.shape[0] - size) // hop + 1],
        lambda frame: sum(x[frame * hop + i] ** 2 for i in range(size)) / size,
        "float32",
    )


def _frame_energy_cases(draw: Draw) -> Arguments:
    (length,) = draw.sizes(1)
    size, hop = draw.turn((3, 1), (3, 2), (2, 3), (1, 1), (5, 2))
    dtype = draw.turn("bfloat16", "bfloat16", "float16")
    yield computed(draw, (length + size,), dtype, "{} ** 3 % 101 / 4 - 12.5"), size, hop
    if draw.once:
        yield draw.given([300.0, -260.0, 280.0], "float16"), 3, 1
        yield computed(draw, (90,), "bfloat16", "{} % 13 / 4 + 1"), 45, 1
        # Beside the square of the first, float32 has no digit left for the others.
        yield draw.given([1024.0, 0.25, 0.75, 0.25], "bfloat16"), 2, 1
        yield draw.given([1000.5] * 9 + [0.0625, 0.0, -0.09375, 0.0625], "float16"), 3, 2
        yield draw.given([0.0, 0.0, 0.0, -1024.0, 1024.0], "float16"), 2, 1
        # The frames overlap, touch or leave gaps. Some leave a tail, and some are the only frame.
        x = computed(draw, (7,), "bfloat16", "{} ** 3 % 101 / 4 - 12.5")
        yield from ((x, size, hop) for size in (1, 2, 4, 7) for hop in (1, 2, 4, 300))
        yield computed(draw, (2 * LONG_AXIS,), "bfloat16", "{} % 13 / 4 + 1"), LONG_AXIS, 257


def _energy_by_running_sum(x: Tensor, size: int, hop: int) -> Tensor:
    sums = F.pad(x.float().square().cumsum(0), (1, 0))
    return (sums[size:] - sums[:-size])[::hop] / size


frame_energy = Exercise(
    id="frame_energy",
    oracle=_frame_energy,
    cases=_frame_energy_cases,
    contract=[
        Peak(
            400_000,
            "1,024 bfloat16 samples with a `size` of 512 and a `hop` of 1",
            lambda draw: (computed(draw, (1024,), "bfloat16", "{} % 13"), 512, 1),
        )
    ],
    points=2,
    section=HALF,
    hints=[
        "A conversion and a square both make a new tensor. How many elements does the signal "
        "have, and how many do its windows have?",
        "An elementwise operation can come before `unfold`. In which dtype must the square be "
        "taken?",
        "Convert to float32, square, unfold, and take the mean of the last axis.",
    ],
    mistakes=[
        Mistake(
            "converted-the-windows",
            "peak",
            lambda x, size, hop: x.unfold(0, size, hop).float().square_().mean(1),
            "A conversion gives every element a slot, so it writes out each window. Convert the "
            "signal, and unfold afterwards.",
        ),
        Mistake(
            "squared-the-windows",
            "peak",
            lambda x, size, hop: x.float().unfold(0, size, hop).square().mean(1),
            "The square of the windows holds each sample many times. Square the signal, and "
            "unfold afterwards.",
        ),
        Mistake(
            "squared-in-half-precision",
            "values",
            lambda x, size, hop: x.square().float().unfold(0, size, hop).mean(1),
            "The squares were rounded to half precision, and converting them later does not "
            "restore the lost digits.",
        ),
        Mistake(
            "running-sum-in-float32",
            "values",
            _energy_by_running_sum,
            "After a loud sample, a running sum in float32 has no digits left for the quiet ones. "
            "Add each frame up by itself, or run the sum in float64.",
            calls=["cumsum", "cumsum_"],
        ),
        Mistake(
            "left-in-half-precision",
            "dtype",
            lambda x, size, hop: x.square().unfold(0, size, hop).mean(1),
            "A reduction may add in float32, but it rounds its result to the input's dtype.",
        ),
    ],
)

_STRUCT_CODES = {torch.int16: "h", torch.int32: "i", torch.int64: "q"}
_STRUCT_CODES |= {torch.float16: "e", torch.float32: "f", torch.float64: "d", torch.bfloat16: "H"}
# Any two, four or eight of these bytes are a finite float.
_FINITE_BYTES = "{} ** 3 % 101 % 9 + 59"


def _read_field(raw: Grid, start: int, dtype: torch.dtype, shape: Shape) -> Grid:
    code = f"={math.prod(shape)}{_STRUCT_CODES[dtype]}"
    values = struct.unpack_from(code, bytes(raw.values), start)
    if dtype == torch.bfloat16:
        # A bfloat16 is the upper half of a float32.
        values = tuple(struct.unpack("=f", struct.pack("=I", bits << 16))[0] for bits in values)
    return Grid(shape, values, str(dtype).removeprefix("torch."))


def _read_field_cases(draw: Draw) -> Arguments:
    shape = draw.sizes(2)
    dtype = draw.turn(torch.int16, torch.float32, torch.int32, torch.float64, torch.int32)
    raw = computed(draw, (math.prod(shape) * dtype.itemsize + 11,), "uint8", _FINITE_BYTES)
    yield from ((raw, start, dtype, shape) for start in (8, 5, draw.turn(0, 2, 1, 4)))
    if draw.once:
        raw = computed(draw, (40,), "uint8", _FINITE_BYTES)
        yield from ((raw, start, torch.int32, ()) for start in (8, 3))
        yield from ((raw, start, torch.int64, (2,)) for start in (4, 24))
        yield from ((raw, start, torch.float16, (2, 1, 3)) for start in (2, 7))
        yield raw.then("[1:]"), 3, torch.int32, (2,)
        yield raw.then("[2:]"), 6, torch.float64, (3,)
        yield raw.then("[4:]"), 8, torch.float64, (3,)
        yield from ((raw.then("[::2]"), 4, torch.int32, each) for each in ((2,), (1,), ()))
        yield raw.then("[1:]"), 4, torch.int32, ()
        # The field is the whole file, which is aligned or not.
        for dtype, first in itertools.product(_STRUCT_CODES, (0, 1)):
            yield raw.then(f"[{first}:{first + 2 * dtype.itemsize}]"), 0, dtype, (2,)
        # These bytes give negative numbers, and they are far from the start of the file.
        raw = computed(draw, (LONG_AXIS + 16,), "uint8", f"{_FINITE_BYTES} + 128")
        dtypes = torch.int16, torch.bfloat16, torch.float32
        for dtype, start in itertools.product(dtypes, (LONG_AXIS, LONG_AXIS + 1)):
            yield raw, start, dtype, (3,)
        # A small field of a long file, of which a copy of the rest is many times too much.
        yield computed(draw, (64,), "uint8", _FINITE_BYTES), 3, torch.int16, (2,)


def _field_budget(result: Grid, raw: Grid, start: int, dtype: torch.dtype, shape: Shape) -> int:
    is_aligned = raw.layout.strides == (1,) and (raw.layout.offset + start) % dtype.itemsize == 0
    return 0 if is_aligned else 2 * result.nbytes


def _field_bytes(raw: Tensor, start: int, dtype: torch.dtype, shape: Shape) -> Tensor:
    return raw[start : start + math.prod(shape) * dtype.itemsize]


def _read_after_contiguous(raw: Tensor, start: int, dtype: torch.dtype, shape: Shape) -> Tensor:
    return _field_bytes(raw, start, dtype, shape).contiguous().view(dtype).view(shape)


def _read_a_clone(raw: Tensor, start: int, dtype: torch.dtype, shape: Shape) -> Tensor:
    return _field_bytes(raw, start, dtype, shape).clone().view(dtype).view(shape)


def _read_by_start_alone(raw: Tensor, start: int, dtype: torch.dtype, shape: Shape) -> Tensor:
    read = _read_a_clone if start % dtype.itemsize else _read_after_contiguous
    return read(raw, start, dtype, shape)


def _read_from_a_copy_of_the_rest(
    raw: Tensor, start: int, dtype: torch.dtype, shape: Shape
) -> Tensor:
    rest = raw[start:]
    is_viewable = rest.stride(0) == 1 and rest.storage_offset() % dtype.itemsize == 0
    return _read_after_contiguous(rest if is_viewable else rest.clone(), 0, dtype, shape)


read_field = Exercise(
    id="read_field",
    oracle=_read_field,
    cases=_read_field_cases,
    contract=[
        Budget(
            _field_budget,
            "0 bytes where a view is possible, and otherwise 2 × the bytes of the result",
        ),
        Peak(
            20_000,
            "an aligned float32 field of `(128, 128)`",
            lambda draw: (
                computed(draw, (65_600,), "uint8", _FINITE_BYTES),
                *(64, torch.float32, (128, 128)),
            ),
        ),
    ],
    points=3,
    difficulty="hard",
    section=BYTES,
    hints=[
        "Slice out the field's bytes first. What does `view(dtype)` require of that slice?",
        "It needs a stride of 1, and an offset that is a whole number of elements. The offset "
        "counts from the start of the storage, not of `raw`.",
        "If the slice's `stride(0)` is not 1, or its `storage_offset()` is not a multiple of "
        "`dtype.itemsize`, clone it. Then `view(dtype)`, and `view(shape)`.",
    ],
    mistakes=[
        Mistake(
            "contiguous-does-not-align",
            "error",
            _read_after_contiguous,
            "The field does not begin at a whole number of elements from the start of its "
            "storage. `contiguous()` does not move it, and `clone()` does.",
        ),
        Mistake(
            "offset-of-raw-forgotten",
            "error",
            _read_by_start_alone,
            "Alignment counts from the start of the storage, and `raw` may have an offset of its "
            "own.",
        ),
        Mistake(
            "always-copied",
            "budget",
            _read_a_clone,
            "These bytes are aligned and next to each other, so they can be read where they are.",
        ),
        Mistake(
            "copied-the-rest",
            "budget",
            _read_from_a_copy_of_the_rest,
            "That copies the file from `start` to its end. Slice out the field before you copy.",
        ),
    ],
)


def _pack_int4(q: Grid) -> Grid:
    rows, columns = q.shape
    return Grid.of(
        [rows, columns // 2], lambda r, i: q[r, 2 * i] % 16 + q[r, 2 * i + 1] % 16 * 16, "uint8"
    )


def _pack_int4_cases(draw: Draw) -> Arguments:
    rows, pairs = draw.sizes(2)
    yield (computed(draw, (rows, 2 * pairs), "int8", _ANY_NIBBLE),)
    if draw.once:
        yield (draw.given([[-8, 7, -1, 0], [7, -8, -1, -1]], "int8"),)
        yield (draw.given([[0, 0, 1, 2], [7, 7, 3, 0]], "int8"),)
        every_pair = "torch.cartesian_prod(*[torch.arange(-8, 8)] * 2).flatten().to(torch.int8)"
        yield (Input.over(Buffer(every_pair, "int8"), ".view(16, 32)"),)


def _joined(low: Tensor, high: Tensor) -> Tensor:
    return ((low & 15) | (high << 4)).to(torch.uint8)


def _packed_in_int32(q: Tensor) -> Tensor:
    low, high = q[:, ::2].int() & 15, q[:, 1::2].int() & 15
    return (low | (high << 4)).to(torch.uint8)


pack_int4 = Exercise(
    id="pack_int4",
    oracle=_pack_int4,
    cases=_pack_int4_cases,
    contract=[
        Peak(
            400_000,
            "a `q` of `(250, 250)`",
            lambda draw: (computed(draw, (250, 250), "int8", _ANY_NIBBLE),),
        )
    ],
    points=2,
    section=BITS,
    hints=[
        "Two stepped slices give the first and the second number of every pair.",
        "The upper four bits of a negative int8 are all ones. Where would they end up?",
        "Keep the low bits of the first with `& 15`, move the second up with `<< 4`, join them "
        "with `|`, and view the bytes as uint8.",
    ],
    mistakes=[
        Mistake(
            "sign-bits-kept",
            "values",
            lambda q: (q[:, ::2] | (q[:, 1::2] << 4)).to(torch.uint8),
            "A negative number has ones in its upper four bits, and they overwrite its neighbour.",
        ),
        Mistake(
            "nibbles-swapped",
            "values",
            lambda q: _joined(q[:, 1::2], q[:, ::2]),
            "The first number of a pair goes into the low four bits.",
        ),
        Mistake(
            "moved-up-by-8",
            "values",
            lambda q: _joined(q[:, ::2] + 8, q[:, 1::2] + 8),
            "Adding 8 gives a different encoding. In two's complement, 0 to 7 stand for "
            "themselves.",
        ),
        Mistake(
            "halves-not-neighbours",
            "values",
            lambda q: _joined(*q.chunk(2, 1)),
            "That pairs the left half of a row with the right half. A byte holds two neighbours.",
            calls=synonyms.SLICING,
        ),
        Mistake(
            "widened",
            "peak",
            lambda q: _joined(*q.long().unflatten(1, (-1, 2)).unbind(2)),
            "In int64 the numbers take 8 times their bytes. Every step fits in 8 bits.",
        ),
        Mistake(
            "widened-to-int32",
            "peak",
            _packed_in_int32,
            "In int32, each step takes 4 bytes for a number of four bits. One byte is enough.",
        ),
    ],
)


def _shuffle_channels(x: Grid, groups: int) -> Grid:
    each = x.shape[1] // groups
    return Grid.of(x.shape, lambda n, c, h, w: x[n, c % groups * each + c // groups, h, w])


def _shuffle_channels_cases(draw: Draw) -> Arguments:
    batch, height, width = draw.sizes(3, smallest=1)
    groups, each = draw.turn((2, 3), (3, 2), (2, 2), (1, 3), (2, 3), (3, 1), (3, 2))
    yield draw.tensor(batch, groups * each, height, width), groups
    # In every layout, one case has nothing to shuffle, and still needs the right format.
    channels, trivial = draw.turn((3, 1), (3, 3), (1, 1), (2, 2), (2, 1))
    yield draw.tensor(2, channels, 2, 2), trivial
    if draw.once:
        yield draw.tensor(2, 2, 3, 6).then(_TO_CHANNELS_LAST), 2
        # The channels are innermost here, but there are gaps between the pixels.
        with_gaps = draw.tensor(2, 2, 2, 6).then(f"[..., 1:5]{_TO_CHANNELS_LAST}")
        yield from ((with_gaps, count) for count in (1, 2, 4))
        yield from ((draw.tensor(*shape), 2) for shape in ((2, 6, 1, 1), (1, 264, 1, 1)))
        yield draw.tensor(2, 20, 2, 1), 5


def _shuffled_by_reshape(x: Tensor, groups: int) -> Tensor:
    return torch.unflatten(x, 1, (groups, -1)).transpose(1, 2).reshape(x.shape)


def _shuffled_pixels_by_reshape(x: Tensor, groups: int) -> Tensor:
    runs = torch.unflatten(x.movedim(1, 3), 3, (groups, -1))
    return runs.transpose(3, 4).flatten(3).movedim(3, 1)


def _by_pixel(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


shuffle_channels = Exercise(
    id="shuffle_channels",
    oracle=_shuffle_channels,
    cases=_shuffle_channels_cases,
    contract=[
        ChannelsLast(),
        Exact(),
        Peak(
            400_000,
            "a channels_last float32 `x` of `(1, 64, 32, 32)` with 4 groups",
            lambda draw: (draw.tensor(1, 32, 32, 64).then(_TO_CHANNELS_LAST), 4),
        ),
    ],
    points=2,
    section=FORMAT,
    hints=[
        "When `reshape` copies, it stores the axes in the order in which it is given them.",
        "So permute the axes into the order in which you want them stored, and permute them back "
        "afterwards. Neither permutation copies.",
        "Permute to (N, H, W, C), split the last axis, and swap its two parts. Make that "
        "contiguous, merge the parts, and permute back.",
    ],
    mistakes=[
        Mistake(
            "copied-row-major",
            "packed",
            _shuffled_by_reshape,
            "The copy that `reshape` makes is row-major, whatever the format of its input.",
        ),
        Mistake(
            "nothing-to-shuffle",
            "packed",
            _shuffled_pixels_by_reshape,
            "With one group, or one channel in each, the merge needs no copy, and the result keeps "
            "the layout of `x`. Ask for the copy with `contiguous()`.",
        ),
        Mistake(
            "gaps-kept",
            "packed",
            lambda x, groups: _shuffled_pixels_by_reshape(x, groups).to(
                memory_format=torch.channels_last
            ),
            "`to(memory_format=...)` does not copy a tensor whose strides are already in that "
            "order, even if it has gaps. `contiguous(memory_format=...)` does.",
            calls=["to"],
        ),
        Mistake(
            "converted-afterwards",
            "peak",
            lambda x, groups: _by_pixel(_shuffled_by_reshape(x, groups)),
            "That is two copies: one into row-major order, and one back out of it.",
        ),
        Mistake(
            "cut-the-other-way",
            "values",
            lambda x, groups: _by_pixel(_shuffled_by_reshape(x, x.shape[1] // groups)),
            "That is the inverse shuffle. The channels of `x` are listed group by group, so the "
            "groups are the outer axis of the split.",
        ),
    ],
)


def _channel_norm(x: Grid, weight: Grid, bias: Grid, eps: float) -> Grid:
    batch, channels, height, width = x.shape
    out = Grid.zeros(x.shape)
    for n, h, w in indices((batch, height, width)):
        pixel = [x[n, c, h, w] for c in range(channels)]
        mean = sum(pixel) / channels
        spread = math.sqrt(sum((value - mean) ** 2 for value in pixel) / channels + eps)
        for c, value in enumerate(pixel):
            out[n, c, h, w] = (value - mean) / spread * weight[c] + bias[c]
    return out


def _norm_arguments(draw: Draw, x: Input, eps: float) -> tuple[Input, Input, Input, float]:
    # Small weights, so that the rounding of a pixel with no variance is not magnified.
    weight = computed(draw, x.shape[1:2], x.dtype, "{} % 7 / 4 - 0.625")
    return x, weight, draw.numbers(x.shape[1], dtype=x.dtype), eps


def _channel_norm_cases(draw: Draw) -> Arguments:
    batch, height, channels, width = draw.sizes(4, smallest=1)
    x = draw.numbers(batch, channels + 1, height, width)
    yield _norm_arguments(draw, x, draw.turn(0.5, 2.3))
    if draw.once:
        yield _norm_arguments(draw, draw.numbers(2, 2, 3, 4).then(_TO_CHANNELS_LAST), 0.5)
        yield _norm_arguments(draw, draw.numbers(2, 1, 2, 3), 0.5)
        for shape in with_several_ones(2, 3, 2, 2):
            yield _norm_arguments(draw, draw.numbers(*shape), 0.5)
        for eps, over in ((0.3, 8), (1e-6, 2**10), (1e-12, 2**20)):
            yield _norm_arguments(draw, draw.numbers(1, 3, 2, 2, dtype="float64", over=over), eps)
        # One pixel has no variance, and the other has one channel that is far from the rest.
        pixels = draw.given([[[[2.0] * 37, [9.0] + [1.0] * 36]]], "float64")
        yield _norm_arguments(draw, pixels.then(_TO_CHANNELS_LAST), 1e-5)
        # The mean of the squares minus the square of the mean has no digit left for this variance.
        close = computed(draw, (1, 4, 2, 2), "float64", "{} ** 3 % 7 + 10**8")
        yield _norm_arguments(draw, close, 0.5)


def _normed(pixels: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return F.layer_norm(pixels, weight.shape, weight, bias, eps)


def _norm_by_formula(
    x: Tensor, weight: Tensor, bias: Tensor, eps: float, correction: int = 0
) -> Tensor:
    centred = x - x.mean(1, keepdim=True)
    variance = centred.square().sum(1, keepdim=True) / (len(weight) - correction)
    scaled = centred / (variance + eps).sqrt()
    return _by_pixel(scaled * weight[:, None, None] + bias[:, None, None])


def _norm_in_place(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
    scaled = (x - mean).div_((variance + eps).sqrt())
    return scaled.mul_(weight[:, None, None]).add_(bias[:, None, None])


channel_norm = Exercise(
    id="channel_norm",
    oracle=_channel_norm,
    cases=_channel_norm_cases,
    contract=[
        ChannelsLast(),
        Peak(
            400_000,
            "a channels_last float32 `x` of `(1, 64, 32, 32)`",
            lambda draw: _norm_arguments(
                draw, draw.numbers(1, 32, 32, 64).then(_TO_CHANNELS_LAST), 0.5
            ),
        ),
    ],
    points=2,
    section=FORMAT,
    hints=[
        "`F.layer_norm(t, (C,), weight, bias, eps)` computes exactly this formula, over the last "
        "axis.",
        "Which permutation of a channels_last tensor is row-major? The kernel reads that one "
        "without a copy, and its result is row-major too.",
        "Permute to (N, H, W, C), call `F.layer_norm`, and permute back.",
    ],
    mistakes=[
        Mistake(
            "written-out",
            "peak",
            _norm_by_formula,
            "Each step of the formula makes a tensor as large as `x`, and several are alive at "
            "once. Use one kernel that does all the steps, or do the steps in place.",
        ),
        Mistake(
            "packed-afterwards",
            "packed",
            lambda x, *rest: _normed(x.movedim(1, 3), *rest).movedim(3, 1).contiguous(),
            "The result is row-major. A plain `contiguous()` means that format, and copies to "
            "get it.",
            calls=["contiguous"],
        ),
        Mistake(
            "format-inherited",
            "packed",
            _norm_in_place,
            "Arithmetic keeps the format of `x`, and this `x` is not channels_last.",
        ),
        Mistake(
            "eps-left-out",
            "values",
            lambda x, weight, bias, eps: _normed(x.movedim(1, 3), weight, bias, 1e-5).movedim(3, 1),
            "That uses the default `eps` of 1e-5, and not the one that is given.",
        ),
        Mistake(
            "swapped-not-moved",
            "peak",
            lambda x, *rest: _by_pixel(_normed(x.transpose(1, 3), *rest).transpose(1, 3)),
            "`layer_norm` copies an input that is not row-major. A channels_last tensor is "
            "row-major only in the order (N, H, W, C).",
        ),
        Mistake(
            "sample-variance",
            "values",
            lambda x, weight, bias, eps: _norm_by_formula(x, weight, bias, eps, correction=1),
            "That variance divides by C - 1, as `var` and `std` do unless `correction=0`.",
        ),
    ],
)


def _int4_linear(x: Grid, packed: Grid, scales: Grid) -> Grid:
    batch, features = x.shape
    group = features // scales.shape[1]

    def weight(row: int, column: int) -> float:
        bits = packed[row, column // 2] // 16 ** (column % 2) % 16
        return float((bits - 16 * (bits > 7)) * scales[row, column // group])

    return Grid.of(
        [batch, packed.shape[0]],
        lambda b, row: sum(x[b, column] * weight(row, column) for column in range(features)),
    )


def _layer(
    draw: Draw, batch: int, rows: int, groups: int, group: int, scale: str = "{} % 7 / 4 + 0.25"
) -> tuple[Input, ...]:
    x = draw.numbers(batch, groups * group)
    packed = computed(draw, (rows, groups * group // 2), "uint8", _ANY_BYTE)
    return x, packed, computed(draw, (rows, groups), x.dtype, scale)


def _int4_linear_cases(draw: Draw) -> Arguments:
    batch, rows, groups = draw.sizes(3, smallest=1)
    yield _layer(draw, batch, rows, groups, draw.turn(2, 4, 2, 6))
    if draw.once:
        # Long enough for a second piece and a short last one, whichever axis is cut.
        yield _layer(draw, 1, 141, 2, 2)
        yield _layer(draw, 1, 2, 47, 6)
        yield _layer(draw, 67, 2, 1, 2)
        # Pieces whose size is a power of 2 leave a last piece of one row.
        yield _layer(draw, 2, 129, 1, 2)
        # A scale may be negative, 0 or small.
        yield from (_layer(draw, 2, 3, 3, 4, f"({{}} % 7 - 3) / {over}") for over in (2, 10_000))


def _unpacked(packed: Tensor) -> Tensor:
    signed = packed.view(torch.int8)
    return torch.stack([signed << 4 >> 4, signed >> 4], 2).flatten(1)


def _times_scaled(x: Tensor, numbers: Tensor, scales: Tensor) -> Tensor:
    weight = torch.unflatten(numbers, 1, (scales.shape[1], -1)) * scales[..., None]
    return x @ weight.flatten(1).t()


int4_linear = Exercise(
    id="int4_linear",
    oracle=_int4_linear,
    cases=_int4_linear_cases,
    contract=[
        LoopsAllowed(),
        Peak(
            400_000,
            "a float32 `x` of `(2, 512)`, `packed` of `(512, 256)` and `scales` of `(512, 16)`",
            lambda draw: _layer(draw, 2, 512, 16, 32),
        ),
    ],
    points=4,
    difficulty="expert",
    section=BITS,
    hints=[
        "First get it right with the whole matrix. On int8, `>> 4` copies the sign bit into the "
        "upper bits, so it gives the high number. How can you move the low number into the upper "
        "bits first?",
        "Stack the low and the high numbers on a new last axis and merge it. Then split each row "
        "into groups, so that the scales broadcast.",
        "A column of the result needs one row of the matrix. Unpack about 16 rows at a time, "
        "multiply, and `cat` the pieces of the result.",
    ],
    mistakes=[
        Mistake(
            "unpacked-whole",
            "peak",
            lambda x, packed, scales: _times_scaled(x, _unpacked(packed), scales),
            "In floats the matrix takes 8 times its packed bytes. Unpack a few rows at a time.",
        ),
        Mistake(
            "sign-lost",
            "values",
            lambda x, packed, scales: _times_scaled(x, _unpacked(packed) & 15, scales),
            "The bit patterns 8 to 15 stand for -8 to -1. A shift of a uint8 brings in zeros.",
        ),
        Mistake(
            "halves-not-interleaved",
            "values",
            lambda x, packed, scales: _times_scaled(
                x, torch.cat([_unpacked(packed)[:, ::2], _unpacked(packed)[:, 1::2]], 1), scales
            ),
            "That lists all the low numbers of a row, and then all the high ones. Low and high "
            "numbers must alternate.",
        ),
        Mistake(
            "scales-tiled",
            "values",
            lambda x, packed, scales: _times_scaled(
                x, _unpacked(packed), scales.repeat(1, x.shape[1] // scales.shape[1])
            ),
            "Each scale belongs to a group of consecutive columns. `repeat` repeats the whole row "
            "of scales, so neighbouring columns get different scales.",
            calls=["repeat", "tile"],
        ),
    ],
)

predict_element_sizes = Prediction(
    id="predict_element_sizes",
    code="""
        h = torch.ones(3, dtype=torch.float16)
        d = torch.ones(3, dtype=torch.float64)
        i = torch.ones(3, dtype=torch.int64)
        results = [h * d[0], h * d[:1], h * i, i * 0.5, h * h.bfloat16()]
    """,
    ask="[each.element_size() for each in results]",
    section=PROMOTION,
    hints=[
        "For each product, ask two questions. Are the operands in the same category? Does each "
        "have an axis?",
        "The higher category wins. Within a category, a tensor with axes beats a 0-dim tensor. "
        "Otherwise the result must be able to represent both dtypes.",
    ],
    mistakes=[
        Guess("widest-wins", [8, 8, 8, 8, 2], "Width is the last thing that is compared."),
        Guess("zero-dim-widens", [8, 8, 2, 4, 4], "How many axes does `d[0]` have?"),
        Guess(
            "halves-agree",
            [2, 8, 2, 4, 2],
            "Can float16 represent every bfloat16 value, or the reverse?",
        ),
        Guess(
            "python-float-is-double", [2, 8, 2, 8, 4], "What is the dtype of `torch.tensor(0.5)`?"
        ),
    ],
)

predict_autocast = Prediction(
    id="predict_autocast",
    code="""
        x, w = torch.ones(2, 4), torch.ones(4, 4, requires_grad=True)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            h = F.linear(x, w).relu()
            y = x + h
            z = y @ w
        z.sum().backward()
    """,
    ask="[each.element_size() for each in (h, y, z, w, w.grad)]",
    section=AUTOCAST,
    hints=[
        "Which of these operations does autocast change? The others follow the usual type "
        "promotion.",
        "Autocast makes converted copies of the operands of a matrix product. A gradient has the "
        "dtype of its own tensor.",
    ],
    mistakes=[
        Guess("all-in-half", [2, 2, 2, 2, 2], "Autocast leaves the parameters as they are."),
        Guess("sum-in-half", [2, 2, 2, 4, 4], "Autocast does not change an addition."),
        Guess(
            "gradient-in-half",
            [2, 4, 2, 4, 2],
            "The gradient goes back through the conversion too.",
        ),
    ],
)

predict_complex_view = Prediction(
    id="predict_complex_view",
    code="""
        x = torch.zeros(4, 6)
        z = torch.view_as_complex(x[1:, 2:].unflatten(1, (2, 2)))
        y = z.imag
    """,
    ask="z.stride(), z.storage_offset(), y.stride(), y.storage_offset()",
    difficulty="hard",
    section=BYTES,
    hints=[
        "Work out the layout in floats first. One complex element covers two of those slots.",
        "`imag` counts in floats again, and each of its elements is the second of a pair.",
    ],
    mistakes=[
        Guess(
            "not-recounted",
            ((6, 2), 8, (6, 2), 9),
            "Strides and offsets count elements, and those of `z` are twice as large.",
        ),
        Guess(
            "imag-counts-pairs",
            ((3, 1), 4, (3, 1), 4),
            "The elements of `y` are floats, and the real parts lie between them.",
        ),
    ],
)

predict_formats = Prediction(
    id="predict_formats",
    code="""
        x = torch.ones(2, 4, 3, 3).contiguous(memory_format=torch.channels_last)
        plain = torch.zeros(x.shape)
        results = [
            x.half(),
            x + plain,
            plain + x,
            x.flatten(1).view(x.shape),
            x.flatten(2).view(x.shape),
        ]
    """,
    ask="[each.stride(1) for each in results]",
    section=FORMAT,
    hints=[
        "The stride of the channels is 1 in channels_last, and H × W in row-major order.",
        "If two operands have different formats, the result gets the format of the first. Which "
        "`flatten` has to copy?",
    ],
    mistakes=[
        Guess(
            "format-sticks",
            [1, 1, 1, 1, 1],
            "A format is only a pattern of strides, and a copy may get new strides.",
        ),
        Guess(
            "sum-commutes",
            [1, 1, 1, 9, 1],
            "`a + b` and `b + a` have the same values. Do they have the same strides?",
        ),
        Guess("flatten-always-packs", [1, 1, 9, 9, 9], "Can H and W merge in channels_last?"),
    ],
)

EXERCISES = (
    brighten,
    predict_element_sizes,
    sum_dtype,
    mask_overlap,
    prune_,
    frame_energy,
    predict_autocast,
    predict_complex_view,
    read_field,
    pack_int4,
    predict_formats,
    shuffle_channels,
    channel_norm,
    int4_linear,
)
