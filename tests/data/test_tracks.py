import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fwdbwd as fb
from tests.support.places import shared_file

nan = np.nan


def test_the_elk():
    elk = pd.read_csv(shared_file("data/elk.csv"))
    found = fb.tracks(elk[["ID", "Easting", "Northing"]], "Easting", "Northing", by="ID")
    assert_allclose(found.step / 1000, elk.step, atol=1e-9)
    assert_allclose(found.angle, elk.angle, atol=1e-9)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_interleaved_tracks_with_a_stop_and_a_missing_fix(library):
    frame = library(
        {"id": list("ababababa"), "x": [0.0, 0, 3, 1, 3, nan, 3, 2, 0], "y": [0, 0, 0, 0, 4, 0, 4, 0, 0]}
    )
    found = fb.tracks(frame, by="id")
    assert isinstance(found, library)
    assert_allclose(found["step"], [3, 1, 4, nan, 0, nan, 5, nan, nan])
    assert_allclose(found["angle"], [nan, nan, np.pi / 2, nan, nan, nan, nan, nan, nan])


def test_time_orders_a_track_and_a_missed_fix_makes_no_step():
    hours = np.array([0, 1, 2, 3, 4, 7, 8])
    frame = pd.DataFrame(
        {"at": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h"), "x": hours**2, "y": 0}
    )
    assert_allclose(
        fb.tracks(frame.sample(frac=1, random_state=0), time="at").step, [1, 3, 5, 7, nan, 15, nan]
    )
    with pytest.raises(fb.FwdbwdError, match="'at' repeats"):
        fb.tracks(pd.concat([frame, frame[:1]]), time="at")


def test_degrees():
    # On WGS 84, a degree along the equator is 111.3195 km, and one north from it is 110.5744 km.
    found = fb.tracks(pd.DataFrame({"x": [179.5, -179.5, -179.5], "y": [0, 0, 1]}), degrees=True)
    assert_allclose(found.step[:2], [111.31949, 110.57439], rtol=3e-6)
    assert found.angle[1] == pytest.approx(np.pi / 2)
    # At 60° north a degree east is 55.800 km, and a degree north 111.412 km.
    small = fb.tracks(pd.DataFrame({"x": [0, 1e-4, 2e-4], "y": [60, 60, 60 + 1e-4]}), degrees=True)
    assert small.angle[1] == pytest.approx(np.arctan2(111.412, 55.800), abs=1e-5)
    with pytest.raises(fb.FwdbwdError, match="out of range for degrees"):
        fb.tracks(pd.DataFrame({"x": [769928.0], "y": [4992847.0]}), degrees=True)
