"""`stridewise waive`: an exercise's points for everybody."""

from nbgrader import api
from sqlalchemy import delete, insert, update

from stridewise.errors import StridewiseError
from stridewise.grading.course import Course, find_assignment
from stridewise.grading.gradebook import marks, tables
from stridewise.grading.gradebook.reading import read_students
from stridewise.grading.gradebook.scored_cells import CellKey, cell_named, scored_cells


def waive(course: Course, assignment: str, exercise: str, *, undo: bool = False) -> list[str]:
    """Give everybody who has a score the exercise's points. Returns what to tell the instructor."""
    with course.lock(), course.gradebook() as gradebook:
        scored = scored_cells(find_assignment(gradebook, assignment))
        key = cell_named(scored, exercise, assignment)
        backup = course.back_up_gradebook()
        cell, row = scored[key], {"assignment": assignment, "notebook": key[0], "cell": key[1]}
        tables.METADATA.create_all(gradebook.engine)
        db = gradebook.db.connection()
        was_waived = db.execute(delete(tables.WAIVERS).filter_by(**row)).rowcount
        if undo and not was_waived:
            raise StridewiseError(f"{cell.title} is not waived, so there is nothing to undo.")
        if undo:
            _put_scores_back(gradebook, assignment, key, cell.row_id)
        else:
            db.execute(insert(tables.WAIVERS), row)
            grades = update(tables.GRADES).filter_by(cell_id=cell.row_id)
            db.execute(grades.values(auto_score=cell.points, needs_manual_grade=False))
        gradebook.db.commit()
    if undo:
        return [f"{cell.title} counts again.", backup]
    return [f"Everybody who has a score gets {cell.points:g} for {cell.title}.", backup]


def _put_scores_back(gradebook: api.Gradebook, assignment: str, key: CellKey, row_id: str) -> None:
    db, found = gradebook.db.connection(), find_assignment(gradebook, assignment)
    students = read_students(db, found, brief=True)
    rows = tables.per_cell(tables.GRADES, found.id, "id", "manual_score")
    for student, _, grade, by_hand in db.execute(
        rows.where(tables.GRADES.c.cell_id == row_id)
    ).all():
        answers = marks.stored_answers(db, assignment, student) or {}
        finding, is_blank = (
            students[student].finding(key),
            answers.get(key[0], {}).get(key[1]) == "",
        )
        score = finding.score if finding else 0 if is_blank else None
        values = {"auto_score": score, "needs_manual_grade": score is None and by_hand is None}
        db.execute(update(tables.GRADES).filter_by(id=grade), values)
