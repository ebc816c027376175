"""Fits to data in which some states are known."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb

rng = np.random.default_rng(0)
PATH = np.repeat(rng.permuted(np.tile(np.arange(3), (10, 1)), axis=1), rng.integers(10, 30, 30))
MEANS = np.array([6.0, 0.0, 3.0])  # not in the order that a fit would give them
FRAME = pd.DataFrame({"x": rng.normal(MEANS[PATH]), "z": rng.normal(size=len(PATH))})
FEW = np.where(np.arange(len(PATH)) % 40 == 0, PATH, np.nan)


def test_with_every_state_known_the_fit_is_by_counting():
    fit = fb.fit(FRAME.x, 3, known=PATH)
    assert_allclose(fit.model.emission.means, FRAME.x.groupby(PATH).mean())
    assert_allclose(fit.model.transition, pd.crosstab(PATH[:-1], PATH[1:], normalize="index"), atol=1e-9)
    assert_allclose([each.se for each in fit.estimates()[:3]], FRAME.x.groupby(PATH).sem(ddof=0), rtol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"emission": fb.StudentT, "initial": "stationary"},
        {"transition": "~ z", "tied": {"variances": True}},
        {"transition": fb.Durations.using(dwell=fb.Poisson)},
        {"transition": fb.Rates.using(time="t")},
        {"emission": fb.Regression.using(lags=1, form="mean")},
        {"emission": fb.Gaussian.using(means="~ z")},
    ],
    ids=lambda options: str(options)[:60],
)
def test_a_few_labels_name_the_states_of_any_model(options):
    frame = FRAME.assign(t=np.arange(len(PATH)), seen=FEW)
    fit = fb.fit(frame, 3, columns="x", known="seen", n_starts=4, **options)
    assert np.mean(fit.model.viterbi(frame).path == PATH) > 0.97
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(frame, known="seen"))


def test_states_that_are_never_labelled_come_in_their_usual_order():
    labels = np.where(FEW == 2, "rest", None)
    model = fb.fit(FRAME.x, 3, known=labels).model
    assert model.states == ("rest", "other 1", "other 2")
    assert_allclose(model.emission.means, [3, 0, 6], atol=0.3)
    named = fb.fit(FRAME.x, 3, known=labels, states=["a", "rest", "b"]).model
    assert_allclose(named.emission.means, [0, 3, 6], atol=0.3)
    with pytest.raises(fb.FwdbwdError, match=r"the only label is 'rest'.*known="):
        fb.fit_supervised(FRAME.x, labels, fb.Gaussian)
    with pytest.raises(fb.FwdbwdError, match="known has 3 labels"):
        fb.fit(FRAME.x, 2, known=FEW + 5)


def test_labels_that_the_sample_of_long_data_lacks(monkeypatch):
    monkeypatch.setattr("fwdbwd.learning.arguments.SAMPLE_ROWS", 256)
    frame = FRAME[["x"]].assign(seen=pd.Series(PATH).where(np.isin(FRAME.index, [10, 29, 47, 66])))
    assert frame.seen.nunique() == 3
    local = fb.fit(frame, 3, known="seen")
    assert_allclose(local.model.emission.means, MEANS, atol=0.3)
    spread = fb.dask.fit(dd.from_pandas(frame, npartitions=3), 3, known="seen")
    assert spread.log_likelihood == pytest.approx(local.log_likelihood)


def test_select_fit_each_and_the_command(command):
    frame = FRAME[["x"]].assign(seen=pd.Series(FEW).map({0: "3", 1: "1", 2: "2"}))
    fits = fb.select(frame, range(1, 5), known="seen", n_starts=4)
    assert (list(fits.fits), fits.best.model.states) == ([3, 4], ("1", "2", "3"))
    for each in fb.fit_each([frame, frame[:400]], 3, known="seen"):
        assert_allclose(each.model.emission.means, [0, 3, 6], atol=0.4)
    with pytest.raises(fb.FwdbwdError, match="backtest takes no known"):
        fb.backtest(frame, 3, window=300, known="seen")
    fits.best.model.save("start.json")
    for start, means in (
        ("--states 3,2,1", [6, 3, 0]),
        ("--states 3", [0, 3, 6]),
        ("--start start.json", [0, 3, 6]),
    ):
        result = command(f"fit data.csv {start} --known seen -o m.json", frame.to_csv(index=False))
        assert f"{fits.best.log_likelihood:.4f}" in result.out, result.err
        assert_allclose(fb.load("m.json").emission.means, means, atol=0.3)
    assert [row["n_states"] for row in command("select data.csv --states 4 --known seen").rows] == ["3", "4"]


def test_labels_must_say_where_in_a_chain_they_are():
    x = np.random.default_rng(0).normal(np.repeat([4, 0, 2], 50))
    chain = {"allowed": "left-to-right", "initial": [1, 0, 0]}
    for labels in {70: "mid"}, {5: "start", 70: "mid", 140: "end"}:
        known = [labels.get(step) for step in range(150)]
        with pytest.raises(fb.FwdbwdError, match="name all 3 in their order, with states"):
            fb.fit(x, 3, known=known, **chain)
        fit = fb.fit(x, 3, known=known, states=["start", "mid", "end"], **chain)
        assert_allclose(fit.model.emission.means, [4, 0, 2], atol=0.2)


def test_a_column_in_another_order_is_refused():
    frame = FRAME[["x"]].assign(id=np.arange(len(FRAME)) % 2)
    seen, x = pd.Series(FEW), fb.Sequences.from_frame(frame, by="id")
    model = fb.HMM(np.ones(3) / 3, np.ones((3, 3)) / 3, fb.Gaussian(MEANS, np.ones(3)))
    assert_allclose(model.log_likelihood(x, known=seen), model.log_likelihood(x, known=list(FEW)))
    with pytest.raises(fb.FwdbwdError, match="index of x in another order"):
        model.log_likelihood(x, known=seen[::-1])


def test_fits_that_number_the_known_states_otherwise_can_be_compared():
    known = pd.Series(FEW).map({0: "a", 1: "b", 2: "c"})
    smaller = fb.fit(FRAME.x, 3, known=known, tied={"variances": True})
    assert fb.compare(smaller, fb.fit(FRAME.x, 3, known=known, states=["c", "a", "b"])).df == 2
    with pytest.raises(fb.FwdbwdError, match="differ"):
        fb.compare(smaller, fb.fit(FRAME.x, 3, known=known.where(known != "c")))


def test_labels_that_pandas_wrote_with_a_point(command):
    frame = FRAME[["x"]].assign(seen=pd.Series(FEW, dtype=float) + 1)
    result = command("fit data.csv --states 1,2,3 --known seen -o m.json", frame.to_csv(index=False))
    assert f"{fb.fit(frame, 3, known='seen', states=[1, 2, 3]).log_likelihood:.4f}" in result.out, result.err
