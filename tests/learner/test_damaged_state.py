import json

import pytest

from stridewise.learner.workspace import folder
from tests.learner.studying import COPIES, VIEWS, answer


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("journal.json", '{"format": 1, "hints": {"column": "x"}}', "hint column"),
        ("journal.json", '{"format": 1, "slips": {"a": [1], "b": 2}, "passed": 3}', "hint column"),
        ("journal.json", '{"format": 1, "hin', "hint column"),
        ("workspace.json", '{"format": 1, "files": {"Welcome.ipynb": 3}}', "start --no-launch"),
        ("workspace.json", "\0\0\0", "start --no-launch"),
    ],
)
def test_a_damaged_record_is_named_and_written_again(run, workspace, name, content, remedy):
    def errors_of(command):
        folder._report_damage.cache_clear()
        ran = run(*command.split())
        assert ran.status == 0
        return ran.err

    (workspace / ".stridewise" / name).write_text(content)
    assert errors_of("progress").count(f"{name} is damaged") == 1
    assert remedy.split()[0] in errors_of(remedy)
    assert errors_of("progress") == ""


@pytest.mark.parametrize("damage", [{"kind": "passed"}, {"exercise": []}, {"diagnosis": 3}])
def test_damaged_verdicts_are_worked_out_again(run, workspace, damage):
    answer(workspace / VIEWS, column=COPIES["column"])
    before = run("progress", "--json").rows
    (cache,) = (workspace / ".stridewise/checked").glob("*.json")
    record = json.loads(cache.read_text())
    record["verdicts"] = {key: row | damage for key, row in record["verdicts"].items()}
    cache.write_text(json.dumps(record))
    assert run("progress", "--json").rows == before
