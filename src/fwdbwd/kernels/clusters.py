"""k-means, for starting values."""

import math

from fwdbwd.kernels.jit import Floats, Ints, helper, kernel
from fwdbwd.kernels.simd import pointer

_LEAST_CHANCE = 1e-12  # of being a seed, so that points that are all alike still have one


@helper
def _distance(points: Floats, row: int, centres: Floats, index: int) -> float:
    point, centre = pointer(points, row, 0), pointer(centres, index, 0)
    total = 0.0
    for d in range(points.shape[1]):
        total += (point[d] - centre[d]) ** 2
    return total


@helper
def _drawn(chances: Floats, uniform: float) -> int:
    total = 0.0
    for chance in chances:
        total += chance + _LEAST_CHANCE
    left = uniform * total
    for row in range(len(chances)):
        left -= chances[row] + _LEAST_CHANCE
        if left <= 0:
            return row
    return len(chances) - 1


@helper
def _claim(points: Floats, centres: Floats, index: int, distances: Floats, labels: Ints) -> None:
    """Give a centre the points that are nearer to it than to those before it."""
    for row in range(len(points)):
        distance = _distance(points, row, centres, index)
        nearest = distances[row] if index else math.inf
        labels[row] = index if distance < nearest else labels[row]
        distances[row] = min(distance, nearest)


@helper
def _best_seed(points: Floats, distances: Floats, uniforms: Floats) -> int:
    """Of some that are drawn by their distances, the one that leaves the least."""
    if len(uniforms) == 1:
        return int(_drawn(distances, uniforms[0]))
    best, least = 0, math.inf
    for uniform in uniforms:
        seed, left = _drawn(distances, uniform), 0.0
        for row in range(len(points)):
            left += min(_distance(points, row, points, seed), distances[row])
        if left < least:
            best, least = seed, left
    return best


@kernel
def k_means(
    points: Floats,
    uniforms: Floats,
    rounds: int,
    centres: Floats,
    sizes: Floats,
    distances: Floats,
    labels: Ints,
) -> None:
    """Fill labels, from seeds that lie far apart and then some rounds of Lloyd's algorithm.

    uniforms: (count, tries), for greedy k-means++. centres: (count, D), sizes: (count,) and distances: (n,)
    are zeroed scratch.
    """
    n_rows, columns = points.shape
    for index in range(len(centres)):
        seed = _best_seed(points, distances, uniforms[index])
        for d in range(columns):
            centres[index, d] = points[seed, d]
        _claim(points, centres, index, distances, labels)
    for _ in range(rounds):
        for index in range(len(centres)):
            sizes[index] = 0
            for d in range(columns):
                centres[index, d] = 0
        for row in range(n_rows):
            sizes[labels[row]] += 1
            for d in range(columns):
                centres[labels[row], d] += points[row, d]
        for index in range(len(centres)):
            for d in range(columns):
                centres[index, d] /= max(sizes[index], 1.0)
            _claim(points, centres, index, distances, labels)
