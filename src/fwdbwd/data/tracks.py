"""From positions to the steps and turning angles of a movement model."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from fwdbwd.data import frames
from fwdbwd.data.clocks import usual_step
from fwdbwd.data.sequences import Frame, Sequences
from fwdbwd.data.times import as_dates
from fwdbwd.data.values import as_columns, as_numbers, as_quantities, as_values, naming_column, refuse_values
from fwdbwd.errors import FwdbwdError, StepError
from fwdbwd.support.checks import Floats, show

_RADIUS = 6378.137  # of the WGS 84 ellipsoid at the equator, in km
_FLATTENING = 1 / 298.257223563
_HOLE = 1.5  # usual intervals


def _on_a_plane(x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """Each step's length, and its heading as it leaves and as it arrives."""
    headings = np.arctan2(np.diff(y), np.diff(x))
    return np.hypot(np.diff(x), np.diff(y)), headings, headings


@np.errstate(invalid="ignore", divide="ignore")
def _on_the_earth(longitudes: Floats, latitudes: Floats) -> tuple[Floats, Floats, Floats]:
    """Lengths are by Lambert's formula, which is within a few parts in a million of the geodesic."""
    reduced = np.arctan((1 - _FLATTENING) * np.tan(np.radians(latitudes)))
    start, end = reduced[:-1], reduced[1:]
    east = np.radians((np.diff(longitudes) + 180) % 360 - 180)
    half_chord = np.sin((end - start) / 2) ** 2 + np.cos(start) * np.cos(end) * np.sin(east / 2) ** 2
    arc = 2 * np.arcsin(np.sqrt(half_chord.clip(max=1)))
    middle, half = (start + end) / 2, (end - start) / 2
    along = (arc - np.sin(arc)) * (np.sin(middle) * np.cos(half)) ** 2 / np.maximum(1 - half_chord, 1e-15)
    across = (arc + np.sin(arc)) * (np.cos(middle) * np.sin(half)) ** 2 / half_chord
    lengths = np.where(arc == 0, 0, _RADIUS * (arc - _FLATTENING / 2 * (along + across)))
    east = east / np.sqrt(1 - _FLATTENING * (2 - _FLATTENING) * np.cos(middle) ** 2)  # as the sphere has it

    def heading(here: Floats, there: Floats, east: Floats) -> Floats:
        north = np.sin(there - here) + 2 * np.sin(here) * np.cos(there) * np.sin(east / 2) ** 2
        return np.asarray(np.arctan2(north, np.cos(there) * np.sin(east)))

    return lengths, heading(start, end, east), heading(end, start, -east) + np.pi


def _joined_in_time(times: Floats, joined: Any, order: Any, name: Any) -> Any:
    """Positions either side of a hole in a regular schedule make no step."""
    intervals = np.diff(times)
    if (repeats := joined & (intervals == 0)).any():
        raise FwdbwdError(f"{show(name)} repeats within a track, in row {order[repeats.argmax() + 1]}")
    usual = usual_step(intervals[joined])
    return joined if usual is None else joined & (intervals < _HOLE * usual)


def tracks(
    frame: Frame,
    x: Hashable = "x",
    y: Hashable = "y",
    by: Hashable | list[Hashable] | None = None,
    time: Hashable | None = None,
    degrees: bool = False,
) -> Any:
    """Turn a table of positions into the step lengths and turning angles of a movement model.

    Args:
        frame: A pandas or Polars frame with a row for each position.
        x: The column of x coordinates, or of longitudes.
        y: The column of y coordinates, or of latitudes.
        by: The column or columns that name each track. By default, all rows are one track.
        time: The column that puts each track in order; the rows then come back in that order. If most
            intervals are alike, a step across a missed position is missing. By default, the rows are taken as
            they come.
        degrees: Whether x and y are degrees of longitude and latitude, on WGS 84.

    Returns:
        The frame with two more columns. `step` is the distance to the next position, in the units of x and y,
            or in km if they are degrees. `angle` is the turn at this position in radians, positive to the
            left. It is missing at the ends of a track, and beside a step of length 0.

    Examples:
        >>> fixes = pd.DataFrame({"x": [0, 3, 3], "y": [0, 0, 4]})
        >>> fb.tracks(fixes).round(2)
           x  y  step  angle
        0  0  0   3.0    NaN
        1  3  0   4.0   1.57
        2  3  4   NaN    NaN
    """
    import narwhals as nw

    table = frames.wrapped(frame)
    if not hasattr(table, "columns"):
        raise FwdbwdError(f"tracks takes a pandas or Polars DataFrame; got {show(frame)}")
    columns = as_columns(as_values(table), (x, y) if time is None else (x, y, time)).columns
    grouped = Sequences.from_frame(frame, by)
    assert grouped.origin
    groups = np.empty(len(table), np.intp)
    groups[grouped.origin.rows] = grouped.groups
    positions = []
    for name, limit in (x, 360), (y, 90):
        with naming_column(name):
            values = as_numbers(columns[name], 1)
            refuse_values(
                values,
                abs(values) > (limit if degrees else 1e150),
                "is out of range" + " for degrees" * degrees,
            )
        positions.append(values[:, 0])
    times = np.zeros(len(table))
    if time is not None:
        with naming_column(time):
            times = as_quantities(as_dates(columns[time]))
            if not np.isfinite(times).all():
                raise StepError("the time is missing, or cannot be read", int(np.isfinite(times).argmin()))
    order = np.lexsort((times, groups))
    joined = np.diff(groups[order]) == 0
    if time is not None:
        joined = _joined_in_time(times[order], joined, order, time)
    lengths, leaving, arriving = (_on_the_earth if degrees else _on_a_plane)(
        *(each[order] for each in positions)
    )
    lengths[~joined] = np.nan
    turns = np.angle(np.exp(1j * (leaving[1:] - arriving[:-1])))
    steps, angles = np.full((2, len(table)), np.nan)
    steps[order[:-1]] = lengths
    angles[order[1:-1]] = np.where((lengths[1:] > 0) & (lengths[:-1] > 0), turns, np.nan)
    added = (
        nw.new_series(name, values, backend=table.implementation)
        for name, values in (("step", steps), ("angle", angles))
    )
    table = table.with_columns(*added)
    return (table if time is None else table[order]).to_native()
