"""The cell with which a notebook installs Stridewise, on Colab or wherever else it is missing."""

import re

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from stridewise.errors import StridewiseError

INSTALL_CELL = "install-stridewise"
# What a learner's notebook imports. pip leaves the versions that are there alone, except a chardet
# from before `detect` took the options that we give it.
LEARNERS_PACKAGES = (
    *("torch", "anywidget", '"chardet>=7.4.1"', "einops", "filelock", "markdown-it-py"),
    *("matplotlib", "nbformat", "psutil", "safetensors"),
)
# IPython or the shell would expand these, even in quotes.
_EXPANDED = re.compile(r'["`$\\{}\r\n]|^-|^\s*$')
_CODE = """\
# Installs Stridewise where it is missing, as on Colab.
import importlib.util

if importlib.util.find_spec("stridewise") is None:
    %pip install --quiet {packages}
    %pip install --quiet --no-deps "{source}"\
"""


def install_cell(source: str) -> NotebookNode:
    """`source` is what pip takes: `git+URL`, or the address or the path of a wheel.

    The package's own requirements are left out, since they would replace Colab's running kernel.
    """
    if _EXPANDED.search(source):
        raise StridewiseError(
            f"A notebook cannot install from {source!r}. Give git+URL, or a wheel's address or "
            "path, with forward slashes and without quotes, braces or dollar signs."
        )
    code = _CODE.format(packages=" ".join(LEARNERS_PACKAGES), source=source)
    cell: NotebookNode = new_code_cell(code, id=INSTALL_CELL)
    return cell
