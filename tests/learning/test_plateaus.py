"""Climbs from starts at which a move all but never happens, or happens at once."""

import numpy as np
import pandas as pd
import pytest

import fwdbwd as fb
from tests.support.places import shared_file

pytestmark = pytest.mark.slow

USUAL = np.array([[0, 0.25, 0, 0.25], [0.166, 0, 0.166, 0.166], [0, 0.25, 0, 0.25], [0, 0, 0, 0]])
BY_MSM = {"plain": 3968.797893, "sex": 3954.777004, "change": 3919.996014}  # -2 log-likelihood


@pytest.fixture(scope="module")
def cav():
    return fb.Sequences.from_frame(pd.read_csv(shared_file("data/cav.csv")), by="PTNUM")


def climbed(rates, x, **options):
    return fb.baum_welch(fb.HMM("given", rates, fb.Observed([1, 2, 3, 4]), columns=["state"]), x, **options)


def with_entry(values, place, value):
    changed = np.array(values, float)
    changed[place] = value
    return changed


@pytest.mark.parametrize(
    "start",
    [
        with_entry(USUAL, (1, 3), 1e-6),
        with_entry(USUAL, (0, 3), 1e-10),
        with_entry(USUAL, (0, 1), 1e-300),
        with_entry(USUAL, (0, 3), 1e6),
        USUAL * 365,
        USUAL * 1e7,
    ],
)
def test_rates_far_too_low_or_too_high(cav, start):
    fit = climbed(fb.Rates(start, "years", "absorbing"), cav)
    assert -2 * fit.log_likelihood == pytest.approx(BY_MSM["plain"], abs=1e-4)
    assert (fit.converged, fit.warnings) == (True, ())
    assert (np.diff(fit.history) >= 0).all()


@pytest.mark.parametrize(
    ("name", "move", "slope"), [("sex", (2, 3), -15), ("sex", (0, 1), 20), ("change", (0, 3), -15)]
)
def test_a_rate_that_is_far_off_in_some_rows_only(cav, name, move, slope):
    coefficients = np.dstack([np.log(np.where(USUAL > 0, USUAL, 1)), with_entry(0 * USUAL, move, slope)])
    options = {"changes": [5]} if name == "change" else {"covariates": [name]}
    fit = climbed(fb.LinkedRates(coefficients, "years", "absorbing", allowed=USUAL > 0, **options), cav)
    assert -2 * fit.log_likelihood == pytest.approx(BY_MSM[name], abs=0.01)


def test_what_is_fixed_or_tied_stays_so(cav):
    start = with_entry(USUAL * 365, (1, 3), 1e-9)
    held = {"fixed": {"rates": with_entry(np.full((4, 4), np.nan), (1, 3), 1e-9)}}
    options = held | {"tied": {"rates": [0, 1, 2, 0, 3, 4, 5]}}
    far = climbed(fb.Rates(start, "years", "absorbing"), cav, **options)
    near = climbed(fb.Rates(USUAL, "years", "absorbing"), cav, **options)
    rates = far.model.transition.rates
    assert (rates[1, 3], rates[0, 1]) == (1e-9, rates[1, 2])
    assert far.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-4)


@pytest.mark.parametrize("intercept", [-20, 12, 40])
def test_log_odds_far_too_low_or_too_high(intercept):
    z = np.random.default_rng(0).normal(size=3000)
    intercepts, slopes = [[0, -2, -3], [-2, 0, -2], [-3, -2, 0]], 0.5 * (1 - np.eye(3))
    truth = fb.HMM([1, 0, 0], fb.LogitTransition(intercepts, slopes, "z"), fb.Gaussian([0, 2, 4], 1))
    x = {"y": truth.simulate(3000, seed=0, covariates={"z": z}).observations, "z": z}
    moves = fb.LogitTransition(with_entry(intercepts, (0, 1), intercept), 0 * slopes, "z")
    fit = fb.baum_welch(fb.HMM([0.4, 0.3, 0.3], moves, truth.emission), x)
    assert fit.log_likelihood > truth.log_likelihood(x)


def test_log_odds_far_too_low_beside_stop_probabilities():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.normal(3 * (np.cumsum(rng.random(1000) < 0.1) % 2))})
    x = fb.Sequences.from_frame(frame.assign(z=rng.normal(size=1000), id=frame.index // 50), by="id")

    def peak(intercept):
        moves = fb.LogitTransition([[0, intercept], [-2, 0]], np.zeros((2, 2)), "z")
        start = fb.HMM([0.5, 0.5], moves, fb.Gaussian([0, 3], 1), final=[0.02, 0.02], columns=["y"])
        return fb.baum_welch(start, x).log_likelihood

    assert [peak(-40), peak(15)] == pytest.approx([peak(-2)] * 2, abs=1e-3)


@pytest.mark.parametrize(("place", "change"), [((0, 3, 0), -25), ((2, 3, 1), -15)])
def test_a_rate_far_too_low_beside_a_tied_slope(cav, place, change):
    usual = np.dstack([np.log(np.where(USUAL > 0, USUAL, 1)), np.zeros((4, 4, 2))])

    def peak(coefficients):
        rates = fb.LinkedRates(coefficients, "years", "absorbing", ["sex", "age"], allowed=USUAL > 0)
        return climbed(rates, cav, tied={"transition.age": True}).log_likelihood

    assert peak(with_entry(usual, place, usual[place] + change)) == pytest.approx(peak(usual), abs=0.01)


def test_a_stationary_start_with_moves_too_rare_to_show_beside_staying():
    rng = np.random.default_rng(0)
    x = {"y": rng.normal(3 * (np.arange(400) // 20 % 2)), "z": rng.normal(size=400)}

    def peak(intercept):
        moves = fb.LogitTransition(intercept * (1 - np.eye(2)), np.zeros((2, 2)), "z")
        return fb.baum_welch(fb.HMM("stationary", moves, fb.Gaussian([0, 3], 1)), x).log_likelihood

    assert peak(-40) == pytest.approx(peak(-3), abs=1e-3)
