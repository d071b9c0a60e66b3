"""A learner on their own: the workspace, checks, progress and hints."""
