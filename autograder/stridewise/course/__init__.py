"""The outline of a course and of an assignment. It needs neither torch nor nbformat."""
