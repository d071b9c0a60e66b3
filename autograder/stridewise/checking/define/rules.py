"""The words that a contract is made of. Each rule says what it means, and judges one trial.

A rule sees a trial only after its shape, dtype, device and values have proved right.
"""

from collections.abc import Callable

from stridewise.checking.define.grid import itemsize
from stridewise.checking.judge.comparison import mismatches, wrong_positions
from stridewise.checking.judge.descriptions import blame, called, nested
from stridewise.checking.judge.trial import Failure, Trial
from stridewise.formatting import counted
from stridewise.layout import Layout

_RIGHT = "the values are right, but"
# They touch no element and change no layout; `print` and `assert` may run them.
_HARMLESS = frozenset(("alias", "detach", "_local_scalar_dense", "equal"))


class Rule:
    # The `kind` of its failures, its name in a sentence, and its meaning in plain words.
    kind = ""
    word = ""
    meaning = ""

    def judge(self, trial: Trial) -> Failure | None:
        return None


def _require_views(trial: Trial, kind: str, views: list[Layout | None]) -> Failure | None:
    name = trial.names[0]
    for part, (view, tensor) in enumerate(zip(views, trial.tensors, strict=True)):
        if view is None:
            raise ValueError("the oracle's result is no view of its first tensor argument")
        if view.numel == 0 or (tensor.home == 0 and tensor.layout.addresses_like(view)):
            continue
        if tensor.home == 0:
            headline = f"{_RIGHT} they come from other slots of `{name}`'s storage"
            got = f"a view with {tensor.layout}"
        else:
            headline, got = f"{_RIGHT} {blame(trial.seen.steps)}", "a copy, in another storage"
        return Failure(kind, headline, f"a view of `{name}` with {view}", got, part)
    if trial.allocated:
        headline = f"the result is the right view, but on the way {blame(trial.seen.steps)}"
        return Failure(kind, headline, "0 bytes allocated", counted(trial.allocated, "byte"))
    return None


def _require_at_most(trial: Trial, kind: str, cap: int) -> Failure | None:
    if trial.allocated <= cap:
        return None
    total = counted(trial.allocated, "byte")
    largest = blame(trial.seen.steps, copies_first=False)
    headline = f"{_RIGHT} the call allocated {total}; {largest}"
    return Failure(kind, headline, f"at most {counted(cap, 'byte')}", total)


class View(Rule):
    kind = word = "view"
    meaning = (
        "each element of the result is the very element of the input that it stands for, "
        "and no tensor memory is allocated"
    )

    def judge(self, trial: Trial) -> Failure | None:
        return _require_views(trial, self.kind, trial.expected.views)


class Lazy(Rule):
    """With `packed=True`, only a row-major contiguous view counts as one."""

    kind = word = "lazy"
    meaning = "a view whenever one exists for this input, and otherwise a single copy"

    def __init__(self, *, packed: bool = False) -> None:
        self.packed = packed

    def views(self, trial: Trial) -> list[Layout | None]:
        return [
            view if view and (view.is_contiguous or not self.packed) else None
            for view in trial.expected.views
        ]

    def judge(self, trial: Trial) -> Failure | None:
        views = self.views(trial)
        if None not in views:
            return _require_views(trial, self.kind, views)
        pairs = zip(trial.expected.grids, views, strict=True)
        return _require_at_most(trial, self.kind, sum(g.nbytes for g, view in pairs if not view))


class Fresh(Rule):
    kind = word = "fresh"
    meaning = (
        "the result shares no memory with the arguments, and no two of its elements "
        "share an address"
    )

    def judge(self, trial: Trial) -> Failure | None:
        taken: set[tuple[int, int]] = set()
        for part, tensor in enumerate(trial.tensors):
            slots = {(tensor.home, slot) for slot in tensor.layout.slots()}
            got = str(tensor.layout)
            if slots and tensor.home >= 0:
                name = trial.buffer_name(tensor.home)
                headline = f"{_RIGHT} the result lies in `{name}`'s storage: a write changes both"
                return Failure(self.kind, headline, "a storage of its own", f"a view: {got}", part)
            if len(slots - taken) < tensor.layout.numel:
                elements = counted(tensor.layout.numel, "element")
                own = counted(len(slots - taken), "slot")
                headline = f"{_RIGHT} its {elements} share {own}: one write changes several"
                return Failure(self.kind, headline, "a slot for each element", got, part)
            taken |= slots
        return None


class Packed(Rule):
    kind = word = "packed"
    meaning = "the result is row-major contiguous"

    def judge(self, trial: Trial) -> Failure | None:
        for part, tensor in enumerate(trial.tensors):
            if not tensor.layout.is_contiguous:
                wanted = Layout.packed(tensor.layout.shape).strides
                strides = f"strides {wanted}", f"strides {tensor.layout.strides}"
                return Failure(self.kind, f"{_RIGHT} the result is not contiguous", *strides, part)
        return None


