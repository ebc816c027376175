"""The built-in families by name."""

from fwdbwd.emissions.base import Family
from fwdbwd.emissions.bernoulli import Bernoulli
from fwdbwd.emissions.categorical import Categorical
from fwdbwd.emissions.gaussian import Gaussian
from fwdbwd.emissions.independent import Independent
from fwdbwd.emissions.mixture import GaussianMixture
from fwdbwd.emissions.multinomial import Multinomial
from fwdbwd.emissions.poisson import Poisson

_ALL: list[type[Family]] = [
    Bernoulli,
    Categorical,
    Gaussian,
    GaussianMixture,
    Independent,
    Multinomial,
    Poisson,
]
FAMILIES = {family.family: family for family in _ALL}
