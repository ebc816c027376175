"""The heart and lung transplant panels, each from nothing, against the figures of R's msm."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.places import shared_file

MOVES = np.array([[0, 1, 0, 1], [1, 0, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]])


@pytest.fixture(scope="module")
def cav():
    return fb.Sequences.from_frame(pd.read_csv(shared_file("data/cav.csv")), by="PTNUM")


def seen_exactly(cav, **options):
    rates = fb.Rates.using(time="years", exact="absorbing", **options)
    return fb.fit(cav, 4, fb.Observed, initial="given", transition=rates, columns="state", allowed=MOVES)


def test_states_seen_exactly(cav):
    fit = seen_exactly(cav)
    assert -2 * fit.log_likelihood == pytest.approx(3968.797893, abs=1e-4)
    assert (fit.n_parameters, fit.model.states, fit.warnings) == (7, (1, 2, 3, 4), ())
    rates, stays = fit.predict("intensity"), fit.predict("dwell")
    assert_allclose(
        rates.estimate, [0.12787, 0.04250, 0.22512, 0.34261, 0.04021, 0.13062, 0.30648], atol=1e-4
    )
    assert_allclose([rates.lower[0], rates.upper[0]], [0.11135, 0.14684], atol=1e-5)
    assert_allclose(stays.estimate[:3], [5.8696, 1.6449, 2.2878], atol=5e-4)
    assert_allclose([stays.lower[0], stays.upper[0]], [5.2557, 6.5551], atol=5e-4)
    after_ten = fit.predict("transition", {"years": 10}).estimate[:4]
    assert_allclose(after_ten, [0.30941, 0.09750, 0.08787, 0.50522], atol=5e-5)
    assert_allclose(fit.predict("total").estimate[:3], [8.8159, 2.2298, 1.7478], atol=5e-4)
    # The rest is from msm 1.7: totlos.msm, pnext.msm and prevalence.msm.
    assert_allclose(
        fit.predict("spent", {"years": 10}).estimate[:4], [5.6024, 1.1722, 0.7178, 2.5076], atol=5e-4
    )
    assert_allclose(fit.predict("next").estimate[:3], [0.75054, 0.24946, 0.37030], atol=1e-4)
    table = fit.model.prevalence(cav, [2, 10])
    assert_allclose(table.observed, [507, 20, 7, 54, 60, 25, 21, 190])
    assert_allclose(table.expected, [436.97, 74.50, 23.84, 52.70, 91.58, 28.86, 26.01, 149.55], atol=0.02)


def test_a_covariate_on_every_rate(cav):
    fit = seen_exactly(cav, formula="~ sex")
    assert 3954.77 < -2 * fit.log_likelihood <= 3954.777004
    first = next(
        each for each in fit.ratios() if (each.name, each.state) == ("hazard ratio rate to 2: sex", 1)
    )
    assert_allclose([first.value, first.lower, first.upper], [0.56328, 0.33334, 0.95183], atol=2e-4)
    (warning,) = fit.warnings
    assert 'cannot identify the log rate "2 → 4: sex"' in warning


def test_rates_that_change(cav):
    fit = seen_exactly(cav, changes=[5])
    assert 3919.99 < -2 * fit.log_likelihood <= 3919.996014
    found = fit.predict("transition", {"years": 8}, since=2).estimate[:4]
    assert_allclose(found, [0.39749, 0.18611, 0.09933, 0.31707], atol=1e-4)


def test_misclassified_states(cav):
    errors = [[None, None, 0, 0], [None, None, None, 0], [0, None, None, 0], [0, 0, 0, 1]]
    rates = fb.Rates.using(time="years", exact="absorbing")
    options = {"columns": "state", "allowed": np.triu(MOVES), "fixed": {"probs": errors}}
    fit = fb.fit(cav, 4, fb.Categorical, initial=[1, 0, 0, 0], transition=rates, **options)
    assert -2 * fit.log_likelihood == pytest.approx(3951.829199, abs=1e-4)
    assert_allclose(
        fit.predict("intensity").estimate, [0.101357, 0.040684, 0.226745, 0.033939, 0.308454], atol=1e-5
    )
    found = fit.model.emission.probs[[0, 1, 1, 2], [1, 0, 2, 1]]
    assert_allclose(found, [0.007662, 0.245030, 0.051043, 0.124392], atol=1e-5)


@pytest.mark.parametrize("unit", [1, 365.25])
def test_lung_function(unit):
    frame = pd.read_csv(shared_file("data/fev.csv"))
    x = fb.Sequences.from_frame(frame.assign(days=frame.days / unit), by="ptnum")
    living = fb.Gaussian.using(means="~ acute")
    options = {"columns": "fev", "allowed": np.triu(np.ones((3, 3))), "tied": {"means.acute": True}}
    rates = fb.Rates.using(time="days", exact="absorbing")
    fit = fb.fit(x, 3, [living, living, fb.Exactly(999)], initial=[1, 0, 0], transition=rates, **options)
    in_days = fit.log_likelihood - (frame.fev == 999).sum() * np.log(unit)
    assert -2 * in_days == pytest.approx(51597.890914, abs=1e-4)
    assert_allclose(fit.predict("intensity").estimate / unit, [6.27679e-4, 7.61881e-5, 8.01187e-4], rtol=2e-3)
    means = fit.predict("means", {"acute": [0, 1]}).estimate
    assert_allclose(means, [100.287, 54.107, 100.287 - 8.794, 54.107 - 8.794], atol=5e-3)
