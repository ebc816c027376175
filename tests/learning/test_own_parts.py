"""Fits from nothing of families and transitions that a user has written."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fwdbwd as fb

STICKY = 0.85 * np.eye(3) + 0.05
Y = fb.HMM([1, 0, 0], STICKY, fb.Gaussian([0, 4, 8], [1, 1, 1])).simulate(120, seed=0).observations


class Rungs(fb.Transition, name="test-rungs"):
    stickiness = fb.Parameter(fb.Real())

    def log_odds(self, covariates):
        levels = np.arange(self.n_states)
        return np.diag(self.stickiness) - 1.5 * abs(levels - levels[:, None])


class OneSpread(fb.Family, name="test-one-spread"):
    centres = fb.Parameter(fb.Real())
    spread = fb.Parameter(fb.Positive(), state_axes=0)

    def log_pdf(self, x, covariates):
        return stats.norm.logpdf(x, self.centres, self.spread)


def test_the_search_finds_the_order_of_states_that_a_transition_needs(tmp_path):
    truth = fb.HMM(np.eye(5)[0], Rungs(np.zeros(5)), fb.Gaussian([12, 0, 18, 6, 24], np.ones(5)))
    x = truth.simulate(500, seed=0).observations
    fit = fb.fit(x, 5, transition=Rungs, n_starts=4, checkpoint=tmp_path / "kept.json")
    assert fit.log_likelihood > fb.baum_welch(truth, x).log_likelihood - 0.01
    assert fb.load(tmp_path / "kept.json").log_likelihood(x) == pytest.approx(fit.log_likelihood)


def test_a_shared_parameter_in_a_list_of_families_can_be_saved(tmp_path):
    hmm = fb.HMM([1, 0, 0], STICKY, [OneSpread([0], 1), fb.Gaussian(4, 1), OneSpread([8], 2)])
    hmm.save(tmp_path / "model.json")
    plain = hmm.replace(emission=fb.Gaussian([0, 4, 8], [1, 1, 4]))
    assert fb.load(tmp_path / "model.json").log_likelihood(Y) == pytest.approx(plain.log_likelihood(Y))


def test_a_fit_keeps_to_the_limits_of_a_positive_parameter():
    class Heavy(fb.Family):
        dfs = fb.Parameter(fb.Positive(3, 30))

        def log_pdf(self, x, covariates):
            return stats.t.logpdf(x, self.dfs)

    x = np.random.default_rng(0).standard_cauchy(200)
    assert_allclose(fb.fit(x, 1, Heavy).model.emission.dfs, 3)


def test_probabilities_of_unknown_number():
    class Die(fb.Family):
        faces = fb.Parameter(fb.Simplex())

        def log_pdf(self, x, covariates):
            return np.log(self.faces.T[x[:, 0].astype(int)])

    class ThreeSided(Die):
        @classmethod
        def neutral(cls, n_states):
            return cls(np.full((n_states, 3), 1 / 3))

    x = [0, 1, 1, 2, 1, 0, 1, 1]
    with pytest.raises(fb.FwdbwdError, match=r"how many probabilities Die\.faces holds"):
        fb.fit(x, 1, Die)
    assert_allclose(fb.fit(x, 1, ThreeSided).model.emission.faces, [[2 / 8, 5 / 8, 1 / 8]], atol=1e-4)


class Extreme(fb.Family):
    """With a shape above 0, it rules out what lies above a bound that depends on all three."""

    locations = fb.Parameter(fb.Real())
    scales = fb.Parameter(fb.Positive())
    shapes = fb.Parameter(fb.Real())

    def log_pdf(self, x, covariates):
        return stats.genextreme.logpdf(x, self.shapes, self.locations, self.scales)


@pytest.mark.slow
def test_a_bound_that_is_learnt_on_some_rows_holds_for_all():
    x = stats.genextreme.rvs(0.3, np.arange(40_000) // 50 % 2 * 4, random_state=np.random.default_rng(1))
    emission = fb.fit(x, 2, Extreme).model.emission
    assert emission.locations == pytest.approx([0, 4], abs=0.03)
    assert emission.shapes == pytest.approx([0.3, 0.3], abs=0.02)


@pytest.mark.slow
def test_a_bound_with_a_formula_holds_for_rows_that_the_search_never_saw():
    rng = np.random.default_rng(0)
    z = rng.normal(size=120_000)
    y = stats.genextreme.rvs(0.4, np.arange(len(z)) // 50 % 2 * 4 + z, random_state=rng)
    found = fb.fit({"y": y, "z": z}, 2, Extreme.using(locations="~ z")).model.emission
    assert_allclose(found.coefficients["locations"], [[0, 1], [4, 1]], atol=0.02)


class Shifted(fb.Family):
    shifts = fb.Parameter(fb.Real())
    scales = fb.Parameter(fb.Positive())
    shape = 1

    def log_pdf(self, x, covariates):
        return stats.gamma.logpdf(x, self.shape, self.shifts, self.scales)


class SoftlyShifted(Shifted):
    shape = 2


class Threshold(fb.Family):
    """With a shape below 1 its likelihood has no limit, as the location nears a row."""

    locations = fb.Parameter(fb.Real(unit="scales"))
    scales = fb.Parameter(fb.Positive())
    shapes = fb.Parameter(fb.Positive())

    def log_pdf(self, x, covariates):
        return stats.weibull_min.logpdf(x, self.shapes, self.locations, self.scales)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "unit"), [(1.2, 1), (1.5, 1), (2, 1e-3)])
def test_a_search_passes_over_shapes_at_which_the_density_jumps(shape, unit):
    emission = Threshold([10 * unit, 15 * unit], [2 * unit, 4 * unit], [shape, shape])
    states = np.arange(400) // 20 % 2
    x = emission.locations[states] + emission.scales[states] * np.random.default_rng(2).weibull(shape, 400)
    truth = fb.HMM([1, 0], [[0.95, 0.05], [0.05, 0.95]], emission)
    assert fb.fit(x, 2, Threshold).log_likelihood > truth.log_likelihood(x)


def test_a_bound_is_learnt_only_if_the_density_falls_to_zero_there():
    rng, shifts = np.random.default_rng(0), 1 + np.arange(1000) // 50 % 2 * 30
    x = shifts + rng.exponential(size=1000)
    start = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], Shifted([0.5, 30.5], [2, 2]))
    for learn in (
        lambda: fb.fit(x, 2, Shifted, n_starts=2),
        lambda: fb.fit({"y": x, "z": rng.normal(size=1000)}, 2, Shifted.using(scales="~ z"), n_starts=2),
        lambda: fb.baum_welch(start, x),
    ):
        with pytest.raises(fb.FwdbwdError, match="shifts moves a bound at which the density jumps to 0"):
            learn()
    held = fb.fit(x, 2, Shifted, fixed={"shifts": [1, 31]}).model.emission
    assert_allclose(held.scales, [(x - shifts)[shifts == each].mean() for each in (1, 31)], atol=1e-4)
    soft = fb.fit(x + rng.exponential(size=1000), 2, SoftlyShifted, n_starts=2).model.emission
    assert_allclose(np.sort(soft.shifts), [1, 31], atol=0.1)


class Wear(fb.Family):
    """A Weibull law, which declares no spread."""

    shapes = fb.Parameter(fb.Positive())
    scales = fb.Parameter(fb.Positive())

    def log_pdf(self, x, covariates):
        powers = self.shapes * np.log(x / self.scales)
        return np.log(self.shapes / x) + powers - np.exp(powers)


@pytest.mark.parametrize("decimals", [0, 6])
@pytest.mark.parametrize("is_one_of_two", [False, True])
def test_a_collapse_is_seen_in_a_family_that_declares_no_spread(decimals, is_one_of_two):
    x = (1 + 30 * np.random.default_rng(0).weibull(2, 60)).round(decimals)

    def fitted(shape):
        family = Wear([2, shape], [30, x[7]])
        both = fb.Independent({"x": family, "y": fb.Poisson([1, 1])})
        start = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.9, 0.1]], both if is_one_of_two else family)
        return fb.baum_welch(start, {"x": x, "y": np.ones(60)} if is_one_of_two else x, 1)

    assert fitted(1e5).degenerate
    assert "almost no spread" in fitted(1e5).warnings[-1]
    assert not fitted(4).degenerate


@pytest.mark.slow
def test_a_search_passes_over_the_spikes_of_such_a_family():
    x = 3 * np.random.default_rng(0).weibull(2, 60)
    assert fb.fit(x, 4, Wear).model.emission.shapes.max() < 100


def test_counts_that_are_not_declared_may_rest_on_one_value():
    class Counts(fb.Family):
        rates = fb.Parameter(fb.Positive())

        def log_pdf(self, x, covariates):
            assert not (x % 1).any()
            return stats.poisson.logpmf(x, self.rates)

    x = np.random.default_rng(0).poisson(np.repeat([0, 3, 0, 3], 50))
    fit = fb.fit(x, 2, Counts)
    assert fit.model.emission.rates.min() < 1e-3
    assert not fit.degenerate
    assert not fit.warnings
