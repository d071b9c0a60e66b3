"""What an author writes: an exercise, its cases and its contract."""
