"""Downloads and sheets in each system's form, and short ways to fill and read a course."""

import csv
import io
import zipfile

from stridewise.files import read_text
from stridewise.lms.collect import collect

CANVAS_SHEET = """\
Student,ID,SIS User ID,SIS Login ID,Section,HW 1: Views (501),HW 10 (502),Current Score
,,,,,Manual Posting,,
    Points Possible,,,,,10.00,20.00,(read only)
"Sample, Ána",1101,00071,ana,Section 1,,17.50,87.50
"Sample, Bo",1102,00072,bo,Section 1,,,
"Sample, Cy",1103,00073,cy,Section 1,,12.00,60.00
"""
MOODLE_SHEET = """\
Identifier,Full name,Email address,Status,Grade,Maximum Grade,Grade can be changed,\
Last modified (submission),Last modified (grade),Feedback comments
Participant 1101,Ána Sample,ana@example.edu,Submitted,,10.00,Yes,"Monday, 2 March 2026, 9:30 PM",-,
Participant 1102,Bo Sample,bo@example.edu,Submitted,,10.00,Yes,"Monday, 2 March 2026, 9:05 AM",-,
Participant 1103,Cy Sample,cy@example.edu,No submission,,10.00,Yes,-,-,
"""
GERMAN_MOODLE_SHEET = """\
ID,Vollständiger Name,E-Mail-Adresse,Status,Bewertung,Bestwertung,Bewertung kann geändert werden,\
Zuletzt geändert (Abgabe),Zuletzt geändert (Bewertung),Feedback als Kommentar
Teilnehmer/in1101,Ána Sample,ana@example.edu,Abgegeben,,"10,00",Ja,"Montag, 2. März 2026",-,
Teilnehmer/in1102,Bo Sample,bo@example.edu,Abgegeben,,"10,00",Ja,"Montag, 2. März 2026",-,
Teilnehmer/in1103,Cy Sample,cy@example.edu,Keine Abgabe,,"10,00",Ja,-,-,
"""
BLACKBOARD_SHEET = """\
Last Name,First Name,Username,Student ID,Availability,Total [Total Pts: up to 30 Score] |500,\
HW 1 [Total Pts: 10 Score] |501,HW 10 [Total Pts: 20 Score] |502
Sample,Ána,001101,71,Yes,17.50,Needs Grading,17.50
Sample,Bo,bo_s,72,Yes,,Needs Grading,
Sample,Cy,cy,73,Yes,12.00,,12.00
"""
DOWNLOADS = {
    "canvas": ["sampleána_1101_9001_hw_1.ipynb", "samplebo_LATE_1102_9002_hw_1.ipynb"],
    "moodle": [
        "Ána Sample_1101_assignsubmission_file/hw_1.ipynb",
        "Bo Sample_1102_assignsubmission_file/hw_1.ipynb",
    ],
    "blackboard": [
        "HW 1_001101_attempt_2026-03-02-21-30-00_hw_1.ipynb",
        "HW 1_bo_s_attempt_2026-03-02-09-05-00_hw_1.ipynb",
    ],
}


def zipped(files):
    """`files` maps names to contents. In a plain list, each file holds its own name."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in files:
            archive.writestr(name, files[name] if isinstance(files, dict) else name)
    return stream.getvalue()


def save(course, name, content):
    path = course.root.parent / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def collect_zip(course, files, assignment="hw_1", **options):
    return collect(course, assignment, save(course, "download.zip", zipped(files)), **options)


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {p.relative_to(folder).as_posix(): p.read_text(errors="replace") for p in files}


def submitted(course):
    return tree(course.root / "submitted")


def add_student(course, student, **details):
    with course.gradebook() as gradebook:
        gradebook.add_student(student, **details)


def give(course, student, flip=3, tile=5, why=2, **tile_fields):
    """Leave the gradebook as autograding, then Formgrader, would."""
    time = course.directory.get_existing_timestamp(course.folder("submitted", "hw_1", student))
    course.folder("autograded", "hw_1", student).mkdir(parents=True, exist_ok=True)
    with course.gradebook() as gradebook:
        gradebook.update_or_create_student(student)
        with gradebook.db.no_autoflush:
            submission = gradebook.update_or_create_submission("hw_1", student, timestamp=time)
        grades = {grade.name: grade for grade in submission.notebooks[0].grades}
        grades["flip-check"].auto_score, grades["tile-check"].auto_score = flip, tile
        grades["why"].manual_score = why
        for name, value in tile_fields.items():
            setattr(grades["tile-check"], name, value)
        gradebook.db.commit()


def graded_class(course, system):
    """Ána has 7.5 points, Bo has a true 0, and Cy handed nothing in."""
    ana, bo = (each.student for each in collect_zip(course, DOWNLOADS[system]).students)
    give(course, ana, tile=2.5)
    give(course, bo, 0, 0, 0)
    return ana, bo


def rows_of(path, delimiter=","):
    return list(csv.DictReader(io.StringIO(read_text(path), newline=""), delimiter=delimiter))
