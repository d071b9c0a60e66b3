"""An exam from `exam new` to the pages: who gets which questions, and what a wrong id costs."""

import itertools
import json
import shutil
import zipfile
from dataclasses import replace

import pytest

from examples.sample_exam import SampleExam, spoilt
from stridewise import CheckFailed, StridewiseError, check, hint, solution
from stridewise.authoring.build import Project, stale
from stridewise.authoring.exams import ExamRequest, extend_roster, new_exam
from stridewise.authoring.handouts import renew_handouts, write_handout
from stridewise.authoring.upgrade.apply import upgrade_course
from stridewise.authoring.verify import exam_problems
from stridewise.checking.define.family import function_from
from stridewise.exams.variants import Asked, assign_variants
from stridewise.grading.adjustments import accept_score, give_total
from stridewise.grading.batch import grade_assignment
from stridewise.grading.book import load_book
from stridewise.grading.course import Course, keep_seed
from stridewise.lms import gradescope_run
from stridewise.lms.export import export_csv, export_sheet
from stridewise.lms.gradescope import build_autograder
from stridewise.marking.export_sheets import export_marks
from stridewise.marking.import_sheets import import_marks
from stridewise.notebooks.embedded_data import decode_data, embedded_in
from stridewise.notebooks.reading import new_cell, new_notebook, read_notebook
from stridewise.reports.class_report import VariantComparison, make_report, write_report
from stridewise.reports.feedback import write_feedback
from tests.exams.courses import FAMILIES, files_in, hand_in, new_course
from tests.grading.pages.pages import words
from tests.lms.samples import CANVAS_SHEET, DOWNLOADS, collect_zip, rows_of
from tests.marking.assistants import save

pytestmark = pytest.mark.slow

REQUEST = ExamRequest("midterm", ["every_nth", "stride_of"], 2, variants=20)
CLASS = [
    *("honest", "lender", "by_email", "blank", "typo", "borrower", "changed_id", "copier"),
    *("slipped", "stripped", "other_exam", "spinning"),
]


def make_midterm(root):
    course = new_course(root, CLASS, {"own_families.py": FAMILIES})
    keep_seed(course, "the same in every run")
    new_exam(course, REQUEST, lambda _: None)


def grade_midterm(made, root):
    course = Course.open(shutil.copytree(made, root))
    exam = SampleExam(root)
    right = exam.right_answers
    lent = right("lender")
    slip = {"q1": spoilt("q1", right("slipped")["q1"], "y.flip(0)")}
    # On its own inputs it only has the wrong values. On a shorter one it ends its process.
    deadly = "def q1(x):\n    import os\n    return x if len(x) > LEAST else os._exit(1)"
    saved = {
        "honest": exam.saved("honest", right("honest")),
        "by_email": exam.saved(" By_Email@Example.org ", right("by_email")),
        "blank": exam.saved("", right("blank")),
        "typo": exam.saved("tpyo", right("typo")),
        "borrower": exam.saved("lender", lent),
        "changed_id": exam.saved("lender", right("changed_id")),
        "copier": exam.saved("copier", right("copier") | {"q1": lent["q1"]}),
        "slipped": exam.saved("slipped", right("slipped") | slip),
        "spinning": exam.saved(
            "spinning", right("spinning") | {"q1": deadly.replace("LEAST", "5")}
        ),
        "other_exam": exam.saved("other_exam", {}).replace(exam.exam.edition.encode(), b"0abc"),
    }
    bare = json.loads(exam.saved("stripped", right("stripped")))
    bare["cells"] = [{**cell, "metadata": {}, "id": None} for cell in bare["cells"]]
    saved["stripped"] = json.dumps(bare).encode("utf-16")
    for student, content in saved.items():
        hand_in(course, student, "midterm", content)
    grade_assignment(course, "midterm")


@pytest.fixture
def made(made_once):
    return made_once("midterm", make_midterm)


@pytest.fixture
def root(made, tmp_path):
    return shutil.copytree(made, tmp_path / "course")


