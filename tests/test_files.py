import subprocess
import sys

import pytest

from stridewise.files import decode_text, read_submitted


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a+b+AGE-c ~{ab~}",
        '<meta charset="iso-8859-1"> é',
        "a" * 300_000 + "é",
    ],
    ids=len,
)
def test_utf8_is_never_taken_for_anything_else(text):
    assert decode_text(text.encode()) == text


def test_python_source_needs_no_detector():
    code = (
        "import sys; sys.modules['chardet'] = None\n"
        "from stridewise.files import decode_text\n"
        "print(ascii(decode_text(b'# coding: cp1251\\n\\xdf', is_source=True)[-1]))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "'\\u042f'\n"


def test_a_virtual_environment_is_not_part_of_a_submission(tmp_path):
    work = ["hw.ipynb", "lib/helpers.py", "env/notes.ipynb"]
    others = [".venv/a", "env/pyvenv.cfg", "env/lib/a", "c/conda-meta/a", "c/bin/a", "venv/Lib/a"]
    for name in work + others:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x" * (1 if name in work else 100))
    assert sorted(read_submitted(tmp_path, [], most_bytes=50)) == sorted(work)
