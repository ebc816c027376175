"""Random padded batches of potentials, and their answers from the plain recursion or from every path."""

import itertools

import numpy as np

from tests.support.generators import random_evidence
from tests.support.reference import by_recursion

SHAPES = "shared", "by item", "by step"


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


def shaped_batch(seed, shape, size, lengths, spread=1.0, forbidden=0.0):
    """The initial, the transition, the evidence and the final. State 0 is never ruled out."""
    rng = np.random.default_rng(seed)
    n_items, n_steps = len(lengths), max(lengths)
    items = () if shape == "shared" else (n_items,)
    steps = (n_steps - 1,) if shape == "by step" else ()
    arrays = []
    for own in (*items, size), (*items, *steps, size, size), (n_items, n_steps, size), (*items, size):
        ruled_out = rng.random(own) < forbidden
        ruled_out[..., 0] = False
        arrays.append(np.where(ruled_out, -np.inf, rng.normal(0, spread, own)))
    return arrays


def every_path(initial, transition, evidence, final, item, length):
    """The score of each path through one item."""
    size = evidence.shape[2]
    starts, ends = (each if each.ndim == 1 else each[item] for each in (initial, final))
    matrices = transition if transition.ndim == 2 else transition[item]
    matrices = np.broadcast_to(matrices, (evidence.shape[1] - 1, size, size))
    return {
        path: starts[path[0]]
        + sum(matrices[t, path[t], path[t + 1]] for t in range(length - 1))
        + sum(evidence[item, t, path[t]] for t in range(length))
        + ends[path[-1]]
        for path in itertools.product(range(size), repeat=length)
    }
