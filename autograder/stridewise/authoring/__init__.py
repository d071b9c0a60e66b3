"""Building the notebooks from their sources, and proving the exercises sound."""
