"""One page on the whole class, from which the instructor sees what to teach again."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from stridewise.course.outline import Outline, Question
from stridewise.errors import StridewiseError
from stridewise.files import write_atomically
from stridewise.grading.course import Course
from stridewise.grading.gradebook.standing import Standing
from stridewise.grading.gradebook.standings import Standings
from stridewise.grading.pages.likeness import Likenesses, SameAnswer, SolutionTrace
from stridewise.grading.pages.outcomes import (
    Outcome,
    State,
    load_graded,
    load_handouts,
    load_outcomes,
)
from stridewise.grading.pages.rendering import render
from stridewise.grading.pages.topics import WeakTopic, WeakTopics
from stridewise.grading.pages.variants import VariantComparison
from stridewise.grading.records import CellRecord
from stridewise.notebooks.notes import is_repair
from stridewise.notebooks.reading import read_notebook
from stridewise.verdict import FAULTS, KINDS, NOT_ATTEMPTED

_BANDS = 10
_KINDS = KINDS | FAULTS | {"partial": "partial credit"}


@dataclass
class CommonMistake:
    """The students who went wrong on one exercise in one way, with the first as an example."""

    name: str
    example: Outcome
    finding: CellRecord
    students: list[str] = field(default_factory=list)


@dataclass
class Tally:
    """How the class did on one exercise."""

    notebook: str
    question: Question
    states: Counter[State] = field(default_factory=Counter)
    scores: list[float] = field(default_factory=list)
    max_score: float = 0.0
    mistakes: dict[str, CommonMistake] = field(default_factory=dict)
    # For a question of an exam.
    variants: VariantComparison | None = None

    def add(self, student: str, outcome: Outcome) -> None:
        if self.variants and outcome.asked:
            self.variants.add(student, outcome.asked, outcome.state == "right")
        self.states[outcome.state] += 1
        self.max_score = outcome.max_score
        if outcome.state != "pending":
            self.scores.append(outcome.score)
        if outcome.state in ("right", "blank"):
            return
        faults = (fault for fault in outcome.faults if fault.kind != NOT_ATTEMPTED)
        for name, fault in {_name_of(fault): fault for fault in faults}.items():
            self.mistakes.setdefault(name, CommonMistake(name, outcome, fault)).students.append(
                student
            )

    @property
    def pass_rate(self) -> float | None:
        """The share with full marks, of those who have their marks."""
        return self.states["right"] / len(self.scores) if self.scores else None


@dataclass(frozen=True)
class ClassReport:
    results: Standings
    graded: list[Standing]
    # Those with a submission that has no current score, and those with none.
    waiting: list[Standing]
    missing: list[Standing]
    failed: list[Standing]
    tallies: list[Tally]
    topics: list[WeakTopic]
    # One for each notebook.
    likenesses: list[Likenesses]

    @property
    def scores(self) -> list[float]:
        return [result.score for result in self.graded if result.score is not None]

    @property
    def median(self) -> float:
        return statistics.median(self.scores)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def distribution(self) -> list[int]:
        """How many scored in each tenth of the range. Full marks and more count in the top one."""
        shares = (score / (self.results.max_score or 1) for score in self.scores)
        bands = Counter(min(math.floor(share * _BANDS + 1e-9), _BANDS - 1) for share in shares)
        return [bands[band] for band in range(_BANDS)]

    @property
    def mistakes(self) -> list[CommonMistake]:
        found = (mistake for tally in self.tallies for mistake in tally.mistakes.values())
        return sorted(found, key=lambda mistake: -len(mistake.students))

    @property
    def repaired(self) -> list[Standing]:
        return [result for result in self.graded if any(map(is_repair, result.notes))]

    @property
    def same_answers(self) -> list[SameAnswer]:
        found = (same for each in self.likenesses for same in each.same_answers)
        return sorted(found, key=lambda same: -len(same.students))

    @property
    def traces(self) -> list[tuple[Standing, list[SolutionTrace]]]:
        """The students in whose answers the solution shows, those with the most first."""
        found = (
            (result, [t for each in self.likenesses for t in each.traces.get(result.student, ())])
            for result in self.graded
        )
        return sorted((row for row in found if row[1]), key=lambda row: -len(row[1]))


def _name_of(fault: CellRecord) -> str:
    return fault.mistake or _KINDS.get(fault.kind, fault.kind)


def _solutions(results: Standings, notebook: str) -> dict[str, str]:
    source = results.course.folder("source", results.name) / f"{notebook}.ipynb"
    try:
        return Outline(read_notebook(source).cells).texts
    except StridewiseError:
        return {}  # Markers are still found without it.


def make_report(course: Course, assignment: str) -> ClassReport:
    results, students = load_graded(course, assignment)
    graded = [result for result in students if result.has_score]
    tallies, topics, likenesses = [], WeakTopics(), []
    for handout in load_handouts(results):
        likenesses.append(alike := Likenesses(handout, _solutions(results, handout.name)))
        counted = [Tally(handout.name, question) for question in handout.questions]
        for tally in counted:
            if handout.exam and (asked := handout.exam.by_id.get(tally.question.title)):
                tally.variants = VariantComparison(asked.family)
        for result in graded:
            outcomes = load_outcomes(course, assignment, result, handout)
            for tally, outcome in zip(counted, outcomes, strict=True):
                if outcome.marks:
                    tally.add(result.student, outcome)
                    topics.add(result.student, handout.name, outcome)
                    alike.add(result, outcome)
        tallies += [tally for tally in counted if tally.states]
    waiting, missing, failed = (
        [result for result in students if result.status == status]
        for status in ("ungraded", "missing", "failed")
    )
    return ClassReport(
        results, graded, waiting, missing, failed, tallies, topics.ranked(), likenesses
    )


def write_report(report: ClassReport, path: Path) -> None:
    write_atomically(path, render("report.html", report=report))
