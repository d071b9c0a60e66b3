"""A real Dask scheduler and two workers on loopback."""

import json
import socket
import subprocess
import sys
import time

import pytest

from stridewise.errors import StridewiseError
from stridewise.grading.batch import grade_assignment
from stridewise.grading.grader import Resources
from stridewise.grading.records import load_records
from tests.grading.classroom import COMMAND, NAME, RIGHT, Classroom, graded, sums

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
STUDENTS = 12


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and the workers' processes."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        dask.config.set({"temporary-directory": str(tmp_path)}),
        distributed.LocalCluster(n_workers=0, **options) as scheduler,
    ):
        address = scheduler.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address]
        command += ["--no-nanny", "--nthreads", "1", "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--local-directory", str(tmp_path)]
        environment = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
        workers = [
            subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.DEVNULL)
            for _ in range(2)
        ]
        try:
            scheduler.wait_for_workers(2, timeout=120)
            yield address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_worker_killed_in_mid_run_loses_nothing(cluster, tmp_path):
    address, workers = cluster
    cells = [*sums(), graded("data", "assert open('given.txt').read() == 'sent along'", 8)]
    classroom = Classroom(tmp_path / "course", {"main": cells}, files={"given.txt": "sent along"})
    for number in range(STUDENTS):
        answers = {**RIGHT, "b": "import os; os._exit(1)"} if number % 3 == 0 else RIGHT
        classroom.submit(f"s{number:02}", answers, scratch=["import time; time.sleep(0.2)"])
    spy = f"def a():\n    return len(open({str(classroom.root / 'gradebook.db')!r}, 'rb').read(1))"
    classroom.submit("spy", {**RIGHT, "a": spy})
    classroom.grade(student="s01")
    local = classroom.copy_to(tmp_path / "local")

    def kill_a_worker(done, total):
        if 1 < done < total:
            time.sleep(0.1)
            workers[0].kill()

    resources = Resources(scheduler=address)
    grade_assignment(classroom.course, NAME, resources, progress=kill_a_worker)
    records = load_records(classroom.course, NAME)
    assert workers[0].poll() is not None
    assert [records[f"s{number:02}"].score for number in range(STUDENTS)] == [13, 15, 15] * 4
    local.grade()
    if not local.warnings:
        assert records["spy"].score == 14
    assert classroom.gradebook_rows() == local.gradebook_rows()


def test_an_absent_scheduler_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr("stridewise.execution.cluster._CONNECT_SECONDS", 0.5)
    classroom = Classroom(tmp_path / "course", {"main": sums()})
    classroom.submit("ada")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(StridewiseError, match="Cannot reach a Dask scheduler"):
            classroom.grade(Resources(scheduler=address))


def test_a_scheduler_that_dies_gets_a_message_and_no_traceback(tmp_path):
    classroom = Classroom(tmp_path / "course", {"main": sums()})
    for number in range(STUDENTS):
        classroom.submit(f"s{number:02}", scratch=["import time; time.sleep(0.5)"])
    card, local = tmp_path / "scheduler.json", ["--host", "127.0.0.1", "--no-dashboard"]
    local += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", str(card)]
    scheduler, worker = (
        subprocess.Popen(
            [sys.executable, "-m", f"distributed.cli.dask_{role}", *options, *local],
            cwd=tmp_path,
            stderr=subprocess.DEVNULL,
        )
        for role, *options in (["scheduler", "--port=0"], ["worker", "--no-nanny", "--nthreads=1"])
    )
    try:
        while scheduler.poll() is None and not (card.exists() and "}" in card.read_text()[-2:]):
            time.sleep(0.1)
        command = [*COMMAND, "--scheduler", json.loads(card.read_text())["address"]]
        with subprocess.Popen(
            command, cwd=classroom.root, stderr=subprocess.PIPE, text=True
        ) as run:
            while run.poll() is None and not any(classroom.root.glob("autograded/*")):
                time.sleep(0.1)
            scheduler.kill()
            said = run.communicate(timeout=120)[1]
    finally:
        for process in (scheduler, worker):
            process.kill()
            process.wait()
    assert (run.returncode, "Grades so far are saved" in said) == (2, True), said
    assert "Traceback" not in said
