"""What a message says about the cause, when no known mistake explains the failure."""

import re
import runpy

import pytest
import torch

from benchmarks.checker import UNSEEN
from stridewise import catalog
from stridewise.catalog import families
from stridewise.checking import Exercise, Peak
from stridewise.checking.define.family import function_from
from stridewise.checking.judge.large_results import expected_samples
from stridewise.checking.judge.plan import plan_for
from stridewise.checking.judge.verdicts import evaluate
from tests.checking import samples


def zero_one_column_too_many(x):
    x[0] = x[-1] = x[:, :2] = x[:, -1] = 0
    return x


def wrong_for_one_special_input(x, j):
    return x[:, j] + 1 if x.shape == (1, 1) else x[:, j]


@pytest.mark.parametrize(
    ("name", "answer", "said"),
    [
        ("scale_rows", lambda x, w: -x * w[:, None], "Each element has the wrong sign."),
        ("scale_rows", lambda x, w: x * w[:, None] + 1, "Each element is too large by 1."),
        ("scale_rows", lambda x, w: (x * w[:, None]).flip(1), "reversed along axis 1."),
        ("scale_rows", lambda x, w: x * w[:, None] / 0, "are a division by 0"),
        ("scale_rows", lambda x, w: (x * w[:, None])[:, 1:], "axis 1 is too short by 1."),
        ("column", lambda x, j: x[None, :, j], "The result has too many axes of size 1."),
        ("column", lambda x, j: x[:, j - 1], "and the element that belongs there is `x[0, "),
        ("zero_border_", zero_one_column_too_many, "that should stay as before, starting with"),
        ("column", wrong_for_one_special_input, "It passes "),
        ("predict_slice", ((2, 5), (16, 2), 11), "starts correctly, but the second part, for `"),
        ("predict_contiguous", [True, False, False, True, True, True], "the third item is not"),
    ],
)
def test_the_message_goes_beyond_the_symptom(name, answer, said):
    verdict = evaluate(catalog.find(name), answer)
    assert said in verdict.message
    assert "It fails on the" not in verdict.message


@pytest.mark.parametrize(
    ("name", "said", "not_said"),
    [
        ("token_scores__wrong_1", "An axis of size 1 is in the wrong place.", "another order"),
        ("center_crop__wrong_3", r"its offset is \d+ and should be \d+", "its stride on"),
        ("token_windows__wrong_2", r"its stride on axis 0 is \d+ and should be", "its offset"),
        ("zero_every___wrong_3", "combined with a Python float", "division by 0"),
        ("additive_mask__wrong_3", "`as_strided`", "division by 0"),
        ("shift_right___wrong_2", "an assignment to `.data`", "Leave out"),
        ("write_cache___wrong_1", "It adds the new values to the old values", "skips"),
        ("relative_shift__wrong_3", "More came from `contiguous`", "inputs with"),
        ("int4_linear__wrong_2", r"on which `packed.shape\[0\]` is at most", "inputs with"),
        ("warp_sectors__wrong_1", "if you change it to `offset=0`", "inputs with"),
        ("cache_misses__wrong_3", "It passes", "The call below"),
        ("adam_update___wrong_2", "It changes the right elements", "skips"),
        ("element_offset__wrong_2", "inputs with `0 in strides`", "layouts"),
        ("bytes_by_role__wrong_3", "inputs with `optimizer == 'sgd'`", "layouts"),
        ("strided_windows__wrong_2", r"inputs with `0 in x.stride\(\)`", "other layouts"),
    ],
)
def test_a_subtle_bug_is_described_truly(name, said, not_said):
    task = catalog.find(name.rpartition("__")[0])
    answers = runpy.run_path(str(UNSEEN / "fourth" / f"ch{chapter_of(task)[:2]}.py"))
    message = evaluate(task, answers[name]).message
    assert re.search(said, message)
    assert not_said not in message


def chapter_of(task):
    return next(name for name, tasks in catalog.bundled().items() if task in tasks)


def test_a_sum_is_told_from_a_mean():
    message = evaluate(samples.ROW_SUMS, lambda x: x.mean(1)).message
    assert "too small by a factor of `x.shape[1]`" in message


