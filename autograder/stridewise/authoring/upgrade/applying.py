"""Upgrades a course one file or assignment at a time, so that a bad one stops no other."""

import contextlib
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from stridewise.authoring.course_init import add_chapter
from stridewise.authoring.linking import fit_links
from stridewise.authoring.reading import FOLDER, Reading
from stridewise.authoring.release import generate_in
from stridewise.authoring.upgrade.manifest import Manifest, chapter_files, page_files, place_of
from stridewise.authoring.upgrade.planning import UpgradePlan, plan_assignment, plan_reading
from stridewise.authoring.upgrade.report import NEW_VERSIONS, Report
from stridewise.errors import StridewiseError
from stridewise.files import files_under, write_atomically
from stridewise.grading.assignment import load_templates
from stridewise.grading.course import Course, find_assignment
from stridewise.grading.gradebook.changing import cell_changes
from stridewise.grading.gradebook.database import sqlite_file
from stridewise.material import assignment_names, material_root


def upgrade_course(course: Course, *, dry_run: bool = False) -> Report:
    # Taking the lock writes a file.
    with contextlib.nullcontext() if dry_run else course.lock():
        return _Upgrade(course, dry_run).run()


class _Upgrade:
    def __init__(self, course: Course, dry_run: bool) -> None:
        self.course, self.dry_run = course, dry_run
        self.manifest, self.report = Manifest.read(course), Report(dry_run)
        self.backups = course.state / "backups" / f"{datetime.now(UTC):%Y-%m-%d-%H%M%S-%f}"
        self.graded: set[str] = set()
        # Opening a gradebook that is not there would make one.
        path = sqlite_file(course.directory.db_url)
        self.needs_backup = path is None or path.exists()
        if self.needs_backup:
            with course.gradebook() as gradebook:
                self.graded = {each.name for each in gradebook.assignments if each.num_submissions}

    def run(self) -> Report:
        course, manifest = self.course, self.manifest
        known = [name for name in assignment_names() if name in manifest.offered]
        for file in [*(chapter_files(name)[0] for name in known), *page_files()]:
            with self._attempt(file):
                self._apply(plan_reading(course, manifest, file))
        for name in assignment_names():
            with self._attempt(name):
                if name in known:
                    frozen = name in self.graded or bool(course.submitters(name))
                    self._apply(plan_assignment(course, manifest, name, frozen=frozen), name)
                else:
                    self._add(name)
        if not self.dry_run:
            self._follow_chapters()
        if self.backups.exists():
            self.report.backups.append(
                f"The files as they were are in {self._shown(self.backups)}/."
            )
        return self.report

    @contextlib.contextmanager
    def _attempt(self, subject: str) -> Iterator[None]:
        try:
            yield
        except StridewiseError as error:
            self.report.errors[subject] = [str(error)]
        except OSError as error:
            cause = f"{error.filename or subject}: {error.strerror or error}."
            self.report.errors[subject] = [f"{cause} Check its permissions and the disk space."]

    def _follow_chapters(self) -> None:
        """Brings the links, and the copies of the reading in the releases, into line."""
        with self._attempt(FOLDER):
            fit_links(self.course)
        for folder in sorted(self.course.folder("release", "_").parent.glob(f"*/{FOLDER}")):
            name = folder.parent.name
            reading = Reading(self.course.root / FOLDER, self.course.folder("source", name))
            # A file that cannot be read has been named already, or is none of ours.
            with self._attempt(self._shown(folder)), contextlib.suppress(StridewiseError):
                for file, content in reading.files().items():
                    if (path := folder.parent / file).is_file() and path.read_bytes() != content:
                        self._back_up(path)
                        write_atomically(path, content)

    def _add(self, name: str) -> None:
        places = {file: place_of(self.course, file) for file in chapter_files(name)}
        # An interrupted upgrade leaves our own files, which are no obstacle.
        if any(
            path.exists() and path.read_bytes() != (material_root() / file).read_bytes()
            for file, path in places.items()
        ):
            clash = ["a new chapter has the name of one of yours"]
            self._apply(UpgradePlan(conflicts=dict.fromkeys(places, clash), offered={name}))
            return
        if not self.dry_run:
            self._back_up_gradebook()
            for file in chapter_files(name):
                self.manifest.record(file, material_root())
            add_chapter(self.course, self.manifest, name)
        self.report.added.append(name)

    def _apply(self, plan: UpgradePlan, assignment: str = "") -> None:
        release = self.course.folder("release", assignment) if assignment else None
        # A release that the instructor took away is not brought back.
        if not (release and release.is_dir() and chapter_files(assignment)[2] in plan.writes):
            release = None
        if release and (unreleased := self._unreleased_changes(assignment)):
            self.report.unreleased[self._shown(release)], release = unreleased, None
        if not self.dry_run:
            self._write(plan, assignment, release)
        for kind in ("taken", "conflicts", "held", "unbuilt"):
            for file, changes in getattr(plan, kind).items():
                getattr(self.report, kind)[self._shown(place_of(self.course, file))] = changes
        if release:
            self.report.released.append(self._shown(release))

    def _unreleased_changes(self, name: str) -> list[str]:
        """Generating would make the gradebook follow these, which is the instructor's decision."""
        if name not in self.graded:
            return []
        templates = load_templates(self.course.folder("source", name), self.course.config, None)
        with self.course.gradebook() as gradebook:
            return cell_changes(find_assignment(gradebook, name), templates)

    def _write(self, plan: UpgradePlan, assignment: str, release: Path | None) -> None:
        for file in plan.conflicts | plan.held:
            path, content = self.course.root / NEW_VERSIONS / file, material_root() / file
            if not path.exists() or path.read_bytes() != content.read_bytes():
                self._back_up(path)
                write_atomically(path, content.read_bytes())
        writes = {place_of(self.course, file): content for file, content in plan.writes.items()}
        before = {path: path.read_bytes() for path in writes if path.exists()}
        for path in [*before, *(files_under(release, ()) if release else ())]:
            self._back_up(path)
        if release:
            self._back_up_gradebook()
        try:
            for path, new in writes.items():
                write_atomically(path, new)
            if release:
                generate_in(self.course, assignment, is_backed_up=True)
        except BaseException:
            for path, old in before.items():
                if path.read_bytes() != old:
                    write_atomically(path, old)
            raise
        # Last, so that the next upgrade finishes an interrupted one.
        self.manifest.offered |= plan.offered
        self.manifest.editions |= plan.editions
        self.manifest.cells |= plan.cells
        self.manifest.write(self.course)

    def _back_up(self, path: Path) -> None:
        if path.is_file():
            # `solutions/` may be configured to lie outside the course.
            inside = [part for part in Path(self._shown(path)).parts if part != ".."]
            write_atomically(self.backups.joinpath(*inside), path.read_bytes())

    def _back_up_gradebook(self) -> None:
        if self.needs_backup:
            self.report.backups.append(self.course.back_up_gradebook())
            self.needs_backup = False

    def _shown(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.course.root)).as_posix()
