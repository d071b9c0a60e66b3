"""From a kernel's replies to an autograded notebook and its record. nbgrader's rules score it."""

import builtins
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from nbformat import NotebookNode
from nbgrader import preprocessors, utils
from traitlets.config import Config

from stridewise.course.checks import unclear_check
from stridewise.errors import StridewiseError
from stridewise.execution.kernel.outputs import Output, error_output
from stridewise.execution.kernel.protocol import CHECK_SKIPPED, Step
from stridewise.execution.supervision.replies import Reply
from stridewise.explain.picture.panel import Panel
from stridewise.grading.assignment import Assignment
from stridewise.grading.records import CellRecord, SubmissionRecord
from stridewise.grading.submissions.loading import Submission, steps_of
from stridewise.notebooks.cells import grade_id, is_test
from stridewise.notebooks.nodes import to_node

if TYPE_CHECKING:
    from stridewise.execution.judging import Judge

_FAULT_NAMES = {
    "timeout": "CellTimeoutError",
    "memory": "MemoryError",
    "crash": "KernelDied",
    "output": "OutputLimitError",
}
_KINDS = {name: kind for kind, name in _FAULT_NAMES.items()}
_WITHOUT_DETAIL = {
    "timeout": "This code ran out of time and was stopped.",
    "memory": "This code ran out of memory.",
    "crash": "This code crashed Python.",
    "output": "This code produced too much output.",
}
_ABSENT = Reply([error_output("NotSubmitted", "This notebook was not submitted.")])


@dataclass(frozen=True)
class _Diagnosis:
    kind: str
    message: str
    mistake: str | None = None
    panels: list[Panel] = field(default_factory=list)


def _first_error(outputs: list[Output]) -> Output | None:
    return next((output for output in outputs if output["output_type"] == "error"), None)


def _outputs_of(reply: Reply) -> list[Output]:
    if reply.fault:
        return [error_output(_FAULT_NAMES[reply.fault.kind], reply.fault.message)]
    return reply.outputs


def _diagnose(error: Output, *, hidden: bool) -> _Diagnosis:
    name, value = error["ename"], error["evalue"][:500]
    if name in _KINDS:
        kind = _KINDS[name]
        return _Diagnosis(kind, value if value and not hidden else _WITHOUT_DETAIL[kind])
    if hidden and error not in _ABSENT.outputs:
        # An exception's text, and even its name, could carry a hidden test back to the student.
        named = name if name.endswith("Error") and hasattr(builtins, name) else "an exception"
        return _Diagnosis("error", f"The code stopped with {named}.")
    return _Diagnosis("error", f"{name}: {value}" if value else name)


