"""Figures of their own: panels, dates, legends, and the fan, the map and the selection curve."""

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats

import fwdbwd as fb

MOVES = [[0.9, 0.1], [0.2, 0.8]]
NORMAL = fb.HMM([0.5, 0.5], MOVES, fb.Gaussian([0, 9], [1, 1]), ["low", "high"])
DRAWN = NORMAL.simulate(240, seed=0)


@pytest.fixture(autouse=True)
def _without_a_screen():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def in_legend(figure):
    (legend,) = figure.legends or [each.get_legend() for each in figure.axes if each.get_legend()]
    return [text.get_text().strip() for text in legend.get_texts()]


def ticks_of(ax):
    ax.figure.canvas.draw()
    return {each.get_text(): each.get_position()[0] for each in ax.get_xticklabels()}


@pytest.mark.parametrize(("spacing", "tick", "step"), [("MS", "2008", 83), ("D", "Mar", 28)])
def test_dates_tick_at_years_and_months(spacing, tick, step):
    x = pd.Series(DRAWN.observations, pd.date_range("2001-02-01", periods=240, freq=spacing), name="price")
    top, bottom = fb.plot.states(NORMAL, x)
    assert ticks_of(bottom)[tick] == top.lines[0].get_xdata()[step]
    assert top.get_ylabel() == "price"


def test_each_column_and_sequence_has_a_named_panel():
    hmm = NORMAL.replace(emission=fb.Gaussian([[0, 0], [9, -9]], 1), columns=["up", "down"])
    frame = pd.DataFrame({"site": np.repeat(["a", "b"], 120), "up": DRAWN.observations})
    x = fb.Sequences.from_frame(frame.assign(down=-frame.up), by="site")
    panels = fb.plot.states(hmm, x)[0].figure.axes
    assert [each.get_ylabel() for each in panels] == ["up", "down", "probability"] * 2
    assert [each.get_title("left") for each in panels[::3]] == ["site a", "site b"]
    assert_allclose(panels[4].lines[0].get_ydata(), -frame.up[120:])


def test_sequences_that_are_left_out_are_counted():
    figure = fb.plot.states(NORMAL, fb.Sequences.from_lengths(DRAWN.observations, [10] * 24))[0].figure
    assert figure.get_supxlabel() == "6 of 24 sequences"


def test_the_fan_has_the_intervals_of_the_forecast():
    alike = NORMAL.replace(emission=fb.Gaussian([3, 3], [4, 4]))
    ax = fb.plot.forecast(alike, DRAWN.observations, 5)
    for level, band in zip((0.95, 0.8, 0.5), ax.collections, strict=True):
        heights = band.get_paths()[0].vertices[:, 1]
        assert_allclose([heights.min(), heights.max()], stats.norm.interval(level, 3, 2))
    assert in_legend(ax.figure) == ["data", "mean", "50%", "80%", "95%"]


def test_a_track_is_coloured_by_state():
    frame = pd.DataFrame({"x": np.arange(240) % 7, "y": np.arange(240) % 5, "speed": DRAWN.observations})
    ax = fb.plot.track(NORMAL.replace(columns=["speed"]), frame)
    steps = ax.collections[0]
    assert_allclose([each[0] for each in steps.get_segments()], frame[["x", "y"]][:-1])
    assert (np.unique(steps.get_colors(), axis=0, return_inverse=True)[1] == DRAWN.states[:-1]).all()
    assert in_legend(ax.figure) == ["low", "high", "start"]
    with pytest.raises(fb.FwdbwdError, match="no column 'lon'"):
        fb.plot.track(NORMAL.replace(columns=["speed"]), frame, x="lon")


def test_the_selection_curve_rings_the_best():
    fits = fb.select(DRAWN.observations, [1, 2], n_starts=2)
    bic, _, ring = fb.plot.selection(fits).lines
    assert_allclose(bic.get_xydata(), [[1, fits[1].bic], [2, fits[2].bic]])
    assert_allclose(ring.get_xydata(), [[2, fits[2].bic]])


def test_zeros_stand_apart_from_the_density():
    hmm = NORMAL.replace(emission=fb.ZeroInflated(fb.Gamma([2, 5], [1, 2]), [0.7, 0.1]))
    x = hmm.simulate(500, seed=0).observations
    ax = fb.plot.emissions(hmm, x)
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(np.mean(x > 0))
    assert ax.child_axes[0].patches[0].get_height() == pytest.approx(np.mean(x == 0))
    assert in_legend(ax.figure) == ["data", "low", "high", "all states"]


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "text"])
def test_times_with_a_zone_are_shown_by_their_own_clock(kind):
    hours = pd.Series(pd.date_range("2024-05-01 06:00", periods=13, freq="h", tz="Asia/Tokyo"))
    given = {
        "pandas": hours,
        "polars": pl.from_pandas(hours),
        "arrow": pa.chunked_array([pa.array(hours)]),
        "text": hours.astype(str).tolist(),
    }
    top, bottom = fb.plot.states(NORMAL, DRAWN.observations[:13], times=given[kind])
    assert ticks_of(bottom)["12:00"] == pytest.approx(top.lines[0].get_xdata()[6], abs=1e-6)
    assert bottom.get_xlabel() in ("time (Asia/Tokyo)", "time (UTC+09:00)")


