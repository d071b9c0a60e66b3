"""Reading text as people save it, and writing files that are never left half done."""

import codecs
import fnmatch
import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from stridewise.errors import StridewiseError

# The contents of a folder, by relative path.
Files = dict[str, bytes]
MEGABYTE = 1 << 20
MOST_FILES = 10_000
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def detect_encoding(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark; failing those, Windows-1252."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:64]
    if head.count(0) > len(head) // 4:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def decode_text(data: bytes) -> str:
    return data.decode(detect_encoding(data), errors="replace")


def read_text(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())
    except OSError as error:
        raise StridewiseError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def is_ignored(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def files_under(folder: Path, ignored: Sequence[str]) -> Iterator[Path]:
    """nbgrader's own `find_all_files` ignores nothing if the folder's path has brackets in it."""

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not is_ignored(name, ignored)]
        yield from (Path(parent, name) for name in names if not is_ignored(name, ignored))


def read_submitted(folder: Path, ignored: Sequence[str], most_bytes: int) -> Files:
    """The plain files in a student's folder. A link could lead to the solutions, and is skipped."""
    files: Files = {}
    total = 0
    try:
        for path in files_under(folder, ignored):
            status = path.lstat()
            if not stat.S_ISREG(status.st_mode):
                continue
            total += status.st_size
            if total > most_bytes or len(files) >= MOST_FILES:
                raise StridewiseError(
                    f"The submission holds more than {most_bytes // MEGABYTE} MB or {MOST_FILES} "
                    "files. Remove what is not needed, or raise c.Stridewise.disk_mb."
                )
            files[path.relative_to(folder).as_posix()] = path.read_bytes()
    except OSError as error:
        raise StridewiseError(
            f"Cannot read {error.filename}: {error.strerror}. Mend that, and grade again."
        ) from None
    return files


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write beside `path`, then rename, so that a crash leaves the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
