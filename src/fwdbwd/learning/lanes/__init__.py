"""Climbing several small models at once, one in each SIMD lane.

Python would be most of the time otherwise.
"""
