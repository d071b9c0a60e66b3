"""Wrong answers that are right on the usual small inputs, tried on an instructor's exercises."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from stridewise.checking import Exercise, Gradients, Grid, Largest, LoopsAllowed, Mistake, Peak
from stridewise.checking.judge.plan import plan_for
from stridewise.checking.judge.verdicts import judge
from stridewise.checking.observe.observation import decode, encode
from stridewise.checking.observe.running import observe
from stridewise.sealed.examples import from_data, to_data
from tests.checking import samples


def verdict_on(exercise, answer):
    plan = plan_for(exercise, 0)
    return judge(plan, decode(encode(observe(answer, plan.cases))))


def two_vectors(draw):
    (length,) = draw.sizes(1)
    yield draw.numbers(length), draw.numbers(length)


PRODUCT = samples.exercise(
    "product", lambda x, w: Grid.of(x.shape, lambda i: x[i] * w[i]), Gradients(), cases=two_vectors
)


def unfreezing(x, w):
    return x * w.requires_grad_()


def unfreezing_for_a_moment(x, w):
    was_tracked = w.requires_grad
    w.requires_grad_().requires_grad_(was_tracked)
    return x * w


def checkpointing(reentrant):
    return lambda x, w: checkpoint(lambda x: x * w, x, use_reentrant=reentrant)


@pytest.mark.parametrize("exercise", [PRODUCT, from_data(to_data(PRODUCT))], ids=["open", "sealed"])
@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (unfreezing, "changed `requires_grad` of the caller's `w`"),
        (unfreezing_for_a_moment, "right on"),
        (checkpointing(True), "no gradient reaches `w` when no other argument requires one"),
        (checkpointing(False), "right on"),
    ],
)
def test_any_argument_may_be_frozen(exercise, answer, said):
    assert said in verdict_on(exercise, answer).message


POSITIVES = samples.exercise(
    "positives",
    lambda x: Grid([], [sum(value > 0 for value in x.values)], "int64"),
    LoopsAllowed(),
    cases=samples.float_matrices,
)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (lambda x: (x > 0).sum(), "passed"),
        (lambda x: sum((piece > 0).sum() for piece in x.split(64)), "passed"),
        (lambda x: (x > 0).sum(dtype=torch.int8).long(), "values"),
        (lambda x: sum((x[:64] > 0).sum() for _ in x.split(64)), "values"),
        (lambda x: (x[:, :128] > 0).sum(), "values"),
    ],
)
def test_each_axis_is_also_tried_long(answer, kind):
    verdict = verdict_on(POSITIVES, answer)
    assert verdict.kind == kind
    assert verdict.passed or "It passes every input with short axes." in verdict.message


def test_an_oracle_that_refuses_a_long_axis_only_loses_that_case():
    def oracle(x):
        assert max(x.shape) < 100
        return samples.row_sums(x)

    exercise = samples.exercise("short", oracle, cases=samples.float_matrices)
    assert verdict_on(exercise, lambda x: x.sum(1)).passed


def test_values_do_not_survive_half_precision():
    verdict = verdict_on(samples.ROW_SUMS, lambda x: x.half().to(x.dtype).sum(1))
    assert verdict.kind == "values"


def lean(rule):
    return Exercise(
        id="squares",
        oracle=lambda x: Grid.of(
            x.shape[:1], lambda i: sum(x[i, j] ** 2 for j in range(x.shape[1]))
        ),
        cases=samples.float_matrices,
        contract=[
            rule(40_000, "a large `x`", lambda draw: (draw.numbers(200, 200),)),
            LoopsAllowed(),
        ],
        mistakes=[Mistake("whole", "peak", lambda x: x.square().sum(1), "That squares all of it.")],
    )


def in_pieces(later):
    # A piece has 4,000 elements, so only the large input needs a second one.
    def answer(x):
        first, *rest = x.split(4000 // x.shape[1])
        return torch.cat([first.square().sum(1), *map(later, rest)])

    return answer


@pytest.mark.parametrize("rule", [Peak, Largest])
@pytest.mark.parametrize(
    ("later", "said"),
    [
        (lambda rows: rows.square().sum(1), "right on"),
        (lambda rows: rows.double().norm(dim=1).square().to(rows.dtype), "right on"),
        (lambda rows: rows.sum(1), "on a large input the result is wrong at index [20]"),
        (lambda rows: rows[::2].square().sum(1), "the result has shape (110,), not (200,)"),
        (lambda rows: rows.sum(1) if not len(rows) else 1 / 0, "ZeroDivisionError"),
    ],
)
def test_the_result_is_judged_where_the_peak_is_measured(rule, later, said):
    assert said in verdict_on(lean(rule), in_pieces(later)).message


def test_a_last_piece_is_missed_although_the_large_input_has_none():
    def whole_eighths(x):
        height, out = max(1, len(x) // 8), x.new_zeros(len(x))
        for start in range(0, len(x) - height + 1, height):
            out[start : start + height] = x[start : start + height].square().sum(1)
        return out

    assert "short last chunk" in verdict_on(lean(Peak), whole_eighths).message


def test_a_tie_on_the_large_input_may_be_broken_either_way():
    exercise = Exercise(
        id="best",
        oracle=lambda x: Grid([], [x.values.index(max(x.values))], "int64"),
        cases=lambda draw: [(draw.given([1.0, 3.0, 2.0], "float32"),)],
        contract=[Peak(9_000, "a large `x`", lambda draw: (draw.numbers(1000),)), LoopsAllowed()],
        mistakes=[Mistake("wide", "peak", lambda x: x.repeat(9).argmax(), "That repeats `x`.")],
    )
    assert verdict_on(exercise, lambda x: len(x) - 1 - x.flip(0).argmax()).passed


def moved_to_a_stray(x):
    out = torch.zeros(x.shape, dtype=x.dtype)
    return out.copy_(x.to(out.device))


def moved_if_it_differs(x):
    device, out = x.device, torch.zeros(x.shape, dtype=x.dtype)
    if out.device != device:
        out = out.to(device)
    return out.copy_(x)


@pytest.mark.parametrize(
    ("answer", "kind"), [(moved_to_a_stray, "device"), (moved_if_it_differs, "passed")]
)
def test_an_argument_may_not_be_moved_to_the_cpu(answer, kind):
    assert verdict_on(samples.COPY, answer).kind == kind


def thirds(divisor):
    return samples.exercise(
        "thirds", lambda x, w: Grid.of(x.shape, lambda i: x[i] + w[i] / divisor), cases=two_vectors
    )


def with_a_float32_buffer(x, w):
    buffer = torch.empty(len(w), device=w.device)
    return x + buffer.copy_(w / 3)


@pytest.mark.parametrize(
    ("answer", "call"),
    [
        (lambda x, w: x + w.float() / 3, "`div`"),
        (lambda x, w: x + w * torch.tensor(1 / 3), "`tensor`"),
        (with_a_float32_buffer, "`copy_`"),
    ],
)
def test_a_float64_result_may_not_have_a_step_in_float32(answer, call):
    verdict = verdict_on(thirds(3), answer)
    assert "rounded to float32" in verdict.message
    assert f"The result of {call} on line {verdict.diagnosis.line} is float32." in verdict.message


@pytest.mark.parametrize(
    "answer",
    [
        lambda x, w: x + w / 3,
        lambda x, w: x + w / torch.full((len(w),), 3.0, device=w.device),
        lambda x, w: (x + w / 3).maximum(torch.full((len(w),), -1e9, device=w.device)),
    ],
)
def test_an_approximate_oracle_accepts_float32_that_rounds_nothing(answer):
    assert verdict_on(thirds(3.00001), answer).passed


def test_rounded_values_that_do_not_reach_the_result_are_harmless():
    assert verdict_on(thirds(3), lambda x, w: x + w / 3 + 0 * (w.float() / 3)).passed


@pytest.mark.parametrize("asked", [0, 1])
def test_two_arguments_are_tried_in_different_layouts(asked):
    def answer(*vectors):
        step, length = vectors[asked].stride(0), len(vectors[0])
        steps = [step if step < vector.stride(0) else vector.stride(0) for vector in vectors]
        x, w = (vector.as_strided([length], [s]) for vector, s in zip(vectors, steps, strict=True))
        return x * w

    assert verdict_on(PRODUCT, answer).kind == "values"
