"""What a `Peak` counts when it is asked to: a graph, the backward pass, unfused attention."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from stridewise.checking import Exercise, Gradients, Grid, LoopsAllowed, Peak, Retained
from stridewise.checking.judge.plan import plan_for
from stridewise.checking.judge.verdicts import evaluate, judge
from stridewise.checking.observe.observation import decode, encode
from stridewise.checking.observe.running import observe

COUNT = 25_000
SIZE = 4 * COUNT


def large(draw):
    return (draw.numbers(COUNT),)


def exercise(*contract):
    return Exercise(
        id="sum_of_squares",
        oracle=lambda x: Grid([], [sum((2 * value) ** 2 for value in x.values)]),
        cases=lambda draw: [(draw.numbers(*draw.sizes(1)),)],
        contract=contract,
    )


def tensors_held(answer, *contract):
    return round(observe(answer, plan_for(exercise(*contract)).cases[-1:])[0].peak.total / SIZE)


def plain(x):
    doubled = 2 * x
    return doubled @ doubled


def chain(x):
    for _ in range(5):
        x = x.sin()
    return x.sum()


@pytest.mark.parametrize(
    ("answer", "rule", "tensors"),
    [
        (chain, Peak(0, "", large), 2),
        (chain, Peak(0, "", large, tracked=True), 5),
        (chain, Retained(0, "", large), 4),
        (lambda x: chain(x.detach()), Retained(0, "", large), 0),
        (lambda x: x[0] * 2, Peak(0, "", large, tracked=True), 0),
        (lambda x: x[0] * 2, Peak(0, "", large, backward=True), 1),
        (lambda x: (None, x[0] * 2), Peak(0, "", large, backward=True), 1),
    ],
)
def test_each_option_counts_its_own_part(answer, rule, tensors):
    assert tensors_held(answer, rule) == tensors


def test_an_allowed_loop_is_followed_to_its_end():
    def gathering(x):
        return [piece + 1 for piece in x.split(COUNT // 250)]

    assert tensors_held(gathering, Peak(0, "", large)) == 0
    assert tensors_held(gathering, Peak(0, "", large), LoopsAllowed()) == 1


def test_attention_counts_outside_its_fused_kernel():
    def attending(x, mask=None):
        q = x[:1000].view(1, 1, 500, 2)
        return F.scaled_dot_product_attention(q, q, q, mask)

    def masked(x):
        return attending(x, torch.ones(500, dtype=torch.bool).expand(500, 500))

    assert tensors_held(attending, Peak(0, "", large, attention=True)) == 0
    assert tensors_held(masked, Peak(0, "", large, attention=True)) == 10
    assert tensors_held(masked, Peak(0, "", large)) == 0


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        (Retained(SIZE // 2, "", large), "the result and its graph keep 100,0"),
        (Peak(SIZE, "", large, backward=True), "the call and its backward pass hold"),
    ],
)
def test_a_failure_says_what_was_counted(rule, said):
    verdict = evaluate(exercise(rule), plain)
    assert verdict.kind == "peak"
    assert said in verdict.message
    assert ".requires_grad_()" in verdict.message


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_either_kind_of_checkpoint_passes(reentrant):
    task = exercise(Gradients(), Retained(SIZE // 2, "", large))
    assert evaluate(task, lambda x: checkpoint(plain, x, use_reentrant=reentrant)).passed


def test_a_sparse_gradient_is_read():
    def by_lookup(x):
        return plain(x.gather(0, torch.arange(len(x), device=x.device), sparse_grad=True))

    assert evaluate(exercise(Gradients()), by_lookup).passed


def freezing(x):
    return plain(x.requires_grad_(False))


def going_back(x):
    result = plain(x)
    if result.requires_grad:
        result.backward()
    return result


def switching_off(x):
    torch.set_grad_enabled(False)
    return plain(x)


def freezing_for_a_while(x):
    was = x.requires_grad
    result = freezing(x)
    x.requires_grad_(was)
    return result


@pytest.mark.parametrize(
    ("answer", "kind", "said"),
    [
        (freezing, "untouched", "no longer requires a gradient"),
        (going_back, "untouched", "adds to an argument's `grad`"),
        (switching_off, "untouched", "leaves gradients switched off"),
        (freezing_for_a_while, "passed", "arguments untouched"),
    ],
)
def test_a_graph_may_not_be_freed_at_the_cost_of_the_callers_training(answer, kind, said):
    plan = plan_for(exercise(Peak(2 * SIZE, "", large, tracked=True), LoopsAllowed()))
    verdict = judge(plan, decode(encode(observe(answer, plan.cases))))
    assert verdict.kind == kind
    assert said in verdict.message
    assert torch.is_grad_enabled()


def test_a_checkpoint_that_runs_differently_is_explained():
    def forgetful(x):
        f = plain
        result = checkpoint(lambda x: f(x), x, use_reentrant=False)
        f = torch.sum
        return result

    assert "read a loop's variable" in evaluate(exercise(Gradients()), forgetful).message


def test_einsum_is_measured_without_its_planner(monkeypatch):
    planner, planned = torch.backends.opt_einsum.m, []
    monkeypatch.setattr(planner, "is_available", lambda: True)
    monkeypatch.setattr(planner, "strategy", "auto")
    monkeypatch.setattr(planner, "enabled", True)
    tensors_held(lambda x: planned.append(torch.backends.opt_einsum.enabled), Peak(0, "", large))
    assert planned == [False]
    assert torch.backends.opt_einsum.enabled
