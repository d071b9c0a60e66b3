"""The writing half of `collect`: people into the roster, and attempts into `submitted/`."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import tzinfo

from nbgrader.api import Gradebook

from stridewise.errors import StridewiseError
from stridewise.grading.course import Course
from stridewise.grading.submissions.receipts import Receipt, Receipts
from stridewise.lms.downloads.archive import Refused
from stridewise.lms.downloads.attempt import Attempt, read_attempt
from stridewise.lms.downloads.placing import Change
from stridewise.lms.downloads.uploads import CourseNames, Upload
from stridewise.lms.groups.filing import GROUP, Filing
from stridewise.lms.groups.listing import GroupList
from stridewise.lms.groups.membership import group_finder, members_of
from stridewise.lms.people import match_people
from stridewise.lms.roster import enrol, enrol_absent, forget_unused, person_of, still_known
from stridewise.lms.sheets.seating import absent
from stridewise.lms.sheets.tables import GradeSheet
from stridewise.lms.systems import brightspace, canvas, moodle


@dataclass(frozen=True)
class Collected:
    """A group's attempts are counted under the member who holds its submission."""

    student: str
    outcome: Change
    timestamp: str | None
    late: bool
    attempts: int
    notes: list[str]
    group: str = ""


@dataclass(frozen=True)
class Unplaced:
    file: str
    reason: str


