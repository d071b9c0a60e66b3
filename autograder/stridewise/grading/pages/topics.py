"""What to teach again: the students who went wrong or gave up, by what they should reread."""

from dataclasses import dataclass, field

from stridewise.grading.pages.outcomes import Outcome


@dataclass
class WeakTopic:
    """A section of a chapter, or else a question that names none, such as a written one."""

    name: str
    questions: list[str] = field(default_factory=list)
    # A student may be in both, for different questions.
    wrong: set[str] = field(default_factory=set)
    blank: set[str] = field(default_factory=set)

    @property
    def students(self) -> int:
        return len(self.wrong | self.blank)


class WeakTopics:
    def __init__(self) -> None:
        self._topics: dict[str | tuple[str, str], WeakTopic] = {}

    def add(self, student: str, notebook: str, outcome: Outcome) -> None:
        # A blank need not wait for its mark.
        if outcome.state == "right" or (outcome.state == "pending" and not outcome.is_blank):
            return
        title, heading = outcome.question.title, outcome.question.heading
        sections = [each.section for each in outcome.faults or outcome.findings if each.section]
        for section in sections or [""]:
            named = WeakTopic(section or heading or title)
            topic = self._topics.setdefault(section or (notebook, title), named)
            topic.questions += [title] if title not in topic.questions else []
            (topic.blank if outcome.is_blank else topic.wrong).add(student)

    def ranked(self) -> list[WeakTopic]:
        return sorted(self._topics.values(), key=lambda each: (-each.students, -len(each.wrong)))
