"""Observations that are symbols."""

from typing import Any

import numpy as np

from fwdbwd import checks
from fwdbwd.checks import Floats
from fwdbwd.emissions.alphabet import Alphabet
from fwdbwd.emissions.base import Family
from fwdbwd.kernels.tiles import look_up
from fwdbwd.results import Path
from fwdbwd.values import Values, objects


def draw_columns(probs: Floats, rows: Path, rng: np.random.Generator) -> Path:
    """For each of the rows, a column drawn with that row's probabilities."""
    drawn, order = np.empty(len(rows), np.intp), np.argsort(rows, kind="stable")
    for row, steps in enumerate(np.split(order, np.searchsorted(rows[order], np.arange(1, len(probs))))):
        drawn[steps] = rng.choice(probs.shape[1], len(steps), p=probs[row])
    return drawn


class Categorical(Family):
    """probs[k, s] is the probability that state k emits symbols[s].

    probs: (K, S). symbols: S hashable values; 0 to S - 1 if not given.
    """

    family = "categorical"

    def __init__(self, probs: Any, symbols: Any = None) -> None:
        self.probs = checks.distributions("probs", probs, 2)
        self.n_states, n_symbols = self.probs.shape
        self.n_columns = 1
        self.symbols = checks.names("symbols", range(n_symbols) if symbols is None else symbols, n_symbols)
        self._alphabet = Alphabet(self.symbols)
        self._log_probs = np.zeros((n_symbols + 1, self.n_states))  # the last row is for missing values
        with np.errstate(divide="ignore"):
            self._log_probs[:-1] = np.log(self.probs.T)

    def _log_density(self, x: Values) -> Floats:
        return self._log_probs.take(self._alphabet.encode(x), axis=0)

    def fill_tile(self, x: Values, tile: Floats) -> None:
        look_up(self._log_probs, self._alphabet.encode(x), tile)

    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        plain = {type(symbol) for symbol in self.symbols} in ({int}, {float}, {str}, {bool})
        return (np.array(self.symbols) if plain else objects(self.symbols))[
            draw_columns(self.probs, states, rng)
        ]

    def parameters(self) -> dict[str, Any]:
        return {"symbols": self.symbols, "probs": self.probs}
