"""Random padded batches of potentials, and their answers from the plain recursion."""

import numpy as np

from tests.support.generators import random_evidence
from tests.support.reference import by_recursion


def random_batch(seed, size, lengths, evidence="outliers"):
    rng = np.random.default_rng(seed)
    initial, transition = rng.normal(3, 2, size), rng.normal(1, [1, 400][seed % 2], (size, size))
    transition[(rng.random((size, size)) < 0.3) & ~np.eye(size, dtype=bool)] = -np.inf
    padded = np.full((len(lengths), max(lengths) + 1, size), np.nan)
    for row, length in zip(padded, lengths, strict=True):
        row[:length] = random_evidence(evidence, length, size, rng)
    return initial, transition, padded, np.array(lengths)


def plain_answers(initial, transition, evidence, lengths, weights):
    """The log-likelihoods, the best scores, and the gradients of weights @ log-likelihoods."""
    scores = np.zeros((2, len(lengths)))
    gradients = [0 * initial, np.zeros_like(transition), np.zeros_like(evidence)]
    for number in np.flatnonzero(lengths):
        rows = slice(lengths[number])
        truth = by_recursion(
            *(np.exp(np.longdouble(logs)) for logs in (initial, transition)), evidence[number, rows]
        )
        scores[:, number] = truth.log_likelihood, truth.best_log_prob
        gradients[0] += weights[number] * truth.smoothed[0]
        gradients[1] += weights[number] * truth.pairwise.sum(axis=0)
        gradients[2][number, rows] = weights[number] * truth.smoothed
    return *scores, gradients
