"""Matrices of rates over intervals of time: in plain numbers on the kernels, and in logarithms."""

from abc import ABC, abstractmethod

import numpy as np

from fwdbwd.engine.scratch import from_tile, scratch, tile_length, to_tile
from fwdbwd.kernels import exponentials as kernels
from fwdbwd.kernels.jit import Floats, Ints
from fwdbwd.kernels.simd import LANES


class Arithmetic(ABC):
    """For the moves from sources to targets. Its matrices are (n, K, K), in its own kind of number.

    log_rates: (n, moves), or (1, moves) for all rows. times: (n,).
    """

    def __init__(self, n_states: int, sources: Ints, targets: Ints) -> None:
        self.n_states = n_states
        self.sources = sources
        self.targets = targets

    @abstractmethod
    def from_logs(self, logs: Floats) -> Floats: ...

    @abstractmethod
    def product(self, left: Floats, right: Floats) -> Floats: ...

    @abstractmethod
    def ratios(self, counts: Floats, matrices: Floats) -> Floats:
        """Plain counts over its own matrices. 0 / 0 is 0."""

    @abstractmethod
    def scaled(self, values: Floats, log_factors: Floats) -> Floats:
        """Its own values times some factors, as plain numbers."""

    @abstractmethod
    def exponentials(self, log_rates: Floats, times: Floats) -> Floats: ...

    @abstractmethod
    def slopes(self, log_rates: Floats, times: Floats, pulls: Floats, kinds: Ints) -> Floats:
        """The gradient of sum(pulls * exponentials) for log_rates, in plain numbers.

        kinds: a label for each row of log_rates. Rows with one label are alike, and only their sum need be
        right.
        """

    def identities(self, n_rows: int) -> Floats:
        with np.errstate(divide="ignore"):
            return np.tile(self.from_logs(np.log(np.eye(self.n_states))), (n_rows, 1, 1)).mT

    def moves(self, log_rates: Floats) -> Floats:
        """The rates off the diagonal, and 0 on it."""
        matrices = np.full((len(log_rates), self.n_states, self.n_states), self.from_logs(np.array(-np.inf)))
        matrices[:, self.sources, self.targets] = self.from_logs(log_rates)
        return matrices


class Plain(Arithmetic):
    """Its matrices lie transposed in memory, as the engine's links do."""

    @np.errstate(under="ignore")
    def from_logs(self, logs: Floats) -> Floats:
        return np.exp(logs)

    def product(self, left: Floats, right: Floats) -> Floats:
        return left @ right

    def ratios(self, counts: Floats, matrices: Floats) -> Floats:
        return np.asarray(counts / np.maximum(matrices, 1e-300))

    def scaled(self, values: Floats, log_factors: Floats) -> Floats:
        return values * self.from_logs(log_factors)

    def _arguments(self, log_rates: Floats, times: Floats) -> tuple[kernels.Work, Floats, Floats]:
        size = self.n_states
        n_terms = size + kernels.SPARE_TERMS
        memory = scratch("series", (2 * n_terms + kernels.N_MATRICES, size * size, LANES))
        terms, sums, matrices = memory[:n_terms], memory[n_terms : 2 * n_terms], memory[2 * n_terms :]
        work = kernels.Work(self.sources, self.targets, size, matrices, terms, sums)
        length = tile_length(len(times))
        rates = self.from_logs(log_rates)
        tile = rates[..., None].repeat(LANES, axis=2) if len(rates) == 1 else to_tile("rates", rates, length)
        return work, tile, to_tile("times", times[:, None], length)

    def exponentials(self, log_rates: Floats, times: Floats) -> Floats:
        size = self.n_states
        tile = scratch("exponentials", (tile_length(len(times)), size * size, LANES))
        kernels.exponentials(*self._arguments(log_rates, times), tile)
        return from_tile(tile, 0, np.empty((len(times), size, size))).mT

    def slopes(self, log_rates: Floats, times: Floats, pulls: Floats, kinds: Ints) -> Floats:
        work, rates, intervals = self._arguments(log_rates, times)
        tile = to_tile("exponentials", pulls.mT.reshape(len(times), self.n_states**2), len(intervals))
        # The padding is 0, and so a kind of its own.
        labels = to_tile("kinds", kinds[:, None].astype(np.float64) + 1, len(rates))
        out = scratch("slopes", rates.shape)
        out[:] = 0
        kernels.slopes(work, rates, intervals, labels, tile, out)
        return (
            np.asarray(out.sum(axis=2))
            if len(log_rates) == 1
            else from_tile(out, 0, np.empty(log_rates.shape))
        )


