"""A library's loops are not the learner's, wherever it is installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import einops
import pytest

SCRIPT = """
import sys
sys.path[:0] = sys.argv[1:]
import einops
from stridewise import catalog
from stridewise.checking.judge.verdicts import evaluate
from helpers import row_by_row

# With seven axes, einops's planning for a new shape runs enough lines to look like a loop.
def window_attention(q, k, v, heads, side):
    grid, squares = "b (r i) (c j) (h d)", "b r c h (i j) d"
    cut = {"i": side, "j": side, "h": heads}
    q, k, v = (einops.rearrange(t, f"{grid}->{squares}", **cut) for t in (q, k, v))
    mixed = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v
    return einops.rearrange(mixed, f"{squares}->{grid}", i=side)

print(einops.__file__)
for _ in range(2):
    print(evaluate(catalog.find("window_attention"), window_attention).kind)
print(evaluate(catalog.find("scale_rows"), lambda x, w: row_by_row(x, w)).kind)
"""
HELPERS = """
import torch

def row_by_row(x, w):
    return torch.stack([row * weight for row, weight in zip(x, w)])
"""


@pytest.mark.parametrize(
    ("folder", "on_pythonpath"),
    [("user/lib/site-packages", False), ("elsewhere", True), ("project/vendored", False)],
)
def test_einops_passes_the_first_time_and_a_learners_module_still_loops(
    tmp_path, folder, on_pythonpath
):
    library, project = tmp_path / folder, tmp_path / "project"
    shutil.copytree(Path(einops.__file__).parent, library / "einops")
    project.mkdir(exist_ok=True)
    (project / "main.py").write_text(SCRIPT)
    (project / "helpers.py").write_text(HELPERS)
    paths = [str(library)] * on_pythonpath + os.environ.get("PYTHONPATH", "").split(os.pathsep)
    run = subprocess.run(
        [sys.executable, "main.py", *[str(library)] * (not on_pythonpath)],
        cwd=project,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))},
        capture_output=True,
        text=True,
    )
    imported = str(library / "einops" / "__init__.py")
    assert run.stdout.splitlines() == [imported, "passed", "passed", "loop"], run.stderr
