"""The facts that are in force for one assignment, arranged by whom they are about.

Nothing here reads a file or a clock.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from stridewise.gradebook.facts import (
    GROUP,
    Drop,
    Enrolment,
    Fact,
    Grouping,
    Merge,
    Person,
    Removal,
    Sighting,
    StudentFact,
    Undo,
    Waiver,
)

Kind = TypeVar("Kind", bound=Fact)


def words(text: str) -> list[str]:
    """Return the words of `text` without case, accents or punctuation.

    The vowel signs of other scripts are kept.
    """
    plain = re.sub("[\u0300-\u036f'’]", "", unicodedata.normalize("NFKD", text).casefold())
    kept = (char if unicodedata.category(char)[0] in "LMN" else " " for char in plain)
    return unicodedata.normalize("NFC", "".join(kept)).split()


def of_kind(facts: Iterable[Fact], kind: type[Kind]) -> list[Kind]:
    return [fact for fact in facts if isinstance(fact, kind)]


class Roster:
    """Who is on the course, with every id, login, address and name that they have had."""

    def __init__(self) -> None:
        # Each student's present details. Dropped students are included.
        self.people: dict[str, Person] = {}
        self.dropped: set[str] = set()
        # The ids for which `collect` has found a person in a download or in a sheet.
        self.collected: set[str] = set()
        # All details that any source has given, by student. The key "" holds the sightings.
        self.seen: dict[str, list[Person]] = defaultdict(list)
        # By assignment and LMS, the student behind each of the download's keys.
        self.keys: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        self._merged_into: dict[str, str] = {}
        self._former_ids: dict[str, list[str]] = {}

    def resolve(self, student: str) -> str:
        """Return the id that the student has now, after any merges."""
        return self._merged_into.get(student, student)

    def ids_of(self, student: str) -> list[str]:
        """Return the student's id, followed by the ids that were merged into it."""
        return [student, *self._former_ids.get(student, ())]

    def person(self, student: str) -> Person:
        """Return the student's details. The logins start with the student's ids."""
        person = self.people.get(student, Person())
        logins = filter(None, (*self.ids_of(student), person.lms_id, *person.logins))
        return replace(person, logins=tuple(dict.fromkeys(logins)))

    def exam_ids(self, student: str) -> list[str]:
        """Return the ids that the student may type into an exam, such as the student number."""
        person, own = self.person(student), self.ids_of(student)
        others = filter(None, (*person.logins, person.email))
        return list(dict.fromkeys([*own, *(name for name in others if name not in self.people)]))

    def owners(self, assignment: str, system: str) -> dict[str, str]:
        """Return the student behind each key that an LMS has used for this assignment."""
        keys = self.keys.get((assignment, system), {})
        return {key: self.resolve(student) for key, student in keys.items()}

    def apply(self, fact: Fact) -> None:
        match fact:
            case Enrolment():
                student = self.resolve(fact.student)
                known = self.people.get(student, Person())
                if fact.replaces:
                    # If the instructor corrects the LMS id, the logins were somebody else's too.
                    is_same = known.lms_id in ("", fact.person.lms_id)
                    logins = known.logins if is_same else ()
                    self.people[student] = replace(fact.person, logins=logins)
                else:
                    self.people[student] = filled(known, fact.person)
                self.seen[student].append(fact.person)
                if fact.system:
                    self.collected.add(student)
                if fact.key:
                    self.keys[fact.assignment, fact.system][fact.key] = student
                    self.seen[student].append(Person(logins=(fact.key,)))
            case Sighting():
                self.seen[""].append(fact.person)
            case Drop(is_dropped=True):
                self.dropped.add(self.resolve(fact.student))
            case Drop():
                self.dropped.discard(self.resolve(fact.student))
            case Merge():
                self._merge(self.resolve(fact.keep), self.resolve(fact.other))
            case Removal():
                self.people.pop(fact.student, None)
                for keys in self.keys.values() if fact.was_mistake else ():
                    for key in [key for key, owner in keys.items() if owner == fact.student]:
                        del keys[key]

    def _merge(self, keep: str, other: str) -> None:
        former = self.ids_of(other)
        self._merged_into |= dict.fromkeys(former, keep)
        self._former_ids[keep] = [*self.ids_of(keep)[1:], *former]
        details = self.people.pop(other, Person())
        self.people[keep] = filled(self.people.get(keep, Person()), details)
        self.seen[keep] += self.seen.pop(other, [])
        self.dropped.discard(other)


