"""Observations that are symbols."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np

from fwdbwd.data.values import Coded, Values, as_values, objects
from fwdbwd.emissions.alphabet import Alphabet, factorise, indicator_features
from fwdbwd.emissions.base import Family, ratio_or, sum_of_logs
from fwdbwd.emissions.laws import Law, TableLaw
from fwdbwd.engine.scratch import flat
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.results import Path
from fwdbwd.kernels.tiles import add_rows, look_up
from fwdbwd.parameters.domains import Domain, Simplex
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

UNKNOWN = "<unknown>"
_MOST_CODED = 1 << 20  # letters; more may lie on disk, and their codes would fill the memory
_SMOOTHED_SYMBOLS = 10  # a larger alphabet shares the smoothing of this many, or it would drown the counts


def draw_columns(probs: Floats, rows: Path, rng: np.random.Generator) -> Path:
    """For each of the rows, a column drawn with that row's probabilities."""
    drawn, order = np.empty(len(rows), np.intp), np.argsort(rows, kind="stable")
    for row, steps in enumerate(np.split(order, np.searchsorted(rows[order], np.arange(1, len(probs))))):
        drawn[steps] = rng.choice(probs.shape[1], len(steps), p=probs[row])
    return drawn


class ProbabilityTable(Family):
    """A family with a distribution over categories for each state, whose statistics are counts."""

    learnt = ("probs",)

    def __init__(self, probs: Any) -> None:
        self.probs = checks.distributions("probs", probs, 2)
        self.n_states = len(self.probs)

    def domains(self) -> dict[Any, Domain]:
        return {"probs": Simplex(self.probs)}

    def gradient(self, statistics: Floats) -> dict[Any, Floats]:
        return {"probs": statistics}

    def refit(self, statistics: Floats, fixed: Collection[str] = ()) -> Self:
        return self._with(probs=ratio_or(statistics, statistics.sum(axis=1, keepdims=True), self.probs))

    @property
    def parameter_counts(self) -> dict[str, int]:
        return {"probs": int(np.count_nonzero(self.probs)) - self.n_states}

    def pseudocounts(self, amount: float, labelled: Any = None) -> Floats:
        return np.where(self.probs > 0, amount, 0.0)

    def log_prior(self, pseudocounts: Floats) -> float:
        return sum_of_logs(pseudocounts, self.probs)

    def sort_keys(self) -> Floats:
        return -self.probs.round(4)  # so that two near-zeros tie, and the next category decides


class Categorical(ProbabilityTable):
    """probs[k, s] is the probability that state k emits symbols[s].

    probs: (K, S). symbols: S hashable values; 0 to S - 1 if not given.
    unknown: the one of the symbols that stands for all unlisted ones, which are otherwise refused.
    To fit, the options are symbols (by default those in the data, sorted) and unknown.
    """

    family = "categorical"

    def __init__(self, probs: Any, symbols: Any = None, unknown: Any = None) -> None:
        super().__init__(probs)
        self.n_columns, n_symbols = 1, self.probs.shape[1]
        if not isinstance(symbols, Alphabet):
            symbols = checks.names("symbols", range(n_symbols) if symbols is None else symbols, n_symbols)
            if unknown is not None and unknown not in symbols:
                raise FwdbwdError(f"unknown is {checks.show(unknown)}; it must be one of the symbols")
            symbols = Alphabet(symbols, unknown)
        self._alphabet: Alphabet = symbols
        self.symbols, self.unknown = symbols.symbols, unknown
        self._log_probs = np.zeros((n_symbols + 1, self.n_states))  # the last row is for missing values
        with np.errstate(divide="ignore"):
            self._log_probs[:-1] = np.log(self.probs.T)

    def _with(self, **changes: Any) -> Self:
        return super()._with(symbols=self._alphabet, **changes)

    def _log_density(self, x: Values) -> Floats:
        return self._log_probs.take(self._alphabet.encode(x), axis=0)

    def fill_tile(self, x: Values, tile: Floats) -> None:
        if not (self._alphabet.may_be_codes(x) and look_up(self._log_probs, x, len(self.symbols), tile)):
            look_up(self._log_probs, self._alphabet.encode(x), len(self._log_probs), tile)

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        plain = {type(symbol) for symbol in self.symbols} in ({int}, {float}, {str}, {bool})
        return (np.array(self.symbols) if plain else objects(self.symbols))[
            draw_columns(self.probs, states, rng)
        ]

    def laws(self, x: Values | None) -> list[Law | None]:
        numbers = self._as_numbers()[:-1]
        return [None if np.isnan(numbers).any() else TableLaw(numbers, self.probs)]

    def _as_numbers(self) -> Floats:
        return np.array(
            [s if isinstance(s, int | float) else np.nan for s in (*self.symbols, None)], np.float64
        )

    def observed(self, x: Values) -> Floats:
        return self._as_numbers().take(self._alphabet.encode(x))[:, None]

    def parameters(self) -> dict[str, Any]:
        unknown = {} if self.unknown is None else {"unknown": self.unknown}
        return {"symbols": self.symbols, **unknown, "probs": self.probs}

    def statistics(self, x: Any, weights: Floats) -> Floats:
        codes, counts = self._alphabet.encode(as_values(x)), np.zeros_like(self._log_probs)
        add_rows(flat(checks.weights(weights, len(codes), self.n_states)), codes, counts)
        return counts[:-1].T

    @classmethod
    def blank(cls, x: Values, n_states: int, *, symbols: Any = None, unknown: Any = None) -> Family:
        symbols = [*(factorise(x).symbols if symbols is None else checks.names("symbols", symbols, None))]
        symbols += [unknown] * (unknown is not None and unknown not in symbols)
        if not symbols:
            raise FwdbwdError("there are no symbols to learn from: every value is missing")
        return cls(np.full((n_states, len(symbols)), 1 / len(symbols)), symbols, unknown)

    @classmethod
    def witnesses(cls, x: Values, **options: Any) -> Path:
        coded = factorise(x)
        rows = np.zeros(len(coded.symbols) + 1, np.intp)
        rows[coded.codes] = np.arange(len(coded))
        return rows[:-1]

    def features(self, x: Values) -> Floats:
        return indicator_features(x)

    def compact(self, x: Values) -> Values:
        if not isinstance(x, np.ndarray) or x.dtype.kind in "biuf":
            return x
        if x.dtype.kind in "SU" and len(x) > _MOST_CODED:
            return x
        codes = self._alphabet.encode(x)
        return Coded(np.where(codes < len(self.symbols), codes, -1).astype(np.int32), self.symbols)

    def pseudocounts(self, amount: float, labelled: Any = None) -> Floats:
        """With labels, a state is as apt to emit an unknown symbol as it was to emit those seen once."""
        counts = super().pseudocounts(amount)
        if labelled is not None:
            counts *= min(_SMOOTHED_SYMBOLS / len(self.symbols), 1)
            if self.unknown is not None:
                seen_once = labelled[:, labelled.sum(axis=0).round() == 1].sum(axis=1)
                counts[:, self.symbols.index(self.unknown)] = amount + seen_once
        return counts

    def describe(self, columns: tuple[Any, ...] | None) -> dict[str, Floats]:
        shown = np.arange(len(self.symbols))
        if len(shown) > 25:  # the commonest symbols first, as a long table is cut short
            shown = np.argsort(-self.probs.max(axis=0), kind="stable")
        return {f"P({self.symbols[index]})": self.probs[:, index] for index in shown}
