import shutil
import sys

import pytest

from stridewise import material
from stridewise.cli.main import main
from stridewise.learner import syllabus
from stridewise.learner.child import Child
from stridewise.learner.progress import runner
from stridewise.learner.workspace import journal
from tests.learner.studying import Ran


@pytest.fixture(autouse=True)
def _private(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    for name in ("HOME", "XDG_CONFIG_HOME", "APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for name in ("STRIDEWISE_DEVICE", "FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(journal, "_THIS_PROCESS", {})


@pytest.fixture(scope="session")
def _idle_children():
    idle = []
    yield idle
    for child in idle:
        child.stop()


@pytest.fixture(autouse=True)
def asked(_idle_children, monkeypatch):
    """The exercises that went to a child. Tests pass a sound child on, as each takes seconds."""
    exercises, leave = [], runner.Runner.__exit__
    ask = Child.ask

    def recording(child, seconds, action, *arguments):
        exercises.extend(arguments if action == "check" else ())
        return ask(child, seconds, action, *arguments)

    def hand_on(self, *exception):
        if self._child and self._child._is_ready:
            _idle_children.append(self._child)
            self._child = None
        leave(self, *exception)

    def child_for(device):
        return _idle_children.pop() if _idle_children and not device else Child(device)

    monkeypatch.setattr(Child, "ask", recording)
    monkeypatch.setattr(runner.Runner, "__exit__", hand_on)
    monkeypatch.setattr(runner, "Child", child_for)
    return exercises


@pytest.fixture
def run(monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["stridewise", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code, *capsys.readouterr())

    return command


@pytest.fixture
def workspace(run, tmp_path, monkeypatch):
    root = tmp_path / "mön cours [1]"
    assert run("start", root, "--no-launch").status == 0
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def course(tmp_path, monkeypatch):
    """The chapter on views as the whole course, in a copy that a test may upgrade."""
    root = tmp_path / "package" / "bundled"
    for folder in ("chapters", "exercises", "solutions"):
        for source in (material.material_root() / folder).glob("02_views*"):
            (root / folder).mkdir(parents=True, exist_ok=True)
            copy = shutil.copytree if source.is_dir() else shutil.copy
            copy(source, root / folder / source.name)
    monkeypatch.setattr(material, "BUNDLED", root)
    syllabus.assignments.cache_clear()
    yield root
    syllabus.assignments.cache_clear()
