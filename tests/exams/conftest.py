import os

import pytest
from filelock import FileLock

from stridewise.sealed import opening


@pytest.fixture(autouse=True)
def fresh_kernel(monkeypatch, tmp_path):
    """No cell of data has run, and no other file is beside the notebook."""
    monkeypatch.setattr(opening, "_tasks", {})
    monkeypatch.setattr(opening, "_variants", {})
    (tmp_path / "student").mkdir()
    monkeypatch.chdir(tmp_path / "student")


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """A folder that `make` fills, and that pytest-xdist's workers share."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def made(name, make):
        with FileLock(base / f"{name}.lock"):
            if not (base / name).exists():
                make(base / name)
        return base / name

    return made
