"""Works out what an upgrade does to a chapter, a page or an assignment. It writes nothing."""

from dataclasses import dataclass, field
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from stridewise.authoring.assignments import built_assignment
from stridewise.authoring.sources import is_as_built, sealed
from stridewise.authoring.upgrade.manifest import (
    Edition,
    Manifest,
    chapter_files,
    parts_of,
    place_of,
)
from stridewise.authoring.upgrade.merge import Merged, merge
from stridewise.authoring.upgrade.parts import (
    CellPart,
    Fingerprint,
    joined_cells,
    joined_source,
    marks_of,
    notebook_parts,
    with_own_points,
    without_own_points,
)
from stridewise.errors import StridewiseError
from stridewise.files import source_encoding
from stridewise.grading.course import Course
from stridewise.material import material_root
from stridewise.notebooks import cells
from stridewise.notebooks.reading import read_notebook


@dataclass
class UpgradePlan:
    """Every key is a file's path in the package."""

    writes: dict[str, bytes] = field(default_factory=dict)
    # The cells concerned, in words. None are listed for a whole file.
    taken: dict[str, list[str]] = field(default_factory=dict)
    conflicts: dict[str, list[str]] = field(default_factory=dict)
    held: dict[str, list[str]] = field(default_factory=dict)
    # For the manifest, once the files are written.
    offered: set[str] = field(default_factory=set)
    editions: dict[str, Edition] = field(default_factory=dict)
    cells: dict[str, list[Fingerprint]] = field(default_factory=dict)
    # What `stridewise build` would bring in from the catalog, such as other points.
    unbuilt: dict[str, list[str]] = field(default_factory=dict)

    def tell(self, file: str, merged: Merged) -> None:
        lists = (self.taken, merged.taken), (self.conflicts, merged.conflicts)
        for told, changes in (*lists, (self.held, merged.held)):
            if changes:
                told[file] = changes


def plan_reading(course: Course, manifest: Manifest, file: str) -> UpgradePlan:
    path, given = place_of(course, file), material_root() / file
    was, new = manifest.editions.get(file), Edition.of(given)
    is_new_page = was is None and path.suffix == ".md"
    if was == new or not (path.exists() or is_new_page):
        return UpgradePlan()
    plan, found = UpgradePlan(editions={file: new}), Edition.of(path) if path.exists() else None
    if found and found.whole == new.whole:
        return plan
    if found is None or found.text in (new.text, was and was.text):
        plan.writes[file], plan.taken[file] = given.read_bytes(), []
    elif was is None or was.text != new.text:
        plan.conflicts[file] = []
    return plan


def plan_assignment(course: Course, manifest: Manifest, name: str, *, frozen: bool) -> UpgradePlan:
    """If `frozen`, it has submissions."""
    _, source, notebook = chapter_files(name)
    plan, merges = UpgradePlan(), {}
    files = [f for f in (source, notebook) if f in manifest.cells and place_of(course, f).exists()]
    given = {file: parts_of(material_root() / file) for file in files}
    if all([part.fingerprint for part in given[f]] == manifest.cells[f] for f in files):
        return plan
    for file in files:
        found = parts_of(place_of(course, file))
        if not found:
            raise StridewiseError(f"{place_of(course, file)} is empty. Restore it, or delete it.")
        if file == source:
            found = without_own_points(manifest.cells[file], found, given[file])
        merges[file] = merge(manifest.cells[file], found, given[file], frozen=frozen)
        plan.cells[file] = merges[file].base

    path, text = place_of(course, source), None
    if source in merges:
        plan.tell(source, merges[source])
        if merges[source].taken:
            text = joined_source(with_own_points(manifest.cells[source], merges[source].pairs))
            plan.writes[source] = _saved_like(path, text)
    if notebook not in merges:
        return plan
    current, merged = read_notebook(place_of(course, notebook)), merges[notebook]
    newer = {part.fingerprint for part in given[notebook]}
    if source in merges and _is_built_from(path, current, manifest.cells[notebook], newer):
        built = built_assignment(path, text)
        own, rebuilt = notebook_parts(current), notebook_parts(nbformat.reads(built, 4))
        merged = merge([part.fingerprint for part in own], own, rebuilt, frozen=frozen)
        # A contract's wording and an exercise's points come from the catalog, not from the source.
        if merged.taken and text is None:
            plan.taken[notebook] = merged.taken
        if merged.held:
            plan.unbuilt[notebook] = merged.held
        elif merged.taken:
            plan.writes[notebook] = built.encode()
            return plan
    else:
        plan.tell(notebook, merged)
    if merged.taken:
        was_sealed = is_as_built(current)
        current.cells = joined_cells(merged.pairs)
        # A broken seal is what stops `build` from overwriting the instructor's edits.
        content = sealed(current) if was_sealed else f"{nbformat.writes(current)}\n"
        plan.writes[notebook] = content.encode()
    return plan


def _is_built_from(
    source: Path, notebook: NotebookNode, base: list[Fingerprint], newer: set[Fingerprint]
) -> bool:
    """If not, a rebuild would lose an edit to the notebook, or hand out a draft in the source."""
    built = nbformat.reads(built_assignment(source), 4)
    if cells.SUMMARY not in (*(each.name for each in base), *map(cells.grade_id, notebook.cells)):
        # It was built by a release that added no summary.
        built.cells = [cell for cell in built.cells if cells.grade_id(cell) != cells.SUMMARY]
    if not is_as_built(notebook) or _settings(built) != _settings(notebook):
        return False
    moved = {each.exercise for each in newer.difference(base) if each.name}

    def differs_by_catalog(old: CellPart, new: CellPart) -> bool:
        assert old.cell
        if old.fingerprint.name != new.fingerprint.name or cells.is_answer(old.cell):
            return False
        if old.cell.cell_type == "code" and old.stake == new.stake and old.fingerprint in base:
            return True  # The build has added to its imports.
        # Points that were set in Formgrader do not break the seal.
        return old.exercise in moved and (old.fingerprint in base or not cells.is_test(old.cell))

    pairs = zip(notebook_parts(notebook), notebook_parts(built), strict=True)
    return all(
        old.fingerprint == new.fingerprint or differs_by_catalog(old, new) for old, new in pairs
    )


def _settings(notebook: NotebookNode) -> list[object]:
    """What an instructor may set in Jupyter without breaking the seal."""
    return [notebook.metadata.get("kernelspec", {}).get("name"), *map(marks_of, notebook.cells)]


def _saved_like(path: Path, text: str) -> bytes:
    """With the file's own line ends and encoding, which it may declare."""
    saved = path.read_bytes()
    encoding = source_encoding(saved)
    try:
        line_end = "\r\n" if "\r\n" in saved.decode(encoding) else "\n"
        return text.replace("\n", line_end).encode(encoding)
    except UnicodeError:
        raise StridewiseError(
            f"{path} is in {encoding}, which cannot hold the new text. Save it as UTF-8."
        ) from None
