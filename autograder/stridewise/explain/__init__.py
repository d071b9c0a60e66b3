"""Pictures, explanations, traces and the explorer."""
