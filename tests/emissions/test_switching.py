"""Switching regressions in both forms and on several columns, against sums over all paths."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fwdbwd as fb
from tests.support.fitting import assert_gradient_is_right

T, LAGS = 7, 2
START = np.array([0.3, 0.7])


class Case:
    """Two states, two lags and a covariate z, which may also move the states."""

    def __init__(self, form, size, logit=False):
        rng = np.random.default_rng(size)
        self.form, self.size = form, size
        self.levels = rng.normal(0, 2, (2, size))
        self.slopes = rng.normal(0, 0.3, (2, size, LAGS * size + 1))
        mixing = rng.normal(size=(2, size, size))
        self.noise = mixing @ mixing.mT + 0.3 * np.eye(size)
        self.z = rng.normal(size=T + 3)
        odds = np.array([[0, -1], [-0.5, 0]])
        effects = np.array([[0, 0.8], [-0.6, 0]]) * logit
        self.moves = special.softmax(odds + effects * self.z[:, None, None], axis=2)
        if size == 1:
            emission = fb.Regression(
                self.levels[:, 0], self.slopes[:, 0], self.noise.ravel(), "z", LAGS, form=form
            )
        else:
            emission = fb.VectorRegression(self.levels, self.slopes, self.noise, "z", LAGS, form=form)
        self.columns = [f"y{d}" for d in range(size)]
        transition = fb.LogitTransition(odds, effects, "z") if logit else self.moves[0]
        self.hmm = fb.HMM(START, transition, emission, columns=self.columns)
        self.y = rng.normal(0, 2, (T, size))
        self.x = self.rows(0, T)

    def rows(self, start, stop):
        return dict(zip(self.columns, self.y[start:stop].T, strict=True)) | {"z": self.z[start:stop]}

    def mean(self, path, y, t):
        def level(step):
            return self.levels[path[step]] + self.slopes[path[step], :, -1] * self.z[step]

        earlier = [y[t - lag] - (level(t - lag) if self.form == "mean" else 0) for lag in range(1, LAGS + 1)]
        return level(t) + self.slopes[path[t], :, :-1] @ np.concatenate(earlier)

    def joint(self, n_seen, n_ahead=0):
        """All the paths, and log P(path, the first observations)."""
        paths = np.array(list(product([0, 1], repeat=n_seen + n_ahead)))
        logs = np.log(
            START[paths[:, 0]]
            * self.moves[range(1, paths.shape[1]), paths[:, :-1], paths[:, 1:]].prod(axis=1)
        )
        for number, path in enumerate(paths):
            for t in range(LAGS, n_seen):
                residual = self.y[t] - self.mean(path, self.y, t)
                noise = self.noise[path[t]]
                logs[number] -= (
                    residual @ np.linalg.solve(noise, residual) + np.linalg.slogdet(2 * np.pi * noise)[1]
                ) / 2
        return paths, logs


@pytest.fixture(scope="module", params=list(product(["intercept", "mean"], [1, 2], [False, True])), ids=str)
def case(request):
    return Case(*request.param)


def test_every_result_is_about_the_regimes(case, tmp_path):
    hmm, x = case.hmm, case.x
    paths, logs = case.joint(T)
    probs = special.softmax(logs)
    assert hmm.log_likelihood(x) == pytest.approx(special.logsumexp(logs), rel=1e-12)
    smoothed = hmm.smooth(fb.Sequences([x, x]), "each")[1]
    assert_allclose(smoothed.probs[:, 1], probs @ paths, atol=1e-12)
    assert_allclose(smoothed.pairwise[:, 0, 1], probs @ (paths[:, :-1] < paths[:, 1:]), atol=1e-12)
    assert_allclose(hmm.smooth(x, "sum").pairwise, smoothed.pairwise.sum(axis=0), atol=1e-12)
    best = hmm.viterbi(x)
    assert_array_equal(best.path, paths[logs.argmax()])
    assert_allclose([best.log_prob, hmm.path_log_prob(x, paths[77])], [logs.max(), logs[77]])
    assert_allclose(hmm.sample_paths(x, 4000, seed=0).mean(axis=0), probs @ paths, atol=0.03)
    known = [None] * 4 + [1] + [None] * 2
    assert hmm.log_likelihood(x, known=known) == pytest.approx(special.logsumexp(logs[paths[:, 4] == 1]))

    filtered = [special.softmax(logs) @ paths[:, -1] for paths, logs in map(case.joint, range(1, T + 1))]
    assert_allclose(hmm.filter(x).probs[:, 1], filtered, atol=1e-12)
    stream, bank = hmm.stream(), hmm.streams(1)
    for t in range(T):
        assert_allclose(stream.update(case.rows(t, t + 1))[0, 1], filtered[t], atol=1e-12)
        assert_allclose(bank.update(case.rows(t, t + 1))[0, 1], filtered[t], atol=1e-12)
        stream.save(tmp_path / "stream.json")
        stream = fb.load_stream(tmp_path / "stream.json")
    assert stream.probs.shape == bank.probs[0].shape == (2,)


def test_forecasts_have_exact_means_and_seeded_intervals(case):
    paths, logs = case.joint(5, 3)
    means = []
    for path in paths:
        y = list(case.y[:5])
        for t in range(5, 8):
            y.append(case.mean(path, y, t))
        means.append(y[5:])
    past, future = case.rows(0, 5), {"z": case.z[5:8]}
    ahead = case.hmm.forecast(past, 3, future=future)
    assert_allclose(ahead.mean.reshape(3, -1), np.tensordot(special.softmax(logs), means, 1), atol=1e-11)
    assert_allclose(ahead.probs[:, 1], special.softmax(logs) @ paths[:, 5:], atol=1e-12)
    assert_allclose(ahead.upper[0], case.hmm.one_step_ahead(case.x).upper[5])
    assert_array_equal(ahead.lower, case.hmm.forecast(past, 3, future=future).lower)

    # Given its path, the second step is normal.
    lag = case.slopes[paths[:, 6], :, : case.size]
    variances = (case.noise[paths[:, 6]] + lag @ case.noise[paths[:, 5]] @ lag.mT)[:, 0, 0]
    below = stats.norm.cdf(ahead.upper.reshape(3, -1)[1, 0], np.array(means)[:, 1, 0], np.sqrt(variances))
    assert special.softmax(logs) @ below == pytest.approx(0.975, abs=0.004)
    twice = case.hmm.forecast(fb.Sequences([case.rows(0, 4), past]), 3, future={"z": np.tile(case.z[5:8], 2)})
    assert_allclose(twice[1].mean, ahead.mean)


def test_simulation_learning_and_dask(case, piece_rows, monkeypatch):
    z = np.random.default_rng(1).normal(size=1200)
    y = case.hmm.simulate(1200, 0, covariates={"z": z}).observations.reshape(1200, -1)
    x = dict(zip(case.columns, y.T, strict=True)) | {"z": z}
    residuals = case.hmm.pseudo_residuals(x, "forecast").reshape(1200, -1)
    assert stats.kstest(residuals[LAGS:, -1], "norm").pvalue > 0.001
    short = {name: column[:80] for name, column in x.items()}
    assert_gradient_is_right(case.hmm, short)
    assert_gradient_is_right(case.hmm, short, tied={"slopes.lag1": True}, fixed={"slopes.z": 0.1})
    expected = case.hmm.smooth(x).probs
    piece_rows(100)
    monkeypatch.setattr("fwdbwd.dask.collections._ROWS_SENT", 500)
    assert_allclose(fb.dask.smooth(case.hmm, x).probs.compute(), expected, atol=1e-10)
    assert_allclose(
        fb.dask.baum_welch(case.hmm, x, 2).history, fb.baum_welch(case.hmm, x, 2).history, rtol=1e-8
    )


@pytest.mark.parametrize("form", ["intercept", "mean"])
@pytest.mark.parametrize("size", [1, 2])
def test_a_fit_from_nothing_is_as_good_as_one_from_the_truth(form, size):
    case = Case(form, size)
    z = np.random.default_rng(1).normal(size=300)
    y = case.hmm.simulate(300, 0, covariates={"z": z}).observations.reshape(300, -1) + 1000
    x = dict(zip(case.columns, y.T, strict=True)) | {"z": z}
    tied = {"slopes.lag2": True}
    fit = fb.fit(x, 2, fb.Regression.using(lags=LAGS, covariates="z", form=form), tied=tied, n_starts=6)
    centred = {name: column - 1000 * (name != "z") for name, column in x.items()}
    assert fit.log_likelihood > fb.baum_welch(case.hmm, centred, tied=tied).log_likelihood - 1e-3
    assert fit.n_observations == 298
    assert (np.diff(fit.history) >= 0).all()


def test_an_array_of_several_columns_is_a_var():
    y = np.random.default_rng(0).normal(size=(80, 3)).cumsum(axis=0)
    hmm = fb.fit(y, 1, fb.Regression.using(lags=1)).model
    solution = np.linalg.lstsq(np.c_[np.ones(79), y[:-1]], y[1:])[0]
    assert_allclose(hmm.emission.coefficients[0], solution.T, atol=1e-9)
    assert_allclose(hmm.forecast(y, 2).mean[1], np.append(1, np.append(1, y[-1]) @ solution) @ solution)
    assert hmm.simulate(5, 0).observations.shape == (5, 3)


def test_the_mean_form_beside_another_column():
    case = Case("mean", 1)
    counts = fb.Poisson([1, 4])
    hmm = case.hmm.replace(emission=fb.Independent({"y0": case.hmm.emission, "n": counts}), columns=None)
    x = case.x | {"n": np.array([0, 1, 5, 3, 0, 2, 6])}
    paths, logs = case.joint(T)
    logs += stats.poisson.logpmf(x["n"], counts.rates[paths]).sum(axis=1)
    assert hmm.log_likelihood(x) == pytest.approx(special.logsumexp(logs))
    assert_gradient_is_right(hmm, x)
    ahead = hmm.forecast(x, 3, future={"z": case.z[T:]})
    assert_allclose(ahead.mean[:, 1], ahead.probs @ counts.rates)


def test_too_many_joint_states_are_refused_at_once():
    with pytest.raises(fb.FwdbwdError, match=r"4\^13 joint states"):
        fb.fit(np.random.default_rng(0).normal(size=200), 4, fb.Regression.using(lags=12, form="mean"))


def test_a_formula_on_earlier_observations_is_simulated_and_forecast():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.poisson(np.repeat([2, 9] * 5, 20))})
    options = {"transition": "~ lag(y)", "n_starts": 1, "max_iter": 5}
    hmm = fb.fit(frame, 2, fb.Poisson.using(rates="~ log1p(lag(y))"), **options).model
    values = np.arange(60)
    second = [hmm.forecast(pd.DataFrame({"y": [*frame.y, value]}), 1) for value in values]
    logs = np.array([hmm.log_likelihood(pd.DataFrame({"y": [*frame.y, value]})) for value in values])
    ahead = hmm.forecast(frame, 2)
    assert ahead.mean[1] == pytest.approx(special.softmax(logs) @ [each.mean[0] for each in second], abs=0.1)
    assert_allclose(ahead.probs[1], special.softmax(logs) @ [each.probs[0] for each in second], atol=0.01)
    drawn = pd.DataFrame({"y": hmm.simulate(400, 0).observations})
    assert stats.kstest(hmm.pseudo_residuals(drawn, "forecast", seed=0)[1:], "norm").pvalue > 0.001


DAYS = pd.bdate_range("2024-01-01", "2024-03-01").drop(pd.Timestamp("2024-02-19"))


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (pd.period_range("2000Q1", periods=12, freq="Q").astype(str), ["2003Q1", "2003Q2"]),
        (pd.period_range("2000-01", periods=12, freq="M"), ["2001-01", "2001-02"]),
        (DAYS, ["2024-03-04", "2024-03-05"]),
        (DAYS.strftime("%d/%m/%Y"), ["2024-03-04", "2024-03-05"]),
        (pd.date_range("2023-01-31", periods=12, freq="ME").tolist(), ["2024-01-31", "2024-02-29"]),
        (
            pd.date_range("2023-01-15", periods=12, freq=pd.DateOffset(months=1)).tolist(),
            ["2024-01-15", "2024-02-15"],
        ),
        (
            pd.date_range("2024-01-01", periods=12, freq="h").tolist(),
            ["2024-01-01 12:00:00", "2024-01-01 13:00:00"],
        ),
        (np.arange(1990, 2002), ["2002", "2003"]),
    ],
)
def test_a_forecast_carries_on_the_dates(times, expected):
    hmm = fb.HMM(START, [[0.9, 0.1], [0.2, 0.8]], fb.Regression([0, 1], [0.5, 0.2], 1, lags=1))
    frame = pd.DataFrame({"when": times, "y": np.sin(np.arange(len(times)))})
    assert hmm.forecast(frame, 2).to_frame().when.astype(str).tolist() == expected
    assert hmm.forecast(frame.set_index("when"), 2).to_frame().index.astype(str).tolist() == expected
    assert expected[1] in str(hmm.forecast(frame, 2))


def test_each_sequence_carries_on_its_own_dates():
    days = pd.date_range("2024-01-01", periods=20).date
    frame = pl.DataFrame({"id": ["a"] * 12 + ["b"] * 8, "day": list(days), "y": np.sin(np.arange(20))})
    hmm = fb.HMM(START, [[0.9, 0.1], [0.2, 0.8]], fb.Gaussian([0, 1], 1))
    ahead = hmm.forecast(fb.Sequences.from_frame(frame, by="id"), 2).to_frame()
    assert [(name, day.day) for name, day in ahead.select("id", "day").rows()] == [
        ("a", 13),
        ("a", 14),
        ("b", 21),
        ("b", 22),
    ]
