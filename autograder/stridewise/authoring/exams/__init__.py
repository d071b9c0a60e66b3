"""Making an exam: its questions, their pools of variants, and its notebook."""
