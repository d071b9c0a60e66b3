"""A fault of the machine, or one in another cell, costs a right answer nothing."""

import contextlib
import os
import subprocess
import sys
import threading

import psutil
import pytest

from stridewise.grading.grader import Resources
from stridewise.notebooks.code import cut_short
from tests.grading.classroom import RIGHT, Classroom, answer, given, graded, sums
from tests.learner import studying
from tests.stand_ins import CARD, OUT_OF_RANGE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sends signals and reads /proc")

BREAKS_CARD = f"def column(x, j):\n    {OUT_OF_RANGE}\n    return x[:, j]"
CHECKED = ("column", "token_scores", "channels_first")
ANSWERS = {name: studying.RIGHT[name] for name in CHECKED}
HOG = "rows = []\nwhile True:\n    rows.append({})"
HOGS = {
    **{f"lists-of-{n}": [HOG.format(f"[0.0] * {n}")] for n in (200, 3000)},
    "tensors": [HOG.format("torch.ones(10**5)")],
    "again-and-again": [HOG.format("bytearray(10**5)").replace("rows", f"r{n}") for n in range(6)],
    "swallowed": ["r = []\ntry:\n    while True: r.append(bytes(999))\nexcept MemoryError: pass"],
    "just-fits": ["kept = bytearray(199 << 20)"],
    "mapped": ["import mmap\nm = mmap.mmap(-1, 400 << 20)\nm[::4096] = bytes(400 << 8)"],
    "processes": ["import subprocess\nfor _ in range(20): subprocess.Popen(['sleep', '600'])"],
}
SLOW = "def column(x, j):\n    __import__('time').sleep(0.03)\n    return x[:, j]"


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    cells = [given("imports", "import torch\nfrom stridewise import check")]
    for points, name in zip((1, 2, 4), CHECKED, strict=True):
        cells += [answer(name), graded(f"{name}-check", f'check("{name}", {name})', points)]
    config = "c.Stridewise.memory_mb = 200\nc.Stridewise.processes = 8"
    classroom = Classroom(tmp_path_factory.mktemp("machine") / "c", {"main": cells}, config=config)
    for name, scratch in HOGS.items():
        # Slow enough for the watch to come round during an innocent step.
        classroom.submit(name, ANSWERS | {"column": SLOW}, scratch=scratch)
    hog = HOG.format("bytearray(10**5)")
    needy = "def column(x, j):\n    bytearray(120 << 20)\n    return x[:, j]"
    classroom.submit("hog-under-a-needy-answer", ANSWERS | {"column": f"{needy}\n{hog}"})
    hoards = "kept = []\ndef column(x, j):\n    while True: kept.append(bytearray(10**5))"
    classroom.submit("hoarding-answer", ANSWERS | {"column": hoards})
    classroom.submit("card-in-answer", ANSWERS | {"column": BREAKS_CARD}, scratch=[CARD])
    classroom.submit("card-in-scratch", ANSWERS, scratch=[CARD, OUT_OF_RANGE])
    tried = f"{ANSWERS['column']}\ntry:\n    {OUT_OF_RANGE}\nexcept RuntimeError:\n    pass\nx = 1"
    classroom.submit("card-under-answer", ANSWERS | {"column": tried}, scratch=[CARD])
    return classroom.grade()


def test_a_cell_that_takes_all_it_can_costs_nothing(records):
    names = [*HOGS, "hog-under-a-needy-answer", "card-in-scratch", "card-under-answer"]
    assert {name: records[name].score for name in names} == dict.fromkeys(names, 7)


def test_an_answer_that_spoils_its_process_costs_only_itself(records):
    assert (records["hoarding-answer"].score, records["card-in-answer"].score) == (6, 6)
    assert "RuntimeError: CUDA error" in records["card-in-answer"].cells[0].message


