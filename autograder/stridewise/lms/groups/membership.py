"""From a list of groups to students of the gradebook."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from nbgrader.api import Gradebook

from stridewise.errors import StridewiseError
from stridewise.lms.groups.listing import GroupList, label
from stridewise.lms.people import Person, candidates, split_name, words
from stridewise.lms.roster import enrol, matchable


def group_finder(groups: Iterable[str]) -> Callable[[Person], str | None]:
    """Tells which group a download means, where it gives a group's name in place of a person's."""
    by_letters = defaultdict(set)
    for group in groups:
        for spelling in (group, " ".join(split_name(group))):
            by_letters["".join(words(spelling))].add(group)

    def group_named(person: Person) -> str | None:
        # The member who handed it in may follow the group's name.
        for name in (person.name, *person.logins, person.name.rpartition(" - ")[0]):
            if name and len(found := by_letters["".join(words(name))]) == 1:
                return min(found)
        return None

    return group_named


def members_of(
    gradebook: Gradebook, listed: GroupList, submitters: Collection[str] | None
) -> tuple[dict[str, str], list[str]]:
    """Each member's group, by student id, and warnings. Adds those whom the gradebook lacks.

    `submitters` is None where the download names groups, which shows that the list fits it.
    """
    people = {str(number): person for number, (_, person) in enumerate(listed.places)}
    roster = {student.id: matchable(student) for student in gradebook.students}
    found = candidates(people, roster)
    for key, students in found.items():
        if len(students) > 1:
            raise StridewiseError(
                f"In {listed.file}, {label(people[key])} may be {' or '.join(sorted(students))}. "
                "Give the student's id there. Nothing was collected."
            )
    known = {key: students.pop() for key, students in found.items()}
    groups: dict[str, str] = {}
    for key, (group, person) in zip(people, listed.places, strict=True):
        who = known.get(key) or _identity(person)
        if groups.setdefault(who, group) != group:
            raise StridewiseError(
                f"In {listed.file}, {label(person)} is in two groups, {groups[who]!r} and "
                f"{group!r}. Keep one. If they are two people, give their ids. "
                "Nothing was collected."
            )
    if people and submitters is not None and set(submitters).isdisjoint(known.values()):
        raise StridewiseError(
            f"Nobody in {listed.file}, such as {label(people['0'])}, is known to have submitted. "
            "Check the file, or give --sheet too, for logins and addresses. Nothing was collected."
        )
    group_named = group_finder(groups.values())
    for student in gradebook.students:
        # Canvas puts a group's name where its member's would be.
        is_misnamed = not student.first_name and group_named(Person("", student.last_name or ""))
        if is_misnamed and student.id in groups:
            student.last_name = None
    ids = enrol(gradebook, people, known)[0]
    added = sorted({ids[key] for key in people} - roster.keys())
    warning = (
        f"New to the gradebook, from {listed.file}: {', '.join(added)}. "
        "If one is misspelt there, correct the file and collect again."
    )
    members = {ids[key]: group for key, (group, _) in zip(people, listed.places, strict=True)}
    return members, [warning] * bool(added)


def _identity(person: Person) -> str:
    """Of somebody who has no id yet. No id has a colon."""
    return ":" + (person.lms_id or min(person.logins, default=person.email or person.name)).lower()
