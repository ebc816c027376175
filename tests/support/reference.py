"""Slow, plain versions of the algorithms, which share no code with the library."""

from itertools import product
from types import SimpleNamespace

import numpy as np


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values, np.longdouble))


def _logs(initial, transition, log_evidence, final, initial_time):
    """The first state's distribution, a matrix for each transition, and the stop weights, as logarithms."""
    n_steps, size = np.shape(log_evidence)
    matrices = np.broadcast_to(log(transition), (n_steps - initial_time, size, size))
    start = log(initial)
    if initial_time == 0:
        start, matrices = np.logaddexp.reduce(start[:, None] + matrices[0]), matrices[1:]
    return start, matrices, np.zeros(size) if final is None else log(final)


def by_recursion(initial, transition, log_evidence, final=None, initial_time=1):
    """Forward-backward and Viterbi on logarithms, in the widest float that NumPy has."""
    start, matrices, stop = _logs(initial, transition, log_evidence, final, initial_time)
    evidence, total = np.asarray(log_evidence, np.longdouble), np.logaddexp.reduce
    alpha, beta, best = np.empty_like(evidence), np.empty_like(evidence), start + evidence[0]
    alpha[0], beta[-1] = best, stop
    for t, matrix in enumerate(matrices):
        alpha[t + 1] = total(alpha[t][:, None] + matrix) + evidence[t + 1]
        best = (best[:, None] + matrix).max(axis=0) + evidence[t + 1]
    for t in reversed(range(len(matrices))):
        beta[t] = total(matrices[t] + evidence[t + 1] + beta[t + 1], axis=1)
    log_likelihood = total(alpha[-1] + stop)
    if log_likelihood == -np.inf:
        alive = alpha.max(axis=1) > -np.inf
        return SimpleNamespace(log_likelihood=-np.inf, first_impossible=min(alive.sum(), len(alive) - 1))
    pairs = alpha[:-1, :, None] + matrices + (evidence + beta)[1:, None, :]
    return SimpleNamespace(
        log_likelihood=float(log_likelihood),
        filtered=np.exp(alpha - total(alpha, axis=1, keepdims=True)).astype(float),
        smoothed=np.exp(alpha + beta - log_likelihood).astype(float),
        pairwise=np.exp(pairs - log_likelihood).astype(float),
        best_log_prob=float((best + stop).max()),
        log_alpha=alpha.astype(float),
        log_beta=beta.astype(float),
    )


def path_log_probs(initial, transition, log_evidence, final=None, initial_time=1):
    """log P(path, data) for every path."""
    start, matrices, stop = _logs(initial, transition, log_evidence, final, initial_time)
    n_steps, size = np.shape(log_evidence)
    return {
        path: start[path[0]]
        + sum(matrices[t][path[t], path[t + 1]] for t in range(n_steps - 1))
        + sum(np.longdouble(log_evidence[t][state]) for t, state in enumerate(path))
        + stop[path[-1]]
        for path in product(range(size), repeat=n_steps)
    }


def by_enumeration(initial, transition, log_evidence, final=None, initial_time=1):
    """The same answers from the definition: a sum over every path."""
    scores = path_log_probs(initial, transition, log_evidence, final, initial_time)
    log_likelihood = np.logaddexp.reduce(list(scores.values()))
    if log_likelihood == -np.inf:
        return SimpleNamespace(log_likelihood=-np.inf)
    n_steps, size = np.shape(log_evidence)
    smoothed, pairwise = np.zeros((n_steps, size)), np.zeros((n_steps - 1, size, size))
    for path, score in scores.items():
        smoothed[range(n_steps), path] += np.exp(score - log_likelihood)
        pairwise[range(n_steps - 1), path[:-1], path[1:]] += np.exp(score - log_likelihood)
    return SimpleNamespace(
        log_likelihood=float(log_likelihood),
        smoothed=smoothed,
        pairwise=pairwise,
        best_log_prob=float(max(scores.values())),
    )
