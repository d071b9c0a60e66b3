"""Times `stridewise --help` and `stridewise progress` on a workspace with every exercise solved."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stridewise.course import chapters
from stridewise.learner.workspace.installing import install

REPEATS = 9


def seconds(*arguments: str) -> float:
    """Wall time of the whole process, the interpreter's start included."""
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "stridewise", *arguments], check=True, capture_output=True
    )
    return time.perf_counter() - began


def report(what: str, times: list[float]) -> None:
    spread = f"{min(times):.2f} to {max(times):.2f}, n = {len(times)}"
    print(f"{what:44} median {statistics.median(times):6.2f} s  ({spread})")


def change_one_answer(path: Path, exercise: str) -> None:
    notebook = json.loads(path.read_bytes())
    cell = next(cell for cell in notebook["cells"] if cell["id"] == exercise)
    cell["source"].insert(0, "\n")
    path.write_text(json.dumps(notebook))


def main() -> None:
    assignments = chapters.bundled()
    count = sum(len(assignment.ids) for assignment in assignments)
    report("--help", [seconds("--help") for _ in range(REPEATS)])
    with tempfile.TemporaryDirectory() as folder:
        workspace, _ = install(Path(folder))
        for assignment in assignments:
            shutil.copy(assignment.solved, workspace.notebook(assignment.name))
        report(f"progress, first time, {count} exercises solved", [seconds("progress", folder)])
        report("progress, nothing changed", [seconds("progress", folder) for _ in range(REPEATS)])
        times = []
        for _ in range(3):
            change_one_answer(workspace.notebook(assignments[0].name), assignments[0].ids[-1])
            times.append(seconds("progress", folder))
        report("progress, one answer changed", times)


if __name__ == "__main__":
    main()
