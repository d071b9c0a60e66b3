import io
import unicodedata
import zipfile

import pytest

from stridewise.errors import StridewiseError
from stridewise.lms.collect import collect
from tests.lms.samples import add_student, collect_zip, save, submitted, zipped

WHEN = "attempt_2026-03-02-21-30-00"
STAMP = "2026-03-02 21:30:00.000000 UTC"

# The name in the download, then the student and the file that it stands for.
NAMES = {
    "canvas": [
        ("sampleana_1101_9001_hw_1.ipynb", "sampleana_1101", "hw_1.ipynb"),
        ("samplebo_LATE_1102_9002_hw_1-2.ipynb", "samplebo_1102", "hw_1.ipynb"),
        ("de_la_sample_1103_9003_1_2_my_work.ipynb", "de_la_sample_1103", "1_2_my_work.ipynb"),
        ("样本学生_1104_9004_作业.ipynb", "样本学生_1104", "作业.ipynb"),
        ("sample_7_1105_9005_hw_1.ipynb", "sample_7_1105", "hw_1.ipynb"),
        ("sample07_6_7_02_views.ipynb", "sample07_6", "02_views.ipynb"),
        ("cy_1107_9007_x_LATE_1101_9_a.ipynb", "cy_1107", "x_LATE_1101_9_a.ipynb"),
        ("sampledi_1108_text.html", "sampledi_1108", "text.html"),
        ("anon_aB3x9_9009_hw_1.ipynb", "anon_aB3x9", "hw_1.ipynb"),
        ("LATE_anon_12345_9010_hw_1.ipynb", "anon_12345", "hw_1.ipynb"),
    ],
    "moodle": [
        ("Ána Sample_11_assignsubmission_file/hw_1.ipynb", "ana_sample", "hw_1.ipynb"),
        ("Bo O'Sample_12_assignsubmission_file_/my_hw.ipynb", "bo_osample", "my_hw.ipynb"),
        ("Sample, Cy_13_assignsubmission_file_hw_1.ipynb", "cy_sample", "hw_1.ipynb"),
        ("नमूना छात्र_14_assignsubmission_file/hw_1.ipynb", "नमूना_छात्र", "hw_1.ipynb"),
        ("Di_2 S_15_assignsubmission_onlinetext/onlinetext.html", "di_2_s", "onlinetext.html"),
    ],
    "folder": [
        ("ana/hw_1.ipynb", "ana", "hw_1.ipynb"),
        ("bo/hw_1/hw_1.ipynb", "bo", "hw_1.ipynb"),
        ("cy_s_hw_1.ipynb", "cy_s", "cy_s_hw_1.ipynb"),
        ("di/try_1_2_final.ipynb", "di", "try_1_2_final.ipynb"),
        ("Sample, Ed [2]/hw_1.ipynb", "Sample_ Ed _2_", "hw_1.ipynb"),
    ],
}


@pytest.mark.parametrize("system", NAMES)
@pytest.mark.parametrize("wrapper", ["", "Downloads/week 1/"])
@pytest.mark.parametrize("unpacked", [False, True])
def test_each_file_reaches_its_student(course, system, wrapper, unpacked):
    files = {wrapper + unicodedata.normalize("NFD", name): name for name, _, _ in NAMES[system]}
    clutter = {"__MACOSX/._x.ipynb": "", ".DS_Store": "", ".ipynb_checkpoints/a-1_2_3.ipynb": ""}
    if unpacked:
        for name, content in (files | clutter).items():
            save(course, f"unpacked/{name}", content)
        result = collect(course, "hw_1", course.root.parent / "unpacked")
    else:
        result = collect_zip(course, files | clutter)
    assert submitted(course) == {f"{who}/hw_1/{file}": name for name, who, file in NAMES[system]}
    assert (result.system, result.unplaced, set(result.ignored)) == (system, [], set(clutter))


