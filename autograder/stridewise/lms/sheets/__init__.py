"""Reading a grade sheet, and filling it in."""
