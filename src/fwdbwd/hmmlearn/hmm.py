"""The estimators, under the name that hmmlearn gives their module."""

from typing import Any

from fwdbwd.errors import FwdbwdError
from fwdbwd.hmmlearn.discrete import CategoricalHMM, MultinomialHMM, PoissonHMM
from fwdbwd.hmmlearn.gaussian import GMMHMM, GaussianHMM
from fwdbwd.model import HMM

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "MultinomialHMM", "PoissonHMM", "from_hmmlearn"]


def from_hmmlearn(model: Any) -> HMM:
    """Convert a fitted estimator into an `HMM`, which can be saved, plotted and forecast with.

    Args:
        model: A `CategoricalHMM`, `GaussianHMM`, `GMMHMM`, `MultinomialHMM` or `PoissonHMM`, from hmmlearn
            itself or from `fwdbwd.hmmlearn`. Its parameters must have been fitted or set.

    Returns:
        An `HMM` with the same parameters.

    Examples:
        >>> from fwdbwd.hmmlearn import from_hmmlearn, hmm
        >>> X = np.random.default_rng(0).normal(np.repeat([1, 6, 1], 100))[:, None]
        >>> model = from_hmmlearn(hmm.GaussianHMM(n_components=2, random_state=0).fit(X))
        >>> model.n_states, type(model.emission).__name__
        (2, 'Gaussian')
    """
    names = {kind.__name__ for kind in type(model).__mro__}
    for kind in CategoricalHMM, GaussianHMM, GMMHMM, MultinomialHMM, PoissonHMM:
        if kind.__name__ in names:
            return kind.as_hmm(model)
    raise FwdbwdError(f"cannot convert a {type(model).__name__}; it must be one of {', '.join(__all__[:-1])}")
