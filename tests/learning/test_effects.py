"""Reading a fitted model: predictions at covariates, comparisons and pictures."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import fwdbwd as fb
from tests.support.fitting import assert_gradient_is_right

rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"id": np.arange(900) // 6, "z": rng.normal(size=900), "g": rng.choice(["a", "b"], 900)})
TRUTH = fb.HMM(
    fb.LogitStart([[0, 0], [0.3, 1]], "z"),
    fb.LogitTransition([[0, -1], [-1.5, 0]], [[0, 1], [-0.5, 0]], "z"),
    fb.Gaussian([0, 4], [1, 1]),
)
FRAME["y"] = np.concatenate(
    [TRUTH.simulate(6, id_, covariates=rows).observations for id_, rows in FRAME.groupby("id")]
)
PANEL = fb.Sequences.from_frame(FRAME, by="id", columns="y")


@pytest.fixture(scope="module")
def fit():
    return fb.fit(PANEL, 2, initial="~ z", transition="~ z + g", states=["low", "high"], n_starts=2)


def test_predictions_follow_from_the_coefficients_and_their_covariance(fit):
    at = {"z": [-1, 2], "g": "b"}
    rows = np.array([[1, -1, 1], [1, 2, 1]])
    names = [f"transition.{term}[low → high]" for term in ("Intercept", "z", "g[b]")]
    coefficients = fit.model.transition.coefficients
    logits = rows @ coefficients[0, 1]
    reach = stats.norm.ppf(0.95) * np.sqrt(
        np.einsum("ni,ij,nj->n", rows, fit.covariance.loc[names, names], rows)
    )
    moves = fit.predict("transition", at, level=0.9)
    up = moves[(moves["from"] == "low") & (moves.to == "high")]
    assert_allclose(
        up[["estimate", "lower", "upper"]].T,
        special.expit([logits, logits - reach, logits + reach]),
        rtol=1e-6,
    )
    dwell = fit.predict("dwell", at, level=0.9).query("state == 'low'")
    assert_allclose(dwell[["estimate", "upper", "lower"]], 1 / up[["estimate", "lower", "upper"]], rtol=1e-6)
    down = special.expit(rows @ coefficients[1, 0])
    assert_allclose(fit.predict("stationary", at).estimate[::2], down / (down + up.estimate))
    assert_allclose(
        fit.predict("initial", at).estimate[1::2],
        special.expit(rows[:, :2] @ fit.model.initial.coefficients[1]),
    )
    assert_allclose(fit.predict("means").se, [each.se for each in fit.estimates()[:2]])
    assert fit.covariance.shape == (fit.n_parameters,) * 2
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict("dwell", at).se, fit.predict("dwell", at).se)
    assert "odds ratio to high: z" in [each.name for each in fit.ratios()]
    assert " z " in fit.summary().split("\n\n")[1].splitlines()[0]


@pytest.mark.parametrize(
    ("what", "at", "message"),
    [
        ("dwell", {"zz": 1}, "depends on .'z', 'g'.; give their values as at="),
        ("dwell", {"z": 1, "g": "c"}, "level 'c'"),
        ("dwell", {"z": np.nan, "g": "a"}, "'z' is missing"),
        ("rates", None, "must be one of 'means'"),
    ],
)
def test_refusals(fit, what, at, message):
    with pytest.raises(fb.FwdbwdError, match=message):
        fit.predict(what, at)


def test_a_start_with_covariates_has_the_right_gradient_from_either_time():
    some = fb.Sequences.from_frame(FRAME[:60], by="id", columns="y")
    for transition in TRUTH.transition, [[0.8, 0.2], [0.3, 0.7]]:
        for initial_time in 0, 1:
            assert_gradient_is_right(TRUTH.replace(transition=transition, initial_time=initial_time), some)


def test_compare(fit):
    smaller = fb.fit(PANEL, 2, initial="~ z", transition="~ z", n_starts=2)
    found = fb.compare(smaller, fit)
    assert found.df == 2
    assert found.p_value == pytest.approx(np.exp(smaller.log_likelihood - fit.log_likelihood))  # as df is 2
    assert found.aic == (smaller.aic, fit.aic)
    assert "on 2 degrees" in str(found)
    assert np.isnan(fb.compare(fb.fit(PANEL, 1), fit).p_value)
    with pytest.raises(fb.FwdbwdError, match="give the smaller first"):
        fb.compare(fit, smaller)
    with pytest.raises(fb.FwdbwdError, match="score 900 and 750 steps"):
        fb.compare(fb.fit(PANEL, 1), fb.fit(PANEL, 1, fb.Regression.using(lags=1)))


def test_the_picture_of_an_effect(fit):
    ax = fb.plot.effects(fit, "stationary", "z", ax=Figure().subplots())
    grid, shares = ax.lines[1].get_data()
    assert (grid[0], grid[-1], len(ax.collections)) == (FRAME.z.min(), FRAME.z.max(), 2)
    assert_allclose(shares, fit.predict("stationary", {"z": grid, "g": "a"}).estimate[1::2])
    by_level = fb.plot.effects(fit, "transition", "g", at={"z": 1}, ax=Figure().subplots())
    assert [text.get_text() for text in by_level.get_xticklabels()] == ["a", "b"]
    assert [line.get_label() for line in by_level.lines] == [" low → high", " high → low"]
    with pytest.raises(fb.FwdbwdError, match="name one as covariate="):
        fb.plot.effects(fit)


def test_fits_to_other_values_or_of_another_kind_get_no_test():
    counts = np.random.default_rng(0).poisson(8, 100)
    normal = fb.fit(counts, 1)
    with pytest.raises(fb.FwdbwdError, match="different values"):
        fb.compare(fb.fit(2 * counts, 1, fixed={"variances": 30}), normal)
    assert "densities" in fb.compare(fb.fit(counts, 1, fb.Poisson), normal).note


def test_terms_that_are_collinear_where_they_count_are_refused():
    frame = pd.DataFrame({"id": np.arange(120) // 3, "wave": np.arange(120) % 3, "y": np.sin(np.arange(120))})
    x = fb.Sequences.from_frame(frame, by="id")
    with pytest.raises(
        fb.FwdbwdError, match=r"that the moves depend on, the term I\(wave \*\* 2\) is collinear"
    ):
        fb.fit(x, 2, columns="y", transition="~ wave + I(wave**2)")
    with pytest.raises(fb.FwdbwdError, match="first rows of the sequences, the term wave never changes"):
        fb.fit(x, 2, columns="y", initial="~ wave")


def test_a_forecast_keeps_the_zone_of_a_column_of_times():
    frame = pd.DataFrame(
        {"when": pd.date_range("2021-01-01", periods=48, tz="Europe/Berlin"), "v": np.sin(range(48))}
    )
    assert fb.fit(frame, 1).model.forecast(frame, 1).times[0] == pd.Timestamp(
        "2021-02-18", tz="Europe/Berlin"
    )
