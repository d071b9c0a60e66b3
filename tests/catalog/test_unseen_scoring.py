import pytest

from benchmarks.checker import UNSEEN, score_unseen, unseen_folders
from stridewise import catalog

ANSWERS = '''
def zero_border___right_1(x):
    """Four writes."""
    x[0] = x[-1] = x[:, 0] = x[:, -1] = 0
    return x

def column__right_1(x, j):
    """Mislabelled: it copies."""
    return x[:, j].clone()

def column__wrong_1(x, j):
    """Mislabelled: it is a view."""
    return x[:, j]

def column__wrong_2(x, j):
    """A row."""
    return x[j]

def predict_chunk__right_1():
    """Pieces of three."""
    return 0, 3, 6
'''


def test_the_benchmark_names_and_counts_the_misjudged(tmp_path, capsys):
    (tmp_path / "ch02.py").write_text(ANSWERS)
    score_unseen(tmp_path, ["01_storage_and_strides", "02_views"], [0])
    out = capsys.readouterr().out
    assert "right answers rejected: 1 of 3" in out and "wrong answers accepted: 1 of 2" in out
    assert "column__right_1: Mislabelled: it copies.\n    ✗ column" in out
    assert "column__wrong_1" in out and "column__wrong_2" not in out


def test_every_set_of_answers_is_found():
    assert unseen_folders() == [UNSEEN, *(UNSEEN / name for name in ("fourth", "second", "third"))]


# These answers fail only on inputs that the ground rules or their statements now exclude.
OUTSIDE_THE_STATED_RANGES = [
    "add_to_diagonal___wrong_2",
    "mean_squared_error__wrong_1",
    "document_mask__wrong_3",
    "weighted_distances__wrong_2",
    "upsample__wrong_2",
    "count_ids__wrong_2",
    "window_count__wrong_3",
    "moving_average__wrong_1",
    "raw_bytes__wrong_3",
    "nearest_distances__wrong_2",
]


# The two other answers that are still accepted are off by less than the tolerance.
@pytest.mark.thorough
@pytest.mark.parametrize(
    ("folder", "accepted"),
    [
        (UNSEEN, ["rebuild_image__wrong_1"]),
        (UNSEEN / "second", []),
        (UNSEEN / "third", OUTSIDE_THE_STATED_RANGES),
        (UNSEEN / "fourth", ["pooled_relu__wrong_2"]),
    ],
    ids=["first", "second", "third", "fourth"],
)
def test_the_unseen_answers_are_judged_as_the_manual_says(capsys, folder, accepted):
    score_unseen(folder, list(catalog.bundled()), [0])
    lines = capsys.readouterr().out.splitlines()
    misjudged = [line.partition(":")[0] for line in lines if "__" in line.partition(":")[0]]
    assert misjudged == accepted
