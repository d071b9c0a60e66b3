"""A student's folder: read, made ready to run, and written back as autograded."""
