"""Reads a prediction for what it means, however it is written."""

import ast
import difflib
import re
from typing import Any

from stridewise.checking.observe.observation import SeenTensor

# Each word that a prediction may use, and the other ways to say it.
_SPELLINGS: dict[str | bool, tuple[str, ...]] = {
    "raises": ("raise", "raised", "error", "errors", "exception", "fail", "fails", "throws"),
    "view": ("views",),
    "copy": ("copies", "copied"),
    "fine": ("ok", "works"),
    True: (),
    False: (),
}
_MEANINGS = {
    spelling: word
    for word, others in _SPELLINGS.items()
    for spelling in (str(word).lower(), *others)
}
WORDS = frozenset(word for word in _SPELLINGS if isinstance(word, str))
_ERROR_NAME = re.compile(r"(raises? )?(an? )?(runtime|index|value|type)? ?error")
_SIZE = re.compile(r"(torch\.)?size(?=\()")
# Two letters of four may be swapped.
_CLOSE_ENOUGH = 0.75


def meaning(value: Any) -> Any:
    """Tuples of numbers and words, as far as `value` can be read as such."""
    if isinstance(value, tuple | list):
        return tuple(map(meaning, value))
    if isinstance(value, SeenTensor) and value.values:
        return _nested(value.layout.shape, value.values)
    return _meaning_of_text(value.strip().lower()) if isinstance(value, str) else value


def leaves(value: Any) -> list[Any]:
    return [x for item in value for x in leaves(item)] if isinstance(value, tuple) else [value]


def _nested(shape: tuple[int, ...], values: list[Any]) -> Any:
    if not shape:
        return values[0]
    step = len(values) // shape[0]
    return tuple(_nested(shape[1:], values[at : at + step]) for at in range(0, len(values), step))


def _meaning_of_text(text: str) -> Any:
    if (word := _word(text)) is not None:
        return word
    try:
        return _meaning_of_code(ast.parse(_SIZE.sub("", text), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return text


def _meaning_of_code(node: ast.expr) -> Any:
    """A literal that was put in quotes, inside which a word needs none."""
    if isinstance(node, ast.Tuple | ast.List):
        return tuple(map(_meaning_of_code, node.elts))
    if isinstance(node, ast.Name) and (word := _word(node.id)) is not None:
        return word
    return meaning(ast.literal_eval(node))


def _word(text: str) -> str | bool | None:
    text = text.rstrip(".!").removeprefix("a ")
    if _ERROR_NAME.fullmatch(text):
        return "raises"
    # A slip keeps the first letter and about the length, which "no view" does not.
    similar = [s for s in _MEANINGS if s[0] == text[:1] and abs(len(s) - len(text)) <= 1]
    close = difflib.get_close_matches(text, similar, 1, _CLOSE_ENOUGH)
    return _MEANINGS[close[0]] if close else None
