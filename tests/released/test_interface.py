"""Programs written against version 1 keep working: names may be added, and none may go."""

import json
from pathlib import Path

import pytest

from stridewise import CheckFailed, check
from tests.released.interface import cell_ids, commands, parameters

RELEASED = json.loads(Path(__file__).with_name("interface-1.json").read_text())


@pytest.mark.parametrize("path", RELEASED["python"])
def test_a_released_call_still_binds(path):
    before, now = RELEASED["python"][path], parameters(path)
    positional = [row[:2] for row in before if row[1].startswith("POSITIONAL")]
    assert [row[:2] for row in now[: len(positional)]] == positional
    assert {(name, kind) for name, kind, _ in before} <= {(name, kind) for name, kind, _ in now}
    assert {row[0] for row in now if row[2]} <= {row[0] for row in before if row[2]}


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_flags(command):
    assert set(RELEASED["commands"][command]) <= set(dict(commands())[command])


@pytest.mark.parametrize("assignment", RELEASED["cells"])
def test_an_assignment_keeps_its_exercise_and_cell_ids(assignment):
    assert set(RELEASED["cells"][assignment].split()) <= set(dict(cell_ids())[assignment].split())


def test_a_verdict_keeps_its_fields():
    with pytest.raises(CheckFailed) as failed:
        check("column", lambda x, j: x[:, j : j + 1], device="cpu", seed=1)
    verdict = failed.value.verdict
    assert (verdict.kind, verdict.mistake) == ("shape", "kept-axis")
    assert verdict.section == "Slices move the offset and stretch the stride"
    assert verdict.message.startswith("✗ column: A slice keeps its axis")