@pytest.mark.parametrize(
    ("name", "student", "late"),
    [
        ("a_late_11_21_HW_1-1.IPYNB", "a_11", True),
        ("Late_ANON_aB3_21_hw_1.ipynb", "anon_aB3", True),
        ("A S_11_AssignSubmission_File/hw_1.ipynb", "a_s", False),
        (f"HW_a_{WHEN.upper()}_hw_1.ipynb", "a", False),
    ],
)
def test_the_marks_in_a_name_count_in_any_letter_case(course, name, student, late):
    (found,) = collect_zip(course, [name]).students
    assert (found.student, found.late) == (student, late)
    assert f"{student}/hw_1/hw_1.ipynb" in submitted(course)


def test_canvas_keeps_lateness_and_invents_no_time(course):
    result = collect_zip(course, [name for name, _, _ in NAMES["canvas"]])
    assert [each.student for each in result.students if each.late] == [
        "anon_12345",
        "samplebo_1102",
    ]
    assert {each.timestamp for each in result.students} == {None}
    assert "no time" in result.warnings[0]


def test_a_file_without_an_owner_is_listed(course):
    result = collect_zip(course, ["a_11_21_hw_1.ipynb", "b_12_22_hw_1.ipynb", "stray.ipynb"])
    assert [each.file for each in result.unplaced] == ["stray.ipynb"]
    assert len(result.students) == 2


def test_one_id_under_two_names_goes_to_neither(course):
    result = collect_zip(course, ["a_1_2_x.ipynb", "b_1_3_x.ipynb", "c_4_5_x.ipynb"])
    assert [each.student for each in result.students] == ["c_4"]
    assert len(result.unplaced) == 2


def test_utf8_names_in_a_zip_that_does_not_say_so(course):
    name = "sampleñ_11_21_hw_1.ipynb"
    data = zipped({"sampleXX_11_21_hw_1.ipynb": "work"}).replace(b"XX", "ñ".encode())
    assert zipfile.ZipFile(io.BytesIO(data)).namelist() != [name]
    collect(course, "hw_1", save(course, "canvas.zip", data))
    with course.gradebook() as gradebook:
        assert [(s.last_name, s.lms_user_id) for s in gradebook.students] == [("sampleñ", "11")]


def test_blackboard_receipts_give_usernames_names_and_file_names(course):
    stored = f"Week_1_s_01_{WHEN}_L%C3%B6sung.ipynb"
    receipt = (
        "Name: Ána Sample (s_01)\r\nAssignment: Week_1\r\n\r\nFiles:\r\n"
        f"\tOriginal filename: Lösung.ipynb\r\n\tFilename: {stored}\r\n"
    )
    other = f"Week_1_s_02_{WHEN}_hw_1.ipynb"
    collect_zip(course, {f"Week_1_s_01_{WHEN}.txt": receipt, stored: "a", other: "b"})
    assert submitted(course) == {
        "s_01/hw_1/Lösung.ipynb": "a",
        "s_01/hw_1/blackboard_receipt.txt": receipt.replace("\r", ""),
        "s_01/hw_1/timestamp.txt": STAMP,
        "s_02/hw_1/hw_1.ipynb": "b",
        "s_02/hw_1/timestamp.txt": STAMP,
    }
    with course.gradebook() as gradebook:
        assert gradebook.find_student("s_01").first_name == "Ána"


@pytest.mark.parametrize(
    ("owners", "roster", "students"),
    [
        (["Week_1_a_s", "Week_1_b_s"], [], ["a_s", "b_s"]),
        (["hw_1_s_01", "hw_1_s_02"], [], ["s_01", "s_02"]),
        (["Week_1_s_01", "Week_1_s_02"], ["s_01"], ["s_01", "s_02"]),
    ],
)
def test_blackboard_usernames_without_receipts(course, owners, roster, students):
    for student in roster:
        add_student(course, student)
    result = collect_zip(course, [f"{owner}_{WHEN}_hw_1.ipynb" for owner in owners])
    assert [each.student for each in result.students] == students


