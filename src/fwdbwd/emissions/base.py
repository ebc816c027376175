"""What the built-in emission families share."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from fwdbwd.data.covariates import Needs
from fwdbwd.data.values import Values, as_numbers, as_values
from fwdbwd.emissions.laws import Law
from fwdbwd.engine.joins import add
from fwdbwd.engine.problem import Evidence
from fwdbwd.engine.scratch import flat
from fwdbwd.errors import FwdbwdError
from fwdbwd.inference.results import Path
from fwdbwd.kernels.tiles import interleave
from fwdbwd.parameters.domains import Domain
from fwdbwd.support import checks
from fwdbwd.support.checks import Floats

UNVISITED = 1e-12  # with fewer expected steps than this, a state keeps its parameters


class Emission(Protocol):
    """Any object with this method is an emission. Several threads call it, on parts of the data."""

    def log_density(self, x: Any) -> Floats:
        """log P(x[t] given state k) at [t, k], for n observations: shape (n, K)."""


class Spike(NamedTuple):
    """A state whose spread has shrunk to almost nothing."""

    state: int
    steps: float  # that it holds
    spurious: bool  # another state explains the same values, so the spike only games the likelihood


class Family(checks.Immutable, ABC):
    """A built-in emission. It checks its observations, and sums out those that are missing."""

    family: ClassVar[str]  # its name in a model file
    learnt: ClassVar[tuple[str, ...]]  # the parameters that fitting changes
    _closed_form: ClassVar[bool] = True
    _start_blur: ClassVar[float] = 0.05  # keeps a starting value off zero, which EM could never leave
    n_states: int
    n_columns: int
    discrete = False

    @property
    def closed_form(self) -> bool:
        """Whether refit finds the best parameters outright. If not, a fit ends by direct maximisation."""
        return self._closed_form

    @property
    def needs(self) -> Needs:
        return Needs()

    @classmethod
    def needs_for(cls, **options: Any) -> Needs:
        """Those of a fit with these options."""
        return Needs()

    @property
    def column_names(self) -> tuple[Any, ...] | None:
        """The columns that it reads, if it knows them by name."""
        return None

    def log_density(self, x: Any) -> Floats:
        """log P(x[t] given state k) at [t, k], for n observations: shape (n, K)."""
        return self._log_density(as_values(x))

    @abstractmethod
    def _log_density(self, x: Values) -> Floats: ...

    def fill_tile(self, x: Values, tile: Floats) -> None:
        """Write log_density(x) into one of the engine's tiles."""
        interleave(flat(self._log_density(x)), tile)

    @abstractmethod
    def sample(self, states: Path, rng: np.random.Generator) -> Any:
        """One random observation for each of the states."""

    def sample_given(self, states: Path, rng: np.random.Generator, x: Values | None) -> Any:
        """As sample, with a table of the steps' covariates."""
        return self.sample(states, rng)

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """The arguments that make this emission again."""

    @abstractmethod
    def statistics(self, x: Any, weights: Floats) -> Any:
        """What refit needs from n observations with (n, K) weights. It adds up over parts of the data."""

    @abstractmethod
    def refit(self, statistics: Any, fixed: Collection[str] = ()) -> Self:
        """The emission that fits the statistics best, with the named parameters held still."""

    @abstractmethod
    def domains(self) -> dict[Any, Domain]:
        """The learnt parameters as free numbers. A key is a parameter's name, or a tuple with it."""

    def free_domains(self, fixed: Collection[str]) -> dict[Any, Domain]:
        """The domains of what is not fixed."""
        return {
            key: domain
            for key, domain in self.domains().items()
            if not any(name in fixed for name in (key if isinstance(key, tuple) else [key]))
        }

    @abstractmethod
    def gradient(self, statistics: Any) -> dict[Any, Floats]:
        """Of the expected log-density behind the statistics, in the form that each domain takes."""

    def with_values(self, values: dict[Any, Floats]) -> Self:
        return self._with(**values)

    @property
    def parameter_counts(self) -> dict[str, int]:
        """How many free numbers each learnt parameter has."""
        return {name: value.size for name, value in self.parameters().items() if name in self.learnt}

    def _with(self, **changes: Any) -> Self:
        return type(self)(**self.parameters() | changes)

    @classmethod
    def using(cls, **options: Any) -> "Recipe":
        """This family with options, for the emission argument of fit, select and fit_supervised."""
        return Recipe(cls, options)

    @classmethod
    @abstractmethod
    def blank(cls, x: Values, n_states: int) -> "Family":
        """An emission shaped for x, whose states are all alike. Options come as keywords."""

    @classmethod
    def columns_for(cls, **options: Any) -> tuple[Any, ...] | None:
        """The columns that a fit with these options reads, if they name any."""
        return None

    @classmethod
    def witnesses(cls, x: Values, **options: Any) -> Path:
        """Rows that a sample of x must hold, or a model fitted to it might rule out the rest."""
        numbers = as_numbers(x, None)
        missing = np.isnan(numbers)
        return np.append(
            np.where(missing, np.inf, numbers).argmin(0), np.where(missing, -np.inf, numbers).argmax(0)
        )

    @abstractmethod
    def laws(self, x: Values | None) -> list[Law | None]:
        """Each column's distribution, or None if it has no order. x: the steps, if they are known."""

    def observed(self, x: Values) -> Floats:
        """The values that the laws are about, (n, columns). NaN is missing."""
        return as_numbers(x, self.n_columns)

    def column(self, x: Values, index: int) -> Values:
        """The values behind one of the laws, for a family of one column or of named ones."""
        return x

    def cdf(self, x: Any) -> Floats:
        """P(X <= x[t] given state k) at [t, k]: shape (n, K), or (n, K, D) for several columns."""
        values = as_values(x)
        laws, observed = self.laws(values), self.observed(values)
        if not all(laws):
            raise FwdbwdError("cdf needs observations that are numbers")
        with np.errstate(divide="ignore"):
            logs = np.stack([law.log_cdf(observed[:, [d]]) for d, law in enumerate(laws) if law], axis=2)
        return np.asarray(np.exp(logs[..., 0] if len(laws) == 1 else logs))

    def features(self, x: Values) -> Floats:
        """(n, any) numbers in which steps of one state tend to lie close together. NaN is missing."""
        return as_numbers(x, self.n_columns)

    def compact(self, x: Values) -> Values:
        """x in a form that is quick to go over many times."""
        return as_numbers(x, self.n_columns) if isinstance(x, np.ndarray) and x.dtype.kind == "O" else x

    def guarded(self, sample: Values) -> Self:
        """The same emission, kept from collapsing when it is refitted to data like this sample."""
        return self

    def started(self, x: Values, weights: Floats, rng: np.random.Generator) -> Self:
        """Starting values from a rough assignment of steps to states."""
        weights = weights + self._start_blur * weights.mean(axis=0)
        smoothing = self.pseudocounts(1e-3)
        rough = self.refit(add(self.statistics(x, weights), smoothing))
        # Statistics are precise near their own fit, so they are taken again.
        return rough.refit(add(rough.statistics(x, weights), smoothing))

    def spikes(self, occupancy: Floats) -> list[Spike]:
        return []

    def pseudocounts(self, amount: float, labelled: Any = None) -> Any:
        """Statistics that smooth a fit, or None. labelled: those of the labelled steps, if there are any."""
        return None

    def log_prior(self, pseudocounts: Any) -> float:
        """The term that pseudocounts add to the objective of EM."""
        return 0.0

    @property
    def built_in(self) -> bool:
        """Whether it holds no emission of a user's, so that it can be reordered and has a gradient."""
        return True

    def sort_keys(self) -> Floats:
        """(K, any) numbers that put the states in their canonical order."""
        return np.reshape(self.parameters()[self.learnt[0]], (self.n_states, -1))

    def reordered(self, order: Path) -> Self:
        given = self.parameters()
        return self._with(**{name: given[name][order] for name in self.learnt if name in given})

    def describe(self, columns: tuple[Any, ...] | None) -> dict[str, Floats]:
        """A (K,) row for each number worth showing, by label."""
        given = self.parameters()
        rows: dict[str, Floats] = {}
        for name in filter(given.__contains__, self.learnt):
            rows |= labelled_rows(name.removesuffix("s"), given[name], columns)
        return rows

    def __repr__(self) -> str:
        def brief(value: Any) -> str:
            if isinstance(value, np.ndarray):
                return " ".join(np.array2string(value, precision=6, separator=", ", threshold=60).split())
            return checks.show(value) if isinstance(value, tuple) else repr(value)

        arguments = (f"{name}={brief(value)}" for name, value in self.parameters().items())
        return f"{type(self).__name__}({', '.join(arguments)})"


