"""Uncertainty beyond the observed information: sandwich errors, the bootstrap and the posterior."""
