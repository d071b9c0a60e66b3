"""Every right answer passes. `verify` does the same for the solutions and the known mistakes."""

import pytest

from stridewise import catalog
from stridewise.authoring.mistakes import SEEDS, mistake_problems
from stridewise.checking import Exercise
from stridewise.checking.judge.plan import plan_for
from stridewise.checking.judge.verdicts import evaluate, judge
from stridewise.checking.observe.observation import decode, encode
from stridewise.checking.observe.running import observe
from tests.answers import right_answers

EXERCISES = [
    pytest.param(assignment, task, id=f"{assignment}-{task.id}")
    for assignment, tasks in catalog.bundled().items()
    for task in tasks
    if isinstance(task, Exercise)
]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("assignment", "exercise"), EXERCISES)
def test_right_answers_pass(assignment, exercise, device):
    answers = right_answers(assignment)[exercise.id]
    assert len(answers) >= 2
    for seed in SEEDS:
        for number, answer in enumerate(answers):
            verdict = evaluate(exercise, answer, seed=seed, device=device)
            assert verdict.passed, f"answer {number}, seed {seed}: {verdict.message}"


@pytest.mark.parametrize(("assignment", "exercise"), EXERCISES)
def test_mistakes_fail_for_their_reason_on_another_seed(assignment, exercise):
    assert len(exercise.mistakes) >= 2
    assert len(exercise.hints) >= 2
    assert list(mistake_problems(exercise, 2)) == []


@pytest.mark.parametrize(("assignment", "exercise"), EXERCISES)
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
