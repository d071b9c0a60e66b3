"""What `reset` says, in a notebook and in a terminal."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stridewise.learner.resetting import ResetOffer
from stridewise.learner.workspace.folder import Workspace

# The extension draws this as a button. Other editors show the Markdown.
_OFFER = "application/vnd.stridewise.reset+json"


@dataclass(frozen=True)
class ResetOutput:
    exercise: str
    offer: ResetOffer

    def __repr__(self) -> str:
        stub, _, backup = self.offer
        kept = f" Your answer, as last saved, is in `backups/{backup.name}`." if backup else ""
        return (
            f"To start `{self.exercise}` again, paste this over your answer. This call changes "
            f"nothing by itself.{kept}\n\n```python\n{stub}\n```"
        )

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        data: dict[str, Any] = {"text/markdown": repr(self)}
        notebook = self.offer.notebook
        if notebook and (workspace := Workspace.around(notebook.parent)):
            path = notebook.resolve().relative_to(workspace.root).as_posix()
            data[_OFFER] = {"exercise": self.exercise, "path": path}
        return data


def resets_in_words(exercise: str, backups: dict[Path, Path]) -> str:
    done = (f"Reset {exercise} in {path}\nYour version is in {to}" for path, to in backups.items())
    return "\n".join(done) or f"As saved, {exercise} is not attempted: there is nothing to reset."
