"""Every right answer passes. `verify` does the same for the solutions and the known mistakes."""

import re

import pytest

from stridewise import catalog
from stridewise.authoring.known_mistakes import SEEDS, mistake_problems
from stridewise.checking import Exercise
from stridewise.checking.judge import verdicts
from stridewise.checking.judge.plan import plan_for
from stridewise.checking.judge.verdicts import evaluate, judge
from stridewise.checking.observe.observation import decode, encode
from stridewise.checking.observe.running import observe
from tests.answers import right_answers

pytestmark = pytest.mark.slow

EXERCISES = [
    pytest.param(assignment, task, id=f"{assignment}-{task.id}")
    for assignment, tasks in catalog.bundled().items()
    for task in tasks
    if isinstance(task, Exercise)
]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
# Their indices are checked by the kernel, where a failure leaves CUDA unusable.
INDEXING = re.compile(r"index|gather|scatter|take|put|embedding|nll_loss|one_hot|unpool")


def would_stop_cuda(seen):
    is_out_of_range = seen.error and re.search("out of (bounds|range)", seen.error.message)
    return is_out_of_range and any(INDEXING.search(s.operations[-1]) for s in seen.steps[-1:])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "seed", [SEEDS[0], *(pytest.param(seed, marks=pytest.mark.thorough) for seed in SEEDS[1:])]
)
@pytest.mark.parametrize(("assignment", "exercise"), EXERCISES)
def test_right_answers_pass(assignment, exercise, seed, device):
    answers = right_answers(assignment)[exercise.id]
    assert min(map(len, (answers, exercise.mistakes, exercise.hints))) >= 2
    for number, answer in enumerate(answers):
        verdict = evaluate(exercise, answer, seed=seed, device=device)
        assert verdict.passed, f"answer {number}: {verdict.message}"


@pytest.mark.thorough
@pytest.mark.parametrize(("assignment", "exercise"), EXERCISES)
def test_mistakes_fail_for_their_reason_on_another_seed(assignment, exercise, monkeypatch):
    def observe_in_range(*arguments):
        observations = observe(*arguments)
        assert not any(map(would_stop_cuda, observations))
        return observations

    monkeypatch.setattr(verdicts, "observe", observe_in_range)
    assert list(mistake_problems(exercise, 2)) == []


@pytest.mark.parametrize(
    ("assignment", "exercise"),
    [
        pytest.param(*each.values, id=each.id, marks=[pytest.mark.thorough] if number % 4 else [])
        for number, each in enumerate(EXERCISES)
    ],
)
def test_an_observation_gives_the_same_verdict_after_travelling(assignment, exercise):
    plan = plan_for(exercise, SEEDS[0])
    for answer in (right_answers(assignment)[exercise.id][0], exercise.mistakes[0].answer):
        seen = observe(answer, plan.cases)
        assert judge(plan, decode(encode(seen))).message == judge(plan, seen).message


@pytest.mark.cuda
@pytest.mark.parametrize(("assignment", "exercise"), EXERCISES)
def test_mistakes_fail_on_a_gpu_too(assignment, exercise):
    for mistake in exercise.mistakes:
        assert not evaluate(exercise, mistake.answer, device="cuda").passed, mistake.name
