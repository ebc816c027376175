"""Every call as a plain Numba loop: scaled, with fastmath, on one thread, and with no check of its input."""

# ruff: noqa: NPY002 (the quickest random numbers inside Numba)

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import njit

compiled = njit(fastmath={"reassoc", "contract", "nsz", "arcp", "afn"})
inlined = njit(fastmath={"reassoc", "contract", "nsz", "arcp", "afn"}, inline="always")


@inlined
def constant(moves, t, work):
    return moves[0]


@inlined
def listed(moves, t, work):
    return moves[0][t - 1]


@inlined
def logit(moves, t, work):
    intercepts, slopes, z = moves
    for i in range(len(work)):
        total = 0.0
        for j in range(len(work)):
            work[i, j] = np.exp(intercepts[i, j] + slopes[i, j] * z[t])
            total += work[i, j]
        for j in range(len(work)):
            work[i, j] /= total
    return work


@inlined
def rates(moves, t, work):
    vectors, values, inverse, gaps = moves
    work[:] = 0
    for k in range(len(work)):
        decay = np.exp(values[k] * gaps[t])
        for i in range(len(work)):
            for j in range(len(work)):
                work[i, j] += vectors[i, k] * decay * inverse[k, j]
    return work


def by_matrix(matrix_at: Any) -> SimpleNamespace:
    """The steps of a chain whose matrix into row t is matrix_at(moves, t, work)."""

    @inlined
    def forward(moves, t, work, source, target):
        matrix = matrix_at(moves, t, work)
        target[:] = 0
        for i in range(len(source)):
            for j in range(len(source)):
                target[j] += source[i] * matrix[i, j]

    @inlined
    def backward(moves, t, work, source, target):
        matrix = matrix_at(moves, t, work)
        for i in range(len(source)):
            total = 0.0
            for j in range(len(source)):
                total += matrix[i, j] * source[j]
            target[i] = total

    @inlined
    def best(moves, t, work, source, target, origins):
        logs = matrix_at(moves, t, work)
        for j in range(len(source)):
            top, origin = -np.inf, 0
            for i in range(len(source)):
                score = source[i] + (np.log(logs[i, j]) if takes_logs else logs[i, j])
                if score > top:
                    top, origin = score, i
            target[j], origins[j] = top, origin

    @inlined
    def into(moves, t, work, j, out):
        out[:] = matrix_at(moves, t, work)[:, j]

    @inlined
    def onward(moves, t, work, i):
        return drawn(matrix_at(moves, t, work)[i], 1.0)

    takes_logs = matrix_at in (logit, rates)  # or else the caller has
    return SimpleNamespace(forward=forward, backward=backward, best=best, into=into, onward=onward)


def by_jumps() -> SimpleNamespace:
    """moves: the rate, the target and its logarithms, and each row's distance."""

    @inlined
    def forward(moves, t, work, source, target):
        stay = np.exp(-moves[0] * moves[3][t])
        for j in range(len(source)):
            target[j] = stay * source[j] + (1 - stay) * moves[1][j]

    @inlined
    def backward(moves, t, work, source, target):
        stay, total = np.exp(-moves[0] * moves[3][t]), 0.0
        for j in range(len(source)):
            total += moves[1][j] * source[j]
        for j in range(len(source)):
            target[j] = stay * source[j] + (1 - stay) * total

    @inlined
    def best(moves, t, work, source, target, origins):
        stay, top = np.exp(-moves[0] * moves[3][t]), source.argmax()
        jumped = source[top] + np.log(1 - stay)
        for j in range(len(source)):
            stayed = source[j] + np.log(stay + (1 - stay) * moves[1][j])
            origins[j] = j if stayed >= jumped + moves[2][j] else top
            target[j] = max(stayed, jumped + moves[2][j])

    @inlined
    def into(moves, t, work, j, out):
        stay = np.exp(-moves[0] * moves[3][t])
        out[:] = (1 - stay) * moves[1][j]
        out[j] += stay

    @inlined
    def onward(moves, t, work, i):
        return i if np.random.random() < np.exp(-moves[0] * moves[3][t]) else drawn(moves[1], 1.0)

    return SimpleNamespace(forward=forward, backward=backward, best=best, into=into, onward=onward)


@inlined
def drawn(weights, total):
    left, k = np.random.random() * total - weights[0], 0
    while left > 0 and k < len(weights) - 1:
        k += 1
        left -= weights[k]
    return k


