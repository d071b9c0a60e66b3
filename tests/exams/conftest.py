import pytest

from stridewise.sealed import opening


@pytest.fixture(autouse=True)
def fresh_kernel(monkeypatch, tmp_path):
    """No cell of data has run, and no other file is beside the notebook."""
    monkeypatch.setattr(opening, "_tasks", {})
    monkeypatch.setattr(opening, "_variants", {})
    (tmp_path / "student").mkdir()
    monkeypatch.chdir(tmp_path / "student")
