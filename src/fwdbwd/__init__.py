"""Hidden Markov models by the forward-backward algorithm: exact on every input, and fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fwdbwd import dask as dask
    from fwdbwd import plot as plot
    from fwdbwd.data.sequences import Sequences as Sequences
    from fwdbwd.emissions.bernoulli import Bernoulli as Bernoulli
    from fwdbwd.emissions.categorical import Categorical as Categorical
    from fwdbwd.emissions.gamma import Gamma as Gamma
    from fwdbwd.emissions.gaussian import Gaussian as Gaussian
    from fwdbwd.emissions.independent import Independent as Independent
    from fwdbwd.emissions.lognormal import LogNormal as LogNormal
    from fwdbwd.emissions.mixture import GaussianMixture as GaussianMixture
    from fwdbwd.emissions.multinomial import Multinomial as Multinomial
    from fwdbwd.emissions.negative_binomial import NegativeBinomial as NegativeBinomial
    from fwdbwd.emissions.poisson import Poisson as Poisson
    from fwdbwd.emissions.regression import Regression as Regression
    from fwdbwd.emissions.student_t import StudentT as StudentT
    from fwdbwd.emissions.von_mises import VonMises as VonMises
    from fwdbwd.emissions.zero_inflated import ZeroInflated as ZeroInflated
    from fwdbwd.errors import FwdbwdError as FwdbwdError
    from fwdbwd.errors import StepError as StepError
    from fwdbwd.inference.chain import Chain as Chain
    from fwdbwd.learning.fitting import baum_welch as baum_welch
    from fwdbwd.learning.fitting import fit as fit
    from fwdbwd.learning.fitting import select as select
    from fwdbwd.learning.result import Fit as Fit
    from fwdbwd.learning.supervised import fit_supervised as fit_supervised
    from fwdbwd.model import HMM as HMM
    from fwdbwd.model import load as load
    from fwdbwd.model import load_stream as load_stream
    from fwdbwd.transitions.logit import LogitTransition as LogitTransition

__version__ = "0.1.0"

# Names load on first use, so that the command's help does not wait for Numba.
_HOMES = {
    "Bernoulli": "emissions.bernoulli",
    "Categorical": "emissions.categorical",
    "Chain": "inference.chain",
    "Fit": "learning.result",
    "FwdbwdError": "errors",
    "Gamma": "emissions.gamma",
    "Gaussian": "emissions.gaussian",
    "GaussianMixture": "emissions.mixture",
    "HMM": "model",
    "Independent": "emissions.independent",
    "LogNormal": "emissions.lognormal",
    "LogitTransition": "transitions.logit",
    "Multinomial": "emissions.multinomial",
    "NegativeBinomial": "emissions.negative_binomial",
    "Poisson": "emissions.poisson",
    "Regression": "emissions.regression",
    "Sequences": "data.sequences",
    "StepError": "errors",
    "StudentT": "emissions.student_t",
    "VonMises": "emissions.von_mises",
    "ZeroInflated": "emissions.zero_inflated",
    "baum_welch": "learning.fitting",
    "fit": "learning.fitting",
    "fit_supervised": "learning.supervised",
    "load": "model",
    "load_stream": "model",
    "select": "learning.fitting",
}
_MODULES = "dask", "hmmlearn", "jax", "plot", "torch"
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return import_module(f"fwdbwd.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'fwdbwd' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"fwdbwd.{_HOMES[name]}"), name)
        return globals()[name]
