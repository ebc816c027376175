import logging

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fwdbwd as fb
from fwdbwd.learning import progress
from tests.support.places import shared_file
from tests.support.reference import by_recursion

VOLATILE = fb.HMM([0.5, 0.5], [[0.97, 0.03], [0.05, 0.95]], fb.Gaussian([0, 0], [0.25, 4]))
X = VOLATILE.simulate(330, seed=0).observations


@pytest.mark.parametrize("step", [199, 200, 214, 260])
@pytest.mark.parametrize("growing", [False, True])
def test_later_data_changes_nothing_that_a_backtest_gave(step, growing):
    changed = np.append(X[: step + 1], 30 * X[step + 1 :] + 5)
    before, after = (
        fb.backtest(x, 2, window=200, refit_every=30, growing=growing, n_starts=4) for x in (X, changed)
    )
    for name in "probs", "filtered", "log_score", "mean", "lower", "upper":
        seen = step + 1 if name in ("filtered", "log_score") else step + 2
        assert_array_equal(getattr(before, name)[:seen], getattr(after, name)[:seen])
    assert before.log_score[step + 1] != after.log_score[step + 1]


def test_a_backtest_against_the_plain_recursion():
    x = np.where(np.arange(len(X)) == 270, np.nan, X)
    result = fb.backtest(
        pd.Series(x, pd.date_range("2020-01-01", periods=len(x))),
        2,
        window=200,
        refit_every=50,
        states=["calm", "wild"],
    )
    assert list(result.fits) == [200, 250, 300]
    hmm = result.fits[250].model
    assert hmm.log_likelihood(x[50:250]) == pytest.approx(result.fits[250].log_likelihood)
    evidence = np.nan_to_num(
        stats.norm.logpdf(x[50:300, None], hmm.emission.means, hmm.emission.variances**0.5)
    )
    whole, known = (by_recursion(hmm.initial, hmm.transition, rows) for rows in (evidence, evidence[:200]))
    assert_allclose(result.filtered[250:300], whole.filtered[200:], atol=1e-12)
    assert_allclose(result.probs[250:300], whole.filtered[199:-1] @ hmm.transition, atol=1e-12)
    assert_allclose(result.mean[250:300], result.probs[250:300] @ hmm.emission.means)
    assert np.nansum(result.log_score[250:300]) == pytest.approx(whole.log_likelihood - known.log_likelihood)
    assert np.isnan(result.log_score[[199, 270]]).all()
    assert all(fit.model.emission.variances.argmax() == 1 for fit in result.fits.values())
    frame = result.to_frame()
    assert (frame.index[200], frame.state.isna().sum(), frame.p_wild.iloc[-1]) == (
        pd.Timestamp("2020-07-19"),
        200,
        result.filtered[-1, 1],
    )


def test_a_backtest_with_lags_and_covariates():
    x = {"y": X, "z": np.random.default_rng(0).normal(size=len(X))}
    result = fb.backtest(
        x, 2, fb.Regression.using(lags=1), window=300, refit_every=99, covariates="z", n_starts=2
    )
    assert_allclose(result.upper[300:], result.fits[300].model.one_step_ahead(x).upper[300:])


def test_the_command_backtests(command):
    data = "day,y\n" + "".join(f"{day},{value}\n" for day, value in enumerate(X))
    done = command("backtest data.csv --states calm,wild --window 300 --refit-every 15", data)
    expected = fb.backtest(X, 2, window=300, refit_every=15)
    assert (done.code, done.rows[299]["state"], done.rows[299]["log_score"]) == (0, "", "")
    assert_allclose([float(row["p_wild"]) for row in done.rows[300:]], expected.filtered[300:, 1], atol=1e-6)
    assert "--window is 400" in command("backtest data.csv --states 2 --window 400").err


def test_states_come_in_order_of_what_separates_them():
    for sign in 1, -1:
        assert fb.fit(sign * X, 2).model.emission.variances.argmax() == 1
    noise = np.random.default_rng(0).normal(size=(200, 2))
    for sign in 1, -1:
        means = fb.fit(noise * [sign, 1] + np.outer(np.arange(200) // 25 % 2, [0, 5]), 2).model.emission.means
        assert means[1, 1] > means[0, 1] + 4


def test_order_by_a_parameter_or_an_earlier_model():
    truth = fb.HMM(
        np.ones(3) / 3, 0.85 * np.eye(3) + 0.05, fb.Gaussian([9, 0, 20], [0.1, 4, 1]), states=list("abc")
    )
    x = truth.simulate(400, seed=0).observations
    assert fb.fit(x, 3, order_by="variances").model.emission.means.round().tolist() == [9, 20, 0]
    matched = fb.fit(x, 3, order_by=truth).model
    assert (matched.emission.means.round().tolist(), matched.states) == ([9, 0, 20], ("a", "b", "c"))
    assert (np.diff(fb.fit(x, 3, order_by="transition").model.transition.diagonal()) > 0).all()
    for order_by, message in ("sd", "must be one of"), (VOLATILE, "has 2 states"), (3, "a parameter's name"):
        with pytest.raises(fb.FwdbwdError, match=message):
            fb.fit(x, 3, order_by=order_by)


def test_a_long_fit_is_logged(caplog, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_UNSEEN", 0)
    with caplog.at_level(logging.INFO, "fwdbwd"):
        fb.fit(X, 2)
        fb.fit_each([X, X], 2)
    assert [message.split(":")[0] for message in caplog.messages] == [
        "fitting 2 states",
        "fitting each sequence",
    ]


def test_awkward_windows():
    gap = np.where((np.arange(300) >= 100) & (np.arange(300) < 200), np.nan, X[:300])
    across = fb.backtest(gap, 2, window=60, refit_every=40, n_starts=2)
    assert (180 not in across.fits, np.isfinite(across.log_score[200:]).all()) == (True, True)
    with pytest.raises(fb.FwdbwdError, match="window of steps 0 to 59"):
        fb.backtest(gap[100:], 2, window=60)

    counts = fb.backtest([0] * 30 + [3, 0], 1, fb.Poisson, window=20, refit_every=20)
    assert counts.log_score[30] == -np.inf
    assert counts.log_score[29] == 0  # certain, which is not missing
    with pytest.raises(fb.StepError, match="step 31"):
        fb.backtest([1] * 31 + [-3], 1, fb.Poisson, window=20)

    symbols = list("aab" * 100)
    symbols[5] = symbols[160] = symbols[280] = "c"
    symbols[200] = "d"
    text = fb.backtest(symbols, 2, fb.Categorical, window=100, refit_every=50, pseudocount=1, n_starts=2)
    assert np.flatnonzero(text.log_score == -np.inf).tolist() == [160, 200]
    assert_allclose(sum(text.forecasts.values())[100:], 1)
    assert "almost no spread" in fb.backtest(np.ones(40), 2, window=30).warnings[0]


def test_calm_stays_calm_through_a_market():
    returns = np.diff(np.log(pd.read_csv(shared_file("data/sp500_daily.csv")).close))
    result = fb.backtest(returns, 2, window=500, refit_every=100, states=["calm", "wild"], n_starts=8)
    assert all(fit.model.emission.variances.argmax() == 1 for fit in result.fits.values())


def test_the_steps_before_a_backtest_are_a_segment_of_no_state():
    x = np.random.default_rng(0).normal(np.repeat([0, 9, 0, 9], 25))
    segments = fb.backtest(x, 2, window=60, states=["low", "high"]).segments()
    assert segments.end.tolist() == [59, 74, 99]
    assert segments.state.isna().tolist() == [True, False, False]
