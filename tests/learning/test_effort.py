"""How long a fit may take, and what it says of its progress and its doubt."""

import itertools
import logging
import re
import time

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.linalg

import fwdbwd as fb
from fwdbwd.learning import progress
from fwdbwd.learning.climbing import effort
from fwdbwd.learning.penalised import climb
from fwdbwd.learning.search import stages

TRUTH = fb.HMM([1, 0, 0], 0.85 * np.eye(3) + 0.05, fb.Gaussian([0, 1.5, 3], [1, 1, 1]))
X = TRUTH.simulate(3000, seed=0).observations
KINDS = [None, "~ z", fb.Durations.using(dwell=fb.Poisson), fb.StayOrJump]
TABLE = {"y": X, "z": np.sin(np.arange(len(X)))}


@pytest.mark.parametrize("kind", KINDS)
def test_no_time_still_gives_a_model_and_says_so(kind):
    fit = fb.fit(TABLE, 3, transition=kind, columns=["y"], max_seconds=0)
    assert not fit.converged
    assert fit.stop_reason == "reached max_seconds"
    assert any("max_seconds" in warning for warning in fit.warnings)
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(TABLE), rel=1e-10)


def test_more_time_gives_a_better_fit(monkeypatch):
    found = []
    for ticks in 0, 10, 10**6:  # on a clock that leaps a day whenever it is read
        clock = itertools.count(step=86_400)
        monkeypatch.setattr(effort, "now", lambda clock=clock: next(clock) + time.time())
        found.append(fb.fit(X, 3, max_seconds=86_400 * ticks))
    assert found[0].log_likelihood < found[1].log_likelihood <= found[2].log_likelihood
    assert [fit.converged for fit in found] == [False, False, True]
    assert not found[2].warnings
    assert found[2].log_likelihood == fb.fit(X, 3).log_likelihood


def test_the_limit_holds_in_select_on_dask_and_in_the_command(command):
    assert not any(fb.select(X, [2, 3], max_seconds=0)[size].converged for size in (2, 3))
    assert fb.dask.fit(da.from_array(X, chunks=1000), 3, max_seconds=0).stop_reason == "reached max_seconds"
    np.savetxt("x.csv", X)
    result = command("fit x.csv --states 3 --max-seconds 0 -o model.json")
    assert "max" in result.err + result.out
    assert fb.load("model.json").n_states == 3


@pytest.mark.parametrize("seconds", [-1, np.nan, "soon"])
def test_a_limit_is_a_number_of_seconds(seconds):
    with pytest.raises(fb.FwdbwdError, match="max_seconds"):
        fb.fit(X, 2, max_seconds=seconds)


def test_progress_has_the_best_value_and_the_share_done(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_SECONDS_UNSEEN", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with caplog.at_level(logging.INFO, "fwdbwd"):
        fit = fb.fit(X, 3)
    values, shares = np.array(
        re.findall(r"best log-likelihood (\S+), about (\d+)% done", caplog.text), float
    ).T
    assert (np.diff(values) >= 0).all()
    assert values[-1] == pytest.approx(fit.log_likelihood, abs=0.01)
    assert shares[0] < 50 < shares[-1] < 100


@pytest.mark.parametrize("n_rows", [400, 40_000])
@pytest.mark.parametrize("kind", [None, "~ z"])
def test_most_starts_of_an_easy_fit_are_at_the_best(kind, n_rows):
    rng = np.random.default_rng(0)
    z, states = rng.normal(size=n_rows), np.arange(n_rows) // 20 % 2
    table = {"y": rng.poisson(np.exp(0.5 + 2 * states + 0.3 * z)), "z": z}
    fit = fb.fit(table, 2, fb.Poisson.using(rates="~ z"), transition=kind)
    assert fit.n_at_best >= max(3, fit.n_starts / 2)


@pytest.mark.slow
def test_a_tied_matrix_on_very_short_data():
    x = np.random.default_rng(0).normal(size=15) + 3 * (np.arange(15) // 10)
    fit = fb.fit(x, 3, tied={"transition": True})
    assert fit.converged
    assert np.ptp(fit.model.transition.diagonal()) < 1e-12


def test_huge_counts_leave_the_moves_their_errors():
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(1000) < 0.07) % 2
    fit = fb.fit(rng.poisson(1e7 * (1 + states)), 2, fb.Poisson)
    stay = fit.model.transition[0, 0]
    found = min(fit.estimates(), key=lambda each: abs(each.value - stay))
    assert found.se == pytest.approx(np.sqrt(stay * (1 - stay) / (states[:-1] == 0).sum()), rel=1e-3)


def test_a_search_that_was_cut_short_has_not_converged(monkeypatch):
    """Its last climb may well have."""
    search = stages.search

    def cut_at_its_end(*arguments):
        leaders, effort.effort().was_cut = search(*arguments), True
        return leaders

    monkeypatch.setattr(stages, "search", cut_at_its_end)
    fit = fb.fit(X, 3, max_seconds=1000)
    assert (fit.converged, fit.stop_reason) == (False, "reached max_seconds")


def test_most_starts_of_an_easy_mixture_are_at_the_best():
    rng = np.random.default_rng(0)
    x = [rng.poisson(1 + 9 * (np.arange(60) // (2, 15)[number % 2] % 2)) for number in range(30)]
    fit = fb.fit(fb.Sequences(x), 2, fb.Poisson, clusters=2)
    assert fit.n_at_best >= max(3, fit.n_starts / 2)


def test_ties_between_regressions_are_solved_for_each_model_of_a_batch_alone(monkeypatch):
    widths, lstsq = [], scipy.linalg.lstsq
    monkeypatch.setattr(
        scipy.linalg, "lstsq", lambda a, *rest, **named: widths.append(a.shape[1]) or lstsq(a, *rest, **named)
    )
    x = np.random.default_rng(0).normal(size=(300, 2)) * (1 + 3 * (np.arange(300) // 30 % 2))[:, None]
    fb.fit(x, 2, fb.Regression.using(lags=1), tied={"intercepts": True})
    assert set(widths) == {2 + 2 * 4}  # the intercepts, and each state's slopes


def test_no_time_leaves_the_random_effects_at_their_first_integration(monkeypatch):
    rng = np.random.default_rng(0)
    table = {"id": np.arange(6).repeat(40), "y": rng.poisson(1 + 6 * (np.arange(240) // 8 % 2))}
    x = fb.Sequences.from_frame(pd.DataFrame(table), by="id", columns=["y"])
    monkeypatch.setattr(climb, "recentred", lambda *_: pytest.fail("a round began after the time was up"))
    fit = fb.fit(x, 2, fb.Poisson, transition="~ (1|id)", max_seconds=0)
    assert fit.stop_reason == "reached max_seconds"
    assert np.isfinite(fit.log_likelihood)
