"""Throwaway Unix accounts, and a Python that they may run."""

import contextlib
import os
import secrets
import shutil
import stat
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from stridewise.material import PACKAGE

# Several commands in one process, since importing nbgrader takes longer than any of them.
_DRIVER = """\
import runpy, shlex, sys
sys.modules["rfc3987_syntax"] = None
from traitlets.config import Application

for line in sys.argv[1:]:
    sys.argv = shlex.split(line)
    try:
        runpy.run_module(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise
    kinds = [Application]
    for kind in kinds:
        kinds += kind.__subclasses__()
        kind._instance = None
"""


def why_impossible():
    if sys.platform != "linux" or os.geteuid() != 0 or not shutil.which("useradd"):
        return "making Unix accounts needs root and useradd"
    if not all(map(is_public, (PACKAGE, Path(sys.prefix)))):
        return "other accounts cannot read this checkout or its environment"
    return ""


def is_public(folder):
    folder = folder.resolve()
    return all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents))


def public_python(folder):
    """This interpreter, or a copy in `folder` if it lies in a private home, as pyenv's does."""
    base = Path(sys.base_prefix).resolve()
    path = [str(PACKAGE.parent), *(each for each in sys.path if each.endswith("-packages"))]
    variables = {"PYTHONPATH": os.pathsep.join(path)}
    if is_public(base):
        return sys.executable, variables
    unused = shutil.ignore_patterns("site-packages", "test", "config-*", "*.opt-?.pyc", "*.a")
    shutil.copytree(base / "lib", folder / "lib", ignore=unused)
    (folder / "bin").mkdir()
    python = shutil.copy(sys.executable, folder / "bin/python")
    return python, variables | {"LD_LIBRARY_PATH": str(folder / "lib")}


@dataclass
class Account:
    name: str
    home: Path
    python: str
    variables: dict

    def own(self, folder):
        for path in (folder, *folder.rglob("*")):
            shutil.chown(path, self.name, self.name)

    def run(self, *commands, cwd=None, status=0):
        """With the strictest umask, which is where files for another account go wrong."""
        run = subprocess.run(
            [self.python, "-c", _DRIVER, *commands],
            cwd=cwd or self.home,
            env=self.variables
            | {"HOME": str(self.home), "USER": self.name, "PATH": os.defpath, "LANG": "C.UTF-8"},
            user=self.name,
            group=self.name,
            extra_groups=[],
            umask=0o077,
            capture_output=True,
            text=True,
        )
        assert run.returncode == status, run.stdout + run.stderr
        return run.stdout + run.stderr


@contextlib.contextmanager
def account(role, folder, python, variables):
    name, home = f"sw_{role}_{secrets.token_hex(3)}", folder / role
    options = "--system", "--user-group", "--no-create-home", "--shell=/usr/sbin/nologin"
    subprocess.run(["useradd", *options, f"--home-dir={home}", name], check=True)
    try:
        home.mkdir(mode=0o700)
        made = Account(name, home, str(python), variables)
        made.own(home)
        yield made
    finally:
        subprocess.run(["userdel", "--force", name], check=True, capture_output=True)
