"""Writes an assignment's handout from its release and its reading."""

import io
import json
import zipfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from nbformat import NotebookNode

from stridewise import __version__
from stridewise.authoring.build import stale
from stridewise.authoring.handouts.joining import joined, with_set_up
from stridewise.authoring.leaks import leaks
from stridewise.authoring.linking import relink_cells
from stridewise.authoring.project import Project
from stridewise.authoring.reading import FOLDER, Reading
from stridewise.errors import StridewiseError
from stridewise.files import MEGABYTE, Files, files_under, write_atomically
from stridewise.grading.course import Course
from stridewise.notebooks.reading import read_notebook

# As text, more would near the limit on the code of a notebook that is handed in.
_MOST_EMBEDDED = MEGABYTE // 2
_WHEEL = f"stridewise-{__version__}-py3-none-any.whl"


class Written(NamedTuple):
    path: Path
    # Sentences for the instructor.
    notes: list[str]


def write_handout(
    course: Course,
    assignment: str,
    output: Path | None = None,
    *,
    may_reveal: bool = True,
    install: str | None = None,
) -> Written:
    project = Project.open(course.root)
    (name,) = project.names([assignment])
    reading = Reading(project.chapters, project.solutions / name)
    notebooks, files = _released(course, name, reading)
    obstacle = _why_not_one_notebook(notebooks, files | reading.attachments())
    default = f"{name}.zip" if obstacle else next(iter(notebooks))
    path = output or course.root / "handouts" / default
    _refuse_unfit(path, course, name, obstacle)
    source = install or _installed_from()
    if path.suffix.lower() == ".zip":
        for file, notebook in notebooks.items():
            relink_cells(notebook, reading.from_assignment)
            files[file] = with_set_up(notebook, source, may_reveal=may_reveal)
        write_atomically(path, _zipped(name, files | reading.files()))
    else:
        (notebook,) = notebooks.values()
        write_atomically(path, joined(notebook, files, reading, source, may_reveal=may_reveal))
    notes = [f"It is a zip, since {obstacle}."] if obstacle and not output else []
    if any(each.is_relative_to(project.exercises) for each in stale(project, [name])):
        notes.append(
            f"It has {name} as last generated, and the source has changed since. To hand out the "
            f"changes, run `stridewise build {name}` and then this again."
        )
    if "://" not in source:
        notes.append(
            f"On Colab, students also have to upload {source}. To spare them that, put it on the "
            "web and give its address with --install."
        )
    return Written(path, notes)


def _released(course: Course, name: str, reading: Reading) -> tuple[dict[str, NotebookNode], Files]:
    """The notebooks and the supporting files, as nbgrader's exchange would hand them out."""
    release = course.folder("release", name)
    if not any(release.glob("*.ipynb")):
        raise StridewiseError(f"{name} is not released. Run `stridewise build {name}`.")
    solved = list(map(read_notebook, sorted(reading.source.glob("[!.]*.ipynb"))))
    if found := list(leaks(solved, reading.source, release)):
        raise StridewiseError("\n".join(["No handout was written, since it would leak.", *found]))
    notebooks, files = {}, {}
    for path in sorted(files_under(release, course.directory.ignore)):
        file = path.relative_to(release).as_posix()
        if path.suffix == ".ipynb" and path.parent == release:
            notebooks[file] = read_notebook(path)
        elif not file.startswith(f"{FOLDER}/") or (reading.source / file).exists():
            files[file] = path.read_bytes()
    return notebooks, files


def _why_not_one_notebook(notebooks: dict[str, NotebookNode], files: Files) -> str:
    if len(notebooks) > 1:
        return f"the assignment has {len(notebooks)} notebooks"
    if sum(map(len, files.values())) > _MOST_EMBEDDED:
        return f"the assignment's other files take more than {_MOST_EMBEDDED // 1024} KiB"
    return ""


def _refuse_unfit(path: Path, course: Course, name: str, obstacle: str) -> None:
    if path.is_dir() or path.suffix.lower() not in (".ipynb", ".zip"):
        raise StridewiseError(f"{path} is no name for a handout. End it in .ipynb or .zip.")
    if obstacle and path.suffix.lower() != ".zip":
        raise StridewiseError(f"One notebook will not do, since {obstacle}. Name a .zip.")
    steps = ("source", "release", "submitted", "autograded", "feedback")
    own = [course.root / FOLDER, *(course.folder(step, name).parent for step in steps)]
    for folder in (folder for folder in own if path.resolve().is_relative_to(folder.resolve())):
        raise StridewiseError(
            f"{folder.name}/ holds the course's own files, which a handout could replace. "
            "Choose another --output."
        )


def _installed_from() -> str:
    """Where pip got this Stridewise, if Colab can get it there too. Otherwise its wheel's name."""
    try:
        origin = json.loads(
            metadata.distribution("stridewise").read_text("direct_url.json") or "{}"
        )
    except metadata.PackageNotFoundError:
        return _WHEEL
    address = str(origin.get("url", ""))
    if not address.startswith("https://") or any(sign in address for sign in "@?"):
        return _WHEEL  # It is on this computer, or behind a login.
    checkout = origin.get("vcs_info")
    return f"{checkout['vcs']}+{address}@{checkout['commit_id']}" if checkout else address


def _zipped(folder: str, files: Files) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for file, content in sorted(files.items()):
            entry = zipfile.ZipInfo(f"{folder}/{file}")
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()