def shaded(ax):
    return [(box.vertices[:, 0].min(), box.vertices[:, 0].max()) for box in ax.collections[-1].get_paths()]


def test_a_hole_in_the_clock_is_left_blank():
    top, _ = fb.plot.states(NORMAL, [0, 0, 9, 9], times=[1, 2, 50, 51])
    assert shaded(top) == [(0.5, 1.5), (1.5, 2.5), (49.5, 50.5), (50.5, 51.5)]
    assert np.isnan(top.lines[0].get_ydata()[2])


def test_visits_are_drawn_to_scale_and_have_no_lengths():
    hmm = fb.HMM([1, 0], fb.Rates([[0, 0.3], [0, 0]], time="year"), fb.Observed)
    visits = pd.DataFrame({"year": [0, 1, 9.0], "state": [0, 0, 1]})
    assert shaded(fb.plot.states(hmm, visits)[0])[:2] == [(0, 1), (1, 9)]
    with pytest.raises(fb.FwdbwdError, match="in continuous time"):
        fb.plot.durations(hmm, visits)


def test_the_autocorrelation_of_short_sequences_is_that_of_their_pairs():
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(4), 0.5 + 0.5 * np.eye(4), 2000)
    independent = fb.HMM([1], [[1]], fb.Gaussian([0], [1]))
    band, bars = fb.plot.residuals(independent, fb.Sequences(list(rows)))[1].containers
    assert_allclose(bars.datavalues, 0.5, atol=0.05)
    assert_allclose(band.datavalues / 2, 1.96 / np.sqrt([6000, 4000, 2000]))


@pytest.mark.parametrize(("formula", "span"), [("~ cosinor(t, 24)", 24), ("~ sin(t * 0.2618)", 2399)])
def test_a_cycle_is_drawn_finely_enough(formula, span):
    table = {"x": NORMAL.simulate(2400, seed=0).observations, "t": np.arange(2400)}
    fit = fb.fit(table, 2, columns="x", transition=formula, n_starts=1)
    along = fb.plot.effects(fit, "stationary").lines[0].get_xdata()
    assert np.ptp(along) == span
    assert np.diff(along).max() <= 1


def test_rounded_data_has_no_comb_in_its_histogram():
    x = np.tile(np.arange(130) / 10, 20)
    heights = fb.plot.emissions(NORMAL, x).patches[0].get_data().values
    assert np.ptp(heights[:-2]) < 1e-12


@pytest.mark.parametrize(
    "times",
    [
        [0, 0, 2, 2, 4, 4],
        [np.nan, 1, 2, np.nan, 4, np.nan],
        pd.to_timedelta(range(6), "min"),
        ["a", "b", "c", "d", "e", "f"],
    ],
)
def test_every_step_has_a_place_of_its_own(times):
    top, _ = fb.plot.states(NORMAL, DRAWN.observations[:6], times=times)
    assert_allclose(top.lines[0].get_xdata(), range(6))


def test_steps_that_fill_a_gap_lie_in_it():
    frame = pd.DataFrame({"date": pd.date_range("2024", periods=240), "level": DRAWN.observations})
    top, _ = fb.plot.states(NORMAL, fb.Sequences.from_frame(frame.drop(range(30, 60)), fill_gaps=True))
    assert_allclose(np.diff(top.lines[0].get_xdata()), 1)


def test_nights_that_are_too_narrow_to_see_are_no_holes():
    hours = np.arange(24 * 300)
    working = hours[hours % 24 < 4]
    boxes = np.array(shaded(fb.plot.states(NORMAL, np.zeros(len(working)), times=working)[0]))
    assert_allclose(boxes[1:, 0], boxes[:-1, 1])


def test_times_that_mostly_repeat_are_not_carried_on():
    frame = pd.DataFrame({"date": pd.date_range("2024", periods=120).repeat(2), "level": DRAWN.observations})
    assert NORMAL.forecast(frame, 3).times is None
    assert np.ptp(fb.plot.forecast(NORMAL, frame, 3).lines[-1].get_xdata()) == 3
