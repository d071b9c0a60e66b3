"""What `torch.compile` does while a trace is open."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from stridewise.recording.calls import paused

Runner = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


@contextmanager
def compiling_intercepted(run_whole: Runner) -> Iterator[None]:
    """The user's functions stay eager, even if torch's compiler is first loaded in the block.

    `torch.cond` and `flex_attention` compile on every call, and are wrong or fail if they cannot:
    that is how they find the tensors that a branch closes over. `run_whole` gets those calls.
    """
    original, thread = torch.compile, threading.get_ident()
    # An enclosing trace has put its own stand-in there.
    real = getattr(original, "real", original)

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        compiled, caller = real(*args, **kwargs), sys._getframe(1)
        if torch.compile is not stand_in or threading.get_ident() != thread:
            return compiled
        if not stance and not caller.f_globals.get("__name__", "").startswith("torch."):
            stance.append(stack.enter_context(torch.compiler.set_stance("force_eager")))
        if not (name := _operator_name(caller.f_globals.get("__name__", ""), args)):
            return compiled

        def for_real(*args: Any, **kwargs: Any) -> Any:
            with paused(), torch.compiler.set_stance("default"):
                return compiled(*args, **kwargs)

        return lambda *args, **kwargs: run_whole(name, for_real, args, kwargs)

    stance: list[object] = []
    with ExitStack() as stack:
        stand_in.real = real  # type: ignore[attr-defined]
        torch.compile = stand_in
        stack.callback(setattr, torch, "compile", original)
        yield


def _operator_name(calling_module: str, args: tuple[Any, ...]) -> str:
    """Such as "cond", if it is one of torch's control-flow operators that asks to compile."""
    if not args or not ("higher_order_ops" in calling_module or "nn.attention" in calling_module):
        return ""
    name = getattr(args[0], "__name__", "control flow").strip("_")
    return name.removesuffix("_wrapper").removesuffix("_hop").removesuffix("_op")
