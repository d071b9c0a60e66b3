"""Grading a class into an nbgrader course.

`batch.grade_assignment` grades a course's submissions; `single.grade_folder` grades one folder
with no gradebook.
"""