@pytest.fixture
def graded(made, made_once):
    return Course.open(made_once("graded-midterm", lambda root: grade_midterm(made, root)))


def release(root):
    return read_notebook(root / "exercises/midterm/midterm.ipynb")


def opened(root, typed):
    """The variables of a kernel in which the two cells at the top have run."""
    student, pool = [cell.source for cell in release(root).cells if cell.cell_type == "code"][:2]
    assert student == 'STUDENT = ""'
    names = {"STUDENT": typed}
    exec(pool, names)
    return names


def test_running_all_cells_in_vs_code_goes_on_past_each_check(made):
    checks = [cell for cell in release(made).cells if cell.source.startswith("check(")]
    assert [cell.metadata.tags for cell in checks] == [["raises-exception"]] * 2


def test_a_student_sees_and_checks_their_own_variant(made, capsys):
    exam = SampleExam(made)
    names = opened(made, "Honest@example.org")
    for student in ("honest", "lender"):
        names["show_question"]("q1")
        variant = exam.exam.variants_of(student)["q1"]
        assert Asked.of(exam.exam, "q1", variant).statement in capsys.readouterr().out
        check("q1", function_from(exam.right_answers(student)["q1"]))
        names["STUDENT"] = "lender"
    with pytest.raises(CheckFailed):
        check("q1", function_from(exam.right_answers("honest")["q1"]))
    names["show_question"]("q2")
    assert "other" in capsys.readouterr().out.rpartition("x.ndim")[2], "the picture is missing"


@pytest.mark.parametrize(
    ("typed", "refusal"), [("", "Type your student id"), (None, "Type"), ("honets", "not on this")]
)
def test_a_blank_or_mistyped_id_is_refused_at_once(made, typed, refusal):
    with pytest.raises(StridewiseError, match=refusal):
        opened(made, typed)
    with pytest.raises(StridewiseError, match=refusal):
        check("q1", lambda x: x)


def test_check_gives_nothing_away(made, capsys):
    opened(made, "honest")
    right = {n: function_from(text) for n, text in SampleExam(made).right_answers("honest").items()}
    with pytest.raises(CheckFailed) as failed:
        check("q1", lambda x: right["q1"](x).clone())
    verdict = failed.value.verdict
    assert (verdict.diagnosis.expected, verdict.section_id) == (
        "a view, with no memory allocated",
        "",
    )
    assert [panel.storage for panel in verdict.panels if panel.name == "expected"] == [None]
    with pytest.raises(CheckFailed) as failed:
        check("q1", lambda x: x.as_strided(right["q1"](x).shape, [0] * x.ndim))
    assert failed.value.verdict.kind == "values"
    assert "should be" not in failed.value.verdict.message
    capsys.readouterr()
    said = []
    for guess in (right["q2"](), (1, 2)):
        check("q2", guess)
        said.append(capsys.readouterr().out.replace(str(guess), ""))
    assert said[0] == said[1]
    hint("q1")
    solution("q1", reveal=True)
    assert capsys.readouterr().out.count("no hints") == 2


def test_the_notebook_holds_no_roster_seed_or_answer(made):
    exam = SampleExam(made)
    (path,) = (made / "exercises").rglob("*.*")
    pool, roster = map(decode_data, embedded_in(text := path.read_text()))
    text += json.dumps([pool, roster])
    answers = [each.rpartition("return ")[2] for each in exam.right_answers("honest").values()]
    seeds = [question.seeds[0] for question in exam.exam.questions]
    for secret in (*CLASS, "example.org", *answers, *seeds, "every_nth"):
        assert secret not in text
    assert len(roster) == 256


def test_two_students_seldom_share_a_question(made):
    exam = SampleExam(made).exam
    dealt = [exam.variants_of(f"s{number}") for number in range(400)]
    pairs = list(itertools.combinations(dealt, 2))
    for name, question in exam.by_id.items():
        assert len(set(question.digests)) == 20
        assert sum(a[name] == b[name] for a, b in pairs) / len(pairs) == pytest.approx(
            0.05, rel=0.1
        )
    assert sum(a == b for a, b in pairs) / len(pairs) == pytest.approx(0.05**2, rel=0.3)