class Compact(Rule):
    kind = word = "compact"
    meaning = "the result's storage has room for its elements and no more"

    def judge(self, trial: Trial) -> Failure | None:
        for part, tensor in enumerate(trial.tensors):
            if tensor.storage_size != tensor.layout.numel:
                wanted, got = (
                    f"a storage of {counted(slots * itemsize(tensor.dtype), 'byte')}"
                    for slots in (tensor.layout.numel, tensor.storage_size)
                )
                return Failure(self.kind, f"{_RIGHT} it keeps {got} alive", wanted, got, part)
        return None


class InPlace(Rule):
    """The oracle returns what the first argument should hold afterwards."""

    kind = "in_place"
    word = "in place"
    meaning = "change the first argument, and nothing around it in its storage, and return it"

    def judge(self, trial: Trial) -> Failure | None:
        target, name = trial.case.inputs[0].layout, trial.names[0]
        (grid,), (result,) = trial.expected.grids, trial.tensors
        before, after, slots = trial.expected.contents[0], trial.contents(0), target.slots()
        values = [after[slot] for slot in slots]
        if wrong_positions(grid, values):
            headline = f"the result is right, but `{name}` itself does not hold it"
            if trial.allocated:
                headline += f": {blame(trial.seen.steps)}, and the write went there"
            shown = (f"{name} = {nested(grid.shape, held)}" for held in (grid.values, values))
            return Failure(self.kind, headline, next(shown), next(shown))
        if outside := sorted(set(mismatches(before, after, exact=True)) - set(slots)):
            headline = f"`{name}` is right, but the answer also wrote outside it"
            got = f"{counted(len(outside), 'other slot')} changed, from slot {outside[0]} on"
            return Failure(self.kind, headline, f"only the slots of `{name}` changed", got)
        if slots and not (result.home == 0 and result.layout.addresses_like(target)):
            headline = f"`{name}` is right, but the function returns another tensor"
            return Failure(self.kind, headline, f"`{name}` itself", "a copy of it")
        return None


class Budget(Rule):
    """`cap(result, *arguments)` is in bytes; it gets `Grid`s, which have `nbytes`."""

    kind = word = "budget"

    def __init__(self, cap: Callable[..., int], in_words: str) -> None:
        self.cap = cap
        self.meaning = f"the call allocates at most {in_words}, temporaries included"

    def judge(self, trial: Trial) -> Failure | None:
        cap = self.cap(trial.expected.result, *trial.expected.arguments())
        return _require_at_most(trial, self.kind, cap)


class Only(Rule):
    """`operations` are ATen's names. `in_words` says which calls they stand for, if not obvious."""

    kind = word = "only"

    def __init__(self, *operations: str, in_words: str = "") -> None:
        self.operations = frozenset(operations)
        self.listed = in_words or ", ".join(f"`{name}`" for name in operations)
        self.meaning = self._meaning()

    def _meaning(self) -> str:
        return f"no tensor operation runs but {self.listed} (reading a shape or a stride is none)"

    def _allows(self, operation: str) -> bool:
        return operation in self.operations or operation in _HARMLESS

    def judge(self, trial: Trial) -> Failure | None:
        for step in trial.seen.steps:
            for operation in step.operations:
                if not self._allows(operation):
                    headline = f"{_RIGHT} {called(step)} runs the operation `{operation}`"
                    return Failure(self.kind, f"{headline}, which this exercise rules out")
        return None


class Without(Only):
    """The opposite of `Only`: everything may run but these ATen operations."""

    word = "without"

    def _meaning(self) -> str:
        return f"do not use {self.listed}"

    def _allows(self, operation: str) -> bool:
        return operation not in self.operations


class LoopsAllowed(Rule):
    word = "loops"
    meaning = "Python loops are fine here"


class Pure(LoopsAllowed):
    kind = word = "pure"
    meaning = "integers and tuples only, with no torch or NumPy; loops are fine"

    def judge(self, trial: Trial) -> Failure | None:
        line = trial.seen.impure
        if line is None:
            return None
        where = f"line {line.number}" if line.number else "the answer"
        return Failure(self.kind, f"the result is right, but {where} uses torch or NumPy")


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

    def judge(self, trial: Trial) -> Failure | None:
        if not trial.case.gradients:
            return None
        pairs = zip(trial.expected.gradients.items(), trial.seen.gradients, strict=True)
        for (number, wanted), got in pairs:
            name, shape = trial.names[number], trial.case.inputs[number].shape
            if not mismatches(wanted, got or [0.0] * len(wanted)):
                continue
            if got is None:
                return Failure(self.kind, f"{_RIGHT} no gradient reaches `{name}`")
            headline = f"{_RIGHT} the gradient of a weighted sum of them is wrong for `{name}`"
            return Failure(self.kind, headline, nested(shape, wanted), nested(shape, got))
        return None
