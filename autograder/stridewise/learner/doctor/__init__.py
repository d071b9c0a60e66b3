"""Looks for what would stop the course from working here, and says how to mend it."""
