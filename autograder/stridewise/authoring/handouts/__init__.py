"""The one file that a student gets: a notebook, or a zip."""
