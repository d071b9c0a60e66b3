"""An nbgrader course folder, as its `nbgrader_config.py` describes it."""

import os
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nbgrader.api import Gradebook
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


def _put_scripts_on_path() -> None:
    """nbgrader runs `alembic` to create a gradebook, and the environment may not be activated."""
    scripts, path = sysconfig.get_path("scripts"), os.environ.get("PATH", "").split(os.pathsep)
    if scripts not in path:
        os.environ["PATH"] = os.pathsep.join([scripts, *path])
