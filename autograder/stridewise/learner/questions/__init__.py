"""The questions that a chapter asks before it tells."""
