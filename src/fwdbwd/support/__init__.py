"""Checks, text and files: what every layer needs, and none of it about Markov models."""
