"""The parts of `notebooks.rebuild`."""
