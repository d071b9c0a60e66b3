"""Converts a task to the plain data that students get, and back to a task that `check` can use.

The data holds example cases and their expected results. It leaves out the oracle and the known
mistakes, which would give the answer away.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch

from stridewise.checking.define import rules
from stridewise.checking.define.cases import Buffer, Case, Input, Metering, Placeholder
from stridewise.checking.define.exercise import Exercise, Prediction, Task
from stridewise.checking.define.grid import ANY_INT, Grid
from stridewise.checking.judge.plan import Expected, Plan, Seed, new_plan, plan_for
from stridewise.checking.verdict import Verdict
from stridewise.errors import StridewiseError
from stridewise.layout import Layout

Data = dict[str, Any]
EXAMPLE_SEED = "examples"
_FLAGS = ("probe", "baseline", "pure", "gradients", "operations", "delicate")
_ONLY_EXAMPLES = "These are examples: it is graded on other inputs too."
# For these kinds of failure, the diagnosis may give the strides and offset of the expected view.
# They would answer an exam's question, so an exam shows these texts instead.
_EXPECTED_IN_AN_EXAM = {
    rules.View.kind: "a view, with no memory allocated",
    rules.Lazy.kind: "a view if one exists, and otherwise a single copy",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class SealedExercise(Exercise):
    """An exercise that was read from data. It has examples in place of an oracle."""

    data: Data

    @property
    def parameters(self) -> list[str]:
        return list(self.data["parameters"])


class SealedPrediction(Prediction):
    """A prediction that was read from data. Only the form of an answer can be checked."""


def to_data(task: Task, *, in_exam: bool = False) -> Data:
    """Return all that students get of a task. Exams have fewer examples, and no hints."""
    data: Data = {"id": task.id, "type": task.type, "in_exam": in_exam}
    if not in_exam:
        data |= {"hints": list(task.hints), "section": task.section}
    if isinstance(task, Prediction):
        return data | {"parameters": [], "parts": task.parts}
    plan = plan_for(task, EXAMPLE_SEED)
    chosen = _example_numbers(task, in_exam)
    if chosen:
        # The plan's last cases have no expected results, so they give nothing away.
        cases = [plan.cases[n] for n in chosen] + plan.cases[len(plan.expected) :]
    else:
        # No result can be handed out, but one input still shows whether the answer runs.
        cases = plan.cases[:1]
    data |= {
        "parameters": task.parameters,
        "contract": list(map(_rule_data, task.contract)),
        "cases": list(map(_case_data, cases)),
        "expected": [_expected_data(task, plan.cases[n], plan.expected[n]) for n in chosen],
    }
    _require_readable(task, data)
    return data


def from_data(data: Data) -> Task:
    shared = {"id": data["id"], "hints": data.get("hints", ()), "section": data.get("section", "")}
    if data["type"] == Prediction.type:
        return SealedPrediction(**shared, code="", ask=", ".join("_" * data["parts"]))
    contract = list(map(_rule_from, data["contract"]))
    return SealedExercise(**shared, oracle=_absent, cases=_absent, contract=contract, data=data)


def _absent(*_: object) -> NoReturn:
    raise AssertionError("only the grader has the definition of a sealed exercise")


def _example_numbers(task: Exercise, in_exam: bool) -> range:
    """Return the indices of the plan's cases that are handed out as examples.

    They are chosen so that an answer that only looks up the examples fails when it is graded.
    """

    def inputs(seed: Seed) -> list[tuple[str, ...]]:
        plan = plan_for(task, seed)
        # The long cases come last among these. They are left out to keep the notebook small.
        return [case.key for case in plan.cases[: len(plan.expected)] if not case.long]

    drawn = inputs(EXAMPLE_SEED)
    # If every input has the same result, a single example would give the answer away.
    results = plan_for(task, EXAMPLE_SEED).expected[: len(drawn)]
    if len({_to_code(each.result) for each in results}) == 1:
        return range(0)
    if in_exam:
        return range(0, len(drawn) - 1, 3)
    # If the cases do not depend on the seed, the grader uses the same ones, so half are held back.
    are_fixed = set(inputs(0)) <= set(drawn)
    return range(0, len(drawn) - 1, 2) if are_fixed else range(len(drawn))


class _Verbatim(str):
    """A string whose repr has no quotes, so that it appears as code in the repr of a tuple."""

    __repr__ = str.__str__


def _to_code(value: Any) -> str:
    """Write a value as a Python expression, which `_from_code` evaluates."""

    def plain(item: Any) -> Any:
        if isinstance(item, Grid):
            return _Verbatim(f"Grid({item.shape}, {item.values}, {item.dtype!r})")
        return tuple(map(plain, item)) if isinstance(item, tuple | list) else item

    return repr(plain(value))


def _from_code(text: str, **names: object) -> Any:
    known = {"torch": torch, "inf": math.inf, "nan": math.nan, "any": ANY_INT}
    return eval(text, {**known, "Grid": Grid, "Layout": Layout, **names})


def _case_data(case: Case) -> Data:
    def as_code(spec: Input) -> _Verbatim:
        view = f"over({case.buffers.index(spec.buffer)}, {spec.expression!r})"
        return _Verbatim(f"{view}.borrowed()" if spec.is_borrowed else view)

    return {
        "buffers": [(buffer.code, buffer.dtype) for buffer in case.buffers],
        "args": repr(case.arguments(as_code, _Verbatim("device"))),
        "flags": [name for name in _FLAGS if getattr(case, name)],
        "peak": case.peak and case.peak._asdict(),
        "frozen": list(case.frozen),
    }


def _case_from(data: Data) -> Case:
    buffers = [Buffer(*fields) for fields in data["buffers"]]

    def over(number: int, expression: str) -> Input:
        return Input.over(buffers[number], expression)

    args = _from_code(data["args"], over=over, device=Placeholder.DEVICE)
    peak = Metering(**data["peak"]) if data["peak"] else None
    frozen = tuple(data.get("frozen", ()))
    return Case(args, peak=peak, frozen=frozen, **dict.fromkeys(data["flags"], True))


def _expected_data(task: Exercise, case: Case, expected: Expected) -> Data:
    if expected.error:
        return {"error": (type(expected.error).__name__, str(expected.error))}
    data: Data = {"result": _to_code(expected.result)}
    if task.rule(rules.View) or task.rule(rules.Lazy):
        data["views"] = [view and tuple(view) for view in expected.views]
    if case.gradients:
        data["gradients"] = list(expected.gradients.items())
    if budgets := [rule for rule in task.contract if isinstance(rule, rules.Budget)]:
        data["caps"] = {rule.meaning: expected.cap(rule) for rule in budgets}
    return data


class _StoredExpected(Expected):
    """What is expected on one case, read from the data and not computed by an oracle."""

    def __init__(self, case: Case, data: Data) -> None:
        def oracle(*_: object) -> Any:
            if "error" in data:
                name, message = data["error"]
                raise type(name, (Exception,), {})(message)
            return _from_code(data["result"])

        super().__init__(oracle, case, (Exception,) if "error" in data else ())
        self.views = [
            view and Layout(tuple(view[0]), tuple(view[1]), view[2])
            for view in data.get("views", ())
        ]
        self.gradients = dict(data.get("gradients", ()))
        self._caps: dict[str, int] = data.get("caps", {})

    def cap(self, rule: rules.Budget) -> int:
        return self._caps[rule.meaning]


def _rule_data(rule: rules.Rule) -> Data:
    """Return a rule's texts and numbers. Its functions are the instructor's secret code."""
    kind = next(each for each in type(rule).__mro__ if each.__module__ == rules.__name__)
    fields = {"kind": rule.kind, "word": rule.word, "meaning": rule.meaning} | vars(rule)
    return {"class": kind.__name__} | {
        name: sorted(value) if isinstance(value, frozenset) else value
        for name, value in fields.items()
        if isinstance(value, str | int | frozenset | Metering)
    }


def _rule_from(data: Data) -> rules.Rule:
    rule: rules.Rule = object.__new__(getattr(rules, data["class"]))
    vars(rule).update(data)
    if isinstance(rule, rules.Peak):
        rule.metering = Metering(*data["metering"])
    return rule


def _require_readable(task: Exercise, data: Data) -> None:
    """Raise an error if the cases and results do not come back unchanged from the data."""
    try:
        read = [_case_data(_case_from(each)) for each in data["cases"]]
        results = [each["result"] for each in data["expected"] if "result" in each]
        is_same = read == data["cases"] and all(
            _to_code(_from_code(text)) == text for text in results
        )
    except (SyntaxError, NameError, TypeError, AttributeError):
        is_same = False
    if not is_same:
        raise StridewiseError(
            f"`{task.id}` cannot be sealed, because its arguments or results are not plain data. "
            "Use tensors, numbers, strings, None, slices, and tuples, lists or dicts of those."
        )


@new_plan.register
def _prediction_plan(task: SealedPrediction, seed: Seed) -> Plan:
    return Plan(task, [Case((), pure=True, literal=True)], [])


@new_plan.register
def _exercise_plan(task: SealedExercise, seed: Seed) -> Plan:
    cases = list(map(_case_from, task.data["cases"]))
    expected: list[Expected] = list(map(_StoredExpected, cases, task.data["expected"]))
    in_exam = task.data["in_exam"]
    for_student = functools.partial(_for_student, in_exam=in_exam)
    return Plan(task, cases, expected, edit_verdict=for_student, may_name_layouts=not in_exam)


def _for_student(verdict: Verdict, *, in_exam: bool) -> Verdict:
    """Say that a pass covers only the examples, and keep an exam's answer out of a failure."""
    diagnosis = verdict.diagnosis
    if verdict.passed:
        return replace(verdict, diagnosis=replace(diagnosis, remark=_ONLY_EXAMPLES))
    if not in_exam:
        return verdict
    if verdict.kind in _EXPECTED_IN_AN_EXAM and diagnosis.expected:
        diagnosis = replace(diagnosis, expected=_EXPECTED_IN_AN_EXAM[verdict.kind])
    # The expected values only restate the question, but their layout would answer it.
    panels = [
        panel.values_alone() if panel.name == "expected" else panel for panel in verdict.panels
    ]
    return replace(verdict, diagnosis=diagnosis, panels=panels)
