"""Acting as a learner: running commands, and typing into the notebook on views."""

import json
from pathlib import Path
from typing import NamedTuple

VIEWS = Path("exercises/02_views/02_views.ipynb")
RIGHT = {
    "column": "def column(x, j):\n    return x[:, j]",
    "channels_first": "def channels_first(img):\n    return img.movedim(-1, -3)",
    "token_scores": "def token_scores(logits):\n    return logits.squeeze(-1)",
    "predict_chunk": "def predict_chunk():\n    return [0, 3, 6]",
}
COPIES = {name: f"{RIGHT[name]}.clone()" for name in ("column", "channels_first")}


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return {row["exercise"]: row for row in json.loads(self.out)["results"]}

    @property
    def attempted(self):
        kinds = {name: row["kind"] for name, row in self.rows.items()}
        return {name: kind for name, kind in kinds.items() if kind != "not_attempted"}


def edit(path, change):
    notebook = json.loads(path.read_text("utf-8"))
    change(notebook["cells"])
    path.write_text(json.dumps(notebook), "utf-8")


def answer(path, **sources):
    def change(cells):
        for cell in cells:
            cell["source"] = sources.get(cell.get("id"), cell["source"])

    edit(path, change)


def add_cells(path, *sources, at=3):
    new = [
        {"cell_type": "code", "metadata": {}, "source": s, "outputs": [], "execution_count": None}
        for s in sources
    ]
    edit(path, lambda cells: cells.__setitem__(slice(at, at), new))


def texts(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return {cell.get("id", n): "".join(cell["source"]) for n, cell in enumerate(cells)}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
