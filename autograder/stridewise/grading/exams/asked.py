"""A variant of a question as it was handed out, for the pages that show it again."""

from typing import NamedTuple

from stridewise.course.exam import Exam
from stridewise.explain.picture.panel import Panel
from stridewise.explain.picture.picture import Picture


class Asked(NamedTuple):
    variant: int
    statement: str
    panels: list[Panel]

    @classmethod
    def of(cls, exam: Exam, question: str, variant: int) -> "Asked":
        given = exam.handed_out(question, variant)
        return cls(variant, given["statement"], list(map(Panel.from_data, given["panels"])))

    @property
    def markdown(self) -> str:
        """With the picture as text, where drawing hundreds would take too long."""
        picture = f"\n\n```text\n{Picture(self.panels).text}\n```" if self.panels else ""
        return self.statement + picture
