"""Which variants a student's id picks. The notebook and the grader both ask here."""

import hashlib
import hmac
import unicodedata
from collections.abc import Mapping, Sequence

# Each id on the roster, with the other ids that the same student may type.
Roster = Mapping[str, Sequence[str]]
# The roster as a notebook has it: for a slow hash of each id, that student's seat under a mask.
HiddenRoster = Mapping[str, str]

_ROUNDS = 30_000
# The hidden roster is padded to a multiple of this, so that it does not give the size of the class.
_PADDED_TO = 256


def plain_id(typed: object) -> str:
    """Without what cannot tell two people apart: case, outer spaces, and a number's zeros."""
    text = unicodedata.normalize("NFKC", str(typed)).strip().casefold()
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def seat_of(salt: str, student: str) -> int:
    return int.from_bytes(hmac.digest(salt.encode(), _bytes(student), "sha256")[:8])


def variant_at(seat: int, question: str, variants: int) -> int:
    """Counted from 1. Each question is drawn afresh, so sharing one says nothing of the next."""
    return int.from_bytes(hashlib.sha256(f"{seat}/{question}".encode()).digest()) % variants + 1


def hide_roster(salt: str, roster: Roster, secret: str) -> HiddenRoster:
    entries = {}
    for student, others in roster.items():
        for name in (student, *others):
            tag, mask = _slow_hash(salt, name)
            entries[tag] = f"{seat_of(salt, student) ^ mask:016x}"
    for number in range(-len(entries) % _PADDED_TO):
        filler = hmac.digest(secret.encode(), b"%d" % number, "sha256").hex()
        entries[filler[:16]] = filler[16:32]
    return dict(sorted(entries.items()))


def seat_in(salt: str, roster: HiddenRoster, typed: str) -> int | None:
    tag, mask = _slow_hash(salt, typed)
    return int(roster[tag], 16) ^ mask if tag in roster else None


def _slow_hash(salt: str, student: str) -> tuple[str, int]:
    digest = hashlib.pbkdf2_hmac("sha256", _bytes(student), salt.encode(), _ROUNDS)
    return digest[:8].hex(), int.from_bytes(digest[8:16])


def _bytes(student: str) -> bytes:
    return plain_id(student).encode(errors="replace")
