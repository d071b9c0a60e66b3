"""A few sentences of feedback, for an LMS that takes text and no files."""

import html
import re
import textwrap

from stridewise.grading.gradebook.scored_cells import CellKey
from stridewise.grading.gradebook.standing import Standing
from stridewise.grading.gradebook.standings import Standings
from stridewise.lms.sheets.tables import format_number

_OPENING, _CLOSING = "Stridewise summary:", "End of summary."
_SUMMARY = re.compile(f"{re.escape(_OPENING)}.*?{re.escape(_CLOSING)}", re.DOTALL)
_MOST_CHARACTERS, _MOST_PER_EXERCISE = 900, 200


def summarise(standing: Standing, book: Standings) -> str:
    """The score, and the exercises that lost points or have a comment, as far as there is room."""
    text = f"{format_number(standing.score)} of {format_number(book.max_score)} points"
    if standing.late_penalty:
        text += f", after a late penalty of {format_number(standing.late_penalty)}"
    text += "."
    commented = [key for key in standing.comments if key not in book.cells]
    remarks = [_remark(standing, book, key) for key in (*book.cells, *commented)]
    remarks = list(filter(None, remarks))
    while remarks and len(text) + len(remarks[0]) < _MOST_CHARACTERS:
        text += f" {remarks.pop(0)}"
    return text + (f" And {len(remarks)} more." if remarks else "")


def _remark(standing: Standing, book: Standings, key: CellKey) -> str:
    mark, finding, why = standing.marks.get(key), standing.finding(key), standing.comments.get(key)
    title = book.cells[key].title if key in book.cells else key[1]
    if mark and mark.is_pending:
        return f"{title}: not marked yet."
    if not (why or (mark and mark.score < mark.max_score)):
        return ""
    if not why and finding and not finding.passed:
        # A verdict opens with a sign and the exercise's name.
        why = re.sub(r"^\W \S+: ", "", finding.message.partition("\n")[0])
    if mark:
        title += f" ({format_number(mark.score)} of {format_number(mark.max_score)})"
    remark = textwrap.shorten(
        f"{title}: {why}" if why else title, _MOST_PER_EXERCISE, placeholder="…"
    )
    return remark if remark.endswith(tuple(".!?…")) else f"{remark.rstrip(':')}."


def with_summary(comment: str, summary: str) -> str:
    """What the instructor wrote stays. An earlier summary is replaced. The LMS shows it as HTML."""
    inside = html.escape(summary.replace(_CLOSING, ""), quote=False)
    ours = f"{_OPENING} {inside} {_CLOSING}"
    if _SUMMARY.search(comment):
        return _SUMMARY.sub(lambda _: ours, comment, count=1)
    return f"{comment} {ours}" if comment.strip() else ours
