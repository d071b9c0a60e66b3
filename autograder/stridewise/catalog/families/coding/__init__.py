"""Families whose answer is a function, which running torch does not give away."""
