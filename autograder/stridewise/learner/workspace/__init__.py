"""The learner's folder: making it, opening it, and what is kept in it."""
