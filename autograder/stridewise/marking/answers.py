"""The answers to an assignment as a marker needs them: each with its question and its marks."""

import functools
import hashlib
import json
from dataclasses import dataclass

from nbformat import NotebookNode
from nbgrader import api

from stridewise.course.outline import Outline, Question
from stridewise.grading.course import Course
from stridewise.grading.exams.asked import Asked
from stridewise.grading.gradebook.entries import Entry, MarkPart, MarkPlace, read_entries
from stridewise.grading.gradebook.marks import answers_of, stored_answers
from stridewise.grading.gradebook.provenance import read_autograded
from stridewise.grading.gradebook.scored_cells import CellKey
from stridewise.grading.gradebook.standing import Mark, Standing
from stridewise.grading.gradebook.standings import Standings
from stridewise.grading.pages.statements import Given, statements
from stridewise.notebooks import cells


def digest_text(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class StudentAnswer:
    """What one scored cell of one student is about."""

    standing: Standing
    key: CellKey
    question: Question
    # The text that the gradebook ties a mark to. None if it is not known.
    text: str | None
    # The answer cells as they were graded, and the cells that the student added below them.
    cells: list[NotebookNode]
    added: list[NotebookNode]
    # In an exam.
    variant: int | None

    @property
    def mark(self) -> Mark:
        return self.standing.marks[self.key]

    @property
    def awaits_marking(self) -> bool:
        return self.mark.is_pending or self.key in self.standing.doubtful

    @property
    def version(self) -> str:
        """Changes with anything of the student's that a marker is shown."""
        added = [(cell.source, cell.get("attachments")) for cell in self.added]
        return digest_text(self.text, added, self.variant)

    @property
    def takes_comment(self) -> bool:
        return self.question.is_marked_by_hand or bool(self.question.answers)

    def place(self, part: MarkPart) -> MarkPlace:
        """nbgrader keeps the comment on a test with the answer above it."""
        notebook, cell = self.key
        if part == "comment" and not self.question.is_marked_by_hand and self.question.answers:
            cell = self.question.answers[-1]
        return MarkPlace(self.standing.holder, (notebook, cell), part)


class AnswerBook:
    """One assignment's answers. Use it while the gradebook is open."""

    def __init__(self, course: Course, gradebook: api.Gradebook, assignment: str) -> None:
        self.standings, self._gradebook = Standings(course, gradebook, assignment), gradebook
        self.entries = read_entries(gradebook.db.connection(), assignment)
        self._given: dict[str, Outline] = {}
        self._statements: dict[str, dict[str, list[Given]]] = {}
        for step in ("source", "release"):
            folder = course.folder(step, assignment)
            for name, notebook in read_autograded(folder, self.standings.notebooks).items():
                self._given[name] = Outline(notebook.cells)
                self._statements[name] = statements(self._given[name], folder)
        self._questions = {
            (name, cell): question
            for name, outline in self._given.items()
            for question in outline.questions
            for cell in question.graded
        }
        self.statement = functools.cache(self._statement)

    def answers(self, standing: Standing) -> dict[CellKey, StudentAnswer]:
        """In the order of the notebooks. There are none without a current score."""
        if not standing.has_score:
            return {}
        book, student = self.standings, standing.holder
        folder = book.course.folder("autograded", book.name, student)
        graded = read_autograded(folder, book.notebooks)
        stored = stored_answers(self._gradebook.db.connection(), book.name, student)
        # After a failure, both are an earlier attempt's.
        texts = {} if standing.is_overruled else stored or answers_of(graded)
        sitting = standing.record and standing.record.sitting
        found = {}
        for key in dict.fromkeys(k for k in (*self._questions, *book.cells) if k in standing.marks):
            notebook, cell = key
            by_hand = book.cells[key].is_marked_by_hand
            question = self._questions.get(key, Question("", [], [cell], 0, by_hand))
            own, added = self._cells_of(question, notebook, graded.get(notebook))
            variant = sitting.variants.get(question.title) if sitting else None
            text = texts.get(notebook, {}).get(cell)
            found[key] = StudentAnswer(standing, key, question, text, own, added, variant)
        return found

    def _cells_of(
        self, question: Question, name: str, graded: NotebookNode | None
    ) -> tuple[list[NotebookNode], list[NotebookNode]]:
        if graded is None or name not in self._given:
            return [], []
        if not question.answers:
            return [cell for cell in graded.cells if not cells.is_locked(cell)], []
        # A cell of the instructor's need not have a grade id.
        given = {cell["source"] for cell in self._given[name].cells if not cells.grade_id(cell)}
        own, added, is_within = [], [], False
        for cell in graded.cells:
            if cells.grade_id(cell) or cell.source in given:
                is_within = cells.grade_id(cell) in (*question.answers, *question.graded)
                own += [cell] if is_within and cells.is_answer(cell) else []
            elif is_within and cell.source.strip():
                added.append(cell)
        return own, added

    def _statement(self, key: CellKey, variant: int | None) -> str:
        question, exam = self._questions.get(key), self.standings.exam
        if question is None:
            return ""
        if exam and variant:
            return Asked.of(exam, question.title, variant).markdown
        return "\n\n".join(each.text for each in self._statements[key[0]][question.title])

    def giver(self, answer: StudentAnswer, part: MarkPart) -> Entry | None:
        """The entry that the score or the comment comes from, if it comes from a sheet."""
        place = answer.place(part)
        # A group's marks move with its submission when another member comes to hold it.
        team, given_for = self.standings.team_of(place.student), digest_text(answer.text)
        entries = (e for each in team for e in self.entries.get(place._replace(student=each), ()))
        theirs = sorted((e for e in entries if e.answer == given_for), key=lambda e: e.time)
        is_in_force = theirs and theirs[-1].value == place.value_in(answer.standing)
        return theirs[-1] if is_in_force and theirs[-1].value is not None else None