@cache
def loops(matrix_at: Callable[..., Any] | None) -> SimpleNamespace:
    """For a kind of matrix, or None for stay-or-jump. They overwrite the (T, K) log-densities."""
    steps = by_matrix(matrix_at) if matrix_at else by_jumps()
    forward, backward, best, into, onward = vars(steps).values()
    side = 1 if matrix_at in (logit, rates) else 0

    @inlined
    def weigh(logs, alpha):
        top, total = logs.max(), 0.0
        for k in range(len(alpha)):
            logs[k] = np.exp(logs[k] - top)
            alpha[k] *= logs[k]
            total += alpha[k]
        for k in range(len(alpha)):
            alpha[k] /= total
        return top + np.log(total)

    @compiled
    def log_likelihood(initial, moves, logs, offsets):
        alpha, other, total = np.empty(len(initial)), np.empty(len(initial)), 0.0
        work = np.empty((side * len(initial), side * len(initial)))
        for s in range(len(offsets) - 1):
            alpha[:] = initial
            for t in range(offsets[s], offsets[s + 1]):
                if t > offsets[s]:
                    forward(moves, t, work, alpha, other)
                    alpha, other = other, alpha
                total += weigh(logs[t], alpha)
        return total

    @compiled
    def filter(initial, moves, logs, offsets):
        probs, work = np.empty_like(logs), np.empty((side * len(initial), side * len(initial)))
        for s in range(len(offsets) - 1):
            probs[offsets[s]] = initial
            for t in range(offsets[s], offsets[s + 1]):
                if t > offsets[s]:
                    forward(moves, t, work, probs[t - 1], probs[t])
                weigh(logs[t], probs[t])
        return probs

    @compiled
    def smooth(initial, moves, logs, offsets):
        probs, size = filter(initial, moves, logs, offsets), len(initial)
        beta, weighed, work = np.empty(size), np.empty(size), np.empty((side * size, side * size))
        for s in range(len(offsets) - 1):
            beta[:] = 1
            for t in range(offsets[s + 1] - 1, offsets[s], -1):
                for k in range(size):
                    weighed[k] = beta[k] * logs[t, k]
                backward(moves, t, work, weighed, beta)
                total = 0.0
                for k in range(size):
                    total += beta[k] * probs[t - 1, k]
                for k in range(size):
                    beta[k] /= total
                    probs[t - 1, k] *= beta[k]
        return probs

    @compiled
    def viterbi(log_initial, moves, logs, offsets):
        size, path, origins = len(log_initial), np.empty(len(logs), np.intp), np.empty(logs.shape, np.int32)
        scores, work = np.empty(size), np.empty((side * size, side * size))
        for s in range(len(offsets) - 1):
            scores[:] = log_initial
            for t in range(offsets[s], offsets[s + 1]):
                if t > offsets[s]:
                    best(moves, t, work, logs[t - 1], scores, origins[t])
                for k in range(size):
                    logs[t, k] += scores[k]
            path[offsets[s + 1] - 1] = logs[offsets[s + 1] - 1].argmax()
            for t in range(offsets[s + 1] - 1, offsets[s], -1):
                path[t - 1] = origins[t, path[t]]
        return path

    @compiled
    def sample_paths(initial, moves, logs, offsets):
        probs, size = filter(initial, moves, logs, offsets), len(initial)
        path, weights, work = (
            np.empty(len(logs), np.intp),
            np.empty(size),
            np.empty((side * size, side * size)),
        )
        for s in range(len(offsets) - 1):
            path[offsets[s + 1] - 1] = drawn(probs[offsets[s + 1] - 1], 1.0)
            for t in range(offsets[s + 1] - 1, offsets[s], -1):
                into(moves, t, work, path[t], weights)
                total = 0.0
                for k in range(size):
                    weights[k] *= probs[t - 1, k]
                    total += weights[k]
                path[t - 1] = drawn(weights, total)
        return path

    @compiled
    def walk(initial, moves, length):
        path, work = np.empty(length, np.intp), np.empty((side * len(initial), side * len(initial)))
        path[0] = drawn(initial, 1.0)
        for t in range(1, length):
            path[t] = onward(moves, t, work, path[t - 1])
        return path

    @compiled
    def carry_on(last, moves, logs, row, stride):
        """Filter the next rows of one stream from its last ones (stride 0), or a row of each of many (1)."""
        probs, work = np.empty_like(logs), np.empty((side * last.shape[1], side * last.shape[1]))
        for t in range(len(logs)):
            before = last[t] if stride else probs[t - 1] if t else last[-1]
            forward(moves, row + t, work, before, probs[t])
            weigh(logs[t], probs[t])
        return probs

    calls = log_likelihood, filter, smooth, viterbi, sample_paths, walk, carry_on
    return SimpleNamespace(**{call.__name__: call for call in calls})


@compiled
def normal(x, means, variances):
    logs, constants = np.empty((len(x), len(means))), -0.5 * np.log(2 * np.pi * variances).sum(axis=1)
    precisions = 0.5 / variances
    for t in range(len(x)):
        for k in range(len(means)):
            total = constants[k]
            for d in range(x.shape[1]):
                total -= (x[t, d] - means[k, d]) ** 2 * precisions[k, d]
            logs[t, k] = total
    return logs


@compiled
def autoregressive(x, intercepts, slopes, variances):
    logs, constants = np.zeros((len(x), len(slopes))), -0.5 * np.log(2 * np.pi * variances)
    for t in range(1, len(x)):
        for k in range(len(slopes)):
            logs[t, k] = constants[k] - (x[t] - intercepts[k] - slopes[k] * x[t - 1]) ** 2 / (
                2 * variances[k]
            )
    return logs


@compiled
def autoregression(path, noise, intercepts, slopes, variances):
    before = 0.0
    for t, k in enumerate(path):
        before = noise[t] = intercepts[k] + slopes[k] * before + np.sqrt(variances[k]) * noise[t]
    return noise


@compiled
def poisson_regression(x, z, coefficients, log_factorials):
    logs = np.empty((len(x), len(coefficients)))
    for t in range(len(x)):
        for k in range(len(coefficients)):
            linear = coefficients[k, 0] + coefficients[k, 1] * z[t]
            logs[t, k] = x[t] * linear - np.exp(linear) - log_factorials[x[t]]
    return logs


@compiled
def log_ways(counts, log_factorials, of_totals):
    """Less each row's log-factorials, and plus that of its total if asked."""
    logs = np.zeros((len(counts), 1))
    for t in range(len(counts)):
        total = 0
        for count in counts[t]:
            logs[t, 0] -= log_factorials[count]
            total += count
        if of_totals:
            logs[t, 0] += log_factorials[total]
    return logs
