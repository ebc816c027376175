"""Numba kernels: arrays in, arrays out. They check no bounds, so only checked input may reach them."""
