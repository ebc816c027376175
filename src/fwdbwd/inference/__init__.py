"""The questions that a model answers, and their results."""
