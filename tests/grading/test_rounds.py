"""Finished submissions are saved in rounds, which must neither lose them nor fill the memory."""

import itertools

import pytest

from stridewise.errors import StridewiseError
from stridewise.execution.pool import LocalPool
from stridewise.grading.batch import grade_assignment
from stridewise.grading.grader import Resources
from stridewise.grading.records import load_records
from tests.grading.classroom import NAME, Classroom, sums

pytestmark = pytest.mark.slow
STUDENTS = [f"sample{number}" for number in range(8)]


@pytest.fixture
def classroom(tmp_path):
    classroom = Classroom(tmp_path / "course", {"main": sums()})
    for student in STUDENTS:
        classroom.submit(student)
    return classroom


def test_an_error_that_ends_the_run_loses_no_finished_submission(classroom, monkeypatch):
    run, numbers = LocalPool.run, itertools.count()

    def run_three(pool, job):
        if next(numbers) >= 3:
            raise StridewiseError("The server has stopped.")
        return run(pool, job)

    monkeypatch.setattr(LocalPool, "run", run_three)
    with pytest.raises(StridewiseError, match="has stopped"):
        classroom.grade(Resources(jobs=1))
    assert sorted(load_records(classroom.course, NAME)) == STUDENTS[:3]


@pytest.mark.parametrize(("most_bytes", "read_ahead"), [(2**20, len(STUDENTS)), (100, 3)])
def test_few_large_submissions_are_read_ahead(classroom, monkeypatch, most_bytes, read_ahead):
    monkeypatch.setattr("stridewise.grading.grader._MOST_BYTES_WAITING", most_bytes)
    finished = []
    grade_assignment(
        classroom.course, NAME, Resources(jobs=1), progress=lambda done, _: finished.append(done)
    )
    # Progress is reported before each submission is read.
    assert finished.count(0) == read_ahead
    assert finished[-1] == len(STUDENTS)
