"""Panels as a whole: prevalence, simulation, carried covariates, and their pictures."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import fwdbwd as fb
from fwdbwd.cli.main import main

by = fb.Sequences.from_frame
MOVES = np.array([[0.8, 0.2], [0.3, 0.7]])
SEEN = fb.HMM([0.9, 0.1], MOVES, fb.Observed, states=["well", "ill"], columns=["health"])
PEOPLE = pd.DataFrame(
    {
        "id": list("aaabbbcc"),
        "year": [2001, 2002, 2003] * 2 + [2001, 2002],
        "health": ["well", "ill", "ill", "well", "well", "ill", "ill", "well"],
        "season": ["dry", "wet"] * 4,
    }
)
WARM = fb.HMM(
    [1, 0],
    fb.LogitTransition([[0, -1], [-1, 0]], [[[0], [2]], [[0], [0]]], ["temp"]),
    fb.Poisson([1, 9]),
    columns=["n"],
)


@pytest.fixture(autouse=True)
def _without_a_screen():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def test_prevalence_counts_and_expects_at_each_step():
    found = SEEN.prevalence(by(PEOPLE, "id"))
    assert found.time.tolist() == [2001, 2001, 2002, 2002, 2003, 2003]
    assert_allclose(found.observed, [2, 1, 2, 1, 0, 2])
    expected = [
        count * np.array([0.9, 0.1]) @ np.linalg.matrix_power(MOVES, step)
        for step, count in enumerate([3, 3, 2])
    ]
    assert_allclose(found.expected, np.ravel(expected))
    assert_allclose(SEEN.prevalence(by(PEOPLE, "id"), [2003]).observed, [0, 2])
    assert_allclose(SEEN.prevalence(by(PEOPLE, "id"), "season").observed, [2, 2, 2, 2])
    staggered = PEOPLE.assign(year=PEOPLE.year + 5 * (PEOPLE.id == "c"))
    assert SEEN.prevalence(by(staggered, "id")).time.tolist() == [0, 0, 1, 1, 2, 2]
    with pytest.raises(fb.FwdbwdError, match="1999, which is no step"):
        SEEN.prevalence(by(PEOPLE, "id"), [1999])


def test_a_panel_has_the_names_lengths_and_covariates_of_its_template():
    frame = pd.DataFrame({"id": np.arange(4000).repeat(2), "temp": np.tile([5.0, 0, 5, 1], 2000)})
    drawn = WARM.simulate(by(frame, "id"), seed=0)
    table = drawn.to_frame()
    assert list(table.columns) == ["id", "temp", "n", "state"]
    assert (table.id == frame.id).all()
    assert not drawn.states[::2].any()
    assert_allclose([drawn.states[1::4].mean(), drawn.states[3::4].mean()], [0.269, 0.731], atol=0.035)
    assert_allclose(table.groupby("state").n.mean(), [1, 9], atol=0.25)
    assert drawn[1].to_frame().temp.tolist() == [5, 1]
    listed = WARM.simulate([2] * 4000, seed=0, covariates=frame[["temp"]])
    assert (listed.observations == drawn.observations).all()


@pytest.mark.parametrize(
    "hmm",
    [
        fb.HMM([1, 0], MOVES * 0.8, fb.Poisson([1, 9]), final=[0.2, 0.2]),
        fb.HMM([1, 0], MOVES, fb.Regression([0, 3], [0.5, 0.2], 1, lags=1)),
        fb.HMM([1, 0], fb.Durations([[0, 1], [1, 0]], fb.Poisson([2, 3])), fb.Poisson([1, 9])),
        fb.HMM([1, 0], MOVES, fb.Independent({"a": fb.Poisson([1, 9]), "b": fb.Gaussian([0, 3], [1, 1])})),
        fb.Chain([1, 0], MOVES),
    ],
    ids=["stops", "lags", "durations", "columns", "chain"],
)
def test_a_panel_is_like_its_sequences_drawn_alone(hmm):
    panel, alone = hmm.simulate([6] * 600, seed=0), [hmm.simulate(6, seed) for seed in range(600)]
    for measure in len, np.sum:
        own, expected = ([measure(each.states) for each in drawn] for drawn in (panel, alone))
        assert np.mean(own) == pytest.approx(np.mean(expected), abs=0.3)
    assert len(panel.to_frame()) == len(panel.states)


def test_a_given_start_is_each_subjects_own():
    drawn = SEEN.replace(initial="given").simulate(by(PEOPLE, "id"), seed=0)
    assert [each.labels[0] for each in drawn] == ["well", "well", "ill"]


def test_filled_steps_can_carry_the_covariates(tmp_path, capsys):
    frame = pd.DataFrame(
        {"day": pd.date_range("2024-01-01", periods=9), "temp": [0.0, 1, 1, 1, 2, 0, 0, 3, 1]}
    )
    frame["n"] = [1, 8, np.nan, np.nan, 9, 0, np.nan, 7, 2]
    holed, expected = frame.dropna(), WARM.log_likelihood(frame)
    assert WARM.log_likelihood(by(holed, fill_gaps="carry")) == expected
    drawn = WARM.simulate(by(holed, fill_gaps="carry"), seed=0).to_frame()
    pd.testing.assert_frame_equal(drawn[["day", "temp"]], holed[["day", "temp"]])
    with pytest.raises(fb.FwdbwdError, match="temp"):
        WARM.log_likelihood(by(holed, fill_gaps=True))
    WARM.save(model := tmp_path / "model.json")
    holed.to_csv(data := tmp_path / "data.csv", index=False)
    assert main(["score", str(model), str(data), "--fill-gaps", "--carry"]) == 0
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(expected)


def test_predict_defaults_the_other_covariates():
    rng = np.random.default_rng(0)
    data = {"dose": rng.random(60), "sex": ["m", "f"] * 30, "n": rng.poisson(5, 60)}
    fit = fb.fit(data, 1, fb.Poisson.using(rates="~ dose + sex"))
    expected = fit.predict("rates", {"dose": data["dose"].mean(), "sex": "f"})
    pd.testing.assert_frame_equal(fit.predict("rates"), expected)
    with pytest.raises(fb.FwdbwdError, match="depends on"):
        fit.predict("rates", {"doze": 1})


def test_the_shares_and_the_index_plot_show_the_data():
    (stacked,) = fb.plot.shares(SEEN, by(PEOPLE, "id"))
    corners = stacked.collections[0].get_paths()[0].vertices
    assert_allclose(
        [corners[corners[:, 0] == year, 1].max() for year in (2001, 2002, 2003)], [2 / 3, 2 / 3, 0]
    )
    (index,) = fb.plot.sequences(SEEN, by(PEOPLE, "id"))
    cells = index.images[0].get_array()
    assert [each.get_text() for each in index.get_yticklabels()] == list("abc")
    assert (cells == cells[0, 0]).all(axis=2).tolist() == [[1, 0, 0], [1, 1, 0], [0, 1, 0]]
    assert fb.plot.prevalence(SEEN, by(PEOPLE, "id")).get_xlabel() == "year"


def test_subjects_and_a_smooth_are_drawn_with_their_intervals():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.arange(8).repeat(30), "temp": rng.uniform(0, 6, 240)})
    frame["y"] = rng.normal(np.sin(frame.temp) + rng.normal(size=8).repeat(30), 0.3)
    fit = fb.fit(by(frame, "id", "y"), 1, fb.Gaussian.using(means="~ s(temp) + (1 | id)"))
    (panel,) = fb.plot.random_effects(fit)
    assert_allclose(panel.lines[1].get_xdata(), np.sort(fit.random_effects().estimate))
    along, curve = fb.plot.effects(fit, "means").lines[0].get_data()
    assert np.ptp(curve - np.sin(along)) < 0.4
