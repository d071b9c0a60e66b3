"""Writing scores into the right column and the right rows of an LMS's sheet."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from stridewise.errors import StridewiseError
from stridewise.lms.people import loose_id, match_people, tokens
from stridewise.lms.scores import ScoreRow, Scores
from stridewise.lms.sheets.tables import (
    Column,
    GradeSheet,
    as_text,
    format_number,
    parse_number,
    render,
)
from stridewise.lms.systems import canvas, moodle

# The instructor excused this student, or the work was never assigned.
_EXEMPT = {"ex", "excused", "exempt", "n/a"}


@dataclass
class Filling:
    """`unmatched` submitted work but have no row. `left` are rows that were left as they were."""

    system: str
    column: str
    filled: dict[str, float] = field(default_factory=dict)
    unmatched: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def fill_sheet(
    sheet: GradeSheet, scores: Scores, title: str | None, scale: bool | None, partial: bool
) -> Filling:
    """Changes `sheet.rows`. A cell with no score to put in it keeps what it had."""
    column = _choose_column(sheet, scores.assignment, title)
    factor = _factor(column, scores.max_score, scale)
    filling = Filling(sheet.system, sheet.rows[0][column.index].strip())
    filling.warnings += sheet.warnings
    handed_in = [standing for standing in scores.standings if standing.status != "missing"]
    owners = _owners(sheet, scores.standings, filling)
    seated = {standing.student for standing in owners.values()}
    filling.unmatched = [each.student for each in handed_in if each.student not in seated]
    if handed_in and len(filling.unmatched) == len(handed_in):
        raise StridewiseError(_nobody_matches(sheet, handed_in))
    for seat in sheet.seats:
        standing, row = owners.get(seat.row), sheet.rows[seat.row]
        before = row[column.index].strip()
        if before.casefold() in _EXEMPT:
            filling.left.append(f"{seat.label}: {before}")
        elif standing is None:
            filling.left.append(f"{seat.label}: no submission matches")
        elif standing.score is None or (standing.status == "partial" and not partial):
            filling.left.append(f"{seat.label}: {standing.status}")
        else:
            score = round(standing.score * factor, 2)
            if sheet.system == moodle.NAME and column.maximum and score > column.maximum:
                score = column.maximum
                filling.warnings.append(f"{seat.label}: capped, as Moodle skips a higher grade.")
            if parse_number(before) not in (None, score):
                filling.warnings.append(f"{seat.label}: {before} becomes {format_number(score)}.")
            row[column.index] = format_number(score).replace(".", sheet.decimal_mark)
            filling.filled[standing.student] = score
    return filling


def _choose_column(sheet: GradeSheet, assignment: str, title: str | None) -> Column:
    columns, header = sheet.columns, sheet.rows[0]
    if not columns:
        raise StridewiseError("The sheet has no assignment's column. Create one in the LMS first.")
    wanted = tokens(title or assignment)
    found = (
        (columns if sheet.system == moodle.NAME else [])
        or [c for c in columns if wanted in (tokens(c.title), tokens(header[c.index]))]
        or [c for c in columns if wanted in tokens(header[c.index] if title else c.title)]
    )
    if len(found) != 1:
        listed = "".join(f"\n  {header[column.index]}" for column in found or columns)
        raise StridewiseError(
            f"{'Several columns' if found else 'No column'} of the sheet "
            f"{'match' if found else 'matches'} {title or assignment!r}. Choose with --column:"
            + listed
        )
    if found[0].obstacle:
        raise StridewiseError(
            f"The column {found[0].title!r} {found[0].obstacle}. Choose another with --column, "
            "or change it in the LMS and download the sheet again."
        )
    return found[0]


def _factor(column: Column, max_score: float, scale: bool | None) -> float:
    if scale is False or (column.maximum is not None and abs(column.maximum - max_score) < 0.005):
        return 1
    if not (column.maximum and max_score):
        if scale:
            raise StridewiseError("There is no maximum to scale to or from. Leave out --scale.")
        return 1
    if scale is None:
        raise StridewiseError(
            f"{column.title!r} is out of {format_number(column.maximum)} in the sheet, but out of "
            f"{format_number(max_score)} here. Give --scale to convert, or --no-scale."
        )
    return column.maximum / max_score


def _owners(sheet: GradeSheet, standings: list[ScoreRow], filling: Filling) -> dict[int, ScoreRow]:
    """By row. Work collected from this LMS goes by its key alone, and other work by the roster."""
    seats = defaultdict(list)
    for seat in sheet.seats:
        seats[loose_id(seat.key)].append(seat)
    keyed = [standing for standing in standings if sheet.system in standing.keys]
    uses = Counter(loose_id(standing.keys[sheet.system]) for standing in keyed)
    owners = {}
    for standing in keyed:
        key = standing.keys[sheet.system]
        found = seats[loose_id(key)]
        if uses[loose_id(key)] > 1 or len({seat.key for seat in found}) > 1:
            found = [seat for seat in found if seat.key == key]
        if len({seat.person for seat in found}) > 1:
            continue
        for seat in sheet.team(standing.person) or found:
            owners[seat.row] = standing
            if sheet.system != moodle.NAME:
                # The LMS needs the id as it was before a spreadsheet made a number of it.
                sheet.rows[seat.row][sheet.key_column] = key
    others = {each.student: each for each in standings if sheet.system not in each.keys}
    free = {seat: seat.person for seat in sheet.seats if seat.row not in owners}
    people = {student: standing.person for student, standing in others.items()}
    for student, match in match_people(people, free).items():
        owners[match.partner.row] = others[student]
        if match.by_name and others[student].score is not None:
            filling.warnings.append(f"{match.partner.label}: matched to {student} by name alone.")
    return owners


def _nobody_matches(sheet: GradeSheet, handed_in: list[ScoreRow]) -> str:
    if all(each.keys.get(canvas.NAME, "").startswith(canvas.ANONYMOUS) for each in handed_in):
        return (
            "Canvas's gradebook does not list anonymous ids. Export without --sheet, "
            "and enter the scores in SpeedGrader."
        )
    remedy = (
        "Download the worksheet of this very assignment: each has its own participant ids."
        if sheet.system == moodle.NAME
        else "Check the course, or set ids with `nbgrader db student add ID --lms-user-id LMS_ID`."
    )
    return f"Nobody who submitted is in this {sheet.system} sheet. {remedy}"


def render_sheet(sheet: GradeSheet) -> bytes:
    rows = ([_guard(cell) for cell in row] for row in sheet.rows)
    return render(rows, sheet.delimiter, sheet.quote_all).encode(sheet.encoding)


def _guard(cell: str) -> str:
    # A comment that begins as a list goes back to the student, and cannot call a function.
    is_list = cell.startswith("- ") and not re.search(r"\w\(|\|", cell)
    return cell if is_list else as_text(cell)
