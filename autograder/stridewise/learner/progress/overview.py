"""Progress in words and bars: text for a terminal, Markdown with links for a notebook."""

from collections.abc import Iterator
from pathlib import Path

from stridewise.course import chapters, sections
from stridewise.files import relative_path
from stridewise.formatting import table
from stridewise.learner.progress.points import ChapterProgress, Progress
from stridewise.learner.workspace.folder import Workspace
from stridewise.learner.workspace.journal import Slip

PASSED, FAILING, UNTRIED = "█", "▒", "·"
_BAR_WIDTH = 20
_SECTIONS_SHOWN = 8
_LEGEND = f"{PASSED} passed   {FAILING} tried   {UNTRIED} to do"
_FINISHED = "Every exercise passes. You have finished the course."


def as_text(progress: Progress, workspace: Workspace, here: Path) -> str:
    width = max(len(part.chapter.title) for part in progress.chapters)
    lines = [
        f"{s.chapter.title:{width}}  {_bar(s)}  {_count(s):>7}  "
        f"{s.points:>3} of {s.chapter.points()} points  {_answered(progress, s):>5} questions"
        for s in progress.chapters
    ]
    lines += ["", f"{_total(progress)}   ({_LEGEND})"]
    if progress.next:
        assignment, exercise_id = progress.next
        notebook = relative_path(workspace.notebook(assignment.name), here)
        lines.append(f"Next: {exercise_id}, in {notebook}")
    else:
        lines.append(_FINISHED)
    for mistake, slips in progress.recurring.items():
        lines += ["", f"Recurring: {mistake}, in {_names(slips)}."]
        lines += [f'  Reread "{section}" in {chapter}.' for chapter, section in _sections(slips)]
    if progress.guesses:
        lines += ["", f"Questions: {_guessed(progress)}"]
        wrong = progress.misguessed[-_SECTIONS_SHOWN:]
        lines += [f'  You guessed wrong under "{title}" in {each.name}.' for each, title in wrong]
    if progress.topics:
        lines += ["", "Practice:", *(f"  {row}" for row in table(_topics(progress), "<"))]
    return "\n".join([*lines, *(f"\n! {problem}" for problem in progress.problems)])


def as_markdown(progress: Progress, workspace: Workspace, here: Path) -> str:
    def link(text: str, path: Path, heading: str = "") -> str:
        return f"[{text}]({sections.link(path, here, heading)})"

    rows = [
        f"| {link(s.chapter.title, workspace.notebook(s.chapter.name))} | `{_bar(s)}` "
        f"| {_count(s)} | {s.points} of {s.chapter.points()} | {_answered(progress, s)} |"
        for s in progress.chapters
    ]
    head = [f"| Exercises | {_LEGEND} | Passed | Points | Questions |", "|:--|:--|--:|--:|--:|"]
    parts = ["\n".join([*head, *rows]), f"**{_total(progress)}**"]
    if progress.next:
        assignment, exercise_id = progress.next
        heading = assignment.outline.exercises[exercise_id].heading
        exercise = link(
            exercise_id.replace("_", r"\_"), workspace.notebook(assignment.name), heading
        )
        chapter = link(assignment.title, workspace.chapter(assignment.name))
        parts.append(
            f"**Next:** {exercise}, which goes with chapter {chapter}. "
            "Run the imports at the top of its notebook first."
        )
    else:
        parts.append(_FINISHED)
    for mistake, slips in progress.recurring.items():
        places = (link(title, workspace.chapter(name), title) for name, title in _sections(slips))
        reread = f" Reread {listed}." if (listed := " and ".join(places)) else ""
        parts.append(f"**Recurring:** {mistake}, in {_names(slips)}.{reread}")
    if progress.guesses:
        wrong = [
            f"- {link(title, workspace.chapter(each.name), title)}, in chapter {each.title}"
            for each, title in progress.misguessed[-_SECTIONS_SHOWN:]
        ]
        lead = " You guessed wrong under:\n" if wrong else ""
        parts.append("\n".join([f"**Questions:** {_guessed(progress)}{lead}", *wrong]))
    if progress.topics:
        rows = ["| {} | `{}` | {} | {} | {} |".format(*row) for row in _topics(progress)]
        head = ["| Practice | | It is | Next at | First tries |", "|:--|:--|:--|:--|--:|"]
        parts.append("\n".join([*head, *rows]))
    return "\n\n".join([*parts, *(f"    ! {problem}" for problem in progress.problems)])


def _bar(part: ChapterProgress) -> str:
    verdicts = part.verdicts
    passed, tried = (
        -(-_BAR_WIDTH * count // len(verdicts))
        for count in (sum(o.passed for o in verdicts), sum(o.attempted for o in verdicts))
    )
    return (PASSED * passed).ljust(tried, FAILING).ljust(_BAR_WIDTH, UNTRIED)


def _count(part: ChapterProgress) -> str:
    return f"{len(part.verdicts) - len(part.left)}/{len(part.verdicts)}"


def _answered(progress: Progress, part: ChapterProgress) -> str:
    return f"{len(progress.answered(part.chapter))}/{len(part.chapter.questions)}"


def _guessed(progress: Progress) -> str:
    earlier = len(progress.misguessed) - _SECTIONS_SHOWN
    more = f" The last {_SECTIONS_SHOWN} sections to reread are listed, and {earlier} are not."
    counts = "{answered} of {total} answered, {right} right.".format(**progress.question_counts)
    return counts + (more if earlier > 0 else "")


def _topics(progress: Progress) -> list[tuple[str, ...]]:
    return [
        (
            topic.title,
            (PASSED * topic.rung).ljust(topic.top, UNTRIED),
            topic.firmness,
            f"level {topic.level}",
            f"{topic.right} of {topic.right + topic.wrong} right",
        )
        for topic in progress.topics.values()
    ]


def _total(progress: Progress) -> str:
    return f"{progress.points} of {progress.max_points} points"


def _names(slips: list[Slip]) -> str:
    more = f" and {len(slips) - 3} more" if len(slips) > 3 else ""
    return ", ".join(f"`{slip.exercise}`" for slip in slips[-3:]) + more


def _sections(slips: list[Slip]) -> Iterator[tuple[str, str]]:
    """The chapter and section behind the latest two slips."""
    found = (sections.find(slip.section_id) or _by_heading(slip) for slip in slips[-2:])
    yield from dict.fromkeys(filter(None, found))


def _by_heading(slip: Slip) -> tuple[str, str] | None:
    """As version 1 stored it. An instructor's own exercise has no chapter here."""
    homes = (each.name for each in chapters.bundled() if slip.exercise in each.ids)
    return next(((name, slip.section_id) for name in homes), None)
