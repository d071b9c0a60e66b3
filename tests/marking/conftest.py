from datetime import datetime

import pytest

from tests.grading.classroom import NAME, RIGHT, Classroom
from tests.marking.assistants import ESSAYS, POLICY, cells


@pytest.fixture(scope="session")
def graded_class(tmp_path_factory):
    """Everybody has 7 by the tests but bob, who has 6, and cyd is a day late."""
    room = Classroom(
        tmp_path_factory.mktemp("marking") / "course", {"main": cells()}, config=POLICY
    )
    with room.course.gradebook() as gradebook:
        gradebook.update_or_create_assignment(NAME, duedate=datetime(2030, 1, 31))
        gradebook.add_student("ada", first_name="Adá", last_name="Sample", email="ada@example.org")
        gradebook.add_student("eve", lms_user_id="1105")
    for student, text in ESSAYS.items():
        wrong = {"a": "def a():\n    return 0"} if student == "bob" else {}
        time = "2030-01-31 12:00:00 UTC" if student == "cyd" else "2030-01-30 12:00:00 UTC"
        room.submit(student, RIGHT | wrong | {"why": text}, timestamp=time)
    room.grade()
    return room


@pytest.fixture
def room(graded_class, tmp_path, monkeypatch):
    room = graded_class.copy_to(tmp_path / "course")
    monkeypatch.chdir(room.root)
    return room
