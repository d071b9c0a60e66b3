"""Measures what the allocator holds while an answer runs, with no recorder to change what runs."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.backends import opt_einsum

from stridewise.checking.define.cases import Case, Metering
from stridewise.checking.define.rules import Peak
from stridewise.checking.observe.lines import LineWatcher
from stridewise.checking.observe.observation import SeenPeak
from stridewise.errors import StridewiseError
from stridewise.recording import internals
from stridewise.recording.allocator import Allocations, Block
from stridewise.recording.tensors import tensors_in


def peak_of(answer: Any, case: Case, args: Sequence[Any]) -> SeenPeak | None:
    """None if another profiler is in the way."""
    metering = case.peak or Metering()
    results: list[Any] = []
    tracked = [tensor for tensor in tensors_in(args) if tensor.requires_grad]
    try:
        with (
            internals.unrecorded(),
            internals.uncompiled() or nullcontext(),
            _einsum_from_the_left(),
            Allocations("cpu") as memory,
        ):
            _run(answer, case, args, results)
    except StridewiseError:
        return None
    memory.blocks = [block for block in memory.blocks if _is_counted(block, metering)]
    shares: Counter[str] = Counter()
    for block in memory.at_peak:
        shares[_operation(block)] += block.size
    operation = max(shares, key=shares.__getitem__, default="")
    return SeenPeak(memory.peak, operation, shares[operation], _disturbance(tracked, metering))


def _einsum_from_the_left() -> AbstractContextManager[object]:
    """Or a verdict would depend on whether the package `opt_einsum` is installed."""
    return opt_einsum.flags(enabled=False) if opt_einsum.enabled else nullcontext()


def _disturbance(tracked: Sequence[torch.Tensor], metering: Metering) -> str:
    """Each of these frees a graph, and spoils the caller's next training step."""
    if not all(tensor.requires_grad for tensor in tracked):
        return "frozen"
    if not metering.backward and any(tensor.grad is not None for tensor in tracked):
        return "grad"
    return "no_grad" if tracked and not torch.is_grad_enabled() else ""


def _run(answer: Any, case: Case, args: Sequence[Any], results: list[Any]) -> None:
    """The result goes into `results`, which keeps it and its graph alive."""
    try:
        with LineWatcher(case).watching():
            results.append(answer(*args))
            if case.peak and case.peak.backward:
                torch.autograd.backward([t.sum() for t in tensors_in(results) if t.requires_grad])
    except KeyboardInterrupt:
        raise
    except BaseException:
        return  # The other cases say whether it works. What it held until now still counts.


def _operations(block: Block) -> list[str]:
    return [name.removeprefix("aten::") for name in block.within if name.startswith("aten::")]


def _operation(block: Block) -> str:
    return next(iter(_operations(block)), "")


def _is_counted(block: Block, metering: Metering) -> bool:
    if metering.retained:
        return block.freed is None
    parts: Sequence[str] = Peak.UNCOUNTED
    if metering.attention:
        parts = [Peak.FUSED_ATTENTION if part == "attention" else part for part in parts]
    return not any(part in name for name in _operations(block) for part in parts)
