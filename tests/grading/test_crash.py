"""However a run is cut short, a rerun gives the gradebook of an uninterrupted one."""

import multiprocessing
import os
import signal
import sys
import time

import psutil
import pytest
from sqlalchemy import Engine, event

from stridewise.errors import StridewiseError
from stridewise.grading.grader import Resources
from stridewise.grading.records import load_records
from tests.grading.classroom import NAME, RIGHT, Classroom, essay, sums

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="sends signals and reads /proc"),
]
POINTS = 20
INTERRUPTIONS = {signal.SIGKILL: range(POINTS), signal.SIGINT: range(1, POINTS, 4)}
STATEMENTS = ("INSERT", "UPDATE", "DELETE", "CREATE")


def grade_until(classroom, fatal_step, signal_number, steps_taken):
    """Count the moments at which anything is stored or started, and die at one of them."""
    # A job that a shell starts in the background ignores Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["TMPDIR"] = str(classroom.root)

    def step(*_):
        steps_taken.value += 1
        if steps_taken.value == fatal_step:
            os.kill(os.getpid(), signal_number)

    def after_statement(connection, cursor, statement, *_):
        if statement.lstrip().startswith(STATEMENTS):
            step()

    watched = ("os.rename", "os.chmod", "subprocess.Popen", "socket.sendmsg")
    sys.addaudithook(lambda name, _: name in watched and step())
    event.listen(Engine, "after_cursor_execute", after_statement)
    event.listen(Engine, "commit", step)
    try:
        classroom.grade(Resources(jobs=1))
    except KeyboardInterrupt:
        os._exit(130)


def run_apart(target, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "stridewise.grading.batch"])
    steps_taken = context.Value("i", 0, lock=False)
    process = context.Process(target=target, args=(*arguments, steps_taken))
    process.start()
    process.join(120)
    return process.exitcode, steps_taken.value


def everything(classroom):
    files = sorted((classroom.root / "autograded").rglob("*"))
    return (
        classroom.gradebook_rows(),
        load_records(classroom.course, NAME),
        {path.relative_to(classroom.root): path.is_file() and path.read_bytes() for path in files},
    )


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    """A course with a regrade, new work and an unreadable file to do, and how it should end."""
    root = tmp_path_factory.mktemp("crash")
    start = Classroom(root / "start", {"main": [*sums(), essay("why")]})
    start.submit("again", {})
    start.grade()
    start.query("UPDATE grade SET manual_score = 1 WHERE auto_score = 0 AND rowid = 1")
    start.submit("again", timestamp="2030-01-01 12:00:00 UTC")
    start.submit("half", {**RIGHT, "b": "b = None", "why": "Because."})
    start.submit("perfect")
    (start.submit("torn") / "main.ipynb").write_text("{")
    whole = start.copy_to(root / "whole")
    status, steps = run_apart(grade_until, whole, 0, 0)
    assert status == 0
    assert steps > POINTS
    return start, steps, everything(whole)


@pytest.mark.parametrize(
    ("signal_number", "point"),
    [
        pytest.param(number, point, marks=[pytest.mark.thorough] if point % 5 != 1 else [])
        for number, points in INTERRUPTIONS.items()
        for point in points
    ],
)
def test_a_rerun_mends_an_interruption(week, tmp_path, signal_number, point):
    start, steps, expected = week
    classroom = start.copy_to(tmp_path / "course")
    fatal_step = 1 + point * (steps - 2) // (POINTS - 1)
    status, _ = run_apart(grade_until, classroom, fatal_step, signal_number)
    assert status == (130 if signal_number == signal.SIGINT else -signal.SIGKILL)

    # Even before the rerun, nobody has half a grade.
    scores = dict.fromkeys(("again", "half", "perfect"))
    for student, _, _, score, *_ in classroom.gradebook_rows()["grades"]:
        if score is not None:
            scores[student] = (scores[student] or 0) + score
    records = load_records(classroom.course, NAME)
    assert scores == {name: records[name].score if name in records else None for name in scores}

    classroom.grade()
    assert everything(classroom) == expected


def test_kernels_die_with_the_grader(tmp_path):
    classroom = Classroom(tmp_path / "course", {"main": sums()})
    classroom.submit("ada", scratch=["import time; time.sleep(25)"])
    context = multiprocessing.get_context("forkserver")
    steps_taken = context.Value("i", 0, lock=False)
    process = context.Process(target=grade_until, args=(classroom, 0, 0, steps_taken))
    process.start()
    grader, family = psutil.Process(process.pid), []
    while process.is_alive() and not any(p.cwd().endswith("work") for p in family[-1:]):
        time.sleep(0.2)
        family = grader.children(recursive=True)
    process.kill()
    assert family
    deadline = time.monotonic() + 20
    while any(map(is_running, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, family))


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_full_gradebook_disk_is_a_clear_error_and_corrupts_nothing(week, tmp_path):
    start, _, expected = week
    classroom = start.copy_to(tmp_path / "course")
    for number in range(10):
        classroom.submit(f"extra{number}")

    def stop_growing(connection, _):
        # SQLite then answers exactly as it does on a full disk.
        connection.execute("PRAGMA max_page_count = 1")

    event.listen(Engine, "connect", stop_growing)
    try:
        with pytest.raises(StridewiseError, match=r"disk is full\. Grades so far are saved"):
            classroom.grade()
    finally:
        event.remove(Engine, "connect", stop_growing)
    assert classroom.query("PRAGMA integrity_check") == [("ok",)]
    records = classroom.grade()
    assert {name: records[name] for name in expected[1]} == expected[1]
    assert {records[f"extra{number}"].score for number in range(10)} == {7}


def test_a_full_autograded_disk_loses_nothing(week, tmp_path, monkeypatch):
    start, _, expected = week
    classroom = start.copy_to(tmp_path / "course")
    before = classroom.gradebook_rows()["grades"]

    def no_space(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", no_space)
        with pytest.raises(OSError, match="No space"):
            classroom.grade()
    # Whichever submission finished first is in the gradebook already, whole.
    states = classroom.gradebook_rows()["grades"], before, expected[0]["grades"]
    for student in ("again", "half", "perfect"):
        now, old, new = ([row for row in rows if row[0] == student] for rows in states)
        assert now in (old, new)
    classroom.grade()
    assert everything(classroom) == expected