@pytest.mark.parametrize(
    ("student", "score", "flags"),
    [
        ("honest", 3, []),
        ("by_email", 3, []),
        ("stripped", 3, []),
        ("slipped", 1, []),
        ("spinning", 1, []),
        ("blank", 3, ["has no id"]),
        ("typo", 3, ["'tpyo', is not on the roster"]),
        ("borrower", 3, ["'lender', which is not the submitter's", "awaits your decision"]),
        (
            "changed_id",
            3,
            ["not the submitter's", "solves the submitter's own", "awaits your decision"],
        ),
        ("copier", 1, ["the variant of borrower, lender"]),
    ],
)
def test_each_submission_gets_its_score_and_its_flags(graded, student, score, flags):
    grade = load_book(graded, "midterm").of(student)
    assert (grade.points, len(grade.warnings)) == (score, len(flags))
    assert all(flag in warning for flag, warning in zip(flags, grade.warnings, strict=True))
    statuses = {"stripped": "repaired", "borrower": "flagged", "changed_id": "flagged"}
    assert grade.status == statuses.get(student, "graded")
    whose = "lender" if student == "borrower" else student
    assert grade.record.variant_assignment.variants == SampleExam(graded.root).exam.variants_of(
        whose
    )


def test_work_under_a_classmates_id_awaits_a_decision(graded, tmp_path):
    course = Course.open(shutil.copytree(graded.root, tmp_path / "course"))
    sheet = tmp_path / "canvas.csv"
    sheet.write_text("Student,ID,SIS Login ID,midterm (1)\nA,1,borrower,\nB,2,honest,\n")

    def passed_on():
        uploaded = export_sheet(course, "midterm", sheet, partial=True).filling.filled
        rows = {row["student"]: row for row in rows_of(export_csv(course, "midterm").path)}
        (feedback,) = write_feedback(course, "midterm", "borrower")
        is_on_page = 'id="score"' in feedback.pages[0].read_text("utf-8")
        return uploaded.get("borrower"), rows["borrower"]["score"], is_on_page

    assert passed_on() == (None, "", False)
    accept_score(course, "midterm", "borrower")
    assert passed_on() == (3, "3", True)
    give_total(course, "midterm", "borrower", None)
    assert passed_on() == (None, "", False)
    give_total(course, "midterm", "borrower", 0)
    assert passed_on() == (0, "0", True)


def test_a_student_number_opens_the_exam_and_its_renewed_handout(root, tmp_path):
    course, sheet = Course.open(root), tmp_path / "canvas.csv"
    install = "git+https://example.org/stridewise"
    handout = write_handout(course, "midterm", may_reveal=False, install=install).path
    sheet.write_text(CANVAS_SHEET, "utf-8")
    collect_zip(course, DOWNLOADS["canvas"], "midterm", sheet=sheet)
    extend_roster(course, "midterm")
    assert renew_handouts(course, "midterm") == [handout]
    renewed = handout.read_text("utf-8")
    options, *data = map(decode_data, embedded_in(renewed))
    assert (install in renewed, options["handout"]["may_reveal"]) == (True, False)
    assert data[-1] == decode_data(SampleExam(root).exam.hidden_roster)
    ids = load_book(course, "midterm").ledger.roster.exam_ids("ana")
    typed = new_notebook([new_cell("code", "STUDENT = '00071'")], {})
    assert assign_variants(SampleExam(root).exam, [typed], ids)[0].id_problem is None


def test_another_exam_of_the_same_name_gets_no_score(graded):
    grade = load_book(graded, "midterm").of("other_exam")
    assert (grade.status, grade.score) == ("failed", None)
    assert "of another exam" in str(grade.notes[0])


