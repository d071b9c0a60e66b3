"""Brings this release's material into a course, around the instructor's edits and the grades."""
