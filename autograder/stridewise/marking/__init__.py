"""Marking in spreadsheets: answers go out without names, and scores and comments come back."""
