"""Group work: who is in which group, and the one submission that they share."""