class Scorer:
    def __init__(self, assignment: Assignment, judge: "Judge | None", config: Config) -> None:
        self._assignment, self._judge = assignment, judge
        mark = preprocessors.ClearHiddenTests(config=config).begin_test_delimeter
        self._has_hidden_tests = any(
            mark in cell.source
            for template in assignment.templates.values()
            for cell in template.cells
        )
        filters = (
            preprocessors.IgnorePattern(config=config),
            preprocessors.LimitOutput(config=config),
        )
        self._filters = [each for each in filters if each.enabled]

    def score(self, submission: Submission, replies: list[list[Reply]]) -> SubmissionRecord:
        """Also fills the submission's notebooks with their outputs."""
        cells: list[CellRecord] = []
        runs = iter(replies)
        for name, notebook in submission.notebooks.items():
            answered = itertools.repeat(_ABSENT) if name in submission.absent else iter(next(runs))
            cells += self._score_notebook(name, notebook, answered)
        return SubmissionRecord(
            submission.student,
            "repaired" if submission.notes else "graded",
            sum((cell.score for cell in cells), 0.0),
            sum((cell.max_score for cell in cells), 0.0),
            submission.notes,
            cells,
        )

    def _score_notebook(
        self, name: str, notebook: NotebookNode, replies: Iterator[Reply]
    ) -> Iterator[CellRecord]:
        counter = itertools.count(1)
        # What stopped a cell since the last test, which is usually why that test finds no answer.
        earlier: Output | None = None
        for cell in notebook.cells:
            if cell.cell_type != "code":
                continue
            ran = [(step, next(replies)) for step in steps_of(cell, name, self._assignment)]
            outputs, diagnosis = self._run_of(ran)
            self._fill(cell, outputs, next(counter) if ran else None)
            if is_test(cell):
                if any(CHECK_SKIPPED in output.get("text", "") for output in outputs):
                    # Under another name, or inside a helper. Any answer would pass.
                    raise unclear_check(grade_id(cell))
                exercise = next((step.exercise for step, _ in ran if step.exercise), None)
                yield self._record(name, cell, exercise, diagnosis, earlier)
                earlier = None
            elif utils.is_solution(cell) or earlier is None:
                earlier = _first_error(outputs) or earlier

    def _run_of(self, ran: list[tuple[Step, Reply]]) -> tuple[list[Output], _Diagnosis | None]:
        """A cell's outputs up to its first error, and the checker's last word if it had one."""
        outputs: list[Output] = []
        diagnosis = None
        for step, reply in ran:
            # Only a cell's last statement has a result.
            outputs = [output for output in outputs if output["output_type"] != "execute_result"]
            if step.exercise is None:
                outputs += _outputs_of(reply)
            elif error := _first_error(_outputs_of(reply)):
                outputs.append(error)
            else:
                shown, diagnosis = self._check(step.exercise, reply.observations)
                outputs += shown
            if _first_error(outputs):
                break
        return outputs, diagnosis

    def _check(self, exercise: str, observations: bytes) -> tuple[list[Output], _Diagnosis]:
        assert self._judge is not None
        verdict = self._judge.verdict(exercise, observations)
        message = verdict.message.encode(errors="replace").decode()
        outputs: list[Output] = [
            {"output_type": "stream", "name": "stdout", "text": message + "\n"}
        ]
        if not verdict.passed:
            outputs.append(error_output("CheckFailed", f"{exercise} ({verdict.kind})"))
        return outputs, _Diagnosis(verdict.kind, message, verdict.mistake, list(verdict.panels))

    def _fill(self, cell: NotebookNode, outputs: list[Output], count: int | None) -> None:
        cell.execution_count, cell.outputs = count, to_node(outputs)
        for output in cell.outputs:
            if output.output_type == "execute_result":
                output.execution_count = count
                # nbgrader cannot score a result that has no text.
                output.data["text/plain"] = output.data.get("text/plain") or " "
        for each in self._filters:
            each.preprocess_cell(cell, {}, 0)

    def _record(
        self,
        notebook: str,
        cell: NotebookNode,
        exercise: str | None,
        verdict: _Diagnosis | None,
        earlier: Output | None,
    ) -> CellRecord:
        try:
            score, most = utils.determine_grade(cell)
        except ValueError as error:
            raise StridewiseError(f"Test cell {grade_id(cell)}: {error}. Mend the test.") from None
        passed = score == most and (most > 0 or not utils.has_failed(cell))
        if verdict is None or (verdict.kind == "passed") != passed:
            verdict = self._explain(cell, passed, earlier)
        section = self._judge.section(exercise) if self._judge and exercise and not passed else None
        return CellRecord(
            notebook, grade_id(cell), exercise, float(score), most, passed,
            verdict.kind, verdict.message, verdict.mistake, section or None, verdict.panels,
        )  # fmt: skip

    def _explain(self, cell: NotebookNode, passed: bool, earlier: Output | None) -> _Diagnosis:
        if passed:
            return _Diagnosis("passed", "The tests pass.")
        error = _first_error(cell.outputs)
        if error and earlier and error["ename"] == "NameError":
            cause = _diagnose(earlier, hidden=self._has_hidden_tests)
            return _Diagnosis(cause.kind, f"A cell above did not finish. {cause.message}")
        if error:
            return _diagnose(error, hidden=self._has_hidden_tests)
        if utils.has_failed(cell):
            return _Diagnosis("error", "The code wrote to stderr, which nbgrader scores as 0.")
        return _Diagnosis("partial", "Some of the tests pass.")
