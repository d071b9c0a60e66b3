"""Says what the inputs on which an answer fails have in common.

Among many conditions on the arguments, one may fit a few failures by coincidence. So a condition is
named only if it holds on every failing input, and if that would rarely happen by chance.
"""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher

from stridewise.checking.define.cases import Input, instances_in
from stridewise.checking.judge.trial import Trial, called
from stridewise.formatting import counted

NOTE_ON_SIZE = (
    "Look for what depends on the size: a loop's later chunks or its short last chunk, a branch "
    "for large inputs, or a count in a dtype that is too narrow."
)
# A pattern counts as evidence if it would appear by chance less often than this.
CHANCE = 0.05
# A pattern needs at least this many inputs that show it.
FEWEST_WITNESSES = 2
# There are many relations between two sizes, so naming one needs more inputs.
_FEWEST_FOR_A_RELATION = 3
# The cases are not independent, so a condition that some passing inputs meet too needs much
# stronger evidence.
_CHANCE_OF_A_PARTIAL_FIT = 0.001
_MOST_MATCHES_PER_FAILURE = 2
# A size is blamed only from this value on, because smaller ones differ in many other ways too.
_SMALLEST_LARGE_SIZE = 32
# A passing tuple or list is worth showing only if it is short, and much like the failing one.
_LONGEST_ARGUMENT = 60
_LEAST_LIKENESS = 0.8
# Torch's errors that a layout can cause have one of these words.
_ABOUT_LAYOUT = re.compile(r"stride|contiguous|offset|storage|memory location")
# All other calls give the same values for every layout.
_READING_THE_LAYOUT = frozenset(
    ("as_strided", "as_strided_", "set_", "resize_", "data_ptr", "untyped_storage", "is_contiguous")
)
_COPYING_SOMETIMES = frozenset(("reshape", "reshape_as", "flatten", "ravel", "contiguous"))
_OPPOSITES = {"==": "!=", ">": "<=", "<": ">=", "in": "not in"}


def failure_pattern(
    trials: Sequence[Trial], failing: Collection[int], shown: Trial, kind: str
) -> str:
    """Return a sentence on what the failing inputs have in common, or "" if all inputs fail."""
    if len(failing) == len(trials):
        return ""
    if all(trials[n].case.long for n in failing):
        return f"It passes every input with short axes. {NOTE_ON_SIZE}"
    bad = [trials[number] for number in failing]
    good = [trial for number, trial in enumerate(trials) if number not in failing]
    # Failures of a budget, of a required error or of exactness happen on a few special inputs.
    # What else those inputs have in common is not the cause, and must not be blamed.
    is_special = kind in ("budget", "raises") or all(trial.case.delicate for trial in bad)
    if not is_special and (sentence := _size_pattern(bad, good)):
        return sentence
    if len(bad) >= FEWEST_WITNESSES and not is_special:
        sentence = (
            _condition_pattern(bad, good)
            or _layout_pattern(bad, good, kind)
            or _partial_pattern(bad, good)
        )
        if sentence:
            return sentence
    return f"It passes {len(good)} of {counted(len(trials), 'input')}.{_near_miss(shown, good)}"


def _near_miss(shown: Trial, good: Sequence[Trial]) -> str:
    """Return a sentence on a passing call that differs from `shown` in one argument, or ""."""
    failing = _arguments(shown)
    # How similar each such argument is to the failing one, by its code.
    changes: dict[str, float] = {}
    for trial in good:
        differing = [pair for pair in _arguments(trial).items() if pair[1] != failing.get(pair[0])]
        if len(differing) != 1 or trial.case.tracked != shown.case.tracked:
            continue
        ((name, value),) = differing
        if len(code := repr(value)) <= _LONGEST_ARGUMENT and not any(instances_in(value, Input)):
            likeness = SequenceMatcher(None, code, repr(failing.get(name))).ratio()
            if likeness >= _LEAST_LIKENESS or not isinstance(value, tuple | list):
                changes[f"{name}={code}"] = likeness
    if not changes:
        return ""
    return f" The call below passes if you change it to `{max(changes, key=changes.__getitem__)}`."


def _layout_pattern(bad: Sequence[Trial], good: Sequence[Trial], kind: str) -> str:
    """Blame the layout, if only unusual ones fail and the answer can depend on it at all."""

    def is_strided(trial: Trial) -> bool:
        return any(not spec.layout.is_contiguous for spec in trial.case.inputs)

    def is_unusual(trial: Trial) -> bool:
        return is_strided(trial) or any(spec.layout.offset for spec in trial.case.inputs)

    errors = [trial.seen.error.message for trial in bad if trial.seen.error]
    if not all(map(_ABOUT_LAYOUT.search, errors)):
        return ""
    suspect = _call_that_depends_on_the_layout(bad[0])
    if kind in ("values", "shape", "type") and not suspect:
        return ""
    for trait, passed in (
        (is_strided, "every contiguous input that was tried"),
        (is_unusual, "the contiguous inputs at offset 0"),
    ):
        if all(map(trait, bad)) and not all(map(trait, good)):
            advice = f" {suspect}" if kind in ("values", "shape") else ""
            return f"It passes {passed}, and fails on other layouts.{advice}"
    return ""


def _call_that_depends_on_the_layout(trial: Trial) -> str:
    """Return a sentence on a call through which the layout can change the values, or ""."""
    names = trial.seen.called
    if "as_strided" in names:
        return "Check the strides and the offset for `as_strided` against the tensor that it views."
    if reading := sorted(names & _READING_THE_LAYOUT):
        return f"Check the code that uses `{reading[0]}`."
    writes = any(name == "assignment" or re.fullmatch(r"\w*[a-z]_", name) for name in names)
    for step in trial.seen.steps if writes else ():
        if step.name in _COPYING_SOMETIMES and step.allocated:
            return f"Here {called(step)} makes a copy, so a write may have gone to that copy."
    return ""


