"""The guides that need the optimiser for their starting values."""

from fwdbwd.learning.guides import family, linked  # noqa: F401
