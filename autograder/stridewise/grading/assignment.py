"""An assignment as the grader needs it: its templates, its tests and its supporting files."""

import fnmatch
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import nbformat
from nbformat import NotebookNode
from nbgrader import preprocessors
from nbgrader.coursedir import CourseDirectory
from traitlets.config import Config

from stridewise.course.checks import split_test
from stridewise.digests import digest_files
from stridewise.errors import StridewiseError
from stridewise.execution.kernel.protocol import Files, Step
from stridewise.files import read_text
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
# An assignment that only draws with Stridewise may have a helper of its own called `check`.
_USES_CHECK = re.compile(
    r"\bstridewise\.check\b|\bfrom +stridewise[\w.]* +import *"
    r"(\*|(\([^)]*|([\w, ]|\\\n)*)\bcheck\b)"
)
_AUTOTEST = re.compile(r"^\s*#+\s*(HASHED )?AUTOTEST\b", re.MULTILINE)

# The text that generate_assignment stored for each cell, by notebook and grade id.
StoredCells = Mapping[tuple[str, str], str]


@dataclass(frozen=True)
class Assignment:
    folder: Path
    # With hidden tests, and with stubs in place of the solutions.
    templates: dict[str, NotebookNode]
    # The steps of each test cell, by notebook and grade id.
    tests: dict[tuple[str, str], list[Step]]
    # They replace a student's files of the same name.
    files: Files
    ignored: list[str]

    @classmethod
    def load(cls, folder: Path, config: Config, stored: StoredCells | None = None) -> Self:
        ignored = CourseDirectory(config=config).ignore
        paths = [p for p in sorted(folder.glob("*.ipynb")) if not _matches(p.name, ignored)]
        if not paths:
            raise StridewiseError(f"{folder} holds no notebook. Check the assignment's name.")
        templates = {path.stem: _template(path, config, stored or {}) for path in paths}
        uses_checks = any(map(_USES_CHECK.search, _code(templates)))
        tests = {
            (name, grade_id(cell)): (
                split_test(cell.source, grade_id(cell)) if uses_checks else [Step(cell.source)]
            )
            for name, template in templates.items()
            for cell in filter(is_test, template.cells)
        }
        editable = config.Autograde.get("exclude_overwriting", {}).get(folder.name, [])
        return cls(folder, templates, tests, _supporting_files(folder, ignored, editable), ignored)

    @property
    def exercises(self) -> list[str]:
        steps = (step for steps in self.tests.values() for step in steps)
        return list(dict.fromkeys(step.exercise for step in steps if step.exercise))

    @property
    def code_cells(self) -> int:
        return sum(1 for _ in _code(self.templates))

    def modules_to_preload(self) -> tuple[str, ...]:
        local = {Path(name).parts[0].removesuffix(".py") for name in self.files}
        safe = set(_SAFE_TO_PRELOAD) - local
        modules = [name for name in _imports(self.templates) if name.partition(".")[0] in safe]
        if self.exercises:
            modules.append("stridewise.execution.kernel.observing")
        for source in _code(self.templates):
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


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def files_under(folder: Path, ignored: list[str]) -> Iterator[Path]:
    """nbgrader's own `find_all_files` ignores nothing if the folder's path has brackets in it."""

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not _matches(name, ignored)]
        yield from (Path(parent, name) for name in names if not _matches(name, ignored))


def _code(templates: dict[str, NotebookNode]) -> Iterator[str]:
    for template in templates.values():
        yield from (cell.source for cell in template.cells if cell.cell_type == "code")


def _imports(templates: dict[str, NotebookNode]) -> list[str]:
    return [name for source in _code(templates) for name in _IMPORT.findall(source)]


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