def _condition_pattern(bad: Sequence[Trial], good: Sequence[Trial]) -> str:
    """Name the simplest condition that holds on all of `bad` and on none of `good`."""
    splits = _splits([*bad, *good], relations=len(bad) >= _FEWEST_FOR_A_RELATION)
    condition = splits.get((True,) * len(bad) + (False,) * len(good))
    rivals = sum(sum(split) == len(bad) for split in splits)
    if not condition or rivals / math.comb(len(bad) + len(good), len(bad)) >= CHANCE:
        return ""
    return f"It fails on the {len(bad)} inputs with {condition}, and passes the others."


def _size_pattern(bad: Sequence[Trial], good: Sequence[Trial]) -> str:
    """Name a size or number that is much larger on each of `bad` than on any of `good`."""
    failing, passing = [list(map(_quantities, trials)) for trials in (bad, good)]
    for name in failing[0]:
        if all(name in each for each in failing + passing):
            least = min(each[name] for each in failing)
            most = max(each[name] for each in passing)
            if least >= max(2 * most, _SMALLEST_LARGE_SIZE):
                return (
                    f"It passes every input on which `{name}` is at most {most}, and fails where "
                    f"it is {least} or more. {NOTE_ON_SIZE}"
                )
    return ""


def _partial_pattern(bad: Sequence[Trial], good: Sequence[Trial]) -> str:
    """Name a condition that holds on all of `bad`, and on only a few of `good`.

    A bug often needs a second condition, or happens to do no harm on some inputs.
    """
    splits = _splits([*bad, *good], relations=False)
    covering = [split for split in splits if all(split[: len(bad)])]
    if not (split := min(covering, key=sum, default=None)):
        return ""
    matching, total = sum(split), len(split)
    chance = len(splits) * math.comb(matching, len(bad)) / math.comb(total, len(bad))
    if chance >= _CHANCE_OF_A_PARTIAL_FIT or matching > _MOST_MATCHES_PER_FAILURE * len(bad):
        return ""
    return (
        f"It fails on {len(bad)} of the {matching} inputs with {splits[split]}, and passes all "
        "other inputs."
    )


def _splits(trials: Sequence[Trial], *, relations: bool) -> dict[tuple[bool, ...], str]:
    """For each way in which a condition splits the trials, return the simplest such condition."""
    words = [value for value in trials[0].case.args if isinstance(value, str)]
    facts = [dict(_facts(trial, words, relations=relations)) for trial in trials]
    splits: dict[tuple[bool, ...], str] = {}
    for fact in facts[0]:
        if all(fact in each for each in facts):
            left, relation, right = fact
            holds = tuple(each[fact] for each in facts)
            splits.setdefault(holds, f"`{left} {relation} {right}`")
            opposite = f"`{left} {_OPPOSITES[relation]} {right}`"
            splits.setdefault(tuple(not each for each in holds), opposite)
    return splits


def _facts(
    trial: Trial, words: Sequence[str], *, relations: bool
) -> Iterator[tuple[tuple[str, str, str], bool]]:
    """Yield conditions on the arguments, the simplest first, and whether each one holds.

    A string argument is compared with each of `words`. Without `relations`, no condition compares
    one size or number with another.
    """
    arguments = _arguments(trial)
    for name, value in arguments.items():
        if isinstance(value, Input):
            rank = len(value.shape)
            yield from (((f"{name}.ndim", "==", str(n)), rank == n) for n in range(5))
            yield from (((f"{name}.ndim", ">", str(n)), rank > n) for n in range(5))
            yield ("0", "in", f"{name}.shape"), 0 in value.shape
        elif isinstance(value, bool):
            yield (name, "==", "True"), value
        elif isinstance(value, float):
            yield (name, "==", "0"), value == 0
        elif isinstance(value, str):
            yield from (((name, "==", repr(word)), value == word) for word in words)
    quantities = _quantities(trial)
    for name, number in quantities.items():
        yield from (((name, "==", str(n)), number == n) for n in (0, 1))
        yield (name, "<", "0"), number < 0
    for name, value in arguments.items():
        if isinstance(value, Input):
            yield ("1", "in", f"{name}.shape"), 1 in value.shape
            yield ("0", "in", f"{name}.stride()"), 0 in value.layout.strides
        elif isinstance(value, tuple | list):
            yield ("0", "in", name), 0 in value
            if "shape" in name:
                yield ("1", "in", name), 1 in value
    if not relations:
        return
    for (a, first), (b, second) in itertools.combinations(quantities.items(), 2):
        yield (a, "==", b), first == second
        yield (a, ">", b), first > second
        yield (a, "<", b), first < second
    for (a, size), (b, number) in itertools.product(quantities.items(), repeat=2):
        if number > 0 and a != b and b in arguments:
            yield (f"{a} % {b}", "==", "0"), size % number == 0


def _arguments(trial: Trial) -> dict[str, object]:
    return dict(zip(trial.parameters, trial.case.args, strict=False))


def _quantities(trial: Trial) -> dict[str, int]:
    """Return the integer arguments, and then the sizes of the others, by their Python code."""
    numbers: dict[str, int] = {}
    sizes: dict[str, int] = {}
    for name, value in _arguments(trial).items():
        if isinstance(value, Input):
            rank = len(value.shape)
            axes = [*range(rank), *range(-rank, 0)]
            sizes |= {f"{name}.shape[{axis}]": value.shape[axis] for axis in axes}
        elif isinstance(value, tuple | list):
            sizes[f"len({name})"] = len(value)
        elif type(value) is int:
            numbers[name] = value
    return numbers | sizes
