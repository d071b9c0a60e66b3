"""Takes out of a student's text what would tell a marker whose it is."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from stridewise.lms.people import Person, words

HIDDEN = "[hidden]"
# `out@self.wo` and `x@w.data` are products.
_EMAIL = (
    r"(?<![\w.+-])[\w.+-]{3,64}@(?!self\.)(?:[a-z\d-]+\.)+(?:[a-z]{2}|com|org|net|edu)(?![\w(])"
)
_HOME = r"""(/home/|[/\\]Users[/\\]+)[^/\\\n"']{1,64}(?=[/\\])"""
_EXAM_ID = r"(?m)^(STUDENT\b[^=\n]{0,20}= *).+"
# A shorter word or number is more likely a part of the answer.
_FEWEST_LETTERS, _FEWEST_DIGITS = 2, 5


class Anonymiser:
    def __init__(self, classmates: Iterable[Person]) -> None:
        self._full_names = {name for person in classmates for name in _full_names(person)}

    def hide(self, text: str, authors: Iterable[Person]) -> str:
        """The authors' names and ids, classmates' full names, email addresses and home folders."""
        text = unicodedata.normalize("NFC", text)
        lower = text.lower()
        named = [name for name in self._full_names if all(part in lower for part in name)]
        patterns = [f"(?i:{r'[ ,._-]{0,2}'.join(map(re.escape, name))})" for name in named]
        patterns.sort(key=len, reverse=True)
        patterns += [pattern for author in authors for pattern in _own_patterns(author)]
        text = re.sub(_EMAIL, HIDDEN, text)
        for after_prefix in (_HOME, _EXAM_ID):
            text = re.sub(after_prefix, rf"\1{HIDDEN}", text)
        # Chinese and Japanese put no space around a name. `max(` is a call, whoever Max is.
        edge = r"[^\W_\u2e80-\ud7ff]"
        pattern = rf"(?<!{edge})(?:{'|'.join(patterns)})(?!{edge}|\()"
        return re.sub(pattern, HIDDEN, text) if patterns else text


def _spellings(name: str) -> Iterator[list[str]]:
    """Its words, with their accents and without."""
    yield re.findall(r"[^\s,.-]+", unicodedata.normalize("NFC", name))
    yield words(name)


def _full_names(person: Person) -> Iterator[tuple[str, ...]]:
    first_names, last_names = (_spellings(n.lower()) for n in (person.first_name, person.last_name))
    for first, last in zip(first_names, last_names, strict=True):
        if first and last:
            yield from ((*first, *last), (*last, *first))


def _own_patterns(author: Person) -> Iterator[str]:
    ids = {*author.logins, author.lms_id, author.email, author.email.partition("@")[0]}
    for text in sorted(ids, key=len, reverse=True):
        if len(text) >= (_FEWEST_DIGITS if text.isdecimal() else _FEWEST_LETTERS + 1):
            yield f"(?i:{re.escape(text)})"
    for word in {word for spelling in _spellings(author.name) for word in spelling}:
        if len(word) >= _FEWEST_LETTERS and not word.isdecimal():
            # In lower case, Long, Max or An is an ordinary word.
            yield from map(re.escape, {word[0].upper() + word[1:], word.title(), word.upper()})
