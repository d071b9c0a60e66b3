"""How `version-1.tar.gz` was made. Only the release that wrote version 1 can make it again:

    git worktree add ../version-1 ecee723
    python tests/released/make_version_1.py ../version-1

That checkout is cut down to chapter 2, to keep the archive small.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from nbgrader.api import Gradebook

NAME = "02_views"
NOTEBOOK = f"{NAME}/{NAME}.ipynb"
OWN_EXERCISES = """\
from stridewise.checking import Exercise, Grid, Mistake, View

EXERCISES = [
    Exercise(
        id="even_rows",
        oracle=lambda x: Grid.of([(x.shape[0] + 1) // 2, x.shape[1]], lambda i, j: x[2 * i, j]),
        cases=lambda draw: [(draw.tensor(*draw.sizes(2)),)],
        contract=[View()],
        points=2,
        section="Slices move the offset and stretch the stride",
        hints=["A slice can take a step."],
        mistakes=[Mistake("odd-rows", "shape", lambda x: x[1::2], "Row 0 is even too.")],
    )
]
"""
STATEMENT = """
# %% [markdown]
# ## `even_rows`
#
# Return rows 0, 2, 4 and so on of the matrix `x`.


# %% exercise="even_rows"
def even_rows(x):
    ### BEGIN SOLUTION
    return x[::2]
    ### END SOLUTION
"""
SHEET = f"""\
Student,ID,SIS Login ID,Section,{NAME} (7001)
    Points Possible,,,,25.00
"One, Sample",5001,sample1,A,
"Two, Sample",5002,sample2,A,
"Three, Sample",5003,sample3,A,
"Four, Sample",5004,sample4,A,
"""
COLUMN = "def column(x, j):\n    return x[:, j]"
WRONG = {
    "column": "def column(x, j):\n    return x[:, [j]].squeeze(1)",
    "even_rows": "def even_rows(x):\n    return x[1::2]",
}


def run(folder, *words):
    command = [sys.executable, "-m", "stridewise", *words]
    done = subprocess.run(command, cwd=folder, text=True, stdout=subprocess.PIPE)
    assert done.returncode in (0, 1), words
    return done.stdout


def answered(path, answers):
    notebook = json.loads(path.read_text())
    for cell in notebook["cells"]:
        cell["source"] = answers.get(cell["id"], cell["source"])
    return json.dumps(notebook, indent=1)


def make_workspace(top):
    run(top, "start", "workspace", "--no-launch")
    workspace = top / "workspace"
    path = workspace / "exercises" / NOTEBOOK
    copies = {
        "column": WRONG["column"],
        "channels_first": "def channels_first(img):\n    return img.movedim(-1, -3).clone()",
        "center_crop": "def center_crop(img, h, w):\n    return 'an answer to throw away'",
    }
    for answers in (copies, {"column": COLUMN}):
        path.write_text(answered(path, answers))
        run(workspace, "check", path)
    for words in (["reset", "center_crop"], ["hint", "split_heads"], ["stubs", "2"]):
        run(workspace, *words)
    with path.with_suffix(".py").open("a") as script:
        script.write("\n\ndef token_scores(logits):\n    return logits.squeeze(-1)\n")
    (top / "said/progress.json").write_text(run(workspace, "progress", "--json"))


def make_course(top):
    run(top, "course", "init", "course")
    course = top / "course"
    (course / "solutions" / NAME / "own_exercises.py").write_text(OWN_EXERCISES)
    with (course / "solutions" / f"{NAME}.py").open("a") as source:
        source.write(STATEMENT)
    with (course / "nbgrader_config.py").open("a") as config:
        config.write('c.AssignLatePenalties.plugin_class = "stridewise.lms.late.LatePolicy"\n')
    run(course, "build")
    cells = json.loads((course / "solutions" / NOTEBOOK).read_text())["cells"]
    right = {c["id"]: c["source"] for c in cells if c["metadata"]["nbgrader"]["solution"]}
    essay = next(c["id"] for c in cells if c["id"] in right and c["cell_type"] == "markdown")
    release = course / "exercises" / NOTEBOOK
    downloads = {
        "first.zip": {"onesample_5001_90001": answered(release, {"column": COLUMN})},
        "second.zip": {
            "onesample_5001_90011": answered(release, right),
            "twosample_LATE_5002_90012": answered(release, right | WRONG),
            "threesample_5003_90013": answered(release, right)[:2000],
        },
    }
    (top / "canvas.csv").write_text(SHEET)
    for download, files in downloads.items():
        with zipfile.ZipFile(top / download, "w", zipfile.ZIP_DEFLATED) as archive:
            for prefix, content in files.items():
                archive.writestr(f"{prefix}_{NAME}.ipynb", content)
        run(course, "collect", NAME, f"../{download}", "--sheet", "../canvas.csv")
        (top / "said/grade.json").write_text(run(course, "grade", NAME, "--json"))
    with Gradebook(f"sqlite:///{course}/gradebook.db", "course") as gradebook:
        marks = [(essay, "sample1", 1.5), (essay, "sample2", 1), ("column-check", "sample2", 0.5)]
        for cell, student, score in marks:
            grade = gradebook.find_grade(cell, NAME, NAME, student)
            grade.manual_score, grade.needs_manual_grade = score, False
        gradebook.find_comment(essay, NAME, NAME, "sample1").manual_comment = "Name the stride."
        gradebook.db.commit()
    run(course, "export", NAME, "--output", "../said/scores.csv")
    run(course, "export", NAME, "--sheet", "../canvas.csv", "--output", "../said/canvas.csv")


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(checkout):
    for folder in ("chapters", "exercises", "solutions"):
        for path in (checkout / folder).glob("[0-9]*"):
            if not path.name.startswith(NAME):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    os.environ["PYTHONPATH"] = str(checkout / "autograder")
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        (top / "said").mkdir()
        make_workspace(top)
        make_course(top)
        with tarfile.open(Path(__file__).with_name("version-1.tar.gz"), "w:gz") as archive:
            for path in sorted(top.iterdir()):
                archive.add(path, path.name, filter=anonymous)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
