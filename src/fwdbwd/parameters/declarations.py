"""Declaring a parameter, and the names by which users reach its entries."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from fwdbwd.data.design import Inputs, design_at, learnt_terms, penalised_terms
from fwdbwd.data.values import Columns
from fwdbwd.parameters.domains import Domain, Link, Mask
from fwdbwd.support.checks import Floats

Indices = NDArray[np.intp]
Key = tuple[Any, ...]
"""The way to a parameter: the children to go through, then its name."""


class View(NamedTuple):
    """Some entries of a parameter, as an array in the user's eyes."""

    shape: tuple[int, ...]
    state_axes: int
    places: tuple[Any, ...]  # where in that array each entry is; for a sparse matrix, not everywhere
    entries: Indices  # and where in the parameter's flattened value
    mixes_terms: bool = False  # whether its last axis has an intercept, and slopes beside it

    @staticmethod
    def of(entries: Indices, state_axes: int) -> "View":
        places = np.unravel_index(np.arange(entries.size), entries.shape) if entries.ndim else ()
        return View(entries.shape, state_axes, tuple(places), entries.ravel())


@dataclass(frozen=True, eq=False)
class Parameter:
    """The declaration of a parameter, as a class attribute of a `Family` or a `Transition`.

    The class's constructor then takes the parameter and checks it. On an instance, the attribute is the
    parameter's array. Its further fields are filled in by the library.

    Args:
        domain: The values that it may take, such as `Real()` or `Positive()`.
        state_axes: How many of its first axes run over the states. It is 0 if all states share the value, 1
            if each state has one, and 2 if each move has one.
        ndims: The numbers of dimensions that it may have. By default, it has only the axes for the states and
            any that the domain needs.
        label: What a summary calls it. By default, its name in the singular.
        from_first: Whether only its differences between the states count, so that a fit holds the first
            state's at 0. The class then has `moved_by(change)`, which makes up for a change in all of them.

    Examples:
        >>> class Waits(fb.Family):
        ...     means = fb.Parameter(fb.Positive())
        ...     def log_pdf(self, x, covariates):
        ...         return -np.log(self.means) - x / self.means
        >>> Waits(means=[1, 20]).means.tolist()
        [1.0, 20.0]
    """

    domain: Domain
    state_axes: int = 1
    ndims: tuple[int, ...] = ()
    label: str = ""
    from_first: bool = False

    # Filled in for one model, by its parameters() method.
    value: Floats = field(default_factory=lambda: np.empty(0))
    exists: Mask | None = None  # the entries that are parameters at all, if not all are
    penalised: Mask | None = None  # those of smooths and random effects, which are integrated out
    named_parts: Callable[[], Mapping[str, View]] | None = None  # if it goes by names other than its own

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: None, owner: Any) -> "Parameter": ...
        @overload
        def __get__(self, instance: object, owner: Any) -> Floats: ...
        def __get__(self, instance: object, owner: Any) -> Any: ...
        def __set__(self, instance: object, value: Floats) -> None: ...

    @property
    def allowed_ndims(self) -> tuple[int, ...]:
        return self.ndims or (self.state_axes + self.domain.own_axes,)

    @property
    def entries(self) -> Indices:
        return np.arange(self.value.size).reshape(self.value.shape)

    def holding(self, value: Floats) -> "Parameter":
        """As dataclasses.replace, in a fifth of the time."""
        held = object.__new__(Parameter)
        vars(held).update(vars(self), value=value)
        return held

    def singular(self, name: str) -> str:
        return self.label or (name if name.endswith("ss") else name.removesuffix("s"))

    def views(self, name: str) -> Mapping[str, View]:
        return self.named_parts() if self.named_parts else {name: View.of(self.entries, self.state_axes)}


