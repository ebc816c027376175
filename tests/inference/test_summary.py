"""What models and results print, and the frames that they become."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fwdbwd as fb

NAMES = ["low", "high"]
HMM = fb.HMM([1, 0], [[0.9, 0.1], [0.3, 0.7]], fb.Gaussian([0, 20], [1, 1]), NAMES)
DRAWN = HMM.simulate(400, seed=0)
TABLE = pd.DataFrame(
    {"level": DRAWN.observations, "temp": np.random.default_rng(0).normal(size=400)},
    index=pd.date_range("2020-01-01", periods=400),
)


@pytest.fixture(scope="module")
def fit():
    return fb.fit(TABLE, 2, columns="level", transition="~ temp", states=NAMES, n_starts=2)


def rows_of(report):
    return [re.split(r"\s{2,}", line) for line in str(report).splitlines()]


def test_transitions_print_with_a_row_for_the_state_that_is_left():
    assert rows_of(HMM)[-3:] == [
        ["transition", "→ low", "→ high"],
        ["low", "0.9000", "0.1000"],
        ["high", "0.3000", "0.7000"],
    ]
    assert ["long-run share", "0.7500", "0.2500"] in rows_of(HMM)


def test_a_summary_has_each_move_once_and_no_filler(fit):
    moves = [row[0] for row in rows_of(fit.summary()) if "→" in row[0]]
    assert moves == [f"{a} → {b}: {term}" for a, b in (NAMES, NAMES[::-1]) for term in ("intercept", "temp")]
    assert not re.search(r"\de-\d\d|nan", fit.summary() + str(fit))


def test_the_shares_are_those_of_the_data(fit):
    (shares,) = (row[1:] for row in rows_of(fit) if row[0] == "share of the time")
    assert_allclose(np.array(shares, float), np.bincount(DRAWN.states) / 400, atol=1e-3)


def test_estimates_become_a_frame(fit):
    frame = fit.estimates().to_frame().set_index(["parameter", "state"])
    low = TABLE.level[DRAWN.states == 0]
    assert_allclose(
        frame.loc[("mean", "low"), ["estimate", "se"]].astype(float),
        [low.mean(), low.std(ddof=0) / len(low) ** 0.5],
        rtol=1e-3,
    )
    slope = frame.loc[("low → high: temp", "low")]
    assert slope.p == pytest.approx(2 * stats.norm.sf(abs(slope.estimate / slope.se)))


def test_residuals_become_a_frame_like_the_input():
    frame = HMM.residuals(TABLE.level, "ordinary")
    assert frame.index.equals(TABLE.index)
    assert frame.state.tolist() == DRAWN.labels.tolist()
    mixing = HMM.filter(TABLE.level).probs[-2] @ HMM.transition
    last = stats.norm.ppf(mixing @ stats.norm.cdf(TABLE.level.iloc[-1], [0, 20]))
    assert frame.residual.iloc[-1] == pytest.approx(last)


def test_a_selection_becomes_a_frame():
    frame = fb.select(TABLE.level, [1, 2], n_starts=2).to_frame()
    one = stats.norm.logpdf(TABLE.level, TABLE.level.mean(), TABLE.level.std(ddof=0)).sum()
    assert frame.n_states.tolist() == [1, 2]
    assert frame.bic[0] == pytest.approx(2 * np.log(400) - 2 * one)


def test_reports_show_as_tables_in_a_notebook(fit):
    for report in HMM, fit, fit.summary(), fit.estimates(), fit.ratios(), fb.select(TABLE.level, [1]):
        assert "<table>" in report._repr_html_()
    assert repr(fit.summary()) == fit.summary() == pickle.loads(pickle.dumps(fit.summary()))


def test_a_state_that_is_never_left_lasts_for_ever():
    fit = fb.fit(np.random.default_rng(0).normal(np.repeat([0, 5], 100)), 2, n_starts=2)
    assert ["mean dwell time", "1", "inf", "boundary"] in rows_of(fit.summary())
    frame = fit.estimates().to_frame().set_index("parameter")
    assert frame.estimate["1 → 0"] == 0


def test_measurements_are_not_taken_for_symbols():
    with pytest.raises(fb.FwdbwdError, match="pass a family such as Gaussian"):
        fb.fit_supervised(DRAWN.observations, DRAWN.states)
    assert fb.fit_supervised([0.5, 1.5] * 30, [0, 1] * 30).model.emission.symbols[:2] == (0.5, 1.5)
