"""What `torch.compile` does while a trace is open."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from stridewise.recording.calls import paused
from stridewise.recording.internals import compiler_is_loaded, control_flow_name

# Takes a name, a function, and its positional and keyword arguments.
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
    # A recorder has seen to that if it could.
    is_eager = compiler_is_loaded()

    @functools.wraps(real)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_eager
        compiled = real(*args, **kwargs)
        if torch.compile is not stand_in or threading.get_ident() != thread:
            return compiled
        if not is_eager:
            is_eager = True
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if not (name := args and control_flow_name(sys._getframe(1), args[0])):
            return compiled

        def for_real(*args: Any, **kwargs: Any) -> Any:
            with paused(), torch.compiler.set_stance("default"):
                return compiled(*args, **kwargs)

        return lambda *args, **kwargs: run_whole(name, for_real, args, kwargs)

    with ExitStack() as stack:
        stand_in.real = real  # type: ignore[attr-defined]
        torch.compile = stand_in
        stack.callback(setattr, torch, "compile", original)
        yield
