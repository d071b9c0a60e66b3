"""Learning management systems: downloads in, grades out."""
