"""Families whose answer is a literal. Each works it out without torch, which then judges."""
