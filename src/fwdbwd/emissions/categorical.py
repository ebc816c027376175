"""Observations that are symbols."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from fwdbwd.data.values import Coded, Values, advice_on_several, objects
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.alphabet import Alphabet, factorise, indicator_features
from fwdbwd.emissions.base import Emission, block_of
from fwdbwd.emissions.by_step import ByStep, weighted
from fwdbwd.emissions.guide import TableGuide
from fwdbwd.emissions.laws import Law, SymbolLaw, TableLaw
from fwdbwd.engine.blocks import Block
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels.tiles import add_tile, look_up
from fwdbwd.parameters.declarations import Indices, Parameter, Quantity
from fwdbwd.parameters.domains import Link, Simplex
from fwdbwd.parameters.part import Tree
from fwdbwd.parameters.settling import Settle
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

_READ_LETTERS, _READ_ALPHABET = 8, 25  # the least mean length of reads, and the most letters that they use

UNKNOWN = "<unknown>"
_MOST_CODED = 1 << 20  # letters; more may lie on disk, and their codes would fill the memory
_FEW_ROWS = 100
_FEW_SYMBOLS = 12  # for more, looking one up is quicker than a product with them all
_SHOWN_IN_ORDER = 25  # symbols


def draw_columns(probs: Floats, rows: Indices, rng: np.random.Generator) -> Indices:
    """For each of the rows, a column drawn with that row's probabilities."""
    if len(probs) == len(rows) > _FEW_ROWS:  # each step has a row of its own
        sums = probs[rows].cumsum(axis=1)
        return np.asarray((sums <= rng.random((len(rows), 1)) * sums[:, -1:]).sum(axis=1))
    drawn, order = np.empty(len(rows), np.intp), np.argsort(rows, kind="stable")
    for row, steps in enumerate(np.split(order, np.searchsorted(rows[order], np.arange(1, len(probs))))):
        drawn[steps] = rng.choice(probs.shape[1], len(steps), p=probs[row])
    return drawn


class ProbabilityTable(Emission):
    """A family with a distribution over categories for each state, whose statistics are counts."""

    probs = Parameter(Simplex())

    def gradient(self, statistics: Floats) -> Tree:
        return {"probs": statistics}

    def update(self, statistics: Floats, settle: Settle) -> Tree:
        return {"probs": settle.shares("probs", statistics, self.probs)}


class Categorical(ProbabilityTable, name="categorical"):
    """Observations that are symbols from a fixed set, such as letters or words.

    The data are one column of symbols. A string counts as a sequence of letters.

    For a fit, `Categorical.using(...)` takes `symbols` and `unknown`. By default, the symbols are those in
    the data, in sorted order.

    Args:
        probs: (K, S), where `probs[k, s]` is the probability that state k emits `symbols[s]`. Each row sums
            to 1.
        symbols: S hashable values. By default, the numbers 0 to S - 1.
        unknown: The one of the symbols that stands for every value that is not listed. By default, such
            values are refused.

    Examples:
        >>> coins = fb.Categorical([[0.5, 0.5], [0.95, 0.05]], symbols=["H", "T"])
        >>> hmm = fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], coins)
        >>> hmm.viterbi("THTTHHHHHH").path.tolist()
        [0, 0, 0, 0, 1, 1, 1, 1, 1, 1]
    """

    takes_numbers = False
    discrete = True
    rows_repeat = False  # its own table is as quick

    def __init__(
        self, probs: ArrayLike, symbols: Iterable[Hashable] | None = None, unknown: Hashable | None = None
    ) -> None:
        super().__init__(probs)
        n_symbols = self.probs.shape[1]
        self.symbols = checks.names("symbols", range(n_symbols) if symbols is None else symbols, n_symbols)
        self.unknown = unknown
        if unknown is not None and unknown not in self.symbols:
            raise FwdbwdError(f"unknown is {checks.show(unknown)}; it must be one of the symbols")
        self._alphabet = Alphabet(self.symbols, unknown)

    def arguments(self) -> dict[str, Any]:
        unknown = {} if self.unknown is None else {"unknown": self.unknown}
        return {"symbols": self.symbols, **unknown, "probs": self.probs}

    @cached_property
    def _log_probs(self) -> Floats:
        logs = np.zeros((len(self.symbols) + 1, self.n_states))  # the last row is for missing values
        with np.errstate(divide="ignore"):
            logs[:-1] = np.log(self.probs.T)
        return logs

    def evidence(self, x: Values) -> Floats:
        return self._log_probs.take(self._alphabet.encode(x), axis=0)

    def fill_tile(self, x: Values, tile: Floats) -> None:
        if not (self._alphabet.may_be_codes(x) and look_up(self._log_probs, x, len(self.symbols), tile)):
            look_up(self._log_probs, self._alphabet.encode(x), len(self._log_probs), tile)

    def as_table(self, x: Values) -> tuple[Floats, Indices]:
        return self._log_probs, self._alphabet.encode(x[:])

    def outside(self, x: Values) -> NDArray[np.bool]:
        return self._alphabet.unlisted(x)

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        plain = {type(symbol) for symbol in self.symbols} in ({int}, {float}, {str}, {bool})
        symbols = np.array(self.symbols) if plain else objects(self.symbols)
        return symbols[draw_columns(self.probs, states, rng)]

    def laws(self, x: Values | None) -> list[Law | None]:
        return [self.law_for(self.probs)]

    def law_for(self, probs: Floats) -> Law | None:
        numbers = self._as_numbers()[:-1]
        return None if np.isnan(numbers).any() else TableLaw(numbers, probs)

    def codes(self, x: Values) -> Indices:
        """Each step's place among the symbols, or their number if it is missing."""
        return self._alphabet.encode(x)

    def symbol_laws(self, x: Values | None) -> list[SymbolLaw | None]:
        return [SymbolLaw(self.symbols, self.probs[None])]

    def _as_numbers(self) -> Floats:
        return np.array(
            [s if isinstance(s, int | float) else np.nan for s in (*self.symbols, None)], np.float64
        )

    def observed(self, x: Values) -> Floats:
        return self._as_numbers().take(self._alphabet.encode(x))[:, None]

    def statistics(self, x: Values, weights: Floats) -> Floats:
        return self.statistics_of(x, block_of(weights, len(x), self.n_states))

    def statistics_of(self, x: Values, weights: Block) -> Floats:
        counts = np.zeros_like(self._log_probs)
        add_tile(weights.tile(), self._alphabet.encode(x), counts)
        return counts[:-1].T

    def sufficient(self, x: Values) -> Floats | None:
        size = len(self.symbols)
        return np.eye(size + 1, size)[self.codes(x)] if size <= _FEW_SYMBOLS else None

    def natural(self) -> Floats:
        return self._log_probs[:-1].T.copy()

    def statistics_from(self, sums: Floats) -> Floats:
        return sums

    def compact(self, x: Values) -> Values:
        if not isinstance(x, np.ndarray) or x.dtype.kind in "biuf":
            return x
        if x.dtype.kind in "SU" and len(x) > _MOST_CODED:
            return x
        codes = self._alphabet.encode(x)
        return Coded(np.where(codes < len(self.symbols), codes, -1).astype(np.int32), self.symbols)

    def quantities(self, names: tuple[Any, ...] | None = None) -> list[Quantity]:
        shown = np.arange(len(self.symbols))
        if len(shown) > _SHOWN_IN_ORDER:  # the commonest symbols first, as a long table is cut short
            shown = np.argsort(-self.probs.max(axis=0), kind="stable")
        return [Quantity(f"P({self.symbols[index]})", self.probs[:, index], Link.LOGIT) for index in shown]


