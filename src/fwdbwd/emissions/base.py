"""What every emission has: a log-density for each state, and the statistics to learn it from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.reading import read
from fwdbwd.data.sequences import OneSequence
from fwdbwd.data.values import Values, as_numbers, as_values
from fwdbwd.data.wanted import Wanted
from fwdbwd.emissions.laws import Law, SymbolLaw
from fwdbwd.emissions.repeats import repeats_in
from fwdbwd.engine.blocks import Block
from fwdbwd.engine.scratch import flat, matrix_product
from fwdbwd.errors import FwdbwdError
from fwdbwd.kernels.tiles import interleave, look_up
from fwdbwd.parameters.declarations import Indices, Key, Predicted
from fwdbwd.parameters.domains import Coefficients
from fwdbwd.parameters.part import Part, parts_of
from fwdbwd.parameters.settling import FREELY
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats


class HasLogDensity(Protocol):
    """The protocol for any object that can be a model's emission, with no need to subclass.

    The object needs one method, `log_density(x)`, which gives the (n, K) log-densities of n observations.
    Several threads call it, on parts of the data, and never on a step with nothing observed.

    With `statistics(x, weights)` and `refit(statistics)` it can be learnt too, and with `sample(states, rng)`
    it can be simulated. It has no covariates, constraints, standard errors or model file. For those, subclass
    `Family`.

    Examples:
        >>> class Laplace:
        ...     def log_density(self, x):
        ...         return -abs(x[:, None] - np.array([0, 5])) - np.log(2)
        >>> fb.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], Laplace()).viterbi([0.2, -1, 5.5]).path.tolist()
        [0, 0, 1]
    """

    def log_density(self, x: Any) -> Floats:
        """log P(x[t] given state k) at [t, k], for n observations: shape (n, K)."""


class Emission(Part, ABC):
    """The base class of every family, which says how each state produces observations.

    An emission checks the observations, and sums out those that are missing. Its `log_density(x)` gives the
    (n, K) log-densities of n observations, and `cdf(x)` their cumulative probabilities. Its methods that take
    `Values` get some rows of the data as the model has read it, with any covariates and lags.

    To write a family of your own, subclass `Family`, or see `HasLogDensity`.

    Attributes:
        n_states: K, the number of states.
        n_columns: D, the number of columns in an observation.
        discrete: Whether the observations are counts or symbols.

    Examples:
        >>> emission = fb.Poisson([1, 10])
        >>> isinstance(emission, fb.Emission), emission.n_states
        (True, 2)
        >>> emission.log_density([0, None]).round(2).tolist()
        [[-1.0, -10.0], [0.0, 0.0]]
    """

    _kinds: ClassVar[dict[str, Any]] = {}
    _short_cuts = frozenset({"fill_tile", "statistics_of", "as_table", "sufficient"})
    _formulas = frozenset({"evidence", "log_pdf", "statistics"})

    n_columns: int = 1
    discrete = False
    takes_numbers = True
    memory = 0  # how many earlier states an observation depends on

    @property
    def column_names(self) -> tuple[Any, ...] | None:
        """The columns that it reads, if it knows them by name."""
        return None

    @property
    def state_names(self) -> tuple[Any, ...] | None:
        """If the data has names for the states."""
        return None

    @property
    def n_wanted(self) -> int | None:
        """How many columns the data must have, if it knows."""
        return self.n_columns

    @property
    def without_formulas(self) -> "Emission":
        return self

    def children(self) -> Mapping[Any, "Emission"]:
        return {}

    def _read(self, x: OneSequence) -> Values:
        if not self.inputs:
            return as_values(x)
        return read(x, Wanted(self.column_names, self.n_columns, self.takes_numbers, self.inputs)).values[:]

    def log_density(self, x: OneSequence) -> Floats:
        """log P(x[t] given state k) at [t, k], for n observations: shape (n, K)."""
        return self.evidence(self._read(x))

    def cdf(self, x: OneSequence) -> Floats:
        """P(X <= x[t] given state k) at [t, k]: shape (n, K), or (n, K, D) for several columns."""
        values = self._read(x)
        laws, observed = self.laws(values), self.observed(values)
        if not all(laws):
            raise FwdbwdError("cdf needs observations that are numbers")
        with np.errstate(divide="ignore"):
            logs = np.stack([law.log_cdf(observed[:, [d]]) for d, law in enumerate(laws) if law], axis=2)
        return np.asarray(np.exp(logs[..., 0] if len(laws) == 1 else logs))

    @abstractmethod
    def evidence(self, x: Values) -> Floats:
        """As log_density."""

    @property
    def rows_repeat(self) -> bool:
        """Whether it is worth looking for equal rows, to work each out once."""
        return self.discrete and not self.inputs

    @property
    def has_inputs_but_no_kernel(self) -> bool:
        return bool(self.inputs) and type(self).fill_tile is Emission.fill_tile

    def fill_tile(self, x: Values, tile: Floats) -> None:
        """Write the evidence into one of the engine's tiles."""
        if self.rows_repeat and (repeats := repeats_in(x)):
            look_up(repeats.evidence(self.evidence), repeats.codes, len(repeats.firsts), tile)
        else:
            interleave(flat(self.evidence(x)), tile)

    def as_table(self, x: Values) -> tuple[Floats, Indices] | None:
        """The evidence as a few distinct rows, and which each step has, if it is a table."""
        return None

    def profile(self) -> tuple[Floats, Floats] | None:
        """Each state's levels and spreads, (K, D) each, if it has them."""
        return None

    def outside(self, x: Values) -> NDArray[np.bool]:
        """The rows that evidence would refuse, although another family might produce them."""
        return np.zeros(len(x), bool)

    @abstractmethod
    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        """One random observation for each of the states. x: the steps' covariates, if it has any."""

    def statistics(self, x: Values, weights: Floats) -> Any:
        """What learning needs from n observations with (n, K) weights. It adds up over parts of the data."""
        return None

    def statistics_of(self, x: Values, weights: Block) -> Any:
        """The same from the engine's own form. x: all the rows that the weights cover."""
        if self.rows_repeat and (repeats := repeats_in(x)):
            return self.statistics(repeats.distinct, repeats.totals(slice(None), weights.tile()))
        return self.statistics(x[weights.low : weights.high], weights.rows())

    def sufficient(self, x: Values) -> Floats | None:
        """For an exponential family, (n, F) features whose products with `natural` are the evidence.

        They may leave out a term that all states share. A missing value has zeros.
        """
        return None

    def natural(self) -> Floats:
        """The natural parameters, (K, F)."""
        raise NotImplementedError

    def statistics_from(self, sums: Floats) -> Any:
        """As statistics, from each state's weighted sums of the features, (K, F)."""
        raise NotImplementedError

    def centre_of(self, x: Values) -> Floats | None:
        """What to take from each column so that its features keep their digits, if it has a `less`."""
        return None

    def less(self, centre: Floats) -> Self:
        """For the values less that. Its statistics are the same."""
        raise NotImplementedError

    def refit(self, statistics: Any) -> Self:
        """The emission that fits the statistics best."""
        return self.with_values(self.update(statistics, FREELY))

    @abstractmethod
    def laws(self, x: Values | None) -> list[Law | None]:
        """Each column's distribution, or None if it has no order. x: the steps, if they are known."""

    def symbol_laws(self, x: Values | None) -> list[SymbolLaw | None]:
        """The same for the columns that hold symbols, with None for the others."""
        return [None] * self.n_columns

    def observed(self, x: Values) -> Floats:
        """The values that the laws are about, (n, columns). NaN is missing."""
        return as_numbers(x, self.n_columns)

    def compact(self, x: Values) -> Values:
        """x in a form that is quick to go over many times."""
        return as_numbers(x, self.n_columns) if isinstance(x, np.ndarray) and x.dtype.kind == "O" else x

    def predictions(self) -> dict[str, Predicted]:
        """Its own parameters, as (n or 1, K) or (n or 1, K, entries)."""
        return {
            name: Predicted(partial(self._in_each_state, name), (), each.domain.link)
            for name, each in self.parameters().items()
            if each.value.ndim <= 2 and not isinstance(each.domain, Coefficients)
        }

    def _in_each_state(self, name: str, inputs: Floats) -> Floats:
        own = self.parameters()[name]
        return np.broadcast_to(own.value, (1, self.n_states, *own.value.shape[own.state_axes :]))

    def over_histories(self, paths: Indices) -> "Emission":
        """With a state for each row of paths, a history. This emission learns from that one's statistics."""
        return _Forgetful(self, paths[:, 0])

    @property
    def given(self) -> Any:
        """As its user knows it."""
        return self


