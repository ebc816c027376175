"""Runs the kernels: cuts the work into pieces, picks a kernel for each, checks joins, runs threads."""
