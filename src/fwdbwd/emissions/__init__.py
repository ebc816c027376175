"""Emission families: how each state produces observations."""
