"""An assignment as the grader needs it: its templates, their outlines and its supporting files."""

import functools
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Self

import nbformat
from nbformat import NotebookNode
from nbgrader import preprocessors
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config

from stridewise.course.checks import imports_check
from stridewise.course.outline import Outline
from stridewise.digests import digest_files
from stridewise.errors import StridewiseError
from stridewise.files import Files, files_under, is_ignored, read_text
from stridewise.grading.submissions.timestamps import course_zone
from stridewise.notebooks import cells
from stridewise.notebooks.cells import grade_id, is_test

# What generate_assignment does to a source notebook before it stores its cells.
_PREPARATION = (
    preprocessors.IncludeHeaderFooter,
    preprocessors.LockCells,
    preprocessors.ClearSolutions,
    preprocessors.ClearOutput,
    preprocessors.CheckCellMetadata,
    preprocessors.ComputeChecksums,
)
# Libraries that a server may import before it forks, if the assignment does.
_SAFE_TO_PRELOAD = ("numpy", "torch", "scipy", "pandas", "matplotlib", "sympy", "sklearn", "einops")
_IMPORT = re.compile(r"^(?:import|from) +([\w.]+)", re.MULTILINE)
_FROM_STRIDEWISE = re.compile(r"^from stridewise import ([\w, ]+)", re.MULTILINE)
_AUTOTEST = re.compile(r"^\s*#+\s*(HASHED )?AUTOTEST\b", re.MULTILINE)

# The text that generate_assignment stored for each cell, by notebook and grade id.
StoredCells = Mapping[tuple[str, str], str]


@dataclass(frozen=True)
class Assignment:
    folder: Path
    # With hidden tests, and with stubs in place of the solutions.
    templates: dict[str, NotebookNode]
    outlines: dict[str, Outline]
    exercises: list[str]
    # They replace a student's files of the same name.
    files: Files
    ignored: list[str]
    # The course's, which settles what CST or IST means in a timestamp.
    zone: tzinfo

    @classmethod
    def load(cls, folder: Path, config: Config, stored: StoredCells | None = None) -> Self:
        ignored = CourseDirectory(config=config).ignore
        templates = load_templates(folder, config, stored or {})
        has_check = imports_check(
            c for each in templates.values() for c in Outline(each.cells).code
        )
        outlines = {name: Outline(each.cells, has_check) for name, each in templates.items()}
        exercises = list(
            dict.fromkeys(name for each in outlines.values() for name in each.exercises)
        )
        editable = config.Autograde.get("exclude_overwriting", {}).get(folder.name, [])
        files = _supporting_files(folder, ignored, editable)
        return cls(folder, templates, outlines, exercises, files, ignored, course_zone(config))

    @property
    def code(self) -> list[str]:
        return [source for outline in self.outlines.values() for source in outline.code]

    def modules_to_preload(self) -> tuple[str, ...]:
        local = {Path(name).parts[0].removesuffix(".py") for name in self.files}
        safe = set(_SAFE_TO_PRELOAD) - local
        imported = _IMPORT.findall("\n".join(self.code))
        modules = [name for name in imported if name.partition(".")[0] in safe]
        if self.exercises:
            modules.append("stridewise.execution.kernel.observing")
        for source in self.code:
            for names in _FROM_STRIDEWISE.findall(source):
                modules += [
                    f"stridewise:{name.split()[0]}" for name in names.split(",") if name.strip()
                ]
        return tuple(dict.fromkeys(modules))

    @functools.cached_property
    def digest(self) -> str:
        """Of what decides a score, which prose does not. Every release must give the same."""
        scored = {name: list(_scoring_parts(each)) for name, each in self.templates.items()}
        return digest_files({**self.files, "": json.dumps(scored, sort_keys=True).encode()})


def _scoring_parts(template: NotebookNode) -> Iterator[tuple[str, float, str]]:
    for cell in template.cells:
        code = cell.source if cell.cell_type == "code" else ""
        if cells.is_graded(cell) or cells.is_task(cell):
            yield code, float(cells.points(cell)), grade_id(cell)
        elif code and grade_id(cell) != cells.SUMMARY:
            yield code, 0.0, ""


def load_templates(
    folder: Path, config: Config, stored: StoredCells | None
) -> dict[str, NotebookNode]:
    """With `stored` as None, AUTOTEST lines are left as they are."""
    ignored = CourseDirectory(config=config).ignore
    paths = [p for p in sorted(folder.glob("*.ipynb")) if not is_ignored(p.name, ignored)]
    if not paths:
        raise StridewiseError(f"{folder} holds no notebook. Check the assignment's name.")
    return {path.stem: _template(path, config, stored) for path in paths}


def _template(path: Path, config: Config, stored: StoredCells | None) -> NotebookNode:
    try:
        notebook: NotebookNode = nbformat.reads(read_text(path), as_version=4)
        language = notebook.metadata.get("kernelspec", {}).get("language", "python")
        if language.lower() != "python":
            raise ValueError(f"its language is {language}, which only `nbgrader autograde` runs")
        for cell in notebook.cells:
            if stored is not None and is_test(cell) and _AUTOTEST.search(cell.source):
                cell.source = _generated_test(stored, path.stem, grade_id(cell))
        for preprocessor in _PREPARATION:
            notebook, _ = preprocessor(config=config).preprocess(notebook, {})
    except Exception as error:
        raise StridewiseError(f"Cannot grade against {path}: {error}.") from None
    return notebook


def _generated_test(stored: StoredCells, notebook: str, name: str) -> str:
    if (notebook, name) not in stored:
        raise ValueError(f"the AUTOTEST lines of {name} need `stridewise build`")
    return stored[notebook, name]


def _supporting_files(folder: Path, ignored: list[str], editable: Collection[str]) -> Files:
    paths = filter(Path.is_file, files_under(folder, [*ignored, "*.ipynb"]))
    named = {path.relative_to(folder).as_posix(): path for path in paths}
    return {name: path.read_bytes() for name, path in named.items() if name not in editable}
