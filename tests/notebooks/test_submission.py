import json

import nbformat
import pytest

from stridewise.errors import StridewiseError
from stridewise.notebooks.submission import recover
from tests.notebooks import homework
from tests.notebooks.homework import FULL_MARKS, blank, code, inserted, run, solved

WRONG = "def double(x):\n    return x"
SCRIPT = f"import math\r\n# In[2]:\r\n{homework.AREA}\n{homework.DOUBLE}\n{homework.TOTAL}"


def other_notebook():
    """Another notebook of the same assignment, which happens to use the same labels."""
    notebook = solved()
    for number, cell in enumerate(notebook.cells):
        cell.source = f"other_{number} = 0"
    return notebook


def chapter():
    return nbformat.v4.new_notebook(
        cells=[code("import math\nTOLERANCE = 1e-9"), homework.markdown("# A chapter")]
    )


def afresh():
    return nbformat.v4.new_notebook(cells=[code(text) for text in SCRIPT.split("\r\n")])


def submit(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content()))
    return recover(folder, homework.source(), "hw")


def test_a_well_formed_submission_has_no_notes(tmp_path):
    files = {"hw.ipynb": solved, "part2.ipynb": other_notebook, "data.json": '{"cells": 1}'}
    files |= {".ipynb_checkpoints/hw-checkpoint.ipynb": blank, "__MACOSX/._hw.ipynb": "\0"}
    recovered = submit(tmp_path, files)
    assert (run(recovered.notebook), recovered.notes) == (FULL_MARKS, [])


@pytest.mark.parametrize(
    ("files", "graded"),
    [
        ({"hw (1).ipynb": solved}, "hw (1).ipynb"),
        ({"HW.IPYNB": solved}, "HW.IPYNB"),
        ({"hw.ipynb.txt": solved}, "hw.ipynb.txt"),
        ({"hw.json": solved}, "hw.json"),
        ({"hw": solved}, "hw"),
        ({"hw.py": solved}, "hw.py"),
        ({"hw.py": SCRIPT}, "hw.py"),
        ({"hw.ipynb": blank, "my hw.py": SCRIPT}, "my hw.py"),
        ({"my work/hw.ipynb": solved}, "my work/hw.ipynb"),
        ({"x.ipynb": lambda: homework.stripped(solved())}, "x.ipynb"),
        ({"hw.ipynb": blank, "hw-Copy1.ipynb": solved}, "hw-Copy1.ipynb"),
        ({"hw-1.ipynb": lambda: solved(double=WRONG, area=None), "hw-2.ipynb": solved}, "hw-2"),
        ({"a.ipynb": lambda: solved(area=None), "b.ipynb": solved}, "b.ipynb"),
        ({"my solution.ipynb": solved}, "my solution.ipynb"),
        ({"HW.PY": SCRIPT}, "HW.PY"),
        ({"hw.ipynb": solved, "old.ipynb": lambda: solved(double=WRONG)}, "hw.ipynb"),
        ({"a.ipynb": solved, "b.ipynb": solved}, "a.ipynb"),
        ({"hw.ipynb": "{", "b.ipynb": solved}, "b.ipynb"),
        ({"hw.ipynb": chapter, "b.ipynb": solved}, "b.ipynb"),
        ({"a.ipynb": other_notebook, "b.ipynb": solved}, "b.ipynb"),
        ({"hw.ipynb": blank, "Untitled.ipynb": afresh}, "Untitled.ipynb"),
        ({"a/hw.ipynb": solved, "a/b.ipynb": lambda: solved(double=WRONG)}, "a/hw.ipynb"),
    ],
)
def test_the_file_with_the_work_is_graded(tmp_path, files, graded):
    recovered = submit(tmp_path, files)
    assert run(recovered.notebook) == FULL_MARKS
    assert any(note.startswith(f"Graded {graded}") for note in recovered.notes)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "holds no files"),
        ({"hw.pdf": "%PDF"}, "holds hw.pdf"),
        ({"hw.ipynb": '{"cells": ['}, "cut short"),
        ({"hw.ipynb": blank, "copy.ipynb": '{"cells": ['}, "no answers, and copy.ipynb is cut"),
        ({"hw.ipynb": chapter}, "exercises are not in"),
        ({"part2.ipynb": other_notebook}, "exercises are not in"),
        ({"a.ipynb": solved, "b.ipynb": lambda: solved(double=WRONG)}, "different answers"),
        ({"a.ipynb": lambda: solved(area=None), "b.ipynb": lambda: solved(why=None)}, "different"),
    ],
)
def test_what_is_unreadable_or_ambiguous_fails_with_its_cause(tmp_path, files, cause):
    with pytest.raises(StridewiseError, match=cause):
        submit(tmp_path, files)


def half():
    return solved(double=WRONG, area=None, why=None)


def half_afresh():
    return nbformat.v4.new_notebook(cells=[code(WRONG), code(homework.TOTAL)])


MODELS = [("b.ipynb", homework.source), ("hw_solutions.ipynb", solved), ("b.ipynb", solved)]


