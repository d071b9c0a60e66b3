"""Makes an ordinary nbgrader course from the bundled material."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from stridewise.authoring.release import generate_in
from stridewise.course.chapters import select
from stridewise.errors import StridewiseError
from stridewise.files import write_atomically
from stridewise.grading.course import CONFIG_FILE, Course
from stridewise.material import assignment_names, material_root

_CONFIG = """\
c = get_config()  # noqa: F821

c.CourseDirectory.course_id = "{course_id}"
c.CourseDirectory.source_directory = "solutions"
c.CourseDirectory.release_directory = "exercises"

# To hand out and collect through nbgrader's exchange, name a folder that everyone can write to.
# c.Exchange.root = "/srv/nbgrader/exchange"
"""


def init_course(folder: Path, chapters: Sequence[str] = ()) -> list[str]:
    """Copy the chosen chapters (by default all) and generate their assignments.

    In an existing course it adds those that are missing, and overwrites nothing.
    """
    names = select(assignment_names(), chapters)
    if "[" in str(folder.resolve()):
        raise StridewiseError(
            f"nbgrader reads the brackets in {folder.resolve()} as a pattern, and would find no "
            "notebook there. Choose a path without brackets."
        )
    if not (folder / CONFIG_FILE).is_file():
        if folder.exists() and any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise StridewiseError(f"{folder} holds other files. Name a new or an empty folder.")
        course_id = re.sub(r"[^A-Za-z0-9]+", "-", folder.resolve().name).strip("-") or "stridewise"
        write_atomically(folder / CONFIG_FILE, _CONFIG.format(course_id=course_id))
    course, material = Course.open(folder), material_root()
    added = [name for name in names if not course.folder("release", name).exists()]
    for page in (material / "chapters").glob("*.md"):
        _copy(page, course.root / "chapters")
    for name in added:
        source = course.folder("source", name)
        _copy(material / "chapters" / f"{name}.ipynb", course.root / "chapters")
        _copy(material / "solutions" / f"{name}.py", source.parent)
        _copy(material / "solutions" / name / f"{name}.ipynb", source)
        generate_in(course, name)
    return added


def _copy(file: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / file.name).exists():
        shutil.copyfile(file, folder / file.name)
