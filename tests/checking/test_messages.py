"""What a learner reads after calling `check`."""

import logging
import random
import re
import subprocess
import sys
import traceback
import warnings

import pytest
import torch

from stridewise import CheckFailed, StridewiseError, check, show
from stridewise.checking import Grid, Guess, Prediction
from stridewise.checking.judge.verdicts import evaluate
from tests.checking import samples


def failure(exercise_id, answer):
    with pytest.raises(CheckFailed) as caught:
        check(exercise_id, answer)
    return caught.value


def by_flattening(x):
    flat = x.reshape(-1)
    return flat.view(x.shape)


def test_a_copy_is_traced_to_its_line_and_its_cause():
    message = evaluate(samples.IDENTITY, by_flattening).message
    line = by_flattening.__code__.co_firstlineno + 1
    assert ".view(3, 3).t()" in message and "torch.arange(" in message
    assert f"the values are right, but `reshape` on line {line} copied 36 bytes" in message
    assert "axes 0 and 1 of its input (shape (3, 3), strides (1, 3)) cannot merge" in message
    assert "It passes every contiguous input" in message
    assert all(f"\n{label}" in message for label in ("Expected:", "Got:", "Rule:"))


def test_a_refused_view_is_explained():
    message = evaluate(samples.FLATTEN, lambda x: x.view(-1)).message
    assert "raised, because axes 0 and 1" in message


def lost_write(x):
    x.reshape(-1).mul_(2)
    return x


def breaks_backward(x):
    y = x * 1
    result = y * y
    y.zero_()
    return result


@pytest.mark.parametrize(
    ("exercise", "answer", "phrase"),
    [
        (samples.DOUBLE, lost_write, "nothing was written to `x`: `reshape` on line"),
        (samples.IDENTITY, lambda x: x * 1, "`mul` on line"),
        (samples.TRANSPOSE, lambda x: x.t()[torch.arange(x.shape[1])], "but indexing on line"),
        (samples.TRANSPOSE, lambda x: x.t().squeeze(), "inputs with `1 in x.shape`"),
        (samples.SQUARE, breaks_backward, "square(x).sum().backward()"),
    ],
)
def test_the_message_names_the_cause(exercise, answer, phrase):
    assert phrase in evaluate(exercise, answer).message


def test_arithmetic_is_not_called_a_copy():
    assert "copied" not in evaluate(samples.IDENTITY, lambda x: x * 1).message


def test_the_failing_input_can_be_pasted():
    def answer(x, j):
        return x.contiguous()[:, j]

    lines = str(failure("column", answer)).splitlines()
    *setup, call = (line.strip() for line in lines if line.startswith("    "))
    names = {"torch": torch, "column": answer}
    exec("\n".join(setup), names)
    assert eval(call, names).untyped_storage() is not names["x"].untyped_storage()


def test_a_known_mistake_leads_however_it_is_spelled():
    verdict = failure(
        "split_heads", lambda x, n: x.flatten(1).unflatten(1, (n, x.shape[1], -1))
    ).verdict
    assert verdict.mistake == "regrouped"
    assert verdict.message.startswith("✗ split_heads: Going straight to")
    assert [panel.name for panel in verdict.panels] == ["x", "expected", "yours"]
    assert verdict.panels[2].wrong


def test_an_unknown_mistake_borrows_no_explanation():
    assert failure("column", lambda x, j: x[:, j].clone()).verdict.mistake is None


def test_a_pass_is_one_line(capsys):
    assert check("column", lambda x, j: x[:, j]) is None
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("✓ column") and "view" in line


def test_a_failure_is_an_assertion_without_the_checkers_frames():
    error = failure("column", lambda x, j: 1 / 0)
    assert isinstance(error, AssertionError)
    assert error.__context__ is None
    assert [frame.name for frame in traceback.extract_tb(error.__traceback__)][1:] == ["check"]
    assert error._render_traceback_() == ["CheckFailed: column (error)"]


def test_validate_gets_the_whole_diagnosis_in_lines_that_it_does_not_cut(monkeypatch):
    monkeypatch.setenv("NBGRADER_VALIDATING", "1")
    error = failure("column", lambda x, j: x.reshape(-1)[j :: x.shape[1]] * int("9" * 200 + "x"))
    lines = error._render_traceback_()
    assert max(map(len, lines)) <= 80
    assert "".join(error.verdict.message.split()) in "".join("".join(lines).split())


def test_prints_warnings_and_logs_are_shown_capped_and_off_stderr(capsys):
    logger = logging.Logger("sample")
    logger.addHandler(logging.StreamHandler(sys.stderr))

    def noisy(x, j):
        warnings.warn("take care", stacklevel=1)
        print("to stderr", file=sys.stderr)
        logger.error("logged")
        print("x" * 100_000)
        return x[:, j]

    check("column", noisy)
    out, err = capsys.readouterr()
    assert err == ""
    assert all(text in out for text in ("UserWarning: take care", "to stderr", "logged"))
    assert len(out) < 1500
    print("after", file=sys.stderr)
    assert capsys.readouterr().err == "after\n"