@pytest.mark.parametrize(("model", "content"), MODELS)
@pytest.mark.parametrize("own", ["hw.ipynb", "work/hw.ipynb", "HW (1).ipynb", "Copy of hw.ipynb"])
def test_work_under_the_assignments_name_is_graded_and_no_fuller_file(
    tmp_path, own, model, content
):
    recovered = submit(tmp_path, {own: half, model: content})
    assert [test for test, passed in run(recovered.notebook).items() if passed] == ["total-check"]
    assert f"Some exercises are attempted only in {model}." in recovered.notes


@pytest.mark.parametrize(
    "files", [{"hw.ipynb": half_afresh, "b.ipynb": solved}, {"hw.py": WRONG, "key.ipynb": solved}]
)
def test_work_without_the_assignments_cells_is_still_the_submission(tmp_path, files):
    assert not run(submit(tmp_path, files).notebook)["double-check"]


@pytest.mark.parametrize(
    "files",
    [
        {"hw.ipynb": blank, "b.ipynb": homework.source},
        {"hw.ipynb": blank, "model_answers.ipynb": solved},
        {"hw.ipynb": "{", "hw-solutions.ipynb": solved},
        {"mine.ipynb": half, "solutions/hw.ipynb": solved},
        {"mine.ipynb": half, "b.ipynb": solved},
        {"exercises/hw.ipynb": lambda: solved(area=None), "solutions/hw.ipynb": solved},
    ],
)
def test_a_file_that_may_be_the_courses_solutions_fails_until_it_is_removed(tmp_path, files):
    with pytest.raises(StridewiseError, match=r"unclear which to grade\. Keep one of them"):
        submit(tmp_path, files)
    (tmp_path / next(iter(files))).unlink()
    assert submit(tmp_path, {}).notes[0].startswith(f"Graded {list(files)[1]}")


def test_another_notebook_of_the_assignment_is_never_taken(tmp_path):
    submit(tmp_path, {"hw.ipynb": blank, "part2.ipynb": solved})
    recovered = recover(tmp_path, homework.source(), "hw", others=["hw", "part2"])
    assert not any(run(recovered.notebook).values())


def test_a_chapter_that_defines_an_unanswered_function_is_passed_over(tmp_path):
    lesson = inserted(blank(), "setup", 0, code(homework.DOUBLE))
    lesson.cells = lesson.cells[:2]
    files = {"hw.ipynb": lambda: solved(double=None), "chapters/hw.ipynb": lambda: lesson}
    recovered = submit(tmp_path, files)
    assert (run(recovered.notebook), recovered.notes) == (FULL_MARKS | {"double-check": False}, [])


def test_a_link_is_not_followed(tmp_path):
    (tmp_path / "solution.ipynb").write_text(json.dumps(homework.source()))
    (tmp_path / "submitted").mkdir()
    (tmp_path / "submitted/hw.ipynb").symlink_to(tmp_path / "solution.ipynb")
    with pytest.raises(StridewiseError, match="no files"):
        submit(tmp_path / "submitted", {})


@pytest.mark.parametrize(
    "local",
    [
        "name = input('Your name? ')\nprint(name)",
        "%pip install einops",
        "!pip install -q einops",
        "pip install einops",
        "from google.colab import drive\ndrive.mount('/content/drive')",
        "import google.colab.files as files",
        "import os\nos.chdir('/content/drive/MyDrive')\nos.chdir('week 2')",
        "from os import chdir, path\nroot = 'drive/My Drive'\nchdir(path.join(root, 'hw'))",
        "import os, pathlib\nroot = pathlib.Path('/content') / 'a'\nprint(os.listdir(root))",
        "with open('/content/drive/MyDrive/name.txt') as f:\n    name = f.read()\nprint(name)",
        "import os\nos.chdir(r'C:\\Users\\sample')",
        "import os\nos.chdir('/Users/sample/hw')",
    ],
)
def test_what_only_runs_at_home_does_not_take_its_cell_with_it(tmp_path, local):
    work = solved(double="def double(input):\n    return operator.mul(input, 2)")
    inserted(work, "setup", 1, code(f"{local}\nimport operator"))
    recovered = submit(tmp_path, {"hw.ipynb": lambda: work})
    assert run(recovered.notebook) == FULL_MARKS
    assert recovered.notes[0].startswith("Skipped")
    assert json.loads((tmp_path / "hw.ipynb").read_text()) == work


@pytest.mark.parametrize(
    "text",
    [
        "input = [1, 2]\nprint(input)",
        "try:\n    import google.colab\nexcept ImportError:\n    pass",
        "import os\nos.chdir('.')",
        "import sys\nroot = '/content/drive'\nsys.path.append(root)",
        "import os\nif os.path.isdir('/content'):\n    os.chdir('/content')\nelse:\n    x = 1",
        "def ask():\n    return input()",
        "advice = '''\npip install einops\n'''",
    ],
)
def test_what_runs_anywhere_is_left_alone(tmp_path, text):
    work = inserted(solved(), "setup", 1, code(text), code("print(len(input.__doc__))"))
    assert submit(tmp_path, {"hw.ipynb": lambda: work}).notes == []