def filled(known: Person, new: Person) -> Person:
    """Fill the blanks of `known`. A name that an LMS ran together gives way to the real name."""
    named = known
    if not known.first_name and new.name:
        run_together = "".join(words(f"{new.last_name} {new.first_name}"))
        if "".join(words(known.last_name)) in ("", run_together):
            named = new
    return Person(
        named.first_name,
        named.last_name,
        known.lms_id or new.lms_id,
        tuple(dict.fromkeys((*known.logins, *new.logins))),
        known.email or new.email,
    )


class Ledger:
    """The facts of the course and of one assignment. Those that were taken back are left out."""

    def __init__(self, facts: Iterable[Fact] = ()) -> None:
        # This list also has the facts that were taken back.
        self.facts = list(facts)
        self._arrange()

    def _arrange(self) -> None:
        self.undone = {fact.undone for fact in of_kind(self.facts, Undo)}
        self.roster = Roster()
        self.waived: set[str] = set()
        self._by_kind: dict[type, list[Fact]] = defaultdict(list)
        self._by_student: dict[str, list[StudentFact]] = defaultdict(list)
        self._set_groups()
        for fact in self.facts:
            if fact.download not in self.undone and fact.number not in self.undone:
                self._apply(fact)

    def add(self, fact: Fact) -> None:
        self.facts.append(fact)
        if isinstance(fact, Undo):
            self._arrange()
        else:
            self._apply(fact)

    def _apply(self, fact: Fact) -> None:
        self._by_kind[type(fact)].append(fact)
        if isinstance(fact, StudentFact):
            for student in fact.students:
                self._by_student[student].append(fact)
            return
        self.roster.apply(fact)
        match fact:
            case Waiver(is_waived=True):
                self.waived.add(fact.cell)
            case Waiver():
                self.waived.discard(fact.cell)
            case Removal(was_mistake=True):
                self._by_student.pop(fact.student, None)
            case Grouping() | Merge():
                self._set_groups()

    def _set_groups(self) -> None:
        # Each student's group now, and each group's members at the last time that it existed.
        self.groups: dict[str, str] = {}
        self._members: dict[str, list[str]] = {}
        for grouping in self.all(Grouping):
            listed, resolve = grouping.groups.items(), self.roster.resolve
            # If two merged ids were in different groups, the group of the id that was kept counts.
            self.groups = {resolve(s): group for s, group in listed}
            self.groups |= {s: group for s, group in listed if s == resolve(s)}
            # A merge can take away a group's only member. That student stays its last member.
            self._members |= {group: [resolve(s)] for s, group in listed}
            self._members |= {group: [] for group in self.groups.values()}
            for student, group in sorted(self.groups.items()):
                self._members[group].append(student)
        # Work in the name of a group that no longer exists stays with its last members.
        self._group_names: dict[str, list[str]] = defaultdict(list)
        for group, members in self._members.items():
            for student in members:
                self._group_names[student].append(GROUP + group)

    def all(self, kind: type[Kind]) -> list[Kind]:
        return of_kind(self._by_kind.get(kind, ()), kind)

    def latest(self, kind: type[Kind]) -> Kind | None:
        return next(iter(of_kind(self._by_kind.get(kind, [])[-1:], kind)), None)

    @property
    def students(self) -> list[str]:
        """Everybody who is on the roster or is named in a fact, dropped students included."""
        named = (student for student in self._by_student if not student.startswith(GROUP))
        return sorted({*self.roster.people, *self.groups, *map(self.roster.resolve, named)})

    def team_of(self, sender: str) -> list[str]:
        """Return all who share the work of a student or of a group, dropped members included."""
        if sender.startswith(GROUP):
            return self._members.get(sender.removeprefix(GROUP), [])
        student = self.roster.resolve(sender)
        return self._members[self.groups[student]] if student in self.groups else [student]

    def about(self, students: Iterable[str]) -> list[StudentFact]:
        """Return the facts about any of these students or their groups, the oldest first."""
        found = {
            fact.number: fact
            for student in students
            for name in (*self.roster.ids_of(student), *self._group_names.get(student, ()))
            for fact in self._by_student.get(name, ())
        }
        return [found[number] for number in sorted(found)]
