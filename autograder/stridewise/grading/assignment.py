"""An assignment as the grader needs it: its templates, their outlines and its supporting files."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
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

    @classmethod
    def load(cls, folder: Path, config: Config, stored: StoredCells | None = None) -> Self:
        ignored = CourseDirectory(config=config).ignore
        paths = [p for p in sorted(folder.glob("*.ipynb")) if not is_ignored(p.name, ignored)]
        if not paths:
            raise StridewiseError(f"{folder} holds no notebook. Check the assignment's name.")
        templates = {path.stem: _template(path, config, stored or {}) for path in paths}
        has_check = imports_check(
            c for each in templates.values() for c in Outline(each.cells).code
        )
        outlines = {name: Outline(each.cells, has_check) for name, each in templates.items()}
        exercises = list(
            dict.fromkeys(name for each in outlines.values() for name in each.exercises)
        )
        editable = config.Autograde.get("exclude_overwriting", {}).get(folder.name, [])
        files = _supporting_files(folder, ignored, editable)
        return cls(folder, templates, outlines, exercises, files, ignored)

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

    def digest(self) -> str:
        cells = {
            name: [(cell.cell_type, cell.source, cell.metadata) for cell in template.cells]
            for name, template in self.templates.items()
        }
        return digest_files({**self.files, "": json.dumps(cells, sort_keys=True).encode()})


def _template(path: Path, config: Config, stored: StoredCells) -> NotebookNode:
    try:
        notebook: NotebookNode = nbformat.reads(read_text(path), as_version=4)
        language = notebook.metadata.get("kernelspec", {}).get("language", "python")
        if language.lower() != "python":
            raise ValueError(f"its language is {language}, which only `nbgrader autograde` runs")
        for cell in notebook.cells:
            if is_test(cell) and _AUTOTEST.search(cell.source):
                cell.source = _generated_test(stored, path.stem, grade_id(cell))
        for preprocessor in _PREPARATION:
            notebook, _ = preprocessor(config=config).preprocess(notebook, {})
    except Exception as error:
        raise StridewiseError(f"Cannot grade against {path}: {error}.") from None
    return notebook


def _generated_test(stored: StoredCells, notebook: str, name: str) -> str:
    if (notebook, name) not in stored:
        raise ValueError(f"the AUTOTEST lines of {name} need `nbgrader generate_assignment`")
    return stored[notebook, name]


def _supporting_files(folder: Path, ignored: list[str], editable: Collection[str]) -> Files:
    paths = filter(Path.is_file, files_under(folder, [*ignored, "*.ipynb"]))
    named = {path.relative_to(folder).as_posix(): path for path in paths}
    return {name: path.read_bytes() for name, path in named.items() if name not in editable}
