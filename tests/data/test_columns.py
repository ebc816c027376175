"""The one rule for columns and clocks, in Python and on Dask."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.fitting import NOISE, T, X

HMM = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fb.Gaussian([0, 5], [1, 1]))
DATES = pd.date_range("2020-01-01", periods=200)
rng = np.random.default_rng(0)


def quick_fit(x, **options):
    return fb.fit(x, 2, n_starts=2, **options)


def on_dask(frame, **options):
    return fb.dask.fit(dd.from_pandas(frame, npartitions=3, sort=False), 2, n_starts=2, **options)


def locally(frame, by=None, **options):
    return quick_fit(frame if by is None else fb.Sequences.from_frame(frame, by), **options)


everywhere = pytest.mark.parametrize("fit", [locally, on_dask])


@everywhere
@pytest.mark.parametrize("by", [None, "who"])
@pytest.mark.parametrize(
    "clock", [T, T * 0.04, 1000 + 200 * T, rng.integers(1, 40, 200).cumsum(), rng.random(200).cumsum()]
)
def test_a_column_that_only_rises_is_never_fitted_unless_it_is_named(clock, by, fit):
    frame = pd.DataFrame({"any name": clock, "x": X})
    if by:
        frame = frame.assign(who=T // 50, **{"any name": np.tile(clock[:50], 4)})
    assert fit(frame, by=by).model.columns == ("x",)
    assert fit(frame, by=by, columns=["any name", "x"]).model.columns == ("any name", "x")


def test_a_growing_measurement_is_not_dropped_in_silence():
    frame = pd.DataFrame({"prices": rng.random(200).cumsum(), "x": X})
    assert "'prices' only rises" in quick_fit(frame).warnings[0]
    with pytest.raises(fb.FwdbwdError, match=r"'prices' only rises.*columns="):
        quick_fit(frame.assign(date=DATES))
    assert quick_fit(frame.assign(date=DATES).drop(columns="x")).model.columns == ("prices",)


@everywhere
def test_a_name_alone_does_not_make_a_clock(fit):
    frame = pd.DataFrame({"Index": X, "period": NOISE[::-1], "hour": T % 24})
    model = fit(frame, covariates="hour").model
    assert (model.columns, model.covariates) == (("Index", "period"), ("hour",))
    falling = pd.DataFrame({"year": 3000 - T, "x": X})
    assert fit(falling, covariates="year").model.covariates == ("year",)


@everywhere
@pytest.mark.parametrize("n_empty", [1000, 12_000])
def test_a_column_that_starts_empty_or_still_is_data(fit, n_empty):
    for filler in np.nan, 0:
        value = np.append(np.full(n_empty, filler), X)
        frame = pd.DataFrame({"time_s": np.arange(len(value)) / 10, "value": value})
        assert fit(frame, max_iter=1).model.columns == ("value",)


def panel(**columns):
    return pd.DataFrame({"id": T // 20, "x": X, **columns})


@everywhere
@pytest.mark.parametrize(
    ("frame", "by"),
    [
        (panel(t=np.concatenate([rng.permutation(20) for _ in range(10)])), "id"),
        (panel(t=np.concatenate([rng.permutation(np.geomspace(1, 9, 20)) for _ in range(10)])), "id"),
        (panel(on=np.tile(DATES[:20][::-1], 10)), "id"),
        (panel(on=np.tile(DATES[:20][::-1], 10)).sort_values("on", ascending=False), "id"),
        (panel(on=np.tile(DATES[:20][::-1], 10)).sort_values("on", ascending=False).set_index("on"), "id"),
        (pd.DataFrame({"x": X}, pd.period_range("2020", periods=200, freq="W")[::-1]), None),
        (pd.DataFrame({"x": X, "ts": 1_700_000_000 - 60 * T}), None),
        (pd.DataFrame({"row": T, "x": X, "ts": 1_700_000_000 - 60 * T}), None),
        (pd.DataFrame({"row": T + 1, "x": X, "year": 2020 - T}), None),
        (pd.DataFrame({"x": X, "d": DATES.day[::-1], "y": DATES.year[::-1], "m": DATES.month[::-1]}), None),
    ],
)
def test_rows_out_of_order_are_refused(frame, by, fit):
    for columns in None, "x":
        with pytest.raises(fb.FwdbwdError, match="runs backwards"):
            fit(frame, by=by, columns=columns)


@everywhere
@pytest.mark.parametrize("clock", [DATES[:20], np.arange(20)])
@pytest.mark.parametrize("interleaved", [False, True])
def test_a_panel_needs_by(clock, interleaved, fit):
    frame = panel(when=np.tile(clock, 10))
    frame["id"] = frame["id"].map("unit {}".format)
    frame = frame.sort_values("when", kind="stable") if interleaved else frame
    with pytest.raises(fb.FwdbwdError, match="'when' repeat or start again, and 'id' tells"):
        fit(frame)
    assert fit(frame, by="id").model.columns == ("x",)


@everywhere
def test_holes_and_repeated_dates_are_named(fit):
    dates = DATES[:67].append(DATES[67:] + pd.Timedelta(days=200))  # between two partitions
    (warning,) = fit(pd.DataFrame({"on": dates, "x": X})).warnings
    assert "200 step(s) from 2020-03-07 to 2020-09-24" in warning
    (warning,) = fit(pd.DataFrame({"x": X}, DATES.insert(9, DATES[9])[:200])).warnings
    assert "repeats a time in 1 row(s), first at 2020-01-10" in warning


@pytest.mark.parametrize(
    "dates",
    [
        pd.bdate_range("2020-01-01", periods=203).delete([30, 31, 100]),
        pd.date_range("2000-01-31", periods=200, freq="ME"),
        pd.period_range("1960", periods=200, freq="Q").astype(str),
        pd.date_range("2020-10-20", periods=200, freq="D", tz="Europe/Berlin"),
        DATES[0] + pd.to_timedelta(rng.exponential(9, 200).cumsum(), "D"),
    ],
)
def test_weekends_months_and_irregular_visits_are_no_holes(dates):
    assert quick_fit(pd.DataFrame({"on": dates, "x": X})).warnings == ()


@pytest.mark.parametrize("library", [pd, pl])
def test_holes_can_be_filled_with_missing_steps(library):
    kept = np.delete(T, [*range(40, 90), 120])
    frame = library.DataFrame({"on": DATES[kept].to_numpy(), "x": X[kept], "id": kept // 100})
    x, gappy = fb.Sequences.from_frame(frame, "id", fill_gaps=True), np.where(np.isin(T, kept), X, np.nan)
    expected = HMM.smooth(fb.Sequences.from_lengths(gappy, [100, 100]))
    assert_allclose(HMM.log_likelihood(x), expected.log_likelihood)
    assert_allclose(HMM.smooth(x).to_frame()["p_0"], expected.probs[kept, 0])
    labels = library.Series((kept // 25 % 2).tolist())
    assert fb.fit_supervised(x, labels, fb.Gaussian).n_observations == len(kept)
    assert quick_fit(fb.Sequences.from_frame(frame[["on", "x"]], fill_gaps=True)).warnings == ()


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M%z", "%d/%m/%Y %H:%M %Z", "%d.%m.%Y %H:%M:%S %z", None])
def test_times_with_zones_are_instants(form):
    times = pd.date_range("2020-10-24", periods=200, freq="15min", tz="Europe/Berlin")  # the clocks go back
    frame = pd.DataFrame({"at": times.strftime(form) if form else times, "x": X})
    assert quick_fit(frame).warnings == ()
    with pytest.raises(fb.FwdbwdError, match="runs backwards"):
        HMM.smooth(frame[::-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fb.fit(rng.normal(size=(20, 300)), 2), "go in a Sequences"),
        (lambda: fb.fit(rng.integers(4, size=(20, 300)), 2, fb.Categorical), "go in a Sequences"),
        (lambda: fb.fit(["ACGTTGCAAC", "GGGTACCA", "TTGACCAGT"], 2, fb.Categorical), "go in a Sequences"),
        (lambda: fb.fit(["ACGTTGCAAC", "GGGTACCA", "TTGACCAGT"], 2), "go in a Sequences"),
        (lambda: fb.fit([[0.5, 1.5, 2], [1, 2]], 2), "go in a Sequences"),
        (lambda: fb.fit([["a", "b"], ["a"]], 2, fb.Categorical), "go in a Sequences"),
        (lambda: fb.fit_supervised(fb.Sequences(["ab", "abc"]), [[0, 1], [0, 1, 1]]), "in a Sequences"),
        (lambda: fb.fit_supervised([["a", "b"], ["a", "c"]], [[0, 1], [0, 1]]), "go in a Sequences"),
        (lambda: fb.fit(np.exp(np.c_[X, X]), 2, fb.Gamma), "takes one column"),
        (lambda: fb.fit({"a": X, "b": NOISE}, 2, fb.StudentT), "could be in 'a', 'b', and the model takes 1"),
        (lambda: fb.fit({"a": X, "b": NOISE}, 2, fb.StudentT, columns=["a", "b"]), "a family for each"),
        (
            lambda: fb.fit(fb.Sequences.from_frame(panel(), "id"), 2, covariates="id"),
            "'id' names the sequences",
        ),
        (lambda: fb.fit(panel(), 2, columns="y"), "no column 'y'"),
    ],
)
def test_messages_name_the_cause(call, message):
    with pytest.raises(fb.FwdbwdError, match=re.escape(message)):
        call()


def test_a_measurement_that_all_sequences_share_is_no_clock():
    frame = panel(weather=np.tile(NOISE[:20], 10))
    assert locally(frame, "id").model.columns == ("x", "weather")


MONTHS = pd.date_range("1990-01-01", periods=200, freq="MS")
HOURS = pd.date_range("2020-12-28", periods=200, freq="h")


@pytest.mark.parametrize(
    "clock",
    [
        *(DATES.strftime(form) for form in ("%d%b%Y", "%a %b %d %Y", "%d. %b %Y", "%d/%b/%y", "%Y-%b-%d")),
        (DATES + pd.Timedelta(days=70)).strftime("%b-%d"),
        DATES.map(lambda day: f"{day.year}年{day.month}月{day.day}日"),
        *(MONTHS.strftime(form) for form in ("%b-%y", "%m-%Y", "%Y %b", "%Y%m")),
        *(HOURS.strftime(form) for form in ("%d.%m.%Y, %H:%M", "%Y%m%d %H:%M")),
        *(HOURS.strftime(form).astype("int64") for form in ("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")),
        MONTHS.strftime("%Y%m").astype("int64"),
        MONTHS.strftime("%Y.%m").astype("float64"),
        *(DATES.strftime(form) for form in ("%Y_%m_%d", "%Y %m %d")),
        DATES.map(lambda day: f"{day.year}_{day.month}_{day.day}"),
        (DATES + pd.Timedelta(days=100)).strftime("%b %d, %Y").str.replace("Sep", "Sept"),
        *(
            HOURS.strftime(form)
            for form in ("%Y%m%dT%H%M", "%Y%m%dT%H%M%SZ", "%Y-%m-%d_%H-%M-%S", "%Y.%m.%d.%H")
        ),
    ],
    ids=lambda clock: ascii(clock[0]),
)
def test_spellings_of_dates_have_their_order_and_their_holes(clock):
    frame = pd.DataFrame({"on": clock, "x": X})
    assert fb.fit(frame, 1).warnings == ()
    (warning,) = fb.fit(frame.drop(range(50, 57)), 1).warnings
    assert "1 hole(s), the largest of 7 step(s)" in warning
    with pytest.raises(fb.FwdbwdError, match="runs backwards"):
        HMM.smooth(frame[::-1])


@everywhere
def test_dates_that_cannot_be_read_are_named(fit):
    frame = pd.DataFrame({"on": DATES.strftime("%d brumaire %Y"), "x": X})
    assert fit(frame).warnings == ("could not read the dates in 'on', and took the rows as they came",)


def test_text_is_named_as_the_reason_for_having_no_data():
    with pytest.raises(fb.FwdbwdError, match="text, as in 'sky', is data only as a categorical"):
        quick_fit(pd.DataFrame({"day": T, "sky": np.where(X > 2, "wet", "dry")}))


def test_a_countdown_beside_a_counter_is_no_clock():
    assert quick_fit(pd.DataFrame({"left": 199 - T, "cycle": T + 1, "x": X})).model.columns == ("x",)


@everywhere
def test_ids_in_no_order_are_not_fitted_as_data(fit):
    frame = pd.DataFrame({"animal": np.repeat([7, 3, 9, 1], 50), "x": X})
    with pytest.raises(fb.FwdbwdError, match="'animal' has each value in one block of rows"):
        fit(frame)
    assert fit(frame, by="animal").model.columns == ("x",)


@everywhere
def test_a_row_of_totals_among_dates_is_refused_and_an_empty_date_is_a_step(fit):
    days = list(DATES.strftime("%Y-%m-%d"))
    with pytest.raises(fb.FwdbwdError, match="'on' holds 'Total', which is no time"):
        fit(pd.DataFrame({"on": [*days[:-1], "Total"], "x": X}))
    with pytest.raises(fb.FwdbwdError, match="looks like a row of totals"):
        fit(pd.DataFrame({"on": [*days[:-1], None], "x": X}))
    for empty in None, "N/A":
        assert fit(pd.DataFrame({"on": [*days[:90], empty, *days[91:]], "x": X})).n_observations == 200


def test_prices_are_not_months():
    frame = pd.DataFrame({"on": DATES, "x": X, "price": rng.integers(1950, 2050, 200) + 0.1})
    assert quick_fit(frame).model.columns == ("x", "price")
