"""Putting a student's latest attempt into `submitted/`, and keeping every other one."""

import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Literal

from stridewise.grading.course import Course
from stridewise.grading.submissions.timestamps import TIMESTAMP_FILE, read_timestamp
from stridewise.lms.downloads.attempt import Attempt, digest_of
from stridewise.lms.downloads.collected import Receipt

Change = Literal["new", "updated", "unchanged"]


@dataclass(frozen=True)
class Placement:
    """One student's attempts at one assignment."""

    course: Course
    assignment: str
    student: str
    entry: Receipt

    @property
    def submitted(self) -> Path:
        return self.course.folder("submitted", self.assignment, self.student)

    @property
    def store(self) -> Path:
        return self.course.state / "attempts" / self.assignment / self.student

    def receive(self, system: str, attempts: list[Attempt]) -> tuple[Change, list[str]]:
        *others, best = sorted(attempts, key=lambda a: (a.has_notebook, a.order or 0))
        notes = [note for attempt in attempts for note in attempt.notes]
        for other in others:
            place = self._keep(other)
            if (other.order or 0) > (best.order or 0):
                notes.append(f"A later attempt holds no notebook. It is kept in {place}.")
        if not self.submitted.is_dir():
            outcome: Change = "new"
            self._install(best)
        elif reason := self._reason_to_pass_over(system, best):
            return "unchanged", [f"This attempt {reason}. It is kept in {self._keep(best)}."]
        elif best.digest in (self.entry.digest, on_disk := self._digest_on_disk()):
            # Whatever the instructor has mended by hand stays.
            is_retimed = best.timestamp not in (None, self.entry.timestamp)
            outcome = "updated" if is_retimed and self.entry.digest else "unchanged"
            if is_retimed:
                best.write_timestamp(self.submitted)
        else:
            outcome = "updated"
            self.entry.digest = self.entry.digest or on_disk
            notes += self._replace(best, on_disk)
            self.entry.timestamp = None
        self._remember(system, best)
        if not best.has_notebook:
            notes.append("No file here is a notebook.")
        return outcome, notes

    def _reason_to_pass_over(self, system: str, attempt: Attempt) -> str:
        entry = self.entry
        if entry.has_notebook and not attempt.has_notebook:
            return "holds no notebook, unlike the one already collected"
        time = read_timestamp(self.submitted)
        if system == entry.system and attempt.order is not None and entry.order is not None:
            is_older = attempt.order < entry.order
        elif attempt.digest == entry.digest:
            is_older = False
        elif attempt.digest in entry.replaced:
            is_older = True
        else:
            is_older = bool(time and attempt.time and attempt.time < time)
        fills_a_gap = attempt.has_notebook and bool(entry.digest) and not entry.has_notebook
        return "is older than the one already collected" if is_older and not fills_a_gap else ""

    def _remember(self, system: str, attempt: Attempt) -> None:
        entry = self.entry
        if entry.digest not in ("", attempt.digest):
            entry.replaced.append(entry.digest)
        entry.system, entry.digest, entry.order = system, attempt.digest, attempt.order
        entry.late, entry.has_notebook = attempt.late, attempt.has_notebook
        entry.timestamp = attempt.timestamp or entry.timestamp

    def _digest_on_disk(self) -> str:
        paths = (path for path in self.submitted.rglob("*") if path.is_file())
        files = {PurePosixPath(p.relative_to(self.submitted).as_posix()): p for p in paths}
        files.pop(PurePosixPath(TIMESTAMP_FILE), None)
        return digest_of({name: path.read_bytes() for name, path in files.items()})

    def _draft(self, attempt: Attempt) -> Path:
        draft = self.course.state / "incoming"
        shutil.rmtree(draft, ignore_errors=True)
        attempt.write(draft)
        return draft

    def _install(self, attempt: Attempt) -> None:
        _move(self._draft(attempt), self.submitted)

    def _keep(self, attempt: Attempt) -> Path:
        place = self.store / _label(attempt.timestamp, attempt.digest)
        if not place.exists():
            _move(self._draft(attempt), place)
        return place.relative_to(self.course.root)

    def _replace(self, attempt: Attempt, on_disk: str) -> list[str]:
        draft = self._draft(attempt)
        label = _label(self.entry.timestamp, on_disk)
        names = (f"{label}-{number}" if number else label for number in count())
        place = next(self.store / name for name in names if not (self.store / name).exists())
        notes = [f"The earlier attempt is kept in {place.relative_to(self.course.root)}."]
        # Stock nbgrader skips a submission that has this folder, and `export` would trust it.
        autograded = self.course.folder("autograded", self.assignment, self.student)
        if autograded.is_dir():
            graded = place.with_name(f"{place.name}-autograded")
            shutil.rmtree(graded, ignore_errors=True)
            _move(autograded, graded)
            notes.append("It was graded: grade again, and review any manual grades.")
        _move(self.submitted, place)
        _move(draft, self.submitted)
        return notes


def _label(timestamp: str | None, digest: str) -> str:
    return f"{timestamp[:19].replace(':', '-').replace(' ', '_')}_{digest}" if timestamp else digest


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)
