"""`explore`: a widget in which the reader changes a layout and sees where it leads."""
