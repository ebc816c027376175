from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fwdbwd as fb

STICKY = [[0.9, 0.1], [0.2, 0.8]]
ONE = fb.HMM([0.5, 0.5], STICKY, fb.Gaussian([0, 5], [1, 1]), ["low", "high"])
TWO = fb.HMM([0.5, 0.5], STICKY, fb.Gaussian([[0, 9], [5, 1]], 4), columns=["a", "b"])
DAYS = [date(2024, 1, day) for day in range(1, 6)]
VALUES = [0.1, None, 0.3, 5.2, 4.9]
each_library = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])


@each_library
def test_columns_are_matched_by_name(library):
    columns = {"b": [8.0, 2, 1], "note": ["x", "y", "z"], "a": [0.0, 4, 5]}
    assert_array_equal(
        TWO.smooth(library.DataFrame(columns)).probs, TWO.smooth([[0, 8], [4, 2], [5, 1]]).probs
    )
    with pytest.raises(fb.FwdbwdError, match="no column 'a'"):
        TWO.smooth(library.DataFrame({"b": [1.0], "c": [2.0]}))


@each_library
def test_dates_and_ids_are_not_data(library):
    frame = library.DataFrame({"when": DAYS, "store_id": [7] * 5, "sales": VALUES})
    result = ONE.smooth(frame)
    assert_array_equal(result.probs, ONE.smooth(VALUES).probs)
    assert fb.fit(frame, 1).model.columns == ("sales",)
    assert type(result.to_frame()) is type(frame)
    assert list(result.to_frame().columns) == ["state", "p_low", "p_high"]
    segments = result.segments()
    assert [list(segments[name]) for name in segments.columns] == [
        DAYS[::3],
        DAYS[2::2],
        [3, 2],
        ["low", "high"],
    ]


@pytest.mark.parametrize(
    "x",
    [
        pd.Series([0, None, 5], dtype="Int64"),
        pd.Series([0, None, 5], dtype="Float32"),
        pd.Series([0, None, 5], dtype="int64[pyarrow]"),
        pd.Series([0, pd.NA, 5], dtype=object),
        pl.Series([0, None, 5]),
        np.ma.masked_array([0, 99, 5], [0, 1, 0]),
        np.ma.masked_array([0.0, 99, 5], [0, 1, 0]),
    ],
)
def test_nulls_and_masks_are_missing(x):
    assert ONE.log_likelihood(x) == ONE.log_likelihood([0, np.nan, 5])


@pytest.mark.parametrize(
    "x", [pd.Series(["a", None], dtype="category"), pd.Series(["a", None]), pl.Series(["a", None])]
)
def test_null_symbols_are_missing(x):
    assert fb.HMM([1], [[1]], fb.Categorical([[0.25, 0.75]], "ab")).log_likelihood(x) == pytest.approx(
        np.log(0.25)
    )


def test_a_pandas_index_comes_back():
    series = pd.Series(VALUES, pd.period_range("2020Q1", periods=5, freq="Q"))
    assert ONE.filter(series).to_frame().index.equals(series.index)
    assert list(ONE.viterbi(series).segments()["end"].astype(str)) == ["2020Q3", "2021Q1"]
    assert ONE.viterbi(VALUES).segments().to_numpy().tolist() == [[0, 2, 3, "low"], [3, 4, 2, "high"]]


@each_library
def test_interleaved_rows(library):
    frame = library.DataFrame(
        {"who": list("babab"), "day": [1, 1, 2, 2, 3], "x": [0, 5, 1, 4, 6], "s": list("lhlhh")}
    )
    if library is pd:
        frame.index = [50, 40, 30, 20, 10]
    x = fb.Sequences.from_frame(frame, by="who", columns=["x"])
    result, b, a = ONE.smooth(x), ONE.smooth([0, 1, 6]).probs[:, 0], ONE.smooth([5, 4]).probs[:, 0]
    assert x.names == ("b", "a")
    assert_allclose(result.to_frame()["p_low"], [b[0], a[0], b[1], a[1], b[2]])
    assert_allclose(result[1].to_frame()["p_low"], a)
    assert list(result.segments()["who"]) == ["b", "b", "a"]
    assert list(result.segments()["end"]) == [2, 3, 2]
    assert_allclose(fb.fit_supervised(x, frame["s"], fb.Gaussian).model.emission.means, [5, 0.5])
    if library is pd:
        assert result.to_frame().index.equals(frame.index)


