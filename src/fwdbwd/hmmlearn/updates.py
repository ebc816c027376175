"""The M-step for the chain, and the arithmetic that the emissions' M-steps share."""

from typing import Any

import numpy as np

from fwdbwd.inference.core import Core
from fwdbwd.learning.corpus import Counts
from fwdbwd.support.checks import Floats


def dirichlet_mode(counts: Floats, prior: Any, previous: Floats) -> Floats:
    """Each row's likeliest distribution under the prior. A row with no weight stays as it was."""
    weights = np.maximum(counts + (np.asarray(prior) - 1), 0)
    return quotient(weights, weights.sum(axis=-1, keepdims=True), previous)


def quotient(numerators: Floats, denominators: Floats, previous: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(denominators > 1e-300, numerators / denominators, previous)


def update_chain(estimator: Any, model: Core, counts: Counts) -> None:
    if "s" in estimator.params:
        initial = model.start.given
        prior = np.where(initial > 0, estimator.startprob_prior, 1)
        estimator.startprob_ = dirichlet_mode(counts.first, prior, initial)
    if "t" in estimator.params:
        matrix = model.transition.given
        prior = np.where(matrix > 0, estimator.transmat_prior, 1)
        estimator.transmat_ = dirichlet_mode(model.transition.graph.scatter(counts.links), prior, matrix)
