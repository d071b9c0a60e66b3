"""Filing each attempt under whoever holds the work of its sender: the sender, or a teammate."""

import shutil
from collections import defaultdict
from dataclasses import dataclass, field

from stridewise.grading.course import Course
from stridewise.grading.gradebook.groups import hand_over
from stridewise.grading.submissions.receipts import Receipt, Receipts
from stridewise.lms.downloads.attempt import Attempt
from stridewise.lms.downloads.placing import Placement

# Before a group's name, where a student's id could stand. No id has a colon.
GROUP = "group:"


def _rank(entry: Receipt) -> tuple[bool, float, str]:
    return entry.has_notebook, entry.order or 0, entry.timestamp or ""


@dataclass
class Filing:
    """A party is a group, or a student who is in none. Each has at most one folder."""

    course: Course
    assignment: str
    receipts: Receipts
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    # The students whose folders were taken away, with the party that each went to.
    _withdrawn: dict[str, str] = field(default_factory=dict)
    _holders: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._members = defaultdict(list)
        for student, receipt in sorted(self.receipts.students.items()):
            if receipt.group:
                self._members[GROUP + receipt.group].append(student)

    def party_of(self, sender: str) -> str:
        receipt = self.receipts.students.get(sender)
        return GROUP + receipt.group if receipt and receipt.group else sender

    def members(self, party: str) -> list[str]:
        return self._members.get(party, [party])

    def placement(self, student: str) -> Placement:
        entry = self.receipts.students.setdefault(student, Receipt())
        return Placement(self.course, self.assignment, student, entry)

    def take_strays(self, stand_ins: dict[str, str]) -> dict[str, list[Attempt]]:
        """By party, the attempts that lay with somebody who is no longer of the sender's party.

        `stand_ins` are groups that an earlier run took for students.
        """
        strays = defaultdict(list)
        for student, receipt in list(self.receipts.students.items()):
            sender = stand_ins.get(student) or receipt.sender or student
            party, placement = self.party_of(sender), self.placement(student)
            is_dissolved = party.startswith(GROUP) and party not in self._members
            if party != self.party_of(student) and not is_dissolved:
                if placement.submitted.is_dir():
                    strays[party].append(placement.in_place(sender))
                self._withdraw(student, party)
        return strays

    def choose_holder(self, party: str, attempts: list[Attempt]) -> str:
        """Work that is in place stays under its holder, and so do its marks."""
        members = self.members(party)
        placed = [each for each in map(self.placement, members) if each.submitted.is_dir()]
        if placed:
            *others, best = sorted(placed, key=lambda each: _rank(each.entry))
            for other in others:
                self._withdraw(other.student, party)
            holder = best.student
        else:
            senders = (a.sender for a in sorted(attempts, key=lambda a: -a.recency))
            holder = next((sender for sender in senders if sender in members), members[0])
        self._holders[party] = holder
        return holder

    def _withdraw(self, student: str, party: str) -> None:
        placement, old = self.placement(student), self.receipts.students[student]
        if place := placement.withdraw():
            self.notes[party].append(f"What was filed under {student} is kept in {place}.")
            self._withdrawn[student] = party
        if old.sender.startswith(GROUP):
            old.origins = {}  # They are the group's files.
        self.receipts.students[student] = old.without_attempt()

    def has_work(self, party: str) -> bool:
        placements = map(self.placement, self.members(party))
        return any(each.submitted.is_dir() or each.entry.refused for each in placements)

    @property
    def groups(self) -> list[str]:
        return list(self._members)

    def finish(self) -> list[str]:
        """Tell each member whose submission is theirs. Returns warnings."""
        for student, receipt in self.receipts.students.items():
            holder = self._holders.get(self.party_of(student), student)
            before, receipt.holder = receipt.holder, "" if holder == student else holder
            if before != receipt.holder or student in self._withdrawn:
                # The page is about other work now.
                pages = self.course.folder("feedback", self.assignment, student)
                shutil.rmtree(pages, ignore_errors=True)
        idle = [party.removeprefix(GROUP) for party in self._members if party not in self._holders]
        warnings = [f"Groups that handed nothing in: {', '.join(sorted(idle))}."] * bool(idle)
        if not self._withdrawn:
            return warnings
        heirs = {old: self._holders.get(party, old) for old, party in self._withdrawn.items()}
        backup = self.course.back_up_gradebook()
        with self.course.gradebook() as gradebook:
            hand_over(gradebook, self.assignment, heirs)
        return [*warnings, f"Work has moved. A mark follows its answer when you grade. {backup}"]
