"""Generated problems, one after another, chosen for this learner."""
