"""The estimators, under the name that hmmlearn gives their module."""

from typing import Any

from fwdbwd.errors import FwdbwdError
from fwdbwd.hmmlearn.discrete import CategoricalHMM, MultinomialHMM, PoissonHMM
from fwdbwd.hmmlearn.gaussian import GMMHMM, GaussianHMM
from fwdbwd.model import HMM

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "MultinomialHMM", "PoissonHMM", "from_hmmlearn"]


def from_hmmlearn(model: Any) -> HMM:
    """The HMM with the parameters of a fitted estimator, be it hmmlearn's own or one from here."""
    names = {kind.__name__ for kind in type(model).__mro__}
    for kind in CategoricalHMM, GaussianHMM, GMMHMM, MultinomialHMM, PoissonHMM:
        if kind.__name__ in names:
            return kind.as_hmm(model)
    raise FwdbwdError(f"cannot convert a {type(model).__name__}; it must be one of {', '.join(__all__[:-1])}")
