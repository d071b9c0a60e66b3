"""What `make start` installs, with a stand-in for a pip that has only some builds of torch."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PINNED, SUPPORTED, COURSE = "-c constraints.txt torch", "torch>=2.6,<3", "-e ."

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def make(folder, *arguments):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    command = ["make", "--silent", ".venv/installed", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("absent", "installed"),
    [([], [PINNED, COURSE]), ([PINNED], [SUPPORTED, COURSE]), ([PINNED, SUPPORTED], [])],
)
def test_the_pin_or_a_supported_torch_or_advice(tmp_path, absent, installed):
    python, log = tmp_path / ".venv/bin/python", tmp_path / "log"
    python.parent.mkdir(parents=True)
    refusals = "".join(f'[ "$*" = "{each}" ] && exit 1\n' for each in absent)
    python.write_text(f'#!/bin/sh\nshift 3\n{refusals}echo "$*" >> log\n')
    python.chmod(0o755)
    log.touch()
    ran = make(tmp_path)
    assert log.read_text().splitlines() == installed
    works = bool(installed)
    assert (ran.returncode == 0, (tmp_path / ".venv/installed").exists()) == (works, works)
    assert ("On an Intel Mac" in ran.stdout) != works


def test_a_python_that_will_not_do_makes_no_environment(tmp_path):
    ran = make(tmp_path, "PYTHON=false")
    assert "PYTHON=python3.12" in ran.stdout
    assert not (tmp_path / ".venv").exists()
