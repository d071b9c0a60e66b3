"""The course's site, which Sphinx makes from the committed notebooks and the manual."""
