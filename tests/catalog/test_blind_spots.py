"""Whole kinds of wrong answer that are easy to accept, in every exercise that each can touch."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

from stridewise import catalog
from stridewise.checking import Exercise, Lazy, View
from stridewise.checking.define.cases import instances_in
from stridewise.checking.judge.plan import plan_for
from stridewise.checking.judge.verdicts import judge
from stridewise.checking.observe.observation import decode, encode
from stridewise.checking.observe.running import observe
from tests.answers import right_answers

EXERCISES = [
    task for tasks in catalog.bundled().values() for task in tasks if isinstance(task, Exercise)
]


def each(tasks):
    return pytest.mark.parametrize("task", tasks, ids=lambda task: task.id)


def verdict_on(name, answer):
    plan = plan_for(catalog.find(name), 0)
    return judge(plan, decode(encode(observe(answer, plan.cases))))


def right(name):
    return right_answers(catalog.assignment_of(name))[name][0]


def only_moves_data(task):
    """Whether each result is an element of an argument, a number that was passed, or 0."""
    plan, moved = plan_for(task, 0), False
    for case, expected in zip(plan.cases, plan.expected, strict=False):
        given = {0, *(a for a in case.args if isinstance(a, int | float))}.union(*expected.contents)
        for grid in expected.grids:
            if grid.dtype != case.inputs[0].dtype or not given.issuperset(grid.values):
                return False
            moved |= any(v % 1 or v > 9 for v in grid.values)  # Not just small counts.
    return moved


COPYING = [t for t in EXERCISES if not (t.rule(View) or t.rule(Lazy)) and only_moves_data(t)]


def test_the_exercises_that_only_move_data_are_found():
    assert {"compact_copy", "pick", "upsample", "median_pool"} <= {task.id for task in COPYING}


@each([*COPYING, catalog.find("masked_bias"), catalog.find("add_to_diagonal_")])
@pytest.mark.slow
def test_moved_data_may_not_pass_through_float32(task):
    def through_float32(*arguments):
        result = right(task.id)(*arguments)
        rounded = tree_map_only(torch.Tensor, lambda t: t.float().to(t.dtype), result)
        return result.copy_(rounded) if task.id.endswith("_") else rounded

    verdict = verdict_on(task.id, through_float32)
    assert (verdict.kind, verdict.mistake) == ("values", None)
    assert "rounded to float32" in verdict.message or "is -inf, not -1e+300" in verdict.message


def test_bytes_may_not_pass_through_float32():
    verdict = verdict_on("raw_bytes", lambda x: right("raw_bytes")(x.float().to(x.dtype)))
    assert verdict.kind == "values"


def naive_softmax(scores, dim):
    return scores.exp() / scores.exp().sum(dim, keepdim=True)


def softmax_under_one_maximum(scores, dim):
    return naive_softmax(scores - scores.max(), dim)


def clamped_softmax(scores, dim):
    return naive_softmax(scores.where(scores.isinf(), scores.clamp(-80, 80)), dim)


def stable_softmax(scores, dim):
    return naive_softmax(scores - scores.amax(dim, keepdim=True), dim)


def banning(softmax=torch.softmax, hide=lambda scores, hidden: scores.where(~hidden, -math.inf)):
    return lambda s: softmax(hide(s, torch.arange(s.shape[1], device=s.device) == 0), -1)


def local(softmax=torch.softmax, hide=lambda scores, hidden: scores.where(~hidden, -math.inf)):
    def answer(q, k, v, radius):
        at = torch.arange(q.shape[1], device=q.device)[:, None]
        at = at + torch.arange(-radius, radius + 1, device=q.device)
        wrapped = at % q.shape[1]
        scores = (q[:, :, None] * k[:, wrapped]).sum(-1) / q.shape[2] ** 0.5
        return (softmax(hide(scores, at != wrapped), -1)[..., None] * v[:, wrapped]).sum(2)

    return answer


def windowed(softmax):
    def answer(q, k, v, heads, side):
        batch, height, width, _ = shape = q.shape
        cut = batch, height // side, side, width // side, side, heads, -1
        q, k, v = (t.reshape(cut).permute(0, 1, 3, 5, 2, 4, 6).flatten(4, 5) for t in (q, k, v))
        mixed = softmax(q @ k.mT / q.shape[-1] ** 0.5, -1) @ v
        return mixed.unflatten(4, (side, side)).permute(0, 1, 4, 2, 5, 3, 6).reshape(shape)

    return answer


MASKED = [("ban_padding", banning), ("local_attention", local)]


@pytest.mark.parametrize(("name", "answer"), [*MASKED, ("window_attention", windowed)])
@pytest.mark.parametrize(
    ("softmax", "kind"),
    [
        (naive_softmax, "values"),
        (softmax_under_one_maximum, "values"),
        (clamped_softmax, "values"),
        (stable_softmax, "passed"),
        (lambda scores, dim: (scores - scores.logsumexp(dim, keepdim=True)).exp(), "passed"),
    ],
)
def test_a_softmax_has_to_survive_large_scores(name, answer, softmax, kind):
    assert verdict_on(name, answer(softmax)).kind == kind


@pytest.mark.parametrize(("name", "answer"), MASKED)
@pytest.mark.parametrize(
    ("hide", "kind"),
    [
        (lambda scores, hidden: scores.masked_fill(hidden, -20), "values"),
        (lambda scores, hidden: scores.masked_fill(hidden, -1000), "values"),
        (lambda scores, hidden: scores - 20 * hidden, "values"),
        (lambda scores, hidden: scores - 1e4 * hidden, "passed"),
        (lambda scores, hidden: scores.masked_fill(hidden, -1e9), "passed"),
    ],
)
def test_a_mask_has_to_be_below_every_score(name, answer, hide, kind):
    assert verdict_on(name, answer(hide=hide)).kind == kind


WITH_LISTS = [t for t in EXERCISES if any(c.mutable_arguments for c in plan_for(t, 0).cases)]


def test_the_exercises_that_take_a_list_are_found():
    assert {"bytes_kept_alive", "recover_layout", "carve_buffer"} <= {t.id for t in WITH_LISTS}


@each(WITH_LISTS)
@pytest.mark.parametrize("change", [list.clear, list.reverse, lambda items: items.append(0)])
@pytest.mark.slow
def test_a_list_may_not_be_changed(task, change):
    def answer(*arguments):
        result = right(task.id)(*arguments)
        change(next(instances_in(arguments, list)))
        return result

    verdict = verdict_on(task.id, answer)
    assert verdict.kind == "untouched"
    assert re.search("changed the caller's (list|tuple)", verdict.diagnosis.sentences[0])


def by_first_dtype(tensors):
    """Counts a storage's slots by one tensor on it, and their size by another."""
    slots, sizes = {}, {}
    for tensor in tensors:
        storage = tensor.untyped_storage()
        slots.setdefault(storage.data_ptr(), storage.nbytes() // tensor.element_size())
        sizes.setdefault(storage.data_ptr(), set()).add(tensor.element_size())
    return sum(count * max(sizes[key]) for key, count in slots.items())


def test_one_storage_is_tried_under_two_dtypes():
    assert verdict_on("bytes_kept_alive", by_first_dtype).kind == "values"


@pytest.mark.parametrize(
    "is_excused",
    [
        lambda x, shape, strides, offset: offset < 0,
        lambda x, shape, strides, offset: min(shape) < 0,
        lambda x, shape, strides, offset: len(shape) != len(strides),
        lambda x, shape, strides, offset: not x.is_contiguous(),
    ],
)
def test_an_empty_view_is_excused_nothing_but_the_bounds(is_excused):
    def answer(x, shape, *rest):
        if 0 in shape and is_excused(x, shape, *rest):
            return x.new_empty(0)
        return right("safe_as_strided")(x, shape, *rest)

    assert verdict_on("safe_as_strided", answer).kind == "raises"


def zero_through_numpy(x, k):
    x.numpy().flat[::k] = 0
    return x


def shift_then_pack(scores):
    return right("relative_shift")(scores).contiguous()


def shift_packing_only_if_needed(scores):
    no_view = scores.stride(-2) < scores.stride(-1) and scores.shape[-2] > 1
    return right("relative_shift")(scores.contiguous() if no_view else scores)


def prepend_a_parameter(x, token):
    return torch.cat([torch.nn.Parameter(token).expand(len(x), 1, -1), x], 1)


def convolve_viewing_the_image(img, weight, *rest):
    return right("conv2d_by_matmul")(img.view(len(img), -1).view(img.shape), weight, *rest)


def centre_and_restore(pred, target):
    error = pred[:, 0].sub_(target).square().mean()
    pred[:, 0].add_(target)
    return error


def ban_in_place(scores):
    return F.pad(scores[:, 1:].add_(0).softmax(-1), (1, 0))


@pytest.mark.parametrize(
    ("name", "answer", "said"),
    [
        ("zero_every_", zero_through_numpy, "this would break on a GPU"),
        ("prepend_token", prepend_a_parameter, "The token is cut off from its gradient"),
        ("relative_shift", shift_then_pack, "the values are right, but"),
        ("relative_shift", shift_packing_only_if_needed, "the values are right, but the call"),
        ("conv2d_by_matmul", convolve_viewing_the_image, "`view` on line"),
        ("independent_rows", lambda v, n: v.repeat(n, 1).float(), "the result is float32, not"),
        ("compact_copy", lambda x: x.contiguous().cpu(), "the result is on cpu"),
        ("compact_copy", lambda x: x.max(x), "the values are right, but the result is not"),
        ("pick", lambda x, index: x[0, index], "the shape is right, but"),
        ("scale_rows", lambda x, w: x.mul_(w[:, None]), "the answer wrote into `x`"),
        ("mean_squared_error", centre_and_restore, "the answer wrote into `pred`"),
        ("ban_padding", ban_in_place, "the answer tries to write into its argument `scores`"),
        ("column", lambda x, j: x[:, j].tolist(), "the result is a tuple or list of"),
        ("column", lambda x, j: x[:, j].detach, "the result is the uncalled function `detach`"),
        (
            "window_count",
            lambda *sizes: (right("window_count")(*sizes)[0], 0.0),
            "result[1] is a Python float, and should be an integer",
        ),
        (
            "next_token_pairs",
            lambda *a: [right("next_token_pairs")(*a)[0]] * 2,
            "for the second of the 2 tensors returned",
        ),
    ],
)
def test_the_first_sentence_is_true_of_this_answer(name, answer, said):
    assert verdict_on(name, answer).diagnosis.sentences[0].startswith(said)


def test_a_mistake_that_differs_elsewhere_is_only_suggested():
    sentences = verdict_on("relative_shift", shift_packing_only_if_needed).diagnosis.sentences
    assert sentences[-1].startswith("Here is a possible reason. `contiguous()` copies all")
