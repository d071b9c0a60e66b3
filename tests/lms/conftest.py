import os
import shutil
import sysconfig

import pytest
from nbgrader.api import Gradebook

from stridewise.grading.course import Course


@pytest.fixture(scope="session")
def scripts_on_path():
    """nbgrader runs `alembic` to make a gradebook, and its kernel runs `python`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def template(tmp_path_factory, scripts_on_path):
    """`hw_1` has two tested exercises (3 and 5 points) and a written answer (2)."""
    root = tmp_path_factory.mktemp("template")
    (root / "nbgrader_config.py").write_text("c = get_config()\n")
    with Gradebook(f"sqlite:///{root}/gradebook.db") as gradebook:
        gradebook.add_assignment("hw_10")
        gradebook.add_assignment("hw_1")
        gradebook.add_notebook("hw_1", "hw_1")
        for name, points in (("flip-check", 3), ("tile-check", 5)):
            gradebook.add_grade_cell(name, "hw_1", "hw_1", max_score=points, cell_type="code")
        gradebook.add_grade_cell("why", "hw_1", "hw_1", max_score=2, cell_type="markdown")
        gradebook.add_solution_cell("why", "hw_1", "hw_1")
    return root


@pytest.fixture
def course(template, tmp_path, monkeypatch):
    root = shutil.copytree(template, tmp_path / "course")
    monkeypatch.chdir(root)
    return Course.open(root)
