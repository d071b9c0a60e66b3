"""The words that a contract is made of, and what each means. `judge.contract` enforces them."""

from collections.abc import Callable
from typing import Any

from stridewise.checking.define.cases import Metering
from stridewise.checking.define.draw import Draw
from stridewise.formatting import counted

# They touch no element and change no layout; `print` and `assert` may run them.
_HARMLESS = frozenset(("alias", "detach", "_local_scalar_dense", "equal"))
_TRACKED = ", where every floating-point argument requires a gradient"


class Rule:
    # The `kind` of its failures, its name in a sentence, and its meaning in plain words.
    kind = ""
    word = ""
    meaning = ""


class View(Rule):
    kind = word = "view"
    meaning = (
        "each element of the result is the very element of the input that it stands for, "
        "and no tensor memory is allocated"
    )


class Lazy(Rule):
    """With `packed=True`, only a row-major contiguous view counts as one."""

    kind = word = "lazy"
    meaning = "a view whenever one exists for this input, and otherwise a single copy"

    def __init__(self, *, packed: bool = False) -> None:
        self.packed = packed


class Fresh(Rule):
    kind = word = "fresh"
    meaning = (
        "the result shares no memory with the arguments, and no two of its elements "
        "share an address"
    )


class Packed(Rule):
    kind = word = "packed"
    meaning = "the result is row-major contiguous"


class ChannelsLast(Rule):
    kind = "packed"
    word = "channels last"
    meaning = "the result is contiguous in the `channels_last` format"


class Compact(Rule):
    kind = word = "compact"
    meaning = "the result's storage has room for its elements and no more"


class InPlace(Rule):
    """The oracle returns what the first argument should hold afterwards."""

    kind = "in_place"
    word = "in place"
    meaning = "change the first argument, and nothing around it in its storage, and return it"


class Exact(Rule):
    """Its float64 and int64 cases hold values that do not survive float32."""

    kind = "values"
    word = "exact"
    meaning = "no value is rounded on the way, as it would be by a pass through float32"


class Budget(Rule):
    """`cap(result, *arguments)` is in bytes; it gets `Grid`s, which have `nbytes`."""

    kind = word = "budget"

    def __init__(self, cap: Callable[..., int], in_words: str) -> None:
        self.cap = cap
        self.meaning = f"the call allocates at most {in_words}, temporaries included"


class Peak(Rule):
    """The allocator's own peak on the one large input that `arguments` draws and `in_words` names.

    The oracle never runs on that input. Leave a wide margin on both sides of `limit` bytes.
    With `tracked`, its floating-point tensors require gradients. With `backward` they do too, and
    the backward pass counts. With `attention`, only attention's fused kernel is left out.
    """

    kind = word = "peak"
    # Parts of the names of the operations whose scratch varies with the backend or the threads.
    UNCOUNTED = ("convolution", "conv1d", "conv2d", "conv3d", "conv_", "attention")
    FUSED_ATTENTION = "flash_attention"

    def __init__(
        self,
        limit: int,
        in_words: str,
        arguments: Callable[[Draw], tuple[Any, ...]],
        *,
        tracked: bool = False,
        backward: bool = False,
        attention: bool = False,
    ) -> None:
        self.limit = limit
        self.arguments = arguments
        self.tracked = tracked or backward
        self.metering = Metering(backward=backward, attention=attention)
        most = counted(limit, "byte")
        holding = (
            f"the call and its backward pass never hold more than {most}, gradients included"
            if backward
            else f"the call never holds more than {most}"
        )
        uncounted = (
            "Convolutions and the fused kernel of attention are not counted here, since their "
            "scratch space depends on the backend. A converted mask and unfused attention are"
            if attention
            else "Convolutions and fused attention are not counted here, since their scratch "
            "space depends on the backend"
        )
        given = f"{in_words}{_TRACKED if self.tracked else ''}"
        self.meaning = f"on {given}, {holding}, even inside a kernel. {uncounted}"

    def observed(self, total: int) -> str:
        held = counted(total, "byte")
        if self.metering.backward:
            return f"the call and its backward pass hold {held} at once"
        return f"the call holds {held} at once"


class Retained(Peak):
    """What the result and its graph keep alive, on a large input that requires gradients."""

    word = "retained"

    def __init__(
        self, limit: int, in_words: str, arguments: Callable[[Draw], tuple[Any, ...]]
    ) -> None:
        super().__init__(limit, in_words, arguments, tracked=True)
        self.metering = Metering(retained=True)
        self.meaning = (
            f"on {in_words}{_TRACKED}, at most {counted(limit, 'byte')} of new memory are still "
            "alive when the call has returned: the result, and what its graph has saved"
        )

    def observed(self, total: int) -> str:
        return f"the result and its graph keep {counted(total, 'byte')} alive"


class Only(Rule):
    """`operations` are ATen's names. `in_words` says which calls they stand for, if not obvious."""

    kind = word = "only"

    def __init__(self, *operations: str, in_words: str = "") -> None:
        self.operations = frozenset(operations)
        self.listed = in_words or ", ".join(f"`{name}`" for name in operations)
        self.meaning = self._meaning()

    def _meaning(self) -> str:
        return f"no tensor operation runs but {self.listed} (reading a shape or a stride is none)"

    def allows(self, operation: str) -> bool:
        return operation in self.operations or operation in _HARMLESS


class Without(Only):
    """The opposite of `Only`: everything may run but these ATen operations."""

    word = "without"

    def _meaning(self) -> str:
        return f"do not use {self.listed}"

    def allows(self, operation: str) -> bool:
        return operation not in self.operations


class LoopsAllowed(Rule):
    word = "loops"
    meaning = "Python loops are fine here"


class Pure(LoopsAllowed):
    kind = word = "pure"
    meaning = "integers and tuples only, with no torch or NumPy; loops are fine"


class Raises(Rule):
    """Where the oracle raises one of `types`, the answer has to raise it too."""

    kind = word = "raises"

    def __init__(self, *types: type[Exception]) -> None:
        self.types = types
        listed = " or ".join(f"`{kind.__name__}`" for kind in types)
        self.meaning = f"{listed} for the bad inputs that the statement names"


class Gradients(Rule):
    kind = word = "gradients"
    meaning = "the right gradient flows back to every floating-point argument"
