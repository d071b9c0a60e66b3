"""From a download to the export through each real grader, with the late policy."""

from datetime import datetime

import pytest
from nbgrader.converters import Autograde

from stridewise.lms.export import export_csv
from tests.grading.classroom import NAME, RIGHT, Classroom, sums
from tests.lms.samples import collect_zip, rows_of

POLICY = """
c.AssignLatePenalties.plugin_class = "stridewise.lms.late.LatePolicy"
c.LatePolicy.grace_minutes = 30
c.LatePolicy.percent_per_day = 25
"""


def stock_autograde(room):
    course = room.course
    course.directory.assignment_id = NAME
    Autograde(coursedir=course.directory, config=course.config).start()


@pytest.mark.filterwarnings("ignore::sqlalchemy.exc.SAWarning")
@pytest.mark.parametrize(
    ("grade", "unreadable"), [(stock_autograde, "ungraded"), (Classroom.grade, "failed")]
)
def test_from_download_to_export(tmp_path, monkeypatch, scripts_on_path, grade, unreadable):
    monkeypatch.setenv("HOME", str(tmp_path))
    room = Classroom(tmp_path / "course", {"main": sums()}, config=POLICY)
    work = room.submit("draft", RIGHT | {"a": "a = int"}).rename(tmp_path / "work") / "main.ipynb"
    with room.course.gradebook() as gradebook:
        gradebook.update_or_create_assignment(NAME, duedate=datetime(2026, 3, 2, 12))
    files = {
        # 12:45 in UTC, a quarter of an hour past the grace period.
        "HW_ana_attempt_2026-03-02-07-45-00_main (1).ipynb": work.read_text(),
        "HW_bo_attempt_2026-03-02-06-00-00_main.pdf": "%PDF",
    }
    collect_zip(room.course, files, NAME, timezone="America/New_York")
    grade(room)
    rows = rows_of(export_csv(room.course, NAME).path)
    columns = ("student", "status", "raw_score", "late", "late_penalty", "score", "a-test")
    assert [[row[column] for column in columns] for row in rows] == [
        ["ana", "graded", "6", "yes", "1.5", "4.5", "0"],
        ["bo", unreadable, "", "no", "", "", ""],
    ]
    assert rows[0]["notes"] == ""