def _refuse_reads(symbols: tuple[Any, ...], n_steps: int) -> None:
    """Long strings over a few letters, which hardly ever recur, are sequences."""
    if 2 * len(symbols) <= n_steps or not all(isinstance(symbol, str) for symbol in symbols):
        return
    letters = "".join(symbols)
    few_letters = len(set(letters)) <= _READ_ALPHABET and (letters.isupper() or letters.islower())
    if (
        few_letters
        and letters.isalpha()
        and len(letters) >= max(_READ_LETTERS * len(symbols), 4 * len(set(letters)))
    ):
        raise FwdbwdError(
            f"x holds strings such as {checks.show(symbols[0])}, each of which would be one symbol; "
            f"{advice_on_several()}, "
            "as in Sequences(x). If they are symbols, list them in Categorical.using(symbols=...)"
        )


def _refuse_measurements(symbols: list[Any], n_steps: int) -> None:
    """Fractions that hardly ever recur are no symbols."""
    fractions = [symbol for symbol in symbols if isinstance(symbol, float)]
    if 2 * len(fractions) > max(n_steps, 20):
        raise FwdbwdError(
            f"x holds measurements such as {checks.show(fractions[0])}, each of which would be a "
            "symbol; pass a "
            "family such as Gaussian as the emission, or list the symbols in Categorical.using(symbols=...)"
        )


class CategoricalGuide(TableGuide, family=Categorical):
    @classmethod
    def wanted(cls, family: Any, **options: Any) -> Wanted:
        return Wanted(n_columns=1, numbers=False)

    @classmethod
    def template(
        cls, family: Any, x: Values, n_states: int, *, symbols: Any = None, unknown: Any = None
    ) -> Any:
        listed = [*(factorise(x).symbols if symbols is None else checks.names("symbols", symbols, None))]
        if symbols is None and isinstance(x, np.ndarray):
            _refuse_reads(tuple(listed), len(x))
        if symbols is None:
            _refuse_measurements(listed, len(x))
        if unknown is not None and unknown not in listed:
            listed.append(unknown)
        if not listed:
            raise FwdbwdError("there are no symbols to learn from: every value is missing")
        return family(np.full((n_states, len(listed)), 1 / len(listed)), listed, unknown)

    @classmethod
    def essential_rows(cls, x: Values, **options: Any) -> Indices:
        coded = factorise(x)
        rows = np.zeros(len(coded.symbols) + 1, np.intp)
        rows[coded.codes] = np.arange(len(coded))
        return rows[:-1]

    def features(self, x: Values) -> Floats:
        return indicator_features(x)


class _CategoricalByStep(ByStep, family=Categorical):
    def log_density(self, x: Values) -> Floats:
        logs = scipy.special.log_softmax(self.linked["probs"], axis=2)
        return np.asarray(logs[np.arange(len(x)), :, self.emission.codes(x)])

    def gradient(self, x: Values, weights: Floats) -> Tree:
        is_seen = self.emission.codes(x)[:, None, None] == np.arange(len(self.emission.symbols))
        return {"probs": weighted(weights, is_seen - self.value("probs"))}

    def laws(self, x: Values) -> list[Law | None]:
        return [self.emission.law_for(self.value("probs"))]
