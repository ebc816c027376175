"""The emission families by name. A class registers its name when it is defined."""

from importlib import import_module

from fwdbwd.emissions.base import Emission

_BUILT_IN = (
    *("bernoulli", "categorical", "gaussian", "mixture", "independent", "multinomial", "poisson", "gamma"),
    *("lognormal", "negative_binomial", "regression", "student_t", "von_mises", "zero_inflated"),
    *("linked", "vector_regression", "mean_form", "observed"),
    *("weibull", "beta", "wrapped_cauchy", "gamma_mean_sd", "binomial", "beta_binomial", "ordinal"),
)
for _module in _BUILT_IN:
    import_module(f"fwdbwd.emissions.{_module}")

FAMILIES = Emission.kinds()
