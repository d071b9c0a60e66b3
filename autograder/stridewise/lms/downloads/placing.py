"""Putting a student's latest attempt into `submitted/`, and keeping every other one."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Literal

from stridewise.errors import StridewiseError
from stridewise.grading.course import Course
from stridewise.grading.submissions.receipts import Receipt, digest_on_disk
from stridewise.grading.submissions.timestamps import TIMESTAMP_FILE, course_zone, read_timestamp
from stridewise.lms.downloads.attempt import Attempt
from stridewise.lms.systems import moodle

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
        *others, best = sorted(attempts, key=self._rank)
        self.entry.refused, self.entry.refused_over = False, ""
        notes = [note for attempt in attempts for note in attempt.notes]
        if system == moodle.NAME and self._has_an_earlier_attempts_time(best):
            best.time = None
            notes.append(
                "The sheet gives the time of an earlier attempt, so this one has none. "
                "Download the sheet again, and collect with it."
            )
        for other in others:
            place = self._keep(other)
            if other.recency > best.recency:
                notes.append(f"A later attempt holds no notebook. It is kept in {place}.")
            elif not other.recency and other.has_notebook and other.digest != best.digest:
                notes.append(
                    f"No time shows which attempt is the latest. That of {best.sender} counts, and "
                    f"that of {other.sender} is kept in {place}."
                )
        if not self.submitted.is_dir():
            outcome: Change = "new"
            self._install(best)
        elif reason := self._reason_to_pass_over(system, best):
            return "unchanged", [f"This attempt {reason}. It is kept in {self._keep(best)}."]
        elif best.digest in (self.entry.digest, on_disk := digest_on_disk(self.submitted)):
            # Whatever the instructor has mended by hand stays.
            is_retimed = best.timestamp not in (None, self.entry.timestamp)
            outcome = "updated" if is_retimed and self.entry.digest else "unchanged"
            if is_retimed:
                best.write_timestamp(self.submitted)
        else:
            outcome = "updated"
            self.entry.digest = self.entry.digest or on_disk
            if not (best.time or notes) and (self.submitted / TIMESTAMP_FILE).exists():
                remedy = "collect with --sheet" if system == moodle.NAME else "write a new one"
                notes.append(
                    f"This attempt has no time, and the earlier one's {TIMESTAMP_FILE} does not "
                    f"count for it. If lateness counts, {remedy}."
                )
            notes += self._replace(best, on_disk)
        self._remember(system, best)
        if not best.has_notebook:
            notes.append("No file here is a notebook.")
        return outcome, notes

    def _rank(self, attempt: Attempt) -> tuple[bool, float, bool, bool]:
        """Where no time decides, an attempt that was not seen before is the later."""
        digest = attempt.digest
        is_current = digest == self.entry.digest
        is_new = not (is_current or digest in self.entry.replaced or self._is_kept(digest))
        return attempt.has_notebook, attempt.recency, is_new, is_current

    def _is_kept(self, digest: str) -> bool:
        return any(self.store.glob(f"*{digest}"))

    def in_place(self, sender: str) -> Attempt:
        """What `submitted/` holds, to be filed under somebody else."""
        paths = (path for path in self.submitted.rglob("*") if path.is_file())
        files = {PurePosixPath(p.relative_to(self.submitted).as_posix()): p for p in paths}
        files.pop(PurePosixPath(TIMESTAMP_FILE), None)
        attempt = Attempt(self.entry.order, None, self.entry.late, sender=sender)
        attempt.files = {name: path.read_bytes() for name, path in files.items()}
        with suppress(StridewiseError):
            attempt.time = read_timestamp(self.submitted, course_zone(self.course.config))
        return attempt

    def refuse(self) -> None:
        self.entry.refused, self.entry.refused_over = True, digest_on_disk(self.submitted)

    def withdraw(self) -> Path | None:
        """Take the attempt out of `submitted/`. Returns where it is kept, if there was one."""
        if not self.submitted.is_dir():
            return None
        place = self._free_place(digest_on_disk(self.submitted))
        self._keep_autograded(place)
        _move(self.submitted, place)
        with suppress(OSError):  # The student has other assignments.
            self.submitted.parent.rmdir()
        return place.relative_to(self.course.root)

    def _has_an_earlier_attempts_time(self, attempt: Attempt) -> bool:
        """Moodle's times come in a sheet of their own, which may be older than the download."""
        entry = self.entry
        if not attempt.timestamp or attempt.digest in entry.replaced:
            return False
        if attempt.timestamp == entry.timestamp:
            return attempt.digest != entry.digest
        return any(self.store.glob(_label(attempt.timestamp, "*")))

    def _reason_to_pass_over(self, system: str, attempt: Attempt) -> str:
        entry = self.entry
        if entry.has_notebook and not attempt.has_notebook:
            return "holds no notebook, unlike the one already collected"
        time = read_timestamp(self.submitted, course_zone(self.course.config))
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
            entry.timestamp = None
        entry.system, entry.digest, entry.order = system, attempt.digest, attempt.order
        entry.late, entry.has_notebook = attempt.late, attempt.has_notebook
        entry.timestamp = attempt.timestamp or entry.timestamp
        entry.sender = "" if attempt.sender == self.student else attempt.sender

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

    def _free_place(self, on_disk: str) -> Path:
        label = _label(self.entry.timestamp, on_disk or "empty")
        names = (f"{label}-{number}" if number else label for number in count())
        return next(self.store / name for name in names if not (self.store / name).exists())

    def _replace(self, attempt: Attempt, on_disk: str) -> list[str]:
        draft, place = self._draft(attempt), self._free_place(on_disk)
        notes = [f"The earlier attempt is kept in {place.relative_to(self.course.root)}."]
        if self._keep_autograded(place):
            notes.append(
                "It was graded: grade again. Marks stay on the answers that are unchanged."
            )
        _move(self.submitted, place)
        _move(draft, self.submitted)
        return notes

    def _keep_autograded(self, place: Path) -> bool:
        """Stock nbgrader skips a submission that has this folder, and `export` would trust it."""
        autograded = self.course.folder("autograded", self.assignment, self.student)
        if was_graded := autograded.is_dir():
            graded = place.with_name(f"{place.name}-autograded")
            shutil.rmtree(graded, ignore_errors=True)
            _move(autograded, graded)
        return was_graded


def _label(timestamp: str | None, digest: str) -> str:
    return f"{timestamp[:19].replace(':', '-').replace(' ', '_')}_{digest}" if timestamp else digest


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)
