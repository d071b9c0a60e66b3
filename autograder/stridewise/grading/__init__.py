"""Grading a class into an nbgrader course.

`batch.grade_assignment` grades a course's submissions; `single.grade_folder` grades one folder
with no gradebook. Both send `running/` a job, which starts a `kernel/` inside the `sandbox/`.
"""
