"""The contract that every emission family meets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fwdbwd as fb
from fwdbwd.emissions.registry import FAMILIES
from tests.support.families import CASES, each_case, model_and_data
from tests.support.fitting import assert_gradient_is_right, described


def test_every_family_has_a_case():
    assert {type(case.emission) for case in CASES.values()} | {
        fb.Exactly,
        fb.Linked,
        fb.MeanForm,
        fb.Observed,
        fb.VectorRegression,
    } == {family for family in FAMILIES.values() if family.__module__.startswith("fwdbwd")}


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
    found, truth = described(fit.model.emission), described(case.emission)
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
    parameters = fit.model.emission.arguments()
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
    if isinstance(case.emission, fb.VonMises | fb.WrappedCauchy):  # the interval is an arc
        x = lower + (x - lower) % (2 * np.pi)
    assert ((x >= lower) & (x <= upper)).mean() > 0.76
    assert ((x > lower) & (x < upper)).mean() < 0.84
