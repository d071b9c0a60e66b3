"""One attempt's files: read, unzipped, and named so that any file system can hold them."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from pathlib import Path, PurePosixPath

from stridewise.files import decode_text, write_atomically
from stridewise.grading.submissions.receipts import digest_of
from stridewise.grading.submissions.timestamps import TIMESTAMP_FILE
from stridewise.lms.downloads.archive import (
    ATTEMPT_LIMIT,
    Member,
    Refused,
    check_limit,
    open_zip,
    zip_members,
)
from stridewise.lms.downloads.uploads import Upload, is_work, shared_folder
from stridewise.notebooks.choosing import COPY_MARKS

MAX_ZIP_DEPTH = 2
MAX_FOLDER_DEPTH = 8
_MAX_NAME_BYTES = 100
_UNPORTABLE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*]')

AttemptFiles = dict[PurePosixPath, bytes]


@dataclass
class Attempt:
    order: float | None
    time: datetime | None
    late: bool
    files: AttemptFiles = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # A student's id, or a group's name.
    sender: str = ""

    @property
    def digest(self) -> str:
        return digest_of(self.files)

    @property
    def recency(self) -> float:
        """Higher is later, and 0 is unknown."""
        return self.order or (self.time.timestamp() if self.time else 0)

    @property
    def timestamp(self) -> str | None:
        """In the form that nbgrader's exchange writes."""
        return f"{self.time:%Y-%m-%d %H:%M:%S.%f} UTC" if self.time else None

    @property
    def has_notebook(self) -> bool:
        return any(
            path.suffix.lower() == ".ipynb" or '"cell_type"' in decode_text(data[:65536])
            for path, data in self.files.items()
        )

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        for path, data in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)
        self.write_timestamp(folder)

    def write_timestamp(self, folder: Path) -> None:
        if self.timestamp:
            write_atomically(folder / TIMESTAMP_FILE, self.timestamp)


def read_attempt(uploads: list[Upload], notebooks: tuple[str, ...], zone: tzinfo) -> Attempt:
    """Raises `Refused` if a file cannot be read: half an attempt would earn a wrong score."""
    check_limit([upload.member for upload in uploads], ATTEMPT_LIMIT)
    time = next((upload.time for upload in uploads if upload.time), None)
    attempt = Attempt(
        order=max((upload.order for upload in uploads if upload.order is not None), default=None),
        time=time.replace(tzinfo=time.tzinfo or zone).astimezone(UTC) if time else None,
        late=any(upload.late for upload in uploads),
        notes=list(dict.fromkeys(upload.time_note for upload in uploads if upload.time_note)),
    )
    members = [Member(u.path, u.member.size, u.member.read) for u in uploads if u.path]
    files = list(_Unzipper(attempt.notes).expand(members, depth=0))
    # Reserved: a student's own timestamp.txt must not set the time of submission.
    taken = {TIMESTAMP_FILE: False}
    for path, data in files:
        attempt.files[_free_path(path, taken)] = data
    for notebook in notebooks:
        _restore_name(attempt, notebook, notebooks)
    return attempt


class _Unzipper:
    """Opens the zips of one attempt, all within one limit."""

    def __init__(self, notes: list[str]) -> None:
        self._notes = notes
        self._opened: list[Member] = []

    def expand(self, members: list[Member], depth: int) -> Iterator[tuple[PurePosixPath, bytes]]:
        members = [member for member in members if not member.is_clutter]
        top = shared_folder([member.path for member in members]) if members else PurePosixPath()
        # Files that are not zips come first, so that they keep their names.
        for member in sorted(members, key=lambda member: _is_zip(member.path)):
            path, data = member.path.relative_to(top), member.read()
            inside = self._unzip(path, data, depth) if _is_zip(path) else []
            yield from inside or [(path, data)]

    def _unzip(
        self, path: PurePosixPath, data: bytes, depth: int
    ) -> list[tuple[PurePosixPath, bytes]]:
        try:
            if depth == MAX_ZIP_DEPTH:
                raise Refused(f"it lies inside {MAX_ZIP_DEPTH} other zips")
            with open_zip(io.BytesIO(data))[0] as archive:
                members = zip_members(archive)
                if all(member.is_clutter or not is_work(member.path) for member in members):
                    return []
                check_limit(self._opened + members, ATTEMPT_LIMIT)
                self._opened += members
                return [(path.parent / p, d) for p, d in self.expand(members, depth + 1)]
        except Refused as cause:
            self._notes.append(f"{path.name!r} is kept but was not unpacked: {cause}.")
            return []


def _is_zip(path: PurePosixPath) -> bool:
    return path.suffix.lower() == ".zip"


def _free_path(path: PurePosixPath, taken: dict[str, bool]) -> PurePosixPath:
    """A portable path that collides with none in `taken` (path: is a folder), whatever the case."""
    parts = [*path.parts[:-1][:MAX_FOLDER_DEPTH], path.name]
    free = PurePosixPath()
    for depth, part in enumerate(parts, start=1):
        is_folder = depth < len(parts)
        name = PurePosixPath(_UNPORTABLE.sub("_", part).rstrip(". ") or "_")
        stem, suffix = _shorten(name.stem), _shorten(name.suffix)
        choice, copy = free / f"{stem}{suffix}", 1
        while (key := str(choice).casefold()) in taken and not (is_folder and taken[key]):
            copy += 1
            choice = free / f"{stem} ({copy}){suffix}"
        taken[key], free = is_folder, choice
    return free


def _shorten(text: str) -> str:
    return text.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def _restore_name(attempt: Attempt, notebook: str, notebooks: tuple[str, ...]) -> None:
    """Undo the "-1" that Canvas adds to a second upload, so that stock nbgrader finds it."""
    proper = PurePosixPath(f"{notebook}.ipynb")
    stem = "[ _+]".join(map(re.escape, re.split("[ _+]", notebook)))
    mangled = re.compile(rf"{stem}(?:{COPY_MARKS})*\.ipynb", re.IGNORECASE)
    found = [path for path in attempt.files if mangled.fullmatch(str(path))]
    is_free = all(path.parts[0].casefold() != proper.name.casefold() for path in attempt.files)
    if len(found) == 1 and found[0].stem not in notebooks and is_free:
        attempt.files[proper] = attempt.files.pop(found[0])
