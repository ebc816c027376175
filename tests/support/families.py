"""An example of each emission family, with its density from SciPy."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy import stats

import fwdbwd as fb


class Case(NamedTuple):
    emission: Any
    recipe: Any
    log_density: Any  # of (x, state), from SciPy
    invalid: Any = np.inf


MEANS, SPREAD = [[0, 1], [3, -1]], np.array([[[1, 0.6], [0.6, 2]], [[2, -0.5], [-0.5, 1]]])
TABLE = [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]


def gaussian(kind, matrices, **spread):
    def density(x, k):
        return stats.multivariate_normal(MEANS[k], matrices[k]).logpdf(x)

    return Case(fb.Gaussian(MEANS, **spread), fb.Gaussian.using(covariance=kind), density)


CASES = {
    "diagonal": gaussian("diagonal", [[1, 2], [2, 0.5]], variances=[[1, 2], [2, 0.5]]),
    "spherical": gaussian("spherical", [1, 2], variances=[1, 2]),
    "full": gaussian("full", SPREAD, covariances=SPREAD),
    "tied": gaussian("tied", [SPREAD[0]] * 2, covariances=SPREAD[0]),
    "categorical": Case(fb.Categorical(TABLE), fb.Categorical, lambda x, k: np.log(TABLE[k])[x], 3),
    "poisson": Case(fb.Poisson([2, 9]), fb.Poisson, lambda x, k: stats.poisson([2, 9][k]).logpmf(x), -1),
    "bernoulli": Case(
        fb.Bernoulli([[0.1, 0.8], [0.9, 0.3]]),
        fb.Bernoulli,
        lambda x, k: stats.bernoulli([[0.1, 0.8], [0.9, 0.3]][k]).logpmf(x).sum(axis=1),
        2,
    ),
    "multinomial": Case(
        fb.Multinomial(TABLE, 6), fb.Multinomial, lambda x, k: stats.multinomial(6, TABLE[k]).logpmf(x), 0.5
    ),
    "mixture": Case(
        fb.GaussianMixture([[0.3, 0.7], [0.5, 0.5]], [[-6, 0], [3, 8]], [[1, 1], [0.5, 2]]),
        fb.GaussianMixture,
        lambda x, k: np.log(
            stats.norm.pdf(x[:, None], [[-6, 0], [3, 8]][k], np.sqrt([[1, 1], [0.5, 2]][k]))
            @ [[0.3, 0.7], [0.5, 0.5]][k]
        ),
    ),
    "gamma": Case(
        fb.Gamma([2, 6], [0.5, 1]), fb.Gamma, lambda x, k: stats.gamma([2, 6][k], 0, [0.5, 1][k]).logpdf(x), 0
    ),
    "log-normal": Case(
        fb.LogNormal([0, 2], [1, 0.5]),
        fb.LogNormal,
        lambda x, k: stats.lognorm([1, 0.5][k], 0, np.exp(2 * k)).logpdf(x),
        -1,
    ),
    "von Mises": Case(
        fb.VonMises([-3, 0.5], [1, 4]),
        fb.VonMises,
        lambda x, k: stats.vonmises([1, 4][k], [-3, 0.5][k]).logpdf(x),
        90,
    ),
    "Weibull": Case(
        fb.Weibull([1, 3], [1, 6]),
        fb.Weibull,
        lambda x, k: stats.weibull_min([1, 3][k], 0, [1, 6][k]).logpdf(x),
        0,
    ),
    "gamma by its mean": Case(
        fb.GammaMeanSd([1, 6], [0.5, 2]),
        fb.GammaMeanSd,
        lambda x, k: stats.gamma([4, 9][k], 0, [1 / 4, 2 / 3][k]).logpdf(x),
        0,
    ),
    "beta": Case(
        fb.Beta([2, 9], [6, 3]), fb.Beta, lambda x, k: stats.beta([2, 9][k], [6, 3][k]).logpdf(x), 1
    ),
    "wrapped Cauchy": Case(
        fb.WrappedCauchy([-3, 0.5], [0.5, 0.8]),
        fb.WrappedCauchy,
        lambda x, k: stats.wrapcauchy([0.5, 0.8][k]).logpdf((x - [-3, 0.5][k]) % (2 * np.pi)),
        90,
    ),
    "binomial": Case(
        fb.Binomial([0.2, 0.7], 9),
        fb.Binomial.using(trials=9),
        lambda x, k: stats.binom(9, [0.2, 0.7][k]).logpmf(x),
        10,
    ),
    "beta-binomial": Case(
        fb.BetaBinomial([0.2, 0.7], [5, 10], 20),
        fb.BetaBinomial.using(trials=20),
        lambda x, k: stats.betabinom(20, [1, 7][k], [4, 3][k]).logpmf(x),
        0.5,
    ),
    "ordinal": Case(
        fb.Ordinal([0, 1, 3], [0, 3]),
        fb.Ordinal,
        lambda x, k: np.log(np.diff(stats.logistic(3 * k).cdf([-np.inf, 0, 1, 3, np.inf])))[x.astype(int)],
        4,
    ),
    "t": Case(
        fb.StudentT([0, 6], [1, 2], [2, 1.5]),
        fb.StudentT,
        lambda x, k: stats.t([2, 1.5][k], 6 * k, 1 + k).logpdf(x),
    ),
    "negative binomial": Case(
        fb.NegativeBinomial([3, 30], [1, 4]),
        fb.NegativeBinomial,
        lambda x, k: stats.nbinom([1, 4][k], [1 / 4, 4 / 34][k]).logpmf(x),
        0.5,
    ),
    "zero-inflated Poisson": Case(
        fb.ZeroInflated(fb.Poisson([2, 9]), [0.3, 0.1]),
        fb.ZeroInflated(fb.Poisson),
        lambda x, k: np.log([0.3, 0.1][k] * (x == 0) + [0.7, 0.9][k] * stats.poisson([2, 9][k]).pmf(x)),
        -1,
    ),
    "zero-inflated gamma": Case(
        fb.ZeroInflated(fb.Gamma([2, 6], [1, 2]), [0.3, 0.1]),
        fb.ZeroInflated(fb.Gamma),
        lambda x, k: np.log(
            np.where(x == 0, [0.3, 0.1][k], [0.7, 0.9][k] * stats.gamma([2, 6][k], 0, 1 + k).pdf(x))
        ),
        -1,
    ),
    "autoregression": Case(
        fb.Regression([-1, 2], [0.5, 0.3], [1, 2], lags=1),
        fb.Regression.using(lags=1),
        lambda x, k: np.append(
            0, stats.norm([-1, 2][k] + [0.5, 0.3][k] * x[:-1], [1, 2**0.5][k]).logpdf(x[1:])
        ),
    ),
    "a family for each state": Case(
        fb.PerState([fb.Gaussian(1, 4), fb.Gamma(6, 2)]),
        [fb.Gaussian, fb.Gamma],
        lambda x, k: [stats.norm(1, 2), stats.gamma(6, 0, 2)][k].logpdf(x),
    ),
    "independent": Case(
        fb.Independent({"n": fb.Poisson([2, 9]), "x": fb.Gaussian([1, 0], [1, 4])}),
        {"n": fb.Poisson, "x": fb.Gaussian},
        lambda x, k: stats.poisson([2, 9][k]).logpmf(x[:, 0]) + stats.norm(1 - k, 1 + k).logpdf(x[:, 1]),
    ),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def model_and_data(case, length):
    hmm = fb.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], case.emission)
    x = hmm.simulate(length, seed=0).observations
    return hmm, np.column_stack(list(x.values())) if isinstance(x, dict) else x
