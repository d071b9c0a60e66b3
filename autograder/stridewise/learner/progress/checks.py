"""Checks a learner's file. An exercise is checked again only if what it depends on has changed."""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from stridewise.digests import checker_digest
from stridewise.execution.program import CodeBlock, Program
from stridewise.execution.trusted import TrustedRunner
from stridewise.learner.progress.neighbours import Neighbours
from stridewise.notebooks import code
from stridewise.verdict import Verdict

_WORD = re.compile(r"\w+")
_LARGE_FOLDER = "This folder is large, so the check saw only the files in it that your code names."


@dataclass(frozen=True)
class Checked:
    # In the file's order, each under a digest of all that it depends on.
    verdicts: dict[str, Verdict]
    # On the cells that did not run to their end.
    notes: list[str]


def context_of(path: Path, runner: TrustedRunner) -> str:
    """A digest of what, besides its own code, a file's verdicts depend on."""
    return _digest(checker_digest(), runner.device, runner.limits, Neighbours.of(path).stamps)


def begin_checking(
    path: Path, program: Program, runner: TrustedRunner, known: Mapping[str, Verdict]
) -> Callable[[], Checked]:
    """Start on every exercise that is not among the `known` verdicts. Call the result to wait."""
    context = context_of(path, runner)
    keys = {
        number: _digest(context, _needed_by(program[: number + 1]))
        for number, block in enumerate(program)
        if block.exercise
    }
    todo = [number for number, key in keys.items() if key not in known]
    if not todo:
        return lambda: Checked({key: known[key] for key in keys.values()}, [])
    chosen = [number for number in range(todo[-1] + 1) if number in todo or number not in keys]
    neighbours = Neighbours.of(path)
    finish = runner.submit([program[number] for number in chosen], neighbours.read())

    def wait() -> Checked:
        results = dict(zip(chosen, finish(), strict=True))
        fresh = {keys[n]: verdict for n in todo if (verdict := results[n].verdict)}
        notes = [each.why_stopped() for each in results.values() if each.stop and not each.verdict]
        notes += [_LARGE_FOLDER] if notes and not neighbours.are_all else []
        return Checked({key: fresh.get(key) or known[key] for key in keys.values()}, notes)

    return wait


def _needed_by(program: Program) -> list[object]:
    """What the last block's verdict depends on: all above it but the answers it never names."""
    *above, test = program
    ids = {block.exercise for block in program}
    blocks = [*(block for block in above if block.steps and not block.exercise), test]
    unused = {
        number: names
        for number, block in enumerate(blocks[:-1])
        if (names := _only_defined(block)) and names <= ids
    }
    pending = [block for number, block in enumerate(blocks) if number not in unused]
    while pending:
        words = {word for step in pending.pop().steps for word in _WORD.findall(step.source)}
        for number in [number for number, names in unused.items() if names & words]:
            del unused[number]
            pending.append(blocks[number])
    return [(block.place, block.steps) for n, block in enumerate(blocks) if n not in unused]


def _only_defined(block: CodeBlock) -> frozenset[str]:
    """The block's functions, if it does nothing else."""
    source = block.steps[0].source
    does_more = any(not statement.only_defines for statement in code.statements(source))
    return frozenset() if does_more else code.bound_names(source)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
