import subprocess
import sys

import pytest
from filelock import FileLock

from website.building import ROOT

_BUILD = """\
import sys
from pathlib import Path

sys.modules["torch"] = None  # The site builds without it.
from website.building import ROOT, build
from website.repository import Repository

build(ROOT, Path(sys.argv[1]), Repository.at("OWNER/NAME", "COMMIT"))
"""


@pytest.fixture(scope="session")
def site(tmp_path_factory, worker_id):
    """The whole site, built once for all workers. A dead link fails here."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared if worker_id == "master" else shared.parent
    site, log = shared / "site", shared / "site.log"
    with FileLock(shared / "site.lock"):
        if not log.exists():
            command = [sys.executable, "-c", _BUILD, site]
            log.write_bytes(subprocess.run(command, cwd=ROOT, capture_output=True).stderr)
    assert site.is_dir(), log.read_text()
    return site
