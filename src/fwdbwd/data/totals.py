"""Telling a last row that is the sum of the others from a step, whatever its label."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from fwdbwd.data.values import Coded, Values, as_numbers
from fwdbwd.errors import FwdbwdError
from fwdbwd.support.checks import Floats

_ROWS_AT_ONCE = 1 << 18
_FEWEST_TERMS = 5  # fewer small counts add up to the next one by chance
_LONG = 20
_BY_CHANCE = 1e-5  # the most that it may be, for the last value of a series to match its sum so well


@np.errstate(all="ignore")
def tally(column: Values) -> Floats:
    """A column's sum, sum of squares, count of values that are not 0, and last value. Symbols count as 0."""
    found = np.zeros(4)
    for start in range(0, 0 if isinstance(column, Coded) else len(column), _ROWS_AT_ONCE):
        with suppress(FwdbwdError):
            values = as_numbers(column[start : start + _ROWS_AT_ONCE], 1)[:, 0]
            values = values[~np.isnan(values)] if np.isnan(values.sum()) else values
            found[:3] += values.sum(), np.einsum("n,n", values, values), np.count_nonzero(values != 0)
            found[3] = values[-1] if len(values) else found[3]  # notes may follow the totals
    return found


@np.errstate(all="ignore")
def ends_in_totals(tallies: Iterable[Floats]) -> bool:
    """Whether some column ends in the sum of its other values, more nearly than chance would have it."""
    for total, squares, count, last in tallies:
        if count <= _FEWEST_TERMS or not np.isfinite(squares):
            continue
        size = np.sqrt((squares - last**2) / (count - 1))  # of a usual value
        resolution = 10.0 ** -len(np.format_float_positional(last, 12, trim="-").partition(".")[2])
        miss = abs(total - 2 * last)
        is_large = abs(last) > 0.9 * np.sqrt(_FEWEST_TERMS) * size * max(count / 10, 1) ** 0.25
        # The terms of a long sum may have been rounded after they were added.
        allowed = resolution * (np.sqrt(count) if count > _LONG and resolution < 1 else 1) / 2 + 1e-9 * abs(
            last
        )
        if miss <= allowed and (is_large or allowed < _BY_CHANCE * size * np.sqrt(count)):
            return True
    return False
