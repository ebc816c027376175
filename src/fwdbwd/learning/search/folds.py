"""Cross-validated EM (Shinozaki and Ostendorf), for states that have many parameters for their steps.

Such a state fits the noise of whichever steps it was given, so the likelihood has a peak for each choice.
"""

from collections.abc import Callable

import numpy as np

from fwdbwd.data.sequences import Offsets, Sequences
from fwdbwd.learning.search.exchanges import beside_the_best
from fwdbwd.model import Chain
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_REFITS = 10  # in all the iterations
_MOST_FOLDS, _FOLDS_PER_STEP = 8, 5  # the second is for each of the thinnest state's steps per parameter
_LOOSENING = 1e-3


def cross_validated(
    probs: Floats,
    matrix: Floats,
    offsets: Offsets,
    evidence_of: Callable[[Floats, Indices, Indices], Floats],
    n_parameters: float,
    rng: np.random.Generator,
) -> Floats:
    """Other (n, K) probabilities, in which each fold of the steps is judged by what the other folds say.

    evidence_of(weights, rows, others): of the others, under the states that fit those rows.
    n_parameters: of one state.
    """
    n_rows, size = probs.shape
    chain = Chain(np.full(size, 1 / size), (1 - _LOOSENING) * matrix + _LOOSENING / size)
    logs = np.empty(probs.shape)
    # Few folds shake a thin state out of its noise. More judge a well-filled one more finely.
    n_folds = int(np.clip(_FOLDS_PER_STEP * probs.sum(axis=0).min() / n_parameters, 2, _MOST_FOLDS))
    pooled = n_parameters / n_folds / n_rows  # of each step in every state, so that a small one survives
    for _ in range(-(-_REFITS // n_folds)):
        folds = rng.permutation(n_rows) % n_folds
        for fold in range(n_folds):
            rows, others = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            logs[others] = evidence_of(probs[rows] + pooled, rows, others)
        probs = chain.smooth(Sequences.of(beside_the_best(logs), offsets)).probs
    return probs