@dataclass
class Collection:
    """`ignored` is clutter, such as `__MACOSX`, and an exchange's other assignments."""

    system: str
    students: list[Collected] = field(default_factory=list)
    unplaced: list[Unplaced] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Intake:
    def __init__(
        self, course: Course, expected: CourseNames, receipts: Receipts, collection: Collection
    ) -> None:
        self._course, self._expected, self._receipts = course, expected, receipts
        self._collection, self._system = collection, collection.system
        # By the download's key: a student's id, or a group's name.
        self._senders: dict[str, str] = {}
        self._notes: dict[str, list[str]] = defaultdict(list)
        # The groups that an earlier run took for students, by the id that it made.
        self._stand_ins: dict[str, str] = {}

    def enrol(
        self, uploads: list[Upload], sheet: GradeSheet | None, listed: GroupList | None
    ) -> None:
        people = {upload.key: upload.person for upload in uploads if not upload.team}
        teams = {upload.key: GROUP + upload.team for upload in uploads if upload.team}
        known = self._receipts.owners(self._system)
        with self._course.gradebook() as gradebook:
            lasting = still_known(gradebook, people, self._keys_of_other_assignments())
            ids, notes = enrol(gradebook, people, lasting | known)
            for key in people:
                self._entry(ids[key]).keys[self._system] = key
                self._notes[ids[key]] += notes[key]
            self._senders = {key: ids[key] for key in people} | teams
            if sheet:
                enrol_absent(gradebook, absent(sheet, uploads))
            # Saved before any file moves, so that a rerun after a crash gives out the same ids.
            self._receipts.save()
            if listed:
                self._regroup(gradebook, listed, has_teams=bool(teams))
            if sheet and self._system == moodle.NAME and not teams:
                self._seat_members(gradebook, sheet)
        for key, student in known.items():
            if key in teams and not self._entry(student).group:
                self._stand_ins[student] = teams[key]

    def _entry(self, student: str) -> Receipt:
        return self._receipts.students.setdefault(student, Receipt())

    def _keys_of_other_assignments(self) -> dict[str, str]:
        """Brightspace's number for a student lasts, but no sheet or roster has it."""
        others = self._expected.other_assignments if self._system == brightspace.NAME else ()
        opened = (Receipts.open(self._course, name) for name in sorted(others))
        return {
            key: student for each in opened for key, student in each.owners(self._system).items()
        }

    def _regroup(self, gradebook: Gradebook, listed: GroupList, *, has_teams: bool) -> None:
        if not (listed.places or any(each.group for each in self._receipts.students.values())):
            raise StridewiseError(f"{listed.file} puts nobody in a group. Nothing was collected.")
        submitters = {*self._senders.values(), *self._course.submitters(self._expected.assignment)}
        members, warnings = members_of(gradebook, listed, None if has_teams else submitters)
        self._collection.warnings += listed.warnings + warnings
        for student in {*members, *self._receipts.students}:
            self._entry(student).group = members.get(student, "")

    def _seat_members(self, gradebook: Gradebook, sheet: GradeSheet) -> None:
        """Moodle takes feedback for those who uploaded nothing, given their participant ids."""
        entries, taken = self._receipts.students, self._receipts.owners(moodle.NAME)
        keyless = {s for s, e in entries.items() if e.group and moodle.NAME not in e.keys}
        people = {each.id: person_of(each) for each in gradebook.students if each.id in keyless}
        free = {seat.key: seat.person for seat in sheet.seats if seat.key not in taken}
        for student, match in match_people(people, free).items():
            entries[student].keys[moodle.NAME] = match.partner

    def file_away(self, uploads: list[Upload], zone: tzinfo) -> None:
        filing = Filing(self._course, self._expected.assignment, self._receipts)
        by_party: dict[str, list[Upload]] = defaultdict(list)
        for upload in uploads:
            by_party[filing.party_of(self._senders[upload.key])].append(upload)
        try:
            strays = filing.take_strays(self._stand_ins)
            for party in sorted({*by_party, *strays, *filter(filing.has_work, filing.groups)}):
                self._file_party(filing, party, by_party[party], strays[party], zone)
        except UnicodeEncodeError:
            raise StridewiseError(
                "This locale cannot write the names in the download. "
                "Set PYTHONUTF8=1 and collect again."
            ) from None
        finally:
            # Also after an interruption, so that no score outlasts a folder that has moved.
            try:
                self._collection.warnings += filing.finish()
            finally:
                self._receipts.save()
        self._collection.students.sort(key=lambda each: each.student)
        self._forget_stand_ins()

    def _file_party(
        self, filing: Filing, party: str, uploads: list[Upload], strays: list[Attempt], zone: tzinfo
    ) -> None:
        attempts, refused = self._read_attempts(uploads, zone)
        digests = {attempt.digest for attempt in attempts} if strays else set()
        attempts += [stray for stray in strays if stray.digest not in digests]
        placement = filing.placement(filing.choose_holder(party, attempts))
        holder, entry = placement.student, placement.entry
        for upload, cause in refused:
            reason = (
                f"this attempt of {holder} is refused: {cause}. Copy the work into "
                f"{placement.submitted} by hand"
            )
            self._collection.unplaced.append(Unplaced(str(upload.member.path), reason))
        self._remember_origins(uploads, holder)
        outcome: Change = "unchanged"
        remarks: list[str] = []
        if attempts:
            outcome, remarks = placement.receive(self._system, attempts)
        elif refused:
            placement.refuse()
            return
        elif not filing.notes[party]:
            return
        if filing.groups and not entry.group:
            remarks.append("In no group, and so graded alone.")
        for student in filing.members(party):
            if student == holder:
                count, notes = len(attempts), filing.notes[party] + remarks
            else:
                count, notes = 0, [f"In {entry.group}, whose work is filed under {holder}."]
            facts = outcome, entry.timestamp, entry.late, count, self._notes[student] + notes
            self._collection.students.append(Collected(student, *facts, entry.group))

    def _read_attempts(
        self, uploads: list[Upload], zone: tzinfo
    ) -> tuple[list[Attempt], list[tuple[Upload, Refused]]]:
        together = defaultdict(list)
        for upload in uploads:
            together[upload.key, upload.attempt].append(upload)
        attempts, refused = [], []
        for (key, _), files in together.items():
            try:
                attempts.append(read_attempt(files, self._expected.notebooks, zone))
                attempts[-1].sender = self._senders[key]
            except Refused as cause:
                refused += [(upload, cause) for upload in files]
        return attempts, refused

    def _remember_origins(self, uploads: list[Upload], holder: str) -> None:
        by_owner = defaultdict(list)
        for upload in uploads:
            if upload.origin:
                by_owner[holder if upload.team else self._senders[upload.key]].append(upload)
        for student, own in by_owner.items():
            entry, order = self._entry(student), max(upload.order or 0 for upload in own)
            if self._system not in entry.origins or order >= (entry.origin_order or 0):
                latest = max(own, key=self._preference)
                entry.origins[self._system], entry.origin_order = latest.origin, order

    def _preference(self, upload: Upload) -> tuple[bool, bool, float]:
        """Canvas gives feedback the name of the file that it answers, and these two can hold it."""
        suffix = upload.member.path.suffix.lower() if self._system == canvas.NAME else ""
        return suffix == ".ipynb", suffix == ".zip", upload.order or 0

    def _forget_stand_ins(self) -> None:
        if not self._stand_ins:
            return
        for student in self._stand_ins:
            del self._receipts.students[student]
        self._receipts.save()
        with self._course.gradebook() as gradebook:
            # Under another name than the group's, one is a person after all.
            named = group_finder(team.removeprefix(GROUP) for team in self._stand_ins.values())
            made = {each.id for each in gradebook.students if named(person_of(each))}
            forget_unused(gradebook, made & self._stand_ins.keys())
