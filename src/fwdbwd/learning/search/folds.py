"""Cross-validated EM (Shinozaki and Ostendorf), for states that have many parameters for their steps.

Such a state fits the noise of whichever steps it was given, so the likelihood has a peak for each choice.
"""

from collections.abc import Callable

import numpy as np

from fwdbwd.data.sequences import Offsets, Sequences
from fwdbwd.engine.scratch import matrix_product
from fwdbwd.learning.search.exchanges import PSEUDOCOUNT, beside_the_best, chain_of
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

# Refits, in all the iterations. A few shake the states, and it takes many for a lost one to grow back.
BRIEF, LONG = 10, 100
_SETTLED = 0.005  # of each state's steps; one that is growing back gains more in an iteration
_MOST_FOLDS, _FOLDS_PER_STEP = 8, 5  # the second is for each of the thinnest state's steps per parameter


def cross_validated(
    probs: Floats,
    offsets: Offsets,
    evidence_of: Callable[[Floats, Indices, Indices], Floats],
    n_parameters: float,
    n_refits: int,
    rng: np.random.Generator,
) -> Floats:
    """Other (n, K) probabilities, in which each fold of the steps is judged by what the other folds say.

    evidence_of(weights, rows, others): of the others, under the states that fit those rows.
    n_parameters: of one state.
    """
    n_rows = len(probs)
    logs, counts = np.empty(probs.shape), matrix_product(probs[:-1], probs[1:], True)
    # Few folds shake a thin state out of its noise. More judge a well-filled one more finely.
    n_folds = int(np.clip(_FOLDS_PER_STEP * probs.sum(axis=0).min() / n_parameters, 2, _MOST_FOLDS))
    pooled = n_parameters / n_folds / n_rows  # of each step in every state, so that a small one survives
    for n_done in range(n_folds, n_refits + n_folds, n_folds):
        folds = rng.permutation(n_rows) % n_folds
        for fold in range(n_folds):
            rows, others = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            logs[others] = evidence_of(probs[rows] + pooled, rows, others)
        found = chain_of(counts + PSEUDOCOUNT).smooth(Sequences.of(beside_the_best(logs), offsets), "sum")
        before = counts.sum(axis=1)
        probs, counts = found.probs, found.pairwise
        if n_done >= BRIEF and np.allclose(counts.sum(axis=1), before, _SETTLED):
            break
    return probs
