"""Cross-validated EM (Shinozaki and Ostendorf), for states that have many parameters for their steps.

Such a state fits the noise of whichever steps it was given, so the likelihood has a peak for each choice.
"""

from collections.abc import Callable

import numpy as np

from fwdbwd.data.sequences import Offsets, Sequences
from fwdbwd.model import Chain
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats

_ITERATIONS = 5
_LOOSENING = 1e-3
_WORST = 50.0  # that one step can count against a state


def cross_validated(
    probs: Floats,
    matrix: Floats,
    offsets: Offsets,
    evidence_of: Callable[[Floats, Indices, Indices], Floats],
    pooling: float,
    rng: np.random.Generator,
) -> Floats:
    """Other (n, K) probabilities, in which each half of the steps is judged by what the other half says.

    evidence_of(weights, rows, others): of the others, under the states that fit those rows.
    pooling: how many steps' worth of all the data each state gets, so that a small one survives the halving.
    """
    n_rows, size = probs.shape
    chain = Chain(np.full(size, 1 / size), (1 - _LOOSENING) * matrix + _LOOSENING / size)
    logs = np.empty(probs.shape)
    for _ in range(_ITERATIONS):
        halves = [np.sort(own) for own in np.array_split(rng.permutation(n_rows), 2)]
        for rows, others in halves, halves[::-1]:
            logs[others] = evidence_of(probs[rows] + pooling / n_rows, rows, others)
        with np.errstate(invalid="ignore"):
            beside_the_best = np.fmax(logs - logs.max(axis=1, keepdims=True), -_WORST)
        probs = chain.smooth(Sequences.of(beside_the_best, offsets)).probs
    return probs
