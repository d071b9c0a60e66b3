"""What the course's pages tell a learner to call in a cell of their own."""

COMMANDS = ("hint", "progress", "reset", "solution")
