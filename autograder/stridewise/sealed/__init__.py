"""Tasks whose definitions stay with the grader. Notebooks that were handed out import these."""

from stridewise.sealed.opening import load_examples, open_exam, show_question

__all__ = ["load_examples", "open_exam", "show_question"]
