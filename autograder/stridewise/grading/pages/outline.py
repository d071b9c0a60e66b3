"""An assignment as students see it: exercises of answer cells and the cells that score them."""

from dataclasses import dataclass, field

from stridewise.grading.course import Course
from stridewise.grading.gradebook.results import Results
from stridewise.notebooks import cells
from stridewise.notebooks.reading import read_notebook


@dataclass
class Question:
    notebook: str
    # Grade ids. A written answer is in both.
    answers: list[str] = field(default_factory=list)
    graded: list[str] = field(default_factory=list)
    # The text of each test as it was released, so without its hidden part.
    visible_tests: dict[str, str] = field(default_factory=dict)
    is_marked_by_hand: bool = False

    @property
    def title(self) -> str:
        return ", ".join(self.answers or self.graded)


def load_outline(course: Course, results: Results) -> dict[str, list[Question]]:
    return {
        notebook: _questions(course, results.assignment, notebook, set(points))
        for notebook, points in results.notebooks.items()
    }


def _questions(course: Course, assignment: str, notebook: str, graded: set[str]) -> list[Question]:
    release, source = (
        course.folder(step, assignment) / f"{notebook}.ipynb" for step in ("release", "source")
    )
    path = next((path for path in (release, source) if path.is_file()), None)
    questions = [Question(notebook)]
    for cell in read_notebook(path).cells if path else ():
        name = cells.grade_id(cell)
        if not name or not (name in graded or cells.is_answer(cell)):
            continue
        last = questions[-1]
        if last.is_marked_by_hand or (last.graded and not cells.is_test(cell)):
            questions.append(last := Question(notebook))
        if cells.is_answer(cell):
            last.answers.append(name)
        if name in graded:
            last.graded.append(name)
            last.is_marked_by_hand = not cells.is_test(cell)
        if cells.is_test(cell) and path == release:
            last.visible_tests[name] = cell["source"]
    # The gradebook decides what counts, also where the notebook has changed since.
    unseen = graded - {name for question in questions for name in question.graded}
    questions += [Question(notebook, graded=[name]) for name in sorted(unseen)]
    return [question for question in questions if question.answers or question.graded]
