"""Writes a student's folder under `autograded/`, where Formgrader and feedback read it."""

import json
import os
import shutil
from pathlib import Path

from stridewise.files import Files, write_atomically
from stridewise.grading.submissions.loading import Submission
from stridewise.grading.submissions.workdir import without_clashes

_GROUP_FOLDER = 0o2770


def autograded_files(submission: Submission, given: Files) -> Files:
    files = {name: data for name, data in submission.files.items() if not name.endswith(".ipynb")}
    notebooks = {
        # Without indentation, the encoder is ten times as fast.
        f"{name}.ipynb": json.dumps(notebook).encode()
        for name, notebook in submission.notebooks.items()
    }
    return {**without_clashes(files, notebooks), **given, **notebooks}


def write_autograded(folder: Path, files: Files, mode: int, *, group_shared: bool) -> None:
    """Each file is replaced whole, so after a crash it is the old one or the new one."""
    _remove_all_but(folder, {folder / name for name in files})
    for name, content in files.items():
        path = folder / name
        if os.name == "nt" and path.exists():
            path.chmod(0o644)  # Windows will not replace a read-only file.
        write_atomically(path, content)
        path.chmod(mode)
    if group_shared:
        for path in (folder.parent.parent, folder.parent, folder, *folder.glob("**/")):
            if path.stat().st_uid == os.getuid():
                path.chmod(path.stat().st_mode | _GROUP_FOLDER)


def _remove_all_but(folder: Path, kept: set[Path]) -> None:
    if not folder.is_dir():
        return
    for path in folder.iterdir():
        if path.is_dir() and not path.is_symlink():
            if any(path in each.parents for each in kept):
                _remove_all_but(path, kept)
            else:
                shutil.rmtree(path)
        elif path not in kept or path.is_symlink():
            path.unlink()
