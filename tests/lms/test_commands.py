import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from stridewise.cli.lms import app
from tests.lms.samples import CANVAS_SHEET, DOWNLOADS, collect_zip, give, graded_class, save, zipped


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_collect_lists_what_it_could_not_place_and_exits_1(course):
    download = save(course, "all.zip", zipped([*DOWNLOADS["canvas"], "[red]\x1b[2Jstray.txt"]))
    result = run("collect", "hw_1", download)
    assert result.exit_code == 1
    assert "Collected hw_1 (canvas): 2 new." in result.stdout
    assert "NOT PLACED:\n  [red] [2Jstray.txt" in result.stdout


def test_a_refused_folder_takes_one_line(course):
    names = ["bo/hw_1.ipynb", *(f"ana/data/{number}.txt" for number in range(2001))]
    result = run("collect", "hw_1", save(course, "all.zip", zipped(names)))
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 4)
    assert "ana/data/0.txt and 2,000 more files" in result.stdout


def test_collect_as_json(course):
    download = save(course, "all.zip", zipped(DOWNLOADS["canvas"]))
    result = run("collect", "hw_1", download, "--json")
    students = json.loads(result.stdout)["students"]
    assert (result.exit_code, [each["late"] for each in students]) == (0, [False, True])


def test_export_without_arguments_says_what_awaits_grading(course):
    give(course, graded_class(course, "canvas")[0], why=None)
    result = run("export")
    assert result.exit_code == 0
    assert "written answers await grading: 1." in result.stdout
    assert [path.name for path in (course.root / "grades").iterdir()] == ["hw_1.csv"]


def test_export_exits_1_when_a_submission_has_no_row(course):
    graded_class(course, "canvas")
    sheet = save(course, "sheet.csv", CANVAS_SHEET.replace("1102", "2202"))
    result = run("export", "--sheet", sheet, "--json")
    (export,) = json.loads(result.stdout)["exports"]
    assert (result.exit_code, export["sheet"]["unmatched"]) == (1, ["samplebo_1102"])


def test_a_class_in_one_state_takes_one_line(course):
    collect_zip(course, [f"s{number:02}/hw_1.ipynb" for number in range(30)])
    assert run("export").stdout.splitlines()[-1].endswith("s09 and 20 more: Not graded yet.")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, file names are always Unicode")
def test_a_locale_that_cannot_write_a_name_is_a_clear_error(course):
    download = save(course, "all.zip", zipped(["样本_11_21_hw_1.ipynb"]))
    result = subprocess.run(
        [sys.executable, "-m", "stridewise", "collect", "hw_1", download],
        env=os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "Set PYTHONUTF8=1" in result.stderr) == (2, True)
