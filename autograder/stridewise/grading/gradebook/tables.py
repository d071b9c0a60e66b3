"""Stridewise's own tables inside nbgrader's gradebook, so that one transaction covers both."""

from collections.abc import Iterator
from typing import Any

from nbgrader import api
from sqlalchemy import (
    Column,
    Connection,
    DateTime,
    Float,
    Integer,
    Interval,
    MetaData,
    String,
    Table,
    Text,
    inspect,
    select,
)

METADATA = MetaData()


def _key(*names: str) -> list[Column[str]]:
    return [Column(name, String(128), primary_key=True) for name in ("assignment", *names)]


# What `grade` last found. After a failure, the scores in the gradebook are an earlier attempt's.
RECORDS = Table(
    "stridewise_record",
    METADATA,
    *_key("student"),
    # For a failure: a digest of the submission's files.
    Column("fingerprint", String(64), nullable=False),
    Column("record", Text, nullable=False),
)
# What the scores in the gradebook were given for, and the answers that its marks are for.
PROVENANCE = Table(
    "stridewise_provenance",
    METADATA,
    *_key("student"),
    Column("provenance", Text, nullable=False),
    Column("answers", Text, nullable=False),
)
# Marks and comments whose answer has changed, or whose cell has been removed.
EARLIER_MARKS = Table(
    "stridewise_earlier_mark",
    METADATA,
    Column("number", Integer, primary_key=True),
    *(Column(name, String(128), index=True) for name in ("assignment", "student")),
    *(Column(name, String(128)) for name in ("notebook", "cell")),
    Column("answer", Text),
    Column("manual_score", Float),
    Column("extra_credit", Float),
    Column("manual_comment", Text),
)
WAIVERS = Table("stridewise_waiver", METADATA, *_key("notebook", "cell"))
# nbgrader keeps an extension in the submission's row. It waits here until there is one.
EXTENSIONS = Table(
    "stridewise_extension",
    METADATA,
    *_key("student"),
    Column("extension", Interval, nullable=False),
)
# The rows of the marking sheets that were written: whose answer each is, and how it stood then.
SHEET_ROWS = Table(
    "stridewise_sheet_row",
    METADATA,
    *_key("code"),
    *(Column(name, String(128)) for name in ("student", "notebook", "cell", "answer", "shown")),
    *(Column(name, Float) for name in ("points", "score")),
    Column("comment", Text),
)
# Every score and comment that was taken from a marking sheet. Nothing here is ever changed.
ENTRIES = Table(
    "stridewise_entry",
    METADATA,
    Column("number", Integer, primary_key=True),
    Column("assignment", String(128), index=True),
    *(Column(name, String(128)) for name in ("student", "notebook", "cell", "part", "code")),
    *(Column(name, Text) for name in ("value", "answer", "marker", "sheet", "sheet_digest")),
    Column("time", DateTime),
)

STUDENTS: Table = api.Student.__table__
SUBMISSIONS: Table = api.SubmittedAssignment.__table__
NOTEBOOKS: Table = api.SubmittedNotebook.__table__
GRADES: Table = api.Grade.__table__
COMMENTS: Table = api.Comment.__table__


def rows_of(db: Connection, table: Table, assignment: str, *columns: str) -> Iterator[Any]:
    """Of one of our tables, which a gradebook lacks until `grade` has written to it."""
    if inspect(db).has_table(table.name):
        chosen = select(*(table.c[name] for name in columns or table.c.keys()))
        yield from db.execute(chosen.filter_by(assignment=assignment).order_by(*table.primary_key))


def per_cell(table: Table, assignment_id: str, *columns: str) -> Any:
    """The student, the cell's row id and these columns, for every grade or every comment."""
    joined = table.join(NOTEBOOKS).join(SUBMISSIONS)
    chosen = SUBMISSIONS.c.student_id, table.c.cell_id, *(table.c[name] for name in columns)
    return select(*chosen).select_from(joined).where(SUBMISSIONS.c.assignment_id == assignment_id)
