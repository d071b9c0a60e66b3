"""Calls answers in a kernel, and records what they do.

This module imports torch, so it is loaded only if the notebook needs it. It is always loaded before
any student code runs.
"""

import contextlib
import inspect
import json
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch

from stridewise.checking.define.cases import Case
from stridewise.checking.observe.environment import is_alive
from stridewise.checking.observe.observation import encode
from stridewise.checking.observe.running import observe, prepare, require_torch_support
from stridewise.execution.kernel.protocol import Hardware, Order, Setup
from stridewise.recording.internals import UnsupportedTorch

# The observer relies on these attributes. Student code that replaced one could fake a result.
_PROTECTED_ATTRIBUTES = {
    torch.Tensor: (
        *("untyped_storage", "shape", "ndim", "stride", "storage_offset", "nbytes"),
        *("dtype", "device", "layout", "is_meta", "requires_grad"),
    ),
    torch.UntypedStorage: ("data_ptr", "nbytes", "resizable", "device"),
}
_ORIGINALS = [
    (owner, name, inspect.getattr_static(owner, name))
    for owner, names in _PROTECTED_ATTRIBUTES.items()
    for name in names
]
# The server runs this answer as a warm-up. It uses the operations that real answers use most.
_TYPICAL_ANSWER = """
def answer(*arguments):
    x = torch.arange(24.0).view(2, 3, 4)
    x = x[:, 1:, ::2].permute(2, 0, 1).transpose(0, 1).unsqueeze(0).squeeze(0)[0].t()
    x = x.narrow(0, 0, 2).expand(2, 2, 2).unflatten(0, (1, 2)).reshape(2, 4).contiguous().clone()
    x.diagonal().add_(1).fill_(x.shape[0] + x.stride(0) + x.ndim)
    x[0] = x.split(1)[1][0] + x.unbind()[0] * x.unfold(1, 2, 1).sum()
    return x.movedim(0, 1).chunk(2)
"""


def _undo_patches() -> list[str]:
    """Restore each protected attribute that was replaced, and return their names."""
    undone = []
    for owner, name, original in _ORIGINALS:
        if vars(owner).get(name, original) is not original:
            setattr(owner, name, original)
            undone.append(f"torch.{owner.__name__}.{name}")
    return undone


def _observe_answer(answer: object, cases: Sequence[Case], device: str) -> bytes:
    _undo_patches()
    observations = observe(answer, cases, device)
    if patched := _undo_patches():
        raise RuntimeError(f"the answer replaced {patched[0]}, so its result cannot be checked")
    return encode(observations)


class Checks:
    """Sets up a kernel's device and runs its checks. Create it before any cell runs."""

    def __init__(self, setup: Setup, hardware: Hardware, order: Order) -> None:
        self._cases = setup.cases | order.cases
        self._device = hardware.device
        self._judge = None
        if hardware.gpu is not None:
            # CUDA starts here and not in the server, because a context does not survive a fork.
            os.environ["CUDA_VISIBLE_DEVICES"] = hardware.gpu
            torch.cuda.set_per_process_memory_fraction(hardware.memory_fraction)
        if hardware.device != "cpu":
            torch.zeros(1, device=hardware.device)
        if order.judging_seed is not None:
            # The judge imports the catalog, which a kernel in the sandbox cannot read.
            from stridewise.execution.judging import Judge

            self._judge = Judge(Path(order.definitions).absolute(), order.judging_seed)
            for exercise in filter(None, (step.exercise for step in order.steps)):
                # If this fails, the check of that exercise raises the error again and reports it.
                with contextlib.suppress(Exception):
                    self._cases[exercise] = self._judge.cases(exercise)
        # If torch is unsupported, the kernel fails to start, and so no answer gets a verdict.
        require_torch_support([case for cases in self._cases.values() for case in cases])

    def has_device(self) -> bool:
        return is_alive(self._device)

    def run(self, exercise: str, answer: object) -> bytes:
        """Return the encoded observations of an answer, or its verdict if this kernel judges."""
        if self._judge is None:
            return _observe_answer(answer, self._cases[exercise], self._device)
        observed = _observe_answer(answer, self._judge.cases(exercise), self._device)
        return json.dumps(self._judge.verdict(exercise, observed).to_data()).encode()


def warm_up_observing(exercises: Collection[Sequence[Case]]) -> None:
    """Do the slow first calls of torch and the checker in the server, so that no kernel has to."""
    try:
        require_torch_support([])
    except UnsupportedTorch:
        return  # Each kernel reports this error when it starts.
    observe_typical_answers(exercises)
    for cases in exercises:
        prepare(cases)


def observe_typical_answers(exercises: Collection[Sequence[Case]]) -> None:
    names: dict[str, Any] = {"torch": torch}
    exec(_TYPICAL_ANSWER, names)
    for cases in exercises:
        # Autograd and the profiler may start threads, which do not survive a fork.
        plain = [case for case in cases if not (case.gradients or case.peak)]
        _observe_answer(names["answer"], plain[:1] + plain[-1:], "cpu")
        _observe_answer(lambda first=None, *_: first, plain[1:-1], "cpu")
        is_alive("cpu")
