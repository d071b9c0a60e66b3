"""Who may open an exam: the students in the gradebook."""

from collections import Counter
from dataclasses import replace

from stridewise.authoring.build import build
from stridewise.authoring.project import Project
from stridewise.course.exam import Exam
from stridewise.course.seating import Roster, hide_roster, plain_id
from stridewise.errors import StridewiseError
from stridewise.files import write_atomically
from stridewise.grading.course import Course, student_ids
from stridewise.grading.seed import course_seed, derive
from stridewise.material import exam_file
from stridewise.notebooks.packed import pack


def gradebook_roster(course: Course, known: Roster | None = None) -> dict[str, list[str]] | None:
    """None if there are no students. Those who are `known` keep their ids, and so their seats."""
    with course.gradebook() as gradebook:
        students = student_ids(gradebook)
    roster = {student: list(others) for student, others in (known or {}).items()}
    taken = {plain_id(name): s for s, others in roster.items() for name in (s, *others)}
    for student in students:
        other = taken.setdefault(plain_id(student), student)
        if other in students and other != student:
            raise StridewiseError(
                f"An exam cannot tell the ids {other!r} and {student!r} apart. Remove one from "
                "the gradebook."
            )
        roster.setdefault(other, [])
    # An address or an LMS id that two students have is nobody's.
    uses = Counter(name for ids in students.values() for name in set(map(plain_id, ids[1:])))
    for student, (_, *others) in students.items():
        for name in others:
            if uses[plain_id(name)] == 1 and plain_id(name) not in taken:
                taken[plain_id(name)] = taken[plain_id(student)]
                roster[taken[plain_id(student)]].append(name)
    return roster or None


def packed_roster(salt: str, roster: Roster | None, seed: str) -> str:
    return pack(hide_roster(salt, roster, derive(seed, "padding"))) if roster else ""


def exam_named(course: Course, name: str) -> Exam:
    if exam := Exam.of(course.folder("source", name)):
        return exam
    raise StridewiseError(f"{name!r} is no exam of this course. Check the name.")


def extend_roster(course: Course, name: str) -> list[str]:
    """Admit those who have joined the gradebook, and return them. Nobody's questions change."""
    exam = exam_named(course, name)
    if exam.roster is None:
        raise StridewiseError(f"{name} was made without a roster, so it accepts every id already.")
    roster = gradebook_roster(course, exam.roster) or {}
    if roster != exam.roster:
        hidden = packed_roster(exam.salt, roster, derive(course_seed(course), f"exam/{name}"))
        extended = replace(exam, roster=roster, hidden_roster=hidden)
        write_atomically(exam_file(course.folder("source", name)), extended.to_json())
    list(build(Project.open(course.root), [name]))
    return [student for student, others in roster.items() if exam.roster.get(student) != others]
