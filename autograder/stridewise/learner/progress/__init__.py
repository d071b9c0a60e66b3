"""Checking the learner's saved files, and saying how far they have got."""
