"""The files that a submission's code finds in its working folder."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

from stridewise.files import Files, decode_text, read_submitted
from stridewise.notebooks.choosing import COPY_MARKS

_MARKED_MODULE = re.compile(rf"(\w+)(?:{COPY_MARKS})+\.py")


def read_files(folder: Path, ignored: list[str], given: Files, most_bytes: int) -> Files:
    return without_clashes(read_submitted(folder, ignored, most_bytes), given)


def without_clashes(files: Files, given: Files) -> Files:
    """Leave out a file that stands where a `given` one, or its folder, has to go."""
    if not given:
        return files
    folders = {str(parent) for name in given for parent in PurePosixPath(name).parents}
    return {
        name: content
        for name, content in files.items()
        if name not in folders
        and not any(str(part) in given for part in (name, *PurePosixPath(name).parents))
    }


def as_seen_from(folder: str, files: Files) -> Files:
    """A notebook that was handed in inside `folder` ran there, beside that folder's files."""
    if not folder:
        return files
    prefix = f"{folder}/"
    inside = {n.removeprefix(prefix): data for n, data in files.items() if n.startswith(prefix)}
    outside = {name: data for name, data in files.items() if not name.startswith(prefix)}
    return {**without_clashes(outside, inside), **inside}


def renamed_modules(files: Files, code: list[str]) -> dict[str, str]:
    """The proper name of each module that is imported as `helpers`, but came as `helpers-1.py`."""
    copies = defaultdict(list)
    for name in files:
        if found := _MARKED_MODULE.fullmatch(name):
            copies[found[1]].append(name)
    if not copies:
        return {}
    modules = [
        decode_text(data, is_source=True) for name, data in files.items() if name.endswith(".py")
    ]
    text = "\n".join([*code, *modules])
    taken = {name.partition("/")[0].removesuffix(".py") for name in files}
    return {
        names[0]: f"{module}.py"
        for module, names in copies.items()
        if len(names) == 1
        and module not in taken
        and re.search(rf"\b(?:from|import|%run) (?:[\w., ]{{0,200}} )?{module}\b", text)
    }
