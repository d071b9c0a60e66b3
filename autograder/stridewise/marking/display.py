"""An answer as the text of one cell, and the files for what a cell cannot hold."""

import base64
import binascii
import contextlib
import re
from collections.abc import Callable, Iterator

from nbformat import NotebookNode

from stridewise.files import Files
from stridewise.marking.answers import StudentAnswer

# Excel holds 32,767 UTF-16 units in a cell.
MOST_CHARACTERS = 15_000
_PICTURES = {"image/png": "png", "image/jpeg": "jpg", "image/gif": "gif"}
# A picture's file name may be its owner's.
_ATTACHMENT = re.compile(r"!\[[^\]\n]{0,300}\]\(attachment:[^\n]{0,300}?\)|\n\[attached: \w+\]")


def answer_cell(answer: StudentAnswer, code: str, hide: Callable[[str], str]) -> tuple[str, Files]:
    """The files are named after the row's `code`. `hide` takes the names out of a text."""
    parts = [answer.text or "[No answer.]"]
    parts += [f"[In a cell added below:]\n{cell.source}" for cell in answer.added]
    files: Files = {}
    for cell in (*answer.cells, *answer.added):
        outputs = cell.get("outputs", ()) if answer.question.is_marked_by_hand else ()
        parts += [f"[Output:]\n{text}" for text in map(_printed, outputs) if text]
        bundles = [*cell.get("attachments", {}).values(), *(o.get("data", {}) for o in outputs)]
        for suffix, picture in (each for bundle in bundles for each in _pictures(bundle)):
            files[f"{code}-{len(files) + 1}.{suffix}"] = picture
    text = hide(_ATTACHMENT.sub("", "\n\n".join(parts)))
    if len(text) > MOST_CHARACTERS:
        files[f"{code}.txt"] = text.encode("utf-8-sig", "replace")
        text = f"{text[:MOST_CHARACTERS]}\n[Cut short here.]"
    return (f"[See {', '.join(files)}]\n{text}" if files else text), files


def so_far_cell(answer: StudentAnswer) -> str:
    mark, standing = answer.mark, answer.standing
    parts = []
    if mark.auto_score is not None:
        finding = standing.finding(answer.key)
        cause = finding.message if finding and not finding.passed else ""
        parts.append(f"Automatic score: {mark.auto_score:g}\n{cause}".strip())
    if mark.manual_score is not None:
        doubt = ", perhaps for an earlier attempt" if answer.key in standing.doubtful else ""
        parts.append(f"Given by hand: {mark.manual_score:g}{doubt}")
    if comment := answer.place("comment").value_in(standing):
        parts.append(f"Comment: {comment}")
    return "\n\n".join(parts)


def _printed(output: NotebookNode) -> str:
    if output.output_type == "error":
        return f"{output.ename}: {output.evalue}"
    return str(output.get("text") or output.get("data", {}).get("text/plain", "")).rstrip()


def _pictures(bundle: NotebookNode) -> Iterator[tuple[str, bytes]]:
    for kind, suffix in _PICTURES.items():
        if kind in bundle:
            with contextlib.suppress(binascii.Error, ValueError, TypeError):
                yield suffix, base64.b64decode(bundle[kind])
