"""The built-in families by name."""

from fwdbwd.emissions.base import Family
from fwdbwd.emissions.bernoulli import Bernoulli
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.gamma import Gamma
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.independent import Independent
from fwdbwd.emissions.lognormal import LogNormal
from fwdbwd.emissions.mixture import GaussianMixture
from fwdbwd.emissions.multinomial import Multinomial
from fwdbwd.emissions.negative_binomial import NegativeBinomial
from fwdbwd.emissions.poisson import Poisson
from fwdbwd.emissions.regression import Regression
from fwdbwd.emissions.student_t import StudentT
from fwdbwd.emissions.von_mises import VonMises
from fwdbwd.emissions.zero_inflated import ZeroInflated

_ALL: list[type[Family]] = [
    Bernoulli,
    Categorical,
    Gaussian,
    GaussianMixture,
    Independent,
    Multinomial,
    Poisson,
    Gamma,
    LogNormal,
    NegativeBinomial,
    Regression,
    StudentT,
    VonMises,
    ZeroInflated,
]
FAMILIES = {family.family: family for family in _ALL}
