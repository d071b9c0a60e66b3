"""Pays, in the server, the costs that torch and the checker charge on first use."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from stridewise.checking.cases import Case
from stridewise.checking.observation import encode
from stridewise.checking.observe import observe


def _typical_answer(*arguments: Any) -> Any:
    x = torch.arange(24.0).view(2, 3, 4)
    x = x[:, 1:, ::2].permute(2, 0, 1).transpose(0, 1).unsqueeze(0).squeeze(0)[0].t()
    x = x.narrow(0, 0, 2).expand(2, 2, 2).unflatten(0, (1, 2)).reshape(2, 4).contiguous().clone()
    x.diagonal().fill_(0)
    x[0] = x.split(1)[1][0] + x.unbind()[0] * x.unfold(1, 2, 1).sum()
    return next(iter(arguments), x)


def rehearse_observing(exercises: Iterable[Sequence[Case]]) -> None:
    for cases in exercises:
        # A backward pass may start autograd's threads, which do not survive a fork.
        encode(observe(_typical_answer, [case for case in cases if not case.gradients]))
