"""Which problem a learner gets next."""

import time
from collections.abc import Sequence
from secrets import token_hex

from stridewise.catalog import families
from stridewise.checking import Dice, Family, Problem
from stridewise.course import chapters, sections
from stridewise.course.chapters import Chapter
from stridewise.errors import StridewiseError
from stridewise.learner.open_notebook import has_chapter
from stridewise.learner.practice.topics import Topic
from stridewise.learner.workspace.folder import Workspace
from stridewise.learner.workspace.journal import Journal

# So many other topics come between two problems of one, where there are enough.
_REST = 2
_DRAWS_FOR_A_NEW_ONE = 5


class Chooser:
    """With a `seed` it looks at nothing that came before, so everyone gets the same problems."""

    def __init__(
        self, workspace: Workspace | None, chapter: int | str | None = None, seed: int | None = None
    ) -> None:
        self._journal = Journal.of(workspace)
        is_personal = seed is None
        self._dice = Dice(token_hex(8) if is_personal else f"practice/{seed}")
        self._topics = self._journal.topics() if is_personal else {}
        self._missed = _missed_sections(self._journal) if is_personal else set()
        # A clock would make a seed's choices depend on how fast they are answered.
        self._now = time.time() if is_personal else 0.0
        self._asked: set[str] = set()
        if chapter is not None:
            names = [chapters.named(str(chapter)).name]
        elif workspace and is_personal:
            names = _begun(workspace, self._journal)
        else:
            names = [each.name for each in chapters.bundled()]
            # A class's student practises the chapters that were handed out.
            names = [name for name in names if is_personal and has_chapter(name)] or names
        self.families = [each for each in families.bundled() if each.chapter in names]
        if not self.families:
            having = ", ".join(dict.fromkeys(each.chapter for each in families.bundled()))
            raise StridewiseError(f"There is no practice for {names[0]}. Choose from: {having}.")

    def topic(self, family: Family) -> Topic:
        return self._topics.get(family.name) or _untried(family)

    def next(self) -> tuple[Family, Problem]:
        family = self._weighted(self._rested())
        level = family.levels[min(self.topic(family).level, len(family.levels)) - 1]
        for _ in range(_DRAWS_FOR_A_NEW_ONE):
            problem = family.make(self._dice.integer(0, 10**9), level)
            if problem.digest not in self._asked:
                break
        self._asked.add(problem.digest)
        return family, problem

    def note(self, family: Family, is_right: bool | None) -> None:
        """Let the outcome bear on the choices to come, and keep no record of it."""
        self._now += 1
        self._topics[family.name] = self.topic(family).after(is_right, self._now)

    def record(self, family: Family, is_right: bool | None) -> None:
        self.note(family, is_right)
        self._journal.record_practice(family.name, _untried(family), is_right)

    def _rested(self) -> list[Family]:
        seen = [each for each in self.families if each.name in self._topics]
        latest = sorted(seen, key=lambda each: -self.topic(each).seen)
        resting = latest[: min(_REST, len(self.families) // 2)]
        return [each for each in self.families if each not in resting]

    def _weighted(self, choices: Sequence[Family]) -> Family:
        def need(family: Family) -> float:
            if family.name in self._topics:
                return self.topic(family).need(self._now)
            return 8 if (family.chapter, sections.heading(family.section)) in self._missed else 4

        return self._dice.choice(each for each in choices for _ in range(round(4 * need(each))))


def _untried(family: Family) -> Topic:
    return Topic(family.title, family.chapter, len(family.levels))


def _missed_sections(journal: Journal) -> set[tuple[str, str]]:
    """The chapter and heading of each wrong guess and each failed check."""
    guesses = journal.guesses()
    wrong = {
        (chapter.name, heading)
        for chapter in chapters.bundled()
        for name, heading in chapter.questions.items()
        if guesses.get(name) is False
    }
    return wrong | set(filter(None, (sections.find(slip.section_id) for slip in journal.slips())))


def _begun(workspace: Workspace, journal: Journal) -> list[str]:
    """The first chapter, for a learner who has begun none."""
    touched = {*journal.guesses(), *journal.exercises()}
    practised = {topic.chapter for topic in journal.topics().values()}
    begun = [
        each.name
        for each in chapters.bundled()
        if each.name in practised
        or touched.intersection([*each.questions, *each.ids])
        or _has_answers(workspace, each)
    ]
    return begun or [chapters.bundled()[0].name]


def _has_answers(workspace: Workspace, chapter: Chapter) -> bool:
    from stridewise.notebooks.reading import read_notebook
    from stridewise.notebooks.rebuild import answers_in

    if workspace.script(chapter.name).exists():
        return True
    path = workspace.notebook(chapter.name)
    try:
        is_changed = path.read_bytes() != chapter.release.read_bytes()
        return is_changed and bool(answers_in(read_notebook(chapter.release), read_notebook(path)))
    except (OSError, StridewiseError):
        return False  # `progress` says what is wrong with it.