def test_an_answer_may_draw_its_tensors(capsys):
    def curious(x):
        show(x)
        return x.as_strided(x.shape[::-1], x.stride()[::-1])

    verdict = evaluate(samples.STRIDED, curious)
    assert verdict.passed, verdict.message
    assert "strides" in verdict.output


def test_a_mistyped_id_gets_a_suggestion():
    with pytest.raises(StridewiseError, match="Did you mean 'column'"):
        check("colunm", print)


STRIDES = Prediction(
    id="strides",
    code="y = torch.zeros(37, 41).t()",
    ask="y.stride()",
    mistakes=[Guess("packed", (37, 1), "Nothing moved.")],
)
RAISES = Prediction(id="raises", code="y = torch.zeros(2, 3).t().view(6)", ask="y.stride()")
SHARING = Prediction(id="one", code="x = torch.zeros(4); y = x[::2]", ask="sharing(x, y), y.shape")


@pytest.mark.parametrize(
    ("prediction", "answer", "kind"),
    [
        (STRIDES, (1, 41), "passed"),
        (STRIDES, lambda: [1, 41], "passed"),
        (STRIDES, lambda: (37, 1), "prediction"),
        (STRIDES, lambda: "raises", "prediction"),
        (STRIDES, lambda: object(), "form"),
        (STRIDES, lambda: None, "not_attempted"),
        (STRIDES, lambda: torch.zeros(37, 41).t().stride(), "pure"),
        (STRIDES, lambda: 1 / 0, "error"),
        (RAISES, lambda: " Raises", "passed"),
        (RAISES, lambda: (1,), "prediction"),
        (SHARING, lambda: ("view", 2), "passed"),
        (SHARING, lambda: ("copy", (2,)), "prediction"),
    ],
)
def test_predictions_are_judged_without_telling(prediction, answer, kind):
    verdict = evaluate(prediction, answer)
    assert verdict.kind == kind
    assert "41" not in verdict.message


def test_check_needs_torch_alone():
    script = """
import sys
for name in "numpy PIL matplotlib IPython nbformat nbgrader rich typer".split():
    sys.modules[name] = None
from stridewise import CheckFailed, check
check("column", lambda x, j: x[:, j])
try:
    check("column", lambda x, j: x[:, j] + 1)
except CheckFailed:
    pass
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert run.returncode == 0, run.stderr
    assert b"right on" in run.stdout and b"yours" in run.stdout


def matrices_and_factors(draw):
    rows, columns = draw.sizes(2)
    yield draw.tensor(rows, columns), draw.turn(1, 2, 3, 2, 4)


SCALED = samples.exercise(
    "scaled", lambda x, k: Grid(x.shape, [k * v for v in x.values]), cases=matrices_and_factors
)


@pytest.mark.parametrize(
    ("is_hit", "condition"),
    [
        (lambda x, k: k == 1, "k == 1"),
        (lambda x, k: 1 in x.shape, "1 in x.shape"),
        (lambda x, k: x.shape[0] > x.shape[1], "x.shape[0] > x.shape[1]"),
        (lambda x, k: x.shape[1] % k, "x.shape[1] % k != 0"),
    ],
)
def test_the_condition_under_which_an_answer_fails_is_named(is_hit, condition):
    verdict = evaluate(SCALED, lambda x, k: x * k + bool(is_hit(x, k)))
    assert f" inputs with `{condition}`, and passes the others." in verdict.diagnosis.remark


def test_a_pattern_is_rarely_claimed_for_failures_that_have_none():
    def failing_at_random(dice):
        return lambda x, k: x * k + (dice.random() < 0.15)

    remarks = [
        evaluate(SCALED, failing_at_random(random.Random(seed))).diagnosis.remark
        for seed in range(60)
    ]
    assert sum("It fails on" in remark for remark in remarks) <= 3
    # Arithmetic gives the same values in every layout, so the layout cannot be the cause.
    assert not any("layouts" in remark for remark in remarks)


def scaled_through_reshape(x, k):
    result = x.clone()
    result.reshape(-1).mul_(k)
    return result


def test_the_call_through_which_the_layout_matters_is_named():
    remark = evaluate(SCALED, scaled_through_reshape).diagnosis.remark
    assert re.search(r"other layouts. Here `reshape` on line \d+ makes a copy", remark)


def test_the_source_of_a_float32_result_is_named():
    verdict = evaluate(SCALED, lambda x, k: x.float() * k)
    assert verdict.kind == "dtype"
    assert "The result of `float` on line" in verdict.diagnosis.cause
