"""A course made by `course init` is an ordinary nbgrader course."""

import pytest

from stridewise import catalog
from stridewise.authoring.course_init import init_course
from stridewise.errors import StridewiseError
from tests.stock import exported_scores, nbgrader, submit

COPIES = "def column(x, j):\n    return x[:, j].clone()"
WARNS = """\
import sys, warnings
def column(x, j):
    warnings.warn("take care")
    print("to stderr", file=sys.stderr)
    x.storage()
    return x[:, j]"""


def total(assignment):
    return sum(task.points for task in catalog.bundled()[assignment])


def test_autograde_feedback_and_export(tmp_path):
    course = tmp_path / "cours d'été"
    init_course(course, ["2"])
    submit(course, "solved", "02_views")
    submit(course, "blank", "02_views", solved=False)
    submit(course, "copies", "02_views", column=COPIES)
    submit(course, "warns", "02_views", column=WARNS)

    nbgrader(course, "autograde", "02_views")
    nbgrader(course, "generate_feedback", "02_views")

    full = total("02_views")
    assert exported_scores(course, "student_id") == {
        "solved": full,
        "blank": 0,
        "copies": full - catalog.find("column").points,
        "warns": full,
    }
    page = (course / "feedback/copies/02_views/02_views.html").read_text()
    assert "the values are right, but `clone` on line 2 copied" in page
    assert "checker.py" not in page
    assert "take care" in (course / "feedback/warns/02_views/02_views.html").read_text()


@pytest.mark.parametrize(
    "chapters",
    [
        # This one runs the profiler and other libraries, and nbgrader scores any stderr as 0.
        ["14_borders"],
        pytest.param([], marks=pytest.mark.thorough),
    ],
    ids=["one", "all"],
)
def test_a_solved_notebook_gets_every_autograded_point(tmp_path, chapters):
    assignments = init_course(tmp_path, chapters)
    assert assignments == (chapters or list(catalog.bundled()))
    for assignment in assignments:
        submit(tmp_path, "solved", assignment)
    nbgrader(tmp_path, "autograde", "*")
    assert exported_scores(tmp_path, "assignment") == {name: total(name) for name in assignments}


def test_init_overwrites_nothing(tmp_path):
    init_course(tmp_path, ["02_views"])
    edited = tmp_path / "solutions/02_views.py"
    edited.write_text("# mine")
    assert init_course(tmp_path, ["02_views"]) == []
    assert edited.read_text() == "# mine"


def test_init_refuses_a_folder_in_use_and_an_unknown_chapter(tmp_path):
    (tmp_path / "thesis.tex").write_text("")
    with pytest.raises(StridewiseError, match="new or an empty folder"):
        init_course(tmp_path)
    with pytest.raises(StridewiseError, match=r"Choose from: .*02_views"):
        init_course(tmp_path / "course", ["vistas"])
    with pytest.raises(StridewiseError, match="without brackets"):
        init_course(tmp_path / "course [2030]")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
