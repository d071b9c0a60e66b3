"""The exercises' definitions: a module per chapter, each with its `EXERCISES` in teaching order."""

from stridewise.catalog.lookup import OWN_EXERCISES, assignment_of, bundled, find, own

__all__ = ["OWN_EXERCISES", "assignment_of", "bundled", "find", "own"]
