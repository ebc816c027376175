"""The M-step for the chain, and the arithmetic that the emissions' M-steps share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fwdbwd.learning.corpus import Counts
from fwdbwd.model import HMM
from fwdbwd.support.checks import Floats


def dirichlet_mode(counts: Floats, prior: Any, previous: Floats) -> Floats:
    """Each row's likeliest distribution under the prior. A row with no weight stays as it was."""
    weights = np.maximum(counts + (np.asarray(prior) - 1), 0)
    return quotient(weights, weights.sum(axis=-1, keepdims=True), previous)


def quotient(numerators: Floats, denominators: Floats, previous: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(denominators > 1e-300, numerators / denominators, previous)


class Updates:
    """The M-step of an estimator, in the form that the library's EM loop takes."""

    learns_emission = True

    def __init__(self, estimator: Any, update_emission: Callable[[Any, Any], None]) -> None:
        self._estimator = estimator
        self._update_emission = update_emission

    def log_prior(self, hmm: HMM) -> float:
        return 0.0

    def update(self, hmm: HMM, counts: Counts) -> HMM:
        model = self._estimator
        if "s" in model.params:
            prior = np.where(hmm.initial > 0, model.startprob_prior, 1)
            model.startprob_ = dirichlet_mode(counts.first, prior, hmm.initial)
        if "t" in model.params:
            prior = np.where(hmm.transition > 0, model.transmat_prior, 1)
            model.transmat_ = dirichlet_mode(hmm._dynamics.graph.scatter(counts.links), prior, hmm.transition)
        self._update_emission(hmm.emission, counts.emission)
        updated: HMM = model.as_hmm(model)
        return updated