class _Forgetful(Emission):
    """An emission with no memory, beside one that has. owners: each joint state's present one, in order."""

    def __init__(self, emission: Emission, owners: Indices) -> None:
        self._emission = emission
        self._owners = owners
        self.n_states = len(owners)

    @property
    def inputs(self) -> Any:
        return self._emission.inputs

    def evidence(self, x: Values) -> Floats:
        return self._emission.evidence(x)[:, self._owners]

    def statistics(self, x: Values, weights: Floats) -> Any:
        size = self._emission.n_states
        return self._emission.statistics(x, weights.reshape(len(x), size, self.n_states // size).sum(axis=2))

    def sample(self, states: Indices, rng: np.random.Generator, x: Values | None = None) -> Any:
        return self._emission.sample(self._owners[states], rng, x)

    def laws(self, x: Values | None) -> list[Law | None]:
        return self._emission.taken(self._owners).laws(x)

    def symbol_laws(self, x: Values | None) -> list[SymbolLaw | None]:
        return self._emission.taken(self._owners).symbol_laws(x)

    def observed(self, x: Values) -> Floats:
        return self._emission.observed(x)


def emissions_in(part: Part) -> Iterator[tuple[Key, str, Emission]]:
    """As parts_of, for the emissions among them."""
    return ((path, prefix, each) for path, prefix, each in parts_of(part) if isinstance(each, Emission))


def block_of(weights: Floats, n_rows: int, n_states: int) -> Block:
    return Block.of_rows("given weights", checks.weights(weights, n_rows, n_states))


def weighted_sums(weights: Floats, columns: Floats) -> Floats:
    """weights.T @ columns. The wider of the two lies in the lanes."""
    return (
        matrix_product(weights, columns, True)
        if columns.shape[1] > weights.shape[1]
        else matrix_product(columns, weights, True).T
    )
