"""One generated problem: its task, its statement, a right answer and a worked explanation."""

import ast
import functools
import hashlib
import json
import textwrap
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from stridewise.checking.define.exercise import Exercise, Task
from stridewise.checking.define.grid import Grid
from stridewise.explain.picture.panel import Panel
from stridewise.explain.picture.picture import Picture
from stridewise.explain.picture.snapshot import panels_of
from stridewise.layout import Layout


class Passage(NamedTuple):
    """Markdown, and the picture that goes under it."""

    markdown: str
    panels: Sequence[Panel] = ()

    @property
    def text(self) -> str:
        """With the picture as text, for a terminal."""
        return f"{self.markdown}\n\n{Picture(self.panels).text}" if self.panels else self.markdown


def pictured(**named: torch.Tensor | Grid) -> list[Panel]:
    """Panels for a problem. A tensor is drawn with its layout and storage, a grid without."""
    tensors = [(name, value) for name, value in named.items() if not isinstance(value, Grid)]
    # A storage's key holds its address, which differs from run to run.
    numbers: dict[Hashable, int] = {}
    panels = {
        panel.name: replace(panel, storage=numbers.setdefault(panel.storage, len(numbers)))
        for panel in panels_of(tensors)
    }
    return [
        Panel(name, Layout.packed(value.shape), value.dtype or "int64", value.values, None, 0)
        if isinstance(value, Grid)
        else panels[name]
        for name, value in named.items()
    ]


def definition(name: str, parameters: Sequence[str], body: str) -> str:
    indented = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f"def {name}({', '.join(parameters)}):\n{indented}"


def function_from(source: str) -> Callable[..., Any]:
    """The function that `source` defines. It may use `torch` and `F`."""
    defined: dict[str, Callable[..., Any]] = {}
    exec(compile(source, "<answer>", "exec"), {"torch": torch, "F": torch.nn.functional}, defined)
    (function,) = defined.values()
    return function


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    task: Task
    # In Markdown. It does not name the function, since whoever asks chooses that name.
    question: str
    # The picture under the statement.
    panels: Sequence[Panel] = ()
    # The body of a right answer. A prediction's is `return` and a literal.
    solution: str
    explain: Callable[[], Iterable[Passage]] = tuple
    # `Family.make` fills these in.
    family: str = ""
    level: int = 0
    seed: int | str = ""

    @property
    def id(self) -> str:
        return self.task.id

    @property
    def type(self) -> str:
        return self.task.type

    @property
    def statement(self) -> str:
        """The question in Markdown, with a prediction's code or an exercise's contract."""
        question = textwrap.dedent(self.question).strip()
        if isinstance(self.task, Exercise):
            rules = [f"**{r.word.capitalize()}:** {r.meaning}." for r in self.task.contract]
            return "\n\n".join([question, *rules])
        return f"```python\n{textwrap.dedent(self.task.code).strip()}\n```\n\n{question}"

    @property
    def text(self) -> str:
        """The statement, with its picture as text."""
        return Passage(self.statement, self.panels).text

    @property
    def stub(self) -> str:
        return self._defined("raise NotImplementedError()")

    @property
    def reference(self) -> str:
        """The source of a right answer. `function_from` makes it callable."""
        return self._defined(self.solution)

    @property
    def literal(self) -> Any:
        """A prediction's right answer."""
        return ast.literal_eval(self.solution.rpartition("return ")[2].strip())

    @functools.cached_property
    def explanation(self) -> tuple[Passage, ...]:
        """The worked steps, which are made on first use."""
        return tuple(self.explain())

    @functools.cached_property
    def digest(self) -> str:
        """Equal for two problems that ask the same, whatever their ids and seeds."""
        drawn = [
            (panel.name, panel.layout.shape, [panel.element(at) for at in panel.layout.slots()])
            for panel in self.panels
        ]
        code = "" if isinstance(self.task, Exercise) else self.task.code
        asked = json.dumps([self.question, code, drawn], default=repr)
        return hashlib.sha256(asked.encode()).hexdigest()[:16]

    def _defined(self, body: str) -> str:
        parameters = self.task.parameters if isinstance(self.task, Exercise) else []
        return definition(self.id, parameters, body)
