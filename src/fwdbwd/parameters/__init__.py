"""The numbers that a fit learns: their declarations, domains and constraints."""