class InLogs(Arithmetic):
    """The kernels' method, slowly, for the rows in which a chance is too small for a float."""

    def from_logs(self, logs: Floats) -> Floats:
        return logs

    @np.errstate(under="ignore")
    def product(self, left: Floats, right: Floats) -> Floats:
        total = left[:, :, :1] + right[:, :1]
        for inner in range(1, self.n_states):
            np.logaddexp(total, left[:, :, inner, None] + right[:, None, inner], out=total)
        return total

    @np.errstate(divide="ignore")
    def ratios(self, counts: Floats, matrices: Floats) -> Floats:
        return np.asarray(np.log(counts) - np.where(matrices > -np.inf, matrices, np.inf))

    @np.errstate(under="ignore")
    def scaled(self, values: Floats, log_factors: Floats) -> Floats:
        return np.exp(values + log_factors)

    def _normalised(self, matrices: Floats) -> Floats:
        """The diagonal comes from the rest of its row where it can, as a logarithm near 0 has few digits."""
        matrices = matrices - np.logaddexp.reduce(matrices, axis=2, keepdims=True)
        is_stay = np.eye(self.n_states, dtype=bool)
        leaving = np.exp(np.where(is_stay, -np.inf, matrices)).sum(axis=2, keepdims=True)
        return np.where(is_stay & (leaving < 0.5), np.log1p(-leaving.clip(max=0.5)), matrices)

    @np.errstate(divide="ignore", under="ignore")
    def _with_integrals(
        self, log_rates: Floats, times: Floats, pulls: Floats | None
    ) -> tuple[Floats, Floats]:
        """P(t), and the integral over s of P(s) @ pulls.T @ P(t - s) if there are pulls."""
        jumps = self.moves(np.broadcast_to(log_rates, (len(times), len(self.sources))))
        leaving = np.exp(jumps).sum(axis=2)
        pace = leaving.max(axis=1, keepdims=True)
        states = np.arange(self.n_states)
        jumps[:, states, states] = np.log(pace - leaving)
        squarings = np.ceil(np.log2(np.maximum(pace[:, 0] * times / kernels.MOST_EVENTS, 1)))
        log_short = (np.log(times) - squarings * np.log(2))[:, None, None]
        matrices = identities = self.identities(len(times))
        integrals = np.full(matrices.shape, -np.inf)
        for term in range(self.n_states + kernels.SPARE_TERMS - 1, 0, -1):
            share = log_short - np.log(term)
            if pulls is not None:
                both = np.logaddexp(self.product(pulls.mT, matrices), self.product(jumps, integrals))
                integrals = both + share
            matrices = np.logaddexp(identities, self.product(jumps, matrices) + share)
        integrals -= pace[..., None] * np.exp(log_short)
        matrices = self._normalised(matrices)
        for done in range(int(squarings.max(initial=0))):
            rows = squarings > done
            half = matrices[rows]
            if pulls is not None:
                own = integrals[rows]
                integrals[rows] = np.logaddexp(self.product(half, own), self.product(own, half))
            matrices[rows] = self._normalised(self.product(half, half))
        return matrices, integrals

    def exponentials(self, log_rates: Floats, times: Floats) -> Floats:
        return self._with_integrals(log_rates, times, None)[0]

    def slopes(self, log_rates: Floats, times: Floats, pulls: Floats, kinds: Ints) -> Floats:
        integrals = self._with_integrals(log_rates, times, pulls)[1]
        moves = self.scaled(integrals[:, self.targets, self.sources], log_rates)
        excess = moves - self.scaled(integrals[:, self.sources, self.sources], log_rates)
        return excess.sum(axis=0, keepdims=True) if len(log_rates) == 1 else excess