def test_blackboard_times_are_in_the_given_zone_and_it_is_remembered(course):
    files = [f"HW_ana_{WHEN}_hw_1.ipynb", "HW_bo_attempt_2026-07-02-21-30-00_hw_1.ipynb"]
    assert "--timezone" in collect_zip(course, files).warnings[0]
    for options in ({"timezone": "America/New_York"}, {}):
        assert collect_zip(course, files, **options).warnings == []
        read = course.directory.get_existing_timestamp
        times = [str(read(course.folder("submitted", "hw_1", s))) for s in ("ana", "bo")]
        assert times == ["2026-03-03 02:30:00", "2026-07-03 01:30:00"]


def test_an_exchange_gives_the_latest_attempt_at_this_assignment(course):
    inbound = "ml/inbound/ana+s"
    result = collect_zip(
        course,
        {
            f"{inbound}+hw_1+2026-03-01 08:00:00.000000 UTC+Ab3-_fGh1jKl/hw_1.ipynb": "first",
            f"{inbound}+hw_1+2026-03-02 22:30:00.000000 +0100/hw_1.ipynb": "second",
            f"{inbound}+hw_1+2026-03-02 22:30:00.000000 +0100/timestamp.txt": "2020-01-01",
            f"{inbound}+hw_10+2026-04-01 08:00:00.000000 UTC/hw_10.ipynb": "other",
            "ml/outbound/hw_1/hw_1.ipynb": "blank",
        },
    )
    assert (result.system, result.unplaced, len(result.ignored)) == ("exchange", [], 2)
    assert submitted(course) == {
        "ana+s/hw_1/hw_1.ipynb": "second",
        "ana+s/hw_1/timestamp.txt": STAMP,
    }


@pytest.mark.parametrize(
    ("files", "placed"),
    [
        (["ana/mine.ipynb", "ana/data.csv"], ["ana/hw_1/data.csv", "ana/hw_1/mine.ipynb"]),
        (
            ["ana/hw_1.ipynb", "ana/scratch.ipynb"],
            ["ana/hw_1/hw_1.ipynb", "ana/hw_1/scratch.ipynb"],
        ),
        (["submitted/ana/hw_1/hw_1.ipynb"], ["ana/hw_1/hw_1.ipynb"]),
        (["ana/hw_1/hw_1.ipynb", "ana/hw_10/hw_10.ipynb"], ["ana/hw_1/hw_1.ipynb"]),
        (["hw_1/ana.ipynb"], ["ana/hw_1/ana.ipynb"]),
        (["ana.ipynb"], ["ana/hw_1/ana.ipynb"]),
    ],
)
def test_a_folder_with_one_student(course, files, placed):
    collect_zip(course, files)
    assert sorted(submitted(course)) == placed


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (["hw_1.ipynb"], {}, "no submission of hw_1"),
        (["__MACOSX/._a"], {}, "holds no files"),
        (["ana/hw_1.ipynb"], {"assignment": "hw_2"}, "it has: hw_1, hw_10"),
        (["ana/hw_1.ipynb"], {"timezone": "Eastern"}, "Unknown time zone"),
        (["ana/hw_1.ipynb"], {"system": "canvs"}, "Choose from"),
        ([f"{c}/inbound/a+hw_1+{STAMP}/x.ipynb" for c in "ab"], {}, "several courses"),
        ({f"{title}_a_{WHEN}.txt": "Name: A (a)" for title in "XY"}, {}, "mixes"),
    ],
)
def test_an_unusable_download_changes_nothing(course, files, options, message):
    with pytest.raises(StridewiseError, match=message):
        collect_zip(course, files, **options)
    with course.gradebook() as gradebook:
        assert (submitted(course), gradebook.students) == ({}, [])
