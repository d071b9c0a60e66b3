import subprocess
import sys

import pytest

from website.building import ROOT

_BUILD = """\
import sys
from pathlib import Path

sys.modules["torch"] = None  # The site builds without it.
from website.building import ROOT, build
from website.repository import Repository

build(ROOT, Path(sys.argv[1]), Repository.at("OWNER/NAME", "COMMIT"))
"""


def build_into(folder):
    folder.mkdir()
    command = [sys.executable, "-c", _BUILD, folder / "site"]
    (folder / "log").write_bytes(subprocess.run(command, cwd=ROOT, capture_output=True).stderr)


@pytest.fixture(scope="session")
def site(made_once):
    """The whole site. A dead link fails here."""
    folder = made_once("website", build_into)
    assert (folder / "site").is_dir(), (folder / "log").read_text()
    return folder / "site"
