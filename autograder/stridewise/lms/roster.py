"""Giving each person in a download one student id in nbgrader's gradebook."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import chain, count

from nbgrader.api import Gradebook, Student

from stridewise.lms.people import Person, are_namesakes, match_people, may_be_one, words

_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\[\]{},#%]')
_MAX_ID_LENGTH = 60


def person_of(student: Student) -> Person:
    lms_id = student.lms_user_id or ""
    return Person(
        first_name=student.first_name or "",
        last_name=student.last_name or "",
        lms_id=lms_id,
        logins=tuple(filter(None, (student.id, lms_id))),
        email=student.email or "",
    )


def matchable(student: Student) -> Person:
    """A roster of bare ids may be a list of the LMS's own."""
    person = person_of(student)
    return person if person.name or person.lms_id else replace(person, lms_id=student.id)


def enrol(
    gradebook: Gradebook, people: dict[str, Person], known: dict[str, str]
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The student id for each key of `people`, and notes by key. `known` keys keep their ids."""
    roster = {student.id: student for student in gradebook.students}
    pinned = set(known.values())
    free = {name: matchable(student) for name, student in roster.items() if name not in pinned}
    matches = match_people({k: p for k, p in people.items() if k not in known}, free)
    ids = known | {key: match.partner for key, match in matches.items()}
    taken = {name.casefold() for name in (*roster, *pinned)}
    notes = defaultdict(list)
    for key, person in people.items():
        if key not in ids:
            ids[key] = _new_id(key, person, taken)
            taken.add(ids[key].casefold())
            if namesakes := [name for name, other in free.items() if are_namesakes(person, other)]:
                notes[key].append(
                    f"Added as a new student: the name alone does not show whether this is "
                    f"{' or '.join(namesakes)}."
                )
        elif key in matches and matches[key].by_name and _new_id(key, person, set()) != ids[key]:
            notes[key].append(f"Matched to the roster by name alone ({person.name}).")
        if ids[key] not in roster:
            roster[ids[key]] = Student(id=ids[key])
            gradebook.db.add(roster[ids[key]])
        _fill_blanks(roster[ids[key]], person)
    gradebook.db.commit()
    return ids, notes


def enrol_absent(gradebook: Gradebook, people: dict[str, Person]) -> None:
    """Add those who handed nothing in, unless they may be in the gradebook already."""
    roster = {student.id: matchable(student) for student in gradebook.students}
    matched = match_people(people, roster)
    taken = {name.casefold() for name in roster}
    for key, person in people.items():
        if key in matched and not matched[key].by_name:
            _fill_blanks(gradebook.find_student(matched[key].partner), person)
        if key in matched or any(may_be_one(person, other) for other in roster.values()):
            continue
        student = Student(id=_new_id(key, person, taken))
        taken.add(student.id.casefold())
        _fill_blanks(student, person)
        gradebook.db.add(student)
    gradebook.db.commit()


def still_known(
    gradebook: Gradebook, people: dict[str, Person], earlier: dict[str, str]
) -> dict[str, str]:
    """Those of other assignments' keys that hold here. A group's may be a student's too."""
    names = {student.id: words(person_of(student).name) for student in gradebook.students}
    return {
        key: student
        for key, student in earlier.items()
        if student in names
        and (key not in people or set(names[student]) & set(words(people[key].name)))
    }


def forget_unused(gradebook: Gradebook, students: Collection[str]) -> None:
    for student in gradebook.students:
        if student.id in students and not student.submissions:
            gradebook.db.delete(student)
    gradebook.db.commit()


def forget_misread(gradebook: Gradebook, guessed: set[Person], right: set[Person]) -> list[str]:
    """Undo what a wrong guess at an encoding put into the roster. Returns the ids that it made.

    A student who has been graded keeps the id, and is not removed.
    """
    names = {person.name for person in guessed} - {person.name for person in right}
    wrong_ids, right_ids = ({_new_id("", p, set()) for p in each} for each in (guessed, right))
    made = []
    for student in gradebook.students:
        if person_of(student).name in names:
            student.first_name = student.last_name = None
        if student.id in wrong_ids and student.id not in right_ids:
            made.append(student.id)
            if not student.submissions:
                gradebook.db.delete(student)
    gradebook.db.commit()
    return made


def _new_id(key: str, person: Person, taken: set[str]) -> str:
    if person.logins:
        base = person.logins[0]
    elif person.name:
        base = "_".join([*words(person.name[:40]), person.lms_id]).strip("_")
    elif person.email or person.lms_id:
        base = person.email or person.lms_id
    else:
        base = f"participant_{key}" if key.isdecimal() else key
    base = _UNSAFE.sub("_", base)[:_MAX_ID_LENGTH].strip(". ").lstrip("-") or "student"
    first_choices = [base, f"{base}_{key}"] if key.isdecimal() else [base]
    choices = chain(first_choices, (f"{base}_{number}" for number in count(2)))
    return next(choice for choice in choices if choice.casefold() not in taken)


def _fill_blanks(student: Student, person: Person) -> None:
    """What the instructor entered stays. Canvas's run-together name yields to the real one."""
    run_together = "".join(words(f"{person.last_name} {person.first_name}"))
    if not student.first_name and "".join(words(student.last_name or "")) in ("", run_together):
        student.first_name, student.last_name = person.first_name or None, person.last_name or None
    student.email = student.email or person.email or None
    student.lms_user_id = student.lms_user_id or person.lms_id or None
