"""Random effects and smooths, which are integrated out by Laplace's method."""
