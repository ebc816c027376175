"""What one would write for a job that no library does: scaled forward-backward in Numba, on one thread."""

import numpy as np
from numba import njit

compiled = njit(fastmath=True, cache=False)


@compiled
def smooth(initial, matrices, densities, codes):
    """matrices: one, or one for each move. Step t has the densities of row codes[t]."""
    n_steps, size = len(codes), len(initial)
    probs = np.zeros((n_steps, size))
    probs[0] = initial
    for t in range(n_steps):
        alpha = probs[t]
        if t:
            matrix = matrices[min(t - 1, len(matrices) - 1)]
            for i in range(size):
                before = probs[t - 1, i]
                for j in range(size):
                    alpha[j] += before * matrix[i, j]
        total = 0.0
        for j in range(size):
            alpha[j] *= densities[codes[t], j]
            total += alpha[j]
        for j in range(size):
            alpha[j] /= total
    beta, weighed = np.ones(size), np.empty(size)
    for t in range(n_steps - 2, -1, -1):
        matrix = matrices[min(t, len(matrices) - 1)]
        for j in range(size):
            weighed[j] = beta[j] * densities[codes[t + 1], j]
        total = 0.0
        for i in range(size):
            value = 0.0
            for j in range(size):
                value += matrix[i, j] * weighed[j]
            beta[i] = value
            total += value * probs[t, i]
        for i in range(size):
            beta[i] /= total
            probs[t, i] *= beta[i]
    return probs


@compiled
def copy_haplotypes(jumps, log_evidence):
    """Li and Stephens' model, with a uniform target, in O(K) a step."""
    n_steps, size = log_evidence.shape
    densities, probs = np.exp(log_evidence), np.empty((n_steps, size))
    for t in range(n_steps):
        total = 0.0
        for k in range(size):
            prior = (1 - jumps[t - 1]) * probs[t - 1, k] + jumps[t - 1] / size if t else 1 / size
            probs[t, k] = prior * densities[t, k]
            total += probs[t, k]
        for k in range(size):
            probs[t, k] /= total
    beta = np.ones(size)
    for t in range(n_steps - 2, -1, -1):
        mean = total = 0.0
        for k in range(size):
            beta[k] *= densities[t + 1, k]
            mean += beta[k] / size
        for k in range(size):
            beta[k] = (1 - jumps[t]) * beta[k] + jumps[t] * mean
            total += beta[k] * probs[t, k]
        for k in range(size):
            beta[k] /= total
            probs[t, k] *= beta[k]
    return probs