def views_by_term(name: str, entries: Indices, state_axes: int, terms: Sequence[Any]) -> dict[str, View]:
    """A view of all the entries, and one such as "slopes.age" for each place on their last axis.

    A term of a formula that makes several columns has a view of them all, too. A random effect also goes
    by the name of its column.
    """
    places: dict[str, list[int]] = {}
    for at, term in enumerate(terms):
        group, is_penalised = getattr(term, "group", str(term)), bool(getattr(term, "penalty", ""))
        short = group.rpartition(" | ")[2][:-1] if is_penalised and group.startswith("(") else group
        for label in dict.fromkeys([group if is_penalised else str(term), group, short]):
            places.setdefault(label, []).append(at)
    by_term = {
        f"{name}.{label}": View.of(entries[..., at if len(at) > 1 else at[0]], state_axes)
        for label, at in places.items()
    }
    mixes_terms = len(terms) > 1 and terms[0] == "Intercept"
    return {name: View.of(entries, state_axes)._replace(mixes_terms=mixes_terms), **by_term}


def with_terms(parameter: Parameter, cells: Any, inputs: Inputs) -> Parameter:
    """cells: a mask that broadcasts to the coefficients, of the states or the moves that have any."""
    cells = np.broadcast_to(cells, parameter.value.shape)
    return replace(parameter, exists=cells & learnt_terms(inputs), penalised=cells & penalised_terms(inputs))


def linear_predictor(name: str, parameter: Parameter, inputs: Inputs) -> Parameter:
    """Coefficients with a name for each term, and without those that the formula does not learn."""
    views = partial(views_by_term, name, parameter.entries, parameter.state_axes, ["Intercept", *inputs])
    if not learnt_terms(inputs).all():
        parameter = with_terms(parameter, True if parameter.exists is None else parameter.exists, inputs)
    return replace(parameter, named_parts=views)


class Effect(StrEnum):
    """What a coefficient stands for. Of the last three, it is the logarithm."""

    INTERCEPT = "intercept"
    DIFFERENCE = "difference"
    ODDS_RATIO = "odds ratio"
    RATIO = "ratio"
    HAZARD_RATIO = "hazard ratio"


class Move(NamedTuple):
    """What a Quantity is about, if its values are for the moves from each state to one target."""

    kind: str  # what the numbers are, such as "rate" or "log-odds"
    target: int
    term: str = ""


class Quantity(NamedTuple):
    """A row of a model's summary."""

    label: str
    values: Floats  # (K,)
    link: Link = Link.IDENTITY  # the scale on which its interval is symmetric
    effect: Effect | None = None  # if it is a coefficient
    move: Move | None = None


class Predicted(NamedTuple):
    """Something that fit.predict gives: a function of (n, P) inputs, and the scale of its intervals."""

    function: Callable[..., Floats]
    inputs: Inputs
    link: Link
    takes_table: bool = False  # in place of the inputs, as it works them out at other times too

    def at(self, table: Columns, **options: Any) -> Floats:
        """table: as `steady` gives it."""
        return self.function(table if self.takes_table else design_at(table, self.inputs), **options)


def coefficient_rows(
    label: str, coefficients: Floats, inputs: Inputs, effect: Effect, move: Move | None = None
) -> list[Quantity]:
    """(K, 1 + P) coefficients as a row for each term that is learnt."""
    terms = "intercept", *("slope of intercept" if name == "intercept" else name for name in inputs)
    return [
        Quantity(
            f"{label}: {terms[at]}",
            coefficients[:, at],
            effect=effect if at else Effect.INTERCEPT,
            move=move and move._replace(term=str(terms[at])),
        )
        for at in np.flatnonzero(learnt_terms(inputs))
    ]


def quantities_of(label: str, values: Floats, link: Link, names: Any = None) -> list[Quantity]:
    """(K,) values as a row, or (K, D) values as a row for each of the names."""
    rows = values.reshape(len(values), -1).T
    if len(rows) == 1:
        return [Quantity(label, rows[0], link)]
    names = names if names and len(names) == len(rows) else range(1, len(rows) + 1)
    return [Quantity(f"{label} {name}", row, link) for name, row in zip(names, rows, strict=True)]
