"""`hint`, `solution`, `reset` and `progress`, as a notebook calls them."""

from dataclasses import dataclass
from pathlib import Path

from stridewise.explain.show import display
from stridewise.learner.hints import next_hints
from stridewise.learner.journal import Journal
from stridewise.learner.workspace import Workspace


@dataclass(frozen=True)
class _Page:
    """Markdown in a notebook, and text anywhere else."""

    markdown: str
    text: str = ""

    def __repr__(self) -> str:
        return self.text or self.markdown

    def _repr_markdown_(self) -> str:
        return self.markdown


def hint(exercise_id: str) -> None:
    """Show one more hint than last time, from a nudge to nearly the answer."""
    journal = Journal.of(Workspace.around(Path.cwd()))
    reveal = f'from stridewise import solution; solution("{exercise_id}", reveal=True)'
    display(_Page(next_hints(exercise_id, Path.cwd(), journal, reveal)))