@pytest.mark.parametrize(
    ("sources", "seen", "is_doubted"),
    [
        (["STUDENT = 'sample'"], "sample", False),
        (["STUDENT = 'smaple'"], "smaple", True),
        (["STUDENT = 42"], "42", False),
        (["STUDENT = 'x'", "STUDENT: str = 'SAMPLE'", 'STUDENT = ""'], "sample", False),
        (["STUDENT = sample"], "sample", True),
        (["STUDENT = “sample”"], "sample", True),
    ],
)
def test_without_a_roster_the_typed_id_picks_the_questions(made, sources, seen, is_doubted):
    exam = replace(SampleExam(made).exam, roster=None)
    notebook = new_notebook([new_cell("code", source) for source in sources], {})
    assigned, _ = assign_variants(exam, [notebook], ["sample", "0042"])
    assert (assigned.variants, bool(assigned.id_problem)) == (exam.variants_of(seen), is_doubted)


def test_every_page_shows_the_students_own_question(graded, tmp_path):
    exam = SampleExam(graded.root).exam
    asked = Asked.of(exam, "q1", exam.variants_of("copier")["q1"])
    sentence = asked.statement.partition("`")[0].strip()
    (feedback,) = write_feedback(graded, "midterm", "copier")
    write_report(make_report(graded, "midterm"), report := tmp_path / "report.html")
    formgrader = (graded.folder("autograded", "midterm", "copier") / "midterm.ipynb").read_text()
    for text in (words(feedback.pages[0]), words(report), formgrader):
        assert sentence in text
    assert not embedded_in(formgrader)
    page = feedback.pages[0].read_text("utf-8")
    assert "The question&#x27;s picture" in page
    assert "lender" not in page
    assert "stretch the stride in chapter 2" in words(feedback.pages[0])
    assert "<script>" not in page + report.read_text("utf-8")
    assert "the variant of borrower, lender" in words(report)


@pytest.mark.parametrize(("right_on_seventh", "harder"), [(1, [7]), (6, [])])
def test_a_variant_is_called_harder_only_beyond_chance(right_on_seventh, harder):
    comparison = VariantComparison("family")
    for variant, number in itertools.product(range(1, 21), range(10)):
        is_right = number < (right_on_seventh if variant == 7 else 8)
        comparison.add(f"{variant}/{number}", Asked(variant, "", []), is_right)
    assert (comparison.harder, comparison.weakest.asked.variant) == (harder, 7)
    assert comparison.can_tell


def test_one_student_on_each_variant_tells_nothing():
    comparison = VariantComparison("family")
    for variant in range(1, 21):
        comparison.add(str(variant), Asked(variant, "", []), variant > 3)
    assert (comparison.harder, comparison.can_tell) == ([], False)


def test_gradescope_holds_the_id_to_its_user_and_keeps_the_results_back(root, tmp_path):
    with zipfile.ZipFile(build_autograder(Course.open(root), "midterm")) as archive:
        archive.extractall(
            tmp_path / "source", [n for n in archive.namelist() if "package/" not in n]
        )
    exam = SampleExam(root)
    (tmp_path / "submission").mkdir()
    (tmp_path / "submission/midterm.ipynb").write_bytes(
        exam.saved("lender", exam.right_answers("lender"))
    )
    users = [{"email": "borrower@example.org", "sid": None}]
    (tmp_path / "submission_metadata.json").write_text(json.dumps({"users": users}))
    shutil.rmtree(root)
    gradescope_run.main(tmp_path)
    results = json.loads((tmp_path / "results/results.json").read_text())
    assert (results["score"], results["extra_data"]) == (0, {"status": "flagged"})
    (hidden,) = results["tests"]
    assert hidden["visibility"] == "hidden"
    assert "would earn 3" in hidden["output"]
    assert "not the submitter's" in results["output"]

    users = [{"email": "lender@example.org", "sid": None}]
    (tmp_path / "submission_metadata.json").write_text(json.dumps({"users": users}))
    gradescope_run.main(tmp_path)
    results = json.loads((tmp_path / "results/results.json").read_text())
    assert results["score"] == 3
    visibility = [test["visibility"] for test in results["tests"]]
    assert visibility == ["after_published", "after_published", "hidden"]


