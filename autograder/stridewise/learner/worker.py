"""The child process that runs a learner's code. It answers one line of JSON with another."""

import __future__

import builtins
import contextlib
import dataclasses
import json
import linecache
import os
import queue
import sys
import threading
import types
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

import stridewise
from stridewise import catalog
from stridewise.checking.devices import resolve_device
from stridewise.checking.judge.verdicts import evaluate
from stridewise.errors import StridewiseError
from stridewise.explain.picture.picture import Picture
from stridewise.files import read_text
from stridewise.learner.checker import outcome_of, report
from stridewise.learner.outcome import Outcome

# Left in a cell, these would take hints, reset answers or start this check again.
_SILENCED = ("check", "hint", "solution", "reset", "progress", "show", "explore")


def _nothing(*args: object, **kwargs: object) -> None:
    pass


class _Shell:
    """What IPython's magics become: `%time` and `%run` define things, and the rest do nothing."""

    system = getoutput = run_cell_magic = staticmethod(_nothing)

    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names

    def run_line_magic(self, magic: str, argument: str) -> Any:
        if magic == "run":
            path = Path(argument.removeprefix("-i").strip(" '\""))
            exec(compile(read_text(path), str(path), "exec"), self._names)
        elif magic == "time":
            scope = sys._getframe(1).f_locals
            with contextlib.suppress(SyntaxError):
                return eval(argument, self._names, scope)
            exec(argument, self._names, scope)
        return None


class _Session:
    def __init__(self) -> None:
        self._device = "cpu"
        self._folder: Path | None = None
        self._names: dict[str, Any] = {}
        self._errors: dict[str, str] = {}
        self._flags = 0
        self._search_path = list(sys.path)

    def start(self, device: str | None) -> None:
        self._device = resolve_device(device)
        for name in _SILENCED:
            setattr(stridewise, name, _nothing)
        vars(builtins)["display"] = _nothing
        # A first check imports more of torch, which must not count as some answer's time.
        evaluate(next(iter(catalog.bundled().values()))[0], _nothing)
        # Bytecode is matched to its source by the second, which would hide a quick edit.
        sys.dont_write_bytecode = True

    def begin(self, path: str) -> None:
        """Start a file afresh, undoing the settings that the one before may have changed."""
        file = Path(path)
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
        torch.set_grad_enabled(True)
        for name, module in list(sys.modules.items()):
            origin = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(origin, str) and Path(origin).parent == self._folder:
                del sys.modules[name]
        self._folder, self._errors, self._flags = file.parent, {}, 0
        os.chdir(file.parent)
        sys.path[:] = [*self._search_path, str(file.parent)]
        # A script is imported, not run, so its `if __name__ == "__main__"` part stays out.
        module = types.ModuleType("answers" if file.suffix.lower() == ".py" else "__main__")
        sys.modules[module.__name__] = module
        self._names = vars(module)
        self._names.update(__file__=path, get_ipython=lambda: _Shell(self._names))

    def run(self, text: str, origin: str, line: int, binds: list[str]) -> str | None:
        """Run a statement, and describe its exception if it raises one."""
        filename = origin if Path(origin).is_absolute() else f"<{origin}>"
        above = linecache.getlines(filename) if line > 1 else []
        lines = [*[*above, *["\n"] * line][: line - 1], *(row + "\n" for row in text.split("\n"))]
        linecache.cache[filename] = (0, None, lines, filename)
        try:
            exec(self._compiled(text, filename, line), self._names)
        except BaseException as error:
            said = str(error)[:400]
            if isinstance(error, SyntaxError) and error.filename == filename:
                said, line = error.msg, error.lineno or line
            problem = f"{type(error).__name__} on line {line}" + (f": {said}" if said else "")
            self._errors.update(dict.fromkeys(binds, problem))
            return problem
        return None

    def _compiled(self, text: str, filename: str, line: int) -> types.CodeType:
        padding = "\n" * (line - 1)
        try:
            compiled = compile(padding + text, filename, "exec", self._flags)
        except SyntaxError:
            from IPython.core.inputtransformer2 import TransformerManager

            padding += text[: len(text) - len(text.lstrip("\n"))]
            python = TransformerManager().transform_cell(text)
            compiled = compile(padding + python, filename, "exec", self._flags)
        self._flags |= compiled.co_flags & __future__.annotations.compiler_flag
        code: types.CodeType = compiled
        return code

    def check(self, exercise: str) -> dict[str, Any]:
        return dataclasses.asdict(self._outcome(exercise))

    def _outcome(self, exercise: str) -> Outcome:
        try:
            task = catalog.find(exercise, self._folder)
        except StridewiseError as error:
            advice = f"An instructor's own needs its {catalog.OWN_EXERCISES} beside this file."
            return Outcome.failed(exercise, "error", f"{error} {advice}")
        if exercise not in self._names:
            why = self._errors.get(exercise, "the function must keep this name")
            return Outcome.failed(exercise, "error", f"`{exercise}` is not defined: {why}")
        verdict = evaluate(task, self._names[exercise], device=self._device)
        picture = Picture(verdict.panels).text if verdict.panels else ""
        return outcome_of(verdict, report(verdict, picture, f"run `stridewise hint {exercise}`"))


def _listen(requests: Iterable[str], inbox: "queue.SimpleQueue[str]") -> None:
    for request in requests:
        inbox.put(request)
    # The parent has gone. An answer that hangs must not outlive it.
    os._exit(0)


def serve() -> None:
    # The pipes move aside, so that the learner's code neither reads requests nor garbles replies.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    inbox: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    session = _Session()
    while True:
        action, *arguments = json.loads(inbox.get())
        try:
            reply = {"value": getattr(session, action)(*arguments)}
        except StridewiseError as error:
            reply = {"error": str(error)}
        if action == "start":
            # Up to here stderr tells the parent why a start failed. From here it is the learner's.
            os.dup2(nowhere, 2)
        replies.write(json.dumps(reply) + "\n")
        replies.flush()
