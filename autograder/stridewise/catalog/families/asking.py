"""Puts a prediction's problem together."""

from collections.abc import Callable, Iterable, Sequence

from stridewise.checking import Guess, Passage, Prediction, Problem


def prediction(
    code: Sequence[str],
    ask: str,
    question: str,
    *,
    answer: object,
    steps: Callable[[], Iterable[Passage]],
    hints: Sequence[str],
    guesses: Sequence[Guess] = (),
) -> Problem:
    """A guess is dropped where this problem makes it right, or the same as an earlier one."""
    wrong: dict[object, Guess] = {}
    for guess in guesses:
        if guess.answer != answer:
            wrong.setdefault(guess.answer, guess)
    task = Prediction(id="", code="\n".join(code), ask=ask, hints=hints, mistakes=[*wrong.values()])
    return Problem(task=task, question=question, solution=f"return {answer!r}", explain=steps)


def sevens(*lengths: int) -> str:
    """The form of an answer: a tuple of each length, and a number for each 0."""
    parts = (repr((7,) * length if length else 7) for length in lengths)
    return f"Answer in the form `{', '.join(parts)}`."
