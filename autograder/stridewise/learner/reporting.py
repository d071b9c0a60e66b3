"""A verdict as a learner reads it."""

from stridewise.course import sections
from stridewise.explain.picture.picture import Picture
from stridewise.verdict import Verdict

_WIDTH = 96


def report(verdict: Verdict, *, in_terminal: bool = False) -> str:
    """The message, what the answer printed, and where to turn next."""
    parts = [verdict.text(_WIDTH)]
    if in_terminal and verdict.panels:
        parts.append(Picture(verdict.panels).text)
    if verdict.output:
        which = "one of the inputs" if verdict.passed else "this input"
        parts.append(f"On {which} your code printed:\n{verdict.output}")
    if verdict.section_id:
        name = verdict.exercise
        hint = f"run `stridewise hint {name}`" if in_terminal else f'take a hint("{name}")'
        parts.append(f"{reread(verdict.section_id)}, or {hint}.")
    return "\n\n".join(parts)


def reread(section_id: str) -> str:
    section = sections.find(section_id)
    where = f" in chapter {section.chapter}" if section else ""
    return f'Reread "{sections.heading(section_id)}"{where}'
