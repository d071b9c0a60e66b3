"""Deciding that two systems mean the same person. A doubt is never a match."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Generic, TypeVar

Left = TypeVar("Left", bound=Hashable)
Right = TypeVar("Right", bound=Hashable)


@dataclass(frozen=True)
class Person:
    """What one source knows of a student. `lms_id` is an id that outlasts the assignment."""

    first_name: str = ""
    last_name: str = ""
    lms_id: str = ""
    logins: tuple[str, ...] = ()
    email: str = ""

    @property
    def name(self) -> str:
        return f"{self.first_name} {self.last_name}".strip()


@dataclass(frozen=True)
class Match(Generic[Right]):
    partner: Right
    by_name: bool


def split_name(name: str) -> tuple[str, str]:
    """First and last name, from "Last, First" or "First Last"."""
    last, comma, first = name.partition(",")
    if not comma:
        first, _, last = " ".join(name.split()).rpartition(" ")
    return first.strip(), last.strip()


def words(text: str) -> list[str]:
    """Without case, accents or punctuation. The vowel signs of other scripts are kept."""
    plain = re.sub("[\u0300-\u036f'’]", "", unicodedata.normalize("NFKD", text).casefold())
    kept = (char if unicodedata.category(char)[0] in "LMN" else " " for char in plain)
    return unicodedata.normalize("NFC", "".join(kept)).split()


def loose_id(text: str) -> str:
    """An id as it survives a spreadsheet, which drops the leading zeros of a number."""
    return (text.lstrip("0") or "0") if text.isdecimal() else text.casefold()


def tokens(title: str) -> str:
    """So that "HW 02: Views" holds "2_views", and "hw10" does not hold "hw1"."""
    parts = re.findall(r"\d+|[^\d ]+", " ".join(words(title)))
    return f" {' '.join(map(loose_id, parts))} "


@cache
def _spellings(person: Person) -> set[str]:
    # Canvas runs a name together, family name first.
    parts = words(person.name)
    return {"".join(parts[turn:] + parts[:turn]) for turn in range(len(parts))}


def are_namesakes(one: Person, other: Person) -> bool:
    return not _spellings(one).isdisjoint(_spellings(other))


_Clues = Callable[[Person], set[str]]
_BY_ID: tuple[_Clues, ...] = (
    lambda person: {person.lms_id},
    lambda person: set(person.logins),
    lambda person: {loose_id(text) for text in (*person.logins, person.email)},
)
_BY_NAME: tuple[_Clues, ...] = (
    # A spreadsheet saves the letters that its code page lacks as "?".
    lambda person: {person.name.casefold()} if "?" not in person.name else set(),
    lambda person: _spellings(person) if "?" not in person.name else set(),
)


def _accented(person: Person) -> list[str]:
    letters = unicodedata.normalize("NFC", person.name.lower())
    return sorted(letter for letter in letters if unicodedata.normalize("NFD", letter) != letter)


def _contradict(one: Person, other: Person) -> bool:
    # A system may drop a name's accents, but it does not turn Hùng into Hưng.
    accents, others = Counter(_accented(one)), Counter(_accented(other))
    if accents - others and others - accents:
        return True
    pairs = ((one.lms_id, other.lms_id), (one.email, other.email))
    return any(a and b and loose_id(a) != loose_id(b) for a, b in pairs)


def may_be_one(one: Person, other: Person) -> bool:
    return are_namesakes(one, other) and not _contradict(one, other)


def match_people(
    left: Mapping[Left, Person], right: Mapping[Right, Person]
) -> dict[Left, Match[Right]]:
    """Pair people by the best clue that singles out one on each side: id, login, then name."""
    left, right = dict(left), dict(right)
    matches = {}
    for clues in (*_BY_ID, *_BY_NAME):
        by_name = clues in _BY_NAME
        pairs = _sharing(clues, left, right)
        if by_name:
            pairs = {(a, b) for a, b in pairs if not _contradict(left[a], right[b])}
        lefts, rights = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
        for a, b in pairs:
            if lefts[a] == rights[b] == 1:
                matches[a] = Match(b, by_name)
                del left[a], right[b]
    return matches


def candidates(
    left: Mapping[Left, Person], right: Mapping[Right, Person]
) -> dict[Left, set[Right]]:
    """All whom the best clue points to. Unlike in `match_people`, two may point to the same."""
    found: dict[Left, set[Right]] = defaultdict(set)
    for clues in (*_BY_ID, *_BY_NAME):
        taken = set().union(*found.values())
        for a, b in _sharing(clues, {k: p for k, p in left.items() if k not in found}, right):
            # Somebody with a login of their own is only the namesake of one who has been found.
            is_another = _contradict(left[a], right[b]) or (b in taken and left[a].logins)
            if clues in _BY_ID or not is_another:
                found[a].add(b)
    return dict(found)


def _sharing(
    clues: _Clues, left: Mapping[Left, Person], right: Mapping[Right, Person]
) -> set[tuple[Left, Right]]:
    holders = defaultdict(list)
    for key, person in right.items():
        for clue in clues(person) - {""}:
            holders[clue].append(key)
    return {(a, b) for a, person in left.items() for clue in clues(person) for b in holders[clue]}
