"""The contract that every emission family meets."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from test_direct import assert_gradient_is_right

import fwdbwd as fb
from fwdbwd.emissions.registry import FAMILIES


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


def test_every_family_has_a_case():
    assert {type(case.emission) for case in CASES.values()} == set(FAMILIES.values())


@each_case
def test_density_against_scipy(case):
    _, x = model_and_data(case, 100)
    assert_allclose(
        case.emission.log_density(x), np.transpose([case.log_density(x, k) for k in (0, 1)]), rtol=1e-11
    )


@each_case
def test_recovery_from_simulated_data_with_gaps(case):
    _, x = model_and_data(case, 12_000)
    x = np.where(np.random.default_rng(0).random(x.shape) < 0.1, np.nan, x)
    fit = fb.fit(x, 2, case.recipe, n_starts=8)
    assert fit.converged
    assert (np.diff(fit.history) >= 0).all()
    assert_allclose(fit.model.transition, [[0.95, 0.05], [0.1, 0.9]], atol=0.02)
    found, truth = fit.model.emission.describe(None), case.emission.describe(None)
    assert_allclose(list(found.values()), list(truth.values()), rtol=0.08, atol=0.06)


@each_case
def test_a_missing_step_carries_no_evidence(case):
    _, x = model_and_data(case, 3)
    x = x.astype(float)
    x[1] = np.nan
    assert_allclose(case.emission.log_density(x)[1], 0, atol=1e-15)


@each_case
def test_a_value_outside_the_support_is_refused(case):
    hmm, x = model_and_data(case, 3)
    x = x.astype(float)
    x[2] = case.invalid
    with pytest.raises(fb.StepError, match="step 2"):
        hmm.smooth(x)


@each_case
def test_save_and_load(case, tmp_path):
    hmm, x = model_and_data(case, 50)
    hmm.save(tmp_path / "model.json")
    assert_array_equal(fb.load(tmp_path / "model.json").smooth(x).probs, hmm.smooth(x).probs)


@pytest.mark.parametrize("name", ["full", "multinomial"])
def test_a_fit_with_parts_of_rows_missing_is_a_peak_of_the_likelihood(name):
    hmm, x = model_and_data(CASES[name], 400)
    x = np.where(np.random.default_rng(0).random(x.shape) < 0.3, np.nan, x)
    fit, rng = fb.baum_welch(hmm, x, tol=1e-12), np.random.default_rng(0)
    parameters = fit.model.emission.parameters()
    key = "probs" if name == "multinomial" else "covariances"
    for _ in range(20):
        nudge = 1 + 1e-4 * rng.normal(size=parameters[key].shape)
        nudged = parameters[key] * (nudge * nudge.mT if name == "full" else nudge)
        emission = type(hmm.emission)(**parameters | {key: nudged})
        assert fit.model.replace(emission=emission).log_likelihood(x) < fit.log_likelihood


def test_a_users_own_family_can_be_fitted():
    class Exponential:
        def __init__(self, means):
            self.means = np.asarray(means, float)

        def log_density(self, x):
            return -np.log(self.means) - x[:, None] / self.means

        def statistics(self, x, weights):
            return weights.sum(axis=0), x @ weights

        def refit(self, statistics):
            return Exponential(statistics[1] / statistics[0])

    rng = np.random.default_rng(0)
    x = rng.exponential(np.tile([20, 1], 50).repeat(40))
    x[::17] = np.nan
    fit = fb.fit(x, 2, Exponential([1, 1]))
    assert_allclose(fit.model.emission.means, [1, 20], rtol=0.08)
    assert fit.n_parameters == 5
    assert fit.model.log_likelihood([1, None]) == fit.model.log_likelihood([1])
    assert (
        fb.select(
            x, [1, 2], lambda size: Exponential(np.ones(size)), initial="stationary"
        ).best.model.n_states
        == 2
    )


@each_case
def test_the_gradient_against_finite_differences(case):
    hmm, x = model_and_data(case, 120)
    x = np.where(np.random.default_rng(0).random(x.shape) < 0.1, np.nan, x)
    assert_gradient_is_right(hmm, x)


@each_case
def test_predicted_intervals_hold_what_they_should(case):
    hmm, x = model_and_data(case, 1500)
    lower, upper = hmm.one_step_ahead(x).interval(0.8)
    x, lower, upper = x[1:], lower[1:], upper[1:]
    assert ((x >= lower) & (x <= upper)).mean() > 0.76
    assert ((x > lower) & (x < upper)).mean() < 0.84
