"""A module for each system: how it names a download's files, and lays out a grade sheet."""