def labelled_rows(label: str, values: Floats, columns: tuple[Any, ...] | None) -> dict[str, Floats]:
    """(K,) or (K, D) values as rows for Family.describe."""
    rows = values.reshape(len(values), -1).T
    if len(rows) == 1:
        return {label: rows[0]}
    return {
        f"{label} {name}": row for name, row in zip(columns or range(1, len(rows) + 1), rows, strict=True)
    }


def ratio_or(numerators: Floats, totals: Floats, fallback: Floats) -> Floats:
    """numerators / totals, or the fallback where the data says nothing."""
    return np.where(totals > UNVISITED, numerators / np.maximum(totals, UNVISITED), fallback)


def weighted_sums(weights: Floats, columns: Floats) -> Floats:
    """weights.T @ columns, without BLAS, whose bits depend on its own thread count."""
    return np.asarray(
        np.einsum("dn,kn->kd", np.ascontiguousarray(columns.T), np.ascontiguousarray(weights.T))
    )


def sum_of_logs(counts: Floats, probs: Floats) -> float:
    return float((counts * np.log(np.where(probs > 0, probs, 1))).sum())


@dataclass(frozen=True)
class Recipe:
    """A family and its options, without parameters yet."""

    family: type[Family]
    options: dict[str, Any] = field(default_factory=dict)


class EmissionEvidence(Evidence):
    def __init__(self, family: Family, values: Values) -> None:
        self._family, self._values = family, values

    def rows(self, start: int, stop: int) -> Floats:
        return self._family._log_density(self._values[start:stop])

    def fill(self, start: int, stop: int, tile: Floats) -> None:
        self._family.fill_tile(self._values[start:stop], tile)