@pytest.mark.parametrize(
    "x",
    [
        pd.Series(VALUES, pd.to_datetime(DAYS[::-1])),
        pd.DataFrame({"x": VALUES, "on": [f"{day:%d/%m/%Y}" for day in DAYS[::-1]]}),
        pd.DataFrame({"year": [2005, 2004, 2003, 2002, 2001], "x": VALUES}),
        pd.DataFrame({"x": VALUES, "on": pd.Categorical(map(str, DAYS[::-1]))}),
        pd.DataFrame({"x": VALUES, "on": [pd.Timestamp(DAYS[4]), *map(str, DAYS[:4])]}),
        pd.Series(VALUES, pd.MultiIndex.from_product([["a"], DAYS[::-1]])),
        pd.Series(VALUES, pd.to_timedelta([5, 4, 3, 2, 1], "s")),
        pl.DataFrame({"on": DAYS[2:] + DAYS[:2], "x": VALUES}),
    ],
)
def test_time_that_runs_backwards_is_refused(x):
    with pytest.raises(fb.FwdbwdError, match="runs backwards"):
        fb.fit(x, 2)


def test_a_model_prints_its_names_as_text():
    hmm = ONE.replace(states=["<script>", "\x1b[2J$a$"])
    assert "<script>" not in hmm._repr_html_()
    assert "&lt;script&gt;" in hmm._repr_html_()
    assert "\x1b" not in str(hmm)
    assert ["mean", "dwell", "time", "10", "5"] in [line.split() for line in str(ONE).splitlines()]


def test_only_the_data_of_a_frame_is_fitted():
    frame = pd.DataFrame(
        {
            "row": range(5),
            "year": [2001, 2001, 2002, 2002, 2002],
            "quarter": [3, 4, 1, 2, 3],
            "T": VALUES,
            "id": 7,
        }
    )
    assert fb.fit(frame, 1).model.columns == ("T",)
    x = fb.Sequences.from_frame(frame.assign(on=DAYS).set_index("id"), "id", columns="T")
    assert ONE.log_likelihood(x[0]) == ONE.log_likelihood(VALUES)
    assert len(ONE.viterbi(frame[["T"]].set_index(pd.Index(list("abcde")))[:0]).path) == 0


def test_a_slice_of_sequences_keeps_their_ids_and_dates():
    frame = pd.DataFrame({"id": [2, 2, 0, 0, 1], "on": DAYS, "x": VALUES}, index=list("abcde"))
    x = fb.Sequences.from_frame(frame, "id")
    assert x[0:2].names == (2, 0)
    assert x[::-1].names == (1, 0, 2)
    result = ONE.smooth(x[1:])
    assert list(result.to_frame().index) == ["c", "d", "e"]
    assert list(result.segments()["start"]) == DAYS[2:]


def test_arrow_batches_and_frames_of_several_libraries():
    columns = {"on": DAYS, "x": VALUES}
    expected = ONE.log_likelihood(VALUES)
    assert ONE.log_likelihood(pa.record_batch(columns)) == expected
    mixed = fb.Sequences([pd.DataFrame(columns), pl.DataFrame(columns)])
    assert list(ONE.log_likelihood(mixed)) == [expected] * 2
    assert len(ONE.viterbi(mixed).segments()) == 4


@pytest.mark.parametrize(
    "ordered",
    [
        lambda cells, order: pd.Series(pd.Categorical(cells, order, ordered=True)),
        lambda cells, order: pd.Categorical(cells, order, ordered=True),
        lambda cells, order: pl.Series(cells, dtype=pl.Enum(order)),
    ],
)
def test_ordered_categories_keep_their_order(ordered):
    column = ordered(["mid", "low", None, "high", "low"], ["low", "mid", "high"])
    assert fb.fit(column, 1, fb.Categorical).model.emission.symbols == ("low", "mid", "high")
    assert fb.fit_supervised([5, 0, 1, 9, 1], column, fb.Poisson).model.states == ("low", "mid", "high")
