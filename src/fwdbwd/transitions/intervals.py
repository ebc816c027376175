"""The matrix for the time between two visits, in which the rates may change, and which may end in a move."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwdbwd.support.checks import Floats
from fwdbwd.transitions.exponentials import Arithmetic


def _some(by_row: Any, rows: Any) -> Any:
    return by_row if len(by_row) == 1 else by_row[rows]


class Intervals(NamedTuple):
    """For n rows. Between two changes of the rates lies a period."""

    log_rates: list[Floats]  # for each period: (n, moves), or (1, moves) for all rows
    times: Floats  # (periods, n), spent in each
    last_periods: NDArray[np.intp]  # (n,), in which each ends
    is_exact: NDArray[np.bool]  # (n,): whether it ends in a move
    exact_moves: NDArray[np.bool]  # (moves,): which that may be
    kinds: NDArray[np.intp]  # (n,) or (1,), as log_rates: equal where the terms are

    def taken(self, rows: NDArray[np.intp]) -> "Intervals":
        log_rates = [_some(each, rows) for each in self.log_rates]
        return Intervals(
            log_rates,
            self.times[:, rows],
            self.last_periods[rows],
            self.is_exact[rows],
            self.exact_moves,
            _some(self.kinds, rows),
        )

    def _rows_in(self, period: int) -> Any:
        return slice(None) if len(self.times) == 1 else np.flatnonzero(self.times[period])

    @property
    def _compound_rows(self) -> NDArray[np.intp]:
        """Those whose matrix is a product."""
        if len(self.times) == 1:
            return np.flatnonzero(self.is_exact)
        return np.flatnonzero(self.is_exact | (np.count_nonzero(self.times, axis=0) > 1))

    def last_log_rates(self) -> Floats:
        """Of the move that each row ends in, (n, moves)."""
        logs = np.full((len(self.is_exact), len(self.exact_moves)), -np.inf)
        for period, log_rates in enumerate(self.log_rates):
            is_own = self.is_exact & (self.last_periods == period)
            logs[is_own] = np.where(self.exact_moves, _some(log_rates, is_own), -np.inf)
        return logs

    def last_moves(self, numbers: Arithmetic) -> Floats:
        moves = numbers.moves(self.last_log_rates())
        if not self.is_exact.all():
            moves[~self.is_exact] = numbers.identities(1)
        return moves

    def _each_period(self, numbers: Arithmetic) -> list[Floats]:
        return [numbers.exponentials(*each) for each in zip(self.log_rates, self.times, strict=True)]

    def matrices(self, numbers: Arithmetic) -> Floats:
        """(n, K, K). For a row that ends in a move, they are densities."""
        if len(self.times) == 1:
            matrices = numbers.exponentials(self.log_rates[0], self.times[0])
        else:
            matrices = numbers.identities(len(self.is_exact))
            for period, log_rates in enumerate(self.log_rates):
                rows = self._rows_in(period)
                own = numbers.exponentials(_some(log_rates, rows), self.times[period, rows])
                is_later = self.times[:period, rows].any(axis=0)
                own[is_later] = numbers.product(matrices[rows[is_later]], own[is_later])
                matrices[rows] = own
        if len(rows := np.flatnonzero(self.is_exact)):
            matrices[rows] = numbers.product(matrices[rows], self.taken(rows).last_moves(numbers))
        return matrices

    def shared_out(self, numbers: Arithmetic, pulls: Floats) -> list[Floats]:
        """A gradient for the product, as one for each period's matrix and then one for the last move's."""
        factors = self._each_period(numbers)
        later = [numbers.product(pulls, self.last_moves(numbers).mT), pulls]
        for factor in reversed(factors[1:]):
            later.insert(0, numbers.product(later[0], factor.mT))
        shares = later[:1]
        before = None
        for factor, pull in zip(factors, later[1:], strict=True):
            before = factor if before is None else numbers.product(before, factor)
            shares.append(numbers.product(before.mT, pull))
        return shares

    def slopes(self, numbers: Arithmetic, pulls: Floats) -> list[Floats]:
        """The gradient of sum(pulls * matrices), shaped as log_rates. pulls is overwritten."""
        compound = self._compound_rows
        part = self.taken(compound)
        shares = part.shared_out(numbers, pulls[compound]) if len(compound) else []
        slopes = []
        for period, log_rates in enumerate(self.log_rates):
            if shares:
                pulls[compound] = shares[period]
            rows = self._rows_in(period)
            own = np.zeros(log_rates.shape)
            found = numbers.slopes(
                _some(log_rates, rows), self.times[period, rows], pulls[rows], _some(self.kinds, rows)
            )
            own[slice(None) if len(own) == 1 else rows] = found
            slopes.append(own)
        if shares:
            last = numbers.scaled(shares[-1][:, numbers.sources, numbers.targets], part.last_log_rates())
            for period, own in enumerate(slopes):
                ending = last * (part.last_periods == period)[:, None]
                if len(own) == 1:
                    own += ending.sum(axis=0)
                else:
                    own[compound] += ending
        return slopes

    def log_watched(self, numbers: Arithmetic) -> Floats:
        """In place of matrices, if no move went unseen: a stay, and then in the exact rows perhaps a move."""
        stays = sum(
            np.exp(numbers.moves(log_rates)).sum(axis=2) * times[:, None]
            for log_rates, times in zip(self.log_rates, self.times, strict=True)
        )
        lasts = np.maximum(numbers.moves(self.last_log_rates()), numbers.identities(1))
        return np.asarray(lasts - np.asarray(stays)[..., None])

    def watched_slopes(self, numbers: Arithmetic, counts: Floats) -> list[Floats]:
        """The gradient of sum(counts * log_watched), for each row: its moves, less the expected."""
        moves = counts[:, numbers.sources, numbers.targets]
        stays = counts.sum(axis=2)[:, numbers.sources]
        return [
            moves * (self.last_periods == period)[:, None]
            - stays * np.exp(log_rates) * self.times[period, :, None]
            for period, log_rates in enumerate(self.log_rates)
        ]
