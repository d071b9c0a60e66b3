"""A folder of chapters and assignments: Stridewise's own checkout, or an instructor's course."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stridewise.course.chapters import select
from stridewise.errors import StridewiseError
from stridewise.grading.course import CONFIG_FILE, Course
from stridewise.material import OWN_FAMILIES, SEALED_SUFFIX


@dataclass(frozen=True)
class Project:
    chapters: Path
    solutions: Path
    exercises: Path
    course: Course | None

    @classmethod
    def open(cls, root: Path) -> Self:
        course = Course.open(root) if (root / CONFIG_FILE).is_file() else None
        source = course.directory.source_directory if course else "solutions"
        release = course.directory.release_directory if course else "exercises"
        root = course.root if course else root.resolve()
        if not (root / source).is_dir():
            raise StridewiseError(
                f"{root} has no {source}/ folder. Run this in a checkout of Stridewise, or in a "
                "course made by `stridewise course init DIR`."
            )
        return cls(root / "chapters", root / source, root / release, course)

    def names(self, wanted: Sequence[str] = ()) -> list[str]:
        """Every chapter and assignment, or the `wanted` ones."""
        sources = [*self.chapters.glob("*.py"), *self.solutions.glob("*.py")]
        definitions = (SEALED_SUFFIX, OWN_FAMILIES)
        names = {path.stem for path in sources if not path.name.endswith(definitions)}
        names |= {path.parent.name for path in self.solutions.glob("[!.]*/*.ipynb")}
        return select(sorted(names), wanted)
