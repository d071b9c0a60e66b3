"""What a `Peak` counts when it is asked to: a graph, the backward pass, unfused attention."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from stridewise.checking import Exercise, Gradients, Grid, LoopsAllowed, Peak, Retained
from stridewise.checking.judge.plan import plan_for
from stridewise.checking.judge.verdicts import evaluate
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
        return attending(x, torch.tensor(True).expand(500, 500))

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
