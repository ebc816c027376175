"""Rates that depend on the time itself, and other things that must hold along a subject's whole history."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.integrate import quad, solve_ivp

import fwdbwd as fb

LIFE = fb.Observed(["alive", "dead"])


@pytest.fixture(scope="module")
def gompertz():
    rng = np.random.default_rng(0)
    deaths = np.log(np.exp(0.09 * 60) + rng.exponential(size=150) * 0.09 * np.exp(10)) / 0.09
    ages = [np.arange(60, death + 1) for death in deaths]
    x = fb.Sequences([{"age": own, "s": ["alive"] * (len(own) - 1) + ["dead"]} for own in ages])
    options = {"initial": "given", "allowed": "left-to-right"}
    fit = fb.fit(x, 2, fb.Observed, transition=fb.Rates.using(time="age", formula="~ age"), **options)
    a, b = fit.model.transition.coefficients[0, 1]
    return fit, lambda start, end: np.exp(-np.exp(a) / b * (np.exp(b * end) - np.exp(b * start)))


def test_the_rates_age_along_the_way(gompertz):
    fit, survival = gompertz
    at = {"age": [80, 60, 95]}
    chances, spent = (
        fit.predict(what, at, since=60).query("to == 'alive'")[::2] for what in ("transition", "spent")
    )
    assert_allclose(chances.estimate, [survival(60, end) for end in at["age"]], rtol=1e-7)
    assert_allclose(
        spent.estimate, [quad(lambda t: survival(60, t), 60, end)[0] for end in at["age"]], rtol=1e-7
    )
    left = [quad(lambda t, start=start: survival(start, t), start, 200)[0] for start in (60, 80)]
    assert fit.predict("total", since=60).estimate[:2].tolist() == [pytest.approx(left[0], 1e-7), np.inf]
    assert_allclose(fit.predict("total", {"age": [60, 80]}).estimate[::4], left, rtol=1e-7)

    a, b = fit.model.transition.coefficients[0, 1]
    hazard = -np.log(survival(60, 80))
    by_slope = quad(lambda t: t * np.exp(a + b * t), 60, 80)[0]
    gradient = -survival(60, 80) * np.array([hazard, by_slope])
    assert chances.se.iloc[0] == pytest.approx(np.sqrt(gradient @ fit.covariance.to_numpy() @ gradient), 1e-3)


def test_the_picture_ages_too(gompertz):
    fit, survival = gompertz
    line = fb.plot.effects(fit, "transition", "age", since=60, ax=Figure().subplots()).lines[0]
    assert_allclose(line.get_ydata(), 1 - survival(60, line.get_xdata()), atol=1e-7)


@pytest.mark.parametrize("scale", [1, 300])
def test_cycles_jumps_and_changes_against_a_solver_of_differential_equations(scale):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {"t": np.arange(60.0) / 5, "sex": rng.choice(["f", "m"], 60), "s": rng.integers(0, 3, 60)}
    )
    rates = fb.Rates.using(time="t", formula="~ cosinor(t, 2) + I(t > 3.3) + sex:t", changes=[6.1])
    fitted = fb.fit(frame, 3, fb.Observed, transition=rates, max_iter=0).model.transition
    c = rng.normal(0, 0.3, fitted.coefficients.shape)
    c[..., 0] += np.log(scale)
    moves = fb.LinkedRates(c, "t", covariates=fitted.terms, changes=[6.1])

    def slope(t, chances):
        q = np.exp(c @ [1, np.cos(np.pi * t), np.sin(np.pi * t), t > 3.3, 0, t, t > 6.1]) * (1 - np.eye(3))
        return (chances.reshape(3, 3) @ (q - np.diag(q.sum(axis=1)))).ravel()

    expected = solve_ivp(slope, (0, 7), np.eye(3).ravel(), "LSODA", rtol=1e-11, atol=1e-13).y[:, -1]
    assert_allclose(moves.at({"t": [7], "sex": ["m"]}).ravel(), expected, atol=1e-7)


@pytest.mark.parametrize("between", [[None], [None, None, "either"]])
def test_a_death_is_entered_once(between):
    seen = fb.Observed(["alive", "dead"], censored={"either": ["alive", "dead"]})
    hmm = fb.HMM([1, 0], fb.Rates([[0, 1], [0, 0]], "t", exact="absorbing"), seen)
    states = ["alive", "dead", *between, "dead"]
    x = pd.DataFrame({"t": [0, *range(2, len(states) + 1)], "s": states})
    assert hmm.log_likelihood(x) == pytest.approx(-2)
    assert_allclose(hmm.log_likelihood(fb.Sequences([x, x])), -2)
    assert hmm.path_log_prob(x, [0] + [1] * (len(x) - 1)) == pytest.approx(-2)
    stream, bank = hmm.stream(), hmm.streams(1)
    for row in range(len(x)):
        stream.update(x[row : row + 1])
        bank.update(x[row : row + 1])
    assert [stream.log_likelihood, *bank.log_likelihood] == pytest.approx([-2, -2])
    assert hmm.log_likelihood(x.assign(s=x.s.mask(x.index == 1))) == pytest.approx(-x.t.max())


def test_a_censored_first_state_is_any_of_its_states_alike():
    seen = fb.Observed(["a", "b", "c"], censored={"a or b": ["a", "b"]})
    moves = [[0.5, 0.3, 0.2], [0.1, 0.5, 0.4], [0.3, 0.3, 0.4]]
    assert fb.HMM("given", moves, seen).log_likelihood(["a or b", "c"]) == pytest.approx(np.log(0.3))
    x = fb.Sequences([["a or b", "c"], ["a", "b", "a"], ["b", "c", "c", "a"]])
    fit = fb.fit(x, 3, fb.Observed.using(censored=seen.censored), initial="given")
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(x).sum())
    with pytest.raises(fb.StepError, match="must tell the state"):
        fit.model.log_likelihood([None, "a"])
