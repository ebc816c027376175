"""The course of a chain in continuous time from one moment to another, while its rates change on the way.

The way is cut into cells. Where the rates vary within one, it takes the two exponentials of the
commutator-free Magnus method of order 4 (Blanes and Moan), and the cells are halved until nothing changes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.errors import FwdbwdError
from fwdbwd.parameters.declarations import Indices
from fwdbwd.support.checks import Floats
from fwdbwd.transitions.ways import ways_of

_GAUSS = 0.5 + np.array([-1, 1]) / 12**0.5  # places within a cell
_PROBES = np.array([1e-9, *_GAUSS, 1 - 1e-9])
_MAGNUS = 0.5 + np.array([[1, -1], [-1, 1]]) / 3**0.5  # the rates of each half, from those at the two places
_SMOOTH = 0.1  # the most that the logarithm of a rate may vary within a cell
_FIRST_HALVINGS, _MOST_HALVINGS = 3, 40  # the latter find a jump to within 1e-12 of the way
_PRECISE = 1e-8
_MOST_NUMBERS = 1 << 26
_LOG_EVENTS = 50.0  # a rate that brings more than e to this on the way is endless, and fewer is none
_LEAK = 1e-20

LogRates = Callable[[Indices, Floats], Floats]
"""From some rows, and a time for each, to the logarithms of the rates: (n, moves)."""


class _Cells(NamedTuple):
    """Those of a row lie together, in order of time."""

    rows: Indices
    starts: Floats
    lengths: Floats

    def halved(self, chosen: NDArray[np.bool]) -> "_Cells":
        old = np.arange(len(chosen)).repeat(1 + chosen)
        lengths = (self.lengths / (1 + chosen))[old]
        is_second = np.diff(old, prepend=-1) == 0
        return _Cells(self.rows[old], self.starts[old] + is_second * lengths, lengths)


def _products(rows: Indices, matrices: Floats) -> Floats:
    """Of each row's matrices, taken in pairs."""
    while (is_shared := rows[1:] == rows[:-1]).any():
        is_left = (np.arange(len(rows)) - rows.searchsorted(rows)) % 2 == 0
        pairs = np.flatnonzero(is_left[:-1] & is_shared)
        matrices[pairs] = matrices[pairs] @ matrices[pairs + 1]
        rows, matrices = rows[is_left], matrices[is_left]
    return matrices


class Course:
    """is_move: (K, K). drifts: whether the rates vary between the times at which they are known to change."""

    def __init__(self, is_move: NDArray[np.bool], log_rates: LogRates, drifts: bool) -> None:
        self._size = size = len(is_move)
        self._log_rates = log_rates
        self._drifts = drifts
        # Each state leaks, too slowly to matter, into a store of its own, which so counts the time in it.
        allowed = np.eye(2 * size, dtype=bool) | np.eye(2 * size, k=size, dtype=bool)
        allowed[:size, :size] |= is_move
        self._ways = ways_of(allowed, allowed)

    def _logs_at(self, cells: _Cells, places: Floats, spans: Floats) -> Floats:
        """(cells, places, moves), for the whole way as the unit of time."""
        if len(cells.rows) * (2 * self._size) ** 2 > _MOST_NUMBERS:
            raise FwdbwdError("the rates vary too often for so long a time; ask for fewer or earlier times")
        times = cells.starts[:, None] + cells.lengths[:, None] * places
        logs = self._log_rates(cells.rows.repeat(len(places)), times.ravel())
        logs = logs.reshape(*times.shape, -1) + np.log(spans[cells.rows, None, None])
        if not self._drifts and logs.max(initial=0) > 4 * _LOG_EVENTS:
            raise FwdbwdError("the rates overflow at these covariates and times")
        return logs.clip(-_LOG_EVENTS, _LOG_EVENTS) if self._drifts else logs

    def _matrices(self, cells: _Cells, spans: Floats) -> Floats:
        logs = self._logs_at(cells, _GAUSS if self._drifts else np.array([0.5]), spans)
        n_parts = logs.shape[1]
        if self._drifts:
            logs = np.log(np.maximum(_MAGNUS @ np.exp(logs), np.exp(-2 * _LOG_EVENTS)))
        leaking = np.full((len(logs) * n_parts, len(self._ways.sources)), np.log(_LEAK))
        leaking[:, self._ways.targets < self._size] = logs.reshape(len(leaking), -1)
        times = (cells.lengths / spans[cells.rows] / n_parts).repeat(n_parts)
        return _products(cells.rows.repeat(n_parts), self._ways.plain.exponentials(leaking, times))

    def _smooth_cells(self, cells: _Cells, spans: Floats) -> _Cells:
        for turn in range(_MOST_HALVINGS):
            is_rough = np.ptp(self._logs_at(cells, _PROBES, spans), axis=1).max(axis=1, initial=0) > _SMOOTH
            if turn >= _FIRST_HALVINGS and not is_rough.any():
                break
            cells = cells.halved(is_rough | (turn < _FIRST_HALVINGS))
        return cells

    def followed(self, edges: Floats) -> tuple[Floats, Floats]:
        """From each state, the chance of being in each at the end, and the expected time in each: (n, K, K).

        edges: (n, any) rising times: the start, those at which the rates change, and the end.
        """
        size = self._size
        lengths = np.diff(edges, axis=1)
        spans = np.where(lengths.any(axis=1), lengths.sum(axis=1), 1.0)
        cells = _Cells(np.arange(len(edges)).repeat(lengths.shape[1]), edges[:, :-1].ravel(), lengths.ravel())
        if not len(edges):
            return np.empty((0, size, size)), np.empty((0, size, size))
        cells = self._smooth_cells(cells, spans) if self._drifts else cells
        found = self._matrices(cells, spans)[:, :size] / np.repeat([1, _LEAK], size)
        while self._drifts:
            cells, rough = cells.halved(cells.lengths > 0), found
            found = self._matrices(cells, spans)[:, :size] / np.repeat([1, _LEAK], size)
            if abs(found - rough).max() < _PRECISE or len(cells.rows) * (4 * size) ** 2 > _MOST_NUMBERS:
                break
        return found[..., :size], found[..., size:] * spans[:, None, None]
