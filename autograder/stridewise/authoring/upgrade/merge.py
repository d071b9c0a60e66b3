"""Merges the course's cells with the package's, given the fingerprints of those they share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from stridewise.authoring.upgrade.parts import CellPart, Fingerprint
from stridewise.notebooks.cells import SUMMARY


@dataclass
class Merged:
    # The course's cell, if it had one, and what is to stand there.
    pairs: list[tuple[CellPart | None, CellPart]] = field(default_factory=list)
    # What the next upgrade compares with.
    base: list[Fingerprint] = field(default_factory=list)
    # In words.
    taken: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)


def merge(
    base: Sequence[Fingerprint],
    course: Sequence[CellPart],
    package: Sequence[CellPart],
    *,
    frozen: bool,
) -> Merged:
    """If `frozen`, only changes to prose and solutions are taken."""
    was = dict(zip(_keys(base, base), base, strict=True))
    ours, theirs = _keyed(base, course), _keyed(base, package)
    changed = [
        key
        for key in theirs | ours
        if _print(theirs.get(key)) not in (was.get(key), _print(ours.get(key)))
        and (key in ours or key not in was)  # What the instructor deleted stays deleted.
    ]
    conflicts = [key for key in changed if _print(ours.get(key)) != was.get(key)]
    # An exercise comes, goes and waits whole: half of one would not build, or would mislead.
    exercise = {key: part.exercise or key for key, part in (theirs | ours).items()}
    staying = {exercise[key] for key in conflicts if key not in theirs}
    wanted = [key for key in changed if key not in conflicts and exercise[key] not in staying]
    waiting = {exercise[k] for k in wanted if frozen and not _is_safe(ours.get(k), theirs.get(k))}
    held = [key for key in wanted if exercise[key] in waiting]
    taken = [key for key in wanted if key not in held]

    def in_words(keys: list[str]) -> list[str]:
        return list(dict.fromkeys(_change(ours.get(key), theirs.get(key)) for key in keys))

    merged = Merged(taken=in_words(taken), conflicts=in_words(conflicts), held=in_words(held))
    for key in _interleaved(list(ours), list(theirs)):
        if part := (theirs if key in taken else ours).get(key):
            merged.pairs.append((ours.get(key), part))
    for key in _interleaved(list(theirs), list(was)):
        # A conflict is told once. What was held back, or is not there to change, is offered again.
        is_open = key in held or (key in was and key in theirs and key not in ours)
        if fingerprint := was.get(key) if is_open else _print(theirs.get(key)):
            merged.base.append(fingerprint)
    return merged


def _print(part: CellPart | None) -> Fingerprint | None:
    return part.fingerprint if part else None


def _is_safe(old: CellPart | None, new: CellPart | None) -> bool:
    """Even added prose is not: it renumbers the cells that students have handed in."""
    if old is None or new is None:
        return new is not None and new.fingerprint.name == SUMMARY  # It comes last, and is not run.
    return (old.fingerprint.kind, old.stake) == (new.fingerprint.kind, new.stake)


def _change(old: CellPart | None, new: CellPart | None) -> str:
    if old and new:
        return old.title
    part = old or new
    assert part
    title = f"`{part.exercise}`" if part.exercise else part.title
    return f"{title} ({'removed' if old else 'new'})"


def _keyed(base: Sequence[Fingerprint], parts: Sequence[CellPart]) -> dict[str, CellPart]:
    return dict(zip(_keys(base, [part.fingerprint for part in parts]), parts, strict=True))


def _keys(base: Sequence[Fingerprint], found: Sequence[Fingerprint]) -> list[str]:
    """A cell without a name is the base's that has its text, or else that stood in its place."""
    old, new = ([each.name or each.digest for each in side] for side in (base, found))
    keys = [each.name or f"+{each.digest}" for each in found]
    blocks = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    free = [index for index, each in enumerate(base) if not each.name]

    def pair(places: range, among: range, by: slice) -> None:
        for place in places:
            for index in free if keys[place].startswith("+") else ():
                if index in among and base[index][by] == found[place][by]:
                    keys[place] = f"#{index}"
                    free.remove(index)
                    break

    whole, name_and_kind = slice(None), slice(2)
    for _, start, stop, first, last in blocks:
        pair(range(first, last), range(start, stop), whole)
    pair(range(len(found)), range(len(base)), whole)
    for _, start, stop, first, last in blocks:
        pair(range(first, last), range(start, stop), name_and_kind)
    for place in range(len(keys)):
        while keys[place] in keys[:place]:
            keys[place] += "'"
    return keys


def _interleaved(first: list[str], second: list[str]) -> list[str]:
    """`first`, with each other key of `second` after the one that it follows there."""
    order, place = list(first), 0
    for key in second:
        if key in first:
            place = order.index(key) + 1
            continue
        order.insert(place, key)
        place += 1
    return order
