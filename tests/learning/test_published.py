"""Published fits with formulas and switching regressions, each from nothing."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.places import EXAMPLE_DATA, shared_file


def test_hamilton():
    growth = pd.read_csv(EXAMPLE_DATA / "hamilton_gnp.csv")
    emission = fb.Regression.using(lags=4, form="mean")
    fit = fb.fit(growth, 2, emission, initial="stationary", tied={"slopes": True, "variances": True})
    assert (round(fit.log_likelihood, 5), fit.n_parameters) == (-181.26339, 9)
    found = {(each.name, each.state): (each.value, each.se) for each in fit.estimates()}
    published = {
        ("to 0", 0): (0.754671, 0.096519),
        ("to 1", 1): (0.904085, 0.037736),
        ("mean", 0): (-0.358813, 0.264540),
        ("mean", 1): (1.163517, 0.074519),
    }
    assert_allclose([found[key] for key in published], list(published.values()), atol=1e-5)
    assert_allclose(fit.model.emission.slopes[0], [0.013487, -0.057521, -0.246983, -0.212921], atol=1e-5)
    assert_allclose(fit.model.emission.variances, 0.591368, atol=1e-5)
    assert fit.covariance.loc["transition[0 → 1]", "transition[0 → 1]"] ** 0.5 == pytest.approx(
        0.096519, abs=1e-5
    )
    assert fit.model.forecast(growth, 2).to_frame().quarter.tolist() == ["1985Q1", "1985Q2"]


def test_the_macro_var():
    fit = fb.fit(pd.read_csv(EXAMPLE_DATA / "us_macro_growth.csv"), 2, fb.Regression.using(lags=1))
    assert fit.log_likelihood >= -786.567
    assert (fit.n_parameters, fit.warnings) == (39, ())


def test_traffic():
    fit = fb.fit(pd.read_csv(shared_file("data/traffic.csv")), 2, fb.Poisson.using(rates="~ Temp + Prec"))
    assert fit.log_likelihood >= -850.727


def test_energy():
    fit = fb.fit(pd.read_csv(shared_file("data/energy.csv")), 2, columns="Price", transition="~ lag(Oil)")
    assert fit.log_likelihood == pytest.approx(-2456.2977, abs=1e-4)
    assert_allclose(fit.model.emission.means, [3.364429, 6.029222], atol=1e-4)
    assert_allclose(fit.model.transition.slopes[[0, 1], [1, 0], 0], [0.062647, -0.067299], atol=1e-3)


def test_balance():
    children = fb.Sequences.from_frame(pd.read_csv(shared_file("data/balance.csv")).reset_index(), by="index")
    fit = fb.fit(children, 3, fb.Bernoulli, initial="~ age", columns=["d1", "d2", "d3", "d4"])
    assert -917.5344 <= fit.log_likelihood < -917.53  # depmixS4 stops just short of a boundary
    assert fit.n_parameters == 16


def test_psid():
    frame = pd.read_csv(shared_file("data/psid.csv"))
    formula = "~ " + " + ".join(name for name in frame if name.startswith("X"))
    women = fb.Sequences.from_frame(frame, by="id")
    fit = fb.fit(
        women, 2, fb.Bernoulli, initial=formula, transition=formula, columns=["Y1Fertility", "Y2Employment"]
    )
    assert fit.log_likelihood == pytest.approx(-6782.1332, abs=2e-4)
    assert fit.n_parameters == 34
