"""Hidden Markov models by the forward-backward algorithm: exact on every input, and fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fwdbwd import dask as dask
    from fwdbwd import plot as plot
    from fwdbwd.data.sequences import Sequences as Sequences
    from fwdbwd.data.tracks import tracks as tracks
    from fwdbwd.emissions.base import Emission as Emission
    from fwdbwd.emissions.base import HasLogDensity as HasLogDensity
    from fwdbwd.emissions.bernoulli import Bernoulli as Bernoulli
    from fwdbwd.emissions.beta import Beta as Beta
    from fwdbwd.emissions.beta_binomial import BetaBinomial as BetaBinomial
    from fwdbwd.emissions.binomial import Binomial as Binomial
    from fwdbwd.emissions.categorical import Categorical as Categorical
    from fwdbwd.emissions.exactly import Exactly as Exactly
    from fwdbwd.emissions.family import Family as Family
    from fwdbwd.emissions.gamma import Gamma as Gamma
    from fwdbwd.emissions.gamma_mean_sd import GammaMeanSd as GammaMeanSd
    from fwdbwd.emissions.gaussian import Gaussian as Gaussian
    from fwdbwd.emissions.independent import Independent as Independent
    from fwdbwd.emissions.linked import Linked as Linked
    from fwdbwd.emissions.lognormal import LogNormal as LogNormal
    from fwdbwd.emissions.mean_form import MeanForm as MeanForm
    from fwdbwd.emissions.mixture import GaussianMixture as GaussianMixture
    from fwdbwd.emissions.multinomial import Multinomial as Multinomial
    from fwdbwd.emissions.negative_binomial import NegativeBinomial as NegativeBinomial
    from fwdbwd.emissions.observed import Observed as Observed
    from fwdbwd.emissions.ordinal import Ordinal as Ordinal
    from fwdbwd.emissions.per_state import PerState as PerState
    from fwdbwd.emissions.poisson import Poisson as Poisson
    from fwdbwd.emissions.regression import Regression as Regression
    from fwdbwd.emissions.student_t import StudentT as StudentT
    from fwdbwd.emissions.vector_regression import VectorRegression as VectorRegression
    from fwdbwd.emissions.von_mises import VonMises as VonMises
    from fwdbwd.emissions.weibull import Weibull as Weibull
    from fwdbwd.emissions.wrapped_cauchy import WrappedCauchy as WrappedCauchy
    from fwdbwd.emissions.zero_inflated import ZeroInflated as ZeroInflated
    from fwdbwd.errors import FwdbwdError as FwdbwdError
    from fwdbwd.errors import StepError as StepError
    from fwdbwd.inference.bank import Streams as Streams
    from fwdbwd.inference.lattice import Lattice as Lattice
    from fwdbwd.inference.prediction import Prediction as Prediction
    from fwdbwd.inference.results import BestPath as BestPath
    from fwdbwd.inference.results import Filtered as Filtered
    from fwdbwd.inference.results import Simulation as Simulation
    from fwdbwd.inference.results import Smoothed as Smoothed
    from fwdbwd.inference.results import StateForecast as StateForecast
    from fwdbwd.inference.stream import Stream as Stream
    from fwdbwd.inference.trellis import Trellis as Trellis
    from fwdbwd.learning.backtest import Backtest as Backtest
    from fwdbwd.learning.backtest import backtest as backtest
    from fwdbwd.learning.comparison import Comparison as Comparison
    from fwdbwd.learning.comparison import compare as compare
    from fwdbwd.learning.each import fit_each as fit_each
    from fwdbwd.learning.estimates import Estimate as Estimate
    from fwdbwd.learning.estimates import Estimates as Estimates
    from fwdbwd.learning.fitting import baum_welch as baum_welch
    from fwdbwd.learning.fitting import fit as fit
    from fwdbwd.learning.fitting import select as select
    from fwdbwd.learning.intervals.draws import Draws as Draws
    from fwdbwd.learning.result import Fit as Fit
    from fwdbwd.learning.selection import Selection as Selection
    from fwdbwd.learning.supervised import fit_supervised as fit_supervised
    from fwdbwd.model import HMM as HMM
    from fwdbwd.model import Chain as Chain
    from fwdbwd.model import load as load
    from fwdbwd.model import load_stream as load_stream
    from fwdbwd.parameters.declarations import Parameter as Parameter
    from fwdbwd.parameters.domains import Angle as Angle
    from fwdbwd.parameters.domains import Coefficients as Coefficients
    from fwdbwd.parameters.domains import Positive as Positive
    from fwdbwd.parameters.domains import Probability as Probability
    from fwdbwd.parameters.domains import Real as Real
    from fwdbwd.parameters.domains import Simplex as Simplex
    from fwdbwd.parameters.part import Recipe as Recipe
    from fwdbwd.support.checks import Floats as Floats
    from fwdbwd.transitions.base import Transition as Transition
    from fwdbwd.transitions.clusters import Clusters as Clusters
    from fwdbwd.transitions.durations import Durations as Durations
    from fwdbwd.transitions.logit import LogitTransition as LogitTransition
    from fwdbwd.transitions.rates import LinkedRates as LinkedRates
    from fwdbwd.transitions.rates import Rates as Rates
    from fwdbwd.transitions.starts import LogitStart as LogitStart
    from fwdbwd.transitions.stay_or_jump import StayOrJump as StayOrJump

__version__ = "0.3.0"

# Names load on first use, so that the command's help does not wait for Numba.
_NAMES = {
    "data.sequences": "Sequences",
    "data.tracks": "tracks",
    "emissions.base": "Emission HasLogDensity",
    "emissions.bernoulli": "Bernoulli",
    "emissions.beta": "Beta",
    "emissions.beta_binomial": "BetaBinomial",
    "emissions.binomial": "Binomial",
    "emissions.categorical": "Categorical",
    "emissions.exactly": "Exactly",
    "emissions.family": "Family",
    "emissions.gamma": "Gamma",
    "emissions.gamma_mean_sd": "GammaMeanSd",
    "emissions.gaussian": "Gaussian",
    "emissions.independent": "Independent",
    "emissions.linked": "Linked",
    "emissions.lognormal": "LogNormal",
    "emissions.mean_form": "MeanForm",
    "emissions.mixture": "GaussianMixture",
    "emissions.multinomial": "Multinomial",
    "emissions.negative_binomial": "NegativeBinomial",
    "emissions.observed": "Observed",
    "emissions.ordinal": "Ordinal",
    "emissions.per_state": "PerState",
    "emissions.poisson": "Poisson",
    "emissions.regression": "Regression",
    "emissions.student_t": "StudentT",
    "emissions.vector_regression": "VectorRegression",
    "emissions.von_mises": "VonMises",
    "emissions.weibull": "Weibull",
    "emissions.wrapped_cauchy": "WrappedCauchy",
    "emissions.zero_inflated": "ZeroInflated",
    "errors": "FwdbwdError StepError",
    "inference.bank": "Streams",
    "inference.lattice": "Lattice",
    "inference.prediction": "Prediction",
    "inference.results": "BestPath Filtered Simulation Smoothed StateForecast",
    "inference.stream": "Stream",
    "inference.trellis": "Trellis",
    "learning.backtest": "Backtest backtest",
    "learning.comparison": "Comparison compare",
    "learning.each": "fit_each",
    "learning.fitting": "baum_welch fit select",
    "learning.intervals.draws": "Draws",
    "learning.result": "Fit",
    "learning.selection": "Selection",
    "learning.supervised": "fit_supervised",
    "learning.estimates": "Estimate Estimates",
    "model": "Chain HMM load load_stream",
    "parameters.declarations": "Parameter",
    "parameters.domains": "Angle Coefficients Positive Probability Real Simplex",
    "parameters.part": "Recipe",
    "support.checks": "Floats",
    "transitions.base": "Transition",
    "transitions.clusters": "Clusters",
    "transitions.durations": "Durations",
    "transitions.logit": "LogitTransition",
    "transitions.rates": "Rates LinkedRates",
    "transitions.starts": "LogitStart",
    "transitions.stay_or_jump": "StayOrJump",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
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
