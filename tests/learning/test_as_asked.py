"""A fit returns the kind of model that was asked for, and passes on all that it knows to be doubtful."""

import pickle

import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.learning.progress import Watcher
from tests.support.fitting import NOISE, T, X

CYCLE = fb.Durations([[0, 1], [1, 0]], fb.Poisson([9, 3]))
HELD = {
    "durations": (CYCLE, fb.Durations.using(dwell=fb.Poisson), {"jumps": CYCLE.jumps, "dwell.rates": [9, 3]}),
    "rates": (fb.Rates([[0, 0.1], [0.4, 0]], "t"), fb.Rates.using(time="t"), {"rates": [[0, 0.1], [0.4, 0]]}),
    "logit": (
        fb.LogitTransition([[0, -3], [-1, 0]], [[0, 1], [-1, 0]], ["z"]),
        "~ z",
        {"transition.Intercept": [[0, -3], [-1, 0]], "transition.z": [[0, 1], [-1, 0]]},
    ),
    "stay or jump": (fb.StayOrJump(0.2, [0.8, 0.2]), fb.StayOrJump, {"jump": 0.2, "target": [0.8, 0.2]}),
}


@pytest.mark.parametrize("means", [[0, 3], [3, 0]])
@pytest.mark.parametrize("kind", HELD)
def test_a_transition_that_is_held_whole(kind, means):
    transition, recipe, fixed = HELD[kind]
    truth = fb.HMM([0.5, 0.5], transition, fb.Gaussian(means, [1, 1]))
    frame = pd.DataFrame({"t": np.arange(400.0), "z": np.tile(NOISE, 2)})
    frame["x"] = truth.simulate(400, 0, covariates=frame).observations
    fit = fb.fit(frame, 2, columns="x", transition=recipe, fixed=fixed, n_starts=4)
    assert type(fit.model.transition) is type(transition)
    as_fitted = fb.HMM(fit.model.initial, transition, fit.model.emission, columns=["x"])
    assert fit.log_likelihood == pytest.approx(as_fitted.log_likelihood(frame))
    assert_allclose(fit.model.emission.means, means, atol=0.3)
    assert fit.n_parameters == 5


def test_everything_may_be_held():
    fixed = HELD["durations"][2] | {"means": [0, 5], "variances": 1}
    fit = fb.fit(X, 2, transition=HELD["durations"][1], fixed=fixed, initial=[1, 0])
    assert_allclose(fit.model.dwell_times(), [10, 4])
    assert (fit.n_parameters, fit.converged) == (0, True)
    assert "fixed" in fit.summary()


