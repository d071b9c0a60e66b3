"""An nbgrader course folder, as its `nbgrader_config.py` describes it."""

import difflib
import glob
import os
import sysconfig
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import filelock
from nbgrader.api import Assignment, Gradebook
from nbgrader.coursedir import CourseDirectory
from traitlets.config.loader import Config, PyFileConfigLoader

from stridewise.errors import StridewiseError

CONFIG_FILE = "nbgrader_config.py"
# Stridewise's own records in a course. nbgrader never looks here.
STATE_FOLDER = ".stridewise"


@dataclass(frozen=True)
class Course:
    config: Config
    directory: CourseDirectory

    @classmethod
    def open(cls, folder: Path) -> Self:
        folder = folder.resolve()
        if not (folder / CONFIG_FILE).is_file():
            raise StridewiseError(
                f"{folder} has no {CONFIG_FILE}. Run this command in the course folder, "
                "or make one with `stridewise course init DIR`."
            )
        _put_scripts_on_path()
        try:
            config = PyFileConfigLoader(CONFIG_FILE, path=str(folder)).load_config()
            config.CourseDirectory.root = str(folder / config.CourseDirectory.get("root", "."))
            return cls(config, CourseDirectory(config=config))
        except Exception as error:
            raise StridewiseError(
                f"{folder / CONFIG_FILE} cannot be loaded: {error}. Mend it and try again."
            ) from None

    @property
    def root(self) -> Path:
        return Path(self.directory.root)

    @property
    def state(self) -> Path:
        return self.root / STATE_FOLDER

    def folder(self, step: str, assignment: str, student: str = ".") -> Path:
        """Where nbgrader keeps a step: source, release, submitted, autograded or feedback."""
        name = getattr(self.directory, f"{step}_directory")
        return Path(self.directory.format_path(name, student, assignment))

    def gradebook(self) -> Gradebook:
        """Open nbgrader's gradebook. Use it in a `with` block."""
        return Gradebook(self.directory.db_url, self.directory.course_id or "default_course")

    @property
    def excluded(self) -> list[str]:
        """The students whom the configuration leaves out of everything."""
        return str(self.directory.student_id_exclude).split(",")

    def submitters(self, assignment: str) -> list[str]:
        """The students who have a folder in `submitted/`, in order."""
        before, _, after = str(self.folder("submitted", assignment, "\0")).partition("\0")
        paths = glob.glob(f"{glob.escape(before)}*{glob.escape(after)}")  # noqa: PTH207
        found = {p.removeprefix(before).removesuffix(after) for p in filter(os.path.isdir, paths)}
        return sorted(found.difference(self.excluded))

    def lock(self) -> AbstractContextManager[object]:
        """Held while grading or collecting, so that no folder moves while it is being graded."""
        self.state.mkdir(exist_ok=True)
        try:
            return filelock.FileLock(self.state / "grade.lock").acquire(blocking=False)
        except filelock.Timeout:
            raise StridewiseError(
                f"Another `stridewise grade` is running in {self.root}, or `collect` is. "
                "Wait for it to finish."
            ) from None


def find_assignment(gradebook: Gradebook, name: str) -> Assignment:
    known = {each.name: each for each in gradebook.assignments}
    if name in known:
        return known[name]
    close = difflib.get_close_matches(name, known, n=1)
    advice = f"Did you mean {close[0]}? If not" if close else "Check the name. If it is right"
    raise StridewiseError(
        f"The gradebook has no assignment {name!r} (it has: {', '.join(known) or 'none'}). "
        f"{advice}, run `nbgrader generate_assignment {name}`."
    )


def require_known_format(found: int, known: int, place: object) -> None:
    if found > known:
        raise StridewiseError(f"A newer Stridewise wrote {place}. Upgrade Stridewise.")


def _put_scripts_on_path() -> None:
    """nbgrader runs `alembic` to create a gradebook, and the environment may not be activated."""
    scripts, path = sysconfig.get_path("scripts"), os.environ.get("PATH", "").split(os.pathsep)
    if scripts not in path:
        os.environ["PATH"] = os.pathsep.join([scripts, *path])
