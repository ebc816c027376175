"""A sample of the data: stretches from all over it, and the rows that a fit must not miss."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fwdbwd.data.sequences import Data, Offsets, Sequences
from fwdbwd.data.values import Values, as_array, concatenate, missing_rows
from fwdbwd.errors import counting_from
from fwdbwd.inference.results import Path

_SCANNED_ROWS = 1 << 20
_STRETCHES = 32
_SCARCE_ROWS = 1000

Witnesses = Callable[[Values], Path] | None


class Survey(NamedTuple):
    sample: Data
    whole: bool  # whether the sample is all the data
    n_observed: int  # steps of all the data with at least one value


def stretches(length: int, n_rows: int) -> list[tuple[int, int]]:
    """The rows to take for a sample of about n_rows."""
    if length <= n_rows:
        return [(0, length)]
    size = max(n_rows // _STRETCHES, 1)
    return [(start, start + size) for start in np.linspace(0, length - size, _STRETCHES).astype(int).tolist()]


def _picked(values: Values, witnesses: Witnesses) -> Values:
    return _at(values, np.unique(witnesses(values)) if witnesses and len(values) else np.arange(0))


class Scan(NamedTuple):
    n_observed: int
    witnesses: Values
    scarce: Values  # some observed steps from where most are missing, as the stretches may hit none


def _at(values: Values, rows: Path) -> Values:
    """A copy, as even an empty view would keep all of the values in memory."""
    if isinstance(values, str):
        return as_array(values)[rows] if len(rows) else ""
    return values[rows]


def scan(values: Values, witnesses: Witnesses) -> Scan:
    n_observed, picked, scarce = 0, [], []
    for start in range(0, len(values), _SCANNED_ROWS):
        part = values[start : start + _SCANNED_ROWS]
        missing = missing_rows(part)
        n_observed += len(part) - (n_missing := int(np.count_nonzero(missing)))
        if n_missing > 0.9 * len(part):
            scarce.append(_at(part, np.flatnonzero(~missing)[:_SCARCE_ROWS]))
        with counting_from(start):
            picked.append(_picked(part, witnesses))
    return Scan(n_observed, concatenate(picked), concatenate(scarce))


def assemble(
    offsets: Offsets,
    several: bool,
    n_rows: int,
    taken: list[Values],
    scans: list[Scan],
    witnesses: Witnesses,
) -> Survey:
    """The survey, from the rows of the stretches and the scans of all the parts of the data."""
    n_observed = sum(found.n_observed for found in scans)
    if offsets[-1] <= n_rows:
        whole = Data(Sequences.from_lengths(taken[0], np.diff(offsets)) if several else taken[0])
        return Survey(whole, True, n_observed)
    starts, size = np.array(stretches(offsets[-1], n_rows))[:, 0], len(taken[0])
    stretch = starts.searchsorted(offsets, "right") - 1
    bounds = np.union1d(
        np.arange(len(starts) + 1) * size, stretch * size + np.minimum(offsets - starts[stretch], size)
    )
    singles = _picked(concatenate([found.witnesses for found in scans]), witnesses)
    singles = concatenate([singles, concatenate([found.scarce for found in scans])[:n_rows]])
    lengths = np.append(np.diff(bounds), np.ones(len(singles)))
    return Survey(Data(Sequences.from_lengths(concatenate([*taken, singles]), lengths)), False, n_observed)