def test_a_slice_with_a_wrong_end_is_shown_where_it_writes():
    problems = [families.named("write_region").make(seed, 1) for seed in range(12)]
    wrong_ends = [(p, re.sub(r":-\d", ":-4", p.reference)) for p in problems]
    verdicts = [evaluate(p.task, function_from(s)) for p, s in wrong_ends if s != p.reference]
    assert len(verdicts) > 5
    for verdict in verdicts:
        assert "skips" in verdict.message
        assert "y = y + value" not in verdict.message


def test_expected_and_got_show_the_difference():
    def wrong_at_the_end(x):
        y = x.clone(memory_format=torch.contiguous_format)
        y.view(-1)[30:] = 0
        return y

    diagnosis = evaluate(catalog.find("compact_copy"), wrong_at_the_end).diagnosis
    assert diagnosis.expected != diagnosis.got
    assert "in reading order from index" in diagnosis.got


def test_a_peak_names_every_large_holder_as_it_was_written():
    def bell_curve(x, center, width):
        out = (x - center).div_(width).square_().neg_()
        return out.exp()

    cause = evaluate(catalog.find("bell_curve"), bell_curve).diagnosis.cause
    assert re.search(r"`sub` on line \d+ allocated 100,000 of them, and `exp` on line", cause)
    windows = lambda x, size, hop: x.unfold(0, size, hop).float().square_().mean(1)  # noqa: E731
    assert "`float` on line" in evaluate(catalog.find("frame_energy"), windows).diagnosis.cause


@pytest.mark.parametrize("level", [1, 2, 3])
def test_the_given_body_is_rejected_for_its_copy(level):
    for seed in range(3):
        problem = families.named("needless_copies").make(seed, level)
        body = problem.question.split("```python\n")[1].split("```")[0]
        answer = function_from("def f(x):\n " + body.replace("\n", "\n "))
        assert evaluate(problem.task, answer).kind == "view"


def test_every_large_input_has_a_result_to_compare_with():
    tasks = [task for group in catalog.bundled().values() for task in group]
    limited = [task for task in tasks if isinstance(task, Exercise) and task.rule(Peak)]
    assert [task.id for task in limited if not expected_samples(task, plan_for(task, 0))] == []


def column_or_none(x, j):
    return x[:, j] if x.is_contiguous() else None


def test_a_missing_return_is_suspected_only_if_no_input_gives_a_value():
    column = catalog.find("column")
    assert "Is a `return` missing?" in evaluate(column, lambda x, j: None).message
    message = evaluate(column, column_or_none).message
    assert "It returns a value on other inputs." in message
    assert "missing" not in message


@pytest.mark.parametrize(
    ("name", "said", "not_said"),
    [
        ("04:document_mask__wrong_1", "is wrong", "check that end"),
        ("07:trailing_max__wrong_2", "raised RuntimeError", "other layouts"),
        ("11:plan_peak__wrong_2", "the result is", "total of all allocations"),
        ("11:nearest_distances__wrong_2", "in the wrong place", "are wrong"),
        ("11:nearest_distances__wrong_3", "rounded to float32", "exact"),
        ("11:validation_loss__wrong_2", "the mean over all words", "a possible reason"),
        ("11:recent_totals__wrong_2", "such as `detach()`", "a possible reason"),
        ("12:padded_attention__wrong_1", "by too little", "a 0 hides nothing"),
        ("13:mask_overlap__wrong_1", "wrap around at 256", "too small"),
        ("13:mask_overlap__wrong_3", "`|` on line", "__or__"),
    ],
)
def test_a_message_says_only_what_is_true_of_the_answer(name, said, not_said):
    chapter, function = name.split(":")
    answer = runpy.run_path(str(UNSEEN / "second" / f"ch{chapter}.py"))[function]
    message = evaluate(catalog.find(function.rpartition("__")[0]), answer, seed=100).message
    assert said in message
    assert not_said not in message


def test_an_end_of_an_axis_is_named_if_only_that_end_is_wrong():
    def last_column_unscaled(x, w):
        return torch.cat([x[:, :-1] * w[:, None], x[:, -1:]], 1)

    message = evaluate(catalog.find("scale_rows"), last_column_unscaled).message
    assert "Only the last position of axis 1 is ever wrong" in message


def test_a_float64_result_may_be_inexact_but_not_rounded_to_float32():
    task = catalog.find("scale_rows")
    assert evaluate(task, lambda x, w: x * w[:, None] * (1 + 1e-6)).passed
    verdict = evaluate(task, lambda x, w: (x * w[:, None]).float().to(x.dtype))
    assert "rounded to float32" in verdict.message