def test_a_start_with_a_formula_that_is_held_whole():
    x = fb.Sequences.from_frame(pd.DataFrame({"id": T // 10, "z": NOISE, "x": X}), "id")
    fit = fb.fit(x, 2, initial="~ z", fixed={"initial.Intercept": [0, 1], "initial.z": [0, -2]}, n_starts=2)
    assert_allclose(fit.model.initial.coefficients, [[0, 0], [1, -2]])


def interrupted(monkeypatch, is_time, *arguments, **options):
    call = Watcher.__call__

    def watch(self, run):
        call(self, run)
        if is_time(self, run):
            raise KeyboardInterrupt

    monkeypatch.setattr(Watcher, "__call__", watch)
    with pytest.raises(KeyboardInterrupt):
        fb.fit(*arguments, **options)


@pytest.mark.parametrize("in_the_search", [True, False])
def test_an_interrupted_fit_keeps_no_model_of_another_kind(in_the_search, tmp_path, monkeypatch):
    path, dwell = tmp_path / "kept.json", fb.Durations.using(dwell=fb.Poisson)
    interrupted(
        monkeypatch, lambda self, run: in_the_search or self.searched, X, 2, transition=dwell, checkpoint=path
    )
    assert not path.exists() if in_the_search else isinstance(fb.load(path).transition, fb.Durations)


def test_a_checkpoint_has_the_order_that_was_asked_for(tmp_path):
    x = np.where(X > 2.5, 9 + 0.3 * NOISE, 2 * NOISE)
    earlier = fb.HMM([0.5, 0.5], np.full((2, 2), 0.5), fb.Gaussian([9, 0], [0.1, 4]))
    for number, order_by in enumerate(["variances", earlier]):
        fit = fb.fit(x, 2, order_by=order_by, checkpoint=tmp_path / f"{number}.json")
        assert_allclose(fit.model.emission.means, [9, 0], atol=0.3)
        assert_allclose(
            fb.load(tmp_path / f"{number}.json").emission.means, fit.model.emission.means, atol=1e-4
        )


def test_the_warning_of_a_hole_is_not_lost(command):
    days = pd.date_range("2020-01-01", periods=200)
    whole = pd.DataFrame({"on": days, "x": X})
    holed = whole.assign(on=days + pd.to_timedelta(200 * (T > 66), "D"))
    (expected,) = fb.fit(holed, 2).warnings
    assert "200 step(s)" in expected
    assert fb.backtest(holed, 2, window=150, refit_every=50).warnings == (expected,)
    for family in fb.Gaussian, fb.StudentT:
        assert [expected in fit.warnings for fit in fb.fit_each([whole, holed], 2, family)] == [False, True]
    for spread in db.from_sequence([holed]), dd.from_pandas(holed, npartitions=2), holed:
        assert fb.dask.fit(spread, 2, n_starts=2).warnings == (expected,)
    for line in "backtest data.csv --states 2 --window 150", "select data.csv --states 2":
        assert "200 step(s)" in command(line, holed.to_csv(index=False)).err


def test_a_summary_says_why_it_has_no_standard_errors(monkeypatch):
    assert "No standard errors: the fit has not converged" in fb.fit(X, 2, fb.StudentT, max_iter=0).summary()
    fit = fb.fit(X, 2)
    assert "No standard errors" not in fit.summary()
    assert "No standard errors: a pickled Fit" in pickle.loads(pickle.dumps(fb.fit(X, 2))).summary()
    monkeypatch.setattr("fwdbwd.learning.result._FEW_ERRORS", 6)
    assert "each of 7 parameters; summary(standard_errors=True)" in fit.summary()


@pytest.mark.parametrize(
    ("seed", "first_row"), [(23, [0, 0.3, 0.02]), (3, [0, 0.06, 0.03]), (24, [0, 0.06, 0.03])]
)
def test_a_coefficient_that_runs_away_is_named(seed, first_row):
    second_row = [0.2, 0, 0.2] if seed == 23 else [0.5, 0, 0.5]
    seen = fb.Observed(["well", "ill", "dead"])
    truth = fb.HMM([1, 0, 0], fb.Rates([first_row, second_row, [0, 0, 0]], time="t"), seen)
    rng, patients = np.random.default_rng(seed), []
    for _ in range(25):
        t = np.cumsum(rng.uniform(0.5, 1.5, 6))
        states = truth.simulate(6, rng, covariates={"t": t}).observations
        visits = pd.DataFrame({"t": t, "s": states, "age": rng.uniform(40, 80) + t})
        patients.append(visits[visits.s.shift() != "dead"])
    x = fb.Sequences(patients)
    rates = fb.Rates.using(time="t", formula="~ age", exact="absorbing")
    allowed = [[1, 1, 1], [1, 1, 1], [0, 0, 1]]
    fit = fb.fit(x, 3, fb.Observed, initial="given", transition=rates, allowed=allowed, states=seen.states)
    assert any(
        ": age" in warning and "runs off" in warning for warning in pickle.loads(pickle.dumps(fit)).warnings
    )
    assert "boundary" in fit.summary(standard_errors=True)
    assert fit.model.log_likelihood(x).sum() == pytest.approx(fit.log_likelihood)


def test_only_fits_to_the_same_data_are_compared():
    rng = np.random.default_rng(0)
    first, second = rng.random(200) < 0.3, rng.random(200) < 0.5
    smaller = fb.fit(first, 1, fb.Bernoulli)
    for other in second, first[::-1], np.where(first, "yes", "no"):
        larger = fb.fit(other, 2, fb.Categorical, n_starts=2)
        for pair in (smaller, larger), pickle.loads(pickle.dumps((smaller, larger))):
            with pytest.raises(fb.FwdbwdError, match="different values"):
                fb.compare(*pair)
    assert fb.compare(smaller, fb.dask.fit(first * 1.0, 2, fb.Categorical, n_starts=2)).df == 4
    parts = [first[:50], first[50:]]
    assert fb.compare(
        fb.fit(fb.Sequences(parts), 1, fb.Bernoulli), fb.fit(fb.Sequences(parts[::-1]), 2, fb.Bernoulli)
    )


@pytest.mark.parametrize("family", [fb.Poisson, fb.Bernoulli, fb.ZeroInflated(fb.Poisson)])
def test_a_pseudocount_leaves_room_for_a_count_that_was_always_0(family):
    x, new, families = {"x": X, "n": 0 * T}, {"x": [0], "n": [1]}, {"x": fb.Gaussian, "n": family}
    for fit in fb.fit(x, 2, families, pseudocount=1, n_starts=2), fb.fit_supervised(x, X > 2.5, families):
        assert fit.converged
        assert -15 < fit.model.log_likelihood(new) < -3


def test_observed_states_beside_a_measurement():
    states = np.array(["low", "high"], object)[T // 25 % 2]
    frame, families = pd.DataFrame({"s": states, "x": X}), {"s": fb.Observed, "x": fb.Gaussian}
    fit = fb.fit(frame, 2, families)
    assert fit.model.states == ("high", "low")
    assert_allclose(fit.model.emission.parts["x"].means, frame.groupby("s").x.mean())
    gappy = frame.assign(s=frame.s.where(T % 10 == 0))
    options = {"states": ["low", "high"], "transition": "~ z", "n_starts": 2}
    model = fb.fit(gappy.assign(z=NOISE[::-1]), 2, families, **options).model
    assert_allclose(model.emission.parts["x"].means, [0, 5], atol=0.2)


def test_categories_that_a_state_cannot_give_under_a_formula(tmp_path):
    from statsmodels.discrete.discrete_model import MNLogit

    rng = np.random.default_rng(0)
    is_second = T // 25 % 2 == 1
    symbols = np.where(is_second, rng.choice(["u", "v"], 200), rng.choice(["p", "q", "r"], 200))
    frame = pd.DataFrame({"c": symbols, "z": NOISE})
    regressions = (MNLogit(symbols[rows], np.c_[T * 0 + 1, NOISE][rows]) for rows in (is_second, ~is_second))
    moves = pd.crosstab(is_second[:-1], is_second[1:]).to_numpy()
    expected = (
        sum(each.fit(disp=0).llf for each in regressions)
        + (moves * np.log(moves / moves.sum(1)[:, None])).sum()
    )
    listed = [fb.Categorical.using(symbols=list(own), probs="~ z") for own in ("pqr", "uv")]
    zeros = {"probs": [[None, None, None, 0, 0], [0, 0, 0, None, None]]}
    for family, fixed in (listed, None), (fb.Categorical.using(probs="~ z"), zeros):
        fit = fb.fit(frame, 2, family, columns="c", fixed=fixed, n_starts=2)
        assert (fit.log_likelihood, fit.n_parameters) == (pytest.approx(expected, abs=1e-3), 9)
        assert np.isfinite([each.se for each in fit.estimates() if ": z" in each.name]).sum() == 3
        fit.model.save(tmp_path / "m.json")
        assert fb.load(tmp_path / "m.json").log_likelihood(frame[:1].assign(c="u"), known=[0]) == -np.inf


def test_a_given_start_with_a_plain_matrix():
    x = fb.Sequences([list("aabba"), list("bbaab"), list("abbbb")])
    fit = fb.fit(x, 2, fb.Observed, initial="given")
    by_hand = 2 * np.log(2 / 5) + 3 * np.log(3 / 5) + 2 * np.log(2 / 7) + 5 * np.log(5 / 7)
    assert (fit.model.initial, fit.n_observations) == ("given", 12)
    assert fit.log_likelihood == pytest.approx(by_hand)
    assert "transition" in str(fit.summary())
