"""One small class, graded once. Tests that change the course work on a copy."""

import json
import shutil
import subprocess
import sys
from datetime import datetime

import pytest

from stridewise.grading.course import Course
from tests.grading.pages.pages import SCRIPT, nbgrader
from tests.notebooks import homework
from tests.notebooks.homework import blank, duplicated, solved

CONFIG = """
from pathlib import Path
c = get_config()
c.CourseDirectory.course_id = "sample"
c.Exchange.root = str(Path("exchange").resolve())
c.Exchange.cache = str(Path("cache").resolve())
"""
FITS_THE_VISIBLE_TEST = "def double(x):\n    return 4"
QUOTES_THE_TESTS = "def area(r):\n    raise ValueError(In)"
SHOWS_MARKUP = f"""
from IPython.display import HTML, display
display(HTML({SCRIPT!r}))
total = 0
"""


def submissions():
    return {
        "right": {"hw.ipynb": solved()},
        "blank": {"hw.ipynb": blank()},
        "wrong": {"hw.ipynb": solved(double=FITS_THE_VISIBLE_TEST, area=QUOTES_THE_TESTS)},
        "repaired": {"hw.ipynb": duplicated(solved(double=FITS_THE_VISIBLE_TEST), "area")},
        "markup": {"<img src=x onerror=alert(1)>.ipynb": solved(total=SHOWS_MARKUP, why=SCRIPT)},
        "failed": {"<img src=x onerror=alert(1)>.ipynb": "{"},
    }


@pytest.fixture(scope="session")
def graded_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    files = {"nbgrader_config.py": CONFIG, "source/hw/hw.ipynb": homework.source()}
    for student, own in submissions().items():
        files |= {f"submitted/{student}/hw/{name}": content for name, content in own.items()}
    files["submitted/right/hw/timestamp.txt"] = "2030-01-31 12:00:00.000000 UTC"
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    (folder / "exchange").mkdir()
    nbgrader(folder, "generate_assignment", "hw")
    with Course.open(folder).gradebook() as gradebook:
        gradebook.update_or_create_assignment("hw", duedate=datetime(2030, 2, 1))
        gradebook.add_student("absent")
        gradebook.add_student("markup", first_name=SCRIPT, last_name="Sämple")
    command = [sys.executable, "-m", "stridewise", "grade", "hw", "--jobs", "1"]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert finished.returncode == 1, finished.stderr
    return folder


@pytest.fixture
def course(graded_folder, tmp_path):
    return Course.open(shutil.copytree(graded_folder, tmp_path / "course"))
