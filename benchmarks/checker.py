"""The checker's accuracy over many seeds, and its time an exercise.

Run from the repository's root: python -m benchmarks.checker [--seeds 20] [CHAPTER ...]
"""

import argparse
import statistics
import sys
import time

from stridewise import catalog
from stridewise.authoring.mistakes import mistake_problems
from stridewise.authoring.project import select
from stridewise.checking import Exercise
from stridewise.checking.judge.verdicts import evaluate
from tests.answers import right_answers


def milliseconds(exercise: Exercise, answer: object, seed: int) -> float:
    start = time.perf_counter()
    evaluate(exercise, answer, seed=seed)
    return (time.perf_counter() - start) * 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chapters", nargs="*")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    seeds = range(100, 100 + options.seeds)
    surprises, right, wrong, first, again = [], 0, 0, {}, {}
    for name in select(list(catalog.bundled()), options.chapters):
        for exercise in catalog.bundled()[name]:
            if not isinstance(exercise, Exercise):
                continue
            answers = right_answers(name)[exercise.id]
            right, wrong = right + len(answers), wrong + len(exercise.mistakes)
            for times in (first, again):
                runs = (milliseconds(exercise, answers[0], seed) for seed in range(5))
                times[exercise.id] = statistics.median(runs)
            for seed in seeds:
                verdicts = (evaluate(exercise, answer, seed=seed) for answer in answers)
                surprises += [f"seed {seed}: {v.message}" for v in verdicts if not v.passed]
                surprises += [f"{exercise.id}: {p}" for p in mistake_problems(exercise, seed)]
    print(*surprises, sep="\n")
    print(f"{len(first)} exercises, {right} right answers, {wrong} mistakes, {len(seeds)} seeds")
    print(f"wrong verdicts: {len(surprises)} of {(right + wrong) * len(seeds)}")
    for label, times in (("first check, with its cases drawn", first), ("later checks", again)):
        slowest = max(times, key=times.__getitem__)
        median = statistics.median(times.values())
        print(f"{label}: median {median:.0f} ms, slowest {times[slowest]:.0f} ms ({slowest})")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
