"""Grading a class into an nbgrader course."""
