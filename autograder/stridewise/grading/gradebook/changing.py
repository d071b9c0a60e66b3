"""Changes to an assignment that has grades: cells added, removed or reweighted."""

import json
from collections.abc import Callable, Mapping

from nbformat import NotebookNode
from nbgrader import api
from sqlalchemy import delete, insert, select

from stridewise.grading.course import find_assignment
from stridewise.grading.gradebook import marks, tables
from stridewise.grading.gradebook.reading import read_students
from stridewise.grading.gradebook.scored_cells import CellKey
from stridewise.notebooks import cells

# nbgrader has a table for each role that a cell can have.
_ROLES: dict[str, Callable[[NotebookNode], bool]] = {
    "grade": cells.is_graded,
    "solution": cells.is_answer,
    "task": cells.is_task,
    "source": lambda cell: cells.is_locked(cell) or cells.is_answer(cell) or cells.is_task(cell),
}


def cell_changes(found: api.Assignment, templates: Mapping[str, NotebookNode]) -> list[str]:
    """How the source's cells differ from the gradebook's, in words."""
    wanted = {
        (name, cells.grade_id(cell), role): cells.points(cell) if role in ("grade", "task") else 0
        for name, template in templates.items()
        for cell in template.cells
        for role, has_role in _ROLES.items()
        if has_role(cell)
    }
    stored = {
        (notebook.name, cell.name, role): getattr(cell, "max_score", 0)
        for notebook in found.notebooks
        for role in _ROLES
        for cell in getattr(notebook, f"{role}_cells")
    }
    names = {notebook.name for notebook in found.notebooks}
    changes = [f"added {name}.ipynb" for name in templates.keys() - names]
    changes += [f"removed {name}.ipynb" for name in names - templates.keys()]
    changes += [f"added {key[1]}" for key in wanted if key not in stored]
    changes += [f"removed {key[1]}" for key in stored if key not in wanted]
    changes += [
        f"{key[1]} is worth {wanted[key]:g}, not {points:g}"
        for key, points in stored.items()
        if wanted.get(key, points) != points
    ]
    return list(dict.fromkeys(changes))


def follow_source(
    gradebook: api.Gradebook, name: str, templates: Mapping[str, NotebookNode]
) -> None:
    """Give the gradebook the source's cells, which nbgrader refuses to do once there are grades."""
    tables.METADATA.create_all(gradebook.engine)
    _remove_cells(gradebook, find_assignment(gradebook, name), templates)
    for notebook, template in templates.items():
        kernel = json.dumps(template.metadata.get("kernelspec", {}))
        gradebook.update_or_create_notebook(notebook, name, kernelspec=kernel)
        for cell in template.cells:
            scored = {"cell_type": cell.cell_type, "max_score": cells.points(cell)}
            text = {
                "cell_type": cell.cell_type,
                "source": cell.source,
                "locked": cells.is_locked(cell),
            }
            text["checksum"] = cell.metadata.get("nbgrader", {}).get("checksum")
            for role, values in {
                "grade": scored,
                "task": scored,
                "solution": {},
                "source": text,
            }.items():
                if _ROLES[role](cell):
                    save = getattr(gradebook, f"update_or_create_{role}_cell")
                    save(cells.grade_id(cell), notebook, name, **values)
    _add_blank_rows(gradebook, find_assignment(gradebook, name))


def _remove_cells(
    gradebook: api.Gradebook, found: api.Assignment, templates: Mapping[str, NotebookNode]
) -> None:
    """In one transaction with the setting aside of their marks."""
    db = gradebook.db.connection()
    gone: dict[api.BaseCell, CellKey] = {}
    for notebook in found.notebooks:
        kept = templates[notebook.name].cells if notebook.name in templates else []
        for role, has_role in _ROLES.items():
            names = {cells.grade_id(cell) for cell in kept if has_role(cell)}
            stored = getattr(notebook, f"{role}_cells")
            gone |= {cell: (notebook.name, cell.name) for cell in stored if cell.name not in names}
    for student, standing in read_students(db, found, brief=True).items():
        for key, mark in marks.hand_marks(standing).items():
            if key in gone.values():
                answers = marks.stored_answers(db, found.name, student) or {}
                marks.set_aside(db, found.name, student, mark, answers.get(key[0], {}).get(key[1]))
    for cell in gone:
        for table in (tables.GRADES, tables.COMMENTS):
            db.execute(delete(table).filter_by(cell_id=cell.id))
        gradebook.db.delete(cell)
    for notebook in found.notebooks:
        if notebook.name not in templates:
            db.execute(delete(tables.NOTEBOOKS).filter_by(notebook_id=notebook.id))
            gradebook.db.delete(notebook)
    gradebook.db.commit()


def _add_blank_rows(gradebook: api.Gradebook, found: api.Assignment) -> None:
    """Formgrader and `nbgrader autograde` expect a row for every cell of every submission."""
    db = gradebook.db.connection()
    submissions = db.scalars(
        select(tables.SUBMISSIONS.c.id).filter_by(assignment_id=found.id)
    ).all()
    for notebook in found.notebooks:
        theirs = select(tables.NOTEBOOKS.c.assignment_id, tables.NOTEBOOKS.c.id)
        owners = dict(db.execute(theirs.filter_by(notebook_id=notebook.id)).all())
        for submission in set(submissions) - owners.keys():
            owners[submission] = api.new_uuid()
            row = {
                "id": owners[submission],
                "assignment_id": submission,
                "notebook_id": notebook.id,
            }
            db.execute(insert(tables.NOTEBOOKS), row)
        roles = (tables.GRADES, notebook.grade_cells), (tables.COMMENTS, notebook.solution_cells)
        for table, own in roles:
            for cell in (*own, *notebook.task_cells):
                present = set(db.scalars(select(table.c.notebook_id).filter_by(cell_id=cell.id)))
                if missing := set(owners.values()) - present:
                    db.execute(
                        insert(table), [{"cell_id": cell.id, "notebook_id": n} for n in missing]
                    )
    gradebook.db.commit()
