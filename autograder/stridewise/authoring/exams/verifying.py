"""Proves every variant of an exam sound."""

from collections.abc import Iterator
from pathlib import Path

from stridewise.checking.define.problem import function_from
from stridewise.checking.judge.verdicts import evaluate
from stridewise.course.exam import Exam
from stridewise.grading.exams.problems import ExamProblems
from stridewise.sealed.examples import from_data

_SHORTEST_LEAK = 24


def exam_problems(exam: Exam, folder: Path) -> Iterator[str]:
    """The first fault of each question."""
    problems = ExamProblems(exam, folder)
    for question in exam.questions:
        faults = (_fault(exam, problems, question.id, number) for number in question.numbers)
        for number, fault in zip(question.numbers, faults, strict=True):
            if fault:
                yield f"{question.id}, variant {number}: {fault}"
                break


def _fault(exam: Exam, problems: ExamProblems, question: str, variant: int) -> str:
    problem, given = problems.of(question, variant), exam.handed_out(question, variant)
    right = function_from(problem.reference)
    if not (verdict := evaluate(problem.task, right)).passed:
        return f"the solution fails.\n{verdict.message}"
    if not (verdict := evaluate(from_data(given["task"]), right)).is_accepted:
        return f"the solution fails the examples that students have.\n{verdict.message}"
    solution = " ".join(problem.solution.split())
    if len(solution) >= _SHORTEST_LEAK and solution in " ".join(given["statement"].split()):
        return "its statement holds the solution."
    return ""
