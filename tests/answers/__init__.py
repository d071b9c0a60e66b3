"""Right answers that are written differently from the solutions: a module per chapter."""

import importlib


def right_answers(assignment):
    return importlib.import_module(f"tests.answers.ch{assignment}").RIGHT
