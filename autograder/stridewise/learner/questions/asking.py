"""`ask`: run a block, and hold back what it shows until the reader has answered."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from stridewise.course.questions import require_id
from stridewise.errors import StridewiseError
from stridewise.explain.show import display, notebook_shell
from stridewise.learner.questions.page import FoldedQuestion, HeldOutput
from stridewise.learner.questions.parts import Asking
from stridewise.learner.workspace.folder import Workspace


class _Holder(io.TextIOBase):
    """Stands in for standard output and for IPython's display, to keep the two in order."""

    is_publishing = False

    def __init__(self) -> None:
        self.outputs: list[HeldOutput] = []
        self._printed: HeldOutput | None = None

    def write(self, text: str) -> int:
        if self._printed is None:
            self._printed = HeldOutput({"text/plain": ""}, {})
            self.outputs.append(self._printed)
        self._printed.data["text/plain"] += text
        return len(text)

    def publish(self, data: dict[str, Any], metadata: Any = None, **_: object) -> None:
        self._printed = None
        self.outputs.append(HeldOutput(data, metadata or {}))


@contextmanager
def ask(question_id: str) -> Iterator[Asking]:
    """The block works out the right answers, and hands them to the methods of what this yields."""
    require_id(question_id)
    question, holder, shell = Asking(), _Holder(), notebook_shell()
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(holder))
        if shell:
            stack.callback(setattr, shell, "display_pub", shell.display_pub)
            shell.display_pub = holder
        yield question
    if not question.parts:
        raise StridewiseError(
            f'{question_id!r} asks nothing. Add a part, such as question.typed("shape", y.shape).'
        )
    if shell and (workspace := Workspace.around(Path.cwd())):
        # Without widgets the question still works, and only `progress` misses it.
        with suppress(ImportError):
            from stridewise.learner.questions.recorder import recorder_for

            recorder_for(workspace)
    display(FoldedQuestion(question_id, question.parts, holder.outputs))
