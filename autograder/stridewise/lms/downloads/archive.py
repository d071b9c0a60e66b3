"""Listing a zip or a folder without trusting it. Nothing here writes to disk."""

import os
import re
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from stridewise.errors import StridewiseError

MIB = 2**20
_CLUTTER = {"__MACOSX", ".ipynb_checkpoints", "__pycache__", ".git", ".DS_Store", "Thumbs.db"}
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError)


@dataclass(frozen=True)
class Limit:
    size: int
    files: int


DOWNLOAD_LIMIT = Limit(size=2048 * MIB, files=50_000)
ATTEMPT_LIMIT = Limit(size=200 * MIB, files=2_000)


class Refused(StridewiseError):
    """An archive or a file that will not be read. The message is the cause, as a clause."""


@dataclass(frozen=True)
class Member:
    path: PurePosixPath
    size: int
    read: Callable[[], bytes]

    @property
    def is_clutter(self) -> bool:
        return self.path.name.startswith("._") or not _CLUTTER.isdisjoint(self.path.parts)


@contextmanager
def open_download(source: Path) -> Iterator[list[Member]]:
    if not source.exists():
        raise StridewiseError(f"{source} does not exist. Give the downloaded zip, or a folder.")
    try:
        archive = None if source.is_dir() else open_zip(source)
        members = zip_members(archive) if archive else list(_folder_members(source))
        check_limit(members, DOWNLOAD_LIMIT)
    except Refused as cause:
        raise StridewiseError(
            f"{source} is refused: {cause}. Nothing was collected. "
            "Download it again, or give a folder that holds only the submissions."
        ) from None
    try:
        yield sorted(members, key=lambda member: member.path)
    finally:
        if archive:
            archive.close()


def check_limit(members: list[Member], limit: Limit) -> None:
    if len(members) > limit.files:
        raise Refused(f"it holds more than the limit of {limit.files:,} files")
    if sum(member.size for member in members) > limit.size:
        raise Refused(f"it unpacks to more than the limit of {limit.size // MIB:,} MiB")


def open_zip(source: Path | IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(source)
    except _DAMAGE:
        raise Refused("it is not a zip, or is cut short") from None


def zip_members(archive: zipfile.ZipFile) -> list[Member]:
    members = []
    for info in archive.infolist():
        name = _name_of(info)
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or re.match(r"[A-Za-z]:/", name):
            raise Refused(f"the path {name!r} leads out of it")
        if stat.S_ISLNK(info.external_attr >> 16):
            raise Refused(f"{name!r} is a link")
        if info.flag_bits & _ENCRYPTED:
            raise Refused("it needs a password")
        # zipfile bounds its output only for these two methods.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Refused(f"{name!r} is not compressed with the usual Deflate method")
        if path.parts and not name.endswith("/"):
            members.append(Member(path, info.file_size, partial(_unzip, archive, info)))
    return members


def _name_of(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        # Many tools write UTF-8 without saying so, and zipfile then reads code page 437.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return unicodedata.normalize("NFC", name.replace("\\", "/"))


def _unzip(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    try:
        with archive.open(info) as stream:
            return stream.read(info.file_size + 1)
    except _DAMAGE:
        raise Refused(f"{_name_of(info)!r} is damaged") from None


def _folder_members(root: Path) -> Iterator[Member]:
    folders = [root]
    while folders:
        for path in folders.pop().iterdir():
            name = os.fsencode(path.relative_to(root).as_posix()).decode(errors="replace")
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                folders.append(path)
            elif stat.S_ISREG(status.st_mode):
                relative = PurePosixPath(unicodedata.normalize("NFC", name))
                yield Member(relative, status.st_size, partial(_read_file, path))
            else:
                raise Refused(f"{name!r} is a link or a special file")


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Refused(f"{path.name!r} cannot be read ({error.strerror})") from None