def test_a_late_student_is_admitted_and_nobodys_questions_change(root, capsys):
    course, before = Course.open(root), SampleExam(root).exam
    with course.gradebook() as gradebook:
        gradebook.add_student("latecomer")
    assert extend_roster(course, "midterm") == ["latecomer"]
    after = SampleExam(root).exam
    assert (after.edition, after.variants_of("honest")) == (
        before.edition,
        before.variants_of("honest"),
    )
    opened(root, "latecomer")
    assert "open for latecomer" in capsys.readouterr().out


def test_an_upgrade_and_a_new_seed_leave_the_exam_alone(root):
    (root / ".stridewise/seed.json").unlink()
    before = {p: data for p, data in files_in(root).items() if "midterm" in p.name}
    assert not upgrade_course(Course.open(root), dry_run=True).errors
    assert list(stale(Project.open(root), ["midterm"])) == []
    assert before.items() <= files_in(root).items()
    assert list(exam_problems(SampleExam(root).exam, root / "solutions/midterm")) == []


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("integer(0, 7)", "integer(1, 8)", "no longer makes"),
        ('"every_nth"', '"x"', "no longer has"),
    ],
)
def test_a_family_that_has_changed_is_not_graded_against(root, old, new, complaint):
    (root / "solutions/own_families.py").write_text(FAMILIES.replace(old, new))
    with pytest.raises(StridewiseError, match=complaint):
        SampleExam(root).right_answers("honest")


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"questions": 99, "sources": ["2", "3"]}, "own family. You asked for 99 questions"),
        ({"sources": ["2", "77"]}, "There is no chapter '77'"),
        ({"name": "midterm"}, "is in use"),
        ({"name": "MidTerm"}, "is in use"),
        ({"name": "03_contiguity"}, "is in use"),
        ({"name": "../final"}, "cannot name an exam"),
        ({"variants": 19}, "fewer than 20 variants"),
        ({"questions": 1}, "2 families are named"),
        ({"sources": ["reworded"], "questions": 1}, "fewer than 20 variants: reworded"),
    ],
)
def test_an_impossible_request_writes_nothing(root, changes, complaint):
    (root / ".stridewise/seed.json").unlink()
    before = files_in(root)
    with pytest.raises(StridewiseError, match=complaint):
        new_exam(Course.open(root), replace(REQUEST, **{"name": "final"} | changes))
    assert files_in(root) == before


def test_marking_sheets_show_each_variant_and_nobody(graded, tmp_path):
    course = Course.open(shutil.copytree(graded.root, tmp_path / "course"))
    (sheet,) = export_marks(course, "midterm", exercises=["q1"]).sheets
    book, text = load_book(course, "midterm"), sheet.path.read_text("utf-8")
    assert [word for word in (*CLASS, "tpyo", "ariant") if word in text] == []
    rows = rows_of(sheet.path)
    (slip,) = (row for row in rows if "flip" in row["answer"])
    variant = book.of("slipped").record.variant_assignment.variants["q1"]
    assert slip["question"] == Asked.of(book.exam, "q1", variant).markdown
    import_marks(course, "midterm", [save(sheet.path, [slip | {"score": "1"}])])
    assert load_book(course, "midterm").of("slipped").score == book.of("slipped").score + 1


def test_an_override_does_not_follow_an_answer_to_another_variant(graded, tmp_path):
    course, exam = (
        Course.open(shutil.copytree(graded.root, tmp_path / "c")),
        SampleExam(graded.root),
    )
    with course.gradebook() as gradebook:
        gradebook.find_grade("q1-check", "midterm", "midterm", "borrower").manual_score = 1.5
        gradebook.db.commit()
    assert load_book(course, "midterm").of("borrower").points == 2.5
    hand_in(course, "borrower", "midterm", exam.saved("borrower", exam.right_answers("lender")))
    grade_assignment(course, "midterm", student="borrower")
    grade = load_book(course, "midterm").of("borrower")
    assert grade.cells["midterm/q1-check"].score == 0
    assert any("q1-check had 1.5" in warning for warning in grade.warnings)
