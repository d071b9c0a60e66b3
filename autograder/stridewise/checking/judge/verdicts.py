"""Turns the observations of all cases into one verdict. This is the judge's entry point."""

from collections.abc import Callable, Sequence

from stridewise.checking.define.cases import Case
from stridewise.checking.define.exercise import Exercise, Prediction, Task
from stridewise.checking.define.rules import Peak
from stridewise.checking.judge import clues, diagnoses
from stridewise.checking.judge.contract import PRIORITY, judge_trial
from stridewise.checking.judge.diagnoses import panels_for, recognise, recognise_peak
from stridewise.checking.judge.large_results import judge_large_result
from stridewise.checking.judge.patterns import failure_pattern
from stridewise.checking.judge.plan import Plan, Seed, plan_for
from stridewise.checking.judge.predictions import judge_form, judge_prediction
from stridewise.checking.judge.trial import Failure, Trial
from stridewise.checking.observe.observation import Line, Observation
from stridewise.checking.observe.running import observe
from stridewise.checking.verdict import NOT_ATTEMPTED, PASSED, Verdict

# A line is in a loop if it runs at least this many more times on a larger probe. A probe adds 32 to
# a size. A loop over windows that are 4 apart then runs 8 more times, and is caught. A loop that
# doubles a length in each round runs at most 5 more times, and is allowed.
_LOOP_GROWTH = 7


def evaluate(task: Task, answer: object, *, seed: Seed = 0, device: str = "cpu") -> Verdict:
    """Run the answer and judge it, both in this process.

    The probes and the large input run only if the answer passes the ordinary cases.
    """
    plan = plan_for(task, seed)
    return plan.edit_verdict(_judge(plan, lambda part: observe(answer, plan.cases[part], device)))


def judge(plan: Plan, observations: Sequence[Observation]) -> Verdict:
    """Judge observations that were made elsewhere, one for each of the plan's cases."""
    return plan.edit_verdict(_judge(plan, lambda part: observations[part]))


def passes(plan: Plan, seen: Observation) -> bool:
    """Whether the answer passed the plan's first case. For speed, a failure is not explained."""
    if isinstance(plan.task, Prediction):
        return judge(plan, [seen]).passed
    trial = Trial(plan.task.parameters, plan.cases[0], plan.expected[0], seen)
    return judge_trial(plan.task, trial) is None


def _judge(plan: Plan, observed: Callable[[slice], Sequence[Observation]]) -> Verdict:
    """`observed(part)` returns the observations for that slice of the plan's cases."""
    task = plan.task
    if not plan.expected:
        return judge_form(task, observed(slice(1))[0])
    small, large = slice(len(plan.expected)), slice(len(plan.expected), None)
    observations = observed(small)
    if isinstance(task, Prediction):
        return judge_prediction(task, plan.expected[0].result, observations[0])
    parameters = task.parameters
    rows = zip(plan.cases[small], plan.expected, observations, strict=True)
    trials = [Trial(parameters, *row) for row in rows]
    failures = {n: f for n, trial in enumerate(trials) if (f := judge_trial(task, trial))}
    # A long case is hard to read, so it is reported only if every other case passes.
    if short := {n: failure for n, failure in failures.items() if not trials[n].case.long}:
        trials, failures = [trial for trial in trials if not trial.case.long], short
    if failures:
        return _failing_verdict(task, plan, trials, failures)
    output = next((seen.output for seen in observations if seen.output), "")
    probes = list(zip(plan.cases[large], observed(large), strict=True))
    rule = task.rule(Peak)
    peak = probes[-1][1].peak if probes else None
    if peak and (side_effect := diagnoses.for_side_effect(task, plan.cases[-1], peak)):
        return Verdict(task.id, "untouched", side_effect, None, task.section, (), output)
    if rule and peak and peak.total > rule.limit:
        known = recognise_peak(task, plan, peak)
        diagnosis = diagnoses.for_peak(task, rule, plan.cases[-1], peak, known, trials)
        return Verdict(
            task.id, rule.kind, diagnosis, known.name if known else None, task.section, (), output
        )
    if loop := _find_loop(probes):
        # The observations cannot tell one loop from another, so an exercise has at most one known
        # mistake of this kind.
        known = next((mistake for mistake in task.mistakes if mistake.kind == "loop"), None)
        diagnosis = diagnoses.for_loop(*loop, known)
        name = known.name if known else None
        return Verdict(task.id, "loop", diagnosis, name, task.section, (), output)
    if peak and (failure := judge_large_result(task, plan, peak)):
        diagnosis = diagnoses.for_large_result(task, plan.cases[-1], failure)
        return Verdict(task.id, failure.kind, diagnosis, None, task.section, (), output)
    return Verdict(task.id, PASSED, diagnoses.for_pass(task, trials, peak), output=output)


def _find_loop(probes: Sequence[tuple[Case, Observation]]) -> tuple[Line, int, int] | None:
    """Find a line that runs more often on a larger input.

    Return the line, its count on the small probe, and its count on the larger one.
    """
    baseline: dict[Line, int] = {}
    grown = []
    for case, seen in probes:
        if case.baseline:
            baseline = dict(seen.repeats)
        grown += [(line, baseline.get(line, 0), count) for line, count in seen.repeats]
    loops = [(line, few, many) for line, few, many in grown if many - few >= _LOOP_GROWTH]
    # The lines inside a loop also run more often. Blame the outermost `for`, which is the one that
    # runs least.
    return min(loops, key=lambda row: ("for " not in row[0].text, row[2]), default=None)


def _hides_the_mistake(trial: Trial) -> tuple[bool, bool]:
    """Return a key that sorts the trials on which the answer did too little after the others.

    A slice with a wrong end is often empty on the smallest input. The answer then returns no
    element or writes none, which shows nothing of what is wrong with the slice.
    """
    is_empty = any(tensor.layout.numel == 0 for tensor in trial.tensors)
    return is_empty, not trial.seen.written


def _failing_verdict(
    exercise: Exercise, plan: Plan, trials: list[Trial], failures: dict[int, Failure]
) -> Verdict:
    """Choose the failure to report among `failures`, which are keyed by trial, and explain it."""
    # An answer that raises NotImplementedError in only some branches counts as attempted.
    stubs = [n for n, failure in failures.items() if failure.kind == NOT_ATTEMPTED]
    if len(stubs) == len(failures) and len(stubs) >= sum(not t.expected.error for t in trials):
        return Verdict.not_attempted(exercise.id, diagnoses.REPLACE_THE_STUB)
    for number in stubs:
        failures[number] = Failure("error", "this input reaches a `raise NotImplementedError`")
    # An error that stopped the GPU is reported first, because nothing else can be checked until the
    # learner has restarted.
    stopped = [n for n in failures if (error := trials[n].seen.error) and error.stopped_device]
    failures = dict(sorted(failures.items(), key=lambda row: _hides_the_mistake(trials[row[0]])))
    first = min(stopped or failures, key=lambda n: PRIORITY[failures[n].kind])
    trial, failure = trials[first], failures[first]
    match = recognise(exercise, plan, trials, failures, failure.kind)
    pattern = failure_pattern(trials, failures, trial, failure.kind)
    if not (match and match.is_close):
        cause = clues.likely_cause(exercise, plan, trials, failures, first)
        pattern = f"{cause} {pattern}".strip()
    return Verdict(
        exercise.id,
        failure.kind,
        diagnoses.for_failure(exercise, trial, failure, match, pattern),
        match.mistake.name if match else None,
        exercise.section,
        panels_for(exercise, trial, failure),
        trial.seen.output,
    )