def test_a_learner_whose_card_has_stopped_is_told_to_restart(tmp_path):
    checks = """
from stridewise import CheckFailed, StridewiseError, check
for expected in (CheckFailed, StridewiseError):
    try:
        check("column", column)
    except expected as error:
        print("RAISED", error)
"""
    command = [sys.executable, "-c", f"{CARD}\n{BREAKS_CARD}\n{checks}"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ["restart the kernel" in part for part in ran.stdout.split("RAISED")[1:]] == [True] * 2


@pytest.mark.parametrize(
    ("line", "kept"), [(4, "a = 1\n# b"), (1, ""), (0, "a = 1\n# b\nif a:\n    b = 2")]
)
def test_a_cell_is_cut_before_the_statement_that_stopped_it(line, kept):
    assert cut_short("a = 1\n# b\nif a:\n    b = 2\nc = 3\n# end", line) == kept


@contextlib.contextmanager
def killing(name, times):
    """Kill, as Linux does when memory runs short, the next kernels that take this name."""
    killed, over = set(), threading.Event()

    def hunt():
        while len(killed) < times and not over.wait(0.05):
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if process.name() == name:
                        process.kill()
                        killed.add(process.pid)

    hunter = threading.Thread(target=hunt)
    hunter.start()
    try:
        yield
    finally:
        over.set()
        hunter.join()
    assert len(killed) == times


TAKES_A_NAME = "import ctypes, time\nctypes.CDLL(None).prctl(15, b'victim')\ntime.sleep(1.5)"


@pytest.mark.parametrize(("times", "status", "score"), [(2, "graded", 7), (3, "failed", None)])
@pytest.mark.parametrize("where", ["locked", "answer"])
def test_a_kernel_killed_from_outside_runs_again_or_fails(tmp_path, where, times, status, score):
    first = given("first", TAKES_A_NAME if where == "locked" else "pass")
    classroom = Classroom(tmp_path / "course", {"main": [first, *sums()]})
    classroom.submit("ada", RIGHT | {"b": f"{TAKES_A_NAME * (where == 'answer')}\n{RIGHT['b']}"})
    with killing("victim", times):
        record = classroom.grade()["ada"]
    assert (record.status, record.score) == (status, score)
    assert classroom.grade()["ada"].score == 7


@pytest.mark.parametrize("fault", ["while True: pass", "import os; os._exit(1)"])
def test_a_fault_before_any_of_the_students_code_gives_no_score(tmp_path, fault):
    cells = [given("first", fault), *sums()]
    classroom = Classroom(tmp_path / "course", {"main": cells}, config="c.Execute.timeout = 0.5")
    classroom.submit("ada")
    record = classroom.grade()["ada"]
    assert (record.score, "before any of the student's code" in record.notes[0]) == (None, True)


def test_a_busy_machine_costs_nothing_and_time_outs_are_listed(tmp_path):
    """The answer needs 0.4 s of its 0.5. With seven loops on its core, that takes over 3 s."""
    core = min(os.sched_getaffinity(0))
    slow = f"""
import os, subprocess, sys, time
def b():
    time.sleep(0.3)
    os.sched_setaffinity(0, {{{core}}})
    end = time.process_time() + 0.4
    while time.process_time() < end: pass
    return 1"""
    config = "c.Execute.timeout = 0.5\nc.Stridewise.isolation = 'none'"
    classroom = Classroom(tmp_path / "course", {"main": sums()}, config=config)
    classroom.submit("patient", RIGHT | {"b": slow})
    spin = [sys.executable, "-S", "-c", "while True: pass"]
    loops = [subprocess.Popen(spin, start_new_session=True) for _ in range(7)]
    try:
        for loop in loops:
            os.sched_setaffinity(loop.pid, {core})
        assert classroom.grade(Resources(jobs=1))["patient"].score == 7
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()
    classroom.submit("endless", RIGHT | {"b": "def b():\n    while True: pass"})
    for _ in ("graded now", "unchanged since"):
        assert "Ran out of time:\n  endless: b-test\n" in classroom.run().stdout
